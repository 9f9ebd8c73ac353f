import pytest

from suitelens.config.settings import load_settings
from suitelens.errors import UsageError

GROUP_RULE, ASSERT_RULE = "PY-TEST0003", "PY-TEST0112"


@pytest.mark.parametrize(
    ("settings", "arguments", "expected"),
    [
        ("", ["--select", "always_true_assertion"], [ASSERT_RULE]),
        ("", ["--select=PY-TEST00,nested_test"], [GROUP_RULE]),
        ("", ["--ignore", GROUP_RULE, "--ignore", ASSERT_RULE], []),
        (f"select = ['{GROUP_RULE}']", ["--extend-select", ASSERT_RULE], [GROUP_RULE, ASSERT_RULE]),
        (f"select = []\nextend_select = ['{ASSERT_RULE}']", [], [ASSERT_RULE]),
        (f"ignore = ['{GROUP_RULE}']", [], [ASSERT_RULE]),
        (f"ignore = ['{GROUP_RULE}']", ["--select", GROUP_RULE], [GROUP_RULE]),
        ("minimum_cases = 4", [], [ASSERT_RULE]),
        ("minimum_cases = 2\nmaximum_cases = 2", [], ["PY-TEST0017", ASSERT_RULE]),
        (f"per_file_ignores = {{ 'test_c*.py' = ['{GROUP_RULE}'] }}", [], [ASSERT_RULE]),
        ("per_file_ignores = { 'tests/' = ['ALL'] }", [], []),
        ("per_file_ignores = { 'tests/**/*.py' = ['ALL'] }", [], []),
        ("per_file_ignores = { 'other/*' = ['ALL'] }", [], [GROUP_RULE, ASSERT_RULE]),
    ],
)
def test_settings_and_options_select_rules(shop_project, settings, arguments, expected):
    shop_project.write_file("pyproject.toml", f"[tool.pytest.ini_options]\n[tool.suitelens]\n{settings}")
    result = shop_project.run_suitelens("check", "--output-format=json", *arguments, cwd="tests")
    assert (list(result.json["counts"]), result.exit_code) == (expected, int(bool(expected)))


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ("", ["--select=unused_fixtures"], "--select: unknown rule 'unused_fixtures'; did you mean unused_fixture?"),
        ("", ["--select="], "--select: unknown rule ''"),
        ("ignore = ['PT001']", [], "pyproject.toml: [tool.suitelens]: ignore: unknown rule 'PT001'"),
        ("minimum_cases = 1", [], "minimum_cases must be at least 2"),
        ("maximum_cases = 2", [], "maximum_cases (2) is below minimum_cases (3)"),
    ],
)
def test_invalid_selector_or_setting_is_reported(shop_project, settings, arguments, message):
    shop_project.write_file("pyproject.toml", f"[tool.suitelens]\n{settings}")
    result = shop_project.run_suitelens("check", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_exit_zero_applies_to_findings_but_not_errors(shop_project):
    assert shop_project.run_suitelens("check", "--exit-zero").exit_code == 0
    assert shop_project.run_suitelens("check", "--exit-zero", "nowhere").exit_code == 2


@pytest.mark.parametrize(
    "table", ["tool.SuiteLens", "tool.suite-lens", "tool.suitelense", "tools.suitelens", "suitelens"]
)
def test_misspelled_table_is_rejected(project, table):
    project.write_file("pyproject.toml", f"[tool.suites]\n[tool.suitelens-extras]\n[{table}]\nminimum_cases = 4")
    with pytest.raises(UsageError, match=rf"pyproject.toml: unknown table \[{table}\]; did you mean"):
        load_settings(str(project.root))
