"""The entry point of static collection: the plan of a run, and each file's result or outline."""

import ast
import functools
import os

from suitelens.collection.results import CollectedDefinition, CollectionPlan, FileCollectionResult
from suitelens.collection.static import undecided
from suitelens.collection.static.definitions import ItemBuilder, collect_module_doctests, collect_text_doctests
from suitelens.collection.static.environment import ImportEnvironment
from suitelens.collection.static.fixtures import FixtureDefinition, FixtureTable
from suitelens.collection.static.members import CollectorScope, FunctionMember, MemberFinder
from suitelens.collection.static.pytest_api import MarkDecoratorModel
from suitelens.collection.static.session import PLUGINS_KEY, StaticSession
from suitelens.collection.static.undecided import UndecidedReasons, find_undecided_import, get_namespace_invalidation
from suitelens.config.pytest_config import PytestConfig
from suitelens.evaluate.classes import ClassModel
from suitelens.evaluate.evaluator import EvaluationTrace
from suitelens.evaluate.modules import SourceModule
from suitelens.evaluate.natives import NativeModel
from suitelens.evaluate.values import Value
from suitelens.inputs import Input
from suitelens.nodeids import join_nodeid
from suitelens.paths import get_relative_path
from suitelens.source.file import Source
from suitelens.source.syntax import FunctionNode
from suitelens.state_keys import SharedStateKey
lazy from suitelens.collection.static.outline import FixtureOutline, ScopeOutline, SuiteOutline, TestOutline


class StaticCollector:
    """Never runs project code. Files may be collected in any order and in any process.

    The returned inputs are those that a cached copy of the result depends on. Without `checks_imported_syntax`, the
    function bodies of imported modules are assumed to be valid.
    """

    def __init__(self, config: PytestConfig, *, checks_imported_syntax: bool = True) -> None:
        self._config = config
        self._checks_imported_syntax = checks_imported_syntax
        self._first_writers: dict[SharedStateKey, str] = {}
        """For each piece of shared state, the first collected file that writes it."""

    @functools.cached_property
    def _session(self) -> StaticSession:
        environment = ImportEnvironment(self._config)
        environment.importer.checks_imported_syntax = self._checks_imported_syntax
        return StaticSession(environment)

    def build_plan(self) -> tuple[CollectionPlan, frozenset[Input]]:
        """Raise UsageError for an invalid path or node ID."""
        return self._session.plan, frozenset(self._session.plan_trace.inputs)

    def collect_file(self, path: str) -> tuple[FileCollectionResult, frozenset[Input]]:
        session, reasons = self._session, UndecidedReasons()
        reasons.add_reason(session.discovery.custom_collected_files.get(path))
        definitions, trace = session.run_traced(path, lambda: self._collect_definitions(path, reasons))
        self._check_import_roots(path, trace, reasons)
        inherited_trace = session.get_inherited_trace(path)
        reads, writes = _compute_shared_state(path, trace, inherited_trace)
        self._check_shared_reads(path, reads, reasons)
        self._first_writers |= dict.fromkeys(writes - self._first_writers.keys(), path)
        result = FileCollectionResult(path, tuple(definitions), reasons.first, reads, writes)
        return result, frozenset(trace.inputs | inherited_trace.inputs)

    def build_module_outline(self, source: Source) -> tuple[ScopeOutline, frozenset[Input]]:
        """Outline any Python file, collected or not. Raise SourceError if it does not parse."""
        session = self._session
        outline, trace = session.run_traced(source.path, lambda: _build_module_outline(session, source))
        return outline, frozenset(trace.inputs | session.get_inherited_trace(source.path).inputs)

    def build_suite_outline(self) -> SuiteOutline:
        registry, names, hook_names = self._session.plugins, set(), set()
        for plugin in registry.registered:
            if not plugin.directory:
                names |= {plugin.name, plugin.module.name} if plugin.module else {plugin.name}
            if plugin.module and plugin.module.in_project and plugin.facts is None:
                hook_names |= {name for name in plugin.module.namespace if name.startswith("pytest_")}
        return SuiteOutline(frozenset(names), registry.has_unevaluated_plugins, frozenset(hook_names))

    def _collect_definitions(self, path: str, reasons: UndecidedReasons) -> list[CollectedDefinition]:
        session = self._session
        if not (session.discovery.is_test_module(path) or session.discovery.is_doctest_file(path)):
            return []
        if path.endswith(".py"):
            return self._collect_module(path, reasons)
        session.evaluator.record_input("file", path)
        self._check_doctest_support(path, reasons, has_marks=False)
        with reasons.catch_unknown("its examples depend", (path, 1)):
            encoding = self._config.get_ini("doctest_encoding")
            return collect_text_doctests(path, encoding, session.get_inherited_fixtures(path, reasons))
        return []

    def _collect_module(self, path: str, reasons: UndecidedReasons) -> list[CollectedDefinition]:
        session = self._session
        module, trace = session.import_test_module(path, reasons), session.evaluator.trace
        if module.trace:
            trace.direct_writes |= module.trace.direct_writes
        if reasons.first is None and undecided.is_skipped_on_import(module):
            return []
        reasons.add_reason(find_undecided_import(module.trace_at_failure, path))
        reasons.add_reason(undecided.find_import_failure(module))
        reasons.add_reason(find_undecided_import(trace, path))
        definitions = self._collect_members(module, reasons)
        reasons.add_reason(find_undecided_import(trace, path))  # Forcing deferred values may have added one.
        reasons.add_reason(session.find_strictness_violation(trace, path))
        module.namespace.clear()  # Free the syntax tree without waiting for the cycle collector.
        return definitions

    def _collect_members(self, module: SourceModule, reasons: UndecidedReasons) -> list[CollectedDefinition]:
        session, path, definitions = self._session, module.path, []
        fixtures = session.get_inherited_fixtures(path, reasons)
        fixtures = fixtures.create_child(session.find_required_plugin_fixtures(module, reasons))
        finder = MemberFinder(session, module, reasons, include_uncollected=False)
        scope = finder.build_module_scope(fixtures)
        if session.discovery.is_doctest_file(path):
            self._check_doctest_support(path, reasons, has_marks=bool(scope.marks))
            with reasons.catch_unknown("its doctests depend", (path, 1)):
                definitions += collect_module_doctests(module, scope.fixtures)
        if session.discovery.is_test_module(path):
            definitions += ItemBuilder(session, path, reasons).build_definitions(scope)
        return definitions

    def _check_doctest_support(self, path: str, reasons: UndecidedReasons, *, has_marks: bool) -> None:
        session = self._session
        has_item_hooks = session.item_hooks or session.plugins.has_hook("pytest_itemcollected")
        if has_marks or has_item_hooks or session.uses_django_order:
            reasons.add_message("marks or hooks apply to its doctests", (path, 1))

    def _check_import_roots(self, path: str, trace: EvaluationTrace, reasons: UndecidedReasons) -> None:
        """Make `path` undecided if an import needs another file's package root, and so depends on the order."""
        session = self._session
        plugins = session.plugins.get_applicable_plugins(os.path.dirname(path))
        paths = [path, *(plugin.path for plugin in plugins if plugin.directory)]
        roots = session.evaluator.run_isolated(lambda: set(map(session.environment.find_package_root, paths)), trace)
        if trace.get_facts("root") - roots:
            reasons.add_message("it imports from a directory that another file adds to sys.path", (path, 1))

    def _check_shared_reads(self, path: str, reads: frozenset[SharedStateKey], reasons: UndecidedReasons) -> None:
        """Make `path` undecided if another directory's conftest or an earlier file writes state that it reads."""
        for conftest_path, writes in self._session.conftest_writes.items():
            if conflicts := writes & reads:
                message = f"{min(conflicts).description} depends on whether this conftest is loaded first"
                reasons.add_message(message, (conftest_path, 1))
        # This process has applied the earlier file's writes, so the result is invalid for a run without that file.
        for key in sorted(reads & self._first_writers.keys()):
            if (writer_path := self._first_writers[key]) != path:
                reasons.add_message(f"importing this file changes {key.description}", (writer_path, 1))


def _compute_shared_state(
    path: str, trace: EvaluationTrace, inherited_trace: EvaluationTrace
) -> tuple[frozenset[SharedStateKey], frozenset[SharedStateKey]]:
    """Return the reads and writes of `path`. Two files conflict if one's reads intersect the other's writes.

    A write by a helper module or conftest happens once, whichever file imports it first. If the imports of `path`
    include such a write, its read is marked `is_direct`, so that only a test module's direct write conflicts with it.
    """
    inherited_writes = inherited_trace.get_facts("write")
    direct_writes = trace.direct_writes
    writes = (trace.get_facts("write") - inherited_writes) | direct_writes
    imported_writes = (writes | inherited_writes) - direct_writes
    reads = {key._replace(is_direct=True) if key in imported_writes else key for key in trace.get_facts("read")}
    reads |= {PLUGINS_KEY, SharedStateKey(path)}
    # Any write to a test module's namespace may change that module's tests.
    writes |= {SharedStateKey(key.namespace) for key in writes if key.namespace.endswith(".py")}
    return frozenset(reads), frozenset(writes | {key._replace(is_direct=True) for key in direct_writes})


def _build_module_outline(session: StaticSession, source: Source) -> ScopeOutline:
    path, tree, reasons = source.path, source.tree, UndecidedReasons()
    session.environment.add_import_root(path)
    inherited_fixtures = session.get_inherited_fixtures(path, reasons)
    module = session.import_test_module(path, UndecidedReasons(), source)
    fixtures = inherited_fixtures.create_child(session.find_required_plugin_fixtures(module, reasons))
    has_unknown_names = module.unknown_names_cause is not None or get_namespace_invalidation(module) is not None
    has_all_fixtures = reasons.first is None and not has_unknown_names and not session.plugins.has_unevaluated_plugins
    finder = MemberFinder(session, module, reasons, include_uncollected=True)
    scope = finder.build_module_scope(fixtures)

    file_name = os.path.basename(path)
    outline = ScopeOutline(file_name, get_relative_path(path, session.config.rootdir), tree, scope.uncollected_reason)
    # A conftest's fixtures are already among those that it inherits.
    outline.fixtures = _build_fixture_outlines(inherited_fixtures if file_name == "conftest.py" else scope.fixtures)
    _OutlineBuilder(module, ItemBuilder(session, path, reasons), reasons).add_children(outline, scope, has_all_fixtures)
    module.namespace.clear()  # Break the reference cycles that would keep the module alive.
    return outline


@functools.lru_cache(maxsize=16)  # All modules and classes of a directory share that directory's table.
def _build_fixture_outlines(table: FixtureTable) -> dict[str, tuple[FixtureOutline, ...]]:
    inherited_outlines = _build_fixture_outlines(table.parent) if table.parent else {}
    names = (fixture.name for fixture in table.declared_fixtures)
    return inherited_outlines | {name: tuple(map(_build_fixture_outline, table.chains[name])) for name in names}


def _build_fixture_outline(fixture: FixtureDefinition) -> FixtureOutline:
    module = fixture.function.frame.module if fixture.function else None
    return FixtureOutline(
        name=fixture.name,
        path=module.path if module else None,
        line=fixture.function.node.lineno if fixture.function else 0,
        scope=fixture.scope if fixture.unknown_cause is None and not fixture.has_dynamic_scope else None,
        autouse=fixture.autouse,
        is_parametrized=fixture.params is not None,
        requests=fixture.requests,
        in_project=module is not None and module.in_project,
    )


class _OutlineBuilder:
    def __init__(self, module: SourceModule, item_builder: ItemBuilder, reasons: UndecidedReasons) -> None:
        self._module, self._item_builder, self._reasons = module, item_builder, reasons

    def add_children(self, outline: ScopeOutline, scope: CollectorScope, inherits_all_fixtures: bool) -> None:
        outline.has_all_fixtures = inherits_all_fixtures and scope.is_certain
        body = outline.node.body if outline.node else ()
        declared_nodes = {node.name: node for node in body if isinstance(node, FunctionNode)}
        for child in scope.children:
            if isinstance(child, CollectorScope):
                outline.classes.append(self._build_class_outline(child, outline))
            else:
                outline.tests.append(self._build_test_outline(child, scope, outline, declared_nodes.get(child.name)))

    def _build_class_outline(self, scope: CollectorScope, parent: ScopeOutline) -> ScopeOutline:
        cls = scope.container
        assert isinstance(cls, ClassModel)
        node = cls.node if cls.module is self._module else None
        outline = ScopeOutline(scope.name, join_nodeid(parent.nodeid, scope.name), node, scope.uncollected_reason)
        outline.is_testcase, outline.fixtures = scope.is_testcase, _build_fixture_outlines(scope.fixtures)
        outline.ancestors = tuple((base.module.path, base.node.lineno) for base in scope.mro[1:] if base.node)
        self.add_children(outline, scope, parent.has_all_fixtures)
        return outline

    def _build_test_outline(
        self, test: FunctionMember, scope: CollectorScope, parent: ScopeOutline, declared_node: FunctionNode | None
    ) -> TestOutline:
        """`declared_node` is the `def` with the test's name in the body of `parent`, if there is one."""
        unwrapped, initial_reason_count = test.unwrapped, self._reasons.count
        spec = self._item_builder.build_spec(test, scope)
        is_certain = test.is_certain and self._reasons.count == initial_reason_count
        is_local = unwrapped.frame.module is self._module
        node = unwrapped.node if is_local and not isinstance(unwrapped.node, ast.Lambda) else None
        # A decorator that omits `functools.wraps` leaves only its inner function.
        is_replaced = bool(declared_node and declared_node.decorator_list) and unwrapped.frame.kind == "function"
        if is_replaced:
            node = declared_node
        has_parametrized_fixture = any(
            fixture.params is not None
            for name in spec.fixture_names
            if name not in spec.parametrized_names
            for fixture in scope.fixtures.chains.get(name, ())
        )
        has_wrapper = not all(map(_is_transparent_decorator, unwrapped.decorators)) or test.function is not unwrapped
        return TestOutline(
            name=test.name,
            nodeid=join_nodeid(parent.nodeid, test.name),
            node=node,
            path=self._module.path if node else unwrapped.frame.module.path,
            line=(node or unwrapped.node).lineno,
            is_direct=node is not None and node is declared_node,
            is_async=spec.is_async,
            marks=tuple(mark.name for mark in spec.marks),
            requests=tuple(name for name in spec.requests if name not in spec.direct_names),
            parametrized_names=tuple(spec.parametrized_names),
            has_generated_cases=has_parametrized_fixture or self._item_builder.has_custom_generate_hook(scope),
            is_wrapped=is_replaced or has_wrapper,
            is_certain=is_certain and all(enclosing.is_certain for enclosing in scope.iter_chain()),
        )


def _is_transparent_decorator(decorator: Value) -> bool:
    is_method_decorator = isinstance(decorator, NativeModel) and decorator.native_value in (staticmethod, classmethod)
    return is_method_decorator or isinstance(decorator, MarkDecoratorModel)
