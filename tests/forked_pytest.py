"""Runs pytest in a fork of a process that has already imported it, which is several times as fast as a new process."""

import multiprocessing
import os
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

OUTCOME_PATTERN = re.compile(r"^(PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS) (\S+::\S+)", re.MULTILINE)
TIMEOUT_SECONDS = 120
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        "pytest",
        "pdb",
        "doctest",
        "unittest.mock",
        "_colorize",
        "readline",
        "suitelens.plugin.measurement",
        "suitelens.subset.affected.plugin",
    ]
)


@dataclass
class PytestRun:
    exit_code: int
    output: str

    @property
    def outcomes(self):
        summary = self.output.partition("short test summary info")[2]
        return {nodeid: outcome for outcome, nodeid in OUTCOME_PATTERN.findall(summary)}

    @property
    def names(self):
        return {nodeid.rpartition("::")[2] for nodeid in self.outcomes}


def run_pytest(root, *arguments, env):
    arguments = ["-q", "-rA", "--no-fold-skipped", "--color=no", *arguments]
    with tempfile.NamedTemporaryFile() as output_file:
        process = PROCESSES.Process(target=_run_child, args=(str(root), arguments, env, output_file.name))
        process.start()
        process.join(TIMEOUT_SECONDS)
        process.kill()
        return PytestRun(process.exitcode, Path(output_file.name).read_text(errors="replace"))


def _run_child(root, arguments, env, output_path):
    descriptor = os.open(output_path, os.O_WRONLY)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.chdir(root)
    os.environ.clear()
    os.environ.update(env)
    tests_directory = str(Path(__file__).parent)
    sys.path[:] = [entry for entry in sys.path if not entry.startswith(tests_directory)]
    sys.dont_write_bytecode = True  # Python would accept stale bytecode after two edits in one second.
    del sys.modules[__name__]
    sys.exit(int(pytest.main(arguments)))
