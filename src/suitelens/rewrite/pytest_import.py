"""Find the name under which a file imports pytest, or insert `import pytest` where isort would."""

import ast
import re
from itertools import dropwhile, takewhile
from typing import Any

from suitelens.rewrite.import_order import ImportNode, ImportOrder
from suitelens.rewrite.layouts import FormatStyle
from suitelens.source import syntax
from suitelens.source.file import Source
from suitelens.source.syntax import DefinitionNode, get_last_line, has_docstring, iter_import_bindings
from suitelens.source.text import MAX_CODING_LINE, Edit, SourceText

FILE_HEADER = re.compile(r"#!|.*(coding[:=]|copyright|licen[sc]e|-\*-)|#\s*(ruff|mypy|flake8|pylint|pyright):", re.I)

PYTEST_IMPORT = ast.Import([ast.alias("pytest")])


class PytestImport:
    def __init__(self, text: SourceText, source: Source, style: FormatStyle, rootdir: str) -> None:
        self._text = text
        self._tree = tree = source.tree
        self._order = ImportOrder(source.path, rootdir, style.settings)
        self._statements = tree.body[has_docstring(tree) :]
        self._preamble = list(takewhile(lambda node: not isinstance(node, DefinitionNode), self._statements))
        bindings = syntax.get_bindings(tree)
        qualified_names = {
            (name, node.lineno): qualified_name
            for node, _ in syntax.walk_statements(tree)
            if isinstance(node, ImportNode)
            for name, qualified_name in iter_import_bindings(node)
        }

        def is_bound_only_to(name: str, qualified_name: str) -> bool:
            return all(qualified_names.get((name, line)) == qualified_name for line in bindings.get(name, ()))

        # A name is usable only if it is imported unconditionally and never bound to anything else.
        self._usable_imports = [
            (node.lineno, name, qualified_name)
            for node in tree.body
            for name, qualified_name in iter_import_bindings(node)
            if is_bound_only_to(name, qualified_name)
        ]
        self._new_alias = "pytest" if is_bound_only_to("pytest", "pytest") else "pytest_"

    def format_reference(self, attribute: str, line: int) -> str:
        """Return the expression for `pytest.<attribute>` at `line`, assuming that `build_edits` is applied."""
        return self._find_reference(attribute, line) or f"{self._new_alias}.{attribute}"

    def build_edits(self, attributes: tuple[str, ...], line: int, statement: str = "") -> list[Edit]:
        """Return edits that make pytest's `attributes` available at `line`, and add `statement` below the imports."""
        new_import = "import pytest\n" if self._new_alias == "pytest" else f"import pytest as {self._new_alias}\n"
        needs_import = not all(self._find_reference(attribute, line) for attribute in attributes)
        statement_lines = "\n" * self._order.count_lines_after(None) + f"{statement}\n" if statement else ""
        imports: list[Any] = list(takewhile(_is_import, dropwhile(lambda node: not _is_import(node), self._preamble)))
        if not imports:
            return [self._insert_before_code(new_import, statement_lines)] if needs_import else []
        edits = [self._insert_into_imports(imports, new_import)] if needs_import else []
        if statement:
            edits.append(self._text.insert_lines(self.first_line_after_imports, statement_lines))
        return edits

    @property
    def first_line_after_imports(self) -> int:
        imports = list(filter(_is_import, self._preamble))
        return self._find_line_after(imports[-1]) if imports else 1

    def _find_reference(self, attribute: str, line: int) -> str | None:
        names = {qualified_name: name for lineno, name, qualified_name in self._usable_imports if lineno < line}
        return f"{names['pytest']}.{attribute}" if "pytest" in names else names.get(f"pytest.{attribute}")

    def build_removal(self, edits: list[Edit], new_tree: ast.Module) -> list[Edit]:
        """Return an edit that removes the import if `edits`, which produce `new_tree`, remove its last use."""
        text, (old_names, new_names) = self._text, (_get_read_names(tree) for tree in (self._tree, new_tree))
        for index, node in enumerate(self._statements):
            match list(iter_import_bindings(node)):
                case [(name, "pytest" | "pytest.mark")] if name in old_names - new_names and text.is_alone_on_lines(
                    node
                ):
                    first_line, last_line = node.lineno, get_last_line(node)
                    follows_import = index > 0 and _is_import(self._statements[index - 1])
                    blanks_start, blanks_end = text.skip_blanks_above(first_line), text.skip_blanks_below(last_line)
                    if follows_import and blanks_end > last_line:
                        first_line = blanks_start
                    elif not follows_import and (
                        first_line == 1 or any(map(_is_import, self._statements[index + 1 :]))
                    ):
                        last_line = blanks_end
                    elif not follows_import:
                        first_line = blanks_start
                    removal = text.replace_lines(first_line, last_line)
                    end = min([removal.end, *(edit.start for edit in edits if edit.start > removal.start)])
                    return [removal._replace(end=end)]
        return []

    def _insert_into_imports(self, imports: list[ImportNode], new_import: str) -> Edit:
        text, order = self._text, self._order
        key = order.get_sort_key(PYTEST_IMPORT)
        preceding = list(takewhile(lambda node: order.get_sort_key(node) < key, imports))
        blanks_above = "\n" * order.count_lines_between(preceding[-1], PYTEST_IMPORT) if preceding else ""
        if len(preceding) == len(imports):
            return text.insert_lines(self._find_line_after(preceding[-1]), blanks_above + new_import)
        following = imports[len(preceding)]
        lines = blanks_above + new_import + "\n" * order.count_lines_between(PYTEST_IMPORT, following)
        if not preceding:
            return text.insert_lines(following.lineno, lines)
        first_line = self._find_line_after(preceding[-1])
        return text.replace_lines(first_line, text.skip_blanks_below(first_line - 1), lines)

    def _insert_before_code(self, new_import: str, statement_lines: str) -> Edit:
        """Insert lines below the docstring and header comments, and above the first statement's comments."""
        text, statement = self._text, self._statements[0]
        docstring_end = get_last_line(self._tree.body[0]) if has_docstring(self._tree) else 0
        line, statement_line = text.find_comments_start(statement, docstring_end), text.find_first_line(statement)
        lines_above = map(text.get_line, range(1, statement_line))
        if line <= MAX_CODING_LINE and any(map(FILE_HEADER.match, lines_above)):
            line = statement_line
        first_line = text.skip_blanks_above(line)
        blanks_above = "\n" if first_line > 1 else ""
        blank_count = (
            1 + isinstance(statement, DefinitionNode) if statement_lines else self._order.count_lines_after(statement)
        )
        return text.replace_lines(
            first_line, line - 1, blanks_above + new_import + statement_lines + "\n" * blank_count
        )

    def _find_line_after(self, node: ast.stmt) -> int:
        """Return the line after `node` and after any statements that semicolons join to it."""
        last_line = get_last_line(node)
        for statement in self._tree.body:
            if statement.lineno > last_line:
                break
            last_line = max(last_line, get_last_line(statement))
        return last_line + 1


def _is_import(node: ast.stmt) -> bool:
    return isinstance(node, ImportNode)


def _get_read_names(tree: ast.Module) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
