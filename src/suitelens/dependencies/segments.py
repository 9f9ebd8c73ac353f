"""Fingerprints of the parts of a Python file, which ignore comments, blank lines and line numbers.

A file is split into segments: each function that is not nested in another function, and the code between those. The
split is lexical. Every imported project file is split when it is recorded, and parsing them all would take longer than
pytest takes to collect them. The parser runs only on functions that were edited.
"""

import re
from itertools import repeat
lazy import io
lazy import tokenize
lazy from collections.abc import Iterator

from suitelens.cache.fingerprints import hash_bytes

STRING_PATTERN = "|".join(
    rf"{quote * 3}(?:[^{quote}\\]++|\\.|{quote}(?!{quote * 2}))*+{quote * 3}|{quote}(?:[^{quote}\\\n]++|\\.)*+{quote}"
    for quote in "\"'"
)
STRING_OR_COMMENT = re.compile(rf"(?=[\"'#\\])(?:({STRING_PATTERN}|\\\n)|#[^\n]*+)".encode(), re.DOTALL)
FUNCTION_START = re.compile(rb"\n([ \t]*+)(?:async[ \t]++)?def[ \t]++([^ \t(\[]++)")
INTERPOLATION_PREFIXES = (b"f", b"t", b"F", b"T", b"r", b"R")
HIDE_NEWLINES = bytes.maketrans(b"\n", b"\0")
MASK_STRING = b'"' * 256
UNIFY_BRACKETS = bytes.maketrans(b"[{]}", b"(())")


class Segment:
    """A function, or the code between two functions, in which case `name` and `body_digest` are empty.

    `header_digest` covers what importing the file evaluates, and what is visible without calling the function: its
    decorators, signature and docstring, and whether it is a generator.
    """

    __slots__ = ("body_digest", "header_digest", "is_inert", "line", "name", "text")

    def __init__(self, name: str, line: int, header_digest: str, body_digest: str = "", is_inert: bool = False) -> None:
        self.name = name
        self.line = line
        """The first line, counted from 1. For a function, that of its first decorator."""
        self.header_digest = header_digest
        self.body_digest = body_digest
        self.is_inert = is_inert
        """Whether this is a function without decorators and default values, whose definition executes no code."""
        self.text = b""
        """The source of a function, without comments. It is never stored, because it may contain a secret."""


def encode_segments(segments: list[Segment]) -> bytes:
    rows = [f"{each.name}:{each.line}:{each.header_digest}:{each.body_digest}:{each.is_inert:d}" for each in segments]
    return " ".join(rows).encode()


def decode_segments(data: bytes) -> list[Segment]:
    rows = (row.split(":") for row in data.decode().split())
    return [Segment(name, int(line), header, body, is_inert == "1") for name, line, header, body, is_inert in rows]


def split_source(data: bytes) -> list[Segment] | None:
    """Return the segments of the source `data`, or None unless it is UTF-8 text that Python can tokenize."""
    data = data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    first_lines = b"".join(data.split(b"\n", 2)[:2]).lower()
    declares_other_encoding = b"coding" in first_lines and re.search(rb"coding[:=][ \t]*+(?!utf-?8\b)", first_lines)
    if declares_other_encoding or b"\r" in data or b"\f" in data or b"\0" in data:
        return None
    try:
        data.decode()
        code_parts, strings = _separate_strings(b"\n" + data + b"\n")
    except SyntaxError, ValueError, tokenize.TokenError:
        return None
    return list(_Splitter(code_parts, strings).iter_segments())


def _separate_strings(data: bytes) -> tuple[list[bytes], list[bytes]]:
    """Return the runs of code in `data`, and what lies between them: a string literal, or nothing for a comment."""
    parts = STRING_OR_COMMENT.split(data)
    code_parts, strings = parts[::2], [string or b"" for string in parts[1::2]]
    code = b"".join(code_parts)
    # A replacement field may contain quotes and line breaks, which a regular expression cannot follow.
    has_nested_quotes = (
        b'"' in code
        or b"'" in code
        or any(
            string.count(b"{") != string.count(b"}") or string.rfind(b"{") > string.rfind(b"}")
            for prefix, string in zip(code_parts, strings, strict=False)
            if prefix.endswith(INTERPOLATION_PREFIXES) and prefix[-2:].lower().strip(b"r").endswith((b"f", b"t"))
        )
    )
    return separate_strings_with_tokenizer(data) if has_nested_quotes else (code_parts, strings)


def separate_strings_with_tokenizer(data: bytes) -> tuple[list[bytes], list[bytes]]:
    """Do what `_separate_strings` does for any valid source, about ten times as slowly."""
    lines = io.StringIO(text := data.decode(), newline="\n").readlines()
    line_offsets = [0, 0]
    for line in lines:
        line_offsets.append(line_offsets[-1] + len(line))
    code_parts, strings = [], []
    depth = start = previous_end = 0
    for kind, token, (row, column), (end_row, end_column), _ in tokenize.generate_tokens(iter(lines).__next__):
        if depth == 0 and kind in (tokenize.STRING, tokenize.COMMENT, tokenize.FSTRING_START, tokenize.TSTRING_START):
            start = line_offsets[row] + column + len(token) - len(token.lstrip("bBfFrRtTuU"))
        elif depth == 0:
            continue
        depth += kind in (tokenize.FSTRING_START, tokenize.TSTRING_START)
        depth -= kind in (tokenize.FSTRING_END, tokenize.TSTRING_END)
        if depth == 0:
            code_parts.append(text[previous_end:start])
            previous_end = line_offsets[end_row] + end_column
            strings.append("" if kind == tokenize.COMMENT else text[start:previous_end])
    code_parts.append(text[previous_end:])
    return [part.replace("\\\n", "\\\0").encode() for part in code_parts], [string.encode() for string in strings]


class _Splitter:
    """Finds segments in two aligned copies of a file without comments, in which a line break always ends a line.

    In `_code`, a line break inside a string or after a backslash is a NUL. In `_masked`, every byte of a string is a
    double quote, and every bracket is round.
    """

    def __init__(self, code_parts: list[bytes], strings: list[bytes]) -> None:
        parts = [b""] * (len(code_parts) + len(strings))
        parts[::2] = code_parts
        parts[1::2] = map(bytes.translate, strings, repeat(HIDE_NEWLINES))
        self._code = b"".join(parts)
        parts[1::2] = map(bytes.translate, strings, repeat(MASK_STRING))
        self._masked = b"".join(parts).translate(UNIFY_BRACKETS)
        self._dedent_patterns: dict[int, re.Pattern[bytes]] = {}

    def iter_segments(self) -> Iterator[Segment]:
        """Offsets point at the line break that precedes a line."""
        code, offset, line = self._code, 0, 1
        while True:
            match = FUNCTION_START.search(self._masked, offset)
            start = self._find_decorators(offset, match.start(), match[1]) if match else len(code)
            if preceding_code := _normalize(code[offset:start]):
                yield Segment("", line, _compute_digest(preceding_code))
            if not match:
                return
            line += code.count(b"\n", offset, start) + code.count(b"\0", offset, start)
            offset = self._find_function_end(match.start(), len(match[1]))
            yield self._build_function(match[2].decode(), line, start, match.start(), offset)
            line += code.count(b"\n", start, offset) + code.count(b"\0", start, offset)

    def _build_function(self, name: str, line: int, start: int, signature_start: int, end: int) -> Segment:
        body_start = self._find_line_end(signature_start)
        is_inert = start == signature_start and b"=" not in self._masked[start:body_start]
        masked_body = self._masked[body_start:end]
        if masked_body.lstrip()[:2].lstrip(b"rRuU").startswith((b'"', b"(", b"\\")):  # It may be a docstring.
            body_start = self._find_line_end(end - len(masked_body.lstrip()))
        header, body = _normalize(self._code[start:body_start]), _normalize(self._code[body_start:end])
        if b"yield" in body:
            # Only the parser can tell whether the keyword belongs to a nested function or to a replacement field.
            keyword_count = len(re.findall(rb"(?<![\w\x80-\xff])yield(?![\w\x80-\xff])", masked_body))
            is_ambiguous = not keyword_count or b"def " in masked_body or b"lambda" in masked_body
            header += body if is_ambiguous else b"yield"
        if b"super" in body or b"__class__" in body:  # These add `__classcell__` to the namespace of the class.
            header += b"super"
        segment = Segment(name, line, _compute_digest(header), _compute_digest(body), is_inert)
        segment.text = self._code[start:end].replace(b"\0", b"\n")
        return segment

    def _find_decorators(self, start: int, signature_start: int, indent: bytes) -> int:
        """Return the offset of the first decorator of the function at `signature_start`, or that offset itself."""
        masked, prefix = self._masked, b"\n" + indent + b"@"
        offset = max(start, masked.rfind(b"\n" + indent + b"class ", start, signature_start))
        while (offset := masked.find(prefix, offset, signature_start)) >= 0:
            if self._is_balanced(offset, signature_start):
                return offset
            offset += 1
        return signature_start

    def _find_line_end(self, start: int) -> int:
        """Return the end of the logical line that starts at `start`."""
        masked, depth = self._masked, 0
        while (end := masked.find(b"\n", start + 1)) >= 0:
            depth += masked.count(b"(", start, end) - masked.count(b")", start, end)
            if depth <= 0:
                return end
            start = end
        return len(masked)

    def _find_function_end(self, start: int, indent_width: int) -> int:
        """Return the offset of the next logical line that is indented by `indent_width` or less."""
        if (pattern := self._dedent_patterns.get(indent_width)) is None:
            pattern = self._dedent_patterns[indent_width] = re.compile(rb"\n[ \t]{0,%d}+[^ \t\n]" % indent_width)
        masked, depth = self._masked, 0
        while match := pattern.search(masked, start + 1):
            depth += masked.count(b"(", start, match.start()) - masked.count(b")", start, match.start())
            start = match.start()
            if depth <= 0:
                return start
        return len(masked)

    def _is_balanced(self, start: int, end: int) -> bool:
        return self._masked.count(b"(", start, end) == self._masked.count(b")", start, end)


def _normalize(code: bytes) -> bytes:
    return b"\n".join(filter(None, map(bytes.rstrip, code.split(b"\n"))))


def _compute_digest(data: bytes) -> str:
    return hash_bytes(data, 8)
