"""pytest's reordering of items, which minimizes how often a higher-scoped parameter is set up."""

import enum
import sys
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Hashable

from suitelens.collection.results import CollectedItem, HigherScopedParameter

HIGHER_SCOPES = ("session", "package", "module", "class")
CROSS_FILE_SCOPES = HIGHER_SCOPES[:2]
SCALAR_TYPES = (str, bytes, int, bool, type(None))
MAX_DEPTH = 20


def reorder_items(items: list[CollectedItem]) -> list[CollectedItem]:
    """Return `items`, which are in collection order, in pytest's execution order."""
    items = sorted(items, key=lambda item: item.definition.rank) if items and items[0].definition.rank else items
    groups = _ParameterGroups(items)
    return [items[index] for index in groups.reorder_at_scope(list(range(len(items))), 0)] if groups.members else items


def _get_group_key(item: CollectedItem, parameter: HigherScopedParameter) -> Hashable:
    match parameter.scope:
        case "session":
            return parameter
        case "package":
            return parameter, item.file.relative_path.rpartition("/")[0]
        case "module":
            return parameter, item.file.path
    return parameter, item.file.path, item.definition.classes


class _ParameterGroups:
    """A group is the set of items that share one parameter. An item is represented by its index in collection order."""

    def __init__(self, items: list[CollectedItem]) -> None:
        self.members: defaultdict[int, OrderedDict[int, None]] = defaultdict(OrderedDict)
        self._groups_by_scope: list[dict[int, list[int]]] = [{} for _ in HIGHER_SCOPES]
        group_ids: dict[Hashable, int] = {}
        for index, item in enumerate(items):
            for parameter in item.case.higher_scoped_parameters:
                group = group_ids.setdefault(_get_group_key(item, parameter), len(group_ids))
                self._groups_by_scope[HIGHER_SCOPES.index(parameter.scope)].setdefault(index, []).append(group)
                self.members[group][index] = None

    def reorder_at_scope(self, items: list[int], scope_index: int) -> list[int]:
        """Move each group up to its first item, and reorder the items between groups at the next lower scope."""
        if scope_index == len(HIGHER_SCOPES) or len(items) < 3:
            return items
        if not (groups_by_item := self._groups_by_scope[scope_index]):
            return self.reorder_at_scope(items, scope_index + 1)
        item_set, queue = set(items), deque(items)
        visited_items: set[int] = set()
        moved_groups: set[int] = set()
        ordered_items: list[int] = []
        segment: list[int] = []
        while queue:
            if (item := queue.popleft()) in visited_items:
                continue
            if not (new_groups := [group for group in groups_by_item.get(item, ()) if group not in moved_groups]):
                visited_items.add(item)
                segment.append(item)
                continue
            moved_groups.add(new_groups[-1])
            for member in reversed([member for member in self.members[new_groups[-1]] if member in item_set]):
                queue.appendleft(member)
                self._move_to_front(member)
            ordered_items += self.reorder_at_scope(segment, scope_index + 1)
            segment = []
        return ordered_items + self.reorder_at_scope(segment, scope_index + 1)

    def _move_to_front(self, item: int) -> None:
        """Make `item` the first member of each of its groups."""
        for groups_by_item in self._groups_by_scope:
            for group in groups_by_item.get(item, ()):
                self.members[group].move_to_end(item, last=False)


def compute_parameter_key(value: object, index: int, by_value: bool) -> str | None:
    """Return the key of the parameter `value` at `index`, or None if it can be compared only in its own process.

    `by_value` is whether the installed pytest compares hashable parameters by value instead of by index.
    """
    if not by_value:
        return f"index:{index}"
    try:
        hash(value)
    except TypeError:
        return f"index:{index}"
    canonical_form = _format_canonically(value, 0)
    return None if canonical_form is None else f"{type(value).__name__}:{canonical_form}"


def _format_canonically(value: object, depth: int) -> str | None:
    """Return the same string for equal values, even of different types, as in `(1,) == (True,) == (1.0,)`."""
    value_type = type(value)
    if isinstance(value, int) and value_type in (int, bool):
        return hex(value)
    if isinstance(value, float) and value_type is float:
        return None if value != value else hex(int(value)) if value.is_integer() else repr(value)
    if value_type in SCALAR_TYPES:
        return ascii(value)
    if isinstance(value, tuple | frozenset) and value_type in (tuple, frozenset) and depth < MAX_DEPTH:
        parts = [part for element in value if (part := _format_canonically(element, depth + 1)) is not None]
        if len(parts) == len(value):
            return f"({','.join(parts)})" if value_type is tuple else f"{{{','.join(sorted(parts))}}}"
    if isinstance(value, enum.Enum) and depth == 0 and (enum_name := _get_importable_name(value_type)):
        return f"{enum_name}.{value.name}" if value.name else None
    return _get_importable_name(value) if value_type in (type, types.FunctionType) else None


def _get_importable_name(value: object) -> str | None:
    module, name = getattr(value, "__module__", ""), getattr(value, "__qualname__", "")
    return f"{module}.{name}" if getattr(sys.modules.get(module), "__dict__", {}).get(name) is value else None
