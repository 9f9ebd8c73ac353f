"""Results do not depend on the project's path, the working directory or the locale."""

import json
import re
import shutil

import pytest

C_LOCALE = {"LC_ALL": "C", "LANG": "C"}
FILE_READING_TEST = """
def test_größe():
    open(__file__, "rb").close()
"""


@pytest.fixture
def locations(sample_project, tmp_path):
    """Keyword arguments for `run_cli`. Each has a separate copy of the project, and therefore a separate cache."""
    sample_project.write_file("tests/zwei wörter/test_数.py", FILE_READING_TEST)

    def copy_project(parent):
        return shutil.copytree(sample_project.root, tmp_path / parent / "project")

    (tmp_path / "link").symlink_to(copy_project("linked").parent)
    symlinked_root = tmp_path / "link" / "project"
    return [
        {"cwd": copy_project("my próject (1) 数"), "env": C_LOCALE},
        {"cwd": copy_project("from below") / "tests"},
        {"cwd": symlinked_root, "env": {"PWD": str(symlinked_root)}},
    ]


@pytest.mark.parametrize("command", ["collect", "check", "parametrize", "size", "mark SIZES", "report SIZES"])
def test_output_is_independent_of_location(sample_project, run_cli, locations, command):
    command = command.replace("SIZES", str(sample_project.root / "sizes.json"))
    expected = run_cli(command)
    assert "test_good.py" in expected.stdout or "4 tests" in expected.stdout
    for location in locations:
        result = run_cli(command, **location)
        assert (result.exit_code, result.stdout) == (expected.exit_code, expected.stdout), location


def test_audit_results_are_independent_of_location(run_cli, locations):
    def run_audit(**location):
        text = run_cli("audit --output-format=json", **location).stdout
        document = json.loads(re.sub(r'duration": [\d.e-]+', 'duration": 0', text))
        # These keys identify the run, or list whatever took long enough in it.
        return document | dict.fromkeys(("rootdir", "started_at", "imports", "hotspots"))

    expected = run_audit()
    assert expected["tests"][-1]["observations"][0]["location"] == "tests/zwei wörter/test_数.py:2"
    for location in locations:
        assert run_audit(**location) == expected, location
