"""Text searches for the side effects of the project code that is indexed instead of evaluated.

They are approximate. A match only makes a value unknown, so a false positive costs precision but not correctness.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator

from suitelens.errors import SourceError
from suitelens.evaluate.finder import ModuleFinder
from suitelens.evaluate.modules import SourceModule
from suitelens.filesystem import walk_directory
from suitelens.source.file import Source
from suitelens.source.syntax import MUTATING_METHODS

MAX_CALLER_DEPTH = 3
MAX_LINE_LENGTH = 300
ELEMENT_REGEX = r"(?:\[.*\]|\.get\(.*\))?"
MUTATION_REGEX = rf"(?:\[.*\]\s*[-+|]?=(?!=)|{ELEMENT_REGEX}\.(?:{'|'.join(sorted(MUTATING_METHODS))})\(|\s*[-+|*]=)"
CALL_STATEMENT_REGEX = r"[ \t]*@?[\w.]+\((?:.*, )?"
VALUE_END_REGEX = rf"{ELEMENT_REGEX}(?:\.\w+s\(\))?:?\s*(?:#|$)"
VARIABLE_REGEX = r"""\s*(?:["'](?P<name>\w+)["']\s*[],)])?"""
ENVIRON_WRITE_REGEX = (
    rf"environ(?:\[(?=.*\]\s*\+?=[^=])|\.(?:setdefault|pop|update|clear)\(|\s*\|=){VARIABLE_REGEX}"
    r"|(?<!def )(?:load_dotenv|read_env)\("
)
LAST_STATEMENT_REGEX = (
    r"(?s:.*)\n(?=[A-Za-z_@])(?:(?:async )?(?P<keyword>def|class) (?P<name>\w+)|(?P<main>if __name__))?"
)
"""Matches up to the start of the last top-level statement."""


class SideEffectSearch:
    def __init__(self, finder: ModuleFinder, is_eagerly_evaluated: Callable[[str, str], bool]) -> None:
        self._finder = finder
        self._evaluator = finder.evaluator
        self._is_eagerly_evaluated = is_eagerly_evaluated

    def may_mutate_global(self, module: SourceModule, name: str) -> bool:
        """Return whether the project appears to mutate the container `name` of `module`, or one of its elements."""
        texts = [module.text]
        if module.in_project:
            package = module.name.partition(".")[0]
            texts += [text for text in self._read_project() if name in text and package in text]
            if module.package:
                path = os.path.normpath(os.path.join(module.path, *[os.pardir] * len(module.package.split("."))))
                texts += self._read_path(path)
        return any(_may_mutate_name(text, name) for text in dict.fromkeys(texts) if name in text)

    def may_write_variable(self, name: str, modules: Iterable[SourceModule]) -> bool:
        """Return whether importing project code may change the environment variable `name`.

        `modules` are the project modules that have been found, which may call a function that changes it.
        """
        texts = self._read_project()
        writes = self._evaluator.run_cached(("environ", len(texts)), lambda: _find_environ_writes(texts))
        writes = [write for write in writes if write["name"] in (None, name)]
        caller_texts = [*texts, *(module.text for module in modules)] if writes else []
        return any(_may_run_on_import(write, caller_texts, MAX_CALLER_DEPTH) for write in writes)

    def _read_project(self) -> list[str]:
        finder = self._finder
        paths = self._evaluator.run_cached(("project modules", finder.generation), finder.list_project_modules)
        return [text for path in (*paths, *finder.namespace_directories) for text in self._read_path(path)]

    def _read_path(self, path: str) -> list[str]:
        return self._evaluator.run_cached(("texts", path), lambda: self._read_indexed_modules(path))

    def _read_indexed_modules(self, root: str) -> list[str]:
        """Return the text of the module file `root`, or of each module under the directory `root`."""
        texts = []
        listings = walk_directory(root, lambda path: not os.path.basename(path).isidentifier())
        for directory, paths in [(os.path.dirname(root), [root])] if root.endswith(".py") else listings:
            for path in paths:
                if path.endswith(".py") and not self._is_eagerly_evaluated(path, ""):
                    self._evaluator.record_input("listing", directory)
                    self._evaluator.record_input("file", path)
                    with contextlib.suppress(SourceError):  # A file that cannot be imported has no side effects.
                        texts.append(Source.read(path).text)
        return texts


def _may_mutate_name(text: str, name: str, *, follow_aliases: bool = True) -> bool:
    for before, after in _iter_usages(text, name):
        is_argument = after.startswith((",", ")")) and re.fullmatch(CALL_STATEMENT_REGEX, before)
        if is_argument or re.match(MUTATION_REGEX, after) or (after[:1] == "[" and before.lstrip().startswith("del ")):
            return True
        is_whole_value = re.match(VALUE_END_REGEX, after)
        alias = re.match(r" as (\w+)", after) or (is_whole_value and re.search(r"(\w+)(?: =| in) [\w.]*$", before))
        if follow_aliases and alias and _may_mutate_name(text, alias[1], follow_aliases=False):
            return True
    return False


def _iter_usages(text: str, name: str) -> Iterator[tuple[str, str]]:
    """Yield the parts of the line before and after each occurrence of the identifier `name`."""
    end = 0
    while (start := text.find(name, end)) >= 0:
        end = start + len(name)
        before = text[max(start - MAX_LINE_LENGTH, 0) : start].rpartition("\n")[2]
        after = text[end : end + MAX_LINE_LENGTH].partition("\n")[0]
        if not any(character.isalnum() or character == "_" for character in before[-1:] + after[:1]):
            yield before, after


def _find_environ_writes(texts: list[str]) -> list[re.Match[str]]:
    candidates = (text for text in texts if "environ" in text or "_dotenv" in text or "read_env" in text)
    return [match for text in candidates for match in re.finditer(ENVIRON_WRITE_REGEX, text)]


def _may_run_on_import(match: re.Match[str], texts: list[str], depth: int) -> bool:
    """Return whether `match` is in top-level code, or in a definition that top-level code in `texts` calls."""
    prefix = f"\n{match.string[: match.end()]}"
    statement = re.match(LAST_STATEMENT_REGEX, prefix)
    if statement is None or not statement["name"]:
        return not (statement and statement["main"])
    if statement["keyword"] == "class" and " def " not in prefix[statement.end() :]:
        return True
    name = statement["name"]
    call_regex = rf"(?<!def )(?<!class )\b{name}\("
    calls = (call for text in texts if depth and name in text for call in re.finditer(call_regex, text))
    return any(_may_run_on_import(call, texts, depth - 1) for call in calls)
