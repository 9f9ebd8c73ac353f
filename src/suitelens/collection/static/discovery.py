"""The directory walk: which files pytest would collect, and in which order, given the conftests and their hooks."""

import fnmatch
import os
from typing import NamedTuple
lazy from pathlib import Path

from suitelens.collection.results import CollectionTarget, UndecidedReason
from suitelens.collection.static.environment import ImportEnvironment
from suitelens.collection.static.options import PytestObjectModel
from suitelens.collection.static.plugins import HookImplementation, PluginRegistry
from suitelens.collection.static.undecided import UndecidedReasons
from suitelens.config.pytest_ini import get_argument_input
from suitelens.errors import UsageError
from suitelens.evaluate.values import Value
from suitelens.filesystem import get_virtual_environment_markers, is_virtual_environment
from suitelens.nodeids import has_local_id, is_selected_by, split_nodeid
from suitelens.paths import is_inside, iter_ancestors, make_absolute, matches_path_patterns

MAX_DIRECTORY_DEPTH = 100


class PathArgument(NamedTuple):
    path: str
    selection: str | None
    """The text after the first `::` of a node ID."""

    def contains_argument(self, other: PathArgument) -> bool:
        if self.selection is None:
            return is_inside(other.path, self.path)
        return self.path == other.path and is_selected_by(other.selection or "", self.selection)

    @property
    def sort_key(self) -> tuple[list[str], list[str]]:
        """A key that sorts an argument directly before those that it contains."""
        return self.path.split(os.sep), (self.selection or "").replace("[", "::[").split("::")


class FileDiscovery:
    def __init__(self, environment: ImportEnvironment, plugins: PluginRegistry, reasons: UndecidedReasons) -> None:
        self._config = config = environment.config
        self._environment, self._evaluator = environment, environment.evaluator
        self._plugins, self._reasons = plugins, reasons
        self._searched_directories: set[str] = set()
        self.plugin_counts: dict[str, int] = {}
        """For each target file, how many plugins are registered when pytest reaches it."""
        self._options = config.parse_arguments().values
        self._python_files, self._norecursedirs = config.get_ini("python_files"), config.get_ini("norecursedirs")
        self._explicit_files: set[str] = set()
        self._ignore_patterns: dict[tuple[str, str], list[str]] = {}
        self.targets: list[CollectionTarget] = []
        self.packages: set[str] = set()
        self.uncollected_files: list[str] = []
        self.unreadable_paths: list[tuple[str, str]] = []
        self.custom_collected_files: dict[str, UndecidedReason] = {}
        """The files for which a hook may return its own collector."""

    def discover_files(self, cli_arguments: list[str]) -> None:
        """Fill `targets` and the other public attributes. Raise UsageError for an invalid path or node ID."""
        arguments = self._remove_overlaps([self._resolve_argument(argument) for argument in cli_arguments])
        self._explicit_files = {argument.path for argument in arguments if not os.path.isdir(argument.path)}
        for argument in arguments:
            parent = os.path.dirname(argument.path)
            self.load_conftests(parent)
            for directory in self.list_conftest_directories(parent):
                self._visit_directory(directory)
        if self._plugins.has_hook("pytest_make_parametrize_id") and len(arguments) > 1:
            for argument in arguments:
                if argument.selection:
                    self._add_reason("a node ID changes the import order, which case IDs depend on", argument.path)
        for argument in arguments:
            if argument.path not in self._explicit_files:
                self._walk_directory(argument.path, 0)
            elif not self._visit_file(argument.path, argument.selection):
                self._add_reason("pytest has no collector for this file", argument.path)

    def is_test_module(self, path: str) -> bool:
        return path.endswith(".py") and (
            path in self._explicit_files or matches_path_patterns(path, self._python_files)
        )

    def is_doctest_file(self, path: str) -> bool:
        if "doctest" in self._plugins.blocked_names:
            return False
        if path.endswith(".py"):
            return bool(self._options["doctestmodules"]) and not self._is_script(path)
        is_explicit = path in self._explicit_files and path.endswith((".txt", ".rst"))
        return is_explicit or matches_path_patterns(path, self._options["doctestglob"] or ["test*.txt"])

    def _add_reason(self, message: str, path: str, *, is_fatal: bool = False) -> None:
        self._reasons.add_reason(UndecidedReason(message, path, 1, is_fatal))

    def _resolve_argument(self, argument: str) -> PathArgument:
        (relative_path, selection), is_nodeid = split_nodeid(argument), has_local_id(argument)
        path = make_absolute(relative_path, self._config.invocation_dir)
        self._evaluator.record_input(*get_argument_input(path))
        error_message = None
        if "[" in relative_path:
            error_message = "path cannot contain [] parametrization"
        elif not os.path.exists(path):
            error_message = "file or directory not found"
        elif is_nodeid and os.path.isdir(path):
            error_message = "directory argument cannot contain :: selection parts"
        if error_message and self._reasons.first is None:
            raise UsageError(f"{error_message}: {argument}")
        return PathArgument(path, selection if is_nodeid else None)

    def _remove_overlaps(self, arguments: list[PathArgument]) -> list[PathArgument]:
        """Return `arguments` in order, without missing paths and those that another argument contains."""
        outermost: list[PathArgument] = []
        for argument in sorted(dict.fromkeys(arguments), key=lambda argument: argument.sort_key):
            if not (outermost and outermost[-1].contains_argument(argument)):
                outermost.append(argument)
        if len(outermost) < len(arguments) and not self._config.features.merges_overlapping_arguments:
            self._add_reason("the paths to collect from overlap", self._config.location[0])
        retained = {argument for argument in outermost if os.path.exists(argument.path)}
        return [argument for argument in dict.fromkeys(arguments) if argument in retained]

    def _visit_directory(self, directory: str) -> None:
        init_path = os.path.join(directory, "__init__.py")
        self._evaluator.record_input("exists", init_path)
        if os.path.isfile(init_path):
            self.packages.add(directory)
        for hook in self._get_hooks("pytest_collect_directory", directory):
            if self._call_hook(hook, path=Path(directory)) is not None:
                self._reasons.add_reason(describe_custom_collector(hook))

    def _walk_directory(self, directory: str, depth: int) -> None:
        self._visit_directory(directory)
        self.load_conftests(directory)
        self._evaluator.record_input("listing", directory)
        is_package = directory in self.packages
        try:
            if depth > MAX_DIRECTORY_DEPTH or _is_link_to_ancestor(directory):
                raise OSError(0, "its symbolic links form a loop")
            with os.scandir(directory) as listing:
                entries = sorted(listing, key=lambda entry: (is_package and entry.name != "__init__.py", entry.name))
        except OSError as error:
            message = f"cannot be searched: {error.strerror}"
            self.unreadable_paths.append((directory, message))
            self._add_reason(message, directory, is_fatal=bool(error.errno))
            return
        for entry in entries:
            if is_link := entry.is_symlink():
                self._evaluator.record_input("exists", entry.path)
            is_directory = os.path.isdir(entry.path) if is_link else entry.is_dir()
            if self._is_ignored(entry.path, is_directory=is_directory):
                continue
            if is_directory:
                self._walk_directory(entry.path, depth + 1)
            elif os.path.isfile(entry.path) if is_link else entry.is_file():
                self._visit_file(entry.path, None)
            elif is_link and self.is_test_module(entry.path):
                self.unreadable_paths.append((entry.path, "is a broken symbolic link"))

    def _visit_file(self, path: str, selection: str | None) -> bool:
        """Add `path` to `targets` if pytest has a collector for it, and return whether it has."""
        self._call_collect_file(path)
        is_collected = self.is_test_module(path) or self.is_doctest_file(path)
        has_collector = is_collected or path in self.custom_collected_files
        if not has_collector or self._is_directory_skipped(os.path.dirname(path)):
            if path.endswith(".py"):
                self.uncollected_files.append(path)
            return False
        if is_collected and path.endswith(".py"):
            self._environment.add_import_root(path)
        self.plugin_counts.setdefault(path, len(self._plugins.registered))
        self.targets.append(CollectionTarget(path, selection))
        return True

    def _is_script(self, path: str) -> bool:
        if (name := os.path.basename(path)) != "setup.py":
            return name == "__main__.py"
        self._evaluator.record_input("file", path)
        with open(path, "rb") as file:
            content = file.read()
        return b"setuptools" in content or b"distutils" in content

    def _is_ignored(self, path: str, *, is_directory: bool) -> bool:
        if (hook_result := self._call_ignore_collect(path)) is not None:
            return hook_result
        parent, name = os.path.split(path)
        if name == "__pycache__" or path in self._get_ignore_patterns("ignore", parent):
            return True
        if any(fnmatch.fnmatch(path, pattern) for pattern in self._get_ignore_patterns("ignore_glob", parent)):
            return True
        if not is_directory or matches_path_patterns(path, self._norecursedirs):
            return is_directory
        for marker in get_virtual_environment_markers(path):
            self._evaluator.record_input("exists", marker)
        return not self._options["collect_in_virtualenv"] and is_virtual_environment(path)

    def _get_ignore_patterns(self, option: str, directory: str) -> list[str]:
        """Return the absolute patterns of the command-line `option` and of the conftest variable `collect_<option>`."""
        if (option, directory) not in self._ignore_patterns:
            patterns = [make_absolute(entry, self._config.invocation_dir) for entry in self._options[option] or ()]
            patterns += self._get_conftest_paths(f"collect_{option}", directory)
            self._ignore_patterns[option, directory] = patterns
        return self._ignore_patterns[option, directory]

    def list_conftest_directories(self, directory: str) -> list[str]:
        """Return `directory` and its ancestors, outermost first, except the ancestors of `--confcutdir`."""
        return [path for path in iter_ancestors(directory) if path not in self._config.confcutdir_ancestors][::-1]

    def load_conftests(self, directory: str) -> None:
        if directory in self._searched_directories or self._options["noconftest"]:
            return
        for ancestor in self.list_conftest_directories(directory):
            if ancestor not in self._searched_directories:
                self._searched_directories.add(ancestor)
                self._evaluator.record_input("exists", path := os.path.join(ancestor, "conftest.py"))
                if os.path.isfile(path):
                    self._plugins.load_conftest(ancestor)

    def _is_directory_skipped(self, directory: str) -> bool:
        return self._plugins.has_skipped_directories and any(
            plugin.skips_directory for plugin in self._plugins.get_applicable_plugins(directory)
        )

    def _call_collect_file(self, path: str) -> None:
        evaluator = self._evaluator
        for hook in self._get_hooks("pytest_collect_file", path):
            parent = PytestObjectModel("a collector", config=self._plugins.config_model)
            with evaluator.use_budget():
                result = evaluator.try_evaluate(hook.evaluate_call, evaluator, file_path=Path(path), parent=parent)
            if result is not None:
                self.custom_collected_files.setdefault(path, describe_custom_collector(hook))

    def _call_ignore_collect(self, path: str) -> bool | None:
        for hook in self._get_hooks("pytest_ignore_collect", path):
            if (result := self._call_hook(hook, collection_path=Path(path))) is None:
                continue
            if hook.is_wrapper or hook.is_trylast:  # Its result competes with that of pytest's implementation.
                self._reasons.add_reason(describe_custom_collector(hook))
                continue
            with self._reasons.catch_unknown(f"the result of {hook.name} depends", hook.location):
                return bool(result)
        return None

    def _get_conftest_paths(self, variable: str, directory: str) -> list[str]:
        """Only the closest conftest that defines `variable` applies."""
        evaluator = self._evaluator
        for ancestor in reversed(self.list_conftest_directories(directory)):
            conftest = self._plugins.conftests.get(ancestor)
            if conftest and conftest.module and variable in conftest.module.namespace:
                with self._reasons.catch_unknown(f"{variable} depends", (conftest.path, 1)):
                    value = evaluator.resolve_value(conftest.module.namespace[variable])
                    entries = list(value if type(value) is set else evaluator.iterate_value(value))
                    return [
                        make_absolute(entry, ancestor) if isinstance(entry, str) else str(entry)
                        for entry in evaluator.resolve_recursively(entries)
                    ]
                break
        return []

    def _get_hooks(self, name: str, path: str) -> list[HookImplementation]:
        """Return the implementations of the hook `name` that apply in the parent directory of `path`."""
        if not self._plugins.has_hook(name):
            return []
        return self._plugins.get_hooks(name, self._plugins.get_applicable_plugins(os.path.dirname(path)))

    def _call_hook(self, hook: HookImplementation, **arguments: Value) -> Value:
        config = self._plugins.config_model
        parent = PytestObjectModel("a collector", config=config)
        return self._plugins.call_passive_hook(hook, config=config, parent=parent, **arguments)


def describe_custom_collector(hook: HookImplementation) -> UndecidedReason:
    return UndecidedReason(f"the hook {hook.name} may customize collection", *hook.location)


def _is_link_to_ancestor(path: str) -> bool:
    return os.path.islink(path) and is_inside(os.path.realpath(os.path.dirname(path)), os.path.realpath(path))
