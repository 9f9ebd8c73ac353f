"""Compare two runs of a suite, and describe the changes in text that all report formats share."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from suitelens.nodeids import strip_parameters
from suitelens.redact import is_redacted, match_redacted_nodeid, number_duplicates, redact_nodeid
from suitelens.report.formatting import format_count, format_duration, join_words
from suitelens.report.summary import describe_run
from suitelens.results.document import Observation, RecordedTest, Results
from suitelens.results.merge import get_record_precedence
from suitelens.sizes import ResourceType, TestSize, is_size_within_tolerance

NOISE_SECONDS = 0.1
"""A smaller difference is never a change, whatever its percentage."""
NOISE_PERCENTAGE = 50
"""The same for one test or fixture, whose time varies more than a total does."""
INCOMPLETE_RUN_NOTE = "One run is incomplete: a test may count as added or removed only because it was not reached."


@dataclass(frozen=True)
class SizeChange:
    nodeid: str
    old_size: TestSize
    new_size: TestSize
    reason: str | None

    def __str__(self) -> str:
        return f"{self.old_size} to {self.new_size}" + (f": {self.reason}" if self.reason else "")


@dataclass(frozen=True)
class ResourceChange:
    nodeid: str
    resources: tuple[ResourceType, ...]
    """The resource types that only the new run used."""
    observation: Observation | None

    def __str__(self) -> str:
        location = f" at {self.observation.location}" if self.observation and self.observation.location else ""
        return join_words(self.resources) + (f": {self.observation.details}{location}" if self.observation else "")


@dataclass(frozen=True)
class TimeChange:
    name: str
    """A node ID, or a fixture's name and path."""
    old_duration: float
    new_duration: float

    def __str__(self) -> str:
        return f"{format_duration(self.old_duration)} to {format_duration(self.new_duration)}"

    @property
    def difference(self) -> float:
        return self.new_duration - self.old_duration

    def is_slower_by(self, percentage: float) -> bool:
        return self.difference > max(self.old_duration * percentage / 100, NOISE_SECONDS)


@dataclass(frozen=True)
class Comparison:
    """The differences between two runs. Each field is a JSON key."""

    added: list[str]
    removed: list[str]
    grown: list[SizeChange]
    shrunk: list[SizeChange]
    new_resources: list[ResourceChange]
    complete: bool
    """If false, a test may count as added or removed only because one of the runs stopped early."""
    time: TimeChange
    """The total of the tests that both runs have with the same outcome."""
    test_times: list[TimeChange]
    """The changes that exceed noise, largest first."""
    fixture_times: list[TimeChange]
    failing: list[str]
    """The tests that fail only in the new run."""
    old_run: str
    """The file, date and commit of the old run, for display."""

    @property
    def groups(self) -> dict[str, list[tuple[str, str]]]:
        """The node ID and description of each change, by group title, in descending order of severity."""
        groups = {
            "now failing": [(nodeid, "") for nodeid in self.failing],
            "grown": [(change.nodeid, str(change)) for change in self.grown],
            "using a new resource": [(change.nodeid, str(change)) for change in self.new_resources],
            "slower": [(change.name, str(change)) for change in self.test_times if change.difference > 0],
            "slower fixtures": [(change.name, str(change)) for change in self.fixture_times if change.difference > 0],
            "removed": [(nodeid, "") for nodeid in self.removed],
            "added": [(nodeid, "") for nodeid in self.added],
            "shrunk": [(change.nodeid, str(change)) for change in self.shrunk],
            "faster": [(change.name, str(change)) for change in self.test_times if change.difference < 0],
            "faster fixtures": [(change.name, str(change)) for change in self.fixture_times if change.difference < 0],
        }
        return {title: rows for title, rows in groups.items() if rows}

    @property
    def headline(self) -> str:
        counts = [format_group_title(title, len(rows)) for title, rows in self.groups.items()]
        headline = ", ".join(counts) or "No test was added, removed or resized, or uses a new resource"
        time_note = f" The tests in both runs went from {self.time}." if self.time.old_duration else ""
        return f"{headline}.{time_note}" + ("" if self.complete else f" {INCOMPLETE_RUN_NOTE}")


def format_group_title(title: str, row_count: int) -> str:
    noun = "fixture" if title.endswith(" fixtures") else "test"
    return f"{format_count(row_count, noun)} {title.removesuffix(' fixtures')}"


def compare_results(old: Results, new: Results, old_name: str = "") -> Comparison:
    """Return the changes from `old` to `new`.

    The size of an incomplete test is a lower bound, so it is never used as the smaller side of a change.
    """
    old_tests, new_tests = _index_tests(old), _index_tests(new)
    if not old.sources:  # Release 0.1.0 did not redact node IDs.
        redacted_nodeids = _redact_old_nodeids(old_tests, new_tests)
        old_tests = {redacted_nodeids.get(nodeid, nodeid): test for nodeid, test in old_tests.items()}
    pairs = [(old_tests[nodeid], test) for nodeid, test in new_tests.items() if nodeid in old_tests]
    comparison = Comparison(
        [nodeid for nodeid in new_tests if nodeid not in old_tests],
        [nodeid for nodeid in old_tests if nodeid not in new_tests],
        [],
        [],
        [],
        old.complete and new.complete,
        *_compare_times(old, new, [pair for pair in pairs if pair[0].outcome == pair[1].outcome]),
        failing=[new_test.nodeid for old_test, new_test in pairs if new_test.failed and not old_test.failed],
        old_run=" · ".join(filter(None, (old_name, *describe_run(old)))),
    )
    for old_test, new_test in pairs:
        old_size, new_size = old_test.suggested_size, new_test.suggested_size
        if (
            old_size
            and new_size
            and not is_size_within_tolerance(old_size, new_test.resources, new_test.standalone_duration)
        ):
            change = SizeChange(new_test.nodeid, old_size, new_size, new_test.reason)
            if new_size.rank > old_size.rank and old_test.complete:
                comparison.grown.append(change)
            elif new_size.rank < old_size.rank and new_test.complete:
                comparison.shrunk.append(change)
        new_resources = tuple(resource for resource in new_test.resources if resource not in old_test.resources)
        if new_resources and old_test.complete:
            example = next((entry for entry in new_test.observations if entry.resource_type in new_resources), None)
            comparison.new_resources.append(ResourceChange(new_test.nodeid, new_resources, example))
    return comparison


def _index_tests(results: Results) -> dict[str, RecordedTest]:
    """Return the tests by node ID. Of tests with equal IDs, a failed one is kept, or else the largest."""
    tests: dict[str, RecordedTest] = {}
    for test in results.tests:
        other_test = tests.get(test.nodeid)
        tests[test.nodeid] = max(test, other_test, key=get_record_precedence) if other_test else test
    return tests


def _redact_old_nodeids(old_nodeids: Collection[str], new_nodeids: Collection[str]) -> dict[str, str]:
    """Return the redacted form of each of `old_nodeids` that has a secret, in the form that `new_nodeids` use."""
    candidates = defaultdict(list)
    for nodeid in filter(is_redacted, new_nodeids):
        candidates[strip_parameters(nodeid)].append(nodeid)
    redacted_nodeids = {}
    for nodeid in old_nodeids:
        if nodeid not in new_nodeids and not is_redacted(nodeid):
            matches = (match_redacted_nodeid(candidate, nodeid) for candidate in candidates[strip_parameters(nodeid)])
            redacted_nodeids[nodeid] = next(filter(None, matches), None) or redact_nodeid(nodeid)
    return number_duplicates(redacted_nodeids)


def _compare_times(
    old: Results, new: Results, pairs: Sequence[tuple[RecordedTest, RecordedTest]]
) -> tuple[TimeChange, list[TimeChange], list[TimeChange]]:
    """Return the change in the total time of `pairs`, and the changes of single tests and fixtures."""
    old_tests, new_tests = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    test_changes = [TimeChange(test.nodeid, old_test.duration, test.duration) for old_test, test in pairs]
    fixture_changes, totals = [], [sum(test.total_duration for test in tests) for tests in (old_tests, new_tests)]
    if old.runs and new.runs:  # Otherwise one of the files has no fixture times.
        totals = [sum(test.duration + test.import_duration for test in tests) for tests in (old_tests, new_tests)]
        old_fixtures, new_fixtures = _sum_fixture_times(old, old_tests), _sum_fixture_times(new, new_tests)
        for key in old_fixtures | new_fixtures:
            (old_seconds, old_count), (new_seconds, new_count) = old_fixtures[key], new_fixtures[key]
            if key[1] != "function":
                if old_count and new_count:  # How often it is set up depends on the number of workers and shards.
                    new_seconds *= old_count / new_count
                totals = [totals[0] + old_seconds, totals[1] + new_seconds]
            fixture_changes.append(TimeChange(f"fixture {key[0]} ({key[1]} scope, {key[2]})", old_seconds, new_seconds))
    return TimeChange("total", *totals), _drop_noise(test_changes), _drop_noise(fixture_changes)


def _sum_fixture_times(
    results: Results, tests: Iterable[RecordedTest]
) -> dict[tuple[str, str, str], tuple[float, int]]:
    """Return the seconds and the setup count of the fixtures of `tests`, by name, scope and path.

    The time of a function-scoped fixture is limited to `tests`.
    """
    seconds_by_index = defaultdict[int, float](float)
    for test in tests:
        for index, seconds in test.fixtures.items():
            seconds_by_index[index] += seconds
    totals = defaultdict[tuple[str, str, str], tuple[float, int]](lambda: (0.0, 0))
    for index, seconds in seconds_by_index.items():
        fixture = results.fixtures[index]
        key = fixture.name, fixture.scope, fixture.location.rpartition(":")[0]
        duration = seconds if fixture.scope == "function" else fixture.duration
        totals[key] = totals[key][0] + duration, totals[key][1] + fixture.setups
    return totals


def _drop_noise(changes: Iterable[TimeChange]) -> list[TimeChange]:
    significant_changes = (
        change
        for change in changes
        if abs(change.difference)
        > max(min(change.old_duration, change.new_duration) * NOISE_PERCENTAGE / 100, NOISE_SECONDS)
    )
    return sorted(significant_changes, key=lambda change: -abs(change.difference))
