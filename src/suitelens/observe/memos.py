"""Memos: what the computation of a stored result did, for the tests that use the result later."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from suitelens.observe.state_reads import State, StateRead
from suitelens.observe.trace_context import CacheFill, RecordedAccess, TraceContext


@dataclass(slots=True, eq=False)
class Memo:
    accesses: list[RecordedAccess]
    fills: set[CacheFill] = field(default_factory=set)
    """The time of the computation itself, and that of the stored results that it used."""
    last_user: TraceContext | None = None
    hit_count: int = 0
    """The number of consecutive uses by `last_user`."""


type HitCallback = Callable[[Memo], None]


class MemoTable(dict[object, Memo]):
    """A key contains the `id` of some objects."""

    def __init__(self) -> None:
        self._references: dict[object, list[weakref.ref[Any]]] = {}

    def add_memo(self, key: object, memo: Memo, *objects: object) -> None:
        """Add an entry, which is removed when one of `objects` is freed, since its `id` may then be reused."""
        self[key], self._references[key] = memo, (references := [])
        for value in objects:
            with suppress(TypeError):  # Its type does not support weak references.
                references.append(weakref.ref(value, lambda _: (self.pop(key, None), self._references.pop(key, None))))


@dataclass(slots=True)
class _ReadTiming:
    state: State
    start_time: float
    last_change_time: float | None = None


@dataclass(slots=True)
class CallTiming:
    """The samples of a running call, from which follows how long it took to fill each state that it tested."""

    context: TraceContext
    start_time: float
    has_state_changed: bool = False
    _reads: dict[StateRead, _ReadTiming] = field(default_factory=dict)

    def add_sample(self, states: dict[StateRead, State], now: float, delay: float) -> None:
        """`states` are those at the time `now`. The call has not changed them in the last `delay` seconds."""
        for read, state in states.items():
            timing = self._reads.setdefault(read, _ReadTiming(state, now - delay))
            if state != timing.state:
                timing.state, timing.last_change_time, self.has_state_changed = state, now, True

    def get_fill_duration(self, read: StateRead, final_state: State, now: float) -> float:
        """Return the seconds from the first sample after `read` to the last change of its state."""
        if (timing := self._reads.get(read)) is None:
            return 0.0
        return (now if final_state != timing.state else timing.last_change_time or 0.0) - timing.start_time


def sum_inherited_fills(contexts: Sequence[TraceContext], shared_contexts: Sequence[TraceContext]) -> float:
    """Return the seconds that a test's `contexts` would spend on the caches that they found filled, if it ran alone.

    A cache that one of its `shared_contexts` uses would be filled there, outside the test's duration.
    """
    if not (fills := {*context.used_fills for context in contexts}):
        return 0.0
    fills.difference_update(*(context.used_fills for context in shared_contexts))
    return sum(fill.duration for fill in fills if fill.context not in (*contexts, *shared_contexts))


def sum_surviving_fills(contexts: Sequence[TraceContext]) -> float:
    """Return the seconds in which `contexts` filled caches that still exist, which another test might have filled."""
    return sum(fill.duration for context in contexts for reference in context.own_fills if (fill := reference()))
