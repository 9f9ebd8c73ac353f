"""The tests and imports of the last full collection, from which a run decides which modules it need not import.

They describe the current project only while the collection index that they were stored with is valid.
"""

import os
from itertools import islice
from typing import NamedTuple

import pytest

from suitelens.cache.fingerprints import compute_digest
from suitelens.cache.sections import read_sections, write_sections
from suitelens.compact_json import encode_json
from suitelens.dependencies.current_state import ImportState
from suitelens.dependencies.measurement import measure_input
from suitelens.dependencies.recording import decode_json
from suitelens.filesystem import is_norecurse_directory, walk_directory
from suitelens.paths import make_absolute, matches_path_patterns
from suitelens.subset.affected.fingerprints import ItemIdentity
from suitelens.subset.affected.selection import TestSelector
lazy from suitelens.subset.index import CollectionIndex

MIN_MODULE_COUNT = 50
"""In a smaller suite, tracing the imports costs more time than skipping modules saves."""
UNSKIPPABLE_FILE_NAME = "unskippable"
"""It holds the last date on which too few modules could be skipped. The imports are not traced again on that day."""


class CollectedTests(NamedTuple):
    edited_paths: list[str]
    """The modules in which a function had been added or removed since the collection index was recorded."""
    configuration: dict[str, str]
    imports: ImportState
    identities: dict[str, list[ItemIdentity]]
    """By the path of the module: its tests that the options and the hooks selected."""


class CollectedTestsCache:
    """Create it when the session starts, with the fingerprint of the `configuration` at that time."""

    def __init__(self, config: pytest.Config, configuration: dict[str, str]) -> None:
        self._rootdir = str(config.rootpath)
        self._key = configuration, config.option.keyword, config.option.markexpr, config.option.deselect

    def load_tests(self, collection: CollectionIndex) -> CollectedTests | None:
        if (stored := read_sections(self._rootdir, self._get_file_name(collection))) is None:
            return None
        try:
            edited_paths, configuration, imports, rows_by_path = decode_json(stored[0][0].decode())
            identities = {path: list(map(ItemIdentity._make, rows)) for path, rows in rows_by_path.items()}
            return CollectedTests(edited_paths, configuration, ImportState(*imports), identities)
        except ValueError, TypeError, LookupError, AttributeError:
            return None

    def store_tests(
        self, collection: CollectionIndex, selector: TestSelector, identities: dict[pytest.Item, ItemIdentity]
    ) -> None:
        tests = CollectedTests(sorted(collection.edited_paths), selector.configuration, selector.current.imports, {})
        for item, identity in identities.items():
            tests.identities.setdefault(str(item.path), []).append(identity)
        write_sections(self._rootdir, self._get_file_name(collection), [encode_json(tests)])
        skippable_count = sum(not (record.collection_reason or record.import_reason) for record in collection.modules)
        if skippable_count < MIN_MODULE_COUNT / 2:
            write_sections(self._rootdir, UNSKIPPABLE_FILE_NAME, [_get_date()])

    def _get_file_name(self, collection: CollectionIndex) -> str:
        return f"collected_tests-{compute_digest(collection.recording_id, self._key)}"


def is_skipping_worthwhile(config: pytest.Config) -> bool:
    """Estimate it before any conftest is loaded. A collection index is not valid in the next checkout of a CI job."""
    rootdir, arguments = str(config.rootpath), config.known_args_namespace.file_or_dir
    if os.environ.get("CI") or (read_sections(rootdir, UNSKIPPABLE_FILE_NAME) or [None])[0] == [_get_date()]:
        return False
    invocation_directory, patterns = str(config.invocation_params.dir), config.getini("python_files")
    norecursedirs = config.getini("norecursedirs")
    test_paths = (
        path
        for start in arguments or [os.curdir]
        for _, paths in walk_directory(
            make_absolute(start, invocation_directory), lambda path: is_norecurse_directory(path, norecursedirs)
        )
        for path in paths
        if matches_path_patterns(path, patterns)
    )
    return any(islice(test_paths, MIN_MODULE_COUNT - 1, None))


def _get_date() -> bytes:
    return measure_input("day", "")[0].encode()
