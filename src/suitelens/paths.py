"""Path operations that do not access the filesystem. A cache hit imports this: keep other imports lazy."""

import os
lazy import fnmatch
lazy from collections.abc import Iterable, Iterator


def make_absolute(path: str, base: str) -> str:
    """Resolve `path` against the absolute directory `base` and normalize it, without following symlinks."""
    return os.path.normpath(os.path.join(base, path))


def get_relative_path(path: str, start: str) -> str:
    """Return the normalized `path` relative to `start`, with forward slashes. On another drive it stays absolute."""
    if path.startswith(prefix := os.path.join(start, "")):  # The common case, and much faster than relpath().
        return path[len(prefix) :].replace(os.sep, "/") or "."
    try:
        return os.path.relpath(path, start).replace(os.sep, "/")
    except ValueError:
        return path.replace(os.sep, "/")


def is_inside(path: str, directory: str) -> bool:
    """Return whether `path` is `directory` or one of its descendants. Both must be normalized."""
    return path == directory or path.startswith(os.path.join(directory, ""))


def iter_ancestors(path: str) -> Iterator[str]:
    """Yield `path`, then each parent directory up to the filesystem root."""
    yield path
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


def matches_path_patterns(path: str, patterns: Iterable[str]) -> bool:
    """Match the absolute `path` as pytest does for `python_files` and `norecursedirs`.

    A pattern without a separator is matched against the base name, and any other against the end of the path.
    """
    for pattern in patterns:
        pattern = pattern.replace("/", os.sep)
        if os.sep not in pattern:
            target = os.path.basename(path)
        else:
            target, pattern = path, pattern if os.path.isabs(pattern) else f"*{os.sep}{pattern}"
        if fnmatch.fnmatch(target, pattern):
            return True
    return False
