"""The terminal report of a run. The pytest plugin prints part of it, so this must not import rich or pydantic."""

from collections.abc import Sequence

from suitelens.report import layout
from suitelens.report.costs import Cause
from suitelens.report.formatting import format_count, format_duration
from suitelens.report.layout import Section, SectionLine, build_prose_section
from suitelens.report.summary import RunSummary
from suitelens.sizes import SLOW_TEST_THRESHOLD_SECONDS
lazy from suitelens.report.comparison import Comparison

MAX_ROWS = 3
MAX_RULE_ROWS = 4
MAX_SIZE_SUMMARY_CAUSES = 5
MAX_CHANGE_ROWS = 20
SIZE_COLORS = frozendict(small="green", medium="yellow", large="magenta", xlarge="red")


def render_size_summary(summary: RunSummary, *, width: int | None = None, color: bool = False) -> list[str]:
    """Return the lines that the plugin adds to pytest's terminal summary."""
    causes = [
        cause for cause in summary.causes if cause.resources or (cause.seconds or 0) > SLOW_TEST_THRESHOLD_SECONDS
    ]
    sections = [
        build_prose_section("Note", summary.caveats, "yellow"),
        _build_pyramid_section(summary),
        build_cause_section("Causes", causes[:MAX_SIZE_SUMMARY_CAUSES]),
        build_prose_section("Markers", [summary.markers.sentence]),
    ]
    return layout.render_sections(sections, width=width, color=color)


def build_overview_sections(summary: RunSummary, comparison: Comparison | None = None) -> list[Section]:
    """Return the sections that `audit` and `report` print."""
    results = summary.results
    failures = [test.nodeid + (f" - {test.message}" if test.message else "") for test in results.tests if test.failed]
    time_lines = layout.align_columns(summary.time_rows or summary.module_rows[:MAX_ROWS], ">><")
    other_imports = [cause for cause in summary.causes[MAX_ROWS:] if cause.kind == "import"]
    return [
        build_prose_section("Tests", [summary.headline], "bold"),
        build_prose_section("Note", summary.caveats, "yellow"),
        build_prose_section("Undecided", results.undecided_reasons, limit=MAX_ROWS),
        build_prose_section("Errors", map(str, results.errors), "red", limit=MAX_ROWS),
        build_prose_section("Failed", failures, "red", limit=MAX_ROWS),
        build_prose_section("Gates", results.gate_failures, "red"),
        _build_pyramid_section(summary),
        build_prose_section("Markers", [summary.markers.sentence]),
        Section("Time", list(map(SectionLine, time_lines))),
        build_cause_section("Causes", summary.causes[:MAX_ROWS]),
        build_cause_section("Imports", other_imports[:MAX_ROWS]),
        _build_finding_section(summary),
        *([_build_change_section(comparison)] if comparison else []),
    ]


def build_cause_section(label: str, causes: Sequence[Cause]) -> Section:
    rows = [
        ("" if cause.seconds is None else format_duration(cause.seconds), format_count(len(cause.test_indexes), "test"))
        for cause in causes
    ]
    lines = []
    for cause, figures in zip(causes, layout.align_columns(rows, ">>"), strict=True):
        indent = len(figures) + 2
        lines.append(SectionLine(f"{figures}  {cause.title}: {cause.description}", wrap=True, indent=indent))
        if cause.advice:
            lines.append(SectionLine(f"{'':{indent}}hint: {cause.advice}", "cyan", wrap=True, indent=indent))
    return Section(label, lines)


def _build_change_section(comparison: Comparison) -> Section:
    lines = [SectionLine(comparison.headline, "bold", wrap=True)]
    for title, rows in comparison.groups.items():
        change_lines = [SectionLine(f"  {name}  {description}".rstrip()) for name, description in rows]
        lines += [SectionLine(f"{title}:"), *layout.truncate_lines(MAX_CHANGE_ROWS, change_lines)]
    return Section("Changes", lines)


def _build_pyramid_section(summary: RunSummary) -> Section:
    tiers = summary.pyramid if any(tier.test_count for tier in summary.pyramid) else []
    rows = [
        (*cells, tier.target_description and f"target {tier.target_description}", "missed" if tier.is_missed else "")
        for tier, cells in zip(tiers, summary.size_rows, strict=False)
    ]
    texts = layout.align_columns(rows, "<>>><<")
    lines = [SectionLine(text, SIZE_COLORS[tier.size]) for text, tier in zip(texts, tiers, strict=True)]
    if summary.unsized_note:
        lines.append(SectionLine(summary.unsized_note, "dim"))
    return Section("Sizes", lines)


def _build_finding_section(summary: RunSummary) -> Section:
    if summary.results.findings is None:
        return Section("Findings", [])
    rules = summary.rule_counts
    listed_rules = rules if len(rules) <= MAX_RULE_ROWS else rules[: MAX_RULE_ROWS - 1]
    rows = [(f"{count:,}", f"{code} {name}") for code, name, count in listed_rules]
    if omitted_counts := [count for _, _, count in rules[len(listed_rules) :]]:
        rows.append((f"{sum(omitted_counts):,}", f"from {format_count(len(omitted_counts), 'other rule')}"))
    lines = [SectionLine(text) for text in layout.align_columns(rows, "><")]
    return Section("Findings", lines or [SectionLine("none", "green")])
