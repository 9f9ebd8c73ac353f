"""What one process recorded for test selection, as portable data, and the parsed sources that it refers to."""

import json
from _io import FileIO
from bisect import bisect_right
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from suitelens.cache.fingerprints import hash_bytes
from suitelens.compact_json import encode_json
from suitelens.dependencies.effects import StoreSite
from suitelens.dependencies.units import ParsedSource, SourceUnit, parse_source
from suitelens.source.syntax import get_module_name

REFERENCE_INPUT, UNVERIFIABLE_INPUT = "reference", "outside"
"""The kinds of input that are not measured: a name that generated code uses, and a server or a child process."""


class Importer(IntEnum):
    PROJECT = 0
    RUNNER = 1
    LIBRARY = 2
    """Untraced code imported the module, and may read any of its names."""


class RecordedModule(NamedTuple):
    path: str
    digest: str
    importer: int
    first_unit_id: int


class Recording(NamedTuple):
    """A *dependency ID* is the `first_unit_id` of a module plus the index of a unit, or `~index` into `inputs`.

    A *set ID* is an index into `dependency_sets`.
    """

    modules: list[RecordedModule]
    inputs: list[tuple[str, str, str]]
    """The kind, portable name and fingerprint of each input."""
    dependency_sets: list[list[int]]
    session_set_id: int
    """What ran outside imports, fixtures and tests. Every test depends on it."""
    statements: list[tuple[int, int, int]]
    """For the top-level statements that call or read something: the index of the module, a line, and a set ID."""
    states: list[tuple[int, str, int]]
    """For state that outlived a test: the index of the module, its reference, and the set ID of what computed it."""
    cached_inputs: list[int]
    """The files that libraries found by themselves, in order. A library may keep them, as it does a template."""


class IndexedSource:
    """A parsed source, with the look-up tables that are derived from it."""

    def __init__(self, digest: str, parsed: ParsedSource) -> None:
        self.digest = digest
        self.units, self.store_sites, self.assigned_caches = parsed
        self._lines = [unit.line for unit in self.units]

    def find_unit(self, line: int) -> int:
        """Return the index of the unit that contains `line`."""
        return max(bisect_right(self._lines, line) - 1, 0)

    def find_statement_units(self, line: int) -> list[int]:
        """Return the indexes of the units of the top-level statement that contains `line`."""
        return self._indexes_by_statement[self.units[self.find_unit(line)].statement_line] if self.units else []

    def get_statement_key(self, line: int) -> str:
        """Return the key of the first unit of the top-level statement that contains `line`."""
        return "".join(self.units[index].key for index in self.find_statement_units(line)[:1])

    @cached_property
    def indexes_by_key(self) -> dict[str, int]:
        return {unit.key: index for index, unit in enumerate(self.units)}

    @cached_property
    def users(self) -> dict[str, list[int]]:
        """By reference: the index of each unit that uses it in its header, and `~index` if it does in its body."""
        users: dict[str, list[int]] = {}
        for index, unit in enumerate(self.units):
            for value, references in ((index, unit.uses), (~index, unit.body_uses)):
                for reference in references.split():
                    users.setdefault(reference, []).append(value)
        return users

    @cached_property
    def global_bindings(self) -> dict[str, list[SourceUnit]]:
        bindings: dict[str, list[SourceUnit]] = {}
        for unit in self.units:
            for name in unit.binds.split() if unit.class_index < 0 else ():
                bindings.setdefault(name, []).append(unit)
        return bindings

    @cached_property
    def _indexes_by_statement(self) -> dict[int, list[int]]:
        indexes: dict[int, list[int]] = {}
        for index, unit in enumerate(self.units):
            indexes.setdefault(unit.statement_line, []).append(index)
        return indexes


class SourceStore:
    """Parses each version of a file once. `encoded_sources` holds the results by digest, and is kept in the index."""

    def __init__(self, encoded_sources: dict[str, bytes]) -> None:
        self.encoded_sources = encoded_sources
        self._sources: dict[str, IndexedSource] = {}

    def add_source(self, path: str, *, is_compiled: bool = False) -> str:
        """Return the digest of the current version of the file at `path`, or "" if it cannot be read or parsed."""
        digest, data = read_with_digest(path)
        if digest not in self.encoded_sources:
            if not digest or (parsed := parse_source(data, path, is_compiled=is_compiled)) is None:
                return ""
            self.encoded_sources[digest] = encode_json(parsed)
            self._sources[digest] = IndexedSource(digest, parsed)
        return digest

    def get_source(self, digest: str) -> IndexedSource:
        if digest not in self._sources:
            units, sites, caches = decode_json(self.encoded_sources[digest].decode())
            parsed = ParsedSource(list(map(SourceUnit._make, units)), list(map(StoreSite._make, sites)), caches)
            self._sources[digest] = IndexedSource(digest, parsed)
        return self._sources[digest]


def read_with_digest(path: str) -> tuple[str, bytes]:
    """Return the digest and the content of a source file. The digest is "" if the file cannot be read."""
    try:
        with FileIO(path) as file:  # A test may have mocked `open`.
            data = file.readall()
    except OSError, ValueError:
        return "", b""
    # Relative imports are resolved with these names.
    location = f"{get_module_name(path)}\0{path.endswith('__init__.py')}".encode(errors="replace")
    return hash_bytes(location + data, 12), data


decode_json = json.JSONDecoder().decode
