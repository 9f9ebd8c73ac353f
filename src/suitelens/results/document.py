"""The results file's schema and writer. Each field is a JSON key, and a field with a default is optional.

This runs inside the user's pytest process, so it must not import pydantic.
"""

import gc
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from suitelens.check.findings import Finding, serialize_finding
from suitelens.filesystem import read_existing_output, write_output_file
from suitelens.nodeids import get_nodeid_path
from suitelens.sizes import ResourceType, TestSize

FORMAT_VERSION = 1
"""Increment only if an older reader would misread the file. A new key with a default needs no new version."""

DEFAULT_REPORT_DIRECTORY, RESULTS_FILENAME = "suitelens-report", "results.json"
CTRL_C_REASON = "Ctrl-C"
MAX_DURATION_SECONDS = 1e12
OUTCOMES = ("passed", "failed", "error", "skipped", "xfailed", "xpassed", "interrupted", "not_run")
COMPLETED_OUTCOMES = frozenset({"passed", "xpassed"})
FAILED_OUTCOMES = frozenset({"failed", "error"})
UNFINISHED_OUTCOMES = frozenset({"interrupted", "not_run"})

_encode_json = json.JSONEncoder(default=vars).encode


@dataclass(frozen=True)
class Observation:
    resource_type: ResourceType
    details: str = ""
    """`action` and `target` joined by a space, for display."""
    location: str | None = None
    """`path:line` in project code."""
    fixture: str | None = None
    action: str = ""
    """A verb phrase in its base form, such as "connect to". Its object, `target`, may be empty."""
    target: str = ""


@dataclass
class RecordedTest:
    nodeid: str
    outcome: str = "passed"
    duration: float = 0.0
    """Seconds in the call phase and in function-scoped fixtures, without imports."""
    resources: tuple[ResourceType, ...] = ()
    current_size: TestSize | None = None
    suggested_size: TestSize | None = None
    """The measured size, even if it equals `current_size`. None if the evidence is insufficient."""
    reason: str | None = None
    observations: tuple[Observation, ...] = ()
    complete: bool = True
    """Whether the test was observed to completion. If not, its measured size is a lower bound."""
    shared_duration: float = 0.0
    """Seconds in higher-scoped fixtures that were set up or torn down during this test."""
    path: str = ""
    line: int | None = None
    message: str | None = None
    """The first line of a failed test's error."""
    cpu_duration: float | None = None
    """The part of `duration` in which the test's process computed. Like the next two, None if it was not measured."""
    call_duration: float | None = None
    """Seconds in the test function, with its imports."""
    call_cpu_duration: float | None = None
    import_duration: float = 0.0
    fixtures: dict[int, float] = field(default_factory=dict)
    """For each fixture that the test used, its index in `Results.fixtures` and its seconds during this test."""
    exemptions: tuple[str, ...] = ()
    """The exemptions that removed a resource type from `resources`, each as `setting: entry`."""
    fixture_share: float | None = None
    """The test's share of the time in the higher-scoped fixtures that it used."""
    cache_duration: float = 0.0
    """Seconds that other tests took to fill the caches that this test used. It is not part of the run's time."""

    def __post_init__(self) -> None:
        _check_durations(
            self.duration, self.shared_duration, self.import_duration, self.cache_duration, self.fixture_share
        )
        _check_durations(self.cpu_duration, self.call_duration, self.call_cpu_duration, *self.fixtures.values())
        self.complete = self.complete and self.outcome in COMPLETED_OUTCOMES
        self.path = self.path or get_nodeid_path(self.nodeid)

    @property
    def size(self) -> TestSize | None:
        return self.suggested_size or self.current_size

    @property
    def failed(self) -> bool:
        return self.outcome in FAILED_OUTCOMES

    @property
    def standalone_duration(self) -> float:
        """The `duration` that the test would have if it ran alone. The size is computed from this."""
        return self.duration + self.cache_duration

    @property
    def total_duration(self) -> float:
        """Seconds that the test added to the run."""
        return self.duration + self.import_duration + self.shared_duration

    @property
    def amortized_duration(self) -> float:
        """Seconds that the test costs in any order. Shards are balanced by this."""
        return self.total_duration if self.fixture_share is None else self.duration + self.fixture_share


@dataclass
class RecordedFixture:
    name: str
    scope: str = "function"
    location: str = ""
    setups: int = 0
    duration: float = 0.0
    """Seconds in all its setups and teardowns, without the fixtures that it requests."""
    tests: int = 0

    def __post_init__(self) -> None:
        _check_durations(self.duration)


@dataclass
class RecordedImport:
    module: str
    location: str
    duration: float
    """Seconds, without the nested imports that have their own entry."""
    test: str | None = None
    """The node ID of the test that triggered the import, or None if it occurred before the first test."""
    users: int | None = None
    """The number of tests that use the module. None unless `lazy import` could defer it."""
    count: int = 1
    """The number of imports at `location` that `duration` adds up. `module` and `test` are those of the slowest."""

    def __post_init__(self) -> None:
        _check_durations(self.duration)


@dataclass
class Hotspot:
    """A function that was the innermost project code on the stack when the process was sampled."""

    path: str
    function: str
    lines: dict[int, float]
    """Seconds by line number, with the libraries that the line calls."""
    callee: str | None = None
    """The library function that took most of the time, if any did."""
    fixture: str | None = None
    """The name of the fixture in which nearly all the time was spent, if any."""
    tests: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        _check_durations(*self.lines.values())
        if not self.lines:
            raise ValueError("a hotspot must have a line")

    @property
    def duration(self) -> float:
        return sum(self.lines.values())

    @property
    def location(self) -> str:
        return f"{self.path}:{max(self.lines, key=self.lines.__getitem__)}"


@dataclass(frozen=True)
class RunTiming:
    """The time of one pytest invocation. The call durations are totals over all workers and attempts."""

    duration: float
    collection_duration: float
    call_duration: float
    call_cpu_duration: float
    workers: int = 1

    def __post_init__(self) -> None:
        _check_durations(*vars(self).values())


@dataclass(frozen=True)
class RecordedError:
    """An error that kept tests out of the results. Its `path` is "." if it concerns the whole suite."""

    path: str
    message: str

    def __str__(self) -> str:
        return self.message if self.path == "." else f"{self.path}: {self.message}"


@dataclass(frozen=True)
class Shard:
    index: int
    count: int
    plan: str = ""
    """A digest of the whole split. Shards with equal digests together contain each test exactly once."""

    def __post_init__(self) -> None:
        if not 1 <= self.index <= self.count:
            raise ValueError(f"there is no shard {self.index} of {self.count}")


@dataclass
class Results:
    tests: list[RecordedTest]
    complete: bool = True
    """False if a selected test did not run: after Ctrl-C, -x, a crash or a collection error."""
    shard: Shard | None = None
    size_targets: dict[str, float] = field(default_factory=dict)
    errors: list[RecordedError] = field(default_factory=list)
    undecided: list[str] = field(default_factory=list)
    """After `audit --static`, the files whose tests static analysis could only estimate."""
    counts: dict[str, int] | None = None
    """The number of findings by rule code. Like `findings`, None unless the run was an audit."""
    findings: list[Finding] | None = None
    sources: dict[str, dict[str, str]] = field(default_factory=dict)
    """The digests of the measured test modules, conftests and plugins, by path and then by qualified function name."""
    modules: dict[str, str] = field(default_factory=dict)
    """The digest of each other project module that the run loaded, by path. It is empty if it is not reliable."""
    case_counts: dict[str, int] = field(default_factory=dict)
    """The number of cases of each parametrized test function, including those that were not selected."""
    merges: dict[str, str] | None = None
    """The source of the merged test that `suitelens parametrize` would write, by finding fingerprint."""
    project: str = ""
    """The name of pytest's rootdir."""
    rootdir: str = ""
    title: str = ""
    commit: str | None = None
    started_at: str | None = None
    incomplete_reasons: list[str] = field(default_factory=list)
    gate_failures: list[str] = field(default_factory=list)
    """Why the run failed, apart from its tests: a coverage threshold, for example."""
    undecided_reasons: list[str] = field(default_factory=list)
    skipped_modules: list[str] = field(default_factory=list)
    deselected_count: int = 0
    collection_duration: float | None = None
    runs: list[RunTiming] = field(default_factory=list)
    """One entry for each pytest invocation that these results merge."""
    fixtures: list[RecordedFixture] = field(default_factory=list)
    imports: list[RecordedImport] = field(default_factory=list)
    hotspots: list[Hotspot] | None = None
    """None unless the run was sampled."""

    def __post_init__(self) -> None:
        if not all(0 <= target <= 100 for target in self.size_targets.values()):
            raise ValueError("a size target must be a percentage")
        if any(not 0 <= index < len(self.fixtures) for test in self.tests for index in test.fixtures):
            raise ValueError("a test refers to an index that is not in `fixtures`")
        self.complete = self.complete and not self.incomplete_reasons


def _check_durations(*durations: float | None) -> None:
    for duration in durations:
        if duration and not 0 < duration < MAX_DURATION_SECONDS:
            raise ValueError("a duration must be a finite, non-negative number of seconds")


@contextmanager
def disable_gc() -> Iterator[None]:
    """Allocating records creates no garbage, and the collections that it triggers would double the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def choose_results_path(results: Results, path: str) -> str:
    """Return `path`, or a path next to it if `results` have no measurement and would replace a file that has some."""
    if results.shard or any(test.outcome not in UNFINISHED_OUTCOMES for test in results.tests):
        return path
    if not re.search(rb'"outcome":\s*"(?!not_run|interrupted)', read_existing_output(path)):
        return path
    return get_unmeasured_path(path)


def get_unmeasured_path(path: str) -> str:
    return ".unmeasured".join(os.path.splitext(path))


def write_results(results: Results, path: str) -> None:
    write_output_file(path, serialize_results(results))


def serialize_results(results: Results, **extra_members: object) -> str:
    """Return `results` as JSON with one test or finding per line, so that grep and diff work on it."""
    findings = None if results.findings is None else list(map(serialize_finding, results.findings))
    members = {"version": FORMAT_VERSION} | vars(results) | {"findings": findings} | extra_members
    members["tests"] = members.pop("tests")  # Move it last, so that the short members are at the top of the file.
    entries = (f'"{key}": {_serialize_member(value)}' for key, value in members.items() if value is not None)
    return "{" + ",\n ".join(entries) + "}\n"


def _serialize_member(value: object) -> str:
    if isinstance(value, list) and value:
        return "[\n  " + ",\n  ".join(map(_encode_json, value)) + "]"
    return _encode_json(value)
