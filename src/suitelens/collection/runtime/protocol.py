"""The response of the pytest process.

It is a file of JSON lines: the `RecordedDependencies`, a `CollectorReport`, then one result for each collected file.
"""

import json
from typing import NamedTuple

from suitelens.collection.results import (
    WHOLE_SUITE,
    CollectedFile,
    CollectionError,
    CollectionResult,
    DirectoryNode,
    build_items,
    decode_file_result,
)
from suitelens.paths import get_relative_path

type FileLocation = tuple[str, list[tuple[str, str, bool]]]
"""The node ID of a file, and the fields of a `DirectoryNode` for each of its ancestors."""
type ExtensibleScope = tuple[list[str], bool, tuple[list[str], list[str]] | None]
"""The class names of a scope (none for a module), whether it is a `unittest.TestCase`, and the marks and fixtures of a
test without parameters in it, if they are known."""


class CollectorReport(NamedTuple):
    rootdir: str
    exit_code: int
    failures: list[tuple[str, str]]
    """The path and the message of each collection error. The path is empty if the error concerns the whole suite."""
    locations: list[FileLocation]
    """One for each file result."""
    collected_indexes: list[int]
    """The items before `-k`, `-m` and `--deselect` are applied, as indexes into the items of all file results."""
    selected_indexes: list[int]
    is_reselectable: bool
    """Whether another selection from the collected items gives what pytest would."""
    extensible_scopes: dict[str, list[ExtensibleScope]]
    """By file, the modules and classes in which a test can be added or removed without affecting other tests."""
    python_functions: list[str]


def decode_report(line: bytes) -> CollectorReport:
    return CollectorReport(*json.loads(line))


def decode_file(result_line: bytes, location: FileLocation, rootdir: str) -> CollectedFile:
    (nodeid, parents), result = location, decode_file_result(result_line)
    directories = tuple(map(DirectoryNode._make, parents))
    return CollectedFile(result, nodeid, get_relative_path(result.path, rootdir), directories)


def build_result(report: CollectorReport, file_lines: list[bytes], *, is_selected: bool = True) -> CollectionResult:
    """Return pytest's result, or unless `is_selected`, its result before `-k`, `-m` and `--deselect` were applied."""
    rootdir = report.rootdir
    files = [decode_file(line, location, rootdir) for line, location in zip(file_lines, report.locations, strict=True)]
    all_items = [item for file in files for item in build_items(file)]
    items = [all_items[index] for index in (report.selected_indexes if is_selected else report.collected_indexes)]
    errors = [
        CollectionError(get_relative_path(path, rootdir) if path else WHOLE_SUITE, message)
        for path, message in report.failures
    ]
    deselected_count = max(len(report.collected_indexes) - len(items), 0)
    return CollectionResult(rootdir, files, items, deselected_count, [], errors, report.exit_code)
