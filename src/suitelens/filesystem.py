"""Directory traversal and atomic writes. A cache hit imports this module, so its other imports are lazy."""

import os
import stat
lazy import errno
lazy import re
lazy from collections.abc import Callable, Iterable, Iterator
lazy from contextlib import suppress

from suitelens.paths import is_inside, matches_path_patterns

SOURCE_SUFFIXES = (".py", ".pyi", ".pyw", ".pyx", ".ipynb", ".feature", ".toml", ".ini", ".cfg")
DOCTEST_SUFFIXES = (".txt", ".rst", ".md")


def walk_directory(root: str, is_excluded: Callable[[str], object] | None = None) -> Iterator[tuple[str, list[str]]]:
    """Yield `root` and each directory below it with the paths of its files, depth first and sorted by name.

    The walk does not enter `__pycache__`, symlinks, unreadable directories, or paths for which `is_excluded` is true.
    """
    for directory, subdirectory_names, file_names in os.walk(root):
        subdirectory_names[:] = [
            name
            for name in sorted(subdirectory_names)
            if name != "__pycache__" and not (is_excluded and is_excluded(os.path.join(directory, name)))
        ]
        yield directory, [os.path.join(directory, name) for name in sorted(file_names)]


def get_virtual_environment_markers(directory: str) -> tuple[str, str]:
    """Return the paths of the files by which pytest recognizes a virtual environment or a conda environment."""
    return os.path.join(directory, "pyvenv.cfg"), os.path.join(directory, "conda-meta", "history")


def is_virtual_environment(directory: str) -> bool:
    return any(map(os.path.isfile, get_virtual_environment_markers(directory)))


def is_norecurse_directory(directory: str, patterns: Iterable[str]) -> bool:
    """Return whether pytest skips `directory` by default, given the `norecursedirs` setting as `patterns`."""
    return matches_path_patterns(directory, patterns) or is_virtual_environment(directory)


def is_package_directory(directory: str) -> bool:
    """Return whether pytest imports the modules in `directory` as members of a package."""
    return os.path.basename(directory).isidentifier() and os.path.isfile(os.path.join(directory, "__init__.py"))


def resolves_inside(path: str, directory: str) -> bool:
    """Return whether `path` is still in `directory` after following the symlinks in both."""
    return is_inside(os.path.realpath(path), os.path.realpath(directory))


class StagedFile:
    """New content in a temporary file next to `path`. Leaving the `with` block without `commit` discards it.

    With `preserve_metadata`, a symlink at `path` is followed, and an existing file keeps its mode and owner.
    """

    def __init__(self, path: str, *, preserve_metadata: bool = False) -> None:
        self._target = os.path.realpath(path) if preserve_metadata else path
        self._old_status = os.stat(self._target) if preserve_metadata and os.path.exists(self._target) else None
        self._temporary_path = os.path.join(os.path.dirname(self._target), f".suitelens-{os.urandom(6).hex()}.tmp")

    def __enter__(self) -> StagedFile:
        return self

    def __exit__(self, *_: object) -> None:
        if os.path.lexists(self._temporary_path):
            os.unlink(self._temporary_path)

    def write(self, content: bytes | Iterable[bytes | memoryview], *, sync: bool = False) -> None:
        path, status = self._temporary_path, self._old_status
        mode = 0o600 if status else 0o666  # The old file may be private, so do not expose the new content meanwhile.
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        if status:
            with suppress(OSError, AttributeError):  # Only root may change the owner, and Windows has no chown().
                os.chown(path, status.st_uid, status.st_gid)
            os.chmod(path, stat.S_IMODE(status.st_mode))

    def commit(self) -> None:
        os.replace(self._temporary_path, self._target)


def write_atomically(
    path: str, content: bytes | Iterable[bytes | memoryview], *, preserve_metadata: bool = False
) -> None:
    """Replace the file, or the symlink, at `path`. A failure leaves the old file intact."""
    with StagedFile(path, preserve_metadata=preserve_metadata) as file:
        file.write(content)
        file.commit()


def write_output_file(path: str, content: str | bytes) -> None:
    """Write a file that the user requested, creating its directory. Append to a stream; replace a file atomically.

    Raise an OSError that names `path` if it cannot be written, or if `find_protection_reason` gives a reason.
    """
    data = content if isinstance(content, bytes) else content.encode(errors="backslashreplace")
    try:
        if _is_stream(path):
            with open(path, "ab") as stream:
                stream.write(data)
            return
        if reason := find_protection_reason(path, identify_document(data)):
            raise FileExistsError(errno.EEXIST, reason)
        if not os.path.exists(directory := os.path.dirname(os.path.realpath(path))):
            os.makedirs(directory, exist_ok=True)
        write_atomically(path, data, preserve_metadata=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None


def find_protection_reason(path: str, new_kind: str | None) -> str:
    """Return why `path` must not be replaced with a document of `new_kind` (see `identify_document`), or "".

    Such a path is usually an accident: in `--output-file test_*.py`, the first input becomes the option's value.
    """
    if _is_stream(path) or not os.path.exists(path):
        return ""
    data, names = read_existing_output(path), (path.lower(), os.path.realpath(path).lower())
    has_doctests = path.endswith(DOCTEST_SUFFIXES) and b">>> " in data and re.search(rb"(?m)^ *>>> ", data)
    is_source = has_doctests or data.startswith(b"#!") or any(name.endswith(SOURCE_SUFFIXES) for name in names)
    kind = "source or configuration" if is_source else identify_document(data)
    return "" if kind in (None, new_kind) else f"it is a {kind} file, so it is not overwritten"


def identify_document(data: bytes) -> str | None:
    """Return "results" or "baseline" if `data` is that kind of document. It is much faster than parsing `data`."""
    if data[:64].lstrip(b"\xef\xbb\xbf \t\r\n")[:1] != b"{" or b'"version"' not in data:
        return None
    if b'"size_targets":' in data:
        return "results"
    if b'"causes":' in data:  # The output of `explain`, which quotes tests and findings.
        return None
    if b'"suggested_size":' in data:
        return "results"
    return "baseline" if b'"findings":' in data and b'"counts":' not in data else None


def read_existing_output(path: str) -> bytes:
    """Return what writing to `path` would replace: nothing for a stream, or for a missing or unreadable file."""
    if _is_stream(path):
        return b""
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def _is_stream(path: str) -> bool:
    """Return whether `path` is a device or a pipe. /dev/stdout counts even if it is redirected to a regular file."""
    return path.startswith(("/dev/std", "/dev/fd/")) or (os.path.exists(path) and not os.path.isfile(path))
