"""Collection with pytest: its recorded result if no dependency has changed, and otherwise a new run."""

import os
lazy import re
lazy from collections.abc import Sequence

from suitelens.cache.directory import iter_candidate_rootdirs
from suitelens.cache.fingerprints import compute_digest
from suitelens.compact_json import encode_json
from suitelens.dependencies.index import DependencyIndex, IndexWriter, get_index_name
lazy from suitelens.collection.derivation import apply_edits
lazy from suitelens.collection.results import (
    NO_TESTS,
    OK,
    TESTS_FAILED,
    CollectionResult,
    FullCollectionRequired,
)
lazy from suitelens.collection.runtime.process import start_collector
lazy from suitelens.collection.runtime.protocol import build_result, decode_report
lazy from suitelens.collection.selection import ItemSelector
lazy from suitelens.config.pytest_config import load_config
lazy from suitelens.config.versions import is_supported_version
lazy from suitelens.dependencies.edits import RelevantEditError
lazy from suitelens.errors import UsageError

TRANSIENT_ERROR_PATTERN = r"MemoryError|TimeoutError|\[Errno (?!(?:2|13|20|21)\])"
"""Errors of the machine, such as a full disk, as opposed to a missing or unreadable path."""


class CollectionEngine:
    """Gives what `pytest --collect-only ARGUMENTS` lists when it is started in `cwd`."""

    def __init__(self, arguments: Sequence[str], cwd: str | None = None) -> None:
        self._arguments = list(arguments)
        self._cwd = cwd or os.getcwd()
        self._index_name = get_index_name("collection", self._cwd, remove_selection_options(arguments))
        self._arguments_digest = compute_digest(self._arguments).encode()
        self.index: DependencyIndex | None = None
        """The index that the last result is stored in, if any."""
        self.explanations: list[str] = []
        """Why the cached result was not reused, and why the new one was not cached."""

    def collect(self, *, use_cache: bool = True, needs_details: bool = True) -> CollectionResult:
        """Raise UsageError where pytest would. Unless `needs_details`, only the tree and the node IDs are current."""
        if use_cache:
            try:
                return self._load_result(needs_details)
            except RelevantEditError as error:
                self.explanations.append(f"not reused: {error}")
        self.index = None
        writer = IndexWriter()
        with start_collector(self._arguments, self._cwd, records_dependencies=use_cache) as process:
            dependencies, report, file_lines = process.wait_for_response(writer.add_source)
            if report.exit_code == TESTS_FAILED and not report.locations:
                # pytest crashes on an unreadable config file or @file. This raises an error that names the file.
                load_config(self._arguments, self._cwd)
            if dependencies and not any(re.search(TRANSIENT_ERROR_PATTERN, message) for _, message in report.failures):
                data = b"\n".join([self._arguments_digest, encode_json(report), *file_lines])
                match writer.write_index(report.rootdir, self._index_name, dependencies, data):
                    case str(reason):
                        self.explanations.append(f"not cached: {reason}")
                    case index:
                        self.index = index
            return build_result(report, file_lines)

    def _load_result(self, needs_details: bool) -> CollectionResult:
        """Return the recorded result, brought up to date. Raise RelevantEditError with the reason if that fails."""
        rootdirs = iter_candidate_rootdirs(self._arguments, self._cwd)
        self.index = next(filter(None, (DependencyIndex.load_index(path, self._index_name) for path in rootdirs)), None)
        if self.index is None:
            raise RelevantEditError("no result is cached for this directory and these arguments")
        if change := self.index.find_change():
            raise RelevantEditError(change)
        try:
            arguments_digest, report_line, *file_lines = self.index.load_result().split(b"\n")
            edits, report = dict(self.index.iter_source_edits()), decode_report(report_line)
        except LookupError, ValueError, TypeError:
            raise RelevantEditError("the cache is incomplete") from None
        is_restructured = any(edit.structure_digest for edit in edits.values())
        is_selected = arguments_digest == self._arguments_digest and not is_restructured
        if is_restructured and any("::" in argument for argument in self._arguments):
            raise RelevantEditError("a function was added or removed, and the arguments name tests")
        result = build_result(report, file_lines, is_selected=is_selected)
        items = apply_edits(result.items, edits, report, needs_details=needs_details) if edits else result.items
        if is_selected:
            return result._replace(items=items)
        try:
            config = load_config(self._arguments, self._cwd)
            if not (report.is_reselectable and is_supported_version(config.version)):
                raise RelevantEditError("the selection changed, and a hook may depend on it")
            selected_items = ItemSelector(config).select_items(items)
        except FullCollectionRequired as error:
            raise RelevantEditError(error.undecided_reason.message) from None
        except UsageError as error:  # pytest decides whether this is an error.
            raise RelevantEditError(str(error)) from None
        deselected_count, exit_code = len(items) - len(selected_items), OK if selected_items else NO_TESTS
        return result._replace(items=selected_items, deselected_count=deselected_count, exit_code=exit_code)


def remove_selection_options(arguments: Sequence[str]) -> list[str]:
    """Return `arguments` without `-k`, `-m` and `--deselect`, which are applied to the recorded items."""
    retained_arguments, remaining_arguments = [], iter(arguments)
    for argument in remaining_arguments:
        if argument == "--":
            retained_arguments += [argument, *remaining_arguments]
        elif argument in ("-k", "-m", "--deselect"):
            next(remaining_arguments, None)
        elif not argument.startswith(("-k", "-m", "--deselect=")):
            retained_arguments.append(argument)
    return retained_arguments
