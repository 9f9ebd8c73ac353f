from collections.abc import Iterator

from suitelens.check.module import NON_FIXTURE_PARAMETERS, CheckedModule, RuleViolation, Violations, rule
from suitelens.collection.static.outline import SCOPES, FixtureOutline, resolve_fixture
from suitelens.project.module import iter_visible_fixtures
from suitelens.source.syntax import get_parameter_names


@rule(
    "PY-TEST0111",
    "fixture_scope_mismatch",
    help="narrow the scope of the requesting fixture, or widen the scope of the requested one",
    applies=lambda module: module.is_test_code,
)
def find_scope_mismatches(module: CheckedModule) -> Violations:
    """A fixture requests another fixture that has a narrower scope.

    Every test that needs it ends in pytest's `ScopeMismatch` error. Overrides are followed, so an override that narrows
    the scope of a higher-scoped fixture's dependency is found too.

    Flagged:
        import pytest

        @pytest.fixture(scope="session")
        def database(tmp_path):
            return connect(tmp_path / "test.db")

    Accepted:
        import pytest

        @pytest.fixture(scope="session")
        def database(tmp_path_factory):
            return connect(tmp_path_factory.mktemp("data") / "test.db")

        def test_starts_empty(database):
            assert not database.tables()
    """
    if not module.fixture_keywords or not _may_have_mismatch(module) or not module.declared_fixtures:
        return
    for requesting, requested in dict.fromkeys(_iter_dependencies(module)):
        declaration = module.declared_fixtures.get(requesting) or module.declared_fixtures.get(requested)
        if declaration and _is_narrower(requested.scope, requesting.scope):
            requester = f"{requesting.scope}-scoped fixture `{requesting.name}`"
            yield RuleViolation([declaration[0]], f"{requester} requests {requested.scope}-scoped `{requested.name}`")


def _is_narrower(scope: str | None, other_scope: str | None) -> bool:
    """Return False if either scope is dynamic or invalid."""
    return scope in SCOPES and other_scope in SCOPES and SCOPES.index(scope) < SCOPES.index(other_scope)


def _may_have_mismatch(module: CheckedModule) -> bool:
    if module.may_import_tests or any(
        {"scope", None} & keywords.keys() and set(get_parameter_names(node)) - NON_FIXTURE_PARAMETERS
        for node, keywords in module.fixture_keywords.items()
    ):
        return True
    return any(
        fixture.scope != "function" and not module.fixture_names.isdisjoint(fixture.requests)
        for fixture in iter_visible_fixtures(module.directory_outline)
    )


def _iter_dependencies(module: CheckedModule) -> Iterator[tuple[FixtureOutline, FixtureOutline]]:
    """Yield each requesting fixture with the fixture that it gets.

    Resolve requests as the module's tests do. For a fixture that no test needs, use the scope that declares it.
    """
    has_all_definitions = module.has_all_definitions
    used_fixtures = set()
    for scope in filter(has_all_definitions, module.collected_scopes):
        for _, (requesting, _, requested) in module.iter_test_lookups(scope, scope.tests):
            used_fixtures.add(requested)
            if requesting and requested:
                yield requesting, requested
    for fixture, (_, scope) in module.declared_fixtures.items():
        if fixture not in used_fixtures and has_all_definitions(scope):
            for name in fixture.requests:
                if requested := resolve_fixture(name, scope.fixtures, fixture):
                    yield fixture, requested
