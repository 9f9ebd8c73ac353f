"""Recording of a run's own collection: what each test file requires, and the inputs on which that depends."""

import dis
import os
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager
from types import CodeType

import pytest

from suitelens.collection.results import FileCollectionResult, encode_file_result
from suitelens.collection.runtime import cache_conditions
from suitelens.collection.runtime.conversion import (
    build_definition,
    get_file_location,
    get_file_node,
    group_by_definition,
)
from suitelens.compact_json import encode_json
from suitelens.config.pytest_config import load_config
from suitelens.dependencies.index import IndexWriter
from suitelens.dependencies.recorder import DependencyRecorder
from suitelens.errors import SuitelensError
from suitelens.observe.execution import acquire_tool_id
from suitelens.observe.observer import Observer
from suitelens.pytest_internals import get_parameter_scopes, is_pytest_module
from suitelens.subset.groups import find_test_groups
from suitelens.subset.index import (
    COMMAND_LINE,
    UNKEYED_OPTIONS,
    CollectionIndex,
    RecordedCollection,
    fingerprint_option,
)
from suitelens.subset.safety import COLLECTOR_HOOKS, find_unsafe_hook, list_custom_hooks
from suitelens.subset.skipping import ModuleRecord
from suitelens.subset.tracer import ModuleTrace, ModuleTracer

IMPORT_FUNCTION_NAMES = frozenset({"import_module", "importorskip", "__import__"})
FAILURE_REASON = "fails to be collected"
RANDOM_CALL_PATTERN = re.compile(r"calls (numpy\.)?_?(random|secrets|faker)\.")


class CollectionRecorder:
    """A plugin that records until the tests are selected, and then writes the index `index_name`.

    `on_finish` is called once, when the recording no longer needs `observer`.
    """

    def __init__(
        self, config: pytest.Config, index_name: str, observer: Observer, on_finish: Callable[[], None]
    ) -> None:
        self.excluded_paths: set[str] = set()
        """Files that the run reads, but that have no effect on what is recorded."""
        self.failure_reason: str | None = "the collection could not be traced to its end"
        """Why no index has been written."""
        self.index: CollectionIndex | None = None
        self._config = config
        self._index_name = index_name
        self._observer = observer
        self._on_finish = on_finish
        self._writer = IndexWriter()
        self._dependencies = DependencyRecorder(observer)
        self._tracer: ModuleTracer | None = None
        self._is_finished = False
        self._selection: list[object] = []
        self._read_options: set[str] = set()
        self._files: dict[str, pytest.File] = {}
        self._items: list[pytest.Item] = []
        self._deselectable_items: set[pytest.Item] = set()
        """The items that are either selected or reported as deselected."""
        self._collection_reasons: dict[str, str] = {}
        self._searched_paths: list[str] = []
        self._original_types = [(target, type(target)) for target in (config, config.option)]
        cache_conditions.track_option_reads(config, UNKEYED_OPTIONS, self._handle_option_read)
        config.add_cleanup(self.stop_recording)

    def suspend_recording(self) -> AbstractContextManager[object]:
        return self._observer.recorder.is_suspended.set(True)

    def stop_recording(self) -> None:
        """Remove every hook. Unless the collection is complete, no index is written."""
        if not self._is_finished:
            self._is_finished = True
            if self._tracer:
                self._tracer.close()
            self._dependencies.stop_recording()
            for target, original_type in self._original_types:
                target.__class__ = original_type
            self._on_finish()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        self._selection = self._get_selection()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        if (tool_id := acquire_tool_id()) is not None:
            self._tracer = ModuleTracer(session, self._observer, tool_id)
        try:
            return (yield)
        finally:
            self.stop_recording()
            self._config.pluginmanager.unregister(self)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collectstart(self, collector: pytest.Collector) -> Generator[None, object, object]:
        file = get_file_node(collector)
        if self._tracer and not self._is_finished:
            self._tracer.switch_module(str(file.path) if file else None)
        if file:
            self._files.setdefault(path := str(file.path), file)
            if not (
                isinstance(file, pytest.Module) and is_pytest_module(type(file).__module__) and path.endswith(".py")
            ):
                self._collection_reasons[path] = "is not a plain Python module"
        result = yield
        if self._tracer:
            self._tracer.compare_snapshot()
        return result

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if self._tracer:
            self._tracer.compare_snapshot()
        if not report.passed:
            self._collection_reasons[str(collector.path)] = FAILURE_REASON if report.failed else "skips itself"
        if isinstance(collector, pytest.Directory):
            with self.suspend_recording():
                is_plain = report.passed and is_pytest_module(type(collector).__module__)
                if not is_plain or os.path.lexists(collector.path / "conftest.py"):
                    self._searched_paths.append(str(collector.path))
        return report

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items.append(item)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselectable_items.update(items)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, object, object]:
        if (tracer := self._tracer) is None or self._is_finished:
            return (yield)
        tracer.switch_module(None)
        with self.suspend_recording():
            for hook in list_custom_hooks(self._config, "pytest_collection_modifyitems"):
                if code := getattr(hook.function, "__code__", None):
                    tracer.record_lines(code)
        result = yield
        with self.suspend_recording():
            tracer.close()
            self._deselectable_items.update(items)
            self._write_index(tracer)
            self.stop_recording()
        return result

    def _write_index(self, tracer: ModuleTracer) -> None:
        config, recorder = self._config, self._dependencies
        has_custom_discovery = cache_conditions.has_custom_discovery(config)
        self._add_configuration_inputs()
        dependencies = recorder.finish_recording(has_custom_discovery=has_custom_discovery)
        if cache_conditions.may_read_argv(recorder):
            self._read_options.add(COMMAND_LINE)
        options = {name: fingerprint_option(config, name) for name in self._read_options}
        unskippable_reason = dependencies.unverifiable_input or find_unsafe_hook(config, tracer.executed_lines)
        if any(old is not new for old, new in zip(self._selection, self._get_selection(), strict=True)):
            unskippable_reason = "a hook changes the selection during collection"
        if variable := cache_conditions.find_loaded_secret(recorder, self._items, ()):
            unskippable_reason = f"a node ID contains the value of {variable}"
        # The reason is stored like a result, so that the next runs need not record to find it again.
        collection, file_lines = RecordedCollection(unskippable_reason, options), list[bytes]()
        if not unskippable_reason:
            collection, file_lines = self._build_collection(tracer.traces, options, has_custom_discovery)
        if hasattr(config, "cache"):  # The first run creates these directories, which hold pytest's cached values.
            cache_directory = config.rootpath / config.getini("cache_dir")
            self.excluded_paths |= {str(cache_directory), str(cache_directory / "v")}
        inputs = [row for row in dependencies.inputs if row[1] not in self.excluded_paths]
        dependencies = dependencies._replace(inputs=inputs, unverifiable_input=None)
        data = b"\n".join([encode_json(collection), *file_lines])
        result = self._writer.write_index(str(config.rootpath), self._index_name, dependencies, data)
        if isinstance(result, str):
            self.failure_reason = result
        else:
            self.failure_reason, self.index = None, CollectionIndex(result.recording_id, collection, file_lines, set())

    def _add_configuration_inputs(self) -> None:
        """Add the files that pytest read before the recording started. The index's name covers `PYTEST_ADDOPTS`."""
        invocation = self._config.invocation_params
        if self._config.inipath:
            self._dependencies.add_input("file", str(self._config.inipath))
        try:
            inputs = load_config(list(map(str, invocation.args)), str(invocation.dir)).inputs
        except SuitelensError as error:
            self._dependencies.add_unverifiable_input(str(error))
            return
        for kind, name in inputs:
            if kind == "file":
                self._dependencies.add_input(kind, name)

    def _build_collection(
        self, traces: dict[str, ModuleTrace], options: dict[str, str], has_custom_discovery: bool
    ) -> tuple[RecordedCollection, list[bytes]]:
        groups = find_test_groups(self._config, self._items)
        self._add_collection_reasons(groups)
        stems = {file.path.stem for file in self._files.values()}
        imported_stems = _find_imported_names(self._dependencies.monitor.executed_code, stems)
        failed_names = {
            os.path.basename(path) for path, reason in self._collection_reasons.items() if reason == FAILURE_REASON
        }
        groups_by_file, records, file_lines = group_by_definition(self._items), [], list[bytes]()
        deselectable_counts = Counter(str(item.path) for item in self._deselectable_items)
        for path, file in self._files.items():
            trace, definitions = traces[path], groups_by_file.get(path, [])
            if trace.has_warning:
                self._collection_reasons.setdefault(path, "emits a warning")
            import_reason = trace.import_effect
            if trace.namespace is None or file.path.stem in imported_stems:
                import_reason = "is imported by another module"
            elif file.path.name in failed_names:
                import_reason = "has the name of a module that fails to be collected"
            callspecs = [
                callspec for items in definitions for item in items if (callspec := getattr(item, "callspec", None))
            ]
            scopes = {*get_parameter_scopes(callspec).values() for callspec in callspecs} - {"function"}
            if callspecs and RANDOM_CALL_PATTERN.match(trace.import_effect or ""):
                self._collection_reasons.setdefault(path, "may have random parameter IDs")
            records.append(
                ModuleRecord(
                    path,
                    file.nodeid,
                    self._collection_reasons.get(path) or trace.collection_effect,
                    import_reason,
                    trace.sys_path_entry,
                    tuple(trace.imports[trace.own_import_count if import_reason else 0 :]),
                    tuple(sorted(scopes)),
                    sum(map(len, definitions)),
                    deselectable_counts[path],
                )
            )
            if self._config.option.suitelens_affected:  # It stores the identities of the tests itself.
                continue
            location = get_file_location(definitions[0][0]) if definitions else (file.nodeid, [])
            result = FileCollectionResult(path, tuple(build_definition(items, location[0]) for items in definitions))
            file_lines += encode_json(location), encode_file_result(result)
        has_directory_hooks = has_custom_discovery or any(
            list_custom_hooks(self._config, name) for name in COLLECTOR_HOOKS
        )
        searched_paths = None if has_directory_hooks else self._searched_paths
        return RecordedCollection(None, options, records, searched_paths, bool(groups)), file_lines

    def _add_collection_reasons(self, groups: list[list[pytest.Item]]) -> None:
        reasons = self._collection_reasons
        for paths in ({str(item.path) for item in group} for group in groups):
            for path in paths if len(paths) > 1 else ():
                reasons.setdefault(path, "has tests that belong with those of another module")
        has_nodeid_arguments = any("::" in argument for argument in self._config.args)
        paths_by_nodeid: dict[str, str] = {}
        for path, file in self._files.items():
            if path in reasons:
                continue
            if "pytest_plugins" in vars(file.obj):  # type: ignore[attr-defined]
                reasons[path] = "loads plugins"
            elif has_nodeid_arguments and file.session.isinitpath(file.path):
                reasons[path] = "may be named in a node ID argument"
            elif not file.nodeid or paths_by_nodeid.setdefault(file.nodeid, path) != path:
                reasons[path] = reasons[paths_by_nodeid.get(file.nodeid, path)] = (
                    "shares its node ID, and so its fixtures"
                )

    def _get_selection(self) -> list[object]:
        return [vars(self._config.option).get(name) for name in cache_conditions.SELECTION_OPTIONS]

    def _handle_option_read(self, name: str | None) -> None:
        if not self._observer.recorder.is_suspended.get():
            self._read_options.add(name or COMMAND_LINE)


def _find_imported_names(executed_code: Iterable[CodeType], candidates: set[str]) -> set[str]:
    """Return the `candidates` that occur in the name of a module that `executed_code` may import."""
    names: list[object] = []
    for code in executed_code:
        if not IMPORT_FUNCTION_NAMES.isdisjoint(code.co_names):
            names += code.co_consts
        if not candidates.isdisjoint(".".join(code.co_names).split(".")):
            names += [
                each.argval for each in dis.get_instructions(code) if each.opname in ("IMPORT_NAME", "IMPORT_FROM")
            ]
    return candidates & {*name.split(".") for name in names if type(name) is str}
