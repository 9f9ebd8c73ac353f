"""A redacted node ID reveals no secret, is unique, and finds its test."""

import json

import pytest

MODULE = """
    import os, time
    import pytest

    @pytest.mark.parametrize("password", ["hunter2", "hunter1", pytest.param("hunter3", id="expired")])
    @pytest.mark.parametrize("user", ["bob"])
    def test_login(user, password):
        if password == "hunter2":
            time.sleep(0.01)

    @pytest.fixture(params=["huntress", "huntress"])
    def secret(request): return request.param

    def test_fixture(secret): pass

    @pytest.mark.parametrize("token", ["NUMBER"])
    def test_lexer(token): pass
"""
EXPECTED_IDS = [
    "test_a.py::test_login[bob-***~2of2]",
    "test_a.py::test_login[bob-***~1of2]",
    "test_a.py::test_login[bob-expired]",
    "test_a.py::test_fixture[***0]",
    "test_a.py::test_fixture[***1]",
    "test_a.py::test_lexer[NUMBER]",
]
XDIST_OPTIONS = ("-p", "xdist", "-n", "1")


@pytest.fixture
def project(project):
    project.write_file("pytest.ini")
    project.write_file("test_a.py", MODULE)
    return project


def audit_suite(project, *options):
    result = project.run_suitelens("audit", "--output-format=json", *options)
    assert "hunt" not in result.stdout + project.read_file("suitelens-report/report.html")
    return result.json


def list_nodeids(document):
    return [test["nodeid"] for test in document["tests"]]


@pytest.mark.parametrize("options", [(), XDIST_OPTIONS, ("--static",)], ids=["serial", "xdist", "static"])
def test_redacted_ids_do_not_depend_on_the_kind_of_run_or_the_selection(project, options):
    assert list_nodeids(audit_suite(project, *options)) == EXPECTED_IDS
    assert list_nodeids(audit_suite(project, *options, "-k", "hunter2")) == EXPECTED_IDS[:1]


def test_redacted_ids_do_not_depend_on_the_secret(project):
    project.write_file("test_a.py", MODULE.replace("hunter", "hunted"))
    assert list_nodeids(audit_suite(project)) == EXPECTED_IDS


def test_redacted_id_finds_its_test(project):
    audit_suite(project)
    path = "suitelens-report/results.json"
    selected_ids = project.collect_pytest_node_ids(f"--suitelens-sizes={path}", "-m", "medium")
    assert selected_ids == ["test_a.py::test_login[bob-hunter2]"]
    explanation = project.run_suitelens("explain", selected_ids[0], "--output-format=json").json
    assert list_nodeids(explanation) == EXPECTED_IDS[:2]
    assert "Would mark 3 test functions (2 small, 1 medium)" in project.run_suitelens("mark", path).stderr


def test_comparison_redacts_the_ids_of_release_0_1_0(project):
    tests = [{"nodeid": nodeid} for nodeid in project.collect_pytest_node_ids()]
    project.write_file("old.json", json.dumps({"version": 1, "tests": tests}))
    comparison = audit_suite(project, "--compare=old.json")["comparison"]
    assert (comparison["added"], comparison["removed"]) == ([], [])


@pytest.mark.parametrize("options", [(), XDIST_OPTIONS], ids=["serial", "xdist"])
def test_secret_argument_is_removed_from_errors_accesses_and_samples(project, options):
    project.write_file("test_a.py", """
        import os, time, pytest
        @pytest.mark.parametrize("password", ["hunter2"])
        def test_login(password):
            os.path.exists(f"users/{password}")
            time.sleep(0.2)
            raise ValueError(f"rejected {password}")
    """)  # fmt: skip
    [test] = audit_suite(project, *options)["tests"]
    assert test["message"] == "ValueError: rejected ***"
    assert "users/***" in [observation["target"] for observation in test["observations"]]


def test_ids_are_redacted_if_the_only_worker_crashes_before_its_first_report(project):
    project.write_file("conftest.py", "import os\ndef pytest_runtest_setup(): os._exit(1)\n")
    document = audit_suite(project, *XDIST_OPTIONS, "--max-worker-restart=0")
    assert list_nodeids(document)[0] == "test_a.py::test_login[***]"


def test_secret_argument_is_removed_from_quoted_source(project):
    project.write_file("test_a.py", """
        import pytest
        @pytest.fixture(params=["hunter1"])
        def secret(undefined): pass
        @pytest.mark.parametrize(("user", "password"), [
            ("bob", "hunter2"), pytest.param("ann", 'hunter3'),
        ])
        def test_login(user, password, secret, undefined): pass
    """)  # fmt: skip
    quoted_lines = [line["text"] for finding in audit_suite(project)["findings"] for line in finding["source"]]
    assert '    ("bob", "***"), pytest.param("ann", "***"),' in quoted_lines
