"""Models of pytest's items, and the evaluation of the hooks that iterate over items.

Such a hook is supported if it handles each item independently and at most adds marks: it can then be evaluated on one
file's items at a time.
"""

import os
from collections.abc import Hashable, Iterator, Sequence
from typing import override
lazy from pathlib import Path

from suitelens.collection.results import CollectedCase
from suitelens.collection.static.members import CollectorScope, FunctionMember
from suitelens.collection.static.options import ConfigModel, PytestObjectModel
from suitelens.collection.static.parametrize import ParametrizeCall, iter_row_indexes
from suitelens.collection.static.plugins import HookImplementation
from suitelens.collection.static.pytest_api import MarkModel, resolve_mark
from suitelens.collection.static.session import ItemListModel, SessionModel, StaticSession
from suitelens.collection.static.undecided import UndecidedReasons
from suitelens.evaluate.evaluator import STEPS_PER_FILE
from suitelens.evaluate.functions import FunctionModel
from suitelens.evaluate.natives import BuiltinModel, ObjectModel, create_attribute_error, ignore_call
from suitelens.evaluate.values import UndecidableError, UnknownValue, Value
from suitelens.nodeids import join_nodeid
from suitelens.paths import get_relative_path

type ItemQuery = tuple[str, str | None]
"""An attribute of an item that a hook accessed, with the keyword or mark name that it looked up, if any."""

STEPS_PER_ITEM = 1_000
MAX_QUERY_SEQUENCES = 8
FIXTURE_NAMES_QUERY: ItemQuery = ("fixturenames", None)
SHARED_ATTRIBUTES = frozenset({"config", "function", "obj", "cls", "module", "originalname"})
UNRECORDED_ATTRIBUTES = frozenset({"keywords", "get_closest_marker", "iter_markers", "add_marker", "path", "fspath"})
"""Accessing one of these does not by itself distinguish the items of one file."""


class FunctionSpec:
    """A test with its marks and fixtures. Parametrization fills `parametrize_calls` and `cases`."""

    def __init__(self, test: FunctionMember, scope: CollectorScope) -> None:
        self.test = test
        self.scope = scope
        self.function_marks: list[MarkModel] = []
        self.plugin_marks: list[MarkModel] = []
        """The marks that modelled plugins add to each case."""
        self.requests: tuple[str, ...] = ()
        """The fixtures that it requests by parameter or by `usefixtures`."""
        self.initial_names: tuple[str, ...] = ()
        """The autouse fixtures, followed by `requests`."""
        self.parametrized_names: list[str] = []
        self.direct_names: frozenset[str] = frozenset()
        """The names that a mark parametrizes directly, overriding any fixture of the same name."""
        self.fixture_names: list[str] = []
        self.parametrize_calls: list[ParametrizeCall] = []
        self.cases = [CollectedCase()]

    @property
    def marks(self) -> list[MarkModel]:
        return self.function_marks + self.scope.inherited_marks

    def has_mark(self, name: str) -> bool:
        return any(mark.name == name for mark in self.marks)

    @property
    def is_async(self) -> bool:
        function = self.test.function
        return function.is_async if isinstance(function, FunctionModel) else self.test.unwrapped.is_async


class SharedItemState:
    def __init__(self, session: StaticSession, spec: FunctionSpec) -> None:
        rootdir = session.config.rootdir
        function, scope, class_names = spec.test.function, spec.scope, spec.scope.class_names
        self.evaluator, self.spec, self.path = session.evaluator, spec, scope.path
        relative_path = get_relative_path(self.path, rootdir)
        self.parent_nodeid = join_nodeid(relative_path, *class_names)
        self.keywords = {os.path.basename(rootdir), *relative_path.split("/"), *class_names, *function.attributes}
        line_index = spec.test.unwrapped.first_line - 1
        self.attributes = {
            "config": session.plugins.config_model,
            "function": function,
            "obj": function,
            "cls": scope.container if class_names else None,
            "module": scope.module_scope.container,
            "fixturenames": spec.fixture_names,
            "originalname": spec.test.name,
            "location": (relative_path.replace("/", os.sep), line_index, UnknownValue("an item's location")),
        }


class ItemModel(PytestObjectModel):
    def __init__(
        self, shared: SharedItemState, case_id: str | None, marks: list[MarkModel], row_indexes: Sequence[int] = ()
    ) -> None:
        super().__init__("an item")
        self._shared, self._case_id, self._row_indexes = shared, case_id, row_indexes
        self.marks = marks
        """The marks of its case, followed by those that hooks add."""
        self.queries: dict[ItemQuery, None] = {}
        """The queries that hooks have made, as an ordered set."""

    @property
    def name(self) -> str:
        name = self._shared.spec.test.name
        return name if self._case_id is None else f"{name}[{self._case_id}]"

    def compute_query_key(self, query: ItemQuery) -> Hashable:
        """Return a key that is equal for the items on which `query` has the same result, or None if it is unique."""
        name, argument = query
        if name == "keywords":
            return self._has_keyword(argument)
        if name in ("iter_markers", "own_markers"):
            return tuple(map(id, self._get_marks(argument))), len(self._shared.spec.scope.inherited_marks)
        if name == "fixturenames":
            return tuple(map(str, self._shared.spec.fixture_names))
        return id(self._shared.attributes[name]) if name in SHARED_ATTRIBUTES else None

    def query_keyword(self, name: str) -> bool:
        self.queries["keywords", name] = None
        return self._has_keyword(name)

    @override
    def get_attribute(self, name: str) -> Value:
        shared = self._shared
        if name not in UNRECORDED_ATTRIBUTES:
            self.queries[name, None] = None
        match name:
            case "name":
                return self.name
            case "nodeid":
                return join_nodeid(shared.parent_nodeid, self.name)
            case "keywords":
                return KeywordsModel(self)
            case "own_markers":
                return (*shared.spec.function_marks, *self.marks)
            case "path":
                return Path(shared.path)
            case "fspath":
                return LegacyPathModel(shared.path)
            case "callspec":
                if not self._row_indexes:
                    raise create_attribute_error(name)
                parameters = _get_case_parameters(shared, self._row_indexes)
                return ObjectModel("a callspec", id=self._case_id or "", params=parameters)
            case "get_closest_marker" | "iter_markers" | "add_marker":
                return BuiltinModel(name, getattr(self, name))
            case "user_properties":
                return ObjectModel(name, append=BuiltinModel("append", ignore_call))
        if name in shared.attributes:
            return shared.attributes[name]
        self.mark_invalid(f"item.{name}")
        return super().get_attribute(name)

    def iter_markers(self, name: Value = None) -> list[MarkModel]:
        name = self._shared.evaluator.resolve_value(name)
        self.queries["iter_markers", name] = None
        return self._get_marks(name)

    def get_closest_marker(self, name: Value, default: Value = None) -> Value:
        return next(iter(self.iter_markers(name)), default)

    def add_marker(self, marker: Value, append: Value = True) -> None:
        evaluator = self._shared.evaluator
        evaluator.require_unconditional()
        marker = evaluator.resolve_value(marker)
        if append is not True:
            raise UndecidableError("a mark that add_marker prepends")
        mark = MarkModel(marker) if isinstance(marker, str) else resolve_mark(evaluator, marker)
        evaluator.record_fact("mark", mark.name)
        self.marks.append(mark)

    def _has_keyword(self, name: str | None) -> bool:
        return name in self._shared.keywords or name in (self.name, self._case_id) or bool(self._get_marks(name))

    def _get_marks(self, name: str | None) -> list[MarkModel]:
        spec = self._shared.spec
        return [
            mark
            for mark in (*spec.function_marks, *self.marks, *spec.scope.inherited_marks)
            if name in (None, mark.name)
        ]


class KeywordsModel(ObjectModel):
    def __init__(self, item: ItemModel) -> None:
        super().__init__("an item's keywords")
        self._item = item

    def __setitem__(self, _name: str, _value: Value) -> None:
        self._item.mark_invalid("a keyword that a hook adds")

    def __contains__(self, name: str) -> bool:
        return self._item.query_keyword(name)

    @override
    def get_attribute(self, name: str) -> Value:
        if name == "get":
            return BuiltinModel(name, lambda key, default=None: ObjectModel("a keyword") if key in self else default)
        self._item.mark_invalid(f"item.keywords.{name}")
        return super().get_attribute(name)


class LegacyPathModel(ObjectModel):
    def __init__(self, path: str) -> None:
        super().__init__("a py.path", strpath=path, basename=os.path.basename(path))
        self._path = path

    @override
    def __str__(self) -> str:
        return self._path

    __fspath__ = __str__


def run_item_hooks(
    session: StaticSession, hooks: Sequence[HookImplementation], specs: list[FunctionSpec], reasons: UndecidedReasons
) -> None:
    """Evaluate `hooks` on the items of `specs`, and store the marks that they add in the cases of each spec."""
    evaluator, plugins = session.evaluator, session.plugins
    items_by_spec = [list(_iter_items(SharedItemState(session, spec))) for spec in specs]
    all_items = [item for items in items_by_spec for item in items]
    for hook in hooks:
        with (
            evaluator.use_budget(STEPS_PER_FILE + STEPS_PER_ITEM * len(all_items)),
            reasons.catch_unknown(f"the effect of {hook.name} depends", hook.location),
        ):
            initial_mark_count = sum(len(item.marks) for item in all_items)
            _call_hook_memoized(plugins.config_model, hook, all_items)
            has_added_marks = sum(len(item.marks) for item in all_items) > initial_mark_count
            runs_after_selection = hook.is_trylast or hook.is_wrapper or hook.name == "pytest_collection_finish"
            is_late = has_added_marks and runs_after_selection
            if is_late and any(map(plugins.options.get_option, ("keyword", "markexpr"))):
                raise UndecidableError("marks that are added after tests are selected")
            evaluator.resolve_recursively([spec.fixture_names for spec in specs])  # The hook may have mutated them.
    for spec, items in zip(specs, items_by_spec, strict=True):
        spec.cases = [
            case._replace(marks=tuple(mark.name for mark in item.marks))
            for case, item in zip(spec.cases, items, strict=True)
        ]
        spec.plugin_marks = []


def _iter_items(shared: SharedItemState) -> Iterator[ItemModel]:
    spec, calls = shared.spec, shared.spec.parametrize_calls
    for case, row_indexes in zip(spec.cases, iter_row_indexes(calls), strict=True):
        marks = [mark for call, index in zip(calls, row_indexes, strict=True) for mark in call.marks[index]]
        yield ItemModel(shared, case.id, marks + spec.plugin_marks, row_indexes)


def _get_case_parameters(shared: SharedItemState, row_indexes: Sequence[int]) -> dict[str, Value]:
    return {
        name: value
        for call, index in zip(shared.spec.parametrize_calls, row_indexes, strict=True)
        for name, value in zip(call.names, shared.evaluator.iterate_value(call.rows[index].values), strict=False)
    }


def _call_hook(config: ConfigModel, hook: HookImplementation, items: list[ItemModel]) -> None:
    item_list = ItemListModel(items)
    if hook.name == "pytest_itemcollected":
        for item in items:
            hook.evaluate_call(config.evaluator, item=item)
    else:
        hook.evaluate_call(config.evaluator, config=config, items=item_list, session=SessionModel(config, item_list))
    for model in (item_list, *items):
        model.require_valid()


def _call_hook_memoized(config: ConfigModel, hook: HookImplementation, items: list[ItemModel]) -> None:
    """Evaluate `hook` on one item at a time, and reuse its marks for later items on which its queries agree.

    Stop memoizing if a query identifies a single item, or if the hook changes an item's fixtures.
    """
    memo: dict[tuple[ItemQuery, ...], dict[Hashable, list[MarkModel]]] = {}
    for index, item in enumerate(items):
        matches = (
            marks_by_key.get(tuple(map(item.compute_query_key, queries))) for queries, marks_by_key in memo.items()
        )
        if (added_marks := next((marks for marks in matches if marks is not None), None)) is None:
            fixtures_key, mark_count = item.compute_query_key(FIXTURE_NAMES_QUERY), len(item.marks)
            _call_hook(config, hook, [item])
            added_marks, item.marks[mark_count:] = item.marks[mark_count:], []  # The keys describe the unmarked item.
            keys = tuple(map(item.compute_query_key, item.queries))
            has_changed_fixtures = item.compute_query_key(FIXTURE_NAMES_QUERY) != fixtures_key
            if None in keys or has_changed_fixtures or len(memo) > MAX_QUERY_SEQUENCES:
                item.marks += added_marks
                _call_hook(config, hook, items[index + 1 :])
                return
            memo.setdefault(tuple(item.queries), {})[keys] = added_marks
        item.marks += added_marks
