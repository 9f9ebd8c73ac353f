"""The parent's side of the pytest process: starting it, and waiting for its response."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
lazy import json

from suitelens.errors import UsageError
from suitelens.pytest_process import build_python_command
lazy from suitelens.collection.results import INTERNAL_ERROR, NO_TESTS, OK, USAGE_ERROR
lazy from suitelens.collection.runtime.protocol import CollectorReport, decode_report
lazy from suitelens.filesystem import write_output_file
lazy from suitelens.inputs import RecordedDependencies

CHILD_CODE = """
from suitelens.parallel import raise_gc_threshold; raise_gc_threshold()
from suitelens.collection.runtime.main import main; main(*sys.argv[1:])
"""
TOO_MANY_WARNINGS = 6  # The exit code since pytest 9.1.
PROBE_SIZE_BYTES = 1_000_000
POLL_INTERVAL_SECONDS = 0.005


class CollectorProcess:
    """A running `pytest --collect-only`. Create it with `start_collector`."""

    def __init__(self, process: subprocess.Popen[bytes], directory: str, cwd: str) -> None:
        self._process = process
        self._directory = directory
        self._cwd = cwd

    def wait_for_response(
        self, on_source_loaded: Callable[[str], object]
    ) -> tuple[RecordedDependencies | None, CollectorReport, list[bytes]]:
        """Return the dependencies, the report and the encoded file results. Raise UsageError if pytest does.

        Meanwhile, call `on_source_loaded` with each project module that pytest imports.
        """
        response_path, pending_data = os.path.join(self._directory, "response"), b""
        with open(os.path.join(self._directory, "sources"), "rb", buffering=0) as sources_file:
            while self._process.poll() is None and not os.path.exists(response_path):
                *paths, pending_data = (pending_data + sources_file.readall()).split(b"\0")
                for path in paths:
                    on_source_loaded(os.fsdecode(path))
                if not paths:
                    with suppress(subprocess.TimeoutExpired):
                        self._process.wait(POLL_INTERVAL_SECONDS)
        with open(os.path.join(self._directory, "stderr"), errors="replace") as file:
            stderr_text = file.read().strip()
        if not os.path.exists(response_path):
            # If the disk is full, pytest could not even report that. This raises the same error here.
            write_output_file(os.path.join(self._directory, "probe"), bytes(PROBE_SIZE_BYTES))
            status = self._process.returncode
            failure = ("", f"pytest ended abruptly, with exit status {status}\n{stderr_text}".strip())
            exit_code = status if status > OK else INTERNAL_ERROR
            return None, CollectorReport(self._cwd, exit_code, [failure], [], [], [], False, {}, []), []
        with open(response_path, "rb") as file:
            dependencies_line, report_line, *file_lines = file.read().splitlines()
        fields, report = json.loads(dependencies_line), decode_report(report_line)
        if report.exit_code not in (OK, NO_TESTS) and not report.failures:
            report = report._replace(failures=[("", _extract_failure(report.exit_code, stderr_text))])
        return (
            fields and RecordedDependencies(*fields),
            report._replace(rootdir=report.rootdir or self._cwd),
            file_lines,
        )


@contextmanager
def start_collector(arguments: Sequence[str], cwd: str, *, records_dependencies: bool) -> Iterator[CollectorProcess]:
    """Start pytest. Leaving the context waits for it to exit, or kills it if there is an exception."""
    with tempfile.TemporaryDirectory(prefix="suitelens-", ignore_cleanup_errors=True) as directory:
        response_path, sources_path, stderr_path = (
            os.path.join(directory, name) for name in ("response", "sources", "stderr")
        )
        child_arguments = [response_path, sources_path if records_dependencies else "", *arguments]
        command = build_python_command(CHILD_CODE, child_arguments)
        # stderr is a file because a server that a conftest leaves running would keep a pipe open.
        with (
            open(sources_path, "xb"),
            open(stderr_path, "xb") as stderr,
            subprocess.Popen(
                command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=stderr
            ) as process,
        ):
            try:
                yield CollectorProcess(process, directory, cwd)
            except BaseException:
                process.kill()
                raise


def _extract_failure(exit_code: int, stderr_text: str) -> str:
    """Return an error that pytest reports only on stderr, such as a conftest that fails to import."""
    _, is_usage_error, cause = f"\n{stderr_text}".partition("\nERROR: ")
    if exit_code == USAGE_ERROR and is_usage_error:
        raise UsageError(cause.partition("error: ")[2] if cause.startswith("usage: ") else cause)
    if exit_code == TOO_MANY_WARNINGS:
        return "collection gave more warnings than max_warnings allows"
    return stderr_text or f"pytest stopped with exit code {exit_code}"
