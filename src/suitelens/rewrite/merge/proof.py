"""Prove that a merged test is equivalent to the original tests.

Substituting each case's values into the merged body must reproduce the syntax tree of the corresponding original. The
proof reads only the generated code, so that it is independent of the code generator.
"""

import ast
import copy
from collections.abc import Mapping, Sequence
from typing import Any

from suitelens.check.siblings import LiteralSlot, flatten_trees, get_literal_keys
from suitelens.source.syntax import FunctionNode, get_identifiers

type _Arguments = dict[str, LiteralSlot]
"""The values of one case, by parameter name."""
type _ParsedMerge = tuple[Any, list[_Arguments]]
"""The merged function without the code that supplies its cases, and those cases."""


def is_equivalent_merge(merged: ast.stmt, originals: Sequence[FunctionNode]) -> bool:
    if not isinstance(merged, FunctionNode) or not (parsed := _parse_subtests(merged) or _parse_parametrized(merged)):
        return False
    function, cases = parsed
    return len(cases) == len(originals) and all(
        _reproduces_original(function, arguments, original)
        for arguments, original in zip(cases, originals, strict=True)
    )


def _is_same_syntax(first: Sequence[object], second: Sequence[object]) -> bool:
    (first_shape, first_slots), (second_shape, second_slots) = flatten_trees(first), flatten_trees(second)
    return first_shape == second_shape and get_literal_keys(first_slots) == get_literal_keys(second_slots)


def _parse_parametrized(merged: FunctionNode) -> _ParsedMerge | None:
    match merged.decorator_list:
        case [*decorators, ast.Call(ast.Attribute(attr="parametrize"), [argnames, ast.List(calls)], [])]:
            names = [name.strip() for slot in flatten_trees([argnames])[1] for name in str(slot.value).split(",")]
            parameters = merged.args.args
            required_names = {parameter.arg for parameter in parameters[: len(parameters) - len(merged.args.defaults)]}
            signature = copy.replace(merged.args, args=[node for node in parameters if node.arg not in names])
            cases = _parse_cases(names, [call.args for call in calls if isinstance(call, ast.Call)])
            if cases and required_names.issuperset(names):
                return copy.replace(merged, args=signature, decorator_list=decorators), cases
    return None


def _parse_subtests(merged: FunctionNode) -> _ParsedMerge | None:
    """Parse a body that only assigns a list of tuples, and runs one subtest for each."""
    match merged.body:
        case [
            ast.Assign([ast.Name(list_name)], ast.List(rows)),
            ast.For(ast.Tuple(targets), ast.Name(iterated_name), [ast.With([item], body)], []),
        ] if list_name == iterated_name and merged.args.args:
            names = list(map(ast.unparse, targets))
            is_subtest = ast.unparse(item) == f"{merged.args.args[0].arg}.subTest({names[0]})"
            nodes = [*ast.walk(statement) for statement in body]
            # The loop must not be left early, and its own variables must not capture a name that the body uses.
            is_isolated = not any(isinstance(node, ast.Return) for node in nodes) and not any(
                {list_name, names[0]}.intersection(get_identifiers(node)) for node in nodes
            )
            cases = _parse_cases(names[1:], [row.elts[1:] for row in rows if isinstance(row, ast.Tuple)])
            if cases and is_subtest and is_isolated and len(cases) == len(rows) and names[0] not in names[1:]:
                return copy.replace(merged, body=body), cases
    return None


def _parse_cases(names: list[str], rows: list[list[ast.expr]]) -> list[_Arguments]:
    """Return no cases unless each of `rows` has one literal for each of `names`."""
    cases = list(map(flatten_trees, rows))
    # A list that contains only literals flattens to its length, followed by two entries per literal.
    is_valid = all(len(slots) == len(set(names)) == len(shape) // 2 for shape, slots in cases)
    return [dict(zip(names, slots, strict=True)) for _, slots in cases if is_valid]


def _reproduces_original(merged: FunctionNode, arguments: _Arguments, original: FunctionNode) -> bool:
    assignments = {name: node for node in original.body if (name := _get_assigned_parameter(node, arguments))}
    constant_arguments = _find_constant_arguments(original, arguments, assignments)
    original_body = [statement for statement in original.body if statement not in assignments.values()]
    return (
        _is_same_syntax(
            [type(merged), merged.type_params, merged.args, merged.returns, merged.decorator_list],
            [type(original), original.type_params, original.args, original.returns, original.decorator_list],
        )
        and constant_arguments is not None
        and _matches_after_substitution(merged.body, original_body, constant_arguments)
    )


def _get_assigned_parameter(statement: ast.stmt, arguments: _Arguments) -> str | None:
    """Return `name` if `statement` is `name = literal`, and `arguments` has the same value for `name`."""
    match statement:
        case ast.Assign([ast.Name(name)], value) if name in arguments:
            return name if _is_same_syntax([value], [arguments[name].node]) else None
    return None


def _find_constant_arguments(
    original: FunctionNode, arguments: _Arguments, assignments: Mapping[str, ast.stmt]
) -> _Arguments | None:
    """Return the `arguments` that are never rebound, or None if a parameter would capture another use of its name."""
    constant_arguments = dict(arguments)
    ignored_nodes = {original, *(*ast.walk(statement) for statement in assignments.values())}
    for node in ast.walk(original):
        for name in () if node in ignored_nodes else arguments.keys() & get_identifiers(node):
            if not (name in assignments and isinstance(node, ast.Name) and node.lineno > assignments[name].lineno):
                return None
            if not isinstance(node.ctx, ast.Load):
                constant_arguments.pop(name, None)
    return constant_arguments


def _matches_after_substitution(merged: list[ast.stmt], original: list[ast.stmt], arguments: _Arguments) -> bool:
    """Compare two bodies entry by entry, which is possible because a name and a literal both flatten to two entries."""
    (merged_shape, merged_slots), (original_shape, original_slots) = flatten_trees(merged), flatten_trees(original)
    if len(merged_shape) != len(original_shape):
        return False
    shape, slots, remaining_slots = list(merged_shape), [], iter(merged_slots)
    for index, (merged_entry, original_entry) in enumerate(zip(merged_shape, original_shape, strict=True)):
        if merged_entry is LiteralSlot:
            slots.append(next(remaining_slots))
        elif merged_entry is ast.Name and original_entry is LiteralSlot:
            if (slot := arguments.get(str(merged_shape[index + 1]))) is None:
                return False
            shape[index : index + 2] = LiteralSlot, type(slot.value)
            slots.append(slot)
    return tuple(shape) == original_shape and get_literal_keys(slots) == get_literal_keys(original_slots)
