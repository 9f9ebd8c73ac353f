"""Measurement of tests in the process that runs them. Its output is built-in types only, which xdist can serialize."""

import os
import sys
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from inspect import iscoroutinefunction
from typing import Any

import pytest

from suitelens import pytest_internals
from suitelens.config.settings import SizeSettings, load_settings
from suitelens.errors import SuitelensError
from suitelens.observe.exemptions import Exemptions
from suitelens.observe.memoization import MemoTracker
from suitelens.observe.memos import sum_inherited_fills, sum_surviving_fills
from suitelens.observe.observer import Observer
from suitelens.observe.path_kinds import PathClassifier
from suitelens.observe.trace_context import AccessGuard, RecordedAccess, TraceContext, TraceContextStack
from suitelens.originals import OriginalFunctions
from suitelens.plugin.enforcement import SizeEnforcer, WarningLimitPlugin, create_policy, emit_warning
from suitelens.plugin.items import HAS_RECORDED_SIZE_KEY, get_size_marker
from suitelens.plugin.timing import TimingPayload, TimingRecorder

__tracebackhide__ = True

START_TIME_KEY = pytest.StashKey[float]()
"""The value of `perf_counter` when pytest started."""
OBSERVER_KEY = pytest.StashKey[tuple[SizeSettings, Observer]]()
PAYLOAD_KEY = "suitelens"
"""The name of the payload among a report's attributes, and in xdist's `workeroutput`."""

type ReportWrapper = Generator[None, pytest.TestReport, pytest.TestReport]
type Finalizer = Callable[[], object]
type MeasurementRow = tuple[str, str | None, float, float, list[str]]
"""A test's node ID, marked size, duration and time in shared fixtures, and the keys of its shared trace contexts."""
type ObservationRow = tuple[str, str, str, str, str | None, str | None, str | None]
"""The key of a trace context, then the resource type, action, target, location, fixture and exemption of an access."""
type MeasurementPayload = tuple[MeasurementRow | None, list[ObservationRow], TimingPayload, str | None]
"""The last element is the reason for which the measurements are invalid, if they are."""


def start_observer(config: pytest.Config) -> tuple[SizeSettings, Observer]:
    """Load the settings and start the observer, unless an earlier call for `config` did."""
    if OBSERVER_KEY not in config.stash:
        # If the process is pytest's, its CPU time so far approximates the time in which it imported pytest and plugins.
        is_pytest_process = list(config.invocation_params.args) == sys.argv[1:]
        startup_duration = OriginalFunctions.process_time() if is_pytest_process else 0.0
        config.stash[START_TIME_KEY] = OriginalFunctions.perf_counter() - startup_duration
        rootdir = str(config.rootpath)
        try:
            settings = load_settings(rootdir).sizes
        except SuitelensError as error:
            raise pytest.UsageError(str(error)) from None
        basetemp = getattr(config.option, "basetemp", None) or config.known_args_namespace.basetemp
        classifier = PathClassifier(rootdir, [os.fspath(basetemp)] if basetemp else [])
        observer = Observer(classifier, settings.adapters)
        observer.recorder.exemptions = Exemptions(classifier.root_prefixes, settings.exemptions)
        observer.install_hooks()
        observer.import_timer.install_hooks()
        observer.add_audit_handler("exec", observer.recorder.import_graph.add_module)
        config.add_cleanup(observer.uninstall_hooks)
        config.stash[OBSERVER_KEY] = settings, observer
    return config.stash[OBSERVER_KEY]


def register_measurement_plugins(config: pytest.Config, *, is_reporting: bool) -> MeasurementPlugin:
    """Register the plugins that run alongside the tests. `is_reporting` is False if sizes are only enforced."""
    settings, observer = start_observer(config)
    measurement = MeasurementPlugin(config, observer, settings)
    config.pluginmanager.register(measurement, "suitelens-measurement")
    config.pluginmanager.register(WarningLimitPlugin(config), "suitelens-warning-limit")
    if config.option.suitelens_enforce or config.option.suitelens_forbid:
        config.pluginmanager.register(EnforcementPlugin(measurement), "suitelens-enforcement")
    if not is_reporting:
        observer.disable_access_queue()
    elif hasattr(config, "workerinput") or config.pluginmanager.has_plugin("pytest_forked"):
        config.pluginmanager.register(XdistTransport(measurement), "suitelens-transport")
    return measurement


def bind_to_context(stack: TraceContextStack, context: TraceContext, function: Finalizer) -> Finalizer:
    """Return a function that calls `function` with `context` active."""

    def run_in_context() -> object:
        previous_context = stack.switch_context(context)
        try:
            return function()
        finally:
            stack.switch_context(previous_context)

    return run_in_context


def bind_finalizers(
    stack: TraceContextStack, context: TraceContext, target: Any, add_finalizer: Callable[[Finalizer], None]
) -> None:
    """Patch `target.addfinalizer` so that finalizers run in `context`, during whichever test pytest calls them."""
    target.addfinalizer = lambda finalizer: add_finalizer(bind_to_context(stack, context, finalizer))


class FixtureContextRegistry:
    """Creates the trace contexts of fixtures. A *shared* fixture is one with a higher scope than "function"."""

    def __init__(self, stack: TraceContextStack, exemptions: Exemptions) -> None:
        self._stack = stack
        self._exemptions = exemptions
        self._names_and_exemptions: dict[str, tuple[str, str | None]] = {}
        self._shared_contexts: dict[object, list[TraceContext]] = {}
        """By fixture definition or package: the context of its live instance, then those of its dependencies."""
        self._shared_context_count = 0

    def create_context(self, argname: str, key: str, guard: AccessGuard | None = None) -> TraceContext:
        if argname not in self._names_and_exemptions:
            name = pytest_internals.get_fixture_display_name(argname)
            self._names_and_exemptions[argname] = name, self._exemptions.match_fixture(name)
        name, exemption = self._names_and_exemptions[argname]
        return TraceContext(key, name, guard, exemption)

    def create_shared_context(
        self, argname: str, definition: object, dependencies: Iterable[TraceContext] = ()
    ) -> TraceContext:
        self._shared_context_count += 1
        context = self.create_context(argname, f"{OriginalFunctions.getpid()}.{self._shared_context_count}")
        self._shared_contexts[definition] = [context, *dependencies]
        return context

    def track_dynamic_requests(self, fixturedef: object, request: Any) -> None:
        """Record `getfixturevalue` calls as dependencies: a test that gets the cached value does not repeat them."""
        get_original_value, contexts = request.getfixturevalue, self._shared_contexts[fixturedef]

        def get_fixture_value(argname: str) -> object:
            value = get_original_value(argname)
            contexts.extend(self.find_dependencies(request, [argname]) - set(contexts))
            return value

        request.getfixturevalue = get_fixture_value

    def find_dependencies(self, request: pytest.FixtureRequest, argnames: Iterable[str]) -> set[TraceContext]:
        """Return the shared contexts of the fixtures `argnames` and their dependencies, as set up for `request`."""
        fixture_defs = pytest_internals.get_active_fixture_defs(request)
        return {context for name in argnames for context in self._shared_contexts.get(fixture_defs.get(name), ())}

    def find_shared_contexts(self, item: pytest.Item, request: pytest.FixtureRequest | None) -> list[TraceContext]:
        """Return the contexts of the shared fixtures and package setups that `item` uses."""
        if not self._shared_contexts:
            return []
        fixture_defs = pytest_internals.get_active_fixture_defs(request) if request else {}
        definitions = [*item.listchain(), *fixture_defs.values()]
        return [context for definition in definitions for context in self._shared_contexts.get(definition, ())]

    def patch_package_setup(self, package: pytest.Package) -> None:
        """Trace `setup_module` in an `__init__.py`, the only xunit function that pytest does not wrap in a fixture."""
        original_setup, add_finalizer = package.setup, package.addfinalizer

        def set_up_in_context() -> None:
            context = self.create_shared_context("setup_module", package)
            bind_finalizers(self._stack, context, package, add_finalizer)
            try:
                bind_to_context(self._stack, context, original_setup)()
            finally:
                del package.addfinalizer

        package.setup = set_up_in_context  # type: ignore[method-assign]


@dataclass(slots=True)
class RunningTest:
    item: pytest.Item
    request: pytest.FixtureRequest | None
    size: str | None
    enforcer: SizeEnforcer | None
    context: TraceContext
    initial_total_duration: float
    fixture_contexts: list[TraceContext] = field(default_factory=list)
    """The contexts of the test's function-scoped fixtures."""
    indirect_contexts: list[TraceContext] = field(default_factory=list)
    """The shared contexts that those fixtures depend on. `request` omits a fixture that one of them overrides."""
    is_in_call: bool = False
    is_torn_down: bool = False

    @property
    def contexts(self) -> tuple[TraceContext, ...]:
        return self.context, *self.fixture_contexts

    @property
    def duration(self) -> float:
        """The time in the call and in function-scoped fixtures, without imports, which only the first test pays for."""
        return max(sum([context.duration - context.import_duration for context in self.contexts]), 0.0)


class MeasurementPlugin:
    """Activates the trace context of each test and fixture while it runs."""

    def __init__(self, config: pytest.Config, observer: Observer, settings: SizeSettings) -> None:
        self.running_test: RunningTest | None = None
        self.settings = settings
        self.concurrency_reason: str | None = None
        """Set once tests are found to run concurrently. From then on, no test is measured or enforced."""
        self._config = config
        self._observer = observer
        self._stack = observer.contexts
        self._policy = create_policy(config, settings, observer.recorder)
        self._fixtures = FixtureContextRegistry(observer.contexts, observer.recorder.exemptions)
        self._memos = MemoTracker(observer)
        config.add_cleanup(self._memos.close)
        self._timing = TimingRecorder(observer)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Package) and "setup" not in vars(collector):
            self._fixtures.patch_package_setup(collector)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        options = session.config.option
        if session.items and (options.suitelens_observe or options.suitelens_output):
            self._timing.monitor_slow_imports()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        size, timeout, error_message = get_size_marker(item)
        self._detect_concurrency(item)
        policy, mode = self._policy, self._policy.mode
        is_enforced = (policy.forbidden_types or (mode and size)) and not self.concurrency_reason
        enforcer = SizeEnforcer(item, size, timeout, policy) if is_enforced else None
        context = TraceContext(item.nodeid, None, enforcer.guard if enforcer else None, module_path=str(item.path))
        request, start_duration = pytest_internals.get_fixture_request(item), self._stack.total_duration
        marked_size = str(size) if size and HAS_RECORDED_SIZE_KEY not in item.stash else None
        self.running_test = RunningTest(item, request, marked_size, enforcer, context, start_duration)
        self._stack.start_test()
        self._memos.start_test()
        if error_message and mode:
            pytest.fail(error_message, pytrace=False)
        elif error_message:
            emit_warning(item, error_message)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        if (test := self.running_test) is None or pytest_internals.is_direct_parameter(fixturedef):
            return (yield)
        dependencies = self._fixtures.find_dependencies(request, fixturedef.argnames) if fixturedef.argnames else ()
        if request.scope == "function":
            context = self._fixtures.create_context(fixturedef.argname, test.context.key, test.context.guard)
            context.module_path = test.context.module_path
            test.fixture_contexts.append(context)
            test.indirect_contexts += dependencies
        else:
            context = self._fixtures.create_shared_context(fixturedef.argname, fixturedef, dependencies)
            self._fixtures.track_dynamic_requests(fixturedef, request)
        self._timing.add_setup(context, fixturedef, request)
        context.requires_location = self._is_plugin_setup(fixturedef)
        bind_finalizers(self._stack, context, request, fixturedef.addfinalizer)
        previous_context = self._stack.switch_context(context)
        try:
            return (yield)
        finally:
            self._stack.switch_context(previous_context)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        if (test := self.running_test) is None:
            return (yield)
        if "runtest" in vars(item) and iscoroutinefunction(getattr(item, "function", None)):
            self._set_concurrency_reason(f"a plugin runs {item.name.partition('[')[0]} outside pytest's call phase")
        if test.enforcer:
            test.enforcer.check_before_call(self.find_shared_contexts(test))
        if can_add_finalizers := "request" in getattr(item, "fixturenames", ()):
            bind_finalizers(self._stack, test.context, item, item.addfinalizer)
        test.is_in_call = True
        previous_context = self._stack.switch_context(test.context)
        try:
            return (yield)
        finally:
            self._stack.switch_context(previous_context)
            test.is_in_call = False
            if can_add_finalizers:
                del item.addfinalizer

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        if self.running_test:
            self.running_test.is_torn_down = True

    def pytest_sessionfinish(self) -> None:
        for target in self._observer.unresolved_adapters:
            emit_warning(self._config, f"[tool.suitelens] adapters: {target} is not a function, class or method")

    def _is_plugin_setup(self, fixturedef: pytest.FixtureDef[object]) -> bool:
        """Return whether `fixturedef` is an autouse fixture of an installed plugin."""
        module_name = getattr(fixturedef.func, "__module__", None) or ""
        return (
            pytest_internals.is_autouse(fixturedef)
            and not pytest_internals.is_pytest_module(module_name)
            and self._observer.recorder.is_library_module(module_name)
        )

    def _detect_concurrency(self, item: pytest.Item) -> None:
        test = self.running_test
        # A retry sets up the same item again.
        if test and test.item is not item and not test.is_torn_down:
            self._set_concurrency_reason("a test was set up before the previous one was torn down")

    def _set_concurrency_reason(self, evidence: str) -> None:
        if self.running_test and self.running_test.enforcer:
            self.running_test.enforcer.guard = None
            self.running_test.enforcer = None
        if not self.concurrency_reason:
            self.concurrency_reason = f"sizes cannot be measured or enforced when tests run concurrently: {evidence}"
            emit_warning(self._config, self.concurrency_reason)

    def find_shared_contexts(self, test: RunningTest) -> list[TraceContext]:
        return self._fixtures.find_shared_contexts(test.item, test.request) + test.indirect_contexts

    def flush_payload(self) -> MeasurementPayload:
        """End the running test, if any. Return its measurement and the accesses sampled since the previous payload."""
        observation_rows = [_serialize_access(context, access) for context, access in self._observer.drain_accesses()]
        if (test := self.running_test) is None:
            return None, observation_rows, self._timing.flush_payload((), ()), self.concurrency_reason
        self.running_test, duration = None, test.duration
        contexts, shared_contexts = test.contexts, self.find_shared_contexts(test)
        elapsed = self._stack.total_duration - test.initial_total_duration
        shared_duration = elapsed - sum([context.duration for context in contexts])
        shared_keys = list({context.key: None for context in shared_contexts})
        row = test.context.key, test.size, duration, shared_duration, shared_keys
        return row, observation_rows, self._timing.flush_payload(contexts, shared_contexts), self.concurrency_reason


def _serialize_access(context: TraceContext, access: RecordedAccess) -> ObservationRow:
    resource_type, action, target, location, _, exemption, *_ = access
    return context.key, resource_type.value, action, target, location, context.fixture_name, exemption


@dataclass(eq=False)
class EnforcementPlugin:
    """Passes each report of a test to its `SizeEnforcer`."""

    measurement: MeasurementPlugin

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> ReportWrapper:
        test = self.measurement.running_test
        report = yield
        # Skip the reports of subtests, which occur during the call, and of a successful setup: the call fails instead.
        if test and test.enforcer and not test.is_in_call and (call.excinfo or call.when != "setup"):
            contexts, shared_contexts = test.contexts, self.measurement.find_shared_contexts(test)
            test.enforcer.check_report(report, call, shared_contexts)
            inherited_duration = sum_inherited_fills(contexts, shared_contexts)
            fill_duration = inherited_duration + sum_surviving_fills(contexts)
            test.enforcer.check_duration(report, test.duration + inherited_duration, fill_duration)
        return report


@dataclass(eq=False)
class XdistTransport:
    """Attaches payloads to reports when another process aggregates the results, as with xdist and pytest-forked."""

    measurement: MeasurementPlugin

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> ReportWrapper:
        report = yield
        if report.when == "teardown":
            vars(report)[PAYLOAD_KEY] = self.measurement.flush_payload()
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput[PAYLOAD_KEY] = self.measurement.flush_payload()
