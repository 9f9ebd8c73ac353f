import ast

from suitelens.check.module import CheckedModule, RuleViolation, Violations, rule
from suitelens.source.syntax import FunctionNode, walk_statements


@rule("PY-TEST0106", "fixture_named_like_test", help="remove `@pytest.fixture` if it is a test; otherwise delete it")
def find_fixtures_named_like_tests(module: CheckedModule) -> Violations:
    """A function that is named like a test is a fixture, so it never runs.

    pytest does not collect fixtures. Fixtures such as `test_client` are common, so one is reported only if nothing
    requests it.

    Flagged:
        import pytest

        @pytest.fixture
        def test_starts_empty():
            assert not Cart().items

    Accepted:
        import pytest

        @pytest.fixture
        def test_client():
            return Client()

        def test_home(test_client):
            assert test_client.get("/").ok
    """
    for _, node, condition in module.unrequested_fixtures:
        is_named_like_test = module.is_collected and module.project.is_test_function_name(node.name)
        if is_named_like_test and (module.has_all_requests or not _returns_or_yields(node)):
            message = f"`{node.name}` never runs: it is a fixture, not a test, and nothing requests it"
            yield RuleViolation([node], message, unless=condition)


def _returns_or_yields(function: FunctionNode) -> bool:
    return any(
        isinstance(node, ast.Return) or isinstance(getattr(node, "value", None), ast.Yield | ast.YieldFrom)
        for node, _ in walk_statements(function)
    )
