import pytest
from oracle import collect_with_pytest


@pytest.fixture
def collect_and_compare(project):
    """A function that runs `suitelens collect`, and asserts that its node IDs and exit code match pytest."""

    def run_and_compare(*arguments, **options):
        result = project.run_suitelens("collect", "--explain", *arguments, **options)
        expected = collect_with_pytest(project, *arguments, **options)
        assert (result.stdout_lines, result.exit_code) == (expected.node_ids, expected.exit_code), result.stderr
        assert "Traceback" not in result.stderr or "ERROR collecting" in result.stderr
        return result

    return run_and_compare
