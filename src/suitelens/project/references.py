"""The reference index: which files import a module, and where a file references a name."""

import ast
import os
import re
import sys
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, KeysView, Set
from contextlib import suppress
from functools import cache, cached_property

from suitelens.config.pytest_config import PytestConfig
from suitelens.errors import SourceError
from suitelens.filesystem import is_norecurse_directory, walk_directory
from suitelens.inputs import Input
from suitelens.known_plugins import FIXTURE_PATTERNS
from suitelens.source import syntax
from suitelens.source.file import MAX_FILE_BYTES, Source
from suitelens.source.syntax import get_called_name, get_first_line, get_imported_names, get_last_line, get_module_name

WORD_PATTERN = re.compile(r"\w+")
IMPORTED_WORD_PATTERN = re.compile(r"\w+|\*")
IMPORT_PATTERN = re.compile(r"^[^\n]*import[^\n(]*(?:\([^)]*\))?", re.MULTILINE)
DOTTED_NAME_PATTERN = re.compile(r"[\w.:]+")
DOCTEST_REQUEST_PATTERN = re.compile(r"""getfixture\(\s*["'](\w+)""")
NAME_TEMPLATE_PATTERN = re.compile(r"(?:\w|\{\w*\}|%[sd])+")
DEREFERENCED_NAME_PATTERN = re.compile(r"\b(\w+)[(.\[]")
PLACEHOLDER_PATTERN = re.compile(r"\{\w*\}|%[sd]")

FIXTURE_REGISTRATION_FUNCTIONS = ("register_fixture", "parsefactories")
FIXTURE_REGISTRATION_PATTERN = r"""(?:register_fixture|parsefactories)\((?:[^()]*?\bname\s*=\s*["'](\w+)["']\s*[,)])?"""
FIXTURE_LOOKUP_FUNCTIONS = ("getfixturevalue", "lazy_fixture")
REFERENCE_NODE_TYPES = frozenset(
    (ast.Name, ast.Attribute, ast.Constant, ast.Expr, ast.Call, ast.JoinedStr, ast.BinOp, ast.Import, ast.ImportFrom)
)
GENERATED_DIRECTORIES = "site-packages node_modules .git .hg .svn .jj .tox .nox .hypothesis .suitelens .*cache".split()
CI_DIRECTORIES = (".github", ".circleci", ".ci", ".buildkite", ".gitlab")
MAX_SUBSTRING_SEARCHES = 30
"""With more words than this, splitting a file into words is faster than searching it for each one."""
NON_WORD_TO_SPACE = re.sub(rb"[^\w\x80-\xff]", b" ", bytes(range(256)))


class ReferenceIndex:
    """Search the whole project, including files that pytest ignores and files outside the command's arguments."""

    def __init__(self, config: PytestConfig, get_source: Callable[[str], Source], inputs: set[Input]) -> None:
        """The directory listings that the index reads are added to `inputs`."""
        self._config, self._inputs = config, inputs
        self.get_references = cache(lambda path: FileReferences(get_source(path).tree))

    @cached_property
    def paths(self) -> list[str]:
        """Every file under the rootdir, except in `norecursedirs`, virtual environments and generated directories."""
        patterns = [*self._config.get_ini("norecursedirs"), *GENERATED_DIRECTORIES]

        def is_excluded(directory: str) -> bool:
            # Always search the CI configuration, because a job may pass a file to pytest.
            return os.path.basename(directory) not in CI_DIRECTORIES and is_norecurse_directory(directory, patterns)

        paths = []
        for directory, file_paths in walk_directory(self._config.rootdir, is_excluded):
            self._inputs.add(("listing", directory))
            paths += file_paths
        return paths

    def find_importers(self, *paths: str) -> list[str]:
        """Return the other files that may import one of `paths`, even transitively, and the symbolic links to them."""
        links = (*self._paths_by_real_path.get(os.path.realpath(path), ()) for path in paths)
        importers, visited_names = dict.fromkeys([*paths, *links]), set()
        pending = list(importers)
        for name in map(get_module_name, pending):
            if name not in visited_names:
                visited_names.add(name)
                new_paths = [path for path in self._paths_by_imported_word.get(name, ()) if path not in importers]
                importers |= dict.fromkeys(new_paths)
                pending += new_paths
        return list(importers)[len(set(paths)) :]

    def is_name_imported(self, path: str, name: str) -> bool:
        """Return whether a file imports `name` from the module `path`, explicitly or with `*`."""
        paths_by_word, links = self._paths_by_imported_word, self._paths_by_real_path.get(os.path.realpath(path), ())
        module_names = {*map(get_module_name, (path, *links)), *([""] if path.endswith("__init__.py") else [])}
        for importer in (*paths_by_word.get(name, ()), *paths_by_word.get("*", ())):
            with suppress(SourceError):  # Python cannot import the file either.
                from_imports = self.get_references(importer).from_imports
                if any(from_imports.get(module, set()) & {name, "*"} for module in module_names):
                    return True
        return False

    @cached_property
    def _paths_by_real_path(self) -> dict[str, list[str]]:
        paths_by_real_path = defaultdict(list)
        for path in self.paths:
            if path.endswith(".py"):
                paths_by_real_path[os.path.realpath(path)].append(path)
        return paths_by_real_path

    @cached_property
    def _paths_by_imported_word(self) -> dict[str, list[str]]:
        paths_by_word: dict[str, list[str]] = defaultdict(list)
        for real_path, paths in self._paths_by_real_path.items():
            with suppress(SourceError):  # A file that Python cannot read imports nothing.
                import_text = " ".join(IMPORT_PATTERN.findall(Source.read(real_path).text))
                for word in set(IMPORTED_WORD_PATTERN.findall(import_text)):
                    paths_by_word[word] += paths
        return paths_by_word


def read_searchable_bytes(path: str) -> bytes | None:
    """Return the content of `path`, transcoded to UTF-8 if it is Python, or None if it exists but cannot be read."""
    if not os.path.isfile(path):
        return b""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES)
        if data.isascii() or not path.endswith(".py"):
            return data
        return Source(path, data).text.encode(errors="surrogatepass")
    except OSError:
        return None
    except SourceError:
        return b""  # A file that Python cannot decode references nothing.


def find_words(data: bytes, words: KeysView[bytes]) -> Set[bytes]:
    """Return those of `words` that occur in `data`. The result may include matches inside longer words."""
    if len(words) <= MAX_SUBSTRING_SEARCHES:
        return {word for word in words if word in data}
    return words & data.translate(NON_WORD_TO_SPACE).split()


def imports_unknown_plugin(imports: syntax.ImportedNames) -> bool:
    """Return whether a plugin is imported that may define or request fixtures, as pytest_factoryboy does."""
    packages = {origin.partition(".")[0] for origin in imports.values() if origin.startswith("pytest_")}
    return any(package.replace("_", "-") not in FIXTURE_PATTERNS for package in packages)


def may_register_fixture(text: str, name: str | None = None) -> bool:
    """Return whether the source `text` may register the fixture `name`, or any fixture, at run time."""
    if not any(function in text for function in FIXTURE_REGISTRATION_FUNCTIONS):
        return False
    return any(name is None or match in ("", name) for match in re.findall(FIXTURE_REGISTRATION_PATTERN, text))


def may_import_fixtures(source: Source) -> bool:
    """Return whether an import in `source` may bind a fixture, judging by syntax only.

    A name is not a fixture if it has capitals, comes from the standard library, or is called, subscripted or
    dereferenced in `source`.
    """
    imports = get_imported_names(source.tree)
    if "*" in imports or "pytest_plugins" in source.text or imports_unknown_plugin(imports):
        return True
    dereferenced_names = set(DEREFERENCED_NAME_PATTERN.findall(source.text))
    return any(
        origin.partition(".")[0] not in sys.stdlib_module_names
        for name, origin in imports.items()
        if name.islower() and name not in dereferenced_names and "." in origin
    )


class FileReferences:
    """The names that one file references. The constructor walks the whole tree, so create it only on demand."""

    def __init__(self, tree: ast.Module) -> None:
        self.lines_by_name: dict[str, list[int]] = defaultdict(list)
        """The sorted lines on which each name is read, deleted, imported with `from`, or used as an attribute."""
        self.strings: dict[str, int] = {}
        """The count of each string literal that could be a name. Dotted names and node IDs are split."""
        self.modules: set[str] = set()
        """The components of the names of imported modules."""
        self.from_imports: dict[str, set[str]] = defaultdict(set)
        """The names imported with `from`, by the last component of the module's name ("" for `from . import`)."""
        self.has_computed_fixture_lookup = False
        self._name_patterns: set[str] = set()
        self._other_mentions: list[tuple[str, int]] = []
        """Assignment targets, `import` names and string literals without spaces, each with its line."""
        self._docstrings: set[ast.AST] = set()
        for node in syntax.list_nodes(tree):
            if type(node) in REFERENCE_NODE_TYPES:
                self._visit_node(node)
        for lines in self.lines_by_name.values():
            lines.sort()

    @cached_property
    def star_imports(self) -> set[str]:
        """The last component of the name of each module that `*` is imported from."""
        return {module for module, names in self.from_imports.items() if "*" in names}

    def count_references(self, name: str, node: ast.stmt) -> int:
        lines = self.lines_by_name.get(name, [])
        return bisect_right(lines, get_last_line(node)) - bisect_left(lines, get_first_line(node))

    def is_referenced_outside(self, name: str, node: ast.stmt) -> bool:
        return name in self.strings or len(self.lines_by_name.get(name, ())) > self.count_references(name, node)

    def find_mentions(self, names: Set[str]) -> list[tuple[str, int]]:
        """Return each occurrence of one of `names`, with its line, in line order.

        Besides references, this includes assignment targets and words in string literals that contain no space and
        are not docstrings, such as `"test_cart.py::test_total[1]"`.
        """
        mentions = [(name, line) for name in names & self.lines_by_name.keys() for line in self.lines_by_name[name]]
        for text, line in self._other_mentions:
            mentions += [(word, line) for word in WORD_PATTERN.findall(text) if word in names]
        return sorted(mentions, key=lambda mention: mention[::-1])

    def may_compute_name(self, name: str) -> bool:
        """Return whether an f-string, a format string or a concatenation in the file could evaluate to `name`."""
        return any(re.fullmatch(pattern, name) for pattern in self._name_patterns)

    def _visit_node(self, node: ast.AST) -> None:
        match node:
            case ast.Name(name, ast.Store()):
                self._other_mentions.append((name, node.lineno))
            case ast.Name(name) | ast.Attribute(attr=name):
                self.lines_by_name[name].append(node.lineno)
            case ast.Expr(ast.Constant() as docstring):
                self._docstrings.add(docstring)
            case ast.Constant(str(text)):
                is_name = DOTTED_NAME_PATTERN.fullmatch(text)
                for name in text.replace(":", ".").split(".") if is_name else DOCTEST_REQUEST_PATTERN.findall(text):
                    self.strings[name] = self.strings.get(name, 0) + 1
                self._add_name_template(text)
                if " " not in text and node not in self._docstrings:
                    self._other_mentions.append((text, node.lineno))
            case ast.Call(args=arguments) if get_called_name(node) in FIXTURE_LOOKUP_FUNCTIONS:
                self.has_computed_fixture_lookup |= not (arguments and isinstance(arguments[0], ast.Constant))
            case ast.JoinedStr(parts):
                self._add_name_template("".join(map(_get_template_part, parts)))
            case ast.BinOp(left, ast.Add(), right):
                self._add_name_template(_get_template_part(left) + _get_template_part(right))
            case ast.Import(aliases):
                for alias in aliases:
                    self.modules.update(alias.name.split("."))
                    self._other_mentions.append((alias.name, alias.lineno))
            case ast.ImportFrom(module, aliases):
                components = (module or "").split(".")
                self.modules.update(components)
                for alias in aliases:
                    self.modules.add(alias.name)
                    self.lines_by_name[alias.name].append(alias.lineno)
                    self.from_imports[components[-1]].add(alias.name)

    def _add_name_template(self, template: str) -> None:
        # Keep only the prefix and suffix, or else the longest literal part, so that matching is never exponential.
        if ("{" in template or "%" in template) and NAME_TEMPLATE_PATTERN.fullmatch(template):
            prefix, *infixes, suffix = PLACEHOLDER_PATTERN.split(template)
            if prefix or suffix:
                self._name_patterns.add(f"{prefix}.*{suffix}")
            elif any(infixes):
                self._name_patterns.add(f".*{max(infixes, key=len)}.*")


def _get_template_part(node: ast.expr) -> str:
    """Return the text of a string literal, or a placeholder for any other expression."""
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else "{}"
