"""Classification of paths: project files, temporary files, library files and so on.

This runs during tests, so it uses `OriginalFunctions` instead of `suitelens.paths`.
"""

import os
import site
import sys
import sysconfig
import tempfile
from collections.abc import Iterable
from enum import Enum, auto

from suitelens.originals import OriginalFunctions
from suitelens.paths import iter_ancestors


class PathKind(Enum):
    PROJECT = auto()
    TEMPORARY = auto()
    LIBRARY = auto()
    """Python's own files, and installed packages with their data."""
    TOOL = auto()
    """Standard devices, time zone tables, CA bundles, and the caches of Python and of test tools."""
    SYSTEM = auto()
    """Machine and user configuration, which libraries look up."""
    OTHER = auto()


FIXED_PATHS = frozendict(
    {
        PathKind.SYSTEM: ("/etc", "/proc", "/sys", "/dev", "/usr/share", "/usr/lib", "/usr/local/etc"),
        PathKind.TOOL: (
            *(os.devnull, "/dev/random", "/dev/urandom", "/dev/zero", "/dev/stdin", "/dev/stdout", "/dev/stderr"),
            *("/dev/fd", "/proc/self/fd", "/dev/pts", "/dev/tty"),
            *("/etc/localtime", "/etc/timezone", "/usr/share/zoneinfo", "/etc/ssl", "/etc/pki", "/usr/lib/ssl"),
        ),
        PathKind.TEMPORARY: ("/tmp", "/var/tmp", "/dev/shm"),
    }
)
TEMPORARY_DIRECTORY_VARIABLES = ("TMPDIR", "TEMP", "TMP", "PYTEST_DEBUG_TEMPROOT")
STANDARD_LIBRARY_PREFIX = os.path.join(os.path.dirname(os.__file__), "")
KINDS_BY_BASE_NAME = frozendict(
    dict.fromkeys(("site-packages", "dist-packages"), PathKind.LIBRARY)
    | dict.fromkeys(("__pycache__", ".pytest_cache", ".hypothesis", ".netrc", "_netrc"), PathKind.TOOL)
)


class PathClassifier:
    """Classifies a path by its innermost known directory.

    So a project under /tmp is not temporary, and a virtual environment inside the project is not project code.
    """

    def __init__(self, rootdir: str, temporary_directories: Iterable[str] = ()) -> None:
        self.root_prefixes = tuple(OriginalFunctions.join(alias, "") for alias in _get_path_aliases(rootdir))
        self._initial_directory = os.getcwd()
        self._home_directory = OriginalFunctions.normcase(os.path.expanduser("~"))
        environment_directories = filter(None, map(os.environ.get, TEMPORARY_DIRECTORY_VARIABLES))
        known_paths = [
            (PathKind.TOOL, _get_time_zone_directories()),
            (PathKind.PROJECT, [rootdir]),
            (PathKind.LIBRARY, _get_library_paths()),
            *FIXED_PATHS.items(),
            (PathKind.TEMPORARY, [*temporary_directories, *environment_directories]),
        ]
        self._kinds_by_path = {
            OriginalFunctions.normcase(alias): kind
            for kind, paths in known_paths
            for path in paths
            for alias in _get_path_aliases(path)
        }
        self._kinds_by_ancestor: dict[str, set[PathKind]] = {}
        for path, kind in self._kinds_by_path.items():
            for ancestor in iter_ancestors(os.path.dirname(path)):
                self._kinds_by_ancestor.setdefault(ancestor, set()).add(kind)
        self._tempfile_globals = vars(tempfile)
        self._source_paths = _find_installed_sources(rootdir)
        self._installed_paths = tuple(self._source_paths)

    def make_absolute(self, path: str) -> str:
        """Return `path` absolute and normalized. A file in an installed copy of the project becomes its source."""
        if not OriginalFunctions.isabs(path):
            path = OriginalFunctions.join(OriginalFunctions.getcwd(), path)
        path = OriginalFunctions.normpath(path)
        if path.startswith(self._installed_paths):
            for installed_path, source_path in self._source_paths.items():
                if (path + OriginalFunctions.sep).startswith(installed_path + OriginalFunctions.sep):
                    return source_path + path.removeprefix(installed_path)
        return path

    def classify_path(self, absolute_path: str) -> PathKind:
        ancestor = OriginalFunctions.normcase(absolute_path)
        while ancestor:
            if kind := self._kinds_by_path.get(ancestor):
                return kind
            if ancestor == self._tempfile_globals["tempdir"]:
                return PathKind.TEMPORARY
            ancestor, _, base_name = ancestor.rpartition(OriginalFunctions.sep)
            if kind := KINDS_BY_BASE_NAME.get(base_name):
                return kind
            if ancestor == self._home_directory and base_name.startswith("."):
                return PathKind.SYSTEM
        return PathKind.OTHER

    def is_project_file(self, path: object) -> bool:
        """Return whether `path`, the file name of a module or of a code object, is outside all libraries."""
        if not isinstance(path, str) or path.startswith("<"):
            return False
        return self.classify_path(self.make_absolute(path)) is not PathKind.LIBRARY

    def is_root_or_initial_directory(self, absolute_path: str) -> bool:
        return absolute_path == self._initial_directory or absolute_path + OriginalFunctions.sep in self.root_prefixes

    def is_ancestor(self, absolute_path: str, kind: PathKind | None = None) -> bool:
        """Return whether `absolute_path` is above a known directory of `kind`, or of any kind."""
        kinds = self._kinds_by_ancestor.get(OriginalFunctions.normcase(absolute_path), ())
        return kind in kinds if kind else bool(kinds)

    def format_path(self, absolute_path: str) -> str:
        """Return `absolute_path` relative to the rootdir if it is inside it, and otherwise unchanged."""
        for prefix in self.root_prefixes:
            if (absolute_path + OriginalFunctions.sep).startswith(prefix):
                return absolute_path[len(prefix) :].replace(OriginalFunctions.sep, "/") or "."
        return absolute_path

    def format_code_path(self, path: str) -> str:
        """Return `path` relative to the rootdir or to the standard library, or from `site-packages/` on."""
        absolute_path = self.make_absolute(path)
        _, separator, suffix = absolute_path.replace(OriginalFunctions.sep, "/").rpartition("-packages/")
        if self.classify_path(absolute_path) is not PathKind.LIBRARY:
            display_path = self.format_path(absolute_path)
        elif separator:
            display_path = f"site-packages/{suffix}"
        else:
            display_path = self.format_path(absolute_path.removeprefix(STANDARD_LIBRARY_PREFIX))
        return display_path.encode(errors="backslashreplace").decode()


def _get_path_aliases(path: str) -> list[str]:
    """Return `path` with and without symbolic links resolved. Devices such as /dev/stdout may link to any file."""
    return [path] if path.startswith(("/dev/", "/proc/")) else [os.path.abspath(path), os.path.realpath(path)]


def _get_time_zone_directories() -> list[str]:
    """Return `zoneinfo.TZPATH`, computed as `zoneinfo` does if it is not imported yet.

    Importing it here would fix `TZPATH` before a conftest can set `PYTHONTZPATH`.
    """
    if zoneinfo := sys.modules.get("zoneinfo"):
        return list(zoneinfo.TZPATH)
    search_path = os.environ.get("PYTHONTZPATH", sysconfig.get_config_var("TZPATH") or "")
    return list(filter(os.path.isabs, search_path.split(os.pathsep)))


def _get_library_paths() -> list[str]:
    paths = [os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(__file__)), *site.getsitepackages()]
    return [*paths, sys.executable, *([os.path.dirname(sys.executable)] if sys.prefix != sys.base_prefix else [])]


def _find_installed_sources(rootdir: str) -> dict[str, str]:
    """Map the project's packages and modules in site-packages, as a wheel installs them, to their sources."""
    site_directories = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    source_paths: dict[str, str] = {}
    for directory in filter(os.path.isdir, (os.path.join(rootdir, name, "") for name in ("", "lib", "src"))):
        for name in os.listdir(directory):
            if name.endswith(".py") or os.path.isfile(os.path.join(directory, name, "__init__.py")):
                installed_paths = filter(os.path.exists, (os.path.join(path, name) for path in site_directories))
                source_paths |= dict.fromkeys(installed_paths, directory + name)
    return source_paths
