"""The plugins and hooks under which no module can be skipped. Each public function returns the reason."""

import os
import sys
import sysconfig
from types import ModuleType
from typing import Any
lazy import ast

import pytest

from suitelens.dependencies.origins import CodeOrigin, classify_path, get_module_file
from suitelens.known_plugins import KNOWN_PLUGINS, SKIPPABLE_PLUGINS
from suitelens.paths import get_relative_path
from suitelens.pytest_internals import is_pytest_module
lazy from suitelens.config.distributions import normalize_distribution_name
lazy from suitelens.errors import SourceError
lazy from suitelens.source.file import Source
lazy from suitelens.subset.hook_analysis import find_item_dependence

SELECTION_HOOKS = ("pytest_collection_modifyitems", "pytest_deselected")
"""The hooks that receive tests that do not run. Later hooks see the same tests, whether or not modules are skipped."""
COLLECTOR_HOOKS = ("pytest_collectstart", "pytest_make_collect_report", "pytest_collectreport")
"""The hooks that are called for each directory too."""
MODULE_HOOKS = (
    *(*COLLECTOR_HOOKS, "pytest_pycollect_makemodule", "pytest_pycollect_makeitem", "pytest_generate_tests"),
    *("pytest_make_parametrize_id", "pytest_itemcollected"),
)
"""The hooks that are called for each module. A project's implementation is traced as part of that module."""
EARLY_HOOKS = ("pytest_addhooks", "pytest_addoption", "pytest_cmdline_parse", "pytest_plugin_registered")
"""The hooks that may be called before the recording starts."""
DECLARATION_CALLS = frozenset(
    """
    addoption addini getgroup add_hookspecs fixture hookimpl hookspec StashKey dataclass field TypeVar NamedTuple
    namedtuple getLogger compile frozenset set list dict tuple object register staticmethod classmethod property
    contextmanager cache lru_cache
    """.split()
)
"""The names of the functions that a module may call before the recording starts, because they read no input."""


def find_unrecorded_code(config: pytest.Config) -> str | None:
    """Describe a loaded module that may have read inputs, of which there is no record. Call it before recording."""
    manager = config.pluginmanager
    plugins = [plugin for plugin in manager.get_plugins() if plugin and not _is_skippable(plugin)]
    unknown_packages = set(map(_get_package, plugins)) - {
        _get_package(plugin)
        for plugin, distribution in manager.list_plugin_distinfo()
        if plugin in plugins and normalize_distribution_name(distribution.project_name) in KNOWN_PLUGINS
    }
    scripts_directories = sysconfig.get_path("scripts"), os.path.dirname(sys.executable)
    for name, module in list(sys.modules.items()):
        if (path := get_module_file(module)) is None or os.path.dirname(path) in scripts_directories:
            continue
        is_unknown = classify_path(path) is CodeOrigin.PROJECT or name.partition(".")[0] in unknown_packages
        if is_unknown and not _has_only_declarations(path):
            return f"the module {name} runs before its inputs can be recorded"
    return None


def find_unsafe_hook(config: pytest.Config, executed_lines: dict[int, set[int]]) -> str | None:
    """Describe a hook that may depend on which modules are collected. `executed_lines` is by the `id` of its code."""
    for hook_name in (*SELECTION_HOOKS, *MODULE_HOOKS):
        for hook in list_custom_hooks(config, hook_name):
            function = getattr(hook.function, "__func__", hook.function)
            code = getattr(function, "__code__", None)
            if code is None or classify_path(code.co_filename) is not CodeOrigin.PROJECT:
                return f"the plugin {_get_package(hook.plugin)} may depend on seeing every test"
            if hook_name in MODULE_HOOKS or not {"items", "session"} & set(hook.argnames):
                continue
            # A hook that runs after pytest's selection was recorded only for the tests that were selected then.
            is_late = hook_name == "pytest_deselected" or hook.trylast or hook.wrapper or hook.hookwrapper
            lines = None if is_late else executed_lines.get(id(code))
            if line := code.co_firstlineno if lines is None else find_item_dependence(function, lines):
                path = get_relative_path(code.co_filename, str(config.rootpath))
                return f"{path}:{line}: {hook_name} may depend on seeing every test"
    return None


def list_custom_hooks(config: pytest.Config, hook_name: str) -> list[Any]:
    """Return the implementations of `hook_name` that are neither pytest's nor known to allow skipping."""
    hooks = getattr(config.pluginmanager.hook, hook_name).get_hookimpls()
    return [hook for hook in hooks if not _is_skippable(hook.plugin)]


def _is_skippable(plugin: object) -> bool:
    """A plugin's own test suite has conftests in the plugin's package."""
    is_known = is_pytest_module(package := _get_package(plugin)) or package in SKIPPABLE_PLUGINS
    return is_known and not (get_module_file(plugin) or "").endswith("conftest.py")


def _get_package(plugin: object) -> str:
    name = plugin.__name__ if isinstance(plugin, ModuleType) else plugin.__module__
    return "xdist" if name == "__channelexec__" else name.partition(".")[0]  # xdist sends this module to its workers.


def _has_only_declarations(path: str) -> bool:
    """Return whether the top-level code and the early hooks of the module at `path` depend only on its source."""
    try:
        pending: list[ast.AST] = [Source.read(path).tree]
    except SourceError:
        return False
    while pending:
        node = pending.pop()
        decorators = [each for each in getattr(node, "decorator_list", ()) if not isinstance(each, ast.Call)]
        called_names = map(_get_last_name, [node.func] if isinstance(node, ast.Call) else decorators)
        if not DECLARATION_CALLS.issuperset(called_names) or _get_last_name(node) in ("environ", "argv"):
            return False
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name not in EARLY_HOOKS:
            if node.name in DECLARATION_CALLS:
                return False
            pending += *node.decorator_list, node.args
        else:
            pending += ast.iter_child_nodes(node)
    return True


def _get_last_name(node: ast.AST) -> str | None:
    """Return `c` for `c`, `a.b.c` and `a.c[int]`."""
    node = node.value if isinstance(node, ast.Subscript) else node
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None
