"""The evaluator and its importer, configured to import a project as pytest would, with models of common libraries."""

import functools
import os
import re
import sys
from collections.abc import Callable

from suitelens.collection.static import pytest_api
from suitelens.collection.static.pytest_api import MOCK_COUNT_ATTRIBUTE, get_parameters, is_skip_exception
from suitelens.config.pytest_config import PytestConfig
from suitelens.config.pytest_options import iter_builtin_options
from suitelens.evaluate.classes import ClassModel
from suitelens.evaluate.evaluator import Evaluator
from suitelens.evaluate.expressions import get_calling_frame
from suitelens.evaluate.finder import ModuleFinder, ModuleLocation
from suitelens.evaluate.functions import DescriptorModel, FunctionModel
from suitelens.evaluate.importer import EvaluationPolicy, Importer
from suitelens.evaluate.modules import CompiledModel, SourceModule
from suitelens.evaluate.natives import BuiltinModel, ObjectModel, get_attribute
from suitelens.evaluate.system import create_importer
from suitelens.evaluate.values import MISSING, Model, UndecidableError, UnknownValue, Value
from suitelens.filesystem import is_package_directory

TESTING_WORD_PATTERN = re.compile(r"(?<![a-z])(?:py|unit|conf)?test|Test|fixture|Case\b")
IMPORT_LINE_PATTERN = re.compile(r"\n {0,4}+(?:lazy )?(?:from|import) [^\n#]*")
PYTEST_IMPORT_PATTERN = re.compile(r"\n(?P<indent> *)(?:lazy )?(?:from|import) _?pytest\b")
TEST_INJECTOR_PATTERN = re.compile(r"(pytest_bdd|pytest_cases|parameterized|testscenarios|ddt|nose2?)\.")
"""Libraries that define tests in the module that calls them."""

WRAPPING_DECORATOR_FACTORIES = (
    "freezegun.freeze_time freezegun.api.freeze_time time_machine.travel django.test.override_settings "
    "django.test.modify_settings django.test.utils.override_settings".split()
)
"""`@name(...)` returns a `functools.wraps` wrapper of a function, and returns a class unchanged."""
WRAPPING_DECORATORS = ("responses.activate", "respx.mock")
"""Like `WRAPPING_DECORATOR_FACTORIES`, but usable without a call too."""
IDENTITY_DECORATOR_FACTORIES = [f"hypothesis.{name}" for name in ("settings", "example", "seed", "reproduce_failure")]
ATTRS_DECORATORS = ("attr.s", "attr.define", "attr.frozen", "attrs.define", "attrs.frozen", "attrs.mutable")
OPAQUE_CONSTRUCTORS = frozendict(
    {
        "numpy": "arange array asarray empty eye full identity linspace ones zeros dtype datetime64 timedelta64",
        "unittest.mock": "Mock MagicMock NonCallableMock",
    }
)
"""Compiled or too dynamic to evaluate. pytest derives no case ID from their results."""
NUMPY_TYPES = (
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *"float16 float32 float64 complex64 complex128 object_ str_ bytes_".split(),
)
PANDAS_TYPES = ("DataFrame", "Index", "Series", "Timedelta", "Timestamp")
CONSTANTS = frozendict({"numpy.nan": float("nan"), "numpy.inf": float("inf"), "numpy.pi": 3.141592653589793})


class ImportEnvironment:
    def __init__(self, config: PytestConfig) -> None:
        self.config = config
        self.evaluator = Evaluator()
        self.plugin_path_prefixes: tuple[str, ...] = ()
        self._import_mode = config.parse_arguments().values["importmode"]
        self._is_package_by_directory: dict[str, bool] = {}
        self.finder = ModuleFinder(
            self.evaluator,
            [*config.get_ini("pythonpath"), *map(os.path.abspath, sys.path)],
            config.rootdir,
            config.invocation_dir,
            append_roots=self._import_mode == "append",
        )
        policy = EvaluationPolicy(
            self._may_define_tests, lambda name: bool(TEST_INJECTOR_PATTERN.match(name)), is_skip_exception
        )
        self.importer = importer = create_importer(self.evaluator, self.finder, policy)
        importer.add_models(
            pytest_api.create_pytest_models(importer, config.release) | _create_library_models(importer)
        )
        importer.models["sys.modules"].preloaded_names.update(("pytest", "_pytest"))
        importer.models["os.environ"].changes |= {"PYTEST_VERSION": ".".join(map(str, config.release))}
        argv = importer.models["sys.argv"]
        argv.options = config.cli_arguments
        argv.undecidable_options = [name for option in iter_builtin_options(config.version) for name in option.names]

    def _may_define_tests(self, path: str, text: str) -> bool:
        """Assume that a module defines no tests unless its location or its imports relate to testing."""
        if self.finder.is_library(path):
            match = PYTEST_IMPORT_PATTERN.search(f"\n{text}") if "pytest" in text else None
            if match is None or not {"pytest", "_pytest"}.isdisjoint(path.split(os.sep)):
                return False
            return not match["indent"] or path.startswith(self.plugin_path_prefixes)
        root_prefix = self.config.rootdir + os.sep
        relative_path = path.removeprefix(root_prefix) if path.startswith(root_prefix) else os.path.basename(path)
        is_in_import_root = os.path.dirname(path) in self.finder.roots
        return bool(is_in_import_root or TESTING_WORD_PATTERN.search(relative_path) or _has_testing_import(text))

    def find_package_root(self, path: str) -> str:
        """Return the closest ancestor directory of `path` that is not a package."""
        directory = os.path.dirname(path)
        self.evaluator.record_input("exists", os.path.join(directory, "__init__.py"))
        if directory not in self._is_package_by_directory:
            self._is_package_by_directory[directory] = is_package_directory(directory)
        return self.find_package_root(directory) if self._is_package_by_directory[directory] else directory

    def add_import_root(self, path: str) -> None:
        """Add the package root of `path` to the search path, as pytest does when it imports that file."""
        root = self.find_package_root(path)
        if self._import_mode != "importlib":
            self.finder.add_root(root)

    def create_module(self, path: str, *, is_shared: bool) -> SourceModule:
        """Return the unevaluated module for `path`, named as pytest names it. Imports find it only if `is_shared`."""
        root, is_importlib_mode = self.find_package_root(path), self._import_mode == "importlib"
        if is_importlib_mode and root == os.path.dirname(path) and path.startswith(self.config.rootdir):
            root = self.config.rootdir
        parts = [part.replace(".", "_") for part in os.path.splitext(path[len(root) :].lstrip(os.sep))[0].split(os.sep)]
        is_package = parts[-1] == "__init__" and len(parts) > 1
        name = ".".join(parts[:-1] if is_package else parts)
        location = ModuleLocation(path, (os.path.dirname(path),) if is_package else ())
        if is_importlib_mode and len(parts) > 1:
            self.finder.pin_package(parts[0], root)
        module = self.importer.get_module(name, location) if is_shared else SourceModule(self.importer, name, location)
        assert isinstance(module, SourceModule)
        module.in_project = True
        return module

    def import_parents(self, module: SourceModule) -> None:
        """Import the parent packages of `module`. Raise UndecidableError if its name resolves to another file."""
        if self._import_mode != "importlib" and module.name != "conftest":
            resolved_path = self.importer.find_module(module.name).path
            if resolved_path != module.path and os.path.realpath(resolved_path) != os.path.realpath(module.path):
                raise UndecidableError(f"another module that is also named {module.name}")
        elif "." in module.name:
            self.importer.find_module(module.name.rpartition(".")[0]).ensure_loaded()


def is_native_testcase(value: object) -> bool:
    bases = value.__mro__ if isinstance(value, type) else ()
    return any(base.__name__ == "TestCase" and base.__module__ == "unittest.case" for base in bases)


def _has_testing_import(text: str) -> bool:
    return any(
        # The substring tests are a fast prefilter for the pattern.
        ("est" in line or "fixture" in line or "Case" in line) and TESTING_WORD_PATTERN.search(line)
        for line in IMPORT_LINE_PATTERN.findall(f"\n{text}")
    )


def _create_library_models(importer: Importer) -> dict[str, Value]:
    evaluator, wrap = importer.evaluator, _create_wrapping_decorator
    skip = functools.partial(_create_skip_decorator, evaluator)
    patch = functools.partial(_create_patch_decorator, importer)
    functions: dict[str, Callable[..., Value]] = {
        "unittest.skip": lambda reason: (
            skip(True)(reason) if isinstance(reason, FunctionModel | ClassModel) else skip(True)
        ),
        "unittest.skipIf": lambda condition, reason: skip(_evaluate_condition(evaluator, condition) is True),
        "unittest.skipUnless": lambda condition, reason: skip(_evaluate_condition(evaluator, condition) is False),
        "unittest.expectedFailure": lambda target: target,
        "hypothesis.given": functools.partial(_create_given_decorator, evaluator),
        **dict.fromkeys(WRAPPING_DECORATOR_FACTORIES, lambda *_, **__: wrap(evaluator)),
        **dict.fromkeys(WRAPPING_DECORATORS, lambda *args, **_: wrap(evaluator)(*args) if args else wrap(evaluator)),
        **dict.fromkeys(IDENTITY_DECORATOR_FACTORIES, lambda *_, **__: BuiltinModel("hypothesis", lambda test: test)),
        **dict.fromkeys(ATTRS_DECORATORS, functools.partial(_define_attrs_class, evaluator)),
    }
    for module, names in OPAQUE_CONSTRUCTORS.items():
        functions |= {
            f"{module}.{name}": functools.partial(pytest_api.create_opaque_result, name) for name in names.split()
        }
    models: dict[str, Value] = {name: BuiltinModel(name, function) for name, function in functions.items()}
    models["unittest.mock.patch"] = models["mock.patch"] = BuiltinModel(
        "patch",
        lambda target, new=MISSING, *_, **__: patch(new, target, []),
        object=BuiltinModel(
            "patch.object", lambda target, attribute, new=MISSING, *_, **__: patch(new, target, [attribute])
        ),
        dict=BuiltinModel("patch.dict", lambda in_dict, *_, **__: patch(None, in_dict, None)),
        multiple=BuiltinModel("patch.multiple", lambda target, *_, **values: patch(None, target, list(values))),
    )
    models |= {f"numpy.{name}": CompiledModel(name, makes_plain_instances=False) for name in NUMPY_TYPES}
    models |= {f"pandas.{name}": CompiledModel(name, makes_plain_instances=True) for name in PANDAS_TYPES}
    return {**models, **CONSTANTS}


def _evaluate_condition(evaluator: Evaluator, condition: Value) -> bool | None:
    """Return None unless `condition` is plain data. It is not worth forcing: a skipped test is collected too."""
    if isinstance(condition, Model):
        return None
    result = evaluator.try_evaluate(lambda: bool(evaluator.resolve_value(condition)))
    return None if isinstance(result, UnknownValue) else bool(result)


def _create_skip_decorator(evaluator: Evaluator, is_skipped: bool) -> BuiltinModel:
    def apply_skip(target: Value) -> Value:
        if not is_skipped:
            return target
        target = evaluator.resolve_value(target)
        if isinstance(target, ClassModel):
            target.set_attribute("__unittest_skip__", True)
            return target
        wrapper = _wrap_function(target, __unittest_skip__=True, __unittest_skip_why__="")
        wrapper.is_async = False
        return wrapper

    return BuiltinModel("unittest.skip", apply_skip)


def _wrap_function(function: Value, **attributes: Value) -> FunctionModel:
    if not isinstance(function, FunctionModel):
        raise UndecidableError("a library's wrapper around a value that is not a plain function")
    return function.create_opaque_wrapper(**attributes)


def _create_wrapping_decorator(evaluator: Evaluator) -> BuiltinModel:
    def wrap_target(target: Value) -> Value:
        target = evaluator.resolve_value(target)
        if not isinstance(target, ClassModel):
            if isinstance(target, FunctionModel) and any(node.arg == "respx_mock" for node in target.signature.args):
                raise UndecidableError("a decorator that may supply respx_mock")  # respx then copies no marks.
            return _wrap_function(target)
        mro = target.get_mro()
        if any(isinstance(base, ClassModel) for base in mro[1:]) and not any(map(is_native_testcase, mro)):
            raise UndecidableError("a class decorator that may reorder the inherited tests")  # As freezegun does.
        return target

    return BuiltinModel("a decorator", wrap_target)


def _create_patch_decorator(importer: Importer, new: Value, owner: Value, names: list[Value] | None) -> BuiltinModel:
    """Model `mock.patch`. Without `new`, it passes its mock as an additional positional argument."""
    evaluator = importer.evaluator
    passes_mock = new is MISSING or getattr(new, "origin", "").endswith("mock.DEFAULT")

    def apply_patch(target: Value) -> Value:
        target = evaluator.resolve_value(target)
        if not isinstance(target, ClassModel):
            mock_count = getattr(target, "attributes", {}).get(MOCK_COUNT_ATTRIBUTE, 0)
            return _wrap_function(target, **{MOCK_COUNT_ATTRIBUTE: mock_count + passes_mock})
        for name in sorted(name for name in target.get_members() if name.startswith("test")):
            member = evaluator.resolve_value(target.find_member(name))
            is_patched = isinstance(member, FunctionModel) and MOCK_COUNT_ATTRIBUTE in member.attributes
            if is_patched and name not in target.namespace:
                raise UndecidableError("a patch of a class that inherits patched tests")
            if isinstance(member, Model) and not (isinstance(member, DescriptorModel) and member.kind == "property"):
                target.set_attribute(name, apply_patch(member))
        return target

    def start_patch() -> UnknownValue:
        evaluator.try_evaluate(_invalidate_patch_target, importer, owner, names)
        return UnknownValue("a mock")

    start = BuiltinModel("start", start_patch)
    return BuiltinModel("patch", apply_patch, start=start, __enter__=start)


def _invalidate_patch_target(importer: Importer, owner: Value, names: list[Value] | None) -> None:
    """Make the attributes `names` of `owner` unknown or, if `names` is None, its items.

    `owner` may be a dotted name. If `names` is empty, its last component is the attribute.
    """
    frame, cause = get_calling_frame(importer.evaluator), UnknownValue("what mock.patch() changes")
    if isinstance(owner, str):
        module_name, *path = owner.split(".")
        owner, names = importer.find_module(module_name), names if names or names is None else [path.pop()]
        for name in path:
            owner = get_attribute(importer.evaluator, owner, name)
    if names is None:
        importer.evaluator.invalidate_value(owner, cause, depth=0)
    for name in names or ():
        frame.assign_member(owner, name, cause, is_item=False)


def _create_given_decorator(evaluator: Evaluator, /, *strategies: Value, **named_strategies: Value) -> BuiltinModel:
    def apply_given(function: Value) -> Value:
        function = evaluator.resolve_value(function)
        names = [parameter.name for parameter in get_parameters(evaluator, function)]
        if any(strategy is ... for strategy in strategies) or not set(named_strategies) <= set(names):
            raise UndecidableError("which arguments hypothesis supplies")
        handle = ObjectModel("a handle", inner_test=function)
        wrapper = _wrap_function(function, is_hypothesis_test=True, hypothesis=handle)
        wrapper.injected_parameters = frozenset(named_strategies or names[len(names) - len(strategies) :])
        wrapper.is_async = False
        return wrapper

    return BuiltinModel("given", apply_given)


def _define_attrs_class(evaluator: Evaluator, cls: Value = None, /, **options: Value) -> Value:
    if cls is None:
        return BuiltinModel("attrs", functools.partial(_define_attrs_class, evaluator, **options))
    cls, has_init = evaluator.resolve_value(cls), evaluator.resolve_value(options.get("init")) is not False
    for name in ("__init__" if has_init else "__attrs_init__", "__repr__", "__eq__"):
        cls.namespace[name] = Model()
    return cls
