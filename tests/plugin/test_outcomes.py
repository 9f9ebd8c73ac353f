"""The results never lose a failure, and never invent one."""

import pytest


def get_outcomes(result):
    return [test["outcome"] for test in result.document["tests"]]


def test_failure_on_one_worker_is_kept_with_dist_each(project, run_observed):
    project.write_file("test_a.py", "def test_platform(worker_id): assert worker_id != 'gw0'")
    result = run_observed("-p", "xdist.plugin", "--dist=each", "--tx=2*popen")
    assert (get_outcomes(result), result.tests["test_platform"]["message"]) == (
        ["failed"],
        "AssertionError: assert 'gw0' != 'gw0'",
    )
    (timing,) = result.document["runs"]
    assert (timing["workers"], result.document["fixtures"][0]["setups"]) == (2, 2)


def test_tests_with_equal_node_ids_have_separate_records(project, run_observed):
    project.write_file("config/pytest.ini", "[pytest]")
    project.write_file("unit/test_a.py", "def test_defaults(): assert 0")
    project.write_file("api/test_b.py", "def test_defaults(): pass")
    result = run_observed("-c", "config/pytest.ini", "unit/test_a.py", "api/test_b.py")
    assert get_outcomes(result) == ["failed", "passed"]


def test_loadgroup_keeps_at_sign_in_node_id(project, run_observed):
    project.write_file("test_a.py", "globals()['test_ann@example.com'] = lambda: None")
    result = run_observed("-p", "xdist.plugin", "-n1", "--dist=loadgroup")
    assert list(result.tests) == ["test_ann@example.com"]


def test_crash_is_failure_and_invalidates_tests_of_live_fixture(project, run_observed):
    project.write_file("test_a.py", """
        import os, pytest
        @pytest.fixture(scope="session")
        def journal(): yield
        def test_entry(journal): pass
        def test_independent(tmp_path): pass
        def test_crash(): os._exit(1)
    """)  # fmt: skip
    result = run_observed("-p", "xdist.plugin", "-n1")
    assert [(test["outcome"], test["complete"]) for test in result.tests.values()] == [
        ("passed", False),
        ("passed", True),
        ("failed", False),
    ]
    assert "crashed" in result.tests["test_crash"]["message"]
    assert result.document["incomplete_reasons"] == ["a pytest-xdist worker crashed"]


def test_last_attempt_decides_outcome(project, run_observed):
    pytest.importorskip("pytest_rerunfailures")
    project.write_file("test_a.py", """
        import unittest
        attempts = []
        def test_flaky():
            attempts.append(1)
            assert len(attempts) > 1
        class TestParity(unittest.TestCase):
            def test_subtests(self):
                for number in (2, 3, 4):
                    with self.subTest(number=number):
                        self.assertEqual(number % 2, 0)
    """)  # fmt: skip
    result = run_observed("-p", "pytest_rerunfailures", "--reruns=1")
    assert (get_outcomes(result), result.tests["test_flaky"]["suggested_size"]) == (["passed", "failed"], "small")


def test_coverage_gate_is_named_beside_failed_test(project, run_observed):
    pytest.importorskip("pytest_cov")
    project.write_file("test_a.py", "def test_fails(): assert 0\ndef unused():\n    pass\n")
    result = run_observed("-p", "pytest_cov.plugin", "--cov=.", "--cov-fail-under=99")
    assert result.document["gate_failures"] == ["pytest-cov: the total coverage of 66.67% is below the required 99%"]


def test_recorded_size_selects_test_but_is_not_reported_as_marker(project, run_observed):
    project.write_file("test_a.py", "def test_it(): pass")
    project.write_file(
        "old.json", '{"version": 1, "tests": [{"nodeid": "test_a.py::test_it", "suggested_size": "small"}]}'
    )
    assert run_observed("--suitelens-sizes=old.json", "-m", "small").tests["test_it"]["current_size"] is None
