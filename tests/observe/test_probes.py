"""Observation of real libraries and servers. Each probe file runs once, and each probe is then checked separately."""

import ast
import json
import shutil
from pathlib import Path

import pytest
from support import CASES, Project

PROBES = Path(__file__).with_name("probes")
LABELLED_PROBES = CASES / "observe"
LABELS = json.loads((LABELLED_PROBES / "labels.json").read_text(encoding="utf-8"))
STANDARD_LIBRARY_PROBES = ("memos", "standard")
IGNORE_TEST_FILES = shutil.ignore_patterns("test_*.py")


def list_probe_names(file):
    tree = ast.parse((PROBES / f"{file}.py").read_bytes())
    return [node.name for node in tree.body if isinstance(node, ast.FunctionDef) and node.name.startswith("test_")]


def run_size_command(root, *arguments):
    """Run `suitelens size` in `root`, and return the test records and pytest's output."""
    project = Project(root)
    project.env["PYTEST_PLUGINS"] += ",xdist.plugin,pyfakefs.pytest_plugin" if (root / "harness.py").exists() else ""
    result = project.run_suitelens(
        "size", "--output-format=json", "-rs", "--no-fold-skipped", "--tb=short", *arguments, COLUMNS="300"
    )
    assert result.stdout, result.stderr
    return result.json["tests"], result.stderr


def find_skip_reason(nodeid, output):
    line = next(line for line in output.splitlines() if line.startswith(f"SKIPPED {nodeid} - "))
    return line.partition(" - ")[2].removeprefix("Skipped: ")


def assert_resources(test, expected, output):
    if test["outcome"] == "skipped":
        pytest.skip(find_skip_reason(test["nodeid"], output))
    assert test["outcome"] == "passed", output
    assert test["resources"] == sorted(expected), (test["nodeid"], test["observations"])


@pytest.fixture(scope="module")
def run_probe_file(tmp_path_factory):
    results_by_file = {}

    def run_once(file):
        if file not in results_by_file:
            root = tmp_path_factory.mktemp(file)
            if file not in STANDARD_LIBRARY_PROBES:
                shutil.copytree(LABELLED_PROBES, root, ignore=IGNORE_TEST_FILES, dirs_exist_ok=True)
            shutil.copy(PROBES / f"{file}.py", root / f"test_{file}.py")
            results_by_file[file] = run_size_command(root, "--rootdir=.")
        return results_by_file[file]

    return run_once


@pytest.mark.parametrize(
    ("file", "name"),
    [(path.stem, name) for path in sorted(PROBES.glob("*.py")) for name in list_probe_names(path.stem)],
)
def test_probe_resources_match_its_name(request, run_probe_file, file, name):
    if file not in STANDARD_LIBRARY_PROBES:
        request.getfixturevalue("libraries")
    tests, output = run_probe_file(file)
    expected = set(name.partition("__")[0].split("_")) - {"test", "none"}
    cases = [test for test in tests if test["nodeid"].partition("[")[0].endswith(f"::{name}")]
    assert cases, output
    for test in cases:
        assert_resources(test, expected, output)
        assert all(observation["location"].startswith(f"test_{file}.py:") for observation in test["observations"]), test


def test_memoized_sizes_are_equal_in_reversed_order_and_pass_strict_mode(project, run_probe_file):
    tests, _ = run_probe_file("memos")
    shutil.copy(PROBES / "memos.py", project.root / "test_memos.py")
    project.write_file("sizes.json", json.dumps({"version": 1, "tests": [test | {"fixtures": {}} for test in tests]}))
    project.write_file("conftest.py", "def pytest_collection_modifyitems(items): items.reverse()")
    options = "--rootdir=.", "--suitelens-sizes=sizes.json", "--suitelens-enforce=strict"
    reversed_tests, output = run_size_command(project.root, *options)
    assert [(test["nodeid"], test["outcome"], test["resources"]) for test in reversed(reversed_tests)] == [
        (test["nodeid"], "passed", test["resources"]) for test in tests
    ], output


@pytest.mark.parametrize("arguments", [(), ("-n", "2")], ids=["one process", "xdist"])
def test_labelled_probe_resources_match_labels(libraries, project, arguments):
    project.copy_directory(LABELLED_PROBES)
    tests, output = run_size_command(project.root, *arguments)
    assert [test["nodeid"] for test in tests] == list(LABELS)
    for test in sorted(tests, key=lambda test: test["outcome"] == "skipped"):
        assert_resources(test, LABELS[test["nodeid"]], output)
