"""suitelens's own settings: the `[tool.suitelens]` table of pyproject.toml, its validation and its defaults.

The groups are named tuples, because importing dataclasses takes a tenth of the time of `check` after an edit.
"""

# A named tuple has no default factory.
# ruff: noqa: RUF012

import os
import re
import types
import typing
from typing import Any, NamedTuple
lazy import difflib

from suitelens.config.toml import get_tool_table, load_toml
from suitelens.errors import UsageError
from suitelens.paths import iter_ancestors
from suitelens.sizes import ResourceType, TestSize

TOML_TYPE_DESCRIPTIONS = frozendict(
    {bool: "true or false", int: "an integer", float: "a number", str: "a string", tuple: "a list", dict: "a table"}
)


class CheckSettings(NamedTuple):
    """The settings of `check` and `parametrize`."""

    select: tuple[str, ...] | None = None
    """None selects the rules that are enabled by default."""
    extend_select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    per_file_ignores: dict[str, tuple[str, ...]] = {}
    baseline: str | None = None
    minimum_cases: int = 3
    maximum_cases: int = 9
    minimum_loop_cases: int = 3
    maximum_columns: int = 5

    def validate_values(self) -> None:
        for key, minimum in {"minimum_cases": 2, "minimum_loop_cases": 2, "maximum_columns": 1}.items():
            if getattr(self, key) < minimum:
                raise ValueError(f"{key} must be at least {minimum}, not {getattr(self, key)}")
        if self.maximum_cases < self.minimum_cases:
            raise ValueError(f"maximum_cases ({self.maximum_cases}) is below minimum_cases ({self.minimum_cases})")


class SizeSettings(NamedTuple):
    """The settings of observation, enforcement and the size reports."""

    size_targets: dict[str, float] = {"small": 80, "medium": 15, "large": 5}
    fail_on_targets: bool = False
    exempt_paths: tuple[str, ...] = ()
    exempt_exact_paths: tuple[str, ...] = ()
    exempt_metadata_paths: tuple[str, ...] = ()
    exempt_call_sites: tuple[str, ...] = ()
    exempt_fixtures: tuple[str, ...] = ()
    adapters: dict[str, str] = {}
    """Maps `module:function` to the resource type that a call uses."""
    time_limit_factor: float = 2.0
    medium_loopback_only: bool = False
    allowed_hosts: tuple[str, ...] = ()

    @property
    def exemptions(self) -> dict[str, tuple[str, ...]]:
        """The entries of each `exempt_*` setting."""
        return {key: getattr(self, key) for key in self._fields if key.startswith("exempt_")}

    def validate_values(self) -> None:
        for size, percentage in self.size_targets.items():
            if size not in TestSize:
                raise ValueError(f"size_targets: {size!r} is not one of {', '.join(TestSize)}")
            if not 0 <= percentage <= 100:
                raise ValueError(f"size_targets.{size} must be a percentage from 0 to 100, not {percentage}")
        for target, resource in self.adapters.items():
            if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", target):
                raise ValueError(
                    f'adapters: {target!r} must look like "package.module:function" or "module:Class.method"'
                )
            if resource not in ResourceType:
                raise ValueError(f"adapters: {target!r} must be one of {', '.join(ResourceType)}, not {resource!r}")
        for key, entries in self.exemptions.items():
            if "" in entries and key.endswith("_paths"):
                raise ValueError(f"{key}: an empty entry would exempt the whole project")
        for entry in self.exempt_call_sites:
            if not re.fullmatch(r"[^:]+(\.py|\*)(:\d+|::[^:]+)?", entry):
                raise ValueError(f'exempt_call_sites: {entry!r} must look like "app.py", "app.py:12" or "app.py::load"')
        if not self.time_limit_factor >= 1:  # Also rejects NaN.
            raise ValueError(f"time_limit_factor must be at least 1, not {self.time_limit_factor}")


class Settings(NamedTuple):
    """All settings. The table is flat: its keys are the fields of both groups."""

    check: CheckSettings = CheckSettings()
    sizes: SizeSettings = SizeSettings()
    path: str | None = None
    """The pyproject.toml that was loaded, if any."""


def list_settings_candidates(rootdir: str) -> list[str]:
    """Return the paths at which pyproject.toml is searched, nearest first. The first that exists is used."""
    return [os.path.join(directory, "pyproject.toml") for directory in iter_ancestors(rootdir)]


def load_settings(rootdir: str) -> Settings:
    """Load the settings that apply in `rootdir`. Raise UsageError if they are unreadable or invalid."""
    path = next(filter(os.path.isfile, list_settings_candidates(rootdir)), None)
    if path is None:
        return Settings()
    try:
        table = get_tool_table(document := load_toml(path), "suitelens")
        _reject_misspelled_table(document)
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None
    try:
        _reject_unknown_keys(table)
        return Settings(_build_group(CheckSettings, table), _build_group(SizeSettings, table), path)
    except ValueError as error:
        raise UsageError(f"{path}: [tool.suitelens]: {error}") from None


def _reject_misspelled_table(document: dict[str, Any]) -> None:
    """Raise ValueError for a table such as `[tool.SuiteLens]`, `[tool.suitelense]` or `[tools.suitelens]`."""
    for parent, table in (("", document), *document.items()):
        is_tool_table = parent.lower() in ("", "tool", "tools") and isinstance(table, dict)
        for key in table if is_tool_table else ():
            letters = re.sub("[-_ ]", "", key.lower())
            # Comparing the sets of letters first avoids importing difflib for the tables of other tools.
            is_similar = len(set(letters) ^ set("suitelens")) <= 2 and (parent, key) != ("tool", "suitelens")
            if is_similar and difflib.get_close_matches(letters, ["suitelens"], cutoff=0.87):
                raise ValueError(f"unknown table [{f'{parent}.{key}'.lstrip('.')}]; did you mean [tool.suitelens]?")


def _reject_unknown_keys(table: dict[str, Any]) -> None:
    valid_keys = CheckSettings._fields + SizeSettings._fields
    if unknown_keys := table.keys() - valid_keys:
        key = min(unknown_keys)
        matches = difflib.get_close_matches(key, valid_keys, n=1)
        hint = f"did you mean {matches[0]!r}?" if matches else f"the keys are {', '.join(sorted(valid_keys))}"
        raise ValueError(f"unknown key {key!r}; {hint}")


def _build_group[G: (CheckSettings, SizeSettings)](group: type[G], table: dict[str, Any]) -> G:
    annotations = {key: annotation for key, annotation in group.__annotations__.items() if key in table}
    settings = group(**{key: _convert_value(table[key], annotation, key) for key, annotation in annotations.items()})
    settings.validate_values()
    return settings


def _convert_value(value: object, annotation: Any, key: str) -> Any:
    """Validate and convert `value` for `annotation`: `X | None`, `tuple[X, ...]`, `dict[str, X]` or a scalar type."""
    origin, type_arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is types.UnionType:
        return _convert_value(value, type_arguments[0], key)
    if origin is tuple and isinstance(value, list):
        return tuple(_convert_value(entry, type_arguments[0], f"each entry of {key}") for entry in value)
    if origin is dict and isinstance(value, dict):
        return {name: _convert_value(entry, type_arguments[1], f"{key}.{name}") for name, entry in value.items()}
    if type(value) is annotation or (annotation is float and type(value) is int):
        return value
    raise ValueError(f"{key} must be {TOML_TYPE_DESCRIPTIONS[origin or annotation]}, not {value!r}")
