"""The stored recordings, with the tests that each holds.

A run reads every index file in the cache directory, and replaces them with one file under a new name. So concurrent
runs need no lock, and the indexes of several shards are combined by copying their files into one directory.
"""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from suitelens.cache.directory import CACHE_FILE_SUFFIX, get_cache_directory
from suitelens.cache.fingerprints import list_directory
from suitelens.cache.sections import read_sections, write_sections
from suitelens.compact_json import encode_json
from suitelens.dependencies.recording import RecordedModule, Recording, decode_json

FILE_PREFIX = "affected-"
FORMAT_VERSION = 4
FAILED = "failed"
MAX_RECORDS_PER_TEST = 4
"""Earlier records of a test are valid again after an edit is undone, or a branch is checked out again."""
MAX_RUN_COUNT = 64


class TestRecord(NamedTuple):
    outcome: str
    item_digest: str
    cached_input_count: int
    """How many of the recording's `cached_inputs` had been read when the test ended."""
    set_ids: list[int]


@dataclass
class StoredRecording:
    """The recording of one process. The workers of one run have the same `run_id`."""

    recording_id: str
    run_id: str
    sequence_number: int
    configuration: dict[str, str]
    """The fingerprint of each input of the whole run, by its description."""
    source_digests: list[str]
    tests: dict[str, TestRecord]
    """By the digest of the node ID, which may contain a secret."""
    encoded_recording: bytes

    @cached_property
    def recording(self) -> Recording:
        modules, *fields = decode_json(self.encoded_recording.decode())
        return Recording(list(map(RecordedModule._make, modules)), *fields)


class SelectionIndex:
    def __init__(self, rootdir: str) -> None:
        self.recordings: list[StoredRecording] = []
        """The newest first."""
        self.encoded_sources: dict[str, bytes] = {}
        self.problem: str | None = None
        """Why nothing that was recorded can be used."""
        self._rootdir = rootdir
        self._file_names = [
            name
            for name in sorted(list_directory(get_cache_directory(rootdir)))
            if name.startswith(FILE_PREFIX) and name.endswith(CACHE_FILE_SUFFIX)
        ]
        try:
            for name in self._file_names:
                self.add_sections((read_sections(rootdir, name.removesuffix(CACHE_FILE_SUFFIX)) or ([],))[0])
        except ValueError, TypeError, LookupError, AttributeError:
            # The unreadable file may record a failure of a test that another file records as passed.
            self.discard_recordings()
        if not self._file_names:
            self.problem = "there is no index yet"

    def discard_recordings(self) -> None:
        self.recordings.clear()
        self.problem = "the index is damaged, or is from another version of suitelens"

    def add_sections(self, sections: list[bytes]) -> None:
        """Add the result of `encode_recordings`. Raise ValueError, TypeError or LookupError if it is invalid."""
        version, digests, rows = decode_json(sections[0].decode())
        if version != FORMAT_VERSION:
            raise ValueError(f"format version {version} is not {FORMAT_VERSION}")
        self.encoded_sources.update(zip(digests, sections[1 + len(rows) :], strict=True))
        known_ids = {stored.recording_id for stored in self.recordings}
        for (*fields, tests), encoded_recording in zip(rows, sections[1:], strict=False):
            records = dict(zip(tests, map(TestRecord._make, tests.values()), strict=True))
            if fields[0] not in known_ids:
                self.recordings.append(StoredRecording(*fields, records, encoded_recording))  # type: ignore[call-arg]
        self.recordings.sort(key=lambda stored: -stored.sequence_number)

    def encode_recordings(self, recordings: list[StoredRecording]) -> list[bytes]:
        digests = list({*stored.source_digests for stored in recordings})
        rows = [
            (each.recording_id, each.run_id, each.sequence_number, each.configuration, each.source_digests, each.tests)
            for each in recordings
        ]
        return [
            encode_json([FORMAT_VERSION, digests, rows]),
            *(stored.encoded_recording for stored in recordings),
            *(self.encoded_sources[digest] for digest in digests),
        ]

    def get_next_sequence_number(self) -> int:
        return max((stored.sequence_number for stored in self.recordings), default=0) + 1

    def write_index(self) -> bool:
        """Replace the files that were read with one that holds what is still useful. Return whether that succeeded."""
        name, directory = FILE_PREFIX + os.urandom(8).hex(), get_cache_directory(self._rootdir)
        write_sections(self._rootdir, name, self.encode_recordings(_prune_recordings(self.recordings)))
        if not os.path.exists(os.path.join(directory, name + CACHE_FILE_SUFFIX)):
            return False
        for old_name in self._file_names:
            with suppress(OSError):
                os.unlink(os.path.join(directory, old_name))
        return True


def _prune_recordings(recordings: Iterable[StoredRecording]) -> list[StoredRecording]:
    """Drop the records that can never be used, and then the runs that hold the latest records of the fewest tests."""
    record_counts, latest_counts = Counter[str](), Counter[str]()
    latest_runs: dict[str, str] = {}
    retained = []
    for stored in recordings:
        tests = {}
        for key, record in stored.tests.items():
            if key not in latest_runs or (record.outcome != FAILED and record_counts[key] < MAX_RECORDS_PER_TEST):
                tests[key] = record
                record_counts[key] += record.outcome != FAILED
                latest_counts[stored.run_id] += latest_runs.setdefault(key, stored.run_id) == stored.run_id
        if tests:
            stored.tests = tests
            retained.append(stored)
    run_ids = {run_id for run_id, _ in latest_counts.most_common(MAX_RUN_COUNT)}
    if len(run_ids) < len(latest_counts):  # Without its latest record, a test may have failed since its earlier ones.
        for stored in retained:
            stored.tests = {key: record for key, record in stored.tests.items() if latest_runs[key] in run_ids}
    return [stored for stored in retained if stored.run_id in run_ids and stored.tests]
