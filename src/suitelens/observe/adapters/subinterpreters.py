"""The adapter for subinterpreters, which have their own audit hooks and their own copy of every module."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from suitelens.observe.detectors import Detector
from suitelens.observe.interceptors import CallInterceptor, ExitCallback, Interceptor
from suitelens.observe.recorder import AccessRecorder

__tracebackhide__ = True

EVENT_BUFFER_SOURCE = """
import os, sys, time

events = []

def add_event(name, args):
    frame = sys._getframe()
    while frame and frame.f_globals.get("__name__") not in IGNORED_MODULES:
        frame = frame.f_back
    if frame is None and len(events) < 1000:
        events.append((name, tuple(map(make_shareable, args))))

def make_shareable(value):
    if isinstance(value, list | tuple):
        return tuple(map(make_shareable, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value if type(value) in (str, bytes, int, float) else None

def intercept(module, name):
    original = getattr(module, name)
    def call_original(*args, **kwargs):
        if not kwargs.get("dir_fd"):
            add_event(f"{module.__name__}:{name}", args)
        return original(*args, **kwargs)
    setattr(module, name, call_original)

def drain_events():
    return tuple(events.pop(0) for _ in range(len(events)))

if not hasattr(sys, "_suitelens_drain_events"):
    sys._suitelens_drain_events = drain_events
    sys.addaudithook(lambda name, args: name in EVENT_NAMES and add_event(name, args))
    for module, name in (os, "open"), (os, "stat"), (os, "lstat"), (os, "access"), (time, "sleep"):
        intercept(module, name)
"""
"""Runs in the subinterpreter. Importing the observer there would be slow, and `ctypes` may not be loadable."""
IGNORED_MODULES = ("importlib._bootstrap", "_frozen_importlib", "linecache", "traceback")


@dataclass
class SubinterpreterInterceptor(Interceptor):
    """The call runs code in a subinterpreter. Its events are buffered there, and are recorded when the call ends."""

    audit_events: Mapping[str, Detector]
    adapters: Mapping[str, Interceptor]

    def enter_call(self, recorder: AccessRecorder, args: list[Any], kwargs: dict[str, Any]) -> ExitCallback | None:
        constants = {"EVENT_NAMES": set(self.audit_events), "IGNORED_MODULES": IGNORED_MODULES}
        if not args or not _evaluate_expression(args[0], f"exec({EVENT_BUFFER_SOURCE!r}, {constants!r}) or True"):
            return None

        def record_events(_: object) -> None:
            for name, arguments in _evaluate_expression(args[0], "__import__('sys')._suitelens_drain_events()") or ():
                adapter = self.adapters.get(name)
                detector = adapter.detector if isinstance(adapter, CallInterceptor) else self.audit_events[name]
                recorder.record_call(detector, arguments, {}, can_block=False)

        return record_events


def _evaluate_expression(interpreter: Any, expression: str) -> Any:
    """Return the value of `expression` in `interpreter`, or None if that is closed or running."""
    with suppress(Exception):
        return type(interpreter)._call.__wrapped__(interpreter, eval, (expression, {}), {})
    return None
