"""Which modules a test would import if it ran alone. A module is identified by its `__file__`.

An import may fill a cache. A test that uses the result has made no access if it imports that module too. Any other
test would have computed the result itself.
"""

import dis
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FrameType, ModuleType
from typing import Any

from suitelens.observe.path_kinds import PathClassifier
from suitelens.observe.state_reads import get_namespace
from suitelens.originals import OriginalFunctions

LAZY_IMPORT_FLAG = 1

type Namespace = Mapping[str, Any]


class ImportGraph:
    def __init__(self, classifier: PathClassifier) -> None:
        self._classifier = classifier
        self._modules: dict[str, tuple[CodeType, Namespace]] = {}
        self._conftest_directories: dict[str, str] = {}
        self._closures: dict[str, set[str]] = {}

    def add_module(self, code: object) -> None:
        """Handle the `exec` audit event. The loaders of importlib and of pytest have the module in a local variable."""
        if type(code) is not CodeType or code.co_name != "<module>" or code.co_filename.startswith("<"):
            return
        frame: FrameType | None = OriginalFunctions.get_frame()
        for _ in range(4):
            if (frame := frame and frame.f_back) and type(module := frame.f_locals.get("module")) is ModuleType:
                if type(path := vars(module).get("__file__")) is str and path not in self._modules:
                    self._modules[path] = code, vars(module)
                    if path.endswith(f"{OriginalFunctions.sep}conftest.py"):
                        self._conftest_directories[path] = path.removesuffix("conftest.py")
                return

    def includes_any(self, paths: frozenset[str], frames: list[FrameType], test_path: str | None) -> bool:
        """Return whether the code in `frames`, the module at `test_path` or their conftests import any of `paths`."""
        roots = {test_path or "", *(str(frame.f_globals.get("__file__")) for frame in frames)}
        roots |= {
            conftest
            for conftest, directory in list(self._conftest_directories.items())
            if any(root.startswith(directory) for root in roots)
        }
        if any(not paths.isdisjoint(self._get_closure(root)) for root in roots):
            return True
        local_imports = (_iter_imported_paths(frame.f_code, frame.f_globals, frame.f_lasti) for frame in frames)
        return any(not paths.isdisjoint(self._get_closure(path)) for imports in local_imports for path in imports)

    def _get_closure(self, root: str) -> set[str]:
        if root not in self._closures:
            closure, pending_paths = {root}, [root]
            while pending_paths:
                if (path := pending_paths.pop()) in self._closures:
                    closure |= self._closures[path]
                elif (module := self._modules.get(path)) and self._classifier.is_project_file(path):
                    new_paths = {*_iter_imported_paths(*module), *iter_package_paths(module[1].get("__name__"))}
                    pending_paths += new_paths - closure
                    closure |= new_paths
            self._closures[root] = closure
        return self._closures[root]


def iter_package_paths(module_name: object) -> Iterator[str]:
    """Yield the path of the loaded module `module_name`, and of each package that contains it."""
    while module_name and type(module_name) is str:
        if type(path := get_namespace(sys.modules.get(module_name)).get("__file__")) is str:
            yield path
        module_name = module_name.rpartition(".")[0]


def _iter_imported_paths(code: CodeType, namespace: Namespace, end_offset: int = sys.maxsize) -> Iterator[str]:
    """Yield the modules that `code` has imported before `end_offset`. `namespace` holds its globals."""
    if dis.opmap["IMPORT_NAME"] not in code.co_code[:end_offset:2]:
        return
    instructions = [entry for entry in dis.get_instructions(code) if entry.opname != "EXTENDED_ARG"]
    for index, instruction in enumerate(instructions):
        if instruction.opname != "IMPORT_NAME" or instruction.offset > end_offset:
            continue
        level, attribute_names = (entry.argval for entry in instructions[index - 2 : index])
        store = next((entry for entry in instructions[index : index + 4] if entry.opname == "STORE_NAME"), None)
        is_skipped = store and store.argval not in namespace  # As under `if TYPE_CHECKING`.
        if not (is_skipped or (instruction.arg or 0) & LAZY_IMPORT_FLAG):
            package = str(namespace.get("__package__")).rsplit(".", level - 1)[0] if level else ""
            name = f"{package}.{instruction.argval}".strip(".")
            for attribute_name in attribute_names or [""]:
                yield from iter_package_paths(f"{name}.{attribute_name}")
