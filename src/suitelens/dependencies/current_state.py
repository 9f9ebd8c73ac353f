"""The project as it is now: the sources and inputs that a recording is compared with, and what was imported."""

from typing import NamedTuple

from suitelens.dependencies.portable import PortableInputs
from suitelens.dependencies.recording import IndexedSource, RecordedModule, SourceStore
from suitelens.dependencies.units import ParsedSource, SourceUnit

EMPTY_SOURCE = IndexedSource("", ParsedSource([], [], []))


class ImportState(NamedTuple):
    """What a collection imported. Paths are portable, and editing the body of a function changes nothing here."""

    importers: dict[str, int]
    """The `Importer` of each module that was executed."""
    failed_paths: list[str]
    effects: dict[str, dict[str, list[tuple[str, str]]]]
    """By path and statement key: the path and the `body_modifies` of each function that the statement executed."""


def build_import_state(
    modules: list[RecordedModule],
    statements: dict[tuple[int, int], set[int]],
    failed_paths: list[str],
    store: SourceStore,
) -> ImportState:
    """`statements` has the dependency IDs of top-level statements, by the index of the module and a line."""
    sources = [store.get_source(module.digest) for module in modules]
    effects_by_id = {
        dependency_id: (module.path, unit.body_modifies)
        for module, source in zip(modules, sources, strict=True)
        for dependency_id, unit in enumerate(source.units, module.first_unit_id)
        if unit.body_modifies
    }
    effects: dict[str, dict[str, list[tuple[str, str]]]] = {}
    for (index, line), dependency_ids in statements.items():
        if effect_ids := effects_by_id.keys() & dependency_ids:
            rows = effects.setdefault(modules[index].path, {}).setdefault(sources[index].get_statement_key(line), [])
            rows += map(effects_by_id.__getitem__, effect_ids)
    return ImportState({module.path: module.importer for module in modules}, failed_paths, effects)


class CurrentState:
    """`digests` has the versions of the modules that this process has executed."""

    def __init__(
        self, inputs: PortableInputs, store: SourceStore, imports: ImportState, digests: dict[str, str]
    ) -> None:
        self.inputs, self.store, self.imports = inputs, store, imports
        self.imported_paths = imports.importers.keys() - imports.failed_paths
        self._digests = digests

    def get_digest(self, path: str) -> str:
        """Return the digest of the source at `path`, or "" if it is missing or invalid."""
        if path not in self._digests:
            self._digests[path] = self.store.add_source(self.inputs.decode_path(path))
        return self._digests[path]

    def get_source(self, digest: str) -> IndexedSource:
        return self.store.get_source(digest) if digest else EMPTY_SOURCE

    def get_call_effects(self, path: str, unit: SourceUnit) -> list[tuple[str, str]]:
        """Return the entry of `ImportState.effects` for the statement that contains `unit`."""
        statement_key = self.get_source(self.get_digest(path)).get_statement_key(unit.line)
        return self.imports.effects.get(path, {}).get(statement_key, [])
