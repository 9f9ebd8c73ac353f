"""The hooks that give each collected file, fixture instance and test its own context."""

import inspect
import threading
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from suitelens import pytest_internals
from suitelens.collection.runtime.conversion import get_file_node
from suitelens.dependencies.context_recorder import ContextRecorder
from suitelens.dependencies.contexts import Context
from suitelens.dependencies.recording import IndexedSource
from suitelens.dependencies.units import CASES_SUFFIX
from suitelens.subset.affected.fingerprints import ItemIdentity
from suitelens.subset.affected.index import FAILED, TestRecord
from suitelens.subset.affected.option_reads import track_option_reads

__tracebackhide__ = True

type Wrapper = Generator[None, Any, Any]


class RecordingPlugin:
    def __init__(self, recorder: ContextRecorder) -> None:
        self.identities: dict[pytest.Item, ItemIdentity] = {}
        self.outcomes: dict[pytest.Item, str] = {}
        """Of the tests that have finished."""
        self._recorder, self._tracker = recorder, recorder.tracker
        self._file_contexts: dict[object, Context] = {}
        self._fixture_contexts: dict[object, list[Context]] = {}
        """By the definition of a higher-scoped fixture: its contexts, then those of the fixtures that it may use."""
        self._teardown_contexts: dict[object, Context] = {}
        self._rows: list[tuple[pytest.Item, int, int, set[Context]]] = []
        self._reports: list[pytest.TestReport] = []

    def build_records(self) -> dict[str, TestRecord]:
        """Call it after all fixtures are torn down, as their contexts are incomplete until then."""
        set_ids = {context: 0 for *_, contexts in self._rows for context in contexts}
        set_ids = {context: self._recorder.get_set_id(context.dependency_ids) for context in set_ids}
        records: dict[str, TestRecord] = {}
        for item, cached_input_count, set_id, contexts in self._rows:
            key, digest, _ = self.identities[item]
            all_set_ids = [set_id, *{set_ids[context] for context in contexts if context.dependency_ids}]
            # Two items with one node ID cannot be told apart, so both run every time.
            outcome = FAILED if key in records else self.outcomes[item]
            records[key] = TestRecord(outcome, digest, cached_input_count, all_set_ids)
        return records

    def get_shared_state(self, item: pytest.Item) -> tuple[set[str], set[str]]:
        """Return the names that the function of `item` uses, and those of the shared state that it modifies."""
        for _, source, index in self._iter_function_units(item):
            unit = source.units[index]
            return set(unit.body_uses.replace("=", "").split()), set(unit.body_modifies.split())
        return set(), set()

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        track_option_reads(config, self._recorder)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        if get_file_node(collector) is None:
            return (yield)
        context = self._tracker.enter_context(self._file_contexts.setdefault(collector.path, Context()))
        try:
            return (yield)
        finally:
            self._tracker.exit_context(context)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        if item not in self.identities:  # A plugin has created it after the selection.
            return (yield)
        request, self._reports = pytest_internals.get_fixture_request(item), []
        context = self._tracker.start_test()
        try:
            result = yield
            if threading.active_count() > 1:
                self._tracker.add_running_code()
        finally:
            self._tracker.exit_context(context)
        if any(report.when == "teardown" for report in self._reports):
            self.outcomes[item] = _get_outcome(self._reports)
            contexts = {*self._get_fixture_contexts(request), self._file_contexts.get(item.path, context)}
            set_id = self._recorder.get_set_id([*context.dependency_ids, *self._iter_definition_ids(item)])
            self._rows.append((item, len(self._recorder.cached_inputs), set_id, contexts - {context}))
        return result

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest) -> Wrapper:
        if fixturedef.scope == "function":
            return (yield)
        context = self._tracker.enter_context(Context(is_nested=True))
        try:
            return (yield)
        finally:
            self._tracker.exit_context(context)
            # A test that gets the cached value does not repeat the fixture's calls of `getfixturevalue`.
            teardown_context = Context(is_nested=True)  # pytest reports its failure for whichever test is running.
            self._fixture_contexts[fixturedef] = [context, teardown_context, *self._get_fixture_contexts(request)]
            fixturedef.addfinalizer(lambda: self._start_teardown(fixturedef, teardown_context))

    def pytest_fixture_post_finalizer(self, fixturedef: pytest.FixtureDef[object]) -> None:
        if context := self._teardown_contexts.pop(fixturedef, None):
            self._tracker.exit_context(context)

    def _start_teardown(self, fixturedef: pytest.FixtureDef[object], context: Context) -> None:
        """It is the last finalizer to be added, so it runs before the others."""
        self._tracker.link_live_objects(is_final=False)
        self._teardown_contexts[fixturedef] = self._tracker.enter_context(context)

    def _get_fixture_contexts(self, request: pytest.FixtureRequest | None) -> set[Context]:
        definitions = pytest_internals.get_active_fixture_defs(request).values() if request else ()
        return {*self._fixture_contexts.get(definition, ()) for definition in definitions}

    def _iter_definition_ids(self, item: pytest.Item) -> Iterator[int]:
        """Yield the units that define `item`, which it depends on even if it is skipped."""
        for first_unit_id, source, index in self._iter_function_units(item):
            yield first_unit_id + index
            if not self.identities[item].is_exact and source.units[index - 1].key.partition("#")[0].endswith(
                CASES_SUFFIX
            ):
                yield first_unit_id + index - 1
        if found_module := self._recorder.find_module(str(item.path)):
            module, source = found_module
            # The function may be inherited or imported, and a mark on its class or module may hold its parameters.
            names = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
            for name in (*names[:1], getattr(item, "originalname", ""), "pytestmark"):
                for unit in source.global_bindings.get(name, ()):
                    yield module.first_unit_id + source.indexes_by_key[unit.key]

    def _iter_function_units(self, item: pytest.Item) -> Iterator[tuple[int, IndexedSource, int]]:
        with self._recorder.observer.recorder.is_suspended.set(True):
            try:
                code = inspect.unwrap(item.function).__code__ if isinstance(item, pytest.Function) else None
            except Exception:  # A test may be any callable.
                return
        if code and (found_module := self._recorder.find_module(code.co_filename)) and found_module[1].units:
            module, source = found_module
            yield module.first_unit_id, source, source.find_unit(code.co_firstlineno)


def _get_outcome(reports: list[pytest.TestReport]) -> str:
    """A test that passed only when it was retried counts as failed."""
    if any(report.outcome not in ("passed", "skipped") for report in reports):
        return FAILED
    is_skipped = any(report.skipped for report in reports)
    if any(hasattr(report, "wasxfail") for report in reports):
        return "xfailed" if is_skipped else "xpassed"
    return "skipped" if is_skipped else "passed"
