"""What follows from a test file's path: its node ID, its ancestors in pytest's tree, and its `sys.path` entry."""

import os
from collections import defaultdict
from collections.abc import Iterable

from suitelens.cache.fingerprints import list_directory
from suitelens.collection.results import CollectedFile, DirectoryNode, FileCollectionResult, UndecidedReason
from suitelens.config.pytest_config import PytestConfig
from suitelens.filesystem import is_package_directory
from suitelens.inputs import Input
from suitelens.nodeids import get_nodeid_path
from suitelens.paths import get_relative_path, iter_ancestors, make_absolute

NON_CONFLICTING_NAMES = ("conftest", "__init__", "__pycache__")


class NodeLayout:
    """Computes the position of files in pytest's tree. `packages` are the directories that are Package nodes."""

    def __init__(self, config: PytestConfig, packages: frozenset[str]) -> None:
        cwd = config.invocation_dir
        self._rootdir = config.rootdir
        self._packages = packages
        self._initial_paths = {make_absolute(get_nodeid_path(path), cwd) for path in config.get_collection_arguments()}
        self._confcutdir_ancestors = config.confcutdir_ancestors
        self._directory_chains: dict[str, tuple[DirectoryNode, ...]] = {}

    def locate_file(self, result: FileCollectionResult, certain: bool) -> CollectedFile:
        relative_path = get_relative_path(result.path, self._rootdir)
        is_outside_rootdir = relative_path.startswith("../") or os.path.isabs(relative_path)
        nodeid = self._get_external_nodeid(result.path) if is_outside_rootdir else relative_path
        directories = self._get_directory_chain(os.path.dirname(result.path))
        return CollectedFile(result, nodeid, relative_path, directories, certain)

    def _get_external_nodeid(self, path: str) -> str:
        """Return the node ID of a file outside the rootdir, which is relative to the argument that contains it."""
        for ancestor in iter_ancestors(path):
            if ancestor in self._initial_paths:
                return "" if ancestor == path else get_relative_path(path, ancestor)
        return get_relative_path(path, self._rootdir)

    def _get_directory_chain(self, directory: str) -> tuple[DirectoryNode, ...]:
        if directory not in self._directory_chains:
            parent = os.path.dirname(directory)
            is_in_argument = not self._initial_paths.isdisjoint(iter_ancestors(directory))
            is_in_tree = is_in_argument or directory not in self._confcutdir_ancestors
            ancestors = self._get_directory_chain(parent) if is_in_tree and parent != directory else ()
            node = DirectoryNode(os.path.basename(directory), directory, directory in self._packages)
            self._directory_chains[directory] = (*ancestors, node) if is_in_tree else ()
        return self._directory_chains[directory]


class ImportRoots:
    """The directories that pytest adds to `sys.path` to import the test modules at `paths`."""

    def __init__(self, paths: Iterable[str], import_mode: str) -> None:
        self.inputs: set[Input] = set()
        self._root_by_directory: dict[str, str] = {}
        modules = [path for path in paths if path.endswith(".py")] if import_mode != "importlib" else []
        self.root_by_path = {path: self._find_root(os.path.dirname(path)) for path in modules}

    def find_name_conflicts(self) -> dict[str, UndecidedReason]:
        """Return the test modules whose imports depend on the import order, because two roots provide one name."""
        paths_by_root = defaultdict(list)
        for path, root in self.root_by_path.items():
            paths_by_root[root].append(path)
        reasons: dict[str, UndecidedReason] = {}
        for name, paths in self._find_duplicate_modules(paths_by_root).items() if len(paths_by_root) > 1 else ():
            are_all_tests = all(path in self.root_by_path for path in paths)
            for path in paths:
                message = f"a module named {name} is in {len(paths)} of the directories added to sys.path"
                affected_paths = [path] if are_all_tests else paths_by_root[os.path.dirname(path)]
                reasons |= dict.fromkeys(affected_paths, UndecidedReason(message, path, 1))
        return reasons

    def _find_duplicate_modules(self, roots: Iterable[str]) -> dict[str, list[str]]:
        """Return the paths of each module name that occurs more than once in `roots`."""
        candidates = defaultdict(list)
        for root in roots:
            self.inputs.add(("listing", root))
            for entry in list_directory(root):
                if (name := entry.removesuffix(".py")) not in NON_CONFLICTING_NAMES and "." not in name:
                    candidates[name].append(os.path.join(root, entry))
        modules = {
            name: [path for path in paths if path.endswith(".py") or self._is_package(path)]
            for name, paths in sorted(candidates.items())
            if len(paths) > 1
        }
        return {name: paths for name, paths in modules.items() if len(paths) > 1}

    def _find_root(self, directory: str) -> str:
        if directory not in self._root_by_directory:
            root = self._find_root(os.path.dirname(directory)) if self._is_package(directory) else directory
            self._root_by_directory[directory] = root
        return self._root_by_directory[directory]

    def _is_package(self, directory: str) -> bool:
        self.inputs.add(("exists", os.path.join(directory, "__init__.py")))
        return is_package_directory(directory)
