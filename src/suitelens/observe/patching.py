"""Replacement of functions, methods and constructors with wrappers when their module is imported, and its reversal.

Patched code must behave as before. So a wrapper has no visible frame, and a class is never replaced.
"""

import ctypes
import functools
import gc
import inspect
import pkgutil
import sys
import types
from collections.abc import Callable, Collection, Sequence
from dis import opmap
from importlib.machinery import ModuleSpec
from typing import Any

__tracebackhide__ = True

type AnyCallable = Callable[..., Any]
type WrapperFactory = Callable[[Any], AnyCallable]
type ImportCallback = Callable[[str, types.ModuleType], None]

ABSENT = sentinel("ABSENT")
IMMUTABLE_TYPE_FLAG = 1 << 8
NO_MONITORING_EVENTS_FLAG = 1 << 25
TYPE_SLOTS = frozendict({"__call__": (13, 50), "__init__": (34, 60), "__new__": (36, 65), "__getitem__": (11, 5)})
"""The index of each slot among the fields of `PyTypeObject`, from `tp_name` on, and its ID for `PyType_GetSlot`."""
SUBSCRIPT_INDEX = 1
"""The field for `__getitem__` points to a `PyMappingMethods`, which has the slot at this index."""
VECTORCALL_INDEX = 47
NEVER_REBOUND_MODULES = frozenset({"posix", "nt", "_thread"})
"""The import system and gevent get the original functions from these modules."""


_get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(("PyType_GetSlot", ctypes.pythonapi))
_invalidate_type_cache = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", ctypes.pythonapi))
_hidden_code: dict[types.CodeType, types.CodeType] = {}


def hide_frame[F: AnyCallable](function: F) -> F:
    """Remove the frame of `function` from `sys._getframe`, `f_back`, warnings, tracebacks, profilers and debuggers.

    CPython skips a frame until it has executed `RESUME`, and hides its own trampolines in this way. Replacing that
    instruction keeps the frame hidden for the whole call. It has no effect on a generator or a coroutine.
    """
    if (code := function.__code__) not in _hidden_code:
        bytecode = bytearray(code.co_code)
        start = 2 * bytecode[::2].index(opmap["RESUME"])
        end = start + 2
        while bytecode[end] == opmap["CACHE"]:
            end += 2
        bytecode[start:end] = bytes([opmap["NOP"], 0]) * ((end - start) // 2)
        _hidden_code[code] = code.replace(co_code=bytes(bytecode), co_flags=code.co_flags | NO_MONITORING_EVENTS_FLAG)
    function.__code__ = _hidden_code[code]
    return function


class CallableProxy:
    """Forwards calls to `replacement`, and all other operations to `original`.

    Unlike a function, it never binds to an instance. It equals `original`, so `os.stat in os.supports_fd` stays true.
    """

    __slots__ = ("__call__", "__dict__", "__weakref__", "_suitelens_original")

    def __init__(self, original: Any, replacement: AnyCallable) -> None:
        self._suitelens_original = original
        self.__call__ = replacement  # A slot instead of a method, which would add a frame.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._suitelens_original, name)

    def __eq__(self, other: object) -> bool:
        return other is self or bool(self._suitelens_original == other)

    def __hash__(self) -> int:
        return hash(self._suitelens_original)

    def __repr__(self) -> str:
        return repr(self._suitelens_original)

    def __dir__(self) -> list[str]:
        return dir(self._suitelens_original)


class NativeCallableProxy(CallableProxy):
    """Replaces a native function in a module. Supports pickling and `inspect`."""

    def __init__(self, original: Any, replacement: AnyCallable, qualified_name: str) -> None:
        super().__init__(original, replacement)
        self._suitelens_name = qualified_name
        self.__module__ = getattr(original, "__module__", None) or qualified_name.partition(":")[0]
        self.__doc__ = original.__doc__

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._suitelens_original)

    @property
    def __wrapped__(self) -> Any:
        return self._suitelens_original

    def __reduce__(self) -> tuple[Callable[[str], object], tuple[str]]:
        return pkgutil.resolve_name, (self._suitelens_name,)


class Patcher:
    def __init__(self) -> None:
        self._undo_actions: list[Callable[[], object]] = []
        self._pending_replacements: dict[int, object] = {}
        """Replacements that `rebind_references` has not yet applied, by the `id` of the original function."""

    def patch_attribute(self, module: types.ModuleType, dotted_name: str, create_wrapper: WrapperFactory) -> bool:
        """Wrap the function, method or class `dotted_name` of `module`. Return False if there is no such callable.

        The first argument of a class's wrapper is the instance or the class. `factory().name` is a method of the type
        that `factory` returns.
        """
        *parents, name = dotted_name.split(".")
        try:
            container = functools.reduce(_get_container, parents, module)
            original = inspect.getattr_static(container, name) if parents else getattr(container, name)
        except AttributeError:
            return False
        if isinstance(original, type):
            self._patch_constructor(original, create_wrapper)
            return True
        replacement: Any
        if id(original) in self._pending_replacements:  # It has several names.
            replacement = self._pending_replacements[id(original)]
        elif isinstance(original, staticmethod | classmethod):
            replacement = type(original)(functools.update_wrapper(create_wrapper(original.__func__), original.__func__))
        elif isinstance(original, types.ClassMethodDescriptorType):
            replacement = classmethod(functools.update_wrapper(create_wrapper(original), original))
        elif inspect.isroutine(original) and (parents or hasattr(type(original), "__get__")):
            replacement = functools.update_wrapper(create_wrapper(original), original)
        elif callable(original):
            replacement = NativeCallableProxy(original, create_wrapper(original), f"{module.__name__}:{dotted_name}")
        else:
            return False
        self.replace_attribute(container, name, replacement)
        if not parents or type(original) is types.FunctionType:
            self._pending_replacements[id(original)] = replacement
        return True

    def rebind_references(self, prefix: str) -> None:
        """Replace references to patched functions, such as `from time import sleep`, in loaded modules.

        Only modules whose names start with `prefix` are searched.
        """
        replacements, self._pending_replacements = self._pending_replacements, {}
        for module_name, module in list(sys.modules.items()) if replacements else ():
            if not module_name.startswith(prefix) or module_name in NEVER_REBOUND_MODULES:
                continue
            namespace = vars(module).copy() if type(module) is types.ModuleType else {}
            if not replacements.keys().isdisjoint(map(id, namespace.values())):
                for name, value in namespace.items():
                    if id(value) in replacements:
                        self.replace_attribute(module, name, replacements[id(value)])

    def undo_patches(self) -> None:
        """Restore the patched attributes, except those that other code has replaced since."""
        while self._undo_actions:
            self._undo_actions.pop()()

    def replace_attribute(self, container: object, name: str, replacement: object) -> None:
        previous_value, set_attribute = vars(container).get(name, ABSENT), _set_attribute
        if isinstance(container, type):
            is_native_slot = name in TYPE_SLOTS and not isinstance(getattr(container, name), types.FunctionType)
            is_native_slot &= name != "__getitem__" or bool(container.__flags__ & IMMUTABLE_TYPE_FLAG)
            if is_native_slot or container.__flags__ & IMMUTABLE_TYPE_FLAG:
                set_attribute = _edit_type_namespace
        set_attribute(container, name, replacement)
        self._undo_actions.append(
            lambda: vars(container).get(name) is replacement and set_attribute(container, name, previous_value)
        )
        if isinstance(container, type) and is_native_slot:
            self._redirect_slot(container, name)

    def _patch_constructor(self, cls: Any, create_wrapper: WrapperFactory) -> None:
        """Wrap `__init__`, or `__new__` if the class does all its work there."""
        original = cls.__init__
        if original is object.__init__ and (create := cls.__new__) is not object.__new__:
            if inspect.isbuiltin(create):  # It calls whichever function is in the slot, which will be the wrapper.
                native_create = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 4)(_get_slot(cls, TYPE_SLOTS["__new__"][1]))
                create = hide_frame(lambda subclass, /, *args, **kwargs: native_create(subclass, args, kwargs))
            wrapper = create_wrapper(create)
            self.replace_attribute(cls, "__new__", staticmethod(functools.update_wrapper(wrapper, cls.__new__)))
        else:
            # `object.__init__` rejects arguments once it is overridden.
            wrapper = create_wrapper((lambda *_, **__: None) if original is object.__init__ else original)
            self.replace_attribute(cls, "__init__", functools.update_wrapper(wrapper, original))

    def _redirect_slot(self, cls: type, name: str) -> None:
        """Make the C slot for the special method `name` look that method up, as it does in a Python class."""
        index, slot_id = TYPE_SLOTS[name]
        header_size = object.__basicsize__ + ctypes.sizeof(ctypes.c_ssize_t)
        fields = (ctypes.c_void_p * (VECTORCALL_INDEX + 1)).from_address(id(cls) + header_size)
        if name == "__getitem__":
            fields, index = (ctypes.c_void_p * (SUBSCRIPT_INDEX + 1)).from_address(fields[index] or 0), SUBSCRIPT_INDEX
        if fields[index] != _get_slot(cls, slot_id):  # This interpreter has another layout.
            return
        new_fields = {index: _get_slot(type("PythonClass", (), {name: lambda: None}), slot_id)}
        if name in ("__init__", "__new__"):
            new_fields[VECTORCALL_INDEX] = None  # It would bypass `__new__` and `__init__`.
        for field_index, value in new_fields.items():
            self._undo_actions.append(functools.partial(fields.__setitem__, field_index, fields[field_index]))
            fields[field_index] = value


def _get_container(parent: Any, name: str) -> Any:
    return type(getattr(parent, name[:-2])()) if name.endswith("()") else getattr(parent, name)


def _set_attribute(container: Any, name: str, value: object) -> None:
    if value is ABSENT:
        delattr(container, name)
    else:
        setattr(container, name, value)


def _edit_type_namespace(container: Any, name: str, value: object) -> None:
    """Edit the dictionary of a class and call `PyType_Modified`, as CPython documents for extensions."""
    (namespace,) = gc.get_referents(vars(container))
    previous_value = namespace.pop(name, None)  # The method cache borrows this reference until it is invalidated.
    if value is not ABSENT:
        namespace[name] = value
    _invalidate_type_cache(container)
    del previous_value


class PostImportFinder:
    """A `sys.meta_path` entry that calls `on_import` after one of `module_names` is imported.

    It delegates the search to the other finders. With it, the observer never imports a library in order to patch it.
    """

    def __init__(self, module_names: Collection[str], on_import: ImportCallback) -> None:
        self._module_names = module_names
        self._on_import = on_import
        self._names_in_progress: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._module_names or name in self._names_in_progress:
            return None
        self._names_in_progress.add(name)
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, specs), None)
        finally:
            self._names_in_progress.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _PostImportLoader(spec, self._on_import)  # type: ignore[assignment]
        return spec


class _PostImportLoader:
    """Restores the original loader before it executes the module, so that the module never sees this one."""

    def __init__(self, spec: ModuleSpec, on_import: ImportCallback) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._on_import = on_import

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    @hide_frame
    def exec_module(self, module: types.ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._on_import(self._spec.name, sys.modules.get(self._spec.name, module))
