"""A change after the cache is warm must affect the output."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

TEST_TEMPLATE = "import os, pytest\n{}\n@pytest.mark.parametrize('value', {})\ndef test_value(value): ...\n"


@pytest.fixture
def write_test(project):
    """A function that writes a test parametrized by `values`."""
    project.env.pop("PYTHONDONTWRITEBYTECODE", None)
    return lambda values, setup="", name="test_a.py": project.write_file(name, TEST_TEMPLATE.format(setup, values))


def collect_values(project, **env):
    """Return the parameter IDs, and leave the cache warm. That takes two runs if the first one creates files."""
    first, second = (project.run_suitelens("collect", **env) for _ in range(2))
    assert first == second
    return [line.partition("[")[2].removesuffix("]") for line in first.stdout_lines]


def test_helper_edit_with_same_size_and_mtime_invalidates_cache(project, write_test):
    write_test("helper.VALUES", "import helper")
    project.write_file("helper.py", "from deeper import VALUES")
    path = project.write_file("deeper.py", "VALUES = ['old']")
    assert collect_values(project) == ["old"]
    status = path.stat()
    path.write_text("VALUES = ['new']")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert collect_values(project) == ["new"]


def test_adding_editing_and_removing_test_file_invalidates_cache(project, write_test):
    write_test("['a']")
    assert collect_values(project) == ["a"]
    added = write_test("['b']", name="sub/test_b.py")
    assert collect_values(project) == ["b", "a"]
    write_test("['c']")
    assert collect_values(project) == ["b", "c"]
    added.unlink()
    assert collect_values(project) == ["c"]


def test_adding_and_editing_conftest_invalidates_cache(project, write_test):
    write_test("['a']", name="sub/test_a.py")
    assert collect_values(project) == ["a"]
    for name in ("old", "new"):
        project.write_file(
            "sub/conftest.py", f"import pytest\n@pytest.fixture(autouse=True, params=[{name!r}])\ndef f(): ..."
        )
        assert collect_values(project) == [f"{name}-a"]


def test_editing_and_shadowing_config_file_invalidates_cache(project, write_test):
    write_test("['a', 'b', 'c']", name="test_1.py")
    for name, selected in (("tox.ini", "a"), ("tox.ini", "b"), ("pytest.ini", "c")):
        project.write_file(name, f"[pytest]\naddopts = -k [{selected}]")
        assert collect_values(project) == [selected]


def test_adding_and_editing_data_file_invalidates_cache(project, write_test):
    write_test("[path.read_text() for path in sorted(Path('data').glob('*.txt'))]", "from pathlib import Path")
    project.write_file("data/1.txt", "one")
    assert collect_values(project) == ["one"]
    project.write_file("data/2.txt", "two")
    assert collect_values(project) == ["one", "two"]
    project.write_file("data/1.txt", "uno")
    assert collect_values(project) == ["uno", "two"]


def test_creating_missing_path_or_module_invalidates_cache(project, write_test, tmp_path):
    setup = "try:\n    from optional import NAME\nexcept ImportError:\n    NAME = 'none'"
    write_test(f"[NAME, os.path.exists({str(tmp_path / 'flag')!r})]", setup)
    assert collect_values(project) == ["none", "False"]
    (tmp_path / "flag").touch()
    assert collect_values(project) == ["none", "True"]
    project.write_file("optional.py", "NAME = 'found'")
    assert collect_values(project) == ["found", "True"]


@pytest.mark.parametrize("read", ["os.environ.get('DB', 'unset')", "dict(os.environ).get('DB', 'unset')"])
def test_environment_variable_change_invalidates_cache(project, write_test, read):
    write_test(f"[{read}]")
    assert [collect_values(project), collect_values(project, DB="pg"), collect_values(project, DB="my")] == [
        ["unset"],
        ["pg"],
        ["my"],
    ]


def test_upgrading_package_and_installing_plugin_invalidates_cache(project, write_test, tmp_path):
    packages = tmp_path / "site-packages"
    project.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(packages), project.env.get("PYTHONPATH")]))
    del project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"], project.env["PYTEST_PLUGINS"]
    write_test("[version('widget')]", "from importlib.metadata import version")
    for version in ("1.0", "2.0"):
        shutil.rmtree(packages, ignore_errors=True)
        (metadata := packages / f"widget-{version}.dist-info").mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Name: widget\nVersion: {version}\n")
        assert collect_values(project) == [version]
    (packages / "widget.py").write_text("import pytest\n@pytest.fixture(autouse=True, params=['p'])\ndef f(): ...")
    (metadata / "entry_points.txt").write_text("[pytest11]\nwidget = widget\n")
    assert collect_values(project) == ["p-2.0"]


def test_result_that_depends_on_subprocess_is_not_cached(project, write_test):
    write_test("subprocess.check_output(['cat', 'names'], text=True).split()", "import subprocess")
    for name in ("old", "new"):
        project.write_file("names", name)
        assert collect_values(project) == [name]


def test_mode_link_target_and_size_are_dependencies(project, write_test):
    write_test("[os.access('tool', os.X_OK), os.path.realpath('current')[-2:], next(os.scandir('v1')).stat().st_size]")
    tool, sample, link = project.write_file("tool"), project.write_file("v1/sample"), project.root / "current"
    link.symlink_to("v1")
    assert collect_values(project) == ["False", "v1", "0"]
    tool.chmod(0o755)
    assert collect_values(project) == ["True", "v1", "0"]
    sample.write_text("four")
    assert collect_values(project) == ["True", "v1", "4"]
    link.unlink()
    link.symlink_to("v2")
    assert collect_values(project) == ["True", "v2", "4"]


def test_file_that_an_adapter_reads_is_a_dependency(project, write_test):
    pytest.importorskip("lxml")
    write_test("[etree.parse('data.xml').getroot().tag]", "from lxml import etree")
    for tag in ("old", "new"):
        project.write_file("data.xml", f"<{tag}/>")
        assert collect_values(project) == [tag]


def test_body_edit_is_irrelevant_in_module_found_through_parent_directory(project, write_test):
    project.write_file("helper.py", "VALUES = ['a']\ndef compute():\n    return 1\n")
    write_test("helper.VALUES", "os.sys.path.append(os.path.dirname(__file__) + '/..'); import helper", "sub/test_a.py")
    assert collect_values(project) == ["a"]
    project.write_file("helper.py", "VALUES = ['a']\ndef compute():\n    return 2\n")
    assert "cache: reused" in project.run_suitelens("collect", "--explain").stderr


def test_result_that_depends_on_kernel_state_is_not_cached(project, write_test):
    write_test("[os.path.exists('/proc/self/status')]")
    assert "not cached: the run accessed /proc/self/status" in project.run_suitelens("collect", "--explain").stderr


@pytest.fixture
def write_library(project, tmp_path):
    """A function that writes a file of the installed package `library`."""
    project.env["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(tmp_path / "site-packages"), project.env.get("PYTHONPATH")])
    )
    return lambda name, content="": project.write_file(f"../site-packages/library/{name}", content)


def explain_collection(project):
    return project.run_suitelens("collect", "--explain").stderr


def test_child_process_of_library_import_is_not_cached(project, write_test, write_library):
    write_test("library.VALUES", "import library")
    write_library("__init__.py", "import subprocess\nVALUES = [subprocess.getoutput('cat names')]")
    for name in ("old", "new"):
        project.write_file("names", name)
        assert collect_values(project) == [name]


def test_program_of_system_query_is_a_dependency(project, write_test, tmp_path):
    write_test("subprocess.check_output(['locale', '-a'], text=True).split()", "import subprocess")
    project.env["PATH"] = os.pathsep.join([str(tmp_path / "first"), str(tmp_path / "second"), os.defpath])
    for directory, name in (("second", "old"), ("second", "upgraded"), ("first", "shadowing")):
        project.write_file(f"../{directory}/locale", f"#!/bin/sh\necho {name}\n").chmod(0o755)
        assert collect_values(project) == [name]
        assert "cache: reused" in explain_collection(project)


@pytest.mark.parametrize(
    ("call", "path", "expected"),
    [
        ("", "/proc/meminfo", "cache: reused"),
        ("library.read()", "/proc/meminfo", "not cached: the run accessed /proc/meminfo"),
        ("library.read()", "/proc/sys/kernel/ostype", "cache: reused"),
        ("", "/proc/sys/kernel/random/uuid", "not reused: /proc/sys/kernel/random/uuid changed"),
    ],
)
def test_kernel_file_that_library_reads_is_validated(project, write_test, write_library, call, path, expected):
    write_test("['a']", f"import library\n{call}")
    write_library("__init__.py", f"import pathlib\ndef read(): pathlib.Path({path!r}).read_text()\nread()")
    collect_values(project)
    assert expected in explain_collection(project)


def test_edit_in_installed_package_invalidates_cache(project, write_test, write_library):
    write_test("library.VALUES", "import library")
    source = """
        import importlib.util, os
        VALUES = ['old', *os.listdir(os.path.join(__path__[0], 'data'))]
        VALUES += ['flag'] * os.path.exists(os.path.join(__path__[0], 'flag'))
        VALUES += ['extra'] * bool(importlib.util.find_spec('library.extra'))
        """
    write_library("__init__.py", source)
    write_library("data/a")
    assert collect_values(project) == ["old", "a"]
    write_library("__init__.py", source.replace("old", "edited"))
    assert collect_values(project) == ["edited", "a"]
    write_library("data/a").rename(project.root / "../site-packages/library/data/b")
    assert collect_values(project) == ["edited", "b"]
    write_library("flag")
    assert collect_values(project) == ["edited", "b", "flag"]
    write_library("extra.py")
    assert collect_values(project) == ["edited", "b", "flag", "extra"]


def test_cpu_count_is_a_dependency(project, write_test):
    cpus = os.sched_getaffinity(0)
    write_test("[os.process_cpu_count()]")
    assert collect_values(project) == [str(len(cpus))]
    os.sched_setaffinity(0, [min(cpus)])
    try:
        assert collect_values(project) == ["1"]
    finally:
        os.sched_setaffinity(0, cpus)


def test_hard_link_to_installed_file_does_not_invalidate_cache(project, write_test, write_library, tmp_path):
    write_test("library.VALUES", "import library")
    module_path = write_library("__init__.py", "VALUES = ['a']")
    assert collect_values(project) == ["a"]
    (tmp_path / "link").hardlink_to(module_path)
    assert "cache: reused" in project.run_suitelens("collect", "--explain").stderr


def test_start_file_is_a_dependency(project, write_test, tmp_path):
    write_test("['a']")
    (site_directory := tmp_path / "site-packages").mkdir()
    project.env["PYTHONPATH"] = str(site_directory)
    collect_values(project)
    (site_directory / "setup.start").write_text("os:getcwd\n")
    assert "a distribution was installed in or removed from" in project.run_suitelens("collect", "--explain").stderr


@pytest.mark.parametrize("source", ["environment", "file"])
@pytest.mark.parametrize("secret", ["hunter2", "pä\\ss'w0rd-long"])
def test_secret_from_environment_is_not_stored(project, write_test, source, secret):
    project.write_file("secret.txt", secret)
    if source == "environment":
        project.env["API_TOKEN"] = secret
    write_test("[os.environ['API_TOKEN']]", "os.environ.setdefault('API_TOKEN', open('secret.txt').read())")
    assert collect_values(project) == [secret.encode("unicode_escape").decode()]
    explanation = project.run_suitelens("collect", "--explain").stderr
    assert ("cache: reused" if source == "environment" else "contains the value of API_TOKEN") in explanation
    cached_data = b"".join(path.read_bytes() for path in project.root.glob(".suitelens_cache/*"))
    assert secret[-5:].encode() not in cached_data


def test_cache_grows_linearly_with_import_roots(project):
    cache_sizes = []
    for directory_count in (10, 100):
        for index in range(directory_count):
            project.write_file(f"area{index}/test_{index}.py", "def test_it(): ...")
        assert len(collect_values(project)) == directory_count
        cache_sizes.append(sum(path.stat().st_size for path in project.root.glob(".suitelens_cache/*")))
    assert (cache_sizes[1] - cache_sizes[0]) / 90 < 4_000


def test_cache_files_from_different_runs_are_not_combined(project, write_test):
    """A kill or a full disk between two writes leaves one file of an older run beside those of a newer one."""
    write_test("['old']")
    collect_values(project)
    old_files = {path: path.read_bytes() for path in project.root.glob(".suitelens_cache/*.suitelens")}
    assert len(old_files) == 3
    write_test("['new']")
    for path, data in old_files.items():
        collect_values(project)
        path.write_bytes(data)
        assert project.run_suitelens("collect", "-k", "value").stdout_lines == ["test_a.py::test_value[new]"]
        assert collect_values(project) == ["new"]


def test_cache_hit_does_not_import_slow_modules(project, write_test):
    write_test("['a']")
    collect_values(project)
    project.run_suitelens("collect")
    result = project.run_python("-P", "-X", "importtime", "-m", "suitelens", "collect")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.partition("| runpy")[2].splitlines()}
    assert "suitelens.cache.replay" in imported
    allowed_packages = {"cache", "cli", "dependencies", "errors", "paths", "filesystem"}
    assert not imported & {"argparse", "contextlib", "dataclasses", "json", "re", "typing"}
    assert {name.split(".")[1] for name in imported if name.startswith("suitelens.")} <= allowed_packages


def test_lazy_import_of_loaded_module_is_a_dependency(project):
    project.write_file("helper.py", "VALUES = ['old']")
    for name in "ab":
        project.write_file(
            f"test_{name}.py", TEST_TEMPLATE.format("lazy from helper import VALUES", "eval('list')(VALUES)")
        )
    assert collect_values(project) == ["old", "old"]
    project.write_file("helper.py", "VALUES = ['new']")
    assert collect_values(project) == ["new", "new"]


def test_concurrent_runs_give_same_output(project, write_test):
    write_test("['a']")
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: project.run_suitelens("collect"), range(4)))
    assert {(result.stdout, result.exit_code) for result in results} == {("test_a.py::test_value[a]\n", 0)}
    assert collect_values(project) == ["a"]


def test_corrupt_or_unwritable_cache_does_not_change_output(project, write_test):
    write_test("['a']")
    collect_values(project)
    for path in (project.root / ".suitelens_cache").glob("*.suitelens"):
        path.write_bytes(path.read_bytes().replace(b"test_value", b"test_wrong"))
    assert project.run_suitelens("collect").stdout_lines == ["test_a.py::test_value[a]"]
    assert collect_values(project, SUITELENS_CACHE_DIR=str(project.root / "test_a.py" / "cache")) == ["a"]


def test_git_ignores_cache_directory(project):
    project.env["PYTHONDONTWRITEBYTECODE"] = "1"
    project.write_file("test_a.py", "def test_a(): ...")
    subprocess.run(["git", "init", "-q"], cwd=project.root, check=True)
    project.run_suitelens("collect")
    assert (project.root / ".suitelens_cache").is_dir()
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=project.root) == b"?? test_a.py\n"
