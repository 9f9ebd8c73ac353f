"""Find the tests whose results are stale, because code that they may execute was edited after the run.

An edit to a test module, conftest or plugin is traced by the names of functions. An edit to any other module, or
outside functions, is traced through imports.
"""

import ast
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from functools import cached_property
from itertools import product, takewhile
from pathlib import PurePath

from suitelens.collection.static.outline import ScopeOutline, TestOutline, iter_fixture_lookups
from suitelens.errors import SourceError
from suitelens.paths import iter_ancestors, make_absolute
from suitelens.project.project import Project
from suitelens.project.references import DOTTED_NAME_PATTERN, WORD_PATTERN
from suitelens.results.document import Results
from suitelens.rewrite.marks.evidence import SETUP_NAMES
from suitelens.source.digests import (
    FILE_KEY,
    TOP_LEVEL_KEY,
    compute_digests,
    compute_file_digest,
    compute_module_digest,
    iter_functions,
)
from suitelens.source.file import Source
from suitelens.source.syntax import FunctionNode, get_first_line, get_last_line, list_nodes

ANY_TEST = ""
"""The node of the import graph that stands for every test."""


class EditedCode:
    """The code that differs from the `sources` and `modules` of a results file."""

    def __init__(self, project: Project, results: Results) -> None:
        self._project = project
        self._recorded_paths = results.sources.keys() | results.modules.keys()
        self._test_sources = _read_sources(project, results.sources)
        self._other_sources = _read_sources(project, results.modules.keys() - results.sources.keys())
        self._edited_paths = {
            source.path
            for path, source in self._other_sources.items()
            if compute_module_digest(source) != results.modules[path]
        }
        self._edited_functions: dict[tuple[str, int], str] = {}
        """By the real path and line of a function: its own name, or that of an edited helper that it uses."""
        self._edited_helpers: dict[str, str] = {}
        """The same names, by the name under which other code refers to the function."""
        self._edited_names: dict[tuple[str, str], str] = {}
        """The same names, by real path and function name."""
        for path, source in self._test_sources.items():
            with suppress(SourceError):  # MarkerTargetFinder reports it, if it has measured tests.
                self._compare_functions(source, results.sources[path])
        if self._edited_helpers:
            self._add_callers()

    def find_edited_function(self, test: TestOutline, scope: ScopeOutline, module_path: str) -> str | None:
        """Return the name of an edited function that is `test`, one of its fixtures, or a helper of either."""
        if not self._edited_functions:
            return None
        get_real_path, path = self._project.get_real_path, self._project.get_real_path(test.path)
        if name := self._edited_functions.get((path, test.line)):
            return name
        if test.is_wrapped and (name := self._edited_names.get((path, test.name))):
            return name
        class_paths = [get_real_path(base_path) for base_path, _ in scope.ancestors]
        for key in product([get_real_path(module_path), path, *class_paths], sorted(SETUP_NAMES)):
            if name := self._edited_names.get(key):
                return name
        autouse_names = (name for name, overrides in scope.fixtures.items() if overrides[-1].autouse)
        for _, _, fixture in iter_fixture_lookups(
            scope.fixtures, [*test.requests, *autouse_names], include_overridden=True
        ):
            if (
                fixture
                and fixture.path
                and (name := self._edited_functions.get((get_real_path(fixture.path), fixture.line)))
            ):
                return name
        return None

    def find_edited_module(self, test_path: str) -> str | None:
        """Return the path of an edited module that the tests in the module at `test_path` may use."""
        project = self._project
        conftests = [os.path.join(directory, "conftest.py") for directory in iter_ancestors(os.path.dirname(test_path))]
        if project.get_relative_path(test_path) in self._recorded_paths:
            for path in takewhile(project.is_project_file, conftests):
                if project.get_relative_path(path) not in self._recorded_paths and os.path.isfile(path):
                    return path  # It was added after the run.
        if not self._edited_paths:
            return None
        return next(filter(None, map(self._edited_imports.get, (test_path, *conftests, ANY_TEST))), None)

    @cached_property
    def _edited_imports(self) -> dict[str, str]:
        """By the path of each module that is edited or imports an edited one: the path of the latter."""
        sources = [*self._test_sources.values(), *self._other_sources.values()]
        test_paths = [
            source.path
            for source in sources
            if self._project.is_test_module(source.path) or os.path.basename(source.path) == "conftest.py"
        ]
        return _find_reachable(_build_importer_graph(sources, test_paths), self._edited_paths)

    def _compare_functions(self, source: Source, old_digests: Mapping[str, str]) -> None:
        if compute_file_digest(source.data) == old_digests.get(FILE_KEY):
            return
        digests = compute_digests(source)
        if digests[TOP_LEVEL_KEY] != old_digests.get(TOP_LEVEL_KEY):
            self._edited_paths.add(source.path)
        for qualified_name, node in iter_functions(source.tree):
            if digests[qualified_name] != old_digests.get(qualified_name):
                self._add_function(source, qualified_name, node, node.name)
        for qualified_name in old_digests.keys() - digests.keys():  # A deleted function may have overridden another.
            self._add_helper(source, qualified_name, qualified_name.rpartition(".")[2])

    def _add_function(self, source: Source, qualified_name: str, node: FunctionNode, edited_name: str) -> None:
        real_path = self._project.get_real_path(source.path)
        self._edited_functions[real_path, node.lineno] = self._edited_names[real_path, node.name] = edited_name
        self._add_helper(source, qualified_name, edited_name)

    def _add_helper(self, source: Source, qualified_name: str, edited_name: str) -> None:
        *class_names, name = qualified_name.split(".")
        if name.startswith("pytest_"):
            self._edited_paths.add(source.path)
        elif not self._project.is_test_function_name(name):
            # Code uses a special method, such as `__init__`, through the name of its class.
            self._edited_helpers.setdefault(
                class_names[-1] if class_names and name.endswith("__") else name, edited_name
            )

    def _add_callers(self) -> None:
        """Add the functions that name an edited helper, transitively, and the modules that do so outside functions."""
        callers = defaultdict[str, list[tuple[Source, str, FunctionNode]]](list)
        words_by_path = {}
        for source in self._test_sources.values():
            with suppress(SourceError):
                for qualified_name, node in iter_functions(source.tree):
                    for word in _find_words(source, node):
                        callers[word].append((source, qualified_name, node))
                assignments = (node for node in source.tree.body if isinstance(node, ast.Assign | ast.AnnAssign))
                words_by_path[source.path] = {*_find_words(source, node) for node in assignments}
        while pending_names := sorted(self._edited_helpers.keys() & callers.keys()):
            for name in pending_names:
                for source, qualified_name, node in callers.pop(name):
                    if (self._project.get_real_path(source.path), node.lineno) not in self._edited_functions:
                        self._add_function(source, qualified_name, node, self._edited_helpers[name])
        self._edited_paths |= {path for path, words in words_by_path.items() if self._edited_helpers.keys() & words}


def _read_sources(project: Project, relative_paths: Iterable[str]) -> dict[str, Source]:
    """Omit a file that no longer exists: the code that imported it has been edited too."""
    sources = {}
    for path in relative_paths:
        with suppress(SourceError, ValueError):
            sources[path] = project.get_source(make_absolute(path, project.rootdir))
    return sources


def _find_words(source: Source, node: ast.stmt) -> Set[str]:
    return set(WORD_PATTERN.findall("".join(source.lines[get_first_line(node) - 1 : get_last_line(node)])))


def _find_reachable(graph: Mapping[str, Iterable[str]], start_paths: Iterable[str]) -> dict[str, str]:
    """Return each path that `graph` leads to from `start_paths`, with the nearest of those."""
    origins = {path: path for path in sorted(start_paths)}
    pending_paths = list(origins)
    for path in pending_paths:
        new_paths = sorted(other_path for other_path in graph.get(path, ()) if other_path not in origins)
        origins |= dict.fromkeys(new_paths, origins[path])
        pending_paths += new_paths
    return origins


def _build_importer_graph(sources: Collection[Source], test_paths: Iterable[str]) -> dict[str, set[str]]:
    """Return, by path, the modules that import the module or have its dotted name in a string.

    `ANY_TEST` imports each module that no import statement leads to from `test_paths`, such as a plugin or a view that
    a framework loads by name.
    """
    paths_by_name = defaultdict[tuple[str, ...], list[str]](list)
    for source in sources:
        parts = _get_module_parts(source.path)
        for index in range(len(parts)):  # Any ancestor directory may be on `sys.path`.
            paths_by_name[parts[index:]].append(source.path)

    def resolve_names(names: Iterable[tuple[str, ...]]) -> set[str]:
        return {*paths_by_name.get(name[:length], ()) for name in names for length in range(1, len(name) + 1)}

    imports, importers = {}, defaultdict[str, set[str]](set)
    for source in sources:
        nodes: Iterable[ast.AST] = ()
        with suppress(SourceError):
            nodes = list_nodes(source.tree)
        imports[source.path] = resolve_names(_iter_imported_names(source.path, nodes))
        strings = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
        dotted_names = (text for text in strings if "." in text and DOTTED_NAME_PATTERN.fullmatch(text))
        named_paths = resolve_names(tuple(WORD_PATTERN.findall(name)) for name in dotted_names)
        for path in imports[source.path] | named_paths:
            importers[path].add(source.path)
    for path in imports.keys() - _find_reachable(imports, test_paths).keys():
        importers[path].add(ANY_TEST)
    return importers


def _get_module_parts(path: str) -> tuple[str, ...]:
    *directories, name = PurePath(path.removesuffix(".py")).parts
    return tuple(directories) if name == "__init__" else (*directories, name)


def _iter_imported_names(path: str, nodes: Iterable[ast.AST]) -> Iterator[tuple[str, ...]]:
    """Yield the components of each name that `nodes` may import. A relative name starts at the filesystem's root."""
    yield (package := PurePath(path).parent.parts)
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else ()
            module = node.module.split(".") if node.module else ()
            yield from ((*base, *module, alias.name) for alias in node.names)
