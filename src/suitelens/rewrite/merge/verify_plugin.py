"""The pytest plugin of a verification run. It imports modules from in-memory source, and records test outcomes."""

import inspect
import json
import linecache
import os
import re
import sys
import tempfile
import unittest
from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, override

import pytest

from suitelens.nodeids import get_nodeid_path, join_nodeid
from suitelens.paths import get_relative_path, is_inside, iter_ancestors

REQUEST_VARIABLE = "SUITELENS_VERIFY_REQUEST"
"""The path of a JSON file with the keys `sources`, `original_names`, `modules`, `baseline_paths` and `output_path`.

`original_names` is keyed by real path, then by the merged test's qualified name, then by parameter ID.
"""
NOT_DATA_FILE = re.compile(r"(^|/)(\.[^/]*|__pycache__|site-packages|pytest-of-[^/]*)/|\.py[ci]?$")
PLUGIN_DISABLING_OPTIONS = frozendict(
    numprocesses="--numprocesses=0",
    no_cov="--no-cov",
    randomly_reorganize="--randomly-dont-reorganize",
    random_order_bucket="--random-order-bucket=none",
)
"""Options that stop a plugin from reordering tests or writing files, by an option `dest` that the plugin registers."""


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> Generator[None]:
    request = json.loads(Path(os.environ.pop(REQUEST_VARIABLE)).read_bytes())
    namespace = early_config.known_args_namespace
    args += [option for dest, option in PLUGIN_DISABLING_OPTIONS.items() if hasattr(namespace, dest)]
    sys.meta_path.insert(0, _OverlayFinder(request["sources"]))
    early_config.pluginmanager.register(_OutcomeRecorder(early_config, request))
    return (yield)


class _OverlayFinder:
    """Delegates to the other finders, but replaces the loader of each module whose real path is in `sources`."""

    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in finders if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.origin and (source := self._sources.get(os.path.realpath(spec.origin))) is not None:
            spec.loader = _OverlayLoader(name, spec.origin, source)
        return spec


class _OverlayLoader(SourceFileLoader):
    """Compiles `source` without reading or writing cached bytecode, which belongs to the file on disk."""

    def __init__(self, name: str, path: str, source: str) -> None:
        super().__init__(name, path)
        self._source = source

    @override
    def get_code(self, fullname: str) -> CodeType:
        lines = [f"{line}\n" for line in self._source.split("\n")]
        linecache.cache[self.path] = len(self._source), None, lines, self.path  # For `inspect.getsource`.
        return compile(self._source, self.path, "exec", dont_inherit=True, optimize=0)


class _OutcomeRecorder:
    """Records each case of a merged test under its original name, so that two runs can be compared."""

    def __init__(self, config: pytest.Config, request: dict[str, Any]) -> None:
        self._rootdir = str(config.rootpath)
        self._request = request
        directories = map(os.path.abspath, filter(None, [tempfile.gettempdir(), config.known_args_namespace.basetemp]))
        self._temporary_prefixes = tuple(path + os.sep for path in directories if not is_inside(self._rootdir, path))
        self._collected_paths = {*iter_ancestors(path) for path in request["modules"]}
        self._baseline_paths = set(request["baseline_paths"])
        self._outcomes_by_nodeid: dict[str, dict[str, list[str]]] = defaultdict(dict)
        """For each item, the outcomes of the tests that it stands for, by parameter ID. Only subtests give several."""
        self._cases_by_path: dict[str, dict[str, list[list[str]]]] = defaultdict(lambda: defaultdict(list))
        self._collection_errors: dict[str, str] = {}
        self._opened_paths: dict[str, list[str]] = defaultdict(list)
        self._original_nodeids: dict[str, str] = {}
        self._merged_nodeids: set[str] = set()
        self._running_nodeid = ""
        sys.addaudithook(self._record_opened_file)

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool:
        """This matters only if an argument is a directory."""
        return str(collection_path) not in self._collected_paths

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            path = os.path.realpath(os.path.join(self._rootdir, get_nodeid_path(report.nodeid)))
            self._collection_errors[path] = report.longreprtext.strip().rpartition("\n")[2].removeprefix("E").strip()

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if names := self._get_original_names(item):
            self._merged_nodeids.add(item.nodeid)
        for parameter_id, name in (names or {"": getattr(item, "originalname", item.name)}).items():
            original_nodeid = join_nodeid(item.parent.nodeid if item.parent else "", name)
            self._original_nodeids[item.nodeid] = original_nodeid
            outcomes = self._outcomes_by_nodeid[item.nodeid][parameter_id] = []
            self._cases_by_path[os.path.realpath(item.path)][original_nodeid].append(outcomes)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        for outcomes in (*self._outcomes_by_nodeid[item.nodeid].values() for item in items):
            outcomes.append("deselected")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, object, object]:
        self._running_nodeid = item.nodeid
        try:
            with pytest.MonkeyPatch.context() as patch:
                if len(outcomes_by_id := self._outcomes_by_nodeid[item.nodeid]) > 1:
                    patch.setattr(item.cls, "subTest", _wrap_subtest(item.cls.subTest, outcomes_by_id))
                return (yield)
        finally:
            self._running_nodeid = ""

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when != "call" and report.passed:
            return
        if hasattr(report, "wasxfail"):
            outcome = "xfailed" if report.skipped else "xpassed"
        else:
            outcome = report.outcome if report.when == "call" or report.skipped else "error"
        cases = self._outcomes_by_nodeid[report.nodeid].values()
        if not (report.when == "call" and len(cases) > 1 and any(cases)):  # Otherwise each subtest has its outcome.
            for outcomes in cases:
                outcomes.append(outcome)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        outcomes = {
            path: {nodeid: list(map(", ".join, cases)) for nodeid, cases in cases_by_nodeid.items()}
            for path, cases_by_nodeid in self._cases_by_path.items()
        }
        output = {
            "outcomes": outcomes,
            "collection_errors": self._collection_errors,
            "opened_paths": self._opened_paths,
        }
        Path(self._request["output_path"]).write_text(json.dumps(output))

    def _record_opened_file(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Keep a merged test from opening a data file that the baseline did not, such as a new golden file."""
        if event != "open" or not self._running_nodeid or not isinstance(arguments[0], str | bytes | os.PathLike):
            return
        path = os.path.abspath(os.fsdecode(arguments[0]))
        # A relative path without a mode may belong to a directory descriptor, as in shutil.rmtree().
        is_resolved = arguments[1] is not None or os.path.isabs(arguments[0])
        if not (is_resolved and is_inside(path, self._rootdir)) or path.startswith(self._temporary_prefixes):
            return
        if not NOT_DATA_FILE.search(path := get_relative_path(path, self._rootdir)):
            self._opened_paths[self._original_nodeids.get(self._running_nodeid, "")].append(path)
            if self._running_nodeid in self._merged_nodeids and path not in self._baseline_paths:
                raise PermissionError(f"{path} was not opened before the merge")

    def _get_original_names(self, item: Any) -> dict[str, str]:
        """Return the names of the tests that `item` replaces, by parameter ID."""
        function = inspect.unwrap(item.function) if hasattr(item, "function") else None
        code = getattr(function, "__code__", None)
        names_by_function = self._request["original_names"].get(os.path.realpath(code.co_filename), {}) if code else {}
        names: dict[str, str] = names_by_function.get(code and code.co_qualname, {})
        if not names or not hasattr(item, "callspec"):
            return names
        # Other parametrization can add to the item's ID, so find its `pytest.param` by the identity of the values.
        argnames, cases = next(item.iter_markers("parametrize")).args
        parameter_names = map(str.strip, argnames.split(",")) if isinstance(argnames, str) else argnames
        value_ids = tuple(id(item.callspec.params[name]) for name in parameter_names)
        return next({case.id: names[case.id]} for case in cases if tuple(map(id, case.values)) == value_ids)


def _wrap_subtest(subtest: Any, outcomes_by_id: dict[str, list[str]]) -> object:
    """Return a `subTest` method that records outcomes. pytest 8 does not report those of subtests."""

    @contextmanager
    def run_subtest(test: unittest.TestCase, parameter_id: str) -> Generator[None]:
        outcomes = outcomes_by_id[parameter_id]
        with subtest(test, parameter_id):
            try:
                yield
            except BaseException as error:
                outcomes.append("skipped" if isinstance(error, unittest.SkipTest | pytest.skip.Exception) else "failed")
                raise
            outcomes.append("passed")

    return run_subtest
