from collections.abc import Iterable, Mapping

from suitelens.check.module import CheckedModule, RuleViolation, Violations, rule
from suitelens.collection.static.outline import FixtureOutline, FixtureOutlinesByName
from suitelens.project.module import iter_visible_fixtures
from suitelens.source.syntax import get_parameter_names

MAX_DEPENDENCY_DEPTH = 100


@rule(
    "PY-TEST0115",
    "fixture_dependency_cycle",
    help="remove one of the requests, or move what both fixtures need into a third one",
    applies=lambda module: module.is_test_code and module.project.plugins.are_all_known,
)
def find_fixture_cycles(module: CheckedModule) -> Violations:
    """Fixtures request each other in a cycle.

    Every test that needs one of them ends in pytest's "recursive dependency" error. As in pytest, a request for a
    fixture that is being set up gets the definition that it overrides, if there is one, and is then not a cycle.

    Flagged:
        import pytest

        @pytest.fixture
        def customer(order):
            return order.customer

        @pytest.fixture
        def order(customer):
            return Order(customer)

    Accepted:
        import pytest

        @pytest.fixture
        def customer():
            return Customer("Ada")

        @pytest.fixture
        def order(customer):
            return Order(customer)

        def test_starts_empty(order):
            assert not order.items
    """
    if not module.fixture_keywords or not _may_have_cycle(module):
        return
    tests = [test for scope in module.all_scopes for test in scope.tests]
    parametrized_names = {name for test in tests for name in test.parametrized_names}  # These replace fixtures.
    reported_fixtures: set[FixtureOutline] = set()
    for fixture, (node, scope) in sorted(module.declared_fixtures.items(), key=lambda item: item[0].line):
        if fixture in reported_fixtures or scope.fixtures[fixture.name][-1] != fixture:
            continue
        cycle = _find_cycle([fixture], scope.fixtures, set(parametrized_names))
        is_complete = cycle and module.has_all_definitions(scope) and cycle[0].name == fixture.name
        if is_complete and not module.project.plugins.is_uninstalled_plugin_fixture(fixture.name):
            reported_fixtures.update(cycle)
            names = " -> ".join(f"`{entry.name}`" for entry in (*cycle, fixture))
            yield RuleViolation([node], f"fixtures request each other: {names}")


def _find_cycle(
    stack: list[FixtureOutline], fixtures: FixtureOutlinesByName, ready_names: set[str]
) -> list[FixtureOutline]:
    """Set up the requests of the last fixture in `stack` as pytest does, and return the first cycle, if any."""
    for name in stack[-1].requests if len(stack) < MAX_DEPENDENCY_DEPTH else ():
        active_indexes = [index for index, fixture in enumerate(stack) if fixture.name == name]
        chain = fixtures.get(name, ())
        if name in ready_names or not chain:
            continue
        if len(active_indexes) < len(chain):
            if cycle := _find_cycle([*stack, chain[-1 - len(active_indexes)]], fixtures, ready_names):
                return cycle
            ready_names.add(name)
        elif name != stack[-1].name:  # PY-TEST0110 reports a fixture that only requests itself.
            return stack[active_indexes[0] :]
    return []


def _may_have_cycle(module: CheckedModule) -> bool:
    """Check the syntax only, as if all fixtures with the same name were one."""
    requests = [(fixture.name, fixture.requests) for fixture in iter_visible_fixtures(module.directory_outline)]
    requests += [(module.get_fixture_name(node), tuple(get_parameter_names(node))) for node in module.fixture_keywords]
    requests_by_name: dict[str, set[str]] = {}
    for name, requested_names in requests:
        requests_by_name.setdefault(name, set()).update(set(requested_names) - {name})
    return any(name in _find_reachable_names(requests_by_name[name], requests_by_name) for name in module.fixture_names)


def _find_reachable_names(names: Iterable[str], requests_by_name: Mapping[str, set[str]]) -> list[str]:
    reachable_names = list(names)
    for name in reachable_names:
        reachable_names += requests_by_name.get(name, set()).difference(reachable_names)
    return reachable_names
