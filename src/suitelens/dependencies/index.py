"""Storage and validation of a result with its dependencies.

An index is two cache files. The data file holds the result and the segments of each source file, and never changes.
The table file holds the inputs, and is rewritten when a change turns out to be irrelevant. It starts with the guard
paths and their stat signatures: if those are unchanged, nothing else needs to be decoded.

A cache hit imports this module, so its eager imports must be cheap.
"""

import os
import sys
lazy from bisect import bisect_right
lazy from collections.abc import Iterable, Iterator

from suitelens.cache.fingerprints import (
    ABSENT,
    compute_digest,
    get_stat_signature,
    hash_bytes,
    is_kernel_path,
    stat_or_none,
)
from suitelens.cache.sections import read_sections, write_sections
from suitelens.dependencies.measurement import NO_GUARD, measure_input
lazy from suitelens.cache.snapshot import InputSnapshot
lazy from suitelens.cache.store import iter_installation_inputs
lazy from suitelens.dependencies.edits import RelevantEditError, SourceEdit
lazy from suitelens.dependencies.segments import decode_segments, encode_segments, split_source
lazy from suitelens.inputs import RecordedDependencies
lazy from suitelens.paths import get_relative_path, is_inside

CHANGE_MESSAGES = frozendict(
    {
        "environment": "the environment variable {} changed",
        "day": "the date changed",
        "listing": "a file was added to or removed from {}",
        "test_listing": "a file was added to or removed from {}",
        "modules": "a module was added to or removed from {}",
        "distributions": "a distribution was installed in or removed from {}",
        "exists": "{} was created or removed",
        "link": "the symbolic link {} changed",
        "status": "the mode, size or modification time of {} changed",
    }
)
FIELDS_PER_ROW = 5
FREQUENTLY_GUARDED_KINDS = ("exists", "link")
"""Their guard is a parent directory such as /tmp, which changes too often to store each new signature."""


def get_index_name(kind: str, *key: object) -> str:
    """Return the name of the cache file for `key`, under this interpreter and `sys.path`, for this host and user."""
    # The functions that return these values raise no event, so they cannot be recorded as inputs.
    host = (tuple(os.uname()), os.geteuid()) if sys.platform != "win32" else ()
    cpu_counts = os.cpu_count(), os.process_cpu_count()
    return f"{kind}-{compute_digest(sys.executable, sys.version, sys.path, host, cpu_counts, *key)}"


class DependencyIndex:
    """A stored result. It may be used only after `find_change` has returned None."""

    def __init__(self, rootdir: str, name: str, sections: list[bytes], secret_variables: list[str]) -> None:
        self.rootdir = rootdir
        self.name = name
        self._sections = sections
        self._secret_variables = secret_variables
        self.recording_id = sections[0]
        edit_fields = _split_fields(sections[1])
        self._edit_digests = {path: (structure, lines) for path, structure, lines in _group_fields(edit_fields, 3)}
        """The `structure_digest` and `lines_digest` of each source file that differs from its recorded content."""
        self._data: tuple[bytes, dict[str, tuple[bytes, bytes]]] | None = None

    @staticmethod
    def load_index(rootdir: str, name: str) -> DependencyIndex | None:
        stored = read_sections(rootdir, name)
        return DependencyIndex(rootdir, name, *stored) if stored and len(stored[0]) == 7 else None

    def find_change(self) -> str | None:
        """Describe a change that invalidates the result, or return None if there is none.

        Adding or removing an inert function does not count. The caller must handle that: see `iter_source_edits`.
        """
        _, _, guard_paths, signatures, unguarded_rows, guarded_rows, module_names = self._sections
        for kind, name, fingerprint, _, _ in _group_fields(_split_fields(unguarded_rows), FIELDS_PER_ROW):
            if measure_input(kind, name)[0] != fingerprint:
                return self._describe_change(kind, name)
        paths = _split_fields(guard_paths)
        current_signatures = [
            get_stat_signature(status) if (status := stat_or_none(path)) else ABSENT for path in paths
        ]
        if _join_fields(current_signatures) == signatures:
            return None
        try:
            rows = list(map(list, _group_fields(_split_fields(guarded_rows), FIELDS_PER_ROW)))
            signatures_by_path = dict(zip(paths, current_signatures, strict=True))
            stale_rows = [row for row in rows if signatures_by_path[row[3]] != row[4]]
            return self._revalidate_rows(stale_rows, rows, frozenset(_split_fields(module_names)))
        except ValueError, LookupError:
            return "the cache is damaged"

    def get_revision(self, *, includes_lines: bool) -> str:
        """Identify the result and the edits since. Without `includes_lines`, moved lines make no difference."""
        edits = [(path, *digests) for path, digests in sorted(self._edit_digests.items())]
        return compute_digest(self.recording_id, edits if includes_lines else [edit[:2] for edit in edits if edit[1]])

    def load_result(self) -> bytes:
        """Return the result as it was recorded. Raise LookupError if it is missing."""
        return self._load_data()[0]

    def iter_source_edits(self) -> Iterator[tuple[str, SourceEdit]]:
        """Yield each source file that was edited since the recording. Raise LookupError if one has changed again."""
        for path, digests in self._edit_digests.items():
            try:
                edit = self._compare_source(path)
            except RelevantEditError, OSError:
                raise LookupError(path) from None
            if (edit.structure_digest, edit.lines_digest) != digests:
                raise LookupError(path)
            yield path, edit

    def _revalidate_rows(
        self, stale_rows: list[list[str]], rows: list[list[str]], module_names: frozenset[str]
    ) -> str | None:
        """Measure `stale_rows`, whose guards have changed. If no change is relevant, store the updated `rows`."""
        clock = InputSnapshot()
        for row in stale_rows:
            kind, name, recorded_fingerprint = row[:3]
            fingerprint, guard_path = measure_input(kind, name, module_names)
            if kind == "source" and fingerprint == recorded_fingerprint:
                self._edit_digests.pop(name, None)
            elif kind == "source":
                try:
                    edit = self._compare_source(name)
                except RelevantEditError as error:
                    return f"{self._format_path(name)}: {error}"
                except OSError:
                    return self._describe_change("exists", name)
                self._edit_digests[name] = edit.structure_digest, edit.lines_digest
            elif fingerprint != recorded_fingerprint:
                return self._describe_change(kind, name)
            row[3:] = guard_path, _read_signature(guard_path, clock)
        if any(row[0] not in FREQUENTLY_GUARDED_KINDS for row in stale_rows):
            rows += map(list, _group_fields(_split_fields(self._sections[4]), FIELDS_PER_ROW))
            edits = _join_fields([field for path, digests in self._edit_digests.items() for field in (path, *digests)])
            self._sections = [self.recording_id, edits, *_encode_rows(rows), self._sections[-1]]
            write_sections(self.rootdir, self.name, self._sections, self._secret_variables)
        return None

    def _compare_source(self, path: str) -> SourceEdit:
        segments, executed_lines = self._load_data()[1][path]
        with open(path, "rb") as file:
            return SourceEdit(decode_segments(segments), set(map(int, executed_lines.split())), file.read())

    def _load_data(self) -> tuple[bytes, dict[str, tuple[bytes, bytes]]]:
        if self._data is None:
            stored = read_sections(self.rootdir, _get_data_name(self.name))
            if stored is None or stored[0][:1] != [self.recording_id]:  # Another process may have replaced it.
                raise LookupError(self.name)
            _, result, paths, segments, executed_lines = stored[0]
            sources = zip(segments.split(b"\n"), executed_lines.split(b"\n"), strict=True)
            self._data = result, dict(zip(_split_fields(paths), sources, strict=False))
        return self._data

    def _describe_change(self, kind: str, name: str) -> str:
        return CHANGE_MESSAGES.get(kind, "{} changed").format(
            name if kind == "environment" else self._format_path(name)
        )

    def _format_path(self, path: str) -> str:
        return get_relative_path(path, self.rootdir) if is_inside(path, self.rootdir) else path


class IndexWriter:
    """Writes an index. Create it before the recorded run starts: an input that changes after that is not trusted."""

    def __init__(self) -> None:
        self._clock = InputSnapshot()
        self._date = measure_input("day", "")[0]
        self._sources: dict[str, tuple[str, bytes, list[int]] | None] = {}
        """The fingerprint, the encoded segments and their first lines. None for a file that cannot be split."""

    def add_source(self, path: str) -> None:
        """Split the source file at `path`. Calling this during the recorded run saves `write_index` that time."""
        if path not in self._sources:
            try:
                with open(path, "rb") as file:
                    segments = split_source(data := file.read())
            except OSError:
                segments = None
            self._sources[path] = (
                None
                if segments is None
                else (hash_bytes(data), encode_segments(segments), [segment.line for segment in segments])
            )

    def write_index(
        self, rootdir: str, name: str, dependencies: RecordedDependencies, result: bytes
    ) -> DependencyIndex | str:
        """Store `result` with its `dependencies`. Return the index, or the reason why the result cannot be cached."""
        if dependencies.unverifiable_input:
            return dependencies.unverifiable_input
        inputs: dict[tuple[str, str], str | None] = {("day", ""): self._date}
        inputs |= {("installed" if kind == "file" else kind, path): None for kind, path in iter_installation_inputs()}
        inputs |= {(kind, input_name): fingerprint for kind, input_name, fingerprint in dependencies.inputs}
        sources = {}
        for path, code_lines in dependencies.executed_lines.items():
            self.add_source(path)
            inputs["source" if (source := self._sources[path]) else "file", path] = None
            if source and (start_lines := source[2]):
                executed_lines = {start_lines[max(bisect_right(start_lines, line) - 1, 0)] for line in code_lines}
                sources[path] = source[1], b" ".join(b"%d" % line for line in executed_lines)
            elif source:
                sources[path] = b"", b""
        module_names, end_clock, rows = frozenset(dependencies.module_names), InputSnapshot(), []
        for (kind, input_name), fingerprint_at_use in inputs.items():
            source = self._sources[input_name] if kind == "source" else None
            fingerprint, guard_path = (
                (source[0], input_name) if source else measure_input(kind, input_name, module_names)
            )
            guard_path = NO_GUARD if is_kernel_path(input_name) else guard_path
            is_content = kind in ("file", "source", "installed")
            signature = _read_signature(guard_path, self._clock if is_content else end_clock)
            if is_content and not signature:
                return f"{get_relative_path(input_name, rootdir)} changed during the run"
            if fingerprint_at_use not in (None, fingerprint):  # The next run must measure it, and finds the change.
                fingerprint, signature = str(fingerprint_at_use), ""
            rows.append([kind, input_name, fingerprint, guard_path, signature])
        recording_id = os.urandom(16).hex().encode()
        source_sections = [b"\n".join([source[column] for source in sources.values()]) for column in (0, 1)]
        write_sections(rootdir, _get_data_name(name), [recording_id, result, _join_fields(sources), *source_sections])
        sections = [recording_id, b"", *_encode_rows(rows), _join_fields(module_names)]
        write_sections(rootdir, name, sections)
        return DependencyIndex(rootdir, name, sections, [])


def _read_signature(guard_path: str, clock: InputSnapshot) -> str:
    """Return the stat signature of `guard_path`, or "" if it may have changed since `clock` was created."""
    if (status := stat_or_none(guard_path)) is None:
        return ABSENT
    return "" if clock.is_recent(status) else get_stat_signature(status)


def _encode_rows(rows: list[list[str]]) -> list[bytes]:
    """Return the sections for `rows`: guard paths, their signatures, the unguarded rows and the guarded rows."""
    signatures: dict[str, str] = {}
    unguarded_fields: list[str] = []
    guarded_fields: list[str] = []
    for row in rows:
        (unguarded_fields if row[3] == NO_GUARD else guarded_fields).extend(row)
        if row[3] != NO_GUARD and signatures.setdefault(row[3], row[4]) != row[4]:
            signatures[row[3]] = ""
    return list(map(_join_fields, (signatures, signatures.values(), unguarded_fields, guarded_fields)))


def _get_data_name(index_name: str) -> str:
    return index_name.replace("-", "_data-", 1)


def _join_fields(fields: Iterable[str]) -> bytes:
    return "\0".join(fields).encode(errors="surrogatepass")


def _split_fields(section: bytes) -> list[str]:
    return section.decode(errors="surrogatepass").split("\0") if section else []


def _group_fields(fields: list[str], size: int) -> Iterator[tuple[str, ...]]:
    return zip(*[iter(fields)] * size, strict=False)
