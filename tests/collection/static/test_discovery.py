"""The directory walk."""

import pytest
from oracle import StaticComparison

TEST_SOURCE = "def test_a(): pass\ndef test_ab(): pass"


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["--ignore=tests/test_one.py"],
        ["--ignore-glob=*_two.py"],
        ["--confcutdir=tests/unit", "tests/unit"],
        ["--noconftest"],
        ["tests/test_one.py::test_a", "tests/test_one.py::test_ab"],
        ["tests/unit/test_two.py", "tests"],
    ],
    ids=" ".join,
)
def test_discovered_files_match_pytest(project, arguments):
    project.write_file("pytest.ini", "[pytest]")
    project.write_file("tests/conftest.py", "collect_ignore = ['unit/test_old.py']\ncollect_ignore_glob = ['*_wip.py']")
    project.write_file("tests/environment/pyvenv.cfg")
    for name in ("test_one", "test_wip", "unit/test_two", "unit/test_old", "environment/test_lib", "build/test_copy"):
        project.write_file(f"tests/{name}.py", TEST_SOURCE)
    StaticComparison(project, *arguments).assert_exact()
