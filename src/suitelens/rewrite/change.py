"""A validated new version of a user's file, its diff, and the only function that writes one."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from difflib import SequenceMatcher
from typing import Any

from suitelens.errors import SourceError
from suitelens.filesystem import StagedFile
from suitelens.paths import get_relative_path
from suitelens.project.project import Project
from suitelens.source.file import Source, parse_source
from suitelens.source.text import Edit, apply_edits, sort_edits

LINE = re.compile(r"[^\n]*\n|[^\n]+")
UNSAFE_PATH_CHARACTER = r'["\\\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]'
MAX_COMPARED_LINE_PAIRS = 250_000
"""difflib takes quadratic time, so a larger block is shown as all its old lines followed by all its new lines."""

type Opcode = tuple[Any, int, int, int, int]


class Change:
    """`source` with `edits` applied. Raises SourceError unless the text parses and every unedited byte is preserved."""

    def __init__(self, source: Source, edits: Iterable[Edit]) -> None:
        path, encoding = source.path, source.encoding
        self.source = source
        self.edits = sort_edits(edits)
        self.text = apply_edits(source.text, self.edits)
        try:
            parse_source(self.text, path)
            self.data = self.text.encode(encoding)
        except SourceError as error:
            raise SourceError(path, error.line, f"was not changed: the new text is invalid ({error.cause})") from None
        except UnicodeEncodeError:
            raise SourceError(path, 1, f"was not changed: the new text cannot be encoded as {encoding}") from None
        if source.text.encode(encoding) != source.data or Source(path, self.data).text != self.text:
            raise SourceError(path, 1, f"was not changed: encoding it as {encoding} would alter unedited bytes")


def links_outside(project: Project, path: str) -> bool:
    """Return whether a symlink leads from `path` to a file that is not the project's, and so must not be rewritten."""
    return project.is_project_file(path) and not project.is_project_file(project.get_real_path(path))


def write_changes(changes: Sequence[Change], written: list[Change]) -> None:
    """Write all of `changes`, or raise SourceError and write none. The caller must defer interrupts.

    Each change that is on disk afterwards is appended to `written`. After an error there is such a change only if
    restoring its file failed too.
    """
    committed: list[tuple[Change, StagedFile]] = []
    with ExitStack() as stack:

        def stage_file(data: bytes) -> StagedFile:
            file = stack.enter_context(StagedFile(path, preserve_metadata=True))
            file.write(data, sync=True)
            return file

        try:
            staged = []
            for change in changes:
                if os.path.exists(path := change.source.path) and not os.access(path, os.W_OK):
                    raise SourceError(path, 1, "is read-only")
                # The old content is staged now, so that restoring it needs no disk space. The last file never needs it.
                new_file = stage_file(change.data)
                staged.append((change, new_file, new_file if change is changes[-1] else stage_file(change.source.data)))
            for change, new_file, old_file in staged:
                if Source.read(path := change.source.path).data != change.source.data:
                    raise SourceError(path, 1, "was modified after it was read, so it was not overwritten")
                new_file.commit()
                committed.append((change, old_file))
        except BaseException as error:
            for change, old_file in committed:
                try:
                    old_file.commit()
                except OSError:
                    written.append(change)
            if isinstance(error, OSError):
                raise SourceError(path, 1, f"cannot be written: {error.strerror}") from None
            raise
        written += changes


def format_unified_diff(change: Change, rootdir: str) -> str:
    """Return a diff for `git apply` and `patch -p1`. Encoding it with `surrogateescape` restores non-UTF-8 bytes."""
    old_lines, new_lines = (
        LINE.findall(data.decode(errors="surrogateescape")) for data in (change.source.data, change.data)
    )
    # Neither `git apply` nor `patch` follows a symlink.
    path = get_relative_path(os.path.realpath(change.source.path), os.path.realpath(rootdir))
    lines = [f"--- {_quote_path(f'a/{path}')}\n", f"+++ {_quote_path(f'b/{path}')}\n"]
    for hunk in _group_into_hunks(_iter_opcodes(change, old_lines, new_lines)):
        lines.append(f"@@ -{_format_range(hunk[0][1], hunk[-1][2])} +{_format_range(hunk[0][3], hunk[-1][4])} @@\n")
        for tag, old_start, old_end, new_start, new_end in hunk:
            lines += (f"{' ' if tag == 'equal' else '-'}{line}" for line in old_lines[old_start:old_end])
            lines += (f"+{line}" for line in new_lines[new_start:new_end] if tag != "equal")
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def _group_into_hunks(opcodes: Iterable[Opcode]) -> Iterable[list[Opcode]]:
    joined: list[Opcode] = []
    for tag, old_start, old_end, new_start, new_end in opcodes:
        if tag == "equal" and joined and joined[-1][0] == tag:
            _, old_start, _, new_start, _ = joined.pop()
        joined.append((tag, old_start, old_end, new_start, new_end))
    matcher = SequenceMatcher[str]()
    matcher.get_opcodes = lambda: joined  # type: ignore[method-assign]
    return matcher.get_grouped_opcodes()


def _iter_opcodes(change: Change, old_lines: list[str], new_lines: list[str]) -> Iterator[Opcode]:
    """Compare only the edited lines, so that the time is linear in the size of the file."""
    text = change.source.text
    offset = old_index = new_index = 0
    for start, end, edits in _group_edits_into_blocks(text, change.edits):
        if equal_count := text.count("\n", offset, start):
            yield "equal", old_index, old_index + equal_count, new_index, new_index + equal_count
        old_index, new_index, offset = old_index + equal_count, new_index + equal_count, end
        old_block = old_lines[old_index : old_index + len(LINE.findall(text, start, end))]
        new_block = new_lines[new_index : new_index + len(LINE.findall(apply_edits(text, edits, start, end)))]
        block_opcodes: list[Opcode] = [("replace", 0, len(old_block), 0, len(new_block))]
        if len(old_block) * len(new_block) <= MAX_COMPARED_LINE_PAIRS:
            block_opcodes = list(SequenceMatcher(None, old_block, new_block, autojunk=False).get_opcodes())
        for tag, old_start, old_end, new_start, new_end in block_opcodes:
            yield tag, old_index + old_start, old_index + old_end, new_index + new_start, new_index + new_end
        old_index, new_index = old_index + len(old_block), new_index + len(new_block)
    if old_index < len(old_lines):
        yield "equal", old_index, len(old_lines), new_index, len(new_lines)


def _group_edits_into_blocks(text: str, edits: list[Edit]) -> list[tuple[int, int, list[Edit]]]:
    """Return the start offset, end offset and edits of each run of consecutive edited lines."""
    blocks: list[tuple[int, int, list[Edit]]] = []
    for edit in edits:
        start, end = text.rfind("\n", 0, edit.start) + 1, text.find("\n", edit.end) + 1 or len(text)
        block_edits: list[Edit] = []
        if blocks and start <= blocks[-1][1]:
            start, _, block_edits = blocks.pop()
        block_edits.append(edit)
        blocks.append((start, end, block_edits))
    return blocks


def _format_range(start: int, end: int) -> str:
    return f"{start + 1 if end > start else start},{end - start}"


def _quote_path(path: str) -> str:
    escaped = re.sub(UNSAFE_PATH_CHARACTER, lambda match: "".join(f"\\{byte:03o}" for byte in match[0].encode()), path)
    if escaped != path:
        return f'"{escaped}"'
    return f"{path}\t" if " " in path else path
