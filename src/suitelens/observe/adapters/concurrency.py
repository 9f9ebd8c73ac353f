"""Adapters for child processes, for work that is passed to other threads, and for sleeps, timers and timeouts."""

from typing import Any

from suitelens.observe.call_stack import find_calling_frame
from suitelens.observe.cpu_timer import CpuTimer
from suitelens.observe.detectors import Access, Detector, describe_delay, detect_every_call
from suitelens.observe.interceptors import (
    ConditionWaitInterceptor,
    ContextPropagator,
    Interceptor,
    NotifyInterceptor,
    QueueGetInterceptor,
    QueuePutInterceptor,
    SignalInterceptor,
    TaskInterceptor,
    TimeoutInterceptor,
    TimerInterceptor,
)
from suitelens.originals import OriginalFunctions
from suitelens.redact import extract_program_name
from suitelens.sizes import ResourceType

POOL_METHODS = "{apply_async,_map_async,imap,imap_unordered}"
"""Every method that submits work to a multiprocessing pool calls one of these."""

SELECTOR_CALLERS = frozenset({"asyncio.base_events", "selectors"})
"""Their waits are counted elsewhere: an event loop's when the timer fires, and a selector's in its `select` method."""

_describe_process_start = detect_every_call(ResourceType.SUBPROCESS, "start a Python process")
_describe_pool_submission = detect_every_call(ResourceType.SUBPROCESS, "submit work to a process pool")


def _describe_command(command: Any, *_: object, **__: object) -> Access:
    program = command[0] if isinstance(command, list | tuple) else command
    return Access(ResourceType.SUBPROCESS, "run", extract_program_name(OriginalFunctions.fsdecode(program)))


def _describe_popen(executable: object, arguments: Any, *_: object) -> Access:
    uses_shell = isinstance(arguments, list) and arguments[1:2] == ["-c"] and executable == "/bin/sh"
    return _describe_command(arguments[2] if uses_shell else executable or arguments)


def _describe_multiprocessing_submission(pool: Any, *_: object, **__: object) -> Access | None:
    # `ThreadPool` is a subclass of `Pool`, and differs in `_wrap_exception`.
    return _describe_pool_submission() if pool._wrap_exception else None


def _has_selector_expired(ready: list[object], _selector: object, *_: object) -> bool:
    return not ready and find_calling_frame().f_globals.get("__name__") not in SELECTOR_CALLERS


def _is_queue_empty(outcome: object, *_: object) -> bool:
    return type(outcome).__name__ == "Empty"


def _runs_in_this_interpreter(executor: object, *_: object) -> bool:
    return all(cls.__name__ != "InterpreterPoolExecutor" for cls in type(executor).__mro__)


def _describe_sleep(seconds: float = 0, *_: object, **__: object) -> Access | None:
    return describe_delay("sleep for", seconds)


AUDIT_EVENTS: dict[str, Detector] = {
    "subprocess.Popen": _describe_popen,
    "os.{system,exec,posix_spawn,startfile}": _describe_command,
    "os.spawn": lambda _mode, path, *_: _describe_command(path),
    "os.{fork,forkpty}": _describe_process_start,
}

ADAPTERS: dict[str, Interceptor | Detector] = {
    # Child processes
    "multiprocessing.process:BaseProcess.start": _describe_process_start,
    "multiprocessing.util:spawnv_passfds": _describe_process_start,
    # Submitting to a pool that an earlier test started raises no audit event.
    "concurrent.futures.process:ProcessPoolExecutor.submit": _describe_pool_submission,
    "joblib.externals.loky.process_executor:ProcessPoolExecutor.submit": _describe_pool_submission,
    f"multiprocessing.pool:Pool.{POOL_METHODS}": _describe_multiprocessing_submission,
    "uvloop:Loop.subprocess_exec": lambda _loop, _factory, program, *_, **__: _describe_command(program),
    "uvloop:Loop.subprocess_shell": lambda _loop, _factory, cmd, **_: _describe_command(cmd),
    # Threads and tasks
    "_thread:start_new_thread": ContextPropagator(0, starts_thread=True),
    "threading:_start_joinable_thread": ContextPropagator(0, starts_thread=True),
    "concurrent.futures.thread:ThreadPoolExecutor.submit": ContextPropagator(1, is_local=_runs_in_this_interpreter),
    "queue:{Queue.put,SimpleQueue.put,SimpleQueue.put_nowait}": QueuePutInterceptor(),
    "queue:{Queue.get,SimpleQueue.get,SimpleQueue.get_nowait}": QueueGetInterceptor(2, has_expired=_is_queue_empty),
    "threading:Condition.notify": NotifyInterceptor(),
    "asyncio.queues:Queue.put_nowait": QueuePutInterceptor(),
    "asyncio.queues:Queue.{get,get_nowait}": QueueGetInterceptor(2),
    "{asyncio.base_events:BaseEvent,uvloop:}Loop.create_task": TaskInterceptor(),
    f"multiprocessing.pool:ThreadPool.{POOL_METHODS}": ContextPropagator(1, "func"),
    "{asyncio.base_events:BaseEvent,uvloop:}Loop.call_soon_threadsafe": ContextPropagator(1, "callback"),
    "anyio.to_thread:run_sync": ContextPropagator(0, "func"),
    "trio._core._thread_cache:ThreadCache.start_thread_soon": ContextPropagator(1, "fn"),
    "gevent.threadpool:ThreadPool.spawn": ContextPropagator(1, "func"),
    "eventlet.tpool:execute": ContextPropagator(0),
    "twisted.python.threadpool:ThreadPool.callInThreadWithCallback": ContextPropagator(2, "func"),
    # Signals
    "signal:signal": SignalInterceptor(CpuTimer.release_signal),
    "signal:set_wakeup_fd": SignalInterceptor(CpuTimer.track_wakeup_fd),
    # Sleeps, timers and timeouts
    "time:sleep": _describe_sleep,
    # Events, queues, semaphores, barriers and futures all wait on a condition.
    "threading:Condition.wait": ConditionWaitInterceptor(1),
    "{_thread:LockType,_thread:RLock,_multiprocessing:SemLock}.acquire": TimeoutInterceptor(2),
    "threading:Thread.join": TimeoutInterceptor(1, has_expired=lambda _, thread, *__: thread.is_alive()),
    "select:select": TimeoutInterceptor(3, has_expired=lambda ready, *_: not any(ready)),
    "selectors:{_PollLike,Epoll,Kqueue}Selector.select": TimeoutInterceptor(1, has_expired=_has_selector_expired),
    "select:poll().poll": TimeoutInterceptor(1, has_expired=_has_selector_expired, seconds_per_unit=0.001),
    "select:epoll.poll": TimeoutInterceptor(1, has_expired=_has_selector_expired),
    "select:kqueue.control": TimeoutInterceptor(3, has_expired=_has_selector_expired),
    "signal:pause": detect_every_call(ResourceType.SLEEP, "wait for", "a signal"),
    "signal:sigtimedwait": TimeoutInterceptor(1),
    "multiprocessing.synchronize:Condition.wait": TimeoutInterceptor(1),
    "{asyncio.base_events:BaseEvent,uvloop:}Loop.call_later": TimerInterceptor(),
    "asyncio.base_events:BaseEventLoop.call_at": TimerInterceptor(lambda loop, when: when - loop.time()),
    "twisted.internet.base:ReactorBase.callLater": TimerInterceptor(),
    "trio._timeouts:sleep": TimeoutInterceptor(0, "seconds"),
    "trio._core._run:TheIOManager.get_events": TimeoutInterceptor(1),
    "gevent.event:Event.wait": TimeoutInterceptor(1),
    "{gevent.hub,eventlet.greenthread}:sleep": _describe_sleep,
}
