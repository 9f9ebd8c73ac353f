import os

import pytest
from support import CommandResult

from suitelens.cli import main


@pytest.fixture
def run_suitelens(project, monkeypatch, capsysbinary):
    """A function that runs the command in this process, for speed. A pytest.ini makes `project` the rootdir."""
    project.write_file("pytest.ini", "[pytest]\n")
    monkeypatch.chdir(project.root)
    for name in os.environ.keys() - project.env.keys():
        monkeypatch.delenv(name)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)

    def run_command(*arguments):
        capsysbinary.readouterr()
        exit_code = main(list(map(str, arguments)))
        stdout, stderr = (stream.decode(errors="surrogateescape") for stream in capsysbinary.readouterr())
        return CommandResult(exit_code, stdout, stderr)

    return run_command
