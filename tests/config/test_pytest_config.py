"""The configuration that suitelens computes, compared with that of the installed pytest release."""

import os

import pytest
from _pytest.config import _prepareconfig, get_config

from suitelens.config.distributions import parse_release
from suitelens.config.pytest_config import load_config
from suitelens.config.pytest_options import PytestOption, iter_builtin_options
from suitelens.errors import UsageError

INI = "[pytest]\npython_files = a.py 'b c.py'\nmarkers =\n  one: 1\n\n  two\n"
PYPROJECT = "[tool.pytest.ini_options]\npython_files = ['p.py']\nconsider_namespace_packages = true\n"
NATIVE_TOML = "python_files = ['n.py']\n"
COMPARED_SETTINGS = ("python_files", "markers", "consider_namespace_packages", "testpaths", "addopts")


@pytest.fixture(autouse=True)
def isolated_environment(project, monkeypatch):
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)


def load_with_pytest(arguments):
    try:
        config = _prepareconfig([*arguments, "--capture=no", "--assert=plain"])
    except pytest.UsageError, pytest.fail.Exception, OSError, ValueError:
        return None
    try:
        settings = [config.getini(name) for name in COMPARED_SETTINGS]
        return str(config.rootpath), config.inipath and str(config.inipath), settings, config.option.keyword
    except pytest.UsageError, TypeError, ValueError:
        return None
    finally:
        config._ensure_unconfigure()


def load_with_suitelens(arguments):
    try:
        config = load_config(arguments)
        return (
            config.rootdir,
            config.inifile,
            [config.get_ini(name) for name in COMPARED_SETTINGS],
            config.parse_arguments().values["keyword"],
        )
    except UsageError:
        return None


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        ({}, []),
        ({"a/x.py": "", "b/x.py": ""}, ["a", "b/x.py::test"]),
        ({"a/setup.py": "", "a/b/x.py": ""}, ["a/b"]),
        ({"a/pytest.ini": INI, "b/x.py": ""}, ["b", "a"]),
        ({"a/pytest.ini": INI}, ["-q", "-k", "x", "a"]),
        ({"pytest.ini": "", "pyproject.toml": PYPROJECT}, []),
        ({".pytest.ini": "", "tox.ini": INI}, []),
        ({"tox.ini": "[tox]", "setup.cfg": INI.replace("pytest", "tool:pytest")}, []),
        ({"setup.cfg": INI}, []),
        ({"pytest.ini": "\ufeff" + INI.replace("\n", "\r\n")}, []),
        ({"pytest.ini": "no section"}, []),
        ({"a/pyproject.toml": "", "tox.ini": INI}, ["a"]),
        ({"a/pyproject.toml": "", "setup.py": ""}, ["a"]),
        ({"pyproject.toml": PYPROJECT}, ["--rootdir=missing"]),
        ({"pyproject.toml": PYPROJECT, "a/x.py": ""}, ["--rootdir", "a"]),
        ({"pyproject.toml": "["}, []),
        ({"pyproject.toml": "[tool.pytest]\n" + NATIVE_TOML}, []),
        ({"pyproject.toml": "[tool.pytest]\npython_files = 'n.py'"}, []),
        ({"pyproject.toml": "[tool.pytest]\n" + NATIVE_TOML + PYPROJECT}, []),
        ({"pytest.toml": "[pytest]\n" + NATIVE_TOML, "pytest.ini": INI}, []),
        ({"pytest.toml": NATIVE_TOML}, []),
        ({"a/my.toml": "[pytest]\n" + NATIVE_TOML}, ["-c", "a/my.toml"]),
        ({"a/my.ini": INI}, ["-c", "a/my.ini"]),
        ({"my.txt": INI}, ["-c", "my.txt"]),
        ({}, ["-c", "missing.ini"]),
        ({"pytest.ini": INI}, ["-c", os.devnull]),
        ({"pytest.ini": INI}, ["-o", "python_files=o.py", "-o", "consider_namespace_packages=on"]),
        ({"pytest.ini": INI}, ["-o", "consider_namespace_packages=perhaps"]),
        ({"pytest.ini": INI}, ["-o", "python_files"]),
        ({"pytest.ini": INI + "addopts = -k 'a or b' -o python_files=o.py"}, []),
        ({"pytest.ini": INI + "addopts = -k a"}, ["-o", "addopts="]),
        ({"a/pytest.ini": INI, "arguments": "-k\nx\na"}, ["@arguments"]),
    ],
)
def test_rootdir_and_settings_match_pytest(project, files, arguments):
    for name, text in files.items():
        project.write_file(name, text.encode())
    assert load_with_suitelens(arguments) == load_with_pytest(arguments)


def test_tables_contain_every_builtin_option_and_setting():
    config, parser = load_config([]), get_config()._parser
    expected_dests = {
        name: option.dest
        for group in (*parser._groups, parser._anonymous)
        for option in group.options
        for name in option.names()
    }
    assert {name for option in iter_builtin_options(config.version) for name in option.names} == expected_dests.keys()
    assert config.parse_arguments().values.keys() >= set(expected_dests.values())
    assert config.builtin_ini_names - {"xfail_strict"} == parser._inidict.keys() - {"xfail_strict"} | {
        "addopts",
        "minversion",
        "pythonpath",
        "required_plugins",
    }


def test_plugin_option_is_unknown_until_registered():
    config = load_config(["--db", "pg", "tests"])
    assert config.parse_arguments()[1:] == (["pg", "tests"], ["--db"])
    assert config.parse_arguments([PytestOption(("--db",), {})])[1:] == (["tests"], [])


@pytest.mark.parametrize(
    ("ini", "arguments", "reason"),
    [
        ("", ["--lf"], "--lf"),
        ("minversion = 99", [], "minversion"),
        ("required_plugins = pytest-absent>=1", [], "pytest-absent"),
        ("", ["-p", "no:doctest", "--doctest-modules"], "disabled plugin doctest"),
        ("empty_parameter_set_mark = maybe", [], "maybe"),
    ],
)
def test_unsupported_configuration_has_reason(project, ini, arguments, reason):
    project.write_file("pytest.ini", f"[pytest]\n{ini}")
    config = load_config(arguments)
    assert reason in config.find_unsupported_reason(config.parse_arguments())


@pytest.mark.parametrize(("version", "numbers"), [("9.1.2", (9, 1, 2)), ("9.2rc1", (9, 2)), ("8.dev3+g1.2", (8,))])
def test_parse_release_returns_leading_numbers(version, numbers):
    assert parse_release(version) == numbers


@pytest.mark.parametrize("testpaths", ["b a", "*/unit", "**/test_*.py", "missing", "missing a", "a/ [b]"])
def test_collection_arguments_match_pytest(project, testpaths):
    for name in ("a/unit/test_a.py", "b/unit/test_b.py", "test_c.py"):
        project.write_file(name)
    project.write_file("pytest.ini", f"[pytest]\ntestpaths = {testpaths}")
    config = _prepareconfig(["--capture=no", "--assert=plain", "-W", "ignore"])
    config._ensure_unconfigure()
    assert load_config([]).get_collection_arguments() == config.args


def test_testpaths_applies_only_in_rootdir_without_arguments(project):
    project.write_file("pytest.ini", "[pytest]\ntestpaths = a")
    project.write_file("a/test_a.py")
    subdirectory = str(project.write_file("b/test_b.py").parent)
    assert load_config(["b"]).get_collection_arguments() == ["b"]
    assert load_config([], subdirectory).get_collection_arguments() == [subdirectory]


@pytest.mark.parametrize(
    ("testpaths", "expected"),
    [
        ("a/b", {("exists", "a"), ("exists", "a/b")}),
        ("*/unit", {("listing", "."), ("exists", "a/unit")}),
        ("**/*.py", {("listing", "."), ("listing", "a")}),
    ],
)
def test_testpaths_inputs_cover_every_searched_directory(project, testpaths, expected):
    project.write_file("pytest.ini", f"[pytest]\ntestpaths = {testpaths}")
    project.write_file("a/test_a.py")
    assert {(kind, os.path.relpath(path)) for kind, path in load_config([]).find_testpaths_inputs()} == expected
