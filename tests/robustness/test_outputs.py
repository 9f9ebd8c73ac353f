"""An output never destroys another file."""

import os
import re
import shlex
import subprocess
import sys

import pytest

TEST = "def test_a():\n    assert True\n"
RESULTS = '{"version": 1, "tests": [{"nodeid": "test_a.py::test_a", "outcome": "passed", "suggested_size": "small"}]}'
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs symlinks and flock")


@pytest.fixture(autouse=True)
def write_suite(project):
    project.write_file("pytest.ini", "[pytest]\n")
    project.write_file("test_a.py", TEST)


@pytest.mark.parametrize(
    "command",
    [
        "suitelens check --output-file test_a.py",
        "suitelens collect --output-file test_a.py",
        "suitelens size --output-file test_a.py",
        "pytest --suitelens-output test_a.py",
        "suitelens mark --output-file a.json b.json",
        "suitelens report a.json b.json --output-file a.json",
        "suitelens report --output-file shard.json b.json",
    ],
)
def test_forgotten_option_value_overwrites_nothing(project, command):
    files = {"test_a.py": TEST, "a.json": RESULTS, "b.json": RESULTS}
    files["shard.json"] = RESULTS.replace(",", ',\n "shard": {"index": 1, "count": 2},', 1)
    for name, text in files.items():
        project.write_file(name, text)
    result = project.run_python("-m", *command.split())
    assert (result.exit_code in (2, 4), "so it is not overwritten" in result.stderr) == (True, True)
    assert {name: project.read_file(name) for name in files} == files


@posix_only
@pytest.mark.parametrize(
    "link",
    [
        *("suitelens-report", "suitelens-report/results.json", "suitelens-report/report.html"),
        *(".suitelens_cache", "suitelens-baseline.json"),
    ],
)
def test_default_path_does_not_lead_out_of_project(project, link):
    outside = project.write_file("../outside/keep").parent
    (project.root / link).parent.mkdir(exist_ok=True)
    (project.root / link).symlink_to(outside / "new" if link.endswith((".json", ".html")) else outside)
    result = project.run_suitelens(*(("check", "--write-baseline") if "baseline" in link else ("audit", "--static")))
    assert (os.listdir(outside), "Traceback" in result.stderr) == (["keep"], False)


@pytest.mark.parametrize(
    "command",
    [
        "suitelens audit --static",
        "suitelens audit -k typo",
        "pytest --collect-only --suitelens-output=suitelens-report/results.json",
    ],
)
def test_run_without_measurements_keeps_measured_results(project, command):
    project.write_file("suitelens-report/results.json", RESULTS)
    assert "No test ran" in project.run_python("-m", *command.split()).stdout
    assert project.read_file("suitelens-report/results.json") == RESULTS
    assert '"version"' in project.read_file("suitelens-report/results.unmeasured.json")


@posix_only
def test_simultaneous_baseline_updates_all_survive(project):
    names = [f"test_{index}.py" for index in range(3)]
    for name in names:
        project.write_file(name, "".join(TEST.replace("test_a", f"test_{index}") for index in range(100)))
    command = [sys.executable, "-m", "suitelens", "check", "--select=PY-TEST0112", "--write-baseline"]
    processes = [subprocess.Popen([*command, name], cwd=project.root, env=project.env) for name in names]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert sorted(set(re.findall(r"test_\d\.py", project.read_file("suitelens-baseline.json")))) == names


def test_suggested_commands_use_configuration_of_audit(project):
    project.write_file("service/ci.ini", "[pytest]\npython_files = check_*.py\n")
    project.write_file("service/check_a.py", "".join(f"def test_it_{n}():\n    assert abs({n})\n" for n in "123"))
    output = project.run_suitelens("audit", "-c", "service/ci.ini", "service").stdout
    commands = [shlex.split(command) for command in re.findall(r"suitelens (.*?) +# ", output)]
    assert [command[0] for command in commands] == ["check", "parametrize", "mark"]
    for command in commands:
        result = project.run_suitelens(*command)
        assert (result.exit_code, "check_a.py" in result.stdout) == (1, True)


@pytest.mark.parametrize(
    "command", ["check", "collect --static", "explain test_a.py --results=a.json", "report a.json"]
)
def test_command_replaces_its_own_json_output(project, command):
    project.write_file("a.json", RESULTS)
    arguments = *command.split(), "--output-format=json", "--output-file=out.json"
    assert [project.run_suitelens(*arguments).exit_code < 2 for _ in range(2)] == [True, True]
