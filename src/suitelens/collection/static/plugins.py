"""Load plugins and conftests in pytest's order, and find their hook implementations and fixtures."""

import functools
import os
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from suitelens.collection.results import UndecidedReason
from suitelens.collection.static.environment import ImportEnvironment
from suitelens.collection.static.fixtures import PYTESTER_FIXTURES, FixtureDefinition, find_fixtures
from suitelens.collection.static.options import ConfigModel, OptionRegistry, PytestObjectModel
from suitelens.collection.static.pytest_api import HOOK_OPTIONS_ATTRIBUTE, get_requested_names, unwrap_function
from suitelens.collection.static.undecided import (
    UndecidedReasons,
    find_import_failure,
    find_undecided_import,
    is_skipped_on_import,
)
from suitelens.config.distributions import EntryPoint, find_pytest_entry_points, get_installed_versions, parse_release
from suitelens.evaluate.classes import ClassModel, InstanceModel
from suitelens.evaluate.evaluator import UNDECIDED_FACT, EvaluationTrace, Evaluator
from suitelens.evaluate.functions import FunctionModel, PartialModel
from suitelens.evaluate.modules import SourceModule
from suitelens.evaluate.natives import call_value, ignore_call
from suitelens.evaluate.values import MISSING, SourceLocation, UndecidableError, UnknownValue, Value
from suitelens.known_plugins import MODELLED_PLUGINS, KnownPlugin
from suitelens.paths import iter_ancestors

IRRELEVANT_HOOK_PATTERN = re.compile(
    r"pytest_(runtest|report|terminal|fixture_|assert|xdist|pyfunc_call|sessionfinish|unconfigure|addhooks|plugins)"
)
"""Prefixes of the `pytest_*` names that are not evaluated as hooks, because no such hook affects collection."""
ITEM_AFFECTING_HOOKS = frozenset(
    "pytest_generate_tests pytest_make_parametrize_id pytest_ignore_collect pytest_itemcollected "
    "pytest_collection_modifyitems".split()
)
OPTIONAL_BUILTIN_PLUGINS = frozenset(
    "cacheprovider faulthandler stepwise junitxml pastebin logging warnings threadexception unraisableexception "
    "legacypath doctest subtests terminalprogress".split()
)
ESSENTIAL_BUILTIN_PLUGINS = frozenset("unittest python mark fixtures main skipping capture".split())
"""Disabling one of these with `-p no:NAME` makes the run undecided."""


class HookImplementation(NamedTuple):
    name: str
    function: Value
    options: Mapping[str, Value]
    location: SourceLocation

    @property
    def is_wrapper(self) -> bool:
        return bool(self.options.get("wrapper") or self.options.get("hookwrapper"))

    @property
    def is_trylast(self) -> bool:
        return bool(self.options.get("trylast") and not self.options.get("tryfirst"))

    def evaluate_call(self, evaluator: Evaluator, **arguments: Value) -> Value:
        """Call the hook with those `arguments` that its signature names, as pluggy does."""
        names = get_requested_names(evaluator, self.function, is_method=False)
        if not arguments.keys() >= set(names):
            raise UndecidableError(f"an argument of {self.name} that is not modelled")
        return evaluator.force_value(call_value(evaluator, self.function, [arguments[name] for name in names], {}))


def sort_by_call_order(hooks: Iterable[HookImplementation]) -> list[HookImplementation]:
    """Sort `hooks` from registration order: tryfirst and then plain ones, both reversed, followed by trylast ones."""
    hooks = list(hooks)
    leading_hooks = [hook for hook in reversed(hooks) if not hook.is_trylast]
    leading_hooks.sort(key=lambda hook: not hook.options.get("tryfirst"))
    return leading_hooks + [hook for hook in hooks if hook.is_trylast]


def find_hooks(
    evaluator: Evaluator, members: Mapping[str, Value], reasons: UndecidedReasons, location: SourceLocation
) -> list[HookImplementation]:
    hooks = []
    for name, value in members.items():
        if not name.startswith("pytest_") or IRRELEVANT_HOOK_PATTERN.match(name):
            continue
        function = evaluator.force_value(value)
        if isinstance(function, FunctionModel | PartialModel):
            unbound = function.function if isinstance(function, PartialModel) else function
            options = getattr(unbound, "attributes", {}).get(HOOK_OPTIONS_ATTRIBUTE, {})
            unwrapped, hook_location = unwrap_function(evaluator, function), location
            if isinstance(unwrapped, FunctionModel):
                hook_location = unwrapped.frame.module.path, unwrapped.node.lineno
            hooks.append(HookImplementation(options.get("specname") or name, function, options, hook_location))
        elif isinstance(function, UnknownValue) and _may_be_function(function):
            reasons.add_unknown(f"the hook {name} depends", function, location)
    return hooks


def _may_be_function(value: UnknownValue) -> bool:
    """Return False if no candidate is a function, as for the name that `try: import pytest_asyncio` binds."""
    return not value.candidates or any(isinstance(candidate, FunctionModel) for candidate in value.candidates)


class LoadedPlugin:
    """A plugin module, a conftest, or an object that a hook registered."""

    def __init__(self, name: str, path: str, facts: KnownPlugin | None = None) -> None:
        self.name = name
        self.path = path
        self.facts = facts
        """Set if the effect of its hooks is modelled, so that they are not evaluated."""
        self.directory: str | None = None
        """For a conftest, the directory that it applies to."""
        self.module: SourceModule | None = None
        self.hooks: list[HookImplementation] = []
        self.fixtures: list[FixtureDefinition] = []
        self.undecided_reason: UndecidedReason | None = None
        """Why `fixtures` may be incomplete."""
        self.skips_directory = False
        self.trace = EvaluationTrace()
        self.is_initial = True
        """Registered before the session starts, so that its hooks are called after the fixture manager's."""

    def get_hooks(self, *names: str) -> list[HookImplementation]:
        """Return its implementations of the hooks `names` that have to be evaluated."""
        return [] if self.facts is not None else [hook for hook in self.hooks if hook.name in names]


class PluginRegistry:
    """The static counterpart of pytest's plugin manager. `reasons` are those of the whole run."""

    def __init__(self, environment: ImportEnvironment, reasons: UndecidedReasons) -> None:
        config = environment.config
        self._environment, self._evaluator, self._reasons = environment, environment.evaluator, reasons
        self._config_location = config.location
        self._hook_names: set[str] = set()
        self._applicable_plugins: dict[tuple[str, int], tuple[LoadedPlugin, ...]] = {}
        self._manager_model = PytestObjectModel("the plugin manager")
        self._manager_model.add_methods(register=self._register_object, add_hookspecs=ignore_call)
        self._manager_model.add_methods(hasplugin=self._has_plugin, has_plugin=self._has_plugin)
        self._manager_model.add_methods(getplugin=self._get_plugin, get_plugin=self._get_plugin)
        self.options = OptionRegistry(self._evaluator, config)
        self.config_model = ConfigModel(self._evaluator, config, self.options, self._manager_model)
        self.registered: list[LoadedPlugin] = []
        self.conftests: dict[str, LoadedPlugin] = {}
        self.blocked_names: set[str] = set()
        self.has_unevaluated_plugins = False
        self.has_skipped_directories = False
        self._is_configured = False

    def load_initial_plugins(self) -> None:
        """Load the plugins from `-p`, entry points and `PYTEST_PLUGINS`, in that order."""
        options = self._environment.config.parse_arguments().values
        requested_names = [name.strip() for name in options["plugins"]]
        disabled_names = [name.removeprefix("no:") for name in requested_names if name.startswith("no:")]
        self.blocked_names = {*disabled_names, *(f"pytest_{name}" for name in disabled_names)}
        for name in sorted(self.blocked_names & ESSENTIAL_BUILTIN_PLUGINS):
            self._reasons.add_message(f"pytest's plugin {name} is disabled", self._config_location)
        for name in requested_names:
            if not name.startswith("no:"):
                self._load_by_name(name)
        for variable in ("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "PYTEST_PLUGINS"):
            self._evaluator.record_input("environment", variable)
        if not (options["disable_plugin_autoload"] or os.environ.get("PYTEST_DISABLE_PLUGIN_AUTOLOAD")):
            for entry_point in find_pytest_entry_points():
                self._load_module(entry_point.name, entry_point)
        for name in filter(None, os.environ.get("PYTEST_PLUGINS", "").split(",")):
            self._load_by_name(name)

    def load_conftest(self, directory: str) -> None:
        path = os.path.join(directory, "conftest.py")
        self._environment.add_import_root(path)
        plugin = self.conftests[directory] = LoadedPlugin(path, path)
        plugin.directory = directory
        create_module = functools.partial(self._environment.create_module, path, is_shared=True)
        self._register_module(plugin, self._evaluator.run_isolated(create_module, plugin.trace), None)

    def configure_plugins(self) -> None:
        """Call `pytest_configure` of the registered plugins now, and of each later one when it is registered."""
        for plugin in self.registered[::-1]:
            self._configure_plugin(plugin)
        self._is_configured = True

    def call_passive_hook(self, hook: HookImplementation, **arguments: Value) -> Value:
        """Evaluate a hook that should not affect collection. If it may, make the run undecided and return None."""
        reasons = self._reasons
        with self._evaluator.use_budget(), reasons.catch_unknown(f"the effect of {hook.name} depends", hook.location):
            result = hook.evaluate_call(self._evaluator, **arguments)
            for value in (*arguments.values(), self.config_model):
                if isinstance(value, PytestObjectModel):
                    value.require_valid()
            return result
        return None

    def has_hook(self, name: str) -> bool:
        return name in self._hook_names

    def get_hooks(self, name: str, plugins: Iterable[LoadedPlugin] | None = None) -> list[HookImplementation]:
        """Return the implementations of the hook `name` in `plugins` (by default, all), in call order."""
        plugins = self.registered if plugins is None else plugins
        return sort_by_call_order(hook for plugin in plugins for hook in plugin.get_hooks(name))

    def get_applicable_plugins(self, directory: str) -> tuple[LoadedPlugin, ...]:
        """Return the plugins, and the conftests of `directory` and its ancestors, in registration order."""
        if (key := (directory, len(self.registered))) not in self._applicable_plugins:
            directories = {None, *iter_ancestors(directory)}
            self._applicable_plugins[key] = tuple(
                [plugin for plugin in self.registered if plugin.directory in directories]
            )
        return self._applicable_plugins[key]

    def is_mark_registered(self, name: str) -> bool:
        """Return whether the mark `name` is registered.

        A modelled plugin's `pytest_configure` is not evaluated, so search its source for a string that starts with it.
        """
        if name in self.options.registered_marks:
            return True
        sources = (plugin.module.text for plugin in self.registered if plugin.facts is not None and plugin.module)
        return any(f"{quote}{name}{end}" in text for text in sources for quote in "\"'" for end in f":({quote}")

    def _load_by_name(self, name: str) -> None:
        if name == "pytester" and not self._is_name_taken(name):
            self.registered.append(plugin := LoadedPlugin(name, "", KnownPlugin()))
            plugin.fixtures = list(PYTESTER_FIXTURES)
            self.options.registered_marks.add("pytester_example_path")
        elif name not in OPTIONAL_BUILTIN_PLUGINS | ESSENTIAL_BUILTIN_PLUGINS:
            self._load_module(name, next((entry for entry in find_pytest_entry_points() if entry.name == name), None))

    def _is_name_taken(self, name: str) -> bool:
        return name in self.blocked_names or any(plugin.name == name for plugin in self.registered)

    def _load_module(self, name: str, entry_point: EntryPoint | None) -> None:
        if self._is_name_taken(name):
            return
        evaluator, importer = self._evaluator, self._environment.importer
        module_name = entry_point.module if entry_point else name
        package = module_name.partition(".")[0]
        facts = MODELLED_PLUGINS.get(package)
        if facts and entry_point:
            version = parse_release(get_installed_versions().get(entry_point.distribution, ""))
            facts = facts if version >= facts.min_version else None
        plugin = LoadedPlugin(name, module_name, facts)

        def find_plugin_module() -> SourceModule:
            top_level = importer.find_module(package)
            directories = [directory + os.sep for directory in top_level.search_locations]
            self._environment.plugin_path_prefixes += (*directories, top_level.path or os.devnull)
            module = importer.find_module(module_name)
            if not isinstance(module, SourceModule) or (entry_point and entry_point.attribute):
                raise UndecidableError("a plugin that is not a module of Python source")
            return module

        module = evaluator.run_isolated(lambda: evaluator.try_evaluate(find_plugin_module), plugin.trace)
        if isinstance(module, UnknownValue) or any(other.module is module for other in self.registered):
            evaluator.trace.merge_once(plugin.trace)
            cause = module.reason if isinstance(module, UnknownValue) else "a module that is registered twice"
            self._reasons.add_message(f"loading the plugin {name} depends on {cause}", self._config_location)
            self.has_unevaluated_plugins |= isinstance(module, UnknownValue)
        else:
            self._register_module(plugin, module, package)

    def _register_module(self, plugin: LoadedPlugin, module: SourceModule, package: str | None) -> None:
        plugin.module, plugin.path, plugin.is_initial = module, module.path, not self._is_configured
        self.registered.append(plugin)
        required_names = self._evaluator.run_isolated(
            lambda: self._evaluate_module(plugin, module, package), plugin.trace
        )
        if plugin.facts is None and not plugin.skips_directory:
            reason = find_undecided_import(plugin.trace, module.path)
            self._reasons.add_reason(reason)
            plugin.undecided_reason = plugin.undecided_reason or reason
        plugin.trace = plugin.trace.copy_without(UNDECIDED_FACT)
        self._evaluator.trace.merge_once(plugin.trace)
        if required_names and self._is_configured and plugin.directory:
            self._reasons.add_message("pytest_plugins is set in a non-top-level conftest", (module.path, 1))
        for name in required_names:
            self._load_by_name(name)

    def _evaluate_module(self, plugin: LoadedPlugin, module: SourceModule, package: str | None) -> list[str]:
        """Import `module`, store its hooks and fixtures in `plugin`, and return the names in its `pytest_plugins`."""
        evaluator, location, reasons = self._evaluator, (module.path, 1), UndecidedReasons()
        if plugin.directory:
            with reasons.catch_unknown("importing it depends", location):
                self._environment.import_parents(module)
        if module.trace is None:
            self._environment.importer.execute_module(module, is_eagerly_evaluated=True)
            self._environment.importer.share_globals(module)
        evaluator.try_evaluate(module.ensure_loaded)
        may_skip = plugin.directory and self._is_configured and reasons.first is None
        if may_skip and is_skipped_on_import(module, is_conftest=True):
            plugin.skips_directory = self.has_skipped_directories = True
            plugin.fixtures = find_fixtures(self.config_model, module.namespace, reasons, location)
            return []
        reasons.add_reason(find_import_failure(module))
        if plugin.facts is None:
            module.resolve_lazy_imports()  # pytest reads every attribute to find the fixtures.
        required_names: list[str] = []
        with reasons.catch_unknown("pytest_plugins depends", location):
            required_names = get_required_plugins(module)
        plugin.hooks = find_hooks(evaluator, module.namespace, reasons, location)
        if plugin.facts is None:
            self._reasons.add_reason(reasons.first)
        self._call_historic_hooks(plugin)
        fixture_package = None if module.in_project and plugin.facts is None else package
        plugin.fixtures = find_fixtures(self.config_model, module.namespace, reasons, location, package=fixture_package)
        plugin.undecided_reason = None if plugin.facts else reasons.first
        return required_names

    def _call_historic_hooks(self, plugin: LoadedPlugin) -> None:
        """Call the hooks that pytest calls as soon as `plugin` is registered."""
        evaluator, parser = self._evaluator, self.options.parser
        self._hook_names.update(hook.name for hook in plugin.hooks if plugin.facts is None)
        for hook in plugin.hooks:
            if hook.name == "pytest_addoption":
                manager = self._manager_model
                result = evaluator.try_evaluate(hook.evaluate_call, evaluator, parser=parser, pluginmanager=manager)
                self.options.is_complete &= not isinstance(result, UnknownValue) and parser.mutation_state is None
                if plugin.facts is not None:
                    self.config_model.clear_invalidation()
        if self._is_configured:
            self._configure_plugin(plugin)

    def _configure_plugin(self, plugin: LoadedPlugin) -> None:
        for hook in plugin.get_hooks("pytest_configure"):
            self.call_passive_hook(hook, config=self.config_model)

    def _register_object(self, instance: Value, name: Value = None) -> None:
        evaluator = self._evaluator
        instance = evaluator.resolve_value(instance)
        if not (isinstance(instance, InstanceModel) and isinstance(instance.instance_class, ClassModel)):
            raise UndecidableError("a plugin that a hook registers")
        assert evaluator.frame is not None
        location = evaluator.frame.location or (evaluator.frame.module.path, evaluator.frame.line)
        members = instance.instance_class.get_members()
        methods = {
            key: evaluator.try_evaluate(instance.get_attribute, key) for key in members if key.startswith("pytest_")
        }
        plugin = LoadedPlugin(name if isinstance(name, str) else instance.instance_class.name, location[0])
        plugin.hooks = find_hooks(evaluator, methods, self._reasons, location)
        plugin.fixtures = find_fixtures(self.config_model, members, self._reasons, location, in_class=True)
        if plugin.fixtures or plugin.get_hooks(*ITEM_AFFECTING_HOOKS):
            evaluator.require_unconditional()
        self.registered.append(plugin)
        self._call_historic_hooks(plugin)

    def _has_plugin(self, name: Value) -> Value:
        """Model `pluginmanager.has_plugin`. Only a blocked or modelled plugin is known to be absent."""
        name = self._evaluator.resolve_value(name)
        if any(plugin.name == name for plugin in self.registered):
            return True
        is_modelled = name in MODELLED_PLUGINS or f"pytest_{name}".replace("-", "_") in MODELLED_PLUGINS
        is_absent = is_modelled or name in self.blocked_names
        return False if is_absent else UnknownValue(f"whether the plugin {name} is active")

    def _get_plugin(self, name: Value) -> Value:
        return None if self._has_plugin(name) is False else UnknownValue("another plugin")


def get_required_plugins(module: SourceModule) -> list[str]:
    value = module.namespace.get("pytest_plugins", MISSING)
    value = None if value is MISSING else module.evaluator.resolve_recursively(value)
    names = value.split(",") if isinstance(value, str) else list(module.evaluator.iterate_value(value or ()))
    if not all(isinstance(name, str) for name in names):
        raise UndecidableError("an entry of pytest_plugins that is not a string")
    return list(filter(None, names))
