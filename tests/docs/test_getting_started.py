"""Follow docs/getting-started.md as a reader would: install into a new environment, then run and edit in order."""

import os
import shutil
import subprocess
import sys

import pytest
from documentation import copy_source_directory, find_missing_lines, parse_commands, read_code_blocks
from support import COMMAND_TIMEOUT_SECONDS, REPOSITORY


def run_shell(command, cwd, env, stdin=""):
    return subprocess.run(
        ["bash", "-e", "-c", command],
        cwd=cwd,
        env=env,
        input=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=COMMAND_TIMEOUT_SECONDS,
    )


@pytest.mark.skipif(os.name != "posix", reason="the tutorial is for a POSIX shell")
def test_tutorial_prints_documented_output(tmp_path):
    clone = tmp_path / "suitelens"
    for name in ("src", "examples"):
        copy_source_directory(name, clone / name)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, clone)
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "SUITELENS_"))}
    env["PATH"] = os.path.dirname(sys.executable) + os.pathsep + env["PATH"]

    (_, install_script), *steps = read_code_blocks("getting-started.md")
    process = run_shell(install_script + 'printf "%s\\n" "$PWD" "$PATH"', clone, env)
    assert process.returncode == 0, process.stdout
    *_, cwd, env["PATH"] = process.stdout.splitlines()

    assert {language for language, _ in steps} == {"console", "diff"}
    for language, code in steps:
        if language == "diff":
            process = run_shell("git init --quiet && git apply", cwd, env, stdin=code)
            assert process.returncode == 0, code + process.stdout
            continue
        for command, documented_lines in parse_commands(code):
            process = run_shell(command, cwd, env)
            assert find_missing_lines(documented_lines, process.stdout) == [], process.stdout
            has_documented_failure = any(line.startswith("1 failed") for line in documented_lines)
            assert process.returncode == int(has_documented_failure), command + "\n" + process.stdout
