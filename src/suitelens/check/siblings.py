"""Group the tests of one module or class by shape, to find those that are equal or differ only in literals.

A test's shape is its syntax tree, with each literal in its body replaced by a slot of that literal's type. No function
here is recursive, because an expression may be as deep as the parser allows.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from suitelens.collection.static.outline import ScopeOutline, TestOutline
from suitelens.source import syntax
from suitelens.source.syntax import FunctionNode, ImportedNames, get_dotted_name, has_docstring

LITERAL_NODE_TYPES = frozenset({ast.Constant, ast.MatchSingleton, ast.UnaryOp})
SIGNED_TYPES = (int, float, complex)
IGNORED_FIELDS = frozenset({"ctx", "kind", "type_comment", "str"})  # `str` is the source text of an `Interpolation`.

type Shape = tuple[object, ...]
type SlotsByFunction = dict[FunctionNode, tuple[LiteralSlot, ...]]

# The patterns are compiled on first use, because most runs find no group.
EXCEPTION_ASSERTION_PATTERN = r"(?i)(assert|failUnless)_?(raises|warns|produces_warning)\w*"
EXCEPTION_HELPER_PATTERN = r"(\w+_)?(raises|warns)(_\w+)?|deprecated_call|RaisesGroup|RaisesExc"
EXCEPTION_FILTERS = frozenset({"contextlib.suppress", "warnings.catch_warnings"})

PATCH_CALL_PATTERN = r"""(?x)
    (.*\.)?(mock|(\w+_)?mocker)\.(patch|spy)(\.\w+)?
    | (.*\.)?(monkeypatch\.\w+|MonkeyPatch(\.context)?)
    | os\.(putenv|unsetenv|environ\.(update|setdefault|pop|popitem|clear))
    | sys\.(path|modules)\.(append|insert|extend|remove|pop|update|setdefault)"""
PATCH_CONTEXT_PATTERN = r"patch(\.\w+)?|.*\.patch\.(object|dict|multiple)|.*(compat|mocks?|testing)\.patch"

WRITE_FUNCTION_PATTERN = r"""(?x)
    os\.(remove|removedirs|unlink|rename|renames|replace|mkdir|makedirs|rmdir|mkfifo|mknod|link|symlink
            |chmod|chown|chdir|utime|truncate|write)
    | shutil\.(copy|copy2|copyfile|copymode|copystat|copytree|move|rmtree|chown|make_archive|unpack_archive)
    | tempfile\.(mkstemp|mkdtemp|\w*TemporaryFile|TemporaryDirectory)
    | contextlib\.chdir
    | (pytester|testdir)\.(make\w+|mk\w+|copy_example)"""
WRITE_METHOD_PATTERN = (
    r"write_(text|bytes|binary)|mkdir|makedirs|rmdir|mktemp|chmod|(sym|hard)link_to|isolated_filesystem"
)
WRITE_METHODS_WITHOUT_ARGUMENTS = frozenset({"touch", "unlink"})
PATH_WRITE_METHODS = frozenset("rename replace write remove ensure chdir move copy touch unlink".split())
"""Methods that write only if their receiver is a path."""
SERIALIZER_PATTERN = r"to_(csv|json|parquet|pickle|excel|feather|hdf|netcdf|file)|(save|dump|write)\w*"
"""Functions that write only if an argument is a path."""
PATH_ROOTS = frozenset({"tmp_path", "tmpdir", "pathlib.Path", "pathlib.PosixPath", "pathlib.WindowsPath"})
DERIVED_PATH_ATTRIBUTES = frozenset("join joinpath parent resolve absolute with_name with_suffix with_stem".split())
OPEN_FUNCTIONS = frozenset({"open", "fdopen", "ZipFile", "TarFile", "GzipFile", "FileIO"})
WRITE_MODE_PATTERN = r"[rbt]*[wax+][rbt+]*([:|]\w*)?"
WRITE_FLAGS = frozenset({"O_WRONLY", "O_RDWR", "O_CREAT"})

VIEW_METHODS = frozenset({"values", "items", "setdefault"})
"""Methods that return objects which their receiver already contains."""


class LiteralSlot(NamedTuple):
    node: ast.expr | ast.MatchSingleton
    """The literal, including its sign if it has one."""
    value: object

    @property
    def key(self) -> Hashable:
        """A value that is equal for two slots exactly if no code can distinguish their values."""
        # The type distinguishes 1 from True and 1.0. The repr distinguishes 0.0 from -0.0.
        return type(self.value), repr(self.value) if isinstance(self.value, (float, complex)) else self.value


class SiblingTest(NamedTuple):
    test: TestOutline
    node: FunctionNode
    slots: tuple[LiteralSlot, ...]


class SiblingGroup(NamedTuple):
    """Sibling tests of one shape, in source order. No two have the same literals."""

    scope: ScopeOutline
    members: tuple[SiblingTest, ...]
    varying_indexes: tuple[int, ...]
    """The indexes into each member's `slots` at which the members' values differ."""

    @property
    def nodeids(self) -> tuple[str, ...]:
        return tuple(member.test.nodeid for member in self.members)

    @property
    def line(self) -> int:
        return syntax.get_first_line(self.members[0].node)

    @property
    def end_line(self) -> int:
        return syntax.get_last_line(self.members[-1].node)


def group_by_shape(functions: Iterable[FunctionNode], parents: Mapping[ast.AST, ast.AST]) -> Iterator[SlotsByFunction]:
    """Yield each set of two or more `functions` that have the same parent and shape, in source order."""
    functions = sorted(functions, key=lambda node: node.lineno)
    for similar_functions in group_by_key(functions, lambda node: (parents[node], _compute_shape_key(node)), 2):
        shapes = {node: _compute_shape(node) for node in similar_functions}
        for nodes in group_by_key(shapes.items(), lambda item: item[1][0], 2):
            yield {node: slots for node, (_, slots) in nodes}


def build_group(scope: ScopeOutline, siblings: list[SiblingTest], imports: ImportedNames) -> SiblingGroup | None:
    """Return the group of the `siblings` that are not excluded, or None if two of them have the same literals."""
    members = tuple(sibling for sibling in siblings if not _is_excluded(sibling.test, sibling.node, scope, imports))
    rows = {get_literal_keys(member.slots) for member in members}
    varying_indexes = tuple(index for index, column in enumerate(zip(*rows, strict=True)) if len(set(column)) > 1)
    return SiblingGroup(scope, members, varying_indexes) if len(rows) == len(members) else None


def group_by_key[T](items: Iterable[T], get_key: Callable[[T], Hashable], minimum_size: int) -> list[list[T]]:
    items_by_key = defaultdict(list)
    for item in items:
        items_by_key[get_key(item)].append(item)
    return [group for group in items_by_key.values() if len(group) >= minimum_size]


def _compute_shape(test: FunctionNode) -> tuple[Shape, tuple[LiteralSlot, ...]]:
    """Return the shape of `test` without its docstring, and its slots. Tests of one shape have the same slot order."""
    signature, signature_slots = flatten_trees([test.args, test.returns, test.decorator_list, test.type_params])
    body, slots = flatten_trees(test.body[has_docstring(test) :])
    return (type(test), signature, get_literal_keys(signature_slots), body), slots


def get_literal_keys(slots: Sequence[LiteralSlot]) -> tuple[Hashable, ...]:
    return tuple([slot.key for slot in slots])


def _compute_shape_key(test: FunctionNode) -> Hashable:
    """Return a cheap key, from the top of each statement, that is equal for tests of one shape and rarely otherwise."""
    parts: list[object] = [type(test), len(test.decorator_list), *(argument.arg for argument in test.args.args)]
    for statement in test.body[has_docstring(test) :]:
        parts.append(type(statement))
        if type(statement) is ast.Assign:
            parts.append(getattr(statement.targets[0], "id", None))
        elif type(statement) is ast.With or type(statement) is ast.ClassDef:
            parts.append(len(statement.body))
        value = statement.test if type(statement) is ast.Assert else getattr(statement, "value", None)
        if type(value) is ast.Compare:
            value = value.left
        if type(value) is ast.Call:
            parts += getattr(value.func, "attr", None) or getattr(value.func, "id", None), len(value.keywords)
            parts += [getattr(argument, "id", None) for argument in value.args]
        elif type(value) is ast.Attribute:
            parts.append(value.attr)
    return tuple(parts)


def flatten_trees(roots: Sequence[object]) -> tuple[Shape, tuple[LiteralSlot, ...]]:
    """Serialize the syntax trees `roots` in pre-order, and return that sequence and their literals."""
    parts: list[object] = []
    slots: list[LiteralSlot] = []
    pending: list[Any] = [list(roots)]
    while pending:
        item = pending.pop()
        item_type = type(item)
        if item_type is ast.Name:
            parts += item_type, item.id
        elif item_type is list:
            parts.append(len(item))
            pending += reversed(item)
        elif item_type is ast.JoinedStr or item_type is ast.TemplateStr:  # Their text is part of the shape.
            parts.append(item_type)
            pending.append([part.value if type(part) is ast.Constant else part for part in item.values])
        elif not isinstance(item, ast.AST):
            parts.append(item)
        elif item_type in LITERAL_NODE_TYPES and (slot := _build_slot(item)):
            parts += LiteralSlot, type(slot.value)
            slots.append(slot)
        else:
            parts.append(item_type)
            pending += map(item.__dict__.get, _reverse_compared_fields(item._fields))
    return tuple(parts), tuple(slots)


@cache
def _reverse_compared_fields(fields: tuple[str, ...]) -> list[str]:
    return [name for name in reversed(fields) if name not in IGNORED_FIELDS]


def _build_slot(node: ast.AST) -> LiteralSlot | None:
    if type(node) is ast.Constant or type(node) is ast.MatchSingleton:
        return None if node.value is ... else LiteralSlot(node, node.value)
    if type(node) is ast.UnaryOp and type(node.op) in (ast.USub, ast.UAdd) and type(node.operand) is ast.Constant:
        number: Any = node.operand.value
        if type(number) in SIGNED_TYPES:
            return LiteralSlot(node, -number if type(node.op) is ast.USub else number)
    return None


def _is_excluded(test: TestOutline, node: FunctionNode, scope: ScopeOutline, imports: ImportedNames) -> bool:
    """Return whether `test` is parametrized, has a docstring, expects an error or has side effects."""
    if test.parametrized_names or "parametrize" in test.marks or has_docstring(node):
        return True
    decorators = [*node.decorator_list, *getattr(scope.node, "decorator_list", ())]
    nodes = [child for root in (*decorators, *node.body) for child in syntax.list_nodes(root)]
    if any(isinstance(child, ast.Try | ast.TryStar | ast.Raise) for child in nodes):
        return True
    if local_imports := dict(binding for child in nodes for binding in syntax.iter_import_bindings(child)):
        imports = imports | local_imports
    contexts = {*decorators, *(child.context_expr for child in nodes if isinstance(child, ast.withitem))}
    return (
        any(_expects_exception(child, child in contexts, imports) for child in nodes if isinstance(child, ast.Call))
        or _applies_patch(nodes, contexts, imports)
        or _writes_files(nodes, imports)
        or _assigns_to_external_object(node)
    )


def _expects_exception(call: ast.Call, is_context: bool, imports: ImportedNames) -> bool:
    dotted_name = get_dotted_name(call.func, imports)
    name = dotted_name.rpartition(".")[2]
    if dotted_name in EXCEPTION_FILTERS or re.fullmatch(EXCEPTION_ASSERTION_PATTERN, name):
        return True
    if not re.fullmatch(EXCEPTION_HELPER_PATTERN, name):
        return is_context and name == "suppress"
    # sympy's `raises(ValueError, lambda: ...)` expects an exception, but `payroll.raises(2024)` does not.
    first_argument = get_dotted_name(call.args[0], imports) if call.args else ""
    is_exception_type = first_argument.endswith(("Error", "Exception", "Warning"))
    return is_context or "pytest" in dotted_name.split(".") or is_exception_type


def _applies_patch(nodes: Sequence[ast.AST], contexts: Collection[ast.expr], imports: ImportedNames) -> bool:
    """`contexts` are the decorators and `with` items. Elsewhere, a bare `patch` may be an HTTP request."""
    for node in nodes:
        if isinstance(node, ast.Name) and node.id == "monkeypatch":
            return True
        if isinstance(node, ast.Call):
            name = get_dotted_name(node.func, imports)
            is_patch_context = node in contexts and re.fullmatch(PATCH_CONTEXT_PATTERN, name)
            if is_patch_context or re.fullmatch(PATCH_CALL_PATTERN, name):
                return True
    return False


def _writes_files(nodes: Sequence[ast.AST], imports: ImportedNames) -> bool:
    path_names = set(PATH_ROOTS)
    for node in nodes:
        if isinstance(node, ast.Assign) and _is_path(node.value, path_names, imports):
            path_names.update(target.id for target in node.targets if isinstance(target, ast.Name))
    return any(_is_write_call(node, path_names, imports) for node in nodes if isinstance(node, ast.Call))


def _is_write_call(call: ast.Call, path_names: set[str], imports: ImportedNames) -> bool:
    dotted_name = get_dotted_name(call.func, imports)
    name = dotted_name.rpartition(".")[2]
    if re.fullmatch(WRITE_FUNCTION_PATTERN, dotted_name):
        return True
    if dotted_name == "os.open":
        return any(getattr(node, "attr", None) in WRITE_FLAGS for node in ast.walk(call))
    if name in OPEN_FUNCTIONS:
        return _has_write_mode(call, imports)
    if re.fullmatch(SERIALIZER_PATTERN, name) and any(
        _is_path(argument, path_names, imports) for argument in call.args
    ):
        return True
    return isinstance(call.func, ast.Attribute) and (
        bool(re.fullmatch(WRITE_METHOD_PATTERN, name))
        or (name in WRITE_METHODS_WITHOUT_ARGUMENTS and not call.args)
        or (name in PATH_WRITE_METHODS and _is_path(call.func.value, path_names, imports))
    )


def _has_write_mode(call: ast.Call, imports: ImportedNames) -> bool:
    # The mode is the first argument of `Path.open`, and the second argument of the other `OPEN_FUNCTIONS`.
    is_method = isinstance(call.func, ast.Attribute) and getattr(call.func.value, "id", None) not in imports
    modes = [keyword.value for keyword in call.keywords if keyword.arg == "mode"]
    modes += call.args[:2] if is_method else call.args[1:2]
    return any(isinstance(mode, ast.Constant) and re.fullmatch(WRITE_MODE_PATTERN, str(mode.value)) for mode in modes)


def _is_path(node: ast.expr, path_names: set[str], imports: ImportedNames) -> bool:
    while get_dotted_name(node, imports) not in path_names:
        match node:
            case ast.BinOp(operand, ast.Div()) | ast.Call(operand):
                node = operand
            case ast.Attribute(operand, attribute) if attribute in DERIVED_PATH_ATTRIBUTES:
                node = operand
            case _:
                return False
    return True


def _assigns_to_external_object(test: FunctionNode) -> bool:
    """Return whether `test` assigns to a global, or to an attribute or item of an object that it did not create.

    Visit the body in source order, tracking in `local_objects` the names bound to objects that the test created.
    """
    global_names: set[str] = set()
    local_objects: set[str] = set()
    pending: list[tuple[ast.AST, set[str]]] = [(statement, local_objects) for statement in reversed(test.body)]
    while pending:
        node, local_objects = pending.pop()
        match node:
            case ast.Global(names):
                global_names.update(names)
            case ast.Name(name, ast.Store() | ast.Del()) if name in global_names:
                return True
            case (
                ast.Attribute(target, _, ast.Store() | ast.Del())
                | ast.Subscript(target, _, ast.Store() | ast.Del())
                | ast.Call(ast.Name("setattr" | "delattr"), [target, *_])
            ) if get_owner_name(target) not in local_objects:
                return True
            case ast.Assign(targets, value):
                for target in targets:
                    _bind_target(target, value, local_objects)
            case (
                ast.AnnAssign(target, _, ast.expr() as value)
                | ast.NamedExpr(target, value)
                | ast.For(target, value)
                | ast.AsyncFor(target, value)
                | ast.comprehension(target, value)
                | ast.withitem(value, ast.expr() as target)
            ):
                _bind_target(target, value, local_objects)
            case ast.ClassDef(name) | ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                local_objects.add(name)
        if isinstance(node, FunctionNode | ast.Lambda):
            parameters = {child.arg for child in ast.iter_child_nodes(node.args) if isinstance(child, ast.arg)}
            # A nested function may mutate an object that the test creates after defining the function.
            local_objects = local_objects | parameters | _find_objects_created_after(test, node.lineno)
        pending += [(child, local_objects) for child in reversed(list(ast.iter_child_nodes(node)))]
    return False


def _find_objects_created_after(test: FunctionNode, line: int) -> set[str]:
    local_objects: set[str] = set()
    for statement in test.body:
        if isinstance(statement, ast.Assign) and statement.lineno > line:
            _bind_target(statement.targets[0], statement.value, local_objects)
    return local_objects


def _bind_target(target: ast.expr, value: ast.expr, local_objects: set[str]) -> None:
    match target, value:
        case ast.Name(name), _:
            if (owner_name := get_owner_name(value)) is None or owner_name in local_objects:
                local_objects.add(name)
            else:
                local_objects.discard(name)
        case ast.Tuple(targets), ast.Tuple(values) if len(targets) == len(values):
            for element_target, element_value in zip(targets, values, strict=True):
                _bind_target(element_target, element_value, local_objects)
        case ast.Tuple(targets) | ast.List(targets), _:
            for element_target in targets:
                _bind_target(element_target, value, local_objects)
        case ast.Starred(element_target), _:
            _bind_target(element_target, ast.List([]), local_objects)


def get_owner_name(node: ast.expr) -> str | None:
    """Return the name of the object that contains the value of `node`, or None if `node` creates a new object.

    Every call is assumed to create a new object, except a call of one of `VIEW_METHODS`.
    """
    return syntax.get_root_name(node, through_methods=VIEW_METHODS)
