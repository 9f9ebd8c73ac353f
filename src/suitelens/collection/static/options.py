"""Models of the `parser` and `config` objects that hooks receive, and the options and settings that hooks add."""

from functools import cached_property
from typing import override
lazy from pathlib import Path

from suitelens.config.pytest_config import PytestConfig
from suitelens.config.pytest_ini import BUILTIN_MARKS, parse_mark_name
from suitelens.config.pytest_options import CACHE_NEUTRAL_OPTIONS, ParsedArguments, PytestOption, iter_builtin_options
from suitelens.errors import UsageError
from suitelens.evaluate.classes import ClassModel
from suitelens.evaluate.evaluator import DeferredValue, Evaluator, ProgramError
from suitelens.evaluate.natives import NativeModel, ObjectModel, create_attribute_error, ignore_call
from suitelens.evaluate.values import MISSING, MutationState, UndecidableError, UnknownValue, Value

DEFAULTS_BY_ACTION = frozendict(
    store=None, store_true=False, store_false=True, store_const=None, append=None, count=None
)
COLLECTION_OPTIONS = frozenset(
    "keyword markexpr deselect ignore ignore_glob file_or_dir doctestmodules doctestglob importmode pyargs "
    "keepduplicates lf failedfirst newfirst collect_in_virtualenv noconftest confcutdir".split()
)
"""The `dest` of each option that controls what is collected."""
XDIST_WORKER_ATTRIBUTES = ("workerinput", "slaveinput")


class OptionRegistry:
    """pytest's command-line options, ini settings and registered marks, with those that plugins add."""

    def __init__(self, evaluator: Evaluator, config: PytestConfig) -> None:
        self._evaluator, self._config = evaluator, config
        self._plugin_options: list[PytestOption] = []
        self._defaults: dict[str, Value] = {}
        self._opaque_options: set[str] = set()
        """The options whose argument is converted by a `type` or `action` that is not modelled."""
        self._parsed_arguments: ParsedArguments | None = None
        self._destinations = {
            name: _get_destination(option.names, option.attributes.get("dest"))
            for option in iter_builtin_options(config.version)
            for name in option.names
        }
        self.assigned_values: dict[str, Value] = {}
        self.plugin_settings: dict[str, tuple[Value, Value]] = {}
        """The type and default of each ini setting that a plugin added."""
        self.is_complete = True
        """False if a plugin may have added options that are not known."""
        self.registered_marks = {*BUILTIN_MARKS, *map(parse_mark_name, config.get_ini("markers"))}

    @cached_property
    def parser(self) -> ObjectModel:
        parser = ObjectModel("the parser")
        parser.add_methods(
            addoption=self._add_option,
            _addoption=self._add_option,
            addini=self._add_setting,
            getgroup=lambda *_, **__: parser,
        )
        return parser

    def _add_option(self, *names: Value, **attributes: Value) -> None:
        evaluator = self._evaluator
        names_and_dest = evaluator.try_evaluate(evaluator.resolve_recursively, (names, attributes.get("dest")))
        if isinstance(names_and_dest, UnknownValue):
            self.is_complete = False
            return
        names, destination = names_and_dest[0], _get_destination(*names_and_dest)
        self._destinations |= dict.fromkeys(names, destination)
        if self._is_custom_store_action(attributes.get("action")):
            attributes["action"] = "store"
            self._opaque_options.add(destination)
        parsing = evaluator.try_evaluate(self._resolve_parsing_attributes, attributes)
        if isinstance(parsing, UnknownValue):
            self._defaults[destination] = UnknownValue(f"the option {names[0]}")
            return
        converter = evaluator.force_value(attributes.get("type"))
        default = attributes.get("default", DEFAULTS_BY_ACTION[parsing["action"]])
        if isinstance(converter, NativeModel) and converter.native_value in (str, int, float):
            parsing["type"] = converter.native_value
        elif converter is not None or (parsing["action"] in ("append", "count") and default is not None):
            self._opaque_options.add(destination)
            parsing.pop("choices", None)
        if isinstance(evaluator.force_value(default), str) and converter is not None and parsing.get("type") is not str:
            default = UnknownValue(f"the option {names[0]}")  # argparse passes a string default through `type`.
        self._defaults.setdefault(destination, evaluator.apply_condition(default))
        self._plugin_options.append(PytestOption(names, parsing | {"dest": destination, "default": None}))
        self._parsed_arguments = None

    def _is_custom_store_action(self, action: Value) -> bool:
        """Return whether `action` is a plugin's action class that consumes arguments as "store" does."""
        action = self._evaluator.force_value(action)
        return isinstance(action, ClassModel) and not (
            "__init__" in action.namespace or action.get_resolved_ancestors()
        )

    def _resolve_parsing_attributes(self, attributes: dict[str, Value]) -> dict[str, Value]:
        """Return the `attributes` of `addoption` that determine how the command line is parsed."""
        resolve = self._evaluator.resolve_recursively
        parsing = {name: resolve(attributes[name]) for name in ("action", "nargs", "const") if name in attributes}
        if not isinstance(parsing.setdefault("action", "store"), str) or parsing["action"] not in DEFAULTS_BY_ACTION:
            raise UndecidableError("an option with a custom action")
        choices = self._evaluator.try_evaluate(resolve, attributes.get("choices"))
        return parsing | ({"choices": choices} if isinstance(choices, list | tuple) else {})

    def _add_setting(
        self, name: Value, help: Value = "", type: Value = None, default: Value = MISSING, **options: Value
    ) -> None:
        for alias in (name, *options.get("aliases", ())):
            self.plugin_settings[self._evaluator.resolve_value(alias)] = type, default

    def parse_arguments(self) -> ParsedArguments:
        """Parse the command line with the options that have been added so far. Raise UsageError if it is invalid."""
        if self._parsed_arguments is None:
            has_unknown_arguments = self._config.parse_arguments().unknown
            self._parsed_arguments = self._config.parse_arguments(self._plugin_options if has_unknown_arguments else ())
        return self._parsed_arguments

    def is_option_set(self, destination: str) -> bool:
        return self.parse_arguments().values.get(destination) not in (None, False)

    def get_option(self, name: str) -> Value:
        """Return the value of the option with the flag or `dest` `name`, or MISSING if there is no such option."""
        name = self._destinations.get(name, name)
        if name in self.assigned_values:
            return self.assigned_values[name]
        value, unknown = self.parse_arguments().values.get(name, MISSING), UnknownValue(f"the option {name}")
        if name in self._defaults:
            if value is None or value is MISSING:
                return self._defaults[name]
            return unknown if name in self._opaque_options else value
        if name in CACHE_NEUTRAL_OPTIONS:
            self._evaluator.record_input("arguments", "")
            if name not in COLLECTION_OPTIONS:
                return unknown
        if value is MISSING:
            return MISSING if self.is_complete else unknown
        return value if isinstance(value, bool | list | None) or name in COLLECTION_OPTIONS else unknown

    def get_setting(self, name: str) -> Value:
        unknown = UnknownValue(f"the setting {name}")
        try:
            if name not in self.plugin_settings:
                value = self._config.get_ini(name)
                return unknown if name in ("markers", "pythonpath") else value
            ini_type, default = self.plugin_settings[name]
            ini_type = self._evaluator.resolve_value(ini_type)
            if ini_type not in (None, "string", "bool", "linelist", "args"):
                return unknown
            if default is MISSING:
                default = {"bool": False, "linelist": [], "args": []}.get(ini_type, "")
            return self._config.get_plugin_ini(name, ini_type, default)
        except KeyError, UsageError:
            return unknown


class PytestObjectModel(ObjectModel):
    """An object that pytest passes to a hook. Passing it on to unevaluated code invalidates it."""

    is_invalidated_on_escape = True
    components: tuple[PytestObjectModel, ...] = ()

    def require_valid(self) -> None:
        """Raise UndecidableError if this object or one of its `components` was invalidated."""
        for model in (self, *self.components):
            if model.mutation_state is not None and model.mutation_state.invalidation_cause is not None:
                model.mutation_state.invalidation_cause.raise_undecidable()

    def mark_invalid(self, reason: str) -> None:
        self.mutation_state = self.mutation_state or MutationState()
        if self.mutation_state.invalidation_cause is None:
            self.mutation_state.invalidation_cause = UnknownValue(reason)

    def clear_invalidation(self) -> None:
        for model in (self, *self.components):
            model.mutation_state = None


class OptionNamespaceModel(PytestObjectModel):
    def __init__(self, evaluator: Evaluator, options: OptionRegistry) -> None:
        super().__init__("config.option")
        self._evaluator, self._options = evaluator, options

    @override
    def get_attribute(self, name: str) -> Value:
        value = self._options.get_option(name)
        if value is MISSING:
            raise create_attribute_error(name)
        return value

    @override
    def set_attribute(self, name: str, value: Value) -> None:
        if name in COLLECTION_OPTIONS:
            raise UndecidableError(f"a hook's change to the option {name}")
        self._options.assigned_values[name] = self._evaluator.apply_condition(value)


class StashModel(ObjectModel):
    """Accepts any item. Reading one is undecidable."""

    def __setitem__(self, _key: Value, _value: Value) -> None:
        pass


class ConfigModel(PytestObjectModel):
    def __init__(
        self, evaluator: Evaluator, config: PytestConfig, options: OptionRegistry, plugin_manager: PytestObjectModel
    ) -> None:
        option_namespace = OptionNamespaceModel(evaluator, options)
        super().__init__(
            "config",
            option=option_namespace,
            pluginmanager=plugin_manager,
            # Deferred because few hooks use them, and importing pathlib takes milliseconds.
            rootpath=DeferredValue(evaluator, lambda: Path(config.rootdir)),
            inipath=DeferredValue(evaluator, lambda: config.inifile and Path(config.inifile)),
            stash=StashModel("config.stash"),
        )
        self.evaluator, self._options = evaluator, options
        self._setting_lists: list[list[Value]] = []
        self.components = (option_namespace, plugin_manager)
        self.add_methods(
            getoption=self._get_option,
            getvalue=lambda name, path=None: self._get_option(name),
            getini=self._get_setting,
            addinivalue_line=self._add_ini_line,
            add_cleanup=ignore_call,
            issue_config_time_warning=ignore_call,
            get_verbosity=lambda *_: UnknownValue("the verbosity"),
            get_terminal_writer=lambda: UnknownValue("the terminal"),
        )

    @override
    def get_attribute(self, name: str) -> Value:
        if name in XDIST_WORKER_ATTRIBUTES:
            raise create_attribute_error(name)
        return super().get_attribute(name)

    @override
    def set_attribute(self, name: str, value: Value) -> None:
        if name in ("args", "hook", "option"):
            raise UndecidableError(f"a hook's change to config.{name}")
        self.attributes[name] = self.evaluator.apply_condition(value)

    @override
    def require_valid(self) -> None:
        super().require_valid()
        setting_lists, self._setting_lists = self._setting_lists, []
        if any(self.evaluator.is_mutated_since(value, 0) for value in setting_lists):
            raise UndecidableError("a hook's change to a list that getini() returned")

    def _get_setting(self, name: Value) -> Value:
        value = self._options.get_setting(name := self.evaluator.resolve_value(name))
        if type(value) is list and name not in (*self._options.plugin_settings, "filterwarnings"):
            self._setting_lists.append(value := list(value))  # pytest returns the list that it uses itself.
        return value

    def _get_option(self, name: Value, default: Value = MISSING, skip: Value = False) -> Value:
        value = self._options.get_option(self.evaluator.resolve_value(name))
        if value is MISSING and default is MISSING:
            raise ProgramError(ValueError(f"no option named {name}"))
        return default if value is MISSING else value

    def _add_ini_line(self, name: Value, line: Value) -> None:
        name = self.evaluator.resolve_value(name)
        if name not in ("markers", "filterwarnings"):
            raise UndecidableError(f"a hook's change to the setting {name}")
        line = self.evaluator.try_evaluate(self.evaluator.resolve_value, line)
        first_field = parse_mark_name(line) if isinstance(line, str) else ""  # A mark's name or a filter's action.
        if name == "markers":
            self._options.registered_marks.add(first_field)
        else:
            self.evaluator.record_fact("filter", first_field)


def _get_destination(names: tuple[str, ...], dest: Value) -> str:
    """Return the attribute in which argparse stores the option with the flags `names`."""
    long_name = next((name for name in names if name.startswith("--")), names[0])
    return str(dest or long_name.lstrip("-").replace("-", "_"))
