"""What a statement or a function may modify, and the lines at which it may store a result for later tests.

The results are the modified names that `references.py` defines.
"""

import ast
import builtins
import re
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from suitelens.dependencies.references import CONSTRUCTORS, ReferenceScanner, ScanResult
from suitelens.dependencies.targets import (
    ACCESSOR_FUNCTION,
    CACHE_NAME,
    FunctionScope,
    Target,
    get_last_name,
    get_target,
    is_mark,
    is_setter_assignment,
)
from suitelens.source.syntax import DEFINITION_TYPES, FunctionNode

SESSION_STATE = "!"
"""As a modified name, state on which every test may depend."""
CALLERS_PREFIX, RECEIVER, ARGUMENT, VARIABLE_PREFIX = "@", "<", ">", "~"
PURE_DECORATOR_PACKAGES = sys.stdlib_module_names | frozenset(
    "attr attrs click deprecated hypothesis mock numba parameterized pydantic pytest pytest_asyncio freezegun "
    "time_machine typing_extensions".split()
)
"""Their decorators affect nothing but the decorated object. Any other library may register it somewhere."""
PURE_DECORATOR_NAME = re.compile(r"setter|getter|deleter|\w*property|reify")
PACKAGE_SETUP_FUNCTIONS = frozenset({"setup_module", "setUpModule", "teardown_module", "tearDownModule"})
CLASS_PARAMETERS = frozenset({"cls", "mcs", "mcls", "metacls"})
INDIRECT_ATTRIBUTES = ("get", "setdefault", "__class__")
"""They lead to an object without naming it."""
FALLBACK_METHODS = frozendict({"__getattr__": 0, "__missing__": 0, "__get__": 1})
"""Python stops calling these once they have stored a value. Each has the index of the parameter that holds it."""


class StoreSite(NamedTuple):
    """A line at which a function stores a value that may outlive the test."""

    function_line: int
    line: int
    state: str
    """The reference through which other code reads the value."""
    owner: str = ""
    """The local variable that holds the modified object, or "" if the state is global."""
    is_read_natively: bool = False
    """Whether a later read may run no function of this module, as with `cached_property`."""
    is_computed_by_caller: bool = False
    """Whether the value is an argument. It then depends on the whole test, and not only on this call."""
    is_in_closure: bool = False
    path: str = ""
    """The attributes that lead from `owner` to the modified object, which may outlive it, joined with spaces."""


class EffectAnalyzer:
    """Use it after `scanner` has scanned the whole module, because an import may follow the first use of its name."""

    def __init__(self, scanner: ReferenceScanner, *, is_package: bool) -> None:
        self._scanner = scanner
        self._is_package = is_package

    def iter_import_effects(self, node: ast.AST, header: ScanResult) -> Iterator[str]:
        """Yield what `node` may modify when it is imported, apart from the effects of the project's functions."""
        for target in header.stores:
            yield from self._iter_modified_names(target)
        if isinstance(node, DEFINITION_TYPES):
            for decorator in node.decorator_list:
                yield from self._iter_call_effects(decorator, is_decorator=True)
            if isinstance(node, ast.ClassDef) and "Test" not in node.name:
                bases = filter(None, map(get_target, node.bases))
                yield from (f"^{base.root}.{(base.root, *base.attributes)[-1]}" for base in bases)
            return
        for child in ast.walk(node):
            match child:
                case ast.Expr(ast.Call() as call):
                    yield from self._iter_call_effects(call)
                case ast.Assign([variable, *_], call) | ast.AnnAssign(variable, _, ast.Call() as call) if (
                    is_setter_assignment(variable, call)
                ):
                    yield from self._iter_call_effects(call)
                case ast.Call(ast.Call() as decorator):
                    yield from self._iter_call_effects(decorator, is_decorator=True)
                    yield from _iter_operands(ARGUMENT, child.args)
                case ast.Expr(ast.BinOp() as operation):
                    yield from _iter_operands(VARIABLE_PREFIX, ast.walk(operation))
                case ast.withitem(context_manager):
                    yield from _iter_operands(VARIABLE_PREFIX, [context_manager])
                case ast.Call(function, arguments, keywords):
                    operands = [*arguments, *(keyword.value for keyword in keywords)]
                    yield from _iter_operands(RECEIVER, [function.value] if isinstance(function, ast.Attribute) else [])
                    yield from _iter_operands(ARGUMENT, operands)
                    if self._is_library_class(function):  # Such as `Table("books", metadata)` or `Admin(app)`.
                        yield from _iter_operands(VARIABLE_PREFIX, operands)

    def iter_function_effects(self, scope: FunctionScope) -> Iterator[str]:
        """Yield what a call of the function may modify."""
        for target in scope.resolve_aliases(scope.calls):
            if (
                scope.is_global(target.root)
                and (imported := self._scanner.imports.get(target.root))
                and imported.package
            ):
                yield f"!{imported.package}"
        if state := self._get_cache_state(scope):
            yield state
        for target in scope.resolve_aliases(scope.operands):
            if scope.is_global(target.root):
                yield from self._iter_operand_effects(target)
        for target in self._iter_stores(scope):
            root = target.root
            if scope.is_global(root):
                yield from self._iter_modified_names(target)
            elif _is_closure_state(scope, root):
                yield from filter(None, [self._get_closure_state(scope, target)])
            elif root in CLASS_PARAMETERS and not target.is_assignment:  # A container that all subclasses share.
                yield from filter(None, [_get_first_attribute(target)])
            if root in scope.parameters and not (root == "self" and scope.node.name in CONSTRUCTORS):
                yield RECEIVER if root == "self" else ARGUMENT

    def iter_store_sites(self, scope: FunctionScope, class_name: str) -> Iterator[StoreSite]:
        """`class_name` is that of the top-level class that contains the function, if any."""
        node, line, parameters = scope.node, scope.get_first_line(), scope.parameters
        if state := self._get_cache_state(scope):
            is_property = any("prop" in name or name == "reify" for name in map(get_last_name, node.decorator_list))
            owner, is_in_closure = "".join(parameters[:is_property]), bool(scope.parent) and not is_property
            yield StoreSite(line, scope.get_entry_line(), state, owner, True, is_in_closure=is_in_closure)
        if class_name and node.name == "__subclasshook__":  # `isinstance` caches its result.
            yield StoreSite(line, scope.get_entry_line(), class_name)
        yield from filter(None, (self._find_initialization_site(scope, target) for target in scope.initializations))
        for target in self._iter_stores(scope):
            reference = target.root if scope.is_global(target.root) else _get_first_attribute(target) or target.root
            if target.is_effect_only or (target.needs_condition and not scope.is_tested(reference)):
                continue
            index = FALLBACK_METHODS.get(node.name, len(parameters))
            if class_name and target.root in parameters[index : index + 1]:  # No name identifies the later reads.
                yield StoreSite(line, target.line, class_name, target.root, True)
                if node.name == "__get__":
                    continue
            if site := self._find_store_site(scope, target):
                yield site
                if site.owner and site.owner not in parameters and scope.is_tested(site.state):
                    # No argument shows that a later call reads the same object.
                    yield StoreSite(line, site.line, f"{CALLERS_PREFIX}{site.line}", site.owner, is_read_natively=True)

    def _iter_stores(self, scope: FunctionScope) -> Iterator[Target]:
        """Yield the stores of a function, except calls such as `numpy.append`, whose receiver is a module."""
        for target in scope.resolve_aliases(scope.stores):
            if target.attributes or target.is_effect_only or target.is_item or not self._is_module(scope, target.root):
                yield target

    def _is_module(self, scope: FunctionScope, name: str) -> bool:
        return scope.is_global(name) and getattr(self._scanner.imports.get(name), "is_module", False)

    def _find_initialization_site(self, scope: FunctionScope, target: Target) -> StoreSite | None:
        """Later calls of the function depend on the call that stored the value, wherever it did that."""
        lines, callers, root = (scope.get_first_line(), target.line), f"{CALLERS_PREFIX}{target.line}", target.root
        if scope.is_global(root):
            imported = self._scanner.imports.get(root)
            return None if imported and imported.package in sys.stdlib_module_names else StoreSite(*lines, callers)
        if root not in scope.parameters or scope.node.name in CONSTRUCTORS or _is_in_test(scope):
            return None
        if attribute := _get_first_attribute(target):
            return StoreSite(*lines, attribute, root)
        return StoreSite(*lines, callers, root, is_read_natively=True) if root == "self" else StoreSite(*lines, callers)

    def _find_store_site(self, scope: FunctionScope, target: Target) -> StoreSite | None:
        root, attribute, tested_names = target.root, _get_first_attribute(target), self._scanner.tested_names
        lines, is_constructor = (scope.get_first_line(), target.line), scope.node.name in CONSTRUCTORS
        if scope.is_global(root):
            if (imported := self._scanner.imports.get(root)) is None:
                state = (attribute if root[0].isupper() and not root.isupper() else "") or root
                is_argument = target.is_item and root in tested_names and target.line in scope.argument_store_lines
                return StoreSite(*lines, state, is_computed_by_caller=is_argument)
            if (root, attribute) == ("sys", ".modules") and target.is_assignment:
                return StoreSite(*lines, f".{target.attributes[-1]}")
            is_ignored = imported.package in sys.stdlib_module_names or _is_in_test(scope)
            return None if is_ignored else StoreSite(*lines, attribute or root)
        if _is_closure_state(scope, root):
            if not (state := self._get_closure_state(scope, target)):
                return None
            # Other functions can reach the variable's object only through an attribute, or under the same global name.
            is_private = not (attribute or root in self._scanner.global_names)
            return StoreSite(*lines, f"{CALLERS_PREFIX}{target.line}" if is_private else state, is_in_closure=True)
        is_shared = root == "cls" or not is_constructor or "__class__" in target.attributes or target.is_item
        is_nested = root not in ("self", *CLASS_PARAMETERS) and len(target.attributes) > 1 and root in scope.parameters
        is_tested_item = (target.is_item or is_nested) and (root, *target.attributes)[-1] in tested_names
        if (
            is_shared
            and attribute
            and (attribute[1:] in tested_names or (not is_tested_item and scope.is_tested(attribute)))
        ):
            path = target.attributes[:-1] if target.is_assignment else target.attributes
            return StoreSite(*lines, attribute, root, path=" ".join(path))
        if is_constructor or _is_in_test(scope) or root not in scope.parameters:
            return None
        if is_tested_item:  # The caller may keep the container.
            return StoreSite(*lines, f"{CALLERS_PREFIX}{target.line}", root if root == "self" else "", root == "self")
        is_computed = target.is_assignment and target.line not in scope.reset_lines
        if is_computed and len(target.attributes) == 1 and root not in ("self", *CLASS_PARAMETERS):
            return StoreSite(
                *lines, attribute, root, True, is_computed_by_caller=target.line in scope.argument_store_lines
            )
        return None

    def _iter_call_effects(self, node: ast.expr, *, is_decorator: bool = False) -> Iterator[str]:
        if (target := get_target(node)) is None:
            return
        imports = self._scanner.imports
        package = imported.package if (imported := imports.get(target.root)) else None
        is_builtin = package is None and hasattr(builtins, target.root)
        name = get_last_name(node)
        is_pure_decorator = is_builtin or package in PURE_DECORATOR_PACKAGES or PURE_DECORATOR_NAME.fullmatch(name)
        if package == "pytest" or (is_decorator and is_pure_decorator):
            return
        if not is_builtin:
            attributes = target.attributes if imported and imported.is_module else target.attributes[:-1]
            yield from self._iter_modified_names(target._replace(attributes=attributes))
        elif target.root == "exec":
            yield SESSION_STATE
        for argument in node.args if isinstance(node, ast.Call) else ():
            if isinstance(argument, ast.Name) and not getattr(imports.get(argument.id), "is_module", False):
                yield argument.id

    def _iter_operand_effects(self, target: Target) -> Iterator[str]:
        imported = self._scanner.imports.get(target.root)
        if any(map(ACCESSOR_FUNCTION.match, names := (target.root, *target.attributes))):
            yield from (
                name if index == 0 else f".{name}"
                for index, name in enumerate(names)
                if name not in INDIRECT_ATTRIBUTES
            )
        elif not (imported and imported.is_module):
            yield VARIABLE_PREFIX + target.root
        if imported and target.attributes and imported.package not in sys.stdlib_module_names:
            yield f"{VARIABLE_PREFIX}.{target.attributes[0]}"

    def _is_library_class(self, node: ast.expr) -> bool:
        imported = self._scanner.imports.get(target.root) if (target := get_target(node)) else None
        is_library = imported is not None and imported.package not in ("", *PURE_DECORATOR_PACKAGES)
        return is_library and get_last_name(node)[0].isupper()

    def _iter_modified_names(self, target: Target) -> Iterator[str]:
        imported = self._scanner.imports.get(target.root)
        if target.root in ("globals", "locals") or (target.root, target.attributes[:1]) == ("sys", ("modules",)):
            yield SESSION_STATE
        if package := imported.package if imported else self._scanner.library_objects.get(target.root):
            yield f"!{package}"
        if not (imported and imported.is_module and target.attributes):
            yield target.root
        yield from (f".{attribute}" for attribute in target.attributes if attribute not in INDIRECT_ATTRIBUTES)

    def _get_closure_state(self, scope: FunctionScope, target: Target) -> str:
        """A closure's variable outlives the test only if the enclosing function was called before the test."""
        state = _get_first_attribute(target) or target.root
        return state if state.lstrip(".") in self._scanner.tested_names and not _is_in_test(scope) else ""

    def _get_cache_state(self, scope: FunctionScope) -> str:
        """Return the reference through which a cached result of the function is read, or "" if it has none."""
        node = scope.node
        if self._is_package and node.name in PACKAGE_SETUP_FUNCTIONS:  # pytest calls it once, and not as a fixture.
            return SESSION_STATE
        names = [get_last_name(decorator) for decorator in node.decorator_list if not is_mark(decorator)]
        names += [self._scanner.imports[name].name for name in names if name in self._scanner.imports]
        if node.name in self._scanner.cached_functions or any(map(CACHE_NAME.search, names)):
            return node.name if scope.parent else f".{node.name}"
        return ""


def _iter_operands(prefix: str, nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Name | ast.Attribute):
            yield prefix + (node.id if isinstance(node, ast.Name) else f".{node.attr}")


def _get_first_attribute(target: Target) -> str:
    return next((f".{name}" for name in target.attributes if name not in INDIRECT_ATTRIBUTES), "")


def _is_in_test(scope: FunctionScope) -> bool:
    return _is_in_test(scope.parent) if scope.parent else scope.node.name.startswith("test")


def _is_closure_state(scope: FunctionScope, name: str) -> bool:
    """Return whether `name`, which is not a global, keeps its value between calls of the function."""
    return not scope.is_local(name) or name in _get_mutable_defaults(scope.node)


def _get_mutable_defaults(function: FunctionNode) -> Iterator[str]:
    arguments = function.args
    parameters = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
    for parameter, default in zip(parameters[::-1], [*arguments.defaults, *arguments.kw_defaults][::-1], strict=False):
        if isinstance(default, ast.Dict | ast.List | ast.Call):
            yield parameter.arg
