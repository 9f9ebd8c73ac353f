"""Find the test files that `testpaths` or `norecursedirs` hides from a pytest run without arguments."""

import os
import re
from collections.abc import Container, Iterator
from fnmatch import fnmatch
from typing import Literal

from suitelens.cache.fingerprints import list_directory
from suitelens.config.pytest_config import PytestConfig
from suitelens.config.pytest_ini import CONFIG_FILE_NAMES, DEFAULT_NORECURSEDIRS, PYTEST_TOML_NAMES
from suitelens.filesystem import is_virtual_environment, walk_directory
from suitelens.inputs import Input
from suitelens.paths import is_inside, iter_ancestors, make_absolute, matches_path_patterns
from suitelens.project.references import read_searchable_bytes

AUXILIARY_DIRECTORY_PATTERN = (
    r"\..*|.*[{}].*|.*\.egg(-info)?|node_modules|site-packages|(.*[-_])?(examples?|samples?|demos?|tutorials?|docs?"
    r"|bench\w*|perf\w*|templates?|\w*data|fixtures?|resources|assets|vendor\w*|third.?party|extern\w*|deps"
    r"|scripts?|tools?|manual|typing|mypy|pyright)([-_].*)?"
)
"""Directories whose `test_*.py` files are not part of the suite: generated files, samples, benchmarks and the like."""
PACKAGING_FILE_NAMES = frozenset({"pyproject.toml", "setup.py", "setup.cfg"})
PYTEST_SECTION_PATTERN = rb"(?m)^\[(tool[.:])?pytest\b"

type HidingSetting = Literal["testpaths", "norecursedirs"]


class HiddenFileFinder:
    """The directory listings and files that it reads are collected in `inputs`."""

    def __init__(self, config: PytestConfig) -> None:
        self._config = config
        self._testpaths = [make_absolute(path, config.rootdir) for path in config.expand_testpaths()]
        self.inputs: set[Input] = set()

    def find_cause(self, path: str) -> tuple[HidingSetting, str] | None:
        """Return the setting that hides `path`, and the outermost directory or file that it hides."""
        rootdir, patterns = self._config.rootdir, self._config.get_ini("norecursedirs")
        for ancestor in reversed([entry for entry in iter_ancestors(path) if not is_inside(rootdir, entry)]):
            if any(is_inside(testpath, ancestor) for testpath in self._testpaths):
                continue
            if self._testpaths and not any(is_inside(ancestor, testpath) for testpath in self._testpaths):
                return "testpaths", ancestor
            if ancestor != path and matches_path_patterns(ancestor, patterns):
                return "norecursedirs", ancestor
        return None

    def find_hidden_tests(self, visited_paths: Container[str]) -> Iterator[str]:
        """Yield the hidden test modules in the directories of the command line, except `visited_paths`."""
        config = self._config
        arguments = [path for path in config.parse_arguments().paths if path in config.cli_arguments] or [os.curdir]
        for root in {make_absolute(argument, config.invocation_dir) for argument in arguments}:
            for path in self._iter_files(root) if is_inside(root, config.rootdir) else ():
                is_candidate = path.endswith(".py") and path not in visited_paths
                is_test_module = is_candidate and matches_path_patterns(path, config.get_ini("python_files"))
                if is_test_module and self.find_cause(path) and not self._is_ignored(path):
                    yield path

    def find_conftests(self) -> Iterator[str]:
        """Yield the conftests that a run without arguments may load."""
        for path in self._iter_files(self._config.rootdir):
            directory, name = os.path.split(path)
            if name == "conftest.py" and (directory == self._config.rootdir or not self.find_cause(path)):
                yield path

    def _iter_files(self, root: str) -> Iterator[str]:
        for directory, paths in walk_directory(root, self._is_outside_suite):
            self.inputs.add(("listing", directory))
            yield from paths

    def _is_outside_suite(self, directory: str) -> bool:
        if any(is_inside(testpath, directory) for testpath in self._testpaths):
            return False
        parent, name = os.path.split(directory)
        if re.fullmatch(AUXILIARY_DIRECTORY_PATTERN, name.lower()) or self._is_ignored(directory):
            return True
        # `build` next to a packaging file is output, but tests/build has tests.
        if name in DEFAULT_NORECURSEDIRS and (parent == self._config.rootdir or _is_distribution_root(parent)):
            return True
        return is_virtual_environment(directory) or self._is_separate_project(directory)

    def _is_separate_project(self, directory: str) -> bool:
        """Return whether `directory` has a pytest configuration, or is a distribution unlike any in `testpaths`."""
        self.inputs.add(("listing", directory))
        names = set(list_directory(directory))
        for name in names & {*CONFIG_FILE_NAMES, *PYTEST_TOML_NAMES}:
            self.inputs.add(("file", path := os.path.join(directory, name)))
            if "pytest" in name or re.search(PYTEST_SECTION_PATTERN, read_searchable_bytes(path) or b""):
                return True
        parent = os.path.dirname(directory)
        siblings = (
            path for entry in self._testpaths for path in iter_ancestors(entry) if os.path.dirname(path) == parent
        )
        return bool(names & PACKAGING_FILE_NAMES) and not any(map(_is_distribution_root, siblings))

    def _is_ignored(self, path: str) -> bool:
        options, rootdir = self._config.parse_arguments().values, self._config.rootdir
        patterns = (*(options["ignore"] or ()), *(options["ignore_glob"] or ()))
        return any(fnmatch(path, make_absolute(pattern, rootdir)) for pattern in patterns)


def _is_distribution_root(directory: str) -> bool:
    return not PACKAGING_FILE_NAMES.isdisjoint(list_directory(directory))
