"""`suitelens size`: run pytest under observation, with its output on stderr and the sizes on stdout."""

import json
import os
import sys
import tempfile
from pathlib import Path

lazy import pytest

from suitelens.cli.arguments import CommandParser
from suitelens.cli.output import write_output
from suitelens.errors import SuitelensError
from suitelens.pytest_process import build_observe_arguments
from suitelens.report.formatting import escape_unprintable
lazy from suitelens.config.pytest_config import load_config

EXAMPLES = ("suitelens size tests/unit", "suitelens size --output-file=sizes.json")
STDOUT_DESCRIPTOR, STDERR_DESCRIPTOR = 1, 2


def run(arguments: list[str]) -> int:
    parser = CommandParser("size", usage="%(prog)s [options] [pytest arguments]", examples=EXAMPLES)
    parser.add_output_options("text", "json", default_exception="there is a FILE")
    parser.add_argument("--no-cache", action="store_true", help="has no effect: sizes are never cached")
    options, pytest_arguments = parser.parse_known_args(arguments)
    if options.output_file and options.output_format != "text":
        return _run_pytest(options.output_file, pytest_arguments)
    with tempfile.TemporaryDirectory(prefix="suitelens-") as directory:
        results_path = os.path.join(directory, "results.json")
        exit_code = _run_pytest(results_path, pytest_arguments)
        if os.path.exists(results_path):
            results_json = Path(results_path).read_bytes()
            content = results_json if options.output_format == "json" else _format_size_changes(results_json)
            write_output(content, options.output_file)
    return exit_code


def _run_pytest(results_path: str, arguments: list[str]) -> int:
    sys.argv[1:] = [*build_observe_arguments(results_path), *arguments]
    saved_descriptor, saved_stream = os.dup(STDOUT_DESCRIPTOR), sys.stdout
    os.dup2(STDERR_DESCRIPTOR, STDOUT_DESCRIPTOR)
    try:
        return int(pytest.main())
    except Exception as error:
        load_config(arguments)  # Raises a specific UsageError if the cause is the configuration.
        message = f"pytest stopped with {type(error).__name__}: {error} (run pytest itself for the traceback)"
        raise error if isinstance(error, OSError) else SuitelensError(message) from None
    finally:
        sys.stdout = saved_stream
        saved_stream.flush()
        os.dup2(saved_descriptor, STDOUT_DESCRIPTOR)
        os.close(saved_descriptor)


def _format_size_changes(results_json: bytes) -> str:
    """Return one line for each test whose size marker is missing or wrong.

    This does not use `read_results`, which imports pydantic. The tests run in this process, and freezegun resolves the
    lazy imports of every loaded module.
    """
    return "".join(
        f"{escape_unprintable(test['nodeid'])}: {test['current_size'] or 'unmarked'} -> {test['suggested_size']} "
        f"({test['reason']})\n"
        for test in json.loads(results_json)["tests"]
        if test["suggested_size"] not in (None, test["current_size"])
    )
