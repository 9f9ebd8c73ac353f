"""Text edits, and the character offsets of the nodes, lines and tokens that they apply to."""

import ast
import io
import re
import tokenize
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple, Self

from suitelens.source.file import parse_source, split_lines
from suitelens.source.syntax import get_character_column, get_last_line

LINE_ENDING = re.compile(r"\r\n?|\n")
MAX_CODING_LINE = 2  # The last line on which a `coding:` comment is effective.


class Edit(NamedTuple):
    """The replacement of the characters from offset `start` up to `end` with `text`."""

    start: int
    end: int
    text: str = ""

    @classmethod
    def insert_at(cls, offset: int, text: str) -> Self:
        return cls(offset, offset, text)


def sort_edits(edits: Iterable[Edit]) -> list[Edit]:
    """Sort `edits` by offset. Insertions at the same offset keep their order."""
    return sorted(edits, key=lambda edit: (edit.start, edit.end))


def apply_edits(text: str, edits: Iterable[Edit], start: int = 0, end: int | None = None) -> str:
    """Return `text[start:end]` with `edits` applied. Their offsets are relative to the whole of `text`."""
    segments: list[str] = []
    for edit in sort_edits(edits):
        if edit.start < start:
            raise ValueError(f"two edits overlap at offset {edit.start}")
        segments += text[start : edit.start], edit.text
        start = edit.end
    return "".join([*segments, text[start:end]])


class Token(NamedTuple):
    """A token whose `start` and `end` are offsets into the text."""

    type: int
    string: str
    start: int
    end: int
    line: int


class SourceText:
    """Source code, indexed by line. Line numbers start at 1, as in a syntax tree."""

    def __init__(self, string: str) -> None:
        self.string = string
        self._lines = split_lines(string)
        self._line_offsets = [0, *accumulate(map(len, self._lines))]
        first_ending = LINE_ENDING.search(string)
        self._newline = first_ending.group() if first_ending else "\n"

    def get_line(self, line: int) -> str:
        """Return the text of `line` without its line ending, or "" if `line` is out of range."""
        return self._lines[line - 1].rstrip("\r\n") if 1 <= line <= len(self._lines) else ""

    def get_line_offset(self, line: int) -> int:
        return self._line_offsets[min(line - 1, len(self._lines))]

    def get_lines(self, first_line: int, last_line: int) -> str:
        return self.string[self.get_line_offset(first_line) : self.get_line_offset(last_line + 1)]

    def get_indentation(self, line: int) -> str:
        content = self.get_line(line).lstrip("\f")
        return content[: len(content) - len(content.lstrip(" \t"))]

    def is_blank(self, line: int) -> bool:
        return 1 <= line <= len(self._lines) and not self.get_line(line).strip()

    def is_comment(self, line: int) -> bool:
        """Return whether `line` starts with `#`. Only valid between statements: a string can contain such a line."""
        return self.get_line(line).lstrip().startswith("#")

    def get_start(self, node: Any) -> int:
        return self._get_offset(node.lineno, node.col_offset)

    def get_end(self, node: Any) -> int:
        return self._get_offset(node.end_lineno, node.end_col_offset)

    def get_segment(self, node: ast.AST) -> str:
        return self.string[self.get_start(node) : self.get_end(node)]

    def find_first_line(self, statement: ast.stmt) -> int:
        """Return the line of the first `@` of `statement`, or its own line if it has no decorators."""
        decorators = getattr(statement, "decorator_list", None)
        return self.find_decorator_line(decorators[0]) if decorators else statement.lineno

    def find_decorator_line(self, decorator: ast.expr) -> int:
        """Return the line of the `@`, which is above `decorator.lineno` if the expression is parenthesized."""
        line = decorator.lineno
        while not self.get_line(line).lstrip().startswith("@"):
            line -= 1
        return line

    def find_comments_start(self, statement: ast.stmt, after_line: int) -> int:
        """Return the first line of `statement`, including the comments directly above it and below `after_line`."""
        line = self.find_first_line(statement)
        while line - 1 > after_line and self.is_comment(line - 1):
            line -= 1
        return line

    def skip_blanks_above(self, line: int) -> int:
        """Return the first of the blank lines directly above `line`, or `line` if there are none."""
        while self.is_blank(line - 1):
            line -= 1
        return line

    def skip_blanks_below(self, line: int) -> int:
        """Return the last of the blank lines directly below `line`, or `line` if there are none."""
        while self.is_blank(line + 1):
            line += 1
        return line

    def replace_lines(self, first_line: int, last_line: int, replacement: str = "") -> Edit:
        start, end = self.get_line_offset(first_line), self.get_line_offset(last_line + 1)
        return Edit(start, end, self.convert_newlines(replacement))

    def insert_lines(self, before_line: int, text: str) -> Edit:
        return self.replace_lines(before_line, before_line - 1, text)

    def is_alone_on_lines(self, statement: ast.stmt) -> bool:
        """Return whether `statement` shares its lines with no other code."""
        before = self.string[self.get_line_offset(statement.lineno) : self.get_start(statement)]
        after = self.string[self.get_end(statement) : self.get_line_offset(get_last_line(statement) + 1)].strip()
        return not before.strip() and after[:1] in ("", "#")

    def iter_tokens(self, first_line: int, last_line: int) -> Iterator[Token]:
        """Tokenize a range of lines, which must consist of whole statements."""
        lines = (f"{self.get_line(line)}\n" for line in range(first_line, last_line + 1))
        for token in tokenize.generate_tokens(lines.__next__):
            start, end = (self.get_line_offset(first_line + row - 1) + column for row, column in token[2:4])
            yield Token(token.type, token.string, start, end, first_line + token.start[0] - 1)

    def split_literal(self, literal: ast.AST) -> list[str]:
        """Return the tokens of `literal`, with LF endings: a sign and a number, or implicitly concatenated strings."""
        segment = LINE_ENDING.sub("\n", self.get_segment(literal))
        tokens = tokenize.generate_tokens(io.StringIO(f"({segment})").readline)
        strings = (token.string for token in tokens if token.type != tokenize.COMMENT)
        return [string for string in strings if string not in ("(", ")", "", "\n")]

    def convert_newlines(self, text: str) -> str:
        return LINE_ENDING.sub(self._newline, text)

    def _get_offset(self, line: int, byte_offset: int) -> int:
        return self._line_offsets[line - 1] + get_character_column(self._lines[line - 1], byte_offset)


def parse_fragment(fragment: str, path: str) -> tuple[SourceText, ast.stmt]:
    """Parse the first statement of `fragment`, which may be indented. In the result, `fragment` starts at line 2."""
    code_line = next(line for line in fragment.split("\n") if line.strip() and not line.lstrip().startswith("#"))
    is_indented = code_line.lstrip("\f").startswith((" ", "\t"))
    text = SourceText(("if 1:\n" if is_indented else "\n") + fragment)
    statement = parse_source(text.string, path).body[0]
    return text, statement.body[0] if is_indented and isinstance(statement, ast.If) else statement
