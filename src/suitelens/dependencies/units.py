"""The units of a Python file: its segments, refined into single statements, with the names that each binds and uses.

Fingerprints come from the syntax tree, so they ignore layout. No source text is kept, only digests and identifiers.
`references.py` defines the strings in `uses`, `body_uses` and `modifies`.
"""

import ast
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from suitelens.dependencies.effects import VARIABLE_PREFIX, EffectAnalyzer, StoreSite
from suitelens.dependencies.references import (
    ANY_MODULE,
    CONSTRUCTORS,
    DYNAMIC_IMPORTS,
    ReferenceScanner,
    ScanResult,
)
from suitelens.dependencies.targets import get_last_name, is_mark
from suitelens.source.syntax import FunctionNode, get_first_line, has_docstring

CASES_SUFFIX = "[]"


class UnitKind(IntEnum):
    STATEMENT = 0
    IMPORT = 1
    CLASS = 2
    """The header of a class. Each member is a unit of its own."""
    FUNCTION = 3
    INERT_FUNCTION = 4
    """A function whose definition calls nothing, apart from marks."""
    CASES = 5
    """The `parametrize` marks of the function that follows."""


class SourceUnit(NamedTuple):
    """Sets of names are joined with spaces, which is much faster to decode than lists."""

    key: str
    """Identifies the unit across versions of its file: its qualified name, or for a statement, its digest."""
    kind: int
    line: int
    statement_line: int
    """The first line of the top-level statement that contains it."""
    class_index: int
    """The index of the enclosing class among the units, or -1."""
    digest: str
    """Covers what importing the file evaluates, and for a function, its docstring."""
    body_digest: str
    binds: str
    uses: str
    body_uses: str
    modifies: str
    """What executing the statement or definition may modify. For a class, its bases too."""
    body_modifies: str


class ParsedSource(NamedTuple):
    units: list[SourceUnit]
    """In the order of their lines."""
    store_sites: list[StoreSite]
    assigned_caches: list[tuple[str, str]]
    """The name of each function, of any module, that this one wraps in a cache, and the reference to that cache."""


class _PendingUnit(NamedTuple):
    name: str
    kind: UnitKind
    line: int
    statement_line: int
    class_index: int
    headers: list[ScanResult]
    """Those of the enclosing conditions, then its own."""
    body: ScanResult
    node: ast.AST


def parse_source(data: bytes, path: str, *, is_compiled: bool) -> ParsedSource | None:
    """Return the units of the source `data` of the file at `path`, or None if it is invalid.

    Unless Python has compiled it already, it is checked for the errors that only the compiler finds.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(data)
            if not is_compiled:
                compile(tree, path, "exec", dont_inherit=True)
        return _UnitBuilder(path).build_source(tree)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return None


class _UnitBuilder:
    def __init__(self, path: str) -> None:
        self._scanner = ReferenceScanner(path)
        self._effects = EffectAnalyzer(self._scanner, is_package=path.endswith("__init__.py"))
        self._pending: list[_PendingUnit] = []
        self._sites: set[StoreSite] = set()
        self._statement_line = 0

    def build_source(self, tree: ast.Module) -> ParsedSource:
        for statement in tree.body:
            self._statement_line = get_first_line(statement)
            self._add_statements([statement], -1, [])
        key_counts = Counter[str]()
        units = []
        for unit in self._pending:  # Imports may follow their first use, so references are resolved last.
            digest = "".join(header.digest for header in unit.headers)
            binds = sorted(unit.headers[-1].binds)
            key = unit.name if unit.kind >= UnitKind.CLASS else f"{unit.name}={digest}"
            key_counts[key] += 1
            is_inactive = isinstance(unit.node, ast.If) or unit.kind is UnitKind.CASES  # The `if` tests for `__main__`.
            modifies = () if is_inactive else set(self._effects.iter_import_effects(unit.node, unit.headers[-1]))
            body_modifies = {*self._effects.iter_function_effects(scope) for scope in unit.body.functions}
            class_name = unit.name.partition(".")[0] if unit.class_index >= 0 else ""
            self._sites |= {*self._effects.iter_store_sites(scope, class_name) for scope in unit.body.functions}
            if unit.kind >= UnitKind.FUNCTION and (name := _find_only_output(unit.body, body_modifies)):
                unit.body.uses = (unit.body.uses - {name}) | {f"={name}"}
            units.append(
                SourceUnit(
                    key if key_counts[key] == 1 else f"{key}#{key_counts[key]}",
                    *unit[1:5],
                    digest,
                    unit.body.digest,
                    " ".join(binds),
                    self._join_uses(unit.headers),
                    self._join_uses([unit.body]),
                    " ".join(sorted(modifies)),
                    " ".join(sorted(body_modifies)),
                )
            )
        return ParsedSource(units, sorted(self._sites), sorted(self._scanner.assigned_caches))

    def _add_statements(self, statements: Sequence[ast.stmt], class_index: int, conditions: list[ScanResult]) -> None:
        scan_nodes = self._scanner.scan_nodes
        for node in statements:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                self._add_function(node, class_index, conditions)
            elif isinstance(node, ast.ClassDef):
                header = scan_nodes([*node.decorator_list, *node.type_params, *node.bases, *node.keywords])
                header.binds.add(node.name)
                header.digest += str(len(node.decorator_list))
                self._add_unit(node, UnitKind.CLASS, class_index, [*conditions, header], node.name)
                self._add_statements(node.body, len(self._pending) - 1, [])
            elif isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    header = scan_nodes([node.__replace__(names=[alias])])
                    self._add_unit(node, UnitKind.IMPORT, class_index, [*conditions, header])
            elif isinstance(node, ast.If) and "__main__" not in map(_get_constant, ast.walk(node.test)):
                self._add_unit(node.test, UnitKind.STATEMENT, class_index, [*conditions, scan_nodes([node.test])])
                self._add_statements(node.body, class_index, [*conditions, scan_nodes([node.test])])
                self._add_statements(node.orelse, class_index, [*conditions, scan_nodes([node.test, ast.Not()])])
            elif not isinstance(node, ast.Pass):
                header = scan_nodes([node])
                if isinstance(node, ast.Expr) and isinstance(_get_constant(node.value), str):
                    header.binds.add("__doc__")
                if "__all__" in header.binds:  # Its strings are exported, and not looked up.
                    header.uses = {reference for reference in header.uses if not reference.startswith("#")}
                states = [name if class_index < 0 else f".{name}" for name in header.binds]
                self._sites.update(
                    StoreSite(each.lineno, each.body.lineno, state)
                    for each in header.cached_lambdas
                    for state in states
                )
                body = ScanResult(functions=header.functions)
                self._add_unit(node, UnitKind.STATEMENT, class_index, [*conditions, header], body=body)

    def _add_function(self, node: FunctionNode, class_index: int, conditions: list[ScanResult]) -> None:
        scan_nodes = self._scanner.scan_nodes
        marks = [decorator for decorator in node.decorator_list if is_mark(decorator)]
        cases = [mark for mark in marks if get_last_name(mark) == "parametrize"]
        decorators = [decorator for decorator in node.decorator_list if decorator not in cases]
        docstring = node.body[: has_docstring(node)]
        header = scan_nodes([*decorators, *node.type_params, node.args, node.returns, *docstring])
        header.binds.add(node.name)
        body = scan_nodes(node.body[len(docstring) :], node)
        header.digest += type(node).__name__[0] + "G" * body.functions[0].is_generator
        if cases:
            cases_header = scan_nodes(cases)
            body.uses.update(reference for reference in cases_header.uses if reference.startswith("#"))
            self._add_unit(node, UnitKind.CASES, class_index, [cases_header], node.name + CASES_SUFFIX)
        has_calls = len(marks) < len(node.decorator_list) or node.name in CONSTRUCTORS
        kind = UnitKind.FUNCTION if has_calls else UnitKind.INERT_FUNCTION
        self._add_unit(node, kind, class_index, [*conditions, header], node.name, body)

    def _add_unit(
        self,
        node: ast.stmt | ast.expr,
        kind: UnitKind,
        class_index: int,
        headers: list[ScanResult],
        name: str = "",
        body: ScanResult | None = None,
    ) -> None:
        if class_index >= 0:
            name = f"{self._pending[class_index].name}.{name}"
        line = get_first_line(node) if isinstance(node, ast.stmt) else node.lineno
        self._pending.append(
            _PendingUnit(name, kind, line, self._statement_line, class_index, headers, body or ScanResult(), node)
        )

    def _join_uses(self, results: Iterable[ScanResult]) -> str:
        uses, imports = set[str](), self._scanner.imports
        for result in results:
            uses |= result.uses
            for expression in result.escapes:
                root, _, attribute = expression.partition(".")
                if root in imports:
                    uses.add(f"{attribute or imports[root].name}:?")
        if not DYNAMIC_IMPORTS.isdisjoint(uses):
            uses.add(ANY_MODULE)
        return " ".join(uses)


def _find_only_output(body: ScanResult, modified_names: set[str]) -> str | None:
    """Return the global that a function stores to, if nothing else that it computes is visible to other code."""
    names = {name.removeprefix(VARIABLE_PREFIX) for name in modified_names if name.lstrip(VARIABLE_PREFIX)[0] != "."}
    has_one_output = len(names) == 1 and names <= body.uses and not any(scope.has_result for scope in body.functions)
    return names.pop() if has_one_output and names <= modified_names else None


def _get_constant(node: ast.AST) -> object:
    return node.value if isinstance(node, ast.Constant) else None
