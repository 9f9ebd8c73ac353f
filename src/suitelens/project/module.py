"""One Python file of the project: its syntax tree, indexed, and its outline. Everything is computed on demand."""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from suitelens.collection.static.outline import (
    FixtureLookup,
    FixtureOutline,
    ScopeOutline,
    TestOutline,
    iter_fixture_lookups,
)
from suitelens.inputs import Input
from suitelens.project.project import FileRole, Project
from suitelens.project.references import FileReferences
from suitelens.source import syntax
from suitelens.source.syntax import DEFINITION_TYPES, FUNCTION_TYPES, FunctionNode

FRAMEWORK_CLASS_PATTERN = r"(unittest|django\.test|rest_framework\.test)(\.\w+)?\.\w*TestCase"
"""Base classes that define no test and no fixture, so that a subclass can be analyzed without evaluating them."""


class ProjectModule:
    """The constructor raises `SourceError` if `path` cannot be read, and the properties if it cannot be parsed."""

    def __init__(self, project: Project, path: str, role: FileRole | None = None) -> None:
        self.project = project
        self.source = project.get_source(path)
        self.role = role or project.get_file_role(path)
        if role == "config":
            self.source.tree = ast.Module([], [])  # It is not Python, so it has no statements.
        self.path = project.get_relative_path(path)
        self.name = syntax.get_module_name(path)
        self.inputs: list[frozenset[Input]] = []
        """The cache inputs that have been used so far, other than the source."""
        self._has_test_attribute = "__test__" in self.source.text
        self._autouse_names: dict[int, list[str]] = {}

    @cached_property
    def imports(self) -> syntax.ImportedNames:
        return syntax.get_imported_names(self.source.tree)

    @cached_property
    def references(self) -> FileReferences:
        return FileReferences(self.source.tree)

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        """The parent of each statement, `except` clause and `case` clause."""
        return dict(syntax.walk_statements(self.source.tree))

    @cached_property
    def functions(self) -> list[FunctionNode]:
        return [*self.get_statements(ast.FunctionDef), *self.get_statements(ast.AsyncFunctionDef)]

    @cached_property
    def import_statements(self) -> list[ast.Import | ast.ImportFrom]:
        return [*self.get_statements(ast.Import), *self.get_statements(ast.ImportFrom)]

    @cached_property
    def nonlocal_functions(self) -> list[FunctionNode]:
        return [node for node in self.functions if self.find_enclosing_function(node) is None]

    @cached_property
    def nonlocal_classes(self) -> list[ast.ClassDef]:
        return [node for node in self.get_statements(ast.ClassDef) if self.find_enclosing_function(node) is None]

    @cached_property
    def parameter_names(self) -> set[str]:
        return {name for function in self.functions for name in syntax.get_parameter_names(function)}

    @cached_property
    def fixture_keywords(self) -> dict[FunctionNode, dict[str | None, ast.expr]]:
        """The functions with a decorator named `*fixture`, each with that decorator's keyword arguments."""
        return {
            function: {keyword.arg: keyword.value for keyword in getattr(decorator, "keywords", ())}
            for function in (self.nonlocal_functions if "fixture" in self.source.text else ())
            for decorator in function.decorator_list
            if syntax.get_dotted_name(getattr(decorator, "func", decorator), self.imports).endswith("fixture")
        }

    @cached_property
    def fixture_names(self) -> set[str]:
        return set(map(self.get_fixture_name, self.fixture_keywords))

    def get_fixture_name(self, function: FunctionNode) -> str:
        return str(getattr(self.fixture_keywords[function].get("name"), "value", function.name))

    @cached_property
    def may_import_tests(self) -> bool:
        """Whether tests, or the fixtures that they can use, may come from another file that is not a conftest."""
        project, imports, text = self.project, self.imports, self.source.text
        imported_names = [name for name, origin in imports.items() if not re.fullmatch(FRAMEWORK_CLASS_PATTERN, origin)]
        return (
            "pytest_plugins" in text
            or any(name == "*" or project.is_test_function_name(name) for name in imported_names)
            or any(project.is_test_class_name(name) and f"{name}(" not in text for name in imported_names)
            or any(self.has_foreign_base(node) and self._may_be_test_class(node) for node in self.nonlocal_classes)
        )

    def has_foreign_base(self, node: ast.ClassDef) -> bool:
        """Return whether `node` directly extends a class that is neither in this file nor a framework's base class."""
        names = {syntax.get_dotted_name(base, self.imports) for base in node.bases}
        names -= {"object", *self.classes_by_name.keys() - self.imports.keys()}
        return not all(re.fullmatch(FRAMEWORK_CLASS_PATTERN, name) for name in names)

    @cached_property
    def classes_by_name(self) -> dict[str, ast.ClassDef]:
        return {node.name: node for node in self.nonlocal_classes}

    def may_be_test(self, function: FunctionNode) -> bool:
        return self.project.may_be_test_name(function.name) or self._has_test_attribute

    def _may_be_test_class(self, node: ast.ClassDef) -> bool:
        names = (node.name, *(syntax.get_dotted_name(base, self.imports) for base in node.bases))
        return (
            self.project.is_test_class_name(node.name)
            or any("test" in name.lower() for name in names)
            or any(isinstance(member, FUNCTION_TYPES) and self.may_be_test(member) for member in node.body)
        )

    def get_statements[Statement: ast.stmt](self, node_type: type[Statement]) -> list[Statement]:
        """Return the statements of `node_type` at any depth, in unspecified order."""
        return self._statements_by_type[node_type]

    def iter_ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yield the statements that enclose the statement `node`, innermost first."""
        while (node := self.parents[node]) is not self.source.tree:
            yield node

    def find_enclosing_function(self, node: ast.AST) -> FunctionNode | None:
        while (node := self.parents[node]) is not self.source.tree:
            if isinstance(node, FUNCTION_TYPES):
                return node
        return None

    def get_definition_names(self, node: ast.AST) -> list[str]:
        """Return the names of the definitions from the module level down to `node`: `["TestCart", "test_total"]`."""
        nodes = [node, *self.iter_ancestors(node)] if node in self.parents else []
        return [definition.name for definition in reversed(nodes) if isinstance(definition, DEFINITION_TYPES)]

    @cached_property
    def _statements_by_type(self) -> dict[type, list[Any]]:
        statements_by_type = defaultdict(list)
        for node in self.parents:
            statements_by_type[type(node)].append(node)
        return statements_by_type

    @cached_property
    def outline(self) -> ScopeOutline:
        if self.project.caches_module_outlines:
            tests = (node for node in self.nonlocal_functions if self.project.is_test_function_name(node.name))
            plain_tests = (node for node in tests if syntax.has_only_marks(node, self.imports))
            outline, inputs = self.project.load_outline(self.source, plain_tests)
        else:
            outline, inputs = self.project.static_collector.build_module_outline(self.source)
        self.inputs.append(inputs)
        return outline

    @cached_property
    def directory_outline(self) -> ScopeOutline:
        """The outline of an empty module in the same directory. It is much cheaper than `outline`."""
        outline, inputs, missing_conftests = self.project.get_directory_outline(os.path.dirname(self.source.path))
        self.inputs += inputs, missing_conftests
        return outline

    @cached_property
    def all_scopes(self) -> list[ScopeOutline]:
        return list_scopes(self.outline)

    @cached_property
    def collected_scopes(self) -> list[ScopeOutline]:
        """The module and the classes that it defines, if pytest collects them."""
        return list(_iter_collectable_scopes(self.outline)) if self.is_collected else []

    @cached_property
    def is_collected(self) -> bool:
        # An explicit argument may also be an application module, whose `test_connection` is not a test.
        is_test_module = self.role == "tests" or (self.role == "explicit" and bool(self.asserting_tests))
        return is_test_module and self.outline.uncollected_reason is None

    @property
    def is_test_code(self) -> bool:
        return self.role in ("conftest", "plugin") or self.is_collected

    @cached_property
    def tests_by_node(self) -> dict[ast.AST, TestOutline]:
        """The collected tests that are defined in this file, by their `def`."""
        return {test.node: test for scope in reversed(self.collected_scopes) for test in scope.tests if test.node}

    @cached_property
    def asserting_tests(self) -> list[TestOutline]:
        """The tests in this file that contain an assertion, whether or not pytest collects the file."""
        tests = (test for scope in _iter_collectable_scopes(self.outline) for test in scope.tests)
        return [test for test in tests if test.node and syntax.contains_assertion(test.node)]

    def get_enclosing_nodeids(self, node: ast.AST) -> list[str]:
        """Return the node ID of the test that contains the statement `node`, or an empty list."""
        tests = self.tests_by_node
        return [tests[ancestor].nodeid for ancestor in self.iter_ancestors(node) if ancestor in tests]

    @cached_property
    def fixture_scopes(self) -> list[ScopeOutline]:
        """The outermost scope for each distinct fixture table. A class that adds no fixture shares its parent's."""
        scopes_by_table: dict[int, ScopeOutline] = {}
        for scope in self.all_scopes:
            scopes_by_table.setdefault(id(scope.fixtures), scope)
        return list(scopes_by_table.values())

    @cached_property
    def declared_fixtures(self) -> dict[FixtureOutline, tuple[FunctionNode, ScopeOutline]]:
        """The fixtures that are defined in this file, each with its `def` and the outermost scope that can use it."""
        functions_by_line = {node.lineno: node for node in self.functions if node.decorator_list}
        fixtures: dict[FixtureOutline, tuple[FunctionNode, ScopeOutline]] = {}
        for scope in self.fixture_scopes if "fixture" in self.source.text else ():
            for fixture in iter_visible_fixtures(scope):
                if fixture.path == self.source.path and fixture.line in functions_by_line:
                    fixtures.setdefault(fixture, (functions_by_line[fixture.line], scope))
        return fixtures

    def get_autouse_names(self, scope: ScopeOutline) -> list[str]:
        if (table_id := id(scope.fixtures)) not in self._autouse_names:
            fixtures = iter_visible_fixtures(scope)
            self._autouse_names[table_id] = [fixture.name for fixture in fixtures if fixture.autouse]
        return self._autouse_names[table_id]

    def iter_test_lookups(
        self, scope: ScopeOutline, tests: Iterable[TestOutline]
    ) -> Iterator[tuple[TestOutline, FixtureLookup]]:
        """Yield the fixture lookups that pytest makes to set up `tests`, which belong to `scope`.

        The lookups that a fixture causes are yielded only for the first test that needs the fixture.
        """
        autouse_names = self.get_autouse_names(scope)
        visited_by_parameters: dict[frozenset[str], set[int]] = defaultdict(set)
        for test in tests:
            parametrized_names = frozenset(test.parametrized_names)
            names, visited = (*test.requests, *autouse_names), visited_by_parameters[parametrized_names]
            for lookup in iter_fixture_lookups(scope.fixtures, names, parametrized_names, visited=visited):
                yield test, lookup


def iter_visible_fixtures(scope: ScopeOutline) -> Iterator[FixtureOutline]:
    """Yield every fixture that `scope` can use, including overridden definitions."""
    return (fixture for chain in scope.fixtures.values() for fixture in chain)


def list_scopes(root: ScopeOutline) -> list[ScopeOutline]:
    """Return `root` and its classes at any depth, in breadth-first order."""
    scopes = [root]
    for scope in scopes:
        scopes += scope.classes
    return scopes


def _iter_collectable_scopes(root: ScopeOutline) -> Iterator[ScopeOutline]:
    """Yield the module `root` and the collectable classes that it defines, once each even if inherited or aliased."""
    visited_nodes = set()
    pending = [root]
    while pending:
        scope = pending.pop()
        if scope.node is not None and scope.uncollected_reason is None and scope.node not in visited_nodes:
            visited_nodes.add(scope.node)
            yield scope
            pending += reversed(scope.classes)
