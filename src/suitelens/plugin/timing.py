"""Timing of fixtures and imports, in the process that runs the tests. Its output is built-in types only."""

import inspect
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import pytest

from suitelens.observe.memos import sum_inherited_fills
from suitelens.observe.observer import Observer
from suitelens.observe.trace_context import FixtureDefinition, TraceContext
lazy from suitelens.plugin.import_usage import find_dependent_code

MIN_DEFERRABLE_SECONDS = 0.1
MAX_DEFERRABLE_IMPORTS = 5

type FixtureRow = tuple[FixtureDefinition, float, int, bool]
"""A definition, its seconds and setup count since the previous payload, and whether the test uses it."""
type ImportRow = tuple[str, str, float, bool, bool]
"""The fields of a `TimedImport`, and whether the module is used only inside functions."""
type TestTiming = tuple[float, float, float, float, float, list[str]]
"""A test's CPU, import, cache and call time, its CPU time in the call, and the deferrable modules that it used."""
type TimingPayload = tuple[TestTiming | None, list[FixtureRow], list[ImportRow]]


class TimingRecorder:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._definitions: dict[object, FixtureDefinition] = {}
        self._setup_counts = Counter[FixtureDefinition]()
        self._deferrable_modules: set[str] = set()
        self._modules_by_context = defaultdict[str, set[str]](set)

    def add_setup(
        self, context: TraceContext, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
    ) -> None:
        if (definition := self._definitions.get(fixturedef)) is None:
            name, function = context.fixture_name or fixturedef.argname, fixturedef.func
            if name != fixturedef.argname:  # pytest generated the fixture for a function such as `setUpClass`.
                cls = getattr(request, "cls", None)  # A module-scoped request has none.
                function = getattr(cls, name, None) or getattr(request.module, name, function)
            definition = self._definitions[fixturedef] = name, str(request.scope), self._find_location(function)
        context.definition = definition
        self._setup_counts[definition] += 1

    def monitor_slow_imports(self) -> None:
        """After collection, start recording which tests use each slow module that `lazy import` could defer."""
        timer, durations = self._observer.import_timer, defaultdict[str, float](float)
        for entry in timer.imports:
            if not entry.location.startswith("site-packages/"):
                durations[entry.module] += entry.duration
        for module, duration in sorted(durations.items(), key=lambda item: -item[1])[:MAX_DEFERRABLE_IMPORTS]:
            if duration >= MIN_DEFERRABLE_SECONDS and module in sys.modules:
                for code in find_dependent_code(module, self._observer.classifier):
                    timer.monitor_calls(code, partial(self._record_use, module))
                    self._deferrable_modules.add(module)

    def flush_payload(self, contexts: Sequence[TraceContext], shared_contexts: Sequence[TraceContext]) -> TimingPayload:
        """`contexts` has the context of the test's call and then those of its fixtures, or is empty outside a test."""
        durations, imports = self._observer.contexts.fixture_durations, self._observer.import_timer.imports
        fixture_rows: list[FixtureRow] = []
        if durations or shared_contexts:
            used_definitions = {context.definition: True for context in (*contexts, *shared_contexts)}
            fixture_rows = [
                (key, durations.pop(key, 0.0), self._setup_counts.pop(key, 0), key in used_definitions)
                for key in [*(durations | used_definitions)]
                if key
            ]
        import_rows = [(*entry, entry.module in self._deferrable_modules) for entry in imports]
        imports.clear()
        if not contexts:
            return None, fixture_rows, import_rows
        call, cpu_duration, import_duration = contexts[0], 0.0, 0.0
        for context in contexts:
            cpu_duration += context.cpu_duration - context.import_cpu_duration
            import_duration += context.import_duration
        modules = []
        if self._modules_by_context:
            shared_modules = [self._modules_by_context.get(context.key, ()) for context in shared_contexts]
            modules = [*self._modules_by_context.pop(call.key, set()).union(*shared_modules)]
        cache_duration = sum_inherited_fills(contexts, shared_contexts)
        timing = cpu_duration, import_duration, cache_duration, call.duration, call.cpu_duration, modules
        return timing, fixture_rows, import_rows

    def _record_use(self, module: str) -> None:
        if context := self._observer.contexts.runner_context:
            self._modules_by_context[context.key].add(module)

    def _find_location(self, function: Any) -> str:
        try:
            function = inspect.unwrap(getattr(function, "__func__", function))
            code = function.__code__
            # Bytecode that pytest cached may name the directory that the project was copied from.
            path = function.__globals__.get("__file__") or code.co_filename
            return f"{self._observer.classifier.format_code_path(path)}:{code.co_firstlineno}"
        except AttributeError, ValueError:  # A callable object, or a cycle of wrappers.
            return ""
