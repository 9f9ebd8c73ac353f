"""References to the clock and system functions that tests cannot patch."""

import os
import sys
import time
from _socket import getaddrinfo, gethostname
from _thread import get_ident
from collections.abc import Callable
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any


def _copy_module(module: ModuleType, **overrides: object) -> Any:
    """Return a copy of `module` whose functions use the copy's globals, which a patch of `module` does not change."""
    namespace = vars(module) | overrides
    for name, value in namespace.items():
        if type(value) is FunctionType and value.__globals__ is vars(module):
            closure, keyword_defaults = value.__closure__, value.__kwdefaults__
            namespace[name] = FunctionType(
                value.__code__, namespace, name, value.__defaults__, closure, keyword_defaults
            )
    return SimpleNamespace(**namespace)


_os = _copy_module(os)
_path = _copy_module(os.path, os=_os)


class OriginalFunctions:
    """The functions that suitelens calls while a test runs.

    freezegun and pyfakefs replace a function in every module that has imported it, and a mock would count the
    observer's calls. None of them replaces class members.
    """

    perf_counter = time.perf_counter
    process_time = time.process_time
    get_thread_id = get_ident
    get_frame = sys._getframe
    getaddrinfo = getaddrinfo
    getpid = os.getpid
    getcwd = os.getcwd
    access = os.access
    fsdecode: Callable[[Any], str] = _os.fsdecode
    isabs: Callable[[str], bool] = _path.isabs
    join: Callable[..., str] = _path.join
    split: Callable[[str], tuple[str, str]] = _path.split
    normpath: Callable[[str], str] = _path.normpath
    normcase: Callable[[str], str] = _path.normcase
    realpath: Callable[[str], str] = _path.realpath
    sep = os.sep
    hostname = gethostname().lower()
