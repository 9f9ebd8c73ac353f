"""Trace contexts: the tests and fixtures to which accesses are attributed, and which one is active in each thread."""

import itertools
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

from suitelens.observe.call_stack import AccessOrigin, find_calling_frame, is_inside_loop, iter_frames
from suitelens.originals import OriginalFunctions
from suitelens.sizes import ResourceType

SAMPLE_SIZE = 5
"""The number of distinct accesses stored per resource type. Accesses to remote hosts have a separate sample."""
MAX_ACCESS_COUNT = 200
"""After this many accesses of a type, analyze only the first from each call stack, which may still fill a memo."""
PROGRAM_SEARCH = "search PATH for"
"""The action of an access that does not count in a test that starts a process."""


class RecordedAccess(NamedTuple):
    """An access that counts towards a test's size. Its `target` is redacted."""

    resource_type: ResourceType
    action: str
    target: str
    location: str | None
    is_remote: bool = False
    exemption: str | None = None
    """The setting and its entry, if one exempts the access. Such an access is recorded only to report that effect."""
    cached_by: str | None = None
    """The name of the function that memoized the result, if the access itself was made earlier."""
    importers: frozenset[str] = frozenset()
    """For a memoized access, the imports that compute its result too, as in `AccessOrigin`."""

    @property
    def details(self) -> str:
        return f"{self.action} {self.target}" if self.target else self.action


type AccessSample = dict[RecordedAccess, None]
type FixtureDefinition = tuple[str, str, str]
"""The name, scope and location of a fixture."""
type AccessGuard = Callable[[TraceContext, RecordedAccess], BaseException | None]
"""Receives each access of a trace context, and may return an exception that blocks it."""


@dataclass(eq=False)
class CacheFill:
    """The time in which `context` computed a stored result, without imports and without other fills."""

    context: TraceContext
    duration: float


@dataclass(slots=True, eq=False)
class TraceContext:
    """A test or one instance of a fixture, with its duration and a bounded sample of its accesses."""

    key: str
    fixture_name: str | None = None
    guard: AccessGuard | None = None
    exemption: str | None = None
    requires_location: bool = False
    """Whether only accesses from project code count, as in the autouse fixture of an installed plugin."""
    definition: FixtureDefinition | None = None
    duration: float = 0.0
    cpu_duration: float = 0.0
    import_duration: float = 0.0
    """The part of `duration` in imports. `import_cpu_duration` is the corresponding part of `cpu_duration`."""
    import_cpu_duration: float = 0.0
    module_path: str | None = None
    """The test's file, unless the context is shared between tests."""
    fill_duration: float = 0.0
    """The part of `duration` in `own_fills`."""
    own_fills: tuple[ref[CacheFill], ...] = ()
    """A fill is freed with the object that stores the result."""
    used_fills: frozenset[CacheFill] = frozenset()
    """The fills by other contexts whose results this one used."""
    _stack_keys: set[int] | None = None
    _access_counts: dict[ResourceType, int] = field(default_factory=dict)
    _samples: dict[tuple[object, ...], list[RecordedAccess]] = field(default_factory=dict)

    def is_sampling_complete(self, resource_type: ResourceType) -> bool:
        """Return whether the current access, of `resource_type`, needs no analysis."""
        if self._access_counts.get(resource_type, 0) < MAX_ACCESS_COUNT or self.guard:
            return False
        stack_key = hash(tuple([frame.f_lasti for frame in iter_frames(OriginalFunctions.get_frame())]))
        self._stack_keys = stack_keys = self._stack_keys or set()
        is_repeated = stack_key in stack_keys
        stack_keys.add(stack_key)
        return is_repeated

    def add_access(self, access: RecordedAccess) -> bool:
        """Count `access`, and return whether it was added to the sample."""
        resource_type = access.resource_type
        is_program_search = access.action == PROGRAM_SEARCH
        if not (access.exemption or is_program_search):
            self._access_counts[resource_type] = self._access_counts.get(resource_type, 0) + 1
        sample = self._samples.setdefault((resource_type, access.is_remote, access.exemption, is_program_search), [])
        if len(sample) >= SAMPLE_SIZE or access in sample:
            return False
        sample.append(access)
        return True

    def get_accesses(self) -> list[RecordedAccess]:
        return [access for sample in list(self._samples.values()) for access in sample if not access.exemption]


class ThreadContext(NamedTuple):
    """The trace context that a thread runs in, and the origin of the call that submitted its work."""

    trace_context: TraceContext | None
    origin: AccessOrigin | None = None
    can_block: bool = True
    """False for work from a queue: an exception would end a thread that later tests need."""
    caller_samples: tuple[AccessSample, ...] = ()
    """The samples of the calls that submitted the work, and that may memoize its result."""


UNTRACED = ThreadContext(None)


class _Work(NamedTuple):
    """What a thread or an asyncio task is working on."""

    context: ThreadContext | None = None
    """None stands for the context of the thread."""
    sequence_number: int = 0
    """When the work was submitted."""
    queue_entry: tuple[int, Any] | None = None
    """The `id` of the queue that provided the work, and the previous `_Work`."""
    creator: ThreadContext | None = None
    """For a task: the context in which project code created it."""


NO_WORK = _Work()


@dataclass(slots=True, eq=False)
class _Notification:
    """The latest notification of a `threading.Condition` that a thread has ever waited on."""

    work: _Work = NO_WORK
    test_number: int = -1
    condition_id: int = -1


@dataclass(slots=True)
class _ConditionUsers:
    notifiers: set[TraceContext | None] = field(default_factory=set)
    waiters: dict[_Notification, TraceContext | None] = field(default_factory=dict)
    """For each thread that has waited on the condition, the thread's own context."""


class _ThreadState(threading.local):
    work = NO_WORK
    notification: _Notification | None = None


class TraceContextStack:
    """Tracks the active trace context: set by the plugin in the runner thread, and inherited in any other thread."""

    def __init__(self) -> None:
        self.total_duration = 0.0
        """The sum of the durations of all trace contexts."""
        self.started_test_count = 0
        """Identifies the running test. A wait or timer that ends in a later test, as in an idle worker, is ignored."""
        self._runner_thread_id = OriginalFunctions.get_thread_id()
        self.runner_context: TraceContext | None = None
        self.fixture_durations = defaultdict[FixtureDefinition, float](float)
        self._last_switch_time = self._last_switch_cpu_time = 0.0
        self._thread_state = _ThreadState()
        self.next_sequence_number = itertools.count(1).__next__
        self._queue_tags = WeakKeyDictionary[object, dict[int, list[tuple[int, ThreadContext]]]]()
        """By queue and by the `id` of an item: the sequence number and the sender's context of each `put`."""
        self._condition_users = WeakKeyDictionary[object, _ConditionUsers]()
        self._inherited_context = ContextVar[ThreadContext | None]("suitelens thread context", default=None)
        """Set in other threads, so that their asyncio tasks and callbacks inherit it."""
        self._task_works = WeakKeyDictionary[object, _Work]()
        self._asyncio: Any = None
        """The native module, once a task has been created. Tests do not mock it."""

    def get_thread_context(self) -> ThreadContext:
        if self._asyncio and (context := self._get_task_work()[1].context):
            return context
        if OriginalFunctions.get_thread_id() == self._runner_thread_id:
            return UNTRACED if self.runner_context is None else ThreadContext(self.runner_context)
        work, notification = self._thread_state.work, self._thread_state.notification
        context = self._get_own_context()
        if notification and notification.test_number == self.started_test_count:
            notifier, sequence_number, *_ = notification.work
            if (
                notifier
                and sequence_number > work.sequence_number
                and notifier.trace_context is not context.trace_context
            ):
                return notifier
        return context

    def is_runner_thread(self) -> bool:
        return OriginalFunctions.get_thread_id() == self._runner_thread_id

    def start_test(self) -> None:
        self.started_test_count += 1
        self._runner_thread_id = OriginalFunctions.get_thread_id()  # It may differ from the one that configured pytest.

    def switch_context(self, context: TraceContext | None) -> TraceContext | None:
        """Activate `context` in the runner thread. Add the elapsed time to the previous context, and return that."""
        previous_context, now = self.runner_context, OriginalFunctions.perf_counter()
        cpu_time = OriginalFunctions.process_time()
        if previous_context is not None:
            previous_context.duration += now - self._last_switch_time
            previous_context.cpu_duration += cpu_time - self._last_switch_cpu_time
            self.total_duration += now - self._last_switch_time
            if previous_context.definition:
                self.fixture_durations[previous_context.definition] += now - self._last_switch_time
        self.runner_context, self._last_switch_time, self._last_switch_cpu_time = context, now, cpu_time
        return previous_context

    def get_exclusive_duration(self, context: TraceContext) -> float:
        """Return the time so far of `context`, the runner thread's, without its imports and its finished fills."""
        elapsed = OriginalFunctions.perf_counter() - self._last_switch_time
        return context.duration + elapsed - context.import_duration - context.fill_duration

    def enter_thread_context(
        self, context: ThreadContext, sequence_number: int, *, include_tasks: bool
    ) -> Callable[[], None]:
        """Activate `context` in this thread, and return a function that restores the previous one.

        With `include_tasks`, asyncio tasks that the thread creates in the meantime inherit `context`.
        """
        if OriginalFunctions.get_thread_id() == self._runner_thread_id:
            return lambda: None  # A green thread, or a callback of the runner thread's own event loop.
        state = self._thread_state
        previous_work, state.work = state.work, _Work(context, sequence_number)
        token = self._inherited_context.set(context) if include_tasks else None

        def restore_context() -> None:
            state.work = previous_work
            if token:
                self._inherited_context.reset(token)

        return restore_context

    def add_task(self, task: object, creator: ThreadContext) -> None:
        """Register an asyncio task. In the runner thread, it works for the running test until it shows otherwise."""
        self._asyncio = sys.modules.get("_asyncio")
        parent_context = self._get_task_work()[1].context
        # A plugin's task may run any test or fixture.
        if parent_context or (creator.origin and creator.origin.location):
            self._task_works[task] = _Work(parent_context, self.next_sequence_number(), None, creator)

    def enter_creator_context(self) -> None:
        """Attribute a task that sets a timer for itself, as a periodic one does, to its creator from now on."""
        task, work = self._get_task_work()
        if not work.context and self._is_background_task(work) and self.is_runner_thread():
            self._task_works[task] = work._replace(context=work.creator)

    def start_loading(self) -> Callable[[object], None] | None:
        """Count the time until the returned function is called as import time of the active context."""
        if (context := self.runner_context) is None or not self.is_runner_thread():
            return None
        offset = context.import_duration - OriginalFunctions.perf_counter()
        cpu_offset = context.import_cpu_duration - OriginalFunctions.process_time()

        def finish_loading(_: object) -> None:  # Assignment discards the time that nested imports have added.
            context.import_duration = offset + OriginalFunctions.perf_counter()
            context.import_cpu_duration = cpu_offset + OriginalFunctions.process_time()

        return finish_loading

    def tag_queue_item(self, queue: object, item: object, context: ThreadContext) -> None:
        tags = self._queue_tags.setdefault(queue, {}).setdefault(id(item), [])
        tags.append((self.next_sequence_number(), ThreadContext(context.trace_context, context.origin, False)))

    def enter_queue_context(self, queue: object, item: object) -> None:
        """Activate the context in which `item` was put into `queue`, in the current task or thread.

        An item that is older than the current work is not work, but data or a pooled resource.
        """
        tags_by_item = self._queue_tags.get(queue, {})
        if not (tags := tags_by_item.get(id(item))):
            return
        sequence_number, context = tags.pop(0)
        if not tags:
            tags_by_item.pop(id(item), None)
        task, work = self._get_work()
        if self.is_runner_thread() and not self._is_background_task(work):
            return
        current_context = work.context or work.creator or UNTRACED
        if sequence_number > work.sequence_number and context.trace_context is not current_context.trace_context:
            self._set_work(task, _Work(context, sequence_number, work.queue_entry or (id(queue), work), work.creator))

    def leave_queue_context(self, queue: object) -> None:
        task, work = self._get_work()
        if work.queue_entry and work.queue_entry[0] == id(queue):
            self._set_work(task, work.queue_entry[1])

    def add_waiter(self, condition: object) -> None:
        """Register the current thread as a waiter of `condition`, and end the work that `condition` last announced."""
        notification = self._thread_state.notification = self._thread_state.notification or _Notification()
        if (own_context := self._get_own_context().trace_context) or is_inside_loop(find_calling_frame()):
            self._condition_users.setdefault(condition, _ConditionUsers()).waiters[notification] = own_context
        if self.is_notified_by(condition):
            notification.test_number = notification.condition_id = -1

    def is_notified_by(self, condition: object) -> bool:
        notification = self._thread_state.notification
        return notification is not None and notification.condition_id == id(condition)

    def notify_workers(self, condition: object, capture_context: Callable[[], ThreadContext]) -> None:
        """Activate the current context in the workers of `condition`, until they wait again or the test ends.

        A waiter is a worker if its creator has notified `condition` too, or if it has none and waits in a loop. Any
        other is merely released, and keeps its context. A worker that is busy now will find the work without waiting.
        """
        users = self._condition_users.setdefault(condition, _ConditionUsers())
        users.notifiers.add(self.runner_context)
        workers = [entry for entry, owner in list(users.waiters.items()) if not owner or owner in users.notifiers]
        if workers and (context := capture_context()).origin and context.origin.location:
            work = _Work(ThreadContext(context.trace_context, context.origin, False), self.next_sequence_number())
            for entry in workers:
                entry.work, entry.test_number, entry.condition_id = work, self.started_test_count, id(condition)

    def _get_own_context(self) -> ThreadContext:
        work = self._thread_state.work
        return (None if work.queue_entry else self._inherited_context.get()) or work.context or UNTRACED

    def _is_background_task(self, work: _Work) -> bool:
        return work.creator is not None and work.creator.trace_context is not self.runner_context

    def _get_task_work(self) -> tuple[object, _Work]:
        """Return the current asyncio task, or None, and its work."""
        task = self._asyncio.current_task() if self._asyncio and self._asyncio._get_running_loop() else None
        return task, NO_WORK if task is None else self._task_works.get(task, NO_WORK)

    def _get_work(self) -> tuple[object, _Work]:
        task, work = self._get_task_work()
        return task, self._thread_state.work if task is None else work

    def _set_work(self, task: object, work: _Work) -> None:
        if task is None:
            self._thread_state.work = work
        else:
            self._task_works[task] = work
