"""The plugin behind `--suitelens-affected` and `--suitelens-affected-verify`."""

import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any

import pytest

from suitelens.cache.directory import get_cache_directory
from suitelens.compact_json import encode_json
from suitelens.dependencies.context_recorder import ContextRecorder
from suitelens.dependencies.current_state import CurrentState
from suitelens.dependencies.recording import SourceStore, decode_json
from suitelens.filesystem import write_atomically, write_output_file
from suitelens.observe.observer import Observer
from suitelens.paths import make_absolute
from suitelens.redact import redact_nodeid
from suitelens.report.formatting import escape_unprintable
from suitelens.subset.affected.collected import CollectedTests, CollectedTestsCache
from suitelens.subset.affected.fingerprints import fingerprint_configuration, identify_item
from suitelens.subset.affected.index import SelectionIndex, StoredRecording
from suitelens.subset.affected.recording import RecordingPlugin
from suitelens.subset.affected.selection import TestSelector, add_linked_tests
from suitelens.subset.garbage import suspend_garbage_collection
from suitelens.subset.options import has_required_coverage
lazy from suitelens.subset.index import CollectionIndex

WORKER_KEY = "suitelens_affected"
SELECTION_PLUGIN_KEY: pytest.StashKey[SelectionPlugin] = pytest.StashKey()
MAX_DISPLAYED_REASONS = 5
COVERAGE_REASON = "the required coverage needs every test (--no-cov allows selection)"
DRY_RUN_OPTIONS = ("setuponly", "setupplan", "showfixtures", "show_fixtures_per_test")


def register_selection_plugins(config: pytest.Config, start_observer: Callable[[], Observer]) -> None:
    """Call it before any conftest is loaded."""
    rootdir, options = str(config.rootpath), config.known_args_namespace
    suspend_garbage_collection(config)
    index = SelectionIndex(rootdir)
    store = SourceStore(index.encoded_sources)
    output_paths = [getattr(options, name, None) for name in ("basetemp", "suitelens_output", "suitelens_sizes")]
    excluded_paths = [make_absolute(str(path), str(config.invocation_params.dir)) for path in output_paths if path]
    recorder = ContextRecorder(start_observer(), rootdir, store, [get_cache_directory(rootdir), *excluded_paths])
    config.add_cleanup(recorder.stop_recording)
    config.pluginmanager.register(recording := RecordingPlugin(recorder), "suitelens-recording")
    config.stash[SELECTION_PLUGIN_KEY] = plugin = SelectionPlugin(config, index, store, recorder, recording)
    config.pluginmanager.register(plugin, "suitelens-affected")


class SelectionPlugin:
    """With xdist, the workers select and record, and the controller writes the index and the summary."""

    def __init__(
        self,
        config: pytest.Config,
        index: SelectionIndex,
        store: SourceStore,
        recorder: ContextRecorder,
        recording: RecordingPlugin,
    ) -> None:
        self._config, self._index, self._store = config, index, store
        self._recorder, self._recording = recorder, recording
        self.is_suspended = recorder.observer.recorder.is_suspended
        self.skipped_paths: set[str] = set()
        """The modules that pytest was told not to collect, after `find_affected_paths`."""
        self._get_collection_index: Callable[[], CollectionIndex | None] | None = None
        self._is_verifying = bool(config.known_args_namespace.suitelens_affected_verify)
        self._run_id, self._sequence_number = os.urandom(8).hex(), index.get_next_sequence_number()
        self._selector: TestSelector | None = None
        self._collected_tests: CollectedTests | None = None
        """Set if the selection was made before the collection, so that modules could be skipped."""
        self._collected_tests_cache: CollectedTestsCache | None = None
        self._expected_outcomes: dict[pytest.Item, str] = {}
        """With `--suitelens-affected-verify`, the last outcomes of the tests that would have been left out."""
        self._header: list[str] = []
        self._summary: list[str] = []
        self._missed_tests: list[str] = []
        self._unaffected_count = 0
        self._has_new_records = False
        self._shared_directory: str | None = None

    def enable_module_skipping(self, get_collection_index: Callable[[], CollectionIndex | None]) -> None:
        """Store the collected tests with the index that `get_collection_index` returns after the collection."""
        self._get_collection_index = get_collection_index

    def find_affected_paths(self, collection: CollectionIndex) -> set[str] | None:
        """Return the modules that may have an affected test, or None if only collecting all of them can tell."""
        if not (tests := self._collected_tests_cache and self._collected_tests_cache.load_tests(collection)):
            return None
        current = CurrentState(self._recorder.inputs, self._store, tests.imports, {})
        self._collected_tests = tests
        self._selector = selector = TestSelector(self._index, current, tests.configuration)
        paths = {path for path, identities in tests.identities.items() if any(selector.find_reasons(identities))}
        return paths.union(tests.edited_paths)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionstart(self) -> Generator[None, object, object]:
        if self._get_collection_index:
            with self.is_suspended.set(True):
                configuration = fingerprint_configuration(self._config, self._recorder.inputs)
            self._collected_tests_cache = CollectedTestsCache(self._config, configuration)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, object, object]:
        """Select among the tests that every implementation of `pytest_collection_modifyitems` has left."""
        items = list(session.items)
        with self.is_suspended.set(True):
            reasons = self._share_reasons(self._find_reasons(items))
            skipped_count = self._add_skipped_modules()
            if path := self._config.option.suitelens_affected_reasons:
                pairs = zip(items, reasons, strict=True)
                write_output_file(path, encode_json({item.nodeid: reason for item, reason in pairs if reason}))
        unaffected_items = [item for item, reason in zip(items, reasons, strict=True) if not reason]
        self._header = self._format_header(reasons, len(items) + skipped_count) if items or skipped_count else []
        self._unaffected_count = skipped_count
        if unaffected_items and not self._is_verifying:
            self._unaffected_count += len(unaffected_items)
            session.items[:] = [item for item, reason in zip(items, reasons, strict=True) if reason]
            self._config.hook.pytest_deselected(items=unaffected_items)
        return (yield)

    def pytest_report_collectionfinish(self) -> list[str]:
        return self._header

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:  # What reporters read from now on is no input of any test.
            self._recorder.tracker.end_session()

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config, outcomes = self._config, self._recording.outcomes
        self._missed_tests += [
            f"{redact_nodeid(item.nodeid)}: {expected} before, {outcomes[item]} now"
            for item, expected in self._expected_outcomes.items()
            if outcomes.get(item, expected) != expected
        ]
        with self.is_suspended.set(True):
            sections = self._encode_recording()
        self._recorder.stop_recording()
        if (output := getattr(config, "workeroutput", None)) is not None:
            output[WORKER_KEY] = sections, self._header, self._missed_tests, self._unaffected_count
            return
        self._add_sections(sections)
        if self._has_new_records and not self._index.write_index():
            self._summary.append(f"suitelens: cannot write the index in {get_cache_directory(str(config.rootpath))}")
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and self._unaffected_count:
            session.exitstatus = pytest.ExitCode.OK
        elif session.exitstatus == pytest.ExitCode.OK and self._missed_tests:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        lines = list(self._summary)
        if self._missed_tests:
            lines.append(f"suitelens: selection would have missed {len(self._missed_tests):,} changed outcome(s):")
            lines += [f"  {description}" for description in sorted(self._missed_tests)]
        elif self._is_verifying and self._has_new_records:
            lines.append("suitelens: verified: no test that selection would leave out has changed its outcome")
        for line in lines:
            terminalreporter.write_line(line)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if self._shared_directory is None:
            directory = self._shared_directory = tempfile.mkdtemp(prefix="suitelens-")
            self._config.add_cleanup(lambda: shutil.rmtree(directory, ignore_errors=True))
        node.workerinput[WORKER_KEY] = self._run_id, self._sequence_number, self._shared_directory

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if output := getattr(node, "workeroutput", {}).pop(WORKER_KEY, None):
            sections, self._summary, missed_tests, self._unaffected_count = output
            self._missed_tests += missed_tests
            self._add_sections(sections)

    def _find_reasons(self, items: list[pytest.Item]) -> list[str | None]:
        inputs = self._recorder.inputs
        identities = [identify_item(item, inputs) for item in items]
        self._recording.identities = dict(zip(items, identities, strict=True))
        selector = self._selector = self._selector or self._create_selector()
        reasons = selector.find_reasons(identities)
        if has_required_coverage(self._config):
            reasons = [reason or COVERAGE_REASON for reason in reasons]
        if any(reasons) and not all(reasons):
            add_linked_tests(items, reasons, self._recording.get_shared_state)
        for item, identity, reason in zip(items, identities, reasons, strict=True) if self._is_verifying else ():
            if not reason:
                self._expected_outcomes[item] = selector.get_last_outcome(identity)
        return reasons

    def _create_selector(self) -> TestSelector:
        """Call it after every module is collected."""
        configuration = fingerprint_configuration(self._config, self._recorder.inputs)
        selector = TestSelector(self._index, self._recorder.build_current_state(), configuration)
        if self._collected_tests_cache and self._get_collection_index and (collection := self._get_collection_index()):
            self._collected_tests_cache.store_tests(collection, selector, self._recording.identities)
        return selector

    def _add_skipped_modules(self) -> int:
        """Record the modules that were skipped as if they had been imported. Return the number of their tests."""
        if (tests := self._collected_tests) is None:
            return 0
        for path, importer in tests.imports.importers.items():
            if self._recorder.find_module(absolute_path := self._recorder.inputs.decode_path(path)) is None:
                self._recorder.add_module(absolute_path, importer)
        collected_paths = {str(item.path) for item in self._recording.identities}
        skipped_paths = tests.identities.keys() & self.skipped_paths - collected_paths
        return sum(len(tests.identities[path]) for path in skipped_paths)

    def _share_reasons(self, reasons: list[str | None]) -> list[str | None]:
        """Return the decision of the first worker to make one. xdist stops if its workers select different tests."""
        if not (worker_input := getattr(self._config, "workerinput", {}).get(WORKER_KEY)):
            return reasons
        self._run_id, self._sequence_number, directory = worker_input
        own_path, shared_path = os.path.join(directory, os.urandom(8).hex()), os.path.join(directory, "reasons")
        with suppress(OSError):  # A worker on another machine has no such directory.
            write_atomically(own_path, encode_json(reasons))
            with suppress(FileExistsError):
                os.link(own_path, shared_path)
            with open(shared_path, encoding="ascii") as file:
                shared_reasons: list[str | None] = decode_json(file.read())
            return shared_reasons if len(shared_reasons) == len(reasons) else reasons
        return reasons

    def _format_header(self, reasons: list[str | None], test_count: int) -> list[str]:
        counts = Counter(filter(None, reasons))
        summary = f"suitelens: {counts.total():,} of {test_count:,} tests affected"
        if self._is_verifying:
            summary += "; all of them run for verification"
        limit = None if self._config.get_verbosity() > 0 else MAX_DISPLAYED_REASONS
        lines = [f"  {count:,}: {escape_unprintable(reason)}" for reason, count in counts.most_common(limit)]
        if len(lines) < len(counts):
            lines.append(f"  and {len(counts) - len(lines):,} more (-v lists all)")
        return [summary, *lines]

    def _encode_recording(self) -> list[bytes]:
        is_dry_run = any(getattr(self._config.option, name, False) for name in DRY_RUN_OPTIONS)
        if is_dry_run or self._selector is None or not (records := self._recording.build_records()):
            return []
        recording = self._recorder.build_recording()
        digests = [module.digest for module in recording.modules]
        identifiers = os.urandom(8).hex(), self._run_id, self._sequence_number
        stored = StoredRecording(*identifiers, self._selector.configuration, digests, records, encode_json(recording))
        return self._index.encode_recordings([stored])

    def _add_sections(self, sections: list[bytes]) -> None:
        if sections:
            self._index.add_sections(sections)
            self._has_new_records = True
