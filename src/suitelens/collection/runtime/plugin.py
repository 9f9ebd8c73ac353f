"""The plugin that records pytest's collection: its items, its errors, and which later uses of them are valid."""

from collections.abc import Generator
from typing import Any
lazy import warnings

import pytest

from suitelens.collection.results import FileCollectionResult, encode_file_result
from suitelens.collection.runtime.conversion import (
    build_definition,
    get_file_location,
    get_file_node,
    group_by_definition,
)
from suitelens.collection.runtime.protocol import CollectorReport, ExtensibleScope, FileLocation
from suitelens.inputs import RecordedDependencies
from suitelens.pytest_internals import is_pytest_module
lazy from suitelens.collection.runtime import cache_conditions
lazy from suitelens.collection.runtime.scopes import find_extensible_scopes, has_custom_hooks
lazy from suitelens.config.settings import load_settings
lazy from suitelens.dependencies.recorder import DependencyRecorder
lazy from suitelens.errors import SuitelensError

HISTORY_OPTIONS = ("lf", "failedfirst", "newfirst", "stepwise", "stepwise_skip", "stepwise_reset")


class CollectionPlugin:
    """It is registered right after pytest's plugins, so its hooks run after third-party ones and before selection."""

    def __init__(self, recorder: DependencyRecorder | None) -> None:
        self.encoded_results: list[bytes] = []
        self._recorder = recorder
        self._rootdir = ""
        self._failures: list[tuple[str, str]] = []
        self._visited_paths: dict[str, None] = {}
        self._locations: list[FileLocation] = []
        self._collected_items: list[pytest.Item] = []
        self._printed_items: list[pytest.Item] | None = None
        self._collected_indexes: list[int] = []
        self._selected_indexes: list[int] = []
        self._is_reselectable = True
        self._has_custom_discovery = True
        self._extensible_scopes: dict[str, list[ExtensibleScope]] = {}
        self._python_functions: list[str] = []

    def finish_recording(self) -> RecordedDependencies | None:
        if (recorder := self._recorder) is None or not self._rootdir:
            return None
        dependencies = recorder.finish_recording(has_custom_discovery=self._has_custom_discovery)
        if cache_conditions.may_read_argv(recorder):
            self._is_reselectable = False
        messages = (message for _, message in self._failures)
        if variable := cache_conditions.find_loaded_secret(recorder, self._collected_items, messages):
            return dependencies._replace(unverifiable_input=f"the result contains the value of {variable}")
        return dependencies

    def build_report(self, exit_code: int) -> CollectorReport:
        is_complete = exit_code in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
        return CollectorReport(
            self._rootdir, exit_code, self._failures, self._locations, self._collected_indexes, self._selected_indexes,
            self._is_reselectable and is_complete, self._extensible_scopes, self._python_functions,
        )  # fmt: skip

    def pytest_addhooks(self, pluginmanager: pytest.PytestPluginManager) -> None:
        if self._recorder:
            config: Any = pluginmanager.get_plugin("pytestconfig")
            cache_conditions.track_option_reads(config, cache_conditions.SELECTION_OPTIONS, self._handle_selection_read)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None, object, object]:
        self._rootdir = str(early_config.rootpath)
        if self._recorder:
            try:
                self._recorder.observer.add_user_adapters(load_settings(self._rootdir).sizes.adapters)
            except SuitelensError as error:
                self._recorder.add_unverifiable_input(str(error))
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        if (file := get_file_node(collector)) is not None:
            self._visited_paths[str(file.path)] = None
        report = yield
        if report.failed:
            self._failures.append((str(collector.path), report.longreprtext))
        return report

    def pytest_internalerror(self, excrepr: object) -> None:
        self._record_early_stop(str(excrepr))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if not isinstance(excinfo.value, pytest.Session.Interrupted):
            self._record_early_stop(excinfo.exconly())

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        """A warning from the compiler concerns a function's body, and counts towards `max_warnings`."""
        if self._recorder and issubclass(warning_message.category, SyntaxWarning | pytest.PytestAssertRewriteWarning):
            self._recorder.add_inspected_source(warning_message.filename)

    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        self._collected_items = list(items)
        hooks = config.hook.pytest_collection_modifyitems.get_hookimpls()  # In reverse order of execution.
        later_hooks = hooks[: [hook.plugin for hook in hooks].index(self)]
        later_hooks += [hook for hook in hooks if hook.wrapper or hook.hookwrapper]
        if not all(is_pytest_module(str(hook.function.__module__)) for hook in later_hooks):
            self._is_reselectable = False

    def pytest_report_collectionfinish(self, items: list[pytest.Item]) -> None:
        """Record the items that pytest prints. Plugins such as anyio replace items in `session.items` afterwards."""
        self._printed_items = list(items)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        if (recorder := self._recorder) is None:
            self._encode_items(session)
            return result
        with recorder.observer.recorder.is_suspended.set(True):
            self._encode_items(session)
            config = session.config
            if any(getattr(config.option, name, None) for name in HISTORY_OPTIONS):
                recorder.add_unverifiable_input("the selection depends on an earlier run")
            if has_custom_hooks(config, ("pytest_collection_finish", "pytest_deselected", "pytest_sessionfinish")):
                self._is_reselectable = False
            self._has_custom_discovery = cache_conditions.has_custom_discovery(config)
            self._extensible_scopes = find_extensible_scopes(
                config, self._collected_items, recorder.monitor.executed_code
            )
            self._python_functions = config.getini("python_functions")
        recorder.is_reporting = True
        return result

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Disable writes to pytest's cache: listing tests must not change what `--last-failed` runs."""
        if (cache := getattr(session.config, "cache", None)) is not None:
            cache.set = lambda key, value: None

    def _encode_items(self, session: pytest.Session) -> None:
        selected_items = session.items if self._printed_items is None else self._printed_items
        all_items = {id(item): item for item in (*self._collected_items, *selected_items)}.values()
        groups_by_file = dict.fromkeys(self._visited_paths, ()) | group_by_definition(all_items)
        indexes: dict[int, int] = {}
        for path, groups in groups_by_file.items():
            self._locations.append(location := get_file_location(groups[0][0]) if groups else ("", []))
            definitions = tuple(build_definition(group, location[0]) for group in groups)
            self.encoded_results.append(encode_file_result(FileCollectionResult(path, definitions)))
            for group in groups:
                indexes.update(zip(map(id, group), range(len(indexes), len(indexes) + len(group)), strict=True))
        self._collected_indexes = [indexes[id(item)] for item in self._collected_items]
        self._selected_indexes = [indexes[id(item)] for item in selected_items]

    def _record_early_stop(self, message: str) -> None:
        self._failures.append(("", message))
        if self._recorder:
            self._recorder.add_unverifiable_input("pytest stopped early")

    def _handle_selection_read(self, _name: str | None) -> None:
        self._is_reselectable = False
