"""Render report.html: the assets in `page/` and the results, combined into one self-contained file."""

import json
from collections.abc import Hashable, Iterable
from html import escape
from importlib.resources import files
from operator import attrgetter
from string import Template
from typing import Any

from suitelens.nodeids import split_nodeid, split_parameters
from suitelens.report.comparison import Comparison, format_group_title
from suitelens.report.costs import Cause
from suitelens.report.formatting import escape_unprintable, format_duration
from suitelens.report.summary import RunSummary, describe_run
from suitelens.results.document import RecordedTest, Results
lazy from suitelens.check.selection import RULES

MIN_FIXTURE_SECONDS = 0.001
"""A test's details omit a function-scoped fixture that is faster."""
SCRIPT_NAMES = ("dom", "state", "data", "details", "table", "overview", "treemap", "findings", "main")
"""The scripts share one scope, and are concatenated in this order."""

_get_observation_row = attrgetter("resource_type", "details", "location", "fixture")
_get_status_row = attrgetter("outcome", "suggested_size", "current_size", "resources", "reason", "complete")


def render_html(summary: RunSummary, comparison: Comparison | None = None) -> str:
    page_json = json.dumps(_build_page_data(summary, comparison), separators=(",", ":"))
    return Template(_read_asset("page.html")).substitute(
        project=escape(escape_unprintable(summary.results.title or summary.results.project or "Test suite")),
        subtitle=escape(escape_unprintable(" · ".join(describe_run(summary.results)) or "suitelens report")),
        style=_read_asset("page.css"),
        script="\n".join(_read_asset(f"{name}.js") for name in SCRIPT_NAMES),
        data=page_json.replace("<", "\\u003c"),  # Only "<" can end a script element or open a comment inside one.
    )


def _read_asset(name: str) -> str:
    return files("suitelens.report").joinpath("page", name).read_text(encoding="utf-8")


def _build_page_data(summary: RunSummary, comparison: Comparison | None) -> dict[str, Any]:
    results = summary.results
    notes = [*summary.caveats, *(f"Undecided: {reason}" for reason in results.undecided_reasons)]
    errors = [*results.gate_failures, *map(str, results.errors)]
    duration, duration_note = summary.duration_texts
    return {
        "hasRun": summary.has_run,
        "outcomes": list(summary.outcome_counts.items()),
        "notices": [*((text, False) for text in notes), *((text, True) for text in errors)],
        "duration": [duration, duration_note or f"{format_duration(summary.seconds)} in tests and fixtures"],
        "timeParts": summary.time_rows,
        "pyramid": [vars(tier) | {"target_description": tier.target_description} for tier in summary.pyramid],
        "unsizedCount": summary.unsized_count,
        "sizeNotes": [summary.markers.sentence, summary.unsized_note],
        "causes": list(map(_serialize_cause, summary.causes)),
        "fixtures": list(map(vars, results.fixtures)),
        "ruleCounts": summary.rule_counts,
        "rules": [_serialize_rule(code) for code, _, _ in summary.rule_counts if code in RULES],
        "findings": results.findings and [finding._asdict() for finding in results.findings],
        "merges": results.merges or {},
        "changes": comparison and _serialize_comparison(comparison),
        "tests": _build_test_columns(results),
    }


def _serialize_cause(cause: Cause) -> dict[str, Any]:
    return {
        "title": " at ".join(filter(None, (cause.origin, cause.location and f"`{cause.location}`"))),
        "description": cause.description,
        "advice": cause.advice or None,
        "seconds": cause.seconds,
        "resources": cause.resources,
        "testIndexes": None if isinstance(cause.test_indexes, range) else cause.test_indexes,  # None means all.
        "soleCauseCount": cause.sole_cause_count,
    }


def _serialize_rule(code: str) -> dict[str, Any]:
    rule = RULES[code]
    paragraphs = [rule.summary, *rule.explanation.split("\n\n"), f"What to do: {rule.help}."]
    return {
        "code": code,
        "paragraphs": paragraphs,
        "examples": [(entry.is_flagged, entry.code) for entry in rule.examples],
    }


def _serialize_comparison(comparison: Comparison) -> dict[str, Any]:
    groups = [
        {
            "name": name,
            "title": format_group_title(name, len(rows)),
            "rows": rows,
            "hasTests": name != "removed" and not name.endswith("fixtures"),
        }
        for name, rows in comparison.groups.items()
    ]
    return {"headline": comparison.headline, "oldRun": comparison.old_run or "the old run", "groups": groups}


def _build_test_columns(results: Results) -> dict[str, Any]:
    """Return the tests in columnar form, which is a fraction of the size of a list of objects and faster to parse."""
    tests = results.tests
    segments = [_split_into_segments(test.nodeid) for test in tests]
    return {
        "file": _encode_column(file for file, _, _ in segments),
        "function": _encode_column(function for _, function, _ in segments),
        "parameters": _encode_column(parameters for _, _, parameters in segments),
        "line": [test.line or 0 for test in tests],
        "path": _encode_column(test.path for test in tests),
        "microseconds": [round((test.duration + test.import_duration) * 1e6) for test in tests],
        "sharedMicroseconds": [round(test.shared_duration * 1e6) for test in tests],
        "message": _encode_column(test.message for test in tests),
        "fixtures": _encode_column(_get_fixture_rows(test, results) if test.fixtures else () for test in tests),
        "status": _encode_column(map(_get_status_row, tests)),
        "observations": _encode_column(tuple(map(_get_observation_row, test.observations)) for test in tests),
    }


def _get_fixture_rows(test: RecordedTest, results: Results) -> tuple[tuple[int, int], ...]:
    return tuple(
        (index, round(seconds * 1e6))
        for index, seconds in sorted(test.fixtures.items(), key=lambda item: -item[1])
        if seconds >= MIN_FIXTURE_SECONDS or (seconds and results.fixtures[index].scope != "function")
    )


def _split_into_segments(nodeid: str) -> tuple[str, str, str]:
    """Split `nodeid` into three strings whose concatenation equals it: ("a.py", "::test", "[1]")."""
    path, local_id = split_nodeid(nodeid)
    name_end = len(nodeid) - len(local_id) + len(split_parameters(local_id)[0])
    return path, nodeid[len(path) : name_end], nodeid[name_end:]


def _encode_column(values: Iterable[Hashable]) -> dict[str, list[Any]]:
    """Dictionary-encode `values`: store each distinct value once, and its index for each row."""
    codes_by_value: dict[Hashable, int] = {}
    codes = [codes_by_value.setdefault(value, len(codes_by_value)) for value in values]
    return {"values": list(codes_by_value), "codes": codes}
