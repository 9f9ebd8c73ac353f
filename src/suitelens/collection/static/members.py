"""Find the attributes of a module or class that pytest collects as tests and test classes, before parametrization."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from suitelens.collection.static import pytest_api
from suitelens.collection.static.environment import TESTING_WORD_PATTERN, is_native_testcase
from suitelens.collection.static.fixtures import FixtureDefinition, FixtureTable, find_fixtures
from suitelens.collection.static.pytest_api import FixtureFunctionModel, MarkDecoratorModel, MarkModel, unwrap_function
from suitelens.collection.static.session import StaticSession
from suitelens.collection.static.undecided import UndecidedReasons
from suitelens.config.pytest_ini import compile_name_matcher
from suitelens.config.versions import PytestFeatures
from suitelens.evaluate.classes import ClassModel, InstanceModel, is_abstract
from suitelens.evaluate.functions import DescriptorModel, FunctionModel, MethodModel, PartialModel
from suitelens.evaluate.modules import SourceModule
from suitelens.evaluate.natives import BuiltinModel, NativeModel
from suitelens.evaluate.operators import is_callable
from suitelens.evaluate.values import (
    LazyValue,
    Model,
    SourceLocation,
    UndecidableError,
    UnknownValue,
    Value,
    get_candidates,
)

MAX_CLASS_DEPTH = 20
MAX_CLASS_COUNT = 100_000
TESTCASE_NAME_PATTERN = re.compile(r"Case\b")
TESTCASE_ASSIGNMENT_PATTERN = re.compile(r"\n {0,4}+(\w++) *+=[^\n\[]*Case\b")
"""Matches an assignment such as `MachineTest = Machine.TestCase`."""

# The autouse fixtures that pytest creates for xunit-style setup: the name prefix, the scope, and the functions of which
# one must be defined. A fixture that lists no functions is always created.
MODULE_SETUP_FIXTURES = (
    ("_xunit_setup_module_fixture", "module", "setUpModule setup_module tearDownModule teardown_module"),
    ("_xunit_setup_function_fixture", "function", "setup_function teardown_function"),
)
CLASS_SETUP_FIXTURES = (
    ("_xunit_setup_class_fixture", "class", "setup_class teardown_class"),
    ("_xunit_setup_method_fixture", "function", "setup_method teardown_method"),
)
TESTCASE_SETUP_FIXTURES = (
    ("_unittest_setup_method_fixture", "function", "setup_method teardown_method"),
    ("_unittest_setUpClass_fixture", "class", ""),
    ("_xunit_setup_class_fixture", "class", "setup_class teardown_class"),
)
SKIPPED_TESTCASE_FIXTURES = (("_unittest_skip_fixture", "class", ""),)


class FunctionMember(NamedTuple):
    name: str
    function: FunctionModel | PartialModel
    """What pytest would call, or the most likely candidate unless `is_certain`."""
    unwrapped: FunctionModel
    is_method: bool
    is_certain: bool

    @property
    def location(self) -> SourceLocation:
        return self.unwrapped.frame.module.path, self.unwrapped.node.lineno


class CollectorScope:
    """A module or class, with the tests and classes that it contains."""

    def __init__(
        self, name: str, container: SourceModule | ClassModel, members: dict[str, Value], fixtures: FixtureTable
    ) -> None:
        self.name = name
        self.container = container
        self.members = members
        self.parent: CollectorScope | None = None
        self.fixtures = fixtures
        self.mro: Sequence[ClassModel] = ()
        """The class and its resolved base classes. Empty for a module."""
        self.mark_levels: list[list[MarkModel]] = []
        """The marks that each class in `mro` declares, or the module's marks as the only level."""
        self.children: list[FunctionMember | CollectorScope] = []
        self.is_testcase: bool | None = False
        """None if a base class cannot be resolved."""
        self.uncollected_reason: str | None = None
        self.is_certain = True

    def iter_chain(self) -> Iterator[CollectorScope]:
        yield self
        if self.parent is not None:
            yield from self.parent.iter_chain()

    @property
    def marks(self) -> list[MarkModel]:
        """The marks in pytest's order: those of base classes first."""
        return [mark for level in reversed(self.mark_levels) for mark in level]

    @property
    def module_scope(self) -> CollectorScope:
        return self if self.parent is None else self.parent.module_scope

    @property
    def path(self) -> str:
        module = self.module_scope.container
        assert isinstance(module, SourceModule)
        return module.path

    @cached_property
    def inherited_marks(self) -> list[MarkModel]:
        """The marks of this scope, then those of the enclosing scopes."""
        return [mark for scope in self.iter_chain() for mark in scope.marks]

    @cached_property
    def class_names(self) -> tuple[str, ...]:
        return () if self.parent is None else (*self.parent.class_names, self.name)


type ScopeChild = FunctionMember | CollectorScope


class MemberFinder:
    """Builds the scopes of one module. With `include_uncollected`, also those of the uncollected classes it defines."""

    def __init__(
        self, session: StaticSession, module: SourceModule, reasons: UndecidedReasons, *, include_uncollected: bool
    ) -> None:
        config = session.config
        self._evaluator, self._module, self._reasons = module.evaluator, module, reasons
        self._config_model, self._features = session.plugins.config_model, config.features
        self._include_uncollected = include_uncollected
        self._is_test_name = compile_name_matcher(config.get_ini("python_functions"))
        self._is_class_name = compile_name_matcher(config.get_ini("python_classes"))
        self._collects_imported_tests = config.get_ini("collect_imported_tests")
        self._testcase_aliases = set(TESTCASE_ASSIGNMENT_PATTERN.findall(module.text) if "Case" in module.text else ())
        self._class_count = 0

    def build_module_scope(self, fixtures: FixtureTable) -> CollectorScope:
        scope = CollectorScope("", self._module, dict(self._module.namespace), fixtures)
        location, initial_reason_count = (self._module.path, 1), self._reasons.count
        if "__getattr__" in scope.members:
            self._reasons.add_message("its attributes depend on the module's __getattr__", location)
        self._add_marks_and_fixtures(scope, [scope.members], location)
        scope.is_certain = self._reasons.count == initial_reason_count
        if not self._resolve_test_flag(scope.members, location):
            scope.uncollected_reason = "__test__"
        scope.children = [child for member in scope.members.items() if (child := self._collect_member(scope, *member))]
        return scope

    def _resolve_test_flag(self, attributes: dict[str, Value], location: SourceLocation) -> bool:
        with self._reasons.catch_unknown("__test__ depends", location):
            return bool(self._evaluator.resolve_value(attributes.get("__test__", True)))
        return True

    def _add_marks_and_fixtures(
        self, scope: CollectorScope, namespaces: list[dict[str, Value]], location: SourceLocation
    ) -> None:
        evaluator, reasons, in_class = self._evaluator, self._reasons, scope.parent is not None
        with reasons.catch_unknown("pytestmark depends", location):
            scope.mark_levels = [
                pytest_api.unpack_marks(evaluator, namespace.get("pytestmark", [])) for namespace in namespaces
            ]
        declared = find_fixtures(self._config_model, scope.members, reasons, location, in_class=in_class)
        scope.fixtures = scope.fixtures.create_child(_create_setup_fixtures(scope, self._features) + declared)

    def _collect_member(self, scope: CollectorScope, name: str, value: Value) -> ScopeChild | None:
        if not isinstance(value, Model) or (name.startswith("__") and name.endswith("__")):
            return None
        if isinstance(value, LazyValue | UnknownValue):
            if not self._may_be_collected(name, value):
                candidate = next(iter(value.candidates), None) if self._include_uncollected else None
                is_class = isinstance(candidate, ClassModel) and candidate.name == name
                return self._collect_class(scope, name, value.candidates[0]) if is_class else None
            value = self._evaluator.force_value(value)
        if isinstance(value, UnknownValue):
            return None if value.native_type is object else self._collect_unknown(scope, name, value)
        if isinstance(value, ClassModel):
            return self._collect_class(scope, name, value)
        if isinstance(value, NativeModel) and isinstance(value.native_value, type):
            self._check_native_class(name, value.native_value)
        elif self._is_test_name(name) or _has_test_flag(value):
            return self._collect_function(scope, name, value)
        return None

    def _may_be_collected(self, name: str, value: LazyValue | UnknownValue) -> bool:
        if self._is_test_name(name) or self._is_class_name(name) or name in self._testcase_aliases:
            return True
        return TESTCASE_NAME_PATTERN.search(getattr(value, "origin", "")) is not None or any(
            _has_test_flag(candidate) or (isinstance(candidate, ClassModel) and _may_be_testcase(candidate))
            for candidate in value.candidates
        )

    def _collect_unknown(self, scope: CollectorScope, name: str, value: UnknownValue) -> ScopeChild | None:
        """Mark the module as undecided, and collect the most likely candidate for `value`."""
        definition_types = FunctionModel, ClassModel, DescriptorModel, PartialModel
        candidate = next((entry for entry in value.candidates if isinstance(entry, definition_types)), None)
        self._reasons.add_unknown(f"whether {name} is a test depends", value, self._get_location(candidate))
        if isinstance(candidate, ClassModel):
            return self._collect_class(scope, name, candidate)
        if candidate is not None and self._is_test_name(name):
            return self._collect_function(scope, name, candidate, is_certain=False)
        return None

    def _get_location(self, value: Value) -> SourceLocation:
        if isinstance(value, FunctionModel):
            return value.frame.module.path, value.node.lineno
        if isinstance(value, ClassModel) and value.node:
            return value.module.path, value.node.lineno
        return self._module.path, 1

    def _is_excluded_import(self, scope: CollectorScope, value: FunctionModel | ClassModel) -> bool:
        """Return whether `collect_imported_tests = false` excludes `value`."""
        if self._collects_imported_tests or scope.parent is not None:
            return False
        with self._reasons.catch_unknown(f"the module of {value.name} depends", self._get_location(value)):
            return bool(self._evaluator.resolve_value(value.get_attribute("__module__")) != self._module.name)
        return False

    def _collect_function(
        self, scope: CollectorScope, name: str, value: Value, is_certain: bool = True
    ) -> ScopeChild | None:
        kind = value.kind if isinstance(value, DescriptorModel) else None
        function = self._evaluator.force_value(value.function) if kind in ("staticmethod", "classmethod") else value
        if isinstance(function, UnknownValue):
            return self._collect_unknown(scope, name, function)
        unwrapped = unwrap_function(self._evaluator, function)
        location = self._get_location(unwrapped)
        if not (isinstance(function, FunctionModel | PartialModel) and isinstance(unwrapped, FunctionModel)):
            with self._reasons.catch_unknown(f"whether {name} is a test depends", location):
                self._check_non_function(scope, name, function)
            return None
        if isinstance(function, FunctionModel) and self._is_excluded_import(scope, function):
            return None
        if not self._resolve_test_flag(function.attributes, location):
            return None
        if isinstance(function, MethodModel):
            self._reasons.add_message(f"{name} depends on a bound method", location)
        elif type(function) is FunctionModel and not (scope.is_testcase or function.is_async) and function.is_generator:
            self._reasons.add_message(f"{name} depends on yield, which pytest rejects in a test", location)
        is_method = scope.parent is not None and kind != "staticmethod"
        return FunctionMember(name, function, unwrapped, is_method, is_certain)

    def _check_non_function(self, scope: CollectorScope, name: str, value: Value) -> None:
        """Record pytest's warning about a callable that is not a function.

        Raise UndecidableError if it may be collected: pytest collects a wrapper of a function, unittest any callable.
        """
        is_fixture = isinstance(value, FixtureFunctionModel)
        if not is_fixture and not is_callable(value):
            return
        may_be_wrapper = isinstance(value, InstanceModel) and (
            "__wrapped__" in value.state or value.defines_member("__getattr__")
        )
        may_be_function = isinstance(value, BuiltinModel | PartialModel | FunctionModel) or (
            isinstance(value, NativeModel) and hasattr(value.native_value, "__code__")
        )
        may_be_marked_function = isinstance(value, MarkDecoratorModel) and any(
            isinstance(argument, LazyValue | UnknownValue) for argument in value.mark.arguments
        )
        if scope.is_testcase or may_be_wrapper or may_be_marked_function or may_be_function:
            raise UndecidableError("a callable that is not a plain function")
        if not is_fixture:
            self._evaluator.record_fact("warning", f"{name}, which is not a function")

    def _check_native_class(self, name: str, cls: type) -> None:
        has_tests = any(attribute == "runTest" or self._is_test_name(attribute) for attribute in dir(cls))
        if has_tests and (self._is_class_name(name) or is_native_testcase(cls)):
            self._reasons.add_message(f"{name} depends on a class of the standard library", (self._module.path, 1))
        elif self._is_class_name(name) and not is_native_testcase(cls):
            self._evaluator.record_fact("warning", f"{name}, which has a constructor")

    def _collect_class(self, parent: CollectorScope, name: str, cls: ClassModel) -> CollectorScope | None:
        may_be_collected = bool(self._is_class_name(name)) or _has_test_flag(cls) or _may_be_testcase(cls)
        may_be_collected = may_be_collected and not self._is_excluded_import(parent, cls)
        is_always_included = self._include_uncollected and cls.module is self._module and cls.name == name
        if not (may_be_collected or is_always_included):
            return None
        location, initial_reason_count = self._get_location(cls), self._reasons.count
        self._class_count += 1
        if len(parent.class_names) >= MAX_CLASS_DEPTH or self._class_count > MAX_CLASS_COUNT:
            self._reasons.add_message(f"{name} depends on more nested classes than the limit allows", location)
            return None
        mro = None
        with self._reasons.catch_unknown(f"the bases of {name} depend", location):
            mro = cls.get_mro() if may_be_collected else None
        classes = [entry for entry in mro or _approximate_mro(cls) if isinstance(entry, ClassModel)]
        members = {key: value for entry in reversed(classes) for key, value in entry.namespace.items()}
        scope = CollectorScope(name, cls, members, parent.fixtures)
        scope.parent, scope.mro = parent, classes
        if mro is not None:
            scope.is_testcase = any(map(is_native_testcase, mro))
        elif may_be_collected or cls.has_lazy_base():
            scope.is_testcase = None
        scope.uncollected_reason = self._find_uncollected_reason(scope, cls, location) if may_be_collected else "name"
        if scope.uncollected_reason is None and parent.uncollected_reason is not None:
            scope.uncollected_reason = "parent"
        if scope.uncollected_reason is not None and not is_always_included:
            return None
        self._add_marks_and_fixtures(scope, [entry.namespace for entry in classes], location)
        is_unittest = scope.is_testcase or (scope.is_testcase is None and not self._is_class_name(name))
        scope.children = self._collect_unittest_methods(scope) if is_unittest else self._collect_class_members(scope)
        scope.is_certain = mro is not None and self._reasons.count == initial_reason_count
        return scope

    def _find_uncollected_reason(self, scope: CollectorScope, cls: ClassModel, location: SourceLocation) -> str | None:
        has_matching_name, is_resolved = self._is_class_name(scope.name), scope.is_testcase is not None
        if not self._resolve_test_flag(scope.members, location):
            return "__test__"
        needs_test_flag = scope.is_testcase is False and not has_matching_name
        if needs_test_flag and self._evaluator.force_value(scope.members.get("__test__")) is not True:
            return "name"
        for constructor in () if scope.is_testcase else ("__init__", "__new__"):
            if cls.defines_member(constructor) if is_resolved else has_matching_name and constructor in scope.members:
                self._evaluator.record_fact("warning", f"{scope.name}, which has a constructor")
                return constructor
        with self._reasons.catch_unknown(f"the members of {scope.name} depend", location):
            cls.require_plain_class()
            return "abstract" if is_abstract(cls) else None
        return None

    def _collect_class_members(self, scope: CollectorScope) -> list[ScopeChild]:
        """Collect in reverse MRO order. An overridden member takes its position from the overriding class."""
        visited_names: set[str] = set()
        members: list[tuple[str, Value]] = []
        for cls in scope.mro:
            members[:0] = [(name, value) for name, value in cls.namespace.items() if name not in visited_names]
            visited_names.update(cls.namespace)
        return [child for name, value in members if (child := self._collect_member(scope, name, value))]

    def _collect_unittest_methods(self, scope: CollectorScope) -> list[ScopeChild]:
        """Collect in name order, ignoring `python_functions`. Collect `runTest` only if there is no other test."""

        def collect_methods(names: list[str]) -> list[ScopeChild]:
            methods = [(name, self._evaluator.force_value(scope.members[name])) for name in names]
            return [test for method in methods if (test := self._collect_function(scope, *method))]

        tests = collect_methods(sorted(name for name in scope.members if name.startswith("test")))
        return tests or collect_methods(["runTest"] if "runTest" in scope.members else [])


def _create_setup_fixtures(scope: CollectorScope, features: PytestFeatures) -> list[FixtureDefinition]:
    """Return the autouse fixtures that pytest creates for `setup_module`, `setUpClass` and similar functions."""
    container, members = scope.container, scope.members
    table: Sequence[tuple[str, str, str]]
    if not isinstance(container, ClassModel):
        table = MODULE_SETUP_FIXTURES
    elif scope.is_testcase and members.get("__unittest_skip__") is True:
        table = SKIPPED_TESTCASE_FIXTURES if features.skipped_case_fixture else ()
    else:
        table = TESTCASE_SETUP_FIXTURES if scope.is_testcase else CLASS_SETUP_FIXTURES
    suffix = container.qualified_name if isinstance(container, ClassModel) else container.name
    return [
        FixtureDefinition(f"{prefix}_{suffix}", fixture_scope, ("request",), autouse=True)
        for prefix, fixture_scope, names in table
        if not names or any(not isinstance(members.get(name), FixtureFunctionModel | None) for name in names.split())
    ]


def _approximate_mro(cls: ClassModel) -> list[ClassModel]:
    """Return `cls` and its bases, breadth first, using the first candidate for each unresolved base."""
    classes = [cls]
    for entry in classes:
        bases = (candidate for base in entry.bases for candidate in get_candidates(base)[:1])
        classes += [base for base in bases if isinstance(base, ClassModel) and base not in classes]
    return classes


def _has_test_flag(value: Value) -> bool:
    """Return whether `__test__` may make pytest collect `value` under any name."""
    if isinstance(value, ClassModel):
        classes = (value, *value.get_resolved_ancestors())
        return any(cls.namespace.get("__test__", False) is not False for cls in classes)
    function = value.function if isinstance(value, DescriptorModel) else value
    return isinstance(function, FunctionModel | PartialModel) and function.attributes.get("__test__") is True


def _may_be_testcase(cls: ClassModel) -> bool:
    """Return whether `cls` may derive from `unittest.TestCase`, without forcing its lazy bases.

    Assume that an imported base does not, unless its name or the test methods of `cls` suggest it.
    """
    classes = (cls, *cls.get_resolved_ancestors())
    has_tests = any(name.startswith("test") or name == "runTest" for entry in classes for name in entry.namespace)
    return any(_may_be_testcase_base(base, has_tests) for entry in classes for base in entry.bases)


def _may_be_testcase_base(base: Value, subclass_has_tests: bool) -> bool:
    if isinstance(base, NativeModel):
        return is_native_testcase(base.native_value)
    if not isinstance(base, LazyValue | UnknownValue):
        return False
    candidates = [candidate for candidate in get_candidates(base) if isinstance(candidate, ClassModel)]
    return (
        subclass_has_tests
        or (isinstance(base, UnknownValue) and not candidates)
        or bool(TESTING_WORD_PATTERN.search(getattr(base, "origin", "")))
        or any(map(_may_be_testcase, candidates))
    )
