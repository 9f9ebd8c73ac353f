import re
import shlex
from pathlib import Path

import pytest

SUITE = """
import time

def test_one():
    assert abs(-1) == 1

def test_two():
    assert abs(-2) == 2

def test_three():
    assert abs(-3) == 3

def test_sleeps():
    time.sleep(0.01)
"""


def normalize_durations(text):
    return [re.sub(r" +[\d.]+ m?s\b", " TIME", line) for line in text.splitlines()]


def test_audit_prints_summary_and_writes_files(project, load_results):
    project.write_file("tests/test_a.py", SUITE)
    result = project.run_suitelens("audit", "tests")
    assert (result.exit_code, result.stderr) == (0, "")
    assert re.search(
        r"^Time .* start-up and collection\n.* tests computing\n.* tests waiting\n", result.stdout, re.MULTILINE
    )
    assert re.search(r"1 test  .*tests/test_a.py:13: .*sleeps for 0.01 s; makes 1 test medium", result.stdout)
    assert normalize_durations(re.sub(r"(?ms)^Time .*?^(?=Findings)", "", result.stdout)) == [
        "Tests     4 tests in TIME: 4 passed",
        "Sizes     small   3  75.0% TIME  target at least 80%  missed",
        "          medium  1  25.0% TIME  target at most 15%   missed",
        "          large   0   0.0% TIME  target at most 5%",
        "Markers   4 tests with no size marker",
        "Findings  1  PY-TEST0003 parametrization_candidate_group_count",
        "Report    suitelens-report/report.html",
        "Next      suitelens check tests                         # read the findings",
        "          suitelens parametrize tests                   # preview the merges",
        "          suitelens mark suitelens-report/results.json  # preview size markers",
        "          suitelens audit --compare=suitelens-report/results.json tests  # see what a fix changed",
    ]
    document = load_results()
    assert [test["nodeid"] for test in document["tests"]] == project.collect_pytest_node_ids()
    check_document = project.run_suitelens("check", "--output-format=json").json
    assert (document["findings"], document["counts"]) == (check_document["findings"], check_document["counts"])
    assert "@pytest.mark.parametrize" in document["merges"][document["findings"][0]["fingerprint"]]
    assert "test_sleeps" in project.read_file("suitelens-report/report.html")
    assert project.read_file("suitelens-report/.gitignore").splitlines()[-1] == "*"


def test_modules_are_imported_once_and_tests_run_once(project):
    project.write_file("test_a.py", """
        def log_event(event):
            with open("events.txt", "a") as file:
                print(event, file=file)
        log_event("import")
        def test_it(): log_event("run")
    """)  # fmt: skip
    assert project.run_suitelens("audit").exit_code == 0
    assert project.read_file("events.txt").split() == ["import", "run"]


@pytest.mark.parametrize(("flags", "exit_code"), [([], 0), (["-P"], 2)])
def test_current_directory_is_importable_only_if_it_is_for_pytest(project, flags, exit_code):
    project.write_file("shop.py")
    project.write_file("tests/test_a.py", "import shop\ndef test_it(): ...")
    assert project.run_python(*flags, "-m", "pytest").exit_code == exit_code
    assert project.run_python(*flags, "-m", "suitelens", "audit").exit_code == exit_code


def test_suggested_commands_are_shell_quoted(project):
    project.write_file("my tests;$x/test_a.py", SUITE)
    result = project.run_suitelens("audit", "my tests;$x", "--output-dir=the report", "-k", "not sleeps")
    commands = [
        shlex.split(line[10:], comments=True) for line in result.stdout_lines if line[10:].startswith("suitelens ")
    ]
    assert [command[2] for command in commands[:3]] == ["my tests;$x", "my tests;$x", "the report/results.json"]
    assert [project.run_suitelens(*command[1:]).exit_code for command in commands[:3]] == [1, 1, 1]


def test_suggested_comparison_reads_results_before_replacing_them(project, load_results):
    project.write_file("my tests/test_a.py", SUITE)
    last_line = project.run_suitelens("audit", "my tests").stdout_lines[-1]
    project.write_file("my tests/test_a.py", SUITE.replace("time.sleep(0.01)", "pass"))
    result = project.run_suitelens(*shlex.split(last_line, comments=True)[1:])
    assert "Changes   1 test shrunk" in result.stdout
    assert "medium to small" in project.read_file("suitelens-report/report.html")
    assert {test["suggested_size"] for test in load_results()["tests"]} == {"small"}


def test_unreadable_comparison_file_is_reported_before_tests_run(project):
    project.write_file("test_a.py", "open('imported', 'w').close()")
    result = project.run_suitelens("audit", "--compare=absent.json")
    assert (result.exit_code, "absent.json" in result.stderr) == (4, True)
    assert not (project.root / "imported").exists()


def test_subtests_option_is_suggested_for_test_case_methods(project, load_results):
    methods = (f"    def test_{name}(self):\n        self.assertTrue({name!r})\n" for name in ("one", "two", "three"))
    project.write_file("test_a.py", "import unittest\nclass TestWords(unittest.TestCase):\n" + "".join(methods))
    assert "suitelens parametrize --subtests  " in project.run_suitelens("audit", "--static").stdout
    assert ["self.subTest(" in code for code in load_results()["merges"].values()] == [True]


def test_findings_and_targets_fail_only_if_gate_is_enabled(project):
    project.write_file("test_a.py", SUITE)
    result = project.run_suitelens("audit", "--fail-on-findings")
    assert result.exit_code == 1
    assert "Gates     --fail-on-findings: 1 finding" in result.stdout_lines
    project.write_file("pyproject.toml", "[tool.suitelens]\nfail_on_targets = true\n")
    result = project.run_suitelens("audit")
    assert result.exit_code == 1
    assert (
        "Gates     fail_on_targets: 75.0% of the tests are small, and the target is at least 80%" in result.stdout_lines
    )
    assert "though no test failed" not in result.stdout


def test_failing_test_is_reported_with_log_file(project, load_results):
    project.write_file("test_a.py", "def test_fails(): assert 1 + 1 == 3\ndef test_passes(): print('noise')\n")
    result = project.run_suitelens("audit")
    assert result.exit_code == 1
    assert "Failed    test_a.py::test_fails - assert (1 + 1) == 3" in result.stdout_lines
    log = Path(re.search(r"its output is in (.*)", result.stdout)[1])
    assert "test_a.py:1: AssertionError" in log.read_text()
    assert [test["outcome"] for test in load_results()["tests"]] == ["failed", "passed"]


def test_summary_with_many_errors_is_bounded(project):
    for index in range(8):
        project.write_file(f"test_broken_{index}.py", "import missing")
        project.write_file(f"test_{index}.py", SUITE + "def test_fails(): assert 0 == 1\n")
    assert len(project.run_suitelens("audit").stdout_lines) <= 36


def test_collection_error_is_reported_and_other_modules_are_measured(project, load_results):
    project.write_file("test_a.py", SUITE)
    project.write_file("test_b.py", "import not_installed")
    project.write_file("test_c.py", "def test(:")
    result = project.run_suitelens("audit")
    assert result.exit_code == project.run_pytest().exit_code == 2
    assert "test_b.py: ModuleNotFoundError: No module named 'not_installed'" in result.stdout
    assert [error["path"] for error in load_results()["errors"]] == ["test_b.py", "test_c.py"]
    assert [test["outcome"] for test in load_results()["tests"]] == ["passed"] * 4
    assert not load_results()["complete"]
    assert project.run_suitelens("audit", "--continue-on-collection-errors").exit_code == 1


def test_skipped_module_is_reported(project):
    project.write_file("test_a.py", SUITE)
    project.write_file("test_b.py", "import pytest\npytest.importorskip('not_installed')\ndef test_b(): ...")
    result = project.run_suitelens("audit")
    assert result.exit_code == 0
    assert "1 module skipped during collection, and not counted: test_b.py" in result.stdout


@pytest.mark.parametrize("mode", [[], ["--static"]], ids=["run", "static"])
@pytest.mark.parametrize(
    ("files", "arguments", "exit_code", "cause"),
    [
        ({}, [], 5, "no tests were collected"),
        ({"test_a.py": SUITE}, ["-k", "nothing"], 5, "deselect all 4 tests"),
        ({"test_a.py": SUITE}, ["missing.py"], 4, "missing.py"),
        ({"test_a.py": SUITE}, ["-k", "and and"], 4, "and and"),
        ({"test_a.py": SUITE}, ["--output-dir=test_a.py"], 4, "--output-dir test_a.py: not a directory"),
        ({"pyproject.toml": "[tool.suitelens]\nminimum_case = 2"}, [], 4, "unknown key 'minimum_case'"),
    ],
    ids=["no tests", "none selected", "path", "expression", "output directory", "setting"],
)
def test_usage_error_reports_cause_with_pytest_exit_code(project, mode, files, arguments, exit_code, cause):
    for name, content in files.items():
        project.write_file(name, content)
    result = project.run_suitelens("audit", *mode, *arguments)
    assert result.exit_code == exit_code
    assert cause in result.stdout + result.stderr
    assert "Traceback" not in result.stderr


def test_static_rejects_misspelled_option(project):
    result = project.run_suitelens("audit", "--static", "--fail-on-finding")
    assert (result.exit_code, "did you mean --fail-on-findings?" in result.stderr) == (4, True)


def test_suitelens_output_option_is_rejected(project):
    result = project.run_suitelens("audit", "--suitelens-output=sizes.json")
    assert (result.exit_code, "use --output-dir" in result.stderr) == (4, True)


def test_unknown_option_is_reported(project):
    project.write_file("test_a.py", SUITE)
    result = project.run_suitelens("audit", "--bogus")
    assert result.exit_code == 4
    assert "unrecognized arguments: --bogus" in result.stderr
    assert re.search("Undecided .*--bogus", project.run_suitelens("audit", "--bogus", "--static").stdout)


def test_startup_failure_keeps_previous_report(project):
    project.write_file("suitelens-report/results.json", "the last run")
    project.write_file("test_a.py", SUITE)
    project.write_file("conftest.py", "raise RuntimeError('no database')")
    result = project.run_suitelens("audit")
    assert result.exit_code == 4
    assert "RuntimeError: no database" in result.stderr
    assert project.read_file("suitelens-report/results.json") == "the last run"


@pytest.mark.parametrize(
    ("crash_call", "expected_message"), [("os._exit(0)", "exited with code 0"), ("os.abort()", "was killed")]
)
def test_crash_reports_running_test(project, crash_call, expected_message):
    project.write_file("test_a.py", f"import os\ndef test_passes(): ...\ndef test_crashes(): {crash_call}\n")
    result = project.run_suitelens("audit")
    assert result.exit_code == 3
    assert re.search(f"pytest {expected_message}.* while running test_a.py::test_crashes", result.stderr)


def test_exit_code_set_by_other_plugin_is_preserved(project):
    project.write_file("test_a.py", SUITE)
    project.write_file("conftest.py", "def pytest_sessionfinish(session): session.exitstatus = 1")
    result = project.run_suitelens("audit")
    assert result.exit_code == 1
    assert "a plugin or a conftest failed the run with exit code 1, though no test failed" in result.stdout


def test_static_executes_no_code_and_uses_size_markers(project, load_results):
    side_effect = "open('ran.txt', 'w').close()\n"
    project.write_file("conftest.py", side_effect)
    project.write_file("test_a.py", f"import pytest\n{side_effect}pytestmark = pytest.mark.medium\n{SUITE}")
    project.write_file("test_b.py", """
        import pytest, random
        @pytest.mark.parametrize("n", range(random.randint(1, 9)))
        def test_some(n): ...
    """)  # fmt: skip
    result = project.run_suitelens("audit", "--static")
    assert result.exit_code == 0
    assert not (project.root / "ran.txt").exists()
    assert result.stdout_lines[0] == "Tests     5 tests, not run"
    assert "static analysis cannot decide" in result.stdout_lines[2]
    assert "Nothing was measured" in result.stdout_lines[1]
    document = load_results()
    assert [test["current_size"] for test in document["tests"]] == ["medium"] * 4 + [None]
    assert {(test["outcome"], test["suggested_size"]) for test in document["tests"]} == {("not_run", None)}
    assert document["counts"] == {"PY-TEST0003": 1}


def test_static_and_observed_audits_agree_on_size_markers(project, load_results):
    project.write_file("test_a.py", """
        import pytest

        pytestmark = pytest.mark.xlarge

        def test_module_level(): ...

        @pytest.mark.large
        @pytest.mark.parametrize("value", [1, pytest.param(2, marks=pytest.mark.small)])
        def test_parameter_level(value): ...

        @pytest.mark.large
        class Base:
            def test_inherited(self): ...

        @pytest.mark.medium
        class TestDerived(Base):
            @pytest.mark.small
            def test_function_level(self): ...
    """)  # fmt: skip
    for mode in ([], ["--static"]):
        assert project.run_suitelens("audit", *mode).exit_code == 0
        marked_sizes = [test["current_size"] for test in load_results()["tests"]]
        assert marked_sizes == ["xlarge", "large", "small", "medium", "small"], mode


def test_static_reports_syntax_error_and_continues(project, load_results):
    project.write_file("test_a.py", SUITE)
    project.write_file("test_b.py", "def test(:")
    result = project.run_suitelens("audit", "--static")
    assert result.exit_code == 2
    assert re.search(r"Errors    test_b.py.*syntax", result.stdout, re.IGNORECASE)
    assert len(load_results()["tests"]) == 4


def test_xdist_results_equal_serial_results(project, load_results):
    def get_measurements():
        return [(test["nodeid"], test["resources"], test["suggested_size"]) for test in load_results()["tests"]]

    project.write_file("test_a.py", SUITE)
    project.run_suitelens("audit")
    serial_results = get_measurements(), load_results()["findings"]
    assert project.run_suitelens("audit", "-p", "xdist.plugin", "-n", "2").exit_code == 0
    assert (get_measurements(), load_results()["findings"]) == serial_results


def test_shard_results_merge_into_complete_suite(project):
    project.write_file("test_a.py", SUITE)
    project.write_file("test_b.py", "def test_other(): ...")
    for index in (1, 2):
        result = project.run_suitelens("audit", "--suitelens-shard", f"{index}/2", f"--output-dir=shard{index}")
        assert (result.exit_code, result.stdout_lines[1]) == (0, f"Note      This is shard {index} of 2.")
    merged = project.run_suitelens("report", "shard1/results.json", "shard2/results.json", "--output-format=json")
    assert (merged.exit_code, merged.json["counts"]) == (0, {"PY-TEST0003": 1})
    assert sorted(test["nodeid"] for test in merged.json["tests"]) == sorted(project.collect_pytest_node_ids())


def test_json_on_stdout_moves_summary_to_stderr(project, load_results):
    project.write_file("test_a.py", SUITE)
    result = project.run_suitelens("audit", "--output-format=json", "--show-pytest-output", "-v")
    assert result.json == load_results()
    assert "test_a.py::test_sleeps PASSED" in result.stderr
    assert "Tests     4 tests in" in result.stderr


def test_gitignore_is_not_written_to_directory_with_other_files(project):
    project.write_file("test_a.py", SUITE)
    assert project.run_suitelens("audit", "--static", "--output-dir=.").exit_code == 0
    assert (project.root / "report.html").exists()
    assert not (project.root / ".gitignore").exists()


def test_secrets_are_redacted_from_all_output(project):
    sibling_tests = "".join(
        f'def test_{name}():\n    assert dict(url="db://me:hunter{name}@host/x", password="hunter{name}")\n'
        for name in "abc"
    )
    project.write_file(
        "test_a.py", sibling_tests + "def test_fails(): raise OSError('https://me:hunter2@host/?token=hunter3')\n"
    )
    project.write_file("test_b.py", "raise OSError('postgresql://me:hunter4@host/db')")
    result = project.run_suitelens("audit")
    assert "PY-TEST0003" in result.stdout
    file_contents = "".join(file.read_text(encoding="utf-8") for file in (project.root / "suitelens-report").iterdir())
    assert "db://***@host/x" in file_contents
    assert "hunter" not in file_contents + result.stdout
