import pytest
from oracle import collect_with_pytest

import suitelens


@pytest.fixture
def suite(project, monkeypatch):
    for name in ("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "PYTEST_PLUGINS"):
        monkeypatch.setenv(name, project.env[name])
    project.write_file("pkg/__init__.py")
    project.write_file("pkg/bases.py", "\n\nclass Base:\n    def test_inherited(self, tmp_path): ...")
    project.write_file(
        "pkg/test_shop.py",
        """
        import pytest
        from .bases import Base

        pytestmark = pytest.mark.filterwarnings("ignore")

        def setup_module(): ...

        @pytest.mark.skip
        class TestCart(Base):
            @pytest.mark.parametrize("n", [1, pytest.param(2, marks=pytest.mark.xfail)])
            def test_add(self, n, capsys): ...

            class TestInner:
                async def test_deep(self): ...
        """,
    )
    project.write_file(
        "plain/test_found.py", "import pytest\n@pytest.mark.parametrize('n', eval('[1]'))\ndef test_n(n): ..."
    )


def get_node_chain(node):
    return [*get_node_chain(node.parent), repr(node)] if node.parent else []


@pytest.mark.parametrize("conftest", ["", "def pytest_collection_modifyitems(items): items.reverse()"])
def test_tree_matches_pytest(project, suite, conftest):
    project.write_file("conftest.py", conftest)
    session = suitelens.collect(cwd=project.root)
    actual_items = [
        {"nodeid": item.nodeid, "line": item.line, "marks": list(item.marks), "fixtures": list(item.fixtures)}
        | {"is_async": item.is_async, "chain": get_node_chain(item)}
        for item in session.items
    ]
    expected = collect_with_pytest(project)
    assert (session.exit_code, actual_items) == (expected.exit_code, expected.items)


def test_walk_yields_nodes_with_their_locations(project, suite):
    session = suitelens.collect(project.root / "pkg", "-k", "inherited", cwd=project.root, cache=False)
    node_types = [suitelens.Dir, suitelens.Package, suitelens.Module, suitelens.Class, suitelens.Function]
    assert [type(node) for node in session.walk()] == node_types
    assert [node.nodeid for node in session.walk()][:4] == [
        ".",
        "pkg",
        "pkg/test_shop.py",
        "pkg/test_shop.py::TestCart",
    ]
    [item] = session.items
    assert (item.path.name, item.defined_in.name, item.line) == ("test_shop.py", "bases.py", 2)
    assert not (project.root / ".suitelens_cache").exists()


def test_static_collection_reports_undecided_files(project, suite):
    session = suitelens.collect(static=True, cwd=project.root)
    assert [entry.path for entry in session.undecided] == ["plain/test_found.py"]
    assert [item.name for item in session.items if not item.certain] == ["test_n"]


def test_invalid_argument_raises_usage_error(project, suite):
    with pytest.raises(suitelens.UsageError, match="Wrong expression"):
        suitelens.collect("-k", "not", cwd=project.root)


def test_exports_exist_and_are_lazy(project):
    assert all(getattr(suitelens, name).__name__ == name for name in suitelens.__all__)
    result = project.run_python(
        "-c", "import sys; before = set(sys.modules); import suitelens; print(*set(sys.modules) - before)"
    )
    assert result.stdout == "suitelens\n"
