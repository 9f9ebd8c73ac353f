"""Fingerprints: a short string for the current state of each kind of input."""

import os
import stat
import time
from _blake2 import blake2b  # Importing hashlib loads OpenSSL, which takes a tenth of the time of a cache hit.
lazy from collections.abc import Callable, Mapping

ABSENT = "absent"
UNREADABLE = "unreadable"
MAX_HASHED_FILE_BYTES = 4_000_000
TOOL_DIRECTORIES = frozenset({"__pycache__", ".pytest_cache", ".suitelens_cache", ".hypothesis"})
ALL_VARIABLES = "*"
VOLATILE_SHELL_VARIABLES = frozenset({"_", "OLDPWD", "SHLVL", "HYPERFINE_RANDOMIZED_ENVIRONMENT_OFFSET"})
"""Variables that shells and benchmark tools change from one command to the next."""
METADATA_SUFFIXES = (".dist-info", ".egg-info", ".egg-link", ".pth", ".start")


def compute_digest(*parts: object) -> str:
    """Hash plain data that has a stable `repr`."""
    return hash_bytes(ascii(parts).encode())


def hash_bytes(data: bytes, size: int = 16) -> str:
    return blake2b(data, digest_size=size).hexdigest()


def stat_or_none(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError, ValueError:
        return None


def get_stat_signature(status: os.stat_result) -> str:
    """Return a string that changes with the file. A program can restore its size and mtime, but not its ctime."""
    return f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size} {status.st_ino}"


def is_kernel_path(path: str) -> bool:
    """Return whether the kernel generates the file at `path`, so that its stat signature shows no change."""
    return path.startswith(("/dev/", "/proc/", "/sys/")) and not path.startswith("/dev/shm/")


def get_file_type(status: os.stat_result | None) -> str:
    if status is None:
        return ABSENT
    return "directory" if stat.S_ISDIR(status.st_mode) else "file" if stat.S_ISREG(status.st_mode) else "special"


def fingerprint_file(path: str, status: os.stat_result) -> str:
    """Hash the content of `path`. A file over `MAX_HASHED_FILE_BYTES` is identified by its stat signature."""
    if not stat.S_ISREG(status.st_mode):
        return get_file_type(status)
    if status.st_size > MAX_HASHED_FILE_BYTES:
        return get_stat_signature(status)
    try:
        with open(path, "rb", buffering=0) as file:
            return hash_bytes(file.readall())
    except OSError:
        return UNREADABLE


def fingerprint_directory(directory: str, is_relevant: Callable[[os.DirEntry[str]], bool] = bool) -> tuple[str, bool]:
    """Return the fingerprint of the entries of `directory`, and whether any of them is a symbolic link.

    The target of a link can appear or disappear without changing the directory's stat signature.
    """
    try:
        with os.scandir(directory) as scan:
            entries = [entry for entry in scan if entry.name not in TOOL_DIRECTORIES and is_relevant(entry)]
    except OSError:
        return UNREADABLE, False
    link_types = {entry.name: get_file_type(stat_or_none(entry.path)) for entry in entries if entry.is_symlink()}
    rows = sorted((entry.name, str(link_types.get(entry.name) or entry.is_dir())) for entry in entries)
    return compute_digest(rows), bool(link_types)


def list_directory(directory: str) -> list[str]:
    """Return the entry names of `directory`, or an empty list if it cannot be read."""
    try:
        return os.listdir(directory or ".")
    except OSError, ValueError:
        return []


def list_distribution_metadata(directory: str) -> list[str]:
    """Return the metadata entries of `directory`, unsorted: pytest loads plugins in the order of the listing."""
    return [name for name in list_directory(directory) if name.endswith(METADATA_SUFFIXES)]


def fingerprint_variable(name: str, environment: Mapping[str, str] = os.environ) -> str:
    """Hash the variable `name`. If `name` ends with `ALL_VARIABLES`, hash all variables that have that prefix."""
    if name.endswith(ALL_VARIABLES):
        names = sorted(key for key in environment if key.startswith(name[:-1]) and key not in VOLATILE_SHELL_VARIABLES)
        return compute_digest([(key, environment[key]) for key in names])
    return ABSENT if (value := environment.get(name)) is None else compute_digest(name, value)


def fingerprint_date(timestamp_ns: int) -> str:
    """Hash the local date and the UTC date of `timestamp_ns`."""
    seconds = timestamp_ns // 10**9
    return compute_digest(time.localtime(seconds)[:3], time.gmtime(seconds)[:3])
