"""Models of native objects, and attribute access and calls that accept native values and models.

The evaluated program calls native functions only through `NativeModel.call`, which enforces the rules in `purity`.
"""

import enum
import re
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Self, override

from suitelens.evaluate import purity
from suitelens.evaluate.evaluator import (
    CONTAINER_TYPES,
    MUTABLE_TYPES,
    VIEW_TYPES,
    Evaluator,
    ProgramError,
    describe_value,
)
from suitelens.evaluate.values import (
    MISSING,
    IdentityModel,
    Model,
    StatefulModel,
    UndecidableError,
    UnknownValue,
    Value,
)

type Arguments = list[Value]
type Keywords = dict[str, Value]
PLAIN_TYPES = MUTABLE_TYPES | {int, float, complex, str, bytes, bool, type(None), type(...), range, slice, frozenset}
ADDRESS_PATTERN = re.compile(r" at 0x[0-9a-fA-F]+")
IMPURE_CALL_MODEL = "<impure>"
"""The key in `Evaluator.native_models` of the model for every impure function that has no model of its own."""


class ObjectModel(IdentityModel):
    def __init__(self, description: str, /, **attributes: Value) -> None:
        self.description = description
        self.attributes = attributes

    @override
    def get_attribute(self, name: str) -> Value:
        return self.attributes[name] if name in self.attributes else super().get_attribute(name)

    def add_methods(self, **methods: Callable[..., Value]) -> None:
        self.attributes.update({name: BuiltinModel(name, method) for name, method in methods.items()})


class BuiltinModel(ObjectModel):
    """A function that is modeled by the Python callable `function`, which receives its arguments unforced."""

    is_mutable = False
    option_names: Iterable[str] = ()
    """If set, a call whose arguments cannot be unpacked passes an unknown value for each of these keywords."""

    def __init__(self, name: str, function: Callable[..., Value], **attributes: Value) -> None:
        super().__init__(f"{name}()", __name__=name.rpartition(".")[2], **attributes)
        self.function = function

    @override
    def call(self, arguments: Arguments, keywords: Keywords) -> Value:
        try:
            return self.function(*arguments, **keywords)
        except TypeError, ValueError, AttributeError, LookupError:
            raise UndecidableError(f"a call of {self.description} with unsupported arguments") from None


class IteratorModel(StatefulModel):
    """An iterator. Each element consumes steps, so that an infinite iterator exhausts the budget."""

    description = "an iterator"

    def __init__(
        self, evaluator: Evaluator, iterator: Iterator[Value], name: str | None = None, sources: tuple[Value, ...] = ()
    ) -> None:
        self.sources = sources
        self.name = name
        """The `__name__` of a generator."""
        self.run_body: Callable[[UnknownValue], object] = ignore_call
        """For a generator: evaluates its body under the given unknown condition, without consuming it."""
        self._evaluator = evaluator
        self._iterator = iterator

    @override
    def invalidate_side_effects(self, cause: UnknownValue) -> None:
        self.run_body(cause)
        self._evaluator.invalidate_side_effects(self.sources, cause, depth=0)

    def create_alias(self) -> IteratorModel:
        """Return an iterator over the same remaining elements, which is invalidated independently."""
        alias = IteratorModel(self._evaluator, self._iterator, self.name, self.sources)
        alias.run_body = self.run_body
        return alias

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Value:
        evaluator = self._evaluator
        evaluator.consume_steps(3)
        evaluator.begin_mutation(self)
        try:
            evaluator.validate_read(self)
            element = run_native(next, self._iterator, self._iterator)
        except UndecidableError as error:
            evaluator.invalidate_side_effects([self], error.unknown)
            evaluator.invalidate_value(self, error.unknown)  # Otherwise it would appear to be exhausted.
            raise
        if element is self._iterator:
            raise StopIteration
        return element

    def __bool__(self) -> bool:
        return True


class NativeModel(Model):
    """Wraps a native function, class or other object, so that native code cannot call it unchecked."""

    is_mutable = False

    def __init__(self, evaluator: Evaluator, native_value: Value) -> None:
        self.evaluator = evaluator
        self.native_value = native_value

    @cached_property
    def name(self) -> str:
        return purity.get_qualified_name(self.native_value)

    @property
    def description(self) -> str:  # type: ignore[override]
        return self.name.removeprefix("builtins.")

    @property
    def has_known_effects(self) -> bool:
        """Whether every side effect of a call is modeled, even if its result is unknown."""
        return self.name in self.evaluator.native_models or purity.is_pure(self.native_value, self.name)

    @property
    def is_deferrable(self) -> bool:
        """Whether a call only computes a result, so that it can be deferred."""
        name = self.name
        is_mutator = purity.is_mutator(name) or name == "builtins.next"
        return name not in self.evaluator.native_models and not is_mutator and purity.is_pure(self.native_value, name)

    @override
    def get_attribute(self, name: str) -> Value:
        return get_native_attribute(self.evaluator, self.native_value, name)

    @override
    def invalidate_side_effects(self, cause: UnknownValue) -> None:
        if purity.is_mutator(self.name):
            self.evaluator.invalidate_value(purity.get_receiver(self.native_value), cause, depth=0)

    @override
    def call(self, arguments: Arguments, keywords: Keywords) -> Value:
        evaluator, function, name = self.evaluator, self.native_value, self.name
        model = evaluator.native_models.get(name)
        receiver = purity.get_receiver(function)
        if model is not None:
            return model.call(arguments if isinstance(receiver, type | None) else [receiver, *arguments], keywords)
        if not purity.is_pure(function, name):
            return evaluator.native_models[IMPURE_CALL_MODEL].call([self], {})
        if type(receiver) in MUTABLE_TYPES:
            if purity.is_mutator(name):
                return self._call_mutator(receiver, arguments, keywords)
            evaluator.validate_read(receiver)
            if name.endswith((".index", ".count")):  # These compare the elements, so bind them to a resolved copy.
                function = getattr(evaluator.resolve_recursively(receiver), function.__name__)
        try:
            result = self._call_function(function, arguments, keywords)
        except UndecidableError as error:
            if name not in purity.PLAIN_DATA_CONSTRUCTORS:
                raise
            return error.unknown.with_type(object)
        if type(result) in VIEW_TYPES:
            evaluator.share_mutation_state(result, receiver)
        return result

    def _call_mutator(self, receiver: Value, arguments: Arguments, keywords: Keywords) -> Value:
        evaluator, name = self.evaluator, self.name
        try:
            if not evaluator.begin_mutation(receiver, *arguments, *keywords.values()):
                evaluator.validate_read(receiver)
            if name.endswith((".sort", ".remove")) and type(receiver) is list:
                receiver[:] = evaluator.resolve_recursively(receiver)
            if not name.endswith((".append", ".extend", ".add", ".update", ".insert")):
                evaluator.validate_read(receiver)
            return self._call_function(self.native_value, arguments, keywords)
        except UndecidableError as error:
            evaluator.invalidate_value(receiver, error.unknown, depth=0)
            raise

    def _call_function(self, function: Value, arguments: Arguments, keywords: Keywords) -> Value:
        evaluator, name = self.evaluator, self.name
        default_index = 0 if purity.is_named_tuple_class(function) else sys.maxsize
        stored_index = purity.FIRST_STORED_ARGUMENT_INDEX.get(name, default_index)
        is_shallow = name in purity.SHALLOW_FUNCTIONS or name.startswith("itertools.")
        resolve = evaluator.resolve_value if is_shallow else evaluator.resolve_recursively
        arguments = [value if index >= stored_index else resolve(value) for index, value in enumerate(arguments)]
        if stored_index == sys.maxsize and name not in purity.KEYWORD_STORING_FUNCTIONS:
            keywords = {key: resolve(value) for key, value in keywords.items()}
        purity.validate_arguments(name, purity.get_receiver(function), arguments[:stored_index], keywords)
        evaluator.consume_steps(sum(map(_estimate_steps, arguments[:stored_index])) if name != "builtins.len" else 0)
        result = run_native(function, *arguments, **keywords)
        evaluator.consume_steps(_estimate_steps(result))
        if purity.is_decimal(result) and purity.ARITHMETIC_FUNCTION_PATTERN.match(name):
            return purity.create_rounded_decimal()
        return wrap_native(evaluator, result)

    def __iter__(self) -> Iterator[Value]:
        return iter(self.native_value) if isinstance(self.native_value, enum.EnumType) else self.raise_undecidable()

    def __len__(self) -> int:
        return len(self.native_value)

    def __bool__(self) -> bool:
        return bool(self.native_value)

    def __eq__(self, other: object) -> bool:
        return bool(self.native_value == other.native_value) if isinstance(other, NativeModel) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.native_value)

    def __repr__(self) -> str:
        return self._require_reproducible(repr(self.native_value))

    def __str__(self) -> str:
        return self._require_reproducible(str(self.native_value))

    def _require_reproducible(self, text: str) -> str:
        """Return `text` unless it would differ in the program's own process."""
        return self.raise_undecidable() if ADDRESS_PATTERN.search(text) or "suitelens" in text else text


def _estimate_steps(value: Value) -> int:
    if type(value) in (str, bytes):
        return len(value) // 100
    return len(value) // 4 if type(value) in CONTAINER_TYPES or type(value) is tuple else 0


def run_native(operation: Callable[..., Value], /, *arguments: Value, **keywords: Value) -> Value:
    """Call the native `operation`, and convert any exception to an evaluation error.

    A `TypeError` or a similar error is undecidable: a model may have caused it where the modeled value would not.
    """
    try:
        result = operation(*arguments, **keywords)
    except (TypeError, AttributeError, MemoryError, OverflowError, RuntimeError, Warning) as error:
        cause = next((value for value in arguments if isinstance(value, UnknownValue)), None)
        operands = " and ".join(map(describe_value, arguments[:2])) or type(error).__name__
        raise UndecidableError(f"an operation on {operands}" if cause is None else cause) from None
    except Exception as error:
        raise ProgramError(error) from None
    is_too_long = type(result) in (str, bytes, list, tuple) and len(result) > purity.MAX_SEQUENCE_LENGTH
    if is_too_long or (purity.is_decimal(result) and abs(result.adjusted()) > purity.MAX_DECIMAL_EXPONENT):
        raise UndecidableError(purity.VALUE_TOO_LARGE_REASON)
    return result


def wrap_native(evaluator: Evaluator, native_value: Value) -> Value:
    """Convert `native_value` to a value of the evaluated program: plain data is unchanged, the rest is wrapped."""
    value_type = type(native_value)
    if value_type in PLAIN_TYPES or isinstance(native_value, Model | tuple | enum.Enum | BaseException):
        return native_value
    if value_type.__module__.partition(".")[0] in purity.DATA_MODULES and not callable(native_value):
        return native_value
    if isinstance(native_value, Iterator) and value_type.__module__ in ("builtins", "itertools"):
        return IteratorModel(evaluator, native_value)
    return NativeModel(evaluator, native_value)


def wrap_native_copy(evaluator: Evaluator, native_value: Value, depth: int = 4) -> Value:
    """Like `wrap_native`, but copy containers to `depth` levels, so that the standard library's are never mutated."""
    if not depth:
        return UnknownValue("a deeply nested value of the standard library")
    if type(native_value) in (list, tuple, set, frozenset):
        return type(native_value)(wrap_native_copy(evaluator, element, depth - 1) for element in native_value)
    if isinstance(native_value, dict | frozendict | types.MappingProxyType):
        return {
            wrap_native_copy(evaluator, key): wrap_native_copy(evaluator, value, depth - 1)
            for key, value in native_value.items()
        }
    if type(native_value) in CONTAINER_TYPES:
        return UnknownValue("state of the standard library")
    return wrap_native(evaluator, native_value)


def get_native_attribute(evaluator: Evaluator, native_value: Value, name: str) -> Value:
    if name.startswith("__") and name not in purity.READABLE_DUNDERS:
        raise UndecidableError(f"the attribute {name}") if hasattr(native_value, name) else create_attribute_error(name)
    try:
        attribute = getattr(native_value, name)
    except AttributeError:
        raise create_attribute_error(name) from None
    except Exception:
        raise UndecidableError(f"the attribute {name} of {describe_value(native_value)}") from None
    is_named_tuple_field = isinstance(native_value, tuple) and name in getattr(native_value, "_fields", ())
    return attribute if is_named_tuple_field else wrap_native_copy(evaluator, attribute)


def get_attribute(evaluator: Evaluator, value: Value, name: str) -> Value:
    value = evaluator.resolve_value(value)
    return value.get_attribute(name) if isinstance(value, Model) else get_native_attribute(evaluator, value, name)


def find_attribute(evaluator: Evaluator, value: Value, name: str, default: Value = MISSING) -> Value:
    return catch_attribute_error(evaluator, lambda: get_attribute(evaluator, value, name), default)


def catch_attribute_error(evaluator: Evaluator, task: Callable[[], Value], default: Value = MISSING) -> Value:
    was_in_try_block, evaluator.is_in_try_block = evaluator.is_in_try_block, True
    try:
        return task()
    except ProgramError as error:
        if isinstance(error.exception, AttributeError):
            return default
        raise
    finally:
        evaluator.is_in_try_block = was_in_try_block


def call_value(evaluator: Evaluator, callee: Value, arguments: Arguments, keywords: Keywords) -> Value:
    callee = evaluator.resolve_value(callee)
    if not isinstance(callee, Model):
        raise ProgramError(TypeError(f"{type(callee).__name__} is not callable"))
    return callee.call(arguments, keywords)


def create_attribute_error(name: str) -> ProgramError:
    return ProgramError(AttributeError(name))


def ignore_call(*_arguments: Value, **_keywords: Value) -> None:
    """Model a function that returns None and has no effect on evaluation."""
