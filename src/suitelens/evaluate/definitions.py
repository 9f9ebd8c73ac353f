"""The statements that bind definitions: `import`, `def` and `class`."""

import ast
import collections
import enum
import functools
import types
import typing
from collections.abc import Sequence
from typing import Self
lazy import copy

from suitelens.evaluate import operators
from suitelens.evaluate.classes import ClassModel, InstanceModel
from suitelens.evaluate.evaluator import ProgramError
from suitelens.evaluate.expressions import ExpressionFrame
from suitelens.evaluate.functions import DescriptorModel, FunctionModel
from suitelens.evaluate.modules import ConditionalBinding, ImportReference, LazyImport, ModuleModel, SourceModule
from suitelens.evaluate.natives import BuiltinModel, Keywords, NativeModel, call_value, ignore_call, run_native
from suitelens.evaluate.values import MISSING, Model, UndecidableError, UnknownValue, Value
from suitelens.source.syntax import DefinitionNode, get_bound_name

CONSTRUCTION_HOOKS = frozenset(
    "__new__ __init__ __init_subclass__ __set_name__ __setattr__ __getattr__ __getattribute__ __del__ __class__ "
    "__slots__ _ignore_".split()
)
"""A class that defines one of these is not built natively: native code would run the program's own."""


class DefinitionFrame(ExpressionFrame):
    """Imports in an eagerly evaluated module or a `try` block are verified in place. Others are only references."""

    def run_block(self, statements: Sequence[ast.stmt]) -> object:
        raise NotImplementedError

    def run_import(self, node: ast.Import | ast.ImportFrom) -> None:
        may_be_lazy = self.kind == "module" and self.module.is_eagerly_evaluated and not self.evaluator.is_in_try_block
        if not (may_be_lazy and (node.is_lazy or "__lazy_modules__" in self.names)):
            self._run_eager_import(node)
            return
        for alias in node.names:
            statement = copy.copy(node)
            statement.names = [alias]
            module_name = alias.name if isinstance(node, ast.Import) else self.resolve_module_name(node)
            lazy_names = [module_name] if node.is_lazy else self.names["__lazy_modules__"]
            if alias.name != "*" and operators.compare_values(self.evaluator, ast.In(), module_name, lazy_names):
                task = functools.partial(self._resolve_lazy_import, statement)
                get_target = functools.partial(self.evaluator.run_cached, task, task)
                origin = module_name if isinstance(node, ast.Import) else f"{module_name}.{alias.name}"
                self.store_name(get_bound_name(alias), LazyImport(self.evaluator, origin, get_target))
            else:
                self._run_eager_import(statement)

    def _resolve_lazy_import(self, node: ast.Import | ast.ImportFrom) -> Value:
        """Run the import of the single name in `node`. It is undecidable if it matters when that happens."""
        frame = self.create_child("module", {})
        frame.line, reason = node.lineno, "when the side effects of a lazy import happen"
        try:
            frame._run_eager_import(node)
            if not self.evaluator.trace.get_facts("write"):
                return frame.names[get_bound_name(node.names[0])]
        except ProgramError:
            reason = "a lazy import that fails when it is resolved"
        self.evaluator.mark_module_undecided(cause := frame.record_unknown(UnknownValue(reason)))
        return cause

    def _run_eager_import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            name = get_bound_name(alias)
            try:
                if isinstance(node, ast.Import):
                    self.store_name(name, self._import_alias(alias))
                elif name == "*":
                    self._import_star(self.resolve_module_name(node))
                else:
                    self.store_name(name, self._import_from(self.resolve_module_name(node), alias.name))
            except UndecidableError as error:
                self._bind_unknown(name, self.record_unknown(error.unknown, alias.lineno))
            except ProgramError as error:
                if not self.evaluator.is_in_try_block:
                    for failed_alias in node.names:
                        self._bind_unknown(get_bound_name(failed_alias), UnknownValue("a failed import"))
                # Raise a copy: the importer caches the original for every other file.
                location = error.location or (self.location and (self.module.path, alias.lineno))
                raise ProgramError(error.exception, location) from None

    def _bind_unknown(self, name: str, cause: UnknownValue) -> None:
        if name == "*":
            self.module.unknown_names_cause = cause
        else:
            self.store_name(name, cause)
        if self.module.is_eagerly_evaluated and not self.evaluator.is_in_try_block and cause.location is not None:
            self.evaluator.mark_module_undecided(cause)

    def resolve_module_name(self, node: ast.ImportFrom) -> str:
        if not node.level:
            return node.module or ""
        package_parts = self.module.package.split(".")
        if not self.module.package or node.level > len(package_parts):
            raise ProgramError(ImportError("a relative import that leaves its package"))
        return ".".join([*package_parts[: len(package_parts) + 1 - node.level], *filter(None, [node.module])])

    @property
    def _verifies_imports(self) -> bool:
        return self.module.is_eagerly_evaluated or self.evaluator.is_in_try_block

    def _import_module(self, module_name: str) -> ModuleModel:
        self._bind_submodule(module_name)
        module = self.importer.import_module(module_name)
        is_checked = module.in_project and self.module.is_eagerly_evaluated
        if is_checked and (cause := self.importer.find_missing_requirement(module)) is not None:
            self.evaluator.mark_module_undecided(self.record_unknown(cause))
        condition, trace = self.evaluator.unknown_condition, getattr(module, "trace", None)
        if is_checked and condition is not None and trace and trace.get_facts("write"):
            self.evaluator.mark_module_undecided(condition)  # Its side effects were applied, although it may not run.
        return module

    def _bind_submodule(self, module_name: str) -> None:
        """If `module_name` is inside the current package, bind the submodule in that package, as an import does."""
        package = self.module
        if package.search_locations and module_name.startswith(f"{package.name}."):
            name = module_name.removeprefix(f"{package.name}.").partition(".")[0]
            if name not in package.namespace:
                package.namespace[name] = self.importer.create_reference(f"{package.name}.{name}")

    def _import_alias(self, alias: ast.alias) -> Value:
        bound_module_name = alias.name if alias.asname else alias.name.partition(".")[0]
        if not self._verifies_imports:
            return self.importer.create_reference(bound_module_name)
        module = self._import_module(alias.name)
        return module if bound_module_name == alias.name else self.importer.find_module(bound_module_name)

    def _import_from(self, module_name: str, name: str) -> Value:
        importer = self.importer
        if module_name == self.module.name:
            value = self.module.namespace.get(name, MISSING)
            is_bound = value is not MISSING and not isinstance(value, ConditionalBinding)
            return value if is_bound else self._import_alias(ast.alias(f"{module_name}.{name}", name))
        if not self._verifies_imports:
            self._bind_submodule(module_name)
            return importer.create_reference(module_name, name)
        module = self._import_module(module_name)
        if module.path and not module.in_project and not self.evaluator.is_in_try_block:
            return self.force_if_cheap(importer.create_reference(module_name, name))
        is_in_import_cycle = isinstance(module, SourceModule) and module.trace is not None and not module.is_loaded
        if is_in_import_cycle and name not in module.namespace:
            return importer.find_submodule(module, name) or importer.create_reference(module_name, name)
        value = importer.follow_reexports(importer.import_member(module, name))
        if isinstance(value, ModuleModel) and value.in_project:
            value.ensure_loaded()
        if isinstance(value, UnknownValue):
            self.evaluator.unknown_operation_count += 1
            if module.in_project and name not in module.namespace and not self._is_exported(module, name):
                raise UndecidableError(f"whether {module_name} defines {name}")
        return value

    def _is_exported(self, module: ModuleModel, name: str) -> bool:
        names = self.evaluator.try_evaluate(module.get_public_names)
        return not isinstance(names, UnknownValue) and name in names

    def _import_star(self, module_name: str) -> None:
        module = self._import_module(module_name)
        try:
            names = module.get_public_names()
        except UndecidableError as error:
            self.module.unknown_names_cause = cause = self.record_unknown(error.unknown)
            if isinstance(module, SourceModule) and module.is_eagerly_evaluated:
                self.evaluator.mark_module_undecided(cause)
            names = [name for name in module.namespace if name[0] != "_"]
        for name in names:
            is_bound = module.namespace.get(name, MISSING) is not MISSING
            if is_bound and module.in_project and self.module.is_eagerly_evaluated:
                self.store_name(name, module.find_member(name))
            else:
                self.store_name(name, self.importer.create_reference(module_name, name))

    def run_definition(self, node: DefinitionNode) -> None:
        is_cheap = not node.decorator_list and not isinstance(node, ast.ClassDef)
        if self.module.is_eagerly_evaluated or self.kind == "function" or is_cheap:
            self.store_name(node.name, self.build_definition(node))
        else:
            frame = self.create_snapshot(node.lineno)
            self.store_name(node.name, self.defer_computation(functools.partial(frame.build_definition, node)))

    def create_snapshot(self, line: int) -> Self:
        """Return a frame in which the statement at `line` can be evaluated later, with the names that it sees now."""
        names = {} if self.names is self.module.namespace else dict(self.names)
        frame = self.create_child(self.kind, names)
        frame.parent, frame.line, frame.snapshot_line = self.parent, line, self.snapshot_line or line
        return frame

    def build_definition(self, node: DefinitionNode) -> Value:
        decorators = [self.evaluate_expression(decorator) for decorator in node.decorator_list]
        value = undecorated = self.build_undecorated(node)
        for expression, decorator in zip(reversed(node.decorator_list), reversed(decorators), strict=True):
            self.line = expression.lineno
            value = self.call_or_defer(decorator, [value], {}, "decorator")
            if isinstance(value, UnknownValue):
                value = value.with_candidates(undecorated, value)
        if isinstance(undecorated, FunctionModel | ClassModel):
            undecorated.decorators = decorators
        return value

    def build_undecorated(self, node: DefinitionNode) -> Value:
        return self._build_class(node) if isinstance(node, ast.ClassDef) else self.define_function(node)

    def _build_class(self, node: ast.ClassDef) -> Value:
        evaluator, module = self.evaluator, self.module
        bases = [self.force_if_cheap(self._evaluate_base(base)) for base in node.bases]
        # A `**` operand may contain a metaclass, so it is treated as one.
        keywords = {keyword.arg or "metaclass": self.evaluate_expression(keyword.value) for keyword in node.keywords}
        if not module.is_eagerly_evaluated:
            bases = list(map(evaluator.force_value, bases))
        cls = ClassModel(module, node, node.name, bases)
        cls.qualified_name, cls.metaclass = self.qualname_prefix + node.name, keywords.pop("metaclass", None)
        cls.namespace |= {"__module__": module.name, "__doc__": module.get_docstring(node)}
        self._run_class_body(cls, node)
        if any(isinstance(base, NativeModel) and base.name == "typing.Protocol" for base in cls.bases):
            cls.namespace.setdefault("__init__", BuiltinModel("__init__", ignore_call))
        try:
            if (native_class := _build_native_class(cls, keywords)) is not None:
                return native_class
        except UndecidableError as error:
            return self.record_unknown(error.unknown, node.lineno)
        for name, member in list(cls.namespace.items()) if module.is_eagerly_evaluated else ():
            if type(member) is InstanceModel and member.is_eagerly_defined:
                self._call_set_name(member, cls, name)
        if node.type_params:
            cls.bases.append(NativeModel(evaluator, typing.Generic))
        if module.is_eagerly_evaluated and (cls.bases or cls.metaclass is not None):
            self._run_subclass_hooks(cls, keywords)
        return cls

    def _call_set_name(self, instance: InstanceModel, owner: ClassModel, name: str) -> None:
        if self.evaluator.try_evaluate(instance.defines_member, "__set_name__") is True:
            method = self.evaluator.try_evaluate(instance.get_attribute, "__set_name__")
            self.call_or_defer(method, [owner, name], {}, "value")

    def enter_type_parameter_scope(self, node: DefinitionNode) -> Self:
        """Return the frame that encloses the body of `node`, with its type parameters bound to unknown values."""
        if not node.type_params:
            return self
        names = (child.name for child in node.type_params)  # type: ignore[attr-defined]
        return self.create_child("function", {name: UnknownValue(f"the type parameter {name}") for name in names})

    def _run_class_body(self, cls: ClassModel, node: ast.ClassDef) -> None:
        frame = self.enter_type_parameter_scope(node).create_child("class", cls.namespace)
        frame.qualname_prefix, frame.enclosing_class = f"{cls.qualified_name}.", cls
        frame.snapshot_line = self.snapshot_line
        previous_cause = self.module.frame_write_cause
        frame.run_block(self.module.syntax.parse_body(node))
        if (cause := self.module.frame_write_cause) is not previous_cause and cause is not None:
            self.evaluator.invalidate_value(cls, cause)

    def _evaluate_base(self, node: ast.expr) -> Value:
        """Evaluate a base class. `Base[T]` is equivalent to `Base`, so its type arguments are not evaluated."""
        if isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Constant):
            generic_class = self.force_if_cheap(self.evaluate_expression(node.value))
            if isinstance(generic_class, Model):
                return generic_class
        base = self.evaluate_expression(node)
        name = base.origin if isinstance(base, ImportReference) else isinstance(base, NativeModel) and base.name
        is_typed_dict = name in ("typing.TypedDict", "typing_extensions.TypedDict")
        return NativeModel(self.evaluator, dict) if is_typed_dict else base

    def _run_subclass_hooks(self, cls: ClassModel, keywords: Keywords) -> None:
        """Evaluate the metaclasses and the first `__init_subclass__` of `cls` that are in eagerly evaluated modules."""
        for ancestor in (cls, *cls.get_resolved_ancestors()):
            metaclass, hook = ancestor.metaclass, ancestor.namespace.get("__init_subclass__")
            if isinstance(metaclass, ClassModel) and metaclass.module.is_eagerly_evaluated:
                self._run_metaclass(metaclass, cls)
            if hook is not None and ancestor is not cls and ancestor.module.is_eagerly_evaluated:
                function = hook.function if isinstance(hook, DescriptorModel) else hook
                self.call_or_defer(function, [cls], keywords, "effect")
                return

    def _run_metaclass(self, metaclass: ClassModel, cls: ClassModel) -> None:
        """Evaluate `__new__` and `__init__` of `metaclass` conditionally, to invalidate what they mutate."""
        cause = self.record_unknown(UnknownValue(f"the metaclass {metaclass.name}"))
        for name in ("__new__", "__init__"):
            method = metaclass.namespace.get(name)
            if isinstance(method, FunctionModel):
                arguments = [cause, cls.name, tuple(cls.bases), dict(cls.namespace)]
                self.run_conditionally(cause, call_value, self.evaluator, method, arguments, {})


def _build_native_class(cls: ClassModel, keywords: Keywords) -> NativeModel | None:
    """Build an enumeration or a named tuple natively, since their rules are complex. Return None for other classes."""
    if not (cls.bases and all(isinstance(base, NativeModel) for base in cls.bases)):
        return None
    bases = tuple(base.native_value for base in cls.bases)
    is_named_tuple = bases[0] is typing.NamedTuple
    if not is_named_tuple and not isinstance(bases[-1], enum.EnumType):
        return None
    has_unsupported_mixin = any(base not in (str, int, float, bytes) for base in bases[:-1])
    if CONSTRUCTION_HOOKS & cls.namespace.keys() or keywords or cls.metaclass is not None or has_unsupported_mixin:
        raise UndecidableError(f"the unsupported definition of {cls.name}")
    native_class = _build_named_tuple(cls) if is_named_tuple else _build_enum(cls, bases)
    native_class.__qualname__ = cls.qualified_name
    return NativeModel(cls.evaluator, native_class)


def _build_enum(cls: ClassModel, bases: tuple[type, ...]) -> Value:
    def fill_namespace(namespace: dict[str, Value]) -> None:
        for name, member in cls.namespace.items():
            value = cls.evaluator.resolve_recursively(member)
            is_auto = isinstance(value, NativeModel) and isinstance(value.native_value, enum.auto)
            namespace[name] = enum.auto() if is_auto else value

    return run_native(types.new_class, cls.name, bases, None, fill_namespace)


def _build_named_tuple(cls: ClassModel) -> type:
    fields = cls.get_annotated_names()
    defaults = [cls.namespace[name] for name in fields if name in cls.namespace]
    native_class: type = run_native(collections.namedtuple, cls.name, fields, defaults=defaults, module=cls.module.name)
    for name, member in cls.namespace.items():
        if name not in fields and isinstance(member, FunctionModel | DescriptorModel):
            setattr(native_class, name, member)
    return native_class
