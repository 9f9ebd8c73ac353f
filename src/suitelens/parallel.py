"""Parallel `map` on forked workers, and garbage collector tuning for CPU-bound commands."""

import gc
import os
import sys
import time
lazy import pickle
lazy import signal
lazy from collections.abc import Callable, Iterator, Mapping, Sequence
lazy from typing import NoReturn

SERIAL_TRIAL_SECONDS = 0.01
MIN_SECONDS_PER_WORKER = 0.03
MAX_WORKERS = 8
MAX_BATCHES = 256  # A batch index is sent through a pipe as one byte.


def map_in_parallel[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `[function(item) for item in items]`, starting serially to estimate whether workers are worthwhile.

    The results must be picklable, and side effects of `function` are lost if it runs in a worker.
    """
    results: list[R] = []
    start_time = time.perf_counter()
    for index, item in enumerate(items):
        elapsed_seconds = time.perf_counter() - start_time
        if elapsed_seconds > SERIAL_TRIAL_SECONDS:
            remaining_count = len(items) - index
            process_count = _choose_process_count(remaining_count, elapsed_seconds / max(index, 1) * remaining_count)
            if process_count > 1:
                return results + _map_in_workers(function, items[index:], process_count)
        results.append(function(item))
    return results


def map_longest_first[T, R](function: Callable[[T], R], estimated_seconds: Mapping[T, float]) -> dict[T, R]:
    """Apply `function` to each key of `estimated_seconds`, longest first, so that the workers finish together."""
    items = sorted(estimated_seconds, key=estimated_seconds.__getitem__, reverse=True)
    process_count = _choose_process_count(len(items), sum(estimated_seconds.values()))
    results = _map_in_workers(function, items, process_count) if process_count > 1 else map(function, items)
    return dict(zip(items, results, strict=True))


def raise_gc_threshold() -> None:
    """Make garbage collection rare in this process. Most objects that an analysis allocates live until it exits."""
    gc.set_threshold(2_000_000, 30, 100)


def _choose_process_count(item_count: int, total_seconds: float) -> int:
    cpu_count = os.process_cpu_count() or 1
    process_count = min(cpu_count, MAX_WORKERS, item_count, int(total_seconds / MIN_SECONDS_PER_WORKER))
    return process_count if process_count > 1 and _can_fork() else 1


def _can_fork() -> bool:
    """Return whether forking is available and safe. It is unsafe on macOS and in a process with several threads."""
    threading = sys.modules.get("threading")
    return hasattr(os, "fork") and sys.platform != "darwin" and not (threading and threading.active_count() > 1)


def _map_in_workers[T, R](function: Callable[[T], R], items: Sequence[T], process_count: int) -> list[R]:
    """Split `items` into batches, which this process and `process_count - 1` workers take from a shared pipe."""
    batch_size = -(-len(items) // MAX_BATCHES)
    batches = [items[start : start + batch_size] for start in range(0, len(items), batch_size)]
    queue_read_fd, queue_write_fd = os.pipe()
    os.write(queue_write_fd, bytes(range(len(batches))))
    os.close(queue_write_fd)
    serialize = pickle.dumps  # Resolve the lazy import once, before forking.

    def process_batches() -> Iterator[tuple[int, list[R]]]:
        while index_byte := os.read(queue_read_fd, 1):
            yield index_byte[0], [function(item) for item in batches[index_byte[0]]]

    result_fd_by_pid: dict[int, int] = {}
    try:
        for _ in range(process_count - 1):
            read_fd, write_fd = os.pipe()
            try:
                pid = os.fork()
            except OSError:
                os.close(read_fd)
                os.close(write_fd)
                break
            if pid == 0:
                os.close(read_fd)
                _run_worker(write_fd, lambda: serialize(dict(process_batches())))
            os.close(write_fd)
            result_fd_by_pid[pid] = read_fd
        results_by_batch = dict(process_batches())
        for read_fd in result_fd_by_pid.values():
            with open(read_fd, "rb", closefd=False) as stream:
                try:
                    results_by_batch.update(pickle.load(stream))
                except EOFError, pickle.UnpicklingError:
                    continue  # The worker failed. Its batches are retried below, where an exception reaches the caller.
    finally:
        os.close(queue_read_fd)
        for pid, read_fd in result_fd_by_pid.items():
            os.close(read_fd)
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    return [
        result for index, batch in enumerate(batches) for result in results_by_batch.get(index) or map(function, batch)
    ]


def _run_worker(result_fd: int, compute_result: Callable[[], bytes]) -> NoReturn:
    try:
        gc.freeze()  # Garbage collection would write to, and therefore copy, every page shared with the parent.
        with open(result_fd, "wb") as stream:
            stream.write(compute_result())
    finally:
        os._exit(0)
