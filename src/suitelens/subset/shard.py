"""`--suitelens-shard=I/N`: the split of the suite, and the deselection of the tests of other shards."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from fnmatch import fnmatch
from functools import cache
from typing import Any

import pytest

from suitelens.cache.fingerprints import compute_digest
from suitelens.collection.runtime.conversion import get_file_node
from suitelens.collection.selection import SelectionExpression
from suitelens.config.pytest_ini import compile_name_matcher
from suitelens.errors import UsageError
from suitelens.filesystem import is_norecurse_directory, walk_directory
from suitelens.nodeids import get_nodeid_path, has_local_id
from suitelens.paths import get_relative_path, is_inside, make_absolute, matches_path_patterns
from suitelens.results.document import RecordedTest, Shard
from suitelens.sizes import TestSize
from suitelens.subset.durations import DurationEstimator, split_definition_and_case
from suitelens.subset.groups import find_test_groups
from suitelens.subset.prune import get_selection_options
from suitelens.subset.skipping import build_passed_report
from suitelens.subset.split import ShardAssignment, assign_shards

MAX_SHARDS = 10_000
WORKER_INPUT_KEY = "suitelens_split"


def parse_shard(text: str) -> tuple[int, int]:
    """Return the 1-based index and the count in `I/N`. Raise pytest.UsageError if `text` is invalid."""
    if not (match := re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)):
        raise pytest.UsageError(f"--suitelens-shard: expected I/N, such as 2/8 for the second of eight, not {text!r}")
    index, count = map(int, match.groups())
    if not 1 <= count <= MAX_SHARDS:
        raise pytest.UsageError(f"--suitelens-shard={text}: there can be 1 to {MAX_SHARDS:,} shards")
    if not 1 <= index <= count:
        raise pytest.UsageError(f"--suitelens-shard={text}: the shards are numbered from 1 to {count}")
    return index, count


class ShardPlugin:
    """Under xdist the controller computes the assignment, and sends it to the workers."""

    def __init__(self, config: pytest.Config, recorded_tests: Sequence[RecordedTest]) -> None:
        self._config = config
        shard_number, shard_count = parse_shard(config.option.suitelens_shard)
        self._shard_index = shard_number - 1
        self._collected_items: list[pytest.Item] = []
        if hasattr(config, "workerinput"):
            self._assignment = ShardAssignment.from_json(config.workerinput[WORKER_INPUT_KEY])
        else:
            self._assignment = _split_suite(config, recorded_tests, shard_count)
        self._split_digest = compute_digest(self._assignment.to_json(), get_selection_options(config.option))
        self.shard = Shard(shard_number, shard_count, self._split_digest)

    def has_part_of(self, path: str, nodeid: str) -> bool:
        """Return whether this shard may run a test of the file at `path`, apart from those that join a group."""
        return self._shard_index in self._assignment.get_module_shards(_get_module_key(self._config, path, nodeid))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[WORKER_INPUT_KEY] = self._assignment.to_json()

    def pytest_report_header(self) -> str:
        basis = self._config.option.suitelens_sizes or "the number of tests"
        label = f"shard {self._shard_index + 1} of {self._assignment.shard_count}"
        return f"suitelens: {label}, balanced by {basis} (split {self._split_digest[:8]})"

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """Leave a file's skip to one shard, and its error to the shards that would run its tests."""
        report = yield
        if report.passed or (file := get_file_node(collector)) is None:
            return report
        if file.session.isinitpath(file.path) and any(map(has_local_id, self._config.args)):
            return report  # pytest would only say that it cannot find the node ID.
        shards = self._assignment.get_module_shards(self._get_file_key(file))
        return (
            report
            if self._shard_index in (shards if report.failed else [min(shards)])
            else build_passed_report(collector, [])
        )

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected_items.append(item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, object, object]:
        """Deselect the items of other shards, after all other hooks, which may copy items or add some."""
        result = yield
        # The collected items come first: their order is the same on every machine, even if a plugin shuffles `items`.
        all_items = list({id(item): item for item in (*self._collected_items, *items)}.values())
        shard_by_id, self._collected_items = self._assign_items(all_items), []
        if deselected := [item for item in items if shard_by_id[id(item)] != self._shard_index]:
            items[:] = [item for item in items if shard_by_id[id(item)] == self._shard_index]
            self._config.hook.pytest_deselected(items=deselected)
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, object, object]:
        """Treat an empty shard as a success."""
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
        return (yield)

    def _assign_items(self, items: list[pytest.Item]) -> dict[int, int]:
        """Return the shard of each item, by its `id`. A group runs in the shard of its alphabetically first test."""
        get_file_key = cache(self._get_file_key)
        module_by_id = {id(item): get_file_key(get_file_node(item) or item) for item in items}
        items_by_module = defaultdict(list)
        for item in items:
            items_by_module[module_by_id[id(item)]].append(item)
        shard_by_id: dict[int, int] = {}
        for module, module_items in items_by_module.items():
            nodeids = list(dict.fromkeys(item.nodeid for item in module_items))  # A copy goes with its original.
            shard_by_nodeid = dict(zip(nodeids, self._assignment.get_test_shards(module, nodeids), strict=True))
            shard_by_id |= {id(item): shard_by_nodeid[item.nodeid] for item in module_items}
        for group in find_test_groups(self._config, items):
            first_definition = min(
                (module_by_id[id(item)], split_definition_and_case(item.nodeid)[0]) for item in group
            )
            shard_by_id |= dict.fromkeys(map(id, group), self._assignment.get_definition_shard(*first_definition))
        return shard_by_id

    def _get_file_key(self, node: pytest.File | pytest.Item) -> str:
        return _get_module_key(self._config, str(node.path), get_nodeid_path(node.nodeid))


def _get_module_key(config: pytest.Config, path: str, nodeid: str) -> str:
    """Return what identifies the file at `path` on every machine.

    Outside the rootdir, a node ID is relative to an argument and need not be unique, so the argument's index is added.
    """
    if config.option.pyargs or is_inside(path, str(config.rootpath)):
        return nodeid
    starts = (_get_argument_path(config, argument) for argument in config.args)
    return f"{next((index for index, start in enumerate(starts) if is_inside(path, start)), '')}:{nodeid}"


def _get_argument_path(config: pytest.Config, argument: str) -> str:
    """Return the absolute path in a path or node ID `argument`."""
    return make_absolute(get_nodeid_path(argument), str(config.invocation_params.dir))


def _split_suite(config: pytest.Config, recorded_tests: Sequence[RecordedTest], shard_count: int) -> ShardAssignment:
    # unittest's methods start with `test`, regardless of `python_functions`.
    is_test_name = compile_name_matcher([*config.getini("python_functions"), "test"])
    try:
        is_selected = _build_selection_predictor(*get_selection_options(config.option))
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    estimator = DurationEstimator(recorded_tests, is_test_name, is_selected)
    if config.option.pyargs:  # The location of an installed package differs between machines.
        modules = {nodeid: (nodeid, "") for nodeid in estimator.tests_by_module}
    else:
        modules = _find_modules(config, estimator.tests_by_module)
    estimates = {key: estimator.estimate_module(nodeid, path) for key, (nodeid, path) in modules.items()}
    return assign_shards(estimates, shard_count)


def _build_selection_predictor(keyword: str, markexpr: str, deselect: Sequence[str]) -> Callable[[RecordedTest], bool]:
    """Return a function that predicts from its record whether a test is selected. An error affects only the balance.

    Raise UsageError for an invalid expression.
    """
    keyword_expression = SelectionExpression(keyword, "-k") if keyword.strip() else None
    mark_expression = SelectionExpression(markexpr, "-m")
    sizes = {None, *TestSize}
    if mark_expression.identifiers and mark_expression.identifiers <= sizes:  # Other marks are not recorded.
        sizes = {size for size in sizes if _matches_size(mark_expression, size)}
    deselected_prefixes = tuple(deselect)

    def is_selected(test: RecordedTest) -> bool:
        if (test.current_size or test.suggested_size) not in sizes or test.nodeid.startswith(deselected_prefixes):
            return False
        return not keyword_expression or keyword_expression.matches(lambda name, _: name.lower() in test.nodeid.lower())

    return is_selected


def _matches_size(mark_expression: SelectionExpression, size: TestSize | None) -> bool:
    return mark_expression.matches(lambda name, _: name == size)


def _find_modules(config: pytest.Config, recorded_modules: Collection[str]) -> dict[str, tuple[str, str]]:
    """Return, by key, the node ID and the path of each file that the run will probably collect.

    A file that does not match `python_files` is included if it is in `recorded_modules`. Conftests are not consulted,
    since one may ignore a file on some machines only. That is safe: the result affects only the balance, and a file
    that it lacks is still assigned to a shard.
    """
    rootdir, patterns, modules = str(config.rootpath), config.getini("python_files"), {}
    for start in dict.fromkeys(_get_argument_path(config, argument) for argument in config.args):
        for path in _iter_files(config, start) if os.path.isdir(start) else [start]:
            nodeid = get_relative_path(path, rootdir if is_inside(path, rootdir) else start)
            nodeid = "" if nodeid == "." else nodeid
            if (
                path == start
                or nodeid in recorded_modules
                or (path.endswith(".py") and matches_path_patterns(path, patterns))
            ):
                modules[_get_module_key(config, path, nodeid)] = nodeid, path
    return dict(sorted(modules.items()))


def _iter_files(config: pytest.Config, directory: str) -> Iterator[str]:
    """Yield the files below `directory` that `--ignore`, `--ignore-glob` and `norecursedirs` do not exclude."""
    ignored_paths = {_get_argument_path(config, argument) for argument in config.option.ignore or ()}
    ignored_globs = [_get_argument_path(config, argument) for argument in config.option.ignore_glob or ()]
    norecursedirs = config.getini("norecursedirs")

    def is_ignored(path: str) -> bool:
        return path in ignored_paths or any(fnmatch(path, pattern) for pattern in ignored_globs)

    for _, paths in walk_directory(
        directory, lambda path: is_ignored(path) or is_norecurse_directory(path, norecursedirs)
    ):
        yield from (path for path in paths if not is_ignored(path))
