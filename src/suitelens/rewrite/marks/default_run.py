"""Predict whether a change of size markers would keep a test out of a plain `pytest` run."""

import os
import re
from collections.abc import Sequence, Set
from functools import cache

from suitelens.collection.selection import SelectionExpression
from suitelens.config.pytest_config import PytestConfig
from suitelens.nodeids import get_nodeid_path
from suitelens.paths import iter_ancestors, make_absolute
from suitelens.project.project import Project
from suitelens.project.references import read_searchable_bytes
from suitelens.rewrite.marks.targets import MarkerTarget
from suitelens.sizes import SIZES_BY_NAME

SIZE_LOOKUP = re.compile(
    r"""["']({0})["']\s+(?:not\s+)?in\b"""
    r"""|(?:(?:closest_marker|iter_markers)\(\s*(?:name=)?|name\s*==\s*|keywords(?:\.get\(|\[))["']({0})["']"""
    r"""|markexpr.*\bnot\s+({0})\b""".format("|".join(SIZES_BY_NAME))
)
"""Code that tests for a size marker, as in `"large" in item.keywords`."""
EXCLUSION = re.compile(r"skip|deselect|items\[:\]|items\.remove|markexpr")


class DefaultRun:
    """The selection that the `addopts` of `configs`, and the project's conftests, apply."""

    def __init__(self, project: Project, configs: Sequence[PytestConfig]) -> None:
        self._project = project
        self._expressions = {
            (option, text): SelectionExpression(text, option)
            for config in configs
            for option, dest in (("-m", "markexpr"), ("-k", "keyword"))
            if (text := config.parse_arguments().values[dest])
        }
        self._get_filtered_sizes = cache(self._find_filtered_sizes)

    def find_exclusion(self, target: MarkerTarget, old_sizes: Set[str], new_sizes: Set[str]) -> str | None:
        """Return what would exclude `target` if the markers at its sites changed from `old_sizes` to `new_sizes`."""
        for (option, text), expression in self._expressions.items():
            for marks in target.other_marks:
                was_selected, is_selected = (
                    _matches_expression(expression, option, target.nodeid, {*marks, *sizes})
                    for sizes in (old_sizes, new_sizes)
                )
                if was_selected and not is_selected:
                    return f'`{option} "{text}"`'
        directory = os.path.dirname(make_absolute(get_nodeid_path(target.nodeid), self._project.rootdir))
        paths_by_size = self._get_filtered_sizes(directory)
        return next((paths_by_size[size] for size in sorted(new_sizes - old_sizes) if size in paths_by_size), None)

    def _find_filtered_sizes(self, directory: str) -> dict[str, str]:
        """Return the sizes by which a conftest may skip or deselect the tests in `directory`, with its path."""
        paths_by_size: dict[str, str] = {}
        conftests = (os.path.join(parent, "conftest.py") for parent in iter_ancestors(directory))
        for path in filter(self._project.is_project_file, conftests):
            if EXCLUSION.search(text := (read_searchable_bytes(path) or b"").decode(errors="replace")):
                sizes = map("".join, SIZE_LOOKUP.findall(text))
                paths_by_size |= dict.fromkeys(sizes, self._project.get_relative_path(path))
        return paths_by_size


def _matches_expression(expression: SelectionExpression, option: str, nodeid: str, marks: set[str]) -> bool:
    if option == "-m":
        return expression.matches(lambda name, _: name in marks)
    return expression.matches(lambda keyword, _: any(keyword.lower() in name.lower() for name in (nodeid, *marks)))
