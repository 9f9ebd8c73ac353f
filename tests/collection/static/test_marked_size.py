from suitelens.collection.static.engine import StaticEngine

MODULE = """
    import pytest

    @pytest.mark.large
    class Base: ...

    @pytest.mark.small
    class TestDerived(Base):
        @pytest.mark.parametrize("n", [pytest.param(1, marks=pytest.mark.medium), 2])
        def test_method(self, n): ...

    def test_unmarked(): ...
"""


def test_closest_size_marker_applies(project, monkeypatch):
    for name in ("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "PYTEST_PLUGINS"):
        monkeypatch.setenv(name, project.env[name])
    project.write_file("test_a.py", MODULE)
    result = StaticEngine([], cwd=str(project.root)).collect()
    assert [item.marked_size for item in result.items] == ["medium", "small", None]
