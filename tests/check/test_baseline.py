import json

import pytest


def get_new_findings(project, *arguments):
    findings = project.run_suitelens("check", "--output-format=json", *arguments).json["findings"]
    return [(finding["rule"], finding["line"]) for finding in findings]


def test_baseline_matches_moved_findings_and_reports_new_ones(shop_project):
    assert (
        shop_project.run_suitelens("check", "--write-baseline").stderr
        == "suitelens-baseline.json now holds 2 findings.\n"
    )
    text = "import os\n" + shop_project.read_file("tests/test_cart.py").replace('"', "'")
    shop_project.write_file("tests/test_cart.py", text)
    result = shop_project.run_suitelens("check")
    assert (result.exit_code, result.stderr) == (0, "No findings in 1 file, beside 2 in the baseline.\n")
    shop_project.write_file("tests/test_cart.py", text + text.splitlines()[-1])
    assert get_new_findings(shop_project) == [("PY-TEST0112", 11)]
    assert len(get_new_findings(shop_project, "--no-baseline")) == 3


def test_baselined_group_may_shrink_but_not_grow(shop_project):
    original = shop_project.read_file("tests/test_cart.py")
    shop_project.write_file("tests/test_cart.py", "def test_zero(): assert total(0) == 0\n" + original)
    shop_project.run_suitelens("check", "--write-baseline")
    shop_project.write_file("tests/test_cart.py", original)
    assert get_new_findings(shop_project) == []
    shop_project.write_file("tests/test_cart.py", original + "def test_nine(): assert total(9) == 90\n")
    assert get_new_findings(shop_project) == [("PY-TEST0003", 1)]


@pytest.mark.parametrize("new_path", ["tests/test_cart.py", "tests/unit/test_basket.py"])
def test_baseline_matches_renamed_tests_and_files(shop_project, new_path):
    shop_project.run_suitelens("check", "--write-baseline")
    text = shop_project.read_file("tests/test_cart.py")
    (shop_project.root / "tests/test_cart.py").unlink()
    shop_project.write_file(new_path, text.replace("def test_", "def test_renamed_"))
    assert get_new_findings(shop_project) == get_new_findings(shop_project, new_path) == []
    shop_project.write_file(new_path, shop_project.read_file(new_path) + "def test_nine(): assert total(9) == 90\n")
    assert get_new_findings(shop_project) == [("PY-TEST0003", 1)]


def test_copy_of_baselined_file_is_new_until_the_original_is_deleted(shop_project):
    shop_project.run_suitelens("check", "--write-baseline")
    shop_project.write_file("tests/test_copy.py", shop_project.read_file("tests/test_cart.py"))
    assert len(get_new_findings(shop_project, "tests/test_copy.py")) == 2
    (shop_project.root / "tests/test_cart.py").unlink()
    assert get_new_findings(shop_project, "tests/test_copy.py") == []
    shop_project.write_file("tests/test_second_copy.py", shop_project.read_file("tests/test_copy.py"))
    assert len(get_new_findings(shop_project)) == 2


def test_fixed_finding_does_not_accept_same_statement_in_another_test(project):
    project.write_file("test_a.py", "def test_a():\n    load()\n    assert True")
    project.run_suitelens("check", "--write-baseline")
    project.write_file("test_a.py", "def test_a():\n    assert load()\ndef test_b():\n    save()\n    assert True")
    assert get_new_findings(project) == [("PY-TEST0112", 5)]


def test_partial_write_retains_entries_of_other_files_and_rules(shop_project):
    shop_project.write_file("tests/test_more.py", "def test_a(): assert 1")
    shop_project.run_suitelens("check", "--write-baseline", "--baseline=known.json")
    shop_project.write_file("tests/test_more.py", "def test_a(): assert f()")
    shop_project.run_suitelens(
        "check", "--write-baseline", "--baseline=known.json", "--select=PY-TEST0112", "tests/test_more.py"
    )
    assert [entry["path"] for entry in json.loads(shop_project.read_file("known.json"))["findings"]] == [
        "tests/test_cart.py"
    ] * 2


def test_version_1_fingerprint_is_stable(shop_project):
    entry = {"path": "tests/test_cart.py", "rule": "PY-TEST0112", "fingerprint": "ecbae175313b8cf1eb9b18b016627c6d"}
    shop_project.write_file(
        "suitelens-baseline.json", json.dumps({"version": 1, "findings": [entry]}).encode("utf-8-sig")
    )
    assert get_new_findings(shop_project) == [("PY-TEST0003", 1)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "there is no such baseline"),
        ("<<<<<<< HEAD", "is not valid JSON"),
        ("[]", "is not a baseline"),
        ('{"version": 1, "findings": [{"path": 1, "rule": 2, "fingerprint": 3}]}', "is not a baseline"),
        ('{"version": 2}', "this baseline is of version 2"),
    ],
)
def test_invalid_baseline_error_includes_path_and_cause(shop_project, content, cause):
    if content:
        shop_project.write_file("known.json", content)
    result = shop_project.run_suitelens("check", "--baseline=known.json")
    assert result.exit_code == 2
    assert f"known.json: {cause}" in result.stderr


def test_write_baseline_does_not_overwrite_other_file_format(shop_project):
    assert shop_project.run_suitelens("check", "--write-baseline", "--baseline=pyproject.toml").exit_code == 2
    assert shop_project.read_file("pyproject.toml") == "[tool.pytest.ini_options]\n"
