"""Partial parsing: skip function bodies, which make up most of a file and are rarely needed.

A body ends at the first line, outside any string, that is indented no deeper than its header. A line inside
brackets can match that rule too, but cutting there leaves a bracket unmatched, and then the whole file is parsed.
Partial parsing misses syntax errors in the skipped bodies. `has_valid_bytecode` or `find_compiler_warnings` can show
that there are none.
"""

import ast
import bisect
import functools
import os
import re
import struct
import sys
import warnings
from collections.abc import Container
from importlib.util import source_hash

from suitelens.errors import SourceError
from suitelens.source.file import PYTHON_VERSION, Source, parse_source
from suitelens.source.syntax import Bindings, DefinitionNode, FunctionNode, get_bindings

CallableNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

STRING_REGEX = "|".join(
    rf"{quote * 3}(?:[^{quote}\\]++|\\.|{quote}(?!{quote * 2}))*+{quote * 3}|{quote}(?:[^{quote}\\\n]++|\\.)*+{quote}"
    for quote in ('"', "'")
)
NON_CODE_REGEX = rf"{STRING_REGEX}|\\.|#[^\n]*+"
CONTINUATION_REGEX = r"\n(?=(?P=indent)[ \t]|[ \t]*+[\n#)\]}])"
HEADER_REGEX = rf"""(?:[^'"#\\\n:]++|:(?![ \t]*+[#\n])|{NON_CODE_REGEX}|{CONTINUATION_REGEX})*+:[^\n]*+"""
BODY_REGEX = rf"""(?:[^'"#\\\n]++|{CONTINUATION_REGEX}|{NON_CODE_REGEX})*+"""
DEFINITION_PATTERN = re.compile(rf"\n(?P<indent>[ \t]*+){HEADER_REGEX}(?P<body>{BODY_REGEX})(?=\n)", re.DOTALL)
HASH_BASED_PYC_FLAGS = (b"\x01", b"\x03")


def _compile_scanner(header_regex: str) -> re.Pattern[str]:
    """Compile a pattern that matches all code before the next line that starts with `header_regex`."""
    return re.compile(rf"""(?:[^'"#\\\n]++|\n(?!{header_regex})|{NON_CODE_REGEX})*+""", re.DOTALL)


FUNCTION_SCANNER = _compile_scanner(r"[ \t]*+(?:async )?def ")
FUNCTION_OR_CLASS_SCANNER = _compile_scanner(r"[ \t]*+(?:async )?def |class ")


class PartialTree:
    """The syntax tree of a file. `skipped_sources` has the source of each unparsed definition, by line number."""

    def __init__(self, tree: ast.Module, path: str, text: str, skipped_sources: dict[int, str] | None = None) -> None:
        self.tree = tree
        self._path = path
        self._text = text
        self._skipped_sources = skipped_sources or {}
        self._is_generator: dict[ast.AST, bool] = {}
        self._local_names: dict[ast.AST, Bindings] = {}

    def parse_body(self, node: DefinitionNode) -> list[ast.stmt]:
        """Return the body of `node`. If it was skipped, parse it and store it in `node`. An invalid one is `pass`."""
        source = self._skipped_sources.pop(node.lineno, None)
        if source is not None:
            is_indented = source[0] in " \t"
            padding = "\n" * (node.lineno - 2) + "if 1:\n" if is_indented else "\n" * (node.lineno - 1)
            try:
                statement = parse_source(padding + source, self._path).body[0]
            except SourceError:
                return node.body
            definition = statement.body[0] if isinstance(statement, ast.If) else statement
            assert isinstance(definition, DefinitionNode)
            node.body, node.end_lineno = definition.body, definition.end_lineno
        return node.body

    def get_local_names(self, node: FunctionNode) -> Container[str]:
        if node not in self._local_names:
            self._local_names[node] = get_bindings(ast.Module(self.parse_body(node)))
        return self._local_names[node]

    def is_generator(self, node: CallableNode) -> bool:
        if isinstance(node, ast.Lambda):
            return bool(self._yield_lines) and _contains_yield(node.body)
        if not self._may_yield(node):
            return False
        if node not in self._is_generator:
            self._is_generator[node] = any(map(_contains_yield, self.parse_body(node)))
        return self._is_generator[node]

    def _may_yield(self, node: DefinitionNode) -> bool:
        """Return whether the text of `node` contains "yield", without parsing or walking its body."""
        if not self._yield_lines:
            return False
        index = bisect.bisect_left(self._yield_lines, node.lineno)
        source = self._skipped_sources.get(node.lineno)
        last_line = (node.end_lineno or 0) if source is None else node.lineno + source.count("\n")
        return index < len(self._yield_lines) and self._yield_lines[index] <= last_line

    @functools.cached_property
    def _yield_lines(self) -> list[int]:
        lines = self._text.replace("\r\n", "\n").replace("\r", "\n").split("\n") if "yield" in self._text else []
        return [line_number for line_number, line in enumerate(lines, 1) if "yield" in line]


def _contains_yield(root: ast.AST) -> bool:
    pending_nodes = [root]
    for node in pending_nodes:
        if type(node) in (ast.Yield, ast.YieldFrom):
            return True
        if not isinstance(node, CallableNode):
            pending_nodes += ast.iter_child_nodes(node)
    return False


def parse_without_bodies(text: str, path: str, *, skip_classes: bool) -> PartialTree:
    """Parse `text` without the bodies of its functions and, if `skip_classes`, of its top-level classes."""
    stripped = None if "\r" in text or "\f" in text else _strip_bodies(f"\n{text}\n", skip_classes)
    if stripped is not None:
        stripped_text, skipped_sources = stripped
        try:
            return PartialTree(parse_source(stripped_text, path), path, text, skipped_sources)
        except SourceError:
            pass
    return PartialTree(parse_source(text, path), path, text)


def _strip_bodies(text: str, skip_classes: bool) -> tuple[str, dict[int, str]] | None:
    """Replace each body with `pass`, keeping line numbers. Return the new text and the definitions' sources."""
    scanner = FUNCTION_OR_CLASS_SCANNER if skip_classes else FUNCTION_SCANNER
    chunks, skipped_sources = [], {}
    copied_offset = offset = line_number = 0
    while (offset := scanner.match(text, offset).end()) < len(text):  # type: ignore[union-attr]
        if text[offset] != "\n":
            return None  # The scanner stopped at a string that STRING_REGEX does not match.
        match = DEFINITION_PATTERN.match(text, offset)
        if match is None or not match["body"].strip():
            offset += 1  # A one-line definition.
            continue
        line_number += text.count("\n", copied_offset, offset + 1)
        skipped_sources[line_number] = text[offset + 1 : match.end()]
        body_offset, body_line_count = match.start("body"), match["body"].count("\n")
        chunks += [text[copied_offset:body_offset], f"\n{match['indent']} pass", "\n" * (body_line_count - 1)]
        line_number += text.count("\n", offset + 1, body_offset) + body_line_count
        copied_offset = offset = match.end()
    return "".join([*chunks, text[copied_offset:]])[1:], skipped_sources


def find_compiler_warnings(source: Source) -> list[int]:
    """Compile `source` and return the lines of its warnings. Raise SourceError if it does not compile."""
    with warnings.catch_warnings(record=True, action="always") as recorded_warnings:
        try:
            compile(source.text, source.path, "exec", dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            parse_source(source.text, source.path)  # If the parser rejects it too, report that error.
            line, message = getattr(error, "lineno", 1), getattr(error, "msg", "it is nested too deeply")
            raise SourceError(source.path, line or 1, f"syntax error: {message} ({PYTHON_VERSION})") from None
    return [warning.lineno for warning in recorded_warnings]


def has_valid_bytecode(path: str, data: bytes) -> bool:
    """Return whether `__pycache__` has up-to-date bytecode for the file at `path`, whose content is `data`."""
    directory, file_name = os.path.split(path)
    cache_directory = os.path.join(directory, "__pycache__")
    try:
        pyc_names_by_module = _list_bytecode_files(cache_directory, os.stat(cache_directory).st_mtime_ns)
        for pyc_name in pyc_names_by_module.get(file_name.removesuffix(".py"), ()):
            with open(os.path.join(cache_directory, pyc_name), "rb", buffering=0) as file:
                header = file.read(16)
            if header[8:] == (source_hash(data) if header[4:5] in HASH_BASED_PYC_FLAGS else _pack_mtime_and_size(path)):
                return True
    except OSError:
        pass
    return False


def _pack_mtime_and_size(path: str) -> bytes:
    status = os.stat(path)
    return struct.pack("<II", int(status.st_mtime) & 0xFFFFFFFF, status.st_size)


@functools.lru_cache(maxsize=256)
def _list_bytecode_files(cache_directory: str, _mtime_ns: int) -> dict[str, list[str]]:
    """Return the file names by module name. A tool that compiles its own bytecode appends to the cache tag."""
    names_by_module: dict[str, list[str]] = {}
    for file_name in os.listdir(cache_directory):
        module_name, cache_tag, _ = file_name.partition(f".{sys.implementation.cache_tag}")
        if cache_tag:
            names_by_module.setdefault(module_name, []).append(file_name)
    return names_by_module
