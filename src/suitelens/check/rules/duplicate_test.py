import ast

from suitelens.check.module import CheckedModule, RuleViolation, Violations, rule
from suitelens.check.rules.parametrization_candidate import format_test_names
from suitelens.check.siblings import SiblingTest, get_literal_keys, group_by_key
from suitelens.known_plugins import is_name_keyed_fixture, is_name_keyed_mark
from suitelens.source.syntax import get_called_name

OUTCOME_FUNCTIONS = ("skip", "skipTest", "skip_test", "xfail", "fail")


@rule("PY-TEST0101", "duplicate_test", help="make each test check what its name says, or keep only one")
def find_duplicate_tests(module: CheckedModule) -> Violations:
    """Sibling tests are exact copies of each other.

    Often a test was copied and renamed but never edited, so the case that its name describes is not tested. Names,
    docstrings, comments and layout are not compared.

    Placeholders are not reported. Nor are tests that may depend on their own name, as snapshot tests do, and tests
    that are repeated to show that one run leaves no state for the next.

    Flagged:
        def test_accepts_upper_case():
            assert is_colour("#FFF")

        def test_accepts_lower_case():
            assert is_colour("#FFF")

    Accepted:
        def test_accepts_upper_case():
            assert is_colour("#FFF")

        def test_accepts_lower_case():
            assert is_colour("#fff")
    """
    for slots_by_function in module.same_shape_functions:
        for copies in group_by_key(slots_by_function.items(), lambda item: get_literal_keys(item[1]), 2):
            tests = [] if all(map(_is_placeholder, copies[0][0].body)) else module.find_siblings(dict(copies))[1]
            if len(tests) > 1 and not _may_depend_on_name(tests[0]):
                nodes, nodeids = [sibling.node for sibling in tests], [sibling.test.nodeid for sibling in tests]
                message = f"{len(tests)} tests are identical: {format_test_names(tests)}"
                yield RuleViolation(nodes, message, nodeids, {"cases": len(tests)})


def _is_placeholder(statement: ast.stmt) -> bool:
    match statement:
        case ast.Pass() | ast.Raise() | ast.Expr(ast.Constant()) | ast.Assert(ast.Constant()) | ast.Return(None):
            return True
    return isinstance(statement, ast.Expr) and get_called_name(statement.value) in OUTCOME_FUNCTIONS


def _may_depend_on_name(sibling: SiblingTest) -> bool:
    """Return whether identical copies of the test may behave differently, because of their names or shared state."""
    if any(map(is_name_keyed_fixture, sibling.test.requests)) or any(map(is_name_keyed_mark, sibling.test.marks)):
        return True
    for node in ast.walk(sibling.node):
        match node:
            case ast.Attribute(ast.Name("request"), "node" | "function") | ast.Global() | ast.Nonlocal():
                return True
            case ast.Attribute(attr="_testMethodName" | "currentframe") | ast.Attribute(ast.Name("self"), "id"):
                return True
    return False
