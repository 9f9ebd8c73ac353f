import json

import pytest


@pytest.fixture
def project(project, tmp_path):
    """A project whose audits write their log files under `tmp_path`."""
    (tmp_path / "temp").mkdir()
    project.env["TMPDIR"] = str(tmp_path / "temp")
    project.write_file("pytest.ini")
    return project


@pytest.fixture
def load_results(project):
    """A function that parses the results file of the latest audit."""
    return lambda: json.loads(project.read_file("suitelens-report/results.json"))
