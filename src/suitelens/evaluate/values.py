"""The values of a statically evaluated program.

Plain data (numbers, strings, containers, dates) is represented by native Python objects. Every other value is a
`Model`, which raises `UndecidableError` for any operation that it does not implement. A native function such as
`sorted` is therefore safe to call on a mix of the two.
"""

import ast
from collections import deque
from collections.abc import Iterator, Set
from typing import Any, NoReturn, override

from suitelens.state_keys import SharedStateKey

type Value = Any
type SourceLocation = tuple[str, int]


class UndecidableError(BaseException):
    """Raised by an operation whose result is unknown. Not an `Exception`, so that native code does not catch it."""

    def __init__(self, cause: UnknownValue | str) -> None:
        self.unknown = UnknownValue(cause) if isinstance(cause, str) else cause.with_type(None)


class Lookahead:
    """The accesses of a generator after its first `yield`, which are evaluated before the consumer requests them."""

    def __init__(self) -> None:
        self.mutations: deque[tuple[int, MutationState]] = deque()
        """Each mutated value, with `Evaluator.mutation_count` after the mutation."""
        self.read_states: set[MutationState] = set()
        self.read_names: set[tuple[int, str]] = set()
        """Each name that was looked up in an outer scope, with the `id()` of that scope's dictionary."""
        self.is_stale = False
        """Whether other code has since mutated one of `read_states`."""


class MutationState:
    __slots__ = ("invalidation_cause", "mutated_at", "pending_count", "readers", "referents", "shared_key")

    def __init__(self) -> None:
        self.referents: list[Value] = []
        """The native containers that use this state, referenced so that their `id()` is not reused."""
        self.mutated_at = 0
        """The value of `Evaluator.mutation_count` after the last mutation."""
        self.invalidation_cause: UnknownValue | None = None
        self.pending_count = 0
        """The number of mutations that were applied for a `Lookahead`, but that the program has not reached."""
        self.readers: tuple[Lookahead, ...] = ()
        self.shared_key: SharedStateKey | None = None
        """The key under which reads and writes are traced, if other modules can reach the value."""


class Model:
    """The base class of every value that is not plain data. By default, every operation is undecidable."""

    description = "an object"
    native_type: type | None = None
    """The result of `type()` for the modeled object, if known."""
    is_invalidated_on_escape = False
    """Whether passing it to any unevaluated call invalidates it, even a call whose result is used."""
    is_mutable = True
    """False if mutations by unevaluated code are assumed to be irrelevant."""
    mutation_state: MutationState | None = None
    candidates: tuple[Value, ...] = ()
    """For an unknown or lazy value: the definitions that it may be, or may wrap."""
    sources: tuple[Value, ...] = ()
    """The values whose elements, at any depth, an unknown value, a lazy value or an iterator may be or contain."""

    def get_attribute(self, name: str) -> Value:
        raise UndecidableError(f"the attribute {name} of {self.description}")

    def set_attribute(self, name: str, value: Value) -> None:
        raise UndecidableError(f"a change to {self.description}")

    def call(self, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        raise UndecidableError(f"a call of {self.description}")

    def get_loop_iterable(self, _loop: ast.For, _bound_names: Set[str]) -> Value:
        """Return the value over which `_loop` iterates. `_bound_names` are bound when the loop starts."""
        return self

    def invalidate_side_effects(self, cause: UnknownValue) -> None:
        """Invalidate what this value's own code mutates. Call it through `Evaluator.invalidate_side_effects`."""

    def raise_undecidable(self) -> NoReturn:
        raise UndecidableError(f"the value of {self.description}")

    def __call__(self, /, *arguments: Value, **keywords: Value) -> Value:
        result = self.call(list(arguments), keywords)
        while isinstance(result, LazyValue):
            result = result.force_value()
        return result

    def __bool__(self) -> bool:
        self.raise_undecidable()

    def __eq__(self, other: object) -> bool:
        self.raise_undecidable()

    def __hash__(self) -> int:
        self.raise_undecidable()

    def __repr__(self) -> str:
        self.raise_undecidable()

    def __iter__(self) -> Iterator[Value]:
        self.raise_undecidable()

    def __format__(self, format_spec: str) -> str:
        return self.raise_undecidable() if format_spec else str(self)


class IdentityModel(Model):
    """A model that is truthy and compares by identity."""

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return True if self is other else NotImplemented

    def __hash__(self) -> int:
        return id(self)


class StatefulModel(Model):
    """A model that ordinary use mutates, such as an instance or an iterator."""

    is_frozen = False


class UnknownValue(Model):
    """A value that cannot be determined statically.

    `reason` is a noun phrase, such as "the result of glob.glob()". `location` is a line of project code.
    """

    is_mutable = False

    def __init__(self, reason: str, location: SourceLocation | None = None, native_type: type | None = None) -> None:
        self.reason = reason
        self.location = location
        self.native_type = native_type

    def with_candidates(self, *values: Value) -> UnknownValue:
        """Return a copy of unknown type that may be any of `values`."""
        result = UnknownValue(self.reason, self.location)
        result.candidates = tuple({id(model): model for value in values for model in get_candidates(value)}.values())
        result.sources = (values,)
        return result

    def with_sources(self, *values: Value) -> UnknownValue:
        """Return a copy that may also be, or contain, any element of `values`."""
        result = self.with_type(self.native_type)
        result.sources = (self, *values)
        return result

    def with_location(self, location: SourceLocation | None) -> UnknownValue:
        result = self.with_type(self.native_type)
        result.location = location
        return result

    def with_type(self, native_type: type | None) -> UnknownValue:
        """Return a copy of type `native_type`.

        `object` denotes any plain data that is not a number or a string, is not callable and has no `__name__`.
        """
        result = UnknownValue(self.reason, self.location, native_type)
        result.candidates, result.sources = self.candidates, self.sources
        return result

    def to_derived_value(self) -> UnknownValue:
        """Return a value that depends on this one without sharing its type or contents, such as a comparison."""
        return self.with_candidates(*self.candidates)

    @override
    def raise_undecidable(self) -> NoReturn:
        raise UndecidableError(self)


class LazyValue(Model):
    description = "a value that was not evaluated"
    receiver: Value = None
    """The value from which this one was obtained. Mutating this value may mutate the receiver."""

    def force_value(self) -> Value:
        raise NotImplementedError


class MissingValue(IdentityModel):
    """The type of `MISSING`. It is a model, not a `sentinel`, because it can flow into the evaluated program."""

    description = "a name that is not defined"
    is_mutable = False


MISSING = MissingValue()


def get_candidates(value: Value) -> tuple[Value, ...]:
    if isinstance(value, UnknownValue | LazyValue):
        return value.candidates
    return (value,) if isinstance(value, Model) and value is not MISSING else ()
