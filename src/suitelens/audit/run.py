"""Obtain an audit's results, from static collection or from pytest in a child process, whose crash it survives."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import BinaryIO, NamedTuple

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
lazy from rich.table import Column

from suitelens.collection.results import (
    INTERNAL_ERROR,
    INTERRUPTED,
    NO_TESTS,
    OK,
    USAGE_ERROR,
    WHOLE_SUITE,
    CollectedItem,
)
from suitelens.nodeids import strip_parameters
from suitelens.pytest_process import build_observe_arguments, build_pytest_command
from suitelens.redact import number_duplicates, redact_nodeid, redact_text
from suitelens.report.formatting import escape_unprintable
from suitelens.report.summary import summarize_results
from suitelens.results.document import CTRL_C_REASON, RecordedError, RecordedTest, Results
from suitelens.results.identity import format_current_time
lazy from suitelens.audit.sampler import StackSampler
lazy from suitelens.collection.static.engine import StaticEngine
lazy from suitelens.results.reader import read_results

SAMPLE_INTERVAL_SECONDS = 0.01
REDRAW_INTERVAL_SECONDS = 0.1
SIGINT_FORWARD_DELAY_SECONDS = 2
MAX_OUTPUT_LINES = 40
GATE_OUTPUT_PATTERN = re.compile(r"^(?:ERROR|FAIL|FAILED|Error)\b.*", re.MULTILINE)
"""A line of pytest's output in which a plugin says why it fails the run."""


class AuditRun(NamedTuple):
    exit_code: int
    results: Results | None
    """None if pytest produced no usable results. The cause has then been printed to stderr."""
    log_path: str | None = None
    """The file with pytest's output, after a failure."""


def measure_suite(arguments: Sequence[str], rootdir: str, *, show_output: bool, fail_on_targets: bool) -> AuditRun:
    run = _run_observed_pytest(arguments, rootdir, show_output=show_output)
    exit_code, results = run.exit_code, run.results
    if (run.sigint_time or run.interrupt_reason == CTRL_C_REASON) and not run.started_nodeids:
        raise KeyboardInterrupt  # No test has started, so keep the previous report.
    if results is None or (exit_code in (USAGE_ERROR, INTERNAL_ERROR) and not run.started_nodeids):
        print(*_format_crash_output(run), sep="\n", file=sys.stderr)
        # Exit code 0 is an error here too: a test may have called `os._exit(0)`.
        return AuditRun(exit_code if exit_code in (USAGE_ERROR, INTERRUPTED) else INTERNAL_ERROR, None)
    results.hotspots = run.sampler.build_hotspots()
    is_failed = exit_code not in (OK, NO_TESTS)
    if is_failed and not _is_failure_explained(results, fail_on_targets=fail_on_targets):
        results.gate_failures.append(f"pytest {_describe_exit(exit_code)}, though no test failed")
    if results.gate_failures and not run.failed_nodeids:
        results.gate_failures += map(redact_text, GATE_OUTPUT_PATTERN.findall(run.output)[-1:])
    log_path = _save_log(run.output) if is_failed and run.output else None
    return AuditRun(INTERNAL_ERROR if exit_code < 0 else exit_code, results, log_path)


def collect_suite_statically(arguments: Sequence[str], *, use_cache: bool) -> AuditRun:
    """List the tests that `arguments` select, with the sizes of their markers, without executing project code."""
    collection = StaticEngine(arguments, use_cache=use_cache).collect()
    error_paths = {error.path for error in collection.errors}
    undecided = [entry for entry in collection.undecided if entry.path not in error_paths]
    nodeids = _redact_static_nodeids(collection.items)
    tests = [
        RecordedTest(nodeid, "not_run", current_size=item.marked_size, path=item.path, line=item.line)
        for nodeid, item in zip(nodeids, collection.items, strict=True)
    ]
    errors = [RecordedError(error.path, redact_text(error.message)) for error in collection.errors]
    results = Results(tests, False, errors=errors, undecided=list(dict.fromkeys(entry.path for entry in undecided)))
    results.undecided_reasons = [
        redact_text(("" if row.origin == WHOLE_SUITE else f"{row.origin}:{row.line}: ") + row.reason)
        for row in undecided
    ]
    results.deselected_count, results.started_at = collection.deselected_count, format_current_time()
    return AuditRun(collection.exit_code, results)


def _redact_static_nodeids(items: Sequence[CollectedItem]) -> list[str]:
    """Return the ID under which a measured run records each item, which depends on its deselected siblings too."""
    redacted_nodeids = {}
    for item in {strip_parameters(item.nodeid): item for item in items}.values():
        for case in item.definition.cases:
            nodeid = item._replace(case=case).nodeid
            redacted_nodeids[nodeid] = redact_nodeid(nodeid, case.secrets)
    unique_nodeids = number_duplicates(redacted_nodeids)
    return [unique_nodeids.get(item.nodeid) or redact_nodeid(item.nodeid) for item in items]


def _format_crash_output(run: ObservedRun) -> Iterator[str]:
    """Yield the last lines of pytest's output, which usually name the cause, followed by an error message."""
    lines = run.output.strip().splitlines()
    if len(lines) > MAX_OUTPUT_LINES:
        yield f"(all of pytest's output is in {_save_log(run.output)})"
    yield from lines[-MAX_OUTPUT_LINES:]
    if run.exit_code == USAGE_ERROR:
        yield "suitelens: error: pytest did not start the tests, for the reason above"
    else:
        nodeid = next(iter(run.nodeids_by_pid.values()), None)
        context = f" while running {escape_unprintable(nodeid)}" if nodeid else ""
        yield f"suitelens: error: pytest {_describe_exit(run.exit_code)}{context}, and wrote no results"


def _is_failure_explained(results: Results, *, fail_on_targets: bool) -> bool:
    """The plugin misses an exit code that is set after it has written the results, as by a hook wrapper."""
    if (
        results.gate_failures
        or results.errors
        or results.incomplete_reasons
        or any(test.failed for test in results.tests)
    ):
        return True
    return fail_on_targets and bool(summarize_results(results).missed_targets)


def _describe_exit(exit_code: int) -> str:
    return f"was killed ({signal.strsignal(-exit_code)})" if exit_code < 0 else f"exited with code {exit_code}"


def _save_log(output: str) -> str:
    """Write `output` to a temporary file: CI jobs upload the output directory, and a traceback may contain secrets."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="suitelens-", suffix=".log", delete=False) as log:
        log.write(output)
    return log.name


class ObservedRun:
    """The state of a pytest run, updated from the file that ProgressPlugin writes."""

    def __init__(self, file: BinaryIO, sampler: StackSampler) -> None:
        self._file = file
        self._partial_line = b""
        self.collected_count: int | None = None
        self.started_nodeids: dict[str, None] = {}
        self.failed_nodeids: set[str] = set()
        self.nodeids_by_pid: dict[int, str] = {}
        self.sampler = sampler
        self.interrupt_reason: str | None = None
        self.sigint_time: float | None = None
        """When this process received SIGINT, by `time.monotonic`. `interrupt_reason` is what pytest reported."""
        self.exit_code = 0
        """Negative if a signal terminated the process."""
        self.results: Results | None = None
        self.output = ""

    @property
    def current_nodeid(self) -> str:
        return next(reversed(self.started_nodeids), "")

    def read_new_events(self) -> None:
        *lines, self._partial_line = (self._partial_line + self._file.read()).split(b"\n")
        for line in lines:
            match json.loads(line):
                case ["started", nodeid]:
                    self.started_nodeids[nodeid] = None
                case ["running", pid, nodeid]:
                    self.nodeids_by_pid[pid] = nodeid
                case ["failed", nodeid]:
                    self.failed_nodeids.add(nodeid)
                case ["collected", count]:
                    self.collected_count = count
                case ["worker"]:
                    self.sampler.worker_count += 1
                case ["attach", pid]:
                    self.sampler.attach_process(pid)
                case ["detach", pid]:
                    self.sampler.detach_process(pid)
                case ["interrupted", reason]:
                    self.interrupt_reason = reason or CTRL_C_REASON


def _run_observed_pytest(arguments: Sequence[str], rootdir: str, *, show_output: bool) -> ObservedRun:
    """Run pytest with `arguments`. Its output goes to stderr if `show_output`, and is otherwise captured."""
    with (
        tempfile.TemporaryDirectory(prefix="suitelens-") as directory,
        open(os.path.join(directory, "events"), "w+b") as events_file,
        open(os.path.join(directory, "output"), "w+", encoding="utf-8", errors="replace") as output_file,
        _create_progress_bar() if sys.stderr.isatty() and not show_output else nullcontext() as progress_bar,
    ):
        results_path = os.path.join(directory, "results.json")
        plugin_arguments = ["-p", "suitelens.audit.progress_plugin", f"--suitelens-events={events_file.name}"]
        run = ObservedRun(events_file, StackSampler(rootdir))
        process = subprocess.Popen(
            build_pytest_command([*build_observe_arguments(results_path), *plugin_arguments, *arguments]),
            stdin=None if show_output else subprocess.DEVNULL,  # A prompt in captured output would block forever.
            stdout=sys.stderr if show_output else output_file,
            stderr=subprocess.STDOUT,
        )
        try:
            with _handle_signals(process, run):
                _wait_for_exit(process, run, progress_bar)
        finally:
            process.kill()
            process.wait()
        run.read_new_events()
        output_file.seek(0)
        run.results = read_results(results_path) if os.path.exists(results_path) else None
        run.exit_code, run.output = process.returncode, output_file.read()
        return run


@contextmanager
def _handle_signals(process: subprocess.Popen[bytes], run: ObservedRun) -> Iterator[None]:
    """Forward SIGTERM to `process`. Only record the first SIGINT, so that pytest can write its results.

    A KeyboardInterrupt could be raised anywhere, such as between reading a batch of events and applying it.
    """

    def record_sigint(*_: object) -> None:
        if run.sigint_time:
            raise KeyboardInterrupt
        run.sigint_time = time.monotonic()

    previous_handlers = {signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: process.terminate())}
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        previous_handlers[signal.SIGINT] = signal.signal(signal.SIGINT, record_sigint)
    try:
        yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def _wait_for_exit(process: subprocess.Popen[bytes], run: ObservedRun, progress_bar: Progress | None) -> None:
    can_forward_sigint, redraw_time = os.name == "posix", 0.0
    while process.poll() is None:
        time.sleep(SAMPLE_INTERVAL_SECONDS)
        run.read_new_events()
        # A terminal sends SIGINT to pytest too, but `kill -INT` does not. Forward it only if pytest has not reported
        # an interrupt after a delay, because a second SIGINT would abort its teardown.
        is_overdue = run.sigint_time and time.monotonic() > run.sigint_time + SIGINT_FORWARD_DELAY_SECONDS
        if can_forward_sigint and is_overdue and not run.interrupt_reason:
            can_forward_sigint = False
            process.send_signal(signal.SIGINT)
        run.sampler.sample_processes(run.nodeids_by_pid)
        if progress_bar and time.monotonic() > redraw_time:
            redraw_time = time.monotonic() + REDRAW_INTERVAL_SECONDS
            _update_progress_bar(progress_bar, run)


def _create_progress_bar() -> Progress:
    nodeid_column = Column(ratio=1, no_wrap=True, overflow="ellipsis")
    columns = BarColumn(bar_width=24), TimeElapsedColumn(), TextColumn("{task.description}")
    nodeid_text = TextColumn("{task.fields[nodeid]}", style="dim", markup=False, table_column=nodeid_column)
    bar = Progress(*columns, nodeid_text, console=Console(stderr=True), auto_refresh=False, transient=True, expand=True)
    bar.add_task("collecting", total=None, nodeid="")
    return bar


def _update_progress_bar(bar: Progress, run: ObservedRun) -> None:
    if (total := run.collected_count) is not None:
        count, nodeid = max(len(run.started_nodeids) - 1, 0), escape_unprintable(run.current_nodeid)
        text = f"{count:,}/{total:,}" + (f" [red]{len(run.failed_nodeids):,} failed" if run.failed_nodeids else "")
        bar.update(bar.task_ids[0], total=total, completed=count, description=text, nodeid=nodeid)
    bar.refresh()
