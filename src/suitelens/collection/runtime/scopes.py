"""The modules and classes in which adding or removing a plain test function changes nothing but that test.

This is the half of the proof that needs pytest's objects. `collection/derivation.py` checks the edited source.
"""

import sys
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from types import CodeType

import pytest

from suitelens.collection.runtime.conversion import get_file_node
from suitelens.collection.runtime.protocol import ExtensibleScope
from suitelens.known_plugins import TRANSPARENT_PLUGINS
from suitelens.pytest_internals import get_parameter_scopes, has_parametrized_fixture, is_pytest_module

ITEM_HOOKS = (
    *("pytest_collection", "pytest_collect_file", "pytest_collectstart", "pytest_make_collect_report"),
    *("pytest_collectreport", "pytest_pycollect_makemodule", "pytest_pycollect_makeitem", "pytest_generate_tests"),
    *("pytest_itemcollected", "pytest_collection_modifyitems"),
)
SUBSET_OPTIONS = ("suitelens_sizes", "suitelens_shard", "suitelens_prune", "suitelens_affected")
INTROSPECTION_NAMES = frozenset("globals locals vars dir modules getmembers __dict__ exec eval".split())


def has_custom_hooks(config: pytest.Config, hook_names: Iterable[str]) -> bool:
    """Return whether a conftest, or a plugin that is not known to be transparent, implements one of `hook_names`."""
    hooks = (hook for name in hook_names for hook in getattr(config.pluginmanager.hook, name).get_hookimpls())
    module_names = {str(getattr(hook.function, "__module__", "")) for hook in hooks}
    return not all(is_pytest_module(name) or name.partition(".")[0] in TRANSPARENT_PLUGINS for name in module_names)


def find_extensible_scopes(
    config: pytest.Config, items: list[pytest.Item], executed_code: list[CodeType]
) -> dict[str, list[ExtensibleScope]]:
    """Return such scopes by file. `items` are in collection order."""
    if has_custom_hooks(config, ITEM_HOOKS) or any(getattr(config.option, name, None) for name in SUBSET_OPTIONS):
        return {}
    paths_by_name = defaultdict(set)  # The files that may import a module of that name, or that introspect.
    for code in executed_code:
        for name in (*code.co_names, *(constant for constant in code.co_consts if type(constant) is str)):
            paths_by_name[name.rpartition(".")[2]].add(code.co_filename)
    introspecting_paths = {path for name in INTROSPECTION_NAMES for path in paths_by_name[name]}
    scopes: dict[str, list[ExtensibleScope]] = {}
    for module, module_items in groupby(items, get_file_node):
        if module is not None:
            is_contiguous = (path := str(module.path)) not in scopes
            is_isolated = paths_by_name[module.path.stem] <= {path} and path not in introspecting_paths
            is_extensible = is_contiguous and is_isolated and type(module) is pytest.Module
            scopes[path] = _find_module_scopes(module, list(module_items)) if is_extensible else []
    return {path: module_scopes for path, module_scopes in scopes.items() if module_scopes}


def _find_module_scopes(module: pytest.File, items: list[pytest.Item]) -> list[ExtensibleScope]:
    scope_nodes: dict[object, None] = {module: None}
    for item in items:
        if not isinstance(item, pytest.Function) or item.extra_keyword_matches:
            return []
        # pytest reorders tests with a higher-scoped parameter. A hidden parameter makes a test look unparametrized.
        callspec = getattr(item, "callspec", None)
        if callspec and ("[" not in item.name or set(get_parameter_scopes(callspec).values()) - {"function"}):
            return []
        scope_nodes[item.parent] = None
    if any(hasattr(getattr(node, "obj", None), "pytest_generate_tests") for node in scope_nodes):
        return []
    classes = [node for node in scope_nodes if isinstance(node, pytest.Class) and _is_plain_class(node)]
    return [
        ([], False, _describe_empty_test(module)),
        *(([node.name], type(node) is not pytest.Class, None) for node in classes),
    ]


def _describe_empty_test(module: pytest.File) -> tuple[list[str], list[str]] | None:
    """Return the marks and fixtures that pytest gives a function without parameters, or None if it is parametrized."""
    item = pytest.Function.from_parent(module, name="test", callobj=lambda: None)
    marks = [mark.name for mark in item.iter_markers()]
    return None if "parametrize" in marks or has_parametrized_fixture(item) else (marks, list(item.fixturenames))


def _is_plain_class(node: pytest.Class) -> bool:
    """Return whether the class is at the top level, has no subclass, and runs no code when it is defined."""
    cls, test_case = node.obj, getattr(sys.modules.get("unittest"), "TestCase", None)
    custom_bases = [base for base in cls.__mro__ if base not in (object, test_case)]
    is_passive = type(cls) is type and not any("__init_subclass__" in vars(base) for base in custom_bases)
    return is_passive and type(node.parent) is pytest.Module and not cls.__subclasses__()
