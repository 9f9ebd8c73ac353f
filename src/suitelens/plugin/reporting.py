"""Aggregation of reports and measurements into results, and their output: the results file and the terminal summary."""

import os
import re
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from suitelens.filesystem import find_protection_reason
from suitelens.nodeids import get_nodeid_path
from suitelens.observe.trace_context import PROGRAM_SEARCH, RecordedAccess
from suitelens.plugin.executions import Execution, ExecutionLog, get_line_number, get_worker_id
from suitelens.plugin.items import HAS_RECORDED_SIZE_KEY, get_size_marker
from suitelens.plugin.measurement import PAYLOAD_KEY, MeasurementPayload, MeasurementPlugin
from suitelens.plugin.provenance import ProvenancePlugin
from suitelens.plugin.recorded_ids import get_recorded_id_plugin
from suitelens.plugin.timing_totals import TimingAggregator, round_seconds
from suitelens.pytest_internals import is_pytest_location
from suitelens.redact import mask_values, redact_text
from suitelens.report.summary import RunSummary, summarize_results
from suitelens.report.text import render_size_summary
from suitelens.results.document import (
    CTRL_C_REASON,
    UNFINISHED_OUTCOMES,
    Observation,
    RecordedError,
    RecordedTest,
    Results,
    Shard,
    choose_results_path,
    disable_gc,
    write_results,
)
from suitelens.results.identity import add_identity
from suitelens.sizes import SIZES_BY_NAME, ResourceType, compute_size
from suitelens.suggestion import SuggestionCollector

ABORTED_EXIT_CODES = (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR)


class ReportingPlugin:
    """Builds `Results` from the reports and payloads of this process or of xdist's workers, and outputs them."""

    def __init__(
        self,
        config: pytest.Config,
        measurement: MeasurementPlugin,
        shard: Shard | None,
        provenance: ProvenancePlugin | None,
    ) -> None:
        """`provenance` is None unless the results are written to a file."""
        self._provenance = provenance
        self._recorded_ids = get_recorded_id_plugin(config)
        self._shard = shard
        self._measurement = measurement
        self._log = ExecutionLog()
        self._timing = TimingAggregator(config)
        self._observations: defaultdict[str, dict[Observation, None]] = defaultdict(dict)
        """By worker ID followed by the key of a trace context, which for a test is its node ID."""
        self._exempt_accesses = defaultdict[str, set[tuple[str, str]]](set)
        """By the same keys: the label of each exemption that applied, and the resource type."""
        self._interned_keys: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._errors: dict[RecordedError, None] = {}
        self._skipped_modules: dict[str, None] = {}
        self._deselected_count = 0
        self._incomplete_reasons: dict[str, None] = {}
        self._crashed_modules: dict[str, str] = {}
        """By the ID of each crashed worker, the path of the module that it was running, if known."""
        self._settings = measurement.settings
        self._summary: RunSummary | None = None
        self._error_messages: list[str] = []
        output = config.option.suitelens_output
        self._output_path = os.path.join(config.invocation_params.dir, output) if output else None
        if self._output_path:
            _check_writable(self._output_path)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            self._skipped_modules[report.nodeid or "."] = None
        elif report.failed:
            lines = report.longreprtext.strip().splitlines() or [""]
            exception_lines = [match[1] for line in lines if (match := re.match(r"E {3}(\w.*)", line))]
            message = redact_text(exception_lines[-1] if exception_lines else lines[0])
            self._errors[RecordedError(get_nodeid_path(report.nodeid) or ".", message)] = None

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected_count += len(items)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._log.collected_nodeids = [item.nodeid for item in session.items]

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self._log.collected_nodeids = list(ids)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[object]) -> None:
        self._timing.worker_count = len(specs)

    def pytest_runtest_logstart(self) -> None:
        self._timing.finish_collection()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        worker_id = get_worker_id(report)
        self._log.get_execution(worker_id, report.nodeid).add_report(report, self._recorded_ids)
        if report.when == "teardown":
            self._add_payload(vars(report).pop(PAYLOAD_KEY, None) or self._measurement.flush_payload(), worker_id)
            self._log.finish_execution(worker_id, report.nodeid)
        elif report.when not in ("setup", "call"):  # xdist or pytest-forked reports a crash.
            if worker_id:
                self._crashed_modules[worker_id] = get_nodeid_path(report.nodeid)
            self._log.finish_execution(worker_id, report.nodeid)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error is not None:
            self._crashed_modules.setdefault(node.gateway.id, "")
            self._incomplete_reasons["a pytest-xdist worker crashed"] = None
        if payload := getattr(node, "workeroutput", {}).get(PAYLOAD_KEY):
            self._add_payload(payload, node.gateway.id, is_finished=False)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._incomplete_reasons[f"interrupted: {redact_text(str(excinfo.value)) or CTRL_C_REASON}"] = None

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Generator[None]:
        """Finalize the results after the last fixture teardown, even if that fails, and before the terminal summary."""
        try:
            return (yield)
        finally:
            self._finalize_results(session, exitstatus)

    @disable_gc()
    def _finalize_results(self, session: pytest.Session, exitstatus: int) -> None:
        results = self._build_results(session, exitstatus)
        results.size_targets = self._settings.size_targets
        add_identity(results, str(session.config.rootpath))
        self._summary = summarize_results(results)
        if self._settings.fail_on_targets and (messages := self._summary.missed_targets):
            self._error_messages += [f"fail_on_targets: {message}" for message in messages]
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
        if self._output_path and self._provenance:
            try:
                self._provenance.add_to_results(results)
                if (path := choose_results_path(results, self._output_path)) != self._output_path:
                    self._error_messages.append(f"No test ran, so {self._output_path} is unchanged. See {path}.")
                write_results(results, path)
            except OSError as error:
                self._error_messages.append(f"{self._output_path}: the results cannot be written: {error.strerror}")
                session.exitstatus = pytest.ExitCode.INTERNAL_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._summary and self._summary.results.tests:
            terminalreporter.section("suitelens")
            writer = terminalreporter.config.get_terminal_writer()
            width = writer.fullwidth if writer.hasmarkup else None
            for line in render_size_summary(self._summary, width=width, color=writer.hasmarkup):
                terminalreporter.line(line)
        for message in self._error_messages:
            terminalreporter.line(message, red=True)

    def _build_results(self, session: pytest.Session, exitstatus: int) -> Results:
        self._add_payload(self._measurement.flush_payload(), "", is_finished=False)
        executions = list(self._log.iter_executions())
        unfinished_tests = {nodeid: test for nodeid, test in executions if test.outcome in UNFINISHED_OUTCOMES}
        for item in session.items if unfinished_tests else ():
            if test := unfinished_tests.get(item.nodeid):
                test.size = None if HAS_RECORDED_SIZE_KEY in item.stash else get_size_marker(item).size
                test.line = get_line_number(item.location)
        collector = SuggestionCollector()
        results = Results(
            [self._build_recorded_test(nodeid, execution, collector) for nodeid, execution in executions],
            complete=not (
                exitstatus in ABORTED_EXIT_CODES or unfinished_tests or self._errors or self._incomplete_reasons
            ),
            shard=self._shard,
            errors=list(self._errors),
            incomplete_reasons=list(self._incomplete_reasons),
            skipped_modules=list(self._skipped_modules),
            deselected_count=self._deselected_count,
        )
        results.gate_failures = list(_iter_gate_failures(session, results))
        self._timing.add_totals(results, [execution for _, execution in executions])
        return results

    def _add_payload(self, payload: MeasurementPayload, worker_id: str, *, is_finished: bool = True) -> None:
        measurement_row, observation_rows, timing_payload, invalidity_reason = payload
        if invalidity_reason:
            self._incomplete_reasons[invalidity_reason], observation_rows = None, []
        for key, resource_type, action, target, location, fixture_name, exemption in observation_rows:
            if exemption:
                self._exempt_accesses[worker_id + key].add((exemption, resource_type))
                continue
            access = RecordedAccess(ResourceType(resource_type), action, target, location)
            observation = Observation(access.resource_type, access.details, location, fixture_name, action, target)
            self._observations[worker_id + key][observation] = None
        if not measurement_row:
            self._timing.add_payload(timing_payload, worker_id)
            return
        nodeid, size, duration, shared_duration, keys = measurement_row
        test = self._log.get_execution(worker_id, nodeid)
        has_imports = bool(timing_payload[2])
        recorded_nodeid = self._recorded_ids.get_recorded_nodeid(nodeid) if has_imports else None
        self._timing.add_payload(timing_payload, worker_id, test, recorded_nodeid)
        test.size, test.duration = size, round_seconds(duration)
        test.is_measured = is_finished and not invalidity_reason
        if shared_duration > 1e-6:
            test.shared_duration = round_seconds(test.shared_duration + shared_duration)
        if keys:
            shared_keys = (*test.shared_keys, *[worker_id + key for key in keys])
            test.shared_keys = self._interned_keys.setdefault(shared_keys, shared_keys)
        if not is_finished and test.outcome in ("not_run", "passed", "xpassed"):
            test.outcome = "interrupted"

    def _is_teardown_lost(self, nodeid: str, execution: Execution) -> bool:
        """Return whether the test's worker may have crashed before the teardown of one of its fixtures."""
        if (crashed_module := self._crashed_modules.get(execution.worker_id)) is None:
            return False
        is_in_module = crashed_module in ("", get_nodeid_path(nodeid))
        scopes = ("session", "package", "module", "class") if is_in_module else ("session", "package")
        fixtures = (self._timing.fixtures[index] for index in execution.fixtures)
        return any(fixture.scope in scopes and not is_pytest_location(fixture.location) for fixture in fixtures)

    def _build_recorded_test(self, nodeid: str, execution: Execution, collector: SuggestionCollector) -> RecordedTest:
        observations = self._merge_observations(execution.worker_id + nodeid, execution.shared_keys)
        is_complete = execution.is_measured and not self._is_teardown_lost(nodeid, execution)
        recorded_nodeid = self._recorded_ids.get_recorded_nodeid(nodeid)
        test = RecordedTest(recorded_nodeid, execution.outcome, execution.duration, complete=is_complete)
        if secrets := self._recorded_ids.get_secrets(nodeid):
            observations = tuple(
                replace(entry, details=mask_values(entry.details, secrets), target=mask_values(entry.target, secrets))
                for entry in observations
            )
        if observations:
            test.resources = tuple(sorted({observation.resource_type for observation in observations}))
        test.current_size, test.observations = SIZES_BY_NAME.get(execution.size or ""), observations
        test.shared_duration, test.line, test.message = execution.shared_duration, execution.line, execution.message
        if observations and not all(entry.location for entry in observations):  # The stack had no project frame.
            fixtures = (self._timing.fixtures[index] for index in execution.fixtures)
            locations = {None: f"{test.path}:{test.line or 1}"} | {entry.name: entry.location for entry in fixtures}
            test.observations = tuple(
                replace(entry, location=entry.location or locations.get(entry.fixture) or None)
                for entry in observations
            )
        key = execution.worker_id + nodeid
        if self._exempt_accesses:
            accesses = [*self._exempt_accesses.get(context_key, ()) for context_key in (key, *execution.shared_keys)]
            test.exemptions = tuple(sorted({label for label, resource in accesses if resource not in test.resources}))
        for observation in observations:
            collector.record_observation(key, observation.resource_type, observation.details)
        test.cache_duration = execution.cache_duration
        collector.record_execution_time(key, test.standalone_duration)
        size, reason = collector.suggest_size(key)
        if test.cache_duration and size is not compute_size(test.resources, test.duration)[0]:
            reason += f", including {test.cache_duration:.2f} s to fill the caches that it uses"
        # The size of an incomplete test is a lower bound, which can only prove that its marker is too small.
        if test.complete or (test.current_size and size.rank > test.current_size.rank):
            test.suggested_size, test.reason = size, reason
        return test

    def _merge_observations(self, test_key: str, shared_keys: tuple[str, ...]) -> tuple[Observation, ...]:
        """Return the observations of the test, followed by those of its shared fixtures, sorted by fixture name."""
        observations = self._observations
        if test_key not in observations and observations.keys().isdisjoint(shared_keys):
            return ()
        inherited = [*observations.get(key, ()) for key in shared_keys]
        inherited.sort(key=lambda observation: observation.fixture or "")
        merged = dict.fromkeys([*observations.get(test_key, ()), *inherited])
        has_subprocess = any(observation.resource_type is ResourceType.SUBPROCESS for observation in merged)
        return tuple(entry for entry in merged if not (has_subprocess and entry.action == PROGRAM_SEARCH))


def _iter_gate_failures(session: pytest.Session, results: Results) -> Iterator[str]:
    """Yield the reasons, other than its tests, for which the run fails."""
    coverage = getattr(session.config.pluginmanager.get_plugin("_cov"), "cov_total", None)
    threshold = getattr(session.config.option, "cov_fail_under", None)
    is_failed = session.exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED, *ABORTED_EXIT_CODES)
    if is_failed and coverage is not None and threshold and coverage < threshold:
        yield f"pytest-cov: the total coverage of {coverage:.2f}% is below the required {threshold:g}%"
    elif is_failed and not (results.errors or any(test.failed for test in results.tests)):
        yield f"a plugin or a conftest failed the run with exit code {int(session.exitstatus)}, though no test failed"


def _check_writable(path: str) -> None:
    """Raise a usage error if `path` cannot be written, so that the run fails before the tests rather than after."""
    existing_path = next(filter(os.path.exists, [path, *map(str, Path(path).parents)]), path)
    if os.path.isdir(path):
        reason = "it is a directory"
    elif existing_path != path and not os.path.isdir(existing_path):
        reason = f"{existing_path} is not a directory"
    elif not os.access(existing_path, os.W_OK):
        reason = "permission denied"
    elif not (reason := find_protection_reason(path, "results")):
        return
    raise pytest.UsageError(f"{path}: the results cannot be written: {reason}")
