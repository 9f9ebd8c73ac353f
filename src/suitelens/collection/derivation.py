"""Application of source edits to a recorded collection: moved lines, and added or removed plain tests.

An added test takes its marks and fixtures from an unparametrized sibling. Nothing is imported or evaluated.
"""

import ast
from collections.abc import Callable

from suitelens.collection.results import CollectedCase, CollectedDefinition, CollectedItem
from suitelens.collection.runtime.protocol import CollectorReport
from suitelens.dependencies.edits import RelevantEditError, SourceEdit, is_compilable
from suitelens.paths import get_relative_path
lazy from suitelens.config.distributions import get_installed_versions, parse_release
lazy from suitelens.config.pytest_ini import compile_name_matcher


def apply_edits(
    items: list[CollectedItem], edits: dict[str, SourceEdit], report: CollectorReport, *, needs_details: bool
) -> list[CollectedItem]:
    """Return `items` as pytest would collect them after `edits`, or raise RelevantEditError.

    Unless `needs_details`, the `line` and `fixtures` of the returned items may be out of date.
    """
    restructured_paths = [path for path, edit in edits.items() if edit.structure_digest]
    editors = [_FileEditor(path, edits[path], report, needs_details) for path in restructured_paths]
    for editor in editors:
        items = editor.remove_tests(items)
    if needs_details:
        items = _move_lines(items, edits, report.rootdir)
    for editor in editors:
        items = editor.add_tests(items)
    return items


def _move_lines(items: list[CollectedItem], edits: dict[str, SourceEdit], rootdir: str) -> list[CollectedItem]:
    moved_items, definition, moved_definition = [], None, None
    for item in items:
        if item.definition is not definition:
            definition, moved_definition = item.definition, None
            if edit := edits.get(path := definition.defined_in or item.file.path):
                if definition.line not in edit.new_lines:
                    raise RelevantEditError(
                        f"{get_relative_path(path, rootdir)}: the line of {item.name} may have changed"
                    )
                moved_definition = definition._replace(line=edit.new_lines[definition.line])
        moved_items.append(item._replace(definition=moved_definition) if moved_definition else item)
    return moved_items


class _FileEditor:
    """Applies the added and removed functions of one file."""

    def __init__(self, path: str, edit: SourceEdit, report: CollectorReport, needs_details: bool) -> None:
        self._path = path
        self._edit = edit
        self._relative_path = get_relative_path(path, report.rootdir)
        scopes = report.extensible_scopes.get(path, ())
        self._scopes = {tuple(classes): is_unittest for classes, is_unittest, _ in scopes}
        """Whether each extensible scope is a `unittest.TestCase`, whose tests are sorted by name."""
        self._empty_tests = {tuple(classes): empty_test for classes, _, empty_test in scopes}
        self._needs_details = needs_details
        self._is_test_name: Callable[[str], object] = compile_name_matcher(report.python_functions)
        self._name = (edit.added_functions or edit.removed_functions)[0].name
        self._require(report.is_reselectable and self._scopes and is_compilable(edit.source))
        self._tree = ast.parse(edit.source)
        self._referenced_names = _find_referenced_names(self._tree)
        self._require("*" not in self._referenced_names)

    def remove_tests(self, items: list[CollectedItem]) -> list[CollectedItem]:
        for segment in self._edit.removed_functions:
            self._name = segment.name
            removed = [item for item in items if item.file.path == self._path and item.line == segment.line]
            self._require(removed and all(item.definition is removed[0].definition for item in removed))
            definition = removed[0].definition
            items = [item for item in items if item.definition is not definition]
            statements = self._get_scope_body(definition.classes)
            self._require(definition.name == segment.name and definition.defined_in is None)
            self._require(
                segment.name not in {*self._referenced_names, *(getattr(node, "name", "") for node in statements)}
            )
            self._check_scope_order(items, definition.classes, {each.name for each in self._edit.added_functions})
        return items

    def add_tests(self, items: list[CollectedItem]) -> list[CollectedItem]:
        pending_names = {segment.name for segment in self._edit.added_functions}
        for segment in self._edit.added_functions:
            self._name = segment.name
            classes, function = self._find_function(segment.line)
            names, members = self._check_scope_order(items, classes, pending_names)
            self._require(names.count(function.name) == 1 and function.name not in self._referenced_names)
            pending_names.remove(function.name)
            siblings = [items[index] for index in members.values()]
            earlier_names = [name for name in names[: names.index(function.name)] if name in members]
            index = members[earlier_names[-1]] + 1 if earlier_names else self._find_first_index(items, classes)
            definition = self._derive_definition(function, classes, siblings)
            items = [*items[:index], CollectedItem(siblings[0].file, definition, CollectedCase()), *items[index:]]
        return items

    def _derive_definition(
        self, function: ast.FunctionDef, classes: tuple[str, ...], siblings: list[CollectedItem]
    ) -> CollectedDefinition:
        parameters = _get_parameter_names(function)
        self._require(parameters is not None and len(parameters) >= len(classes) and _is_plain_test(function))
        is_unittest = self._scopes[classes]
        self._require(function.name.startswith("test") if is_unittest else self._is_test_name(function.name))
        fixtures = set((parameters or ())[len(classes) :])
        self._require(not (is_unittest and fixtures))
        functions = {node.name: node for node in self._get_scope_body(classes) if isinstance(node, ast.FunctionDef)}
        templates = []
        for item in siblings:
            sibling = functions.get(item.definition.name) if item.definition.classes == classes else None
            if sibling and item.case.id is None and fixtures.issubset(item.fixtures):
                # The order of the fixtures is known only if the sibling requests the same ones.
                is_equivalent = not sibling.decorator_list and _get_parameter_names(sibling) == parameters
                if not sibling.decorator_list:  # Any mark on it was applied by code that may apply to all tests.
                    self._require(not item.definition.own_mark_count and not item.definition.keywords)
                if is_equivalent or not self._needs_details:
                    templates.append(item.definition)
        if not fixtures and (empty_test := self._empty_tests[classes]):
            return CollectedDefinition(
                classes, function.name, function.lineno, tuple(empty_test[0]), 0, tuple(empty_test[1])
            )
        self._require(templates)
        template = templates[0]
        return template._replace(
            name=function.name, line=function.lineno, marks=template.marks[template.own_mark_count :],
            own_mark_count=0, keywords=(), is_async=False,
        )  # fmt: skip

    def _check_scope_order(
        self, items: list[CollectedItem], classes: tuple[str, ...], pending_names: set[str]
    ) -> tuple[list[str], dict[str, int]]:
        """Check that the members of a scope are exactly its test functions and some classes, in pytest's order.

        Return the names of all definitions in that order, and the index of the last item of each member.
        """
        members: dict[str, int] = {}
        for index, item in enumerate(items):
            if item.file.path == self._path and item.definition.classes[: len(classes)] == classes:
                self._require(item.definition.defined_in is None or len(item.definition.classes) > len(classes))
                members[(*item.definition.classes, item.definition.name)[len(classes)]] = index
        definition_types = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
        nodes = [node for node in self._get_scope_body(classes) if isinstance(node, definition_types)]
        if self._scopes[classes]:
            nodes.sort(key=lambda node: node.name)
        expected_names = [
            node.name
            for node in nodes
            if node.name in members
            or (
                not (isinstance(node, ast.ClassDef) or node.decorator_list or node.name in pending_names)
                and self._is_test_name(node.name)
            )
        ]
        self._require(members and list(members) == expected_names)
        return [node.name for node in nodes], members

    def _find_first_index(self, items: list[CollectedItem], classes: tuple[str, ...]) -> int:
        return next(
            index
            for index, item in enumerate(items)
            if item.file.path == self._path and item.definition.classes[: len(classes)] == classes
        )

    def _find_function(self, line: int) -> tuple[tuple[str, ...], ast.FunctionDef]:
        """Return the synchronous function at `line`, and the name of its class if it has one."""
        scopes = [((node.name,), node.body) for node in self._tree.body if isinstance(node, ast.ClassDef)]
        for classes, statements in [((), self._tree.body), *scopes]:
            for node in statements:
                if isinstance(node, ast.FunctionDef) and node.lineno == line:
                    return classes, node
        raise self._build_error()

    def _get_scope_body(self, classes: tuple[str, ...]) -> list[ast.stmt]:
        self._require(classes in self._scopes)
        if not classes:
            return self._tree.body
        nodes = [node for node in self._tree.body if isinstance(node, ast.ClassDef) and node.name == classes[0]]
        self._require(len(nodes) == 1 and not nodes[0].decorator_list and classes[0] not in self._referenced_names)
        return nodes[0].body

    def _require(self, condition: object) -> None:
        if not condition:
            raise self._build_error()

    def _build_error(self) -> RelevantEditError:
        return RelevantEditError(f"{self._relative_path}: the function {self._name} was added or removed")


def _find_referenced_names(tree: ast.Module) -> set[str]:
    """Return each identifier and string in `tree`, other than the names that `def` and `class` statements bind."""
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Constant(value=str(name)):
                names.add(name)
            case ast.alias(name=name, asname=alias):
                names.add(alias or name)
    return names


def _get_parameter_names(function: ast.FunctionDef) -> list[str] | None:
    """Return the parameter names, or None unless all are positional-or-keyword and have no default."""
    arguments = function.args
    if arguments.posonlyargs or arguments.kwonlyargs or arguments.vararg or arguments.kwarg or arguments.defaults:
        return None
    return [argument.arg for argument in arguments.args]


def _is_plain_test(function: ast.FunctionDef) -> bool:
    """Return False for a generator, and for annotations, which pytest evaluates before release 9.1."""
    if function.name.startswith("_") or any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function)):
        return False
    annotations = [function.returns, *(argument.annotation for argument in function.args.args)]
    if all(annotation is None or isinstance(annotation, ast.Constant) for annotation in annotations):
        return True
    return parse_release(get_installed_versions().get("pytest", "0")) >= (9, 1)
