import json
from dataclasses import dataclass

import pytest
from support import CommandResult


@dataclass
class ObservedRun(CommandResult):
    """The output of a pytest run and its results file. The properties are keyed by the last part of the node ID."""

    document: dict

    @property
    def tests(self):
        return {test["nodeid"].rpartition("::")[2]: test for test in self.document["tests"]}

    @property
    def resources(self):
        return {name: " ".join(test["resources"]) for name, test in self.tests.items()}

    @property
    def outcomes(self):
        return {name: test["outcome"] for name, test in self.tests.items()}


@pytest.fixture
def run_observed(project):
    """Return a function that runs pytest with the observer, in a project that has a `config.toml` to access."""
    project.write_file("pytest.ini", "[pytest]\n")
    project.write_file("config.toml", "")

    def run_pytest(*arguments, **options):
        result = project.run_pytest("--suitelens-output=sizes.json", *arguments, **options)
        assert (project.root / "sizes.json").exists(), result.stdout + result.stderr
        document = json.loads(project.read_file("sizes.json"))
        (project.root / "sizes.json").unlink()
        return ObservedRun(result.exit_code, result.stdout, result.stderr, document)

    return run_pytest


@pytest.fixture
def write_settings(project):
    """Return a function that writes its arguments as the lines of `[tool.suitelens]`."""
    return lambda *lines: project.write_file("pyproject.toml", "\n".join(["[tool.suitelens]", *lines]))
