"""Parametrization: the IDs of one `parametrize` call, and the cases that result from all calls for one test."""

import enum
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple
lazy import hashlib

from suitelens.collection.results import CollectedCase, HigherScopedParameter
from suitelens.collection.static.fixtures import FixtureTable
from suitelens.collection.static.ordering import compute_parameter_key
from suitelens.collection.static.outline import SCOPES
from suitelens.collection.static.pytest_api import HIDDEN_PARAM, MarkModel, ParameterSetModel, resolve_mark
from suitelens.config.pytest_config import PytestConfig
from suitelens.evaluate.classes import ClassModel, InstanceModel
from suitelens.evaluate.evaluator import DeferredValue, Evaluator
from suitelens.evaluate.functions import FunctionModel
from suitelens.evaluate.natives import IteratorModel, NativeModel, ObjectModel, find_attribute, run_native
from suitelens.evaluate.operators import is_callable
from suitelens.evaluate.values import Model, UndecidableError, UnknownValue, Value
from suitelens.redact import find_secret_arguments, may_be_secret_argument

MAX_CASES_PER_FILE = 1_000_000
STEPS_PER_ID_CALL = 2_000
"""The budget for a deferred call whose result an ID needs. A longer call rarely has a known result."""
MAX_SHORT_STRING_LENGTH = 100
CONTROL_CHARACTER_ESCAPES = frozendict(
    {code: f"\\x{code:02x}" for code in (*range(32), 127)} | {9: "\\t", 10: "\\n", 13: "\\r"}
)
TYPES_WITH_VALUE_IDS = (str, bytes, int, float, complex, enum.Enum)
DISABLE_ESCAPING_SETTING = "disable_test_id_escaping_and_forfeit_all_rights_to_community_support"
NOTSET = ObjectModel("an empty list of cases")

type CaseId = str | None
"""None for `pytest.HIDDEN_PARAM`."""


class IdMaker:
    """Computes the IDs of one `parametrize` call, like pytest's class of the same name."""

    def __init__(self, evaluator: Evaluator, config: PytestConfig) -> None:
        features = config.features
        self._evaluator = evaluator
        self._escapes_ids = not config.get_ini(DISABLE_ESCAPING_SETTING)
        self._is_strict = features.strict_settings and config.is_strict("parametrization_ids")
        strategy = config.get_ini("parametrize_long_str_id_strategy")
        self._long_string_strategy = strategy if features.shortens_long_ids else "legacy"
        self.is_best_effort = False
        """Set once the file is undecided, so that no more code is evaluated for its IDs."""
        self.id_hook: Callable[[Value, str], str | None] | None = None
        """Calls `pytest_make_parametrize_id` with a value and its argument name."""

    def make_ids(
        self, names: Sequence[str], rows: Sequence[ParameterSetModel], ids: Sequence[Value], id_function: Value
    ) -> list[CaseId]:
        """Return a unique ID for each row. `ids` and `id_function` are the two forms of pytest's `ids` argument."""
        try:
            with self._evaluator.limit_effort(steps_per_call=STEPS_PER_ID_CALL, is_best_effort=self.is_best_effort):
                case_ids = [self._make_row_id(names, row, index, ids, id_function) for index, row in enumerate(rows)]
        except UndecidableError as error:
            raise UndecidableError(error.unknown.to_derived_value()) from None
        return case_ids if len(set(case_ids)) == len(case_ids) else self._deduplicate_ids(case_ids)

    def _make_row_id(
        self, names: Sequence[str], row: ParameterSetModel, index: int, ids: Sequence[Value], id_function: Value
    ) -> CaseId:
        explicit_id = None if row.id is None else self._evaluator.resolve_value(row.id)
        if explicit_id is not None and explicit_id is not HIDDEN_PARAM and not isinstance(explicit_id, str):
            raise UndecidableError("an id that is not a string")
        if explicit_id is None and index < len(ids):
            explicit_id = self._evaluator.resolve_value(ids[index])
        if explicit_id is None:
            values = row.values if type(row.values) is tuple else list(self._evaluator.iterate_value(row.values))
            if len(values) != len(names):
                raise UndecidableError("a row of the wrong length")
            pairs = zip(values, names, strict=True)
            return "-".join([self._make_value_id(value, name, index, id_function) for value, name in pairs])
        if explicit_id is HIDDEN_PARAM:
            return None
        if (text := self._format_value(explicit_id)) is None:
            raise UndecidableError("an id of a type that pytest rejects")
        return text

    def _make_value_id(self, value: Value, name: str, index: int, id_function: Value) -> str:
        text = None
        if id_function is not None:
            result = self._evaluator.force_value(id_function(value))
            text = None if result is None else self._format_value(result)
        if text is None and self.id_hook is not None:
            text = self.id_hook(value, name)
        if text is None:
            value = self._evaluator.force_value(value)
            is_long = isinstance(value, str | bytes) and len(value) > MAX_SHORT_STRING_LENGTH
            text = self._format_long_string(value) if is_long else self._format_value(value)
        return f"{name}{index}" if text is None else text

    def _format_long_string(self, value: str | bytes) -> str | None:
        if self._long_string_strategy == "sha256":
            return hashlib.sha256(run_native(value.encode) if isinstance(value, str) else value).hexdigest()
        if self._long_string_strategy == "disallow":
            raise UndecidableError("a value that is too long for an ID")
        return self._format_value(value) if self._long_string_strategy == "legacy" else None

    def _format_value(self, value: Value) -> str | None:
        """Return the ID that pytest derives from `value`, or None if it derives none."""
        if isinstance(value, str | bytes):
            if not self._escapes_ids and type(value) is not str:
                raise UndecidableError("bytes in an ID that is not escaped")
            return _escape_id(value) if self._escapes_ids else str(value)
        if value is None or isinstance(value, TYPES_WITH_VALUE_IDS):
            return run_native(str, value)  # type: ignore[no-any-return]
        if isinstance(value, re.Pattern):
            return _escape_id(value.pattern)
        if type(value) is UnknownValue and value.native_type is object:
            return None
        if not isinstance(value, Model):
            name = getattr(value, "__name__", None)
        elif isinstance(value, IteratorModel):
            name = value.name
        elif isinstance(value, InstanceModel) and any(
            isinstance(cls, type) and cls in TYPES_WITH_VALUE_IDS for cls in value.get_mro()
        ):
            value.raise_undecidable()
        elif isinstance(value, NativeModel) and isinstance(value.native_value, TYPES_WITH_VALUE_IDS):
            return self._format_value(value.native_value)
        else:
            name = self._evaluator.resolve_value(find_attribute(self._evaluator, value, "__name__", None))
        return name if isinstance(name, str) else None

    def _deduplicate_ids(self, case_ids: list[CaseId]) -> list[CaseId]:
        """Append a counter to each duplicate ID, skipping the values that would collide with another ID."""
        id_counts, next_suffixes, unique_ids = Counter(case_ids), Counter[str](), []
        duplicates = {case_id for case_id, count in id_counts.items() if count > 1}
        if self._is_strict or None in duplicates:
            raise UndecidableError("duplicate IDs, which pytest rejects here")
        for case_id in case_ids:
            if case_id is not None and case_id in duplicates:
                stem, suffix = f"{case_id}_" if case_id[-1:].isdigit() else case_id, next_suffixes[case_id]
                while id_counts[f"{stem}{suffix}"]:
                    suffix += 1
                next_suffixes[case_id] = suffix + 1
                id_counts[case_id] -= 1
                case_id = f"{stem}{suffix}"
                id_counts[case_id] += 1
            unique_ids.append(case_id)
        return unique_ids


class ParametrizeCall(NamedTuple):
    """One evaluated call of `parametrize`. `rows`, `ids` and `marks` are parallel."""

    names: Sequence[str]
    direct_names: frozenset[str]
    scope: str
    rows: Sequence[ParameterSetModel]
    ids: Sequence[CaseId]
    marks: Sequence[tuple[MarkModel, ...]]


class CallSpecBuilder:
    def __init__(self, evaluator: Evaluator, config: PytestConfig, path: str) -> None:
        self._evaluator, self._config, self._features, self._path = evaluator, config, config.features, path
        self.id_maker = IdMaker(evaluator, config)
        self._remaining_case_count = MAX_CASES_PER_FILE
        self._ids_by_mark: dict[MarkModel, list[Value]] = {}
        self._calls_by_fixture_id: dict[int, ParametrizeCall] = {}
        self._local_parameter_keys: dict[object, str] = {}

    def get_mark_names(self, mark: MarkModel) -> list[str]:
        return self._parse_argnames(mark.arguments[0] if mark.arguments else mark.keywords.get("argnames"))[0]

    def get_overriding_names(self, mark: MarkModel) -> frozenset[str]:
        """Return the names of the fixtures that `mark` overrides before pytest computes the closure."""
        indirect = self._evaluator.resolve_recursively(mark.keywords.get("indirect", False))
        if indirect and not self._features.partly_indirect_overrides:
            return frozenset()
        return _get_direct_names(self.get_mark_names(mark), indirect)

    def build_mark_call(self, mark: MarkModel, fixtures: FixtureTable) -> ParametrizeCall:
        if len(mark.arguments) > 2:
            raise UndecidableError("unsupported arguments of parametrize")
        arguments = dict(zip(("argnames", "argvalues"), mark.arguments, strict=False)) | mark.keywords
        is_imported = mark.path != self._path
        if is_imported and any(
            isinstance(self._evaluator.force_value(value), IteratorModel) for value in arguments.values()
        ):
            raise UndecidableError("an iterator that tests in other files may exhaust")
        if "ids" not in arguments or "argvalues" not in arguments:
            return self.build_call(fixtures, **arguments)
        # pytest computes the IDs of a mark once, and passes them as `ids` for every later test with that mark.
        call = self.build_call(fixtures, **arguments | {"ids": self._ids_by_mark.get(mark, arguments["ids"])})
        self._ids_by_mark.setdefault(mark, [HIDDEN_PARAM if case_id is None else case_id for case_id in call.ids])
        if is_imported and call.ids != self.build_call(fixtures, **arguments | {"ids": self._ids_by_mark[mark]}).ids:
            raise UndecidableError("which test is the first to use a mark whose IDs need escaping")
        return call

    def build_fixture_call(self, name: str, fixtures: FixtureTable) -> ParametrizeCall | None:
        """Return the call for the closest used definition of the fixture `name` that has `params`, if any."""
        for fixture in reversed(fixtures.chains.get(name, ())):
            if self._evaluator.force_value(fixture.params) is not None:
                if id(fixture) not in self._calls_by_fixture_id:
                    self._calls_by_fixture_id[id(fixture)] = self.build_call(
                        fixtures, name, fixture.params, indirect=True, ids=fixture.ids, scope=fixture.scope
                    )
                return self._calls_by_fixture_id[id(fixture)]
            if name not in fixture.requests:
                break
        return None

    def build_call(
        self, fixtures: FixtureTable, /, argnames: Value = None, argvalues: Value = None, **options: Value
    ) -> ParametrizeCall:
        if options.keys() - {"indirect", "ids", "scope"}:
            raise UndecidableError("unsupported arguments of parametrize")
        evaluator = self._evaluator
        names, has_single_values = self._parse_argnames(argnames)
        if isinstance(evaluator.resolve_value(argvalues), IteratorModel) and self._features.warns_of_iterators:
            evaluator.record_fact("warning", "an iterator as the values of parametrize")
        rows = [self._build_row(entry, len(names), has_single_values) for entry in evaluator.iterate_value(argvalues)]
        marks = [tuple(resolve_mark(evaluator, mark) for mark in evaluator.iterate_value(row.marks)) for row in rows]
        if not rows:
            rows, marks = [ParameterSetModel(*[NOTSET] * len(names), id="NOTSET")], [(self._create_empty_set_mark(),)]
        direct_names = _get_direct_names(names, evaluator.resolve_recursively(options.get("indirect", False)))
        scope = evaluator.resolve_value(options.get("scope"))
        if scope is None:
            scopes = [fixtures.get_scope(name) for name in names if name in fixtures.chains and not direct_names]
            scope = min(scopes, key=SCOPES.index, default="function")
        has_usefixtures = any(mark.name == "usefixtures" for row_marks in marks for mark in row_marks)
        if "request" in names or scope not in SCOPES or has_usefixtures:
            raise UndecidableError("a use of parametrize that pytest rejects")
        case_ids = self._make_ids(names, rows, evaluator.resolve_value(options.get("ids")))
        return ParametrizeCall(names, direct_names, scope, rows, case_ids, marks)

    def _parse_argnames(self, argnames: Value) -> tuple[list[str], bool]:
        """Return the names, and whether each entry of `argvalues` is a single value rather than a row."""
        argnames = self._evaluator.resolve_recursively(argnames)
        if not isinstance(argnames, str):
            names = list(self._evaluator.iterate_value(argnames))
            if not all(isinstance(name, str) for name in names):
                raise UndecidableError("names that are not strings")
            return names, False
        names = [name.strip() for name in argnames.split(",") if name.strip()]
        is_tuple_syntax = self._features.trailing_comma_unpacks and argnames.rstrip().endswith(",")
        return names, len(names) == 1 and not is_tuple_syntax

    def _build_row(self, entry: Value, name_count: int, is_single_value: bool) -> ParameterSetModel:
        """Convert one `entry` of `argvalues`. Force it only if it may be a `pytest.param`."""
        if not (isinstance(entry, DeferredValue) and entry.origin and "test" not in entry.origin):
            entry = self._evaluator.force_value(entry)
            if isinstance(entry, UnknownValue):
                entry = entry.to_derived_value().with_type(entry.native_type)
            is_plain_data = type(entry) in (list, dict) or (isinstance(entry, Model) and entry.native_type is object)
            if not (is_plain_data and is_single_value):
                entry = self._evaluator.resolve_value(entry)
        if isinstance(entry, ParameterSetModel):
            row = entry
        else:
            row = ParameterSetModel(entry)
            if not is_single_value:
                row.values = tuple(entry) if type(entry) is list else entry
        if isinstance(row.values, IteratorModel) or (type(row.values) is tuple and len(row.values) != name_count):
            raise UndecidableError("a row of the wrong length")
        return row

    def _create_empty_set_mark(self) -> MarkModel:
        name = self._config.get_plugin_ini("empty_parameter_set_mark", "string", "") or "skip"
        if name not in ("skip", "xfail"):
            raise UndecidableError("an empty list of cases, which empty_parameter_set_mark rejects")
        return MarkModel(name)

    def _make_ids(self, names: Sequence[str], rows: Sequence[ParameterSetModel], ids: Value) -> list[CaseId]:
        if ids is None or is_callable(ids):
            return self.id_maker.make_ids(names, rows, (), ids)
        entries, is_iterator = self._evaluator.iterate_value(ids), isinstance(ids, IteratorModel)
        explicit_ids = list(itertools.islice(entries, len(rows)) if is_iterator else entries)
        if explicit_ids and len(explicit_ids) != len(rows) and not is_iterator:
            raise UndecidableError("a number of IDs that differs from the number of cases")
        return self.id_maker.make_ids(names, rows, explicit_ids, None)

    def build_cases(self, calls: Sequence[ParametrizeCall]) -> list[CollectedCase]:
        names = [name for call in calls for name in call.names]
        if len(set(names)) < len(names):
            raise UndecidableError("a name that is parametrized twice")
        case_count = math.prod(len(call.rows) for call in calls)
        if case_count > self._remaining_case_count:
            raise UndecidableError(f"more cases than the limit of {MAX_CASES_PER_FILE:,} in a file")
        self._remaining_case_count -= case_count
        case_ids = [
            "-".join(visible_parts) if (visible_parts := [part for part in parts if part is not None]) else None
            for parts in itertools.product(*(call.ids for call in calls))
        ]
        has_secrets = any(map(may_be_secret_argument, names))
        if not (has_secrets or any(call.scope != "function" or any(call.marks) for call in calls)):
            return [CollectedCase(case_id) for case_id in case_ids]
        cases = []
        for case_index, row_indexes in enumerate(iter_row_indexes(calls)):
            selected_rows = list(zip(calls, row_indexes, strict=True))
            marks = tuple(mark.name for call, row_index in selected_rows for mark in call.marks[row_index])
            parameters = [
                parameter
                for call, row_index in selected_rows
                if call.scope != "function"
                for parameter in self._build_higher_scoped_parameters(call, row_index, case_index)
            ]
            secrets = self._find_secrets(selected_rows, case_ids[case_index] or "") if has_secrets else ()
            cases.append(CollectedCase(case_ids[case_index], marks, tuple(parameters), secrets=secrets))
        return cases

    def _find_secrets(self, rows: Sequence[tuple[ParametrizeCall, int]], case_id: str) -> tuple[str, ...]:
        """Return the values of secret arguments that occur in `case_id`. An unknown value cannot occur there."""
        arguments = {}
        for call, row_index in rows:
            with suppress(UndecidableError):
                for name, value in zip(
                    call.names, self._evaluator.iterate_value(call.rows[row_index].values), strict=False
                ):
                    if may_be_secret_argument(name):
                        arguments[name] = self._evaluator.force_value(value)
        return tuple(secret for secret in find_secret_arguments(arguments) if secret in case_id)

    def _build_higher_scoped_parameters(
        self, call: ParametrizeCall, row_index: int, case_index: int
    ) -> Iterator[HigherScopedParameter]:
        """pytest indexes a direct parameter by `case_index`, and an indirect one by `row_index`."""
        uses_values = self._features.regroups_by_value
        values = self._evaluator.iterate_value(call.rows[row_index].values) if uses_values else call.names
        for name, value in zip(call.names, values, strict=True):
            index = case_index if name in call.direct_names else row_index
            yield HigherScopedParameter(call.scope, name, self._compute_key(value, index, call.scope))

    def _compute_key(self, value: Value, index: int, scope: str) -> str:
        """Return a key that is equal for two parameters exactly if pytest groups their tests together."""
        value = self._evaluator.force_value(value)
        value = self._evaluator.resolve_recursively(value) if type(value) is tuple else value
        native_value = value.native_value if isinstance(value, NativeModel) else value
        if (key := compute_parameter_key(native_value, index, self._features.regroups_by_value)) is not None:
            return key
        if scope in ("module", "class"):
            local_keys = self._local_parameter_keys
            return local_keys.setdefault((type(value), value), f"local:{len(local_keys)}")
        if (
            isinstance(value, ClassModel | FunctionModel)
            and "." not in value.get_attribute("__qualname__")
            and value.get_attribute("__name__") != "<lambda>"
        ):
            kind = "type" if isinstance(value, ClassModel) else "function"
            return f"{kind}:{value.get_attribute('__module__')}.{value.get_attribute('__qualname__')}"
        if isinstance(value, enum.Enum) and value.name and "." not in (enum_class := type(value)).__qualname__:
            return f"{enum_class.__name__}:{enum_class.__module__}.{enum_class.__qualname__}.{value.name}"
        raise UndecidableError(f"what a {scope}-scoped parameter equals in other files")


def iter_row_indexes(calls: Sequence[ParametrizeCall]) -> Iterator[tuple[int, ...]]:
    """Yield, for each case in order, the index of its row in each of `calls`."""
    return itertools.product(*(range(len(call.rows)) for call in calls))


def _get_direct_names(names: Sequence[str], indirect: Value) -> frozenset[str]:
    if isinstance(indirect, bool):
        return frozenset(() if indirect else names)
    if not isinstance(indirect, list | tuple) or not set(indirect) <= set(names):
        raise UndecidableError("a value of indirect that pytest rejects")
    return frozenset(names) - set(indirect)


def _escape_id(text: str | bytes) -> str:
    if isinstance(text, bytes):
        return text.decode("ascii", "backslashreplace").translate(CONTROL_CHARACTER_ESCAPES)
    return text.encode("unicode_escape").decode("ascii").translate(CONTROL_CHARACTER_ESCAPES)
