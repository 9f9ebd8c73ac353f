"""A proof that a project's `pytest_collection_modifyitems` treats each item independently of the others.

Such a hook gives an item the same marks and the same relative position whichever other items were collected. Outside
its loops over `items`, it must not use the list, so it takes the same branches in every run, and only the statements
that were executed matter. Inside them, it must change only the current item, and carry nothing to the next iteration.
"""

import ast
import builtins
import pathlib
from collections.abc import Collection, Iterable
from types import FunctionType

from suitelens.dependencies.origins import CodeOrigin, classify_path
from suitelens.errors import SourceError
from suitelens.source.file import Source

READ_ONLY_FUNCTIONS = (
    *(all, any, bool, dict, frozenset, getattr, hasattr, int, isinstance, issubclass, len, list, max, min, repr, set),
    *(sorted, str, tuple, type, pathlib.Path),
)
READ_ONLY_METHODS = frozenset(
    """
    get_closest_marker iter_markers getparent listchain getoption getini getvalue get keys values items index count
    startswith endswith lower upper strip lstrip rstrip split rsplit partition rpartition replace format join find
    removeprefix removesuffix match fullmatch search fnmatch fnmatchcase intersection isdisjoint issubset
    relative_to is_relative_to as_posix resolve basename dirname relpath abspath iscoroutinefunction getenv Path
    """.split()
)
ITEM_CONTAINERS = frozenset({"fixturenames", "keywords", "extra_keyword_matches", "own_markers", "user_properties"})
SESSION_NAMES = frozenset({"items", "session", "locals", "vars", "get_plugin", "getplugin"})
"""The names through which a hook can see other items."""
MAX_HELPER_DEPTH = 3


class ItemDependenceError(Exception):
    """The construct at the line `args[0]` may make the treatment of one item depend on the others."""


def find_item_dependence(hook: FunctionType, executed_lines: Collection[int]) -> int | None:
    """Return the line at which `hook` may depend on the set of items, or None if it does not."""
    try:
        definition = _parse_function(hook)
        checker = _ItemCodeChecker(hook, definition, depth=0)
        checker.check_hook_statements(definition.body, executed_lines)
    except ItemDependenceError as error:
        return int(error.args[0])
    return None


def _parse_function(function: FunctionType) -> ast.FunctionDef:
    code = function.__code__
    try:
        nodes = ast.walk(Source.read(code.co_filename).tree)
    except SourceError:
        raise ItemDependenceError(code.co_firstlineno) from None
    for node in nodes:
        match node:
            case ast.FunctionDef(code.co_name, ast.arguments(vararg=None, kwarg=None), _, decorators):
                if (decorators[0] if decorators else node).lineno == code.co_firstlineno:
                    return node
    raise ItemDependenceError(code.co_firstlineno)


def _find_bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    return {
        child.arg if isinstance(child, ast.arg) else child.id
        for node in nodes
        for child in ast.walk(node)
        if isinstance(child, ast.arg) or (isinstance(child, ast.Name) and not isinstance(child.ctx, ast.Load))
    }


def _is_item_loop(node: ast.AST) -> bool:
    match node:
        case ast.For(target=ast.Name(), iter=ast.Name(id="items"), orelse=[]):
            return True
    return False


class _ItemCodeChecker:
    """Checks a hook, or at a `depth` above 0 a helper function that the hook calls for each item."""

    def __init__(self, function: FunctionType, definition: ast.FunctionDef, depth: int) -> None:
        self._function = function
        self._depth = depth
        self._local_names = _find_bound_names([definition])
        loop_nodes = [node for loop in filter(_is_item_loop, ast.walk(definition)) for node in ast.walk(loop)]
        self._loop_names = _find_bound_names(
            [node.target for node in loop_nodes if isinstance(node, ast.For | ast.NamedExpr)]
            + [target for node in loop_nodes if isinstance(node, ast.Assign) for target in node.targets]
        )
        """The variables that could carry a value from one item to the next."""
        self._item_name = ""

    def check_hook_statements(self, nodes: Iterable[ast.AST], executed_lines: Collection[int]) -> None:
        for node in nodes:
            if isinstance(node, ast.stmt) and not any(
                node.lineno <= line <= (node.end_lineno or 0) for line in executed_lines
            ):
                continue
            match node:
                case ast.For(target=ast.Name(id=name)) if _is_item_loop(node):
                    self._item_name = name
                    self._check_block(node.body, {name}, may_break=False)
                case ast.Assign(
                    targets=[ast.Subscript(ast.Name("items"), ast.Slice(None, None, None))],
                    value=ast.ListComp(ast.Name(name), [ast.comprehension(ast.Name(target), ast.Name("items"), tests)]),
                ) if name == target:
                    self._check_expressions(tests, {name})
                case ast.Expr(
                    ast.Call(ast.Attribute(ast.Name("items"), "sort"), [], [ast.keyword("key", ast.Lambda() as key)])
                ):
                    self._check_expressions([key], _find_bound_names([key.args]))
                case ast.Name(id=name) if name in SESSION_NAMES or name in self._loop_names:
                    raise ItemDependenceError(node.lineno)
                case ast.Attribute(attr=name) if name != "items" and name in SESSION_NAMES:
                    raise ItemDependenceError(node.lineno)
                case _:
                    self.check_hook_statements(ast.iter_child_nodes(node), executed_lines)

    def _check_block(self, statements: list[ast.stmt], assigned_names: set[str], *, may_break: bool) -> set[str]:
        """Check `statements`, which run for one item, and return the variables that are certainly assigned."""
        assigned_names = set(assigned_names)
        for node in statements:
            match node:
                case ast.Expr(value):
                    self._check_expressions([value], assigned_names)
                case ast.Assign([ast.Attribute(ast.Name(name))], value) if name == self._item_name:
                    self._check_expressions([value], assigned_names)
                case ast.Assign([ast.Name(name)], value) if name != self._item_name:
                    self._check_expressions([value], assigned_names)
                    assigned_names.add(name)
                case ast.If(test, body, orelse):
                    if isinstance(test, ast.NamedExpr) and test.target.id != self._item_name:
                        self._check_expressions([test.value], assigned_names)
                        assigned_names.add(test.target.id)
                    else:
                        self._check_expressions([test], assigned_names)
                    branches = [self._check_block(each, assigned_names, may_break=may_break) for each in (body, orelse)]
                    assigned_names = branches[0] & branches[1]
                case ast.For(target, iterable, body, []) if self._item_name not in _find_bound_names([target]):
                    self._check_expressions([iterable], assigned_names)
                    self._check_block(body, assigned_names | _find_bound_names([target]), may_break=True)
                case ast.Return(value) if self._depth:
                    self._check_expressions([value] if value else [], assigned_names)
                case ast.Pass() | ast.Continue():
                    pass
                case _ if not (may_break and isinstance(node, ast.Break)):
                    raise ItemDependenceError(node.lineno)
        return assigned_names

    def _check_expressions(self, expressions: list[ast.expr], assigned_names: set[str]) -> None:
        unassigned_names = self._loop_names - assigned_names
        for node in (child for expression in expressions for child in ast.walk(expression)):
            match node:
                case ast.Name(id=name) if name in SESSION_NAMES or name in unassigned_names:
                    raise ItemDependenceError(node.lineno)
                case ast.NamedExpr() | ast.Yield() | ast.YieldFrom() | ast.Attribute(attr="session"):
                    raise ItemDependenceError(node.lineno)
                case ast.Call() if not self._is_item_local_call(node):
                    raise ItemDependenceError(node.lineno)

    def _is_item_local_call(self, call: ast.Call) -> bool:
        """Return whether `call` changes nothing but the current item."""
        match call.func:
            case ast.Attribute(ast.Name(name), "add_marker"):
                return name == self._item_name
            case ast.Attribute(ast.Attribute(ast.Name(name), container)) if container in ITEM_CONTAINERS:
                return name == self._item_name
            case ast.Attribute(ast.Attribute(attr="mark") | ast.Name("mark")):
                return True
            case ast.Attribute(attr=method):
                return method in READ_ONLY_METHODS
            case ast.Name(name) if name not in self._local_names:
                function = self._function.__globals__.get(name, vars(builtins).get(name))
                return any(function is each for each in READ_ONLY_FUNCTIONS) or self._is_item_local_helper(
                    function, call
                )
        return False

    def _is_item_local_helper(self, function: object, call: ast.Call) -> bool:
        if type(function) is not FunctionType or self._depth == MAX_HELPER_DEPTH:
            return False
        if classify_path(function.__code__.co_filename) is not CodeOrigin.PROJECT:
            return False
        try:
            definition = _parse_function(function)
            checker = _ItemCodeChecker(function, definition, self._depth + 1)
            for parameter, argument in zip(definition.args.args, call.args, strict=False):
                if isinstance(argument, ast.Name) and argument.id == self._item_name:
                    checker._item_name = parameter.arg
            checker._check_block(definition.body, set(), may_break=False)
        except ItemDependenceError:
            return False
        return True
