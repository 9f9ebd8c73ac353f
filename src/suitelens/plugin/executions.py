"""Fold pytest's reports into one record for each execution of a test, so that no failure is lost."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pytest

from suitelens.plugin.recorded_ids import RecordedIdPlugin
from suitelens.plugin.timing import TestTiming
from suitelens.results.document import FAILED_OUTCOMES


@dataclass(slots=True)
class Execution:
    """The data of a test so far. Its observations are final only after the teardown of all its shared fixtures."""

    worker_id: str = ""
    outcome: str = "not_run"
    message: str | None = None
    is_retried: bool = False
    """Whether a plugin has discarded the latest attempt, and will start another."""
    line: int | None = None
    size: str | None = None
    is_measured: bool = False
    duration: float = 0.0
    cache_duration: float = 0.0
    shared_duration: float = 0.0
    shared_keys: tuple[str, ...] = ()
    timing: TestTiming | None = None
    fixtures: dict[int, float] = field(default_factory=dict)

    def add_report(self, report: pytest.TestReport, recorded_ids: RecordedIdPlugin) -> None:
        outcome: str = report.outcome
        if report.when == "setup":
            self.line = get_line_number(report.location)
        elif outcome == "passed" and report.when == "teardown":
            return
        if outcome not in ("passed", "failed", "skipped"):  # Such as "rerun" or "retried".
            self.outcome, self.message, self.is_retried = "interrupted", None, True
        elif self.outcome in FAILED_OUTCOMES:
            return
        elif outcome == "failed":
            self.outcome = "error" if report.when in ("setup", "teardown") else "failed"
            self.message = recorded_ids.redact_message(report.nodeid, _get_failure_message(report))
            self.is_retried = False
        elif report.when != "teardown" and "context" not in vars(report):  # Subtests have `context`.
            if "wasxfail" in vars(report):
                outcome = "xfailed" if outcome == "skipped" else "xpassed"
            is_before_call = report.when == "setup" and outcome == "passed"
            self.outcome, self.is_retried = "interrupted" if is_before_call else outcome, False


class ExecutionLog:
    """A node ID has several executions if two items share it, or if every worker runs it, as with `--dist each`."""

    def __init__(self) -> None:
        self.collected_nodeids: list[str] = []
        self._running: dict[tuple[str, str], Execution] = {}
        self._finished = defaultdict[str, list[Execution]](list)

    def get_execution(self, worker_id: str, nodeid: str) -> Execution:
        """Return the execution that is in progress, starting one if necessary."""
        if (execution := self._running.get((worker_id, nodeid))) is None:
            execution = self._running[worker_id, nodeid] = Execution(worker_id)
        return execution

    def finish_execution(self, worker_id: str, nodeid: str) -> None:
        if not self._running[worker_id, nodeid].is_retried:
            self._finished[nodeid].append(self._running.pop((worker_id, nodeid)))

    def iter_executions(self) -> Iterator[tuple[str, Execution]]:
        """Yield one execution for each collected item, in collection order. Of too many, keep the worst."""
        for (_, nodeid), execution in self._running.items():
            if not (execution.is_retried and nodeid in self._finished):
                self._finished[nodeid].append(execution)
        self._running.clear()
        counts = Counter(self.collected_nodeids)
        for nodeid, executions in self._finished.items():
            if len(executions) > (item_count := counts[nodeid] or 1):
                executions[:] = sorted(executions, key=_get_severity, reverse=True)[:item_count]
        uncollected_nodeids: Iterable[str] = (nodeid for nodeid in self._finished if nodeid not in counts)
        for nodeid in [*self.collected_nodeids, *uncollected_nodeids]:
            executions = self._finished[nodeid]
            yield nodeid, executions.pop(0) if executions else Execution()


def get_worker_id(report: pytest.TestReport) -> str:
    """Return the ID of the xdist worker, or an empty string. The report of a crash has only the worker's node."""
    attributes: dict[str, Any] = vars(report)
    return attributes.get("worker_id") or (attributes["node"].gateway.id if "node" in attributes else "")


def get_line_number(location: tuple[str, int | None, str]) -> int | None:
    line_index = location[1]
    return line_index + 1 if line_index is not None and line_index >= 0 else None


def _get_severity(execution: Execution) -> tuple[bool, bool, bool, float]:
    outcome = execution.outcome
    return outcome in FAILED_OUTCOMES, outcome == "interrupted", outcome == "passed", execution.duration


def _get_failure_message(report: pytest.TestReport) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    message = crash.message if crash else getattr(report.longrepr, "errorstring", str(report.longrepr))
    return str(message).strip()
