"""Every command runs pytest under the `sys.path` that pytest would have if it were started in the same way."""

import json

import pytest

CONFTEST = """
    import json, sys
    with open("../sys_paths", "a") as file:
        print(json.dumps(sys.path), file=file)

    def pytest_collection_modifyitems(items):
        items.reverse()
"""
TESTS = "".join(f"def test_double_{number}():\n    assert {number} * 2 == {number * 2}\n\n\n" for number in (3, 4, 5))


@pytest.mark.parametrize("python_options", [[], ["-P"]], ids=["with-cwd", "without-cwd"])
@pytest.mark.parametrize("command", ["collect", "audit", "size", "parametrize --write"])
def test_command_runs_pytest_with_same_sys_path_as_plain_pytest(project, python_options, command):
    project.write_file("tests/conftest.py", CONFTEST)
    project.write_file("tests/test_double.py", TESTS)
    project.run_python(*python_options, "-m", "pytest")
    project.run_python(*python_options, "-m", "suitelens", *command.split())
    expected, *actual = map(json.loads, project.read_file("../sys_paths").splitlines())
    assert (str(project.root) in expected) == (not python_options)
    assert actual
    assert actual == [expected] * len(actual)


def test_child_process_gets_modified_sys_path_and_its_own_arguments(project):
    script = """
import subprocess, sys
from suitelens.pytest_process import build_python_command
sys.path.append("added entry")
print(sys.path, ["-c", "2"], flush=True)
subprocess.run(build_python_command("print(sys.path, sys.argv[1:])", ["-c", "2"]))
"""
    expected, actual = project.run_python("-c", script).stdout_lines
    assert actual == expected
