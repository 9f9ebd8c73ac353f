"""Tracing of what the import and the collection of each test module do, besides defining its tests.

Project code is traced: the objects that it can reach are compared before and after. Library code that it calls must be
known to be pure. Nested imports are not traced, because they are replayed if the module is skipped.
"""

import functools
import importlib
import itertools
import logging
import os
import sys
import warnings
from _thread import get_ident
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from types import CodeType, FrameType
from typing import Any

import pytest

from suitelens.dependencies.origins import CodeOrigin, classify_path, get_module_name, iter_frames
from suitelens.observe.observer import Observer
from suitelens.originals import OriginalFunctions
from suitelens.subset.purity import UNMONITORED_PACKAGES, find_impure_name, is_pure_name
from suitelens.subset.safety import MODULE_HOOKS, list_custom_hooks
from suitelens.subset.skipping import RecordedImport
from suitelens.subset.snapshot import Namespace, StateSnapshot

__tracebackhide__ = True

EVENTS = sys.monitoring.events
FIND_AND_LOAD = vars(importlib)["_bootstrap"]._find_and_load.__code__
"""The import system runs this code for every module that is not loaded yet. A wrapper would displace warnings."""
SHOW_WARNING = vars(warnings)["_showwarnmsg"].__code__
"""The interpreter runs this code for every warning that the filters neither ignore nor turn into an error."""
UNMONITORED_PREFIXES = (
    "<frozen importlib",
    *(os.path.join(os.path.dirname(str(sys.modules[name].__file__)), "") for name in UNMONITORED_PACKAGES),
)
MODIFYING_EVENTS = "chdir chmod chown link mkdir putenv remove rename rmdir symlink truncate unsetenv utime".split()
"""Audit events of the `os` module."""
IMPORT_FUNCTIONS = (pytest.importorskip, importlib.import_module, __import__)
FORWARDING_MODULES = frozenset({"contextlib", "functools", "collections.abc", "copy"})
"""Pure modules that call the functions of the objects that they are given."""
CALLBACK_TAKERS = (map, filter, functools.reduce, itertools.starmap, itertools.filterfalse)


class CodeKind(Enum):
    PROJECT = auto()
    GENERATED = auto()
    """Such as the `__init__` of a dataclass. It belongs to the module whose globals it has, and is otherwise traced."""
    LIBRARY = auto()
    UNMONITORED = auto()


@dataclass(slots=True)
class ModuleTrace:
    """A side effect is described by a phrase such as `calls os.chdir`."""

    path: str
    initial_sys_path: list[str]
    initial_module_count: int
    namespace: Namespace | None = None
    """The module's globals. None if it was not executed, as when another module had imported it before."""
    sys_path_entry: str | None = None
    """The directory that pytest added to `sys.path` for the module."""
    imports: list[RecordedImport] = field(default_factory=list)
    own_import_count: int = 0
    """The number of `imports` that importing the module makes. Collecting its tests makes the others."""
    import_effect: str | None = None
    collection_effect: str | None = None
    has_warning: bool = False
    code_objects: dict[int, tuple[CodeType, Namespace]] = field(default_factory=dict)
    """The traced code that has started, with its globals."""
    imported_names: list[str] = field(default_factory=list)
    """The modules that the traced code requested by calling a function."""


class ModuleTracer:
    """Traces from its creation until `close`. That releases `tool_id`, which must be reserved in `sys.monitoring`."""

    def __init__(self, session: pytest.Session, observer: Observer, tool_id: int) -> None:
        self.traces: dict[str, ModuleTrace] = {}
        self.executed_lines: dict[int, set[int]] = {}
        """By the `id` of each code object that was passed to `record_lines`."""
        self._session = session
        self._tool_id = tool_id
        self._thread_id = get_ident()
        self._trace: ModuleTrace | None = None
        self._snapshot: StateSnapshot | None = None
        """Set while the traced code may run: not in a nested import, and not after a side effect was found."""
        self._traced_globals: set[int] = set()
        self._impure_code_ids: set[int] = set()
        self._pure_callables: dict[int, object] = {}
        self._module_code: CodeType | None = None
        """Set while the top-level code of the module runs."""
        self._import_frame: FrameType | None = None
        """The frame of the outermost import that is in progress."""
        self._runner_import_frame: FrameType | None = None
        """The frame in which pytest imports the module."""
        self._import_name = ""
        self._is_closed = False

        callbacks: dict[int, Callable[..., object]] = {
            EVENTS.PY_START: self._handle_start,
            EVENTS.PY_RETURN: functools.partial(self._handle_exit, True),
            EVENTS.PY_UNWIND: functools.partial(self._handle_exit, False),
            EVENTS.CALL: self._handle_call,
            EVENTS.LINE: lambda code, line: self.executed_lines[id(code)].add(line),
        }
        for event, callback in callbacks.items():
            sys.monitoring.register_callback(self._tool_id, event, callback)
        sys.monitoring.set_local_events(self._tool_id, FIND_AND_LOAD, EVENTS.PY_RETURN)
        sys.monitoring.set_events(self._tool_id, EVENTS.PY_START | EVENTS.PY_UNWIND)
        for name in MODIFYING_EVENTS:
            observer.add_audit_handler(f"os.{name}", functools.partial(self._handle_modification, f"calls os.{name}"))
        observer.add_audit_handler("open", self._handle_open)

    def switch_module(self, path: str | None) -> None:
        """Attribute what happens from now on to the test file at `path`, or to none."""
        if path == (self._trace and self._trace.path):
            return
        self.compare_snapshot()
        self._module_code = self._import_frame = self._runner_import_frame = None
        self._pure_callables.clear()
        if path is not None and path not in self.traces:
            self.traces[path] = ModuleTrace(path, sys.path[:], len(sys.modules))
        self._trace = None if path is None else self.traces[path]

    def record_lines(self, code: CodeType) -> None:
        self.executed_lines[id(code)] = set()
        sys.monitoring.set_local_events(self._tool_id, code, EVENTS.LINE)

    def close(self) -> None:
        self.switch_module(None)
        if not self._is_closed:
            self._is_closed = True
            sys.monitoring.free_tool_id(self._tool_id)

    def _handle_start(self, code: CodeType, _offset: int) -> object:
        if code is FIND_AND_LOAD:
            if self._trace and not self._import_frame and get_ident() == self._thread_id:
                self._enter_import(_get_event_frame())
            return None
        if code is SHOW_WARNING:
            if self._trace:
                self._trace.has_warning = True
            return None
        if (kind := _classify_file(code.co_filename)) is CodeKind.GENERATED:
            kind = _classify_file(str(_get_event_frame().f_globals.get("__file__")))
        if kind is CodeKind.UNMONITORED:
            return sys.monitoring.DISABLE
        if (trace := self._trace) is None:
            return None
        if kind is CodeKind.LIBRARY and id(code) not in self._impure_code_ids and code.co_filename != trace.path:
            if is_pure_name(f"{get_module_name(_get_event_frame())}:{code.co_qualname}"):
                return sys.monitoring.DISABLE  # pytest itself makes millions of such calls.
            self._impure_code_ids.add(id(code))
        may_be_module = trace.namespace is None and code.co_name == "<module>"
        if not may_be_module and (self._import_frame or (self._snapshot and id(code) in trace.code_objects)):
            return None
        if not (may_be_module or self._snapshot or kind is CodeKind.PROJECT or code.co_filename == trace.path):
            return None
        frame = _get_event_frame()
        is_own_code = frame.f_globals.get("__file__") == trace.path
        if may_be_module and is_own_code:
            self._enter_module(trace, code, frame.f_globals)
        elif self._import_frame:
            pass
        elif is_own_code or kind is not CodeKind.LIBRARY:
            self._enter_traced_code(trace, code, frame.f_globals)
        elif id(_find_calling_globals(frame)) in self._traced_globals:
            self._check_name(f"{get_module_name(frame)}:{code.co_qualname}")
        return None

    def _handle_exit(self, has_returned: bool, code: CodeType, _offset: int, _value: object) -> None:
        if (trace := self._trace) is None:
            return
        if code is self._module_code:
            self.compare_snapshot()
            trace.own_import_count = len(trace.imports)
            self._module_code, self._import_frame = None, self._runner_import_frame
        elif code is FIND_AND_LOAD and (frame := _get_event_frame()) is self._import_frame:
            if frame is not self._runner_import_frame:
                is_optional = any(
                    get_module_name(outer) == "_pytest.outcomes" for outer in itertools.islice(iter_frames(frame), 4)
                )
                trace.imports.append(RecordedImport(self._import_name, is_optional, has_returned))
                trace.imported_names.append(self._import_name)
            self._import_frame = None
            if trace.code_objects and frame is not self._runner_import_frame:
                self._take_snapshot(trace)

    def _handle_call(self, _code: CodeType, _offset: int, function: Any, argument: Any) -> None:
        if (
            (snapshot := self._snapshot) is None
            or (trace := self._trace) is None
            or id(function) in self._pure_callables
        ):
            return
        if any(function is each for each in IMPORT_FUNCTIONS) and type(argument) is str:
            trace.imported_names += argument, argument.partition(".")[0]
            self._update_snapshot(snapshot.add_objects, map(sys.modules.get, trace.imported_names[-2:]))
        elif function is getattr or function is vars:
            self._update_snapshot(snapshot.add_all_attributes, argument)
        elif function is globals:
            self._update_snapshot(snapshot.add_all_attributes, sys.modules.get(get_module_name(_get_event_frame())))
        elif any(function is each for each in CALLBACK_TAKERS):
            self._check_name(find_impure_name(argument, _get_name(trace)) if argument is not None else None)
        elif function is logging.getLogger:  # Only the module itself uses the logger that has its name.
            self._record_effect(None if argument is _get_name(trace) else "calls logging.getLogger")
        elif name := find_impure_name(function, _get_name(trace)):
            self._check_name(name)
        elif len(self._pure_callables) < 10_000:
            self._pure_callables[id(function)] = function

    def _handle_open(self, _file: object, _mode: object, flags: int) -> None:
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._handle_modification("opens a file for writing")

    def _handle_modification(self, description: str, *_: object) -> None:
        if self._snapshot:
            self._record_effect(description)

    def _enter_module(self, trace: ModuleTrace, code: CodeType, namespace: Namespace) -> None:
        self.compare_snapshot()
        self._runner_import_frame, self._import_frame = self._import_frame, None
        self._module_code, trace.namespace = code, namespace
        is_prepended = self._session.config.option.importmode == "prepend"
        if (sys.path[1:] if is_prepended else sys.path[:-1]) == trace.initial_sys_path:
            trace.sys_path_entry = sys.path[0 if is_prepended else -1]
        elif sys.path != trace.initial_sys_path:
            self._record_effect("is in a package that changes sys.path")
        package = str(namespace.get("__name__")).rpartition(".")[0]
        if package and len(sys.modules) > trace.initial_module_count + 1:
            if self._runner_import_frame:
                trace.imports.append(RecordedImport(package, False, True))
            else:  # With `--import-mode=importlib`, an import may not find the package.
                self._record_effect("makes pytest load its parent packages")
        self._enter_traced_code(trace, code, namespace)
        sys.monitoring.set_local_events(self._tool_id, code, EVENTS.CALL | EVENTS.PY_RETURN)

    def _enter_import(self, frame: FrameType) -> None:
        if sys.modules.get(name := frame.f_locals["name"]) is None:
            self.compare_snapshot()
            self._import_frame, self._import_name = frame, name

    def _enter_traced_code(self, trace: ModuleTrace, code: CodeType, namespace: Namespace) -> None:
        if self._get_effect(trace):
            return
        trace.code_objects[id(code)] = code, namespace
        self._traced_globals.add(id(namespace))
        sys.monitoring.set_local_events(self._tool_id, code, EVENTS.CALL)
        if self._snapshot is None:
            self._take_snapshot(trace)
        else:
            self._update_snapshot(self._snapshot.add_code, code, namespace)

    def _take_snapshot(self, trace: ModuleTrace) -> None:
        if self._get_effect(trace):
            return
        self._snapshot = snapshot = StateSnapshot(trace.namespace)
        for code, namespace in list(trace.code_objects.values()):
            self._update_snapshot(snapshot.add_code, code, namespace)
        self._update_snapshot(snapshot.add_objects, map(sys.modules.get, trace.imported_names))
        if self._module_code is None:  # A hook reaches these objects without naming them.
            hooks = (hook for name in MODULE_HOOKS for hook in list_custom_hooks(self._session.config, name))
            self._update_snapshot(snapshot.add_objects, (hook.function for hook in hooks))
            self._update_snapshot(snapshot.add_attributes, self._session.config)
            self._update_snapshot(snapshot.add_attributes, self._session)

    def compare_snapshot(self) -> None:
        """Record the changes so far. Call it before pytest makes changes of its own, as it does to `sys.stdout`."""
        if snapshot := self._snapshot:
            self._update_snapshot(lambda: self._record_effect(snapshot.find_change()))
            self._snapshot = None

    def _update_snapshot(self, update: Callable[..., object], *args: object) -> None:
        try:
            update(*args)
        except Exception:  # Another thread may change the objects. An exception must not reach the traced code.
            self._record_effect("uses shared objects that cannot be compared")

    def _check_name(self, name: str | None) -> None:
        if name and not is_pure_name(name):
            self._record_effect(f"calls {name.replace(':', '.')}")

    def _get_effect(self, trace: ModuleTrace) -> str | None:
        return trace.import_effect if self._module_code else trace.collection_effect

    def _record_effect(self, description: str | None) -> None:
        if description and (trace := self._trace) and not self._get_effect(trace):
            setattr(trace, "import_effect" if self._module_code else "collection_effect", description)
            self._snapshot = None


@functools.cache
def _classify_file(path: str) -> CodeKind:
    if path.startswith(UNMONITORED_PREFIXES):
        return CodeKind.UNMONITORED
    if not (os.path.isabs(path) or path.startswith("<frozen ")):
        return CodeKind.GENERATED
    return CodeKind.PROJECT if classify_path(path) is CodeOrigin.PROJECT else CodeKind.LIBRARY


def _get_event_frame() -> FrameType:
    """Return the frame in which the event occurred. With a depth, `_getframe` would expose it to the recorder."""
    return OriginalFunctions.get_frame().f_back.f_back  # type: ignore[union-attr, return-value]


def _get_name(trace: ModuleTrace) -> Any:
    return trace.namespace and trace.namespace.get("__name__")


def _find_calling_globals(frame: FrameType) -> Namespace | None:
    """Return the globals of the code on whose behalf `frame` runs."""
    callers = (caller for caller in iter_frames(frame.f_back) if get_module_name(caller) not in FORWARDING_MODULES)
    return next((caller.f_globals for caller in callers), None)
