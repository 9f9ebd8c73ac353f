"""A snapshot of the objects that traced code can reach, to detect whether that code changes them.

Code reaches an existing object only through an attribute of a module or a class, whose name is in its code object. A
snapshot therefore follows just those names in modules and classes, and every reference in other objects.
"""

import dis
import gc
import sys
import types
import weakref
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from operator import is_
from typing import Any
from zlib import crc32

from suitelens.subset.purity import get_class_name, is_pure_name

__tracebackhide__ = True

type Namespace = dict[str, Any]

MAX_OBJECTS = 100_000
IMMUTABLE_TYPE_FLAG = 1 << 8
IMPLICIT_NAMES = ("__init__", "__new__", "__call__", "__init_subclass__", "__getattr__", "__getitem__", "__set_name__")
"""Python looks up these attributes without their names being in the code."""
ITEM_STORES = frozenset(dis.opmap[name] for name in ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE"))
LEAF_TYPES = frozenset({str, bytes, int, float, bool, complex, range, types.NoneType, types.CodeType})
TRANSPARENT_MODULES = frozenset({"builtins", "collections"})
"""The garbage collector sees all mutable state of their native types."""


class StateSnapshot:
    """An object is recorded when it becomes reachable, which is before the code that reaches it runs."""

    def __init__(self, own_namespace: Namespace | None) -> None:
        """`own_namespace` belongs to the traced module, which may change its own objects."""
        self._own_namespace = own_namespace
        self._names = set(IMPLICIT_NAMES)
        self._code_objects: list[types.CodeType] = []
        self._namespaces: dict[int, Namespace] = {}
        self._objects: dict[int, object] = {}
        self._referents: list[tuple[list[object], list[object]]] = []
        """Batches of containers, each with the objects that they referred to."""
        self._subclasses: list[tuple[type, list[type]]] = []
        self._checksums: list[tuple[object, int]] = []
        self._native_setters: set[str] = set()
        """The attributes through which a recorded object can be changed without the garbage collector seeing it."""
        self._uncertainty: str | None = None

    def add_code(self, code: types.CodeType, namespace: Namespace) -> None:
        """Record what `code`, whose globals are `namespace`, can import or reach from its globals."""
        self._code_objects.append(code)
        new_names = {*code.co_names, *[constant for constant in code.co_consts if type(constant) is str]} - self._names
        self._names |= new_names
        values = [each[name] for each in self._namespaces.values() for name in each.keys() & new_names]
        self.add_objects([*values, *self._add_namespace(namespace), *_find_importable_modules(code, namespace)])

    def add_all_attributes(self, container: object) -> None:
        """Record every attribute of the module or class `container`, for code that computes an attribute's name."""
        namespaces = _get_namespaces(container)
        self.add_objects([value for each in namespaces if each is not self._own_namespace for value in each.values()])

    def add_attributes(self, instance: object) -> None:
        """Record the attributes of `instance` by name, like those of a module."""
        self.add_objects(self._add_namespace(vars(instance)))

    def add_objects(self, objects: Iterable[object]) -> None:
        pending, containers = list(objects), []
        while pending and not self._uncertainty:
            value = pending.pop()
            if type(value) in LEAF_TYPES or id(value) in self._objects or id(value) in self._namespaces:
                continue
            self._objects[id(value)] = value
            if len(self._objects) > MAX_OBJECTS:
                self._uncertainty = "uses too many shared objects to compare"
            elif issubclass(type(value), type | types.ModuleType):
                pending += self._add_container(value)
            elif value is not self._own_namespace and not _is_runner_type(type(value)):
                containers.append(value)
                pending += self._add_instance(value)
        if containers:
            self._referents.append((containers, gc.get_referents(*containers)))

    def find_change(self) -> str | None:
        """Describe how the traced code changed, or may have changed, the recorded objects."""
        if self._uncertainty:
            return self._uncertainty
        for cls, subclasses in self._subclasses:
            if not _are_identical(type.__subclasses__(cls), subclasses):
                return f"defines a subclass of {get_class_name(cls).replace(':', '.')}"
        is_unchanged = (
            all(_are_identical(gc.get_referents(*containers), referents) for containers, referents in self._referents)
            and all(_compute_checksum(value) == checksum for value, checksum in self._checksums)
            and not any(_may_store(code, self._native_setters) for code in self._code_objects if self._native_setters)
        )
        return None if is_unchanged else "changes an object of another module"

    def _add_namespace(self, namespace: Namespace) -> list[object]:
        """Record which objects `namespace` binds, and return those that the traced code names."""
        if id(namespace) in self._namespaces or namespace is self._own_namespace:
            return []
        self._namespaces[id(namespace)] = namespace
        self._referents.append(([namespace], gc.get_referents(namespace)))
        return [namespace[name] for name in namespace.keys() & self._names]

    def _add_container(self, container: Any) -> list[object]:
        values = [value for namespace in _get_namespaces(container) for value in self._add_namespace(namespace)]
        if issubclass(type(container), type):
            if not is_pure_name(get_class_name(container)):  # `__subclasses__` is a registry that every class has.
                self._subclasses.append((container, type.__subclasses__(container)))
            values.append(type(container))
        return values

    def _add_instance(self, value: Any) -> list[object]:
        """Record the state of `value` that consists of no references, and return the objects that it refers to."""
        kind: Any = type(value)
        if kind is types.FunctionType:
            vars(value)  # The first read creates the dictionary, which would otherwise look like a change.
            namespace_ids = id(value.__globals__), id(value.__builtins__)  # These are followed by name.
            return [referent for referent in gc.get_referents(value) if id(referent) not in namespace_ids]
        if kind is weakref.ref:
            return [value()]
        is_iterator, has_buffer, native_setters = _inspect_type(kind)
        if is_iterator:
            self._uncertainty = "may advance an iterator of another module"
        if has_buffer:
            self._checksums.append((value, _compute_checksum(value)))
        self._native_setters |= native_setters
        return gc.get_referents(value)


def _find_importable_modules(code: types.CodeType, namespace: Namespace) -> list[object]:
    """Return the loaded modules that an absolute or relative import in `code` may bind, and some others."""
    package_parts = str(namespace.get("__package__") or "").split(".")
    packages = [".".join(package_parts[:length]) for length in range(1, len(package_parts) + 1)]
    names = [*code.co_names, *[name.partition(".")[0] for name in code.co_names if "." in name], "builtins"]
    names += [f"{package}.{name}".removesuffix(".") for package in packages if package for name in code.co_names]
    return list(map(sys.modules.get, names))


def _get_namespaces(container: Any) -> list[Namespace]:
    """Return the dictionaries in which the attributes of a module or a mutable class are looked up."""
    if issubclass(type(container), types.ModuleType):
        return [object.__getattribute__(container, "__dict__")]
    classes = type.__getattribute__(container, "__mro__") if issubclass(type(container), type) else ()
    return [gc.get_referents(_get_class_attributes(cls))[0] for cls in classes if not _is_native(cls)]


def _get_class_attributes(cls: type) -> Any:
    return type.__dict__["__dict__"].__get__(cls)


def _is_native(cls: type) -> bool:
    return bool(type.__getattribute__(cls, "__flags__") & IMMUTABLE_TYPE_FLAG)


def _is_runner_type(kind: type) -> bool:
    """Return whether `kind` is one of pytest's or suitelens's types, whose instances lead to the whole session."""
    name = get_class_name(kind)
    return name.startswith(("_pytest.", "pluggy.", "suitelens.")) and not name.endswith(":Stash")


@cache
def _inspect_type(kind: type) -> tuple[bool, bool, frozenset[str]]:
    """Return whether an instance is an iterator, whether it has a buffer, and the native setters that it has."""
    bases = type.__getattribute__(kind, "__mro__")
    names = {name for base in bases for name in _get_class_attributes(base)}
    native_setters = frozenset(
        name
        for base in bases
        if _is_native(base) and base.__module__ not in TRANSPARENT_MODULES
        for name, attribute in _get_class_attributes(base).items()
        if type(attribute) in (types.GetSetDescriptorType, types.MemberDescriptorType)
        or (name == "__setitem__" and "__buffer__" not in names)
    )
    return "__next__" in names, "__buffer__" in names, native_setters


def _may_store(code: types.CodeType, attributes: set[str]) -> bool:
    """Return whether `code` may assign one of `attributes`. `__setitem__` stands for the assignment of an item."""
    if "setattr" in code.co_names or ("__setitem__" in attributes and not ITEM_STORES.isdisjoint(code.co_code[::2])):
        return True
    return not attributes.isdisjoint(code.co_names) and any(
        instruction.opname in ("STORE_ATTR", "DELETE_ATTR") and instruction.argval in attributes
        for instruction in dis.get_instructions(code)
    )


def _compute_checksum(value: Any) -> int:
    """Hash the buffer of an object such as a `bytearray`. NumPy exports none for an array of dates."""
    with suppress(ValueError, TypeError, BufferError), memoryview(value) as view:
        return crc32(view.tobytes())
    return crc32(value.tobytes())


def _are_identical(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(is_, first, second, strict=True))
