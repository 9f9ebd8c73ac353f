"""Failures of the standard streams, the disk or the working directory cause no traceback."""

import os
import re
import subprocess

import pytest

COMMANDS = [
    *("audit", "audit --static", "collect", "check", "parametrize", "size -qq"),
    *("mark sizes.json", "report sizes.json", "rule", "check --help", "--help"),
]
parametrize_commands = pytest.mark.parametrize("command", COMMANDS)
requires_dev_full = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")


def get_failure_exit_code(command):
    return 3 if command.startswith(("audit", "collect", "size")) else 2


@parametrize_commands
def test_closed_pipe_exits_with_141_without_error(run_cli, command):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    with open(write_fd, "wb") as pipe:
        result = run_cli(command, stdout=pipe)
    assert (result.exit_code, "Error" in result.stderr) == (141, False)


@requires_dev_full
@parametrize_commands
def test_stdout_write_error_is_reported(run_cli, command):
    with open("/dev/full", "wb") as full_device:
        result = run_cli(command, stdout=full_device)
    assert result.exit_code == get_failure_exit_code(command)
    assert result.stderr.endswith("suitelens: error: cannot write the output: No space left on device\n")


@requires_dev_full
@pytest.mark.parametrize("command", ["collect", "check", "parametrize", "size", "report missing.json"])
def test_stderr_write_error_sets_exit_code(run_cli, command):
    with open("/dev/full", "wb") as full_device:
        assert run_cli(command, stderr=full_device).exit_code == get_failure_exit_code(command)


@pytest.mark.parametrize("command", [command for command in COMMANDS if "--help" not in command])
def test_failed_write_keeps_old_output_file(sample_project, run_cli, command):
    sample_project.write_file("out/old.txt", "old")
    limit_file_size = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2, 2))"
    result = run_cli(
        f"{command} --output-file=out/old.txt", setup_code=limit_file_size, env={"PYTHONDONTWRITEBYTECODE": "1"}
    )
    assert result.exit_code >= 2
    assert "Traceback" not in result.stderr
    assert re.search("File too large|No usable temporary directory", result.stderr)
    assert (os.listdir(sample_project.root / "out"), sample_project.read_file("out/old.txt")) == (["old.txt"], "old")


@pytest.mark.parametrize(("command", "exit_code"), [("audit", 0), ("check", 1), ("size", 0)])
def test_closed_standard_streams_do_not_change_exit_code(run_cli, command, exit_code):
    assert (
        run_cli(command, setup_code="os.closerange(0, 3); sys.stdin = sys.stdout = sys.stderr = None").exit_code
        == exit_code
    )


@pytest.mark.parametrize("command", [command for command in COMMANDS if command != "--help"])
def test_deleted_working_directory_is_reported(sample_project, run_cli, command):
    (sample_project.root / "deleted").mkdir()
    result = run_cli(command, cwd=sample_project.root / "deleted", setup_code="os.rmdir(os.getcwd())")
    assert (result.exit_code, result.stderr) == (
        get_failure_exit_code(command),
        "suitelens: error: the current directory no longer exists\n",
    )


def test_deleted_working_directory_is_reported_by_python_m(sample_project):
    (sample_project.root / "deleted").mkdir()
    program = (
        "import os, sys; os.rmdir(os.getcwd()); os.execv(sys.executable, [sys.executable, '-m', 'suitelens', 'check'])"
    )
    assert (
        sample_project.run_python("-c", program, cwd="deleted").stderr
        == "suitelens: error: the current directory no longer exists\n"
    )


@pytest.mark.parametrize("command", [command for command in COMMANDS if not command.endswith(("help", "rule"))])
def test_sigint_exits_with_2(sample_project, run_cli, command):
    sample_project.env["PYTHONDONTWRITEBYTECODE"] = "1"
    interrupt_on_open = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
pending = [signal.SIGINT]
def send_sigint(event, arguments):
    if pending and event == "open" and str(arguments[0]).endswith(("test_good.py", "sizes.json")):
        signal.raise_signal(pending.pop())
sys.addaudithook(send_sigint)"""
    result = run_cli(command, setup_code=interrupt_on_open)
    assert (result.exit_code, result.stdout) == (2, "")
    assert (
        "KeyboardInterrupt" in result.stderr
        if command.startswith("size")
        else result.stderr == "suitelens: interrupted\n"
    )


@pytest.mark.parametrize(
    ("command", "exit_code"), [("collect", 0), ("check", 1), ("audit --static --output-dir=../out", 0)]
)
def test_read_only_checkout_does_not_change_exit_code(sample_project, run_cli, command, exit_code):
    sample_project.root.chmod(0o555)
    assert run_cli(command).exit_code == exit_code


def test_dev_stdout_redirected_to_file_is_appended_to(sample_project, run_cli):
    with sample_project.write_file("log.txt", "earlier\n").open("ab") as log:
        run_cli("collect --output-file=/dev/stdout", stdout=log, stderr=subprocess.DEVNULL)
    assert sample_project.read_file("log.txt").splitlines() == ["earlier", *sample_project.collect_pytest_node_ids()]
