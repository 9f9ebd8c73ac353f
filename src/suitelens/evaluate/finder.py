"""Locating the file of a module, as the import system would."""

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from typing import NamedTuple

from suitelens.cache.fingerprints import list_directory
from suitelens.evaluate.evaluator import Evaluator
from suitelens.evaluate.values import UndecidableError, UnknownValue
from suitelens.paths import is_inside
from suitelens.state_keys import CWD_KEY, SYS_PATH_KEY

MODULE_SUFFIXES = (".py", *EXTENSION_SUFFIXES, ".pyc")
KNOWN_META_PATH_MODULES = tuple(
    "_frozen_importlib _distutils_hack _virtualenv _pytest. __editable__ editables. __main__ six importlib_metadata "
    "pkg_resources. setuptools. coverage.".split()
)
"""Module name prefixes of the import hooks that provide no top-level module that `ModuleFinder` would miss."""


class ModuleLocation(NamedTuple):
    path: str | None
    """None for a namespace package."""
    search_locations: tuple[str, ...] = ()
    """The directories that contain the submodules of a package."""


STDLIB_LOCATION = ModuleLocation("<standard library>")


class ModuleFinder:
    """Finds modules on `search_path`, and in the directories that are added to it during a run."""

    def __init__(
        self, evaluator: Evaluator, search_path: list[str], project_root: str, cwd: str, *, append_roots: bool = False
    ) -> None:
        self.cwd: str | UnknownValue = cwd
        """The working directory of the evaluated program, which may differ from that of this process."""
        self.roots: set[str] = set()
        """The directories that the caller prepends to the search path, or appends if `append_roots`."""
        self.roots_by_name: dict[str, list[str]] = {}
        """The `roots` that have an entry for each module name.

        To keep the number of inputs linear, a search records none for a root without such an entry. A cached result
        must depend on `describe_roots()` instead.
        """
        self.added_directories: list[str] = []
        """The directories that the evaluated program has added to `sys.path`."""
        self.unknown_path_cause: UnknownValue | None = None
        """Set if the program may have made other modules importable."""
        self.evaluator = evaluator
        self._search_path = search_path
        self._append_roots = append_roots
        self._project_root = project_root
        self.namespace_directories: dict[str, None] = {}
        """The project's top-level namespace packages that have been found, as an ordered set."""
        self._stdlib_directory = os.path.dirname(os.__file__)
        self._pinned_directories: dict[str, str] = {}
        self._listings: dict[str, frozenset[str]] = {}
        project_prefix = os.path.join(project_root, "")
        site_directories = [
            directory
            for directory in search_path
            if not os.path.join(directory, "").startswith(project_prefix)
            and any(name.endswith(".dist-info") for name in self._list_directory(directory))
            and not project_root.startswith(os.path.join(directory, ""))
        ]
        self._library_prefixes = tuple(os.path.join(path, "") for path in {self._stdlib_directory, *site_directories})

    def add_root(self, directory: str) -> None:
        if directory not in self.roots:
            self.evaluator.record_input("listing", directory)
            self.roots.add(directory)
            entries = (
                entry
                for entry in self._list_directory(directory)
                if "." not in entry or entry.endswith(MODULE_SUFFIXES)
            )
            for name in {entry.partition(".")[0] for entry in entries}:
                self.roots_by_name.setdefault(name, []).append(directory)

    def describe_roots(self) -> object:
        """Return plain data that identifies `roots_by_name`. Adding a uniquely named test module does not change it."""
        entries = self.roots_by_name.items()
        return sorted(self.roots), sorted(
            (name, sorted(roots))
            for name, roots in entries
            if (len(roots) > 1 or not _is_test_module_name(name)) and name.isidentifier() and name != "__pycache__"
        )

    def join_cwd(self, path: str) -> str:
        """Return `path` as an absolute path, without normalizing it."""
        if os.path.isabs(path):
            return os.fspath(path)
        self.evaluator.record_fact("read", CWD_KEY)
        return os.path.join(self.evaluator.resolve_value(self.cwd), path)

    def get_absolute_path(self, path: str) -> str:
        return os.path.normpath(self.join_cwd(path))

    def list_project_modules(self) -> list[str]:
        """Return the paths of the project's top-level modules and regular packages."""
        editable_directories = map(os.path.dirname, _get_editable_paths().values())
        paths = []
        for directory in {self._project_root, *self._search_path, *self.added_directories, *editable_directories}:
            if is_inside(directory, self._project_root) and not self.is_library(directory):
                self.evaluator.record_input("listing", directory)
                for name in self._list_directory(directory):
                    path = os.path.join(directory, name)
                    if name.endswith(".py") or (name.isidentifier() and "__init__.py" in self._list_directory(path)):
                        paths.append(path)
        return paths

    def is_library(self, path: str) -> bool:
        is_in_site_packages = "site-packages" in path or "dist-packages" in path
        return is_in_site_packages or f"{path}{os.sep}".startswith(self._library_prefixes)

    @property
    def generation(self) -> int:
        """A counter that increases whenever a name may start to resolve to a different module."""
        directory_count = len(self.roots) + len(self.added_directories) + len(self._pinned_directories)
        return directory_count + (self.unknown_path_cause is not None)

    def has_stdlib_file(self, module_name: str) -> bool:
        *packages, name = module_name.split(".")
        return self.find_in_directories((os.path.join(self._stdlib_directory, *packages),), name) is not None

    def pin_package(self, name: str, directory: str) -> None:
        """Resolve the package `name` in `directory`, although `directory` is not on the search path."""
        self._pinned_directories.setdefault(name, directory)

    def find_top_level(self, name: str) -> ModuleLocation | None:
        """Return the location of the top-level module `name`, or None if it certainly does not exist."""
        location = self.evaluator.run_cached(("location", name, self.generation), lambda: self._find_uncached(name))
        if location is None and self.unknown_path_cause is not None:
            raise UndecidableError(self.unknown_path_cause)
        return location

    def _find_uncached(self, name: str) -> ModuleLocation | None:
        if name in sys.builtin_module_names:
            return STDLIB_LOCATION
        if name in self._pinned_directories:
            return self.find_in_directories((self._pinned_directories[name],), name)
        roots = self.roots_by_name.get(name, ())
        extra_directories = list(dict.fromkeys([*self.added_directories, *roots]))
        if not roots and _is_test_module_name(name):
            self.evaluator.trace.inputs.update(("listing", root) for root in self.roots)
        matches = [
            (directory, location)
            for directory in extra_directories
            if (location := self.find_in_directories((directory,), name)) and location.path
        ]
        installed = self._find_installed(name)
        if len({os.path.realpath(str(location.path)) for _, location in matches}) > 1:
            raise UndecidableError(f"which of the modules named {name} is imported first")
        if matches and not (self._append_roots and installed and installed.path):
            directory, location = matches[0]
            if installed is STDLIB_LOCATION:
                raise UndecidableError(f"whether {name} is the standard library's or the project's")
            if location != installed and directory in self.roots:
                self.evaluator.record_fact("root", directory)
            elif location != installed:
                self.evaluator.record_fact("read", SYS_PATH_KEY._replace(name=directory))
            return location
        if installed is not None and installed.path:
            return installed
        self.evaluator.record_fact("read", SYS_PATH_KEY)
        namespace_package = self.find_in_directories((*extra_directories, *self._search_path), name) or installed
        hooks = (finder if isinstance(finder, type) else type(finder) for finder in sys.meta_path)
        if namespace_package is None and not all(hook.__module__.startswith(KNOWN_META_PATH_MODULES) for hook in hooks):
            raise UndecidableError(f"whether an import hook provides {name}")
        if namespace_package is not None:
            directories = namespace_package.search_locations
            self.namespace_directories |= dict.fromkeys(path for path in directories if not self.is_library(path))
        return namespace_package

    def _find_installed(self, name: str) -> ModuleLocation | None:
        location = self.find_in_directories(tuple(self._search_path), name)
        if location is None or location.path is None:
            path = _get_editable_paths().get(name)
            return (path and self.find_in_directories((os.path.dirname(path),), os.path.basename(path))) or location
        is_stdlib = location.path.startswith(self._stdlib_directory) and name in sys.stdlib_module_names
        return STDLIB_LOCATION if is_stdlib and "-packages" not in location.path else location

    def find_in_directories(self, directories: tuple[str, ...], name: str) -> ModuleLocation | None:
        """Return the first module or regular package `name` in `directories`, or else the namespace package."""
        portions = []
        for directory in directories:
            base_path = os.path.join(directory, name)
            if not self.is_library(directory):
                self.evaluator.record_input("module", base_path)
            if name in self._list_directory(directory) and os.path.isdir(base_path):
                if init_path := self._find_module_file(base_path, "__init__"):
                    return ModuleLocation(init_path, (base_path,))
                portions.append(base_path)
            if path := self._find_module_file(directory, name):
                return ModuleLocation(path)
        return ModuleLocation(None, tuple(portions)) if portions else None

    def _find_module_file(self, directory: str, name: str) -> str | None:
        """Prefer source to an extension module of the same name, which was most likely compiled from it."""
        listing = self._list_directory(directory)
        suffix = next((suffix for suffix in MODULE_SUFFIXES if name + suffix in listing), None)
        return suffix and os.path.join(directory, name + suffix)

    def _list_directory(self, directory: str) -> frozenset[str]:
        if directory not in self._listings:
            self._listings[directory] = frozenset(list_directory(directory))
        return self._listings[directory]


def _get_editable_paths() -> dict[str, str]:
    """Map the top-level names that editable installs redirect with an import hook to their paths without suffix."""
    paths: dict[str, str] = {}
    for finder in sys.meta_path:
        module = sys.modules.get(getattr(finder, "__module__", ""))
        for name, path in (getattr(module, "MAPPING", None) or getattr(finder, "_redirections", {})).items():
            paths[name] = str(path).removesuffix(".py").removesuffix(f"{os.sep}__init__")
    return paths


def _is_test_module_name(name: str) -> bool:
    return name.startswith("test_") or name.endswith("_test")
