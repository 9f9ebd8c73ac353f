"""Find, add, change and remove the size markers in one file's source."""

import ast
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from suitelens.project.project import Project
from suitelens.rewrite.change import Change
from suitelens.rewrite.layouts import detect_style
from suitelens.rewrite.pytest_import import PytestImport
from suitelens.rewrite.reflow import is_formatted, reflow_statement
from suitelens.sizes import SIZES_BY_NAME, TestSize
from suitelens.source import syntax
from suitelens.source.file import parse_source
from suitelens.source.syntax import DefinitionNode, FunctionNode, ImportedNames, get_bindings, get_dotted_name
from suitelens.source.text import LINE_ENDING, Edit, SourceText, apply_edits, parse_fragment

PYTESTMARK = "pytestmark"
MODULE_LINE = 0
"""The line number that identifies a module, where other numbers identify a `def` or `class`."""
DESCRIPTOR_DECORATORS = ("staticmethod", "classmethod")
ITEM_SEPARATOR = re.compile(r"[ \t]*,?[ \t]*")

type MarkableNode = ast.Module | DefinitionNode
type _Assignment = ast.Assign | ast.AnnAssign


class ExplicitMarker(NamedTuple):
    """`pytest.mark.<size>`, as a decorator or in a simple `pytestmark` assignment. `node` includes any call."""

    size: TestSize
    node: ast.expr
    attribute: ast.Attribute


def find_size_markers(node: MarkableNode, imports: ImportedNames) -> list[ExplicitMarker]:
    marks: list[ast.expr] = list(getattr(node, "decorator_list", ()))
    if (assignment := _find_pytestmark(node)) and assignment.value:
        marks += assignment.value.elts if isinstance(assignment.value, ast.List) else [assignment.value]
    markers = []
    for mark in marks:
        if isinstance(attribute := mark.func if isinstance(mark, ast.Call) else mark, ast.Attribute):
            size = SIZES_BY_NAME.get(attribute.attr)
            if size and get_dotted_name(attribute.value, imports) == "pytest.mark":
                markers.append(ExplicitMarker(size, mark, attribute))
    return markers


def can_mark_module(module: ast.Module, imports: ImportedNames) -> bool:
    """Return whether `module` has no `pytestmark`, or assigns it once, to a list display or to a single mark."""
    match _find_pytestmark(module):
        case None:
            return PYTESTMARK not in get_bindings(module)
        case ast.Assign(value=ast.List()) | ast.AnnAssign(value=ast.List()):
            return True
        case ast.Assign(value=ast.Call(mark) | mark):
            return get_dotted_name(mark, imports).startswith("pytest.mark.")
    return False


def can_mark_function(function: FunctionNode, module_definitions: Mapping[str, ast.stmt]) -> bool:
    """Return False if a decorator in `module_definitions` returns a lambda, a partial or an instance.

    A mark treats such a callable as its argument instead of decorating it, so the test would not be collected.
    """
    for decorator in function.decorator_list:
        name = getattr(decorator.func if isinstance(decorator, ast.Call) else decorator, "id", "")
        definition = module_definitions.get(name)
        if isinstance(definition, ast.ClassDef) and not isinstance(decorator, ast.Call):
            return False
        for node in ast.walk(definition) if definition else ():
            match node:
                case ast.Return(ast.Lambda() | ast.Call(ast.Name("partial") | ast.Attribute(attr="partial"))):
                    return False
    return True


def _find_pytestmark(node: MarkableNode) -> _Assignment | None:
    """Return the assignment to `pytestmark` in a module or class body, if it is the only binding of that name."""
    if not isinstance(node, FunctionNode):
        for statement in node.body:
            match statement:
                case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)) if name == PYTESTMARK:
                    return statement if len(get_bindings(node)[PYTESTMARK]) == 1 else None
    return None


class MarkerEditor:
    def __init__(self, project: Project, path: str) -> None:
        self._source = project.get_source(path)
        self._nodes: dict[int, MarkableNode] = {MODULE_LINE: self._source.tree, **project.get_definitions(path)}
        self._text = SourceText(self._source.text)
        self._style = detect_style(self._source)
        self._pytest_import = PytestImport(self._text, self._source, self._style, project.rootdir)
        self._lines_using_pytest: list[int] = []
        self._new_pytestmark_statement = ""

    def build_change(self, sizes_by_line: Mapping[int, TestSize | None]) -> Change:
        """Return the change that gives the definition at each line its size. A size of None removes the marker."""
        edits = [*self._edit_node(self._nodes[line], size) for line, size in sorted(sizes_by_line.items())]
        if lines := self._lines_using_pytest:
            edits[:0] = self._pytest_import.build_edits(("mark",), min(lines), self._new_pytestmark_statement)
        elif None in sizes_by_line.values():
            new_tree = parse_source(Change(self._source, edits).text, self._source.path)
            edits += self._pytest_import.build_removal(edits, new_tree)
        return Change(self._source, edits)

    def _edit_node(self, node: MarkableNode, size: TestSize | None) -> Iterator[Edit]:
        markers = find_size_markers(node, syntax.get_imported_names(self._source.tree))
        if size is None:
            yield from self._remove_markers(node, markers)
        elif markers:
            for marker in markers:
                end = self._text.get_end(marker.attribute)
                yield Edit(end - len(marker.size), end, size.value)
        elif not isinstance(node, ast.Module):
            yield self._add_decorator(node, size)
        elif (assignment := _find_pytestmark(node)) and assignment.value:
            yield self._extend_pytestmark(assignment, assignment.value, self._format_mark(size, assignment.lineno))
        else:
            mark = self._format_mark(size, self._pytest_import.first_line_after_imports)
            self._new_pytestmark_statement = f"{PYTESTMARK} = {mark}"

    def _format_mark(self, size: TestSize, line: int) -> str:
        """Return the marker expression for use at `line`, and record that pytest must be imported before it."""
        self._lines_using_pytest.append(line)
        parentheses = "()" if self._style.settings.get("mark-parentheses") is True else ""  # Ruff's PT023.
        return f"{self._pytest_import.format_reference('mark', line)}.{size}{parentheses}"

    def _add_decorator(self, node: DefinitionNode, size: TestSize) -> Edit:
        """Add the marker outermost, where no wrapper can drop it, but below `staticmethod`, which would hide it."""
        text = self._text
        decorators = [other for other in node.decorator_list if getattr(other, "id", None) not in DESCRIPTOR_DECORATORS]
        line = text.find_decorator_line(decorators[0]) if decorators else node.lineno
        return text.insert_lines(line, f"{text.get_indentation(node.lineno)}@{self._format_mark(size, line)}\n")

    def _extend_pytestmark(self, assignment: _Assignment, value: ast.expr, mark: str) -> Edit:
        text, start, end = self._text, self._text.get_start(value), self._text.get_end(value)
        if not isinstance(value, ast.List):
            return self._edit_assignment(assignment, Edit.insert_at(start, "["), Edit.insert_at(end, f", {mark}]"))
        if not value.elts:
            return self._edit_assignment(assignment, Edit.insert_at(start + 1, mark))
        last_item = value.elts[-1]
        if text.string[text.get_end(last_item) : end].lstrip().startswith(")"):  # It is parenthesized: prepend.
            return self._edit_assignment(assignment, Edit.insert_at(start + 1, f"{mark}, "))
        is_on_separate_line = last_item.lineno > value.lineno and last_item.end_lineno != value.end_lineno
        if is_on_separate_line and text.string[text.get_end(last_item)] == ",":
            return text.insert_lines(value.end_lineno or 0, f"{text.get_indentation(last_item.lineno)}{mark},\n")
        return self._edit_assignment(assignment, Edit.insert_at(text.get_end(last_item), f", {mark}"))

    def _remove_markers(self, node: MarkableNode, markers: list[ExplicitMarker]) -> Iterator[Edit]:
        marks = [marker.node for marker in markers]
        decorators = [mark for mark in marks if mark in getattr(node, "decorator_list", ())]
        for decorator in decorators:
            yield self._remove_lines(self._text.find_decorator_line(decorator), decorator)
        if len(decorators) == len(marks) or not (assignment := _find_pytestmark(node)):
            return
        items = assignment.value.elts if isinstance(assignment.value, ast.List) else []
        if any(item not in marks for item in items):
            yield self._edit_assignment(assignment, *(self._remove_item(item) for item in items if item in marks))
        else:
            yield self._remove_assignment(assignment, node)

    def _remove_item(self, item: ast.expr) -> Edit:
        text = self._text
        start, separator = text.get_start(item), ITEM_SEPARATOR.match(text.string, text.get_end(item))
        end = separator.end() if separator else text.get_end(item)
        line_prefix = text.string[text.get_line_offset(item.lineno) : start]
        if not line_prefix.strip() and text.string[end] in "\r\n":
            return text.replace_lines(item.lineno, item.end_lineno or item.lineno)
        if line_prefix.endswith(", ") and text.string[text.get_end(item)] != ",":
            return Edit(start - len(", "), text.get_end(item))
        return Edit(start, end)

    def _remove_assignment(self, assignment: _Assignment, scope: MarkableNode) -> Edit:
        """Remove `assignment` and the shorter adjacent run of blank lines, or assign `[]` if it cannot be removed."""
        text, first_line, last_line = self._text, assignment.lineno, syntax.get_last_line(assignment)
        has_comment = "#" in text.get_lines(first_line, last_line)
        if len(scope.body) == 1 or not text.is_alone_on_lines(assignment) or (has_comment and first_line != last_line):
            return Edit(text.get_start(assignment), text.get_end(assignment), f"{PYTESTMARK} = []")
        if has_comment:
            return self._remove_lines(first_line, assignment)
        blanks_start, blanks_end = text.skip_blanks_above(first_line), text.skip_blanks_below(last_line)
        index = scope.body.index(assignment)
        # isort fixes the number of blank lines between the imports and any statement except a definition.
        keeps_import_spacing = (
            index
            and isinstance(scope.body[index - 1], ast.Import | ast.ImportFrom)
            and not any(isinstance(node, DefinitionNode) for node in scope.body[index + 1 : index + 2])
        )
        if not index or keeps_import_spacing or first_line - blanks_start > blanks_end - last_line:
            return text.replace_lines(first_line, blanks_end)
        return text.replace_lines(blanks_start, last_line)

    def _remove_lines(self, first_line: int, node: ast.expr | ast.stmt) -> Edit:
        """Remove the lines from `first_line` to the end of `node`, keeping a trailing comment."""
        text, last_line = self._text, node.end_lineno or first_line
        _, hash_sign, comment = text.string[text.get_end(node) : text.get_line_offset(last_line + 1)].partition("#")
        replacement = f"{text.get_indentation(first_line)}#{comment}" if hash_sign else ""
        return text.replace_lines(first_line, last_line, replacement)

    def _edit_assignment(self, assignment: _Assignment, *edits: Edit) -> Edit:
        """Combine `edits` into one, and reflow the result if `assignment` was formatted."""
        text, style = self._text, self._style
        start, end = text.get_start(assignment), text.get_end(assignment)
        code = apply_edits(text.string, edits, start, end)
        if is_formatted(text, assignment, style):
            fragment = LINE_ENDING.sub("\n", f"{text.get_indentation(assignment.lineno)}{code}\n")
            if reflow_edit := reflow_statement(*parse_fragment(fragment, self._source.path), style):
                code = text.convert_newlines(reflow_edit.text)
        return Edit(start, end, code)
