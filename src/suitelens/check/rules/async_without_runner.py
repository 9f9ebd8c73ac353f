import ast

from suitelens.check.module import CheckedModule, RuleViolation, Violations, rule
from suitelens.collection.static.outline import ScopeOutline, TestOutline
from suitelens.known_plugins import ASYNC_FIXTURES, ASYNC_MARKS
from suitelens.source.syntax import FunctionNode, get_decorator_names, get_dotted_name, iter_import_bindings


@rule(
    "PY-TEST0108",
    "async_test_without_runner",
    help="mark it for pytest-asyncio, anyio or pytest-trio; with unittest, use `IsolatedAsyncioTestCase`",
    applies=lambda module: not module.project.plugins.may_run_unmarked_async_tests,
)
def find_async_tests_without_runner(module: CheckedModule) -> Violations:
    """An async test has no plugin or marker that runs it.

    pytest needs a plugin to await a test, and most plugins need a marker. Without one the test is skipped or fails,
    depending on the version of pytest. In a plain `unittest.TestCase` it passes without running.

    Nothing is reported if a plugin is in automatic mode, or if a hook, a decorator or an unknown plugin might run the
    test. A marker is assumed to work, because its plugin may be installed only where the tests run.

    Flagged:
        async def test_fetch():
            assert await fetch("/") == 200

    Accepted:
        import pytest

        @pytest.mark.anyio
        async def test_fetch():
            assert await fetch("/") == 200
    """
    functions = (node for node in module.nonlocal_functions if isinstance(node, ast.AsyncFunctionDef))
    if not any(module.may_be_test(node) and not _has_async_decorator(node, module) for node in functions):
        return
    reported_nodes = set()
    for scope in module.collected_scopes:
        tests = [test for test in scope.tests if test.is_async and test.is_certain and not test.is_wrapped]
        for test in tests if tests and not _may_have_runner(scope, module) else ():
            if test.node and test.node not in reported_nodes and not _may_be_marked(test, scope, module):
                reported_nodes.add(test.node)
                message = f"`{test.name}` is async, and no plugin or marker runs it"
                yield RuleViolation([test.node], message, [test.nodeid])


def _has_async_decorator(function: FunctionNode, module: CheckedModule) -> bool:
    """Check the syntax only. Marks have no effect in a `unittest.TestCase`, which any class with a base may be."""
    if any(getattr(ancestor, "bases", None) for ancestor in module.iter_ancestors(function)):
        return False
    names = get_decorator_names(function, module.imports)
    return any(name.removeprefix("pytest.mark.") in ASYNC_MARKS for name in names)


def _may_have_runner(scope: ScopeOutline, module: CheckedModule) -> bool:
    if scope.is_testcase is False or not isinstance(scope.node, ast.ClassDef):
        return not module.has_all_definitions(scope)
    # Under `except ImportError`, `TestCase` is often the fallback for a library's async base class.
    possible_bases = {
        get_dotted_name(base, {name: qualified_name})
        for base in scope.node.bases
        for statement in module.import_statements
        for name, qualified_name in iter_import_bindings(statement)
        if get_dotted_name(base, {}).partition(".")[0] == name
    }
    return len(scope.node.bases) != 1 or possible_bases != {"unittest.TestCase"}


def _may_be_marked(test: TestOutline, scope: ScopeOutline, module: CheckedModule) -> bool:
    """Return whether a mark or fixture may skip `test` or select a runner for it."""
    if scope.is_testcase:
        return "skip" in test.marks
    # `pytest.param` can also apply the mark to a single case.
    decorators = test.node.decorator_list if test.node and test.parametrized_names else []
    attributes = {node.attr for root in decorators for node in ast.walk(root) if isinstance(node, ast.Attribute)}
    if {"skip", *ASYNC_MARKS} & {*test.marks, *attributes}:
        return True
    requested_names = (lookup.name for _, lookup in module.iter_test_lookups(scope, [test]))
    return not ASYNC_FIXTURES.isdisjoint((*test.parametrized_names, *requested_names))
