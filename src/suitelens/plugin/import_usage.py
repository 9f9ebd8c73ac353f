"""Find the project's functions that use an imported module, to determine whether `lazy import` would defer it."""

import ast
import gc
import sys
import warnings
from collections.abc import Iterator
from importlib.util import resolve_name
from types import CodeType, FunctionType, ModuleType
from typing import Any

from suitelens.observe.execution import iter_nested_code
from suitelens.observe.path_kinds import PathClassifier

MAX_PARSED_MODULES = 20
"""A module that more files mention is not analyzed: each of them would need a lazy import."""


def find_dependent_code(module: str, classifier: PathClassifier) -> list[CodeType]:
    """Return the code of the project's functions that use a global name imported from `module`.

    Return an empty list if the project needs `module` at import time, so that it cannot be deferred.
    """
    importers = []
    for namespace, source in _iter_project_sources(classifier):
        is_inside_module = f"{namespace.get('__name__')}.".startswith(f"{module}.")
        if module.rpartition(".")[2].encode() in source and b"import" in source and not is_inside_module:
            importers.append((namespace, source))
    if len(importers) > MAX_PARSED_MODULES:
        return []
    names_by_namespace: dict[int, set[str]] = {}
    for namespace, source in importers:
        names = _find_deferrable_names(source, module, namespace.get("__package__"))
        if names is None:
            return []
        names_by_namespace[id(namespace)] = names
    return [
        function.__code__
        for function in gc.get_referrers(*(namespace for namespace, _ in importers))
        if type(function) is FunctionType
        and (names := names_by_namespace.get(id(function.__globals__)))
        and any(not names.isdisjoint(code.co_names) for code in iter_nested_code(function.__code__))
    ]


def _iter_project_sources(classifier: PathClassifier) -> Iterator[tuple[dict[str, Any], bytes]]:
    for module in list(sys.modules.values()):
        path = vars(module).get("__file__", "") if type(module) is ModuleType else ""
        if path and classifier.is_project_file(path) and path.endswith(".py"):
            try:
                with open(path, "rb") as file:
                    yield vars(module), file.read()
            except OSError:
                continue


def _find_deferrable_names(source: bytes, module: str, package: str | None) -> set[str] | None:
    """Return the global names that `source` imports from `module`, or None if an import cannot be made lazy."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
        nodes = list(_iter_import_time_nodes(tree))
        bindings = [(node, name) for node in nodes for name in _iter_bound_names(node, module, package)]
    except SyntaxError, ValueError, ImportError, RecursionError:
        return None
    names = {name for _, name in bindings}
    # A lazy import is a syntax error in a `try` statement and with `*`.
    if "*" in names or any(node not in tree.body for node, _ in bindings):
        return None
    return None if any(isinstance(node, ast.Name) and node.id in names for node in nodes) else names


def _iter_import_time_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Yield `node` and its descendants, except for function bodies and annotations, which are evaluated later."""
    yield node
    is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
    for field, value in ast.iter_fields(node):
        if field not in ("annotation", "returns") and not (is_function and field == "body"):
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    yield from _iter_import_time_nodes(child)


def _iter_bound_names(node: ast.AST, module: str, package: str | None) -> Iterator[str]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        prefix = ""
        if isinstance(node, ast.ImportFrom):
            prefix = resolve_name("." * node.level + (node.module or ""), package) + "."
        for alias in node.names:
            if f"{prefix}{alias.name}.".startswith(f"{module}."):
                yield alias.asname or alias.name.partition(".")[0]
