"""Files that a release wrote still open, and lose nothing.

`released/VERSION/` holds the output of `suitelens audit` and `suitelens check --write-baseline` for examples/bookshop,
and `project.json`, that project's files at the time. The other files are of a small suite with every outcome, from
`size`, two shards of a later run, `report --compare` of those two runs, and `audit --static`. Never regenerate them.
"""

import json
from pathlib import Path

import pytest

from suitelens.report.costs import rank_causes
from suitelens.results.document import serialize_results
from suitelens.results.reader import read_results

RELEASE_DIRECTORY = Path(__file__).parent / "released" / "0.1.0"
RESULTS_PATH = RELEASE_DIRECTORY / "results.json"
BASELINE_PATH = RELEASE_DIRECTORY / "suitelens-baseline.json"


def load_json(path):
    return json.loads(path.read_bytes())


@pytest.fixture
def released_project(project):
    for name, content in load_json(RELEASE_DIRECTORY / "project.json").items():
        project.write_file(name, content.encode())
    return project


@pytest.mark.parametrize("name", ["results", "size", "shard-1", "shard-2", "comparison", "static"])
def test_results_round_trip_preserves_every_value(name):
    path = RELEASE_DIRECTORY / f"{name}.json"
    document = json.loads(serialize_results(read_results(str(path))))
    for test in document["tests"]:
        for observation in test["observations"]:
            assert f"{observation.pop('action')} {observation.pop('target')}" == observation["details"]
    expected = load_json(path)
    expected.pop("comparison", None)  # It is output only: no release reads it.
    document["tests"] = [{key: test[key] for key in expected["tests"][0]} for test in document["tests"]]
    assert {key: document[key] for key in expected} == expected


def test_shards_merge_and_compare_as_in_the_release(project):
    shard_paths = sorted(RELEASE_DIRECTORY.glob("shard-*.json"))
    result = project.run_suitelens(
        "report", *shard_paths, "--compare", RELEASE_DIRECTORY / "size.json", "--output-format=json"
    )
    actual, expected = result.json, load_json(RELEASE_DIRECTORY / "comparison.json")
    assert (result.exit_code, actual["complete"]) == (0, True)
    assert [test["nodeid"] for test in actual["tests"]] == [test["nodeid"] for test in expected["tests"]]
    for change in actual["comparison"]["new_resources"]:
        del change["observation"]["action"], change["observation"]["target"]
    assert {key: actual["comparison"][key] for key in expected["comparison"]} == expected["comparison"]


def test_results_without_action_and_target_give_same_causes():
    assert [(cause.title, cause.clauses[0]) for cause in rank_causes(read_results(str(RESULTS_PATH)))] == [
        ("fixture `stock` at bookshop/stock.py:8", "opens the SQLite database .../stock.db"),
        ("fixture `settings` at bookshop/settings.py:15", "reads shop.toml"),
        ("fixture `supplier` at tests/integration/conftest.py:22", "listens on 127.0.0.1"),
        ("tests/integration/test_command.py:13", "runs python"),
        ("bookshop/supplier.py:22", "sleeps for 0.05 s (and more)"),
    ]


def test_report_page_contains_every_test_and_finding(project):
    result = project.run_suitelens("report", RESULTS_PATH, "--html=report.html")
    assert (result.exit_code, result.stdout_lines[0]) == (0, "Tests     51 tests in 668 ms: 50 passed, 1 xfailed")
    page_json = project.read_file("report.html").partition('type="application/json">')[2].partition("</script>")[0]
    page_data, expected = json.loads(page_json), load_json(RESULTS_PATH)
    assert page_data["tests"]["line"] == [test["line"] for test in expected["tests"]]
    assert [finding["message"] for finding in page_data["findings"]] == [
        finding["message"] for finding in expected["findings"]
    ]


def test_baseline_matches_every_finding(released_project):
    released_rules = ",".join(entry["rule"] for entry in load_json(BASELINE_PATH)["findings"])
    arguments = "check", "--output-format=json", f"--select={released_rules}"
    findings = released_project.run_suitelens(*arguments).json["findings"]
    fingerprints = {finding["fingerprint"] for finding in findings}
    assert fingerprints == {entry["fingerprint"] for entry in load_json(BASELINE_PATH)["findings"]}
    assert len(fingerprints) == 17

    released_project.write_file(BASELINE_PATH.name, BASELINE_PATH.read_bytes())
    result = released_project.run_suitelens(*arguments)
    assert (result.exit_code, result.json["findings"]) == (0, [])
