"""Comparison of an edited source file with the segments that were recorded for it."""

import warnings
lazy from collections.abc import Container

from suitelens.cache.fingerprints import compute_digest
from suitelens.dependencies.segments import Segment, split_source

CODE_CHANGED = "code outside function bodies changed"


class RelevantEditError(Exception):
    """The edit may change what importing the file does. The message says what was edited."""


class SourceEdit:
    """An edit of comments and of functions that were not executed. It may also add and remove inert functions.

    The constructor raises RelevantEditError for any other edit. `executed_lines` are the first lines of the functions
    among `old_segments` that were executed.
    """

    def __init__(self, old_segments: list[Segment], executed_lines: Container[int], source: bytes) -> None:
        if (new_segments := split_source(source)) is None:
            raise RelevantEditError("the file changed")
        self.source = source
        self.removed_functions, self.added_functions = _find_unmatched_functions(old_segments, new_segments)
        old_matches = [segment for segment in old_segments if segment not in self.removed_functions]
        new_matches = [segment for segment in new_segments if segment not in self.added_functions]
        for old, new in zip(old_matches, new_matches, strict=False):
            if old.header_digest != new.header_digest:
                is_same_function = old.name and old.name == new.name
                raise RelevantEditError(f"the definition of {new.name} changed" if is_same_function else CODE_CHANGED)
        if len(old_matches) != len(new_matches):
            raise RelevantEditError(CODE_CHANGED)
        for segment in self.removed_functions:
            if segment.line in executed_lines:
                raise RelevantEditError(f"the function {segment.name} was removed")
        for segment in self.added_functions:
            _check_function(segment)
        for old, new in zip(old_matches, new_matches, strict=True):
            if old.body_digest != new.body_digest:
                if old.line in executed_lines:
                    raise RelevantEditError(f"the function {new.name} changed")
                _check_function(new)
        self.new_lines = {old.line: new.line for old, new in zip(old_matches, new_matches, strict=True) if old.name}
        """The current first line of each function, by its recorded first line."""
        is_restructured = self.added_functions or self.removed_functions
        self.structure_digest = compute_digest([each.header_digest for each in new_segments]) if is_restructured else ""
        """Identifies the added and removed functions. Empty if there are none."""
        self.lines_digest = compute_digest([segment.line for segment in new_segments])


def is_compilable(source: bytes) -> bool:
    """Return whether `source` compiles without an error or a warning. Either can be a collection error."""
    try:
        with warnings.catch_warnings(action="error"):
            compile(source, "<edited>", "exec", dont_inherit=True)
    except SyntaxError, ValueError, RecursionError, MemoryError, Warning:
        return False
    return True


def _check_function(segment: Segment) -> None:
    is_indented = segment.text.lstrip(b"\n").startswith((b" ", b"\t"))
    if not is_compilable(b"class Parent:" * is_indented + segment.text + b"\n"):
        raise RelevantEditError(f"compiling the function {segment.name} gives an error or a warning")


def _find_unmatched_functions(old: list[Segment], new: list[Segment]) -> tuple[list[Segment], list[Segment]]:
    """Return the inert functions of `old` that `new` lacks, and those of `new` that `old` lacks.

    The common prefix and suffix are skipped first, because methods of different classes may have the same name.
    """
    start, end, length = 0, 0, min(len(old), len(new))
    while start < length and old[start].header_digest == new[start].header_digest:
        start += 1
    while start + end < length and old[-1 - end].header_digest == new[-1 - end].header_digest:
        end += 1
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    old_names, new_names = {segment.name for segment in old}, {segment.name for segment in new}
    return (
        [segment for segment in old if segment.is_inert and segment.name not in new_names],
        [segment for segment in new if segment.is_inert and segment.name not in old_names],
    )
