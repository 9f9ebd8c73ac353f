"""Join measurements with source code: find every test that a marker edit could affect, and where its markers go."""

import ast
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from suitelens.collection.results import CollectedDefinition
from suitelens.collection.static.outline import ScopeOutline, TestOutline
from suitelens.errors import SourceError
from suitelens.nodeids import join_nodeid, split_names, split_nodeid
from suitelens.paths import make_absolute
from suitelens.project.module import list_scopes
from suitelens.project.project import Project
from suitelens.redact import is_redacted
from suitelens.results.document import Results
from suitelens.rewrite.change import links_outside
from suitelens.rewrite.marks import editing
from suitelens.rewrite.marks.editing import MODULE_LINE, PYTESTMARK, MarkableNode
from suitelens.rewrite.marks.evidence import is_skipped_base_class
from suitelens.rewrite.marks.staleness import EditedCode
from suitelens.sizes import TestSize, compute_size, is_size_within_tolerance, resolve_marked_size
from suitelens.source.syntax import DefinitionNode, FunctionNode, get_bindings, get_imported_names, get_last_line

MARK_ADDING_HOOKS = frozenset({"pytest_collection_modifyitems", "pytest_itemcollected", "pytest_pycollect_makeitem"})
MODULE_LEVEL, CLASS_LEVEL, FUNCTION_LEVEL = range(3)

type _NamePath = tuple[str, ...]
"""The names of a test's enclosing classes, outermost first, followed by its own name."""


@dataclass(slots=True)
class FunctionMeasurement:
    """The results of one test function, over all its cases and all runs. The dicts are keyed by parameter ID."""

    size: TestSize = TestSize.SMALL
    """The largest size that any case had in any run."""
    is_complete: dict[str | None, bool] = field(default_factory=dict)
    """Whether at least one run observed the whole case."""
    marked_sizes: dict[str | None, TestSize | None] = field(default_factory=dict)
    """The size that markers gave the case in the last run that included it."""


@dataclass(eq=False, slots=True)
class MarkerSite:
    """A module, class or function that can carry a size marker."""

    path: str  # May be a symlink.
    real_path: str
    line: int
    level: int
    size: TestSize | None
    is_editable: bool
    is_removable: bool
    """False if the marker has arguments, which removing it would lose."""
    targets: list[MarkerTarget] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class MarkerTarget:
    """A test function, with all its cases, as one module or class collects it."""

    nodeid: str
    function_key: object
    """Equal for all tests that inherit or import the same editable function."""
    sites: list[MarkerSite]
    """The sites whose markers apply to the test, closest first."""
    measured_size: TestSize | None
    """None unless every case was observed completely."""
    implicit_size: TestSize | None
    """The largest size from a marker that cannot be edited: one from an alias, a `pytest.param` or a hook."""
    collected_size: TestSize | None = None
    """The largest size that applies to any of its cases, if static collection determines it."""
    other_marks: Collection[frozenset[str]] = (frozenset(),)
    """The distinct sets of marks that its cases have, apart from the sizes at `sites`."""
    missing_evidence: str | None = None
    """Why `measured_size` is None although the results have a size for some of its cases."""
    is_stale: bool = False

    def discard_measurement(self, edited_code: str) -> None:
        """`edited_code` describes the function or module that was edited after the run."""
        self.measured_size, self.is_stale = None, True
        self.missing_evidence = f"{edited_code} was edited after the run"

    @property
    def site_size(self) -> TestSize | None:
        return resolve_marked_size([site.size] for site in self.sites if site.size) or self.implicit_size

    @property
    def marked_size(self) -> TestSize | None:
        """The size that the test has now. If the level of an implicit marker is unknown, the larger size is assumed."""
        if self.implicit_size is None:
            return self.site_size
        return self.collected_size or get_largest_size([self.site_size, self.implicit_size])


type MeasurementsByPath = dict[str, dict[_NamePath, FunctionMeasurement]]


def aggregate_measurements(runs: Sequence[Results]) -> MeasurementsByPath:
    measurements: MeasurementsByPath = defaultdict(lambda: defaultdict(FunctionMeasurement))
    for test in (*run.tests for run in runs):
        path, local_id = split_nodeid(test.nodeid)
        # pytest-xdist's `--dist loadgroup` appends `@group` to the node ID, after any parameter ID.
        name, bracket, suffix = local_id.partition("[")
        parameter_id = suffix.rpartition("]")[0] if bracket else None
        measurement = measurements[path][tuple(split_names(name.partition("@")[0]))]
        is_complete = test.complete and test.size is not None
        size = (test.size if is_complete else test.suggested_size) or compute_size(
            test.resources, test.standalone_duration
        )[0]
        if (marked_size := test.current_size) and is_size_within_tolerance(
            marked_size, test.resources, test.standalone_duration
        ):
            size = marked_size
        measurement.size = get_largest_size([measurement.size, size])
        measurement.is_complete[parameter_id] = is_complete or measurement.is_complete.get(parameter_id, False)
        measurement.marked_sizes[parameter_id] = test.current_size
    return measurements


def get_largest_size(sizes: Iterable[TestSize | None]) -> TestSize:
    return max(filter(None, sizes), key=lambda size: size.rank, default=TestSize.SMALL)


class MarkerTargetFinder:
    """Finds the measured tests, and the unmeasured tests that share a site with them."""

    def __init__(
        self, project: Project, measurements: MeasurementsByPath, results: Results, *, allow_stale: bool
    ) -> None:
        """`results` is the merge of the runs that `measurements` come from. `allow_stale` ignores later edits."""
        self._project = project
        self._results = results
        self._edited_code = EditedCode(project, Results([]) if allow_stale else results)
        self._site_index = _SiteIndex(project)
        suite = project.suite_outline
        self._has_mark_hooks = suite.has_unevaluated_plugins or not MARK_ADDING_HOOKS.isdisjoint(suite.hooks)
        self.targets: list[MarkerTarget] = []
        self.errors: list[SourceError] = []
        self._base_class_targets: set[MarkerTarget] = set()
        measurements = {make_absolute(path, project.rootdir): functions for path, functions in measurements.items()}
        existing_paths = [path for path in measurements if not _is_missing(path)]
        self.removed_count = sum(len(measurements[path]) for path in measurements.keys() - existing_paths)
        visited_paths: set[str] = set()
        paths = [path for path in existing_paths if path.endswith(".py") and project.is_project_file(path)]
        while paths:
            visited_paths.update(paths)
            for path in paths:
                try:
                    self.targets += list(self._iter_targets(path, dict(measurements.get(path, {}))))
                except SourceError as error:
                    self.errors += [error] if path in measurements else []
            # Modules that the runs omitted may inherit tests from the files that contain the sites.
            site_paths = {site.path for site in self._site_index.sites.values() if site.is_editable}
            importers = set(project.references.find_importers(*site_paths))
            paths = sorted(filter(project.is_test_module, importers - visited_paths))
        # A test that only subclasses can run gets its size from them.
        target_counts = Counter(target.function_key for target in self.targets)
        omitted_targets = {target for target in self._base_class_targets if target_counts[target.function_key] > 1}
        self.targets = [target for target in self.targets if target not in omitted_targets]
        for target in self.targets:
            for site in target.sites:
                site.targets.append(target)

    def _iter_targets(self, path: str, measurements: dict[_NamePath, FunctionMeasurement]) -> Iterator[MarkerTarget]:
        """Yield the tests of the module at `path`. This removes entries from `measurements`."""
        collector, outline = self._project.static_collector, self._project.build_outline(path)
        result = collector.collect_file(path)[0]
        definitions = {(*definition.classes, definition.name): definition for definition in result.definitions}
        is_decided = result.undecided_reason is None and collector.build_plan()[0].undecided_reason is None
        edited_path = self._edited_code.find_edited_module(path)
        edited_path = edited_path and self._project.get_relative_path(edited_path)
        sites_by_scope: dict[_NamePath, list[MarkerSite]] = {(): self._site_index.get_module_sites(path, outline)}
        pending: list[tuple[_NamePath, ScopeOutline]] = [((), outline)]
        for scope_names, scope in pending:
            sites = sites_by_scope[scope_names]
            for class_outline in scope.classes:
                if class_outline.uncollected_reason is None:
                    names = (*scope_names, class_outline.name)
                    sites_by_scope[names] = self._site_index.get_class_sites(path, class_outline) + sites
                    pending.append((names, class_outline))
            is_base_class = is_skipped_base_class(scope.node)
            for test in scope.tests:
                names = (*scope_names, test.name)
                measurement = measurements.pop(names, None)
                target = self._build_target(test, sites, measurement, definitions.get(names), is_decided)
                if target.measured_size and (name := self._edited_code.find_edited_function(test, scope, path)):
                    target.discard_measurement("it" if name == test.name else f"`{name}`")
                elif target.measured_size and edited_path:
                    target.discard_measurement(edited_path)
                if is_base_class and not target.measured_size:
                    self._base_class_targets.add(target)
                yield target
        for names, measurement in measurements.items():
            local_id = join_nodeid(*names)
            if "." in local_id or local_id == os.path.basename(path).removesuffix(".py"):
                continue  # A doctest, to which no marker applies.
            if is_decided and names not in definitions:
                self.removed_count += 1
                continue
            # The test is created at run time, so only the markers of its enclosing scopes apply to it.
            while names not in sites_by_scope:
                names = names[:-1]
            nodeid, sites = join_nodeid(outline.nodeid, local_id), sites_by_scope[names]
            size = measurement.size if self._has_all_cases(nodeid, measurement) else None
            target = MarkerTarget(nodeid, object(), sites, size, _find_runtime_marker_size(measurement, sites))
            if size and edited_path:
                target.discard_measurement(edited_path)
            yield target

    def _build_target(
        self,
        test: TestOutline,
        enclosing_sites: list[MarkerSite],
        measurement: FunctionMeasurement | None,
        definition: CollectedDefinition | None,
        is_decided: bool,
    ) -> MarkerTarget:
        """`is_decided` is False if `definition` is only static collection's guess."""
        function_site = self._site_index.get_function_site(test, enclosing_sites)
        sites = list(dict.fromkeys([function_site, *enclosing_sites] if function_site else enclosing_sites))
        cases = definition.cases if definition else ()
        has_cases = bool(test.parametrized_names or test.has_generated_cases)
        aliased_marks = set(test.marks) - {site.size for site in sites}
        implicit_size = resolve_marked_size([aliased_marks, (*case.marks for case in cases)])
        collected_size = None
        if implicit_size and definition and is_decided:
            function_marks = [definition.marked_size] if definition.marked_size else []
            collected_size = get_largest_size(resolve_marked_size([case.marks, function_marks]) for case in cases)
        may_have_runtime_marks = not test.is_certain or (has_cases and not is_decided) or self._has_mark_hooks
        if measurement and may_have_runtime_marks and not implicit_size:
            implicit_size = _find_runtime_marker_size(measurement, sites)
        if not measurement:
            is_measured = False
        elif is_decided and cases and not any(map(is_redacted, filter(None, measurement.is_complete))):
            is_measured = all(measurement.is_complete.get(case.id) for case in cases)
        else:
            # The parameter IDs are unreliable or redacted, so compare only the number of cases.
            is_count_known = self._results.complete or self._results.sources or not has_cases
            is_measured = bool(is_count_known) and self._has_all_cases(test.nodeid, measurement, len(cases))
        function_key = function_site if function_site and function_site.is_editable else object()
        measured_size = measurement.size if measurement and is_measured else None
        target = MarkerTarget(test.nodeid, function_key, sites, measured_size, implicit_size, collected_size)
        target.other_marks = {frozenset(aliased_marks.union(case.marks)) for case in cases} or [
            frozenset(aliased_marks)
        ]
        if measurement and not is_measured and any(measurement.is_complete.values()):
            target.missing_evidence = "only some of its cases were measured"
        return target

    def _has_all_cases(self, nodeid: str, measurement: FunctionMeasurement, min_count: int = 0) -> bool:
        case_count = max(min_count, self._results.case_counts.get(nodeid, 0))
        return len(measurement.is_complete) >= case_count and all(measurement.is_complete.values())


class _SiteIndex:
    """Creates one MarkerSite for each module, class and function in the project. Library code has none."""

    def __init__(self, project: Project) -> None:
        self.sites: dict[tuple[str, int], MarkerSite] = {}
        self._project = project
        self._get_module_definitions = lru_cache(maxsize=1)(_index_module_definitions)

    def get_module_sites(self, path: str, outline: ScopeOutline) -> list[MarkerSite]:
        if not (site := self._get_site(path, MODULE_LINE)):
            return []
        has_star_import = "*" in get_bindings(self._project.get_source(path).tree)
        mark_sets = [set(test.marks) - {"parametrize"} for scope in list_scopes(outline) for test in scope.tests]
        if site.size is None and has_star_import and mark_sets and set.intersection(*mark_sets):
            site.is_editable = False  # A new `pytestmark` could shadow an imported one.
        if self._project.references.is_name_imported(path, PYTESTMARK):
            site.is_editable = False  # The marker would also apply to the importer's tests.
        return [site]

    def get_class_sites(self, path: str, scope: ScopeOutline) -> list[MarkerSite]:
        """Return the sites of the class and of its base classes, in method resolution order."""
        location = (path, scope.node.lineno) if isinstance(scope.node, ast.ClassDef) else self._locate_class(scope)
        locations = (location, *scope.ancestors) if location else scope.ancestors
        return [site for class_path, line in locations if (site := self._get_site(class_path, line))]

    def get_function_site(self, test: TestOutline, enclosing_sites: list[MarkerSite]) -> MarkerSite | None:
        """Return the site of the test's own `def`, even if `test.line` points to a decorator's wrapper function."""
        function = self._project.find_definition(test.path, test.line)
        if not isinstance(function, FunctionNode):
            return None
        if function.name == test.name or not test.is_wrapped:
            return self._get_site(test.path, test.line)
        for site in enclosing_sites:
            container = self._find_node(site.path, site.line)
            statements = container.body if container else []
            if lines := [node.lineno for node in statements if getattr(node, "name", None) == test.name]:
                return self._get_site(site.path, lines[-1])
        return None

    def _locate_class(self, scope: ScopeOutline) -> tuple[str, int] | None:
        """Return the path and line of an imported class, by finding the `class` that encloses one of its tests."""
        for test in scope.tests:
            for line, node in self._project.get_definitions(test.path).items():
                encloses_test = isinstance(node, ast.ClassDef) and line < test.line <= get_last_line(node)
                if encloses_test and node.name == scope.name and (test.path, line) not in scope.ancestors:
                    return test.path, line
        return None

    def _find_node(self, path: str, line: int) -> MarkableNode | None:
        return self._project.get_source(path).tree if line == MODULE_LINE else self._project.find_definition(path, line)

    def _get_site(self, path: str, line: int) -> MarkerSite | None:
        location = self._project.get_real_path(path), line
        if location not in self.sites and self._project.is_project_file(path) and (node := self._find_node(path, line)):
            self.sites[location] = self._create_site(path, line, node)
        return self.sites.get(location)

    def _create_site(self, path: str, line: int, node: MarkableNode) -> MarkerSite:
        project, tree = self._project, self._project.get_source(path).tree
        imports = get_imported_names(tree)
        markers = editing.find_size_markers(node, imports)
        if isinstance(node, ast.Module):
            level, is_editable = MODULE_LEVEL, editing.can_mark_module(node, imports)
        elif isinstance(node, FunctionNode):
            level = FUNCTION_LEVEL
            is_editable = bool(markers) or editing.can_mark_function(node, self._get_module_definitions(tree))
        else:
            # A base class without tests may be application code, which should not import pytest.
            has_tests = any(map(project.is_test_function_name, get_bindings(node)))
            level, is_editable = CLASS_LEVEL, bool(markers) or has_tests or project.is_test_module(path)
        is_editable = is_editable and not links_outside(project, path)
        size = resolve_marked_size([[marker.size for marker in markers]])
        is_removable = not any(isinstance(call, ast.Call) and (call.args or call.keywords) for _, call, _ in markers)
        return MarkerSite(path, project.get_real_path(path), line, level, size, is_editable, is_removable)


def _index_module_definitions(tree: ast.Module) -> dict[str, ast.stmt]:
    return {node.name: node for node in tree.body if isinstance(node, DefinitionNode)}


def _is_missing(path: str) -> bool:
    """Return whether `path` is known not to exist. A file in an inaccessible directory may exist."""
    try:
        os.lstat(path)
    except (OSError, ValueError) as error:
        return not isinstance(error, PermissionError)
    return False


def _find_runtime_marker_size(measurement: FunctionMeasurement, sites: list[MarkerSite]) -> TestSize | None:
    """Return a marked size that a run recorded and that cannot have come from the markers at `sites`."""
    recorded_sizes = set(measurement.marked_sizes.values())
    # If all cases had one size, it may have come from an explicit marker that was edited after the run.
    may_be_explicit = len(recorded_sizes) == 1 and any(site.size for site in sites)
    return None if may_be_explicit or recorded_sizes == {None} else get_largest_size(recorded_sizes)
