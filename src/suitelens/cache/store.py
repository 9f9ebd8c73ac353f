"""Named values, each valid until one of its inputs changes.

A bucket is one file: a table of inputs with their states, followed by the entries. An entry's inputs are a bit mask
over that table, so an input that a thousand entries share is stored and validated once.
"""

import os
import sys
lazy from collections.abc import Iterable, Iterator
lazy from typing import Any

from suitelens.cache.directory import read_cache_file, write_cache_file
from suitelens.cache.fingerprints import TOOL_DIRECTORIES, compute_digest, list_distribution_metadata
lazy from suitelens.cache.snapshot import InputSnapshot
lazy from suitelens.inputs import UNVERIFIABLE_INPUT, Input

METADATA_FILES = frozendict(
    {".dist-info": ("METADATA", "RECORD", "entry_points.txt"), ".egg-info": ("PKG-INFO", "entry_points.txt")}
)
TABLE_LENGTH_DIGITS = 12
FIELDS_PER_INPUT = 4
ZERO_RUN_LENGTH = 32


class Cache:
    def __init__(self, rootdir: str, snapshot: InputSnapshot, *, enabled: bool = True) -> None:
        self.rootdir = rootdir
        self.snapshot = snapshot
        self.enabled = enabled
        self._installation_inputs: frozenset[Input] | None = None

    def open_bucket(self, kind: str, *key: object) -> CacheBucket:
        """Load the valid entries that are stored under `key`, which is plain data with a stable `repr`.

        `key` need not cover the interpreter, `sys.path`, the installed distributions or suitelens's source.
        """
        return CacheBucket(self, f"{kind}-{compute_digest(sys.executable, sys.version, sys.path, *key)}")

    @property
    def installation_inputs(self) -> frozenset[Input]:
        """The inputs of every entry: suitelens's source and the installed distributions."""
        if self._installation_inputs is None:
            self._installation_inputs = frozenset(iter_installation_inputs())
        return self._installation_inputs


class CacheBucket:
    """The entries of one cache file. Stale entries are dropped on loading; `flush` writes the changes."""

    def __init__(self, cache: Cache, name: str) -> None:
        self._cache = cache
        self._name = name
        self._input_indexes: dict[Input, int] = {}
        self._entries: dict[str, tuple[int, bytes | memoryview]] = {}
        self._masks: dict[frozenset[Input], int | None] = {}
        self._used_mask = 0
        self._is_dirty = False
        self.is_complete = cache.enabled
        """False once a value could not be stored. A result that is derived from this bucket is then not cacheable."""
        if cache.enabled and (data := read_cache_file(cache.rootdir, name)) is not None:
            try:
                self._load_entries(data)
            except ValueError, IndexError:
                self._entries.clear()
                self._input_indexes.clear()

    def load_value(self, name: str) -> bytes | None:
        if (entry := self._entries.get(name)) is None:
            return None
        self._used_mask |= entry[0]
        return bytes(entry[1])

    def store_value(self, name: str, value: bytes, *input_groups: Iterable[Input]) -> None:
        """Store `value`, unless one of its inputs may have changed during this run.

        Call it soon after reading the inputs. Pass inputs that many entries share as one separate frozenset, so that
        their mask is computed once.
        """
        if not self._cache.enabled:
            return
        mask = 0
        for inputs in (self._cache.installation_inputs, *input_groups):
            if (group_mask := self._get_mask(frozenset(inputs))) is None:
                self._entries.pop(name, None)
                self.is_complete = False
                return
            mask |= group_mask
        self._entries[name] = mask, value
        self._used_mask |= mask
        self._is_dirty = True

    def get_used_inputs(self) -> frozenset[Input]:
        """Return the inputs of every loaded or stored entry, with `UNVERIFIABLE_INPUT` unless `is_complete`."""
        bits = _format_bits(self._used_mask)
        inputs = frozenset(input for input, bit in zip(self._input_indexes, bits, strict=False) if bit == "1")
        return inputs if self.is_complete else inputs | {UNVERIFIABLE_INPUT}

    def flush(self) -> None:
        """Write the bucket if it changed, without the entries whose files changed after they were measured."""
        if not self._is_dirty:
            return
        self._is_dirty = False
        snapshot = self._cache.snapshot
        changed_mask = self._build_mask(input for input in self._input_indexes if snapshot.has_changed(input))
        entries = {name: entry for name, entry in self._entries.items() if not entry[0] & changed_mask}
        required_mask = 0
        for mask, _ in entries.values():
            required_mask |= mask
        # An input that no entry requires is written as a blank row, so that the later rows keep their indexes.
        fields = [str(required_mask.bit_length())]
        for input, bit in zip(self._input_indexes, _format_bits(required_mask), strict=False):
            fields += (*input, *snapshot.get_state(input)) if bit == "1" else ("",) * FIELDS_PER_INPUT
        for name, (mask, value) in entries.items():
            fields += (name, _encode_mask(mask), str(len(value)))
        table = "\0".join(fields).encode(errors="surrogatepass")
        table_length = b"%0*d" % (TABLE_LENGTH_DIGITS, len(table))
        values = (value for _, value in entries.values())
        write_cache_file(self._cache.rootdir, self._name, [table_length, table, *values])

    def _load_entries(self, data: memoryview) -> None:
        offset = TABLE_LENGTH_DIGITS + int(bytes(data[:TABLE_LENGTH_DIGITS]))
        input_count, *fields = str(data[TABLE_LENGTH_DIGITS:offset], "utf-8", "surrogatepass").split("\0")
        input_field_count = FIELDS_PER_INPUT * int(input_count)
        cells: Any = iter(fields[:input_field_count])
        get_state, input_indexes = self._cache.snapshot.get_state, self._input_indexes
        stale_mask, blank_indexes = 0, []
        for index, (kind, name, fingerprint, signature) in enumerate(zip(cells, cells, cells, cells, strict=True)):
            if not kind:
                blank_indexes.append(index)
                continue
            input_indexes[kind, name] = len(input_indexes)
            if (state := get_state((kind, name), (fingerprint, signature))) != (fingerprint, signature):
                if state[0] != fingerprint:
                    stale_mask |= 1 << index
                else:
                    self._is_dirty = True  # Store the new stat signature, so that the next run need not read the file.
        cells = iter(fields[input_field_count:])
        for name, encoded_mask, length in zip(cells, cells, cells, strict=True):
            if not (mask := _decode_mask(encoded_mask)) & stale_mask:
                self._entries[name] = _remove_bits(mask, blank_indexes), data[offset : offset + int(length)]
            offset += int(length)
        if not self._entries:
            input_indexes.clear()

    def _get_mask(self, inputs: frozenset[Input]) -> int | None:
        """Return the bit mask of `inputs`, or None if a value that depends on them cannot be stored."""
        if inputs not in self._masks:
            is_unchanged, rootdir = self._cache.snapshot.is_unchanged_since_start, self._cache.rootdir
            is_storable = all("\0" not in input[1] and is_unchanged(input, rootdir) for input in inputs)
            self._masks[inputs] = self._build_mask(inputs) if is_storable else None
        return self._masks[inputs]

    def _build_mask(self, inputs: Iterable[Input]) -> int:
        indexes = [self._input_indexes.setdefault(input, len(self._input_indexes)) for input in inputs]
        bits = bytearray(len(self._input_indexes) // 8 + 1)
        for index in indexes:
            bits[index >> 3] |= 1 << (index & 7)
        return int.from_bytes(bits, "little")


def _encode_mask(mask: int) -> str:
    """Return `mask` in hexadecimal, with runs of zeros abbreviated: an entry needs few of a large table's inputs."""
    return f"{mask:x}".replace("0" * ZERO_RUN_LENGTH, "z").replace("z" * ZERO_RUN_LENGTH, "Z")


def _decode_mask(text: str) -> int:
    return int(text.replace("Z", "z" * ZERO_RUN_LENGTH).replace("z", "0" * ZERO_RUN_LENGTH), 16)


def _format_bits(mask: int) -> str:
    """Return the binary digits of `mask`, least significant first."""
    return f"{mask:b}"[::-1] if mask else ""


def _remove_bits(mask: int, indexes: list[int]) -> int:
    """Remove the bits at the ascending `indexes` from `mask`, and shift the higher bits down."""
    if not indexes:
        return mask
    bits = _format_bits(mask)
    starts = [0, *(index + 1 for index in indexes)]
    remaining_bits = "".join(bits[start:end] for start, end in zip(starts, [*indexes, len(bits)], strict=True))
    return int(remaining_bits[::-1] or "0", 2)


def iter_installation_inputs() -> Iterator[Input]:
    """Yield the inputs that identify suitelens's own source, and the distributions on `sys.path`."""
    for parent, directories, names in os.walk(os.path.dirname(os.path.dirname(__file__))):
        directories[:] = set(directories) - TOOL_DIRECTORIES
        yield from (("file", os.path.join(parent, name)) for name in names)
    for entry in map(os.path.abspath, sys.path):
        yield "distributions", entry
        if os.path.isfile(entry):
            yield "file", entry
        for name in list_distribution_metadata(entry):
            path = os.path.join(entry, name)
            file_names = METADATA_FILES.get(os.path.splitext(name)[1], ())
            yield from (("file", os.path.join(path, file_name)) for file_name in file_names)
            if not file_names:
                yield "file", path
