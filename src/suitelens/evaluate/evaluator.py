"""The state of one static evaluation: its step budget, its dependency trace and its mutation tracking."""

import contextlib
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, override

from suitelens.evaluate.values import (
    MISSING,
    LazyValue,
    Lookahead,
    Model,
    MutationState,
    SourceLocation,
    StatefulModel,
    UndecidableError,
    UnknownValue,
    Value,
)
from suitelens.inputs import Input, InputKind
from suitelens.state_keys import SharedStateKey

STEPS_PER_FILE = 2_000_000
STEPS_PER_DEFERRED_VALUE = 100_000

VIEW_TYPES = frozenset({type({}.keys()), type({}.values()), type({}.items())})
CONTAINER_TYPES = frozenset({list, dict, set, bytearray, deque, defaultdict, OrderedDict, Counter, ChainMap})
MUTABLE_TYPES = CONTAINER_TYPES | VIEW_TYPES

BUDGET_EXHAUSTED_REASON = "more work than the limit allows"
SET_ORDER_REASON = "the order of a set"
LOOKAHEAD_REASON = "when a generator's side effects happen"
UNDECIDED_FACT = "undecided"


class ProgramError(BaseException):
    """Wraps an exception that the evaluated program raises."""

    def __init__(self, exception: Value, location: SourceLocation | None = None) -> None:
        self.exception = exception
        self.location = location


class BudgetExhaustedError(BaseException):
    """Raised when evaluation exceeds its step budget or the maximum call depth."""


EVALUATION_ERRORS = (UndecidableError, ProgramError, BudgetExhaustedError, RecursionError)


class EvaluationTrace:
    """The dependencies of a result: cache inputs, and facts as (kind, payload) pairs.

    The evaluator records these kinds of fact, and callers may add their own:

    - "read" and "write": the `SharedStateKey` of shared state that was accessed.
    - "root": the directory of `ModuleFinder.roots` in which an import was found.
    - `UNDECIDED_FACT`: a (reason, location) pair that makes the whole module undecided.
    """

    __slots__ = ("direct_writes", "facts", "inputs", "merged_traces")

    def __init__(self) -> None:
        self.inputs: set[Input] = set()
        self.facts: set[tuple[str, Any]] = set()
        self.merged_traces: set[EvaluationTrace] = set()
        self.direct_writes: set[SharedStateKey] = set()

    def get_facts(self, kind: str) -> set[Any]:
        return {payload for fact_kind, payload in self.facts if fact_kind == kind}

    def update_from(self, other: EvaluationTrace) -> None:
        self.inputs |= other.inputs
        self.facts |= other.facts

    def merge_once(self, other: EvaluationTrace) -> None:
        if other not in self.merged_traces:
            self.merged_traces.add(other)
            self.update_from(other)

    def copy_without(self, *kinds: str) -> EvaluationTrace:
        trace = EvaluationTrace()
        trace.inputs = {entry for entry in self.inputs if entry[0] not in kinds}
        trace.facts = {fact for fact in self.facts if fact[0] not in kinds}
        return trace


class CallSite(Protocol):
    """The interpreter frame that is making a call. The modules are `SourceModule` instances."""

    line: int
    module: Any
    entry_module: Any

    @property
    def location(self) -> SourceLocation | None: ...


class Evaluator:
    def __init__(self) -> None:
        self.remaining_steps = STEPS_PER_FILE
        self.steps_per_call = STEPS_PER_DEFERRED_VALUE
        self.call_depth = 0
        self.trace = EvaluationTrace()
        self.frame: CallSite | None = None
        """The frame that is making a call, for models of functions such as `globals()`."""
        self.unknown_condition: UnknownValue | None = None
        """Set while evaluating code that may not run. Everything that such code mutates becomes unknown."""
        self.is_in_try_block = False
        """Whether an exception would be handled, so that it matters whether an operation raises one."""
        self.try_start_count: int | None = None
        """`unknown_operation_count` when the outermost `try` block that may swallow an exception started."""
        self.lookaheads: tuple[Lookahead, ...] = ()
        """One for each generator that is being evaluated past its first `yield`."""
        self.is_best_effort = False
        """Whether only an approximate result is needed, which does not justify evaluating further modules."""
        self.unknown_operation_count = 0
        """The number of operations with an unknown outcome, any of which may have raised an exception."""
        self.native_models: dict[str, Model] = {}
        self.mutation_count = 0
        """The number of mutations so far, used as a logical clock."""
        self._mutation_states: dict[int, MutationState] = {}
        self._escaping_ids: set[int] = set()
        self._cached_results: dict[object, tuple[Value, EvaluationTrace]] = {}

    def record_fact(self, kind: str, payload: object) -> None:
        self.trace.facts.add((kind, payload))

    def record_input(self, kind: InputKind, name: str) -> None:
        self.trace.inputs.add((kind, name))

    def record_write(self, key: SharedStateKey) -> None:
        """Record a write to shared state, unless the top level of an indexed module makes it.

        An indexed module is evaluated on demand, but its writes really happened when it was first imported.
        """
        if self.frame is None or self.frame.entry_module.is_eagerly_evaluated:
            self.record_fact("write", key)
            self.trace.direct_writes.add(key)

    def mark_module_undecided(self, cause: UnknownValue) -> None:
        """Record that `cause` makes the current module, and every module that imports it, undecided."""
        location = cause.location or (self.frame and self.frame.location) or ("", 0)
        self.record_fact(UNDECIDED_FACT, (cause.reason, location))

    def consume_steps(self, steps: int = 0) -> None:
        self.remaining_steps -= steps
        if self.remaining_steps < 0:
            raise BudgetExhaustedError

    @contextlib.contextmanager
    def use_budget(self, steps: int = STEPS_PER_FILE) -> Iterator[None]:
        outer_steps, self.remaining_steps = self.remaining_steps, steps
        try:
            yield
        finally:
            self.remaining_steps = outer_steps

    @contextlib.contextmanager
    def limit_effort(self, *, is_best_effort: bool, steps_per_call: int | None = None) -> Iterator[None]:
        saved_limits = self.steps_per_call, self.is_best_effort
        self.steps_per_call, self.is_best_effort = steps_per_call or self.steps_per_call, is_best_effort
        try:
            yield
        finally:
            self.steps_per_call, self.is_best_effort = saved_limits

    def run_isolated[T](self, task: Callable[[], T], trace: EvaluationTrace, steps: int = STEPS_PER_FILE) -> T:
        """Run `task` with its own `trace` and `steps`, so that its result does not depend on the caller."""
        saved_modes = self.unknown_condition, self.is_in_try_block, self.is_best_effort
        saved_progress = self.trace, self.frame, self.remaining_steps, self.unknown_operation_count
        saved_context = self.try_start_count, self.lookaheads
        self.try_start_count, self.lookaheads = None, ()
        self.unknown_condition, self.is_in_try_block, self.is_best_effort = None, False, False
        self.trace, self.remaining_steps = trace, steps
        try:
            return task()
        finally:
            self.unknown_condition, self.is_in_try_block, self.is_best_effort = saved_modes
            self.trace, self.frame, self.remaining_steps, self.unknown_operation_count = saved_progress
            self.try_start_count, self.lookaheads = saved_context
            trace.merged_traces.clear()

    def run_cached[T](self, key: object, task: Callable[[], T]) -> T:
        """Run `task` once per `key`. Every call replays its trace, and returns its result or raises its error."""
        if key not in self._cached_results:
            trace = EvaluationTrace()
            try:
                self._cached_results[key] = self.run_isolated(task, trace), trace
            except (ProgramError, UndecidableError) as error:
                self._cached_results[key] = error, trace
        result, trace = self._cached_results[key]
        self.trace.merge_once(trace)
        if isinstance(result, BaseException):
            raise result.with_traceback(None)
        return result  # type: ignore[no-any-return]

    def apply_condition(self, value: Value, previous_value: Value = None) -> Value:
        """Return `value`, or an unknown value if the code that stores it over `previous_value` may not run."""
        return value if self.unknown_condition is None else self.unknown_condition.with_sources([value, previous_value])

    def get_global_store_condition(self) -> UnknownValue | None:
        """Return the cause if a store to a variable outside the current frame may not have happened yet."""
        is_only_early = self.unknown_condition is None and self.lookaheads
        return UnknownValue(LOOKAHEAD_REASON) if is_only_early else self.unknown_condition

    def try_evaluate(self, task: Callable[..., Value], /, *arguments: Value, **keywords: Value) -> Value:
        """Return the result of `task`, or an `UnknownValue` that describes why its evaluation failed."""
        try:
            return task(*arguments, **keywords)
        except EVALUATION_ERRORS as error:
            return convert_to_unknown(error)

    def require_unconditional(self) -> None:
        """Raise `UndecidableError` if the current code may not run. Call it before an effect that must be certain."""
        if self.unknown_condition is not None:
            self.unknown_condition.raise_undecidable()

    def force_value(self, value: Value) -> Value:
        while isinstance(value, LazyValue):
            value = value.force_value()
        return value

    def resolve_value(self, value: Value) -> Value:
        """Force `value`, and raise `UndecidableError` if it is unknown, missing or an invalidated container."""
        if isinstance(value, Model):
            value = self.force_value(value)
            if type(value) is UnknownValue or value is MISSING:
                value.raise_undecidable()
        if type(value) in MUTABLE_TYPES:
            self.validate_read(value)
        return value

    def resolve_recursively(self, value: Value) -> Value:
        """Resolve `value` and its elements at every depth, for a native function that inspects them."""
        value = self.resolve_value(value)
        value_type = type(value)
        if value_type is tuple or value_type is list:
            self.consume_steps(len(value) + 2)
            elements = [self.resolve_recursively(element) for element in value]
            is_unchanged = all(new is old for new, old in zip(elements, value, strict=True))
            return value if is_unchanged else value_type(elements)
        if value_type is dict:
            return dict(zip(value, self.resolve_recursively(list(value.values())), strict=True))
        if value_type in MUTABLE_TYPES or isinstance(value, tuple):
            is_mapping = hasattr(value, "values") and value_type in CONTAINER_TYPES
            self.resolve_recursively(list(value.values() if is_mapping else value))
        return value

    def iterate_value(self, value: Value) -> Iterable[Value]:
        value = self.resolve_value(value)
        if type(value) in (list, tuple):
            self.consume_steps(len(value))
            return value  # type: ignore[no-any-return]
        if isinstance(value, set | frozenset) and len(value) > 1:
            raise UndecidableError(SET_ORDER_REASON)
        try:
            return self._iterate_within_budget(iter(value))
        except TypeError:
            raise UndecidableError(f"the elements of {describe_value(value)}") from None

    def _iterate_within_budget(self, iterator: Iterator[Value]) -> Iterator[Value]:
        for element in iterator:
            self.consume_steps(2)
            yield element

    def get_mutation_state(self, value: Value) -> MutationState | None:
        return value.mutation_state if isinstance(value, Model) else self._mutation_states.get(id(value))

    def _ensure_mutation_state(self, value: Value) -> MutationState:
        return self.get_mutation_state(value) or self._set_mutation_state(value, MutationState())

    def _set_mutation_state(self, value: Value, state: MutationState) -> MutationState:
        if isinstance(value, Model):
            value.mutation_state = state
        else:
            state.referents.append(value)
            self._mutation_states[id(value)] = state
        return state

    def share_mutation_state(self, view: Value, container: Value) -> None:
        self._set_mutation_state(view, self._ensure_mutation_state(container))

    def inherit_mutation_state(self, value: Value, lazy_state: MutationState) -> None:
        """Apply to `value` the state that its lazy value accumulated before it was forced."""
        state = self._ensure_mutation_state(value)
        state.shared_key = state.shared_key or lazy_state.shared_key
        if state.invalidation_cause is None:
            state.invalidation_cause = lazy_state.invalidation_cause

    def validate_read(self, value: Value) -> None:
        """Trace a read of the mutable `value`, or raise `UndecidableError` if it was invalidated."""
        for lookahead in self.lookaheads:
            lookahead.read_states.add(self._ensure_mutation_state(value))
        state = self.get_mutation_state(value)
        if state is not None:
            if state.invalidation_cause is not None:
                raise UndecidableError(state.invalidation_cause)
            if state.pending_count:
                raise UndecidableError(LOOKAHEAD_REASON)
            if state.shared_key:
                self.record_fact("read", state.shared_key)

    def begin_mutation(self, value: Value, *stored_values: Value) -> bool:
        """Record a mutation of `value` and return True. Under an unknown condition, invalidate it and return False."""
        if self.unknown_condition is not None:
            self.invalidate_value(value, self.unknown_condition.with_sources(stored_values), depth=0)
            return False
        self.record_mutation(value)
        return True

    def record_mutation(self, value: Value) -> MutationState:
        state = self._ensure_mutation_state(value)
        self.mutation_count += 1
        state.mutated_at = self.mutation_count
        if state.pending_count and state.invalidation_cause is None:
            state.invalidation_cause = UnknownValue(LOOKAHEAD_REASON)
        for reader in state.readers:
            reader.is_stale = True
        state.readers = ()
        for lookahead in self.lookaheads:
            lookahead.mutations.append((self.mutation_count, state))
        if state.shared_key:
            self.record_write(state.shared_key)
        return state

    def invalidate_value(self, value: Value, cause: UnknownValue, depth: int = 2) -> None:
        """Make `value` and its elements, down to `depth` levels, unknown: unevaluated code may have mutated them."""
        if type(value) in CONTAINER_TYPES or (isinstance(value, Model) and value.is_mutable):
            state = self.record_mutation(value)
            first_cause = state.invalidation_cause
            state.invalidation_cause = cause if first_cause is None else first_cause.with_sources(cause)
        if isinstance(value, LazyValue | UnknownValue):
            for alias in (getattr(value, "receiver", None), *(value.candidates if depth else ())):
                self.invalidate_value(alias, cause, depth=0)
            for element in self.list_possible_values(value):
                if type(element) in CONTAINER_TYPES or isinstance(element, StatefulModel):
                    self.invalidate_value(element, cause, depth=0)
        elif depth and type(value) in (list, tuple, dict):
            for element in value.values() if type(value) is dict else value:
                if type(element) in CONTAINER_TYPES or type(element) is tuple:
                    self.invalidate_value(element, cause, depth - 1)

    def invalidate_side_effects(self, values: Iterable[Value], cause: UnknownValue, depth: int = 2) -> None:
        """Invalidate what is mutated if unevaluated code calls or iterates over `values`, or their elements."""
        for value in values:
            if isinstance(value, Model):
                if id(value) not in self._escaping_ids:  # Its code may pass it on again.
                    self._escaping_ids.add(id(value))
                    try:
                        value.invalidate_side_effects(cause)
                        self.invalidate_side_effects(value.candidates, cause)
                    finally:
                        self._escaping_ids.remove(id(value))
            elif depth and type(value) in (list, tuple, dict):
                self.invalidate_side_effects([*(value.values() if type(value) is dict else value)], cause, depth - 1)

    def list_possible_values(self, value: Model) -> Iterable[Value]:
        """Return what `value` may be or contain: the elements of its `sources`, at any depth."""
        pending: list[Value] = [value]
        visited_ids = set()
        possible_values: dict[int, Value] = {}
        for source in pending:
            if id(source) in visited_ids:
                continue
            visited_ids.add(id(source))
            if isinstance(source, Model):
                pending += source.sources
            elif type(source) in MUTABLE_TYPES or isinstance(source, tuple):
                elements = list(source.values() if isinstance(source, dict) else source)
                pending += elements
                possible_values.update(zip(map(id, elements), elements, strict=True))
        self.remaining_steps -= len(pending) // 4
        return possible_values.values()

    def mark_shared(self, value: Value, key: SharedStateKey, depth: int = 2) -> None:
        """Trace later reads and writes of `value` and its elements, down to `depth` levels, under `key`."""
        if type(value) in CONTAINER_TYPES or (isinstance(value, Model) and value.is_mutable):
            state = self._ensure_mutation_state(value)
            state.shared_key = state.shared_key or key
        if depth and type(value) in (list, tuple, dict):
            for element in value.values() if type(value) is dict else value:
                if type(element) in CONTAINER_TYPES:
                    self.mark_shared(element, key, depth - 1)

    def is_mutated_since(self, value: Value, mutation_count: int) -> bool:
        """Return whether the native container `value` was mutated after the clock read `mutation_count`."""
        state = self._mutation_states.get(id(value))
        return state is not None and state.mutated_at > mutation_count


class DeferredValue(LazyValue):
    """The memoized result of `compute`, which is unknown if one of `sources` is mutated before it is forced."""

    location: SourceLocation | None = None
    is_call = False
    origin = ""
    """The dotted name of the imported object from which the value is derived."""

    def __init__(self, evaluator: Evaluator, compute: Callable[[], Value], sources: tuple[Value, ...] = ()) -> None:
        self.evaluator = evaluator
        self._compute = compute
        self.sources = sources
        self._created_at = evaluator.mutation_count
        self._trace: EvaluationTrace | None = None
        self._value: Value = None

    @override
    def force_value(self) -> Value:
        evaluator = self.evaluator
        if self._trace is None:
            evaluator.consume_steps()
            if evaluator.is_best_effort and self.origin:
                return UnknownValue(self.description)
            self._trace = EvaluationTrace()
            self._value = UnknownValue("a value that depends on itself")
            steps = evaluator.steps_per_call if self.is_call else STEPS_PER_DEFERRED_VALUE
            self._value, remaining_steps = evaluator.run_isolated(self._compute_value, self._trace, steps)
            if self.is_call:  # Charge the caller: the source bounds the number of definitions, but not of calls.
                evaluator.remaining_steps -= steps - remaining_steps
        evaluator.trace.merge_once(self._trace)
        if self.mutation_state is not None and (
            type(self._value) in CONTAINER_TYPES or isinstance(self._value, StatefulModel)
        ):
            evaluator.inherit_mutation_state(self._value, self.mutation_state)
        return self._value

    def _compute_value(self) -> tuple[Value, int]:
        evaluator = self.evaluator
        if any(evaluator.is_mutated_since(source, self._created_at) for source in self.sources):
            value = UnknownValue("a container that changed after it was used")
        else:
            value = evaluator.try_evaluate(lambda: evaluator.force_value(self._compute()))
        if type(value) is UnknownValue:
            merged = value.with_candidates(value, *self.candidates).with_sources(*self.sources)
            value = merged.with_location(self.location or value.location).with_type(value.native_type)
        return value, evaluator.remaining_steps


def convert_to_unknown(error: BaseException | None) -> UnknownValue | None:
    """Return the `UnknownValue` that describes `error`, or None if `error` is not one of `EVALUATION_ERRORS`."""
    if isinstance(error, UndecidableError):
        return error.unknown
    if isinstance(error, ProgramError):
        return UnknownValue(f"code that raises {get_exception_name(error.exception)}", error.location)
    return UnknownValue(BUDGET_EXHAUSTED_REASON) if isinstance(error, EVALUATION_ERRORS) else None


def get_exception_name(exception: Value) -> str:
    return exception.description if isinstance(exception, Model) else type(exception).__name__


def describe_value(value: Value) -> str:
    return value.description if isinstance(value, Model) else f"a {type(value).__name__}"
