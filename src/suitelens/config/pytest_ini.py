"""pytest's ini settings: their types and defaults, and locating and parsing the config file that sets them."""

import os
import shlex
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple
lazy import fnmatch
lazy import re

lazy import iniconfig

from suitelens.config.toml import BYTE_ORDER_MARK, get_tool_table, parse_toml
from suitelens.config.versions import PytestFeatures
from suitelens.errors import UsageError
from suitelens.inputs import Input
from suitelens.nodeids import get_nodeid_path
from suitelens.paths import iter_ancestors, make_absolute

BUILTIN_MARKS = frozenset("filterwarnings parametrize skip skipif tryfirst trylast usefixtures xfail".split())
"""The marks that pytest registers without a `markers` line."""
UNTYPED_LOG_SETTINGS = ("log_level", "log_cli_level", "log_file_level", "log_file", "log_auto_indent")
LOG_FORMAT_SETTINGS = ("log_cli_format", "log_cli_date_format", "log_file_format", "log_file_date_format")
CONSOLE_OUTPUT_STYLES = ("classic", "progress", "count", "times", "progress-even-when-capture-no")
DEFAULT_NORECURSEDIRS = ["*.egg", ".*", "_darcs", "build", "CVS", "dist", "node_modules", "venv", "{arch}"]

PYTEST_TOML_NAMES = ("pytest.toml", ".pytest.toml")
CONFIG_FILE_NAMES = ("pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")

type IniValues = dict[str, RawIniValue]


class RawIniValue(NamedTuple):
    value: Any
    is_native: bool = False
    """Whether the value keeps its TOML type. Otherwise it is a string or a list."""
    is_override: bool = False


class IniSetting(NamedTuple):
    type_name: str
    """A `parser.addini` type, or `any` if the type varies between releases and does not affect collection."""
    default: Any
    min_version: tuple[int, int] = (8, 0)
    choices: tuple[str, ...] = ()


BUILTIN_SETTINGS = frozendict(
    addopts=IniSetting("args", []),
    minversion=IniSetting("string", ""),
    required_plugins=IniSetting("args", []),
    pythonpath=IniSetting("paths", []),
    testpaths=IniSetting("args", []),
    norecursedirs=IniSetting("args", DEFAULT_NORECURSEDIRS),
    python_files=IniSetting("args", ["test_*.py", "*_test.py"]),
    python_classes=IniSetting("args", ["Test"]),
    python_functions=IniSetting("args", ["test"]),
    collect_imported_tests=IniSetting("bool", True, (8, 4)),
    consider_namespace_packages=IniSetting("bool", False, (8, 1)),
    usefixtures=IniSetting("args", []),
    markers=IniSetting("linelist", []),
    filterwarnings=IniSetting("linelist", []),
    empty_parameter_set_mark=IniSetting("string", "skip", choices=("skip", "xfail", "fail_at_collect")),
    disable_test_id_escaping_and_forfeit_all_rights_to_community_support=IniSetting("bool", False),
    parametrize_long_str_id_strategy=IniSetting("string", "short", (9, 2), ("short", "sha256", "legacy", "disallow")),
    strict=IniSetting("bool", False, (9, 0)),
    strict_config=IniSetting("bool", None, (9, 0)),
    strict_markers=IniSetting("bool", None, (9, 0)),
    strict_parametrization_ids=IniSetting("bool", None, (9, 0)),
    strict_xfail=IniSetting("bool", None, (9, 0)),
    xfail_strict=IniSetting("bool", None),
    doctest_optionflags=IniSetting("args", ["ELLIPSIS"]),
    doctest_encoding=IniSetting("string", "utf-8"),
    cache_dir=IniSetting("string", ".pytest_cache"),
    console_output_style=IniSetting("string", "progress", choices=CONSOLE_OUTPUT_STYLES),
    enable_assertion_pass_hook=IniSetting("bool", False),
    assertion_text_diff_style=IniSetting("string", "ndiff", (9, 1), ("ndiff", "block")),
    max_warnings=IniSetting("any", None, (9, 1)),
    truncation_limit_lines=IniSetting("any", None, (8, 4)),
    truncation_limit_chars=IniSetting("any", None, (8, 4)),
    verbosity_assertions=IniSetting("any", "auto"),
    verbosity_test_cases=IniSetting("any", "auto", (8, 1)),
    verbosity_subtests=IniSetting("any", "auto", (9, 0)),
    tmp_path_retention_count=IniSetting("any", 3),
    tmp_path_retention_policy=IniSetting("string", "all", choices=("all", "failed", "none")),
    faulthandler_timeout=IniSetting("any", 0.0),
    faulthandler_exit_on_timeout=IniSetting("bool", False, (9, 0)),
    junit_suite_name=IniSetting("string", "pytest"),
    junit_logging=IniSetting("string", "no", choices=("no", "log", "system-out", "system-err", "out-err", "all")),
    junit_log_passing_tests=IniSetting("bool", True),
    junit_duration_report=IniSetting("string", "total", choices=("total", "call")),
    junit_family=IniSetting("string", "xunit2", choices=("legacy", "xunit1", "xunit2")),
    log_format=IniSetting("string", "%(levelname)-8s %(name)s:%(filename)s:%(lineno)d %(message)s"),
    log_date_format=IniSetting("string", "%H:%M:%S"),
    log_cli=IniSetting("bool", False),
    log_file_mode=IniSetting("string", "w", choices=("w", "a")),
    **dict.fromkeys(UNTYPED_LOG_SETTINGS, IniSetting("any", None)),
    **dict.fromkeys(LOG_FORMAT_SETTINGS, IniSetting("string", None)),
)
NATIVE_TYPES: frozendict[str, tuple[type, ...]] = frozendict(
    bool=(bool,), int=(int,), float=(int, float), string=(str,)
)
TRUE_STRINGS = ("y", "yes", "t", "true", "on", "1")
FALSE_STRINGS = ("n", "no", "f", "false", "off", "0")


def convert_ini_value(raw_value: RawIniValue, type_name: str, base_directory: str) -> Any:
    """Convert `raw_value` to `type_name`, resolving paths against `base_directory`. Raise ValueError if invalid."""
    value = raw_value.value
    if type_name in ("args", "linelist", "paths", "pathlist"):
        if isinstance(value, str) and not raw_value.is_native:
            is_linelist = type_name == "linelist"
            value = list(filter(None, map(str.strip, value.split("\n")))) if is_linelist else shlex.split(value)
        if not isinstance(value, list) or not all(isinstance(entry, str) for entry in value):
            raise ValueError(f"expects a list of strings, not {value!r}")
        return [make_absolute(entry, base_directory) for entry in value] if "path" in type_name else list(value)
    if raw_value.is_native:
        if type_name in NATIVE_TYPES and type(value) not in NATIVE_TYPES[type_name]:
            raise ValueError(f"expects a value of type {type_name}, not {value!r}")
        return value
    if type_name == "bool":
        if (text := str(value).strip().lower()) not in TRUE_STRINGS + FALSE_STRINGS:
            raise ValueError(f"expects true or false, not {value!r}")
        return text in TRUE_STRINGS
    return int(str(value)) if type_name == "int" else float(str(value)) if type_name == "float" else value


def parse_mark_name(line: str) -> str:
    """Return the name that a line of the `markers` setting registers: `slow` for `slow(seconds): description`."""
    return line.partition(":")[0].partition("(")[0].strip()


class ConfigLocation(NamedTuple):
    rootdir: str
    inifile: str | None
    values: IniValues


def get_argument_input(path: str) -> Input:
    """Return the cache input that detects whether the command-line argument `path` exists.

    An argument that names no file may be an option's value, such as a password. To keep it out of the cache, the input
    is then the listing of the nearest existing directory.
    """
    existing_path = next(filter(os.path.lexists, iter_ancestors(path)), path)
    return ("listing" if existing_path != path and os.path.isdir(existing_path) else "exists"), existing_path


class ConfigFileFinder:
    """Finds and loads the config file, and records in `inputs` every path that it reads or checks."""

    def __init__(self, cwd: str, features: PytestFeatures) -> None:
        self.cwd = cwd
        self.features = features
        self.inputs: set[Input] = set()
        self.rejection_reason: str | None = None
        """Why pytest will reject a config file that this class was able to parse."""

    def find_config(self, arguments: Sequence[str], inifile: str | None, rootdir: str | None) -> ConfigLocation:
        directories = [directory for argument in arguments if (directory := self._get_argument_directory(argument))]
        common_ancestor = os.path.commonpath(directories) if directories else self.cwd
        if inifile:
            location = self._load_explicit_file(make_absolute(inifile, self.cwd), common_ancestor)
        else:
            location = self._search_ancestors([common_ancestor]) or (
                ConfigLocation(common_ancestor, None, {})
                if rootdir is not None
                else self._find_fallback_rootdir(common_ancestor, directories)
            )
        if not rootdir:
            return location
        self.inputs.update(("environment", name) for name in re.findall(r"[$%]\{?(\w+)", rootdir))
        rootdir = make_absolute(os.path.expandvars(rootdir), self.cwd)
        if not os.path.isdir(self._record_existence_check(rootdir)):
            raise UsageError(f"Directory '{rootdir}' not found. Check your '--rootdir' option.")
        return location._replace(rootdir=rootdir)

    def _load_explicit_file(self, path: str, common_ancestor: str) -> ConfigLocation:
        if path.endswith((".ini", ".cfg", ".toml")):
            return ConfigLocation(os.path.dirname(path), path, self._load_file(path) or {})
        if not self.features.checked_config_file:
            return ConfigLocation(os.path.dirname(path), path, {})
        if not os.path.exists(self._record_existence_check(path)) or os.path.isfile(path) or os.path.isdir(path):
            raise UsageError(f"'{path}' is not a .ini, .cfg or .toml file. Check your '-c/--config-file' option.")
        # `path` is a special file, as in `-c /dev/null`.
        return ConfigLocation(self.cwd if _is_filesystem_root(common_ancestor) else common_ancestor, path, {})

    def _search_ancestors(self, start_directories: Sequence[str]) -> ConfigLocation | None:
        """Return the nearest file with pytest settings, or else the nearest pyproject.toml without any."""
        file_names = (PYTEST_TOML_NAMES if self.features.native_toml else ()) + CONFIG_FILE_NAMES
        fallback_location = None
        for directory in (directory for start in start_directories for directory in iter_ancestors(start)):
            for file_name in file_names:
                path = os.path.join(directory, file_name)
                if not os.path.isfile(self._record_existence_check(path)):
                    continue
                if (values := self._load_file(path)) is not None:
                    return ConfigLocation(directory, path, values)
                if file_name == "pyproject.toml":
                    fallback_location = fallback_location or ConfigLocation(directory, path, {})
        return fallback_location

    def _find_fallback_rootdir(self, common_ancestor: str, directories: Sequence[str]) -> ConfigLocation:
        for directory in iter_ancestors(common_ancestor):
            if os.path.isfile(self._record_existence_check(os.path.join(directory, "setup.py"))):
                return ConfigLocation(directory, None, {})
        if location := self._search_ancestors(directories):
            return location
        is_same_drive = os.path.splitdrive(self.cwd)[0] == os.path.splitdrive(common_ancestor)[0]
        rootdir = os.path.commonpath([self.cwd, common_ancestor]) if is_same_drive else self.cwd
        return ConfigLocation(common_ancestor if _is_filesystem_root(rootdir) else rootdir, None, {})

    def _load_file(self, path: str) -> IniValues | None:
        """Return the pytest settings in `path`, or None if it has no pytest section."""
        self.inputs.add(("file", path))
        try:
            with open(path, encoding="utf-8") as file:
                text = file.read()
            return self._parse_toml(path, text) if path.endswith(".toml") else self._parse_ini(path, text)
        except OSError as error:
            raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
        except (ValueError, AttributeError) as error:  # AttributeError: a TOML value is not the expected table.
            raise UsageError(f"{path}: {error}") from None

    def _parse_ini(self, path: str, text: str) -> IniValues | None:
        try:
            sections = iniconfig.IniConfig(path, text).sections
        except iniconfig.ParseError as error:
            raise UsageError(str(error)) from None
        section = "tool:pytest" if path.endswith(".cfg") else "pytest"
        if section in sections:
            return {name: RawIniValue(value) for name, value in sections[section].items()}
        if "pytest" in sections:
            raise ValueError("pytest no longer reads a [pytest] section in this file: rename it to [tool:pytest]")
        names_valid_if_empty = ("pytest.ini", ".pytest.ini") if self.features.native_toml else ("pytest.ini",)
        return {} if os.path.basename(path) in names_valid_if_empty else None

    def _parse_toml(self, path: str, text: str) -> IniValues | None:
        if text.startswith(BYTE_ORDER_MARK):
            self.rejection_reason = f"{path} starts with a byte order mark, which pytest's TOML parser rejects"
        document = parse_toml(text)
        file_name = os.path.basename(path)
        if self.features.native_toml and file_name in PYTEST_TOML_NAMES:
            return self._parse_pytest_table(document) or {}
        values = self._parse_tool_table(get_tool_table(document, "pytest"))
        if file_name == "pyproject.toml" or not self.features.checked_config_file:
            return values
        if values is not None and "pytest" in document:
            raise ValueError("cannot use both [pytest] and [tool.pytest]")
        return self._parse_pytest_table(document) if values is None else values

    def _parse_pytest_table(self, document: dict[str, Any]) -> IniValues | None:
        if "pytest" in document:
            return {name: RawIniValue(value, is_native=True) for name, value in document["pytest"].items()}
        if self.features.checked_config_file and not all(isinstance(value, dict) for value in document.values()):
            raise ValueError("pytest's configuration must be under a [pytest] table")
        return None

    def _parse_tool_table(self, table: dict[str, Any]) -> IniValues | None:
        ini_options = table.get("ini_options")
        native_values = {
            name: RawIniValue(value, is_native=True) for name, value in table.items() if name != "ini_options"
        }
        if native_values and self.features.native_toml:
            if ini_options:
                raise ValueError("cannot use both [tool.pytest] and [tool.pytest.ini_options]")
            return native_values
        if ini_options is None:
            return None
        return {
            name: RawIniValue(value if isinstance(value, list) else str(value)) for name, value in ini_options.items()
        }

    def _get_argument_directory(self, argument: str) -> str | None:
        path = make_absolute(get_nodeid_path(argument), self.cwd)
        self.inputs.add(get_argument_input(path))
        return path if os.path.isdir(path) else os.path.dirname(path) if os.path.exists(path) else None

    def _record_existence_check(self, path: str) -> str:
        self.inputs.add(("exists", path))
        return path


def _is_filesystem_root(path: str) -> bool:
    return os.path.dirname(path) == path


def compile_name_matcher(patterns: Iterable[str]) -> Callable[[str], object]:
    """Return a predicate for `python_classes` or `python_functions`: each pattern is a prefix or a glob."""
    regexes = [re.escape(pattern) for pattern in patterns]
    regexes += [fnmatch.translate(pattern) for pattern in patterns if set(pattern) & set("*?[")]
    return re.compile("|".join(regexes) or "(?!)").match
