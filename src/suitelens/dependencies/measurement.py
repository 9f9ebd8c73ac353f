"""The fingerprint of each kind of input, and the path whose stat signature proves that the input is unchanged."""

import os
import stat
import time
lazy from collections.abc import Container, Iterable

from suitelens.cache import fingerprints
from suitelens.cache.fingerprints import ABSENT, compute_digest, stat_or_none

NO_GUARD = ""
"""The guard path of an input that must be measured on every run."""


def measure_input(kind: str, name: str, module_names: Container[str] = ()) -> tuple[str, str]:
    """Return the fingerprint of an input, and its guard path. `module_names` are the names that imports searched for.

    The input cannot change unless the stat signature of its guard path changes. Many inputs share one guard path.
    """
    if kind == "environment":
        return fingerprints.fingerprint_variable(name), NO_GUARD
    if kind == "day":
        return fingerprints.fingerprint_date(time.time_ns()), NO_GUARD
    if kind == "link":
        return os.readlink(name) if os.path.islink(name) else "", _find_existing_parent(name)
    status = stat_or_none(name)
    if kind == "exists":
        return fingerprints.get_file_type(status), NO_GUARD if os.path.islink(name) else _find_existing_parent(name)
    if kind == "modules":
        return fingerprint_modules(fingerprints.list_directory(name), module_names), name
    if status is None:
        return ABSENT, name
    match kind:
        case "listing" | "test_listing":
            is_relevant = bool if kind == "listing" else _may_contain_tests
            fingerprint, has_links = fingerprints.fingerprint_directory(name, is_relevant)
            return fingerprint, NO_GUARD if has_links else name
        case "distributions":
            return compute_digest(fingerprints.list_distribution_metadata(name)), name
        case "installed":  # Without the ctime, which changes whenever uv hard-links the file into another environment.
            return f"{status.st_mtime_ns} {status.st_size} {status.st_ino}", name
        case "status":  # The size and modification time of a directory change whenever a tool writes to it.
            details = () if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_mtime_ns)
            return compute_digest(status.st_mode, status.st_uid, status.st_gid, details), name
    return fingerprints.fingerprint_file(name, status), name


def fingerprint_modules(entry_names: Iterable[str], module_names: Container[str]) -> str:
    """Return the `entry_names` of a directory in which an import of one of `module_names` could find its module."""
    return "/".join(sorted(name for name in entry_names if _get_module_name(name) in module_names))


def _get_module_name(entry_name: str) -> str:
    is_importable = "." not in entry_name or entry_name.endswith((".py", ".pyc", ".so", ".pyd"))
    return entry_name.partition(".")[0] if is_importable else ""


def _may_contain_tests(entry: os.DirEntry[str]) -> bool:
    """Return whether pytest's own plugins can collect from `entry`. `test*.txt` is the default of `--doctest-glob`."""
    name = entry.name
    return name.endswith(".py") or (name.startswith("test") and name.endswith(".txt")) or not entry.is_file()


def _find_existing_parent(path: str) -> str:
    while (parent := os.path.dirname(path)) != path and not os.path.lexists(path := parent):
        pass
    return path
