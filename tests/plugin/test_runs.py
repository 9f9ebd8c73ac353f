"""Run modes: without options, through `suitelens size`, under xdist, repeated in one process, and interrupted."""

import socket
import subprocess
import sys

import pytest

SUITE = """
    import os, pytest

    @pytest.fixture(scope="session")
    def with_teardown():
        yield
        os.stat("config.toml")

    @pytest.mark.xdist_group("one")
    @pytest.mark.small
    def test_grouped(with_teardown): pass
    def test_pure(): print("printed")
    def test_runs(): os.system("true")
"""


def strip_durations(document):
    keys = ("nodeid", "outcome", "resources", "current_size", "suggested_size", "observations", "complete", "line")
    return [{key: test[key] for key in keys} for test in document["tests"]]


def test_plugin_without_options_only_registers_markers(project):
    project.write_file(
        "test_a.py",
        """
        import sys, time, types, pytest

        @pytest.mark.small
        @pytest.mark.medium
        @pytest.mark.large
        @pytest.mark.xlarge
        def test_it():
            assert {name for name in sys.modules if "suitelens" in name} == {"suitelens", "suitelens.plugin"}
            assert type(time.sleep) is types.BuiltinFunctionType
    """,
    )
    result = project.run_pytest("--strict-markers")
    assert result.exit_code == 0, result.stdout
    assert "= suitelens =" not in result.stdout


def test_size_writes_results_to_stdout_and_pytest_output_to_stderr(project, run_observed):
    project.write_file("test_a.py", SUITE)
    arguments = "size", "-s", "-W", "error::pytest.PytestAssertRewriteWarning"
    result = project.run_suitelens(*arguments, PYTEST_PLUGINS="")
    assert result.stdout_lines == [
        "test_a.py::test_grouped: small -> medium (uses filesystem)",
        "test_a.py::test_pure: unmarked -> small (uses no resources and takes at most 1 s)",
        "test_a.py::test_runs: unmarked -> medium (uses subprocess)",
    ]
    assert "printed" in result.stderr and "3 passed" in result.stderr
    assert strip_durations(project.run_suitelens(*arguments, "--output-format=json").json) == strip_durations(
        run_observed().document
    )
    assert project.run_suitelens("size", "--output-file", "new/sizes.json").stdout == ""
    assert '"version": 1' in project.read_file("new/sizes.json")


@pytest.mark.parametrize(
    ("argument", "exit_code", "expected_message"),
    [
        ("-q", 5, "no tests ran"),
        ("--absent", 4, "unrecognized arguments: --absent"),
        ("--output-file=.", 4, "it is a directory"),
        ("--output-format=xml", 4, "invalid choice"),
    ],
)
def test_size_returns_pytest_exit_code(project, argument, exit_code, expected_message):
    result = project.run_suitelens("size", argument)
    assert (result.exit_code, result.stdout) == (exit_code, "")
    assert expected_message in result.stderr


def test_xdist_gives_the_same_results_as_one_process(project, run_observed):
    project.write_file("test_a.py", SUITE)
    single_process_tests = strip_durations(run_observed("-p", "xdist").document)
    assert strip_durations(run_observed("-p", "xdist", "-n", "2", "--dist=loadgroup").document) == single_process_tests

    with socket.socket() as port_reservation:
        port_reservation.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{port_reservation.getsockname()[1]}"
    server_command = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
    with subprocess.Popen(server_command, cwd=project.root, env=project.env, stdout=subprocess.PIPE) as worker:
        try:
            assert worker.stdout.readline()
            remote_result = run_observed("-p", "xdist", "-d", f"--tx=socket={address}//chdir={project.root}")
        finally:
            worker.kill()
    assert strip_durations(remote_result.document) == single_process_tests


def test_worker_crash_preserves_other_results(project, run_observed):
    project.write_file(
        "test_a.py",
        """
        import os
        def test_before(): os.stat("config.toml")
        def test_crash(): os._exit(1)
        def test_after(): pass
    """,
    )
    result = run_observed("-p", "xdist", "-n", "1")
    assert result.outcomes == {"test_before": "passed", "test_crash": "failed", "test_after": "passed"}
    assert [test["suggested_size"] for test in result.tests.values()] == ["medium", None, "small"]
    assert result.document["complete"] is False


@pytest.mark.parametrize(
    ("arguments", "target"),
    [((), "os.getpid()"), (("-p", "xdist", "-n", "1"), "os.getppid()")],
    ids=["one process", "xdist"],
)
def test_keyboard_interrupt_writes_partial_results(project, run_observed, arguments, target):
    project.write_file("conftest.py", "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)")
    project.write_file(
        "test_a.py",
        f"""
        import os, signal, time
        def test_before(): pass
        def test_during():
            time.sleep(0.5)
            os.kill({target}, signal.SIGINT)
            time.sleep(0.5)
        def test_after(): pass
    """,
    )
    result = run_observed(*arguments)
    assert result.outcomes == {"test_before": "passed", "test_during": "interrupted", "test_after": "not_run"}
    assert (result.exit_code, result.document["complete"]) == (2, False)
    assert "Incomplete" in result.stdout


def test_results_list_other_tests_after_collection_error(project, run_observed):
    project.write_file("test_a.py", "import absent_module")
    project.write_file("test_b.py", "import pytest\n@pytest.mark.large\ndef test_it(): pass")
    result = run_observed()
    assert (result.exit_code, result.outcomes, result.tests["test_it"]["current_size"]) == (
        2,
        {"test_it": "not_run"},
        "large",
    )
    assert result.document["errors"] == [
        {"path": "test_a.py", "message": "ModuleNotFoundError: No module named 'absent_module'"}
    ]


def test_patches_are_undone_after_each_run(project):
    project.write_file("test_a.py", "import os, sqlite3, pytest\n@pytest.mark.small\ndef test_it(): os.listdir()")
    project.write_file(
        "twice.py",
        """
        import os, socket, sqlite3, sys, threading, time, pytest

        def get_identities():
            return [id(x) for x in (os.stat, time.sleep, socket.socket.send, sqlite3.Cursor.execute, *sys.meta_path)]

        before = get_identities()
        codes = [pytest.main([f"--suitelens-enforce={mode}"]) for mode in ("strict", "warn", "strict")]
        assert codes == [1, 0, 1] and get_identities() == before
    """,
    )
    result = project.run_python("twice.py")
    assert result.exit_code == 0, result.stderr


@pytest.mark.parametrize(
    ("expression", "is_reported"), [("small", True), ("medium", False), ("small or medium", False)]
)
def test_enforcement_warns_if_an_overridden_marker_selects_a_test(project, expression, is_reported):
    project.write_file("test_a.py", """
        import pytest
        pytestmark = pytest.mark.small
        @pytest.mark.medium
        def test_a(): pass
    """)  # fmt: skip
    stdout = project.run_pytest("--suitelens-enforce=strict", "-m", expression).stdout
    assert "1 passed" in stdout
    assert ("selected this test by an outer size marker" in stdout) == is_reported
