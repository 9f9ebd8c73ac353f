"""Choose the names in a merged test: the function name, the parameter IDs and the parameter names."""

import ast
import builtins
import keyword
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from typing import NamedTuple

from suitelens.check.siblings import SiblingGroup
from suitelens.nodeids import split_last_name
from suitelens.rewrite.merge.safety import TemplateFunction, UnsafeMergeError
from suitelens.source.syntax import FunctionNode, get_called_name, get_identifiers

SNAKE_CASE_BOUNDARY = re.compile(r"(?<=[^_])(?=_)")
CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[^_])(?=_)|(?<=[a-z0-9])(?=[A-Z])")
NUMBERED_NAME = re.compile(r"(.*[^\d_])(\d*)")
STOP_WORDS = frozenset(
    "and as at by for from has if in is no non not of on or should the to using via when with without".split()
)
"""Words with which neither a function name nor a parameter ID should end."""
MIN_WORD_FREQUENCY = 0.6
"""The fraction of the test names that must contain a word for the merged name to use it."""

RESERVED_NAMES = frozenset({*keyword.kwlist, *dir(builtins), "request", "pytest", "self", "cls"})
MAX_PARAMETER_NAME_LENGTH = 30
MAX_SAMPLED_SLOTS = 10
"""Only this many of the literals that a parameter replaces are considered for its name."""
LABELED, UNLABELED, EXPECTED_VALUE, ASSERTION_MESSAGE = range(4)
"""The ranks of name hints. If a parameter replaces several literals, the hint with the lowest rank applies."""
EQUALITY_ASSERTION = re.compile(r"assert_?\w*(equals?|close)|eq_?", re.IGNORECASE)
DATA_NODE_TYPES = (ast.List, ast.Tuple, ast.Set, ast.Dict, ast.UnaryOp, ast.Starred)
"""The nodes that build a value from literals without calling anything."""
LOOKUP_METHODS = frozenset({"get", "pop", "getlist", "setdefault"})
HTTP_METHODS = frozenset({"get", "post", "put", "patch", "delete", "head", "options"})
NAMES_BY_TYPE = frozendict({str: "text", bytes: "data", bool: "flag", int: "number", float: "number"})

type _Ancestry = list[tuple[ast.AST, ast.AST]]
type _NameHint = tuple[int, tuple[str, ...]]
"""A rank, and names in order of preference. Later names are more specific, to resolve conflicts between parameters."""


class MergedParameter(NamedTuple):
    name: str
    slot_indexes: tuple[int, ...]
    """The literals that it replaces. Within each original test, they are equal."""
    replaced_assignment: ast.stmt | None = None
    """The statement `name = literal` that it makes redundant."""


def choose_name_and_ids(
    group: SiblingGroup, is_test_name: Callable[[str], bool], namespaces: Sequence[Collection[str]]
) -> tuple[str, list[str]]:
    """Return the words that the test names have in common as the merged name, and each remainder as a parameter ID."""
    function, original_names = group.members[0].node, [member.node.name for member in group.members]
    word_lists = _split_into_words(original_names)
    prefix = _find_common_prefix(word_lists)
    while len(prefix) > 1 and _is_stop_word(prefix[-1]):
        prefix.pop()
    remainders = [words[len(prefix) :] for words in word_lists]
    suffix = _find_common_prefix([words[:0:-1] for words in remainders])[::-1]
    if suffix and any(_is_stop_word(words[-len(suffix) - 1]) for words in remainders):
        suffix = []
    parameter_ids = ["".join(words[: len(words) - len(suffix)]).strip("_") or "default" for words in remainders]
    stem = "".join(prefix + suffix)
    if len(prefix + suffix) < 2:
        callees = (getattr(getattr(node, "func", None), "id", "") for node in _get_asserted_expressions(function))
        callee = next((_convert_to_snake_case(name) for name in callees if name and not hasattr(builtins, name)), "")
        topic = _join_frequent_words(remainders) or callee or _get_scope_topic(group)
        stem = f"{stem or 'test'}_{topic}"
    for base_name in (stem, function.name):
        variants = _iter_name_variants(base_name, function)
        name = next(name for name in variants if name in original_names or all(name not in used for used in namespaces))
        if is_test_name(name):
            return name, parameter_ids if len(set(parameter_ids)) == len(parameter_ids) else original_names
    raise UnsafeMergeError("no name for the merged test would match `python_functions`")


def _split_into_words(names: list[str]) -> list[list[str]]:
    """Split each name, keeping a word's leading underscores. In `test_sum1` and `test_sum2`, the number is a word."""
    matches = [match for name in names if (match := NUMBERED_NAME.fullmatch(name))]
    if len(matches) == len(names) and len({match.group(1) for match in matches}) == 1:
        return [[*SNAKE_CASE_BOUNDARY.split(match.group(1)), match.group(2)] for match in matches]
    boundary = SNAKE_CASE_BOUNDARY if all("_" in name for name in names) else CAMEL_CASE_BOUNDARY
    return [boundary.split(name) for name in names]


def _find_common_prefix(word_lists: list[list[str]]) -> list[str]:
    return [words[0] for words in takewhile(lambda words: len(set(words)) == 1, zip(*word_lists, strict=False))]


def _is_stop_word(word: str) -> bool:
    return word.strip("_").lower() in STOP_WORDS


def _join_frequent_words(word_lists: list[list[str]]) -> str:
    words = (*dict.fromkeys(map(_convert_to_snake_case, word_list)) for word_list in word_lists)
    frequencies = Counter(word for word in words if len(word) > 2 and not _is_stop_word(word))
    threshold = max([*frequencies.values(), MIN_WORD_FREQUENCY * len(word_lists)])
    return "_".join(word for word, frequency in frequencies.items() if frequency >= threshold)


def _get_asserted_expressions(function: FunctionNode) -> list[ast.expr]:
    """Return the condition of each top-level `assert`, or its left operand if it is a comparison."""
    conditions = [statement.test for statement in function.body if isinstance(statement, ast.Assert)]
    return [condition.left if isinstance(condition, ast.Compare) else condition for condition in conditions]


def _get_scope_topic(group: SiblingGroup) -> str:
    scope_name = os.path.basename(split_last_name(group.scope.nodeid)[1]).removesuffix(".py")
    words = _convert_to_snake_case(scope_name).split("_")
    return "_".join(word for word in words if word not in ("test", "tests") and word.isascii()) or "cases"


def _iter_name_variants(name: str, function: FunctionNode) -> Iterator[str]:
    yield name
    for node in reversed(_get_asserted_expressions(function)):
        if isinstance(node, ast.Attribute) and (attribute := _describe_expression(node)) not in name:
            yield f"{name}_{attribute}"
    yield f"{name}_cases"
    yield from (f"{name}_cases_{number}" for number in count(2))


def group_equal_slots(group: SiblingGroup) -> list[tuple[int, ...]]:
    """Return the indexes of the varying literals in source order, grouping those that are equal in every test."""
    nodes = [slot.node for slot in group.members[0].slots]
    indexes_by_values = defaultdict(list)
    for index in sorted(group.varying_indexes, key=lambda index: (nodes[index].lineno, nodes[index].col_offset)):
        indexes_by_values[tuple(member.slots[index].key for member in group.members)].append(index)
    return [tuple(indexes) for indexes in indexes_by_values.values()]


def choose_parameters(
    template: TemplateFunction,
    module_functions: Mapping[str, FunctionNode],
    is_fixture: Callable[[str], bool],
    is_removable: Callable[[ast.stmt], bool],
) -> list[MergedParameter]:
    """Return the parameters of the merged test: first the inputs, then the expected values."""
    group, hint_finder = template.group, _NameHintFinder(template, module_functions)
    slots, slot_groups = group.members[0].slots, group_equal_slots(group)
    parameters: dict[tuple[int, ...], MergedParameter] = {}
    candidate_names: dict[tuple[int, ...], tuple[str, ...]] = {}
    for indexes in slot_groups:
        literals = [slots[index].node for index in indexes[:MAX_SAMPLED_SLOTS]]
        for literal in literals:
            name, assignment = _find_replaceable_variable(template, literal, is_shared=len(indexes) > 1)
            if assignment and is_removable(assignment) and not is_fixture(name) and name != "request":
                parameters.setdefault(indexes, MergedParameter(name, indexes, assignment))
        if indexes not in parameters:
            values = [member.slots[indexes[0]].value for member in group.members]
            hints = (hint_finder.find_hint(literal, values) for literal in literals)
            candidate_names[indexes] = min(hints, key=lambda hint: hint[0])[1]

    # A parameter must neither capture a name that the test uses nor be shadowed by one.
    taken_names = RESERVED_NAMES | {*get_identifiers(node) for node in template.parents}

    def is_available(name: str) -> bool:
        is_valid = name.isidentifier() and name.isascii() and len(name) <= MAX_PARAMETER_NAME_LENGTH
        return is_valid and name not in taken_names and not is_fixture(name)

    names = _assign_unique_names(list(candidate_names.values()), is_available)
    for indexes, name in zip(candidate_names, names, strict=True):
        parameters[indexes] = MergedParameter(name, indexes)
    return sorted(map(parameters.__getitem__, slot_groups), key=lambda parameter: parameter.name.startswith("expected"))


def _find_replaceable_variable(
    template: TemplateFunction, literal: ast.AST, *, is_shared: bool
) -> tuple[str, ast.stmt | None]:
    """Return the name and statement of a top-level `name = literal` that can become a parameter, or ("", None).

    `is_shared` means that the parameter also replaces other literals, so the variable must never be rebound.
    """
    match statement := template.parents[literal]:
        case ast.Assign([ast.Name(name) as target]) if statement in template.node.body[:-1] and name[0] != "_":
            other_uses = (node for node in template.parents if node is not target and name in get_identifiers(node))
            if all(
                isinstance(node, ast.Name)
                and node.lineno > statement.lineno
                and (isinstance(node.ctx, ast.Load) or not is_shared)
                for node in other_uses
            ):
                return name, statement
    return "", None


def _assign_unique_names(candidate_lists: Sequence[tuple[str, ...]], is_available: Callable[[str], bool]) -> list[str]:
    """Give each parameter its first candidate name that no other parameter has, or else a numbered name."""
    remaining = [_filter_candidate_names(names, is_available) for names in candidate_lists]
    for _ in range(max(map(len, remaining), default=0)):
        first_counts = Counter(names[0] for names in remaining)
        alternative_counts = Counter(*set(names[1:]) for names in remaining)
        unique_alternatives = [[name for name in names[1:] if alternative_counts[name] == 1] for names in remaining]
        remaining = [
            alternatives if first_counts[names[0]] > 1 and alternatives else names
            for names, alternatives in zip(remaining, unique_alternatives, strict=True)
        ]
    # `expected_loc_1` is more descriptive than `expected_1`.
    is_ambiguous = sum(names[0] == "expected" for names in remaining) > 1
    base_names = [names[:2][-1] if is_ambiguous and names[0] == "expected" else names[0] for names in remaining]
    assigned_names: list[str] = []
    for name in base_names:
        if base_names.count(name) > 1 or not is_available(name):
            numbered_names = (f"{name[: MAX_PARAMETER_NAME_LENGTH - 6]}_{number}" for number in count(1))
            used_names = {*assigned_names, *base_names}
            name = next(other for other in numbered_names if other not in used_names and is_available(other))
        assigned_names.append(name)
    return assigned_names


def _filter_candidate_names(names: tuple[str, ...], is_available: Callable[[str], bool]) -> list[str]:
    preferred = names[0]
    variant = f"raw_{preferred}" if preferred in ("url", "path") else f"{preferred}_value"
    variants = [] if is_available(preferred) else [variant]
    # `expected_status` is more descriptive than `expected_value`, but `timeout_value` is the closest to `timeout=`.
    ordered_names = [*names, *variants] if preferred == "expected" else [*variants, *names]
    return list(filter(is_available, ordered_names)) or ["value"]


@dataclass(frozen=True, slots=True)
class _NameHintFinder:
    """Derives parameter names from how a test uses a literal, such as the `module_functions` that it is passed to."""

    _template: TemplateFunction
    _module_functions: Mapping[str, FunctionNode]

    def find_hint(self, literal: ast.AST, values: Sequence[object]) -> _NameHint:
        ancestry = list(self._template.iter_ancestry(literal))
        (_, parent), (outermost_expression, statement) = ancestry[0], ancestry[-1]
        if isinstance(statement, ast.Assert) and outermost_expression is statement.msg:
            return ASSERTION_MESSAGE, ("message", "failure_message")
        labels = [label for pair in ancestry if (label := self._get_label(*pair))]
        if (actual := _find_compared_expression(ancestry)) is not None:
            if isinstance(parent, ast.Dict) and not self._get_label(literal, parent):
                labels = ["key" if literal in parent.keys else "value"]
            labels = [label for label in labels if not label.startswith("expected")]
            description = _describe_expression(actual, self._template.varying_literals)
            suffixes = [*labels[:1], "_".join(labels[1::-1]), description]
            specific_names = (f"expected_{suffix}" for suffix in dict.fromkeys([*suffixes, "result"]) if suffix)
            return EXPECTED_VALUE, ("expected", *specific_names)
        if self._has_direct_label(ancestry):
            return LABELED, (labels[0], *(f"{outer}_{labels[0]}" for outer in labels[1:2]))
        name, callee = _get_generic_name(literal, parent, values), _convert_to_snake_case(get_called_name(parent))
        qualifier = "request" if callee in HTTP_METHODS and name in ("path", "url") else callee
        is_qualified = qualifier not in ("", name)
        return UNLABELED, (name, f"{qualifier}_{name}") if is_qualified else (name,)

    def _get_label(self, child: ast.AST, parent: ast.AST) -> str:
        """Return the keyword, dict key, variable or parameter to which `parent` binds `child`, or ""."""
        match parent:
            case ast.keyword(str(name)):
                return _convert_to_snake_case(name)
            case ast.Dict(keys, values) if child in values:
                key = keys[values.index(child)]
                key_value = None if key in self._template.varying_literals else getattr(key, "value", None)
                return _convert_to_snake_case(key_value) if isinstance(key_value, str) else ""
            case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, value) | ast.For(target, value):
                return _describe_expression(target, self._template.varying_literals) if child is value else ""
            case ast.Call(ast.Name(name), arguments) if name in self._module_functions:
                signature = self._module_functions[name].args
                return _find_parameter_name(child, [*signature.posonlyargs, *signature.args], arguments)
            case ast.arguments(posonlyargs, args, defaults=defaults) if child in defaults:
                return f"default_{_find_parameter_name(child, [*posonlyargs, *args][::-1], defaults[::-1])}"
        return ""

    def _has_direct_label(self, ancestry: _Ancestry) -> bool:
        """Return whether a label applies to the literal itself: `response = get("/a")` does not label "/a"."""
        for child, parent in ancestry:
            if self._get_label(child, parent):
                return True
            if not isinstance(parent, DATA_NODE_TYPES) or isinstance(parent, ast.Dict):
                break
        return False


def _convert_to_snake_case(name: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name)).strip("_").lower()


def _describe_expression(node: ast.AST, varying_literals: Collection[ast.AST] = ()) -> str:
    """Return a name for `node`, or "". A key in `varying_literals` is not used, because it describes only one case."""
    match node:
        case ast.Name(name) | ast.Attribute(attr=name):
            return _convert_to_snake_case(name)
        case ast.Subscript(_, ast.Constant(str(name)) as key) | ast.Call(
            ast.Attribute(attr="get"), [ast.Constant(str(name)) as key]
        ):
            return "" if key in varying_literals else _convert_to_snake_case(name)
        case ast.Call(ast.Name("len")):
            return "length"
        case ast.Call():
            return _convert_to_snake_case(get_called_name(node))
        case ast.Subscript(value) | ast.Await(value):
            return _describe_expression(value, varying_literals)
    return ""


def _find_parameter_name(argument: ast.AST, parameters: list[ast.arg], arguments: list[ast.expr]) -> str:
    pairs = zip(parameters, arguments, strict=False)
    return next((_convert_to_snake_case(parameter.arg) for parameter, value in pairs if value is argument), "")


def _find_compared_expression(ancestry: _Ancestry) -> ast.AST | None:
    """If the literal is part of an expected value, return the node that it is compared with or assigned by."""
    is_data = True
    for child, parent in ancestry:
        if isinstance(parent, ast.Compare) and isinstance(ancestry[-1][1], ast.Assert):
            if child is parent.left:
                other = parent.comparators[0]
                return other if is_data and not isinstance(getattr(other, "operand", other), ast.Constant) else None
            return parent.left if is_data or _is_constructor(child) else None
        if isinstance(parent, ast.Call) and EQUALITY_ASSERTION.fullmatch(get_called_name(parent)) and parent.args[1:]:
            first, second = parent.args[:2]
            if child is second and (is_data or _is_constructor(child)):
                return first
            return second if child is first and is_data else None
        if isinstance(parent, ast.Assign) and _describe_expression(parent.targets[0]).startswith("expected"):
            return parent
        is_data = is_data and isinstance(parent, DATA_NODE_TYPES)
    return None


def _is_constructor(node: ast.AST) -> bool:
    name = get_called_name(node)
    return isinstance(node, DATA_NODE_TYPES) or name[:1].isupper() or name in ("approx", "array", "dict", "set")


def _get_generic_name(literal: ast.AST, parent: ast.AST, values: Sequence[object]) -> str:
    strings = [value for value in values if isinstance(value, str)]
    if strings and all(value.startswith("/") for value in strings):
        return "path"
    if any("://" in value for value in strings) and all("/" in value for value in strings):
        return "url"
    if isinstance(parent, ast.Subscript) and literal is parent.slice:
        return "index" if type(values[0]) is int else "key"
    is_lookup = get_called_name(parent) in LOOKUP_METHODS and literal in getattr(parent, "args", ())[:1]
    if is_lookup or (isinstance(parent, ast.Dict) and literal in parent.keys):
        return "key"
    return NAMES_BY_TYPE.get(type(values[0]), "value")
