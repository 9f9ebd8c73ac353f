import ctypes
import json
import os
import subprocess
import sys

import pytest
from support import CommandResult

PR_CAPBSET_DROP, CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH = 24, 1, 2


@pytest.fixture
def sample_project(project, tmp_path):
    """A project for which every command produces output."""
    (tmp_path / "logs").mkdir()
    project.env["TMPDIR"] = str(tmp_path / "logs")
    project.write_file("pytest.ini", "[pytest]\n")
    names = ("one", "two", "three")
    siblings = [f"def test_{name}():\n    assert abs(-{n}) == {n}\n" for n, name in enumerate(names, 1)]
    project.write_file("tests/test_good.py", "\n\n".join(siblings))
    nodeids = [f"tests/test_good.py::test_{name}" for name in names]
    tests = [{"nodeid": nodeid, "suggested_size": "small"} for nodeid in [*nodeids, "tests/test_bad.py::test_bad"]]
    project.write_file("sizes.json", json.dumps({"version": 1, "tests": tests}))
    return project


@pytest.fixture
def run_cli(sample_project):
    """A function that runs `setup_code` and a command in one process, subject to file permissions even as root."""

    def run_cli(command, *, setup_code="", cwd=sample_project.root, env=None, **streams):
        program = f"import os, sys\nfrom suitelens.cli import main\n{setup_code}\nsys.exit(main())"
        process = subprocess.run(
            [sys.executable, "-P", "-c", program, *command.split()],
            cwd=cwd,
            env=sample_project.env | (env or {}),
            encoding="utf-8",
            errors="replace",
            timeout=300,
            preexec_fn=drop_permission_override if sys.platform == "linux" and os.geteuid() == 0 else None,
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams,
        )
        return CommandResult(process.returncode, process.stdout or "", process.stderr or "")

    return run_cli


def drop_permission_override():
    for capability in (CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH):
        assert ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0
