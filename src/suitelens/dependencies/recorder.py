"""Recording of what a run executes and reads, from the observer's events."""

import importlib.machinery
import os
import sys
from collections.abc import Callable, Container, Mapping, Sequence
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from suitelens.cache import fingerprints
from suitelens.cache.fingerprints import is_kernel_path, stat_or_none
from suitelens.dependencies.measurement import fingerprint_modules, measure_input
from suitelens.dependencies.origins import (
    ASSERTION_REWRITER,
    RUNNER_PACKAGES,
    CodeOrigin,
    classify_caller,
    classify_path,
    get_module_file,
    get_module_name,
    is_called_by_rewriter,
    is_library_initialization,
    iter_frames,
)
from suitelens.dependencies.system_queries import BOOT_ID, STABLE_KERNEL_PREFIXES, find_query_inputs
from suitelens.inputs import Input, InputKind, RecordedDependencies
from suitelens.known_plugins import MODELLED_PLUGINS
from suitelens.observe.adapters import AUDIT_EVENTS
from suitelens.observe.call_stack import IMPORT_SYSTEM_MODULES, find_calling_frame
from suitelens.observe.detectors import Access, Detector
from suitelens.observe.execution import ExecutionMonitor
from suitelens.observe.observer import Observer
from suitelens.paths import iter_ancestors
from suitelens.sizes import ResourceType

__tracebackhide__ = True

SCRATCH_DIRECTORIES = tuple(f"{os.sep}{name}{os.sep}" for name in ("__pycache__", ".hypothesis", ".suitelens_cache"))
PYTEST_CACHE_DIRECTORY = f"{os.sep}.pytest_cache"
CONSTANT_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/std", "/dev/tty", "/dev/fd/")
"""These have no state, or are a source of randomness."""

DIRECTORY_WALKERS = frozenset({"os", "glob", "pathlib", "shutil"})
"""These modules use only the name and type of the entries that `os.scandir` returns."""
TYPE_QUERIES = frozenset({"exists", "lexists", "isfile", "isdir", "islink", "isjunction", "realpath", "_realpath"})
CODE_INSPECTORS = frozenset({"dis", "doctest", "types"})
"""The modules of the standard library that use more of a code object than its signature."""
SOURCE_SAMPLERS = frozenset({"hypothesis"})
"""These packages read source and code objects only to choose random examples and to describe a test in a report."""
LINE_ATTRIBUTES = frozenset({"f_lineno", "tb_lineno", "co_firstlineno", "reportinfo", "getlineno"})

NATIVELY_READ_VARIABLES = ("PYTHON*", "LC_*", "LANG", "TZ", "LD_LIBRARY_PATH")
PYTEST_VARIABLE_PREFIXES = ("PYTEST_", "PY_IGNORE_")
"""The other variables that pytest reads, such as `COLUMNS`, affect only its terminal output."""


class DependencyRecorder:
    """Records from its creation until `finish_recording`. `on_source_loaded` receives each project module."""

    ignored_runner_actions = frozenset[str]()
    """The values of `Access.action` that are no input when pytest performs them for itself."""

    def __init__(self, observer: Observer, on_source_loaded: Callable[[str], object] = lambda _: None) -> None:
        self.observer = observer
        self.monitor = ExecutionMonitor()
        self.initial_environment = dict(os.environ)
        self.is_reporting = False
        """Set while pytest prints its summary, for which it reads source files that have no effect on the result."""
        self._on_source_loaded = on_source_loaded
        self._is_suspended = observer.recorder.is_suspended
        self._is_finished = False
        self._inputs: dict[Input, str | None] = {}
        self._unverifiable_input: str | None = None
        self._created_paths: set[str] = set()
        self._kernel_paths: dict[str, bool] = {}
        """The kernel files that libraries accessed, and whether they did so only while they were imported."""
        self._loaded_sources: set[str] = set()
        self._monitored_sources: dict[str, str] = {}
        """The normalized path of each monitored file, by the file name of its code objects."""
        self._inspected_sources: set[str] = set()
        self._exposed_sources: set[str] = set()
        """The files on the stack when project code requested a frame."""
        self._searched_directories: dict[str, list[str]] = {}
        self._module_names: set[str] = set()
        self._walked_directories: dict[str, str] = {}
        """The `listing` fingerprint of each directory that pytest searched for tests."""

        for name in NATIVELY_READ_VARIABLES:
            self.add_input("environment", name)
        observer.recorder.call_listeners.append(self._guard_handler(self._record_call))
        handlers: dict[str, Callable[..., None]] = {
            "open": self._record_open,
            "exec": self._record_execution,
            "import": self._record_extension,
        }
        for event, handler in handlers.items():
            observer.add_audit_handler(event, self._guard_handler(handler))
        record_frame_request = self._guard_handler(self._record_frame_request)
        observer.add_audit_handler("sys._getframe", lambda frame: _is_own_frame(frame) or record_frame_request())
        record_code_request = self._guard_handler(self._record_code_request)
        observer.add_audit_handler(
            "object.__getattr__", lambda obj, name: name == "__code__" and record_code_request(obj)
        )
        self._notify_before(os, "_Environ.__getitem__", self._record_variable)
        self._notify_before(os, "_Environ.__iter__", self._record_variable)
        self._notify_before(importlib.machinery, "FileFinder.find_spec", self._record_search)

    def add_input(self, kind: InputKind, name: str) -> None:
        """Record an input. The fingerprint of a file's content is left to the index, which checks that it is stable."""
        if (kind, name) in self._inputs:
            return
        if kind == "environment":  # The run itself may have set the variable, but it does so from other inputs.
            self._inputs[kind, name] = fingerprints.fingerprint_variable(name, self.initial_environment)
        elif kind not in ("file", "installed"):
            self._inputs[kind, name] = measure_input(kind, name)[0]
        elif os.path.isfile(name):
            self._inputs[kind, name] = None
        else:
            self.add_input("exists", name)

    def add_unverifiable_input(self, description: str) -> None:
        self._unverifiable_input = self._unverifiable_input or description

    def add_inspected_source(self, path: str) -> None:
        """Make the whole content of the source file at `path` an input, if it is a project module."""
        self._inspected_sources.add(path)

    def stop_recording(self) -> None:
        self._is_finished = True
        self.monitor.close()

    def finish_recording(self, *, has_custom_discovery: bool) -> RecordedDependencies:
        """Stop recording. With `has_custom_discovery`, a plugin may collect tests from a file with any name."""
        self.stop_recording()
        for module in list(sys.modules.values()):
            # A module that is not in `_loaded_sources` was imported before the recording started.
            if (path := get_module_file(module)) and classify_path(path) is not CodeOrigin.PYTHON:
                self._loaded_sources.add(path)
        self._add_kernel_inputs()
        executed_lines = self._group_executed_lines()
        for path in self._loaded_sources - executed_lines.keys() - self._get_aliases(executed_lines):
            self.add_input("file" if classify_path(path) is CodeOrigin.PROJECT else "installed", path)
        for directory in sys.path:
            self._add_searched_directory(directory)
        for directory, entry_names in self._searched_directories.items():
            self._inputs["modules", directory] = modules = fingerprint_modules(entry_names, self._module_names)
            if classify_path(directory) is CodeOrigin.PROJECT:  # `__init__.py` makes a namespace package a regular one.
                for name in modules.split("/"):
                    if name and "." not in name:
                        self.add_input("exists", os.path.join(directory, name, "__init__.py"))
        for directory, fingerprint in self._walked_directories.items() if has_custom_discovery else ():
            self._inputs.setdefault(("listing", directory), fingerprint)
        inputs: list[tuple[str, str, str | None]] = [
            (*input, fingerprint) for input, fingerprint in self._inputs.items()
        ]
        return RecordedDependencies(inputs, executed_lines, sorted(self._module_names), self._unverifiable_input)

    def _add_kernel_inputs(self) -> None:
        for path, is_initialization in self._kernel_paths.items():
            if path.startswith(STABLE_KERNEL_PREFIXES):
                self.add_input("listing" if os.path.isdir(path) else "file", path)
            elif is_initialization:  # It keeps what is constant, such as the number of columns in /proc/stat.
                self.add_input(*BOOT_ID)
            else:
                self.add_unverifiable_input(f"the run accessed {path}")

    def _group_executed_lines(self) -> dict[str, list[int]]:
        """Return the first lines of the executed functions, by file, for the files that nothing inspected."""
        line_readers = {
            code.co_filename for code in self.monitor.executed_code if not LINE_ATTRIBUTES.isdisjoint(code.co_names)
        }
        whole_files = self._inspected_sources | line_readers | (self._exposed_sources if line_readers else set())
        paths = self._monitored_sources
        whole_paths = {paths.get(name, name) for name in whole_files}
        executed_lines: dict[str, list[int]] = {path: [] for path in paths.values() if path not in whole_paths}
        for code in self.monitor.executed_code:
            # Other code objects belong to a function's header, or run only if the enclosing function does.
            is_function = code.co_name.isidentifier() and code.co_name != "__annotate__"
            if is_function and (lines := executed_lines.get(paths.get(code.co_filename, ""))) is not None:
                lines.append(code.co_firstlineno)
        return executed_lines

    def _get_aliases(self, paths: Container[str]) -> set[str]:
        return {name for name, path in self._monitored_sources.items() if path in paths}

    def _guard_handler(self, handler: Callable[..., None]) -> Callable[..., None]:
        """Return `handler` with recording suspended inside it: a handler calls the functions that are traced."""
        is_suspended = self._is_suspended

        def call_handler(*args: object) -> None:
            if not (is_suspended.get() or self._is_finished):
                with is_suspended.set(True):
                    handler(*args)

        return call_handler

    def _notify_before(self, module: ModuleType, dotted_name: str, handler: Callable[..., None]) -> None:
        """Call `handler` with the positional arguments of each call of a function in `module`."""
        notify = self._guard_handler(handler)

        def create_wrapper(original: Callable[..., object]) -> Callable[..., object]:
            def call_original(*args: object, **kwargs: object) -> object:
                notify(*args)
                return original(*args, **kwargs)

            return call_original

        self.observer.patcher.patch_attribute(module, dotted_name, create_wrapper)

    def _record_call(self, detector: Detector, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        if detector is AUDIT_EVENTS["open"]:  # `_record_open` needs the flags, which an `Access` does not have.
            return
        try:
            access = detector(*args, **kwargs)
        except Exception:  # Invalid arguments are for the original function to reject.
            return
        if access is None or access.resource_type is ResourceType.SLEEP or access.action == "listen on":
            return
        frame = find_calling_frame()
        if access.action in self.ignored_runner_actions and classify_caller(frame) is CodeOrigin.RUNNER:
            return
        for path in filter(None, map(self._resolve_path, access.paths)):
            self._record_path_access(access, path, frame)
        if not access.paths:
            self._record_external_access(access, args)

    def _record_path_access(self, access: Access, path: str, frame: FrameType) -> None:
        module_name = get_module_name(frame)
        if module_name in IMPORT_SYSTEM_MODULES or module_name == ASSERTION_REWRITER:
            return
        if access.action not in ("read", "open") and _is_accessed_by(("coverage",), frame):
            return  # It replaces its data files in every run.
        if module_name == "tempfile" or (access.action in ("create", "write") and not os.path.lexists(path)):
            if (
                module_name != "tempfile"
                and access.action == "create"
                and classify_caller(frame) is not CodeOrigin.RUNNER
            ):
                self.add_input("exists", path)
            if not os.path.lexists(path):
                self._created_paths.add(path)
        elif access.resource_type is ResourceType.DATABASE:
            if os.path.isdir(path):
                self.add_unverifiable_input(f"the database in {path} was used")
            if os.path.lexists(path):
                self.add_input("file", path)
                self.add_input("file", f"{path}-wal")
            else:  # Connecting creates it.
                self.add_input("exists", path)
                self._created_paths.add(path)
        elif access.action in ("read", "open"):
            self._record_read(path, frame)
            if (
                module_name != "shutil"
                and (os.path.isdir(path) or "*" in path)
                and classify_caller(frame) is not CodeOrigin.RUNNER
            ):
                self.add_unverifiable_input(f"native code read the files in {path}")
        elif access.action == "list":
            self._record_listing(path, frame)
        elif access.action != "write":
            self._record_metadata_query(path, frame)

    def _record_open(self, file: object, _mode: object, flags: int) -> None:
        if not isinstance(file, str | bytes | os.PathLike):
            return
        frame, name = find_calling_frame(), os.fsdecode(file)
        module_name = get_module_name(frame)
        is_import = module_name in IMPORT_SYSTEM_MODULES and frame.f_back and frame.f_back.f_code.co_name == "get_code"
        if is_import or is_called_by_rewriter(frame):
            if name.endswith((".py", ".pyc")) and not flags & os.O_WRONLY:
                self._record_module_file(os.path.abspath(name))
        elif path := self._resolve_path(name):
            if flags & (os.O_TRUNC | os.O_EXCL):
                if not os.path.isdir(path):  # `tempfile.TemporaryFile` passes its directory to `open`.
                    self._created_paths.add(path)
            elif not flags & os.O_WRONLY:
                self._record_read(path, frame)

    def _record_read(self, path: str, frame: FrameType) -> None:
        if _is_source_read_by(MODELLED_PLUGINS if self.is_reporting else SOURCE_SAMPLERS, path, frame):
            return
        is_installed = classify_path(path) is CodeOrigin.INSTALLED
        is_optional = is_installed or PYTEST_CACHE_DIRECTORY in path or self.is_reporting
        if not (is_optional and classify_caller(frame) is CodeOrigin.RUNNER):
            self._inspected_sources.add(path)
            self.add_input("installed" if is_installed else "file", path)

    def _record_listing(self, path: str, frame: FrameType) -> None:
        caller, package = classify_caller(frame), (module_name := get_module_name(frame)).partition(".")[0]
        if module_name.startswith(("importlib.metadata", "importlib_metadata")):
            self.add_input("distributions", path)
        elif caller is CodeOrigin.RUNNER:
            if PYTEST_CACHE_DIRECTORY not in path:
                self.add_input("test_listing", path)
                self._walked_directories.setdefault(path, measure_input("listing", path)[0])
        else:
            self.add_input("listing", path)
            if caller is not CodeOrigin.PROJECT and classify_path(path) is not CodeOrigin.PROJECT:
                return
            # `DirEntry.stat` raises no event, so assume that the caller of `scandir` uses it.
            if package not in DIRECTORY_WALKERS and "scandir" in frame.f_code.co_names:
                for name in set(fingerprints.list_directory(path)) - fingerprints.TOOL_DIRECTORIES:
                    self.add_input("status", os.path.join(path, name))

    def _record_metadata_query(self, path: str, frame: FrameType) -> None:
        caller = classify_caller(frame)
        if caller is not CodeOrigin.PROJECT and classify_path(path) is CodeOrigin.INSTALLED:
            if caller is CodeOrigin.INSTALLED and not path.endswith(".py"):  # `inspect` examines every loaded module.
                self.add_input("exists", path)
            return
        if _is_source_read_by(SOURCE_SAMPLERS, path, frame):
            return
        if caller is CodeOrigin.RUNNER:
            is_listed = os.path.dirname(path) in self._walked_directories and not os.path.islink(path)
            if not (is_listed or self.is_reporting or PYTEST_CACHE_DIRECTORY in path):
                self.add_input("link" if frame.f_code.co_name.endswith("realpath") else "exists", path)
            return
        is_type_query = get_module_name(frame).endswith("path") and frame.f_code.co_name in TYPE_QUERIES
        self.add_input("exists" if is_type_query else "status", path)
        self.add_input("link", path)

    def _record_external_access(self, access: Access, args: Sequence[object]) -> None:
        """Record the use of a server or a child process. Only the response to a system query can be validated."""
        command = tuple(map(str, args[1])) if len(args) > 1 and isinstance(args[1], list | tuple) else ()
        if (inputs := find_query_inputs(command)) is None:
            self.add_unverifiable_input(f"the run had to {access.action} {access.target}".rstrip())
        for kind, name in inputs or ():
            self.add_input(kind, name)

    def _record_kernel_access(self, path: str, frame: FrameType) -> None:
        if (caller := classify_caller(frame)) is CodeOrigin.PROJECT:
            self.add_unverifiable_input(f"the run accessed {path}")
        elif caller is CodeOrigin.INSTALLED:
            self._kernel_paths[path] = self._kernel_paths.get(path, True) and is_library_initialization(frame)

    def _record_module_file(self, path: str) -> None:
        """Record that the import system opened the source or bytecode file at `path`."""
        directory, name = os.path.split(path.removeprefix(sys.pycache_prefix or ""))
        source_path = path
        if name.endswith(".pyc") and name.count(".") > 1:
            source_path = os.path.join(directory.removesuffix(f"{os.sep}__pycache__"), name.partition(".")[0] + ".py")
        if (origin := classify_path(source_path)) is not CodeOrigin.PYTHON and source_path not in self._loaded_sources:
            self._loaded_sources.add(source_path)
            if origin is CodeOrigin.PROJECT:
                self._on_source_loaded(source_path)
        if origin is CodeOrigin.PROJECT and source_path != path:
            # Python accepts stale bytecode if the source has the same size and mtime in seconds. Force a recompilation.
            bytecode_status, source_status = stat_or_none(path), stat_or_none(source_path)
            if bytecode_status and source_status and source_status.st_ctime_ns >= bytecode_status.st_ctime_ns:
                raise FileNotFoundError(path)

    def _record_extension(self, _name: str, path: str | None, *_: object) -> None:
        if path:
            self._record_module_file(os.path.abspath(path))

    def _record_execution(self, code: object) -> None:
        if not isinstance(code, CodeType) or (path := os.path.normpath(code.co_filename)) not in self._loaded_sources:
            return
        is_same_file = path == code.co_filename or os.path.realpath(path) == os.path.realpath(code.co_filename)
        if is_same_file and classify_path(path) is CodeOrigin.PROJECT and self.monitor.monitor_code(code):
            self._monitored_sources[code.co_filename] = path

    def _record_search(self, finder: Any, module_name: str, *_: object) -> None:
        self._module_names.add(module_name.rpartition(".")[2])
        self._add_searched_directory(finder.path)

    def _add_searched_directory(self, directory: object) -> None:
        if isinstance(directory, str) and directory not in self._searched_directories:
            path = os.path.abspath(directory)
            if classify_path(path) is not CodeOrigin.PYTHON:
                self._searched_directories.setdefault(path, fingerprints.list_directory(path))

    def _record_variable(self, _environ: object, key: object = fingerprints.ALL_VARIABLES) -> None:
        if isinstance(key, str | bytes) and ("environment", name := os.fsdecode(key)) not in self._inputs:
            is_relevant = (
                name.startswith(PYTEST_VARIABLE_PREFIXES)
                or classify_caller(find_calling_frame()) is not CodeOrigin.RUNNER
            )
            if is_relevant and name not in fingerprints.VOLATILE_SHELL_VARIABLES:
                self.add_input("environment", name)

    def _record_code_request(self, function: object) -> None:
        """Record a read of `function.__code__`, which exposes the function's body without executing it."""
        if type(function) is FunctionType and (path := function.__code__.co_filename) in self._monitored_sources:
            frame = find_calling_frame()
            package = get_module_name(frame).partition(".")[0]
            is_harmless = package in RUNNER_PACKAGES or package in SOURCE_SAMPLERS or package in sys.stdlib_module_names
            if package in CODE_INSPECTORS or not is_harmless:
                self.add_inspected_source(path)

    def _record_frame_request(self) -> None:
        """Record a call of `sys._getframe`, which exposes the line numbers of the files on the stack."""
        frame = find_calling_frame()
        if frame.f_code.co_name == "currentframe" and frame.f_back:
            frame = frame.f_back
        package = get_module_name(frame).partition(".")[0]
        if package in ("inspect", "traceback"):
            add_source: Callable[[str], None] = self.add_inspected_source
        elif package in sys.stdlib_module_names or package in RUNNER_PACKAGES:
            return
        elif not LINE_ATTRIBUTES.isdisjoint(frame.f_code.co_names):
            add_source = self.add_inspected_source
        elif frame.f_code.co_filename in self._monitored_sources:
            add_source = self._exposed_sources.add
        else:
            return
        for outer_frame in iter_frames(frame):
            if get_module_name(outer_frame) in IMPORT_SYSTEM_MODULES:  # An importer's lines do not concern the module.
                break
            add_source(outer_frame.f_code.co_filename)

    def _resolve_path(self, name: str) -> str | None:
        """Return `name` as an absolute path, or None if its state cannot be an input of the run."""
        try:
            # `..` after a symbolic link does not lead to the link's parent, so such a path is not normalized.
            path = os.path.join(os.getcwd(), name) if os.pardir in name else os.path.abspath(name)
        except OSError:
            return None
        if is_kernel_path(path):
            if not path.startswith(CONSTANT_DEVICES):
                self._record_kernel_access(path, find_calling_frame())
            return None
        is_ignored = (
            "\0" in path
            or classify_path(path) is CodeOrigin.PYTHON
            or is_scratch_path(path)
            or (self._created_paths and not self._created_paths.isdisjoint(iter_ancestors(path)))
        )
        return None if is_ignored else path


def is_scratch_path(path: str) -> bool:
    """Return whether `path` is in a directory in which a tool keeps data that it derives from other inputs."""
    return any(directory in path + os.sep for directory in SCRATCH_DIRECTORIES)


def _is_source_read_by(packages: Container[str], path: str, frame: FrameType) -> bool:
    """Return whether `path` is a Python file that one of `packages` accesses, directly or through Python."""
    return path.endswith(".py") and _is_accessed_by(packages, frame)


def _is_accessed_by(packages: Container[str], frame: FrameType) -> bool:
    for outer_frame in iter_frames(frame):
        if (package := get_module_name(outer_frame).partition(".")[0]) == "linecache":
            return False  # It keeps the text, and gives it to other code without an event.
        if package not in sys.stdlib_module_names:
            return package in packages
    return False


def _is_own_frame(frame: FrameType) -> bool:
    return get_module_name(frame).startswith("suitelens.")
