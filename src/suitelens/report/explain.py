"""Select all that the results say about a test, a fixture, a file or a line, and format it for the terminal."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from suitelens.check.findings import Finding
from suitelens.errors import UsageError
from suitelens.nodeids import get_local_id, has_local_id, is_selected_by, split_names
from suitelens.redact import match_redacted_nodeid
from suitelens.report.costs import Cause, describe_setups, rank_causes
from suitelens.report.formatting import format_count, format_duration
from suitelens.report.layout import Section, SectionLine, align_columns, build_prose_section, truncate_lines
from suitelens.report.text import build_cause_section
from suitelens.results.document import Hotspot, Observation, RecordedFixture, RecordedTest, Results

MAX_ROWS = 10
MAX_SUGGESTIONS = 3


@dataclass(frozen=True)
class Explanation:
    """Each field is a JSON key."""

    tests: list[RecordedTest]
    fixtures: list[RecordedFixture]
    observations: list[Observation]
    causes: list[Cause]
    findings: list[Finding]


def explain_target(results: Results, target: str) -> Explanation | None:
    """Return what `results` say about `target`, whose path is relative to the rootdir, or None if nothing matches."""
    if has_local_id(target):
        indexes = [index for index, test in enumerate(results.tests) if is_selected_by(test.nodeid, target)]
        indexes = indexes or [
            index for index, test in enumerate(results.tests) if match_redacted_nodeid(test.nodeid, target)
        ]
        return _explain_tests(results, indexes) if indexes else None
    if fixture_explanation := _explain_fixture(results, target):
        return fixture_explanation
    if match := re.fullmatch(r"(.+):(\d{1,9})", target):
        return _explain_locations(
            results, lambda path, first, last: path == match[1] and first <= int(match[2]) <= last
        )
    return _explain_locations(results, lambda path, *_: target in (".", path) or path.startswith(f"{target}/"))


def build_no_match_error(results: Results, target: str) -> UsageError:
    path = target.rpartition(":")[0]
    locations = dict.fromkeys(_iter_locations(results))
    matches = [location for location in locations if location.rpartition(":")[0] == path]
    if matches and target[len(path) + 1 :].isdecimal():
        matches.sort(key=lambda location: abs(_split_location(location)[1] - _split_location(target)[1]))
    else:
        # Compare names alone too, so that a test is found without its path.
        targets_by_name = {split_names(get_local_id(test.nodeid))[-1]: test.nodeid for test in results.tests}
        fixture_names = (entry.fixture for test in results.tests for entry in test.observations if entry.fixture)
        names = [
            *fixture_names,
            *(entry.name for entry in results.fixtures),
            *(_split_location(text)[0] for text in locations),
        ]
        targets_by_name |= {name: name for name in names}
        name = split_names(get_local_id(target))[-1] if has_local_id(target) else target
        matches = [targets_by_name[match] for match in get_close_matches(name, targets_by_name, MAX_SUGGESTIONS)]
    hint = f"; near matches: {', '.join(matches[:MAX_SUGGESTIONS])}" if matches else ""
    return UsageError(f"no test, fixture, file or line matches {target!r}{hint}")


def build_explanation_sections(explanation: Explanation, results: Results) -> list[Section]:
    tests = sorted(explanation.tests, key=lambda test: (not test.failed, -test.total_duration))
    fixtures = sorted(explanation.fixtures, key=lambda entry: -entry.duration)
    fixture_rows = [
        (
            format_duration(entry.duration),
            format_count(entry.tests, "test"),
            f"`{entry.name}` at {entry.location}: {describe_setups(entry)}",
        )
        for entry in fixtures
    ]
    examples: dict[object, Observation] = {}
    for entry in explanation.observations:  # Of several tests, show one target per call site.
        examples.setdefault(entry if len(tests) == 1 else (entry.action, entry.location, entry.fixture), entry)
    evidence = [
        f"{entry.resource_type}: {entry.details}"
        + (f" at {entry.location}" if entry.location else "")
        + (f" through fixture `{entry.fixture}`" if entry.fixture else "")
        for entry in examples.values()
    ]
    findings = [f"{entry.path}:{entry.span.line}: {entry.rule} {entry.message}" for entry in explanation.findings]
    return [
        *(_iter_test_sections(tests[0], results) if len(tests) == 1 else [_build_test_table(tests)]),
        Section("Fixtures", truncate_lines(MAX_ROWS, list(map(SectionLine, align_columns(fixture_rows, ">><"))))),
        build_prose_section("Evidence", evidence, limit=MAX_ROWS),
        build_cause_section("Causes", explanation.causes[:MAX_ROWS]),
        build_prose_section("Findings", findings, limit=MAX_ROWS),
    ]


def _iter_test_sections(test: RecordedTest, results: Results) -> Iterator[Section]:
    yield Section("Test", [SectionLine(test.nodeid, "bold"), SectionLine(f"{test.path}:{test.line or 1}")])
    yield build_prose_section(
        "Outcome", [test.outcome.replace("_", " ") + (f": {test.message}" if test.message else "")]
    )
    size = f"{test.suggested_size}: {test.reason}" if test.suggested_size else "not measured"
    yield build_prose_section(
        "Size", [f"{size}; marked {test.current_size}" if test.current_size else f"{size}; no marker"]
    )
    parts = [
        (seconds, f"fixture `{results.fixtures[index].name}`") for index, seconds in test.fixtures.items() if seconds
    ]
    if test.call_duration is not None:
        cpu_seconds = test.call_cpu_duration or 0
        parts += [(cpu_seconds, "computing"), (test.call_duration - cpu_seconds, "waiting")]
    rows = (
        [(test.total_duration, "in all"), *sorted(parts, reverse=True)[:MAX_ROWS]] if test.outcome != "not_run" else []
    )
    lines = align_columns([(format_duration(seconds), label) for seconds, label in rows], "><")
    yield Section("Time", list(map(SectionLine, lines)))


def _build_test_table(tests: Sequence[RecordedTest]) -> Section:
    rows = [(format_duration(test.total_duration), test.size or "", test.outcome, test.nodeid) for test in tests]
    headline = f"{format_count(len(tests), 'test')} in {format_duration(sum(test.total_duration for test in tests))}"
    lines = truncate_lines(MAX_ROWS, list(map(SectionLine, align_columns(rows, "><<<"))))
    return Section("Tests", [SectionLine(headline, "bold"), *lines] if tests else [])


def _explain_tests(results: Results, indexes: Sequence[int]) -> Explanation:
    tests, index_set = [results.tests[index] for index in indexes], set(indexes)
    causes = [
        cause
        for cause in rank_causes(results)
        if not isinstance(cause.test_indexes, range) and not index_set.isdisjoint(cause.test_indexes)
    ]
    findings = [
        finding
        for finding in results.findings or ()
        if any(is_selected_by(test.nodeid, nodeid) for nodeid in finding.tests for test in tests)
    ]
    fixtures = [results.fixtures[index] for index in sorted({index for test in tests for index in test.fixtures})]
    observations = list(dict.fromkeys(entry for test in tests for entry in test.observations))
    return Explanation(tests, fixtures, observations, causes, findings)


def _explain_fixture(results: Results, name: str) -> Explanation | None:
    fixtures = {index: fixture for index, fixture in enumerate(results.fixtures) if fixture.name == name}
    observations = dict.fromkeys(
        entry for test in results.tests for entry in test.observations if entry.fixture == name
    )
    if not (fixtures or observations):
        return None
    tests = _find_affected_tests(results, fixtures, observations)
    causes = [cause for cause in rank_causes(results) if cause.origin == f"fixture `{name}`"]
    findings = [finding for finding in results.findings or () if f"`{name}`" in finding.message]
    return Explanation(tests, list(fixtures.values()), list(observations), causes, findings)


def _explain_locations(results: Results, contains: Callable[[str, int, int], bool]) -> Explanation | None:
    """`contains` receives a path, and the first and last line of a span, and returns whether the target overlaps it."""

    def is_match(location: str | None) -> bool:
        path, line = _split_location(location or "")
        return bool(location) and contains(path, line, line)

    defined_indexes = [index for index, test in enumerate(results.tests) if is_match(f"{test.path}:{test.line or 1}")]
    fixtures = {index: fixture for index, fixture in enumerate(results.fixtures) if is_match(fixture.location)}
    all_observations = dict.fromkeys(entry for test in results.tests for entry in test.observations)
    observations = {entry: None for entry in all_observations if is_match(entry.location)}
    hotspots = [
        hotspot
        for hotspot in results.hotspots or ()
        if any(contains(hotspot.path, line, line) for line in hotspot.lines)
    ]
    sampled_locations = {hotspot.location for hotspot in hotspots}
    causes = [
        cause for cause in rank_causes(results) if cause.location in sampled_locations or is_match(cause.location)
    ]
    findings = [entry for entry in results.findings or () if contains(entry.path, entry.span.line, entry.span.end_line)]
    tests = [results.tests[index] for index in defined_indexes]
    if tests:
        observations |= dict.fromkeys(entry for test in tests for entry in test.observations)
    else:
        tests = _find_affected_tests(results, fixtures, observations, hotspots)
    explanation = Explanation(tests, list(fixtures.values()), list(observations), causes, findings)
    return explanation if any(vars(explanation).values()) else None


def _find_affected_tests(
    results: Results,
    fixtures: dict[int, RecordedFixture],
    observations: dict[Observation, None],
    hotspots: Sequence[Hotspot] = (),
) -> list[RecordedTest]:
    # A hotspot has the tests of its whole function. One far below their mean may have been sampled on another line.
    min_durations = {
        nodeid: hotspot.duration / len(hotspot.tests) / 2 for hotspot in hotspots for nodeid in hotspot.tests
    }
    return [
        test
        for test in results.tests
        if not (fixtures.keys().isdisjoint(test.fixtures) and observations.keys().isdisjoint(test.observations))
        or test.total_duration >= min_durations.get(test.nodeid, math.inf)
    ]


def _iter_locations(results: Results) -> Iterator[str]:
    for test in results.tests:
        yield f"{test.path}:{test.line or 1}"
        yield from (entry.location for entry in test.observations if entry.location)
    yield from (entry.location for entry in results.fixtures if entry.location)
    yield from (entry.location for entry in results.imports)
    yield from (entry.location for entry in results.hotspots or ())


def _split_location(location: str) -> tuple[str, int]:
    path, _, line = location.rpartition(":")
    return (path, int(line)) if line.isdecimal() else (location, 0)
