"""A timer that periodically interrupts the main thread while the process computes. It starts no thread."""

import _signal  # type: ignore[import-not-found]
import os
import sys
from collections.abc import Callable

from suitelens.observe.patching import hide_frame
from suitelens.originals import OriginalFunctions

TICK_SECONDS = 0.05
"""The CPU time between two ticks. A test that computes for less is never interrupted."""
TICK_EVENT = "suitelens.tick"
"""The audit event of a tick. Audit hooks are invisible to tracers and profilers, unlike signal handlers."""


class CpuTimer:
    """Uses `SIGVTALRM`, and stops as soon as the observed code needs that signal or could notice it."""

    def __init__(self) -> None:
        self._set_timer: Callable[..., object] | None = None
        self._get_times = os.times
        self._has_wakeup_fd = False
        self._last_tick_time = self._last_tick_cpu_time = 0.0

    def install_handler(self) -> None:
        """Do nothing on Windows, outside the main thread, or if the signal already has a handler."""
        raise_audit_event = sys.audit

        @hide_frame
        def handle_signal(*_: object) -> None:
            try:  # noqa: SIM105
                raise_audit_event(TICK_EVENT)
            except RecursionError:
                pass

        try:
            if _signal.getsignal(_signal.SIGVTALRM) == _signal.SIG_DFL:
                _signal.signal(_signal.SIGVTALRM, handle_signal)
                _signal.siginterrupt(_signal.SIGVTALRM, False)
                self._set_timer = _signal.setitimer
        except AttributeError, ValueError:
            return

    def uninstall_handler(self) -> None:
        if self._set_timer:
            self.stop_ticks()
            self._set_timer = None
            _signal.signal(_signal.SIGVTALRM, _signal.SIG_DFL)

    def restart_ticks(self) -> None:
        if self._set_timer and not self._has_wakeup_fd:
            self.measure_delay()
            self._set_timer(_signal.ITIMER_VIRTUAL, TICK_SECONDS, TICK_SECONDS)

    def stop_ticks(self, *_: object) -> None:
        if self._set_timer:
            self._set_timer(_signal.ITIMER_VIRTUAL, 0)

    def measure_delay(self) -> float:
        """Return the seconds for which the current tick was pending: a long native call delays a signal handler."""
        now, cpu_time = OriginalFunctions.perf_counter(), self._get_times().user
        elapsed = min(now - self._last_tick_time, cpu_time - self._last_tick_cpu_time)
        self._last_tick_time, self._last_tick_cpu_time = now, cpu_time
        return max(elapsed - TICK_SECONDS, 0.0)

    def release_signal(self, signalnum: int, handler: object) -> None:
        """Handle a call of `signal.signal`."""
        if signalnum == _signal.SIGVTALRM:
            self.stop_ticks()
            self._set_timer = None

    def track_wakeup_fd(self, fd: int, **_: object) -> None:
        """Handle a call of `signal.set_wakeup_fd`. Ticks would fill the buffer of an event loop that is not running."""
        self._has_wakeup_fd = fd != -1
        self.stop_ticks()
        self.restart_ticks()
