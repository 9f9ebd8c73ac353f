"""The object that an expression refers to, what a function does to such objects, and the names that suggest it."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from suitelens.source.syntax import FunctionNode, get_first_line, has_docstring

CACHE_NAME = re.compile(r"cache|memo|lazy|^(?:run_|call_)?once$|reify|singleton|defaultdict", re.IGNORECASE)
REGISTRATION_METHOD = re.compile(r"(?:add|set|register|connect|subscribe|include|mount|configure)(?![a-z])")
CONFIGURING_FUNCTION = re.compile(
    r"set(?!attr)|add|register|install|init|patch|monkey|load|use|seed|enable|disable|activate|chdir|putenv|tzset|umask"
    r"|\w*(?:filter|[cC]onfig)"
)
ACCESSOR_FUNCTION = re.compile(r"_*(?:(?:get|current|default|shared|instance)(?![a-z])|setdefault$)")
"""Such a function may return an object that exists already."""
STORING_METHOD = re.compile(r"_*(?:put|set|store|insert|push|remember|cache)(?![a-z])")
OUTPUT_FUNCTIONS = frozenset("print debug info warn warning error exception critical log".split())
SETTER_FUNCTION = re.compile(r"set(?!attr|default$|$)|(?:register|install|enable|disable|activate)(?![a-z])|umask")
PREVIOUS_VALUE_NAME = re.compile(r"_*(?:$|(?:old|prev|previous|orig|original|saved)(?![a-z]))", re.IGNORECASE)


class Target(NamedTuple):
    """An expression such as `root.first[key].second`, which is assigned to or whose method is called."""

    root: str
    attributes: tuple[str, ...]
    line: int
    is_assignment: bool = False
    """Whether the last attribute is replaced. Otherwise its value is modified."""
    is_effect_only: bool = False
    """Whether it is a call, such as `connect` or `pop`, that may modify the object but memoizes nothing."""
    is_item: bool = False
    """Whether an item is assigned, as in `table[key] = value`."""
    needs_condition: bool = False
    """Whether it memoizes a value only if the function also tests the object, as a call of `put` does."""


@dataclass(slots=True)
class FunctionScope:
    node: FunctionNode
    parameters: list[str]
    local_names: set[str]
    outer_names: set[str] = field(default_factory=set)
    """The names in `global` and `nonlocal` statements."""
    aliases: dict[str, Target] = field(default_factory=dict)
    """By local variable: the expression whose object it holds, or an element of whose object."""
    sources: dict[str, Target] = field(default_factory=dict)
    """By local variable: the expression from which it was computed."""
    tested_references: set[str] = field(default_factory=set)
    """The names and attributes in the function's conditions."""
    stores: list[Target] = field(default_factory=list)
    operands: list[Target] = field(default_factory=list)
    """The receivers and arguments of the calls that are made only for their side effects."""
    initializations: list[Target] = field(default_factory=list)
    """What it tests for a missing value before a call that may store one, with the line of that call."""
    calls: list[Target] = field(default_factory=list)
    """The calls that may configure a library."""
    argument_store_lines: set[int] = field(default_factory=set)
    """The lines that assign the value of a parameter."""
    reset_lines: set[int] = field(default_factory=set)
    """The lines that assign None."""
    has_result: bool = False
    """Whether it returns, yields or raises anything."""
    is_generator: bool = False
    parent: FunctionScope | None = None

    def is_local(self, name: str) -> bool:
        return name in self.local_names and name not in self.outer_names

    def is_global(self, name: str) -> bool:
        return not self.is_local(name) and (self.parent is None or self.parent.is_global(name))

    def resolve_aliases(self, targets: Iterable[Target]) -> Iterator[Target]:
        """Yield `targets`, with each local alias replaced by the expression that it stands for."""
        for target in targets:
            alias = self.aliases.get(target.root) if self.is_local(target.root) else None
            if alias is None or alias.needs_condition:
                yield target
            if alias:
                yield target._replace(
                    root=alias.root,
                    attributes=alias.attributes + target.attributes,
                    needs_condition=alias.needs_condition or target.needs_condition,
                )

    def is_tested(self, reference: str) -> bool:
        """Return whether a condition uses `reference`, or a local variable that was computed from it."""
        sources = (source for name, source in self.sources.items() if name in self.tested_references)
        return reference in self.tested_references or any(
            reference == source.root or reference.removeprefix(".") in source.attributes for source in sources
        )

    def get_entry_line(self) -> int:
        return self.node.body[min(has_docstring(self.node), len(self.node.body) - 1)].lineno

    def get_first_line(self) -> int:
        return get_first_line(self.node)


def get_target(node: ast.expr) -> Target | None:
    """Return the chain of attributes in `node`, or None if it does not start with a name."""
    attributes, line = [], node.lineno
    while not isinstance(node, ast.Name):
        match node:
            case ast.Attribute(value, "__dict__") | ast.Subscript(value) | ast.Call(ast.Name("vars"), [value]):
                node = value
            case ast.Call(ast.Name("type"), [value]):
                attributes.append("__class__")
                node = value
            case ast.Call(ast.Name("super")):
                node = ast.Name("self")
            case ast.Call(ast.Attribute(ast.Name("dict" | "list" | "set")), [receiver, *_]):
                node = receiver
            case ast.Attribute(value, name):
                attributes.append(name)
                node = value
            case ast.Call(function):
                node = function
            case _:
                return None
    return Target(node.id, tuple(reversed(attributes)), line)


def get_last_name(node: ast.expr) -> str:
    """Return `lru_cache` for `functools.lru_cache(maxsize=1)`, and "" if `node` does not start with a name."""
    return (target.root, *target.attributes)[-1] if (target := get_target(node)) else ""


def is_mark(decorator: ast.expr) -> bool:
    return (target := get_target(decorator)) is not None and "mark" in (target.root, *target.attributes)[-2:-1]


def is_setter_assignment(variable: ast.expr, value: ast.expr) -> bool:
    """Return whether `value` may configure a library, and `variable` keep the previous setting that it returns."""
    return isinstance(value, ast.Call) and bool(
        SETTER_FUNCTION.match(get_last_name(value))
        or (isinstance(variable, ast.Name) and PREVIOUS_VALUE_NAME.match(variable.id))
    )


def get_alias(node: ast.expr, *, is_element: bool = False) -> Target | None:
    """Return the target of `node` if its value may be an existing object, and not a new one or a copy."""
    match node:
        case ast.Subscript(slice=ast.Slice()):
            return None
        case ast.Call(ast.Name("type"), [_]):
            return get_target(node)
        case ast.Call(function) if not ACCESSOR_FUNCTION.match(get_last_name(function)):
            return None
    is_indirect = is_element or isinstance(node, ast.Subscript | ast.Call)
    return (target := get_target(node)) and target._replace(needs_condition=is_indirect)


def find_initialization(node: ast.If) -> Target | None:
    """Return `rates.table` for a statement such as `if rates.table is None: rates.load()`."""
    match node.test:
        case ast.UnaryOp(ast.Not(), ast.Call(ast.Name("hasattr"), [tested, _])):
            pass
        case ast.UnaryOp(ast.Not(), tested) | ast.Compare(tested, [ast.Is()]) | ast.Compare(_, [ast.NotIn()], [tested]):
            pass
        case _:
            return None
    if target := get_target(tested):
        for statement in node.body:
            match statement:
                case ast.Expr(ast.Call(function, arguments)) if get_last_name(function) not in OUTPUT_FUNCTIONS:
                    operand = function if isinstance(function, ast.Attribute) or not arguments else arguments[0]
                    if (operand_target := get_target(operand)) and operand_target.root == target.root:
                        return target._replace(line=statement.lineno)
    return None


def get_cached_function(node: ast.expr) -> ast.expr | None:
    """Return the argument of a call such as `lru_cache(maxsize=1)(load)`, if it may be a function."""
    match node:
        case ast.Call(function, [ast.Name() | ast.Attribute() | ast.Lambda() as argument]):
            return argument if CACHE_NAME.search(get_last_name(function)) else None
    return None
