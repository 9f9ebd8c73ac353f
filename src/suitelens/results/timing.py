"""Totals of the time in fixtures and imports, from the measurements of one run or from the results of several."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from suitelens.results.document import Hotspot, RecordedFixture, RecordedImport, RecordedTest, Results

MAX_IMPORTS = 100
MIN_WEIGHT_SECONDS = 0.0001


def add_fixture_shares(tests: Sequence[RecordedTest], fixtures: Sequence[RecordedFixture]) -> None:
    """Divide each higher-scoped fixture's time among its tests, in proportion to their own durations.

    A fixture that all tests use then scales their weights equally, and does not affect the balance of shards.
    """
    total_weights = dict.fromkeys((index for index, entry in enumerate(fixtures) if entry.scope != "function"), 0.0)
    for test in tests if total_weights else ():
        for index in test.fixtures.keys() & total_weights.keys():
            total_weights[index] += test.duration + MIN_WEIGHT_SECONDS
    rates = {index: fixtures[index].duration / weight for index, weight in total_weights.items() if weight}
    for test in tests if rates else ():
        rate = sum(rates.get(index, 0.0) for index in test.fixtures)
        test.fixture_share = round(rate * (test.duration + MIN_WEIGHT_SECONDS), 6)


def merge_imports(imports: Iterable[RecordedImport]) -> list[RecordedImport]:
    """Return the slowest imports, with one entry for each line. It is named after the slowest module of that line."""
    totals: dict[tuple[str, bool], RecordedImport] = {}
    for entry in sorted(imports, key=lambda entry: -entry.duration):
        total = totals.setdefault((entry.location, entry.test is None), replace(entry, duration=0.0, count=0))
        total.duration, total.count = round(total.duration + entry.duration, 6), total.count + entry.count
    return sorted(totals.values(), key=lambda entry: -entry.duration)[:MAX_IMPORTS]


def merge_timings(runs: Sequence[Results], merged: Results) -> None:
    """Add up the timings of `runs` in `merged`, and renumber the fixtures that their tests refer to.

    Of a shard that is repeated, only the last run's time counts.
    """
    counted_runs = {run.shard or id(run): run for run in runs}
    indexes: dict[tuple[str, str, str], int] = {}
    for run in runs:
        new_indexes = []
        for fixture in run.fixtures:
            key = fixture.name, fixture.scope, fixture.location
            new_indexes.append(index := indexes.setdefault(key, len(indexes)))
            if index == len(merged.fixtures):
                merged.fixtures.append(RecordedFixture(*key))
            if counted_runs[run.shard or id(run)] is not run:
                continue
            total = merged.fixtures[index]
            total.setups, total.tests = total.setups + fixture.setups, total.tests + fixture.tests
            total.duration = round(total.duration + fixture.duration, 6)
        for test in run.tests:
            test.fixtures = {new_indexes[index]: seconds for index, seconds in test.fixtures.items()}
    runs = list(counted_runs.values())
    is_timed = all(run.runs for run in runs)  # A partial total would not add up.
    merged.runs = [timing for run in runs for timing in run.runs] if is_timed else []
    if durations := [run.collection_duration for run in runs if run.collection_duration is not None]:
        merged.collection_duration = round(sum(durations), 6)
    merged.imports = merge_imports(entry for run in runs for entry in run.imports)
    for entry in merged.imports:
        # A shard that did not import the module has no test that uses it.
        counts = [other.users for run in runs for other in run.imports if other.location == entry.location]
        entry.users = None if None in counts else sum(count or 0 for count in counts)
    if all(run.hotspots is not None for run in runs):
        merged.hotspots = _merge_hotspots(hotspot for run in runs for hotspot in run.hotspots or ())


def _merge_hotspots(hotspots: Iterable[Hotspot]) -> list[Hotspot]:
    totals: dict[tuple[str, str], Hotspot] = {}
    for hotspot in sorted(hotspots, key=lambda hotspot: -hotspot.duration):
        total = totals.setdefault((hotspot.path, hotspot.function), hotspot)
        if total is not hotspot:
            total.lines = dict(Counter(total.lines) + Counter(hotspot.lines))
            total.tests = list(dict.fromkeys([*total.tests, *hotspot.tests]))
    return sorted(totals.values(), key=lambda hotspot: -hotspot.duration)
