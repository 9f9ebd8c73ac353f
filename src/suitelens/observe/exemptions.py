"""The settings that exempt paths and call sites. A match is reported as a label: the setting and its entry."""

import fnmatch
import os
import re
from collections.abc import Iterable

from suitelens.observe.call_stack import AccessOrigin

METADATA_ACTIONS = frozenset({"check", "resolve"})


class Exemptions:
    def __init__(self, roots: Iterable[str], entries_by_setting: dict[str, tuple[str, ...]]) -> None:
        """Relative paths in `entries_by_setting` start at each of `roots`, the aliases of the rootdir."""
        self._patterns: dict[str, list[tuple[re.Pattern[str], str]]] = {}
        for setting, entries in entries_by_setting.items():
            self._patterns[setting] = [
                (_compile_entry(setting, entry, list(roots)), f"{setting}: {entry}") for entry in entries
            ]

    def match_path(self, absolute_path: str, action: str) -> str | None:
        label = self._find_label("exempt_exact_paths", absolute_path) or self._find_label("exempt_paths", absolute_path)
        return label or (
            self._find_label("exempt_metadata_paths", absolute_path) if action in METADATA_ACTIONS else None
        )

    def match_call_site(self, origin: AccessOrigin) -> str | None:
        if not origin.location:
            return None
        path = origin.location.rpartition(":")[0]
        return self._find_label("exempt_call_sites", origin.location, f"{path}::{origin.function_name}", path)

    def match_fixture(self, name: str) -> str | None:
        return self._find_label("exempt_fixtures", name)

    def _find_label(self, setting: str, *texts: str) -> str | None:
        for pattern, label in self._patterns.get(setting, ()):
            if any(map(pattern.match, texts)):
                return label
        return None


def _compile_entry(setting: str, entry: str, roots: list[str]) -> re.Pattern[str]:
    if not setting.endswith("_paths"):
        return re.compile(fnmatch.translate(entry))
    entry = os.path.expanduser(entry)
    # With the files below it, the root directory would exempt every file.
    if setting == "exempt_exact_paths" or (setting == "exempt_paths" and not os.path.normpath(entry).strip(os.sep)):
        return re.compile("|".join(re.escape(os.path.normpath(os.path.join(root, entry))) + r"\Z" for root in roots))
    globs = [os.path.normpath(os.path.join(re.sub(r"([*?[])", r"[\1]", root), entry)) for root in roots]
    return re.compile("|".join(fnmatch.translate(text) for glob in globs for text in (glob, os.path.join(glob, "*"))))
