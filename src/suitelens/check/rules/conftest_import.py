import ast
import os
from collections.abc import Iterator

from suitelens.check.module import CheckedModule, RuleViolation, Violations, rule
from suitelens.paths import is_inside, iter_ancestors


@rule(
    "PY-TEST0001",
    "conftest_import",
    help="move the shared code to an ordinary module, or make the test directories packages",
    applies=lambda module: module.is_test_code,
)
def find_conftest_imports(module: CheckedModule) -> Violations:
    """An import of a conftest loads it twice, or may find another one.

    pytest has already imported each conftest under a name of its choice. An import under another name executes the file
    again, so its classes and globals exist twice. All conftests outside packages share the name `conftest`, so which
    one that name refers to depends on the arguments of the run.

    An import is not reported if it gets the module that pytest loaded, under `TYPE_CHECKING`, or with
    `--import-mode=importlib` or `consider_namespace_packages`, which name modules differently.

    Flagged in tests/test_cart.py:
        from tests.conftest import BOOKS

        # file: tests/conftest.py
        BOOKS = []

    Accepted in tests/test_cart.py:
        from tests.conftest import BOOKS

        # file: tests/conftest.py
        BOOKS = []

        # file: tests/__init__.py
    """
    config = module.project.config
    if "conftest" not in module.source.text or config.parse_arguments().values["importmode"] == "importlib":
        return
    for node, name in () if config.get_ini("consider_namespace_packages") else _iter_conftest_imports(module):
        if (path := _resolve_conftest(name, module)) is None:
            continue
        if (pytest_name := _get_pytest_name(path, module)) != name:
            relative_path = module.project.get_relative_path(path)
            yield RuleViolation([node], f"this loads {relative_path} again: pytest imports it as `{pytest_name}`")
        elif name == "conftest" and (other_path := _find_other_conftest(path, module)):
            yield RuleViolation([node], f"`conftest` may be {other_path} here, depending on what pytest loaded last")


def _iter_conftest_imports(module: CheckedModule) -> Iterator[tuple[ast.stmt, str]]:
    """Yield each absolute import of a conftest, with its module name. A relative import uses pytest's name."""
    for node in module.import_statements:
        names = {alias.name for alias in node.names}
        if isinstance(node, ast.ImportFrom):
            names = set() if node.level else {f"{node.module}", *(f"{node.module}.{name}" for name in names)}
        conditions = (ancestor.test for ancestor in module.iter_ancestors(node) if isinstance(ancestor, ast.If))
        for name in sorted(name for name in names if name.rpartition(".")[2] == "conftest")[:1]:
            if not any("TYPE_CHECKING" in ast.unparse(condition) for condition in conditions):
                yield node, name


def _resolve_conftest(name: str, module: CheckedModule) -> str | None:
    """Return the closest other file that `name` can refer to, whichever ancestor directory is on `sys.path`."""
    project = module.project
    ancestors = [
        path for path in iter_ancestors(os.path.dirname(module.source.path)) if is_inside(path, project.rootdir)
    ]
    import_roots = [path for path in ancestors if not _has_file(module, path, "__init__.py")]
    for root in (*import_roots, *project.config.get_ini("pythonpath"), *ancestors):
        relative_path = os.path.join(*name.split(".")) + ".py"
        if _has_file(module, root, relative_path) and (path := os.path.join(root, relative_path)) != module.source.path:
            return str(path)
    return None


def _get_pytest_name(path: str, module: CheckedModule) -> str:
    name = "conftest"
    for directory in iter_ancestors(os.path.dirname(path)):
        package = os.path.basename(directory)
        if not (package.isidentifier() and _has_file(module, directory, "__init__.py")):
            break
        name = f"{package}.{name}"
    return name


def _find_other_conftest(path: str, module: CheckedModule) -> str | None:
    """Return a conftest with the same module name as `path` that pytest may load later. Ancestors load earlier."""
    paths, inputs = module.project.unpackaged_conftests
    module.inputs.append(inputs)
    other_paths = (other for other in paths if not is_inside(path, os.path.dirname(other)))
    return next(map(module.project.get_relative_path, other_paths), None)


def _has_file(module: CheckedModule, directory: str, relative_path: str) -> bool:
    path = os.path.join(directory, relative_path)
    module.inputs.append(frozenset([("exists", path)]))
    return os.path.isfile(path)
