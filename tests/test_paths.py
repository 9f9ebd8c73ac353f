import os

import pytest
from _pytest.pathlib import fnmatch_ex

from suitelens.paths import get_relative_path, is_inside, iter_ancestors, make_absolute, matches_path_patterns


@pytest.mark.parametrize("path", ["/shop", "/shop/tests/test_a.py", "/shopping/a.py", "/", "/other"])
@pytest.mark.parametrize("start", ["/shop", "/shop/", "/"])
def test_relative_path_equals_relpath(path, start):
    assert get_relative_path(path, start) == os.path.relpath(path, start)


@pytest.mark.parametrize(
    ("path", "directory", "expected"),
    [("/a", "/a", True), ("/a/b", "/a", True), ("/a", "/", True), ("/ab", "/a", False), ("/a", "/a/b", False)],
)
def test_is_inside_compares_whole_components(path, directory, expected):
    assert is_inside(path, directory) is expected


def test_ancestors_start_with_path_and_end_with_root():
    assert list(iter_ancestors("/a/b")) == ["/a/b", "/a", "/"]


@pytest.mark.parametrize(("path", "expected"), [("b/../c/", "/a/c"), ("/d", "/d"), ("", "/a")])
def test_make_absolute_normalizes(path, expected):
    assert make_absolute(path, "/a") == expected


@pytest.mark.parametrize("pattern", ["test_*.py", "tests", "tests/*.py", "sts/*.py", "/shop/*", "/tests/*", "*"])
def test_path_patterns_match_like_pytest(pattern):
    path = "/shop/tests/test_a.py"
    assert matches_path_patterns(path, ["unrelated", pattern]) == fnmatch_ex(pattern, path)


def test_cache_hit_helpers_import_no_other_module(project):
    script = (
        "import sys, suitelens; before = set(sys.modules); import suitelens.filesystem, suitelens.nodeids;"
        "print(*[name for name in sys.modules if name not in before and not name.startswith('suitelens.')])"
    )
    assert project.run_python("-c", script).stdout == "\n"
