"""The duration of a module in microseconds: recorded where a results file has it, and otherwise estimated.

Estimates use only the module's source text. Unlike collection, that gives the same result in every environment.
"""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

from suitelens.errors import SourceError
from suitelens.nodeids import get_local_id, get_nodeid_path, join_nodeid, split_names, split_parameters
from suitelens.results.document import RecordedTest
from suitelens.source.file import Source
from suitelens.source.syntax import DefinitionNode

MIN_TEST_MICROSECONDS = 100
"""pytest's overhead for one test, which a recorded duration does not include."""
MAX_TEST_MICROSECONDS = 10**12
DESELECTED_DIVISOR = 1000
SKIPPED_DIVISOR = 10
MAX_CASE_GROUPS = 512
MAX_CASES = 1_000_000
UNMEASURED_OUTCOMES = ("not_run", "interrupted")

FUNCTION_NAME_PATTERN = re.compile(r"def[ \t]+(\w+)")
MODULE_SKIP_PATTERN = re.compile(r"^(?:\w+ = )?(?:pytest\.)?importorskip\(|allow_module_level=True", re.MULTILINE)
RANDOMNESS_PATTERN = re.compile(r"\b(?:random|secrets|[Ff]aker)\b")
VOLATILE_ID_PATTERN = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}"  # A date.
    r"|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"  # A time.
    r"|0x[0-9a-fA-F]{6,}"  # An object's address.
    r"|\d{8,}(?:\.\d+)?"  # A timestamp.
)
GENERATED_INDEX_PATTERN = re.compile(r"(?<=[^\W\d])\d+(?=-|$)")
"""The index in a generated ID such as `case0`. It is arbitrary if the values come from a set or a directory listing."""


def split_definition_and_case(nodeid: str) -> tuple[str, str]:
    """Return the name of the definition within its file, and the parameter ID, which may be empty."""
    definition, parameter_id = split_parameters(get_local_id(nodeid))
    return definition, parameter_id or ""


def compute_case_key(parameter_id: str, *, has_fixed_order: bool) -> str:
    """Return `parameter_id` without the parts that may differ between machines.

    The characters are sorted, so that an ID that lists the elements of a set has one key in any order.
    """
    stable_id = VOLATILE_ID_PATTERN.sub("", parameter_id)
    return "".join(sorted(stable_id if has_fixed_order else GENERATED_INDEX_PATTERN.sub("", stable_id)))


class CaseGroup(NamedTuple):
    """Cases of one definition that must be in the same shard."""

    key: str | None
    """The result of `compute_case_key`, or None for an equal part of the cases that have no record."""
    weight: int


class DefinitionEstimate(NamedTuple):
    name: str
    fixed_case_count: int
    """The number of cases if the source lists them in a fixed order, and otherwise 0."""
    groups: list[CaseGroup]


class ModuleEstimate(NamedTuple):
    weight: int
    is_recorded: bool = True
    iter_definitions: Callable[[], Iterable[DefinitionEstimate]] = tuple
    """Called only for a module that is to be divided, because it parses the source."""


class DurationEstimator:
    def __init__(
        self,
        tests: Sequence[RecordedTest],
        is_test_name: Callable[[str], object],
        is_selected: Callable[[RecordedTest], bool],
    ) -> None:
        self._is_test_name = is_test_name
        self._is_selected = is_selected
        self._suite_mean = _compute_mean_duration(tests) or MIN_TEST_MICROSECONDS
        self.tests_by_module: dict[str, list[RecordedTest]] = {}
        for test in tests:
            self.tests_by_module.setdefault(get_nodeid_path(test.nodeid), []).append(test)

    def estimate_module(self, nodeid: str, path: str) -> ModuleEstimate:
        """Add up the recorded durations of the module, and a mean duration for each case of a new test."""
        tests, source = self.tests_by_module.get(nodeid, []), SourceTestScanner(path, self._is_test_name)
        default_weight = _compute_mean_duration(tests) or self._suite_mean
        if self.tests_by_module and not tests and source.may_skip_module:
            default_weight //= SKIPPED_DIVISOR  # A module-level skip is the most likely reason why it has no record.
        new_names = source.function_names - {_get_function_name(get_local_id(test.nodeid)) for test in tests}
        case_counts = source.case_counts if new_names else {}
        new_count = sum(cases.total for name, cases in case_counts.items() if _get_function_name(name) in new_names)
        weight = sum(self._get_weight(test, default_weight) for test in tests) + new_count * default_weight
        iter_definitions = partial(self._iter_definitions, tests, path, new_names, default_weight)
        is_divisible = (path or nodeid).endswith(".py")  # The cells of a notebook, for example, depend on each other.
        return ModuleEstimate(weight or default_weight, bool(tests), iter_definitions if is_divisible else tuple)

    def _iter_definitions(
        self, tests: list[RecordedTest], path: str, new_names: set[str], default_weight: int
    ) -> Iterator[DefinitionEstimate]:
        source = SourceTestScanner(path, self._is_test_name)
        case_counts, has_random_ids = source.case_counts, source.may_have_random_ids
        recorded_cases = defaultdict(list)
        for test in tests:
            name, parameter_id = split_definition_and_case(test.nodeid)
            recorded_cases[name].append((parameter_id, self._get_weight(test, default_weight)))
        new_definitions = [name for name in case_counts if _get_function_name(name) in new_names]
        for name in dict.fromkeys([*recorded_cases, *new_definitions]):
            cases, recorded_count = case_counts.get(name, UNKNOWN_CASE_COUNT), len(recorded_cases[name])
            fixed_count = cases.total if cases.has_fixed_order and recorded_count <= cases.total else 0
            weights_by_key: defaultdict[str, int] = defaultdict(int)
            unkeyed_count = max(cases.total - recorded_count, 0)
            unkeyed_weight = unkeyed_count * default_weight
            for parameter_id, weight in recorded_cases[name]:
                if has_random_ids:  # Another machine may give a recorded ID to another case.
                    unkeyed_count, unkeyed_weight = unkeyed_count + 1, unkeyed_weight + weight
                else:
                    weights_by_key[compute_case_key(parameter_id, has_fixed_order=bool(fixed_count))] += weight
            group_count = min(unkeyed_count, MAX_CASE_GROUPS) if fixed_count and unkeyed_count else 1
            unrecorded_groups = [CaseGroup(None, unkeyed_weight // group_count)] * group_count
            groups = [*map(CaseGroup._make, weights_by_key.items()), *unrecorded_groups]
            yield DefinitionEstimate(name, fixed_count, groups)

    def _get_weight(self, test: RecordedTest, default_weight: int) -> int:
        weight = default_weight if test.outcome in UNMEASURED_OUTCOMES else _get_microseconds(test)
        return weight if self._is_selected(test) else weight // DESELECTED_DIVISOR + 1


def _get_function_name(local_id: str) -> str:
    """Return the name without its class: a test may be defined in one class and recorded in a subclass."""
    return split_names(local_id)[-1]


def _get_microseconds(test: RecordedTest) -> int:
    return int(min(max(test.amortized_duration * 1e6, MIN_TEST_MICROSECONDS), MAX_TEST_MICROSECONDS))


def _compute_mean_duration(tests: Sequence[RecordedTest]) -> int:
    durations = [_get_microseconds(test) for test in tests if test.outcome not in UNMEASURED_OUTCOMES]
    return sum(durations) // len(durations) if durations else 0


class CaseCount(NamedTuple):
    total: int = 1
    has_fixed_order: bool = True
    """Whether the source lists all cases, in an order that is the same on every machine."""

    def multiply_by(self, other: CaseCount) -> CaseCount:
        return CaseCount(min(self.total * other.total, MAX_CASES), self.has_fixed_order and other.has_fixed_order)


UNKNOWN_CASE_COUNT = CaseCount(1, has_fixed_order=False)


class SourceTestScanner:
    """The tests in the source text at `path`. An unreadable or invalid file has none, and pytest reports the error."""

    def __init__(self, path: str, is_test_name: Callable[[str], object]) -> None:
        self._is_test_name = is_test_name
        self._source = Source(path, b"")
        with suppress(SourceError):
            self._source = Source.read(path) if path.endswith(".py") else self._source

    @property
    def function_names(self) -> set[str]:
        """The names of the functions that may be tests, found without parsing."""
        return set(filter(self._is_test_name, FUNCTION_NAME_PATTERN.findall(self._source.text)))

    @property
    def may_skip_module(self) -> bool:
        return bool(MODULE_SKIP_PATTERN.search(self._source.text))

    @property
    def may_have_random_ids(self) -> bool:
        return bool(RANDOMNESS_PATTERN.search(self._source.text))

    @cached_property
    def case_counts(self) -> dict[str, CaseCount]:
        """The case count of each test, by the part of its node ID between the path and the parameter ID."""
        try:
            body = self._source.tree.body
        except SourceError:
            return {}
        return dict(self._iter_case_counts(body, (), CaseCount(), _find_constants(body)))

    def _iter_case_counts(
        self, body: list[ast.stmt], classes: tuple[str, ...], outer_count: CaseCount, constants: dict[str, ast.expr]
    ) -> Iterator[tuple[str, CaseCount]]:
        for node in body:
            if not isinstance(node, DefinitionNode):
                continue
            count = outer_count
            for decorator in node.decorator_list:
                count = count.multiply_by(_count_decorator_cases(decorator, constants))
            if isinstance(node, ast.ClassDef):
                yield from self._iter_case_counts(node.body, (*classes, node.name), count, constants)
            elif self._is_test_name(node.name):
                yield join_nodeid(*classes, node.name), count


def _find_constants(body: list[ast.stmt]) -> dict[str, ast.expr]:
    """Return the globals that are assigned once and occur nowhere else outside functions and classes."""
    statements = [node for node in body if not isinstance(node, DefinitionNode)]
    counts = Counter(node.id for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {
        target.id: statement.value
        for statement in statements
        if isinstance(statement, ast.Assign) and len(statement.targets) == 1
        if isinstance(target := statement.targets[0], ast.Name) and counts[target.id] == 1
    }


def _count_decorator_cases(decorator: ast.expr, constants: dict[str, ast.expr]) -> CaseCount:
    match decorator:
        case ast.Call(func=ast.Attribute(attr="parametrize"), args=[_, ast.Name(id=name), *_]) if name in constants:
            return _count_elements(constants[name])
        case ast.Call(func=ast.Attribute(attr="parametrize"), args=[_, values, *_]):
            return _count_elements(values)
        case ast.Call(func=ast.Attribute(attr="parametrize")):
            return UNKNOWN_CASE_COUNT
    return CaseCount()


def _count_elements(values: ast.expr) -> CaseCount:
    match values:
        case ast.List(elts=elements) | ast.Tuple(elts=elements):
            return CaseCount(len(elements) or 1, not any(isinstance(element, ast.Starred) for element in elements))
        case ast.Call(func=ast.Name(id="list" | "tuple"), args=[iterable]):
            return _count_elements(iterable)
        case ast.ListComp(elt=ast.Starred()):
            return UNKNOWN_CASE_COUNT
        case ast.ListComp(generators=[ast.comprehension(iter=iterable, ifs=[])]):
            return _count_elements(iterable)
        case ast.Call(func=ast.Name(id="range"), args=arguments):
            with suppress(ValueError, TypeError, OverflowError):
                return CaseCount(len(range(*map(ast.literal_eval, arguments))) or 1)
    return UNKNOWN_CASE_COUNT
