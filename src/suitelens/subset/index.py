"""The index of pruned runs and shards: its name, its content, and whether it is valid for this run."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import pytest

from suitelens.cache.fingerprints import compute_digest
from suitelens.collection.engine import remove_selection_options
from suitelens.dependencies.index import DependencyIndex, get_index_name
from suitelens.paths import get_relative_path
from suitelens.subset.skipping import ModuleRecord, ModuleSkipPlugin
lazy from suitelens.collection.results import CollectedFile
lazy from suitelens.collection.runtime.protocol import decode_file

XDIST_WORKER_VARIABLE = "PYTEST_XDIST_WORKER"
UNKEYED_ARGUMENT = re.compile(
    r"-[qvx]+|-r\w+|--co(llect-only)?|--(tb|maxfail|verbosity|junit-?xml)=.*|--suitelens-.*", re.DOTALL
)
OWN_VALUE_OPTIONS = ("shard", "sizes", "output", "enforce", "forbid", "allow_hosts", "affected_reasons")
VALUE_ARGUMENTS = tuple(f"--suitelens-{name.replace('_', '-')}" for name in OWN_VALUE_OPTIONS)
UNKEYED_OPTIONS = (
    *("keyword", "markexpr", "deselect", "verbose", "maxfail", "reportchars", "tbstyle", "xmlpath", "collectonly"),
    *(f"suitelens_{name}" for name in ("prune", "observe", *OWN_VALUE_OPTIONS)),
)
"""Runs that differ only in these options share an index, unless a conftest or a plugin reads the option."""
COMMAND_LINE = ""
"""The name under which all arguments count as one option."""
SEARCHABLE_WORD = re.compile(r"[\w.-]+", re.ASCII)
CROSS_FILE_SCOPES = frozenset({"session", "package"})


class RecordedCollection(NamedTuple):
    unskippable_reason: str | None
    """Why no module can be skipped."""
    options: dict[str, str]
    """The fingerprint of each of `UNKEYED_OPTIONS` that the collection depends on."""
    modules: Sequence[ModuleRecord] = ()
    """In collection order."""
    searched_paths: list[str] | None = None
    """The directories that must be searched even if they have no needed module. None for all."""
    has_test_groups: bool = False


class CollectionIndex:
    """A recorded collection that is valid for this run."""

    def __init__(
        self, recording_id: bytes, collection: RecordedCollection, file_lines: list[bytes], edited_paths: set[str]
    ) -> None:
        self.recording_id = recording_id
        self.unskippable_reason = collection.unskippable_reason
        self.modules = collection.modules
        self.edited_paths = edited_paths
        """The modules in which a function was added or removed since the recording."""
        self._searched_paths = collection.searched_paths
        self._file_lines = file_lines

    def iter_files(self, rootdir: str, words: Sequence[str] | None = None) -> Iterator[CollectedFile]:
        """Yield the recorded tests of each module, with the marks that they had when pytest selected among them.

        With `words`, leave out modules in which no name, mark or keyword contains one of them, in any case.
        """
        is_searchable = words is not None and all(SEARCHABLE_WORD.fullmatch(word) for word in words)
        patterns = [b"\\u", *(word.lower().encode() for word in words or ())]  # JSON escapes non-ASCII letters.
        for location_line, result_line in zip(self._file_lines[::2], self._file_lines[1::2], strict=True):
            if is_searchable and not any(map((location_line + result_line).lower().__contains__, patterns)):
                continue
            yield decode_file(result_line, json.loads(location_line), rootdir)

    def find_unneeded_modules(self, is_needed: Callable[[ModuleRecord], bool]) -> list[ModuleRecord]:
        """Return the modules that affect neither which tests run nor their order. Edited modules are always needed."""
        needed_paths = {record.path for record in self.modules if is_needed(record)} | self.edited_paths
        # pytest reorders before it selects, so a deselected test can move others that have higher-scoped parameters.
        if self.edited_paths or any(record.parameter_scopes for record in self.modules if record.path in needed_paths):
            needed_paths.update(
                record.path for record in self.modules if CROSS_FILE_SCOPES & {*record.parameter_scopes}
            )
        return [record for record in self.modules if record.path not in needed_paths]

    def create_skip_plugin(self, unneeded_modules: list[ModuleRecord]) -> ModuleSkipPlugin:
        skipped_modules = [record for record in unneeded_modules if not record.collection_reason]
        collected_paths = {record.path for record in self.modules} - {record.path for record in skipped_modules}
        searched_paths = None if self._searched_paths is None else [*self._searched_paths, *collected_paths]
        return ModuleSkipPlugin(skipped_modules, searched_paths)


def get_collection_index_name(config: pytest.Config, arguments: Sequence[str], *key: object) -> str:
    """`arguments` include `addopts`. Each xdist worker has its own index, since its ID may affect what it imports."""
    retained_arguments, remaining_arguments = [], iter(remove_selection_options(list(map(str, arguments))))
    for argument in remaining_arguments:
        if argument in VALUE_ARGUMENTS:
            next(remaining_arguments, None)
        elif not UNKEYED_ARGUMENT.fullmatch(argument):
            retained_arguments.append(argument)
    plugin_names = sorted(name for name, _ in config.pluginmanager.list_name_plugin() if not name.isdecimal())
    paths = map(str, (config.invocation_params.dir, config.rootpath, config.inipath))
    kind = "subset" + re.sub(r"\W", "", os.environ.get(XDIST_WORKER_VARIABLE, ""))
    interpreter_options = sys.flags, sys.warnoptions
    return get_index_name(kind, *paths, interpreter_options, retained_arguments, plugin_names, *key)


def fingerprint_option(config: pytest.Config, name: str) -> str:
    """Hash the value that the command line gives to the option `name`."""
    if name == COMMAND_LINE:
        return compute_digest(config.invocation_params.args, os.environ.get("PYTEST_ADDOPTS"))
    return compute_digest(getattr(config.known_args_namespace, name, None))


def load_collection_index(config: pytest.Config, name: str) -> CollectionIndex | str:
    """Return the index `name`, or the reason why it is not valid. Call it before any conftest is loaded."""
    rootdir = str(config.rootpath)
    if (index := DependencyIndex.load_index(rootdir, name)) is None:
        return "there is no index for these arguments"
    if change := index.find_change():
        return change
    try:
        first_line, *file_lines = index.load_result().split(b"\n")
        edited_paths = {path for path, edit in index.iter_source_edits() if edit.structure_digest}
        collection = RecordedCollection(*json.loads(first_line))
        modules = [ModuleRecord(*fields) for fields in collection.modules]
    except LookupError, ValueError, TypeError:
        return "the cache is incomplete"
    if any(fingerprint_option(config, option) != value for option, value in collection.options.items()):
        return "a conftest or a plugin reads an option that has changed"
    # A function that is added or removed affects only its own module, if no other module depends on that one.
    isolated_paths = {record.path for record in modules if not (record.import_reason or record.collection_reason)}
    if paths := edited_paths if collection.has_test_groups else edited_paths - isolated_paths:
        return f"{get_relative_path(min(paths), rootdir)}: a function was added or removed"
    return CollectionIndex(index.recording_id, collection._replace(modules=modules), file_lines, edited_paths)
