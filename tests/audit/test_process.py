"""Signal handling and the progress bar of an audit."""

import os
import signal
import subprocess
import sys
import time

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs pseudo-terminals and signals")

BLOCKING_SUITE = """
import os, pathlib, time, pytest

@pytest.fixture(scope="session")
def server():
    yield
    time.sleep(0.3)
    pathlib.Path("torn_down").touch()

def test_first(): ...

@pytest.mark.parametrize("text", ["[red]x"])
def test_blocks(server, text):
    pathlib.Path("pid.tmp").write_text(str(os.getpid()))
    os.rename("pid.tmp", "pid")
    time.sleep(60)

def test_last(): ...
"""


@pytest.fixture
def start_audit(project):
    """A function that starts an audit and returns its process once the second test is blocked."""
    project.write_file("test_a.py", BLOCKING_SUITE)
    processes = []

    def start_audit(output=subprocess.PIPE):
        process = subprocess.Popen(
            [sys.executable, "-m", "suitelens", "audit"],
            cwd=project.root,
            env=project.env | {"TERM": "xterm", "COLUMNS": "100"},
            stdout=output,
            stderr=output,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits SIG_IGN.
        )
        processes.append(process)
        while not (project.root / "pid").exists():
            assert process.poll() is None
            time.sleep(0.05)
        return process

    yield start_audit
    for process in processes:
        process.terminate()
        process.communicate()


@pytest.mark.parametrize("kill_function", ["killpg", "kill"], ids=["process group", "audit process only"])
def test_sigint_runs_teardown_and_reports_partial_results(project, start_audit, load_results, kill_function):
    process = start_audit()
    getattr(os, kill_function)(process.pid, signal.SIGINT)
    stdout, stderr = process.communicate(timeout=50)
    assert (process.returncode, stderr) == (2, "")
    assert "interrupted: Ctrl-C" in stdout
    assert (project.root / "torn_down").exists()
    assert [test["outcome"] for test in load_results()["tests"]] == ["passed", "interrupted", "not_run"]
    assert not load_results()["complete"]


def test_sigint_while_events_are_applied_loses_none(project):
    project.write_file("test_a.py", BLOCKING_SUITE)
    project.write_file("run_audit.py", """
        import os, signal, sys, time
        from suitelens.audit.run import ObservedRun
        from suitelens.audit.sampler import StackSampler
        from suitelens.cli import main

        def read_events_in_one_batch(run, read_events=ObservedRun.read_new_events):
            while not os.path.exists("pid"): time.sleep(0.05)
            read_events(run)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        ObservedRun.read_new_events = read_events_in_one_batch
        StackSampler.attach_process = lambda *_: os.killpg(os.getpid(), signal.SIGINT)  # The first event of the batch.
        sys.exit(main(["audit"]))
    """)  # fmt: skip
    result = subprocess.run(
        [sys.executable, "run_audit.py"],
        cwd=project.root,
        env=project.env,
        capture_output=True,
        text=True,
        timeout=50,
        start_new_session=True,
    )
    assert (result.returncode, result.stderr) == (2, "")
    assert "interrupted: Ctrl-C" in result.stdout


def test_sigint_before_first_test_keeps_previous_report(project):
    project.write_file("suitelens-report/results.json", "the last run")
    project.write_file("test_a.py", "raise KeyboardInterrupt")
    result = project.run_suitelens("audit")
    assert (result.exit_code, result.stderr) == (2, "suitelens: interrupted\n")
    assert project.read_file("suitelens-report/results.json") == "the last run"


def test_sigterm_terminates_pytest(project, start_audit):
    process = start_audit()
    process.terminate()
    assert process.wait(timeout=50) != 0
    with pytest.raises(ProcessLookupError):
        os.kill(int(project.read_file("pid")), 0)


def test_progress_bar_shows_running_test_on_terminal(start_audit):
    master_descriptor, slave_descriptor = os.openpty()
    process = start_audit(slave_descriptor)
    os.close(slave_descriptor)
    output = b""
    while b"test_a.py::test_blocks[[red]x]" not in output:
        output += os.read(master_descriptor, 4096)
    assert b"1/3" in output
    process.terminate()
    os.close(master_descriptor)
