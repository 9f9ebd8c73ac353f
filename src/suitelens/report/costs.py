"""Account for the time of a run: its parts, which add up to the whole, and its causes, ranked by seconds."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from suitelens.nodeids import get_local_id, split_parameters
from suitelens.report.causes import SizeCause, find_size_causes
from suitelens.report.formatting import format_count, format_duration
from suitelens.results.document import Hotspot, RecordedFixture, RecordedImport, RecordedTest, Results
from suitelens.sizes import ResourceType

MAX_FIXTURE_PARTS = 5
MIN_FIXTURE_PART_SHARE = 0.02
MIN_CAUSE_SECONDS = 0.05
"""A faster cause is listed only if it affects the size of a test."""
MAX_TEST_FUNCTION_CAUSES = 100
MIN_ADVICE_SECONDS = 0.25
MIN_REPEAT_COUNT = 5
MAX_LAZY_IMPORT_USER_SHARE = 0.25
PASSWORD_HASH_PATTERN = re.compile(r"pbkdf2|argon2|(?<![a-z])[bs]crypt|hash_password|password_hash|_hash_internal")
"""Matches the names of the functions and modules in which Django, Werkzeug and passlib hash passwords."""
PASSWORD_HASH_ADVICE = "password hashing is slow by design: in tests, use a cheap hasher or its lowest cost setting"
WAIT_PRECEDENCE = ("sleep", "subprocess", "network", "database", "filesystem")
"""Without samples, a test's waiting time is attributed to its call site with the first of these resource types."""


class TimePart(NamedTuple):
    label: str
    seconds: float


@dataclass
class Cause:
    origin: str
    """What is responsible, such as "fixture `app`". Empty for a line of code."""
    location: str
    seconds: float | None
    """None if the time was not measured, or was too short to be sampled."""
    test_indexes: Sequence[int]
    """The indexes of the affected tests in `Results.tests`."""
    clauses: list[str]
    advice: str = ""
    resources: list[ResourceType] = field(default_factory=list)
    sole_cause_count: int = 0
    kind: Literal["fixture", "import", "code"] = "code"

    @property
    def title(self) -> str:
        return " at ".join(filter(None, (self.origin, self.location)))

    @property
    def description(self) -> str:
        return "; ".join(self.clauses)


def split_run_time(results: Results) -> list[TimePart]:
    """Return parts that add up to the wall time, multiplied by the number of workers. Empty if it was not measured."""
    runs = results.runs
    if not runs:
        return []
    total = sum(run.duration * run.workers for run in runs)
    parts = [TimePart("start-up and collection", sum(run.collection_duration * run.workers for run in runs))]
    fixtures = sorted(results.fixtures, key=lambda fixture: -fixture.duration)
    costly_fixtures = [
        entry for entry in fixtures[:MAX_FIXTURE_PARTS] if entry.duration >= MIN_FIXTURE_PART_SHARE * total
    ]
    parts += [
        TimePart(f"fixture `{entry.name}`: {describe_setups(entry)}", entry.duration) for entry in costly_fixtures
    ]
    if other_fixtures := fixtures[len(costly_fixtures) :]:
        label = format_count(len(other_fixtures), "other fixture" if costly_fixtures else "fixture")
        parts.append(TimePart(label, sum(fixture.duration for fixture in other_fixtures)))
    parts.append(TimePart("tests computing", sum(run.call_cpu_duration for run in runs)))
    parts.append(TimePart("tests waiting", sum(max(run.call_duration - run.call_cpu_duration, 0) for run in runs)))
    label = "pytest, plugins and idle workers" if any(run.workers > 1 for run in runs) else "pytest and plugins"
    return [*parts, TimePart(label, max(total - sum(part.seconds for part in parts), 0.0))]


def describe_setups(fixture: RecordedFixture) -> str:
    count = "once" if fixture.setups == 1 else f"{fixture.setups:,} times"
    return f"{fixture.scope} scope, set up {count}"


def rank_causes(results: Results) -> list[Cause]:
    """Return the fixtures, imports, functions and lines that take time or make tests larger, slowest first."""
    tests = results.tests
    indexes_by_nodeid = {test.nodeid: index for index, test in enumerate(tests)}
    fixture_causes = _build_fixture_causes(results)
    causes = [*fixture_causes, *(_build_import_cause(entry, results, indexes_by_nodeid) for entry in results.imports)]
    import_seconds = {entry.location: entry.duration for entry in results.imports}
    causes_by_location: dict[str | None, Cause] = {}
    for hotspot in results.hotspots or ():
        cause = _build_hotspot_cause(hotspot, indexes_by_nodeid)
        pairs = zip(fixture_causes, results.fixtures, strict=True)
        candidates = [entry for entry, fixture in pairs if fixture.name == hotspot.fixture]
        if fixture_cause := max(candidates, key=lambda entry: entry.seconds or 0, default=None):
            _add_fixture_hotspot(fixture_cause, hotspot)
        elif import_seconds.get(hotspot.location, 0) < hotspot.duration / 2:  # Otherwise the import is the cause.
            causes.append(cause)
            causes_by_location |= dict.fromkeys((f"{hotspot.path}:{line}" for line in hotspot.lines), cause)

    size_causes = find_size_causes(tests)
    site_seconds = {} if results.hotspots is not None else _attribute_waiting_time(tests, size_causes)
    for size_cause in size_causes:
        if not size_cause.resources and results.runs:
            continue  # Slow tests are already listed by function.
        if size_cause.fixture:
            existing_cause = _find_fixture_cause(size_cause, results, fixture_causes)
        else:
            existing_cause = causes_by_location.get(size_cause.location)
        if existing_cause is None:
            seconds = sum(site_seconds[size_cause].values()) if size_cause in site_seconds else None
            clauses = [f"its tests wait for {format_duration(seconds)}"] if seconds else []
            existing_cause = Cause(size_cause.origin, size_cause.location or "", seconds, (), clauses)
            existing_cause.kind = "fixture" if size_cause.fixture else "code"
            causes.append(existing_cause)
        _add_size_cause(existing_cause, size_cause)
    if results.hotspots is None:
        waits = {index: seconds for by_index in site_seconds.values() for index, seconds in by_index.items()}
        causes += _iter_test_function_causes(tests, waits)
    causes = [
        cause for cause in causes if cause.resources or cause.seconds is None or cause.seconds >= MIN_CAUSE_SECONDS
    ]
    return sorted(
        causes,
        key=lambda cause: (-(cause.seconds or 0), -len(cause.test_indexes), -cause.sole_cause_count, cause.title),
    )


def _build_fixture_causes(results: Results) -> list[Cause]:
    indexes_by_fixture = defaultdict[int, list[int]](list)
    for test_index, test in enumerate(results.tests):
        for fixture_index in test.fixtures:
            indexes_by_fixture[fixture_index].append(test_index)
    causes = []
    for index, fixture in enumerate(results.fixtures):
        clauses = [describe_setups(fixture)]
        cause = Cause(
            f"fixture `{fixture.name}`",
            fixture.location,
            fixture.duration,
            indexes_by_fixture[index],
            clauses,
            kind="fixture",
        )
        is_repeated = fixture.setups >= MIN_REPEAT_COUNT and fixture.scope != "session"
        if is_repeated and fixture.duration >= MIN_ADVICE_SECONDS and not fixture.location.startswith("site-packages/"):
            mean = format_duration(fixture.duration / fixture.setups)
            cause.advice = f"each instance costs {mean}: if its tests can share one instance, widen its scope"
        causes.append(cause)
    return causes


def _add_fixture_hotspot(cause: Cause, hotspot: Hotspot) -> None:
    """Name `hotspot` in its fixture's `cause`, if it is the first to take most of the fixture's time."""
    if len(cause.clauses) == 1 and hotspot.duration >= (cause.seconds or 0) / 2 >= MIN_CAUSE_SECONDS:
        is_fixture_function = hotspot.function.rpartition(".")[2] == hotspot.fixture
        function = hotspot.callee or ("" if is_fixture_function else f"`{hotspot.function}`")
        cause.clauses.append(f"mostly at {hotspot.location}" + (f", in {function}" if function else ""))
        cause.advice = _find_hotspot_advice(hotspot) or cause.advice


def _find_hotspot_advice(hotspot: Hotspot) -> str:
    is_hashing = PASSWORD_HASH_PATTERN.search(hotspot.callee or hotspot.function)
    return PASSWORD_HASH_ADVICE if is_hashing and hotspot.duration >= MIN_ADVICE_SECONDS else ""


def _build_import_cause(entry: RecordedImport, results: Results, indexes_by_nodeid: dict[str, int]) -> Cause:
    origin, tests = f"import of `{entry.module}`", results.tests
    prefix = ""
    if entry.count > max(sum(run.workers for run in results.runs), 1):
        prefix = f"the slowest of {entry.count:,} imports by this line, "
    elif entry.count > 1:  # Each worker and each shard repeats an import.
        prefix = f"the total of {entry.count:,} imports by this line, "
    if entry.test is not None:
        indexes = [indexes_by_nodeid[entry.test]] if entry.test in indexes_by_nodeid else []
        return Cause(origin, entry.location, entry.duration, indexes, [f"{prefix}during {entry.test}"], kind="import")
    cause = Cause(
        origin, entry.location, entry.duration, range(len(tests)), [f"{prefix}before the first test"], kind="import"
    )
    if entry.users is not None and entry.users <= MAX_LAZY_IMPORT_USER_SHARE * len(tests):
        cause.advice = (
            f"{entry.users:,} of {format_count(len(tests), 'test')} called a function that uses it: "
            "with `lazy import`, a run of the others need not wait for it"
        )
    return cause


def _build_hotspot_cause(hotspot: Hotspot, indexes_by_nodeid: dict[str, int]) -> Cause:
    indexes = [indexes_by_nodeid[nodeid] for nodeid in hotspot.tests if nodeid in indexes_by_nodeid]
    clause = f"sampled, mostly in {hotspot.callee}" if hotspot.callee else "sampled"
    return Cause(
        f"`{hotspot.function}`", hotspot.location, hotspot.duration, indexes, [clause], _find_hotspot_advice(hotspot)
    )


def _find_fixture_cause(size_cause: SizeCause, results: Results, fixture_causes: Sequence[Cause]) -> Cause | None:
    """Return the cause of the fixture definition. A test may use two of one name, if one overrides the other."""
    fixture_indexes = results.tests[size_cause.test_indexes[0]].fixtures or range(len(fixture_causes))
    candidates = [
        fixture_causes[index] for index in fixture_indexes if results.fixtures[index].name == size_cause.fixture
    ]
    path = (size_cause.location or "").rpartition(":")[0]
    return max(candidates, key=lambda cause: cause.location.rpartition(":")[0] == path, default=None)


def _add_size_cause(cause: Cause, size_cause: SizeCause) -> None:
    is_elsewhere = size_cause.location and size_cause.location != cause.location
    description = size_cause.description + (f" at {size_cause.location}" if is_elsewhere else "")
    if not cause.resources:  # The first one affects the most tests.
        cause.clauses += [description, size_cause.effect]
    elif not set(cause.resources).issuperset(size_cause.resources):
        cause.clauses.insert(-1, description)
    cause.resources = sorted({*cause.resources, *size_cause.resources})
    cause.test_indexes = sorted({*cause.test_indexes, *size_cause.test_indexes})
    cause.sole_cause_count += size_cause.sole_cause_count
    if (cause.seconds or 0) < MIN_ADVICE_SECONDS or cause.kind == "fixture":
        return
    if ResourceType.SUBPROCESS in cause.resources and len(cause.test_indexes) >= MIN_REPEAT_COUNT:
        cause.advice = "if its tests can share one process, start it in a fixture with a wider scope"
    elif ResourceType.SLEEP in cause.resources:
        cause.advice = "instead of sleeping for a fixed time, wait for the event itself, or patch the clock"


def _attribute_waiting_time(
    tests: Sequence[RecordedTest], size_causes: Sequence[SizeCause]
) -> dict[SizeCause, dict[int, float]]:
    """Return the seconds that each test waited, by call site. Each test's time goes to one site."""
    sites = [cause for cause in size_causes if cause.resources and not cause.fixture]
    seconds_by_site = defaultdict[SizeCause, dict[int, float]](dict)
    attributed_indexes = set()
    for site in sorted(sites, key=lambda site: min(map(WAIT_PRECEDENCE.index, site.resources))):
        for index in site.test_indexes:
            test = tests[index]
            if index not in attributed_indexes and test.call_duration is not None:
                attributed_indexes.add(index)
                seconds_by_site[site][index] = max(test.call_duration - (test.call_cpu_duration or 0), 0)
    return seconds_by_site


def _iter_test_function_causes(tests: Sequence[RecordedTest], attributed_waits: dict[int, float]) -> Iterator[Cause]:
    """Yield the slowest test functions, with the time of all their cases that no call site or import accounts for."""
    indexes_by_function = defaultdict[tuple[str, str], list[int]](list)
    totals = defaultdict[tuple[str, str], float](float)
    for index, test in enumerate(tests):
        if test.call_duration is not None:
            key = test.path, split_parameters(get_local_id(test.nodeid))[0]
            indexes_by_function[key].append(index)
            totals[key] += max(test.call_duration - test.import_duration - attributed_waits.get(index, 0), 0)
    for key in sorted(totals, key=lambda key: -totals[key])[:MAX_TEST_FUNCTION_CAUSES]:
        (path, name), indexes = key, indexes_by_function[key]
        cpu_seconds = min(sum(tests[index].call_cpu_duration or 0 for index in indexes), totals[key])
        clause = (
            f"computes for {format_duration(cpu_seconds)} and waits for {format_duration(totals[key] - cpu_seconds)}"
        )
        yield Cause(f"`{name}`", f"{path}:{tests[indexes[0]].line or 1}", totals[key], indexes, [clause])
