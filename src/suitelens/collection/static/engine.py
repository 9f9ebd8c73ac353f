"""Static collection of a whole suite: the plan, each file's result, then ordering and selection."""

from collections.abc import Sequence
from functools import cached_property

from suitelens.cache.snapshot import InputSnapshot
from suitelens.cache.store import Cache
from suitelens.collection.results import (
    INTERRUPTED,
    NO_TESTS,
    OK,
    TESTS_FAILED,
    CollectedFile,
    CollectedItem,
    CollectionError,
    CollectionPlan,
    CollectionResult,
    FileCollectionResult,
    FullCollectionRequired,
    Undecided,
    UndecidedReason,
    build_items,
    decode_file_result,
    decode_plan,
    encode_file_result,
    encode_plan,
)
from suitelens.collection.selection import ItemSelector, select_by_nodeid
from suitelens.collection.static.layout import ImportRoots, NodeLayout
from suitelens.collection.static.ordering import CROSS_FILE_SCOPES, reorder_items
from suitelens.config.pytest_config import PytestConfig, load_config
from suitelens.config.pytest_options import CACHE_NEUTRAL_OPTIONS
from suitelens.errors import UsageError
from suitelens.inputs import Input
from suitelens.nodeids import join_nodeid
from suitelens.parallel import map_in_parallel
from suitelens.paths import get_relative_path
from suitelens.state_keys import SharedStateKey
lazy from suitelens.collection.static.collector import StaticCollector


class StaticEngine:
    """Predicts what `pytest --collect-only ARGUMENTS` lists if every import succeeds. It runs no project code."""

    def __init__(self, arguments: Sequence[str], *, use_cache: bool = True, cwd: str | None = None) -> None:
        snapshot = InputSnapshot(arguments)
        self.config = load_config(arguments, cwd)
        self.cache = Cache(self.config.rootdir, snapshot, enabled=use_cache)
        self._static_cache = StaticResultCache(self.config, self.cache)

    def collect(self) -> CollectionResult:
        """Raise UsageError where pytest would."""
        plan = self._static_cache.get_plan()
        if (reason := plan.undecided_reason) is None:
            try:
                return self._collect_by_file(plan)
            except FullCollectionRequired as error:
                reason = error.undecided_reason
        return self._collect_best_effort(plan, reason)

    def _collect_by_file(self, plan: CollectionPlan) -> CollectionResult:
        selector = ItemSelector(self.config)
        results = self._static_cache.get_file_results(plan)
        import_roots = ImportRoots(results, self.config.parse_arguments().values["importmode"])
        reasons = _find_undecided_files(plan, results, import_roots.find_name_conflicts())
        self._static_cache.inputs |= import_roots.inputs
        if reasons:
            reasons = _find_order_dependent_files(results) | reasons
        layout = NodeLayout(self.config, plan.packages)
        files = {path: layout.locate_file(result, path not in reasons) for path, result in results.items()}
        all_items = reorder_items(self._build_target_items(plan, files))
        reasons = {path: reasons[path] for path in files if path in reasons}
        return self._build_result(files, all_items, selector.select_items(all_items), reasons)

    def _build_target_items(self, plan: CollectionPlan, files: dict[str, CollectedFile]) -> list[CollectedItem]:
        """Return the items that the path and node ID arguments select, in the order of the arguments."""
        all_items: list[CollectedItem] = []
        for path, selection in plan.targets:
            items = _select_from_file(selection, files[path])
            if selection is not None and not items and files[path].certain:
                raise UsageError(f"not found: {join_nodeid(path, selection)}")
            all_items += items
        has_repeated_file = len(plan.targets) > len(files)
        if has_repeated_file and len({(id(item.definition), id(item.case)) for item in all_items}) < len(all_items):
            message = "the arguments name a test more than once"
            raise FullCollectionRequired(UndecidedReason(message, *self.config.location))
        return all_items

    def _collect_best_effort(self, plan: CollectionPlan, suite_reason: UndecidedReason) -> CollectionResult:
        """Return the static results with every file marked as uncertain, because of `suite_reason`."""
        config, rootdir = self.config, self.config.rootdir
        results = self._static_cache.get_file_results(plan)
        layout = NodeLayout(config, plan.packages)
        files = {path: layout.locate_file(result, False) for path, result in results.items()}
        all_items = reorder_items(
            [item for path, name in dict.fromkeys(plan.targets) for item in _select_from_file(name, files[path])]
        )
        try:
            items = ItemSelector(config).select_items(all_items)
        except FullCollectionRequired:
            items = all_items
        reasons = {path: result.undecided_reason for path, result in results.items() if result.undecided_reason}
        return self._build_result(files, all_items, items, {rootdir: suite_reason} | reasons)

    def _build_result(
        self,
        files: dict[str, CollectedFile],
        all_items: list[CollectedItem],
        items: list[CollectedItem],
        reasons: dict[str, UndecidedReason],
    ) -> CollectionResult:
        """`reasons` are by path, in which the rootdir denotes the whole suite."""
        rootdir, undecided, errors = self.config.rootdir, [], []
        for path, (message, origin_path, line, is_fatal) in reasons.items():
            relative_path, origin = get_relative_path(path, rootdir), get_relative_path(origin_path or path, rootdir)
            undecided.append(Undecided(relative_path, line, message, origin))
            if is_fatal:
                errors.append(
                    CollectionError(origin if path == rootdir else relative_path, f"{origin}:{line}: {message}")
                )
        continues = self.config.parse_arguments().values["continue_on_collection_errors"]
        exit_code = (TESTS_FAILED if continues else INTERRUPTED) if errors else OK if items or reasons else NO_TESTS
        deselected_count, inputs = len(all_items) - len(items), frozenset(self._static_cache.inputs)
        return CollectionResult(
            rootdir, list(files.values()), items, deselected_count, undecided, errors, exit_code, inputs
        )


def _select_from_file(selection: str | None, file: CollectedFile) -> list[CollectedItem]:
    return build_items(file) if selection is None else select_by_nodeid(selection, build_items(file))


def _find_undecided_files(
    plan: CollectionPlan, results: dict[str, FileCollectionResult], name_conflicts: dict[str, UndecidedReason]
) -> dict[str, UndecidedReason]:
    """Return the files that are undecided by themselves, or that read state which an earlier file writes."""
    reasons: dict[str, UndecidedReason] = {}
    writer_by_key: dict[SharedStateKey, str] = {}
    # pytest imports the files of node ID arguments first, so with such arguments any file may be the earlier one.
    pass_count = 2 if any(target.selection for target in plan.targets) else 1
    for path, result in [*results.items()] * pass_count:
        reason = result.undecided_reason or name_conflicts.get(path)
        for key in sorted(writer_by_key.keys() & result.shared_reads):
            if reason is None and writer_by_key[key] != path:
                reason = UndecidedReason(f"importing this file changes {key.description}", writer_by_key[key], 1)
        if reason:
            reasons.setdefault(path, reason)
        for key in result.shared_writes:
            writer_by_key.setdefault(key, path)
    return reasons


def _find_order_dependent_files(results: dict[str, FileCollectionResult]) -> dict[str, UndecidedReason]:
    """Return the files whose order an undecided file may change, by sharing a parameter with them."""
    reasons = {}
    for path, result in results.items():
        for definition in result.definitions:
            parameters = (parameter for case in definition.cases for parameter in case.higher_scoped_parameters)
            for scope, name, _ in parameters:
                if scope in CROSS_FILE_SCOPES:
                    message = f"an undecided file may share the {scope}-scoped parameter {name}, and change the order"
                    reasons[path] = UndecidedReason(message, definition.defined_in or path, definition.line)
                    break
    return reasons


class StaticResultCache:
    """The plan and each file's result from static analysis, recomputed only if one of their inputs has changed."""

    def __init__(self, config: PytestConfig, cache: Cache) -> None:
        self._config = config
        self._cache = cache
        self.inputs: set[Input] = set(config.inputs)
        """The inputs of everything that has been returned."""

    def get_plan(self) -> CollectionPlan:
        config_key = self._config.get_cache_key(CACHE_NEUTRAL_OPTIONS)
        bucket = self._cache.open_bucket("plan", config_key, self._config.parse_arguments().paths)
        if (data := bucket.load_value("plan")) is not None:
            plan = decode_plan(data)
        else:
            plan, inputs = self._collector.build_plan()
            bucket.store_value("plan", encode_plan(plan), inputs, self._config.inputs)
        bucket.flush()
        self.inputs |= bucket.get_used_inputs()
        return plan

    def get_file_results(self, plan: CollectionPlan) -> dict[str, FileCollectionResult]:
        """Return the result for each target of `plan`, by path."""
        bucket = self._cache.open_bucket("static", self._config.get_cache_key(CACHE_NEUTRAL_OPTIONS), plan.hook_context)
        data_by_path = {path: bucket.load_value(path) or b"" for path, _ in plan.targets}
        missing_paths = [path for path, data in data_by_path.items() if not data]
        for path, (data, inputs) in zip(missing_paths, map_in_parallel(self._collect_file, missing_paths), strict=True):
            data_by_path[path] = data
            bucket.store_value(path, data, inputs)
        bucket.flush()
        self.inputs |= bucket.get_used_inputs()
        return {path: decode_file_result(data) for path, data in data_by_path.items()}

    def _collect_file(self, path: str) -> tuple[bytes, frozenset[Input]]:
        result, inputs = self._collector.collect_file(path)
        return encode_file_result(result), inputs if self._cache.enabled else frozenset()

    @cached_property
    def _collector(self) -> StaticCollector:
        return StaticCollector(self._config)
