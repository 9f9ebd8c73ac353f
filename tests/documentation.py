"""The documentation pages, and the code blocks in them."""

import re
import shutil
import textwrap

import pytest
from support import REPOSITORY

PAGES = [REPOSITORY / "README.md", REPOSITORY / "examples" / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
CODE_BLOCK_PATTERN = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
# The parts of a command's output that depend on timing.
PLACEHOLDER_BY_PATTERN = {
    r"[\d.]+ ?m?s\b( +[\d.]+%| +\d+ tests?\b)?": "TIME",
    r"(, \d+ (test|fixture)s? (faster|slower))+": ", TIME CHANGES",
    r"^Causes ": "",  # On a busy machine, another cause can rank first and take the label.
}


def get_page_name(page):
    return page.relative_to(REPOSITORY).as_posix()


def read_prose(page):
    return CODE_BLOCK_PATTERN.sub("", page.read_text(encoding="utf-8"))


def read_code_blocks(name):
    """Return the language and the code of each code block in the page `docs/name`."""
    return CODE_BLOCK_PATTERN.findall((REPOSITORY / "docs" / name).read_text(encoding="utf-8"))


def find_examples(*languages, predicate=lambda page, code: True):
    """Yield the code blocks in `languages` that satisfy `predicate`, as parameters whose ID is the page and line."""
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for code_block in CODE_BLOCK_PATTERN.finditer(text):
            line = text.count("\n", 0, code_block.start()) + 1
            if code_block[1] in languages and predicate(get_page_name(page), code := textwrap.dedent(code_block[2])):
                yield pytest.param(code, id=f"{get_page_name(page)}:{line}")


def parse_commands(example):
    """Return each command in `example` with its documented output lines. Without prompts, every line is a command."""
    parts = re.split(r"^\$ ", example, flags=re.MULTILINE)[1:] or filter(None, example.splitlines())
    return [(command, documented_lines) for command, *documented_lines in map(str.splitlines, parts)]


def find_missing_lines(documented_lines, output):
    """Return the `documented_lines` from the first one that does not occur, in order, in `output`."""
    output_lines = map(normalize_line, output.splitlines())
    for index, line in enumerate(documented_lines):
        if line != "..." and normalize_line(line) not in output_lines:
            return documented_lines[index:]
    return []


def normalize_line(line):
    for pattern, placeholder in PLACEHOLDER_BY_PATTERN.items():
        line = re.sub(pattern, placeholder, line)
    return line.split()


def copy_source_directory(name, destination):
    """Copy the repository's directory `name` to `destination`, without caches and reports."""
    ignore_generated_files = shutil.ignore_patterns(".*", "__pycache__", "suitelens-report")
    shutil.copytree(REPOSITORY / name, destination, ignore=ignore_generated_files, dirs_exist_ok=True)
