"""The order of imports, and the blank lines between them, as the project's isort or Ruff settings define them."""

import ast
import configparser
import os
import re
import sys
from fnmatch import fnmatchcase
from typing import Any

from suitelens.config.toml import get_tool_table, load_toml
from suitelens.paths import iter_ancestors

ImportNode = ast.Import | ast.ImportFrom

DEFAULT_SECTIONS = ("future", "standardlibrary", "thirdparty", "firstparty", "localfolder")
ISORT_FILE_NAMES = (".isort.cfg", "pyproject.toml", "setup.cfg", "tox.ini")
ISORT_TABLE_NAMES = ("settings", "isort", "tool:isort")
PROFILES: frozendict[str, dict[str, object]] = frozendict(
    attrs={"lines_after_imports": 2, "lines_between_types": 1},
    google={"force_sort_within_sections": True, "order_by_type": False},
    open_stack={"force_sort_within_sections": True},
    plone={"lines_after_imports": 2, "no_sections": True, "from_first": True, "lines_between_types": 1},
    pycharm={"lines_after_imports": 2},
    appnexus={"force_sort_within_sections": True, "order_by_type": False},
)
"""The settings of isort's profiles that affect where `import pytest` goes."""


class ImportOrder:
    def __init__(self, path: str, rootdir: str, ruff_settings: dict[str, Any]) -> None:
        """`path` is the file whose imports are sorted. isort's settings take precedence over `ruff_settings`."""
        isort_settings = _find_isort_settings(os.path.dirname(path))
        settings = _normalize_keys(ruff_settings) | isort_settings
        self._settings = PROFILES.get(str(settings.get("profile")), {}) | settings
        names = self._get_list("sections") if isort_settings.get("sections") else self._get_list("section_order")
        self._sections = list(map(_normalize_section, names)) or list(DEFAULT_SECTIONS)
        self._patterns = [
            (pattern, _normalize_section(key.partition("_")[2].replace("future_library", "future")))
            for key in self._settings
            if key.startswith(("known_", "extra_standard_library"))
            for pattern in self._get_list(key)
        ]
        if isinstance(custom_sections := self._settings.get("sections"), dict):  # Ruff's form.
            self._patterns += (
                (pattern, _normalize_section(name))
                for name, value in custom_sections.items()
                for pattern in _split_names(value)
            )
        # With `force_sort_within_sections`, isort differs from Ruff.
        orders_by_type = "order_by_type" not in self._settings or self._is_enabled("order_by_type")
        self._is_mixed_order_case_sensitive = bool(isort_settings) and orders_by_type
        roots = self._get_list("src_paths") or self._get_list("src") or [".", "src"]
        self._source_roots = [os.path.join(rootdir, root) for root in roots]
        # isort takes the name of a source root as first-party, and Ruff that of the package that contains the file.
        packages = [parent for parent in iter_ancestors(path) if os.path.isfile(os.path.join(parent, "__init__.py"))]
        directories = map(os.path.normpath, self._source_roots) if isort_settings else packages[-1:]
        self._own_packages = set(map(os.path.basename, directories))

    def count_lines_after(self, following: ast.AST | None) -> int:
        """Return the number of blank lines between the imports and the statement `following`."""
        is_definition = isinstance(following, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        return self._get_count("lines_after_imports", 2 if is_definition else 1)

    def count_lines_between(self, first: ImportNode, second: ImportNode) -> int:
        if (section := self._get_section(second)) != self._get_section(first):
            is_joined = section in map(_normalize_section, self._get_list("no_lines_before"))
            return 0 if is_joined else self._get_count("lines_between_sections", 1)
        is_split = type(first) is not type(second) and not self._is_enabled("force_sort_within_sections")
        return self._get_count("lines_between_types", 0) if is_split else 0

    def get_sort_key(self, node: ImportNode) -> tuple[Any, ...]:
        section, name = self._get_section(node), _get_module_name(node)
        is_from, is_mixed = isinstance(node, ast.ImportFrom), self._is_enabled("force_sort_within_sections")
        is_length_sorted = self._is_enabled("length_sort") or (self._is_enabled("length_sort_straight") and not is_from)
        return (
            self._sections.index(section) if section in self._sections else len(self._sections),
            node.is_lazy or 0,
            not is_mixed and is_from != self._is_enabled("from_first"),
            name not in self._get_list("force_to_top"),
            len(name) if is_length_sorted else 0,
            name if is_mixed and self._is_mixed_order_case_sensitive else name.lower(),
            is_from,
        )

    def _get_section(self, node: ImportNode) -> str:
        name = _get_module_name(node)
        if (package := name.partition(".")[0]) == "__future__":
            return "future"
        if self._is_enabled("no_sections"):
            return "thirdparty"
        if not package:
            return "localfolder"
        matches = [entry for entry in self._patterns if fnmatchcase(name, entry[0]) or name.startswith(f"{entry[0]}.")]
        if matches:
            return max(matches, key=lambda entry: len(entry[0]))[1]
        if package in sys.stdlib_module_names:
            return "standardlibrary"
        paths = (os.path.join(root, package) for root in self._source_roots)
        if package in self._own_packages or any(os.path.isdir(path) or os.path.isfile(f"{path}.py") for path in paths):
            return "firstparty"
        return _normalize_section(str(self._settings.get("default_section", "thirdparty")))

    def _get_list(self, key: str) -> list[str]:
        return _split_names(self._settings.get(key))

    def _get_count(self, key: str, default: int) -> int:
        return int(text) if re.fullmatch("[0-9]", text := str(self._settings.get(key))) else default

    def _is_enabled(self, key: str) -> bool:
        return str(self._settings.get(key)).lower() in ("true", "1", "yes", "on")


def _find_isort_settings(start_directory: str) -> dict[str, Any]:
    for path in (os.path.join(parent, name) for parent in iter_ancestors(start_directory) for name in ISORT_FILE_NAMES):
        if not os.path.isfile(path):
            continue
        try:
            if path.endswith(".toml"):
                table = get_tool_table(load_toml(path), "isort")
            else:
                parser = configparser.ConfigParser(interpolation=None, strict=False)
                parser.read(path, encoding="utf-8-sig")
                table = {**parser[name] for name in ISORT_TABLE_NAMES if name in parser}
        except OSError, ValueError, configparser.Error:
            continue  # isort reports the error.
        if table:
            return _normalize_keys(table)
    return {}


def _normalize_keys(table: dict[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in table.items()}


def _normalize_section(name: str) -> str:
    """Convert isort's `STDLIB` and `standard_library`, and Ruff's `standard-library`, to one form."""
    return re.sub("[-_]", "", name.lower()).replace("stdlib", "standardlibrary")


def _split_names(value: object) -> list[str]:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return list(map(str, value)) if isinstance(value, list) else []


def _get_module_name(node: ImportNode) -> str:
    return node.names[0].name if isinstance(node, ast.Import) else "." * node.level + (node.module or "")
