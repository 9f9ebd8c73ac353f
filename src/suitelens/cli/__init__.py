"""The `suitelens` entry point. It imports only the requested command, so that a cache hit takes milliseconds."""

import os
import sys
lazy from importlib.metadata import version

from suitelens.errors import SuitelensError, UsageError

COMMANDS = frozendict(
    audit="Collect, check and size the suite in one run, then write a report",
    collect="List the tests, exactly as pytest would",
    check="Find tests that are redundant, never run or cannot fail",
    parametrize="Merge tests that differ only in literals",
    size="Run the suite under observation and suggest sizes",
    mark="Add size markers from a results file",
    report="Merge results files and render them",
    explain="Show all that the results say about one test, fixture, file or line",
    rule="List the rules, or explain one",
)
"""Each name is a module of this package, with a function `run(arguments)` that returns the exit code."""

COMMANDS_WITH_PYTEST_EXIT_CODES = frozenset({"audit", "collect", "size"})
ERROR, PYTEST_INTERNAL_ERROR, PYTEST_USAGE_ERROR, BROKEN_PIPE = 2, 3, 4, 141
INTERRUPTED = 2  # pytest's exit code for Ctrl-C, which equals the other commands' ERROR.


def main(argv: list[str] | None = None) -> int:
    command, *arguments = (sys.argv[1:] if argv is None else argv) or [""]
    uses_pytest_exit_codes = command in COMMANDS_WITH_PYTEST_EXIT_CODES
    internal_error_code = PYTEST_INTERNAL_ERROR if uses_pytest_exit_codes else ERROR
    _open_closed_streams()
    try:
        exit_code = _run_command(command, arguments)
        sys.stdout.flush()
        sys.stderr.flush()
    except BrokenPipeError:
        exit_code, message = BROKEN_PIPE, ""
    except KeyboardInterrupt:
        exit_code, message = INTERRUPTED, "interrupted"
    except SuitelensError as error:
        exit_code, message = PYTEST_USAGE_ERROR if uses_pytest_exit_codes else ERROR, f"error: {error}"
    except OSError as error:
        exit_code, message = internal_error_code, f"error: {_describe_os_error(error)}"
    except MemoryError:
        exit_code, message = internal_error_code, "error: out of memory"
    else:
        return exit_code
    _report_failure(message)
    return exit_code


def _run_command(command: str, arguments: list[str]) -> int:
    if command in COMMANDS:
        os.getcwd()  # Raises if the current directory was deleted. In `size`, pytest would not name that cause.
        exit_code: int = __import__(f"suitelens.cli.{command}", fromlist=["run"]).run(arguments)
        return exit_code
    if command in ("-V", "--version"):
        print("suitelens", version("suitelens"))
        return 0
    if command in ("", "-h", "--help", "help"):
        print(_format_usage(), file=sys.stdout if command else sys.stderr)
        return 0 if command else ERROR
    raise UsageError(f"unknown command {command!r}: choose from {', '.join(COMMANDS)}")


def _format_usage() -> str:
    commands = "\n".join(f"  {name:13}{summary}" for name, summary in COMMANDS.items())
    return (
        "usage: suitelens COMMAND [options]\n\n"
        "Find out why a pytest suite is slow, and run only the tests that you need.\n\n"
        f"commands:\n{commands}\n\n"
        "example:\n  suitelens audit tests\n\n"
        "Run `suitelens COMMAND --help` for a command's options."
    )


def _open_closed_streams() -> None:
    """Open /dev/null for each closed standard stream (`>&-`). Otherwise the next file would get its descriptor."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            _redirect_to_devnull(descriptor)
            setattr(sys, name, open(descriptor, "w" if descriptor else "r", encoding="utf-8"))  # noqa: SIM115


def _describe_os_error(error: OSError) -> str:
    try:
        os.getcwd()
    except FileNotFoundError:
        return "the current directory no longer exists"
    return f"{error.filename or 'cannot write the output'}: {error.strerror or error}"


def _report_failure(message: str) -> None:
    """Flush stdout, and print `message`, if any, to stderr.

    An unwritable stream is redirected to /dev/null. Otherwise Python's flush at exit would fail with a traceback.
    """
    for stream, text in ((sys.stdout, ""), (sys.stderr, message and f"suitelens: {message}\n")):
        try:
            print(text, end="", file=stream, flush=True)
        except OSError:
            _redirect_to_devnull(stream.fileno())


def _redirect_to_devnull(descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    os.set_inheritable(descriptor, True)
