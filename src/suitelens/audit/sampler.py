"""Sample the call stacks of pytest's processes from outside, with the unwinder of `profiling.sampling`.

The sampled process runs no extra code, so no test can notice. Where the system denies access, as macOS does by
default, there are no samples, and the report uses the plugin's measurements alone.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any
lazy import _remote_debugging

from suitelens.nodeids import get_local_id, split_names
from suitelens.observe.path_kinds import STANDARD_LIBRARY_PREFIX, PathClassifier
from suitelens.pytest_process import FIXTURE_CALLERS, RUNNER_PACKAGES
from suitelens.results.document import Hotspot

MAX_HOTSPOTS = 100
MIN_RUNNER_SECONDS = 1.0
"""A faster function of pytest itself is omitted: it would lead the causes of every small suite."""
PYTEST_PATH = "site-packages/_pytest/"
EVENT_LOOP_PATHS = frozenset({"asyncio/base_events.py", "asyncio/runners.py"})
MIN_CALLEE_SHARE = 0.6
MIN_FIXTURE_SHARE = 0.8


class CodeKind(Enum):
    PROJECT = auto()
    INSTALLED = auto()
    STANDARD_LIBRARY = auto()
    RUNNER = auto()
    IMPORT_SYSTEM = auto()


ATTRIBUTION_ORDER = (CodeKind.PROJECT, CodeKind.INSTALLED, CodeKind.RUNNER)


@dataclass
class _FunctionSamples:
    """The seconds of one function, by each property of its samples."""

    lines: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    callees: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    fixtures: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    nodeids: dict[str, None] = field(default_factory=dict)


class StackSampler:
    def __init__(self, rootdir: str) -> None:
        self._classifier = PathClassifier(rootdir)
        self._unwinders: dict[int, Any] = {}
        self._last_sample_times: dict[int, float] = {}
        self._files: dict[str, tuple[CodeKind, str]] = {}
        self._samples = defaultdict[tuple[str, str], _FunctionSamples](_FunctionSamples)
        self._is_complete = True
        self.worker_count = 0
        """The number of xdist workers that were started, including those on other machines."""

    def attach_process(self, pid: int) -> None:
        try:
            self._unwinders[pid] = _remote_debugging.RemoteUnwinder(pid, cache_frames=True)
        except ImportError, OSError, RuntimeError:
            self._is_complete = False
        self._last_sample_times[pid] = time.perf_counter()

    def detach_process(self, pid: int) -> None:
        self._unwinders.pop(pid, None)

    def sample_processes(self, nodeids_by_pid: dict[int, str]) -> None:
        for pid, unwinder in self._unwinders.items():
            try:
                frames = self._read_stack(unwinder, nodeids_by_pid.get(pid))
            except OSError, RuntimeError, ValueError, IndexError, MemoryError:
                continue  # The stack changed while it was read. The next sample gets this one's time.
            previous_time, self._last_sample_times[pid] = self._last_sample_times[pid], time.perf_counter()
            self._add_sample(frames, self._last_sample_times[pid] - previous_time, nodeids_by_pid.get(pid))

    def build_hotspots(self) -> list[Hotspot] | None:
        """Return the slowest functions, or None unless every process could be sampled."""
        if not self._is_complete or len(self._last_sample_times) < max(self.worker_count, 1):
            return None
        hotspots = []
        runner_paths = {path for kind, path in self._files.values() if kind is CodeKind.RUNNER}
        for (path, function), samples in self._samples.items():
            hotspot = Hotspot(path, function, {line: round(seconds, 4) for line, seconds in samples.lines.items()})
            hotspot.callee = _find_dominant_name(samples.callees, MIN_CALLEE_SHARE * hotspot.duration)
            hotspot.fixture = _find_dominant_name(samples.fixtures, MIN_FIXTURE_SHARE * hotspot.duration)
            hotspot.tests = list(samples.nodeids)
            if path not in runner_paths or hotspot.duration >= MIN_RUNNER_SECONDS:
                hotspots.append(hotspot)
        return sorted(hotspots, key=lambda hotspot: -hotspot.duration)[:MAX_HOTSPOTS]

    def _read_stack(self, unwinder: Any, nodeid: str | None) -> Sequence[Any]:
        """Return the main thread's frames, innermost first.

        A suspended coroutine is on no stack. While an event loop runs no project code, the frames of the task that the
        test awaits therefore replace those inside the loop.
        """
        thread = unwinder.get_stack_trace()[0].threads[0]
        frames: Sequence[Any] = thread.frame_info
        for index, frame in enumerate(frames):
            kind, path = self._get_file(frame)
            if kind is CodeKind.PROJECT:
                break
            if nodeid and path in EVENT_LOOP_PATHS:
                task_frames = self._read_task_stack(unwinder, thread.thread_id, split_names(get_local_id(nodeid))[-1])
                return [*task_frames, *frames[index:]] if task_frames else frames
        return frames

    def _read_task_stack(self, unwinder: Any, thread_id: int, test_name: str) -> Sequence[Any]:
        """Return the frames of the task that runs the test function, or else of the only task with project code."""
        try:
            tasks = [*thread.awaited_by for thread in unwinder.get_all_awaited_by() if thread.thread_id == thread_id]
        except RuntimeError:  # The interpreter was built without asyncio's debug offsets, or a task just ended.
            return ()
        stacks = [
            stack
            for stack in _iter_task_stacks(tasks)
            if any(self._get_file(frame)[0] is CodeKind.PROJECT for frame in stack)
        ]
        test_stacks = (
            stack for stack in stacks if any(frame.funcname.rpartition(".")[2] == test_name for frame in stack)
        )
        return next(test_stacks, stacks[0] if len(stacks) == 1 else ())

    def _add_sample(self, frames: Sequence[Any], seconds: float, nodeid: str | None) -> None:
        """Attribute `seconds` to the innermost project frame of `frames`, or else of a library, or else of pytest."""
        files = list(map(self._get_file, frames))
        kinds = [kind for kind, _ in files]
        start_index = 0
        if CodeKind.IMPORT_SYSTEM in kinds:
            if not nodeid:
                return  # The plugin times the imports of collection.
            # In a test, the cause is the line that imports or reloads, however many modules that executes.
            start_index = len(kinds) - kinds[::-1].index(CodeKind.IMPORT_SYSTEM)
        index = next(
            (kinds.index(kind, start_index) for kind in ATTRIBUTION_ORDER if kind in kinds[start_index:]), None
        )
        if index is None or (kinds[index] is CodeKind.RUNNER and not files[index][1].startswith(PYTEST_PATH)):
            return  # An idle xdist worker, or the observer, whose system calls attract samples on a busy machine.
        samples = self._samples[files[index][1], frames[index].funcname.replace("<locals>.", "")]
        samples.lines[max(getattr(frames[index].location, "lineno", 1), 1)] += seconds
        inner_frames = zip(frames[start_index:index], files[start_index:], strict=False)
        callees = (
            f"`{frame.funcname}` ({path})" for frame, (kind, path) in inner_frames if kind is not CodeKind.RUNNER
        )
        for callee in dict.fromkeys(callees):
            samples.callees[callee] += seconds
        fixture_name = None
        for frame, kind in zip(frames, kinds, strict=True):
            if kind is not CodeKind.RUNNER:
                fixture_name = frame.funcname
            elif frame.funcname in FIXTURE_CALLERS and fixture_name:
                samples.fixtures[fixture_name.rpartition(".")[2]] += seconds
                break
        if nodeid:
            samples.nodeids[nodeid] = None

    def _get_file(self, frame: Any) -> tuple[CodeKind, str]:
        return self._files.get(frame.filename) or self._classify_file(frame.filename)

    def _classify_file(self, path: str) -> tuple[CodeKind, str]:
        display_path = self._classifier.format_code_path(path)
        if path.startswith("<frozen importlib"):
            kind = CodeKind.IMPORT_SYSTEM
        elif not path.endswith(".py"):  # Generated code, or the interpreter's frame around `__init__`.
            kind, display_path = CodeKind.STANDARD_LIBRARY, path
        elif self._classifier.is_project_file(path):
            kind = CodeKind.PROJECT
        elif not RUNNER_PACKAGES.isdisjoint(path.split(os.sep)[-4:-1]):
            kind = CodeKind.RUNNER
        elif display_path.startswith("site-packages/"):
            kind = CodeKind.INSTALLED
        else:
            kind, display_path = CodeKind.STANDARD_LIBRARY, path.removeprefix(STANDARD_LIBRARY_PREFIX)
        self._files[path] = kind, display_path
        return kind, display_path


def _iter_task_stacks(tasks: Sequence[Any]) -> Iterator[list[Any]]:
    """Yield the frames of each task that no other awaits. Where a task awaits exactly one other, include its frames."""
    children_by_task_id = defaultdict(list)
    for task in tasks:
        for parent in task.awaited_by:
            children_by_task_id[parent.task_name].append(task)  # In this list, `task_name` holds the task's ID.
    for root in (task for task in tasks if not task.awaited_by):
        chain = [root]
        while len(children := children_by_task_id.pop(chain[-1].task_id, ())) == 1:
            chain += children
        yield [*coroutine.call_stack for task in reversed(chain) for coroutine in task.coroutine_stack]


def _find_dominant_name(seconds_by_name: dict[str, float], minimum_seconds: float) -> str | None:
    """Of the names with at least `minimum_seconds`, return the one with the fewest: of callees, the innermost."""
    names = (name for name, seconds in seconds_by_name.items() if seconds >= minimum_seconds)
    return min(names, key=seconds_by_name.__getitem__, default=None)
