"""The base of the interpreter: name lookup, unknown conditions and calls in one scope.

The interpreter is a chain of subclasses, one per group of syntax: `Frame`, `CallFrame`, `ExpressionFrame`,
`DefinitionFrame` and `StatementFrame`. Only the last is instantiated.
"""

import ast
import builtins
import functools
from collections.abc import Callable, Container
from typing import Literal, Self

from suitelens.evaluate.classes import ClassModel, InstanceModel, invalidate_operator_effects
from suitelens.evaluate.evaluator import CONTAINER_TYPES, DeferredValue, Evaluator, ProgramError
from suitelens.evaluate.functions import DescriptorModel, FunctionModel, PartialModel, ScopeKind, list_parameters
from suitelens.evaluate.importer import Importer
from suitelens.evaluate.modules import CHEAP_PACKAGES, ImportReference, LazyImport, ModuleModel, SourceModule
from suitelens.evaluate.natives import (
    Arguments,
    BuiltinModel,
    IteratorModel,
    Keywords,
    NativeModel,
    call_value,
    get_attribute,
    wrap_native,
)
from suitelens.evaluate.values import (
    MISSING,
    LazyValue,
    Model,
    SourceLocation,
    UndecidableError,
    UnknownValue,
    Value,
    get_candidates,
)
from suitelens.source.syntax import MUTATING_METHODS

type CallPurpose = Literal["value", "effect", "decorator"]
"""Why a call is made: for its result, for its side effects, or to decorate a definition."""

BUILTINS = vars(builtins)
BUILTIN_NAMES = frozenset(name for name in BUILTINS if name[0] != "_") | {"__debug__", "__import__"}


class Frame:
    """A scope under evaluation: its names, and whether its current line is certain to run."""

    def __init__(self, importer: Importer, module: SourceModule, kind: ScopeKind, names: dict[str, Value]) -> None:
        self.importer = importer
        self.evaluator = importer.evaluator
        self.module = module
        self.kind = kind
        self.names = names
        self.parent: Frame | None = None
        """The innermost enclosing frame, other than the module's, whose names are visible here."""
        self.is_eager = kind == "function" and not module.is_eagerly_evaluated
        """Whether calls are never deferred: a function of an indexed module runs only when its result is needed."""
        self.entry_module = module
        """The module whose top level is at the bottom of the call stack."""
        self.line = 0
        self.snapshot_line: int | None = None
        """The line of a deferred statement. Globals resolve to the values that they had at that line."""
        self.qualname_prefix = ""
        self.enclosing_class: ClassModel | None = None
        self.unknown_condition: UnknownValue | None = None
        """Set while the current line may not run, given that the frame was entered."""
        self.outer_scopes: dict[str, Frame | None] = {}
        """For a `nonlocal` name, the frame that binds it. For a `global` name, None."""
        self.local_names: Container[str] = ()
        """The names that the body of a function binds. Until then, they hide the names of outer scopes."""

    def evaluate_expression(self, node: ast.expr) -> Value:
        raise NotImplementedError

    def invoke_function(self, function: FunctionModel, local_names: dict[str, Value]) -> Value:
        raise NotImplementedError

    def create_child(self, kind: ScopeKind, names: dict[str, Value]) -> Self:
        frame = type(self)(self.importer, self.module, kind, names)
        frame.parent = self.parent if self.kind == "class" or self.names is self.module.namespace else self
        frame.qualname_prefix, frame.enclosing_class, frame.line = self.qualname_prefix, self.enclosing_class, self.line
        return frame

    @property
    def location(self) -> SourceLocation | None:
        return (self.module.path, self.line) if self.module.in_project else None

    def mangle_name(self, name: str) -> str:
        """Return the identifier that the compiler substitutes for `name` in this scope."""
        return name if self.enclosing_class is None or "__" not in name else self.enclosing_class.mangle_name(name)

    def load_name(self, name: str) -> Value:
        value = self._look_up_name(name)
        if type(value) is UnknownValue and self.evaluator.is_in_try_block:
            self.evaluator.unknown_operation_count += 1  # The name may be unbound.
        return value

    def _look_up_name(self, source_name: str) -> Value:
        name = self.mangle_name(source_name)
        frame: Frame | None = self
        while frame is not None:
            if name in frame.names:
                if frame is not self:
                    self._record_outer_read(frame.names, name)
                value = frame.names[name]
                return value.get_target() if type(value) is LazyImport else value
            if source_name in frame.local_names and name not in frame.outer_scopes:
                raise UndecidableError(f"the local variable {name}, which is not bound")
            frame = frame.parent if frame.outer_scopes.get(name, frame) is not None else None
        module, evaluator = self.module, self.evaluator
        self._record_outer_read(module.namespace, name)
        value = module.find_global(name)
        if self.snapshot_line is not None:
            bindings = module.previous_bindings.get(name, ())
            value = next((previous_value for line, previous_value in bindings if line >= self.snapshot_line), value)
        if value is not MISSING:
            return value
        if name in BUILTIN_NAMES:
            return self.importer.models.get(f"builtins.{name}") or wrap_native(evaluator, BUILTINS[name])
        evaluator.validate_read(module.namespace)
        if module.unknown_names_cause is not None or name.startswith("__") or evaluator.unknown_condition is not None:
            raise UndecidableError(f"the name {name}")
        raise ProgramError(NameError(f"{name} is not defined"))

    def _record_outer_read(self, names: dict[str, Value], name: str) -> None:
        for lookahead in self.evaluator.lookaheads:
            lookahead.read_names.add((id(names), name))

    def store_name(self, name: str, value: Value) -> None:
        name = self.mangle_name(name)
        module, frame = self.module, self.outer_scopes.get(name, self)
        condition = self.unknown_condition if frame is self else self.evaluator.get_global_store_condition()
        names = module.namespace if frame is None else frame.names
        if condition is not None:
            value = condition.with_candidates(value, names.get(name))
        if names is module.namespace:
            if module.is_loaded:
                self.evaluator.frame = self
                self.evaluator.record_write(module.get_state_key(name))
            elif not module.is_eagerly_evaluated:
                module.bind_global(name, module.guard_variable(name, value), self.line)
                return
        names[name] = value

    def delete_name(self, name: str) -> None:
        self.store_name(name := self.mangle_name(name), MISSING)
        for names in (self.names, self.module.namespace):
            if names.get(name) is MISSING:
                del names[name]

    def record_unknown(self, unknown: UnknownValue, line: int | None = None) -> UnknownValue:
        """Count an unknown outcome. Return `unknown`, located at `line` or the current line if it has no location."""
        self.evaluator.unknown_operation_count += 1
        if unknown.location is None and self.module.in_project:
            return unknown.with_location((self.module.path, line or self.line))
        return unknown

    def force_if_cheap(self, value: Value) -> Value:
        """Force `value` if it refers to a cheap or modeled import, or if this frame is eager."""
        if isinstance(value, ImportReference) and (
            value.origin in self.importer.modeled_prefixes or value.origin.partition(".")[0] in CHEAP_PACKAGES
        ):
            return self.evaluator.force_value(value)
        return self.evaluator.force_value(value) if self.is_eager and not self.evaluator.is_best_effort else value

    def defer_computation(self, compute: Callable[[], Value], *operands: Value) -> DeferredValue:
        self.evaluator.unknown_operation_count += 1
        deferred = DeferredValue(self.evaluator, compute, operands)
        deferred.location = self.location
        return deferred

    def apply_operation(self, operation: Callable[..., Value], *operands: Value) -> Value:
        values = [self.force_if_cheap(operand) if isinstance(operand, LazyValue) else operand for operand in operands]
        if any(isinstance(value, LazyValue) for value in values):
            invalidate_operator_effects(values, UnknownValue("an operation that is not evaluated"))
            return self.defer_computation(lambda: operation(self.evaluator, *values), *values)
        try:
            return operation(self.evaluator, *values)
        except UndecidableError as error:
            cause = error.unknown.with_sources(*values)
        invalidate_operator_effects(values, cause)
        return cause.raise_undecidable()

    def get_truth_value(self, value: Value) -> bool | UnknownValue:
        if value is True or value is False:
            return value
        try:
            return bool(self.evaluator.resolve_value(value))
        except UndecidableError as error:
            return self.record_unknown(error.unknown.to_derived_value())

    def set_unknown_condition(self, cause: UnknownValue) -> None:
        """Mark the following code as conditional on `cause`. In an indexed module, it is then best effort."""
        self.unknown_condition = self.evaluator.unknown_condition = cause
        self.evaluator.is_best_effort |= not self.module.is_eagerly_evaluated

    def run_conditionally(self, cause: UnknownValue, task: Callable[..., Value], *arguments: Value) -> Value:
        """Return `task(*arguments)`, for code that may not run because of `cause`, or `MISSING` if the code raises."""
        evaluator = self.evaluator
        saved_state = self.unknown_condition, evaluator.unknown_condition, evaluator.is_best_effort
        self.set_unknown_condition(cause)
        try:
            return task(*arguments)
        except ProgramError as error:
            if self.importer.policy.is_exit(error.exception):
                evaluator.mark_module_undecided(cause)
            return MISSING
        finally:
            self.unknown_condition, evaluator.unknown_condition, evaluator.is_best_effort = saved_state


class CallFrame(Frame):
    """Decides which calls are evaluated immediately, and invalidates what the other calls may mutate."""

    def load_attribute(self, value: Value, name: str) -> Value:
        """Evaluate `value.name`, deferred if that would load a module or force a deferred value."""
        value = self.force_if_cheap(value)
        if isinstance(value, ModuleModel):
            origin = f"{value.name}.{name}"
            if value.is_cheap or origin in self.importer.modeled_prefixes:
                return value.get_attribute(name)
            return self.force_if_cheap(ImportReference(self.evaluator, origin, lambda: value.get_attribute(name)))
        if not isinstance(value, DeferredValue):
            return get_attribute(self.evaluator, value, name)
        compute = functools.partial(get_attribute, self.evaluator, value, name)
        origin = value.origin and f"{value.origin}.{name}"
        is_reference = isinstance(value, ImportReference)
        deferred = ImportReference(self.evaluator, origin, compute) if is_reference else self.defer_computation(compute)
        deferred.origin, deferred.receiver, deferred.location = origin, value, self.location
        return self.force_if_cheap(deferred)

    def evaluate_call(self, node: ast.Call, purpose: CallPurpose = "value") -> Value:
        receiver = None
        if isinstance(node.func, ast.Attribute):
            receiver = self.evaluate_expression(node.func.value)
            if node.func.attr in MUTATING_METHODS:
                purpose, receiver = "effect", self._force_if_local(receiver)
            try:
                callee = self.load_attribute(receiver, self.mangle_name(node.func.attr))
            except UndecidableError as error:
                callee = self.record_unknown(error.unknown, node.lineno)
        else:
            callee = self.evaluate_expression(node.func)
        arguments, keywords, unpacking_cause = self._evaluate_arguments(node)
        self.line = node.lineno
        if unpacking_cause is not None:
            self._invalidate_escaped(callee, receiver, [*arguments, *keywords.values()], unpacking_cause, purpose)
            return self._call_with_unknown_arguments(callee, unpacking_cause)
        has_aliased_container = any(
            type(value) in CONTAINER_TYPES and not isinstance(child, ast.List | ast.Dict | ast.ListComp | ast.Starred)
            for child, value in zip(node.args, arguments, strict=False)
        )
        return self.call_or_defer(
            callee, arguments, keywords, purpose, receiver, has_aliased_container=has_aliased_container
        )

    def _force_if_local(self, value: Value) -> Value:
        """Force `value` if it is deferred but not derived from an import, so that it may be a project's container."""
        return self.evaluator.force_value(value) if isinstance(value, DeferredValue) and not value.origin else value

    def _evaluate_arguments(self, node: ast.Call) -> tuple[Arguments, Keywords, UnknownValue | None]:
        """Return the arguments, the keywords, and the cause if a `*` or `**` operand could not be unpacked."""
        arguments: Arguments = []
        keywords: Keywords = {}
        unpacking_cause = None
        children: list[ast.expr | ast.keyword] = [*node.args, *node.keywords]
        for child in children:
            value = self.evaluate_expression(child.value if isinstance(child, ast.Starred | ast.keyword) else child)
            try:
                if isinstance(child, ast.Starred):
                    arguments.extend(self.evaluator.iterate_value(value))
                elif not isinstance(child, ast.keyword):
                    arguments.append(value)
                elif child.arg is not None:
                    keywords[child.arg] = value
                elif isinstance(mapping := self.evaluator.resolve_value(value), dict):
                    keywords.update(mapping)
                else:
                    raise UndecidableError("a mapping that is not a dict")
            except UndecidableError as error:
                unpacking_cause = self.record_unknown(error.unknown, child.lineno)
        return arguments, keywords, unpacking_cause

    def _call_with_unknown_arguments(self, callee: Value, cause: UnknownValue, *arguments: Value) -> Value:
        """Call `callee` with the leading positional `arguments`, and unknown values for its other parameters."""
        function = _unwrap_callee(self.force_if_cheap(callee))
        if isinstance(function, FunctionModel) and function.frame.module.is_eagerly_evaluated:
            names = [parameter.arg for parameter in list_parameters(function.signature)]
            local_names = dict.fromkeys(names, cause.with_sources(function.defaults, arguments))
            positional = (*function.signature.posonlyargs, *function.signature.args)
            local_names.update(zip((parameter.arg for parameter in positional), arguments, strict=False))
            result = function.frame.invoke_function(function, local_names)
            return cause if function.is_async else result
        if isinstance(function, BuiltinModel) and function.option_names:
            return function.call([], dict.fromkeys(function.option_names, cause))
        return cause.with_candidates(callee)

    def run_callback(self, function: FunctionModel, cause: UnknownValue, *arguments: Value) -> None:
        """Invalidate what `function` mutates, because unevaluated code may call it with the leading `arguments`."""
        if self.module.is_eagerly_evaluated:
            cause = cause.with_type(None)
            with self.evaluator.limit_effort(is_best_effort=True):
                self.run_conditionally(cause, self._call_with_unknown_arguments, function, cause, *arguments)

    def call_or_defer(
        self,
        callee: Value,
        arguments: Arguments,
        keywords: Keywords,
        purpose: CallPurpose,
        receiver: Value = None,
        *,
        has_aliased_container: bool = False,
    ) -> Value:
        """Evaluate a call, or return a deferred or unknown result and invalidate what the call may mutate.

        `has_aliased_container` is true if an argument is a container that the caller can still reach after the call.
        """
        evaluator, callee = self.evaluator, self.force_if_cheap(callee)
        values, evaluator.frame = [*arguments, *keywords.values()], self
        if (
            isinstance(callee, DeferredValue)
            and (has_aliased_container or any(map(self._is_invalidated_on_escape, values)))
            and self._is_project_definition(callee)
        ):
            callee = evaluator.force_value(callee)
        if not self._should_call_now(callee, values, has_aliased_container):
            return self._defer_call(callee, arguments, keywords, purpose, receiver)
        try:
            result = call_value(evaluator, callee, arguments, keywords)
            if type(result) is IteratorModel and not result.sources:
                result.sources = (receiver, *values)
            if type(result) is UnknownValue:
                result = self.record_unknown(result.with_sources(*values))
            if isinstance(callee, NativeModel) and type(result) in (UnknownValue, InstanceModel):
                is_unknown = type(result) is UnknownValue
                if is_unknown or not callee.has_known_effects:
                    cause = result if is_unknown else UnknownValue(f"what {callee.description} does", self.location)
                    self._invalidate_escaped(callee, receiver, values, cause, purpose)
            return result
        except UndecidableError as error:
            cause = self.record_unknown(error.unknown)
        self._invalidate_escaped(callee, receiver, values, cause, purpose)
        if isinstance(callee, FunctionModel) and callee.is_opaque_wrapper:  # It may call the function that it wraps.
            self.run_conditionally(
                cause, self.call_or_defer, callee.attributes["__wrapped__"], arguments, keywords, purpose
            )
        for candidate in callee.candidates if isinstance(callee, UnknownValue) else ():
            if isinstance(candidate, Model) and not isinstance(candidate, ModuleModel | ClassModel):
                result = self.run_conditionally(cause, self.call_or_defer, candidate, arguments, keywords, "value")
                cause = cause.with_candidates(cause, result)
        result = cause.with_candidates(cause, *values) if purpose == "decorator" or len(values) == 1 else cause
        return result.with_sources(receiver, *values)

    def _is_project_definition(self, value: DeferredValue) -> bool:
        if not isinstance(value, ImportReference):
            return value.receiver is None and not value.origin
        package = self.evaluator.try_evaluate(self.importer.find_module, value.origin.partition(".")[0])
        return isinstance(package, ModuleModel) and package.in_project

    def _is_invalidated_on_escape(self, value: Value) -> bool:
        """Extend `Model.is_invalidated_on_escape` to the current module, and to its and the class's namespace."""
        if type(value) is dict:
            return value is self.module.namespace or (self.kind == "class" and value is self.names)
        return isinstance(value, Model) and (value.is_invalidated_on_escape or value is self.module)

    def _should_call_now(self, callee: Value, values: Arguments, has_aliased_container: bool) -> bool:
        if isinstance(callee, LazyValue):
            return False
        function, is_eager = _unwrap_callee(callee), self.is_eager and not self.evaluator.is_best_effort
        if isinstance(function, FunctionModel):
            module = function.frame.module
            if is_eager or module.is_eagerly_evaluated or (has_aliased_container and module.in_project):
                return True
            return any(map(self._is_invalidated_on_escape, values))
        if isinstance(callee, ClassModel):
            return is_eager or (callee.module.is_eagerly_evaluated and not callee.has_lazy_base())
        if isinstance(callee, NativeModel) and callee.is_deferrable and not self.is_eager:
            return not any(isinstance(self.force_if_cheap(value), LazyValue) for value in values)
        return True

    def _defer_call(
        self, callee: Value, arguments: Arguments, keywords: Keywords, purpose: CallPurpose, receiver: Value
    ) -> DeferredValue:
        evaluator, values = self.evaluator, [*arguments, *keywords.values()]
        origin = callee.origin if isinstance(callee, DeferredValue) else ""
        cause = self.record_unknown(UnknownValue(f"what {origin or 'a call'} does"))
        if not isinstance(callee, NativeModel):  # The call itself sees the containers as they are now.
            arguments = [_snapshot_containers(evaluator, value) for value in arguments]
            keywords = {name: _snapshot_containers(evaluator, value) for name, value in keywords.items()}
        self._invalidate_escaped(callee, receiver, values, cause, purpose)
        if origin and self.module.is_eagerly_evaluated and self.importer.policy.may_modify_caller(origin):
            evaluator.mark_module_undecided(cause)

        def compute_result() -> Value:
            evaluator.frame = self
            return call_value(evaluator, callee, arguments, keywords)

        deferred = self.defer_computation(compute_result, *values)
        deferred.is_call = True
        deferred.origin, deferred.receiver = origin or "a call", callee if receiver is None else receiver
        deferred.candidates = get_candidates(arguments[0]) if arguments else ()
        return deferred

    def _invalidate_escaped(
        self, callee: Value, receiver: Value, values: Arguments, cause: UnknownValue, purpose: CallPurpose
    ) -> None:
        """Invalidate what an unevaluated call may mutate, either itself or through the code among its arguments."""
        evaluator = self.evaluator
        if isinstance(callee, NativeModel) and callee.has_known_effects:
            if callee.name not in evaluator.native_models:
                evaluator.invalidate_side_effects(values, cause.with_sources(*values), depth=0)
            return
        code = [callee, receiver, *(values if purpose != "decorator" else ())]  # Or else every test would be run.
        if receiver is None and isinstance(callee, UnknownValue) and not callee.candidates:  # As in `HANDLERS[key]()`.
            code += (value for value in evaluator.list_possible_values(callee) if isinstance(value, FunctionModel))
        evaluator.invalidate_side_effects(code, cause.with_sources(*values))
        for value in values:
            is_data = type(value) in CONTAINER_TYPES or isinstance(value, tuple | IteratorModel)
            is_data |= isinstance(value, InstanceModel) and value.is_eagerly_defined and not value.is_frozen
            if purpose == "effect" or is_data or self._is_invalidated_on_escape(value):
                evaluator.invalidate_value(value.namespace if isinstance(value, ModuleModel) else value, cause)
        if purpose != "value" or self._is_invalidated_on_escape(receiver):
            target = getattr(callee, "receiver", None) if receiver is None else receiver
            self.evaluator.invalidate_value(target, cause, depth=0)


def _snapshot_containers(evaluator: Evaluator, value: Value, depth: int = 2) -> Value:
    """Return a copy of `value` that stays valid when `value` is invalidated, unless it is already invalid."""
    if type(value) in CONTAINER_TYPES or isinstance(value, IteratorModel):
        try:
            evaluator.validate_read(value)
        except UndecidableError:
            return value
    if isinstance(value, IteratorModel):
        return value.create_alias()
    if depth and type(value) is dict:
        return {key: _snapshot_containers(evaluator, element, depth - 1) for key, element in value.items()}
    if depth and type(value) in (list, tuple):
        return type(value)([_snapshot_containers(evaluator, element, depth - 1) for element in value])
    return value.copy() if type(value) in CONTAINER_TYPES else value


def _unwrap_callee(callee: Value) -> Value:
    while isinstance(callee, PartialModel | DescriptorModel):
        callee = callee.function
    cls = callee.instance_class if isinstance(callee, InstanceModel) else None
    return cls.find_member("__call__") if isinstance(cls, ClassModel) and not cls.has_lazy_base() else callee
