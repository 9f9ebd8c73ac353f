"""Identify the project and the revision that results describe. This only reads files, and does not start git."""

import os
import re
import time
from pathlib import Path

from suitelens.config.toml import get_tool_table, load_toml
from suitelens.paths import is_inside, iter_ancestors
from suitelens.results.document import Results

GENERIC_DIRECTORY_NAMES = frozenset({"src", "test", "tests", "testing"})


def add_identity(results: Results, rootdir: str) -> None:
    results.project, results.rootdir = os.path.basename(rootdir), _abbreviate_home(rootdir)
    results.title, results.commit = _find_project_name(rootdir), _find_commit(rootdir)


def expand_rootdir(results: Results) -> str:
    """Return the rootdir that `add_identity` recorded, with this user's home directory. It may be empty."""
    rootdir = results.rootdir
    return os.path.expanduser("~") + rootdir[1:] if rootdir.startswith("~") else rootdir


def format_current_time() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def _abbreviate_home(path: str) -> str:
    """Replace the home directory in `path` with `~`: results are often uploaded, and it names the user."""
    home = os.path.normpath(os.path.expanduser("~"))
    return f"~{path.removeprefix(home)}" if is_inside(path, home) and os.path.basename(home) else path


def _find_project_name(rootdir: str) -> str:
    """Return the name of the distribution, or else of the nearest directory that is not called `src` or the like."""
    for directory in iter_ancestors(rootdir):
        try:
            document = load_toml(os.path.join(directory, "pyproject.toml"))
            name = document.get("project", {}).get("name") or get_tool_table(document, "poetry").get("name")
        except OSError, ValueError, AttributeError:
            name = None
        match = re.search(r"^\[metadata\][^[]*?^name\s*=\s*(\S+)", _read_text(directory, "setup.cfg"), re.MULTILINE)
        if isinstance(name := name or (match and match[1]), str):
            return name
        if os.path.basename(directory) not in GENERIC_DIRECTORY_NAMES:
            return os.path.basename(directory)
    return ""


def _find_commit(rootdir: str) -> str | None:
    candidates = (os.path.join(directory, ".git") for directory in iter_ancestors(rootdir))
    if (git_directory := next(filter(os.path.exists, candidates), None)) is None:
        return None
    if link := _read_text(git_directory).removeprefix("gitdir: "):  # A worktree or a submodule.
        git_directory = os.path.join(os.path.dirname(git_directory), link)
    head = _read_text(git_directory, "HEAD")
    if head.startswith("ref: "):
        reference = head.removeprefix("ref: ")
        common_directory = os.path.join(git_directory, _read_text(git_directory, "commondir"))
        packed_lines = _read_text(common_directory, "packed-refs").splitlines()
        packed_commits = (line.partition(" ")[0] for line in packed_lines if line.endswith(f" {reference}"))
        head = _read_text(common_directory, reference) or next(packed_commits, "")
    return head if re.fullmatch(r"[0-9a-f]{40,64}", head) else None


def _read_text(*segments: str) -> str:
    """Return the stripped content of a regular file, or an empty string if there is no such readable file."""
    path = Path(*segments)
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip() if path.is_file() else ""
    except OSError:
        return ""
