"""One pass over a syntax tree that yields its fingerprint, the names that it uses, and the state that it modifies.

A *reference* is a string in one of these forms. MODULE is the last component of a module's name: matching it alone
needs no knowledge of `sys.path`, and can only select more tests.

| Reference | Meaning |
|---|---|
| `name` | A global of the same module |
| `=name` | The same, in a function that only stores to it, and returns and raises nothing |
| `.name` | An attribute of any object |
| `name.method` | A function calls that method of a global |
| `#1c291ca3` | The checksum of a string that may be a name, as in `mock.patch("shop.tax")` |
| `MODULE:` | The module is imported |
| `MODULE:name` | `from MODULE import name`. The name is `*` for a star import |
| `MODULE:?` | The module object is passed on, so any of its names may be read. `?:?` stands for any module |
| `!package` | Only as a modified name: state inside that top-level package |
| `<`, `>` | Only as a modified name: the function modifies `self`, or another of its arguments |
| `<name`, `>name` | Only as a modified name: the receiver, or an argument, of a call that may modify it |
| `~name` | Only as a modified name: it is modified if it is a variable, and not a function, a class or a module |
| `@12` | Only as stored state: whatever calls the function that contains this line |
| `^root.Name` | Only as a modified name: a base class, with the first and the last name of its expression |
"""

import ast
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from zlib import crc32

from suitelens.cache.fingerprints import hash_bytes
from suitelens.dependencies.targets import (
    CONFIGURING_FUNCTION,
    OUTPUT_FUNCTIONS,
    REGISTRATION_METHOD,
    STORING_METHOD,
    FunctionScope,
    Target,
    find_initialization,
    get_alias,
    get_cached_function,
    get_last_name,
    get_target,
    is_setter_assignment,
)
from suitelens.source.syntax import (
    MUTATING_METHODS,
    FunctionNode,
    get_module_name,
)

ANY_MODULE = "?:?"
DYNAMIC_IMPORTS = frozenset(
    "import_module .import_module import_string .import_string resolve_name .resolve_name __import__ .modules".split()
)
DOTTED_NAME = re.compile(r"[^\W\d]\w*+(?:[.:]\w++)*+")
INITIAL_VALUES = (None, False, True, "")
"""A condition that compares a name with one of these, or with zero, may test whether a value is computed yet."""
CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__", "__attrs_post_init__", "__setstate__"})
IGNORED_FIELDS = frozenset({"ctx", "type_comment", "kind"})
FIELDS = frozendict(
    (node_type, tuple(name for name in node_type._fields if name not in IGNORED_FIELDS))
    for node_type in vars(ast).values()
    if isinstance(node_type, type) and issubclass(node_type, ast.AST)
)


class ImportedName(NamedTuple):
    package: str
    """The top-level package, or "" for a relative import."""
    name: str
    """The last component of what is imported."""
    is_module: bool
    """True for `import name`. What `from package import name` binds may be a module or any other object."""


@dataclass(slots=True)
class ScanResult:
    digest: str = ""
    uses: set[str] = field(default_factory=set)
    binds: set[str] = field(default_factory=set)
    escapes: set[str] = field(default_factory=set)
    """The names, or `root.last` for attributes, that are used other than in a call or to read an attribute."""
    stores: list[Target] = field(default_factory=list)
    """The stores outside functions."""
    functions: list[FunctionScope] = field(default_factory=list)
    cached_lambdas: list[ast.Lambda] = field(default_factory=list)
    """The lambdas that are passed to a function such as `SimpleLazyObject`."""


def hash_name(name: str) -> str:
    """Return the reference for a string. It is a checksum, because a string may be a secret."""
    return f"#{crc32(name.encode(errors='replace')):x}"


class ReferenceScanner:
    """Scans the parts of one module. It is recursive and dispatches by table, as it visits every node of a project."""

    def __init__(self, path: str) -> None:
        self.imports: dict[str, ImportedName] = {}
        self.tested_names: set[str] = set()
        """The names that the module tests for a missing value, as a memoized computation does."""
        self.cached_functions: set[str] = set()
        """The names that are passed to a function such as `lru_cache`."""
        self.assigned_caches: set[tuple[str, str]] = set()
        """Each of those names whose cache is assigned, with the reference to the cache."""
        self.library_objects: dict[str, str] = {}
        """The package of each global that a library returned from a function such as `getLogger`, and so shares."""
        self.global_names: set[str] = set()
        self._path = path
        self._tokens: list[str] = []
        self._result = ScanResult()
        self._scope: FunctionScope | None = None
        self._visitors: dict[type, Any] = {
            **dict.fromkeys(FIELDS, self._visit_fields),
            **dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef), self._visit_function),
            **dict.fromkeys((ast.Global, ast.Nonlocal), self._visit_declaration),
            **dict.fromkeys((ast.If, ast.IfExp, ast.While), self._visit_condition),
            **dict.fromkeys((ast.Import, ast.ImportFrom), self._visit_import),
            **dict.fromkeys((ast.ClassDef, ast.ExceptHandler, ast.MatchAs, ast.MatchStar), self._visit_binding),
            **dict.fromkeys((ast.Assign, ast.AnnAssign, ast.NamedExpr), self._visit_assignment),
            ast.Name: self._visit_name,
            ast.Constant: self._visit_constant,
            ast.Attribute: self._visit_attribute,
            ast.Subscript: self._visit_subscript,
            ast.Call: self._visit_call,
            ast.Expr: self._visit_expression_statement,
            ast.Try: self._visit_try,
            ast.With: self._visit_with,
            ast.For: self._visit_loop,
            ast.Match: self._visit_branches,
            ast.BoolOp: self._visit_boolean_operation,
            ast.Lambda: self._visit_lambda,
            **dict.fromkeys((ast.Return, ast.Yield, ast.YieldFrom, ast.Raise, ast.Assert), self._visit_result),
        }

    def scan_nodes(self, nodes: Iterable[ast.AST | None], function: FunctionNode | None = None) -> ScanResult:
        """Scan `nodes`, which are the body of `function` if that is given."""
        self._tokens, self._result, self._scope = [], ScanResult(), None
        if function:
            self._enter_function(function)
        for node in filter(None, nodes):
            self._visitors[type(node)](node)
        self.global_names |= self._result.binds
        self._result.digest = hash_bytes(" ".join(self._tokens).encode(errors="surrogatepass"), 8)
        return self._result

    def _visit_fields(self, node: Any, start: int = 0) -> None:
        append, visitors = self._tokens.append, self._visitors
        append((node_type := type(node)).__name__)
        for name in FIELDS[node_type][start:]:
            if (value_type := type(value := getattr(node, name))) is list:
                for element in value:
                    if visit := visitors.get(type(element)):
                        visit(element)
                    else:
                        append(repr(element))
                append("]")
            elif visit := visitors.get(value_type):
                visit(value)
            else:
                append(repr(value))

    def _visit_name(self, node: ast.Name, *, escapes: bool = True) -> None:
        self._tokens.append("$" + (name := node.id))
        self._result.uses.add(name)
        if type(node.ctx) is not ast.Load:
            self._bind_name(name, node.lineno)
        elif escapes:
            self._result.escapes.add(name)

    def _bind_name(self, name: str, line: int) -> None:
        if (scope := self._scope) is None:
            self._result.binds.add(name)
        elif name in scope.outer_names:
            scope.stores.append(Target(name, (), line))
        else:
            scope.local_names.add(name)

    def _visit_binding(self, node: Any) -> None:
        if node.name:
            self._bind_name(node.name, node.lineno)
        self._visit_fields(node)

    def _visit_constant(self, node: ast.Constant) -> None:
        self._tokens.append(repr(value := node.value))
        if type(value) is str and DOTTED_NAME.fullmatch(value):
            self._result.uses.update(map(hash_name, value.replace(":", ".").split(".")))

    def _visit_attribute(self, node: ast.Attribute, *, escapes: bool = True) -> None:
        self._tokens.append(reference := "." + node.attr)
        self._result.uses.add(reference)
        if type(node.ctx) is not ast.Load:
            self._add_store(node)
        elif escapes:
            root = node.value
            while type(root) is ast.Attribute:
                root = root.value
            if type(root) is ast.Name:
                self._result.escapes.add(root.id + reference)
        self._visit_operand(node.value, escapes=node.attr == "__dict__")

    def _visit_operand(self, node: Any, *, escapes: bool = False) -> None:
        if (node_type := type(node)) is ast.Name or node_type is ast.Attribute:
            self._visitors[node_type](node, escapes=escapes)
        else:
            self._visitors[node_type](node)

    def _visit_subscript(self, node: ast.Subscript) -> None:
        if type(node.ctx) is not ast.Load:
            self._add_store(node)
        self._visit_fields(node)

    def _visit_call(self, node: ast.Call) -> None:
        function, arguments = node.func, node.args
        name = getattr(function, "attr", None) or getattr(function, "id", "")
        if isinstance(function, ast.Attribute):
            root = getattr(function.value, "id", "")
            receiver = arguments[0] if arguments and root in ("dict", "list", "set") else function.value
            if root and self._scope and self._scope.is_global(root):
                self._result.uses.add(f"{root}.{name}")
            if name in ("pop", "remove", "discard"):
                self._add_store(receiver, is_effect_only=True)
            elif name == "setdefault" or name == "get_or_set":
                self._add_store(receiver, is_item=True)
            elif name in MUTATING_METHODS or (name in ("set", "__setitem__") and len(arguments) > 1):
                self._add_store(receiver)
            elif arguments and STORING_METHOD.match(name):
                self._add_store(receiver, needs_condition=True)
            elif REGISTRATION_METHOD.match(name):
                self._add_store(receiver, is_effect_only=True)
            if name in ("get", "setdefault"):
                self.tested_names.add(get_last_name(receiver))
        if name in ("setattr", "__setattr__", "hasattr", "getattr") and len(arguments) > 1:
            self._record_reflection(name, arguments[0], arguments[1])
        elif name in ("globals", "vars", "locals") and not arguments:
            self._result.uses.add(f"{get_module_name(self._path)}:?")
        if isinstance(cached_function := get_cached_function(node), ast.Lambda):
            self._result.cached_lambdas.append(cached_function)
        elif cached_function:
            self.cached_functions.add(get_last_name(cached_function))
        self._tokens.append("(")
        self._visit_operand(function)
        for argument in (*arguments, *node.keywords):
            self._visitors[type(argument)](argument)
        self._tokens.append(")")

    def _record_reflection(self, function_name: str, container: ast.expr, attribute: ast.expr) -> None:
        is_literal = isinstance(attribute, ast.Constant) and isinstance(attribute.value, str)
        name = attribute.value if is_literal and attribute.value.isidentifier() else ""  # type: ignore[attr-defined]
        if "set" not in function_name:
            self.tested_names.add(name)
        elif name:
            self._add_store(ast.copy_location(ast.Attribute(container, name, ast.Store()), container))
        else:
            self._add_store(container, is_item=True)

    def _add_store(
        self, node: ast.expr, *, is_effect_only: bool = False, is_item: bool = False, needs_condition: bool = False
    ) -> None:
        if target := get_target(node):
            is_assignment = isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load)
            is_item |= isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
            store = Target(*target[:3], is_assignment, is_effect_only, is_item, needs_condition)
            (self._scope or self._result).stores.append(store)

    def _add_operands(self, scope: FunctionScope, call: ast.Call) -> None:
        if get_last_name(call) not in OUTPUT_FUNCTIONS:
            receivers = [call.func.value] if isinstance(call.func, ast.Attribute) else []
            arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
            variables = [argument for argument in arguments if isinstance(argument, ast.Name)]
            scope.operands += filter(None, map(get_target, (*receivers, *variables)))

    def _visit_result(self, node: ast.AST) -> None:
        if self._scope and not (isinstance(node, ast.Return) and node.value is None):
            self._scope.has_result = True
            self._scope.is_generator |= isinstance(node, ast.Yield | ast.YieldFrom)
        self._visit_fields(node)

    def _visit_expression_statement(self, node: ast.Expr) -> None:
        target = get_target(node.value) if isinstance(node.value, ast.Call) else None
        if self._scope and target and CONFIGURING_FUNCTION.match(get_last_name(node.value)):
            self._scope.calls.append(target)
        if self._scope and isinstance(node.value, ast.Call):
            self._add_operands(self._scope, node.value)
        match node.value:
            case ast.Call(ast.Attribute(variable, "set"), [_]):  # Without its token, a context variable is never reset.
                self._add_store(variable)
        self._visit_fields(node)

    def _visit_assignment(self, node: ast.Assign | ast.AnnAssign | ast.NamedExpr) -> None:
        if node.value:
            self._record_assignment(node.targets[0] if isinstance(node, ast.Assign) else node.target, node.value)
        self._visit_fields(node)

    def _record_assignment(self, variable: ast.expr, value: ast.expr) -> None:
        if self._scope and is_setter_assignment(variable, value) and (target := get_target(value)):
            self._scope.calls.append(target)
        if (function := get_cached_function(value)) and (name := get_last_name(function)):
            match variable:
                case ast.Attribute(attr=cache_name):
                    self.assigned_caches.add((name, f".{cache_name}"))
                case ast.Name(cache_name) if self._scope is None:
                    self.assigned_caches.add((name, f".{cache_name}"))
        if self._scope is None and isinstance(value, ast.Call) and get_last_name(value).startswith("get"):
            root = (get_target(value) or Target("", (), 0)).root
            if (imported := self.imports.get(root)) and imported.package:
                self.library_objects[get_last_name(variable)] = imported.package
        if self._scope and getattr(value, "id", None) in self._scope.parameters:
            self._scope.argument_store_lines.add(variable.lineno)
        elif self._scope and isinstance(value, ast.Constant) and value.value is None:
            self._scope.reset_lines.add(variable.lineno)
        if self._scope and isinstance(variable, ast.Name) and (source := get_target(value)):
            self._scope.sources[variable.id] = source
            if alias := get_alias(value):
                self._scope.aliases[variable.id] = alias

    def _visit_loop(self, node: ast.For) -> None:
        if self._scope and isinstance(node.target, ast.Name) and (target := get_alias(node.iter, is_element=True)):
            self._scope.aliases[node.target.id] = target
        self._visit_fields(node)

    def _visit_branches(self, node: ast.If | ast.IfExp | ast.While | ast.Match) -> None:
        start, condition = len(self._tokens), node.subject if isinstance(node, ast.Match) else node.test
        self._visitors[type(condition)](condition)
        self._add_tested_references(start)
        self._visit_fields(node, start=1)

    def _visit_boolean_operation(self, node: ast.BoolOp) -> None:
        start = len(self._tokens)
        self._visit_fields(node)
        self._add_tested_references(start)

    def _add_tested_references(self, start: int) -> None:
        if self._scope:
            self._scope.tested_references.update(
                token.lstrip("$") for token in self._tokens[start:] if token[0] in "$."
            )

    def _visit_condition(self, node: ast.If | ast.IfExp | ast.While) -> None:
        operands = [node.test]
        while operands:
            match operands.pop():
                case ast.Name(name) if self._scope and name in self._scope.aliases:
                    self.tested_names.update(self._scope.aliases[name].attributes)
                case ast.Attribute(operand, "__dict__") | ast.Call(ast.Name("len" | "bool" | "vars"), [operand]):
                    operands.append(operand)
                case ast.Attribute(attr=name) | ast.Name(name):
                    self.tested_names.add(name)
                case ast.UnaryOp(operand=operand) | ast.NamedExpr(value=operand):
                    operands.append(operand)
                case ast.Compare(operand, [ast.Is() | ast.IsNot()]) | ast.Compare(
                    _, [ast.In() | ast.NotIn()], [operand]
                ):
                    operands.append(operand)
                case ast.Compare(operand, _, [ast.Constant(value)]) if value in INITIAL_VALUES:
                    operands.append(operand)
                case ast.BoolOp(values=values):
                    operands += values
        if self._scope and isinstance(node, ast.If) and (target := find_initialization(node)):
            self._scope.initializations.append(target)
        self._visit_branches(node)

    def _visit_try(self, node: ast.Try) -> None:
        self._add_attempted_reads(node.body if node.handlers else ())
        self._visit_fields(node)

    def _visit_with(self, node: ast.With) -> None:
        self._add_attempted_reads(node.body if get_last_name(node.items[0].context_expr) == "suppress" else ())
        self._visit_fields(node)

    def _add_attempted_reads(self, statements: Iterable[ast.stmt]) -> None:
        """Add what `statements` read, whose exception is handled, to `tested_names`."""
        for statement in statements:
            match statement:
                case ast.Return(value) | ast.Assign(value=value) if value and (target := get_target(value)):
                    self.tested_names.update(target.attributes or (target.root,))

    def _visit_lambda(self, node: ast.Lambda) -> None:
        """What a lambda does to its own parameters is no store of the enclosing code."""
        stores, names = (self._scope or self._result).stores, {parameter.arg for parameter in node.args.args}
        store_count = len(stores)
        self._visit_fields(node)
        stores[store_count:] = [target for target in stores[store_count:] if target.root not in names]

    def _visit_declaration(self, node: ast.Global | ast.Nonlocal) -> None:
        if self._scope:
            self._scope.outer_names.update(node.names)
        self._visit_fields(node)

    def _visit_import(self, node: ast.Import | ast.ImportFrom) -> None:
        level, uses = getattr(node, "level", 0), self._result.uses
        for alias in node.names:
            components = (alias.name if isinstance(node, ast.Import) else node.module or "").split(".")
            if isinstance(node, ast.Import):
                bound_name = alias.asname or components[0]
                imported = ImportedName(components[0], components[-1 if alias.asname else 0], is_module=True)
            else:
                bound_name = alias.asname or alias.name
                imported = ImportedName("" if level else components[0], alias.name, is_module=False)
                module_name = components[-1] or os.path.basename(os.path.normpath(self._path + "/.." * level))
                uses.update((f"{module_name}:{alias.name}", f"{module_name}:", f"{alias.name}:"))
            uses.update(f"{component}:" for component in components if component)
            self.imports[bound_name] = imported
            if self._scope is None:
                self._result.binds.add(bound_name)
        self._visit_fields(node)

    def _visit_function(self, node: FunctionNode) -> None:
        self._bind_name(node.name, node.lineno)
        if outer_scope := self._scope:  # A decorator such as `app.route` modifies its object.
            outer_scope.operands += filter(None, map(get_target, node.decorator_list))
        self._enter_function(node)
        self._visit_fields(node)
        self._scope = outer_scope

    def _enter_function(self, node: FunctionNode) -> None:
        arguments = node.args
        parameters = [each.arg for each in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]
        names = {*parameters, *(each.arg for each in (arguments.vararg, arguments.kwarg) if each)}
        self._scope = FunctionScope(node, parameters, names, parent=self._scope)
        self._result.functions.append(self._scope)
