"""The state that a function tests before it computes something: the static half of finding a hand-written memo.

Evaluation runs none of the observed code, such as a property or `__getattr__`, and retains none of its objects.
"""

from _thread import _local
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from opcode import opname
from pathlib import PurePath
from types import CodeType, FrameType, FunctionType, MemberDescriptorType
from typing import Any, NamedTuple

MISSING = sentinel("MISSING")
CONTAINER_TYPES = (dict, list, set)
SCALAR_TYPES = frozenset({str, bytes, int, float, bool, type(None)})
MAX_ACCESSOR_NAMES = 3
LOCAL_LOADS = ("LOAD_FAST", "LOAD_DEREF")
NAME_INDEX_SHIFTS = frozendict({"LOAD_GLOBAL": 1, "LOAD_ATTR": 1, "STORE_GLOBAL": 0, "STORE_ATTR": 0})
TESTING_OPERATIONS = ("POP_JUMP", "STORE_FAST", "RETURN_VALUE")
"""An expression that ends in one of these may decide whether to compute: by a branch, later, or by raising."""
DISCARDING_OPERATIONS = ("STORE_", "POP_TOP", "GET_ITER", "DELETE_", "RAISE_")


class StateRead(NamedTuple):
    """An expression such as `_cache` or `self._config.data` in a condition."""

    is_global: bool
    names: tuple[str, ...]
    offset: int
    key_names: tuple[str, ...] = ()
    """The other local variables in the condition, such as `key` in `key not in _cache`."""


class State(NamedTuple):
    """The value of a `StateRead` at one time."""

    owner_id: int
    value_id: int
    size: int | None
    """The number of entries, if the value is a container."""


def find_state_reads(code: CodeType) -> tuple[list[StateRead], dict[str, int]]:
    """Return the reads in the conditions of `code`, and the offset of the first store to each global or attribute."""
    reads: list[StateRead] = []
    store_offsets: dict[str, int] = {}
    aliases: dict[str, StateRead] = {}
    expression: list[StateRead] = []
    is_extensible = takes_attribute_name = False
    for operation, argument, offset in _iter_operations(code):
        was_extensible, is_extensible = is_extensible, True
        if operation == "LOAD_GLOBAL" or operation.startswith(LOCAL_LOADS):
            read = StateRead(operation == "LOAD_GLOBAL", (argument,), offset)
            expression.append(read if read.is_global else aliases.get(argument, read)._replace(offset=offset))
            takes_attribute_name |= argument in ("getattr", "hasattr")
        elif was_extensible and (operation == "LOAD_ATTR" or (takes_attribute_name and operation == "LOAD_CONST")):
            expression[-1] = expression[-1]._replace(names=(*expression[-1].names, str(argument)))
            is_extensible = operation == "LOAD_ATTR"
        elif operation == "STORE_FAST" and was_extensible and len(expression) == 1:
            aliases[argument], is_extensible = expression.pop(), False
        else:
            is_extensible = False
            if operation in ("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF"):
                store_offsets.setdefault(argument, offset)
            if operation.startswith(TESTING_OPERATIONS):
                variables = [read.names[0] for read in expression if not read.is_global and len(read.names) == 1]
                for read in expression:
                    reads.append(read._replace(key_names=tuple(name for name in variables if name != read.names[0])))
            if operation.startswith(TESTING_OPERATIONS + DISCARDING_OPERATIONS):
                expression, takes_attribute_name = [], False
    return reads, store_offsets


def filter_nonlocal_reads(reads: list[StateRead], code: CodeType) -> list[StateRead]:
    """Return the `reads` that start at a global, a closure variable, or a parameter that `code` does not assign."""
    assigned_names = {argument for operation, argument, _ in _iter_operations(code) if operation == "STORE_FAST"}
    parameters = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]) - assigned_names
    return [
        read for read in reads if read.is_global or read.names[0] in parameters or read.names[0] in code.co_freevars
    ]


def _iter_operations(code: CodeType) -> Iterator[tuple[str, Any, int]]:
    """Yield the name, argument and offset of each instruction, with those such as `STORE_FAST_LOAD_FAST` split.

    `dis.get_instructions` takes ten times as long.
    """
    bytecode, argument = code.co_code, 0
    variables = [*dict.fromkeys(code.co_varnames + code.co_cellvars), *code.co_freevars]
    for offset in range(0, len(bytecode), 2):
        if (name := opname[bytecode[offset]]) in ("CACHE", "NOP", "NOT_TAKEN"):
            continue
        argument |= bytecode[offset + 1]
        if name == "EXTENDED_ARG":
            argument <<= 8
            continue
        if name.count("_FAST") == 2:
            yield name.partition("FAST")[0] + "FAST", variables[argument >> 4], offset
            yield "STORE_FAST" if name.endswith("STORE_FAST") else "LOAD_FAST", variables[argument & 15], offset
        elif "_FAST" in name or "_DEREF" in name:
            yield name, variables[argument], offset
        elif name in NAME_INDEX_SHIFTS:
            yield name, code.co_names[argument >> NAME_INDEX_SHIFTS[name]], offset
        else:
            yield name, code.co_consts[argument] if name == "LOAD_CONST" else None, offset
        argument = 0


def is_constant_read(read: StateRead, frame: FrameType) -> bool:
    """Return whether `read` is a function, a class or a built-in name, which holds no state."""
    if not read.is_global or read.names == ("globals",):
        return False
    if (value := frame.f_globals.get(read.names[0], MISSING)) is MISSING:
        return read.names[0] in frame.f_builtins
    return len(read.names) == 1 and (type(value) is FunctionType or issubclass(type(value), type))


def evaluate_read(read: StateRead, frame: FrameType) -> tuple[Any, Any]:
    """Return the object that owns the state, if any, and its value. Evaluation ends at a method, as in `_cache.get`."""
    owner, value = None, (frame.f_globals if read.is_global else frame.f_locals).get(read.names[0], MISSING)
    if value is MISSING and read.names == ("globals",):
        return None, frame.f_globals
    for name in read.names[1:]:
        if value is MISSING or issubclass(type(value), CONTAINER_TYPES):
            break
        attribute_owner, attribute = get_attribute(value, name)
        function = attribute.fget if type(attribute) is property else attribute
        if type(function) is FunctionType:  # An accessor, such as `is_loaded`, stands for the attribute that it reads.
            code, namespace = function.__code__, get_namespace(value)
            names = [name for name in code.co_names if name in namespace]
            is_accessor = len(names) == 1 and len(code.co_names) <= MAX_ACCESSOR_NAMES
            return (value, namespace[names[0]]) if is_accessor else (owner, value)
        owner, value = attribute_owner, attribute
    return owner, value


def get_state(owner: object, value: Any) -> State:
    cls = type(value)
    if cls in SCALAR_TYPES or value is MISSING:
        return State(id(owner), id(value), None)
    for container_type in CONTAINER_TYPES:
        if issubclass(cls, container_type):
            return State(0, id(value), container_type.__len__(value))
    if type(get_class_attribute(cls, "__setitem__")[1]) is FunctionType:  # A mapping in Python, such as `TTLCache`.
        tables = [table for table in get_namespace(value).values() if issubclass(type(table), dict)]
        return State(0, id(value), sum(map(dict.__len__, tables)))
    return State(id(owner), id(value), None)


def get_namespace(instance: object) -> dict[str, Any]:
    base = _local if issubclass(type(instance), _local) else object
    try:
        namespace = base.__getattribute__(instance, "__dict__")
    except AttributeError:
        return {}
    return namespace if type(namespace) is dict else {}


def get_attribute(instance: Any, name: str) -> tuple[object, object]:
    """Return the object or the class that has the attribute `name` of `instance`, and the value or `MISSING`."""
    cls = type(instance)
    if name in ("__class__", "__dict__"):
        return instance, cls if name == "__class__" else get_namespace(instance)
    if issubclass(cls, type):
        owner, value = get_class_attribute(instance, name)
        inherited = get_class_attribute(cls, name) if value is MISSING else (owner, value)
        return (owner, value) if inherited[1] is MISSING else inherited  # The metaclass may have the attribute.
    owner, value = get_class_attribute(cls, name)
    if type(value) is MemberDescriptorType:
        with suppress(AttributeError):
            return instance, value.__get__(instance)
        return instance, MISSING
    return (instance, namespace[name]) if name in (namespace := get_namespace(instance)) else (owner, value)


def get_class_attribute(cls: type, name: str) -> tuple[type, Any]:
    for base in type.__getattribute__(cls, "__mro__"):
        if name in (namespace := type.__getattribute__(base, "__dict__")):
            return base, namespace[name]
    return cls, MISSING


def fingerprint_key(value: Any, depth: int = 3) -> int:
    """Return a number that is the same for equal keys. Attributes stand in for a custom `__eq__`, down to `depth`."""
    cls = type(value)
    if cls in SCALAR_TYPES or cls is frozenset or issubclass(cls, PurePath):
        return hash(value)
    if issubclass(cls, tuple):
        elements = list(tuple.__iter__(value))
    elif type(get_class_attribute(cls, "__eq__")[1]) is not FunctionType or not (
        elements := list(get_namespace(value).values())
    ):
        return id(value)
    return hash(tuple([fingerprint_key(element, depth - 1) for element in elements])) if depth else id(value)


def fingerprint_content(value: Any) -> int:
    """Return a number that tells `value` from a later object at the same address, which has the same `id`."""
    cls = type(value)
    if cls in (dict, list, tuple):
        return hash(tuple(map(id, islice(value.values() if cls is dict else value, 3))))
    return hash(value) if cls in SCALAR_TYPES else id(cls)
