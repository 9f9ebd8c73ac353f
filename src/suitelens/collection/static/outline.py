"""Outlines: a test module's syntax joined with what pytest collects from it, for rules and rewrites.

An outline is a best effort. It is available even if the project's dependencies are not installed.
"""

import ast
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from suitelens.source.syntax import FunctionNode

SCOPES = ("function", "class", "module", "package", "session")
"""The fixture scopes, from the narrowest to the widest."""


class FixtureOutline(NamedTuple):
    name: str
    """The name that tests request."""
    path: str | None
    """Absolute. None for the fixtures that pytest itself provides."""
    line: int
    scope: str | None
    """None if it is determined at run time."""
    autouse: bool
    is_parametrized: bool
    requests: tuple[str, ...]
    in_project: bool


type FixtureOutlinesByName = dict[str, tuple[FixtureOutline, ...]]
"""The override chain of each name, with the closest definition last."""


class TestOutline(NamedTuple):
    """A function that pytest collects in one module or class."""

    name: str
    nodeid: str
    """Relative to the rootdir, without a case ID."""
    node: FunctionNode | None
    """A node of the module's syntax tree. None if the function is defined in another file."""
    path: str
    """The file that defines the function."""
    line: int
    """The line of its `def` in `path`."""
    is_direct: bool
    """The `def` is a statement of this module or class body: it is not inherited, imported or conditional."""
    is_async: bool
    marks: tuple[str, ...]
    """The marks of the function, its classes and its module."""
    requests: tuple[str, ...]
    """The fixtures that it requests by parameter or by `usefixtures`, except directly parametrized names."""
    parametrized_names: tuple[str, ...]
    """The argument names of the `parametrize` marks at all levels."""
    has_generated_cases: bool
    """A parametrized fixture or a `pytest_generate_tests` hook may parametrize it."""
    is_wrapped: bool
    """A decorator replaced the function, or has an unknown effect."""
    is_certain: bool
    """`marks` and `requests` are complete."""


class ScopeOutline:
    """A module or a class at any depth, whether pytest collects it or not."""

    def __init__(
        self, name: str, nodeid: str, node: ast.Module | ast.ClassDef | None, uncollected_reason: str | None = None
    ) -> None:
        self.name, self.nodeid = name, nodeid
        self.node = node
        """A node of the module's syntax tree. None for a class that is defined in another file."""
        self.uncollected_reason = uncollected_reason
        """Why pytest does not collect it: "name", "__init__", "__new__", "abstract", "__test__" or "parent"."""
        self.is_testcase: bool | None = False
        """None if a base class cannot be resolved."""
        self.ancestors: tuple[tuple[str, int], ...] = ()
        """The path and `class` line of each direct or indirect base class whose source was found."""
        self.tests: list[TestOutline] = []
        """For an uncollected class, the tests that it would have if it were collected."""
        self.classes: list[ScopeOutline] = []
        self.fixtures: FixtureOutlinesByName = {}
        """The fixtures that are visible to its tests."""
        self.has_all_fixtures = True
        """False if a plugin, conftest, base class or import that cannot be evaluated might add more."""


class SuiteOutline(NamedTuple):
    """Facts that apply to every module of a run."""

    plugins: frozenset[str]
    """The entry-point and module names of the active plugins, except pytest's built-in ones."""
    has_unevaluated_plugins: bool
    hooks: frozenset[str]
    """The `pytest_*` hooks that the project's conftests and plugins implement."""


class FixtureLookup(NamedTuple):
    requesting_fixture: FixtureOutline | None
    """None if the test itself makes the request."""
    name: str
    requested_fixture: FixtureOutline | None
    """None if no visible fixture satisfies the request."""


def resolve_fixture(
    name: str, fixtures: FixtureOutlinesByName, requesting_fixture: FixtureOutline | None = None
) -> FixtureOutline | None:
    """Return the closest definition of `name`. A fixture that requests its own name gets the one it overrides."""
    chain = fixtures.get(name, ())
    if requesting_fixture in chain:
        chain = chain[: chain.index(requesting_fixture)]
    return chain[-1] if chain else None


def iter_fixture_lookups(
    fixtures: FixtureOutlinesByName,
    names: Iterable[str],
    parametrized_names: Container[str] = (),
    *,
    include_overridden: bool = False,
    visited: set[int] | None = None,
) -> Iterator[FixtureLookup]:
    """Yield, breadth first, the lookups that pytest makes to set up the fixtures `names` and their dependencies.

    `request` and `parametrized_names` need no lookup. With `include_overridden`, a name resolves to all its
    definitions. `visited` holds the `id()` of each fixture whose requests were already followed: share it between
    calls to follow each fixture once.
    """
    visited = set() if visited is None else visited
    pending: list[tuple[FixtureOutline | None, str]] = [(None, name) for name in names]
    for requesting_fixture, name in pending:
        if name == "request" or name in parametrized_names:
            continue
        chain = fixtures.get(name) if include_overridden else None
        for fixture in chain or (resolve_fixture(name, fixtures, requesting_fixture),):
            yield FixtureLookup(requesting_fixture, name, fixture)
            if fixture is not None and id(fixture) not in visited:
                visited.add(id(fixture))
                pending += [(fixture, request) for request in fixture.requests]
