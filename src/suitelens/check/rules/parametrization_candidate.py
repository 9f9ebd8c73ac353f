from collections.abc import Sequence

from suitelens.check.module import CheckedModule, RuleViolation, Violations, rule
from suitelens.check.siblings import SiblingGroup, SiblingTest

MAX_LISTED_NAMES = 20


@rule(
    "PY-TEST0003",
    "parametrization_candidate_group_count",
    help="merge them into one parametrized test, or use `subTest` in a `unittest.TestCase`",
)
def find_parametrization_candidates(module: CheckedModule, *, minimum_cases: int, maximum_cases: int) -> Violations:
    """Sibling tests repeat one body with different literals.

    In one parametrized test, each additional case takes one line. Siblings are defined directly in the same module or
    class. They are a group if they differ only in the values of literals: not in a literal's type, nor in their
    fixtures, decorators, operators or call targets. A group has `minimum_cases` to `maximum_cases` members, no two with
    the same literals.

    A test is excluded if it is parametrized, has a docstring, expects an exception, contains `try` or `raise`, assigns
    to an object that it did not create, patches, or writes files.

    Flagged:
        def test_one():
            assert roman(1) == "I"

        def test_two():
            assert roman(2) == "II"

        def test_five():
            assert roman(5) == "V"

    Accepted:
        import pytest

        @pytest.mark.parametrize(("number", "expected"), [(1, "I"), (2, "II"), (5, "V")])
        def test_roman(number, expected):
            assert roman(number) == expected
    """
    for group in module.sibling_groups:
        if minimum_cases <= len(group.members) <= maximum_cases:
            yield build_group_violation(group)


def build_group_violation(group: SiblingGroup) -> RuleViolation:
    case_count, varying_count = len(group.members), len(group.varying_indexes)
    literals = "1 literal" if varying_count == 1 else f"{varying_count} literals"
    nodes = [member.node for member in group.members]
    message = f"{case_count} tests differ only in {literals}: {format_test_names(group.members)}"
    return RuleViolation(nodes, message, group.nodeids, {"cases": case_count, "varying": varying_count})


def format_test_names(siblings: Sequence[SiblingTest]) -> str:
    names = ", ".join(f"`{sibling.test.name}`" for sibling in siblings[:MAX_LISTED_NAMES])
    return names if len(siblings) <= MAX_LISTED_NAMES else f"{names} and {len(siblings) - MAX_LISTED_NAMES} more"
