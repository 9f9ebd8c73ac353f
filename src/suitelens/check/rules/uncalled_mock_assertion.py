import ast
import re

from suitelens.check.module import CheckedModule, RuleViolation, Violations, rule

MOCK_ASSERTION_PATTERN = (
    r"assert_((awaited|called)(_once)?(_with)?|any_(await|call)|has_(awaits|calls)|not_(awaited|called))"
)


@rule(
    "PY-TEST0113",
    "uncalled_mock_assertion",
    help="call it, with no `assert` before it",
    applies=lambda module: module.is_test_code,
)
def find_uncalled_mock_assertions(module: CheckedModule) -> Violations:
    """A mock's assertion method is referenced but not called.

    Referencing the method checks nothing, whether it is a statement by itself or follows `assert`.

    Flagged:
        def test_notifies():
            mailer = Mock()
            register("ada", mailer)
            mailer.send.assert_called_once

    Accepted:
        def test_notifies():
            mailer = Mock()
            register("ada", mailer)
            mailer.send.assert_called_once()
    """
    if ".assert_" not in module.source.text:
        return
    expressions: list[tuple[ast.stmt, ast.expr]] = [(node, node.value) for node in module.get_statements(ast.Expr)]
    expressions += [(node, node.test) for node in module.get_statements(ast.Assert)]
    for statement, expression in expressions:
        if isinstance(expression, ast.Attribute) and re.fullmatch(MOCK_ASSERTION_PATTERN, expression.attr):
            message = f"`{expression.attr}` is not called, so it checks nothing"
            yield RuleViolation([statement], message, module.get_enclosing_nodeids(statement))
