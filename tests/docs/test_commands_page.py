"""docs/commands.md lists the options that `--help` shows."""

import re

import pytest
from support import REPOSITORY

from suitelens.cli import COMMANDS

PAGE = (REPOSITORY / "docs" / "commands.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^## (.+)\n((?:(?!## ).*\n)*)", PAGE, re.MULTILINE))


def find_options(text):
    return set(re.findall(r"--[a-z][a-z-]+", text))


def find_table_options(section):
    return find_options(" ".join(re.findall(r"^\| (`-.*?) \|", SECTIONS[section], re.MULTILINE)))


def find_help_options(help_text):
    return find_options(" ".join(re.findall(r"^  (?:-\w, )?(--\S+)", help_text, re.MULTILINE)))


@pytest.mark.parametrize("command", COMMANDS)
def test_command_section_lists_its_options(project, command):
    options = find_help_options(project.run_suitelens(command, "--help").stdout)
    assert find_table_options(f"`suitelens {command}`") == options - find_table_options("Shared options")


def test_pytest_section_lists_plugin_options(project):
    options = find_help_options(project.run_pytest("--help").stdout)
    assert find_table_options("pytest options") == {option for option in options if option.startswith("--suitelens")}
