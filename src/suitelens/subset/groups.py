"""The tests that depend on each other, and must therefore run in one shard."""

import sys
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import pytest

from suitelens.collection.runtime.conversion import get_file_node

ORDER_MARKS = frozenset({"order", "run"})
"""Those of pytest-order and pytest-ordering."""
DEPENDENCY_MARKS = frozenset({"dependency", "depends", "incremental"})
"""Those of pytest-dependency, of pytest-depends, and of the recipe in pytest's documentation."""
GROUPING_MARKS = ORDER_MARKS | DEPENDENCY_MARKS | {"xdist_group"}
ANY_DEPENDENCY = ("any dependency",)


def find_test_groups(config: pytest.Config, items: Sequence[pytest.Item]) -> list[list[pytest.Item]]:
    """Return the groups among `items`. A test that is in none may run in any shard.

    A file with an order or a dependency stays whole, since its unmarked tests may rely on the marked ones.
    """
    parents: dict[Hashable, Hashable] = {}

    def find_root(key: Hashable) -> Hashable:
        while (parent := parents.setdefault(key, key)) != key:
            parents[key] = key = parents[parent]
        return key

    def join_keys(first: Hashable, second: Hashable) -> None:
        parents[find_root(first)] = find_root(second)

    links = [(item, key) for item in items for key in _iter_requirements(config, item)]
    references = {key for _, key in links}
    if references:
        links += [(item, key) for item in items for key in _iter_names(item) if key in references]
    whole_paths = {item.path for item, key in links if key[0] != "xdist_group"}
    links += [(item, ("file", item.path)) for item in items if item.path in whole_paths]
    for item, key in links:
        join_keys(id(item), key)
    groups = defaultdict(list)
    for item in items:
        if id(item) in parents:
            groups[find_root(id(item))].append(item)
    return list(groups.values())


def _iter_requirements(config: pytest.Config, item: pytest.Item) -> Iterator[tuple[object, ...]]:
    """Yield keys for what `item` shares with other tests, or needs from them."""
    file = get_file_node(item)
    if not (isinstance(file, pytest.Module) and file.path.suffix == ".py"):  # Such as the cells of a notebook.
        yield "file", item.path
    elif (plugin := sys.modules.get("pytest_dependency")) and vars(file.obj).get("depends") is plugin.depends:
        yield ANY_DEPENDENCY  # The test names its dependencies only when it runs.
    prefix = getattr(config.option, "order_marker_prefix", None)
    for mark in item.iter_markers():
        if mark.name == "xdist_group":
            yield mark.name, str(mark.args[0] if mark.args else mark.kwargs.get("name", "default"))
        elif mark.name in GROUPING_MARKS or (prefix and mark.name.startswith(prefix)):
            yield "file", item.path
            yield from _iter_cross_file_requirements(config, mark)


def _iter_cross_file_requirements(config: pytest.Config, mark: pytest.Mark) -> Iterator[tuple[object, ...]]:
    def list_labels(*keywords: str) -> list[str]:
        values = [mark.kwargs.get(keyword) or () for keyword in keywords]
        return [str(label) for value in values for label in ([value] if isinstance(value, str) else value)]

    if mark.name == "dependency":
        if mark.kwargs.get("scope") in ("session", "package"):
            yield from (("dependency", label) for label in list_labels("depends"))
    elif mark.name == "depends":
        yield from (("dependency", label) for label in list_labels("on"))
    elif mark.name != "incremental" and getattr(config.option, "order_scope", None) not in ("module", "class"):
        labels = list_labels("before", "after")
        # A label without a path names a test of the same file.
        yield from (("file name", label.partition("::")[0].rpartition("/")[2]) for label in labels)
        if mark.args or "index" in mark.kwargs or not labels:
            yield ("ordinal",)


def _iter_names(item: pytest.Item) -> Iterator[tuple[object, ...]]:
    """Yield the keys by which other tests can refer to `item`."""
    yield "file name", item.path.name
    yield "dependency", item.nodeid
    for mark in item.iter_markers():
        if mark.name in DEPENDENCY_MARKS:
            yield "dependency", str(mark.kwargs.get("name"))
            yield ANY_DEPENDENCY
    if getattr(sys.modules.get("pytest_dependency"), "_automark", False):
        yield ANY_DEPENDENCY
