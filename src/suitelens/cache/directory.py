"""The cache directory and its files. A file is written atomically, and a corrupt file is treated as missing."""

import os
from zlib import crc32
lazy import errno
lazy from collections.abc import Iterator, Sequence

from suitelens.cache.fingerprints import get_file_type, list_directory, stat_or_none
lazy from suitelens.filesystem import write_atomically

CACHE_DIRECTORY_NAME = ".suitelens_cache"
CACHE_FILE_SUFFIX = ".suitelens"
FORMAT_HEADER = b"suitelens cache 1 "
HEADER_LENGTH = len(FORMAT_HEADER) + 8  # The header ends with a CRC-32 of the body, in hexadecimal.
MAX_FILES_PER_KIND, MAX_BYTES_PER_KIND = 32, 200_000_000
MARKER_FILES = frozendict(
    {
        ".gitignore": "# Made by suitelens.\n*\n",
        "CACHEDIR.TAG": "Signature: 8a477f597d28d172789f06886806bc55\n# Made by suitelens. Safe to delete.\n",
    }
)


def get_cache_directory(rootdir: str) -> str:
    return os.path.abspath(os.environ.get("SUITELENS_CACHE_DIR") or os.path.join(rootdir, CACHE_DIRECTORY_NAME))


def iter_candidate_rootdirs(arguments: Sequence[str], cwd: str) -> Iterator[str]:
    """Yield each ancestor of `cwd`, or of a path in pytest's `arguments`, that has a cache directory.

    A look-up runs before the arguments are parsed, so the rootdir is unknown, and every candidate is tried.
    """
    visited_directories = set()
    for argument in ("", *arguments, *os.environ.get("PYTEST_ADDOPTS", "").split()):
        name = argument.partition("=")[2] if argument.startswith("-") else argument.partition("::")[0]
        path = os.path.normpath(os.path.join(cwd, name))
        while (cache_directory := get_cache_directory(path)) not in visited_directories:
            visited_directories.add(cache_directory)
            if os.path.isdir(cache_directory):
                yield path
            path = os.path.dirname(path)


def create_cache_directory(rootdir: str) -> str:
    """Create the cache directory if it is missing, and return its path. Raise OSError on failure."""
    directory = get_cache_directory(rootdir)
    # The link may come with an untrusted checkout. Only $SUITELENS_CACHE_DIR can move the cache.
    if os.path.islink(directory) and not os.environ.get("SUITELENS_CACHE_DIR"):
        raise PermissionError(errno.EPERM, "it is a symbolic link", directory)
    os.makedirs(directory, exist_ok=True)
    # $SUITELENS_CACHE_DIR may name a directory with other files, which must not be hidden from git and backups.
    if os.path.basename(directory) == CACHE_DIRECTORY_NAME or all(
        CACHE_FILE_SUFFIX in name or name in MARKER_FILES for name in list_directory(directory)
    ):
        for name, text in MARKER_FILES.items():
            if not os.path.lexists(path := os.path.join(directory, name)):
                write_atomically(path, text.encode())
    return directory


def read_cache_file(rootdir: str, name: str) -> memoryview | None:
    """Return the body of the cache file `name`, or None if it is missing, unreadable or corrupt."""
    path = os.path.join(get_cache_directory(rootdir), name + CACHE_FILE_SUFFIX)
    if get_file_type(stat_or_none(path)) != "file":
        return None
    try:
        with open(path, "rb", buffering=0) as file:
            data = memoryview(file.readall())
    except OSError:
        return None
    body = data[HEADER_LENGTH:]
    return body if data[:HEADER_LENGTH] == FORMAT_HEADER + b"%08x" % crc32(body) else None


def write_cache_file(rootdir: str, name: str, parts: list[bytes | memoryview]) -> None:
    """Write `parts` as the body of the cache file `name`. Ignore errors, such as a read-only or full disk.

    The part of `name` before the first hyphen is its kind. The oldest files of that kind are evicted.
    """
    checksum = 0
    for part in parts:
        checksum = crc32(part, checksum)
    try:
        directory = create_cache_directory(rootdir)
        write_atomically(
            os.path.join(directory, name + CACHE_FILE_SUFFIX), [FORMAT_HEADER + b"%08x" % checksum, *parts]
        )
        _evict_files(directory, name.partition("-")[0] + "-")
    except OSError:
        return


def _evict_files(directory: str, prefix: str) -> None:
    """Delete the oldest cache files that start with `prefix`, down to the limits. Always keep the newest."""
    names = [name for name in list_directory(directory) if name.startswith(prefix) and name.endswith(CACHE_FILE_SUFFIX)]
    paths = [os.path.join(directory, name) for name in names]
    files = [(status.st_mtime_ns, status.st_size, path) for path in paths if (status := stat_or_none(path))]
    total_bytes = 0
    for index, (_, size, path) in enumerate(sorted(files, reverse=True)):
        total_bytes += size
        if index >= MAX_FILES_PER_KIND or (index and total_bytes > MAX_BYTES_PER_KIND):
            os.unlink(path)
