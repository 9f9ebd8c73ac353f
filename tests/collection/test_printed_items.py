"""`collect` lists the items that `pytest --collect-only` prints, although a hook replaces them afterwards."""

import pytest

ANYIO_STATIC_METHOD = "import pytest\n@pytest.mark.anyio\nclass TestA:\n    @staticmethod\n    async def test_a(): pass"
REMOVING_HOOK = "def pytest_collection_finish(session):\n    del session.items[0]"
TWO_TESTS = "def test_a(): pass\ndef test_b(): pass"


@pytest.mark.parametrize(
    "files",
    [
        {"test_a.py": ANYIO_STATIC_METHOD, "pytest.ini": "[pytest]\naddopts = -p anyio"},
        {"test_a.py": TWO_TESTS, "conftest.py": REMOVING_HOOK},
        {"sub/test_a.py": TWO_TESTS, "sub/conftest.py": REMOVING_HOOK},
    ],
    ids=["anyio", "hook_after_printing", "hook_before_printing"],
)
def test_collect_and_oracle_match_printed_node_ids(project, files):
    if "pytest.ini" in files:
        pytest.importorskip("anyio")
    for name, source in files.items():
        project.write_file(name, source)
    printed_lines = project.run_pytest("--collect-only", "-q", "--disable-warnings").stdout_lines
    expected = [line for line in printed_lines if "::" in line]
    assert expected
    assert project.collect_pytest_node_ids() == expected
    for _ in ("empty cache", "cache hit"):
        assert project.run_suitelens("collect").stdout_lines == expected
