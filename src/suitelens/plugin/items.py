"""The size of a pytest item, from its markers or from `--suitelens-sizes`."""

from collections.abc import Set
from typing import NamedTuple

import pytest

from suitelens.errors import SuitelensError
from suitelens.plugin.recorded_ids import get_recorded_id_plugin
from suitelens.pytest_internals import iter_mark_levels
from suitelens.sizes import SIZES_BY_NAME, TestSize, resolve_marked_size
lazy from suitelens.collection.selection import SelectionExpression
lazy from suitelens.results.document import RecordedTest
lazy from suitelens.results.loading import read_sizes_and_durations


class SizeMarker(NamedTuple):
    size: TestSize | None
    timeout: float | None = None
    error_message: str | None = None
    """Set if the markers conflict, or have an invalid `timeout`."""


NO_SIZE_MARKER = SizeMarker(None)
PLAIN_SIZE_MARKERS = frozendict({name: SizeMarker(size) for name, size in SIZES_BY_NAME.items()})
RECORDED_TESTS_KEY: pytest.StashKey[list[RecordedTest]] = pytest.StashKey()
HAS_RECORDED_SIZE_KEY = pytest.StashKey[bool]()
"""Set on an item whose size marker comes from `--suitelens-sizes`, and so is not reported as a marker."""


def get_size_marker(item: pytest.Item) -> SizeMarker:
    """Return the size marker that applies to `item`, validated against the other size markers on its level."""
    marks = [mark for node in item.iter_parents() for mark in node.own_markers if mark.name in SIZES_BY_NAME]
    if not marks:
        return NO_SIZE_MARKER
    if len(marks) == 1 and not marks[0].kwargs:
        return PLAIN_SIZE_MARKERS[marks[0].name]
    levels = list(iter_mark_levels(item))
    size = resolve_marked_size([mark.name for mark in level] for level in levels)
    level = next(level for level in levels if any(mark.name == size for mark in level))
    marks = [mark for mark in level if mark.name in SIZES_BY_NAME]
    if any(mark.name != size for mark in marks):
        sizes = sorted({SIZES_BY_NAME[mark.name] for mark in marks}, key=lambda size: size.rank)
        message = f"{_find_marked_nodeid(item, marks[0])} is marked both {' and '.join(sizes)}: keep one size marker"
        return SizeMarker(size, error_message=message)
    timeouts = []
    for mark in marks:
        if (timeout := mark.kwargs.get("timeout")) is None:
            continue
        if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout > 0:
            message = f"the {size} marker's timeout must be a number of seconds above 0, not {timeout!r}"
            return SizeMarker(size, error_message=f"{_find_marked_nodeid(item, mark)}: {message}")
        timeouts.append(timeout)
    return SizeMarker(size, min(timeouts, default=None))


def _find_marked_nodeid(item: pytest.Item, mark: pytest.Mark) -> str:
    return next(node.nodeid for node, node_mark in item.iter_markers_with_node(mark.name) if node_mark is mark)


def find_wrongly_selected_items(items: list[pytest.Item], mark_expression: str) -> list[pytest.Item]:
    """Return those of the selected `items` that `-m` matches only through a size marker that a closer one overrides."""
    wrong_items = []
    for item in items:
        mark_names = {mark.name for mark in item.iter_markers()}
        if len(sizes := mark_names & SIZES_BY_NAME.keys()) > 1:
            effective_names = mark_names - sizes | {get_size_marker(item).size}
            wrong_items += [] if _matches_marks(mark_expression, effective_names) else [item]
    return wrong_items


def _matches_marks(mark_expression: str, mark_names: Set[str | None]) -> bool:
    return SelectionExpression(mark_expression, "-m").matches(lambda name, _: name in mark_names)


def load_recorded_tests(config: pytest.Config) -> list[RecordedTest]:
    """Return the tests in the `--suitelens-sizes` file, which is read once per run."""
    if RECORDED_TESTS_KEY not in config.stash:
        path = config.invocation_params.dir / config.option.suitelens_sizes
        try:
            config.stash[RECORDED_TESTS_KEY] = read_sizes_and_durations(str(path))
        except SuitelensError as error:
            raise pytest.UsageError(f"--suitelens-sizes: {error}") from None
    return config.stash[RECORDED_TESTS_KEY]


def apply_recorded_sizes(config: pytest.Config, items: list[pytest.Item]) -> None:
    sizes = {test.nodeid: test.size for test in load_recorded_tests(config)}
    markers = {size: getattr(pytest.mark, size.value) for size in set(sizes.values()) if size}
    recorded_ids = get_recorded_id_plugin(config)
    recorded_ids.redact_items(items)
    for item in items:
        # Release 0.1.0 did not redact node IDs.
        size = sizes.get(recorded_ids.get_recorded_nodeid(item.nodeid)) or sizes.get(item.nodeid)
        if size and get_size_marker(item).size is None:
            item.add_marker(markers[size])
            item.stash[HAS_RECORDED_SIZE_KEY] = True
