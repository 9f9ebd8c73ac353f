"""Suppression comments: `# suitelens: ignore RULE, RULE -- reason`, and `ignore-file` for the whole file."""

import ast
import re
import tokenize
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from suitelens.source.file import Source
from suitelens.source.syntax import get_first_line, get_last_line

PREFIX_PATTERN = re.compile(r"#\s*suitelens\s*:")
DIRECTIVE_PATTERN = re.compile(r"ignore(-file)?\s+(.+)")
DIRECTIVE_END_PATTERN = re.compile(r"(?:^|\s)--|#")
WHOLE_FILE_LINE = 0
LAYOUT_TOKEN_TYPES = frozenset({tokenize.NL, tokenize.NEWLINE, tokenize.INDENT, tokenize.DEDENT, tokenize.ENDMARKER})


class SuppressionComment(NamedTuple):
    line: int
    column: int
    """The 0-based column of the `#`."""
    aliases: tuple[str, ...]
    """The rule codes or names, as written. Empty if the comment is malformed."""
    is_whole_file: bool

    def get_key(self, alias: str) -> str:
        return f"{self.line}:{self.column}:{alias}"


class Suppressions:
    def __init__(self, source: Source) -> None:
        """`source` must be valid Python, or a configuration file."""
        self.comments: list[SuppressionComment] = []
        self._comments_by_line: dict[int, list[SuppressionComment]] = defaultdict(list)
        if "suitelens" in source.text and PREFIX_PATTERN.search(source.text):
            self._read_comments(source)

    def find_covering(self, code: str, name: str, nodes: Iterable[ast.stmt]) -> list[tuple[SuppressionComment, str]]:
        """Return the comments that suppress the rule for any of `nodes`, each with the alias that it uses."""
        if not self.comments:
            return []
        lines = [WHOLE_FILE_LINE, *(line for node in nodes for line in _get_header_lines(node))]
        comments = [comment for line in lines for comment in self._comments_by_line.get(line, ())]
        return [
            (comment, alias)
            for comment in comments
            for alias in comment.aliases
            if alias == name or alias.upper() == code
        ]

    def _read_comments(self, source: Source) -> None:
        standalone_comments: list[SuppressionComment] = []  # These also apply to the next line of code.
        last_code_line = 0
        lines = (line.rstrip("\r\n") + "\n" for line in source.lines)
        if not source.path.endswith(".py"):  # Replace each setting by a name, which the tokenizer accepts.
            lines = (re.sub(r"^[^#\n]*[^#\s][^#\n]*", lambda match: "x" * len(match[0]), line) for line in lines)
        for token in tokenize.generate_tokens(lines.__next__):
            if token.type == tokenize.COMMENT:
                for comment in _parse_comment(token.string, *token.start):
                    self.comments.append(comment)
                    self._comments_by_line[WHOLE_FILE_LINE if comment.is_whole_file else comment.line].append(comment)
                    if last_code_line != comment.line:
                        standalone_comments.append(comment)
            elif token.type not in LAYOUT_TOKEN_TYPES:
                last_code_line = token.end[0]
                self._comments_by_line[token.start[0]] += standalone_comments
                standalone_comments = []


def _parse_comment(text: str, line: int, column: int) -> Iterator[SuppressionComment]:
    """Yield each suitelens directive in `text`, which may have others: `# noqa: E501  # suitelens: ignore RULE`."""
    for prefix in PREFIX_PATTERN.finditer(text):
        end = DIRECTIVE_END_PATTERN.search(text, prefix.end())
        directive = DIRECTIVE_PATTERN.fullmatch(text[prefix.end() : end.start() if end else None].strip())
        aliases = dict.fromkeys(directive[2].replace(",", " ").split()) if directive else {}
        yield SuppressionComment(line, column + prefix.start(), tuple(aliases), bool(directive and directive[1]))


def _get_header_lines(node: ast.stmt) -> range:
    """Return all lines of a simple statement, or those of a compound statement from its decorators to its colon."""
    body = getattr(node, "body", None)
    end_line = max(node.lineno + 1, get_first_line(body[0])) if body else get_last_line(node) + 1
    return range(get_first_line(node), end_line)
