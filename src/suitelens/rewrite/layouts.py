"""A file's formatting style, and a pretty printer that applies it.

The printer is Wadler's: a group is printed flat if it fits, and otherwise breaks at each of its soft lines.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from suitelens.config.toml import load_toml
from suitelens.paths import iter_ancestors
from suitelens.source.file import Source
from suitelens.source.syntax import DefinitionNode
from suitelens.terminal import get_display_width

CONFIG_FILE_NAMES = (".ruff.toml", "ruff.toml", "pyproject.toml")
QUOTES_BY_STYLE = frozendict(single="'", double='"')
OPENING_QUOTE = re.compile(r"""[(\[{=,]\s*[rbftRBFT]{0,2}(["'])(?!\1\1)""")
MAX_EXTEND_DEPTH = 10
type Layout = str | Conditional | Indent | LayoutGroup | list[Layout]
type _StackEntry = tuple[Layout, str, bool]
"""A layout that remains to be printed, its indentation, and whether its enclosing group is broken."""


@dataclass(frozen=True, slots=True)
class FormatStyle:
    line_length: int
    indent: str
    tab_width: int
    quote: str
    magic_trailing_comma: bool
    """Whether a trailing comma forces one item per line."""
    settings: dict[str, Any]

    def format_string(self, value: str) -> str:
        """Return a string literal for `value`, which must not contain a quote or a backslash."""
        return f"{self.quote}{value}{self.quote}"

    def measure_width(self, text: str) -> int:
        return get_display_width(text.replace("\t", " " * self.tab_width))


def detect_style(source: Source) -> FormatStyle:
    """Return the style in the nearest Ruff or Black settings, inferring the indent and default quote from `source`."""
    directories = iter_ancestors(os.path.dirname(source.path))
    paths = (os.path.join(directory, name) for directory in directories for name in CONFIG_FILE_NAMES)
    settings = next((table for table in map(_load_formatter_settings, paths) if table is not None), {})
    statements = (node.body[0] for node in source.tree.body if isinstance(node, DefinitionNode))
    prefixes = (source.lines[statement.lineno - 1][: statement.col_offset].lstrip("\f") for statement in statements)
    quotes = OPENING_QUOTE.findall(source.text)
    dominant_quote = "'" if quotes.count("'") > quotes.count('"') else '"'
    return FormatStyle(
        line_length=_get_positive_integer(settings, "line-length", 88),
        indent=next(filter(str.isspace, prefixes), "    "),
        tab_width=_get_positive_integer(settings, "indent-width", 4),
        quote=QUOTES_BY_STYLE.get(str(settings.get("quote-style")), dominant_quote),
        magic_trailing_comma=settings.get("skip-magic-trailing-comma") is not True,
        settings=settings,
    )


def _get_positive_integer(settings: dict[str, Any], key: str, default: int) -> int:
    return value if type(value := settings.get(key)) is int and value > 0 else default


def _load_formatter_settings(path: str, extend_depth: int = 0) -> dict[str, Any] | None:
    """Return the formatter, isort and pytest-style settings in `path` as one flat table, or None if it has none."""
    if not os.path.isfile(path):
        return None
    try:
        table = load_toml(path)
        if os.path.basename(path) == "pyproject.toml":
            tools = table.get("tool", {})
            if "ruff" not in tools and "black" not in tools:
                return None
            table = tools.get("black", {}) | tools.get("ruff", {})
        inherited = None
        if "extend" in table and extend_depth < MAX_EXTEND_DEPTH:
            inherited = _load_formatter_settings(os.path.join(os.path.dirname(path), table["extend"]), extend_depth + 1)
        lint_table = table.get("lint", table)
        tables = (table.get("format", {}), lint_table.get("isort", {}), lint_table.get("flake8-pytest-style", {}))
        return {**(inherited or {}), **table, **{**entries for entries in tables}}
    except OSError, ValueError, TypeError, AttributeError:
        return None  # Invalid settings affect only the formatting, and the tool that owns them reports the error.


@dataclass(frozen=True, slots=True)
class Conditional:
    """Text that depends on whether the enclosing group is broken. A `broken_text` of None is a line break."""

    flat_text: str
    broken_text: str | None = None


class LineComment(str):
    """A comment. It must end its line, so it breaks every enclosing group."""


@dataclass(frozen=True, slots=True)
class Indent:
    content: Layout


class LayoutGroup:
    def __init__(self, *content: Layout, is_broken: bool = False) -> None:
        self.content = list(content)
        self.is_broken = is_broken or _must_break(self.content)


SPACE_OR_LINE, NOTHING_OR_LINE = Conditional(" "), Conditional("")
COMMA_IF_BROKEN = Conditional("", ",")


def join_layouts(separator: Layout, items: Sequence[Layout]) -> list[Layout]:
    return [part for item in items for part in (separator, item)][1:]


def build_bracketed(opening: Layout, content: Layout, closing: Layout, *, is_broken: bool = False) -> LayoutGroup:
    return LayoutGroup(opening, Indent([NOTHING_OR_LINE, content]), NOTHING_OR_LINE, closing, is_broken=is_broken)


def build_collection(opening: str, items: Sequence[Layout], closing: str, *, is_broken: bool = False) -> Layout:
    """Lay out `items` either all on one line or one per line."""
    content = _join_with_commas(items, is_broken)
    return build_bracketed(opening, content, closing, is_broken=is_broken) if items else opening + closing


def build_argument_list(items: Sequence[Layout], *, is_broken: bool = False) -> Layout:
    """Lay out `items` in parentheses: on one line, together on one indented line, or one per line."""
    content = LayoutGroup(_join_with_commas(items, is_broken), is_broken=is_broken)
    return build_bracketed("(", content, ")") if items else "()"


def render_layout(layout: Layout, indentation: str, style: FormatStyle) -> str:
    segments, column = [indentation], style.measure_width(indentation)
    stack: list[_StackEntry] = [(layout, indentation, True)]
    while stack:
        part, indentation, is_broken = entry = stack.pop()
        if isinstance(part, LayoutGroup):
            is_broken = part.is_broken or (is_broken and not _fits_flat(part, stack, style.line_length - column, style))
            stack.append((part.content, indentation, is_broken))
        elif (text := _expand_entry(entry, stack, style)) is not None:
            segments.append(text)
            column = style.measure_width(text.rpartition("\n")[2]) + (0 if "\n" in text else column)
    return "".join(segments)


def _join_with_commas(items: Sequence[Layout], is_broken: bool) -> Layout:
    trailing_comma = COMMA_IF_BROKEN if is_broken or len(items) > 1 else ""
    return [*join_layouts([",", SPACE_OR_LINE], items), trailing_comma]


def _must_break(layout: Layout) -> bool:
    match layout:
        case str():
            return "\n" in layout or isinstance(layout, LineComment)
        case list():
            return any(map(_must_break, layout))
        case Indent(content):
            return _must_break(content)
    return isinstance(layout, LayoutGroup) and layout.is_broken


def _fits_flat(group: LayoutGroup, outer_stack: list[_StackEntry], available_width: int, style: FormatStyle) -> bool:
    """Return whether `group`, and what follows it up to the next possible line break, fits in `available_width`."""
    stack: list[_StackEntry] = [(group.content, "", False)]
    following = reversed(outer_stack)
    while available_width >= 0 and (entry := stack.pop() if stack else next(following, None)):
        if (text := _expand_entry(entry, stack, style)) is not None:
            available_width -= style.measure_width(text.partition("\n")[0])
            if "\n" in text:
                break
    return available_width >= 0


def _expand_entry(entry: _StackEntry, stack: list[_StackEntry], style: FormatStyle) -> str | None:
    """Return the text of `entry` if it is a leaf. Otherwise push its children onto `stack` and return None."""
    part, indentation, is_broken = entry
    match part:
        case str():
            return part
        case Conditional(flat_text, broken_text):
            return (broken_text or f"\n{indentation}") if is_broken else flat_text
        case Indent(content):
            stack.append((content, indentation + style.indent, is_broken))
        case LayoutGroup():
            stack.append((part.content, indentation, is_broken))
        case list():
            stack += [(child, indentation, is_broken) for child in reversed(part)]
    return None
