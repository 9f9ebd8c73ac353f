"""Fixture definitions, their visibility, and a test's fixture closure in pytest's order."""

import ast
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from suitelens.collection.static.options import ConfigModel
from suitelens.collection.static.outline import SCOPES
from suitelens.collection.static.pytest_api import FixtureFunctionModel, get_requested_names, unwrap_function
from suitelens.collection.static.undecided import UndecidedReasons
from suitelens.config.versions import PytestFeatures
from suitelens.evaluate.evaluator import DeferredValue
from suitelens.evaluate.functions import DescriptorModel, FunctionModel
from suitelens.evaluate.modules import ImportReference
from suitelens.evaluate.values import SourceLocation, UnknownValue, Value, get_candidates

FIXTURE_NAME_PATTERN = re.compile(r"fixture|^pytest_")
TEST_SUPPORT_MODULE_PATTERN = re.compile(r"\.(conftest|pytest\w*|testing|tests?)\.(?!assert)")


class FixtureDefinition(NamedTuple):
    name: str
    scope: str = "function"
    requests: tuple[str, ...] = ()
    autouse: bool = False
    params: Value = None
    ids: Value = None
    function: FunctionModel | None = None
    has_dynamic_scope: bool = False
    unknown_cause: UnknownValue | None = None
    """If set, a test that uses this fixture is undecided."""


def _define_fixtures(names: str, requests: str = "", scope: str = "function") -> list[FixtureDefinition]:
    return [FixtureDefinition(name, scope, tuple(requests.split())) for name in names.split()]


BUILTIN_FIXTURES = (
    *_define_fixtures("cache capfd capfdbinary caplog capsys capsysbinary capteesys", "request"),
    *_define_fixtures("record_property record_xml_attribute subtests", "request"),
    *_define_fixtures("monkeypatch recwarn"),
    *_define_fixtures("tmp_path", "request tmp_path_factory"),
    *_define_fixtures("tmpdir", "tmp_path"),
    *_define_fixtures("pytestconfig record_testsuite_property tmp_path_factory tmpdir_factory", "request", "session"),
    *_define_fixtures("doctest_namespace", scope="session"),
)
PYTESTER_FIXTURES = (
    *_define_fixtures("pytester", "request tmp_path_factory monkeypatch"),
    *_define_fixtures("testdir", "pytester"),
    *_define_fixtures("_pytest LineMatcher", "request"),
    *_define_fixtures("linecomp _sys_snapshot _config_for_test"),
)


def find_fixtures(
    config: ConfigModel,
    members: Mapping[str, Value],
    reasons: UndecidedReasons,
    location: SourceLocation,
    *,
    in_class: bool = False,
    package: str | None = None,
) -> list[FixtureDefinition]:
    """Return the fixtures among the `members` of a module or class, sorted by attribute name.

    A deferred member is forced only if it is likely to be a fixture, which includes a plugin's imports from `package`.
    """
    matches: dict[str, tuple[FixtureFunctionModel, UnknownValue | None]] = {}
    for name, value in members.items():
        if isinstance(value, DeferredValue) and _is_likely_fixture(value, package):
            value = config.evaluator.force_value(value)
        if isinstance(value, DescriptorModel) and value.kind == "staticmethod":
            value = value.function
        if isinstance(value, FixtureFunctionModel):
            matches[name] = value, None
        elif isinstance(value, UnknownValue):
            if candidate := _find_fixture_candidate(value):
                matches[name] = candidate, value
            elif any(map(_has_fixture_decorator, value.candidates)):
                reasons.add_unknown(f"whether {name} is a fixture depends", value, location)
    fixtures = [_build_fixture(config, name, *matches[name], in_class) for name in sorted(matches)]
    for fixture in fixtures:
        if fixture.autouse and fixture.unknown_cause is not None:
            reasons.add_unknown(f"the fixture {fixture.name} depends", fixture.unknown_cause, location)
    return fixtures


def _is_likely_fixture(value: DeferredValue, package: str | None) -> bool:
    if type(value) is ImportReference and (
        value.origin.startswith(f"{package}.") or TEST_SUPPORT_MODULE_PATTERN.search(value.origin)
    ):
        return True
    return bool(FIXTURE_NAME_PATTERN.search(value.origin) or _find_fixture_candidate(value))


def _find_fixture_candidate(value: DeferredValue | UnknownValue) -> FixtureFunctionModel | None:
    """Return the fixture that `value` may be, preferring one that may affect every test."""
    fixtures = (candidate for candidate in value.candidates if isinstance(candidate, FixtureFunctionModel))
    return max(fixtures, key=lambda fixture: "autouse" in fixture.options, default=None)


def _has_fixture_decorator(value: Value) -> bool:
    decorators = getattr(value.node, "decorator_list", ()) if isinstance(value, FunctionModel) else ()
    return any(FIXTURE_NAME_PATTERN.search(ast.unparse(getattr(node, "func", node))) for node in decorators)


def _build_fixture(
    config: ConfigModel, attribute_name: str, fixture: FixtureFunctionModel, cause: UnknownValue | None, in_class: bool
) -> FixtureDefinition:
    evaluator, causes, options = config.evaluator, [] if cause is None else [cause], fixture.options

    def evaluate_or_default(compute: Callable[[], Value], default: Value) -> Value:
        result = evaluator.try_evaluate(compute)
        if isinstance(result, UnknownValue):
            causes.append(result)
            return default
        return result

    def resolve_scope() -> str:
        scope = evaluator.resolve_value(options.get("scope", "function"))
        if not isinstance(scope, str):
            scope = evaluator.resolve_value(scope(fixture_name=attribute_name, config=config))
        if scope not in SCOPES:
            evaluator.mark_module_undecided(cause := UnknownValue("an invalid fixture scope", location))
            cause.raise_undecidable()
        return str(scope)

    function = evaluator.force_value(fixture.function)
    is_method = in_class and not (isinstance(function, DescriptorModel) and function.kind == "staticmethod")
    unwrapped = unwrap_function(evaluator, next(iter(get_candidates(function)), None))
    location = (unwrapped.frame.module.path, unwrapped.first_line) if isinstance(unwrapped, FunctionModel) else None
    default_requests = evaluator.try_evaluate(get_requested_names, evaluator, unwrapped, is_method=is_method)
    name = evaluate_or_default(lambda: evaluator.resolve_value(options.get("name")) or attribute_name, None)
    return FixtureDefinition(
        name=name or attribute_name,
        scope=evaluate_or_default(resolve_scope, "function"),
        requests=evaluate_or_default(
            lambda: get_requested_names(evaluator, function, is_method=is_method),
            () if isinstance(default_requests, UnknownValue) else default_requests,
        ),
        # Any test may request a fixture whose name is unknown, so treat it as autouse.
        autouse=evaluate_or_default(lambda: bool(evaluator.resolve_value(options.get("autouse"))), True)
        or name is None,
        params=options.get("params"),
        ids=options.get("ids"),
        function=unwrapped if isinstance(unwrapped, FunctionModel) else None,
        has_dynamic_scope=isinstance(options.get("scope"), FunctionModel),
        unknown_cause=causes[0] if causes else None,
    )


class FixtureTable:
    """The fixtures that are visible at one collection node: those that it declares, and its ancestors'.

    In the methods, `direct_names` are the directly parametrized names, which override fixtures of the same name.
    """

    def __init__(
        self, features: PytestFeatures, fixtures: Iterable[FixtureDefinition], parent: FixtureTable | None = None
    ) -> None:
        self._features = features
        self.parent = parent
        self.declared_fixtures = list(fixtures)
        self.autouse_names: tuple[str, ...] = (
            *(parent.autouse_names if parent else ()),
            *(fixture.name for fixture in self.declared_fixtures if fixture.autouse),
        )
        self._closures: dict[object, tuple[str, ...]] = {}

    def create_child(self, fixtures: list[FixtureDefinition]) -> FixtureTable:
        """Return the table of a child node that declares `fixtures`: this same table if there are none."""
        return FixtureTable(self._features, fixtures, self) if fixtures else self

    @cached_property
    def chains(self) -> dict[str, tuple[FixtureDefinition, ...]]:
        """The override chain of each name, with the closest definition last."""
        chains = dict(self.parent.chains) if self.parent else {}
        for fixture in self.declared_fixtures:
            chains[fixture.name] = (*chains.get(fixture.name, ()), fixture)
        return chains

    def compute_closure(self, initial_names: tuple[str, ...], direct_names: frozenset[str]) -> tuple[str, ...]:
        """Return `initial_names` and their transitive requests, highest scope first."""
        key = initial_names, direct_names
        if key not in self._closures:
            if self._features.follows_overridden_fixtures:
                leading_names = () if self._features.depth_first_closure else initial_names
                names = self._search_depth_first(initial_names, direct_names, leading_names)
            else:
                names = self._search_breadth_first(initial_names, direct_names)
            names.sort(key=lambda name: -SCOPES.index(self.get_scope(name, direct_names)))
            self._closures[key] = tuple(names)
        return self._closures[key]

    def prune_closure(
        self, closure: Iterable[str], initial_names: tuple[str, ...], direct_names: frozenset[str]
    ) -> list[str]:
        """Remove the names that only overridden fixtures requested, as pytest does after parametrization."""
        search = self._search_depth_first if self._features.depth_first_closure else self._search_breadth_first
        reachable_names = search(initial_names, direct_names)
        return [name for name in closure if name in reachable_names or (name == "request" and direct_names)]

    def get_scope(self, name: str, direct_names: frozenset[str] = frozenset()) -> str:
        return self.chains[name][-1].scope if name in self.chains and name not in direct_names else "function"

    def _search_breadth_first(self, initial_names: tuple[str, ...], direct_names: frozenset[str]) -> list[str]:
        names = list(initial_names)
        for name in names:
            if name in self.chains and name not in direct_names:
                names += [request for request in self.chains[name][-1].requests if request not in names]
        return names

    def _search_depth_first(
        self, initial_names: tuple[str, ...], direct_names: frozenset[str], leading_names: tuple[str, ...] = ()
    ) -> list[str]:
        names = dict.fromkeys(leading_names)
        active_counts: dict[str, int] = {}  # How many definitions of each name are being visited; 0 when finished.

        def visit_name(name: str) -> None:
            """Follow the requests of `name`. A fixture that requests its own name gets the one it overrides."""
            names.setdefault(name)
            chain = () if name in direct_names else self.chains.get(name, ())
            active_count = active_counts.get(name, 0)
            if active_counts.get(name) == 0 or active_count >= len(chain):
                return
            active_counts[name] = active_count + 1
            for request in chain[-active_count - 1].requests:
                visit_name(request)
            active_counts[name] = active_count

        for name in initial_names:
            visit_name(name)
        return list(names)
