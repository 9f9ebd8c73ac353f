"""pytest's configuration for one command line, computed without importing pytest."""

import os
import shlex
from collections.abc import Sequence, Set
from functools import cached_property
from itertools import takewhile
from typing import Any
lazy import glob

from suitelens.config import distributions, pytest_options
from suitelens.config.pytest_ini import BUILTIN_SETTINGS, ConfigFileFinder, RawIniValue, convert_ini_value
from suitelens.config.pytest_options import BUILTIN_OPTIONS, ParsedArguments, PytestOption, parse_arguments
from suitelens.config.versions import MAX_SUPPORTED_VERSION, PytestFeatures, is_supported_version
from suitelens.errors import UsageError
from suitelens.inputs import Input
from suitelens.paths import iter_ancestors, make_absolute

STRICT_FLAGS = ("strict", "strict_config", "strict_markers")


class PytestConfig:
    """The rootdir, ini settings and options that pytest would use for `arguments` when started in `cwd`."""

    def __init__(self, arguments: Sequence[str], cwd: str) -> None:
        pytest_distribution = distributions.find_distributions().get("pytest")
        self.release = (
            distributions.parse_release(pytest_distribution.version) if pytest_distribution else MAX_SUPPORTED_VERSION
        )
        major, minor = (*self.release, 0, 0)[:2]
        self.version = (major, minor)
        self.features = PytestFeatures(self.version)
        self.invocation_dir = cwd
        self.cli_arguments = tuple(arguments)

        # Like pytest, parse twice: the first pass locates the config file, whose `addopts` the second pass includes.
        initial_arguments = (*_split_addopts_variable(), *arguments)
        initial_parse = parse_arguments(initial_arguments, self.version)
        finder = ConfigFileFinder(cwd, self.features)
        self.rootdir, self.inifile, self._ini_values = finder.find_config(
            initial_parse.paths, initial_parse.values["inifilename"], initial_parse.values["rootdir"] or None
        )
        self._rejection_reason = finder.rejection_reason
        self._apply_overrides(initial_parse)
        self.arguments: tuple[str, ...] = (*self.get_ini("addopts"), *initial_arguments)
        self._parsed = parse_arguments(self.arguments, self.version)
        if self.features.overrides_in_addopts:
            self._apply_overrides(self._parsed)
        self.inputs: frozenset[Input] = frozenset(
            {*finder.inputs, ("environment", "PYTEST_ADDOPTS"), *_find_argument_files(self.arguments, cwd)}
        )

    @property
    def ini_names(self) -> frozenset[str]:
        return frozenset(self._ini_values)

    @property
    def builtin_ini_names(self) -> frozenset[str]:
        return frozenset(name for name, setting in BUILTIN_SETTINGS.items() if setting.min_version <= self.version)

    @property
    def location(self) -> tuple[str, int]:
        """The path and line at which a problem with the configuration is reported."""
        return self.inifile or self.rootdir, 1

    @cached_property
    def confcutdir_ancestors(self) -> frozenset[str]:
        """The directories above `--confcutdir`, from which pytest loads no conftest."""
        confcutdir = self._parsed.values["confcutdir"] or os.path.dirname(self.inifile or "") or self.rootdir
        return frozenset(list(iter_ancestors(make_absolute(confcutdir, self.invocation_dir)))[1:])

    def get_ini(self, name: str) -> Any:
        """Return the builtin setting `name`, or its default if the installed pytest predates it."""
        setting = BUILTIN_SETTINGS[name]
        if setting.min_version > self.version:
            return setting.default
        value = self.get_plugin_ini(name, setting.type_name, setting.default)
        if setting.choices and value not in setting.choices:
            raise UsageError(f"{self.inifile or '-o'}: {name} cannot be {value!r}")
        return value

    def get_plugin_ini(self, name: str, type_name: str | None, default: Any) -> Any:
        """Return the setting `name`, as if registered by `parser.addini` with `type_name` and `default`."""
        if (raw_value := self._ini_values.get(name)) is None:
            return default
        base_directory = os.path.dirname(self.inifile or "") or self.invocation_dir
        try:
            return convert_ini_value(raw_value, type_name or "string", base_directory)
        except ValueError as error:
            raise UsageError(f"{'-o' if raw_value.is_override else self.inifile}: {name}: {error}") from None

    def is_strict(self, category: str) -> bool:
        """Return whether strict checking applies to `category`: `config`, `markers` or `parametrization_ids`."""
        if self.features.strict_settings:
            category_setting = self.get_ini(f"strict_{category}")
            return bool(self.get_ini("strict") if category_setting is None else category_setting)
        values = self._parsed.values
        return bool(values.get(f"strict_{category}") or (category == "markers" and values["strict"]))

    def parse_arguments(self, plugin_options: Sequence[PytestOption] = ()) -> ParsedArguments:
        """Parse the command line, with `addopts`, given the `plugin_options` that plugins and conftests add."""
        return parse_arguments(self.arguments, self.version, plugin_options) if plugin_options else self._parsed

    def remove_option_values(self, parsed: ParsedArguments) -> list[str]:
        """Return `parsed.paths` without the words in `addopts` that may not be paths.

        Those are the values of an option whose plugin is not installed, as in `-n auto`, and packages for `--pyargs`.
        """
        paths, may_be_value = list(parsed.paths), False
        for argument in self.arguments[: len(self.arguments) - len(self.cli_arguments)]:
            if argument.startswith("-"):
                may_be_value = argument in parsed.unknown and "=" not in argument
            elif argument in paths:
                is_package = parsed.values["pyargs"] and not os.path.exists(os.path.join(self.invocation_dir, argument))
                if may_be_value or is_package:
                    paths.remove(argument)
        return paths

    def get_collection_arguments(self, paths: Sequence[str] | None = None) -> list[str]:
        """Return the arguments that pytest collects: `paths`, or else `testpaths`, or else the invocation directory.

        `paths` defaults to the positional arguments. `testpaths` applies only if pytest is invoked in the rootdir.
        """
        if paths is None:
            paths = self._parsed.paths
        if not paths and self.invocation_dir == self.rootdir:
            paths = self.expand_testpaths()
        return list(paths) or [self.invocation_dir]

    def expand_testpaths(self) -> list[str]:
        """Return the existing paths that `testpaths` matches, in pytest's order and relative to the rootdir."""
        matches = []
        for pattern in self.get_ini("testpaths"):
            if _has_wildcard(pattern):
                matches += sorted(glob.glob(pattern, root_dir=self.rootdir, recursive=True))
            elif pattern and os.path.lexists(os.path.join(self.rootdir, pattern)):  # Avoids importing glob.
                matches.append(pattern)
        return matches

    def find_testpaths_inputs(self) -> set[Input]:
        """Return the cache inputs that the result of `expand_testpaths` depends on."""
        inputs: set[Input] = set()
        for pattern in self.get_ini("testpaths"):
            parts = pattern.replace("/", os.sep).split(os.sep)
            for depth, part in enumerate(parts):
                parent_pattern = os.sep.join([*parts[:depth], "**/" if part == "**" else ""])
                for parent in glob.glob(parent_pattern, root_dir=self.rootdir, recursive=True) + [""] * (not depth):
                    directory = make_absolute(parent, self.rootdir)
                    inputs.add(
                        ("listing", directory) if _has_wildcard(part) else ("exists", make_absolute(part, directory))
                    )
        return inputs

    def get_cache_key(self, excluded_options: Set[str]) -> tuple[object, ...]:
        """Return plain data that identifies this configuration, ignoring each `dest` in `excluded_options`."""
        values, paths, unknown_options = self._parsed
        option_values = sorted((dest, value) for dest, value in values.items() if dest not in excluded_options)
        plugin_arguments = []
        for index, argument in enumerate(self.arguments):
            if argument in unknown_options:
                # The arguments after a plugin's option were parsed as paths, but may be its values.
                next_arguments = () if "=" in argument else self.arguments[index + 1 :]
                plugin_arguments.append(list(takewhile(paths.__contains__, next_arguments)))
        location = self.invocation_dir, self.rootdir, self.inifile
        return *location, sorted(self._ini_values.items()), option_values, unknown_options, plugin_arguments

    def find_unsupported_reason(self, parsed: ParsedArguments) -> str | None:
        """Return why static analysis cannot handle this configuration, or None. Unknown options are not checked."""
        if not is_supported_version(self.version):
            return f"static analysis does not support pytest {'.'.join(map(str, self.version))}"
        try:
            for name in self.ini_names & self.builtin_ini_names:
                self.get_ini(name)
        except UsageError as error:
            return str(error)
        for dest, option in pytest_options.UNSUPPORTED_OPTIONS.items():
            if parsed.values[dest]:
                return f"only pytest can apply {option}"
        return self._rejection_reason or self._find_unmet_requirement(parsed)

    def _find_unmet_requirement(self, parsed: ParsedArguments) -> str | None:
        """Return why pytest would refuse to start with the installed version and plugins, or None."""
        if distributions.parse_release(str(self.get_ini("minversion"))) > (*self.release, 0):
            return f"minversion requires pytest {self.get_ini('minversion')}"
        plugin_names = map(str.strip, parsed.values["plugins"])
        disabled_plugins = {name.removeprefix("no:") for name in plugin_names if name.startswith("no:")}
        if "cacheprovider" in disabled_plugins:
            disabled_plugins.add("stepwise")
        option_names = {argument.partition("=")[0] for argument in self.arguments}
        for plugin in sorted(disabled_plugins & BUILTIN_OPTIONS.keys()):
            if any(option_names.intersection(option.names) for option in BUILTIN_OPTIONS[plugin]):
                return f"the command line has an option of the disabled plugin {plugin}"
        entry_points = distributions.find_pytest_entry_points()
        loaded_distributions = {entry.distribution for entry in entry_points if entry.name not in disabled_plugins}
        if parsed.values["disable_plugin_autoload"] or os.environ.get("PYTEST_DISABLE_PLUGIN_AUTOLOAD"):
            loaded_distributions.clear()
        for requirement in self.get_ini("required_plugins"):
            name, _, min_version = requirement.partition(">=")
            name = distributions.normalize_distribution_name(name.strip())
            if name not in loaded_distributions or not _is_version_at_least(
                distributions.find_distributions()[name].version, min_version
            ):
                return f"required_plugins requires {requirement}"
        return None

    def _apply_overrides(self, parsed: ParsedArguments) -> None:
        if self.features.strict_settings:
            self._ini_values.update({name: RawIniValue("true") for name in STRICT_FLAGS if parsed.values[name]})
        for override in parsed.values["override_ini"] or ():
            name, separator, value = override.partition("=")
            if not separator:
                raise UsageError(f"-o/--override-ini expects option=value style (got: {override!r}).")
            self._ini_values[name] = RawIniValue(value, is_override=True)


def load_config(arguments: Sequence[str], cwd: str | None = None) -> PytestConfig:
    return PytestConfig(arguments, os.path.abspath(cwd) if cwd else os.getcwd())


def _split_addopts_variable() -> list[str]:
    try:
        return shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))
    except ValueError as error:
        raise UsageError(f"PYTEST_ADDOPTS: {error}") from None


def _has_wildcard(pattern: str) -> bool:
    return not set(pattern).isdisjoint("*?[")


def _is_version_at_least(version: str, min_version: str) -> bool:
    """Compare release segments. Return False if `min_version` has other parts, so that pytest evaluates it."""
    if min_version.strip("0123456789. "):
        return False
    return (*distributions.parse_release(version), 0, 0) >= distributions.parse_release(min_version.strip())


def _find_argument_files(arguments: Sequence[str], cwd: str) -> set[Input]:
    """Return the files that `@path` arguments refer to, recursively."""
    inputs: set[Input] = set()
    for argument in arguments:
        if argument.startswith("@") and os.path.isfile(path := os.path.join(cwd, argument[1:])):
            with open(path, errors="replace") as file:
                inputs |= {("file", path), *_find_argument_files(file.read().splitlines(), cwd)}
    return inputs
