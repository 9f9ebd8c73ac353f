"""Skipping a test module, which skips only its definitions: its `sys.path` entry and its imports still take effect.

Every module is either imported or replayed, in the recorded order. So only the first import of each name is replayed.
"""

import importlib
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pytest

from suitelens.paths import iter_ancestors


class RecordedImport(NamedTuple):
    name: str
    is_optional: bool
    """Whether it was made by `importorskip`, which also suppresses its warnings."""
    has_succeeded: bool


class ModuleRecord(NamedTuple):
    """What a test file requires in a run that needs none of its tests."""

    path: str
    nodeid: str
    collection_reason: str | None = None
    """Why it must be collected all the same, as a phrase such as `is skipped at module level`."""
    import_reason: str | None = None
    """Why it must be imported."""
    sys_path_entry: str | None = None
    imports: tuple[RecordedImport, ...] = ()
    """For a module that must be imported, only those that collecting its tests makes."""
    parameter_scopes: tuple[str, ...] = ()
    """The scopes of its tests' parameters, except `function`. pytest reorders the tests that have any."""
    test_count: int = 0
    deselectable_count: int = 0
    """`test_count` without the tests that a hook removes silently, which pytest does not report as deselected."""


class SkippedModuleTest(pytest.Item):
    """Represents a test of a skipped module in pytest's counts. It has the module's node ID, and is never selected."""

    def runtest(self) -> None:
        raise NotImplementedError(f"{self.nodeid} was not collected")


class ModuleSkipPlugin:
    """Replays the modules in `records` instead of collecting them.

    A directory is not searched if it is an ancestor of none of `searched_paths`. Pass None to search all directories.
    """

    def __init__(self, records: Iterable[ModuleRecord], searched_paths: Iterable[str] | None) -> None:
        self.records = {record.path: record for record in records}
        self._replayed_paths: set[str] = set()
        self._collected_paths: set[str] = set()
        """The `records` that pytest collects after all."""
        self._searched_directories = (
            None if searched_paths is None else {*iter_ancestors(path) for path in searched_paths}
        )
        self._active_paths_by_directory = defaultdict[str, list[str]](list)
        """The modules below each directory for which there is something to import or to add to `sys.path`."""
        for path, record in self.records.items():
            if record.import_reason or record.sys_path_entry or record.imports:
                for directory in iter_ancestors(os.path.dirname(path)):
                    self._active_paths_by_directory[directory].append(path)

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        path = str(collector.path)
        if isinstance(collector, pytest.Module) and path in self.records:
            if path not in self._collected_paths and self._replay_module(collector, self.records[path]):
                return build_passed_report(collector, [])
            # The replay deviates from the record, so pytest imports the module and reports what happens.
            self._collected_paths.add(path)
            return None
        if not isinstance(collector, pytest.Directory) or self._searched_directories is None:
            return None
        if path in self._searched_directories or collector.session.isinitpath(collector.path, with_parents=True):
            return None
        # Searching a large tree takes pytest as long as the rest of a pruned run. Each replay still needs a node of its
        # own, because pytest captures output only while it collects a file.
        paths = self._active_paths_by_directory[path]
        return build_passed_report(collector, [pytest.Module.from_parent(collector, path=Path(path)) for path in paths])

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, session: pytest.Session) -> Generator[None, object, object]:
        """Count the tests of the skipped modules as collected and deselected."""
        collected: list[pytest.Item | pytest.Collector] = []
        deselected: list[pytest.Item] = []
        for path, record in self.records.items():
            if record.test_count and path not in self._collected_paths:
                item = SkippedModuleTest.from_parent(session, name=record.nodeid, nodeid=record.nodeid, path=Path(path))
                collected += [item] * record.test_count
                deselected += [item] * record.deselectable_count
        if reporter := session.config.pluginmanager.get_plugin("terminalreporter"):
            reporter.pytest_collectreport(build_passed_report(session, collected))
        if deselected:
            session.config.hook.pytest_deselected(items=deselected)
        return (yield)

    def _replay_module(self, module: pytest.Module, record: ModuleRecord) -> bool:
        if record.path in self._replayed_paths:  # `--doctest-modules` creates two nodes for one file.
            return True
        if record.import_reason:
            if not _try_call(lambda: module.obj):
                return False
        elif record.sys_path_entry:
            sys.path.insert(0 if module.config.option.importmode == "prepend" else len(sys.path), record.sys_path_entry)
        for name, is_optional, has_succeeded in record.imports:
            if (
                _try_call(partial(pytest.importorskip if is_optional else importlib.import_module, name))
                != has_succeeded
            ):
                return False
        self._replayed_paths.add(record.path)
        return True


def _try_call(function: Callable[[], object]) -> bool:
    return pytest.CallInfo.from_call(function, "collect", reraise=KeyboardInterrupt).excinfo is None


def build_passed_report(
    collector: pytest.Collector, children: list[pytest.Item | pytest.Collector]
) -> pytest.CollectReport:
    # With the collector's own node ID, the report would clear an import error that `--last-failed` has recorded.
    return pytest.CollectReport((collector.parent or collector).nodeid, "passed", None, children)
