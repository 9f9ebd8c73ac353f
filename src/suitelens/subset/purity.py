"""The library callables that a test module may call as it is imported, and still be skipped.

A callable is listed if it changes nothing but the objects that its arguments refer to, which `StateSnapshot` compares.
Writes to the filesystem and to the environment are detected by their audit events, whichever function makes them.
"""

import fnmatch
import functools
import re
import sys
import types
from typing import Any

from suitelens.dependencies.origins import CodeOrigin, classify_path, get_module_file
from suitelens.observe.patching import CallableProxy

__tracebackhide__ = True

PURE_PACKAGES = frozenset(
    """
    abc annotationlib base64 binascii bisect builtins calendar cmath collections contextlib copy dataclasses datetime
    decimal enum fnmatch fractions functools genericpath glob hashlib heapq inspect io ipaddress itertools json math
    ntpath numbers operator pathlib platform posixpath re reprlib statistics string struct sysconfig textwrap tomllib
    types typing typing_extensions unicodedata uuid weakref weakrefset zlib zoneinfo packaging
    """.split()
)
"""A native module such as `_operator` counts as its package."""
PURE_NAMES = """
    *:__getattr__  importlib:import_module  importlib.util:find_spec  importlib.resources*:*  importlib.metadata*:*
    os:getenv  os:_Environ.__getitem__  os:_Environ.__contains__  os:_Environ.__iter__  os:_createenviron.*  os:walk
    posix:fspath  posix:getcwd  posix:listdir  posix:stat  posix:lstat  posix:access  posix:cpu_count  posix:get*id
    posix:_path_*  nt:fspath  nt:getcwd  nt:listdir  nt:stat  nt:_path_*  os:cpu_count  shutil:which
    sys:get*  sys:intern  urllib.parse:*  time:time  time:monotonic  logging:getLogger
    unittest.case:skip*  unittest.case:_id  unittest.case:expectedFailure  unittest.case:TestCase
    unittest.case:TestCase.__init_subclass__  unittest.async_case:IsolatedAsyncioTestCase
    django.test.testcases:*TestCase
    unittest.mock:patch  unittest.mock:_patch_object  unittest.mock:_patch.__call__  unittest.mock:_patch
    _pytest.mark*:*  _pytest.fixtures:fixture  _pytest.fixtures:FixtureFunctionMarker  _pytest.outcomes:*
    _pytest.*:approx  _pytest.*:raises  _pytest.recwarn:warns  _pytest.python:Metafunc.parametrize
    _pytest.config:Config.get*  _pytest.nodes:Node.get*  _pytest.nodes:Node.iter_*  _pytest.nodes:Node.add_marker
    pytest_asyncio.plugin:fixture*  hypothesis.core:given*  hypothesis.core:example*  hypothesis.strategies.*:*
    hypothesis._settings:settings  hypothesis._settings:settings.__init__  hypothesis._settings:settings.__call__
    numpy*:array  numpy*:asarray  numpy*:arange  numpy*:linspace  numpy*:zeros*  numpy*:ones*  numpy*:empty*  numpy*:eye
    numpy*:full  numpy*:dtype  numpy*:ufunc  numpy*:ndarray*  numpy*:finfo*  numpy*:iinfo*  numpy:*64  numpy:*32
    numpy:*16  numpy:*8  numpy:bool  numpy:complex128
""".split()
"""Glob patterns of `module:qualified name`. A module's `__getattr__` imports a submodule or warns of a deprecation."""
IMPURE_NAMES = """
    builtins:input  builtins:breakpoint  *abc:*register  *decimal:*context  *decimal:Context*  contextlib:chdir*
    contextlib:redirect_*  contextlib:_Redirect*  calendar:set*  weakref:finalize*
    _pytest.outcomes:*exit  hypothesis.*:register_*
""".split()
"""The exceptions from `PURE_PACKAGES` and `PURE_NAMES`."""
PURE_PATTERN, IMPURE_PATTERN = (
    re.compile("|".join(map(fnmatch.translate, patterns))) for patterns in (PURE_NAMES, IMPURE_NAMES)
)
UNMONITORED_PACKAGES = frozenset({"_pytest", "pluggy", "suitelens"})
"""The tracer receives no event when a function of these packages starts, so a call of one is classified by its name."""
NATIVE_METHOD_TYPES = (types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType)


@functools.cache
def is_pure_name(name: str) -> bool:
    """`name` has the form `module:qualified name`."""
    package = re.split(r"[.:]", name, maxsplit=1)[0].lstrip("_").removesuffix("_abc")
    return bool(package in PURE_PACKAGES or PURE_PATTERN.match(name)) and not IMPURE_PATTERN.match(name)


def get_class_name(cls: type) -> str:
    return f"{type.__getattribute__(cls, '__module__')}:{type.__getattribute__(cls, '__qualname__')}"


def find_impure_name(function: Any, own_module_name: str) -> str | None:
    """Return the name of `function` unless it is pure, or is Python code that the tracer classifies when it starts.

    The classes of the module `own_module_name` count as project code, even if that module is installed.
    """
    kind, name = type(function), None  # `isinstance` would read `__class__`, which runs code in a lazy proxy.
    if kind is types.MethodType:
        return find_impure_name(function.__func__, own_module_name)
    if kind is functools.partial:
        return find_impure_name(function.func, own_module_name)
    if issubclass(kind, CallableProxy):
        return find_impure_name(function._suitelens_original, own_module_name)
    if kind is types.FunctionType:
        if str(function.__globals__.get("__name__")).partition(".")[0] in UNMONITORED_PACKAGES:
            name = f"{function.__module__}:{function.__qualname__}"
    elif kind in NATIVE_METHOD_TYPES:
        name = f"{get_class_name(function.__objclass__)}.{function.__name__}"
    elif kind is types.BuiltinFunctionType and function.__module__:
        name = f"{function.__module__}:{function.__name__}"
    elif kind in (types.BuiltinMethodType, types.MethodWrapperType):
        owner = function.__self__
        name = _find_impure_base(owner if issubclass(type(owner), type) else type(owner), own_module_name)
        name = name and f"{name}.{function.__name__}"
    else:
        name = _find_impure_base(function if issubclass(kind, type) else kind, own_module_name)
    return None if name is None or is_pure_name(name) else name


def _find_impure_base(cls: type, own_module_name: str) -> str | None:
    """Return the name of `cls` if it is an impure library class, or else that of one that it inherits from."""
    name = get_class_name(cls)
    module_name = name.partition(":")[0]
    path = get_module_file(sys.modules.get(module_name)) or ""
    if module_name != own_module_name and not (path.endswith(".py") and classify_path(path) is CodeOrigin.PROJECT):
        return None if is_pure_name(name) else name
    bases = type.__getattribute__(cls, "__bases__")
    return next(filter(None, (_find_impure_base(base, own_module_name) for base in bases)), None)
