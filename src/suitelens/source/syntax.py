"""Queries on syntax trees, shared by the evaluator, the rules and the rewrites."""

import ast
import os
from collections import defaultdict
from collections.abc import Container, Iterator
from typing import Any
from weakref import WeakKeyDictionary

# Plain assignments, because `isinstance` does not accept a `type` alias.
FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
DefinitionNode = FunctionNode | ast.ClassDef

type ImportedNames = dict[str, str]
"""The qualified name of each name that an import statement binds."""
type Bindings = dict[str, list[int]]
"""The line numbers at which each name is bound. A star import binds `*`."""

FUNCTION_TYPES = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITION_TYPES = (*FUNCTION_TYPES, ast.ClassDef)
BINDING_TYPES = (*DEFINITION_TYPES, ast.Name, ast.ExceptHandler, ast.MatchAs, ast.MatchStar, ast.MatchMapping)
BLOCK_NODE_TYPES: list[type[ast.AST]] = [ast.Module, ast.ExceptHandler, ast.match_case, *ast.stmt.__subclasses__()]
BLOCK_FIELDS: frozendict[type[ast.AST], list[str]] = frozendict(
    (node_type, fields)
    for node_type in BLOCK_NODE_TYPES
    if (fields := [name for name in node_type._fields if name in ("body", "handlers", "orelse", "finalbody", "cases")])
)
MUTATING_METHODS = frozenset(
    "add append appendleft clear difference_update discard extend extendleft insert intersection_update "
    "move_to_end pop popitem popleft remove reverse rotate setdefault sort subtract "
    "symmetric_difference_update update".split()
)
"""The methods that mutate a built-in or `collections` container."""
TYPE_CHECKER_ASSERTIONS = frozenset({"assert_type", "assert_never"})
PYTEST_ASSERTIONS = frozenset({"raises", "warns", "fail", "deprecated_call"})
MARK_LIKE_DECORATOR_PREFIXES = tuple(
    "pytest.mark. unittest.skip unittest.expectedFailure unittest.mock.patch mock.patch dataclasses.".split()
)

_imported_names_by_module: WeakKeyDictionary[ast.Module, ImportedNames] = WeakKeyDictionary()


def get_first_line(statement: ast.stmt | ast.Lambda) -> int:
    """Return the line of the first decorator, or that of `statement` if it has none."""
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))


def get_last_line(statement: ast.stmt) -> int:
    return statement.end_lineno or statement.lineno


def get_character_column(line: str, byte_offset: int | None) -> int:
    """Convert a node's column, which counts UTF-8 bytes, to an index into `line`. None means the end of `line`."""
    if line.isascii():
        return len(line) if byte_offset is None else min(byte_offset, len(line))
    return len(line.encode(errors="surrogatepass")[:byte_offset].decode(errors="replace"))


def list_nodes(*roots: ast.AST) -> list[ast.AST]:
    """Return `roots` and their descendants, breadth first, without `ctx` nodes. It is twice as fast as `ast.walk`."""
    nodes = list(roots)
    for node in nodes:
        if type(node) is not ast.Name and type(node) is not ast.Constant:
            for field in node._fields:
                if type(value := getattr(node, field)) is list:
                    nodes += [child for child in value if isinstance(child, ast.AST)]
                elif field != "ctx" and isinstance(value, ast.AST):
                    nodes.append(value)
    return nodes


def walk_statements(root: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
    """Yield each statement, `except` and `case` under `root`, with its parent. It is much faster than `ast.walk`."""
    pending = [root]
    while pending:
        parent = pending.pop()
        for field in BLOCK_FIELDS.get(type(parent), ()):
            for child in getattr(parent, field):
                yield child, parent
                if type(child) in BLOCK_FIELDS:
                    pending.append(child)


def get_called_name(node: ast.AST | None) -> str:
    """Return `c` for `a.b.c(...)`, awaited or not, and "" if `node` is not a call of a name or an attribute."""
    call = node.value if isinstance(node, ast.Await) else node
    if not isinstance(call, ast.Call):
        return ""
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def get_root_name(node: ast.expr, through_methods: Container[str] | None = ()) -> str | None:
    """Return the name at the root of a chain of attributes, subscripts and calls: `a` for `a.b[0].c`.

    The chain continues through a call only if it calls one of `through_methods`, or if `through_methods` is None.
    Return None if the chain does not start with a name.
    """
    while True:
        match node:
            case ast.Name(name):
                return name
            case ast.Attribute(inner) | ast.Subscript(inner):
                node = inner
            case ast.Call(callee) if through_methods is None or getattr(callee, "attr", "") in through_methods:
                node = callee
            case _:
                return None


def get_dotted_name(node: ast.expr, imports: ImportedNames) -> str:
    """Return the qualified name of an attribute chain: `os.path.join` for `p.join` after `from os import path as p`.

    If the chain does not start with a name, the first component of the result is empty.
    """
    attributes = []
    while isinstance(node, ast.Attribute):
        attributes.append(node.attr)
        node = node.value
    root = imports.get(node.id, node.id) if isinstance(node, ast.Name) else ""
    return ".".join([root, *reversed(attributes)])


def get_module_name(path: str) -> str:
    """Return the last component of the name under which the file at `path` is imported."""
    directory, file_name = os.path.split(path)
    return os.path.basename(directory) if file_name == "__init__.py" else file_name.removesuffix(".py")


def get_imported_names(module: ast.Module) -> ImportedNames:
    """Return the names that `module` imports at module level, including under `if`, `try` and `with`."""
    if (imports := _imported_names_by_module.get(module)) is None:
        imports = _imported_names_by_module[module] = {}
        pending: list[ast.AST] = [*reversed(module.body)]
        while pending:
            node = pending.pop()
            imports.update(iter_import_bindings(node))
            if isinstance(node, ast.If | ast.Try | ast.TryStar | ast.With | ast.ExceptHandler):
                pending += reversed([*ast.iter_child_nodes(node)])
    return imports


def iter_import_bindings(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Yield each name that `node` binds, with its qualified name, if `node` is an import statement."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            yield (name := get_bound_name(alias)), alias.name if alias.asname else name
    elif isinstance(node, ast.ImportFrom):
        for alias in node.names:
            yield alias.asname or alias.name, f"{'.' * node.level}{node.module or ''}.{alias.name}"


def get_bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def get_identifiers(node: ast.AST) -> list[str]:
    """Return the variable names that `node` itself reads, binds or declares, ignoring its children."""
    if isinstance(node, ast.alias):
        return [get_bound_name(node)]
    if isinstance(node, ast.Global | ast.Nonlocal):
        return node.names
    fields = ("arg",) if isinstance(node, ast.arg) else ("id", "name", "rest")
    return [name for field in fields if isinstance(name := getattr(node, field, None), str)]


def get_bindings(scope: ast.Module | ast.ClassDef) -> Bindings:
    """Return the names that the body of `scope` binds or deletes. Comprehension variables are included."""
    bindings: Bindings = defaultdict(list)
    pending: list[Any] = list(scope.body)
    while pending:
        node = pending.pop()
        if type(node) in BINDING_TYPES and type(getattr(node, "ctx", None)) is not ast.Load:
            for name in get_identifiers(node):
                bindings[name].append(node.lineno)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for name, _ in iter_import_bindings(node):
                bindings[name].append(node.lineno)
        if not isinstance(node, (ast.Name, *DEFINITION_TYPES)):
            pending += ast.iter_child_nodes(node)
    return dict(bindings)


def has_docstring(node: DefinitionNode | ast.Module) -> bool:
    return ast.get_docstring(node, clean=False) is not None


def get_parameter_names(function: FunctionNode) -> list[str]:
    """Return the names of the parameters of `function` that can be passed by keyword."""
    return [parameter.arg for parameter in (*function.args.args, *function.args.kwonlyargs)]


def get_decorator_names(definition: DefinitionNode, imports: ImportedNames) -> list[str]:
    callees = (node.func if isinstance(node, ast.Call) else node for node in definition.decorator_list)
    return [get_dotted_name(callee, imports) for callee in callees]


def has_only_marks(definition: DefinitionNode, imports: ImportedNames) -> bool:
    """Return whether every decorator of `definition` is known not to call it or store a reference to it."""
    return all(name.startswith(MARK_LIKE_DECORATOR_PREFIXES) for name in get_decorator_names(definition, imports))


def contains_assertion(root: ast.AST) -> bool:
    """Return whether `root` contains an `assert`, or a call such as `self.assertEqual` or `pytest.raises`."""
    for node, _ in walk_statements(root):
        if isinstance(node, ast.Assert):
            return True
        context_managers = [item.context_expr for item in getattr(node, "items", ())]
        calls = [node.value] if isinstance(node, ast.Expr) else context_managers
        names = set(map(get_called_name, calls)) - TYPE_CHECKER_ASSERTIONS
        if any(name.lstrip("_").startswith("assert") or name in PYTEST_ASSERTIONS for name in names):
            return True
    return False
