import gc
import weakref

import pytest

from suitelens.check.module import CheckedModule
from suitelens.project.project import MAX_CACHED_TREES, Project


@pytest.fixture
def load_project(project, monkeypatch):
    """A function that writes `files`, a mapping from path to content, and returns a `Project` for them."""
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def write_and_load(files, *arguments):
        for path, content in ({"pytest.ini": "[pytest]"} | files).items():
            project.write_file(path, content)
        return Project.from_paths(arguments)

    return write_and_load


def test_file_role_follows_pytest_configuration(load_project):
    expected = {
        "conftest.py": "conftest",
        "test_cart.py": "tests",
        "shop_fixtures.py": "plugin",
        "checks.py": "explicit",
        "helper.py": "uncollected",
    }
    files = dict.fromkeys(expected, "") | {"conftest.py": "pytest_plugins = ['shop_fixtures']"}
    project = load_project(files, "checks.py")
    assert {path: project.get_file_role(f"{project.rootdir}/{path}") for path in expected} == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_requirements_are_read_in_any_encoding(load_project, encoding):
    project = load_project({"requirements.txt": "pytest-shop==1\r\n# café\r\nShop_Core\r\n".encode(encoding)})
    assert project.plugins.requirements.names == {"pytest-shop", "shop-core"}


def test_source_is_read_once_per_real_path(load_project, tmp_path):
    project = load_project({"test_cart.py": "original = 1"})
    path, link = tmp_path / "project/test_cart.py", tmp_path / "project/test_link.py"
    link.symlink_to(path)
    project.get_source(str(path))
    path.write_text("modified = 1")
    assert project.get_source(str(link)).text == "original = 1"


def test_libraries_and_paths_outside_rootdir_are_not_project_files(load_project):
    project = load_project({"env/pyvenv.cfg": ""})
    paths = ["src/shop.py", "env/lib/library.py", "vendor/site-packages/library.py"]
    assert [project.is_project_file(f"{project.rootdir}/{path}") for path in paths] == [True, False, False]
    assert not project.is_project_file(f"{project.rootdir}-sibling/shop.py")


def test_syntax_tree_is_freed_without_garbage_collection(load_project):
    paths = [f"test_{index}.py" for index in range(MAX_CACHED_TREES + 1)]
    project = load_project(dict.fromkeys(paths, "def test_a(): assert f()"))
    gc.disable()
    try:
        module = CheckedModule(project, f"{project.rootdir}/{paths[0]}")
        assert (module.unrequested_fixtures, module.sibling_groups) == ([], [])
        tree_reference = weakref.ref(module.source.tree)
        del module
        for path in paths[1:]:
            project.get_source(f"{project.rootdir}/{path}")
        assert tree_reference() is None
    finally:
        gc.enable()


def test_find_importers_is_transitive_and_skips_norecursedirs(load_project):
    project = load_project(
        {
            "pytest.ini": "[pytest]\nnorecursedirs = archive",
            "contract.py": "",
            "direct.py": "lazy from contract import (\n    Base,\n)",
            ".hidden/test_indirect.py": "import direct",
            "unrelated.py": "contract = 1",
            "archive/test_old.py": "import contract",
            "node_modules/script.py": "import contract",
            "undecodable.py": b"import contract  # \xff",
        }
    )
    importers = project.references.find_importers(f"{project.rootdir}/contract.py")
    assert list(map(project.get_relative_path, importers)) == ["direct.py", ".hidden/test_indirect.py"]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("from tests.contract import *", True),
        ("from . import *", False),
        ("if True:\n    from contract import pytestmark as marks", True),
        ("lazy from contract import pytestmark", True),
        ("from contract import Base", False),
        ("from other import *", False),
        ("from contract import * (", False),
    ],
)
def test_is_name_imported_detects_explicit_and_star_imports(load_project, statement, expected):
    project = load_project({"test_cart.py": statement})
    assert project.references.is_name_imported(f"{project.rootdir}/contract.py", "pytestmark") is expected


def test_relative_star_import_imports_from_package_initializer(load_project):
    project = load_project({"tests/__init__.py": "", "tests/test_cart.py": "from . import *"})
    assert project.references.is_name_imported(f"{project.rootdir}/tests/__init__.py", "pytestmark")


def test_find_mentions_includes_code_and_node_ids_but_not_prose(load_project):
    source = """
        "test_a"
        from test_cart import test_a
        test_a = module.test_a
        SLOW = ["test_cart.py::test_a[1]", "see test_a", "test_ab"]
        merged = {**row for row in test_a}
        template = t"{test_a}"
    """
    project = load_project({"conftest.py": source})
    references = project.references.get_references(f"{project.rootdir}/conftest.py")
    assert references.find_mentions({"test_a"}) == [("test_a", line) for line in (2, 3, 3, 4, 5, 6)]


def test_outline_ignores_syntax_error_in_imported_function_body(load_project):
    helper = "def test_imported(cart):\n    yield 1 +\n\ndef build_names():\n    return ['a' 1]\n"
    module = "from testing_helper import build_names, test_imported\nNAMES = build_names()\ndef test_local(): pass"
    project = load_project({"testing_helper.py": helper, "test_cart.py": module})
    outline = project.build_outline(f"{project.rootdir}/test_cart.py")
    assert [(test.name, test.requests) for test in outline.tests] == [("test_imported", ("cart",)), ("test_local", ())]
