"""Models of the standard library functions that inspect, modify or create objects, classes and scopes."""

import ast
import collections
import enum
import functools
import types
from collections.abc import Callable
from typing import override

from suitelens.errors import SourceError
from suitelens.evaluate import natives, operators
from suitelens.evaluate.classes import (
    ClassModel,
    InstanceModel,
    SuperModel,
    get_class_namespace,
    invalidate_operator_effects,
)
from suitelens.evaluate.evaluator import CONTAINER_TYPES, SET_ORDER_REASON, Evaluator
from suitelens.evaluate.expressions import ExpressionFrame, get_calling_frame
from suitelens.evaluate.functions import METADATA_ATTRIBUTES, DescriptorModel, FunctionModel, PartialModel
from suitelens.evaluate.natives import BuiltinModel, NativeModel, ObjectModel, find_attribute, get_attribute, run_native
from suitelens.evaluate.operators import is_callable
from suitelens.evaluate.statements import SuppressModel
from suitelens.evaluate.values import MISSING, LazyValue, Model, UndecidableError, UnknownValue, Value
from suitelens.source.file import parse_source

STACK_INSPECTION_FUNCTIONS = ("sys._getframe", "inspect.currentframe", "inspect.stack")
IGNORED_FUNCTIONS = "_warnings.warn _py_warnings.filterwarnings _py_warnings.simplefilter atexit.register"
IDENTITY_DECORATORS = (
    "typing.final typing.override typing.no_type_check typing.runtime_checkable typing.overload enum.unique "
    "functools.total_ordering"
)
IMPURE_PLAIN_DATA_FUNCTIONS = frozenset(
    "datetime.datetime.now datetime.datetime.utcnow datetime.datetime.fromtimestamp datetime.datetime.astimezone "
    "datetime.date.today uuid.uuid1 uuid.uuid4".split()
)
VALUE_LIKE_TYPES = (str, bytes, int, float, complex, type, enum.Enum)
"""An instance of one of these cannot be modeled by its type alone."""
SUPPORTED_FIELD_OPTIONS = frozenset({"default", "default_factory", "compare", "metadata"})


class DataclassFieldModel(ObjectModel):
    """The result of `dataclasses.field`. Its attributes are the keyword arguments of that call."""


class StackFrameModel(Model):
    """A stack frame, or any object reached from one. A write through it makes the entry module's names unknown."""

    description = "the calling code"
    is_mutable = False

    def __init__(self, frame: ExpressionFrame) -> None:
        self._frame = frame

    @override
    def get_attribute(self, name: str) -> Value:
        if name in ("update", "setdefault", "pop"):
            self._record_write()
        return self if name in ("f_back", "f_globals", "f_locals", "frame") else super().get_attribute(name)

    def _record_write(self) -> None:
        cause, module = UnknownValue("code that changes its caller's names"), self._frame.entry_module
        module.unknown_names_cause = module.frame_write_cause = self._frame.record_unknown(cause)

    def __getitem__(self, key: Value) -> Value:
        return self if isinstance(key, int) else self.raise_undecidable()

    def __setitem__(self, _key: Value, _value: Value) -> None:
        self._record_write()


class StdlibModels:
    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator

    def get_functions(self) -> dict[str, Callable[..., Value]]:
        evaluator, resolve = self._evaluator, self._evaluator.resolve_value
        return {
            "builtins.getattr": self._call_getattr,
            "builtins.hasattr": lambda target, name: find_attribute(evaluator, target, resolve(name)) is not MISSING,
            "builtins.setattr": self._call_setattr,
            "builtins.delattr": lambda target, name: self._call_setattr(target, name, MISSING),
            "builtins.isinstance": functools.partial(operators.is_instance, evaluator),
            "builtins.issubclass": self._call_issubclass,
            "builtins.callable": lambda value: is_callable(resolve(value)),
            "builtins.type": self._call_type,
            "builtins.super": self._call_super,
            "builtins.globals": lambda: self._frame.module.namespace,
            "builtins.locals": lambda: self._frame.names,
            "builtins.vars": self._call_vars,
            "builtins.exec": self._call_exec,
            "builtins.eval": self._call_eval,
            "builtins.print": lambda *values, **_: invalidate_operator_effects(values, UnknownValue("print()")),
            "builtins.dir": self._call_dir,
            "builtins.staticmethod": functools.partial(DescriptorModel, evaluator, "staticmethod"),
            "builtins.classmethod": functools.partial(DescriptorModel, evaluator, "classmethod"),
            "builtins.property": self._create_property,
            "functools.cached_property": lambda function: DescriptorModel(
                evaluator, "property", _memoize_function(function)
            ),
            "functools.cache": _memoize_function,
            "functools.partial": self._create_partial,
            "functools.wraps": lambda wrapped: BuiltinModel(
                "wraps", lambda wrapper: self._update_wrapper(wrapper, wrapped)
            ),
            "functools.update_wrapper": self._update_wrapper,
            "functools.lru_cache": self._apply_lru_cache,
            "contextlib.contextmanager": self._apply_contextmanager,
            "contextlib.asynccontextmanager": self._apply_contextmanager,
            "contextlib.suppress": SuppressModel,
            "abc.abstractmethod": self._mark_abstract,
            "abc.ABCMeta.register": lambda *classes: classes[-1],
            "operator.attrgetter": self._create_attrgetter,
            "typing.cast": lambda _type, value: value,
            "inspect.isclass": lambda value: issubclass(self._get_native_type(value), type),
            "inspect.isfunction": lambda value: self._get_native_type(value) is types.FunctionType,
            "inspect.iscoroutinefunction": self._is_coroutine_function,
            "asyncio.coroutines.iscoroutinefunction": self._is_coroutine_function,
            natives.IMPURE_CALL_MODEL: self._call_impure,
            "collections.namedtuple": self._create_named_tuple,
            "typing.NamedTuple": lambda name, fields: self._create_named_tuple(
                name, [field[0] for field in evaluator.iterate_value(fields)]
            ),
            "builtins.object.__new__": lambda cls: InstanceModel(evaluator, resolve(cls), needs_init=False),
            "dataclasses.dataclass": self._apply_dataclass,
            "dataclasses.field": lambda **options: DataclassFieldModel("a field", **options),
            "types.SimpleNamespace": self._create_namespace,
            "copy.copy": self._copy_value,
            "copy.deepcopy": lambda value: self._copy_value(value, {}),
            "enum.Enum": functools.partial(self._create_enum, enum.Enum),
            "enum.IntEnum": functools.partial(self._create_enum, enum.IntEnum),
            "enum.StrEnum": functools.partial(self._create_enum, enum.StrEnum),
            **dict.fromkeys(IGNORED_FUNCTIONS.split(), natives.ignore_call),
            **dict.fromkeys(IDENTITY_DECORATORS.split(), lambda value: value),
            **dict.fromkeys(STACK_INSPECTION_FUNCTIONS, lambda *_, **__: StackFrameModel(self._frame)),
        }

    @property
    def _frame(self) -> ExpressionFrame:
        return get_calling_frame(self._evaluator)

    def _call_getattr(self, target: Value, name: Value, *default: Value) -> Value:
        name = self._evaluator.resolve_value(name)
        if default:
            return find_attribute(self._evaluator, target, name, *default)
        return self._frame.load_attribute(target, name)

    def _call_setattr(self, target: Value, name: Value, value: Value) -> None:
        self._frame.assign_member(target, name, value, is_item=False)

    def _call_vars(self, *arguments: Value) -> Value:
        return get_attribute(self._evaluator, arguments[0], "__dict__") if arguments else self._frame.names

    def _call_issubclass(self, cls: Value, class_info: Value) -> bool:
        cls = self._evaluator.resolve_value(cls)
        if isinstance(cls, NativeModel) and isinstance(cls.native_value, type):
            cls = cls.native_value
        elif not isinstance(cls, ClassModel):
            raise UndecidableError("a class that is not known")
        return operators.is_subclass(self._evaluator, cls, class_info)

    def _get_native_type(self, value: Value) -> type:
        """Return the type of `value`, with `type` for every modeled class and `object` for its instances."""
        if isinstance(self._evaluator.force_value(value), ClassModel):
            return type
        cls = operators.get_type(self._evaluator, value)
        return object if isinstance(cls, ClassModel) else cls

    def _is_coroutine_function(self, value: Value) -> bool:
        function = self._evaluator.resolve_value(value)
        if not isinstance(function, FunctionModel):
            raise UndecidableError("whether an object is a coroutine function")
        return function.is_async and not function.is_generator

    def _call_type(self, value_or_name: Value, *bases_and_namespace: Value) -> Value:
        evaluator = self._evaluator
        if not bases_and_namespace:
            return natives.wrap_native(evaluator, operators.get_type(evaluator, value_or_name))
        bases, namespace = map(evaluator.resolve_value, bases_and_namespace)
        cls = ClassModel(self._frame.module, None, evaluator.resolve_value(value_or_name), list(bases))
        cls.namespace |= {"__module__": self._frame.module.name, "__doc__": None, **namespace}
        if any("__init_subclass__" in ancestor.namespace for ancestor in cls.get_resolved_ancestors()):
            raise UndecidableError("__init_subclass__ in a class created by type()")
        return cls

    def _call_super(self, *arguments: Value) -> Value:
        frame = self._frame
        arguments = arguments or (frame.enclosing_class, next(iter(frame.names.values()), None))
        start_class, receiver = map(self._evaluator.resolve_value, arguments)
        return SuperModel(self._evaluator, start_class, receiver)

    def _call_dir(self, *arguments: Value) -> list[str]:
        if not arguments:
            return sorted(self._frame.names or self._frame.module.namespace)
        cls = self._evaluator.resolve_value(arguments[0])
        if not isinstance(cls, ClassModel):
            raise UndecidableError("the result of dir()")
        cls.require_plain_class()
        return sorted({"__dict__", "__weakref__"}.union(*map(get_class_namespace, cls.get_mro())))

    def _call_exec(self, _code: Value, *namespaces: Value, **named_namespaces: Value) -> Value:
        frame, namespaces = self._frame, (*namespaces, *named_namespaces.values())
        cause = frame.record_unknown(UnknownValue("what exec() changes"))
        if any(type(value) is StackFrameModel for value in namespaces) or (not namespaces and frame.module.in_project):
            self._evaluator.mark_module_undecided(cause)
        for namespace in namespaces or [frame.names]:
            self._evaluator.invalidate_value(namespace, cause, depth=1)
        return cause

    def _call_eval(self, code: Value, *namespaces: Value, **named_namespaces: Value) -> Value:
        """Invalidate what `code` may mutate. Its value is not modeled."""
        frame = self._frame
        cause = frame.record_unknown(UnknownValue("the result of eval()"))
        if namespaces or named_namespaces:
            self._evaluator.invalidate_side_effects([*namespaces, *named_namespaces.values()], cause)
            for namespace in (*namespaces, *named_namespaces.values()):
                self._evaluator.invalidate_value(namespace, cause, depth=1)
        elif frame.module.is_eagerly_evaluated:
            try:
                statement = parse_source(f"({self._evaluator.resolve_value(code)}\n)", frame.module.path).body[0]
            except UndecidableError, SourceError:
                statement = None
            if isinstance(statement, ast.Expr) and isinstance(self._evaluator.force_value(code), str):
                ast.increment_lineno(statement, frame.line - 1)
                frame.run_conditionally(cause, frame.evaluate_expression, statement.value)
            else:
                self._evaluator.mark_module_undecided(cause)
        return cause

    def _create_property(self, fget: Value = None, fset: Value = None, fdel: Value = None, doc: Value = None) -> Value:
        descriptor = DescriptorModel(self._evaluator, "property", fget)
        descriptor.mutators += (fset, fdel)
        return descriptor

    def _create_partial(self, function: Value, /, *arguments: Value, **keywords: Value) -> PartialModel:
        return PartialModel(self._evaluator, function, list(arguments), keywords)

    def _update_wrapper(self, wrapper: Value, wrapped: Value) -> Value:
        evaluator, frame = self._evaluator, self._frame
        wrapper, wrapped = evaluator.resolve_value(wrapper), evaluator.resolve_value(wrapped)
        if not isinstance(wrapped, FunctionModel):
            raise UndecidableError("a wrapper of an object that is not a plain function")
        evaluator.validate_read(wrapped)
        for name in METADATA_ATTRIBUTES:
            get_value = functools.partial(wrapped.get_attribute, name)
            # Defer the docstring: getting it parses the body of the function.
            value = frame.defer_computation(get_value) if name == "__doc__" else get_value()
            frame.assign_member(wrapper, name, value, is_item=False)
        for name, value in {**wrapped.attributes, "__wrapped__": wrapped}.items():
            frame.assign_member(wrapper, name, value, is_item=False)
        return wrapper

    def _apply_lru_cache(self, *arguments: Value, **_options: Value) -> Value:
        if arguments and isinstance(arguments[0], FunctionModel | LazyValue):
            return _memoize_function(arguments[0])
        return BuiltinModel("lru_cache", _memoize_function)

    def _apply_contextmanager(self, function: Value) -> Value:
        function = self._evaluator.resolve_value(function)
        if isinstance(function, FunctionModel):
            return function.create_opaque_wrapper()
        return UnknownValue("a context manager")

    def _mark_abstract(self, function: Value) -> Value:
        self._call_setattr(function, "__isabstractmethod__", True)
        return function

    def _create_attrgetter(self, *dotted_names: Value) -> Value:
        def get_attributes(target: Value) -> Value:
            get_member = functools.partial(get_attribute, self._evaluator)
            paths = (self._evaluator.resolve_value(name).split(".") for name in dotted_names)
            values = tuple(functools.reduce(get_member, path, target) for path in paths)
            return values if len(values) > 1 else values[0]

        return BuiltinModel("attrgetter", get_attributes)

    def _call_impure(self, callee: NativeModel) -> Value:
        """Model the result of an impure `callee`. A class returns an instance of itself, whatever else it does."""
        cls, reason = callee.native_value, f"the result of {callee.description}()"
        if callee.name in IMPURE_PLAIN_DATA_FUNCTIONS:
            return UnknownValue(reason, native_type=object)
        is_plain_class = isinstance(cls, type) and not issubclass(cls, VALUE_LIKE_TYPES)
        if not is_plain_class or "__call__" in dir(cls) or cls.__module__ in ("typing", "functools"):
            raise UndecidableError(reason)
        return InstanceModel(self._evaluator, cls)

    def _create_named_tuple(self, name: Value, fields: Value, *, defaults: Value = ()) -> NativeModel:
        name, fields = self._evaluator.resolve_recursively((name, fields))
        defaults = list(self._evaluator.iterate_value(defaults))
        cls = run_native(collections.namedtuple, name, fields, defaults=defaults, module=self._frame.module.name)
        return NativeModel(self._evaluator, cls)

    def _create_enum(self, base: type, name: Value, members: Value) -> NativeModel:
        name, members = self._evaluator.resolve_recursively((name, members))
        if isinstance(members, set | frozenset):
            raise UndecidableError(SET_ORDER_REASON)
        return NativeModel(self._evaluator, run_native(base, name, members, module=self._frame.module.name))

    def _create_namespace(self, /, **attributes: Value) -> InstanceModel:
        cls = ClassModel(self._frame.module, None, "SimpleNamespace", [])
        cls.namespace["__eq__"] = Model()
        instance = InstanceModel(self._evaluator, cls)
        instance.state.update(attributes)
        return instance

    def _copy_value(self, value: Value, copies_by_id: dict[int, Value] | None = None) -> Value:
        """Return a shallow copy of `value` or, with `copies_by_id`, a deep copy that preserves aliasing."""
        value = self._evaluator.resolve_value(value)
        self._evaluator.consume_steps(1)
        if type(value) not in (list, tuple, dict):
            if isinstance(value, InstanceModel):
                value.raise_undecidable()
            is_deep_tuple = copies_by_id is not None and isinstance(value, tuple)
            if is_deep_tuple or type(value) in CONTAINER_TYPES or isinstance(value, natives.IteratorModel):
                raise UndecidableError("a copy of an object")
            return value
        if copies_by_id is None:
            return type(value)(value)
        if id(value) not in copies_by_id:
            elements = value.values() if type(value) is dict else value
            copies = [self._copy_value(element, copies_by_id) for element in elements]
            copies_by_id[id(value)] = type(value)(zip(value, copies, strict=True) if type(value) is dict else copies)
        return copies_by_id[id(value)]

    def _apply_dataclass(self, cls: Value = MISSING, /, **options: Value) -> Value:
        if cls is MISSING:
            return BuiltinModel("dataclass", lambda cls: self._apply_dataclass(cls, **options))
        cls, options = self._evaluator.resolve_value(cls), self._evaluator.resolve_recursively(options)
        if not isinstance(cls, ClassModel):
            raise UndecidableError("dataclass() applied to an unsupported class")
        namespace = cls.namespace
        cls.dataclass_fields = {name: namespace.get(name, MISSING) for name in cls.get_annotated_names()}
        cls.is_frozen = bool(options.get("frozen"))
        for name, default in cls.dataclass_fields.items():
            if isinstance(default, DataclassFieldModel):
                namespace[name] = default.attributes.get("default", Model())
        if options.get("init", True):
            namespace.setdefault("__init__", BuiltinModel("__init__", functools.partial(self._init_dataclass, cls)))
        if options.get("repr", True):
            namespace.setdefault("__repr__", BuiltinModel("__repr__", functools.partial(self._format_dataclass, cls)))
        if options.get("eq", True):
            namespace.setdefault("__eq__", Model())
        return cls

    def _init_dataclass(
        self, cls: ClassModel, instance: InstanceModel, /, *arguments: Value, **keywords: Value
    ) -> None:
        fields = _get_dataclass_fields(cls)
        passed_values = dict(zip(fields, arguments, strict=False)) | keywords
        for name, default in fields.items():
            if name in passed_values or not isinstance(default, DataclassFieldModel):
                instance.state[name] = passed_values.get(name, default)
            elif "default" in default.attributes:
                instance.state[name] = default.attributes["default"]
            else:
                instance.state[name] = natives.call_value(
                    self._evaluator, default.attributes["default_factory"], [], {}
                )
        if cls.defines_member("__post_init__"):
            natives.call_value(self._evaluator, instance.get_attribute("__post_init__"), [], {})

    def _format_dataclass(self, cls: ClassModel, instance: InstanceModel) -> str:
        assert isinstance(instance.instance_class, ClassModel)
        fields = [
            f"{name}={operators.format_value(self._evaluator, instance.get_attribute(name), ord('r'), '')}"
            for name in _get_dataclass_fields(cls)
        ]
        return f"{instance.instance_class.qualified_name}({', '.join(fields)})"


def _get_dataclass_fields(cls: ClassModel) -> dict[str, Value]:
    """Return the default of each declared or inherited field. `_: KW_ONLY` and most options are undecidable."""
    bases = [base for base in reversed(cls.get_mro()) if isinstance(base, ClassModel)]
    if any(base.dataclass_fields and base.get_annotated_names("InitVar") for base in bases):
        raise UndecidableError(f"the InitVar fields of {cls.name}")
    fields = {name: default for base in bases for name, default in (base.dataclass_fields or {}).items()}
    options = {name for field in fields.values() if isinstance(field, DataclassFieldModel) for name in field.attributes}
    if "_" in fields or options - SUPPORTED_FIELD_OPTIONS:
        raise UndecidableError(f"the fields of {cls.name}")
    return fields


def _memoize_function(function: Value) -> Value:
    if isinstance(function, FunctionModel):
        function.memoized_results = {}
    return function
