"""The test oracle: what real pytest collects in a project, and a comparison of static analysis with it."""

import json
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

# The recorder is passed to pytest.main() as an object, so that sys.path and the environment are those of a normal run.
RECORDER_SCRIPT = """
import inspect, json, sys, pytest

class CollectionRecorder:
    def __init__(self, output_path):
        self.output_path = output_path
        self.failed_nodeids = []
        self.printed_items = []

    def pytest_collectreport(self, report):
        if report.failed:
            self.failed_nodeids.append(report.nodeid)

    def pytest_report_collectionfinish(self, items):
        # pytest prints these. A plugin such as anyio may replace them in session.items afterwards.
        self.printed_items = [describe_item(item) for item in items]

    def pytest_sessionfinish(self):
        with open(self.output_path, "w") as file:
            json.dump([self.printed_items, self.failed_nodeids], file)

def describe_item(item):
    function = getattr(item, "function", None)
    return {
        "nodeid": item.nodeid,
        "line": (item.reportinfo()[1] or 0) + 1,
        "marks": [mark.name for mark in item.iter_markers()],
        "fixtures": list(getattr(item, "fixturenames", ())),
        "is_async": inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function),
        "chain": [f"<{type(node).__name__} {node.name}>" for node in item.listchain()[1:]],
    }

recorder = CollectionRecorder(sys.argv.pop(1))
sys.exit(pytest.main(plugins=[recorder]))
"""
SUITE_PATH = "."


class PytestCollection(NamedTuple):
    exit_code: int
    items: list[dict]
    """The result of `describe_item` in RECORDER_SCRIPT for each selected item, in order."""
    failed_paths: list[str]

    @property
    def node_ids(self):
        """The node IDs that pytest prints: none after a usage error."""
        return [] if self.exit_code == pytest.ExitCode.USAGE_ERROR else [item["nodeid"] for item in self.items]


def collect_with_pytest(project, *arguments, **options):
    """Run `pytest --collect-only` in `project`. `options` are those of `Project.run_python`."""
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "collection.json")
        result = project.run_python("-P", "-c", RECORDER_SCRIPT, output_path, "--collect-only", *arguments, **options)
        assert output_path.exists() or result.exit_code != 0, result.stdout + result.stderr
        items, failed_nodeids = json.loads(output_path.read_text()) if output_path.exists() else ([], [])
    return PytestCollection(result.exit_code, items, [_get_path(nodeid) for nodeid in failed_nodeids])


class StaticComparison:
    """The results of pytest and of `collect --static` for the same project. A `path` of None selects all files."""

    def __init__(self, project, *arguments):
        self.expected = collect_with_pytest(project, *arguments)
        result = project.run_suitelens("collect", "--static", "--no-cache", "--output-format=json", *arguments)
        assert "Traceback" not in result.stderr, result.stderr
        self._static_items = result.json["items"]
        self.undecided_reasons = {entry["path"]: entry["reason"] for entry in result.json["undecided"]}

    def get_static_items(self, path=None):
        return _summarize_items(self._static_items, path)

    def assert_exact(self, path=None):
        """Assert that `path` is decided, that pytest collects it without an error, and that the items are equal."""
        reasons = self.undecided_reasons
        assert {name: reasons[name] for name in reasons if path in (None, name) or name == SUITE_PATH} == {}
        assert self.expected.exit_code not in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERNAL_ERROR)
        assert [name for name in self.expected.failed_paths if path in (None, name)] == []
        assert self.get_static_items(path) == _summarize_items(self.expected.items, path)

    def assert_decided_files_match(self):
        """Assert that every file is either undecided or exact."""
        if SUITE_PATH in self.undecided_reasons:
            return
        paths = {_get_path(item["nodeid"]) for item in self.expected.items + self._static_items}
        for path in paths.union(self.expected.failed_paths) - self.undecided_reasons.keys():
            self.assert_exact(path)


def _get_path(nodeid):
    """Split `nodeid` without suitelens.nodeids: the oracle must not depend on the code under test."""
    return nodeid.partition("::")[0]


def _summarize_items(items, path):
    """Return the fields that static analysis must reproduce. The line number of a doctest is not one of them."""
    return [
        (item["nodeid"], None if _is_doctest(item["nodeid"]) else item["line"], item["marks"], item["fixtures"])
        for item in items
        if path in (None, _get_path(item["nodeid"]))
    ]


def _is_doctest(nodeid):
    return not re.search(r"\.py::[^.]*(\[.*)?$", nodeid)
