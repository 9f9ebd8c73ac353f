"""The entry points that `suitelens.plugin` calls to skip modules, for pruning, sharding and test selection."""

import os
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import pytest

from suitelens.errors import UsageError
from suitelens.paths import get_relative_path, make_absolute
from suitelens.subset.garbage import suspend_garbage_collection
from suitelens.subset.index import (
    XDIST_WORKER_VARIABLE,
    CollectionIndex,
    get_collection_index_name,
    load_collection_index,
)
from suitelens.subset.options import COVERAGE_CONFLICT, find_option_conflict, has_workers, is_measuring_coverage
from suitelens.subset.prune import find_selected_paths, get_selection_options, selects_by_size
from suitelens.subset.safety import find_unrecorded_code
from suitelens.subset.skipping import ModuleRecord
lazy from suitelens.observe.observer import Observer
lazy from suitelens.results.document import RecordedTest, Shard
lazy from suitelens.subset.affected.plugin import SELECTION_PLUGIN_KEY
lazy from suitelens.subset.recording import CollectionRecorder
lazy from suitelens.subset.shard import ShardPlugin, parse_shard

SUBSET_PLUGIN_KEY: pytest.StashKey[SubsetPlugin] = pytest.StashKey()
WORKER_OUTPUT_KEY = "suitelens_subset"
XDIST_RUN_VARIABLE = "PYTEST_XDIST_TESTRUNUID"


def prepare_subset(
    early_config: pytest.Config, arguments: Sequence[str], start_observer: Callable[[], Observer]
) -> None:
    """Validate the options, and load the index or start to record one. Call it before any conftest is loaded."""
    options = early_config.known_args_namespace
    if options.suitelens_shard is not None:
        parse_shard(options.suitelens_shard)
    is_enabled = options.suitelens_shard is not None or _is_pruning(options) or options.suitelens_affected
    if is_enabled and not options.help:
        early_config.stash[SUBSET_PLUGIN_KEY] = plugin = SubsetPlugin(early_config, arguments, start_observer)
        early_config.pluginmanager.register(plugin, "suitelens-subset")


def register_shard_plugin(config: pytest.Config, recorded_tests: Sequence[RecordedTest]) -> Shard | None:
    """Return this run's shard, if it has one. The durations of `recorded_tests` balance the shards."""
    if config.option.suitelens_shard is None or config.option.help:
        return None
    subset = config.stash.get(SUBSET_PLUGIN_KEY, None)
    with subset.recorder.suspend_recording() if subset and subset.recorder else nullcontext():
        plugin = ShardPlugin(config, recorded_tests)
    config.pluginmanager.register(plugin, "suitelens-shard")
    if subset:
        subset.shard_plugin = plugin
    return plugin.shard


class SubsetPlugin:
    """Skips the unneeded modules if there is a valid index, and otherwise records one.

    Skipping never changes which tests run, so each of xdist's workers can decide by itself.
    """

    def __init__(self, config: pytest.Config, arguments: Sequence[str], start_observer: Callable[[], Observer]) -> None:
        options = config.known_args_namespace
        self.recorder: CollectionRecorder | None = None
        self.shard_plugin: ShardPlugin | None = None
        self._config = config
        self._index: CollectionIndex | None = None
        is_selecting = options.suitelens_affected or options.suitelens_affected_verify
        self._selection = config.stash[SELECTION_PLUGIN_KEY] if is_selecting else None
        self._messages: list[str] = []
        self._summary_messages: list[str] = []
        self._has_recorded_sizes = bool(options.suitelens_sizes and _is_pruning(options) and selects_by_size(options))
        """Whether the index has the marks that `--suitelens-sizes` adds, and therefore depends on that file."""
        if has_workers(options) and not options.collectonly and XDIST_WORKER_VARIABLE not in os.environ:
            return
        if reason := find_option_conflict(config) or find_unrecorded_code(config):
            self._report_full_collection(reason)
            return
        suspend_garbage_collection(config)
        if self._selection:
            self._selection.enable_module_skipping(lambda: self.recorder.index if self.recorder else self._index)
        sizes_path = self._has_recorded_sizes and options.suitelens_sizes
        name = get_collection_index_name(config, arguments, sizes_path, options.suitelens_affected)
        with _hide_variable(XDIST_RUN_VARIABLE), self._suspend_selection():
            if isinstance(result := load_collection_index(config, name), str):
                self._report_full_collection(f"{result}, so this run records the index")
                self._start_recorder(name, start_observer())
            else:
                self._index = result

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """Decide what to skip. An earlier hook would miss the options that a conftest sets in `pytest_configure`."""
        config = self._config
        if config.pluginmanager.has_plugin("dsession"):  # xdist's controller collects nothing.
            self._messages = []
        elif self._index is None:
            return
        elif reason := self._index.unskippable_reason or self._find_pruning_conflict():
            self._report_full_collection(reason)
        else:
            try:
                with self._suspend_selection():
                    self._skip_modules(self._index)
            except UsageError:  # pytest reports it.
                self._report_full_collection("the selection is invalid")

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self) -> None:
        if self.recorder and self.recorder.failure_reason:
            self._summary_messages = [f"suitelens: no index was recorded: {self.recorder.failure_reason}"]

    def pytest_report_header(self) -> list[str]:
        return self._messages

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[WORKER_OUTPUT_KEY] = self._messages + self._summary_messages

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._summary_messages = self._summary_messages or getattr(node, "workeroutput", {}).get(WORKER_OUTPUT_KEY, [])

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for message in self._summary_messages if terminalreporter.showheader else ():
            terminalreporter.write_line(message)

    def _start_recorder(self, index_name: str, observer: Observer) -> None:
        config, options = self._config, self._config.known_args_namespace

        def release_observer() -> None:
            if not (self._selection or config.pluginmanager.has_plugin("suitelens-measurement")):
                observer.uninstall_hooks()

        self.recorder = CollectionRecorder(config, index_name, observer, release_observer)
        own_paths = options.suitelens_output, None if self._has_recorded_sizes else options.suitelens_sizes
        self.recorder.excluded_paths = {
            make_absolute(path, str(config.invocation_params.dir)) for path in own_paths if path
        }
        config.pluginmanager.register(self.recorder, "suitelens-collection-recorder")

    def _suspend_selection(self) -> AbstractContextManager[object]:
        return self._selection.is_suspended.set(True) if self._selection else nullcontext()

    def _find_pruning_conflict(self) -> str | None:
        options = self._config.option
        if not (self._selection or _is_pruning(options)):
            return None
        if options.suitelens_sizes and selects_by_size(options) and not self._has_recorded_sizes:
            return "a hook has changed the selection"
        return COVERAGE_CONFLICT if is_measuring_coverage(self._config) else None

    def _skip_modules(self, index: CollectionIndex) -> None:
        config, rootdir, shard = self._config, str(self._config.rootpath), self.shard_plugin
        selected_paths = None
        if self._selection:
            if (selected_paths := self._selection.find_affected_paths(index)) is None:
                self._report_full_collection("the tests that these options select are not recorded yet")
                return
        elif _is_pruning(config.option):
            selected_paths = find_selected_paths(index, rootdir, config.option)

        def is_needed(record: ModuleRecord) -> bool:
            is_selected = selected_paths is None or record.path in selected_paths
            return is_selected and (shard is None or shard.has_part_of(record.path, record.nodeid))

        unneeded_modules = index.find_unneeded_modules(is_needed)
        config.pluginmanager.register(skip_plugin := index.create_skip_plugin(unneeded_modules), "suitelens-skipping")
        if self._selection:
            self._selection.skipped_paths = set(skip_plugin.records)
        reasons = {
            get_relative_path(record.path, rootdir): reason
            for record in unneeded_modules
            if (reason := record.collection_reason or record.import_reason)
        }
        count, action = len(unneeded_modules) - len(reasons), "skipped" if shard or self._selection else "pruned"
        summary = f"suitelens: {count:,} {'module' if count == 1 else 'modules'} {action}"
        if reasons and config.get_verbosity() <= 0:
            self._messages = [f"{summary}, {len(reasons):,} more must be imported (-v says why)"]
        else:
            self._messages = [
                summary,
                *(f"suitelens: {path} is imported: it {reason}" for path, reason in reasons.items()),
            ]

    def _report_full_collection(self, reason: str) -> None:
        is_sharded = self._config.known_args_namespace.suitelens_shard is not None
        effect = "every module is imported" if is_sharded or self._selection else "nothing is pruned"
        self._messages = [f"suitelens: {effect}: {reason}"]


def _is_pruning(options: Namespace) -> bool:
    return bool(options.suitelens_prune and any(get_selection_options(options)))


@contextmanager
def _hide_variable(name: str) -> Iterator[None]:
    """Keep a random value out of the fingerprints of the environment."""
    value = os.environ.pop(name, None)
    try:
        yield
    finally:
        if value is not None:
            os.environ[name] = value
