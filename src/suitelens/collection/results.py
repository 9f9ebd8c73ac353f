"""The records of collection and their JSON form: the plan, and the results for one file and for a whole command.

Static analysis and pytest produce the same `FileCollectionResult`.
"""

import json
from functools import lru_cache
from sys import intern
from typing import Any, NamedTuple

from suitelens.compact_json import encode_json
from suitelens.inputs import Input
from suitelens.nodeids import join_nodeid
from suitelens.sizes import TestSize, resolve_marked_size
from suitelens.state_keys import SharedStateKey

OK, TESTS_FAILED, INTERRUPTED, INTERNAL_ERROR, USAGE_ERROR, NO_TESTS = range(6)  # pytest's exit codes.
WHOLE_SUITE = "."


class UndecidedReason(NamedTuple):
    message: str
    path: str
    line: int
    is_fatal: bool = False
    """Whether pytest is certain to report an error, as for a file that cannot be read or parsed."""


class FullCollectionRequired(Exception):
    """Results for single files cannot be combined, so pytest must collect the whole suite."""

    def __init__(self, undecided_reason: UndecidedReason) -> None:
        super().__init__(undecided_reason)
        self.undecided_reason = undecided_reason


class CollectionTarget(NamedTuple):
    path: str
    """Absolute, with symlinks unresolved, as in pytest."""
    selection: str | None = None
    """The part of a node ID argument after the path and its `::`."""


class CollectionPlan(NamedTuple):
    """The files that a run would collect, determined before any of them is analysed."""

    targets: tuple[CollectionTarget, ...]
    """In pytest's order. A file appears once for each argument that selects from it."""
    packages: frozenset[str]
    """The ancestor directories of the targets that pytest collects as a Package instead of a Dir."""
    undecided_reason: UndecidedReason | None
    """Set if pytest must collect the whole suite, for example because a hook may reorder or an option is unknown."""
    hook_context: str
    """Identifies the plugins and conftests whose hooks apply to every file. A file's result is valid in one only."""
    conftests: tuple[str, ...] = ()
    uncollected_files: tuple[str, ...] = ()
    """Python files in the searched directories that are not targets: misnamed, or under a conftest that skips."""
    unreadable_paths: tuple[tuple[str, str], ...] = ()
    """Unreadable directories, and broken symlinks that are named like test modules, each with the cause."""


class HigherScopedParameter(NamedTuple):
    """A parameter of class scope or higher. pytest reorders the tests that share one."""

    scope: str
    argname: str
    key: str
    """Equal for two cases if and only if the installed pytest treats them as the same parameter."""


class CollectedCase(NamedTuple):
    id: str | None = None
    """The text between the brackets of the node ID, or None if it has no brackets."""
    marks: tuple[str, ...] = ()
    higher_scoped_parameters: tuple[HigherScopedParameter, ...] = ()
    nodeid: str | None = None
    """The whole node ID, if a plugin assigned one that does not follow from the item's position in the tree."""
    secrets: tuple[str, ...] = ()
    """The parts of `id` that are values of secret arguments. Only static collection sets it."""


class CollectedDefinition(NamedTuple):
    """A test function as collected in one module or class, with its cases."""

    classes: tuple[str, ...]
    name: str
    line: int
    """The 1-based line that pytest reports: that of the first decorator, if there is one."""
    marks: tuple[str, ...]
    """In the order of `iter_markers()`: the function's, then those of its classes and its module."""
    own_mark_count: int
    """The number of `marks` that are applied to the function itself. A case's marks follow them."""
    fixtures: tuple[str, ...]
    is_async: bool = False
    cases: tuple[CollectedCase, ...] = (CollectedCase(),)
    keywords: tuple[str, ...] = ()
    """What `-k` matches in addition to the names of nodes and marks, such as the function's attributes."""
    defined_in: str | None = None
    """The absolute path of the file that contains `line`, if that is not the collected file."""
    kind: str = "Function"
    """For an item that is not a Python test, the name of its class, such as `DoctestItem`."""
    rank: int = 0
    """The sort key by which pytest-django puts database tests first. Only static analysis sets it."""
    marked_size: TestSize | None = None
    """The size marker that applies to a case that has none of its own. `marks` lacks the levels that decide it."""


class FileCollectionResult(NamedTuple):
    path: str
    """Absolute, with symlinks unresolved, as in pytest."""
    definitions: tuple[CollectedDefinition, ...]
    """In collection order, before reordering and selection. A best-effort result if `undecided_reason` is set."""
    undecided_reason: UndecidedReason | None = None
    shared_reads: frozenset[SharedStateKey] = frozenset()
    """The mutable state of other modules that this result depends on."""
    shared_writes: frozenset[SharedStateKey] = frozenset()
    """The state of other modules that importing this file changes. A file that reads it is undecided."""


class DirectoryNode(NamedTuple):
    name: str
    path: str
    is_package: bool


class CollectedFile(NamedTuple):
    result: FileCollectionResult
    nodeid: str
    relative_path: str
    """Relative to the rootdir, with forward slashes. It differs from `nodeid` for a file outside the rootdir."""
    directories: tuple[DirectoryNode, ...]
    """From the session's child down to the file's parent."""
    certain: bool = True

    @property
    def path(self) -> str:
        return self.result.path


class CollectedItem(NamedTuple):
    file: CollectedFile
    definition: CollectedDefinition
    case: CollectedCase

    @property
    def name(self) -> str:
        return self.definition.name if self.case.id is None else f"{self.definition.name}[{self.case.id}]"

    @property
    def nodeid(self) -> str:
        return self.case.nodeid or join_nodeid(self.file.nodeid, *self.definition.classes, self.name)

    @property
    def path(self) -> str:
        return self.file.relative_path

    @property
    def line(self) -> int:
        return self.definition.line

    @property
    def marks(self) -> tuple[str, ...]:
        """The mark names, closest first, in the order of `iter_markers()`."""
        marks, own_count = self.definition.marks, self.definition.own_mark_count
        return (*marks[:own_count], *self.case.marks, *marks[own_count:]) if self.case.marks else marks

    @property
    def marked_size(self) -> TestSize | None:
        return resolve_marked_size([self.case.marks]) or self.definition.marked_size

    @property
    def fixtures(self) -> tuple[str, ...]:
        return self.definition.fixtures

    @property
    def is_async(self) -> bool:
        return self.definition.is_async

    @property
    def certain(self) -> bool:
        return self.file.certain


def build_items(file: CollectedFile) -> list[CollectedItem]:
    return [
        CollectedItem(file, definition, case) for definition in file.result.definitions for case in definition.cases
    ]


class Undecided(NamedTuple):
    """A file that static analysis could not decide. The path `.` denotes the whole suite."""

    path: str
    line: int
    reason: str
    origin: str
    """The file that contains `line`. The cause may be in a helper module or a conftest."""


class CollectionError(NamedTuple):
    path: str
    message: str


class CollectionResult(NamedTuple):
    rootdir: str
    files: list[CollectedFile]
    """Every file that pytest would collect from, whether or not a test in it is selected."""
    items: list[CollectedItem]
    deselected_count: int
    undecided: list[Undecided]
    """The files that remain undecided. Empty unless the collection is static."""
    errors: list[CollectionError]
    exit_code: int
    inputs: frozenset[Input] = frozenset()
    """What a static result depends on."""


DEFAULT_CASE_FIELDS = CollectedCase()[1:]
UNPARAMETRIZED_CASES = (CollectedCase(),)
_intern_parameter = lru_cache(maxsize=4096)(HigherScopedParameter)


def encode_plan(plan: CollectionPlan) -> bytes:
    return encode_json(plan._asdict() | {"packages": sorted(plan.packages)})


def decode_plan(data: bytes) -> CollectionPlan:
    plan = CollectionPlan(**json.loads(data))
    return plan._replace(
        targets=tuple(CollectionTarget(*target) for target in plan.targets),
        packages=frozenset(plan.packages),
        undecided_reason=plan.undecided_reason and UndecidedReason(*plan.undecided_reason),
    )


def encode_file_result(result: FileCollectionResult) -> bytes:
    """Serialize `result`. A case whose other fields have their defaults is written as its ID alone."""
    definitions = [
        definition._replace(cases=[case.id if case[1:] == DEFAULT_CASE_FIELDS else case for case in definition.cases])  # type: ignore[arg-type]
        for definition in result.definitions
    ]
    reads, writes = sorted(result.shared_reads), sorted(result.shared_writes)
    return encode_json([result.path, definitions, result.undecided_reason, reads, writes])


def decode_file_result(data: bytes) -> FileCollectionResult:
    path, definitions, undecided_reason, reads, writes = json.loads(data)
    return FileCollectionResult(
        path,
        tuple(_decode_definition(*fields) for fields in definitions),
        undecided_reason and UndecidedReason(*undecided_reason),
        frozenset(map(SharedStateKey._make, reads)),
        frozenset(map(SharedStateKey._make, writes)),
    )


def _decode_definition(
    classes: list[str],
    name: str,
    line: int,
    marks: list[str],
    own_mark_count: int,
    fixtures: list[str],
    is_async: bool,
    cases: list[Any],
    keywords: list[str],
    defined_in: str | None,
    kind: str,
    rank: int,
    marked_size: str | None,
) -> CollectedDefinition:
    decoded_cases = (
        UNPARAMETRIZED_CASES
        if cases == [None]
        else tuple([_decode_case(*case) if type(case) is list else CollectedCase(case) for case in cases])
    )
    return CollectedDefinition(
        _intern_names(classes), name, line, _intern_names(marks), own_mark_count, _intern_names(fixtures), is_async,
        decoded_cases, _intern_names(keywords), defined_in, intern(kind), rank,
        TestSize(marked_size) if marked_size else None,
    )  # fmt: skip


def _decode_case(
    id: str | None, marks: list[str], parameters: list[list[str]], nodeid: str | None, secrets: list[str]
) -> CollectedCase:
    decoded_parameters = tuple([_intern_parameter(*fields) for fields in parameters])
    return CollectedCase(id, _intern_names(marks), decoded_parameters, nodeid, tuple(secrets))


def _intern_names(names: list[str]) -> tuple[str, ...]:
    return tuple(map(intern, names))
