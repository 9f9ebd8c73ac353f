"""Convert a file's tests and doctests into definitions with their cases, running `pytest_generate_tests` on each."""

import functools
import os
from collections.abc import Iterator
lazy import doctest

from suitelens.collection.results import CollectedDefinition
from suitelens.collection.static import pytest_api
from suitelens.collection.static.discovery import describe_custom_collector
from suitelens.collection.static.fixtures import FixtureTable
from suitelens.collection.static.items import FunctionSpec, ItemModel, SharedItemState, run_item_hooks
from suitelens.collection.static.members import CollectorScope, FunctionMember
from suitelens.collection.static.options import PytestObjectModel
from suitelens.collection.static.parametrize import CallSpecBuilder
from suitelens.collection.static.plugins import HookImplementation, find_hooks, sort_by_call_order
from suitelens.collection.static.pytest_api import FixtureFunctionModel, MarkModel, unpack_marks, unwrap_function
from suitelens.collection.static.session import StaticSession
from suitelens.collection.static.undecided import UndecidedReasons
from suitelens.evaluate.classes import ClassModel, InstanceModel, bind_member
from suitelens.evaluate.evaluator import Evaluator
from suitelens.evaluate.functions import DescriptorModel, FunctionModel
from suitelens.evaluate.modules import ImportReference, SourceModule
from suitelens.evaluate.natives import NativeModel
from suitelens.evaluate.values import LazyValue, UndecidableError, UnknownValue, Value
from suitelens.known_plugins import ASYNC_MODES
from suitelens.sizes import resolve_marked_size
from suitelens.source.syntax import DefinitionNode

DJANGO_DATABASE_RANK, DJANGO_TRANSACTION_RANK, DJANGO_DEFAULT_RANK = 1, 2, 3
GENERATE_HOOK = "pytest_generate_tests"
COLLECTOR_FACTORY_HOOKS = ("pytest_pycollect_makeitem", "pytest_pycollect_makemodule")
# Placeholders for pytest's two implementations, so that they can be sorted with the project's.
MARK_PARAMETRIZATION = HookImplementation(GENERATE_HOOK, None, {}, ("marks", 0))
FIXTURE_PARAMETRIZATION = HookImplementation(GENERATE_HOOK, None, {}, ("fixtures", 0))


class ItemBuilder:
    def __init__(self, session: StaticSession, path: str, reasons: UndecidedReasons) -> None:
        self._session, self._evaluator, self._path, self._reasons = session, session.evaluator, path, reasons
        self._plugins = plugins = session.plugins.get_applicable_plugins(os.path.dirname(path))
        self._callspec_builder = CallSpecBuilder(session.evaluator, session.config, path)
        if id_hooks := session.get_id_hooks(path):
            self._callspec_builder.id_maker.id_hook = functools.partial(self._call_id_hooks, id_hooks)
        modules = [(plugin.module, plugin.directory) for plugin in plugins if plugin.module]
        self._conftest_namespaces = [module.namespace for module, directory in modules if directory]
        self._plugin_packages = {module.name.partition(".")[0] for module, _ in modules}
        self._validated_fixtures: set[tuple[int, str]] = set()
        self._registered_generate_hooks = [
            MARK_PARAMETRIZATION,
            *(hook for plugin in plugins if plugin.is_initial for hook in plugin.get_hooks(GENERATE_HOOK)),
            FIXTURE_PARAMETRIZATION,
            *(hook for plugin in plugins if not plugin.is_initial for hook in plugin.get_hooks(GENERATE_HOOK)),
        ]
        self._generate_hooks_by_scope: dict[CollectorScope, list[HookImplementation]] = {}

    def build_definitions(self, module_scope: CollectorScope) -> list[CollectedDefinition]:
        session, reasons = self._session, self._reasons
        for name in COLLECTOR_FACTORY_HOOKS:
            for hook in session.plugins.get_hooks(name, self._plugins):
                reasons.add_reason(describe_custom_collector(hook))
        specs = list(self._iter_specs(module_scope))
        item_hooks = [*session.plugins.get_hooks("pytest_itemcollected", self._plugins), *session.item_hooks]
        if item_hooks and reasons.first is None:
            run_item_hooks(session, item_hooks, specs, reasons)
        for spec in specs:
            self._check_anyio_cases(spec)
        return [self._build_definition(spec) for spec in specs]

    def has_custom_generate_hook(self, scope: CollectorScope) -> bool:
        return any(hook.function is not None for hook in self._get_generate_hooks(scope))

    def build_spec(self, test: FunctionMember, scope: CollectorScope) -> FunctionSpec:
        spec = FunctionSpec(test, scope)
        with self._reasons.catch_unknown(f"{test.name} depends", test.location):
            spec.function_marks = unpack_marks(self._evaluator, test.function.attributes.get("pytestmark", []))
            self._evaluator.validate_read(test.function)
            self._evaluator.validate_read(test.function.attributes)
            self._add_plugin_marks(spec)
            self._add_fixtures(spec)
        return spec

    def _check_anyio_cases(self, spec: FunctionSpec) -> None:
        """Make the file undecided if a hook or a single case added the `anyio` mark, too late for `anyio_backend`."""
        if "anyio" not in self._plugin_packages or not spec.is_async or "anyio_backend" in spec.fixture_names:
            return
        if spec.has_mark("anyio") or any("anyio" in case.marks for case in spec.cases):
            message = f"anyio replaces the cases of {spec.test.name} after collection"
            self._reasons.add_message(message, spec.test.location)

    def _add_plugin_marks(self, spec: FunctionSpec) -> None:
        packages, is_hypothesis_test = self._plugin_packages, "is_hypothesis_test" in spec.test.function.attributes
        if (spec.is_async or (is_hypothesis_test and spec.test.unwrapped.is_async)) and not spec.scope.is_testcase:
            is_anyio_test = "anyio" in packages and (spec.has_mark("anyio") or self._is_auto_mode("anyio_mode"))
            if is_anyio_test and isinstance(spec.scope.members[spec.test.name], DescriptorModel):
                raise UndecidableError("how anyio treats a static or class method")
            if is_anyio_test:
                spec.function_marks.append(MarkModel("usefixtures", ["anyio_backend"]))
            if "pytest_asyncio" in packages and self._is_auto_mode("asyncio_mode") and not spec.has_mark("asyncio"):
                spec.plugin_marks.append(MarkModel("asyncio"))
        if is_hypothesis_test and "_hypothesis_pytestplugin" in packages:
            spec.plugin_marks.append(MarkModel("hypothesis"))

    def _is_auto_mode(self, setting: str) -> bool:
        mode = self._session.plugins.options.parse_arguments().values.get(setting)
        return bool((mode or self._session.config.get_plugin_ini(setting, "string", None)) == ASYNC_MODES[setting])

    def _add_fixtures(self, spec: FunctionSpec) -> None:
        evaluator, test, scope, marks = self._evaluator, spec.test, spec.scope, spec.marks
        arguments = [name for mark in marks if mark.name == "usefixtures" for name in mark.arguments]
        names = evaluator.resolve_recursively(arguments) if arguments else []
        if names and not all(isinstance(name, str) for name in names):
            raise UndecidableError("an argument of usefixtures that is not a string")
        if not scope.is_testcase:
            names.extend(pytest_api.get_requested_names(evaluator, test.function, is_method=test.is_method))
        spec.requests = tuple(dict.fromkeys(names))
        spec.initial_names = tuple(dict.fromkeys((*scope.fixtures.autouse_names, *spec.requests)))
        for mark in marks:
            if mark.name == "parametrize":
                spec.parametrized_names += self._callspec_builder.get_mark_names(mark)
                spec.direct_names |= self._callspec_builder.get_overriding_names(mark)
        spec.fixture_names = list(scope.fixtures.compute_closure(spec.initial_names, spec.direct_names))
        for name in spec.fixture_names:
            if name not in spec.direct_names and (id(scope), name) not in self._validated_fixtures:
                self._validate_fixture(name, scope)
                self._validated_fixtures.add((id(scope), name))

    def _validate_fixture(self, name: str, scope: CollectorScope) -> None:
        """Raise UndecidableError unless the definitions of the fixture `name` are all known."""
        if chain := scope.fixtures.chains.get(name):
            for fixture in chain:
                if fixture.unknown_cause is not None:
                    fixture.unknown_cause.raise_undecidable()
            return
        # A library import that `find_fixtures` did not force may be the missing fixture.
        for namespace in (*(parent.members for parent in scope.iter_chain()), *self._conftest_namespaces):
            if name in namespace and isinstance(self._evaluator.resolve_value(namespace[name]), FixtureFunctionModel):
                raise UndecidableError(f"the fixture {name}, which comes from a library")

    def _iter_specs(self, scope: CollectorScope) -> Iterator[FunctionSpec]:
        for child in scope.children if scope.uncollected_reason is None else ():
            if isinstance(child, CollectorScope):
                yield from self._iter_specs(child)
                continue
            self._callspec_builder.id_maker.is_best_effort = self._reasons.first is not None
            spec = self.build_spec(child, scope)
            if not scope.is_testcase:
                with self._reasons.catch_unknown(f"the cases of {child.name} depend", child.location):
                    self._generate_cases(spec)
            yield spec

    def _generate_cases(self, spec: FunctionSpec) -> None:
        fixtures, builder, calls = spec.scope.fixtures, self._callspec_builder, spec.parametrize_calls
        for hook in self._get_generate_hooks(spec.scope):
            if hook is MARK_PARAMETRIZATION:
                calls += [builder.build_mark_call(mark, fixtures) for mark in spec.marks if mark.name == "parametrize"]
            elif hook is FIXTURE_PARAMETRIZATION:
                overridden_names = {*spec.parametrized_names, *(name for call in calls for name in call.direct_names)}
                names = [name for name in spec.fixture_names if name not in overridden_names]
                calls += [call for name in names if (call := builder.build_fixture_call(name, fixtures)) is not None]
            else:
                self._call_generate_hook(hook, spec)
        if calls:
            if not all(name in spec.fixture_names for call in calls for name in call.names):
                raise UndecidableError("a parametrized name that the test does not take")
            spec.cases = builder.build_cases(calls)
            direct_names = spec.direct_names.union(*(call.direct_names for call in calls))
            spec.fixture_names = fixtures.prune_closure(spec.fixture_names, spec.initial_names, direct_names)

    def _get_generate_hooks(self, scope: CollectorScope) -> list[HookImplementation]:
        if scope not in self._generate_hooks_by_scope:
            hooks = self._registered_generate_hooks + self._find_declared_hooks(scope.module_scope)
            if scope.parent is not None:
                hooks += self._find_declared_hooks(scope)
            self._generate_hooks_by_scope[scope] = sort_by_call_order(hooks)
        return self._generate_hooks_by_scope[scope]

    def _find_declared_hooks(self, scope: CollectorScope) -> list[HookImplementation]:
        """Return the `pytest_generate_tests` of a test module or class, whose `hookimpl` options pytest ignores."""
        if GENERATE_HOOK not in scope.members:
            return []
        evaluator, function, container = self._evaluator, scope.members[GENERATE_HOOK], scope.container
        if isinstance(container, ClassModel):
            function = bind_member(evaluator, function, InstanceModel(evaluator, container), container)
        hooks = find_hooks(evaluator, {GENERATE_HOOK: function}, self._reasons, (scope.path, 1))
        return [hook._replace(options={}) for hook in hooks]

    def _call_generate_hook(self, hook: HookImplementation, spec: FunctionSpec) -> None:
        evaluator, shared = self._evaluator, SharedItemState(self._session, spec)
        definition, original_fixture_names = ItemModel(shared, None, []), list(spec.fixture_names)
        attributes = {name: shared.attributes[name] for name in ("config", "function", "cls", "module", "fixturenames")}
        metafunc = PytestObjectModel("metafunc", definition=definition, **attributes)

        def add_parametrize_call(*arguments: Value, **keywords: Value) -> None:
            evaluator.require_unconditional()
            call = self._callspec_builder.build_call(spec.scope.fixtures, *arguments, **keywords)
            spec.parametrize_calls.append(call)

        metafunc.add_methods(parametrize=add_parametrize_call)
        hook.evaluate_call(evaluator, metafunc=metafunc)
        metafunc.require_valid()
        definition.require_valid()
        has_changed_fixtures = evaluator.resolve_recursively(spec.fixture_names) != original_fixture_names
        if hook.is_wrapper or definition.marks or has_changed_fixtures:
            raise UndecidableError(f"what {GENERATE_HOOK} changes")

    def _call_id_hooks(self, hooks: list[HookImplementation], value: Value, name: str) -> str | None:
        evaluator, config = self._evaluator, self._session.plugins.config_model
        for hook in hooks:
            result = evaluator.resolve_value(hook.evaluate_call(evaluator, config=config, val=value, argname=name))
            if isinstance(result, str):
                return result
            if result is not None:
                raise UndecidableError("an ID that is not a string")
        return None

    def _build_definition(self, spec: FunctionSpec) -> CollectedDefinition:
        test, cases, rank = spec.test, spec.cases, 0
        if plugin_marks := tuple(mark.name for mark in spec.plugin_marks):
            cases = [case._replace(marks=case.marks + plugin_marks) for case in cases]
        attributes = dict.fromkeys([*test.function.attributes, *(["pytestmark"] if spec.function_marks else [])])
        if self._session.uses_django_order:
            rank = DJANGO_DEFAULT_RANK
            with self._reasons.catch_unknown(f"the order of {test.name} depends", test.location):
                rank = _compute_django_rank(self._evaluator, spec)
        mark_names, defining_path = tuple([mark.name for mark in spec.marks]), test.location[0]
        return CollectedDefinition(
            classes=spec.scope.class_names,
            name=test.name,
            line=test.unwrapped.first_line,
            marks=mark_names,
            own_mark_count=len(spec.function_marks),
            fixtures=tuple([name for name in spec.fixture_names if isinstance(name, str)]),
            is_async=spec.is_async,
            cases=tuple(cases),
            keywords=tuple(filter(self._session.config.features.is_keyword_attribute, attributes)),
            defined_in=None if defining_path == self._path else defining_path,
            rank=rank,
            marked_size=resolve_marked_size(_iter_mark_levels(spec)) if mark_names else None,
        )


def _compute_django_rank(evaluator: Evaluator, spec: FunctionSpec) -> int:
    """Return pytest-django's sort key: database tests run first, then transactional tests, then all others."""
    scope = spec.scope
    if "tags" in spec.test.function.attributes or (scope.parent is not None and "tags" in scope.members):
        raise UndecidableError("Django's tags, which become marks")
    base_names = {cls.name for cls in scope.mro if cls.module.name == "django.test.testcases"}
    if "TransactionTestCase" in base_names:
        return DJANGO_DATABASE_RANK if "TestCase" in base_names else DJANGO_TRANSACTION_RANK
    if any("django_db" in case.marks for case in spec.cases):
        raise UndecidableError("a django_db mark on a single case")
    mark = next((mark for mark in spec.marks if mark.name == "django_db"), None)
    flags = () if mark is None else (*mark.arguments[:2], *map(mark.keywords.get, ("transaction", "reset_sequences")))
    if any(map(evaluator.resolve_value, flags)) or {"transactional_db", "live_server"}.intersection(spec.fixture_names):
        return DJANGO_TRANSACTION_RANK
    return DJANGO_DATABASE_RANK if mark is not None or "db" in spec.fixture_names else DJANGO_DEFAULT_RANK


def _iter_mark_levels(spec: FunctionSpec) -> Iterator[list[str]]:
    """Yield the mark names of the function, of each class in the MRO, of the enclosing classes, and of the module."""
    yield [mark.name for mark in spec.function_marks]
    for scope in spec.scope.iter_chain():
        for marks in scope.mark_levels:
            yield [mark.name for mark in marks]


def collect_text_doctests(path: str, encoding: str, fixtures: FixtureTable) -> list[CollectedDefinition]:
    try:
        with open(path, encoding=encoding) as file:
            text = file.read()
    except OSError, ValueError, LookupError:
        raise UndecidableError("a text file that cannot be read") from None
    return [_build_doctest(os.path.basename(path), 1, fixtures)] if _has_examples(text) else []


def collect_module_doctests(module: SourceModule, fixtures: FixtureTable) -> list[CollectedDefinition]:
    """Return the `--doctest-modules` items of `module`, sorted by name."""
    if module.namespace.get("__test__", {}) not in ({}, None):
        raise UndecidableError("the module's __test__")
    body = module.syntax.tree.body
    docstrings = [(module.name, module.namespace["__doc__"], body[0].lineno if body else 1)]
    docstrings += _iter_docstrings(module, module.name, module.namespace, set())
    return [
        _build_doctest(name, line, fixtures)
        for name, docstring, line in sorted(docstrings, key=lambda entry: entry[0])
        if _has_examples(module.evaluator.resolve_value(docstring))
    ]


def _iter_docstrings(
    module: SourceModule, prefix: str, members: dict[str, Value], visited_ids: set[int]
) -> Iterator[tuple[str, Value, int]]:
    """Yield the qualified name, docstring and line of each function and class of `module`, under its first name."""
    evaluator = module.evaluator
    for name, value in list(members.items()):
        member = _unwrap_documented_member(evaluator, value)
        is_native = isinstance(member, NativeModel)
        if is_native and getattr(member.native_value, "__module__", None) == module.name and ">>>" in module.text:
            raise UndecidableError(f"the docstrings in {name}")
        if not isinstance(member, FunctionModel | ClassModel) or id(member) in visited_ids:
            continue
        if evaluator.resolve_value(member.get_attribute("__module__")) != module.name:
            continue
        visited_ids.add(id(member))
        unwrapped = unwrap_function(evaluator, member)
        node = unwrapped.node if isinstance(unwrapped, FunctionModel | ClassModel) else None
        defining_module = unwrapped.frame.module if isinstance(unwrapped, FunctionModel) else module
        body = defining_module.syntax.parse_body(node) if isinstance(node, DefinitionNode) else None
        if isinstance(member, ClassModel):
            evaluator.validate_read(member)
            yield from _iter_docstrings(module, f"{prefix}.{name}", member.namespace, visited_ids)
        yield f"{prefix}.{name}", member.get_attribute("__doc__"), body[0].lineno if body else 1


def _unwrap_documented_member(evaluator: Evaluator, value: Value) -> Value:
    """Return the object whose docstring doctest reads for `value`, or None for an unresolved non-definition."""
    if isinstance(value, LazyValue | UnknownValue) and not isinstance(value, ImportReference):
        definition_types = FunctionModel, ClassModel, DescriptorModel, FixtureFunctionModel
        if not any(isinstance(candidate, definition_types) for candidate in value.candidates):
            return None
        value = evaluator.resolve_value(value)
        if not isinstance(value, definition_types):
            raise UndecidableError("the docstring of a decorated definition")
    if isinstance(value, DescriptorModel | FixtureFunctionModel):
        return _unwrap_documented_member(evaluator, value.function)
    return value


def _has_examples(text: Value) -> bool:
    if not isinstance(text, str) or ">>>" not in text:
        return False
    try:
        return bool(doctest.DocTestParser().get_examples(text))
    except ValueError:
        raise UndecidableError("a malformed example") from None


def _build_doctest(name: str, line: int, fixtures: FixtureTable) -> CollectedDefinition:
    closure = fixtures.compute_closure(tuple(dict.fromkeys(fixtures.autouse_names)), frozenset())
    return CollectedDefinition((), name, line, (), 0, closure, kind="DoctestItem")
