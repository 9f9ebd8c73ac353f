"""Add up the timing payloads of this process, or of xdist's workers."""

from collections import Counter
from collections.abc import Sequence

import pytest

from suitelens.observe.trace_context import FixtureDefinition
from suitelens.originals import OriginalFunctions
from suitelens.plugin.executions import Execution
from suitelens.plugin.measurement import START_TIME_KEY
from suitelens.plugin.timing import TimingPayload
from suitelens.results.document import RecordedFixture, RecordedImport, Results, RunTiming
from suitelens.results.identity import format_current_time
from suitelens.results.timing import add_fixture_shares, merge_imports


def round_seconds(seconds: float) -> float:
    """Round to microseconds. `round(seconds, 6)` converts to decimal digits, and takes five times as long."""
    return (seconds * 1e6 + 0.5) // 1 / 1e6


class TimingAggregator:
    def __init__(self, config: pytest.Config) -> None:
        self.worker_count = 1
        self.fixtures: list[RecordedFixture] = []
        self._fixture_indexes: dict[FixtureDefinition, int] = {}
        self._imports: dict[tuple[str, str, str, str | None], RecordedImport] = {}
        self._user_counts = Counter[str]()
        self._call_duration = self._call_cpu_duration = 0.0
        self._start_time = config.stash[START_TIME_KEY]
        self._started_at = format_current_time()
        self._collection_duration: float | None = None

    def finish_collection(self) -> None:
        if self._collection_duration is None:
            self._collection_duration = self._get_elapsed_seconds()

    def add_payload(
        self, payload: TimingPayload, worker_id: str, execution: Execution | None = None, nodeid: str | None = None
    ) -> None:
        timing, fixture_rows, import_rows = payload
        for definition, duration, setup_count, is_used in fixture_rows:
            if (index := self._fixture_indexes.setdefault(definition, len(self.fixtures))) == len(self.fixtures):
                self.fixtures.append(RecordedFixture(*definition))
            self.fixtures[index].duration += duration
            self.fixtures[index].setups += setup_count
            if execution and is_used:
                execution.fixtures[index] = round_seconds(duration)
        for module, location, duration, is_in_test, is_deferrable in import_rows:
            # With pytest-forked, each child process repeats the imports that its parent has not flushed.
            entry = RecordedImport(
                module, location, duration, nodeid if is_in_test else None, 0 if is_deferrable else None
            )
            self._imports[worker_id, module, location, entry.test] = entry
        if timing and execution:
            _, _, cache_duration, call_duration, call_cpu_duration, modules = execution.timing = timing
            execution.cache_duration = cache_duration and round_seconds(cache_duration)
            self._call_duration += call_duration
            self._call_cpu_duration += min(call_cpu_duration, call_duration)
            if modules:
                self._user_counts.update(modules)

    def add_totals(self, results: Results, executions: Sequence[Execution]) -> None:
        """Add the timings to `results`, whose tests correspond to `executions`."""
        for test, execution in zip(results.tests, executions, strict=True):
            test.fixtures = execution.fixtures
            for index in test.fixtures:
                self.fixtures[index].tests += 1
            if execution.timing:
                cpu_duration, import_duration, _, call_duration, call_cpu_duration, _ = execution.timing
                # Several threads can compute for longer than the wall time.
                test.cpu_duration = round_seconds(min(max(cpu_duration, 0.0), test.duration))
                test.call_cpu_duration = round_seconds(min(call_cpu_duration, call_duration))
                test.import_duration, test.call_duration = round_seconds(import_duration), round_seconds(call_duration)
        for fixture in self.fixtures:
            fixture.duration = round_seconds(fixture.duration)
        add_fixture_shares(results.tests, self.fixtures)
        results.fixtures, results.imports = self.fixtures, merge_imports(self._imports.values())
        for entry in results.imports:
            entry.users = None if entry.users is None else self._user_counts[entry.module]
        self.finish_collection()
        results.started_at, results.collection_duration = self._started_at, self._collection_duration
        call_durations = round_seconds(self._call_duration), round_seconds(self._call_cpu_duration)
        durations = self._get_elapsed_seconds(), self._collection_duration or 0.0, *call_durations
        results.runs = [RunTiming(*durations, self.worker_count)]

    def _get_elapsed_seconds(self) -> float:
        return round_seconds(OriginalFunctions.perf_counter() - self._start_time)
