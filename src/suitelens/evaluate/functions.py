"""Models of the functions that the program defines, and of the partials, methods and descriptors that wrap them."""

import ast
import builtins
import functools
import types
from typing import Literal, Protocol, override

from suitelens.evaluate import natives
from suitelens.evaluate.evaluator import Evaluator, ProgramError
from suitelens.evaluate.modules import SourceModule
from suitelens.evaluate.natives import Arguments, BuiltinModel, Keywords, NativeModel, call_value, get_attribute
from suitelens.evaluate.parsing import CallableNode
from suitelens.evaluate.values import IdentityModel, UndecidableError, UnknownValue, Value
from suitelens.source.syntax import get_first_line

type ScopeKind = Literal["module", "class", "function"]

INTROSPECTION_ATTRIBUTES = frozenset(
    "__annotate__ __annotations__ __builtins__ __call__ __class__ __closure__ __code__ __defaults__ __get__ "
    "__globals__ __kwdefaults__ __type_params__".split()
)
"""The attributes that every function has, but that are not modeled."""
METADATA_ATTRIBUTES = ("__module__", "__name__", "__qualname__", "__doc__")
"""The attributes that `functools.wraps` copies."""


class EnclosingScope(Protocol):
    """The scope in which a function was defined. The interpreter implements it."""

    module: SourceModule
    evaluator: Evaluator
    kind: ScopeKind
    qualname_prefix: str

    def invoke_function(self, function: FunctionModel, local_names: dict[str, Value]) -> Value: ...

    def run_callback(self, function: FunctionModel, cause: UnknownValue, *arguments: Value) -> None: ...


class FunctionModel(IdentityModel):
    """The function that `node` defines in `frame`. `defaults` has the default values, by parameter name."""

    native_type = types.FunctionType

    def __init__(self, node: CallableNode, frame: EnclosingScope, defaults: dict[str, Value]) -> None:
        self.node = node
        self.signature = node.args
        """The parameters, with private names mangled."""
        self.frame = frame
        self.defaults = defaults
        self.is_mutable = frame.module.is_eagerly_evaluated
        self.is_async = isinstance(node, ast.AsyncFunctionDef)
        self.name = "<lambda>" if isinstance(node, ast.Lambda) else node.name
        self.description = f"the function {self.name}"
        self.decorators: list[Value] = []
        self.attributes: dict[str, Value] = {}
        self.metadata_overrides: dict[str, Value] = {}
        self.memoized_results: dict[tuple[object, ...], tuple[Value, object]] | None = None
        """Under `functools.cache`: each result, with the arguments whose identities are in its key."""
        self.is_opaque_wrapper = False
        """Whether it models a library's wrapper around the function in `node`. Calling one is undecidable."""
        self.injected_parameters: frozenset[str] = frozenset()
        """The parameters that an opaque wrapper supplies and removes from its signature."""

    @property
    def first_line(self) -> int:
        return get_first_line(self.node)

    @property
    def is_generator(self) -> bool:
        return self.frame.module.syntax.is_generator(self.node)

    def create_opaque_wrapper(self, **attributes: Value) -> FunctionModel:
        """Return a wrapper with the metadata that `functools.wraps` copies, and with extra `attributes`."""
        wrapper = FunctionModel(self.node, self.frame, self.defaults)
        wrapper.attributes = {**self.attributes, "__wrapped__": self, **attributes}
        wrapper.signature, wrapper.metadata_overrides = self.signature, dict(self.metadata_overrides)
        wrapper.is_async, wrapper.is_opaque_wrapper, wrapper.mutation_state = self.is_async, True, self.mutation_state
        return wrapper

    @override
    def get_attribute(self, name: str) -> Value:
        if name in METADATA_ATTRIBUTES:
            return self.metadata_overrides[name] if name in self.metadata_overrides else self._get_metadata(name)
        self.frame.evaluator.validate_read(self)
        if name in self.attributes:
            return self.attributes[name]
        if name == "__dict__":
            return self.attributes
        raise _create_lookup_error(self.name, name)

    def _get_metadata(self, name: str) -> Value:
        if name == "__doc__":
            return None if isinstance(self.node, ast.Lambda) else self.frame.module.get_docstring(self.node)
        qualified_name = self.frame.qualname_prefix + self.name
        return {"__name__": self.name, "__qualname__": qualified_name, "__module__": self.frame.module.name}[name]

    @override
    def set_attribute(self, name: str, value: Value) -> None:
        if name in INTROSPECTION_ATTRIBUTES:
            if name not in ("__annotate__", "__annotations__"):
                super().set_attribute(name, value)
        elif self.frame.evaluator.begin_mutation(self):
            (self.metadata_overrides if name in METADATA_ATTRIBUTES else self.attributes)[name] = value

    @override
    def call(self, arguments: Arguments, keywords: Keywords) -> Value:
        if self.is_opaque_wrapper or self.is_async:
            raise UndecidableError(f"the result of {self.name}()")
        local_names, results = self._bind_arguments(arguments, dict(keywords)), self.memoized_results
        if results is None or self.frame.module.is_loaded:  # A later file must trace the call for itself.
            return self.frame.invoke_function(self, local_names)
        key = tuple(value if type(value) in (str, int) else (id(value),) for value in local_names.values())
        if key not in results:
            results[key] = self.frame.invoke_function(self, dict(local_names)), local_names
        return results[key][0]

    @override
    def invalidate_side_effects(self, cause: UnknownValue) -> None:
        self.frame.run_callback(self, cause)

    def _bind_arguments(self, arguments: Arguments, keywords: Keywords) -> dict[str, Value]:
        signature = self.signature
        positional_names = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
        local_names = dict(zip(positional_names, arguments, strict=False))
        extra_arguments = arguments[len(positional_names) :]
        for parameter in (*signature.args, *signature.kwonlyargs):
            if parameter.arg in keywords and parameter.arg not in local_names:
                local_names[parameter.arg] = keywords.pop(parameter.arg)
        local_names = {**self.defaults, **local_names}
        is_incomplete = len(local_names) < len(positional_names) + len(signature.kwonlyargs)
        if is_incomplete or (extra_arguments and not signature.vararg) or (keywords and not signature.kwarg):
            raise ProgramError(TypeError(f"the arguments do not match the signature of {self.name}()"))
        if signature.vararg:
            local_names[signature.vararg.arg] = tuple(extra_arguments)
        if signature.kwarg:
            local_names[signature.kwarg.arg] = keywords
        return local_names

    def __get__(self, instance: Value, owner: type | None = None) -> Value:
        """Bind the function as a method of a native class: an enumeration or a named tuple."""
        return self if instance is None else MethodModel(self.frame.evaluator, self, instance)


class PartialModel(IdentityModel):
    description = "a partial function"
    native_type: type = functools.partial

    def __init__(self, evaluator: Evaluator, function: Value, arguments: Arguments, keywords: Keywords) -> None:
        self.evaluator = evaluator
        self.function = function
        self.arguments = arguments
        self.keywords = keywords
        self.attributes: dict[str, Value] = {}

    @override
    def get_attribute(self, name: str) -> Value:
        self.evaluator.validate_read(self)
        members = {"func": self.function, "args": tuple(self.arguments), "keywords": self.keywords, **self.attributes}
        if name not in members:
            raise _create_lookup_error("partial", name)
        return members[name]

    @override
    def set_attribute(self, name: str, value: Value) -> None:
        if self.evaluator.begin_mutation(self):
            self.attributes[name] = value

    @override
    def call(self, arguments: Arguments, keywords: Keywords) -> Value:
        return call_value(self.evaluator, self.function, [*self.arguments, *arguments], self.keywords | keywords)

    @override
    def invalidate_side_effects(self, cause: UnknownValue) -> None:
        function, cause = self.function, cause.with_sources(self.keywords)
        if isinstance(function, FunctionModel) and function.frame.module.is_eagerly_evaluated:
            function.frame.run_callback(function, cause, *self.arguments)
        else:
            self.evaluator.invalidate_side_effects([function, *self.arguments, self.keywords], cause)


class MethodModel(PartialModel):
    native_type = types.MethodType

    def __init__(self, evaluator: Evaluator, function: Value, receiver: Value) -> None:
        super().__init__(evaluator, function, [receiver], {})

    @override
    def get_attribute(self, name: str) -> Value:
        members = {"__func__": self.function, "__self__": self.arguments[0]}
        return members[name] if name in members else get_attribute(self.evaluator, self.function, name)


class DescriptorModel(IdentityModel):
    """A descriptor around `function`, whose `kind` is "staticmethod", "classmethod" or "property"."""

    def __init__(self, evaluator: Evaluator, kind: str, function: Value) -> None:
        self.evaluator = evaluator
        self.kind = kind
        self.native_type = getattr(builtins, kind)
        self.function = function
        self.description = f"a {kind}"
        self.mutators: list[Value] = []
        """The setter and the deleter of a property. They are evaluated only for their side effects."""

    @override
    def get_attribute(self, name: str) -> Value:
        if name in ("__func__", "__wrapped__", "fget"):
            return self.function
        if name in ("setter", "deleter"):
            return BuiltinModel(name, self._add_mutator)
        if self.kind != "property" and name in METADATA_ATTRIBUTES:
            return get_attribute(self.evaluator, self.function, name)
        raise _create_lookup_error(self.kind, name)

    @override
    def call(self, arguments: Arguments, keywords: Keywords) -> Value:
        if self.kind != "staticmethod":
            return super().call(arguments, keywords)
        return call_value(self.evaluator, self.function, arguments, keywords)

    def _add_mutator(self, function: Value) -> DescriptorModel:
        self.mutators.append(function)
        return self

    def bind_to(self, instance: Value, owner: Value) -> Value:
        """Evaluate `__get__`. `instance` is None for an access through the class `owner`."""
        if self.kind == "staticmethod":
            return self.function
        if self.kind == "classmethod":
            return MethodModel(self.evaluator, self.function, owner)
        return self if instance is None else call_value(self.evaluator, self.function, [instance], {})

    def __get__(self, instance: Value, owner: type | None = None) -> Value:
        return self.bind_to(instance, NativeModel(self.evaluator, owner))


def _create_lookup_error(object_name: str, name: str) -> BaseException:
    if name in INTROSPECTION_ATTRIBUTES:
        return UndecidableError(f"{object_name}.{name}")
    return natives.create_attribute_error(name)


def list_parameters(signature: ast.arguments) -> list[ast.arg]:
    variadic_parameters = filter(None, (signature.vararg, signature.kwarg))
    return [*signature.posonlyargs, *signature.args, *signature.kwonlyargs, *variadic_parameters]
