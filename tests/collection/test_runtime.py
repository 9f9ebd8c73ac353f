"""`suitelens collect` gives the node IDs, errors and exit code of pytest, whatever happens at import."""

import json

import pytest

UNDECIDED_TEST = "import pytest\n@pytest.mark.parametrize('value', eval({!r}))\ndef test_value(value): ...\n"
STATIC_TEST = UNDECIDED_TEST.replace("eval({!r})", "{}")


def test_default_collection_does_not_import_the_evaluator(project):
    project.write_file("test_a.py", "def test_plain(): ...")
    script = (
        "import sys, suitelens; suitelens.collect(); suitelens.collect(); print('suitelens.evaluate' in sys.modules)"
    )
    assert project.run_python("-c", script).stdout == "False\n"


def test_collectors_nested_in_a_module_keep_their_names(project, collect_and_compare):
    project.write_file(
        "conftest.py",
        """
        import pytest

        class Block(pytest.Module):
            def collect(self):
                return [pytest.Function.from_parent(self, name="it_works", callobj=lambda: None)]

        def pytest_pycollect_makeitem(collector, name):
            if name.startswith("describe_"):
                block = Block.from_parent(collector, path=collector.path, nodeid=f"{collector.nodeid}::{name}")
                block.name = name
                return block
        """,
    )
    project.write_file("test_a.py", "def describe_wallet(): ...\ndef describe_ledger(): ...")
    assert len(collect_and_compare().stdout_lines) == 2
    assert "<Class describe_wallet>" in project.run_suitelens("collect", "--output-format=tree").stdout


def test_collection_error_is_cached(project, collect_and_compare):
    project.write_file("app.py", "def serve_request(): ...")
    project.write_file("test_a.py", "from app import serve\ndef test_a(): ...")
    first, second = collect_and_compare(), collect_and_compare()
    assert (first.exit_code, "cannot import name 'serve'" in second.stderr) == (2, True)
    assert "cache: reused" in second.stderr


def test_argument_file_that_includes_itself_is_an_error(project):
    project.write_file("arguments.txt", "@arguments.txt")
    result = project.run_suitelens("collect", "@arguments.txt")
    assert result.exit_code != 0
    assert "includes itself" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize("options", [[], ["-s"]])
def test_module_output_is_not_in_command_output(project, options):
    print_statements = "import os, sys\nprint('a.py::fake')\nos.write(1, b'raw')\nprint('noise', file=sys.stderr)\n"
    project.write_file("test_printing.py", print_statements + UNDECIDED_TEST.format("[1]"))
    result = project.run_suitelens("collect", *options)
    assert result.stdout == "test_printing.py::test_value[1]\n"
    assert result.stderr == "1 test in 1 file\n"


@pytest.mark.parametrize("options", [[], ["--continue-on-collection-errors"], ["-x"]], ids=" ".join)
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("from app import renamed", "cannot import name 'renamed'"),
        ("def test_(:", "SyntaxError"),
        ("eval('1/0')\n" + UNDECIDED_TEST.format("[]"), "ZeroDivision"),
    ],
    ids=["import", "syntax", "raises"],
)
def test_collection_error_matches_pytest_and_other_files_are_listed(
    project, collect_and_compare, source, cause, options
):
    project.write_file("app.py", "original = 1")
    project.write_file("test_a.py", "def test_before(): ...")
    project.write_file("test_b.py", source)
    project.write_file("test_c.py", "def test_after(): ...")
    result = collect_and_compare(*options)
    assert "ERROR collecting test_b.py" in result.stderr
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("conftest.py", "import no_such_module", "no_such_module"),
        ("conftest.py", "import pytest\ndef pytest_collection(): pytest.exit('not today', 7)", "not today"),
        ("conftest.py", "def pytest_collection_modifyitems(items): raise IndexError", "IndexError"),
        ("test_b.py", "import os\n" + UNDECIDED_TEST.format("os._exit(9)"), "exit status 9"),
        ("test_b.py", "import sys\n" + UNDECIDED_TEST.format("sys.exit(0)"), "SystemExit"),
    ],
    ids=["conftest", "exit", "hook", "crash", "sys.exit"],
)
def test_fatal_pytest_error_reports_cause_and_exit_code(project, name, source, cause):
    project.write_file("test_a.py", "def test_plain(): ...")
    project.write_file(name, source)
    result = project.run_suitelens("collect", "--output-format=json")
    assert result.exit_code == project.run_pytest("--collect-only").exit_code != 0
    assert cause in json.dumps(result.json["errors"])
    assert cause in result.stderr


@pytest.mark.parametrize(
    "files",
    [
        {
            "registry.py": "NAMES = []",
            "test_a.py": "import registry\nregistry.NAMES.append('a')\ndef test_plain(): ...",
            "test_b.py": "import registry\n" + UNDECIDED_TEST.format("registry.NAMES"),
        },
        {
            "registry.py": "NAMES = ['own']",
            "test_a.py": "import registry\n" + UNDECIDED_TEST.format("[registry.NAMES.append('a')]"),
            "test_b.py": "from registry import NAMES\n" + STATIC_TEST.format("NAMES"),
        },
        {
            "a/helper.py": "NAMES = ['a']",
            "a/test_a.py": "def test_plain(): ...",
            "b/test_b.py": "import helper\n" + UNDECIDED_TEST.format("helper.NAMES"),
        },
        {
            "a/helper.py": "NAMES = ['a']",
            "a/test_a.py": "import helper\ndef test_plain(): ...",
            "b/helper.py": "NAMES = ['b']",
            "b/test_b.py": "import helper\n" + STATIC_TEST.format("helper.NAMES"),
        },
        {"a/test_same.py": "def test_a(): ...", "b/test_same.py": "def test_b(): ..."},
        {
            "app/__init__.py": "",
            "app/names.py": "NAMES = ['a']",
            "test_a.py": "import app.names\ndef test_plain(): ...",
            "test_b.py": "import app\n" + UNDECIDED_TEST.format("app.names.NAMES"),
        },
        {
            "extra.py": "import pytest\n@pytest.fixture(params=[1, 2])\ndef number(): ...",
            "test_a.py": "pytest_plugins = eval('[\"extra\"]')\n" + UNDECIDED_TEST.format("[1]"),
            "test_b.py": "def test_number(number): ...",
        },
    ],
    ids=["registry", "undetected write", "sys.path", "two helpers", "same basename", "submodule", "plugin"],
)
def test_result_reflects_side_effects_of_earlier_files(project, collect_and_compare, files):
    for name, source in files.items():
        project.write_file(name, source)
    collect_and_compare()
    last_name = list(files)[-1]
    project.write_file(last_name, files[last_name] + "\ndef test_added(): ...\n")
    collect_and_compare()


def test_editing_registry_writer_invalidates_reader(project, collect_and_compare):
    project.write_file("registry.py", "class Registry:\n    names = []")
    project.write_file("test_b.py", "from registry import Registry\n" + UNDECIDED_TEST.format("Registry.names"))
    for name in "xy":
        project.write_file(
            "test_a.py", "from registry import Registry\n" + UNDECIDED_TEST.format(f"[Registry.names.append({name!r})]")
        )
        assert f"test_b.py::test_value[{name}]" in collect_and_compare().stdout_lines


def test_registry_write_by_earlier_import_invalidates_reader(project, collect_and_compare):
    project.write_file("shop/__init__.py")
    project.write_file("shop/kinds.py", "ROWS = []\ndef register(name): ROWS.append(name)")
    project.write_file("test_m.py", "from shop import kinds\n" + STATIC_TEST.format("kinds.ROWS"))
    project.write_file("test_a.py", "import shop.toys\ndef test_plain(): ...")
    for name in ("ball", "kite"):
        project.write_file("shop/toys.py", f"from shop.kinds import register\nregister({name!r})")
        assert collect_and_compare().stdout_lines[-1] == f"test_m.py::test_value[{name}]"
    project.write_file("shop/games.py", "from shop.kinds import register\nregister('go')")
    project.write_file("test_b.py", "import shop.games")
    assert collect_and_compare().stdout_lines[-1] == "test_m.py::test_value[go]"


def test_directory_is_excluded_only_while_its_conftest_skips(project, collect_and_compare):
    project.write_file("optional/conftest.py", "import pytest\npytest.importorskip(eval('\"extra\"'))")
    project.write_file("optional/test_a.py", "def test_a(): ...")
    project.write_file("test_b.py", "def test_b(): ...")
    assert len(collect_and_compare().stdout_lines) == 1
    project.write_file("optional/extra.py")
    assert len(collect_and_compare().stdout_lines) == 2


def test_custom_items_keep_node_ids_and_can_be_selected(project, collect_and_compare):
    project.write_file("steps.spec", "open\nclose")
    project.write_file(
        "conftest.py",
        """
        import pytest

        class Step(pytest.Item):
            def runtest(self): ...

        class Spec(pytest.File):
            def collect(self):
                for name in self.path.read_text().split():
                    yield Step.from_parent(self, name=name)

        def pytest_collect_file(file_path, parent):
            if file_path.suffix == ".spec":
                return Spec.from_parent(parent, path=file_path)
        """,
    )
    assert collect_and_compare().stdout_lines == ["steps.spec::open", "steps.spec::close"]
    assert collect_and_compare("-k", "close").stdout_lines == ["steps.spec::close"]
    assert "<Step open>" in project.run_suitelens("collect", "--output-format=tree").stdout


def test_collect_does_not_modify_lastfailed(project, collect_and_compare):
    project.write_file("test_a.py", "def test_passes(): ...\ndef test_fails(): assert False")
    project.write_file("test_b.py", "def test_broken(:")
    project.run_pytest("--continue-on-collection-errors")
    last_failed = project.read_file(".pytest_cache/v/cache/lastfailed")
    project.write_file("test_b.py", UNDECIDED_TEST.format("[1]"))
    project.run_suitelens("collect")
    assert project.read_file(".pytest_cache/v/cache/lastfailed") == last_failed
    assert "test_a.py::test_passes" not in collect_and_compare("--lf").stdout_lines


def test_import_warning_is_attributed_to_importer(project, collect_and_compare):
    project.write_file("pytest.ini", "[pytest]\nfilterwarnings =\n  error\n  ignore::DeprecationWarning:test_a\n")
    project.write_file("old.py", "import warnings\nwarnings.warn('old', DeprecationWarning, stacklevel=2)")
    project.write_file("test_a.py", "import old\n" + UNDECIDED_TEST.format("[1]"))
    assert collect_and_compare().exit_code == 0


def test_unsupported_pytest_version_leaves_selection_to_pytest(project, tmp_path):
    (tmp_path / "pytest-99.0.0.dist-info").mkdir()
    project.env["PYTHONPATH"] = f"{tmp_path}:{project.env.get('PYTHONPATH', '')}".rstrip(":")
    project.write_file("test_a.py", "def test_plain(): ...")
    result = project.run_suitelens("collect", "--explain")
    assert result.stdout_lines == ["test_a.py::test_plain"]
    assert "not reused: the selection changed" in project.run_suitelens("collect", "--explain", "-k", "plain").stderr
    assert project.run_suitelens("collect", "--static", "--output-format=json").json["undecided"][0]["path"] == "."
