"""Timing of imports, including lazy ones. It uses `sys.monitoring`, so that no frame is added to the call stack."""

import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from importlib import _bootstrap
from types import CodeType, FrameType, ModuleType
from typing import NamedTuple

from suitelens.observe.execution import acquire_tool_id
from suitelens.observe.path_kinds import PathClassifier
from suitelens.observe.trace_context import TraceContextStack
from suitelens.originals import OriginalFunctions
from suitelens.pytest_process import RUNNER_PACKAGES

MIN_IMPORT_SECONDS = 0.005
"""A faster import counts as part of the import that triggered it."""
IMPORT_HELPER_MODULES = ("importlib", "_frozen_importlib", "_pytest.outcomes")

_IMPORT_CODE: CodeType = vars(_bootstrap)["_find_and_load_unlocked"].__code__
"""Runs once for each module that is not in `sys.modules` yet."""
_EVENTS = sys.monitoring.events


class TimedImport(NamedTuple):
    module: str
    location: str
    """The line that triggered the import, or the first line of a project module that a library imported."""
    duration: float
    """Excludes the nested imports that have their own entry."""
    is_in_test: bool


@dataclass(slots=True)
class _ActiveImport:
    start_time: float
    listed_duration: float = 0.0
    """The time in nested imports that have their own entry."""


class ImportTimer:
    """Lists the slow imports of the runner thread, and adds all import time to the active trace context."""

    def __init__(self, classifier: PathClassifier, contexts: TraceContextStack) -> None:
        self.imports: list[TimedImport] = []
        self._classifier = classifier
        self._contexts = contexts
        self._active_imports: list[_ActiveImport] = []
        self._start_cpu_time = 0.0
        self._entry_callbacks = defaultdict[int, list[Callable[[], object]]](list)
        self._tool_id: int | None = None

    def install_hooks(self) -> None:
        if (tool_id := acquire_tool_id()) is not None:
            self._tool_id = tool_id
            sys.monitoring.register_callback(tool_id, _EVENTS.PY_START, self._handle_start)
            sys.monitoring.register_callback(tool_id, _EVENTS.PY_RETURN, self._handle_exit)
            sys.monitoring.register_callback(tool_id, _EVENTS.PY_UNWIND, self._handle_exit)
            sys.monitoring.set_local_events(
                tool_id, _IMPORT_CODE, _EVENTS.PY_START | _EVENTS.PY_RETURN | _EVENTS.PY_UNWIND
            )

    def uninstall_hooks(self) -> None:
        if self._tool_id is not None:
            sys.monitoring.free_tool_id(self._tool_id)
            self._tool_id = None

    def monitor_calls(self, code: CodeType, callback: Callable[[], object]) -> None:
        """Call `callback` whenever `code` starts."""
        if self._tool_id is not None:
            self._entry_callbacks[id(code)].append(callback)
            sys.monitoring.set_local_events(self._tool_id, code, _EVENTS.PY_START)

    def _handle_start(self, code: CodeType, offset: int) -> None:
        if code is not _IMPORT_CODE:
            for callback in self._entry_callbacks[id(code)]:
                callback()
        elif self._contexts.is_runner_thread():
            if not self._active_imports:
                self._start_cpu_time = OriginalFunctions.process_time()
            self._active_imports.append(_ActiveImport(OriginalFunctions.perf_counter()))

    def _handle_exit(self, code: CodeType, offset: int, value: object) -> None:
        if not self._active_imports or not self._contexts.is_runner_thread():
            return
        active_import = self._active_imports.pop()
        elapsed, listed_duration = (
            OriginalFunctions.perf_counter() - active_import.start_time,
            active_import.listed_duration,
        )
        context = self._contexts.runner_context
        if elapsed - listed_duration >= MIN_IMPORT_SECONDS and (context or not self._contexts.started_test_count):
            frame = OriginalFunctions.get_frame(1)
            name = frame.f_locals["name"]
            if location := self._find_location(name, frame):
                self.imports.append(TimedImport(name, location, elapsed - listed_duration, context is not None))
                listed_duration = elapsed
        if self._active_imports:
            self._active_imports[-1].listed_duration += listed_duration
        elif context:
            context.import_duration += elapsed
            context.import_cpu_duration += OriginalFunctions.process_time() - self._start_cpu_time

    def _find_location(self, name: str, frame: FrameType) -> str | None:
        """Return the location for the import of `name`, or None if it is nested in a library's, or is pytest's own."""
        while frame.f_back and str(frame.f_globals.get("__name__")).startswith(IMPORT_HELPER_MODULES):
            frame = frame.f_back
        path, line = frame.f_globals.get("__file__"), frame.f_lineno
        # xdist's `--rsyncdir` copies pytest into the worker's rootdir.
        is_runner = str(frame.f_globals.get("__name__")).partition(".")[0] in RUNNER_PACKAGES
        if is_runner or not self._classifier.is_project_file(path):
            module = sys.modules.get(name)
            module_path = vars(module).get("__file__") if type(module) is ModuleType else None
            if self._classifier.is_project_file(module_path):
                path, line = module_path, 1
            elif self._active_imports or is_runner:
                return None
        return f"{self._classifier.format_code_path(path)}:{line}" if isinstance(path, str) else None
