"""The kinds of interceptor in the adapter tables. Each wraps a function to record its calls."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from inspect import iscoroutinefunction, markcoroutinefunction
from typing import Any

from suitelens.observe.call_stack import find_calling_frame
from suitelens.observe.detectors import Access, Detector, describe_delay, select_argument
from suitelens.observe.patching import AnyCallable, CallableProxy, hide_frame
from suitelens.observe.recorder import AccessRecorder
from suitelens.observe.trace_context import RecordedAccess
from suitelens.originals import OriginalFunctions
from suitelens.sizes import ResourceType

__tracebackhide__ = True

type ExitCallback = Callable[[Any], object]
"""Receives the return value or the exception of an intercepted call."""

MIN_ELAPSED_RATIO = 0.5
"""The fraction of a delay that must elapse on the real clock. Under a mocked or virtual clock, almost none does."""


class Interceptor:
    awaits_result = False
    """Whether the exit callback of a coroutine function must wait for the coroutine."""

    def enter_call(self, recorder: AccessRecorder, args: list[Any], kwargs: dict[str, Any]) -> ExitCallback | None:
        """Run before the original function, so that a guard can block it. May modify `args` and `kwargs`."""
        raise NotImplementedError

    def create_wrapper(self, original: AnyCallable, recorder: AccessRecorder) -> AnyCallable:
        enter_call = self.enter_call

        @hide_frame
        def call_original(*args: object, **kwargs: object) -> object:
            if (exit_call := enter_call(recorder, arguments := [*args], kwargs)) is None:
                return original(*arguments, **kwargs)
            try:
                result = original(*arguments, **kwargs)
            except BaseException as error:
                exit_call(error)
                raise
            exit_call(result)
            return result

        async def await_result(coroutine: Any, args: list[Any], kwargs: dict[str, Any]) -> object:
            exit_call, result = enter_call(recorder, args, kwargs), None
            try:
                return (result := await coroutine)
            finally:
                if exit_call:
                    exit_call(result)

        @hide_frame
        def create_coroutine(*args: object, **kwargs: object) -> object:
            return await_result(original(*args, **kwargs), [*args], kwargs)

        if iscoroutinefunction(original):
            return markcoroutinefunction(create_coroutine if self.awaits_result else call_original)
        return call_original


@dataclass
class CallInterceptor(Interceptor):
    """The call is the access."""

    detector: Detector

    def enter_call(self, recorder: AccessRecorder, args: list[Any], kwargs: dict[str, Any]) -> ExitCallback | None:
        recorder.record_call(self.detector, args, kwargs)
        return None


class OpaqueCallInterceptor(CallInterceptor):
    """Accesses made inside the call are ignored."""

    awaits_result = True

    def enter_call(self, recorder: AccessRecorder, args: list[Any], kwargs: dict[str, Any]) -> ExitCallback:
        recorder.record_call(self.detector, args, kwargs)
        token = recorder.is_suspended.set(True)
        return lambda _: recorder.is_suspended.reset(token)


@dataclass
class MetadataInterceptor(Interceptor):
    """The call is not an access, but has data that a later access needs. It is intercepted outside tests too."""

    store_metadata: Callable[..., None]

    def enter_call(self, recorder: AccessRecorder, args: list[Any], kwargs: dict[str, Any]) -> None:
        with suppress(Exception):  # Invalid arguments are for the original function to reject.
            self.store_metadata(*args, **kwargs)


@dataclass
class ResultInterceptor(Interceptor):
    """Like `MetadataInterceptor`, for data in the return value."""

    store_result: ExitCallback

    def enter_call(self, recorder: AccessRecorder, args: list[Any], kwargs: dict[str, Any]) -> ExitCallback:
        return lambda outcome: isinstance(outcome, BaseException) or self.store_result(outcome)


@dataclass
class SignalInterceptor(Interceptor):
    """The call changes how signals are handled. `notify_timer` is the method of `CpuTimer` that reacts to it."""

    notify_timer: Callable[..., None]

    def enter_call(self, recorder: AccessRecorder, args: list[Any], kwargs: dict[str, Any]) -> None:
        with suppress(Exception):  # Invalid arguments are for the original function to reject.
            self.notify_timer(recorder.cpu_timer, *args, **kwargs)


class LoadInterceptor(Interceptor):
    """The call loads a template or a translation. As with an import, its time does not belong to the test."""

    def enter_call(self, recorder: AccessRecorder, args: list[Any], kwargs: dict[str, Any]) -> ExitCallback | None:
        return recorder.contexts.start_loading()


@dataclass
class TimeoutInterceptor(Interceptor):
    """The call blocks with a timeout, and counts as a sleep if the timeout expires."""

    awaits_result = True
    timeout_index: int
    timeout_keyword: str = "timeout"
    has_expired: Callable[..., bool] = lambda outcome, *_: not outcome
    """Receives the return value or exception of the call, followed by its positional arguments."""
    seconds_per_unit: float = 1

    def enter_call(self, recorder: AccessRecorder, args: list[Any], kwargs: dict[str, Any]) -> ExitCallback | None:
        timeout = args[self.timeout_index] if self.timeout_index < len(args) else kwargs.get(self.timeout_keyword)
        if not (isinstance(timeout, int | float) and timeout > 0):
            return None
        timeout *= self.seconds_per_unit
        has_elapsed = _start_timer(recorder, timeout)

        def detect_expiry(outcome: object) -> Access | None:
            return describe_delay("wait for", timeout) if has_elapsed() and self.has_expired(outcome, *args) else None

        return lambda outcome: recorder.record_call(detect_expiry, [outcome], {}, can_block=False)


@dataclass
class TimerInterceptor(Interceptor):
    """The call, `loop.method(time, callback, ...)`, schedules a callback. It counts as a sleep if the callback runs."""

    get_delay: Callable[[Any, float], float] = lambda _loop, seconds: seconds

    def enter_call(self, recorder: AccessRecorder, args: list[Any], kwargs: dict[str, Any]) -> None:
        if len(args) < 3 or type(callback := args[2]) is CallableProxy or not _is_synchronous_callable(callback):
            return
        recorder.contexts.enter_creator_context()
        context, origin, *_ = thread_context = recorder.capture_thread_context()
        if not (context and origin and origin.apply_policies(ResourceType.SLEEP) and isinstance(args[1], int | float)):
            return
        if access := describe_delay("sleep for", delay := self.get_delay(args[0], args[1])):
            has_elapsed = _start_timer(recorder, delay)
            caller_samples = recorder.add_caller_samples(thread_context).caller_samples

            @hide_frame
            def run_callback(*args: object, **kwargs: object) -> object:
                if has_elapsed():
                    recorder.record_access(context, RecordedAccess(*access[:3], origin.location), caller_samples)
                return callback(*args, **kwargs)

            args[2] = CallableProxy(callback, run_callback)


@dataclass
class ContextPropagator(Interceptor):
    """The call passes a function to another thread, which must run it in the caller's trace context."""

    function_index: int
    function_keyword: str = ""
    starts_thread: bool = False
    is_local: Callable[..., bool] = lambda *_: True
    """Receives the positional arguments. A function that is sent to another interpreter cannot be proxied."""

    def enter_call(self, recorder: AccessRecorder, args: list[Any], kwargs: dict[str, Any]) -> None:
        function = select_argument(self.function_index, self.function_keyword)(*args, **kwargs)
        if not (_is_synchronous_callable(function) and self.is_local(*args)):
            return
        contexts, context = recorder.contexts, recorder.add_caller_samples(recorder.capture_thread_context())
        sequence_number = contexts.next_sequence_number()

        @hide_frame
        def run_in_context(*args: object, **kwargs: object) -> object:
            restore_context = contexts.enter_thread_context(
                context, sequence_number, include_tasks=not self.starts_thread
            )
            try:
                return function(*args, **kwargs)
            finally:
                restore_context()

        if self.function_index < len(args):
            args[self.function_index] = CallableProxy(function, run_in_context)
        else:
            kwargs[self.function_keyword] = CallableProxy(function, run_in_context)


class TaskInterceptor(Interceptor):
    """The call creates an asyncio task, which may outlive the test or fixture."""

    def enter_call(self, recorder: AccessRecorder, args: list[Any], kwargs: dict[str, Any]) -> ExitCallback | None:
        def add_task(outcome: object) -> None:
            with suppress(TypeError):  # The outcome is an exception, or a task that has no weak references.
                recorder.contexts.add_task(outcome, recorder.capture_thread_context())

        return add_task


class QueuePutInterceptor(Interceptor):
    """The call, `queue.put(item)`, may pass work to a thread or task that another test or an import started."""

    def enter_call(self, recorder: AccessRecorder, args: list[Any], kwargs: dict[str, Any]) -> None:
        with suppress(Exception):  # Invalid arguments, or a queue that is not hashable.
            item = args[1] if len(args) > 1 else kwargs["item"]
            recorder.contexts.tag_queue_item(args[0], item, recorder.capture_thread_context())


class QueueGetInterceptor(TimeoutInterceptor):
    """The caller of `queue.get()` works in the trace context of the item's sender, until its next call."""

    awaits_result = False

    def enter_call(self, recorder: AccessRecorder, args: list[Any], kwargs: dict[str, Any]) -> ExitCallback | None:
        if not args:
            return None
        recorder.contexts.leave_queue_context(args[0])
        record_expiry = super().enter_call(recorder, args, kwargs)

        def exit_call(outcome: object) -> None:
            if record_expiry:
                record_expiry(outcome)
            with suppress(TypeError):  # The queue is not hashable.
                recorder.contexts.enter_queue_context(args[0], outcome)

        return exit_call


class NotifyInterceptor(Interceptor):
    """The call, `condition.notify()`, may announce work to a thread that another test or an import started."""

    def enter_call(self, recorder: AccessRecorder, args: list[Any], kwargs: dict[str, Any]) -> None:
        with suppress(Exception):  # Invalid arguments, or a condition that is not hashable.
            if recorder.contexts.is_runner_thread():
                recorder.contexts.notify_workers(args[0], recorder.capture_thread_context)


class ConditionWaitInterceptor(TimeoutInterceptor):
    """A thread that calls `condition.wait()` is idle, until a notification gives it the context of the notifier."""

    def enter_call(self, recorder: AccessRecorder, args: list[Any], kwargs: dict[str, Any]) -> ExitCallback | None:
        record_expiry, contexts = super().enter_call(recorder, args, kwargs), recorder.contexts
        # A queue tags each of its items instead.
        if not args or contexts.is_runner_thread() or find_calling_frame().f_globals.get("__name__") == "queue":
            return record_expiry
        try:
            contexts.add_waiter(args[0])
        except TypeError:  # The condition is not hashable.
            return record_expiry

        def exit_call(outcome: object) -> None:
            # A wait expires despite a notification if that came late, or woke another thread.
            if record_expiry and not contexts.is_notified_by(args[0]):
                record_expiry(outcome)

        return exit_call


def _start_timer(recorder: AccessRecorder, seconds: float) -> Callable[[], bool]:
    """Return a function that returns whether a delay of `seconds` has really elapsed, within the current test."""
    deadline = OriginalFunctions.perf_counter() + seconds * MIN_ELAPSED_RATIO
    test_number = recorder.contexts.started_test_count
    return lambda: test_number == recorder.contexts.started_test_count and OriginalFunctions.perf_counter() >= deadline


def _is_synchronous_callable(value: object) -> bool:
    """Return whether `value` can be proxied. Any other value is passed unchanged, for the library to reject."""
    return callable(value) and not iscoroutinefunction(value)
