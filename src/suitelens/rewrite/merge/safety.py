"""Static checks that reject a merge, or require it to be verified by running the tests."""

import ast
import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import takewhile

from suitelens.check.siblings import SiblingGroup, get_owner_name
from suitelens.collection.static.outline import FixtureOutline, ScopeOutline, iter_fixture_lookups
from suitelens.errors import SourceError
from suitelens.known_plugins import is_name_keyed_fixture, is_name_keyed_mark
from suitelens.paths import iter_ancestors
from suitelens.project.module import list_scopes
from suitelens.project.project import Project
from suitelens.source import syntax
from suitelens.source.file import Source
from suitelens.source.syntax import MUTATING_METHODS, get_called_name, get_first_line, get_last_line

REQUEST_NAME_ATTRIBUTES = frozenset({"node", "function", "keywords", "_pyfuncitem"})
"""The attributes of `request` through which the test's name can be read."""
NAME_INDEPENDENT_NODE_ATTRIBUTES = frozenset(
    {"add_marker", "applymarker", "get_closest_marker", "iter_markers", "config", "addfinalizer"}
)
FRAME_INSPECTION_FUNCTIONS = frozenset({"locals", "currentframe", "_getframe", "extract_stack", "format_stack"})
INLINE_SNAPSHOT_FUNCTIONS = frozenset({"snapshot", "assert_expected_inline", "assertExpectedInline"})


class UnsafeMergeError(Exception):
    """A group cannot be merged safely. The message gives the reason."""


class TemplateFunction:
    """The first test of a group. The merged test is this function with parameters for the literals that vary."""

    def __init__(self, group: SiblingGroup) -> None:
        self.group, first_member = group, group.members[0]
        self.node = first_member.node
        self.varying_literals = dict.fromkeys(first_member.slots[index].node for index in group.varying_indexes)
        self.parents = {child: parent for parent in ast.walk(self.node) for child in ast.iter_child_nodes(parent)}

    def iter_ancestry(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Yield each (child, parent) pair from `node` up to its enclosing statement."""
        while not isinstance(node, ast.stmt):
            yield node, (node := self.parents[node])


class MergeSafetyChecker:
    """Checks the groups of one module. The `check_*` methods raise UnsafeMergeError."""

    def __init__(
        self, project: Project, source: Source, outline: ScopeOutline, get_outline: Callable[[str], ScopeOutline]
    ) -> None:
        self._project = project
        self._source = source
        self._outline = outline
        self._imports = syntax.get_imported_names(source.tree)
        self._get_bindings = cache(syntax.get_bindings)
        self._fixture_reads_test_name = cache(lambda *location: _reads_test_name(project.find_definition(*location)))
        self._test_lines_by_scope: dict[str, list[int]] = {}
        self._importer_outlines = {}
        for path in project.references.find_importers(source.path):
            with suppress(SourceError):  # A module that cannot be parsed runs no tests.
                self._importer_outlines[path] = get_outline(path)

    def check_context(self, group: SiblingGroup) -> None:
        for _, scope in self.find_collecting_scopes(group):
            if scope.is_testcase is None:
                raise UnsafeMergeError(f"{scope.name} has an unresolved base class, so it may be a unittest.TestCase")
            if scope.is_testcase and not group.scope.is_testcase:
                raise UnsafeMergeError(f"{scope.name} is a unittest.TestCase, where parametrize does not work")
        test = group.members[0].test
        if test.is_wrapped:
            raise UnsafeMergeError("the tests have a decorator that is not a mark and may not forward parameters")
        if name := min(filter(is_name_keyed_fixture, test.requests), default=None):
            raise UnsafeMergeError(f"the fixture `{name}` depends on the test name, which a merge changes")
        if name := min(filter(is_name_keyed_mark, test.marks), default=None):
            raise UnsafeMergeError(f"the mark `{name}` depends on the test name, which a merge changes")
        if fixture := self._find_fixture_reading_test_name(group.scope, test.requests):
            raise UnsafeMergeError(f"the fixture `{fixture.name}` reads the test name, which a merge changes")
        self._check_test_names(group)
        self._check_signature(group)

    def check_body(self, template: TemplateFunction) -> None:
        """Check that parameters can replace the varying literals without changing what the code does."""
        for literal in template.varying_literals:
            for child, parent in template.iter_ancestry(literal):
                if context := _get_constant_context(child, parent, is_literal=child is literal):
                    reason = f"{context} requires a constant"
                    raise UnsafeMergeError(f"cannot parametrize the literal at line {literal.lineno}: {reason}")
        if _depends_on_literal_identity(template):
            raise UnsafeMergeError("`is` compares a varying literal, and may be true only for constants")
        if _reads_test_name(template.node):
            raise UnsafeMergeError("the tests read their own name, which a merge changes")
        if any(map(_inspects_frame, template.parents)):
            raise UnsafeMergeError("the tests inspect their local variables or stack frame, which a merge changes")
        changes_order = template.group.members[0].test.has_generated_cases or self._has_interleaved_tests(
            template.group
        )
        if changes_order and (name := _find_mutated_shared_name(template, self._imports)):
            raise UnsafeMergeError(f"the tests mutate the shared object `{name}`, and a merge would reorder them")

    def find_verification_reason(self, template: TemplateFunction) -> str | None:
        """Return why only running the tests can show that the merge is safe, or None."""
        scope = template.group.scope
        if self._has_interleaved_tests(template.group):
            return "other tests are defined between them"
        if template.group.members[0].test.has_generated_cases and not scope.is_testcase:
            return "a fixture or hook may add cases, whose order would change"
        autouse_names = [name for name, overrides in scope.fixtures.items() if overrides[-1].autouse]
        if fixture := self._find_fixture_reading_test_name(scope, autouse_names):
            return f"the fixture `{fixture.name}` reads the test name"
        if isinstance(scope.node, ast.ClassDef):
            if scope.node.keywords or not syntax.has_only_marks(scope.node, self._imports):
                return f"{scope.name} has a decorator or metaclass that may change its methods"
        elif "*" in self._get_bindings(self._source.tree):
            return "`import *` may import a test that one of them shadows"
        parameter_names = syntax.get_parameter_names(template.node)
        uses = [parent for node, parent in template.parents.items() if getattr(node, "id", None) == "request"]
        if "request" in parameter_names and any(type(use) is not ast.Attribute for use in uses):
            return "the tests pass `request`, which exposes the test name, to other code"
        return None

    def find_collecting_scopes(self, group: SiblingGroup) -> list[tuple[str, ScopeOutline]]:
        """Return the path and outline of each module or class that collects, or overrides, the tests of `group`."""
        lines = [member.node.lineno for member in group.members]
        if isinstance(group.scope.node, ast.ClassDef):
            lines.append(group.scope.node.lineno)
        scopes = {id(group.scope): (self._source.path, group.scope)}
        scopes |= {id(scope): (path, scope) for line in lines for path, scope in self._scopes_by_line.get(line, ())}
        return list(scopes.values())

    def get_namespaces(self, group: SiblingGroup) -> list[syntax.Bindings]:
        """Return the bindings of every scope that collects the tests of `group`, and of its base classes."""
        get_real_path = self._project.get_real_path
        nodes: dict[tuple[str, int], ast.AST | None] = {}
        for path, scope in self.find_collecting_scopes(group):
            if scope.node:
                nodes.setdefault((get_real_path(path), getattr(scope.node, "lineno", 0)), scope.node)
            for base_path, line in scope.ancestors:
                nodes.setdefault((get_real_path(base_path), line), self._project.find_definition(base_path, line))
        return [self._get_bindings(node) for node in nodes.values() if isinstance(node, ast.Module | ast.ClassDef)]

    def _has_interleaved_tests(self, group: SiblingGroup) -> bool:
        """pytest runs the tests and classes of a scope in the order of the lines that bind them."""
        if (scope := group.scope).nodeid not in self._test_lines_by_scope:
            names = {test.name for test in scope.tests}
            names.update(class_outline.name for class_outline in scope.classes if not class_outline.uncollected_reason)
            bindings = self._get_bindings(scope.node)
            self._test_lines_by_scope[scope.nodeid] = sorted(*bindings.get(name, ()) for name in names)
        lines = self._test_lines_by_scope[scope.nodeid]
        return bisect_left(lines, group.end_line + 1) - bisect_left(lines, group.line) > len(group.members)

    def _check_test_names(self, group: SiblingGroup) -> None:
        namespaces = self.get_namespaces(group)
        for member in group.members:
            name = member.node.name
            for path, line in self._references_by_name.get(name, ()):
                if path != self._source.path or not get_first_line(member.node) <= line <= get_last_line(member.node):
                    raise UnsafeMergeError(f"{name} is referenced at {self._project.get_relative_path(path)}:{line}")
            if sum(len(namespace.get(name, ())) for namespace in namespaces) > 1:
                raise UnsafeMergeError(f"{name} overrides, or is overridden by, another definition")

    def _check_signature(self, group: SiblingGroup) -> None:
        """Decorators and defaults are evaluated at the `def`, and the merge keeps only the first test's `def`."""
        function = group.members[0].node
        nodes = (*ast.walk(root) for root in (function.args, *function.decorator_list))
        bindings = self._get_bindings(group.scope.node)
        for name in sorted({node.id for node in nodes if isinstance(node, ast.Name)}):
            if any(group.line < line < group.end_line for line in bindings.get(name, ())):
                raise UnsafeMergeError(f"`{name}`, which the signatures or marks use, is rebound between the tests")

    def _find_fixture_reading_test_name(self, scope: ScopeOutline, names: Iterable[str]) -> FixtureOutline | None:
        for _, _, fixture in iter_fixture_lookups(scope.fixtures, names, include_overridden=True):
            is_candidate = fixture and fixture.in_project and fixture.scope in ("function", None)
            if fixture and is_candidate and self._fixture_reads_test_name(fixture.path, fixture.line):
                return fixture
        return None

    @cached_property
    def _scopes_by_line(self) -> dict[int, list[tuple[str, ScopeOutline]]]:
        """The scopes that collect or inherit from each definition of this module, by the line of that definition."""
        scopes = defaultdict(list)
        real_path = self._project.get_real_path(self._source.path)
        for module_path, outline in [(self._source.path, self._outline), *self._importer_outlines.items()]:
            for scope in list_scopes(outline):
                for path, line in (*scope.ancestors, *((test.path, test.line) for test in scope.tests)):
                    if self._project.get_real_path(path) == real_path:
                        scopes[line].append((module_path, scope))
        return scopes

    @cached_property
    def _references_by_name(self) -> dict[str, list[tuple[str, int]]]:
        """The paths and lines that name each test: in this module, its importers and its conftests."""
        project, module_path = self._project, self._source.path
        names = {test.name for scope in list_scopes(self._outline) for test in scope.tests}
        real_path = project.get_real_path(module_path)
        importers = [path for path in self._importer_outlines if project.get_real_path(path) != real_path]
        conftests = (os.path.join(parent, "conftest.py") for parent in iter_ancestors(os.path.dirname(module_path)))
        references = defaultdict(list)
        for path in (module_path, *importers, *takewhile(project.is_project_file, conftests)):
            with suppress(SourceError):  # The conftest does not exist or cannot be parsed.
                for name, line in project.references.get_references(path).find_mentions(names):
                    references[name].append((path, line))
        return references


def _get_constant_context(child: ast.AST, parent: ast.AST, *, is_literal: bool) -> str | None:
    """Describe `parent` if it requires a constant in `child`. `is_literal` means that `child` is the literal."""
    if isinstance(parent, ast.pattern) or isinstance(child, ast.pattern):
        return "a `case` pattern"
    if child in (getattr(parent, "annotation", None), getattr(parent, "returns", None)):
        return "an annotation"
    if isinstance(parent, ast.TypeAlias | ast.type_param):
        return "a type expression"
    if isinstance(parent, ast.Subscript) and "Literal" in (getattr(parent.value, key, "") for key in ("id", "attr")):
        return "a `Literal` type"
    if isinstance(parent, ast.Expr) and is_literal:
        return "a docstring"
    if isinstance(parent, ast.Interpolation):
        return "a t-string, which records its source text,"
    if isinstance(parent, ast.Call) and get_called_name(parent) in INLINE_SNAPSHOT_FUNCTIONS:
        return "an inline snapshot"
    return None


def _reads_test_name(function: ast.AST | None) -> bool:
    nodes = list(ast.walk(function)) if function else []
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    safe_uses = {node.value for node in attributes if node.attr in NAME_INDEPENDENT_NODE_ATTRIBUTES}
    return any(
        node.attr in REQUEST_NAME_ATTRIBUTES and getattr(node.value, "id", None) == "request" and node not in safe_uses
        for node in attributes
    ) or any(isinstance(node, ast.Constant) and node.value == "PYTEST_CURRENT_TEST" for node in nodes)


def _inspects_frame(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name("vars" | "dir"), []) | ast.Call(ast.Attribute(ast.Name("inspect"), "stack")):
            return True
    return get_called_name(node) in FRAME_INSPECTION_FUNCTIONS


def _find_mutated_shared_name(template: TemplateFunction, imports: syntax.ImportedNames) -> str | None:
    binding_nodes = (node for node in template.parents if not isinstance(getattr(node, "ctx", None), ast.Load))
    local_names = {*syntax.get_identifiers(node) for node in binding_nodes}
    for node, parent in template.parents.items():
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in MUTATING_METHODS:
            name = get_owner_name(node.func)
            # A module's function whose result is used, such as `numpy.append`, is assumed not to mutate anything.
            if name and name not in local_names and (name not in imports or isinstance(parent, ast.Expr)):
                return name
    return None


def _depends_on_literal_identity(template: TemplateFunction) -> bool:
    """Return whether an `is` may rely on the compiler, which folds `1000 + 1` and shares equal constants."""
    parents = {template.parents[literal] for literal in template.varying_literals if not _is_singleton(literal)}
    comparisons = {
        node
        for node in template.parents
        if isinstance(node, ast.Compare)
        and any(isinstance(operator, ast.Is | ast.IsNot) for operator in node.ops)
        and not any(map(_is_singleton, (node.left, *node.comparators)))
    }
    foldable = [parent for parent in parents if isinstance(parent, ast.BinOp | ast.Tuple | ast.Subscript)]
    is_folded = any(ast.Name not in map(type, ast.walk(parent)) for parent in foldable)
    return bool(comparisons and (is_folded or parents & comparisons))


def _is_singleton(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and (node.value is None or isinstance(node.value, bool))
