"""The pytest plugins that may be active in the project, including those that it requires but are not installed."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from functools import cached_property
from typing import Any

from suitelens.cache.fingerprints import list_directory
from suitelens.collection.static.outline import SuiteOutline
from suitelens.config.distributions import find_distributions, find_pytest_entry_points, normalize_distribution_name
from suitelens.config.pytest_config import PytestConfig
from suitelens.config.toml import parse_toml
from suitelens.errors import UsageError
from suitelens.filesystem import walk_directory
from suitelens.inputs import Input
from suitelens.known_plugins import ASYNC_MODES, ASYNC_RUNNERS, FIXTURE_PATTERNS, provides_fixture
from suitelens.project.references import read_searchable_bytes

ASYNC_RUNNER_HOOKS = (
    *("pytest_collection_modifyitems", "pytest_itemcollected", "pytest_pycollect_makeitem"),
    *("pytest_pyfunc_call", "pytest_runtest_call"),
)
"""The hooks that can run an async test, or mark it for a plugin that does."""

COMPUTED_REQUEST_PATTERN = (
    r"""getfixturevalue\((?!\s*["']\w+["'])|fixturenames\.(append|insert|extend)|register_fixture"""
)
DYNAMIC_DEFINITION_PATTERN = r"register_fixture|parsefactories|_arg2fixturedefs|\.funcargs\[[^]]*\] ="

UNPARSED_FILE_PATTERNS = "setup.py setup.cfg tox.ini tox.toml noxfile.py Pipfile environment*.y*ml hatch.toml".split()
"""Files that are only searched for `PLUGIN_NAME_PATTERN`."""
PLUGIN_NAME_PATTERN = re.compile(r"(?<![\w/.-])pytest-\w[\w-]*")
REQUIREMENT_PATTERN = re.compile(r"\s*([A-Za-z0-9][\w.-]*)\s*(?:$|[\[(<>=!~;@#\\])")


class ProjectPlugins:
    def __init__(self, config: PytestConfig, suite_outline: SuiteOutline) -> None:
        self.requirements = DeclaredRequirements(config.rootdir)
        self._config, self._suite_outline = config, suite_outline

    def is_local_plugin(self, path: str) -> bool:
        """Return whether `pytest_plugins` or `-p` loads `path`, and no entry point publishes it to other projects."""
        published_modules = {entry_point.module for entry_point in find_pytest_entry_points()}
        dotted_path = "." + path.removesuffix(".py").removesuffix(f"{os.sep}__init__").replace(os.sep, ".")
        return any(dotted_path.endswith(f".{name}") for name in self._suite_outline.plugins - published_modules)

    def is_plugin_fixture(self, name: str) -> bool:
        """Return whether a plugin that is installed or required provides or requests the fixture `name`."""
        is_catalogued = any(provides_fixture(distribution, name) for distribution in self._used_distributions)
        return is_catalogued or any(f"{quote}{name}{quote}" in self._unknown_plugin_text for quote in "'\"")

    def is_uninstalled_plugin_fixture(self, name: str) -> bool:
        """Return whether a known plugin that is not installed has the fixture `name`: it may be used but unlisted."""
        uninstalled_distributions = FIXTURE_PATTERNS.keys() - find_distributions().keys()
        return any(provides_fixture(distribution, name) for distribution in uninstalled_distributions)

    @cached_property
    def are_all_known(self) -> bool:
        """False if a plugin cannot be evaluated, or a required plugin is neither installed nor known."""
        unknown_names = self._missing_distributions - FIXTURE_PATTERNS.keys()
        return not self._suite_outline.has_unevaluated_plugins and not any("pytest" in name for name in unknown_names)

    @cached_property
    def has_missing_dependencies(self) -> bool:
        """Whether the project's dependencies are missing, as under pre-commit or pipx. Any of them may be a plugin."""
        return self.requirements.project_name not in find_distributions() and bool(self._missing_distributions)

    @cached_property
    def may_run_unmarked_async_tests(self) -> bool:
        if any(self.get_mode(key) == auto_value for key, auto_value in ASYNC_MODES.items()):
            return True
        active_names = self._suite_outline.plugins
        return (
            not self.are_all_known
            or any(word in self._unknown_plugin_text for word in (*ASYNC_RUNNER_HOOKS, "import *", "pluginmanager"))
            or not ASYNC_RUNNERS.isdisjoint(self._used_distributions | active_names)
            or not self._suite_outline.hooks.isdisjoint(ASYNC_RUNNER_HOOKS)
        )

    def may_implement_hooks(self, *hooks: str) -> bool:
        """Return whether a conftest, or a plugin whose behaviour is not catalogued, may implement one of `hooks`."""
        is_mentioned = any(hook in self._suite_outline.hooks or hook in self._unknown_plugin_text for hook in hooks)
        return is_mentioned or not self.are_all_known

    @cached_property
    def may_request_any_fixture(self) -> bool:
        return not self.are_all_known or bool(re.search(COMPUTED_REQUEST_PATTERN, self._unknown_plugin_text))

    @cached_property
    def may_define_any_fixture(self) -> bool:
        is_dynamic = bool(re.search(DYNAMIC_DEFINITION_PATTERN, self._unknown_plugin_text))
        return is_dynamic or not self.are_all_known or self.has_missing_dependencies

    def get_mode(self, key: str) -> str:
        """Return the lowercase value of a plugin's string or boolean setting, or of the option that overrides it."""
        if values := re.findall(rf"--{key.replace('_', '-')}[ =](\S+)", " ".join(self._config.arguments)):
            return str(values[-1]).lower()
        for value_type in ("string", "bool"):
            with suppress(UsageError):
                return str(self._config.get_plugin_ini(key, value_type, "")).lower()
        return ""

    @cached_property
    def _unknown_plugin_text(self) -> str:
        """The source of the active plugins whose behaviour is not catalogued."""
        entry_points = find_pytest_entry_points()
        names = self._suite_outline.plugins - {entry.name for entry in entry_points if entry.name != entry.module}
        names -= {entry.module for entry in entry_points if entry.distribution in FIXTURE_PATTERNS}
        paths = {path for name in names if not name.startswith("suitelens.") for path in _list_plugin_files(name)}
        return b"\n".join(read_searchable_bytes(path) or b"" for path in paths).decode(errors="replace")

    @cached_property
    def _missing_distributions(self) -> set[str]:
        specifiers = self._config.get_ini("required_plugins")
        required_plugins = {specifier.partition(">")[0].partition("=")[0].lower() for specifier in specifiers}
        required_names = self.requirements.names | required_plugins
        return required_names - find_distributions().keys() - {self.requirements.project_name}

    @cached_property
    def _used_distributions(self) -> set[str]:
        return self._missing_distributions | {entry_point.distribution for entry_point in find_pytest_entry_points()}


def _list_plugin_files(module_name: str) -> list[str]:
    """Return the files of the module or package `module_name`, or of its top-level package if that is all a plugin."""
    components = module_name.split(".")
    for entry in sys.path:
        stem = os.path.join(entry, *(components[:1] if "pytest" in components[0] else components))
        if os.path.isfile(f"{stem}.py"):
            return [f"{stem}.py"]
        if os.path.isfile(os.path.join(stem, "__init__.py")):
            return [path for _, paths in walk_directory(stem) for path in paths if path.endswith(".py")]
    return []


class DeclaredRequirements:
    """The normalized names of the distributions that the packaging and requirements files in `rootdir` list."""

    def __init__(self, rootdir: str) -> None:
        self.project_name: str | None = None
        self.names: set[str] = set()
        self.inputs: set[Input] = set()
        for name in self._list_directory(rootdir):
            path = os.path.join(rootdir, name)
            if name == "pyproject.toml":
                self._read_pyproject(path)
            elif any(fnmatch(name, pattern) for pattern in UNPARSED_FILE_PATTERNS):
                self.names.update(map(normalize_distribution_name, PLUGIN_NAME_PATTERN.findall(self._read_text(path))))
            elif "requirements" in name:
                for file_path in (path, *(os.path.join(path, entry) for entry in self._list_directory(path))):
                    if file_path.endswith((".txt", ".in")):
                        self._add_requirements(self._read_text(file_path).splitlines())

    def _read_pyproject(self, path: str) -> None:
        try:
            document = parse_toml(self._read_text(path))
        except ValueError:
            return
        for keys, value in _iter_leaves(document):
            table_indexes = [index for index, key in enumerate(keys) if "dependencies" in key]
            if keys in (("project", "name"), ("tool", "poetry", "name")):
                self.project_name = normalize_distribution_name(str(value))
            elif keys[:2] == ("tool", "poetry") and table_indexes:  # Poetry's requirements are keys, not values.
                self._add_requirements(key for key in keys[table_indexes[0] + 1 :][:1] if key != "python")
            elif isinstance(value, list) and any("dependenc" in key or key == "deps" for key in keys):
                self._add_requirements(value)

    def _add_requirements(self, specifiers: Iterable[object]) -> None:
        matches = (REQUIREMENT_PATTERN.match(specifier) for specifier in specifiers if isinstance(specifier, str))
        self.names.update(normalize_distribution_name(match[1]) for match in matches if match)

    def _list_directory(self, directory: str) -> list[str]:
        if os.path.isdir(directory):
            self.inputs.add(("listing", directory))
        return list_directory(directory)

    def _read_text(self, path: str) -> str:
        if not os.path.isfile(path):
            return ""
        self.inputs.add(("file", path))
        data = read_searchable_bytes(path) or b""
        return data.decode(json.detect_encoding(data), errors="replace")  # PowerShell redirects output as UTF-16.


def _iter_leaves(table: dict[str, Any], keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], object]]:
    """Yield each value of a nested TOML table that is not itself a table, with its key path."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _iter_leaves(value, (*keys, key))
        else:
            yield (*keys, key), value
