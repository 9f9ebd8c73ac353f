from importlib.metadata import version


def test_version_is_final():
    assert "dev" not in version("bookshop")
