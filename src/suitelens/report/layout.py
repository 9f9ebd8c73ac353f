"""Lay out terminal output as labelled sections and aligned columns."""

import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple
lazy import shutil
lazy import textwrap

from suitelens.report.formatting import escape_unprintable
from suitelens.terminal import colorize_text, should_use_color

LABEL_WIDTH = 10
MIN_WRAP_WIDTH = 30


class SectionLine(NamedTuple):
    text: str
    color: str | None = None
    wrap: bool = False
    """Whether the line may be wrapped. True for prose; false for table rows and for commands that users copy."""
    indent: int = 2
    """The indentation of continuation lines."""


class Section(NamedTuple):
    label: str
    lines: Sequence[SectionLine]


def build_prose_section(label: str, texts: Iterable[str], color: str = "", limit: int = sys.maxsize) -> Section:
    return Section(label, truncate_lines(limit, [SectionLine(text, color, wrap=True) for text in texts if text]))


def render_sections(sections: Iterable[Section], *, width: int | None = None, color: bool = False) -> list[str]:
    output_lines = []
    for section in sections:
        prefix = colorize_text(section.label, "bold", enabled=color) + " " * (LABEL_WIDTH - len(section.label))
        for line in section.lines:
            for text in _wrap_text(escape_unprintable(line.text), width if line.wrap else None, line.indent):
                output_lines.append(prefix + colorize_text(text, line.color, enabled=color))
                prefix = " " * LABEL_WIDTH
    return output_lines


def render_for_output(sections: Iterable[Section], output_file: str | None) -> str:
    """Return the text of `sections`. It is wrapped and colored only if it goes to a terminal, not to `output_file`."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() and not output_file else None
    return "\n".join(render_sections(sections, width=width, color=not output_file and should_use_color())) + "\n"


def truncate_lines(limit: int, lines: Sequence[SectionLine]) -> Sequence[SectionLine]:
    """Return at most `limit` lines. If any of `lines` are omitted, the last line gives their count."""
    if len(lines) <= limit:
        return lines
    return [*lines[: limit - 1], SectionLine(f"and {len(lines) - limit + 1:,} more", "dim")]


def align_columns(rows: Sequence[Sequence[str]], alignments: str) -> list[str]:
    """Format `rows` as lines. `alignments` has a `<` or `>` for each column. Empty columns are omitted."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    template = "  ".join(f"{{{index}:{alignments[index]}{width}}}" for index, width in enumerate(widths) if width)
    return [template.format(*row).rstrip() for row in rows]


def _wrap_text(text: str, width: int | None, indent: int) -> list[str]:
    if width is None:
        return [text]
    available_width = max(width - LABEL_WIDTH, MIN_WRAP_WIDTH + indent)
    return textwrap.wrap(
        text, available_width, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False
    )
