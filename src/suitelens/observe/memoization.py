"""Attribution of a memoized function's accesses and time to every test that uses its result.

When an access is recorded or the CPU timer ticks, each frame on the stack that could store a result is monitored until
it returns. If it did store one, that is a memo, and a later call that finds the result inherits its accesses and its
time. No cache is ever cleared.

| Kind | A later use is detected by |
|---|---|
| `functools.cache`, `lru_cache` | The cache's `__call__`, which `function_caches.py` intercepts |
| `cached_property`, `__getattr__`, `__missing__`, `defaultdict` | The look-up, which `stored_lookups.py` intercepts |
| A global, attribute or container that a condition tests | A call that finds that state and skips the computation |
| Any other store of the result | A call with equal arguments that skips the computation, and returns that object |
"""

import functools
import gc
import sys
import weakref
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, repeat
from operator import is_
from types import CodeType, FrameType
from typing import Any

from suitelens.observe import state_reads
from suitelens.observe.call_stack import find_calling_frame, get_arguments, iter_frames
from suitelens.observe.cpu_timer import TICK_EVENT, TICK_SECONDS
from suitelens.observe.execution import acquire_tool_id
from suitelens.observe.function_caches import FunctionCache, FunctionCaches
from suitelens.observe.import_graph import iter_package_paths
from suitelens.observe.memos import CallTiming, Memo, MemoTable
from suitelens.observe.observer import Observer
from suitelens.observe.state_reads import MISSING, State, StateRead
from suitelens.observe.stored_lookups import LOOKUP_METHODS, StoredLookups, is_default_factory, is_shared_constant
from suitelens.observe.trace_context import AccessSample, CacheFill, RecordedAccess, TraceContext
from suitelens.originals import OriginalFunctions

__tracebackhide__ = True

MAX_CALLS_PER_TEST = 200
"""Stop monitoring a function until the next test after this many calls, to bound the cost for a hot function."""
MAX_FAILED_ATTEMPTS = 3
"""Stop examining a call site after this many calls with an access below it stored nothing."""
UNCONFIRMED_RESULT_WEIGHT = 0.1
"""A retained result counts as this part of a failed attempt, until a later call returns it again."""

UNBOUND_STATE = state_reads.get_state(None, MISSING)

_events = sys.monitoring.events
_EXIT_EVENTS = _events.PY_RETURN | _events.PY_UNWIND


@dataclass(slots=True)
class PendingCall:
    """A running call that may store a result."""

    offset: int = 0
    states: dict[StateRead, State] = field(default_factory=dict)
    """The state at the first access, or else at the first tick after each read."""
    expects_accesses: bool = False
    """False if only the time of the call is of interest so far."""
    accesses: AccessSample = field(default_factory=dict)
    used_fills: set[CacheFill] = field(default_factory=set)
    timing: CallTiming | None = None


@dataclass(slots=True, eq=False)
class MonitoredFunction:
    code: CodeType
    reads: list[StateRead] | None = None
    """Like `store_offsets`, set at the first access or tick below the function."""
    nonlocal_reads: list[StateRead] | None = None
    store_offsets: dict[str, int] = field(default_factory=dict)
    memo_reads: dict[StateRead, None] = field(default_factory=dict)
    memos: MemoTable = field(default_factory=MemoTable)
    pending_calls: dict[int, PendingCall] = field(default_factory=dict)
    initial_states: dict[int, dict[StateRead, State]] = field(default_factory=dict)
    """Like `pending_calls`, by the `id` of the frame."""
    computing_offsets: set[int] = field(default_factory=set)
    """The instructions that computed a memo. A call that executes one of them is not a hit."""
    computing_frames: set[int] = field(default_factory=set)
    failure_counts: dict[int, float] = field(default_factory=dict)
    has_result_memos: bool = False
    call_count: int = 0
    event_set: int = 0


class MemoTracker:
    def __init__(self, observer: Observer) -> None:
        self._recorder, self._contexts = observer.recorder, observer.contexts
        self._functions: dict[int, MonitoredFunction] = {}
        """By the `id` of the code: code objects from different files can compare equal."""
        self._called_functions: set[MonitoredFunction] = set()
        self._caches = FunctionCaches(observer.patcher, self._record_hit)
        self._lookups = StoredLookups(observer.patcher, self._record_hit)
        tool_id = acquire_tool_id()
        self._tool_id = -1 if tool_id is None else tool_id
        if tool_id is not None:
            self._install_hooks(observer)

    def start_test(self) -> None:
        while self._called_functions:
            function = self._called_functions.pop()
            function.call_count = 0
            self._update_events(function)
        self._lookups.intercept_surviving_instances()
        self._recorder.cpu_timer.restart_ticks()

    def close(self) -> None:
        if self._recorder.track_callers == self._track_callers:
            self._recorder.track_callers = None
            sys.monitoring.free_tool_id(self._tool_id)
        self._recorder.cpu_timer.uninstall_handler()
        self._lookups.restore_types()

    def _install_hooks(self, observer: Observer) -> None:
        monitoring = sys.monitoring
        monitoring.register_callback(self._tool_id, _events.PY_START, self._handle_start)
        monitoring.register_callback(self._tool_id, _events.PY_RETURN, self._handle_return)
        monitoring.register_callback(self._tool_id, _events.PY_UNWIND, self._handle_unwind)
        monitoring.register_callback(self._tool_id, _events.INSTRUCTION, self._handle_instruction)
        decorator_code = functools.lru_cache.__code__
        for code in (decorator_code, *decorator_code.co_consts):
            if type(code) is CodeType:
                monitoring.set_local_events(self._tool_id, code, _events.PY_RETURN)
        for cache in gc.get_referrers(FunctionCache):
            self._caches.register_cache(cache)
        self._recorder.track_callers = self._track_callers
        observer.add_audit_handler(TICK_EVENT, self._handle_tick)
        observer.add_audit_handler("os.exec", self._recorder.cpu_timer.stop_ticks)  # A timer survives `exec`.
        self._recorder.cpu_timer.install_handler()

    def _get_function(self, code: CodeType) -> MonitoredFunction:
        if (function := self._functions.get(id(code))) is None:
            function = self._functions[id(code)] = MonitoredFunction(code)
        return function

    def _track_callers(self, access: RecordedAccess | None) -> list[AccessSample]:
        """Monitor the calls on the stack that may store a result, and return their samples."""
        samples = [*self._caches.native_samples.get()]
        importers = access.importers if access else None
        for frame in iter_frames(find_calling_frame()):
            module_name = frame.f_globals.get("__name__")
            if type(module_name) is str and module_name.startswith("suitelens."):
                continue
            if importers and frame.f_code.co_name == "<module>":
                break
            # No caller can avoid the import of the function's own module.
            if not importers or importers.isdisjoint(iter_package_paths(module_name)):
                with suppress(Exception):  # Another thread may modify the state.
                    if call := self._track_frame(frame):
                        samples.append(call.accesses)
        return samples

    def _track_frame(self, frame: FrameType) -> PendingCall | None:
        function = self._get_function(frame.f_code)
        call = function.pending_calls.get(id(frame))
        if call and call.expects_accesses and (call.accesses or call.offset == frame.f_lasti):
            return call
        if (states := self._get_tested_states(function, frame)) is None:
            return None
        # Work that the call has submitted earlier may still add to its sample.
        call = function.pending_calls.setdefault(id(frame), PendingCall())
        call.offset, call.states, call.expects_accesses = frame.f_lasti, states, True
        if (
            id(function.code) in self._caches.caches_by_code
            and not call.timing
            and (context := self._get_timed_context())
        ):
            call.timing = CallTiming(context, self._contexts.get_exclusive_duration(context))
        self._update_events(function)
        return call

    def _get_tested_states(
        self, function: MonitoredFunction, frame: FrameType, *, is_timed: bool = False
    ) -> dict[StateRead, State] | None:
        """Return the states that the conditions in `frame` have tested so far, or None if it cannot store a result."""
        code, offset = function.code, frame.f_lasti
        is_cached = (
            id(code) in self._caches.caches_by_code or code.co_name in LOOKUP_METHODS or is_default_factory(frame)
        )
        if not is_cached and function.failure_counts.get(offset, 0) >= MAX_FAILED_ATTEMPTS:
            return None
        if function.reads is None:
            reads, function.store_offsets = state_reads.find_state_reads(code)
            function.reads = [read for read in reads if not state_reads.is_constant_read(read, frame)]
        reads = _find_fillable_reads(function, frame) if is_timed else function.reads
        states = _get_states([read for read in reads if read.offset < offset], frame)
        return states if states or is_cached else None

    def _get_timed_context(self) -> TraceContext | None:
        return self._contexts.runner_context if self._contexts.is_runner_thread() else None

    def _handle_tick(self) -> None:
        with suppress(Exception):  # Another thread may modify the state.
            delay = self._recorder.cpu_timer.measure_delay()
            is_reentrant = any(frame.f_globals is globals() for frame in iter_frames(OriginalFunctions.get_frame(1)))
            if not is_reentrant and (context := self._get_timed_context()) and self._is_called_by_project():
                self._time_callers(context, delay=delay)

    def _is_called_by_project(self) -> bool:
        """Return whether a test or fixture runs project code, outside an import."""
        origin = self._recorder.capture_thread_context().origin
        return bool(origin and origin.location)

    def _time_callers(self, context: TraceContext, fills: Collection[CacheFill] = (), delay: float = 0.0) -> None:
        """Sample the calls on the stack that may store a result, and add the `fills` that they have used."""
        now = self._contexts.get_exclusive_duration(context)
        for frame in self._iter_timed_frames(context):
            function = self._get_function(frame.f_code)
            is_hot = function.call_count >= MAX_CALLS_PER_TEST
            if is_hot or (states := self._get_tested_states(function, frame, is_timed=True)) is None:
                continue
            call = function.pending_calls.setdefault(id(frame), PendingCall())
            call.timing = call.timing or CallTiming(context, now - delay)
            call.timing.add_sample(states, now, delay)
            call.used_fills.update(fills)
            if not (call.expects_accesses or call.timing.has_state_changed):
                call.offset, call.states = frame.f_lasti, states | call.states
            self._update_events(function)

    def _iter_timed_frames(self, context: TraceContext) -> Iterator[FrameType]:
        """Yield the project's frames below the test function, and their direct callers, such as a caching decorator."""
        frames = list(iter_frames(find_calling_frame()))
        indexes = [index for index, frame in enumerate(frames) if self._recorder.is_project_frame(frame)]
        for index in range(indexes[-1] + bool(context.fixture_name) if indexes else 0):
            if index in indexes or index - 1 in indexes:
                yield frames[index]

    def _record_hit(self, memo: Memo) -> None:
        context = self._contexts.get_thread_context().trace_context
        memo.last_user, memo.hit_count = context, memo.hit_count + 1 if context and context is memo.last_user else 1
        if memo.hit_count > MAX_CALLS_PER_TEST:
            return
        if memo.accesses:
            self._recorder.record_cached_accesses(memo.accesses)
        if memo.fills and context and self._is_called_by_project():
            context.used_fills |= {fill for fill in memo.fills if fill.context is not context}
            if context is self._get_timed_context():
                with suppress(Exception):  # Another thread may modify the state.
                    self._time_callers(context, memo.fills)

    def _update_events(self, function: MonitoredFunction) -> None:
        if function.call_count == MAX_CALLS_PER_TEST:  # Timing a recursive function would slow down all its calls.
            calls = list(function.pending_calls.items())
            function.pending_calls = {frame_id: call for frame_id, call in calls if call.expects_accesses}
        if function.memos and function.call_count < MAX_CALLS_PER_TEST:
            self._set_events(function, _EXIT_EVENTS | _events.PY_START | _events.INSTRUCTION)
        else:
            self._set_events(function, _EXIT_EVENTS if function.pending_calls else 0)

    def _set_events(self, function: MonitoredFunction, event_set: int) -> None:
        if event_set != function.event_set:
            function.event_set = event_set
            function.initial_states.clear()
            function.computing_frames.clear()
            sys.monitoring.set_local_events(self._tool_id, function.code, event_set)

    def _handle_start(self, code: CodeType, _offset: int) -> None:
        function, frame = self._functions[id(code)], OriginalFunctions.get_frame(1)
        with suppress(Exception):
            function.initial_states[id(frame)] = _get_states(list(function.memo_reads), frame)

    def _handle_instruction(self, code: CodeType, offset: int) -> object:
        if offset not in (function := self._functions[id(code)]).computing_offsets:
            return sys.monitoring.DISABLE
        function.computing_frames.add(id(OriginalFunctions.get_frame(1)))
        return None

    def _handle_unwind(self, code: CodeType, _offset: int, _exception: BaseException) -> None:
        function, frame_id = self._functions[id(code)], id(OriginalFunctions.get_frame(1))
        function.initial_states.pop(frame_id, None)
        function.pending_calls.pop(frame_id, None)
        function.computing_frames.discard(frame_id)
        self._update_events(function)

    def _handle_return(self, code: CodeType, offset: int, result: object) -> None:
        if (function := self._functions.get(id(code))) is None:  # The code is that of `lru_cache`.
            self._caches.register_cache(result)
            return
        frame = OriginalFunctions.get_frame(1)
        call = function.pending_calls.pop(id(frame), None)
        with suppress(Exception):
            is_hit = id(frame) not in function.computing_frames
            function.computing_frames.discard(id(frame))
            if (initial_states := function.initial_states.pop(id(frame), None)) is not None:
                for read, initial_state in initial_states.items():
                    self._check_read(function, read, initial_state, frame, is_hit and offset > read.offset)
                if function.has_result_memos:
                    self._check_result(function, frame, result, is_hit)
            if call:
                has_effects = call.accesses or call.used_fills or self._get_call_duration(call) >= TICK_SECONDS
                weight = self._store_memos(function, call, frame, result) if has_effects else 1
                if call.expects_accesses or call.used_fills:
                    function.failure_counts[call.offset] = function.failure_counts.get(call.offset, 0) + weight
        function.pending_calls.pop(id(frame), None)  # Recording a hit or a fill has tracked this frame again.
        function.call_count += 1
        self._called_functions.add(function)
        self._update_events(function)

    def _check_read(
        self, function: MonitoredFunction, read: StateRead, initial_state: State, frame: FrameType, is_hit: bool
    ) -> None:
        owner, value = state_reads.evaluate_read(read, frame)
        state = state_reads.get_state(owner, value)
        key = _compute_memo_key(read, state, value, frame)
        is_bound_later = initial_state == UNBOUND_STATE and not read.is_global
        if state != initial_state and not (is_bound_later and is_hit):  # A new result, which may come from a mock.
            function.memos.pop(key, None)
        elif is_hit and (memo := function.memos.get(key)):
            self._record_hit(memo)

    def _check_result(self, function: MonitoredFunction, frame: FrameType, result: object, is_hit: bool) -> None:
        key = _compute_result_key(frame, result)
        if not is_hit:
            function.memos.pop(key, None)
        elif memo := function.memos.get(key):
            function.failure_counts.clear()
            self._record_hit(memo)

    def _store_memos(self, function: MonitoredFunction, call: PendingCall, frame: FrameType, result: object) -> float:
        """Create a memo for each result that `call` stored. Return its weight as a failed attempt, from 0 to 1."""
        code = function.code
        accesses = [access._replace(cached_by=access.cached_by or code.co_qualname) for access in list(call.accesses)]
        memo, arguments = Memo(accesses, call.used_fills), get_arguments(frame)
        if code.co_name in LOOKUP_METHODS and self._lookups.store_result(frame, arguments, result, memo):
            self._add_fill(memo, call, frame, self._get_call_duration(call))
            return 0
        is_cached = bool(self._caches.caches_by_code.get(id(code)))
        cached_value = arguments[0] if code.co_name == "__init__" and arguments else result
        if is_cached:
            self._caches.store_result(code, arguments, cached_value, memo)
        elif is_cached := is_default_factory(frame) and not is_shared_constant(cached_value):
            self._lookups.store_default_value(cached_value, memo)
        fill_durations = self._store_state_memos(function, call, frame, memo)
        is_retained = bool(accesses) and not (fill_durations or is_cached) and _is_retained(result, frame, arguments)
        if is_retained:
            function.memos.add_memo(_compute_result_key(frame, result), memo, result)
            function.has_result_memos = True
        if is_cached or is_retained or fill_durations:
            duration = self._get_call_duration(call) if is_cached or is_retained else max(fill_durations)
            self._add_fill(memo, call, frame, duration)
        if (fill_durations or is_retained) and call.offset not in function.computing_offsets:
            function.computing_offsets.add(call.offset)
            self._set_events(function, 0)  # This resets the instructions that have disabled their event.
        return 0 if fill_durations else UNCONFIRMED_RESULT_WEIGHT if is_retained else 1

    def _store_state_memos(
        self, function: MonitoredFunction, call: PendingCall, frame: FrameType, memo: Memo
    ) -> list[float]:
        """Store `memo` for each state that `call` tested and then filled. Return the seconds that each one took."""
        code, fill_durations = function.code, []
        now = call.timing.start_time + self._get_call_duration(call) if call.timing else 0.0
        for read, earlier_state in call.states.items():
            owner, value = state_reads.evaluate_read(read, frame)
            state = state_reads.get_state(owner, value)
            if state.value_id == earlier_state.value_id and state.size is not None:
                is_filled = state.size > (earlier_state.size or 0)
            else:  # A flag may be set before an access. A slow computation often follows an unrelated store.
                is_set_earlier = read.offset < function.store_offsets.get(read.names[-1], -1) < call.offset
                is_shared = read.is_global or len(read.names) > 1 or read.names[0] in code.co_freevars
                is_filled = is_shared and (state != earlier_state or (is_set_earlier and bool(memo.accesses)))
            if is_filled and value is not None and value is not MISSING:
                duration = call.timing.get_fill_duration(read, state, now) if call.timing else 0.0
                if memo.accesses or memo.fills or duration >= TICK_SECONDS:
                    function.memos.add_memo(_compute_memo_key(read, state, value, frame), memo, owner, value)
                    function.memo_reads[read] = None
                    fill_durations.append(duration)
        return fill_durations

    def _get_call_duration(self, call: PendingCall) -> float:
        if not call.timing or call.timing.context is not self._get_timed_context():
            return 0.0
        return self._contexts.get_exclusive_duration(call.timing.context) - call.timing.start_time

    def _add_fill(self, memo: Memo, call: PendingCall, frame: FrameType, duration: float) -> None:
        """Add the `duration` of `call` to `memo`, unless its function, and so its cache, is local to a caller."""
        code, callers = frame.f_code, iter_frames(frame.f_back)
        if duration < TICK_SECONDS or not call.timing or any(code in caller.f_code.co_consts for caller in callers):
            return
        context = call.timing.context
        memo.fills.add(fill := CacheFill(context, duration))
        context.fill_duration += duration
        context.own_fills += (weakref.ref(fill),)
        self._time_callers(context, [fill])


def _find_fillable_reads(function: MonitoredFunction, frame: FrameType) -> list[StateRead]:
    """Return the reads to examine without an access. Most slow calls change some state that is no cache."""
    if function.nonlocal_reads is None:
        function.nonlocal_reads = state_reads.filter_nonlocal_reads(function.reads or [], function.code)
    sampled_reads = call.states if (call := function.pending_calls.get(id(frame))) else {}
    return [
        read
        for read in function.nonlocal_reads
        if read in sampled_reads or _is_fillable(state_reads.evaluate_read(read, frame)[1])
    ]


def _is_fillable(value: object) -> bool:
    is_placeholder = value is None or value is False or type(value) in (object, sentinel)
    return is_placeholder or state_reads.get_state(None, value).size is not None


def _get_states(reads: list[StateRead], frame: FrameType) -> dict[StateRead, State]:
    return {read: state_reads.get_state(*state_reads.evaluate_read(read, frame)) for read in reads}


def _compute_memo_key(read: StateRead, state: State, value: Any, frame: FrameType) -> object:
    keys = [frame.f_locals.get(name) for name in read.key_names]
    if not keys or state.size is None:
        content: object = state_reads.fingerprint_content(value)
    else:  # A test may have replaced the entry with a fake.
        content = tuple(id(value.get(key)) for key in keys if type(value) is dict and type(key) is str)
    return read, state.owner_id, state.value_id, content, *map(state_reads.fingerprint_key, keys)


def _compute_result_key(frame: FrameType, result: object) -> object:
    return id(result), state_reads.fingerprint_content(result), *map(state_reads.fingerprint_key, get_arguments(frame))


def _is_retained(result: object, frame: FrameType, arguments: list[Any]) -> bool:
    """Return whether `result` has a reference outside `frame`, other than a variable that a condition could test."""
    if is_shared_constant(result):
        return False
    # The `PY_RETURN` callback has one reference. The frame has it on its stack, or borrows it from a variable.
    if sys.getrefcount(result) <= 1 + max(sum([value is result for value in frame.f_locals.values()]), 1):
        return False
    namespaces = [frame.f_globals, *map(state_reads.get_namespace, arguments[:1])]
    values = chain(arguments, *[list(namespace.values()) for namespace in namespaces])
    return not any(map(is_, values, repeat(result)))
