"""The session-level phase of a run: load the plugins and conftests, discover the files, and build the plan."""

import ast
import builtins
import glob
import os
from collections.abc import Callable, Sequence, Set
from typing import NoReturn, override

from suitelens.cache.fingerprints import compute_digest
from suitelens.collection.results import CollectionPlan, UndecidedReason
from suitelens.collection.static.discovery import FileDiscovery
from suitelens.collection.static.environment import ImportEnvironment
from suitelens.collection.static.fixtures import BUILTIN_FIXTURES, PYTESTER_FIXTURES, FixtureDefinition, FixtureTable
from suitelens.collection.static.options import ConfigModel, PytestObjectModel
from suitelens.collection.static.plugins import HookImplementation, LoadedPlugin, PluginRegistry, get_required_plugins
from suitelens.collection.static.undecided import UndecidedReasons, find_undecided_import
from suitelens.errors import UsageError
from suitelens.evaluate.evaluator import UNDECIDED_FACT, EvaluationTrace
from suitelens.evaluate.modules import SourceModule
from suitelens.evaluate.values import UnknownValue, Value
from suitelens.nodeids import get_nodeid_path
from suitelens.paths import make_absolute
from suitelens.source.file import Source
from suitelens.source.syntax import MUTATING_METHODS, get_root_name
from suitelens.state_keys import SharedStateKey

ID_HOOK = "pytest_make_parametrize_id"
ITEM_LIST_HOOKS = ("pytest_collection_modifyitems", "pytest_collection_finish")
GLOBAL_HOOKS = (*ITEM_LIST_HOOKS, ID_HOOK, "pytest_configure", "pytest_addoption")
"""The hooks that affect every file, even if a conftest in another directory implements them."""
FIRST_RESULT_HOOKS = ("pytest_cmdline_main", "pytest_collection", "pytest_make_collect_report")
"""An implementation that returns a result replaces pytest's."""
NOTIFICATION_HOOKS = ("pytest_collectstart", "pytest_collectreport")
OPAQUE_HOOK_ARGUMENTS = ("args", "collector", "parser", "report")
PLAN_ONLY_KINDS = ("listing", "warning", UNDECIDED_FACT, "mark")
"""The kinds of start-up inputs and facts that a file's result does not inherit."""
DJANGO_SETTINGS_OPTIONS = ("ds", "DJANGO_SETTINGS_MODULE", "$DJANGO_SETTINGS_MODULE")
"""pytest-django reorders the tests only if one of these is set."""
WARNING_ACTIONS = ("default", "always", "all", "ignore", "module", "once", "error")
MISSPELLED_MARKS = frozenset({"parameterize", "parametrise", "parameterise"})
PLUGINS_KEY = SharedStateKey("pytest", "plugins")


class ItemListModel(PytestObjectModel):
    """The session's list of items, unknown if `items` is None. The only supported use is a `for` loop."""

    def __init__(self, items: Sequence[Value] | None = None) -> None:
        super().__init__("the list of items")
        self._items = items
        self.was_iterated = False

    @override
    def get_loop_iterable(self, loop: ast.For, bound_names: Set[str]) -> Value:
        if not _has_independent_iterations(loop, bound_names):
            self.raise_undecidable()
        self.was_iterated = True
        return UnknownValue("an item") if self._items is None else list(self._items)

    @override
    def raise_undecidable(self, *_: object) -> NoReturn:
        self.mark_invalid("the list of items as a whole")
        super().raise_undecidable()

    @override
    def __bool__(self) -> bool:
        return super().raise_undecidable() if self._items is None else True

    __len__ = __getitem__ = raise_undecidable


class SessionModel(PytestObjectModel):
    def __init__(self, config: ConfigModel, items: ItemListModel) -> None:
        super().__init__("the session", config=config, items=items)
        self.components = (items,)

    @override
    def set_attribute(self, name: str, value: Value) -> None:
        if name == "items":
            super().set_attribute(name, value)


class StaticSession:
    """The state that all files of a run share: the plan, the plugins, and the fixtures visible in each directory."""

    def __init__(self, environment: ImportEnvironment) -> None:
        """Build `plan`. Raise UsageError for an invalid path or node ID."""
        self.config = config = environment.config
        self.environment = environment
        self.evaluator = evaluator = self.environment.evaluator
        self._reasons = UndecidedReasons()
        self.plugins = PluginRegistry(self.environment, self._reasons)
        self.discovery = FileDiscovery(self.environment, self.plugins, self._reasons)
        self.item_hooks: list[HookImplementation] = []
        """The `ITEM_LIST_HOOKS` implementations that iterate over the items."""
        self.uses_django_order = False
        self._fixture_tables: dict[tuple[LoadedPlugin, ...], FixtureTable] = {}
        self._inherited_traces: dict[tuple[LoadedPlugin, ...], EvaluationTrace] = {}

        self.plan_trace = EvaluationTrace()
        arguments = evaluator.run_isolated(self._start_session, self.plan_trace)
        self._common_trace = self.plan_trace.copy_without(*PLAN_ONLY_KINDS)
        evaluator.run_isolated(lambda: self.discovery.discover_files(arguments), self.plan_trace)
        evaluator.run_isolated(self._check_session_hooks, hooks_trace := EvaluationTrace())
        self.plan_trace.merge_once(hooks_trace)
        self._common_trace.merge_once(hooks_trace)  # It determines `item_hooks`, which every file depends on.

        filters = [*config.get_ini("filterwarnings"), *(config.parse_arguments().values["pythonwarnings"] or ())]
        self._warnings_may_raise = any(map(_may_raise_pytest_warning, (*filters, *self.plan_trace.get_facts("filter"))))
        if not all(map(_is_valid_warning_filter, filters)):
            self._reasons.add_message("pytest may reject a warning filter", self.config.location)
        self._has_strict_marks = self._warnings_may_raise or config.is_strict("markers")
        config_path, _ = config.location
        self._reasons.add_reason(find_undecided_import(self.plan_trace, config_path))
        self._reasons.add_reason(self.find_strictness_violation(self.plan_trace, config_path))

        conftests = self.plugins.conftests.values()
        self.conftest_writes: dict[str, set[SharedStateKey]] = {
            plugin.path: keys for plugin in conftests if (keys := plugin.trace.get_facts("write"))
        }
        global_plugins = [plugin for plugin in self.plugins.registered if plugin.get_hooks(*GLOBAL_HOOKS)]
        for plugin in global_plugins:
            self._common_trace.merge_once(plugin.trace)
        self.plan = CollectionPlan(
            tuple(self.discovery.targets),
            frozenset(self.discovery.packages),
            self._reasons.first,
            self._hash_hook_context(global_plugins, arguments),
            tuple(plugin.path for plugin in conftests),
            tuple(self.discovery.uncollected_files),
            tuple(self.discovery.unreadable_paths),
        )

    def run_traced[T](self, path: str, task: Callable[[], T]) -> tuple[T, EvaluationTrace]:
        """Run `task` for the file `path`. The returned trace excludes that of `get_inherited_trace`."""
        directory, trace = os.path.dirname(path), EvaluationTrace()
        self.evaluator.run_isolated(lambda: self.discovery.load_conftests(directory), trace)
        for ancestor in self.discovery.list_conftest_directories(directory):
            trace.inputs.add(("exists", os.path.join(ancestor, "conftest.py")))
        return self.evaluator.run_isolated(task, trace), trace

    def get_inherited_trace(self, path: str) -> EvaluationTrace:
        """Return the combined trace of the plugins and conftests that apply to the file `path`."""
        plugins = self.plugins.get_applicable_plugins(os.path.dirname(path))
        if plugins not in self._inherited_traces:
            combined_trace = self._inherited_traces[plugins] = EvaluationTrace()
            for trace in (self._common_trace, *(plugin.trace for plugin in plugins)):
                combined_trace.update_from(trace)
        return self._inherited_traces[plugins]

    def get_id_hooks(self, path: str) -> list[HookImplementation]:
        """Return `pytest_make_parametrize_id` of every conftest loaded before `path`, whatever its directory."""
        if not self.plugins.has_hook(ID_HOOK):
            return []
        return self.plugins.get_hooks(ID_HOOK, self.plugins.registered[: self.discovery.plugin_counts.get(path)])

    def get_inherited_fixtures(self, path: str, reasons: UndecidedReasons) -> FixtureTable:
        plugins, config = self.plugins.get_applicable_plugins(os.path.dirname(path)), self.config
        for plugin in plugins:
            reasons.add_reason(plugin.undecided_reason)
        if plugins not in self._fixture_tables:
            sorted_plugins = sorted(plugins, key=lambda plugin: len(plugin.directory or ""))
            fixtures = [*BUILTIN_FIXTURES, *(fixture for plugin in sorted_plugins for fixture in plugin.fixtures)]
            table = self._fixture_tables[plugins] = FixtureTable(config.features, fixtures)
            if not config.features.conftests_follow_plugins:
                sorted_plugins = sorted(
                    plugins, key=lambda plugin: max(len(plugin.directory or ""), len(config.rootdir))
                )
            autouse_names = (
                fixture.name for plugin in sorted_plugins for fixture in plugin.fixtures if fixture.autouse
            )
            table.autouse_names = (*config.get_ini("usefixtures"), *autouse_names)
        return self._fixture_tables[plugins]

    def import_test_module(self, path: str, reasons: UndecidedReasons, source: Source | None = None) -> SourceModule:
        module = self.environment.create_module(path, is_shared=False)
        with reasons.catch_unknown("importing it depends", (path, 1)):
            self.environment.import_parents(module)
        trace = self.environment.importer.execute_module(module, source, is_eagerly_evaluated=True)
        self.evaluator.trace.merge_once(trace)
        module.resolve_lazy_imports()  # pytest reads every attribute to find the fixtures.
        return module

    def find_required_plugin_fixtures(self, module: SourceModule, reasons: UndecidedReasons) -> list[FixtureDefinition]:
        """Return the fixtures from the `pytest_plugins` of a test module. Only `pytester` is supported.

        Loading any other plugin counts as a write of shared state, since it affects every later file too.
        """
        new_names = {"<unknown>"}
        with reasons.catch_unknown("pytest_plugins depends", (module.path, 1)):
            new_names = set(get_required_plugins(module)) - {plugin.name for plugin in self.plugins.registered}
        if new_names - {"pytester"}:
            self.evaluator.record_write(PLUGINS_KEY)
            reasons.add_message("it loads a plugin through pytest_plugins", (module.path, 1))
        return list(PYTESTER_FIXTURES) if "pytester" in new_names else []

    def find_strictness_violation(self, trace: EvaluationTrace, path: str) -> UndecidedReason | None:
        """Return a reason if `trace` has a warning that strict markers or an `error` filter may turn into an error."""
        unregistered_marks = {name for name in trace.get_facts("mark") if not self.plugins.is_mark_registered(name)}
        if rejected_marks := unregistered_marks if self._has_strict_marks else unregistered_marks & MISSPELLED_MARKS:
            message = f"the mark {min(rejected_marks)} is not registered, which pytest rejects here"
            return UndecidedReason(message, path, 1)
        if self._warnings_may_raise and (warnings := trace.get_facts("warning")):
            return UndecidedReason(f"pytest warns of {min(warnings)}, and warnings may be errors", path, 1)
        return None

    def _start_session(self) -> list[str]:
        """Load and configure the plugins and the initial conftests, and return the arguments to collect from."""
        plugins = self.plugins
        plugins.load_initial_plugins()
        for hook in plugins.get_hooks("pytest_load_initial_conftests"):
            self._call_session_hook(hook)
        self.environment.importer.models["os.environ"].checks_project_writes = True
        self._load_initial_conftests(self._get_collection_arguments())
        plugins.configure_plugins()
        for hook in plugins.get_hooks("pytest_sessionstart"):
            plugins.call_passive_hook(hook, session=SessionModel(plugins.config_model, ItemListModel()))
        arguments = self._get_collection_arguments()  # The conftests may have added options that consume arguments.
        self._check_configuration()
        if any(plugin.name == "django" and plugin.facts is not None for plugin in plugins.registered):
            self.uses_django_order = any(map(self._is_option_set, DJANGO_SETTINGS_OPTIONS))
        if self.uses_django_order:
            cause = UnknownValue("the directory of manage.py, which pytest-django adds to sys.path")
            self.environment.finder.unknown_path_cause = cause
        return arguments

    def _get_collection_arguments(self) -> list[str]:
        config = self.config
        try:
            paths = config.remove_option_values(self.plugins.options.parse_arguments())
        except UsageError as error:
            self._reasons.add_message(str(error), self.config.location)
            paths = config.remove_option_values(config.parse_arguments())
        if not paths and config.invocation_dir == config.rootdir and config.get_ini("testpaths"):
            self.evaluator.trace.inputs |= config.find_testpaths_inputs()
            if not config.expand_testpaths():
                self.evaluator.record_fact("warning", "testpaths that match nothing")
        return config.get_collection_arguments(paths)

    def _load_initial_conftests(self, arguments: list[str]) -> None:
        """Load the conftests that apply to each argument, and those of its `test*` subdirectories."""
        invocation_dir, load_conftests = self.config.invocation_dir, self.discovery.load_conftests
        paths = [make_absolute(get_nodeid_path(argument), invocation_dir) for argument in arguments]
        for path in [path for path in paths if os.path.exists(path)] or [invocation_dir]:
            if not os.path.isdir(path):
                load_conftests(os.path.dirname(path))
                continue
            load_conftests(path)
            self.evaluator.record_input("listing", path)
            for name in glob.iglob("test*", root_dir=path):
                if os.path.isdir(subdirectory := os.path.join(path, name)):
                    load_conftests(subdirectory)

    def _check_configuration(self) -> None:
        """Make the run undecided if an option or setting is unknown or not modelled."""
        config, options = self.config, self.plugins.options
        try:
            parsed_arguments = options.parse_arguments()
        except UsageError:
            return  # `_get_collection_arguments` has added the reason.
        for argument in parsed_arguments.unknown:
            location = (config.rootdir, 1) if argument in config.cli_arguments else self.config.location
            self._reasons.add_message(f"the option {argument.partition('=')[0]} is not known", location)
        messages = [config.find_unsupported_reason(parsed_arguments)]
        for name in sorted(config.ini_names - config.builtin_ini_names - options.plugin_settings.keys()):
            self.evaluator.record_fact("warning", f"the unknown setting {name}")
            if config.is_strict("config"):
                messages.append(f"the setting {name} is not known")
        if config.get_ini("max_warnings") is not None:
            messages.append("max_warnings is set")
        if config.get_ini("consider_namespace_packages"):
            messages.append("consider_namespace_packages is set")
        for plugin in self.plugins.registered:
            for name in filter(self._is_option_set, plugin.facts.unsupported_options.split() if plugin.facts else ()):
                messages.append(f"{name.lstrip('$')} lets the plugin {plugin.name} change what is collected")
        for message in filter(None, messages):
            self._reasons.add_message(message, self.config.location)

    def _is_option_set(self, name: str) -> bool:
        """`name` is the `dest` of an option, an ini setting or a `$VARIABLE`."""
        if name.startswith("$"):
            environ = self.environment.importer.models["os.environ"]
            return self.evaluator.try_evaluate(environ.get_evaluated_value, name[1:]) is not None
        return self.plugins.options.is_option_set(name) or name in self.config.ini_names

    def _call_session_hook(self, hook: HookImplementation) -> Value:
        config = self.plugins.config_model
        arguments = {argument: PytestObjectModel(argument) for argument in OPAQUE_HOOK_ARGUMENTS}
        session = SessionModel(config, ItemListModel())
        return self.plugins.call_passive_hook(hook, **arguments, config=config, early_config=config, session=session)

    def _check_session_hooks(self) -> None:
        """Evaluate the hooks that may change the whole run, and fill `item_hooks`. All conftests must be loaded."""
        plugins, config, reasons = self.plugins, self.plugins.config_model, self._reasons
        for name in (*FIRST_RESULT_HOOKS, *NOTIFICATION_HOOKS):
            for hook in plugins.get_hooks(name):
                result = self._call_session_hook(hook)
                if name in FIRST_RESULT_HOOKS and result is not None and not hook.is_wrapper:
                    reasons.add_message(f"the hook {name} may replace pytest's implementation", hook.location)
        for name in ITEM_LIST_HOOKS:
            for hook in plugins.get_hooks(name):
                items = ItemListModel()
                plugins.call_passive_hook(hook, config=config, items=items, session=SessionModel(config, items))
                if items.was_iterated:
                    self.item_hooks.append(hook)
        for hook in plugins.get_hooks("pytest_asyncio_loop_factories"):
            reasons.add_message(f"the hook {hook.name} adds cases", hook.location)
        if any(plugin.name == "django" for plugin in plugins.registered) and not self.uses_django_order:
            for conftest in plugins.conftests.values():
                if conftest.module is not None and "django" in conftest.module.text:
                    message = "it may set up Django, whose plugin then reorders the tests"
                    reasons.add_message(message, (conftest.path, 1))

    def _hash_hook_context(self, global_plugins: list[LoadedPlugin], arguments: list[str]) -> str:
        """Hash the inputs of a file's result that depend on which other files are collected."""
        has_late_id_hook = any(plugin.get_hooks(ID_HOOK) and not plugin.is_initial for plugin in global_plugins)
        generating_plugins = [plugin for plugin in self.plugins.registered if plugin.get_hooks("pytest_generate_tests")]
        context = (
            [(plugin.name, plugin.is_initial) for plugin in (*global_plugins, *generating_plugins)],
            self.environment.finder.describe_roots(),
            sorted(path for path in self.discovery.custom_collected_files if path.endswith(".py")),
            [(path, sorted(keys)) for path, keys in self.conftest_writes.items()],
            arguments if has_late_id_hook or self.config.parse_arguments().values["doctestmodules"] else None,
        )
        return compute_digest(*context)


def _is_valid_warning_filter(warning_filter: str) -> bool:
    """Check the action, and the category unless it needs an import."""
    action, _, category = map(str.strip, (*warning_filter.split(":"), "", "")[:3])
    is_known_action = any(name.startswith(action) for name in WARNING_ACTIONS)
    return is_known_action and ("." in category or hasattr(builtins, category or "Warning"))


def _may_raise_pytest_warning(warning_filter: str) -> bool:
    action, _, category = (*warning_filter.split(":"), "", "")[:3]
    is_third_party_category = "." in category and not category.startswith(("pytest.", "_pytest."))
    return "error".startswith(action.strip() or "?") and not is_third_party_category


def _has_independent_iterations(loop: ast.For, bound_names: Set[str]) -> bool:
    """Return whether no iteration of `loop` can affect a later one. `bound_names` are bound before it starts."""
    nodes = [node for statement in loop.body for node in ast.walk(statement)]
    if any(isinstance(node, ast.Return | ast.Global | ast.Nonlocal) for node in nodes) or _has_break(loop):
        return False
    target_names = {node.id for node in ast.walk(loop.target) if isinstance(node, ast.Name)}
    assigned_names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    mutated_names = {
        get_root_name(operand, through_methods=None) for node in nodes if (operand := _get_mutated_operand(node))
    }
    return not (assigned_names - target_names) & bound_names and mutated_names <= assigned_names | target_names


def _has_break(loop: ast.For) -> bool:
    """Return whether a `break` exits `loop` itself rather than a nested loop."""
    pending: list[ast.AST] = list(loop.body)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Break):
            return True
        pending += node.orelse if isinstance(node, ast.For | ast.While) else ast.iter_child_nodes(node)
    return False


def _get_mutated_operand(node: ast.AST) -> ast.expr | None:
    match node:
        case ast.Attribute(operand, ctx=ast.Store() | ast.Del()) | ast.Subscript(operand, ctx=ast.Store() | ast.Del()):
            return operand
        case ast.Call(ast.Attribute(operand, method)) if method in MUTATING_METHODS:
            return operand
        case ast.Call(ast.Name("next"), [ast.Name() as iterator, *_]):
            return iterator
    return None
