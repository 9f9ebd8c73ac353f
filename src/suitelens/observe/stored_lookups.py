"""Memos whose later use runs no Python code, because the stored result hides the method that computed it.

`cached_property` and `__getattr__` store an attribute. `__missing__` and a `defaultdict` store an item. If the instance
outlives its test, the look-up is intercepted.
"""

import sys
import weakref
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import partial
from itertools import batched
from opcode import opmap
from types import FrameType
from typing import Any

from suitelens.observe.call_stack import get_arguments
from suitelens.observe.memos import HitCallback, Memo, MemoTable
from suitelens.observe.patching import Patcher, hide_frame
from suitelens.observe.state_reads import (
    MISSING,
    fingerprint_content,
    fingerprint_key,
    get_class_attribute,
    get_namespace,
)

__tracebackhide__ = True

LOOKUP_METHODS = frozenset({"__get__", "__getattr__", "__missing__"})
KEY_METHODS = frozenset({"__hash__", "__index__"})
SUBSCRIPT_INSTRUCTION = next(
    bytes(instruction)
    for instruction in batched(compile("a[b]", "", "eval").co_code, 2, strict=True)
    if instruction[0] == opmap["BINARY_OP"]
)


def is_default_factory(frame: FrameType) -> bool:
    """Return whether a subscript called `frame` through native code, as a `defaultdict` calls its factory."""
    caller = frame.f_back
    return (
        caller is not None
        and caller.f_code.co_code.startswith(SUBSCRIPT_INSTRUCTION, caller.f_lasti)
        and frame.f_code.co_name not in KEY_METHODS
        and len(get_arguments(frame)) <= 1  # Any implementation of `__getitem__` has two.
    )


def is_shared_constant(value: object) -> bool:
    """Return whether calls with different arguments may return this very object."""
    return (
        sys._is_immortal(value)
        or issubclass(type(value), (int, Enum, type))
        or (type(value) is str and sys._is_interned(value))
    )


class StoredLookups:
    def __init__(self, patcher: Patcher, on_hit: HitCallback) -> None:
        self._patcher, self._on_hit = patcher, on_hit
        self._memos = MemoTable()
        self._pending_interceptions: list[tuple[weakref.ref[Any], Callable[[], None]]] = []
        self._original_types: list[tuple[Any, type]] = []
        self._intercepted_methods: set[tuple[type, str]] = set()
        self._object_ids: set[int] = set()
        """A fast filter: the instances and default values that have had a memo."""

    def store_result(self, frame: FrameType, arguments: list[Any], result: object, memo: Memo) -> bool:
        """Store `memo` if `frame`, of one of `LOOKUP_METHODS`, has stored `result`, and return whether it has."""
        method_name = frame.f_code.co_name
        is_module_function = method_name == "__getattr__" and len(arguments) == 1
        if is_module_function:
            arguments = [sys.modules[frame.f_globals["__name__"]], *arguments]
        if method_name == "__get__":
            descriptor, instance = arguments[:2]
            names = (name for name, value in list(get_namespace(instance).items()) if value is result)
            key = next((name for name in names if get_class_attribute(type(instance), name)[1] is descriptor), None)
            is_stored, intercept = key is not None, partial(self._intercept_descriptor, descriptor, str(key))
        elif len(arguments) == 2 and (method_name == "__getattr__" or issubclass(type(arguments[0]), dict)):
            instance, key = arguments
            is_attribute = method_name == "__getattr__"
            values = dict.values(get_namespace(instance) if is_attribute else instance)
            is_stored = id(result) in map(id, list(values))
            lookup_name = "__getattribute__" if is_attribute else "__getitem__"
            intercept = partial(self._intercept_method, type(instance), lookup_name)
            if is_module_function:
                intercept = partial(self._intercept_module, instance)
        else:
            return False
        if is_stored:
            self._pending_interceptions.append((weakref.ref(instance), intercept))
            self._memos.add_memo(_compute_key(instance, key, result), memo, instance, result)
            self._object_ids.add(id(instance))
        return is_stored

    def store_default_value(self, value: object, memo: Memo) -> None:
        """Store `memo` for the `value` that a factory returned, and intercept every `defaultdict`.

        The factory's frame has no reference to its dictionary or to the key.
        """
        memos, get_item = self._memos, dict.__getitem__

        @hide_frame
        def look_up(table: dict[object, object], key: object) -> object:
            size = dict.__len__(table)
            value = get_item(table, key)
            is_candidate = id(value) in self._object_ids and size == dict.__len__(table)
            if is_candidate and (memo := memos.get(_compute_key(None, None, value))):
                self._on_hit(memo)
            return value

        memos.add_memo(_compute_key(None, None, value), memo, value)
        self._object_ids.add(id(value))
        if "__getitem__" not in vars(defaultdict):
            self._patcher.replace_attribute(defaultdict, "__getitem__", look_up)

    def intercept_surviving_instances(self) -> None:
        while self._pending_interceptions:
            reference, intercept = self._pending_interceptions.pop()
            if reference() is not None:
                intercept()

    def restore_types(self) -> None:
        while self._original_types:
            instance, cls = self._original_types.pop()
            instance.__class__ = cls

    def _record_hit(self, instance: object, key: object, value: object) -> None:
        if memo := self._memos.get(_compute_key(instance, key, value)):
            self._on_hit(memo)

    def _replace_type(self, instance: object, members: dict[str, object]) -> None:
        """Give `instance` alone a subclass of its type, with `members`."""
        cls = type(instance)
        with suppress(TypeError):  # The class is native or final.
            instance.__class__ = type(cls.__name__, (cls,), members | {"__slots__": (), "__module__": cls.__module__})
            self._original_types.append((instance, cls))

    def _intercept_module(self, module: object) -> None:
        if (type(module), "__getattribute__") not in self._intercepted_methods:
            self._replace_type(module, {})
            self._intercept_method(type(module), "__getattribute__")

    def _intercept_method(self, cls: type, name: str) -> None:
        original, object_ids = get_class_attribute(cls, name)[1], self._object_ids

        @hide_frame
        def look_up(instance: object, key: object) -> object:
            value = original(instance, key)
            if id(instance) in object_ids:
                self._record_hit(instance, key, value)
            return value

        if (cls, name) not in self._intercepted_methods:
            self._intercepted_methods.add((cls, name))
            with suppress(Exception):  # The metaclass rejects assignments.
                self._patcher.replace_attribute(cls, name, look_up)

    def _intercept_descriptor(self, descriptor: Any, name: str) -> None:
        """Make `descriptor` a data descriptor, which takes precedence over the stored attribute `name`."""
        if hasattr(cls := type(descriptor), "__set__"):
            return

        @hide_frame
        def get_value(descriptor: Any, instance: object, owner: type | None = None) -> object:
            if (value := get_namespace(instance).get(name, MISSING)) is MISSING:
                return cls.__get__(descriptor, instance, owner)
            self._record_hit(instance, name, value)
            return value

        def set_value(_descriptor: object, instance: object, value: object) -> None:
            vars(instance)[name] = value

        def delete_value(_descriptor: object, instance: object) -> None:
            if vars(instance).pop(name, MISSING) is MISSING:
                raise AttributeError(f"{type(instance).__name__!r} object has no attribute {name!r}")

        self._replace_type(descriptor, {"__get__": get_value, "__set__": set_value, "__delete__": delete_value})


def _compute_key(instance: object, key: object, value: object) -> object:
    return id(instance), fingerprint_key(key), id(value), fingerprint_content(value)
