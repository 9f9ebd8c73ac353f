"""Record which code a run measured, and how many cases each test had before any were deselected."""

import inspect
import os
import sys
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any

import pytest

from suitelens.errors import SourceError
from suitelens.nodeids import join_nodeid
from suitelens.observe.path_kinds import PathClassifier, PathKind
from suitelens.observe.state_reads import get_namespace
from suitelens.paths import get_relative_path
from suitelens.results.document import Results
from suitelens.source.digests import compute_digests, compute_module_digest
from suitelens.source.file import Source

WORKER_OUTPUT_KEY = "suitelens-provenance"


class ProvenancePlugin:
    """With xdist, each worker collects, and sends its data to the controller when it finishes."""

    def __init__(self, config: pytest.Config, classifier: PathClassifier) -> None:
        self._config = config
        self._classifier = classifier
        self._case_counts: dict[str, int] = {}
        self._modification_times: dict[str, int | None] = {}
        """When each test module, conftest and plugin was last modified before it was collected, by absolute path."""
        self._module_times: dict[str, int | None] = {}
        """The same for every loaded project module."""
        self._has_started_tests = False

    def pytest_plugin_registered(self, plugin: object) -> None:
        if inspect.ismodule(plugin):
            self._add_path(vars(plugin).get("__file__"))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        """As the innermost wrapper, it sees the cases that `--lf` removes too."""
        report = yield
        items = [item for item in report.result if isinstance(item, pytest.Function)]
        for name, count in Counter(item.originalname for item in items if hasattr(item, "callspec")).items():
            self._case_counts[join_nodeid(collector.nodeid, name)] = count
        if items:
            self._add_path(str(collector.path))
        for item in {item.originalname: item for item in items}.values():
            try:
                function = item.obj
                function = inspect.unwrap(function) if hasattr(function, "__wrapped__") else function
                self._add_path(function.__globals__.get("__file__"))
            except Exception:  # The test may be any callable.
                continue
        return report

    def pytest_collection_finish(self) -> None:
        self._add_loaded_modules()
        self._has_started_tests = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._add_loaded_modules()
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput[WORKER_OUTPUT_KEY] = (
                self._case_counts,
                self._modification_times,
                self._module_times,
            )

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        case_counts, modification_times, module_times = getattr(node, "workeroutput", {}).get(
            WORKER_OUTPUT_KEY, ({}, {}, {})
        )
        self._case_counts |= case_counts
        self._modification_times |= modification_times
        self._module_times |= module_times

    def add_to_results(self, results: Results) -> None:
        """A file that was edited during the run gets no digest, so all of it counts as edited."""
        results.case_counts = dict(sorted(self._case_counts.items()))
        for path, source in self._read_unchanged_sources(self._modification_times):
            results.sources[path] = compute_digests(source) if source else {}
        other_times = {path: time for path, time in self._module_times.items() if path not in self._modification_times}
        for path, source in self._read_unchanged_sources(other_times):
            results.modules[path] = compute_module_digest(source) if source else ""

    def _read_unchanged_sources(self, modification_times: dict[str, int | None]) -> Iterator[tuple[str, Source | None]]:
        """Yield the relative path of each file, and its source unless it was modified since the given time."""
        for path, modification_time in sorted(modification_times.items()):
            source = None
            with suppress(SourceError):
                source = Source.read(path) if _get_modification_time(path) == modification_time else None
            yield get_relative_path(path, str(self._config.rootpath)), source

    def _add_loaded_modules(self) -> None:
        for module in list(sys.modules.values()):
            file = get_namespace(module).get("__file__")
            if type(file) is str and file.endswith(".py") and os.path.isabs(file):
                path = self._classifier.make_absolute(file)
                if path not in self._module_times and self._is_project_module(path):
                    self._module_times[path] = _get_modification_time(path)

    def _is_project_module(self, path: str) -> bool:
        """A module outside the rootdir counts unless it is installed, or a test has written it."""
        kind = self._classifier.classify_path(path)
        if kind is PathKind.TEMPORARY:  # The whole checkout may be in a temporary directory.
            return not self._has_started_tests
        return kind in (PathKind.PROJECT, PathKind.OTHER)

    def _add_path(self, path: object) -> None:
        if isinstance(path, str) and path not in self._modification_times and self._is_project_module(path):
            self._modification_times[path] = _get_modification_time(path)


def _get_modification_time(path: str) -> int | None:
    with suppress(OSError):
        return os.stat(path).st_mtime_ns
    return None
