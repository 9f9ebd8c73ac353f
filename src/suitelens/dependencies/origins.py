"""Classification of files and stack frames: whose code they are, and on whose behalf they run."""

import functools
import os
from collections.abc import Iterator
from enum import Enum, auto
from types import FrameType

from suitelens.observe.call_stack import IMPORT_SYSTEM_MODULES

STANDARD_LIBRARY_PREFIX = os.path.join(os.path.dirname(os.__file__), "")
OWN_PREFIX = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")
INSTALLATION_DIRECTORIES = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
RUNNER_PACKAGES = frozenset({"_pytest", "pytest", "pluggy", "iniconfig"})
ASSERTION_REWRITER = "_pytest.assertion.rewrite"


class CodeOrigin(Enum):
    PROJECT = auto()
    """All code that can change without a distribution changing."""
    INSTALLED = auto()
    PYTHON = auto()
    RUNNER = auto()
    """pytest, on its own behalf."""


@functools.cache
def classify_path(path: str) -> CodeOrigin:
    path += os.sep
    if path.startswith(OWN_PREFIX) or any(directory in path for directory in INSTALLATION_DIRECTORIES):
        return CodeOrigin.INSTALLED
    is_python = path.startswith(STANDARD_LIBRARY_PREFIX) or not os.path.isabs(path)
    return CodeOrigin.PYTHON if is_python else CodeOrigin.PROJECT


def classify_caller(frame: FrameType) -> CodeOrigin:
    """Return on whose behalf `frame` runs. The standard library and pytest act on behalf of their caller."""
    outer_frame: FrameType | None = frame
    while outer_frame:  # This runs for each file that pytest examines, so it avoids calls.
        name, path = (namespace := outer_frame.f_globals).get("__name__"), namespace.get("__file__")
        if origin := _classify_module(name if isinstance(name, str) else "", path if isinstance(path, str) else ""):
            return origin
        outer_frame = outer_frame.f_back
    return CodeOrigin.RUNNER


@functools.cache
def _classify_module(name: str, path: str) -> CodeOrigin | None:
    """Return on whose behalf the code of a module runs, or None if that depends on its caller."""
    if (package := name.partition(".")[0]) == "pluggy" or name in IMPORT_SYSTEM_MODULES:
        return CodeOrigin.RUNNER
    is_delegate = package in RUNNER_PACKAGES or package == "suitelens" or classify_path(path) is CodeOrigin.PYTHON
    return None if is_delegate else classify_path(path)


def get_module_file(module: object) -> str | None:
    """Return `module.__file__` without triggering a module that loads on attribute access."""
    try:
        path = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return None
    return path if isinstance(path, str) else None


def get_module_name(frame: FrameType) -> str:
    return name if isinstance(name := frame.f_globals.get("__name__"), str) else ""


def iter_frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def is_called_by_rewriter(frame: FrameType) -> bool:
    """Return whether pytest's assertion rewriter opens a file in `frame`, directly or through `pathlib`."""
    callers = (name for outer in iter_frames(frame) if not (name := get_module_name(outer)).startswith("pathlib"))
    return next(callers, None) == ASSERTION_REWRITER


def is_library_initialization(frame: FrameType) -> bool:
    """Return whether `frame` is part of the import of an installed module, which at most examines the machine."""
    for outer_frame in iter_frames(frame):
        code = outer_frame.f_code
        origin = classify_path(code.co_filename)
        if origin is CodeOrigin.PROJECT or get_module_name(outer_frame).startswith("pluggy"):
            return False
        if code.co_name == "<module>" and origin is CodeOrigin.INSTALLED:
            return True
    return False
