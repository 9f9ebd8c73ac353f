"""Models of the pytest API that modules use at import time, and pytest's view of a function's signature."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, override

from suitelens.config.distributions import parse_release
from suitelens.evaluate import natives
from suitelens.evaluate.classes import ClassModel
from suitelens.evaluate.evaluator import DeferredValue, Evaluator, ProgramError
from suitelens.evaluate.functions import DescriptorModel, FunctionModel, PartialModel
from suitelens.evaluate.importer import Importer
from suitelens.evaluate.natives import Arguments, BuiltinModel, IteratorModel, Keywords, ObjectModel
from suitelens.evaluate.operators import is_callable
from suitelens.evaluate.values import IdentityModel, LazyValue, Model, UndecidableError, UnknownValue, Value

HIDDEN_PARAM = ObjectModel("pytest.HIDDEN_PARAM")
FIXTURE_OPTIONS = frozenset({"scope", "params", "autouse", "ids", "name"})
HOOK_OPTIONS_ATTRIBUTE = "pytest_impl"

MOCK_COUNT_ATTRIBUTE = "patchings"
"""The function attribute in which the model of `mock.patch` counts the mocks that it passes as arguments."""
MAX_WRAPPER_DEPTH = 100


class ModuleSkipped(BaseException):
    """pytest's `Skipped` outcome at module level: the import stops, and the module has no tests."""


class MarkModel(ObjectModel):
    is_mutable = False

    def __init__(
        self, name: str, arguments: Sequence[Value] = (), keywords: Keywords | None = None, path: str | None = None
    ) -> None:
        self.name, self.arguments, self.keywords = name, tuple(arguments), keywords or {}
        self.path = path
        """The file that supplied the arguments."""
        super().__init__(f"the mark {name}", name=name, args=self.arguments, kwargs=self.keywords)


class MarkDecoratorModel(IdentityModel):
    description = "a mark"
    is_mutable = False

    def __init__(self, evaluator: Evaluator, mark: MarkModel) -> None:
        self._evaluator = evaluator
        self.mark = mark

    @override
    def get_attribute(self, name: str) -> Value:
        if name == "with_args":
            return BuiltinModel(name, lambda *arguments, **keywords: self._add_arguments(list(arguments), keywords))
        if name == "__name__":
            raise natives.create_attribute_error(name)
        return self.mark if name == "mark" else self.mark.get_attribute("name" if name == "markname" else name)

    @override
    def call(self, arguments: Arguments, keywords: Keywords) -> Value:
        if len(arguments) != 1 or keywords:
            return self._add_arguments(arguments, keywords)
        (target,) = arguments
        if isinstance(target, LazyValue | UnknownValue):
            if any(isinstance(entry, FunctionModel | ClassModel | DescriptorModel) for entry in target.candidates):
                return self._mark_unresolved(target)
            return self._add_arguments(arguments, keywords)
        function = target.function if isinstance(target, DescriptorModel) else target
        is_lambda = isinstance(function, FunctionModel) and function.get_attribute("__name__") == "<lambda>"
        is_unnamed = isinstance(function, PartialModel) and "__name__" not in function.attributes
        if is_lambda or is_unnamed or not (is_callable(function) or isinstance(function, FixtureFunctionModel)):
            return self._add_arguments(arguments, keywords)
        if isinstance(function, FixtureFunctionModel):
            raise ProgramError(ValueError("a mark is applied to a fixture"))
        if not isinstance(function, FunctionModel | ClassModel | PartialModel):
            raise UndecidableError(f"a mark on {function.description}")
        self._store_mark(function)
        return target

    def _add_arguments(self, arguments: Arguments, keywords: Keywords) -> MarkDecoratorModel:
        mark, frame = self.mark, self._evaluator.frame
        path = frame.module.path if frame else None
        combined_mark = MarkModel(mark.name, [*mark.arguments, *arguments], mark.keywords | keywords, path)
        return MarkDecoratorModel(self._evaluator, combined_mark)

    def _store_mark(self, target: FunctionModel | ClassModel | PartialModel) -> None:
        evaluator = self._evaluator
        attributes = target.namespace if isinstance(target, ClassModel) else target.attributes
        marks = evaluator.try_evaluate(lambda: [*unpack_marks(evaluator, attributes.get("pytestmark", [])), self.mark])
        target.set_attribute("pytestmark", marks)
        attributes.setdefault("pytestmark", marks)  # Under an unknown condition, keep the mark as a best effort.

    def _mark_unresolved(self, target: LazyValue | UnknownValue) -> Value:
        """Mark the first candidate of an unknown `target`, or defer marking a lazy one."""
        if isinstance(target, UnknownValue):
            for candidate in target.candidates[:1]:
                self._evaluator.try_evaluate(self.call, [candidate], {})
            return target
        deferred = DeferredValue(self._evaluator, lambda: self.call([self._evaluator.force_value(target)], {}))
        deferred.candidates = target.candidates
        return deferred


class MarkGeneratorModel(IdentityModel):
    description = "pytest.mark"
    is_mutable = False

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator

    @override
    def get_attribute(self, name: str) -> Value:
        if name.startswith("_"):
            raise natives.create_attribute_error(name)
        self._evaluator.record_fact("mark", name)
        return MarkDecoratorModel(self._evaluator, MarkModel(name))


class FixtureFunctionModel(IdentityModel):
    description = "a fixture"
    is_mutable = False

    def __init__(self, function: Value, options: Keywords) -> None:
        self.function = function
        self.options = options


class ParameterSetModel(IdentityModel):
    description = "pytest.param()"

    def __init__(self, *values: Value, marks: Value = (), id: Value = None) -> None:
        self.values: Value = values
        self.marks = (marks,) if isinstance(marks, MarkDecoratorModel) else marks
        self.id = id

    @override
    def get_attribute(self, name: str) -> Value:
        return getattr(self, name) if name in ("values", "marks", "id") else super().get_attribute(name)


def unpack_marks(evaluator: Evaluator, pytestmark: Value) -> list[MarkModel]:
    """Return the marks in `pytestmark`, which is one mark or a list of marks."""
    pytestmark = evaluator.resolve_value(pytestmark)
    return [resolve_mark(evaluator, entry) for entry in (pytestmark if type(pytestmark) is list else [pytestmark])]


def resolve_mark(evaluator: Evaluator, value: Value) -> MarkModel:
    value = evaluator.resolve_value(value)
    if not isinstance(value, MarkModel | MarkDecoratorModel):
        raise UndecidableError("a value that is used as a mark but is not one")
    return value.mark if isinstance(value, MarkDecoratorModel) else value


def is_skip_exception(exception: Value) -> bool:
    return isinstance(exception, ModuleSkipped) or type(exception).__name__ == "SkipTest"


def create_opaque_result(function_name: str, /, *_: Value, **__: Value) -> UnknownValue:
    """Model a call whose result is unknown, except that pytest derives no case ID from it."""
    return UnknownValue(f"the result of {function_name}()", native_type=object)


def create_pytest_models(importer: Importer, version: tuple[int, ...]) -> dict[str, Value]:
    evaluator = importer.evaluator
    functions: dict[str, Callable[..., Value]] = {
        "param": ParameterSetModel,
        "fixture": functools.partial(_call_fixture, evaluator),
        "hookimpl": functools.partial(_call_hookimpl, evaluator),
        "importorskip": functools.partial(_call_importorskip, importer),
        "skip": functools.partial(_call_skip, evaluator),
        "register_assert_rewrite": natives.ignore_call,
        **{name: functools.partial(_raise_outcome, name) for name in ("fail", "exit", "xfail")},
        **{
            name: functools.partial(create_opaque_result, name)
            for name in ("raises", "warns", "approx", "deprecated_call")
        },
    }
    models = {f"pytest.{name}": BuiltinModel(f"pytest.{name}", function) for name, function in functions.items()}
    asyncio_fixture = BuiltinModel(
        "fixture", lambda function=None, loop_scope=None, **options: _call_fixture(evaluator, function, **options)
    )
    asyncio_fixture.option_names = models["pytest.fixture"].option_names = FIXTURE_OPTIONS
    return {
        **models,
        "pytest.mark": MarkGeneratorModel(evaluator),
        "pytest.HIDDEN_PARAM": HIDDEN_PARAM,
        "pytest.version_tuple": version,
        "pytest.__version__": ".".join(map(str, version)),
        "pytest_asyncio.fixture": asyncio_fixture,
        "anyio.get_available_backends": BuiltinModel("backends", functools.partial(_get_anyio_backends, importer)),
        "_pytest.fixtures.fixture": models["pytest.fixture"],
    }


def _call_fixture(evaluator: Evaluator, function: Value = None, **options: Value) -> Value:
    if options.keys() - FIXTURE_OPTIONS:
        raise UndecidableError("an unknown argument of pytest.fixture()")
    for name in ("params", "ids"):  # pytest copies these at once, so later mutations have no effect.
        values = options.get(name)
        if values is not None and (isinstance(values, IteratorModel) or not isinstance(values, Model)):
            options[name] = evaluator.try_evaluate(lambda values: tuple(evaluator.iterate_value(values)), values)
    if function is None:
        return BuiltinModel("pytest.fixture", lambda function: _define_fixture(function, options))
    return _define_fixture(function, options)


def _define_fixture(function: Value, options: dict[str, Value]) -> FixtureFunctionModel:
    is_marked = isinstance(function, FunctionModel) and "pytestmark" in function.attributes
    if is_marked or isinstance(function, FixtureFunctionModel):
        raise ProgramError(ValueError("@pytest.fixture is applied to a marked function or to a fixture"))
    return FixtureFunctionModel(function, options)


def _get_anyio_backends(importer: Importer) -> tuple[str, ...]:
    return ("asyncio", "trio") if importer.finder.find_top_level("trio") else ("asyncio",)


def _call_hookimpl(evaluator: Evaluator, function: Value = None, **options: Value) -> Value:
    if function is None:
        return BuiltinModel("pytest.hookimpl", lambda function: _call_hookimpl(evaluator, function, **options))
    function = evaluator.resolve_value(function)
    function.attributes[HOOK_OPTIONS_ATTRIBUTE] = evaluator.resolve_recursively(options)
    return function


def _call_skip(evaluator: Evaluator, reason: Value = "", *, allow_module_level: Value = False) -> None:
    is_allowed = evaluator.resolve_value(allow_module_level)
    raise ProgramError(ModuleSkipped() if is_allowed else RuntimeError("pytest.skip() outside a test"))


def _raise_outcome(function_name: str, *_: Value, **__: Value) -> None:
    raise ProgramError(SystemExit(f"pytest.{function_name}() is called"))


def _call_importorskip(importer: Importer, modname: Value, minversion: Value = None, *_: Value, **__: Value) -> Value:
    evaluator = importer.evaluator
    try:
        module = importer.require_module(evaluator.resolve_value(modname))
        if minversion is None:
            return module
        versions = evaluator.resolve_recursively(
            (natives.find_attribute(evaluator, module, "__version__", None), minversion)
        )
        if not all(isinstance(version, str) and re.fullmatch(r"\d+(\.\d+)*", version) for version in versions):
            raise UndecidableError(f"the version of {module.name}")
        if (*parse_release(versions[0]), 0, 0) >= parse_release(versions[1]):
            return module
    except ProgramError as error:
        if not isinstance(error.exception, ModuleNotFoundError):
            raise
    except UndecidableError as error:
        evaluator.mark_module_undecided(error.unknown)
        raise
    raise ProgramError(ModuleSkipped())


class SignatureParameter(NamedTuple):
    name: str
    accepts_keyword: bool
    has_default: bool


def get_parameters(evaluator: Evaluator, function: Value) -> list[SignatureParameter]:
    """Return the parameters of `function`, except `*args` and `**kwargs`."""
    function = evaluator.resolve_value(function)
    if isinstance(function, DescriptorModel) and function.kind != "property":
        return get_parameters(evaluator, function.function)
    if not isinstance(function, FunctionModel | PartialModel):
        raise UndecidableError("the signature of a value that is not a function")
    evaluator.validate_read(function)
    if "__signature__" in function.attributes:
        raise UndecidableError("an assigned __signature__")
    if "__wrapped__" in function.attributes:
        evaluator.consume_steps(1)
        injected_names = function.injected_parameters if isinstance(function, FunctionModel) else ()
        parameters = get_parameters(evaluator, function.attributes["__wrapped__"])
        return [parameter for parameter in parameters if parameter.name not in injected_names]
    if isinstance(function, PartialModel):
        return [
            parameter._replace(has_default=parameter.has_default or parameter.name in function.keywords)
            for parameter in get_parameters(evaluator, function.function)[len(function.arguments) :]
        ]
    signature, defaults = function.signature, function.defaults
    parameters = [SignatureParameter(node.arg, False, node.arg in defaults) for node in signature.posonlyargs]
    keyword_nodes = signature.args + signature.kwonlyargs
    return parameters + [SignatureParameter(node.arg, True, node.arg in defaults) for node in keyword_nodes]


def get_requested_names(evaluator: Evaluator, function: Value, *, is_method: bool) -> tuple[str, ...]:
    """Return the parameter names for which pytest supplies values, like its `getfuncargnames`."""
    function = evaluator.resolve_value(function)
    parameters = get_parameters(evaluator, function)
    names = [parameter.name for parameter in parameters if parameter.accepts_keyword and not parameter.has_default]
    if is_method and all(parameter.accepts_keyword for parameter in parameters):
        del names[:1]
    return tuple(names[getattr(function, "attributes", {}).get(MOCK_COUNT_ATTRIBUTE, 0) :])


def unwrap_function(evaluator: Evaluator, value: Value) -> Value:
    """Return the function beneath all wrappers of `value`, whose line pytest reports."""
    for _ in range(MAX_WRAPPER_DEPTH):
        value = evaluator.force_value(value)
        if isinstance(value, FunctionModel | PartialModel) and "__wrapped__" in value.attributes:
            value = value.attributes["__wrapped__"]
        elif isinstance(value, PartialModel | DescriptorModel):
            value = value.function
        else:
            break
    return value
