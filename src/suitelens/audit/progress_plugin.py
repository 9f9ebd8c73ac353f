"""The plugin that `audit` loads into pytest. It appends each progress event to a file as one line of JSON."""

import contextlib
import os
from collections.abc import Sequence
from json import dumps
from os import write  # Bound at import time, because a test may patch os.write.
from typing import Any

import pytest

from suitelens.plugin.recorded_ids import RecordedIdPlugin, get_recorded_id_plugin

IS_LOCAL_KEY = "suitelens_is_local"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--suitelens-events", metavar="FILE", help="used by `suitelens audit` to track progress")


def pytest_configure(config: pytest.Config) -> None:
    worker_input = getattr(config, "workerinput", None)
    if worker_input is not None and not worker_input.get(IS_LOCAL_KEY):
        return  # Even if this worker can open the file, its process ID belongs to another machine or container.
    with contextlib.suppress(OSError):
        descriptor = os.open(config.getoption("suitelens_events"), os.O_WRONLY | os.O_APPEND)
        config.pluginmanager.register(SamplingPlugin(descriptor, get_recorded_id_plugin(config)))
        if worker_input is None:  # xdist forwards the workers' reports to the controller.
            config.pluginmanager.register(ProgressPlugin(descriptor))


class EventWriter:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def _write_event(self, *event: object) -> None:
        with contextlib.suppress(OSError):  # The disk may be full, or a test may have closed the descriptor.
            write(self._descriptor, dumps(event).encode() + b"\n")


class SamplingPlugin(EventWriter):
    """Tells the sampler which processes run tests, and which test each one is running."""

    _pid = os.getpid()

    def __init__(self, descriptor: int, recorded_ids: RecordedIdPlugin) -> None:
        super().__init__(descriptor)
        self._recorded_ids = recorded_ids

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        if not session.config.pluginmanager.has_plugin("dsession"):  # xdist's controller runs no tests.
            self._write_event("attach", self._pid)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._write_event("running", self._pid, self._recorded_ids.get_recorded_nodeid(nodeid))

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        self._write_event("detach", self._pid)


class ProgressPlugin(EventWriter):
    _continued_after_errors = False

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._write_event("collected", len(session.items))
        # Measure the other modules despite a collection error. pytest_sessionfinish restores the exit code.
        if session.testsfailed and not session.config.option.continue_on_collection_errors:
            session.config.option.continue_on_collection_errors = self._continued_after_errors = True

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[IS_LOCAL_KEY] = bool(node.gateway.spec.popen and not node.gateway.spec.via)
        self._write_event("worker")

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._write_event("collected", len(ids))

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._write_event("started", nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._write_event("failed", report.nodeid)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._write_event("interrupted", str(excinfo.value))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._continued_after_errors and session.exitstatus == pytest.ExitCode.TESTS_FAILED:
            session.exitstatus = pytest.ExitCode.INTERRUPTED
