"""suitelens runs an audit when it is installed outside the checkout, with only its declared dependencies."""

import json
import os
import subprocess
import sys
import venv

import pytest
from support import COMMAND_TIMEOUT_SECONDS, create_package_repository


def run_command(*arguments, **options):
    options |= {"capture_output": True, "text": True, "timeout": COMMAND_TIMEOUT_SECONDS}
    process = subprocess.run(list(map(str, arguments)), **options)
    assert process.returncode == 0, process.stdout + process.stderr


def run_pip(*arguments):
    run_command(sys._base_executable, "-m", "pip", "--disable-pip-version-check", *arguments)  # .venv has no pip.


@pytest.fixture(scope="module")
def environment_directory(tmp_path_factory):
    """A virtual environment that the tests share, so that the dependencies are installed once."""
    venv.create(directory := tmp_path_factory.mktemp("environment"), symlinks=os.name != "nt")
    return directory


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_installed_package_runs_audit(project, tmp_path, environment_directory, source):
    repository = create_package_repository(tmp_path / "repository")
    requirement = f"git+{repository.as_uri()}"
    if source == "wheel":
        run_pip("wheel", "--no-deps", "--wheel-dir", tmp_path, repository)
        (requirement,) = tmp_path.glob("suitelens-*.whl")
    run_pip("--python", environment_directory, "uninstall", "--yes", "suitelens")
    run_pip("--python", environment_directory, "install", "--no-compile", requirement)

    project.write_file("test_wait.py", "import time\ndef test_wait():\n    time.sleep(0.001)\n    assert (1, 2)")
    program = environment_directory / ("Scripts" if os.name == "nt" else "bin") / "suitelens"
    env = {name: value for name, value in project.env.items() if not name.startswith(("PYTEST_", "PYTHONPATH"))}
    run_command(program, "audit", cwd=project.root, env=env)
    results = json.loads(project.read_file("suitelens-report/results.json"))
    assert [(test["outcome"], test["resources"]) for test in results["tests"]] == [("passed", ["sleep"])]
    assert results["counts"] == {"PY-TEST0112": 1}
    assert "test_wait" in project.read_file("suitelens-report/report.html")
