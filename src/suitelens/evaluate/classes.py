"""Models of the classes that the program defines, and of their instances."""

import abc
import ast
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import NoReturn, Protocol, override

from suitelens.evaluate import natives
from suitelens.evaluate.evaluator import CONTAINER_TYPES, Evaluator
from suitelens.evaluate.functions import DescriptorModel, FunctionModel, MethodModel
from suitelens.evaluate.modules import SourceModule
from suitelens.evaluate.natives import Arguments, BuiltinModel, Keywords, NativeModel, wrap_native_copy
from suitelens.evaluate.values import (
    MISSING,
    IdentityModel,
    StatefulModel,
    UndecidableError,
    UnknownValue,
    Value,
    get_candidates,
)

PLAIN_METACLASSES = (type, abc.ABCMeta, type(Protocol))
INITIALIZER_NAMES = frozenset({"__new__", "__init__", "__post_init__"})
CLASS_HOOK_NAMES = frozenset({"__init_subclass__", "__set_name__"})
BINARY_OPERATOR_NAMES = "add and divmod floordiv lshift matmul mod mul or pow rshift sub truediv xor".split()
UNMODELED_OPERATOR_NAMES = (
    *"abs complex contains delitem float fspath ge getitem gt index invert le len lt neg next pos".split(),
    *("round", "setitem", *BINARY_OPERATOR_NAMES, *(f"r{name}" for name in BINARY_OPERATOR_NAMES)),
)


class ClassModel(IdentityModel):
    """A class. `node` is None if it was not created by a `class` statement. `bases` may be lazy."""

    def __init__(self, module: SourceModule, node: ast.ClassDef | None, name: str, bases: list[Value]) -> None:
        self.module = module
        self.evaluator = module.evaluator
        self.is_mutable = module.is_eagerly_evaluated
        self.node = node
        self.name = self.qualified_name = name
        self.description = f"the class {name}"
        self.bases = bases
        self.metaclass: Value = None
        self.decorators: list[Value] = []
        self.namespace: dict[str, Value] = {}
        self.dataclass_fields: dict[str, Value] | None = None
        """For a dataclass: the default of each field that it declares."""
        self.is_frozen = False
        self._mro: list[ClassModel | type] | None = None

    @cached_property
    def placeholder(self) -> type:
        """An empty native class of the same name, for native code that only formats or compares it."""
        return type(self.name, (), {"__module__": self.module.name, "__qualname__": self.qualified_name})

    def get_mro(self) -> list[ClassModel | type]:
        """Return the method resolution order, in which native classes are unwrapped."""
        bases = [self._resolve_base(base) for base in self.bases]  # Not cached: resolving traces the dependencies.
        base_mros = [_get_mro(base) for base in bases]
        if self._mro is None:
            self._mro = [self, *_linearize_c3([*base_mros, list(bases), [object]])]
        self.evaluator.consume_steps(len(bases))
        return self._mro

    def has_lazy_base(self) -> bool:
        """Return whether computing the MRO would require evaluating other modules."""
        classes = (self, *self.get_resolved_ancestors())
        return any(not isinstance(base, NativeModel | ClassModel) for cls in classes for base in cls.bases)

    def get_resolved_ancestors(self) -> list[ClassModel]:
        """Return the ancestors that are known without further evaluation, in breadth-first order."""
        visited_ids = {id(self)}
        for cls in (queue := [self]):
            new_bases = [base for base in cls.bases if isinstance(base, ClassModel) and id(base) not in visited_ids]
            visited_ids.update(map(id, new_bases))
            queue += new_bases
        return queue[1:]

    def mangle_name(self, name: str) -> str:
        if not name.startswith("__") or name.endswith("__") or self.node is None:
            return name
        class_name = self.node.name.lstrip("_")
        return f"_{class_name}{name}" if class_name else name

    def get_annotated_names(self, type_name: str = "") -> list[str]:
        """Return the names that the class body annotates with a mention of `type_name`, except class variables."""
        body = self.module.syntax.parse_body(self.node) if self.node else ()
        annotations = {node: ast.dump(node.annotation) for node in body if type(node) is ast.AnnAssign}
        nodes = [node for node, text in annotations.items() if type_name in text and "ClassVar" not in text]
        return [self.mangle_name(node.target.id) for node in nodes if isinstance(node.target, ast.Name)]

    def get_members(self) -> dict[str, Value]:
        classes = (cls for cls in reversed(self.get_mro()) if isinstance(cls, ClassModel))
        return {name: value for cls in classes for name, value in cls.namespace.items()}

    def _resolve_base(self, value: Value) -> ClassModel | type:
        base = self.evaluator.resolve_value(value)
        if isinstance(base, NativeModel):
            native_class = getattr(base.native_value, "__origin__", base.native_value)
            if isinstance(native_class, type):
                return native_class
        if not isinstance(base, ClassModel):
            raise UndecidableError(f"a base of {self.description}")
        return base

    def iter_metaclasses(self) -> Iterator[Value]:
        """Yield the metaclass of each class in the MRO that is native or that declares one."""
        for cls in self.get_mro():
            if not isinstance(cls, ClassModel):
                yield type(cls)
            elif cls.metaclass is not None:
                metaclass = self.evaluator.resolve_value(cls.metaclass)
                yield metaclass.native_value if isinstance(metaclass, NativeModel) else metaclass

    def require_plain_class(self) -> None:
        """Raise `UndecidableError` unless the body and the bases fully determine the attributes of the class."""
        for metaclass in self.iter_metaclasses():
            if not any(metaclass is plain_metaclass for plain_metaclass in PLAIN_METACLASSES):
                raise UndecidableError(f"the metaclass of {self.name}")
        for cls in self.get_mro():
            if isinstance(cls, ClassModel):
                self.evaluator.validate_read(cls)
                self.evaluator.validate_read(cls.namespace)
                if cls is not self and "__init_subclass__" in cls.namespace and not cls.module.is_eagerly_evaluated:
                    raise UndecidableError(f"{cls.name}.__init_subclass__")

    def find_member(self, name: str, after: Value = None) -> Value:
        """Return the unbound attribute `name`, or `MISSING`. With `after`, start after that class in the MRO."""
        mro = self.get_mro()
        start_index = 0 if after is None else 1 + next(index for index, cls in enumerate(mro) if cls is after)
        for cls in mro[start_index:]:
            if isinstance(cls, ClassModel):
                if name in cls.namespace:
                    member = cls.namespace[name]
                    return cls.module.guard_variable(name, member) if type(member) in CONTAINER_TYPES else member
            elif name in vars(cls):
                return NativeModel(self.evaluator, vars(cls)[name])
        return MISSING

    def defines_member(self, name: str) -> bool:
        member = self.find_member(name)
        is_from_object = isinstance(member, NativeModel) and member.native_value is vars(object).get(name)
        return member is not MISSING and not is_from_object

    def has_native_state(self) -> bool:
        """Return whether a native base, such as `dict` or `str`, stores part of an instance's state."""
        return any(isinstance(cls, type) and cls is not object and "__new__" in vars(cls) for cls in self.get_mro())

    def run_methods(self, is_selected: Callable[[str], bool], instance: Value, cause: UnknownValue) -> None:
        """Invalidate what the methods whose names are selected mutate, if unevaluated code calls them on `instance`."""
        classes = (cls for cls in (self, *self.get_resolved_ancestors()) if cls.module.is_eagerly_evaluated)
        for member in [member for cls in classes for name, member in cls.namespace.items() if is_selected(name)]:
            functions, arguments = [member], [instance]
            if isinstance(member, DescriptorModel):
                functions = [member.function, *member.mutators]
                arguments = {"property": [instance], "classmethod": [self], "staticmethod": []}[member.kind]
            for function in (candidate for value in functions for candidate in get_candidates(value)):
                if isinstance(function, FunctionModel):
                    function.frame.run_callback(function, cause, *arguments)

    @override
    def invalidate_side_effects(self, cause: UnknownValue) -> None:
        self.run_methods(lambda name: name not in CLASS_HOOK_NAMES, cause, cause)

    def derives_from(self, base: Value) -> bool:
        return any(cls is base for cls in self.get_mro())

    @override
    def get_attribute(self, name: str) -> Value:
        match name:
            case "__name__" | "__qualname__":
                return self.name if name == "__name__" else self.qualified_name
            case "__module__" | "__doc__":
                return self.namespace.get(name)
            case "__subclasses__":
                return BuiltinModel(name, lambda: UnknownValue(f"the subclasses of {self.name}"))
        self.require_plain_class()
        if name == "__dict__":
            return self.namespace
        if name == "__mro__":
            return tuple(wrap_native_copy(self.evaluator, cls) for cls in self.get_mro())
        if name == "__bases__":
            return tuple(self.bases) or (NativeModel(self.evaluator, object),)
        member = self.find_member(name)
        if member is MISSING:
            raise (
                UndecidableError(f"{self.name}.{name}")
                if hasattr(abc.ABC, name)
                else natives.create_attribute_error(name)
            )
        return bind_member(self.evaluator, member, None, self)

    @override
    def set_attribute(self, name: str, value: Value) -> None:
        if not self.evaluator.begin_mutation(self):
            self.namespace.setdefault(name, value)  # The class is now invalid; keep the value for best-effort results.
        elif name == "__name__":
            self.name = self.evaluator.resolve_value(value)
        elif name == "__qualname__":
            self.qualified_name = self.evaluator.resolve_value(value)
        elif name in ("__bases__", "__class__"):
            super().set_attribute(name, value)
        else:
            self.namespace[name] = value

    @override
    def call(self, arguments: Arguments, keywords: Keywords) -> Value:
        evaluator = self.evaluator
        for metaclass in self.iter_metaclasses():
            if isinstance(metaclass, ClassModel) and isinstance(metaclass.find_member("__call__"), FunctionModel):
                cause = UnknownValue(f"the metaclass of {self.name}")
                metaclass.run_methods("__call__".__eq__, self, cause)
                cause.raise_undecidable()
        if self.derives_from(type):
            raise UndecidableError(f"a class that {self.name} creates")
        allocator = self.find_member("__new__")
        if isinstance(allocator, NativeModel):
            instance = InstanceModel(evaluator, self)
        else:
            instance = evaluator.resolve_value(natives.call_value(evaluator, allocator, [self, *arguments], keywords))
            if not isinstance(instance, InstanceModel):
                return instance
            if instance.instance_class is not self:
                return UnknownValue(f"{self.name}.__new__")
        instance.pending_init_arguments = arguments, keywords
        has_post_init = self.dataclass_fields is not None and self.defines_member("__post_init__")
        initializer = self.find_member("__post_init__" if has_post_init else "__init__")
        if isinstance(initializer, FunctionModel) and initializer.frame.module.is_eagerly_evaluated:
            instance.ensure_initialized()
        self.run_methods("__del__".__eq__, instance, UnknownValue(f"when {instance.description} is finalized"))
        return instance

    def __getitem__(self, _parameters: Value) -> Value:
        if isinstance(self.find_member("__class_getitem__"), NativeModel):
            return self  # A generic alias has the name of its class, and behaves like it as a base and when called.
        cause = UnknownValue(f"{self.name}.__class_getitem__")
        self.run_methods("__class_getitem__".__eq__, self, cause)
        return cause.raise_undecidable()

    def __repr__(self) -> str:
        self.require_plain_class()
        return f"<class '{self.namespace['__module__']}.{self.qualified_name}'>"


def _get_mro(cls: ClassModel | type) -> list[ClassModel | type]:
    return cls.get_mro() if isinstance(cls, ClassModel) else list(cls.__mro__)


def _linearize_c3(mros: list[list[ClassModel | type]]) -> Iterator[ClassModel | type]:
    while mros := [mro for mro in mros if mro]:
        tail_ids = {id(cls) for mro in mros for cls in mro[1:]}
        head = next((mro[0] for mro in mros if id(mro[0]) not in tail_ids and mro[0] is not object), object)
        if head is object and any(mro[0] is not object for mro in mros):
            raise UndecidableError("bases without a consistent method resolution order")
        yield head
        mros = [mro[1:] if mro[0] is head else mro for mro in mros]


def get_class_namespace(cls: ClassModel | type) -> Mapping[str, Value]:
    return cls.namespace if isinstance(cls, ClassModel) else vars(cls)


class InstanceModel(StatefulModel):
    """An instance. Its `__init__` is evaluated only when its state is needed, since its type is often enough."""

    def __init__(self, evaluator: Evaluator, instance_class: ClassModel | type, *, needs_init: bool = True) -> None:
        self.evaluator = evaluator
        self.instance_class = instance_class
        class_name = instance_class.name if isinstance(instance_class, ClassModel) else instance_class.__name__
        self.description = f"an instance of {class_name}"
        self.is_frozen = isinstance(instance_class, ClassModel) and instance_class.is_frozen
        self.is_eagerly_defined = isinstance(instance_class, ClassModel) and instance_class.module.is_eagerly_evaluated
        self.pending_init_arguments: tuple[Arguments, Keywords] | None = ([], {}) if needs_init else None
        """The arguments of an `__init__` call that has not been evaluated yet."""
        self._state: dict[str, Value] = {}
        self._created_at = evaluator.mutation_count
        self._is_running_methods = False

    def get_mro(self) -> list[ClassModel | type]:
        return _get_mro(self.instance_class)

    def ensure_initialized(self) -> None:
        if self.pending_init_arguments is not None:
            (arguments, keywords), self.pending_init_arguments = self.pending_init_arguments, None
            result = self.evaluator.try_evaluate(self._call_initializer, arguments, keywords)
            if isinstance(result, UnknownValue):
                self.evaluator.invalidate_value(self, result)
                self.run_methods(INITIALIZER_NAMES.__contains__, result.with_sources(arguments, keywords))

    def run_methods(self, is_selected: Callable[[str], bool], cause: UnknownValue) -> None:
        if isinstance(self.instance_class, ClassModel) and not self._is_running_methods:
            self._is_running_methods = True
            try:
                self.instance_class.run_methods(is_selected, self, cause)
            finally:
                self._is_running_methods = False

    @override
    def invalidate_side_effects(self, cause: UnknownValue) -> None:
        self.run_methods(lambda name: name not in INITIALIZER_NAMES | CLASS_HOOK_NAMES, cause)

    @override
    def raise_undecidable(self, *operands: Value) -> NoReturn:
        """Reject an operation with `operands`, after invalidating what the special methods may mutate."""
        cause = UnknownValue(f"the value of {self.description}")
        invalidate_operator_effects([self], cause.with_sources(operands))
        cause.raise_undecidable()

    def _call_initializer(self, arguments: Arguments, keywords: Keywords) -> None:
        cls, evaluator = self.instance_class, self.evaluator
        has_stale_argument = any(evaluator.is_mutated_since(value, self._created_at) for value in arguments)
        if not isinstance(cls, ClassModel) or has_stale_argument:
            self.raise_undecidable()
        cls.require_plain_class()
        if cls.defines_member("__setattr__") or cls.defines_member("__getattribute__") or cls.has_native_state():
            self.raise_undecidable()
        if cls.defines_member("__init__"):
            natives.call_value(evaluator, cls.find_member("__init__"), [self, *arguments], keywords)

    @property
    def state(self) -> dict[str, Value]:
        self.ensure_initialized()
        self.evaluator.validate_read(self)
        self.evaluator.validate_read(self._state)
        return self._state

    @override
    def get_attribute(self, name: str) -> Value:
        cls = self.instance_class
        if name == "__class__":
            return wrap_native_copy(self.evaluator, cls)
        if not isinstance(cls, ClassModel):
            if name in ("__name__", "__test__") and not {name, "__getattr__"} & set(dir(cls)):
                raise natives.create_attribute_error(name)
            return super().get_attribute(name)
        member = cls.find_member(name)
        if isinstance(member, FunctionModel | DescriptorModel) and name not in self._state:
            return bind_member(self.evaluator, member, self, cls)
        if name == "__dict__":
            return self.state
        if (name != "__name__" or self._may_have_name()) and name in self.state:
            return self.state[name]
        if member is not MISSING:
            return bind_member(self.evaluator, member, self, cls)
        if cls.defines_member("__getattr__"):
            return self._call_special_method("__getattr__", name)
        raise natives.create_attribute_error(name)

    def _may_have_name(self) -> bool:
        """Return whether the instance may have its own `__name__`, without evaluating `__init__`."""
        modules = {cls.module for cls in self.get_mro() if isinstance(cls, ClassModel)}
        return "__name__" in self._state or any(module.may_name_instances for module in modules)

    @override
    def set_attribute(self, name: str, value: Value) -> None:
        self.ensure_initialized()
        cls = self.instance_class
        member = cls.find_member(name) if isinstance(cls, ClassModel) else MISSING
        is_intercepted = isinstance(member, DescriptorModel | InstanceModel) or self.defines_member("__setattr__")
        if is_intercepted or not isinstance(cls, ClassModel):
            cause = UnknownValue(f"a change to {self.description}").with_sources([value])
            self.run_methods((name, "__setattr__").__contains__, cause)
            self.evaluator.invalidate_side_effects([member] if isinstance(member, InstanceModel) else [], cause)
            cause.raise_undecidable()
        self.evaluator.record_mutation(self)
        self._state[name] = self.evaluator.apply_condition(value, self._state.get(name))

    @override
    def call(self, arguments: Arguments, keywords: Keywords) -> Value:
        if not isinstance(self.instance_class, ClassModel):
            return super().call(arguments, keywords)
        return natives.call_value(
            self.evaluator, self.instance_class.find_member("__call__"), [self, *arguments], keywords
        )

    def defines_member(self, name: str) -> bool:
        if isinstance(self.instance_class, ClassModel):
            return self.instance_class.defines_member(name)
        return getattr(self.instance_class, name, MISSING) is not getattr(object, name, MISSING)

    def _call_special_method(self, name: str, *arguments: Value) -> Value:
        cls = self.instance_class
        method = self.evaluator.resolve_value(cls.find_member(name)) if isinstance(cls, ClassModel) else None
        if not isinstance(method, FunctionModel | BuiltinModel):
            self.raise_undecidable()
        return self.evaluator.resolve_value(method.call([self, *arguments], {}))

    def __bool__(self) -> bool:
        name = next(filter(self.defines_member, ("__bool__", "__len__")), None)
        return name is None or bool(self._call_special_method(name))

    def __eq__(self, other: object) -> bool:
        if self.defines_member("__eq__"):
            self.raise_undecidable()
        return True if self is other else NotImplemented

    def __hash__(self) -> int:
        if self.defines_member("__eq__") or self.defines_member("__hash__"):
            self.raise_undecidable()
        return id(self)

    def __repr__(self) -> str:
        return self._call_special_method("__repr__")  # type: ignore[no-any-return]

    def __str__(self) -> str:
        return self._call_special_method("__str__") if self.defines_member("__str__") else repr(self)

    def __format__(self, format_spec: str) -> str:
        return self.raise_undecidable() if self.defines_member("__format__") else super().__format__(format_spec)


for operator_name in UNMODELED_OPERATOR_NAMES:  # Otherwise native code would fail without running the special methods.
    setattr(InstanceModel, f"__{operator_name}__", InstanceModel.raise_undecidable)


def invalidate_operator_effects(operands: Iterable[Value], cause: UnknownValue) -> None:
    """Invalidate what the special methods of `operands` may mutate, for an operation that is not evaluated."""
    for operand in operands:
        if type(operand) is InstanceModel:
            operand.run_methods(_is_operator_name, cause)


def _is_operator_name(name: str) -> bool:
    return name.startswith("__") and name.endswith("__") and name not in INITIALIZER_NAMES | CLASS_HOOK_NAMES


class SuperModel(IdentityModel):
    description = "super()"

    def __init__(self, evaluator: Evaluator, start_class: ClassModel, receiver: Value) -> None:
        self._evaluator = evaluator
        self._start_class = start_class
        self._receiver = receiver

    @override
    def get_attribute(self, name: str) -> Value:
        instance = self._receiver if isinstance(self._receiver, InstanceModel) else None
        cls = self._receiver if instance is None else instance.instance_class
        if not isinstance(cls, ClassModel) or not cls.derives_from(self._start_class):
            self.raise_undecidable()
        member = cls.find_member(name, after=self._start_class)
        if isinstance(member, NativeModel) and (member.native_value is object.__init__ or name == "__init_subclass__"):
            return BuiltinModel(name, natives.ignore_call)
        if name == "__new__":
            return member
        if name == "__init_subclass__":
            return MethodModel(self._evaluator, getattr(member, "function", member), cls)
        return bind_member(self._evaluator, member, instance, cls)


def bind_member(evaluator: Evaluator, member: Value, instance: InstanceModel | None, owner: ClassModel) -> Value:
    """Apply the descriptor protocol to `member`, an attribute of the class `owner`."""
    member = evaluator.force_value(member)
    if isinstance(member, DescriptorModel):
        return member.bind_to(instance, owner)
    if isinstance(member, FunctionModel) and instance is not None:
        return MethodModel(evaluator, member, instance)
    if isinstance(member, InstanceModel) and member.defines_member("__get__"):
        member.raise_undecidable()
    if isinstance(member, NativeModel) and not isinstance(member.native_value, type):
        if callable(member.native_value) or hasattr(member.native_value, "__get__"):
            return member if instance is None else UnknownValue(f"the method {member.description}")
        return wrap_native_copy(evaluator, member.native_value)
    return member


def is_abstract(cls: ClassModel) -> bool:
    if all(metaclass is type for metaclass in cls.iter_metaclasses()):
        return False
    names = {name for base in cls.get_mro() for name in get_class_namespace(base)}
    return any(_is_abstract_member(cls.evaluator, cls.find_member(name)) for name in names)


def _is_abstract_member(evaluator: Evaluator, member: Value) -> bool:
    if isinstance(member, DescriptorModel):
        member = member.function
    if isinstance(member, NativeModel):
        return bool(getattr(member.native_value, "__isabstractmethod__", False))
    candidates = [member] if isinstance(member, FunctionModel) else getattr(member, "candidates", ())
    functions = (candidate for candidate in candidates if isinstance(candidate, FunctionModel))
    return any(natives.find_attribute(evaluator, function, "__isabstractmethod__") is True for function in functions)
