import ast

from suitelens.check.module import CheckedModule, RuleViolation, Violations, rule

DISPLAY_DESCRIPTIONS = frozendict({ast.Tuple: "a tuple", ast.List: "a list", ast.Set: "a set"})
BRANCH_TYPES = (ast.If, ast.Try, ast.TryStar, ast.ExceptHandler, ast.match_case)


@rule(
    "PY-TEST0112",
    "always_true_assertion",
    help="assert the condition itself",
    applies=lambda module: module.is_test_code,
)
def find_always_true_assertions(module: CheckedModule) -> Violations:
    """An assertion cannot fail.

    It asserts on a tuple, a true constant, a t-string or something else that is always true. The usual causes are
    parentheses around the condition and its message, a comma in place of `==`, and a missing `all()`.

    `assert True` is not reported in a branch, where it acts as `pass` next to a branch that fails.

    Flagged:
        def test_total():
            assert (total([1, 2]) == 3, "the sum is wrong")

    Flagged:
        def test_status():
            assert status() == "open" or "closed"

    Accepted:
        def test_total():
            assert total([1, 2]) == 3, "the sum is wrong"
    """
    conditions: list[tuple[ast.stmt, ast.expr]] = [(node, node.test) for node in module.get_statements(ast.Assert)]
    for node in module.get_statements(ast.Expr) if "assertTrue" in module.source.text else ():
        match node.value:
            case ast.Call(ast.Attribute(attr="assertTrue"), [condition, *_]):
                conditions.append((node, condition))
    for statement, condition in conditions:
        if type(condition) is not ast.Compare and (reason := _explain_always_true(condition)):
            is_literal_true = isinstance(condition, ast.Constant) and condition.value is True
            if not (is_literal_true and isinstance(module.parents[statement], BRANCH_TYPES)):
                message = f"this assertion cannot fail: {reason}"
                yield RuleViolation([statement], message, module.get_enclosing_nodeids(statement))


def _explain_always_true(condition: ast.expr) -> str | None:
    if isinstance(condition, ast.BoolOp) and isinstance(condition.op, ast.Or):
        description = next(filter(None, map(_describe_truthy_value, condition.values)), None)
        return description and f"one side of `or` is {description}"
    description = _describe_truthy_value(condition)
    return description and f"its condition is {description}"


def _describe_truthy_value(node: ast.expr) -> str | None:
    """Describe the value of `node`, or return None if it may be false."""
    match node:
        case ast.Constant(value) if value:
            return "a true constant"
        case ast.Tuple(elements) | ast.List(elements) | ast.Set(elements):
            may_be_empty = all(isinstance(element, ast.Starred) for element in elements)
            return None if may_be_empty else DISPLAY_DESCRIPTIONS[type(node)]
        case ast.JoinedStr(parts) if any(isinstance(part, ast.Constant) and part.value for part in parts):
            return "a string"
        case ast.TemplateStr():
            return "a template string"
        case ast.GeneratorExp():
            return "a generator"
        case ast.Lambda():
            return "a function"
    return None
