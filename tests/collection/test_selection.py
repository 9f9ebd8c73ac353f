import pytest

REORDERING_HOOK = """
def pytest_collection_modifyitems(items):
    items.reverse()
"""


@pytest.fixture
def suite(project):
    project.write_file("pytest.ini", "[pytest]\nmarkers =\n  slow: takes long\n  db(kind)\n")
    project.write_file("tests/api/__init__.py")
    project.write_file(
        "tests/api/test_cart.py",
        """
        import pytest

        pytestmark = pytest.mark.db(kind="sql")

        @pytest.mark.parametrize("size", [1, pytest.param(2, marks=pytest.mark.slow), "a::b[c]"])
        def test_add(size): ...

        class TestCheckout:
            def test_pay(self): ...

            @pytest.mark.slow
            class TestRefund:
                def test_full(self): ...

        class TestEmpty: ...
        """,
    )
    project.write_file(
        "tests/test_files.py",
        """
        import glob, pytest

        @pytest.mark.parametrize("name", sorted(glob.glob("*.ini")))
        def test_reads(name): ...

        def test_tagged(): ...
        test_tagged.Flavour = 1
        """,
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ["-k", "ADD and not 2"],
        ["-k", "api"],
        ["-k", "project"],
        ["-k", "flavour or refund or pytestmark"],
        ["-k", "slow"],
        ["-k", "add(x=1)"],
        ["-k", "and"],
        ["-m", "slow"],
        ["-m", "db and not slow"],
        ["-m", "db(kind='sql')"],
        ["-m", "unregistered", "--strict-markers"],
        ["--deselect", "tests/api/test_cart.py::TestCheck", "--deselect=tests/test_files.py::test_reads"],
        ["tests/test_files.py::test_tagged", "tests/api/test_cart.py::test_add"],
        ["tests/api/test_cart.py::test_add[a::b[c]]", "tests/api/test_cart.py::TestCheckout::TestRefund"],
        ["tests/api/test_cart.py::test_add", "tests/api/test_cart.py::test_add[1]"],
        ["tests/api/test_cart.py::TestEmpty"],
        ["tests/api/test_cart.py::test_missing"],
        ["tests/test_files.py::test_missing"],
        ["missing.py"],
        ["--rootdir=tests/api", "tests"],
        ["--rootdir=tests/api", "tests/test_files.py"],
        ["--confcutdir=tests", "-k", "tests"],
        ["--no-such-option"],
    ],
    ids=" ".join,
)
def test_selection_matches_pytest(suite, collect_and_compare, arguments):
    collect_and_compare(*arguments)


def test_selection_uses_working_directory_and_pytest_addopts(suite, collect_and_compare):
    assert len(collect_and_compare("-k", "api", cwd="tests/api", PYTEST_ADDOPTS="-m 'not slow'").stdout_lines) == 3


@pytest.mark.parametrize("conftest", ["", REORDERING_HOOK], ids=["partial-collection", "full-collection"])
def test_new_selection_reuses_cached_pytest_result(suite, project, collect_and_compare, tmp_path, conftest):
    project.write_file("conftest.py", conftest)
    with open(project.root / "tests/test_files.py", "a") as file:
        file.write(f"open({str(tmp_path / 'imports')!r}, 'a').write('.')\n")
    project.run_suitelens("collect", "-k", "pay")
    for selection in (["-k", "reads or refund"], ["-m", "not slow"], []):
        collect_and_compare(*selection)
    assert (tmp_path / "imports").read_text() == "." + "..."  # One run by suitelens, three by the oracle.


@pytest.mark.parametrize(
    "hook",
    [
        """
        def pytest_collection_modifyitems(config, items):
            if not config.getoption("keyword"):
                del items[0]
        """,
        """
        import pytest
        @pytest.hookimpl(trylast=True)
        def pytest_collection_modifyitems(items):
            del items[0]
        """,
        """
        def pytest_collection_modifyitems(items):
            for item in items:
                if "pay" in item.name:
                    item.add_marker("slow")
        """,
    ],
    ids=["reads -k", "runs after -k", "adds marks"],
)
def test_hook_that_affects_selection_matches_pytest(suite, project, collect_and_compare, hook):
    project.write_file("conftest.py", hook)
    for selection in ([], ["-k", "add"], ["-m", "slow"]):
        collect_and_compare(*selection)
