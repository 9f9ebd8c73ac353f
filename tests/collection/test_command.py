import pytest

GLOB_TEST = "import glob, pytest\n@pytest.mark.parametrize('name', glob.glob('*.txt'))\ndef test_found(name): ...\n"


@pytest.fixture
def suite(project):
    project.write_file("one.txt")
    project.write_file("pkg/__init__.py")
    project.write_file(
        "pkg/test_a.py",
        """
        import pytest

        class TestK:
            @pytest.mark.parametrize("n", [1])
            async def test_b(self, n): ...
        """,
    )
    project.write_file("test_c.py", GLOB_TEST)


def test_node_ids_go_to_stdout_and_summary_to_stderr_with_and_without_cache(project, suite):
    for _ in range(3):
        result = project.run_suitelens("collect")
        assert result.stdout == "pkg/test_a.py::TestK::test_b[1]\ntest_c.py::test_found[one.txt]\n"
        assert (result.stderr, result.exit_code) == ("2 tests in 2 files\n", 0)


def test_tree_format_shows_hierarchy(project, suite):
    assert project.run_suitelens("collect", "--output-format=tree").stdout_lines == [
        "<Dir project>",
        "  <Package pkg>",
        "    <Module test_a.py>",
        "      <Class TestK>",
        "        <Function test_b[1]> (async)",
        "  <Module test_c.py>",
        "    <Function test_found[one.txt]>",
    ]


def test_static_json_reports_undecided_file_and_lists_its_tests(project, suite):
    document = project.run_suitelens("collect", "--static", "--output-format=json").json
    certain_item, uncertain_item = document["items"]
    assert certain_item == {
        "nodeid": "pkg/test_a.py::TestK::test_b[1]",
        "path": "pkg/test_a.py",
        "line": 4,
        "marks": ["parametrize"],
        "fixtures": ["n"],
        "is_async": True,
        "certain": True,
    }
    assert (uncertain_item["nodeid"], uncertain_item["certain"]) == ("test_c.py::test_found", False)
    assert [(entry["path"], entry["line"]) for entry in document["undecided"]] == [("test_c.py", 2)]
    assert (document["version"], document["errors"]) == (1, [])


def test_static_output_ignores_cached_pytest_results(project, suite):
    before = project.run_suitelens("collect", "--static", "--no-cache")
    project.run_suitelens("collect")
    assert project.run_suitelens("collect", "--static") == before


def test_static_collection_reports_syntax_error_and_lists_other_files(project):
    project.write_file("test_a.py", "def test_a(:")
    project.write_file("test_b.py", "def test_b(): ...")
    result = project.run_suitelens("collect", "--static")
    assert (result.stdout_lines, result.exit_code) == (["test_b.py::test_b"], 2)
    assert "ERROR collecting test_a.py\ntest_a.py:1: " in result.stderr


def test_output_file_is_written_on_cache_hit(project, suite, tmp_path):
    for _ in range(3):
        assert project.run_suitelens("collect", "pkg", "--output-file", tmp_path / "ids.txt").stdout == ""
        assert (tmp_path / "ids.txt").read_text() == "pkg/test_a.py::TestK::test_b[1]\n"
        (tmp_path / "ids.txt").unlink()


def test_empty_suite_exits_with_code_5(project):
    result = project.run_suitelens("collect")
    assert (result.stdout, result.stderr, result.exit_code) == ("", "no tests collected\n", 5)


def test_conftest_option_is_passed_to_pytest(project, collect_and_compare):
    project.write_file("test_a.py", "def test_db(db): ...")
    project.write_file(
        "conftest.py",
        """
        def pytest_addoption(parser):
            parser.addoption("--db")

        def pytest_generate_tests(metafunc):
            metafunc.parametrize("db", [metafunc.config.getoption("db")])
        """,
    )
    for name in ("pg", "mysql"):
        assert collect_and_compare("--db", name).stdout_lines == [f"test_a.py::test_db[{name}]"]


def test_unknown_option_is_usage_error(project):
    result = project.run_suitelens("collect", "--frobnicate")
    assert result.exit_code == 4
    assert result.stderr.startswith("suitelens: error: unrecognized arguments: --frobnicate")


def test_verify_confirms_matching_result(project, suite):
    result = project.run_suitelens("collect", "--verify")
    assert (result.stderr.splitlines()[-1], result.exit_code) == (
        "verified: pytest lists the same tests in the same order",
        0,
    )


def test_verify_reports_exception_during_import(project):
    project.write_file("app.py", "import sqlite3\nsqlite3.connect('no/such/directory/app.db')")
    project.write_file("test_a.py", "import app\ndef test_a(): ...")
    result = project.run_suitelens("collect", "--verify")
    assert result.exit_code == 2
    assert "unable to open database file" in result.stderr
    assert result.stderr.splitlines()[-1].startswith("not verified")


def test_verify_reports_differing_node_ids(project):
    project.write_file(
        "test_a.py", "import os, pytest\n@pytest.mark.parametrize('n', eval('[os.getpid()]'))\ndef test_a(n): ..."
    )
    result = project.run_suitelens("collect", "--verify")
    assert result.exit_code == 1
    assert f"only suitelens lists {result.stdout_lines[0]}\n" in result.stderr


def test_non_ascii_paths_in_symlinked_project_under_c_locale(project, tmp_path):
    project.write_file("tests é/test_ü.py", GLOB_TEST + "def test_ß(): ...")
    project.write_file("a b.txt")
    (tmp_path / "link").symlink_to(project.root)
    expected = ["tests é/test_ü.py::test_found[a b.txt]", "tests é/test_ü.py::test_ß"]
    for _ in range(2):
        assert project.run_suitelens("collect", cwd="../link", LC_ALL="C").stdout_lines == expected
