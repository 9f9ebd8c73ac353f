"""Find the files that may depend on a test's name: those that are named after it, and those that mention it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property

from suitelens.check.siblings import SiblingGroup
from suitelens.collection.static.outline import ScopeOutline
from suitelens.filesystem import identify_document, is_norecurse_directory, walk_directory
from suitelens.paths import iter_ancestors
from suitelens.project.project import Project
from suitelens.project.references import GENERATED_DIRECTORIES, WORD_PATTERN, read_searchable_bytes
from suitelens.rewrite.merge.safety import UnsafeMergeError
from suitelens.source.syntax import get_module_name

REPORT_SUFFIXES = (".md", ".rst", ".html", ".log", ".diff", ".patch", ".orig", ".sarif", ".test_durations", "ChangeLog")
"""Prose and reports, in which an outdated test name changes no test run."""
REPORT_CONTENT = re.compile(
    r"^--- \"?a/|^\S+::\S+ -> \S+::|: not merging |PY-TEST\d{4}|<testsuite|test session starts", re.M
)
"""Identifies the saved output of suitelens or pytest."""
QUALIFIER = re.compile(r"(?:[^\s\"'=,]*(?:::|\.))?\Z")
OPEN_STRING = re.compile(r"""["'](?:[^"'\n]*[\s=])?\Z""")
OPEN_MARK_CALL = re.compile(r"\bmark\.(?!parametrize)\w+\([^)]*\Z")
MAX_CONTEXT_CHARACTERS = 400
PREFIX_LENGTH = len("test")


class NameDependencyIndex:
    """Unlike the reference index, it includes `norecursedirs`, where golden files and CI scripts usually are."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._get_index = cache(self._build_index)

    def check_names(self, group: SiblingGroup, scopes: list[tuple[str, ScopeOutline]]) -> None:
        """Raise UnsafeMergeError if a file may depend on the name of a test in `group`, which `scopes` collect."""
        modules = {get_module_name(path) for path, _ in scopes}
        owners = modules | {scope.name for _, scope in scopes}
        own_paths = {self._project.get_real_path(path) for path, _ in scopes}
        for name in (member.node.name for member in group.members):
            named_paths, mentioning_paths = self._get_index(name[:PREFIX_LENGTH])
            if path := named_paths.get(name):
                raise UnsafeMergeError(f"{self._project.get_relative_path(path)} is named after {name}")
            for path in mentioning_paths.get(name, ()):
                is_own = self._project.get_real_path(path) in own_paths  # MergeSafetyChecker reads its syntax tree.
                if not is_own and (line := next(self._iter_reference_lines(path, name, modules, owners), None)):
                    raise UnsafeMergeError(f"{name} is referenced at {self._project.get_relative_path(path)}:{line}")

    @cached_property
    def _paths(self) -> list[str]:
        """The files under the rootdir, and the scripts and workflows of a repository that contains it."""
        rootdir, config_file = self._project.rootdir, self._project.config.inifile
        roots, paths = [rootdir], [config_file] if config_file else []
        repository = next((path for path in iter_ancestors(rootdir) if os.path.exists(f"{path}/.git")), rootdir)
        if repository != rootdir:
            roots += (os.path.join(repository, name) for name in (".github", ".circleci", ".ci", "ci", "scripts"))
            paths += next(walk_directory(repository), ("", []))[1]
        for root in roots:
            for _, file_paths in walk_directory(root, lambda path: is_norecurse_directory(path, GENERATED_DIRECTORIES)):
                paths += file_paths
        return list(dict.fromkeys(paths))

    def _build_index(self, prefix: str) -> tuple[dict[str, str], dict[str, list[str]]]:
        """For each name that starts with `prefix`, return a file named after it, and the files that contain it."""
        named_paths: dict[str, str] = {}
        mentioning_paths = defaultdict(list)
        path_pattern = re.compile(rf"(?<![^\W_])(?=({re.escape(prefix)}\w*))")
        # In Python, a name that follows `def` refers to nothing else.
        content_pattern = re.compile(rb"%s(?<!def %s)[\w\x80-\xff]*" % ((re.escape(prefix.encode()),) * 2))
        for path in self._paths:
            for word in (
                () if path.endswith((".py", ".pyc")) else path_pattern.findall(self._project.get_relative_path(path))
            ):
                parts = word.split("_")  # A recording may have a suffix, as in `test_plot_0.png`.
                named_paths |= {"_".join(parts[:count]): path for count in range(1, len(parts) + 1)}
            data = b"" if path.endswith(REPORT_SUFFIXES) else read_searchable_bytes(path) or b""
            if b"\0" not in data[:1024] and not identify_document(data):
                for name in set(content_pattern.findall(data)):
                    mentioning_paths[name.decode(errors="replace")].append(path)
        return named_paths, mentioning_paths

    def _iter_reference_lines(self, path: str, name: str, modules: set[str], owners: set[str]) -> Iterator[int]:
        """Yield the lines of `path` on which `name` may mean a test of `modules`. `owners` adds the class names."""
        text = (read_searchable_bytes(path) or b"").decode(errors="replace")
        is_python = path.endswith(".py")
        if not path.endswith((".py", ".toml", ".yml", ".yaml", ".ini", ".cfg")) and REPORT_CONTENT.search(text):
            return
        for match in re.finditer(rf"{re.escape(name)}\b(?<!\w{re.escape(name)})(?!\.py\b|/)", text):
            before = text[max(match.start() - MAX_CONTEXT_CHARACTERS, 0) : match.start()]
            if (line_start := before.rpartition("\n")[2]).lstrip().startswith("#") and path.endswith((".py", ".toml")):
                continue
            qualifier = next(QUALIFIER.finditer(line_start))[0]
            may_be_text = not is_python or bool(OPEN_STRING.search(line_start.removesuffix(qualifier)))
            words = set(WORD_PATTERN.findall(qualifier))
            if ".py::" in qualifier:
                is_reference = get_module_name(qualifier.partition("::")[0].replace("\\", "/")) in modules
            elif path.endswith(".json"):  # Data, unless it belongs to the module.
                is_reference = not modules.isdisjoint([*words, *WORD_PATTERN.findall(os.path.basename(path))])
            elif qualifier:
                is_reference = not owners.isdisjoint(words) and may_be_text
            elif is_python and self._project.is_test_module(path):
                is_reference = bool(OPEN_MARK_CALL.search(before)) and f"def {name}(" not in text
            else:
                is_reference = may_be_text
            if is_reference:
                yield text.count("\n", 0, match.start()) + 1
