import ast
import re

from suitelens.check.module import CheckedModule, RuleViolation, Violations, rule
from suitelens.source import syntax
from suitelens.source.syntax import (
    MUTATING_METHODS,
    FunctionNode,
    get_called_name,
    get_root_name,
    walk_statements,
)

DISPLAY_TYPES = (ast.List, ast.Tuple, ast.Set)
LITERAL_NODE_TYPES = (ast.Constant, ast.UnaryOp, ast.unaryop, ast.Load, ast.Dict, *DISPLAY_TYPES)
SUBTEST_CONTEXT_MANAGERS = frozenset({"subTest", "test", "check"})
INSPECTION_FUNCTIONS = frozenset({"hasattr", "getattr", "isinstance", "len", "str"})
QUERY_METHOD_PATTERN = r"(get|is|has|find|parse|format|validate)(_\w+)?|(full)?match(es)?|search|(starts|ends)with"


@rule(
    "PY-TEST0013",
    "manual_literal_test_case_loop_count",
    help="move the cases to `@pytest.mark.parametrize`, or use subtests",
    default=False,
)
def find_literal_case_loops(module: CheckedModule, *, minimum_loop_cases: int) -> Violations:
    """A test loops over literal cases and asserts on each.

    The first failure hides the remaining cases, and the report does not say which one failed. The loop must run over
    `minimum_loop_cases` or more literals, written inline or assigned once in the test.

    A loop is not reported if it uses subtests, exits early, only inspects a result that the test computed earlier, or
    may carry state between iterations. The signs of state are an input that occurs twice, a call on a shared object,
    and a helper that modifies a global.

    The rule is off by default, because it cannot see state in the code under test. Splitting such a loop breaks it.

    Flagged:
        def test_slug():
            for title, expected in [("A b", "a-b"), ("C", "c"), ("", "")]:
                assert slug(title) == expected

    Accepted:
        def test_page_names_everyone():
            page = render()
            for name in ["Ada", "Bo", "Cy"]:
                assert name in page
    """
    for loop in module.get_statements(ast.For):
        function = module.find_enclosing_function(loop)
        if function is None or len(cases := _list_cases(loop.iter, function)) < minimum_loop_cases:
            continue
        is_candidate = (
            syntax.contains_assertion(loop)
            and _has_independent_cases(loop, function)
            and _has_distinct_inputs(loop, cases)
        )
        if is_candidate and not _may_share_state(loop, function, module) and function in module.tests_by_node:
            message = f"`{function.name}` loops over {len(cases)} literal cases, and stops at the first that fails"
            yield RuleViolation([loop], message, [module.tests_by_node[function].nodeid], {"cases": len(cases)})


def _list_cases(iterable: ast.expr, function: FunctionNode) -> list[ast.expr]:
    """Return the elements of `iterable`, or an empty list if it is not a literal."""
    is_items_call = get_called_name(iterable) == "items"
    match iterable:
        case ast.Call(ast.Attribute(receiver, "items")):
            iterable = receiver
    if isinstance(iterable, ast.Name):
        iterable = _find_assigned_literal(iterable.id, function) or iterable
    if not _is_literal(iterable):
        return []
    if isinstance(iterable, ast.Dict):
        pairs = zip(iterable.keys, iterable.values, strict=True)
        return [ast.Tuple([key, value]) if is_items_call else key for key, value in pairs if key]
    return getattr(iterable, "elts", [])


def _find_assigned_literal(name: str, function: FunctionNode) -> ast.expr | None:
    """Return the literal that is assigned to `name`, if `name` occurs only in that assignment and in the loop."""
    for statement in function.body:
        match statement:
            case ast.Assign([ast.Name(target)], value) | ast.AnnAssign(ast.Name(target), _, ast.expr() as value):
                if target == name and isinstance(value, (*DISPLAY_TYPES, ast.Dict)) and _is_literal(value):
                    names = [node.id for node in ast.walk(function) if isinstance(node, ast.Name)]
                    return value if names.count(name) == 2 else None
    return None


def _is_literal(root: ast.expr) -> bool:
    return all(isinstance(node, LITERAL_NODE_TYPES) for node in ast.walk(root))


def _has_independent_cases(loop: ast.For, function: FunctionNode) -> bool:
    """Return whether each iteration of `loop` could be a separate test case, and is not a subtest already."""
    statements = [node for node, _ in walk_statements(loop)]
    managers = {get_called_name(item.context_expr) for node in statements for item in getattr(node, "items", ())}
    if managers & SUBTEST_CONTEXT_MANAGERS or any(isinstance(node, ast.Break | ast.Return) for node in statements):
        return False
    loop_variables = _get_names(loop.target, ast.Store)
    if loop_variables.isdisjoint(name for node in loop.body for name in _get_names(node, ast.Load)):
        return False
    setup_statements = (node for node in function.body if node.lineno < loop.lineno)
    setup_names = {name for node in setup_statements for name in _get_names(node, ast.Store)} - loop_variables
    if _carries_state(loop, statements, setup_names):
        return False
    return not all(_only_inspects_setup(node, setup_names) for node in loop.body)


def _carries_state(loop: ast.For, statements: list[ast.AST], setup_names: set[str]) -> bool:
    """Return whether an iteration updates a variable from its previous value, or mutates one of `setup_names`."""
    iteration_names = _get_names(loop.target, ast.Store)
    for statement in loop.body:
        stored_names = _get_names(statement, ast.Store)
        if isinstance(statement, ast.Assign) and (_get_names(statement, ast.Load) & stored_names) - iteration_names:
            return True
        if not isinstance(statement, ast.AugAssign):
            iteration_names |= stored_names
    shared_names = setup_names - iteration_names
    for node in statements:
        match node:
            case ast.AugAssign(target) | ast.Assign([ast.Attribute() | ast.Subscript() as target]):
                if get_root_name(target) in shared_names:
                    return True
            case ast.Expr(ast.Call(ast.Attribute(receiver, method))) if not method.startswith("assert"):
                if get_root_name(receiver) in shared_names:
                    return True
    return False


def _has_distinct_inputs(loop: ast.For, cases: list[ast.expr]) -> bool:
    """Return whether the cases differ in what they pass to the code under test. Otherwise only their order can."""
    input_names = {*_get_names(call, ast.Load) for call in _list_project_calls(loop)}
    if not input_names:
        return True
    for node, _ in walk_statements(loop):
        if isinstance(node, ast.Assign | ast.For) and input_names & _get_names(node, ast.Store):
            input_names |= _get_names(node, ast.Load)
    targets = getattr(loop.target, "elts", [loop.target])
    inputs = set()
    for case in cases:
        values = getattr(case, "elts", [case]) if len(targets) > 1 else [case]
        pairs = zip(targets, values, strict=False)
        inputs.add(tuple(ast.dump(value) for target, value in pairs if input_names & _get_names(target, ast.Store)))
    return len(inputs) == len(cases)


def _may_share_state(loop: ast.For, function: FunctionNode, module: CheckedModule) -> bool:
    """Return whether a call in `loop` may modify an object that outlives the iteration."""
    earlier_statements = (node for node, _ in walk_statements(function) if getattr(node, "lineno", 0) < loop.lineno)
    shared_names = {*_get_names(node, ast.Store) for node in earlier_statements if not isinstance(node, ast.For)}
    shared_names = shared_names.union(syntax.get_parameter_names(function)) - _get_names(loop, ast.Store)
    for call in _list_project_calls(loop):
        name, argument_roots = (
            get_called_name(call),
            map(get_root_name, (*call.args, *(entry.value for entry in call.keywords))),
        )
        is_query = bool(re.fullmatch(QUERY_METHOD_PATTERN, name))
        if name in MUTATING_METHODS and get_root_name(call.func) not in _get_names(loop, ast.Store):
            return True
        if not is_query and not shared_names.isdisjoint((get_root_name(call.func), *argument_roots)):
            return True
        if any(helper.name == name and _modifies_outer_state(helper) for helper in module.functions):
            return True
    return False


def _list_project_calls(loop: ast.For) -> list[ast.Call]:
    calls = [node for statement in loop.body for node in ast.walk(statement) if isinstance(node, ast.Call)]
    return [
        call
        for call in calls
        if (name := get_called_name(call)) not in INSPECTION_FUNCTIONS and not name.startswith("assert")
    ]


def _modifies_outer_state(function: FunctionNode) -> bool:
    local_names = _get_names(function, ast.Store)
    for node in ast.walk(function):
        match node:
            case ast.Global() | ast.Nonlocal():
                return True
            case ast.Attribute(target, _, ast.Store() | ast.Del()) | ast.Subscript(target, _, ast.Store() | ast.Del()):
                if get_root_name(target) not in local_names:
                    return True
            case ast.Attribute(target, method) if (
                method in MUTATING_METHODS and get_root_name(target) not in local_names
            ):
                return True
    return False


def _only_inspects_setup(statement: ast.stmt, setup_names: set[str]) -> bool:
    """Return whether `statement` asserts on one of `setup_names` without calling project code: `assert key in row`."""
    called_names = {get_called_name(node) for node in ast.walk(statement) if isinstance(node, ast.Call)}
    is_inspection = isinstance(statement, ast.Assert) and called_names <= INSPECTION_FUNCTIONS
    return is_inspection and not setup_names.isdisjoint(_get_names(statement, ast.Load))


def _get_names(root: ast.AST, context: type[ast.expr_context]) -> set[str]:
    return {node.id for node in ast.walk(root) if isinstance(node, ast.Name) and isinstance(node.ctx, context)}
