"""The documentation's examples, run in a copy of examples/bookshop.

getting-started.md and ci.md have their own test modules. The examples of rules.md and the merge in parametrize.md are
tested with the packages that they describe.
"""

import glob
import json
import re
import shlex

import pytest
from documentation import copy_source_directory, find_examples, find_missing_lines, parse_commands
from support import Project

from suitelens.config.settings import Settings, load_settings

PROGRAMS = ("suitelens ", "pytest ")
TUTORIAL = "docs/getting-started.md"
TESTED_ELSEWHERE = ("docs/rules.md", "docs/parametrize.md")
MAY_EXIT_WITH_FINDINGS = re.compile(
    r"suitelens (check|parametrize|mark)(?!.*--write)|pytest --suitelens-enforce=strict"
)


@pytest.fixture(scope="module")
def audited_bookshop(tmp_path_factory):
    """A copy of the example project with the results files that the examples assume."""
    project = Project(tmp_path_factory.mktemp("bookshop"))
    copy_source_directory("examples/bookshop", project.root)
    assert project.run_suitelens("audit").exit_code == 0
    for name in ("results.json", "main.json", "previous.json"):
        project.write_file(name, project.read_file("suitelens-report/results.json"))
    return project.root


@pytest.fixture
def bookshop(project, audited_bookshop):
    project.copy_directory(audited_bookshop)
    return project


def select_commands(example):
    return [(command, lines) for command, lines in parse_commands(example) if command.startswith(PROGRAMS)]


def run_command(project, command):
    program, *raw_arguments = shlex.split(command.replace("> /dev/null", ""), comments=True)
    arguments = [
        path for argument in raw_arguments for path in sorted(glob.glob(argument, root_dir=project.root)) or [argument]
    ]
    return getattr(project, f"run_{program}")(*arguments, *(["-p", "xdist"] if "-n" in arguments else []))


def run_shards(project, example):
    """Run every shard, because an example that merges shards shows the command for only one."""
    documented = re.search(r"pytest --suitelens-shard=\d+/(\d+)( --suitelens-sizes=\S+)", example)
    shard_count, sizes_option = (int(documented[1]), documented[2]) if documented else (2, "")
    for index in range(1, shard_count + 1):
        command = f"pytest --suitelens-shard={index}/{shard_count}{sizes_option} --suitelens-output=shard-{index}.json"
        assert run_command(project, command).exit_code == 0


@pytest.mark.parametrize(
    "example",
    list(find_examples("sh", "console", predicate=lambda page, code: page != TUTORIAL and select_commands(code))),
)
def test_commands_succeed_and_print_documented_output(bookshop, example):
    if " -n " in example:
        pytest.importorskip("xdist")
    if "shard-*" in example:
        run_shards(bookshop, example)
    for command, documented_lines in select_commands(example):
        result = run_command(bookshop, command)
        assert result.exit_code in ((0, 1) if MAY_EXIT_WITH_FINDINGS.match(command) else (0,)), (
            command + result.stdout + result.stderr
        )
        assert "Traceback" not in result.stderr
        assert find_missing_lines(documented_lines, result.stdout + result.stderr) == [], result.stdout + result.stderr


@pytest.mark.parametrize("example", list(find_examples("toml", predicate=lambda _, code: "[tool.suitelens" in code)))
def test_settings_load(project, example):
    project.write_file("test_empty.py")
    path = project.write_file("pyproject.toml", example)
    assert load_settings(str(project.root)) != Settings(path=str(path))
    result = project.run_suitelens("check")
    assert result.exit_code == 0, result.stderr


@pytest.mark.parametrize(
    "example", list(find_examples("python", predicate=lambda page, _: page not in TESTED_ELSEWHERE))
)
def test_python_example_runs(bookshop, example):
    result = bookshop.run_python("-c", example)
    assert (result.exit_code, result.stderr) == (0, "")


@pytest.mark.parametrize("example", list(find_examples("json")))
def test_json_example_has_same_keys_as_output(bookshop, example):
    documented = json.loads(example)
    records_key = "tests" if "tests" in documented else "items"
    command = "size" if "tests" in documented else "collect"
    actual = bookshop.run_suitelens(command, "--output-format=json").json
    assert documented.keys() == actual.keys()
    assert documented[records_key][0].keys() == actual[records_key][0].keys()
