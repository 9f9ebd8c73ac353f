"""`mark` writes only what the results support, and says what else a marker changes."""

import json
import os
import shutil

import pytest

from suitelens.redact import redact_nodeid

TWO_TESTS = "def test_a(): pass\ndef test_b(): pass\n"


def write_results(project, /, size="large", name="results.json", **keys):
    tests = [
        {"nodeid": "test_x.py::test_a", "suggested_size": "small"},
        {"nodeid": "test_x.py::test_b", "suggested_size": size},
    ]
    project.write_file(name, json.dumps({"version": 1, "tests": tests, **keys}))


@pytest.mark.parametrize("options", [(), ("-p", "xdist", "-n", "1")], ids=["serial", "xdist"])
def test_edited_and_partly_measured_tests_are_named_and_left_unmarked(project, run_suitelens, options):
    project.write_file("conftest.py", "import pytest\n@pytest.fixture\ndef store(): return 'old'\n")
    project.write_file("mixins.py", "class Mixin:\n    def test_inherited(self): assert 'old'\n")
    text = """
        import os, pytest
        from mixins import Mixin
        def load(): return 'old'
        def test_body(): assert 'old'
        def test_fixture(store): pass
        def test_helper(): load()
        def test_comment(): pass  # old
        @pytest.mark.parametrize("name", [str(os.getpid() > 0), "remote"])
        def test_cases(name): pass
        class TestK(Mixin): pass
    """
    project.write_file("test_x.py", text)
    assert project.run_pytest("--suitelens-output=results.json", "-k", "not remote", *options).exit_code == 0
    for name in ("conftest.py", "mixins.py", "test_x.py"):
        project.write_file(name, project.read_file(name).replace("old", "new").replace("\n", "\r\n").encode())
    assert run_suitelens("mark", "--write", "results.json").stderr.splitlines()[:-2] == [
        "test_x.py::test_body: left unchanged, because it was edited after the run",
        "test_x.py::test_fixture: left unchanged, because `store` was edited after the run",
        "test_x.py::test_helper: left unchanged, because `load` was edited after the run",
        "test_x.py::test_cases: left unchanged, because only some of its cases were measured",
        "test_x.py::TestK::test_inherited: left unchanged, because it was edited after the run",
    ]
    assert project.collect_pytest_node_ids("-m", "small") == ["test_x.py::test_comment"]
    assert "test_comment" not in run_suitelens("mark", "results.json").stderr


APPLICATION = {
    "pytest.ini": "[pytest]\npythonpath = src ../library\n",
    "../library/units.py": "FACTOR = 1\n",
    "src/shop/__init__.py": "",
    "src/shop/cart.py": "from . import prices\n",
    "src/shop/prices.py": "def get_price(): return 1\n",
    "src/shop/mail.py": "import units\n",
    "src/shop/views.py": "LIMIT = 1\n",
    "conftest.py": "import pytest\ndef connect(): return 1\n@pytest.fixture\ndef store(): return connect()\n",
    "test_cart.py": "from shop import cart\nDELAY = 1\ndef test_cart(): pass\n",
    "test_mail.py": "def test_mail():\n    import shop.mail\n",
    "test_views.py": "import importlib\ndef test_view(store): importlib.import_module('shop.' + 'views')\n",
}


@pytest.mark.parametrize(
    ("path", "new_text", "stale_tests", "options"),
    [
        ("src/shop/prices.py", "1  # It's cheap.", [], ()),
        ("src/shop/prices.py", "2", ["test_cart"], ()),
        ("../library/units.py", "2", ["test_mail"], ("-p", "xdist", "-n", "1")),
        ("src/shop/views.py", "2", ["test_cart", "test_mail", "test_view"], ()),
        ("test_cart.py", "2", ["test_cart"], ()),
        ("conftest.py", "2", ["test_view"], ()),
    ],
)
def test_edit_leaves_only_the_tests_that_may_use_it_unmarked(
    project, run_suitelens, path, new_text, stale_tests, options
):
    for name, text in APPLICATION.items():
        project.write_file(name, text)
    if path.startswith(".."):  # Code in a temporary directory counts only if collection loads it.
        project.write_file("test_mail.py", "import shop.mail\ndef test_mail(): pass\n")
    assert project.run_pytest("--suitelens-output=results.json", *options).exit_code == 0
    project.write_file(path, APPLICATION[path].replace("1", new_text))
    stderr = run_suitelens("mark", "--write", "results.json").stderr
    unmarked_ids = project.collect_pytest_node_ids("-m", "not small")
    assert [nodeid.partition("::")[2] for nodeid in unmarked_ids] == stale_tests
    assert stderr.count("was edited after the run") == len(stale_tests)
    run_suitelens("mark", "--write", "--allow-stale", "results.json")
    assert len(project.collect_pytest_node_ids("-m", "small")) == 3


def test_edit_of_inherited_setup_leaves_the_subclass_unmarked(project, run_suitelens):
    base = "class TestBase:\n    def setup_method(self): return 1\n    def test_base(self): pass\n"
    project.write_file("test_base.py", base)
    project.write_file("test_x.py", "import test_base\nclass TestX(test_base.TestBase):\n    def test_x(self): pass\n")
    assert project.run_pytest("--suitelens-output=results.json").exit_code == 0
    project.write_file("test_base.py", base.replace("1", "2"))
    stderr = run_suitelens("mark", "results.json").stderr
    assert "TestX::test_x: left unchanged, because `setup_method` was edited" in stderr
    assert stderr.endswith("No marker was changed.\n")


def test_new_conftest_leaves_the_tests_below_it_unmarked(project, run_suitelens):
    project.write_file("test_x.py", TWO_TESTS)
    project.write_file("api/test_y.py", TWO_TESTS)
    assert project.run_pytest("--suitelens-output=results.json").exit_code == 0
    project.write_file("api/conftest.py", "import pytest\n@pytest.fixture(autouse=True)\ndef server(): pass\n")
    assert "because api/conftest.py was edited" in run_suitelens("mark", "--write", "results.json").stderr
    assert project.read_file("api/test_y.py") == TWO_TESTS != project.read_file("test_x.py")


def test_smaller_outer_marker_is_replaced(project, run_suitelens):
    text = (
        "import pytest\npytestmark = pytest.mark.small\ndef test_a(): pass\n@pytest.mark.medium\ndef test_b(): pass\n"
    )
    project.write_file("test_x.py", text)
    write_results(project, size="medium")
    assert run_suitelens("mark", "--write", "results.json").exit_code == 0
    assert project.collect_pytest_node_ids("-m", "small") == ["test_x.py::test_a"]
    assert project.collect_pytest_node_ids("-m", "medium") == ["test_x.py::test_b"]
    assert run_suitelens("mark", "results.json").exit_code == 0


@pytest.mark.parametrize("rootdir", ["{root}/services/api", "/ci/checkout/services/api", r"D:\ci\services\api", ""])
def test_results_of_subproject_do_not_mark_root_project(project, run_suitelens, rootdir):
    for name in ("test_x.py", "services/api/test_x.py"):
        project.write_file(name, TWO_TESTS)
    write_results(project, project="api", rootdir=rootdir.format(root=project.root))
    assert run_suitelens("mark", "--write", "results.json").exit_code == 0
    assert (project.read_file("test_x.py"), "large" in project.read_file("services/api/test_x.py")) == (TWO_TESTS, True)


def test_rootdir_omits_home_directory_and_still_identifies_subproject(project):
    project.env["HOME"] = project.env["USERPROFILE"] = str(project.root)
    for directory in ("new/api", "old/api"):
        project.write_file(f"{directory}/pytest.ini")
        project.write_file(f"{directory}/test_x.py", TWO_TESTS)
    project.run_suitelens("size", "old/api", "--output-file=results.json")
    assert json.loads(project.read_file("results.json"))["rootdir"] == os.path.join("~", "old", "api")
    assert project.run_suitelens("explain", "old/api/test_x.py", "--results=results.json").exit_code == 0
    assert project.run_suitelens("mark", "--write", "results.json").exit_code == 0
    assert project.read_file("new/api/test_x.py") == TWO_TESTS != project.read_file("old/api/test_x.py")


@pytest.mark.parametrize(
    ("statement", "is_marked"),
    [
        ("self.skipTest('abstract')", True),
        ("if type(self) is TestStore: raise unittest.SkipTest('abstract')", True),
        ("if self.__class__.__name__ == 'TestStore': pytest.skip()", True),
        ("if self.server is None: self.skipTest('no server')", False),
    ],
)
def test_base_class_that_never_runs_does_not_block_markers(project, run_suitelens, statement, is_marked):
    project.write_file("test_x.py", f"""
        import unittest, pytest
        class TestStore(unittest.TestCase):
            def setUp(self):
                {statement}
            def test_read(self): pass
        class TestMemoryStore(TestStore):
            def setUp(self): pass
    """)  # fmt: skip
    tests = [
        {"nodeid": "test_x.py::TestStore::test_read", "outcome": "skipped"},
        {"nodeid": "test_x.py::TestMemoryStore::test_read", "suggested_size": "small"},
    ]
    write_results(project, tests=tests)
    stderr = run_suitelens("mark", "--write", "results.json").stderr
    assert ("mark.small" in project.read_file("test_x.py")) == is_marked
    assert ("test_x.py::TestStore::test_read has none" in stderr) != is_marked


def test_results_of_another_project_are_rejected_until_copied(project, run_suitelens):
    project.write_file("test_x.py", TWO_TESTS)
    other = project.write_file("../other/test_x.py", TWO_TESTS).parent
    write_results(project, name="../other/results.json", project="other", rootdir=str(other))
    assert "pass --rootdir" in run_suitelens("mark", "../other/results.json").stderr
    shutil.copy(other / "results.json", project.root)
    assert run_suitelens("mark", "--write", "results.json").exit_code == 0
    assert (other / "test_x.py").read_text() == TWO_TESTS != project.read_file("test_x.py")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pytest.ini", "[pytest]\naddopts = -m 'not large'\n"),
        ("pytest.ini", "[pytest]\naddopts = -k 'not large'\n"),
        (
            "conftest.py",
            "import pytest\ndef pytest_runtest_setup(item):\n    if 'large' in item.keywords: pytest.skip()\n",
        ),
    ],
)
def test_leaving_default_run_requires_flag(project, run_suitelens, name, text):
    project.write_file(name, text)
    project.write_file("test_x.py", TWO_TESTS)
    write_results(project)
    assert "test_x.py::test_b: needs --allow-deselect" in run_suitelens("mark", "--write", "results.json").stderr
    assert ("small" in project.read_file("test_x.py"), "large" in project.read_file("test_x.py")) == (True, False)
    result = run_suitelens("mark", "--write", "--allow-deselect", "results.json")
    assert "test_x.py::test_b: leaves the default run" in result.stderr
    assert "1 passed" in project.run_pytest().stdout


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("addopts = --strict-markers", "Register small and large in"),
        ("filterwarnings = error\nmarkers = small: quick", "Register large in"),
        ("addopts = --strict-markers\nmarkers =\n  small\n  large(timeout): slow", None),
        ("", None),
    ],
)
def test_unregistered_markers_are_reported_if_they_would_fail(project, run_suitelens, settings, expected):
    project.write_file("pytest.ini", f"[pytest]\n{settings}\n")
    project.write_file("test_x.py", TWO_TESTS)
    write_results(project)
    stderr = run_suitelens("mark", "results.json").stderr
    assert expected in stderr if expected else "Register" not in stderr


@pytest.mark.parametrize(("duration", "expected"), [(1.9, "small"), (2.1, "medium")])
def test_marker_stands_up_to_twice_its_time_limit(project, run_suitelens, duration, expected):
    project.write_file("test_x.py", "import pytest\n@pytest.mark.small\ndef test_a(): pass\n")
    test = {"nodeid": "test_x.py::test_a", "duration": duration, "current_size": "small", "suggested_size": "medium"}
    project.write_file("results.json", json.dumps({"version": 1, "tests": [test]}))
    assert run_suitelens("mark", "--write", "results.json").exit_code == 0
    assert f"mark.{expected}" in project.read_file("test_x.py")


def test_case_with_redacted_id_counts_as_measured(project, run_suitelens):
    url = "postgres://user:hunter2secret@host/db"
    project.write_file(
        "test_x.py", f"import pytest\n@pytest.mark.parametrize('url', ['{url}'])\ndef test_a(url): pass\n"
    )
    test = {"nodeid": redact_nodeid(f"test_x.py::test_a[{url}]"), "suggested_size": "small"}
    project.write_file("results.json", json.dumps({"version": 1, "tests": [test]}))
    assert ("hunter2" in test["nodeid"], run_suitelens("mark", "results.json").exit_code) == (False, 1)
