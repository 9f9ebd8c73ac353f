import json
from pathlib import Path

import jsonschema
import pytest

from suitelens.check.selection import RULES
from suitelens.report.findings import MAX_SARIF_RESULTS, render_sarif

SCHEMA = json.loads((Path(__file__).parent / "schemas" / "sarif-schema-2.1.0.json").read_bytes())

FULL_OUTPUT = """\
PY-TEST0003 3 tests differ only in 2 literals: `test_one`, `test_two`, `test_five`
 --> tests/test_cart.py:1:1
  |
1 | def test_one():
  |     ^^^^^^^^
2 |     assert total(1) == 10
3 | def test_two():
  |     ^^^^^^^^
4 |     assert total(2) == 20
5 | def test_five():
  |     ^^^^^^^^^
6 |     assert total(5) == 50
  |
help: merge them into one parametrized test, or use `subTest` in a `unittest.TestCase`

PY-TEST0112 this assertion cannot fail: its condition is a tuple
 --> tests/test_cart.py:9:5
  |
8 | def test_empty():
9 |     assert (total(0) == 0, "é")
  |     ^^^^^^^^^^^^^^^^^^^^^^^^^^^
  |
help: assert the condition itself

"""


def test_full_format_includes_source_excerpt(shop_project):
    result = shop_project.run_suitelens("check", LC_ALL="C")
    assert (result.exit_code, result.stdout, result.stderr) == (1, FULL_OUTPUT, "Found 2 findings in 1 file.\n")


@pytest.mark.parametrize(
    "encode_text",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("    ", "\t").encode(),
    ],
    ids=["bom and crlf", "cr", "tabs"],
)
def test_output_is_independent_of_bom_line_endings_and_tabs(shop_project, encode_text):
    shop_project.write_file("tests/test_cart.py", encode_text(shop_project.read_file("tests/test_cart.py")))
    assert shop_project.run_suitelens("check").stdout.replace(":9:2", ":9:5") == FULL_OUTPUT


def test_statistics_count_by_rule(shop_project):
    assert shop_project.run_suitelens("check", "--statistics").stdout_lines == [
        "1  PY-TEST0003  parametrization_candidate_group_count",
        "1  PY-TEST0112  always_true_assertion",
    ]


def test_json_format_has_documented_keys(shop_project):
    document = shop_project.run_suitelens("check", "--output-format=json").json
    assert (document["version"], document["counts"]) == (1, {"PY-TEST0003": 1, "PY-TEST0112": 1})
    assert {key: document["findings"][0][key] for key in ("path", "line", "end_line", "tests", "metrics")} == {
        "path": "tests/test_cart.py",
        "line": 1,
        "end_line": 6,
        "tests": [f"tests/test_cart.py::test_{name}" for name in ("one", "two", "five")],
        "metrics": {"cases": 3, "varying": 2},
    }


def test_github_format_escapes_paths_relative_to_repository(project):
    project.write_file("pytest.ini")
    project.write_file("test_a,b%.py", "def test_a(): assert 1")
    result = project.run_suitelens("check", "--output-format=github", GITHUB_WORKSPACE=str(project.root.parent))
    assert result.stdout_lines == [
        "::error title=suitelens (PY-TEST0112),file=project/test_a%2Cb%25.py,line=1,endLine=1,col=15,endColumn=23"
        "::test_a,b%25.py:1:15: PY-TEST0112 this assertion cannot fail: its condition is a true constant"
    ]


def test_github_format_annotates_unparsable_file(project):
    project.write_file("test_a.py", "def (")
    result = project.run_suitelens("check", "--output-format=github")
    assert result.stdout.startswith("::error title=suitelens,file=test_a.py,line=1::syntax error")


def test_control_characters_in_source_are_escaped(project):
    project.write_file("test_a.py", "def test_a(): assert '\x1b[2J'")
    assert "assert '\\x1b[2J'" in project.run_suitelens("check").stdout
    assert "\x1b[31mPY-TEST0112" in project.run_suitelens("check", FORCE_COLOR="1").stdout


def test_sarif_matches_schema_and_fingerprints_ignore_line_numbers(shop_project):
    def write_sarif_log():
        shop_project.run_suitelens("check", "--output-format=sarif", "--output-file=out/log.sarif")
        return json.loads(shop_project.read_file("out/log.sarif"))

    shop_project.write_file("tests/test_bröken one.py", "def (")
    old_log = write_sarif_log()
    jsonschema.validate(old_log, SCHEMA)
    shop_project.write_file("tests/test_cart.py", "import os\n\n" + shop_project.read_file("tests/test_cart.py"))
    [old_run], [new_run] = old_log["runs"], write_sarif_log()["runs"]
    assert [result["partialFingerprints"] for result in old_run["results"]] == [
        result["partialFingerprints"] for result in new_run["results"]
    ]
    assert [old_run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] for result in old_run["results"]] == [
        "PY-TEST0003",
        "PY-TEST0112",
    ]
    assert old_run["invocations"][0]["executionSuccessful"]
    [notification] = old_run["invocations"][0]["toolExecutionNotifications"]
    assert (
        notification["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "tests/test_br%C3%B6ken%20one.py"
    )


def test_sarif_omits_results_of_most_frequent_rule_above_github_limit(rule_runner):
    rule_runner.write_files("def test_a():\n    assert 1\n    mock.assert_called")
    frequent, rare = rule_runner.get_findings("ALL")
    [run] = json.loads(render_sarif([*[frequent] * MAX_SARIF_RESULTS, rare], [], list(RULES.values()), ""))["runs"]
    assert (len(run["results"]), run["results"][0]["ruleId"]) == (25_000, rare.rule)
    assert "only 25,000 of 25,001" in run["invocations"][0]["toolExecutionNotifications"][0]["message"]["text"]


def test_rule_command_accepts_code_or_name(project):
    by_name = project.run_suitelens("rule", "unused_fixture")
    assert by_name.stdout == project.run_suitelens("rule", "PY-TEST0109").stdout
    assert by_name.stdout_lines[:3] == ["## PY-TEST0109 `unused_fixture`", "", "A fixture is never requested."]
    assert project.run_suitelens("rule", "--output-format=json").json["rules"][0]["code"] == "PY-TEST0001"
    assert project.run_suitelens("rule", "nope").exit_code == 2
