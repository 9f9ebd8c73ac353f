"""A broken file is reported with its cause and a nonzero exit code, and the other files are still processed."""

import json
import re
import sys

import pytest

# For each command, a substring of its output for the valid file.
VALID_FILE_OUTPUT = {
    "audit --output-format=markdown": "3 passed",
    "audit --static --output-format=markdown": "PY-TEST0003",
    "collect": "tests/test_good.py::test_three",
    "collect --static": "tests/test_good.py::test_three",
    "check": "PY-TEST0003",
    "parametrize": "+@pytest.mark.parametrize(",
    "mark sizes.json": "+pytestmark = pytest.mark.small",
}
BROKEN_FILES = {
    "test_syntax.py": (b"def test_bad(:\n", "syntax"),
    "test_newer.py": (b"def test_bad():\n    assert user?.name\n", "syntax"),
    "test_bytes.py": (b"def test_bad():\n    assert '\xff'\n", "utf-8"),
    "test_coding.py": (b"# coding: klingon\ndef test_bad(): ...\n", "klingon"),
    "test_locked.py": (b"def test_bad(): ...\n", "permission denied"),
}


def record_sizes(sample_project, *names):
    results = json.loads(sample_project.read_file("sizes.json"))
    results["tests"] += [{"nodeid": f"tests/{name}::test_bad", "suggested_size": "small"} for name in names]
    sample_project.write_file("sizes.json", json.dumps(results))


@pytest.mark.parametrize("command", [*VALID_FILE_OUTPUT, "size --continue-on-collection-errors"])
def test_unreadable_files_are_reported_with_cause(sample_project, run_cli, command):
    for name, (content, _) in BROKEN_FILES.items():
        sample_project.write_file(f"tests/{name}", content)
    (sample_project.root / "tests/test_locked.py").chmod(0)
    record_sizes(sample_project, *BROKEN_FILES)
    result = run_cli(command)
    assert result.exit_code == (2 if command in VALID_FILE_OUTPUT else 1)
    assert VALID_FILE_OUTPUT.get(command, "test_three: unmarked -> small") in result.stdout
    assert "Traceback (most recent call last)" not in result.stderr
    output = result.stdout + result.stderr
    for name, (_, cause) in BROKEN_FILES.items():
        # The cause must precede the name of any other broken file.
        other_names = "|".join(BROKEN_FILES.keys() - {name})
        assert re.search(rf"{name}((?!{other_names}).)*{cause}", output.replace("&#95;", "_"), re.I | re.S), name


@pytest.mark.parametrize("command", ["audit", "audit --static", "check", "parametrize"])
def test_symlink_loop_is_reported(sample_project, run_cli, command):
    (sample_project.root / "tests/test_loop.py").symlink_to("test_loop.py")
    result = run_cli(command)
    assert result.exit_code == 2
    assert re.search("tests/test_loop.py.*symbolic link", result.stdout + result.stderr)
    assert "3 tests" in result.stdout + result.stderr


@pytest.mark.parametrize("command", ["collect", "collect --static"])
def test_collect_skips_symlink_loop_like_pytest(sample_project, run_cli, command):
    (sample_project.root / "tests/test_loop.py").symlink_to("test_loop.py")
    result = run_cli(command)
    assert (result.exit_code, result.stdout_lines) == (0, sample_project.collect_pytest_node_ids())


@pytest.mark.parametrize("command", [command for command in VALID_FILE_OUTPUT if command != "mark sizes.json"])
def test_unreadable_directory_is_reported(sample_project, run_cli, command):
    sample_project.write_file("tests/locked/test_inside.py", "def test_inside(): ...").parent.chmod(0)
    result = run_cli(command)
    assert (result.exit_code, VALID_FILE_OUTPUT[command] in result.stdout) == (2, True)
    assert re.search("tests/locked.*Permission denied", result.stdout + result.stderr, re.S)


@pytest.mark.parametrize("command", [command for command in VALID_FILE_OUTPUT if command != "collect"])
def test_file_deleted_after_discovery_is_reported(sample_project, run_cli, command):
    """Plain `collect` is excluded: it falls back to pytest, which no longer discovers the file."""
    sample_project.write_file("tests/test_bad.py", "def test_bad(): ...")
    delete_on_open = """
def delete_file(event, arguments):
    if event == "open" and str(arguments[0]).endswith("test_bad.py") and os.path.exists(arguments[0]):
        os.unlink(arguments[0])
sys.addaudithook(delete_file)"""
    result = run_cli(command, setup_code=delete_on_open)
    assert (result.exit_code, VALID_FILE_OUTPUT[command] in result.stdout) == (2, True)
    assert re.search("test_bad.py.*No such file", result.stdout + result.stderr, re.S)


@pytest.mark.parametrize("command", [command for command in VALID_FILE_OUTPUT if "audit" not in command])
def test_conftest_syntax_error_is_reported(sample_project, run_cli, command):
    sample_project.write_file("tests/more/conftest.py", "def (")
    sample_project.write_file("tests/more/test_bad.py", "def test_bad(): ...")
    record_sizes(sample_project, "more/test_bad.py")
    result = run_cli(command)
    assert (result.exit_code, VALID_FILE_OUTPUT[command] in result.stdout) == (2, True)
    assert re.search("more/conftest.py.*syntax", result.stderr, re.I | re.S)


@pytest.mark.parametrize("mode", ["", "--static"])
def test_audit_reports_conftest_syntax_error_once_with_line(sample_project, run_cli, mode):
    sample_project.write_file("tests/more/conftest.py", "x = 1\ndef (")
    result = run_cli(f"audit {mode}")
    errors = json.loads(sample_project.read_file("suitelens-report/results.json"))["errors"]
    python = f"Python {sys.version_info.major}.{sys.version_info.minor}"
    assert result.exit_code == 2
    assert errors == [{"path": "tests/more/conftest.py", "message": f"line 2: syntax error: invalid syntax ({python})"}]


@pytest.mark.parametrize("command", ["audit", "collect", "check", "parametrize", "size", "mark sizes.json"])
@pytest.mark.parametrize(("mode", "cause"), [(0o644, "can't decode byte 0xff"), (0, "Permission denied")])
def test_unreadable_ini_file_is_usage_error(sample_project, run_cli, command, mode, cause):
    sample_project.write_file("pytest.ini", b"[pytest]\n# \xff\n").chmod(mode)
    result = run_cli(command)
    assert result.exit_code == (4 if command in ("audit", "collect", "size") else 2)
    assert re.fullmatch(f"suitelens: error: .*pytest.ini: .*{cause}.*\n", result.stderr)


def test_size_reports_uncaught_pytest_exception_without_traceback(sample_project, run_cli):
    sample_project.write_file("conftest.py", "def pytest_unconfigure(): raise KeyError('cleanup')")
    result = run_cli("size")
    assert (result.exit_code, "Traceback" in result.stderr) == (4, False)
    assert "pytest stopped with KeyError: 'cleanup'" in result.stderr


DEEP_BODIES = {
    # The size of the C stack limits the depth of a syntax tree: 8 MB allows between 20,000 and 50,000 terms.
    "sum_too_long_for_python": "assert " + "+".join(["1"] * 200_000) + " > NUMBER",
    "sum_beyond_recursion_limit": "assert " + " + ".join(["1"] * 5_000) + " > NUMBER",
    "long_sum": "assert " + " + ".join(["1"] * 900) + " > NUMBER",
    "long_or": "assert " + " or ".join(["x"] * 4_000) + " or NUMBER",
    "long_chain": "assert 'a'" + ".strip()" * 450 + " != NUMBER",
    "brackets": "assert " + "[" * 190 + "NUMBER" + "]" * 190 + " == x",
    "blocks": "".join(f"if x:\n{'    ' * depth}" for depth in range(2, 95)) + "assert x == NUMBER",
    "elifs": "if x: pass\n" + "    elif x == 1: pass\n" * 900 + "    assert x == NUMBER",
}


@pytest.mark.parametrize("command", [command for command in VALID_FILE_OUTPUT if command != "collect"])
def test_huge_and_deep_test_bodies(sample_project, run_cli, command):
    for name, body in DEEP_BODIES.items():
        tests = (f"def test_bad{suffix}():\n    {body.replace('NUMBER', f'1{suffix}')}\n" for suffix in ("", "1", "2"))
        sample_project.write_file(
            f"tests/test_{name}.py", "".join(("from unittest.mock import ANY as x\n", *tests)).encode()
        )
    record_sizes(sample_project, *(f"test_{name}.py" for name in DEEP_BODIES))
    if command == "audit --output-format=markdown":
        command += " --assert=plain --tb=no"  # pytest takes minutes to rewrite and show such asserts.
    result = run_cli(command)
    assert "Traceback (most recent call last)" not in result.stderr
    if command != "collect --static":  # It does not parse function bodies.
        assert result.exit_code == 2
        assert re.search("too.*long.*for.*python.py.*nested too deeply", result.stdout + result.stderr)
    assert VALID_FILE_OUTPUT.get(command, "24 passed") in result.stdout
