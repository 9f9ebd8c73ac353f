"""The project that a command works on: its files, their roles for pytest, their sources and their outlines."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from typing import Any, Literal, Self

from suitelens.cache.fingerprints import compute_digest
from suitelens.cache.store import Cache, CacheBucket
from suitelens.collection.static.outline import ScopeOutline, SuiteOutline
from suitelens.config.pytest_config import PytestConfig, load_config
from suitelens.config.pytest_ini import CONFIG_FILE_NAMES, PYTEST_TOML_NAMES, compile_name_matcher
from suitelens.config.settings import Settings, list_settings_candidates, load_settings
from suitelens.errors import SourceError
from suitelens.filesystem import is_virtual_environment
from suitelens.inputs import Input
from suitelens.nodeids import get_nodeid_path
from suitelens.paths import get_relative_path, is_inside, iter_ancestors, matches_path_patterns
from suitelens.project.hidden import HiddenFileFinder
from suitelens.project.outline_cache import OutlineCodec
from suitelens.project.plugins import ProjectPlugins
from suitelens.project.references import ReferenceIndex, may_import_fixtures
from suitelens.source.file import Source
from suitelens.source.syntax import DEFINITION_TYPES, DefinitionNode, FunctionNode, walk_statements
lazy from suitelens.collection.static.collector import StaticCollector

MAX_CACHED_TREES = 16
FUNCTION_NAME_PATTERN = re.compile(r"def\s+(\w+)")

type FileRole = Literal["tests", "conftest", "plugin", "uncollected", "explicit", "hidden", "config"]
"""A project module is a "plugin" if `pytest_plugins` or `-p` loads it. One whose name does not match `python_files` is
"explicit" if it is a command-line argument, which makes pytest collect it, and otherwise "uncollected".
Only `check` has the roles "hidden", for a file in `hidden_tests`, and "config", for pytest's configuration file."""


class Project:
    """The files that pytest would collect with `config`. Create one per command.

    The constructor reads no file. Each source file is read once, so that analysis and edits use the same bytes.
    The methods that need a source raise `SourceError` if it cannot be read or parsed.
    """

    def __init__(self, config: PytestConfig, settings: Settings) -> None:
        self.config, self.settings, self.rootdir = config, settings, config.rootdir
        self.inputs: set[Input] = {*config.inputs, *_iter_settings_inputs(settings, config.rootdir)}
        """The cache inputs that have been read so far, except those of sources and outlines."""

        self.get_real_path = cache(os.path.realpath)
        self.get_source = lru_cache(MAX_CACHED_TREES)(self._load_source)
        self.get_definitions = lru_cache(MAX_CACHED_TREES)(self._index_definitions)
        self._get_conftest_outline = cache(self._load_conftest_outline)
        self.get_directory_outline = cache(self._find_directory_outline)
        self.may_import_conftest_fixtures = cache(self._may_import_conftest_fixtures)
        self._is_project_directory = cache(self._check_project_directory)

        match_function = compile_name_matcher(config.get_ini("python_functions"))
        match_class = compile_name_matcher(config.get_ini("python_classes"))
        self.is_test_function_name: Callable[[str], bool] = lambda name: bool(match_function(name))
        self.is_test_class_name: Callable[[str], bool] = lambda name: bool(match_class(name))
        self._data_by_real_path: dict[str, bytes] = {}
        self._argument_errors: dict[str, str] = {}
        self._requested_paths: list[str] | None = None
        self._explicit_paths: set[str] = set()
        self.bucket: CacheBucket | None = None
        self.caches_module_outlines = False
        """Storing them costs time, which pays off only for the files that the user is editing."""

    @classmethod
    def from_paths(
        cls, arguments: Sequence[str], *, force_exclude: bool = False, config_arguments: Sequence[str] = ()
    ) -> Self:
        """Create a project that is limited to the files and directories in `arguments`, if there are any.

        With `force_exclude`, omit the files that pytest would not reach without arguments, and include pytest's
        configuration file. `config_arguments` are pytest options, such as `-c`.
        """
        paths = list(dict.fromkeys(map(os.path.abspath, arguments)))
        errors = {path: error for path in paths if (error := _find_argument_error(path, force_exclude))}
        valid_paths = [path for path in paths if path not in errors and (os.path.isdir(path) or path.endswith(".py"))]
        # The option ends `addopts`, whose last option would otherwise take the first path as its value.
        config = load_config(["--no-header", *config_arguments, *map(_format_path_argument, valid_paths)])
        if force_exclude:
            config = load_config(config_arguments, config.rootdir)
            if config.inifile and (valid_paths or config.inifile in paths):
                valid_paths.append(config.inifile)
        project = cls(config, load_settings(config.rootdir))
        project.inputs.update(("exists", path) for path in paths)
        project._argument_errors = errors
        project._requested_paths = valid_paths if paths else None
        project._explicit_paths = set() if force_exclude else set(valid_paths)
        return project

    def open_cache(self, cache: Cache) -> None:
        """Reuse the file list and the directory outlines, so that the evaluator is imported only if a rule needs it."""
        self.bucket = (
            cache.open_bucket("project", self.config.invocation_dir, self.config.arguments) if cache.enabled else None
        )

    @cached_property
    def static_collector(self) -> StaticCollector:
        return StaticCollector(self.config, checks_imported_syntax=False)

    @cached_property
    def suite_outline(self) -> SuiteOutline:
        plugins, has_unevaluated_plugins, hooks = self._layout["outline"]
        return SuiteOutline(frozenset(plugins), has_unevaluated_plugins, frozenset(hooks))

    @property
    def plugin_cache_key(self) -> object:
        """The facts about plugins that any file's findings may depend on."""
        requirements = self.plugins.requirements
        return (
            self._layout["hook_context"],
            self._layout["outline"],
            requirements.project_name,
            sorted(requirements.names),
        )

    @cached_property
    def plugins(self) -> ProjectPlugins:
        plugins = ProjectPlugins(self.config, self.suite_outline)
        self.inputs |= plugins.requirements.inputs
        return plugins

    @cached_property
    def references(self) -> ReferenceIndex:
        return ReferenceIndex(self.config, self.get_source, self.inputs)

    @property
    def is_empty_selection(self) -> bool:
        """Whether there are arguments, but none is a directory or a Python file."""
        return self._requested_paths == []

    def list_files(self) -> list[str]:
        """Return the sorted absolute paths of test modules, conftests and the uncollected modules next to them."""
        if self.is_empty_selection:
            return []
        explicit_files = (path for path in self._explicit_paths if not os.path.isdir(path))
        return sorted(self._filter_requested({*self._layout["paths"], *explicit_files}))

    @cached_property
    def hidden_tests(self) -> set[str]:
        """The test modules that are not in `list_files` because of `testpaths` or `norecursedirs`."""
        finder = HiddenFileFinder(self.config)
        paths, inputs = self._load_or_compute(
            "hidden",
            lambda: (list(finder.find_hidden_tests(set(self._layout["paths"]))), finder.inputs | self._layout_inputs),
        )
        self.inputs |= inputs
        return set(self._filter_requested(paths))

    @cached_property
    def unpackaged_conftests(self) -> tuple[list[str], frozenset[Input]]:
        """The conftests that pytest imports under the name `conftest`, with the inputs of that list."""
        finder = HiddenFileFinder(self.config)
        paths = [
            path
            for path in finder.find_conftests()
            if not os.path.isfile(os.path.join(os.path.dirname(path), "__init__.py"))
        ]
        return paths, frozenset(finder.inputs)

    @property
    def includes_config_file(self) -> bool:
        """Whether pytest's configuration file is checked too."""
        paths = self._requested_paths
        return paths is None or self.config.inifile in paths or any(map(os.path.isdir, paths))

    def list_test_modules(self) -> list[str]:
        return [path for path in self.list_files() if self.get_file_role(path) in ("tests", "explicit")]

    @property
    def errors(self) -> list[SourceError]:
        """An error for each argument, directory or symbolic link that cannot be read."""
        unreadable = {} if self.is_empty_selection else dict(self._layout["unreadable"])
        causes = {path: unreadable[path] for path in self._filter_requested(unreadable)} | self._argument_errors
        return [SourceError(path, 1, cause) for path, cause in causes.items()]

    def iter_conftest_errors(self) -> Iterator[SourceError]:
        """Yield an error for each conftest that cannot be parsed. Its fixtures, marks and hooks are unknown."""
        for path in self.list_files():
            if self.get_file_role(path) == "conftest":
                try:
                    self.get_definitions(path)
                except SourceError as error:
                    yield error

    def get_file_role(self, path: str) -> FileRole:
        if os.path.basename(path) == "conftest.py":
            return "conftest"
        if matches_path_patterns(path, self._test_file_patterns):
            return "tests"
        if self.plugins.is_local_plugin(path):
            return "plugin"
        return "explicit" if path in self._explicit_paths else "uncollected"

    def is_test_module(self, path: str) -> bool:
        return self.get_file_role(path) == "tests"

    def is_project_file(self, path: str) -> bool:
        """Return whether `path` is under the rootdir and outside every installed library."""
        return self._is_project_directory(os.path.dirname(path))

    def get_relative_path(self, path: str) -> str:
        return get_relative_path(path, self.rootdir)

    def may_define_test(self, text: str) -> bool:
        """Return whether any `def` in `text` has the name of a test, without parsing `text`."""
        return any(map(self.may_be_test_name, FUNCTION_NAME_PATTERN.findall(text)))

    def may_be_test_name(self, name: str) -> bool:
        """Return whether pytest or, in a `TestCase`, unittest collects a function called `name`."""
        return name.startswith("test") or self.is_test_function_name(name)

    def build_outline(self, path: str) -> ScopeOutline:
        return self.static_collector.build_module_outline(self.get_source(path))[0]

    def load_outline(self, source: Source, tests: Iterable[FunctionNode]) -> tuple[ScopeOutline, frozenset[Input]]:
        """Return the outline of `source` and its inputs, from the cache if only the bodies of `tests` have changed."""
        if not self.bucket:
            return self.static_collector.build_module_outline(source)
        key, codec = f"outline:{source.path}", OutlineCodec(source, tests)
        version = compute_digest(codec.digest, self.plugin_cache_key)
        if (entry := self._load_entry(key)) and entry[0][0] == version:
            return codec.deserialize_outline(entry[0][1]), entry[1]
        outline, inputs = self.static_collector.build_module_outline(source)
        with suppress(KeyError):
            self._store_entry(key, (version, codec.serialize_outline(outline)), inputs - {("file", source.path)})
        return outline, inputs

    def find_definition(self, path: str, line: int) -> DefinitionNode | None:
        """Return the `def` or `class` at `line`, or None if there is none or `path` cannot be parsed."""
        try:
            return self.get_definitions(path).get(line)
        except SourceError:
            return None

    def _load_source(self, path: str) -> Source:
        if (real_path := self.get_real_path(path)) in self._data_by_real_path:
            return Source(path, self._data_by_real_path[real_path])
        source = Source.read(path)
        self._data_by_real_path[real_path] = source.data
        return source

    def _index_definitions(self, path: str) -> dict[int, DefinitionNode]:
        statements = walk_statements(self.get_source(path).tree)
        return {node.lineno: node for node, _ in statements if isinstance(node, DEFINITION_TYPES)}

    def _load_or_compute(
        self, key: str, compute: Callable[[], tuple[Any, Iterable[Input]]]
    ) -> tuple[Any, frozenset[Input]]:
        """Return the value that `compute` returns, or its cached copy with JSON types, and its inputs."""
        if entry := self._load_entry(key):
            return entry
        value, inputs = compute()
        self._store_entry(key, value, frozenset(inputs))
        return value, frozenset(inputs)

    def _load_entry(self, key: str) -> tuple[Any, frozenset[Input]] | None:
        if not self.bucket or (data := self.bucket.load_value(key)) is None:
            return None
        value, inputs = json.loads(data)
        return value, frozenset(map(tuple, inputs))

    def _store_entry(self, key: str, value: object, inputs: frozenset[Input]) -> None:
        if self.bucket:
            self.bucket.store_value(key, json.dumps([value, list(inputs)]).encode(), self.config.inputs, inputs)

    @cached_property
    def _layout(self) -> dict[str, Any]:
        layout, self._layout_inputs = self._load_or_compute("layout", self._build_layout)
        self.inputs |= self._layout_inputs
        return dict(layout)

    def _build_layout(self) -> tuple[dict[str, Any], frozenset[Input]]:
        (plan, inputs), outline = self.static_collector.build_plan(), self.static_collector.build_suite_outline()
        paths = (*(target.path for target in plan.targets), *plan.conftests, *plan.uncollected_files)
        layout = {
            "paths": [path for path in paths if path.endswith(".py")],
            "unreadable": plan.unreadable_paths,
            "hook_context": plan.hook_context,
            "outline": [sorted(outline.plugins), outline.has_unevaluated_plugins, sorted(outline.hooks)],
        }
        return layout, inputs

    def _find_directory_outline(self, directory: str) -> tuple[ScopeOutline, frozenset[Input], frozenset[Input]]:
        """Return the fixtures of the conftests and plugins that apply in `directory`, and two groups of inputs."""
        missing_conftests: set[Input] = set()
        for ancestor in iter_ancestors(directory):
            if is_inside(self.rootdir, ancestor) or os.path.lexists(path := os.path.join(ancestor, "conftest.py")):
                break
            missing_conftests.add(("exists", path))
        return *self._get_conftest_outline(ancestor), frozenset(missing_conftests)

    def _load_conftest_outline(self, directory: str) -> tuple[ScopeOutline, frozenset[Input]]:
        empty_module = Source(os.path.join(directory, "test_<empty>.py"), b"")
        return self.load_outline(empty_module, ())

    def _may_import_conftest_fixtures(self, directory: str) -> bool:
        """Return whether a conftest in `directory` or its parents, up to the rootdir, may import a fixture."""
        path, parent = os.path.join(directory, "conftest.py"), os.path.dirname(directory)
        try:
            if os.path.lexists(path) and may_import_fixtures(self.get_source(path)):
                return True
        except SourceError:
            return True
        return directory not in (self.rootdir, parent) and self.may_import_conftest_fixtures(parent)

    def _check_project_directory(self, directory: str) -> bool:
        if directory in (self.rootdir, self.get_real_path(self.rootdir)):
            return True
        parent, name = os.path.split(directory)
        if name in ("", "site-packages") or is_virtual_environment(directory):
            return False
        return self._is_project_directory(parent)

    def _filter_requested(self, paths: Iterable[str]) -> Iterable[str]:
        if self._requested_paths is None:
            return paths
        requested_paths = set(self._requested_paths)
        directories = list(filter(os.path.isdir, requested_paths))
        return (path for path in paths if path in requested_paths or any(is_inside(path, root) for root in directories))

    @cached_property
    def _test_file_patterns(self) -> list[str]:
        """`python_files`, and the files that pytest collects because `testpaths` or its arguments name them."""
        config = self.config
        paths = [os.path.join(self.rootdir, path) for path in config.get_ini("testpaths")]
        paths += (os.path.join(config.invocation_dir, get_nodeid_path(path)) for path in config.parse_arguments().paths)
        file_paths = {os.path.normpath(path) for path in paths if path.endswith(".py")} - self._explicit_paths
        return [*config.get_ini("python_files"), *file_paths]


def group_paths_by_project(arguments: Sequence[str]) -> tuple[list[list[str]], set[Input]]:
    """Split `arguments` by the configuration file that pytest would use for each. Also return the cache inputs."""
    inputs: set[Input] = set()

    @cache
    def find_config_file(directory: str) -> str | None:
        paths = [os.path.join(directory, name) for name in (*PYTEST_TOML_NAMES, *CONFIG_FILE_NAMES)]
        inputs.update(("exists", path) for path in paths)
        if not any(map(os.path.isfile, paths)):
            return None if (parent := os.path.dirname(directory)) == directory else find_config_file(parent)
        config = load_config([_format_path_argument(directory)])
        inputs.update(config.inputs)
        return config.inifile

    groups: dict[str | None, list[str]] = {}
    for argument in arguments if len(arguments) > 1 else ():
        path = os.path.abspath(argument)
        groups.setdefault(find_config_file(path if os.path.isdir(path) else os.path.dirname(path)), []).append(argument)
    return list(groups.values()) or [list(arguments)], inputs


def _format_path_argument(path: str) -> str:
    """Return a form of the absolute `path` that cannot be mistaken for an option."""
    return os.path.join(os.curdir, get_relative_path(path, os.getcwd()))


def _iter_settings_inputs(settings: Settings, rootdir: str) -> Iterator[Input]:
    """Yield the settings file, and the missing files that would take precedence over it."""
    for path in list_settings_candidates(rootdir):
        if path == settings.path:
            yield "file", path
            return
        yield "exists", path


def _find_argument_error(path: str, force_exclude: bool) -> str | None:
    try:
        os.stat(path)
    except OSError as error:
        return "is a node ID, not a file or directory" if ".py::" in path else f"cannot be read: {error.strerror}"
    return None if force_exclude or os.path.isdir(path) or path.endswith(".py") else "is not a Python file"
