"""Render the report as GitHub-flavored Markdown, short enough for a job summary or a comment."""

import re
from collections.abc import Iterator, Sequence

from suitelens.report.comparison import Comparison
from suitelens.report.formatting import escape_unprintable, format_duration
from suitelens.report.summary import RunSummary

# These limits keep every report below the 1 MiB that GitHub allows for a job summary.
MAX_ROWS = 10
MAX_LONG_TABLE_ROWS = 50
MAX_CELL_LENGTH = 300


def render_markdown(summary: RunSummary, comparison: Comparison | None = None) -> str:
    return "\n\n".join(_render_blocks(summary, comparison)) + "\n"


def _render_blocks(summary: RunSummary, comparison: Comparison | None) -> Iterator[str]:
    results = summary.results
    yield "## suitelens" + (f": {_format_code(title)}" if (title := results.title or results.project) else "")
    if comparison:
        yield from _render_changes(comparison)
        yield "### This run"
    yield _escape_markdown(summary.headline) + "."
    yield from (f"> **{_escape_markdown(text)}**" for text in (*summary.caveats, *results.gate_failures))
    yield from _render_table("Errors", ["Error"], [[_format_code(str(error))] for error in results.errors])
    failure_rows = [
        [_format_code(test.nodeid), _format_code(test.message or "")] for test in results.tests if test.failed
    ]
    yield from _render_table("Failed", ["Test", "Error"], failure_rows)
    yield from _render_sizes(summary)
    time_rows = [[duration, share, _format_prose(label)] for duration, share, label in summary.time_rows]
    yield from _render_table("Where the time goes", ["Time:", "Share:", "Part"], time_rows, limit=MAX_LONG_TABLE_ROWS)
    cause_rows = [
        [
            "" if cause.seconds is None else format_duration(cause.seconds),
            f"{len(cause.test_indexes):,}",
            *map(_format_prose, (cause.title, cause.description, cause.advice)),
        ]
        for cause in summary.causes[:MAX_ROWS]
    ]
    yield from _render_table("Causes", ["Time:", "Tests:", "Cause", "Evidence", "Hint"], cause_rows)
    module_rows = [[duration, share, _format_code(path)] for duration, share, path in summary.module_rows]
    yield from _render_table("Slowest modules", ["Time:", "Share:", "Module"], module_rows)
    rule_rows = [[f"{count:,}", _format_code(code), _format_code(name)] for code, name, count in summary.rule_counts]
    yield from _render_table("Findings", ["Findings:", "Rule", "Name"], rule_rows, limit=MAX_LONG_TABLE_ROWS)


def _render_sizes(summary: RunSummary) -> Iterator[str]:
    rows = [
        [*cells, f"**{tier.target_description}: missed**" if tier.is_missed else tier.target_description, duration]
        for tier, (*cells, duration) in zip(summary.pyramid, summary.size_rows, strict=True)
    ]
    if summary.unsized_count:
        rows.append(["no size", f"{summary.unsized_count:,}", "", "", ""])
    yield from _render_table("Sizes", ["Size", "Tests:", "Share:", "Target", "Time:"], rows)
    if sentence := summary.markers.sentence:
        yield f"{sentence}."


def _render_changes(comparison: Comparison) -> Iterator[str]:
    yield "### Changes"
    yield _escape_markdown(comparison.headline)
    for title, rows in comparison.groups.items():
        headers = ["Name", "Change"] if rows[0][1] else ["Test"]
        cells = [[_format_code(text) for text in row[: len(headers)]] for row in rows]
        yield from _render_table(title.capitalize(), headers, cells, heading_level=4, limit=MAX_LONG_TABLE_ROWS)


def _render_table(
    title: str, headers: Sequence[str], rows: Sequence[Sequence[str]], *, heading_level: int = 3, limit: int = MAX_ROWS
) -> Iterator[str]:
    """Yield a heading and a table, unless `rows` is empty. A header that ends in ":" right-aligns its column."""
    if not rows:
        return
    yield f"{'#' * heading_level} {title}"
    header_row = [header.rstrip(":") for header in headers]
    delimiter_row = ["--:" if header.endswith(":") else "---" for header in headers]
    yield "\n".join(f"| {' | '.join(row)} |" for row in (header_row, delimiter_row, *rows[:limit]))
    if len(rows) > limit:
        yield f"And {len(rows) - limit:,} more."


def _format_prose(text: str) -> str:
    """Format `text` literally, except that each part in backticks becomes code."""
    parts = text[:MAX_CELL_LENGTH].split("`")
    return "".join(_format_code(part) if index % 2 else _escape_markdown(part) for index, part in enumerate(parts))


def _format_code(text: str) -> str:
    """Format `text` as literal code. Use a <code> element for characters that a code span in a table cannot hold."""
    if len(text := escape_unprintable(text)) > MAX_CELL_LENGTH:
        text = text[:MAX_CELL_LENGTH] + "…"
    if re.search(r"[`|\\<>]|^ | $", text):
        return f"<code>{_escape_markdown(text)}</code>"
    return text and f"`{text}`"


def _escape_markdown(text: str) -> str:
    """Replace the characters that start markup, a mention or an autolink with numeric character references."""
    pattern = r"[\\`*_\[\]<>|&~$@]|:(?=/)|(?<=www)\."
    return re.sub(pattern, lambda match: f"&#{ord(match[0])};", escape_unprintable(text))
