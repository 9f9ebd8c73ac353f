"""Which dependencies of a recording the changes since then can reach.

A unit is *stale* if a context that executed it may now behave differently. A name is *tainted* if its value may differ.
Staleness spreads from a unit to the import statements and memoized state that it computed, from those to the names that
they bind or modify, and from a name to the units that use it. Each step passes on the description of the first change.
"""

import os
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator
from difflib import SequenceMatcher
from functools import cached_property
from typing import NamedTuple

from suitelens.dependencies.current_state import EMPTY_SOURCE, CurrentState
from suitelens.dependencies.effects import ARGUMENT, CALLERS_PREFIX, RECEIVER, SESSION_STATE, VARIABLE_PREFIX
from suitelens.dependencies.index import CHANGE_MESSAGES
from suitelens.dependencies.portable import OPTION_INPUT
from suitelens.dependencies.recording import (
    REFERENCE_INPUT,
    UNVERIFIABLE_INPUT,
    Importer,
    IndexedSource,
    RecordedModule,
    Recording,
)
from suitelens.dependencies.references import ANY_MODULE, hash_name
from suitelens.dependencies.targets import ACCESSOR_FUNCTION, CACHE_NAME
from suitelens.dependencies.units import SourceUnit, UnitKind
from suitelens.source.syntax import get_module_name

INPUT_MESSAGES = CHANGE_MESSAGES | {
    "module": "the module {} was added or removed",
    "status": "{} changed",
    OPTION_INPUT: "the option {} changed",
}
UNVERIFIABLE_REASON = "a server, a child process or a subinterpreter was used"
MODULE_WIDE_NAMES = frozenset(
    "* __all__ __getattr__ __dir__ __path__ __lazy_modules__ annotations pytestmark setup_module teardown_module "
    "setUpModule tearDownModule setup_function teardown_function".split()
)
"""A change to one of these may affect anything in its module."""
HOOK_PREFIX, MODULE_HOOK = "pytest_", "pytest_generate_tests"
FUNCTION_KINDS = (UnitKind.FUNCTION, UnitKind.INERT_FUNCTION)


class Changes(NamedTuple):
    session_reason: str | None
    """Describes a change that may affect every test."""
    reasons: dict[int, str]
    """Describes the change behind each stale dependency ID."""
    change_count: int


def find_changes(recording: Recording, current: CurrentState, known_digests: Container[str]) -> Changes:
    """Compare `recording` with `current`. A test module in `known_digests` is not new, even if it is unrecorded."""
    return _ChangeAnalysis(recording, current).run_analysis(known_digests)


class _ChangeAnalysis:
    def __init__(self, recording: Recording, current: CurrentState) -> None:
        self._recording, self._current = recording, current
        self._modules = {module.path: module for module in recording.modules}
        self._reasons: dict[int, str] = {}
        self._session_reason: str | None = None
        self._stale_states: list[tuple[str, str, str]] = []
        self._is_after_imports = False
        """Set while following state that tests stored. It cannot change what an import or a hook did earlier."""
        self._visited: set[tuple[object, ...]] = set()
        self._pending = deque[tuple[Callable[..., None], tuple[object, ...], str]]()

    def run_analysis(self, known_digests: Container[str]) -> Changes:
        recording, current = self._recording, self._current
        for module in recording.modules:
            if (digest := current.get_digest(module.path)) != module.digest:
                self._compare_sources(module, current.get_source(digest))
        for index, (kind, name, fingerprint) in enumerate(recording.inputs):
            if kind == UNVERIFIABLE_INPUT:
                self._add_step(self._mark_stale, name or UNVERIFIABLE_REASON, ~index)
            elif kind != REFERENCE_INPUT and current.inputs.measure_input(kind, name) != fingerprint:
                self._add_step(self._mark_stale, reason := INPUT_MESSAGES.get(kind, "{} changed").format(name), ~index)
                self._apply_search_change(kind, name, reason)
        for path, importer in current.imports.importers.items():
            if path not in self._modules and not (
                current.get_digest(path) in known_digests and _is_test_module(path, importer)
            ):
                for unit in self._get_source(path).units:
                    self._apply_new_effects(path, unit, f"{path} is newly imported")
        return self._propagate_changes()

    def _propagate_changes(self) -> Changes:
        change_count = len({reason for _, _, reason in self._pending})
        while (self._pending or self._stale_states) and not self._session_reason:
            if self._pending:
                step, arguments, reason = self._pending.popleft()
                step(*arguments, reason)
                continue
            self._is_after_imports = True
            path, reference, reason = self._stale_states.pop()
            if reference.startswith(CALLERS_PREFIX):
                index = self._get_source(path).find_unit(int(reference[1:]))
                self._add_step(self._mark_stale, reason, self._modules[path].first_unit_id + index)
                continue
            self._add_step(self._modify_name, reason, path, reference)
            if reference.isidentifier():
                self._mark_users(path, f"={reference}", reason)
        return Changes(self._session_reason, self._reasons, change_count)

    def _add_step(self, step: Callable[..., None], reason: str, *arguments: object) -> None:
        """Call `step` once for these `arguments`. The order is breadth first, so that the nearest change is named."""
        if (key := (step.__name__, *arguments)) not in self._visited:
            self._visited.add(key)
            self._pending.append((step, arguments, reason))

    def _get_source(self, path: str) -> IndexedSource:
        """Return the recorded version of a module, or the current one if the recording has none."""
        module = self._modules.get(path)
        return self._current.get_source(module.digest if module else self._current.get_digest(path))

    def _get_module_name(self, path: str) -> str:
        return get_module_name(self._current.inputs.decode_path(path))

    def _compare_sources(self, module: RecordedModule, new_source: IndexedSource) -> None:
        path, old_source = module.path, self._get_source(module.path)
        moved_keys = _find_moved_keys(old_source, new_source)
        if new_source is EMPTY_SOURCE:
            self._add_step(self._taint_module, f"{path} was removed or is invalid", path)
        for index, unit in enumerate(old_source.units):
            new_index = new_source.indexes_by_key.get(unit.key)
            new_unit = None if new_index is None else new_source.units[new_index]
            reason = f"{_describe_unit(path, unit)} changed"
            if (
                new_unit is None
                or unit.key in moved_keys
                or (new_unit.digest, new_unit.kind) != (unit.digest, unit.kind)
            ):
                self._add_step(self._redefine_unit, reason, path, index)
                self._apply_structural_change(path, old_source, unit, reason, is_replaced=new_unit is not None)
                if new_unit:
                    self._apply_new_effects(path, new_unit, reason)
            elif new_unit.body_digest != unit.body_digest:
                self._add_step(self._mark_stale, reason, module.first_unit_id + index)
                if module.first_unit_id + index in self._dependent_statements:
                    self._modify_names(path, new_unit.body_modifies, reason)
        for unit in new_source.units:
            if unit.key not in old_source.indexes_by_key:
                reason = f"{_describe_unit(path, unit)} changed"
                self._bind_names(path, unit, reason)
                self._apply_structural_change(path, new_source, unit, reason, is_replaced=False)
                self._apply_new_effects(path, unit, reason)

    def _apply_search_change(self, kind: str, name: str, reason: str) -> None:
        """Only the first import searches for a module. Later ones get whatever it found, and raise no event."""
        if kind == "module":
            for path in self._paths_by_name.get(os.path.basename(name), ()):
                if path not in self._current.imported_paths:
                    self._add_step(self._taint_module, reason, path)
        elif kind == "listing":  # A module that is discovered in the directory may register itself as the others do.
            for path, module in self._modules.items():
                if os.path.dirname(path) == name and module.importer == Importer.PROJECT:
                    for unit in self._get_source(path).units:
                        self._modify_names(path, unit.modifies, reason)
                        self._add_step(self._repeat_statement, reason, path, unit.statement_line)
                    self._add_step(self._fire_reference, reason, ".__subclasses__")

    def _apply_structural_change(
        self, path: str, source: IndexedSource, unit: SourceUnit, reason: str, *, is_replaced: bool
    ) -> None:
        """Apply what follows from an edit of `unit` itself, and not from a change to a name that it uses."""
        if path not in self._current.imported_paths:
            self._add_step(self._taint_module, reason, path)
        if unit.kind == UnitKind.IMPORT:
            for reference in unit.uses.split():
                for imported_path in self._paths_by_name.get(reference.partition(":")[0], ()):
                    if reference.endswith(":*"):
                        for name in self._get_source(imported_path).global_bindings:
                            self._add_step(self._taint_global, reason, path, name)
                    elif reference.endswith(":") and imported_path not in self._current.imported_paths:
                        self._add_step(self._unload_module, reason, imported_path)
        is_test = unit.kind == UnitKind.CASES or (unit.kind in FUNCTION_KINDS and unit.binds.startswith("test"))
        if is_test or (is_replaced and unit.kind == UnitKind.INERT_FUNCTION):
            return
        # A library may find any member of a class by itself, and any class through its bases.
        definition = source.units[unit.class_index] if unit.class_index >= 0 else unit
        if (index := self._get_source(path).indexes_by_key.get(definition.key)) is not None:
            self._add_step(self._redefine_unit, reason, path, index)
        for base in definition.modifies.split() if unit.kind not in FUNCTION_KINDS else ():
            if base.startswith("^"):
                root, _, name = base[1:].partition(".")
                self._add_step(self._modify_name, reason, path, root if root == name else f".{name}")

    def _apply_new_effects(self, path: str, unit: SourceUnit, reason: str) -> None:
        """Apply the side effects that the current version of `unit` has when it is imported."""
        self._modify_names(path, unit.modifies, reason)
        if unit.kind != UnitKind.INERT_FUNCTION:
            for function_path, references in self._current.get_call_effects(path, unit):
                self._modify_names(function_path, references, reason)
                self._modify_operands(path, unit, references, reason)
        if unit.binds.startswith(HOOK_PREFIX) and _is_hook(path, unit.binds):
            self._session_reason = self._session_reason or reason
        if unit.kind == UnitKind.FUNCTION and "fixture" in unit.uses:  # `getfixturevalue` may now find this one.
            self._add_step(self._fire_reference, reason, hash_name(unit.binds))
        if unit.kind == UnitKind.CLASS and "Test" not in unit.binds:
            self._add_step(self._fire_reference, reason, ".__subclasses__")

    def _unload_module(self, path: str, reason: str) -> None:
        """Handle a module that may no longer be imported, so that its side effects are missing."""
        source = self._get_source(path)
        for index, unit in enumerate(source.units):
            self._add_step(self._redefine_unit, reason, path, index)
            if unit.kind == UnitKind.IMPORT:
                self._apply_structural_change(path, source, unit, reason, is_replaced=False)

    def _mark_stale(self, dependency_id: int, reason: str) -> None:
        self._reasons[dependency_id] = reason
        self._stale_states += [(*state, reason) for state in self._dependent_states.get(dependency_id, ())]
        if self._is_after_imports:
            return
        if dependency_id in self._session_ids:
            self._session_reason = self._session_reason or reason
        for path, line in self._dependent_statements.get(dependency_id, ()):
            source = self._get_source(path)
            indexes = source.find_statement_units(line)
            for index in indexes:
                if source.units[index].kind != UnitKind.INERT_FUNCTION or len(indexes) == 1:
                    self._add_step(self._redefine_unit, reason, path, index)

    def _redefine_unit(self, path: str, index: int, reason: str) -> None:
        """Handle a unit that may evaluate differently when its module is imported."""
        source = self._get_source(path)
        unit, first_unit_id = source.units[index], self._modules[path].first_unit_id
        self._add_step(self._mark_stale, reason, first_unit_id + index)
        self._bind_names(path, unit, reason)
        if self._is_after_imports:
            return
        self._modify_names(path, unit.modifies, reason)
        if unit.kind == UnitKind.CASES:
            return
        if unit.kind != UnitKind.INERT_FUNCTION:
            self._add_step(self._repeat_statement, reason, path, unit.statement_line)
            if path not in self._current.imported_paths:  # Nothing shows that importing it still succeeds.
                self._add_step(self._taint_module, reason, path)
            if unit.class_index >= 0 and not unit.binds.startswith("test"):
                self._add_step(self._redefine_unit, reason, path, unit.class_index)
        for member_index in source.find_statement_units(unit.line) if unit.kind == UnitKind.CLASS else ():
            if source.units[member_index].class_index == index:
                self._add_step(self._mark_stale, reason, first_unit_id + member_index)

    def _repeat_statement(self, path: str, line: int, reason: str) -> None:
        """Apply the side effects of the functions that a top-level statement executed."""
        source = self._get_source(path)
        functions = [self._find_unit(each) for each in self._statement_dependencies.get((path, line), ()) if each >= 0]
        mutators = {unit.binds for _, unit in functions if RECEIVER in unit.body_modifies}
        for function_path, unit in functions:
            self._modify_names(function_path, unit.body_modifies, reason)
            for index in source.find_statement_units(line):
                self._modify_operands(path, source.units[index], unit.body_modifies, reason)
            for name, _, method in (use.partition(".") for use in unit.body_uses.split()) if mutators else ():
                if name and method in mutators:
                    self._add_step(self._modify_variable, reason, function_path, name)

    def _find_unit(self, dependency_id: int) -> tuple[str, SourceUnit]:
        module = self._recording.modules[self._module_indexes[dependency_id]]
        return module.path, self._get_source(module.path).units[dependency_id - module.first_unit_id]

    def _bind_names(self, path: str, unit: SourceUnit, reason: str) -> None:
        for name in unit.binds.split():
            if name.startswith(HOOK_PREFIX) and _is_hook(path, name) and unit.kind != UnitKind.IMPORT:
                self._session_reason = self._session_reason or reason
            if unit.class_index < 0:
                self._add_step(self._taint_global, reason, path, name)
                self._mark_users(path, f"={name}", reason)
            elif not name.startswith("__"):  # Code that uses a special name of the class has named the class.
                self._add_step(self._taint_member, reason, path, unit.key.rpartition(".")[0], name)

    def _modify_names(self, path: str, references: str, reason: str) -> None:
        for reference in references.split():
            if reference.startswith(VARIABLE_PREFIX):
                self._add_step(self._modify_variable, reason, path, reference[1:])
            elif not reference.startswith(("^", RECEIVER, ARGUMENT)):
                self._add_step(self._modify_name, reason, path, reference)

    def _modify_operands(self, path: str, unit: SourceUnit, effects: str, reason: str) -> None:
        """Handle the variables that `unit` passes to a function whose `body_modifies` is `effects`."""
        if RECEIVER in effects or ARGUMENT in effects:
            for reference in unit.modifies.split():
                if reference[0] in (RECEIVER, ARGUMENT) and reference[0] in effects:
                    self._add_step(self._modify_variable, reason, path, reference[1:])

    def _modify_variable(self, path: str, reference: str, reason: str) -> None:
        if self._is_variable(path, reference):
            self._add_step(self._modify_name, reason, path, reference)

    def _modify_name(self, path: str, reference: str, reason: str) -> None:
        """Handle a change inside the object that `reference` leads to. It is visible under each name of the object."""
        if reference.startswith(SESSION_STATE):
            if reference[1:] not in self._project_packages or reference[1:] in sys.stdlib_module_names:
                self._session_reason = self._session_reason or reason
            return
        if reference.startswith("."):
            self._add_step(self._fire_reference, reason, reference)
            self._add_step(self._fire_reference, reason, hash_name(reference[1:]))
            for other_path in self._modules:
                bindings = self._get_source(other_path).global_bindings.get(reference[1:], ())
                if any(unit.kind != UnitKind.IMPORT for unit in bindings):
                    self._add_step(self._taint_global, reason, other_path, reference[1:])
            return
        bindings = self._get_source(path).global_bindings.get(reference, ())
        if not bindings:  # A closure's variable, or a global that only functions assign.
            self._add_step(self._taint_global, reason, path, reference)
        for unit in bindings:
            uses = unit.uses.split()
            if unit.kind == UnitKind.IMPORT:
                for module_name, _, name in (use.partition(":") for use in uses):
                    for other_path in self._paths_by_name.get(module_name, ()) if name.isidentifier() else ():
                        self._add_step(self._modify_name, reason, other_path, name)
                    if CACHE_NAME.search(name):  # It may be a library's, as in `from django.core.cache import cache`.
                        self._add_step(self._fire_reference, reason, f"{module_name}:{name}")
                continue
            self._add_step(self._taint_global, reason, path, reference)
            for shared_reference in self._iter_shared_references(path, unit):
                self._add_step(self._modify_variable, reason, path, shared_reference)

    def _iter_shared_references(self, path: str, unit: SourceUnit) -> Iterator[str]:
        """Yield the references whose objects may be a part of what `unit` defines, or of what that returns."""
        if unit.kind in FUNCTION_KINDS and ACCESSOR_FUNCTION.match(unit.binds):
            yield from filter(str.isidentifier, unit.body_uses.split())
        elif unit.kind == UnitKind.STATEMENT and (path, unit.statement_line) in self._statement_dependencies:
            yield from (reference[1:] for reference in unit.modifies.split() if reference[0] == ARGUMENT)
        elif unit.kind == UnitKind.STATEMENT:  # It may be an alias, as in `handlers = registry.handlers`.
            yield from (use for use in unit.uses.split() if use.lstrip(".").isidentifier())

    def _is_variable(self, path: str, reference: str) -> bool:
        """Return whether `reference` leads to a project's object that is not a function or a class."""
        name = reference.lstrip(".")
        bindings = self._get_source(path).global_bindings.get(name, ())
        is_imported = name != reference or any(unit.kind == UnitKind.IMPORT for unit in bindings)
        if is_imported:
            bindings = [*self._get_source(other).global_bindings.get(name, ()) for other in self._modules]
        return any(unit.kind == UnitKind.STATEMENT for unit in bindings)

    def _taint_global(self, path: str, name: str, reason: str) -> None:
        module_name = self._get_module_name(path)
        if name in MODULE_WIDE_NAMES or name == MODULE_HOOK:
            self._add_step(self._taint_module, reason, path)
        if (module := self._modules.get(path)) and module.importer == Importer.LIBRARY:
            self._session_reason = self._session_reason or reason
        self._mark_users(path, name, reason)
        references = [hash_name(name), f"{module_name}:{name}", f"{module_name}:?"]
        if not (module and _is_test_module(path, module.importer)) or self._find_users(f"{module_name}:"):
            references += [f".{name}", ANY_MODULE]
        if module and self._is_unused_variable(path, name):
            references.append(hash_name(module_name))
            if _is_test_module(path, module.importer):
                self._add_step(self._taint_module, reason, path)
        for reference in references:
            self._add_step(self._fire_reference, reason, reference)
        for importer_path in self._find_users(f"{module_name}:*"):
            self._add_step(self._taint_global, reason, importer_path, name)

    def _is_unused_variable(self, path: str, name: str) -> bool:
        """Return whether no project code reads a variable. A library may, as Django does with `urlpatterns`."""
        source = self._current.get_source(self._current.get_digest(path))
        bindings = [*self._get_source(path).global_bindings.get(name, ()), *source.global_bindings.get(name, ())]
        return (
            not name.startswith("_")
            and any(unit.kind == UnitKind.STATEMENT for unit in bindings)
            and all(index >= 0 and source.units[index] in bindings for index in source.users.get(name, ()))
            and not (self._find_users(f".{name}") or self._find_users(f"{self._get_module_name(path)}:{name}"))
        )

    def _taint_member(self, path: str, class_key: str, name: str, reason: str) -> None:
        self._add_step(self._fire_reference, reason, f".{name}")
        self._add_step(self._fire_reference, reason, hash_name(name))
        source = self._get_source(path)
        for index in source.users.get(name, ()):  # The statements of a class use its members by their bare names.
            if index >= 0 and source.units[index].class_index >= 0 and source.units[index].key.startswith(class_key):
                self._add_step(self._redefine_unit, reason, path, index)

    def _taint_module(self, path: str, reason: str) -> None:
        if (module := self._modules.get(path)) is None:
            return
        source = self._get_source(path)
        for index in range(len(source.units)):
            self._add_step(self._mark_stale, reason, module.first_unit_id + index)
        for name, units in source.global_bindings.items():
            if not _is_test_module(path, module.importer) or any(unit.kind != UnitKind.IMPORT for unit in units):
                self._add_step(self._taint_global, reason, path, name)
        if path not in self._current.imported_paths:
            for reference in (f"{self._get_module_name(path)}:", hash_name(self._get_module_name(path))):
                self._add_step(self._fire_reference, reason, reference)

    def _fire_reference(self, reference: str, reason: str) -> None:
        for path in self._find_users(reference):
            self._mark_users(path, reference, reason)
        if (dependency_id := self._reference_inputs.get(reference)) is not None:
            self._add_step(self._mark_stale, reason, dependency_id)

    def _mark_users(self, path: str, reference: str, reason: str) -> None:
        if module := self._modules.get(path):
            for index in self._get_source(path).users.get(reference, ()):
                if index >= 0:
                    self._add_step(self._redefine_unit, reason, path, index)
                else:
                    self._add_step(self._mark_stale, reason, module.first_unit_id + ~index)

    def _find_users(self, reference: str) -> list[str]:
        return [path for path, users in self._users_by_path if reference in users]

    @cached_property
    def _users_by_path(self) -> list[tuple[str, dict[str, list[int]]]]:
        return [(path, self._get_source(path).users) for path in self._modules]

    @cached_property
    def _session_ids(self) -> set[int]:
        return set(self._recording.dependency_sets[self._recording.session_set_id])

    @cached_property
    def _dependent_statements(self) -> dict[int, list[tuple[str, int]]]:
        """By dependency ID: the path and the line of each top-level statement that depends on it."""
        return self._group_by_dependency(self._recording.statements)

    @cached_property
    def _dependent_states(self) -> dict[int, list[tuple[str, str]]]:
        """By dependency ID: the path and the reference of each state that depends on it."""
        return self._group_by_dependency(self._recording.states)

    def _group_by_dependency[T](self, rows: Iterable[tuple[int, T, int]]) -> dict[int, list[tuple[str, T]]]:
        dependents: dict[int, list[tuple[str, T]]] = defaultdict(list)
        for module_index, target, set_id in rows:
            dependent = self._recording.modules[module_index].path, target
            for dependency_id in self._recording.dependency_sets[set_id]:
                dependents[dependency_id].append(dependent)
        return dependents

    @cached_property
    def _statement_dependencies(self) -> dict[tuple[str, int], list[int]]:
        dependencies = defaultdict[tuple[str, int], list[int]](list)
        for module_index, line, set_id in self._recording.statements:
            source = self._get_source(path := self._recording.modules[module_index].path)
            if source.units:
                statement_line = source.units[source.find_unit(line)].statement_line
                dependencies[path, statement_line] += self._recording.dependency_sets[set_id]
        return dependencies

    @cached_property
    def _module_indexes(self) -> list[int]:
        """By dependency ID: the index of the unit's module."""
        sources = (self._get_source(module.path) for module in self._recording.modules)
        return [*[index] * max(len(source.units), 1) for index, source in enumerate(sources)]

    @cached_property
    def _reference_inputs(self) -> dict[str, int]:
        return {name: ~index for index, (kind, name, _) in enumerate(self._recording.inputs) if kind == REFERENCE_INPUT}

    @cached_property
    def _paths_by_name(self) -> dict[str, list[str]]:
        paths = defaultdict[str, list[str]](list)
        for path in self._modules:
            paths[self._get_module_name(path)].append(path)
        return paths

    @cached_property
    def _project_packages(self) -> set[str]:
        paths = (*self._modules, *self._current.imports.importers)
        return {*path.removesuffix(".py").split("/") for path in paths}


def _find_moved_keys(old_source: IndexedSource, new_source: IndexedSource) -> set[str]:
    """Return the units whose order changed. The position of an inert function does not matter."""
    old_keys, new_keys = (
        [
            unit.key
            for unit in source.units
            if unit.kind < UnitKind.INERT_FUNCTION and unit.key in other_source.indexes_by_key
        ]
        for source, other_source in ((old_source, new_source), (new_source, old_source))
    )
    if old_keys == new_keys:
        return set()
    blocks = SequenceMatcher(None, old_keys, new_keys, autojunk=False).get_matching_blocks()
    return set(old_keys) - {*old_keys[start : start + size] for start, _, size in blocks}


def _describe_unit(path: str, unit: SourceUnit) -> str:
    if unit.kind >= UnitKind.CLASS:
        return f"{path}::{unit.key.partition('#')[0].removesuffix('[]')}"
    return f"{path}::{unit.key.partition('=')[0]}{unit.binds.split()[0]}" if unit.binds else f"{path}:{unit.line}"


def _is_test_module(path: str, importer: int) -> bool:
    name = os.path.basename(path)
    return importer == Importer.RUNNER and "test" in name and name != "conftest.py"


def _is_hook(path: str, name: str) -> bool:
    return name != MODULE_HOOK or os.path.basename(path) == "conftest.py"
