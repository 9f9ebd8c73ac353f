"""Conversion of pytest's items to the records that static analysis also produces."""

import inspect
import os
from collections.abc import Iterable
from itertools import takewhile

import pytest

from suitelens.collection.results import CollectedCase, CollectedDefinition
from suitelens.collection.runtime.protocol import FileLocation
from suitelens.config.versions import PytestFeatures
from suitelens.nodeids import get_nodeid_path, join_nodeid

FEATURES = PytestFeatures((int(pytest.version_tuple[0]), int(pytest.version_tuple[1])))


def get_file_node(node: pytest.Item | pytest.Collector) -> pytest.File | None:
    """Return the outermost file node. A plugin may nest others in it, as pytest-describe does for each block."""
    return next((ancestor for ancestor in node.listchain() if isinstance(ancestor, pytest.File)), None)


def group_by_definition(items: Iterable[pytest.Item]) -> dict[str, list[list[pytest.Item]]]:
    """Return, by file, the groups of `items` that differ only in their parameters."""
    groups_by_file: dict[str, list[list[pytest.Item]]] = {}
    groups: dict[object, list[pytest.Item]] = {}
    for item in items:
        fixtures = tuple(getattr(item, "fixturenames", ()))
        key = id(item.parent), type(item), _get_base_name(item), fixtures, frozenset(item.extra_keyword_matches)
        if (group := groups.get(key)) is None:
            group = groups[key] = []
            groups_by_file.setdefault(str((get_file_node(item) or item).path), []).append(group)
        group.append(item)
    return groups_by_file


def get_file_location(item: pytest.Item) -> FileLocation:
    directories = [node for node in item.listchain() if isinstance(node, pytest.Directory)]
    file = get_file_node(item)
    nodeid = file.nodeid if file else get_nodeid_path(item.nodeid)
    return nodeid, [(node.name, str(node.path), isinstance(node, pytest.Package)) for node in directories]


def build_definition(items: list[pytest.Item], file_nodeid: str) -> CollectedDefinition:
    """Convert one of the groups that `group_by_definition` returns."""
    first_item = items[0]
    ancestors = first_item.listchain()[1:-1]
    file = get_file_node(first_item)
    inner_ancestors = ancestors[ancestors.index(file) + 1 :] if file else ancestors
    classes = tuple(node.name for node in inner_ancestors if not isinstance(node, pytest.Directory))
    name = _get_base_name(first_item)
    marks_by_item = [tuple([mark.name for mark in item.own_markers]) for item in items]
    function_marks = _get_common_prefix(marks_by_item)
    inherited_marks = [mark.name for mark in first_item.parent.iter_markers()] if first_item.parent else []
    nodeid_prefix = join_nodeid(file_nodeid, *classes, "")
    cases = tuple(
        CollectedCase(
            None if item.name == name else item.name[len(name) + 1 : -1],
            marks[len(function_marks) :],
            (),
            None if item.nodeid == nodeid_prefix + item.name else item.nodeid,
        )
        for item, marks in zip(items, marks_by_item, strict=True)
    )
    function = getattr(first_item, "function", None)
    keyword_attributes = filter(FEATURES.is_keyword_attribute, getattr(function, "__dict__", ()))
    source_location, line_index, _ = first_item.reportinfo()
    source_path = os.path.abspath(source_location)
    return CollectedDefinition(
        classes,
        name,
        max(line_index or 0, 0) + 1,
        (*function_marks, *inherited_marks),
        len(function_marks),
        tuple(getattr(first_item, "fixturenames", ())),
        inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function),
        cases,
        (*sorted(first_item.listextrakeywords()), *keyword_attributes),
        source_path if source_location and source_path != str((file or first_item).path) else None,
        "Function" if isinstance(first_item, pytest.Function) else type(first_item).__name__,
    )


def _get_base_name(item: pytest.Item) -> str:
    """Return the name of `item` without its parameter ID."""
    name: str = getattr(item, "originalname", item.name)
    return name if item.name.startswith(f"{name}[") and item.name.endswith("]") else item.name


def _get_common_prefix(sequences: list[tuple[str, ...]]) -> tuple[str, ...]:
    pairs = zip(min(sequences), max(sequences), strict=False)
    return tuple(name for name, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
