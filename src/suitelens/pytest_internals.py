"""Every use of pytest's private attributes and undocumented structures. Check this file against each pytest release."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pytest

PRIVATE_PACKAGE = "_pytest"
RUNNER_MODULES = frozenset(
    {"_pytest.runner", "_pytest.fixtures", "_pytest.python", "_pytest.unittest", "_pytest.doctest"}
)
"""The modules from which pytest calls tests and fixtures."""

_XUNIT_FIXTURE_NAME = re.compile(r"_(?:xunit|unittest)_(\w+?)_fixture_.*")


def is_pytest_module(module_name: str) -> bool:
    """Return whether `module_name` is part of pytest's implementation."""
    return module_name.partition(".")[0] in (PRIVATE_PACKAGE, "pytest")


def is_pytest_location(location: str) -> bool:
    return f"/{PRIVATE_PACKAGE}/" in location


def get_parameter_scopes(callspec: Any) -> dict[str, str]:
    """Return the scope name of each parameter of `callspec`."""
    return {name: scope._value_ for name, scope in callspec._arg2scope.items()}


def has_parametrized_fixture(item: pytest.Function) -> bool:
    definitions_by_name = item._fixtureinfo.name2fixturedefs
    return any(each.params is not None for definitions in definitions_by_name.values() for each in definitions)


def get_fixture_request(item: pytest.Item) -> pytest.FixtureRequest | None:
    """Return the request of `item`, or None if it cannot use fixtures. pytest clears it after teardown."""
    return getattr(item, "_request", None) or None


def get_active_fixture_defs(request: pytest.FixtureRequest) -> Mapping[str, object]:
    """Return, by name, the definitions of the fixtures that have been set up for `request` so far."""
    return request._fixture_defs


def get_fixture_closure(item: pytest.Item) -> Mapping[str, Sequence[pytest.FixtureDef[object]]]:
    """Return, by name, the definitions of the fixtures that `item` is known to use before it runs."""
    return info.name2fixturedefs if (info := getattr(item, "_fixtureinfo", None)) else {}


def get_setting_names(config: pytest.Config) -> list[str]:
    """Return the names that `config.getini` accepts."""
    return list(config._parser._inidict)


def get_fixture_display_name(argname: str) -> str:
    """Return `argname`, or the name of the function, such as `setUpClass`, for which pytest generated that fixture."""
    return _XUNIT_FIXTURE_NAME.sub(r"\1", argname)


def is_autouse(fixturedef: pytest.FixtureDef[object]) -> bool:
    return getattr(fixturedef, "_autouse", False)


def get_max_warnings(config: pytest.Config) -> int | None:
    """Return the `max_warnings` limit from the command line or the configuration, if this pytest has one."""
    get_limit = getattr(config.pluginmanager.get_plugin("terminalreporter"), "_get_max_warnings", None)
    return get_limit() if get_limit else None


def is_direct_parameter(fixturedef: pytest.FixtureDef[object]) -> bool:
    """Return whether `fixturedef` is the pseudo-fixture through which pytest passes a `parametrize` value."""
    return getattr(fixturedef.func, "__name__", None) == "get_direct_param_fixture_func"


def iter_mark_levels(node: pytest.Item | pytest.Collector) -> Iterator[list[pytest.Mark]]:
    """Yield the marks of each level that has any, closest first, as `sizes.resolve_marked_size` defines the levels.

    pytest stores the marks of a parameter set on the function's node, and those of base classes on the subclass's.
    """
    for ancestor in node.iter_parents():
        marks = ancestor.own_markers
        if len(marks) > 1:
            for declared_marks in _iter_declared_marks(ancestor):
                identities = set(map(id, declared_marks))
                if level := [mark for mark in marks if id(mark) in identities]:
                    yield level
                    marks = [mark for mark in marks if id(mark) not in identities]
        if marks:
            yield marks


def _iter_declared_marks(node: object) -> Iterator[list[object]]:
    """Yield the marks of the parameter set of a function node, or of each class in the MRO of a class node."""
    if callspec := getattr(node, "callspec", None):
        yield callspec.marks
    if isinstance(node, pytest.Class):
        for cls in node.obj.__mro__:
            marks = vars(cls).get("pytestmark", [])
            yield [getattr(mark, "mark", mark) for mark in (marks if isinstance(marks, list) else [marks])]
