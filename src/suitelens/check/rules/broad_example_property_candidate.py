from suitelens.check.module import CheckedModule, Violations, rule
from suitelens.check.rules.parametrization_candidate import build_group_violation


@rule(
    "PY-TEST0017",
    "broad_example_property_candidate_count",
    help="state what the examples share as one generated property, or put them in a table",
)
def find_property_candidates(module: CheckedModule, *, minimum_cases: int, maximum_cases: int) -> Violations:
    """A large group of sibling tests gives examples of one behaviour.

    These are the groups of PY-TEST0003 that have more than `maximum_cases` members. Such examples often illustrate an
    invariant, which one property-based test can state and check on generated inputs.

    Flagged:
        def test_0(): assert parse(show(0)) == 0
        def test_1(): assert parse(show(1)) == 1
        def test_2(): assert parse(show(2)) == 2
        def test_9(): assert parse(show(9)) == 9
        def test_10(): assert parse(show(10)) == 10
        def test_11(): assert parse(show(11)) == 11
        def test_99(): assert parse(show(99)) == 99
        def test_100(): assert parse(show(100)) == 100
        def test_999(): assert parse(show(999)) == 999
        def test_1000(): assert parse(show(1000)) == 1000

    Accepted:
        from hypothesis import given, strategies

        @given(strategies.integers())
        def test_round_trip(number):
            assert parse(show(number)) == number
    """
    for group in module.sibling_groups:
        if minimum_cases <= maximum_cases < len(group.members):
            yield build_group_violation(group)
