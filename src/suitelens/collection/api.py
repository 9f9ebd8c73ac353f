"""`suitelens.collect`, and the tree that it returns, which has the same structure as pytest's."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from suitelens.collection.results import CollectedItem, CollectionError, CollectionResult, Undecided
from suitelens.nodeids import join_nodeid
from suitelens.paths import get_relative_path
lazy from suitelens.collection.engine import CollectionEngine
lazy from suitelens.collection.static.engine import StaticEngine


def collect(
    *arguments: str | os.PathLike[str],
    static: bool = False,
    cache: bool = True,
    cwd: str | os.PathLike[str] | None = None,
) -> Session:
    """Return the tests that `pytest --collect-only ARGUMENTS` would list, as a tree.

    No project code runs in this process. With `static`, none runs at all, and `Session.undecided` names the
    files whose tests are a best-effort result. Raise `UsageError` for an invalid argument or config file.
    """
    cli_arguments = [os.fspath(argument) for argument in arguments]
    directory = os.path.realpath(cwd) if cwd else None
    if static:
        return build_tree(StaticEngine(cli_arguments, use_cache=cache, cwd=directory).collect())
    return build_tree(CollectionEngine(cli_arguments, directory).collect(use_cache=cache))


@dataclass(slots=True, eq=False, repr=False)
class Node:
    name: str
    nodeid: str
    path: Path
    parent: Collector | None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


@dataclass(slots=True, eq=False, repr=False)
class Collector(Node):
    children: list[Node] = field(default_factory=list, kw_only=True)

    def walk(self) -> Iterator[Node]:
        """Yield every descendant of this node, in pre-order."""
        for child in self.children:
            yield child
            if isinstance(child, Collector):
                yield from child.walk()


@dataclass(slots=True, eq=False, repr=False)
class Function(Node):
    """One test. For a doctest or a plugin's custom item, `kind` is the name of the item's class."""

    line: int
    defined_in: Path
    """The file that contains `line`. It may differ from `path` for an inherited test."""
    marks: tuple[str, ...]
    fixtures: tuple[str, ...]
    is_async: bool
    certain: bool
    kind: str


class Class(Collector):
    __slots__ = ()


class Module(Collector):
    __slots__ = ()


class Dir(Collector):
    __slots__ = ()


class Package(Collector):
    __slots__ = ()


@dataclass(slots=True, eq=False, repr=False)
class Session(Collector):
    items: list[Function]
    """In pytest's execution order, which may differ from the order of the tree."""
    undecided: list[Undecided]
    errors: list[CollectionError]
    exit_code: int


def build_tree(collection: CollectionResult) -> Session:
    rootdir = Path(collection.rootdir)
    session = Session(
        rootdir.name, "", rootdir, None, [], collection.undecided, collection.errors, collection.exit_code
    )
    collectors: dict[object, Collector] = {}
    for item in collection.items:
        definition = item.definition
        if (parent := collectors.get((item.file.path, definition.classes))) is None:
            parent = _add_ancestors(item, session, collectors)
        defined_in = Path(definition.defined_in) if definition.defined_in else parent.path
        attributes = item.marks, definition.fixtures, definition.is_async, item.certain, definition.kind
        function = Function(item.name, item.nodeid, parent.path, parent, definition.line, defined_in, *attributes)
        parent.children.append(function)
        session.items.append(function)
    return session


def _add_ancestors(item: CollectedItem, session: Session, collectors: dict[object, Collector]) -> Collector:
    """Add the missing ancestors of `item` to the tree and to `collectors`, and return its parent."""
    file, classes, rootdir = item.file, item.definition.classes, str(session.path)
    ancestors: list[tuple[object, type[Collector], str, str, str]] = [
        (path, Package if is_package else Dir, name, get_relative_path(path, rootdir), path)
        for name, path, is_package in file.directories
    ]
    ancestors.append(((file.path, ()), Module, os.path.basename(file.path), file.nodeid, file.path))
    for depth, name in enumerate(classes, 1):
        nodeid = join_nodeid(file.nodeid, *classes[:depth])
        ancestors.append(((file.path, classes[:depth]), Class, name, nodeid, file.path))
    parent: Collector = session
    for key, node_class, name, nodeid, path in ancestors:
        if key not in collectors:
            collectors[key] = node_class(name, nodeid, Path(path), parent)
            parent.children.append(collectors[key])
        parent = collectors[key]
    return parent
