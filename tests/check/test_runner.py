import json
import time

import pytest
from support import CASES

FIXTURE_SOURCE = "import pytest\n@pytest.fixture\ndef cart(): ...\n"


def get_rule_names(project, *arguments):
    time.sleep(0.03)  # A file that was modified within the last clock tick is not cached.
    findings = project.run_suitelens("check", "--output-format=json", *arguments).json["findings"]
    return [finding["name"] for finding in findings]


def test_check_reports_all_labelled_sibling_groups(project):
    project.copy_directory(CASES / "groups")
    report = project.run_suitelens("check", "--select=PY-TEST0003,PY-TEST0017", "--output-format=json").json
    assert {(finding["rule"], *finding["tests"], finding["metrics"]["varying"]) for finding in report["findings"]} == {
        (rule, *(f"{name}::{test}" for test in group["tests"]), group["varying"])
        for name, case in json.loads(project.read_file("expected.json")).items()
        for rule in ("PY-TEST0003", "PY-TEST0017")
        for group in case[rule]
    }


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("tests/test_bad.py", "x = 1\ndef (", "2: syntax error"),
        ("tests/test_bad.py", b"\n\nx = '\xff'", "3: is not valid utf-8"),
        ("tests/test_bad.py", "x = " + "(" * 5000, "1: syntax error"),
        ("tests/conftest.py", "def (", "1: syntax error"),
    ],
    ids=["syntax", "bytes", "nesting", "conftest"],
)
def test_unparsable_file_is_reported_and_other_files_are_checked(shop_project, name, content, cause):
    shop_project.write_file(name, content)
    result = shop_project.run_suitelens("check", "--output-format=concise")
    assert (result.exit_code, len(result.stdout_lines)) == (2, 2)
    assert result.stderr.startswith(f"suitelens: error: {name}:{cause}")


def test_symlink_loop_and_missing_path_are_reported(shop_project):
    (shop_project.root / "tests/test_loop.py").symlink_to("test_loop.py")
    result = shop_project.run_suitelens("check", "--output-format=json", "tests", "gone.py")
    assert [error["path"] for error in result.json["errors"]] == ["gone.py", "tests/test_loop.py"]
    assert (result.exit_code, len(result.json["findings"])) == (2, 2)


def test_syntax_error_in_uncollected_file_is_ignored(shop_project):
    shop_project.write_file("tests/data/sample.py", "def test_a(): assert print 'old'")
    assert shop_project.run_suitelens("check").exit_code == 1


def test_directory_skipped_by_importorskip_is_checked(shop_project):
    shop_project.write_file("tests/conftest.py", "import pytest\npytest.importorskip('not_installed')")
    assert get_rule_names(shop_project) == ["parametrization_candidate_group_count", "always_true_assertion"]


def test_check_does_not_execute_project_code(shop_project):
    side_effect = "open('ran', 'w').close()\n"
    for name in ("conftest.py", "tests/__init__.py", "helper.py", "plugin.py"):
        shop_project.write_file(name, side_effect + "pytest_plugins = ['plugin']\n")
    shop_project.write_file("tests/test_side_effect.py", side_effect + "from helper import *")
    assert shop_project.run_suitelens("check").exit_code == 1
    assert not list(shop_project.root.rglob("ran"))


def test_explicit_file_is_test_module_only_with_asserting_tests(project):
    project.write_file("pytest.ini")
    project.write_file("database.py", "def test_connection(url): return connect(url)")
    project.write_file("checks.py", "def test_a(): assert 1")
    assert get_rule_names(project, "database.py", "checks.py") == ["always_true_assertion"]
    assert get_rule_names(project, "--force-exclude", "database.py", "checks.py") == []


def test_change_in_other_file_invalidates_cache(project):
    project.write_file("conftest.py", FIXTURE_SOURCE)
    project.write_file("tests/test_a.py", "def test_a(card): ...")
    assert get_rule_names(project, "conftest.py") == get_rule_names(project, "conftest.py") == ["unused_fixture"]
    assert get_rule_names(project, "tests") == ["unknown_fixture"]
    project.write_file("tests/new/helper.py", "def load(request): return request.getfixturevalue('cart')")
    assert get_rule_names(project, "conftest.py") == []
    project.write_file("tests/conftest.py", FIXTURE_SOURCE.replace("cart", "card"))
    assert get_rule_names(project, "tests") == []


def test_settings_requirements_and_baseline_invalidate_cache(project):
    project.write_file("test_a.py", "def test_a(cart): assert 1")
    assert get_rule_names(project) == ["unknown_fixture", "always_true_assertion"]
    project.write_file("requirements.txt", "pytest-shop")
    assert get_rule_names(project) == ["always_true_assertion"]
    project.run_suitelens("check", "--write-baseline")
    assert get_rule_names(project) == []
    (project.root / "suitelens-baseline.json").unlink()
    assert get_rule_names(project) == ["always_true_assertion"]
    project.write_file("pyproject.toml", "[tool.suitelens]\nselect = []")
    assert get_rule_names(project) == []


def test_output_is_replayed_until_closer_settings_file_appears(project):
    project.write_file("pyproject.toml", "")
    project.write_file("app/suite/pytest.ini", "[pytest]")
    project.write_file("app/suite/test_a.py", "def test_a(): assert 1")
    time.sleep(0.05)  # A file that was modified within the last clock tick is not cached.
    assert project.run_suitelens("check", cwd="app/suite").exit_code == 1
    replay = project.run_python("-P", "-X", "importtime", "-m", "suitelens", "check", cwd="app/suite")
    assert (replay.exit_code, "suitelens.project" in replay.stderr) == (1, False)
    project.write_file("app/pyproject.toml", "[tool.suitelens]\nselect = []")
    assert project.run_suitelens("check", cwd="app/suite").exit_code == 0


def test_check_handles_deep_expression_and_large_group(project):
    project.write_file("test_deep.py", "def test_a():\n for x in (1, 2, 3):\n  assert f(x)" + " + 1" * 900)
    project.write_file("test_wide.py", "".join(f"def test_{index}(): assert f({index})\n" for index in range(10_000)))
    loop, group = project.run_suitelens("check", "--select=ALL", "--output-format=json").json["findings"]
    assert (loop["rule"], len(group["tests"]), len(group["source"])) == ("PY-TEST0013", 10_000, 10)


def test_node_id_argument_is_rejected(project):
    project.write_file("test_a.py", "def test_a(): ...")
    result = project.run_suitelens("check", "test_a.py::test_a")
    assert result.exit_code == 2
    assert "test_a.py::test_a:1: is a node ID, not a file or directory" in result.stderr


@pytest.mark.parametrize(
    ("header", "expected"), [(b"# coding: latin-1\n", []), (b"", ["unused_fixture"])], ids=["declared", "undecodable"]
)
def test_latin_1_helper_references_fixture_only_if_python_can_decode_it(project, header, expected):
    project.write_file("conftest.py", FIXTURE_SOURCE.replace("cart", "café"))
    project.write_file(
        "tests/helper.py", header + "def load(request): request.getfixturevalue('café')".encode("latin-1")
    )
    assert get_rule_names(project) == expected


def test_all_rules_accept_python_3_15_syntax(project):
    project.write_file(
        "test_syntax.py",
        """
        lazy import json
        lazy from pytest import fixture

        type Row[T = int, *Ts = *tuple[int], **P = [int]] = dict[str, T]
        MERGED = {**row for row in [{"a": 1}]}

        @fixture
        def rows[T = int]():
            return [*row for row in [[1]]]

        def test_rows(rows):
            for size in (1, 2, 3):
                assert {**row for row in load(size)} == {*row for row in rows}, t"{size!r:>{size}}"
        """,
    )
    assert get_rule_names(project, "--select=ALL") == ["manual_literal_test_case_loop_count"]


@pytest.mark.parametrize("addopts", ["-n auto", "--cov shop", "--dist loadfile --cov", "--pyargs shop_tests"])
def test_value_of_unknown_option_is_not_a_path(rule_runner, addopts):
    rule_runner.write_files(f"def test_a(): assert 1\n--- pytest.ini\n[pytest]\naddopts = {addopts}\n--- shop/cart.py")
    assert len(rule_runner.get_findings("ALL")) == len(rule_runner.get_findings("ALL", "test_it.py")) == 1


@pytest.mark.parametrize("options", [[], ["--force-exclude"]])
def test_each_project_of_a_monorepo_uses_its_own_configuration(project, options):
    project.write_file("a/pytest.ini", "[pytest]")
    project.write_file("a/tests/test_it.py", "def test_a(): assert 1")
    project.write_file("b/pyproject.toml", "[tool.pytest.ini_options]\npython_functions = 'check_'")
    project.write_file("b/tests/test_it.py", "def check_b(): ...\ndef check_b(): ...")
    arguments = [*options, "b/tests/test_it.py", "a/tests/test_it.py"]
    findings = project.run_suitelens("check", "--output-format=json", *arguments).json["findings"]
    assert [(finding["path"], finding["name"]) for finding in findings] == [
        ("a/tests/test_it.py", "always_true_assertion"),
        ("b/tests/test_it.py", "shadowed_test"),
    ]
    project.run_suitelens("check", "--write-baseline", *arguments)
    assert project.run_suitelens("check", *arguments).stderr == "No findings in 2 files, beside 2 in the baseline.\n"


def test_checking_no_test_file_is_an_error_except_in_a_hook(project):
    project.write_file("shop/cart.py")
    result = project.run_suitelens("check", "shop")
    assert (result.exit_code, result.stderr) == (2, "suitelens: error: no test files found in shop\n")
    assert project.run_suitelens("check", "--force-exclude", "shop/cart.py").exit_code == 0


def test_edit_of_a_test_without_findings_does_not_import_the_evaluator(project):
    project.write_file("pytest.ini", "[pytest]")
    project.write_file("conftest.py", FIXTURE_SOURCE)
    project.write_file("tests/test_a.py", "def test_a(cart): assert cart")
    assert get_rule_names(project) == []
    testcase = "from unittest import TestCase\nclass TestA(TestCase):\n    def test_b(self): assert f()"
    project.write_file("tests/test_a.py", f"def test_a(cart): assert not cart\n{testcase}")
    result = project.run_python("-P", "-X", "importtime", "-m", "suitelens", "check")
    assert (result.exit_code, "suitelens.check" in result.stderr, "suitelens.evaluate" in result.stderr) == (
        0,
        True,
        False,
    )
    project.write_file("tests/test_a.py", "def test_a(): ...")
    assert get_rule_names(project) == ["unused_fixture"]


def test_new_hidden_file_or_conftest_invalidates_cache(project):
    project.write_file("pytest.ini", "[pytest]\ntestpaths = tests")
    project.write_file("tests/a/conftest.py", "BOOKS = []")
    project.write_file("tests/a/test_a.py", "from conftest import BOOKS")
    project.write_file("other/notes.txt")
    assert get_rule_names(project) == []
    project.write_file("other/test_b.py", "def test_b(): assert f()")
    assert get_rule_names(project) == ["hidden_test_file"]
    project.write_file("Makefile", "slow:\n\tpytest other")
    project.write_file("tests/b/conftest.py")
    assert get_rule_names(project) == ["conftest_import"]


def test_edit_of_a_test_body_reuses_the_outline_at_the_new_lines(project):
    source = """
        import pytest
        from base import Base
        def test_first():
            assert {}
        class TestA(Base):
            @pytest.fixture
            def unused(self): ...
            @pytest.fixture
            def cart(self): ...
            def test_b(self, {}):
                assert 1
    """
    project.write_file("pytest.ini", "[pytest]")
    project.write_file("base.py", "class Base:\n    def test_a(self, cart): ...")
    project.write_file("test_a.py", source.format("f()", "typo"))
    assert get_rule_names(project) == ["unused_fixture", "unknown_fixture", "always_true_assertion"]
    project.write_file("test_a.py", source.format("g()\n            def inner(): ...", "typo"))
    result = project.run_python("-P", "-X", "importtime", "-m", "suitelens", "check")
    assert "suitelens.evaluate" not in result.stderr
    assert result.stdout == project.run_suitelens("check", "--no-cache").stdout
    project.write_file("test_a.py", source.format("f()", "unused"))
    assert get_rule_names(project) == ["always_true_assertion"]
    project.write_file("base.py", "class Base: ...")
    assert get_rule_names(project) == ["unused_fixture", "always_true_assertion"]
