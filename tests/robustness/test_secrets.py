"""Results files and caches contain no secrets, because CI systems upload both."""

import pytest

SECRET = "hunter2-hunter2"


@pytest.fixture
def sample_project(sample_project):
    sample_project.env |= {"DATABASE_URL": f"postgresql://me:{SECRET}@127.0.0.1:1/shop", "API_TOKEN": SECRET}
    sample_project.write_file(
        "tests/test_service.py",
        """
        import contextlib, os, sqlite3, subprocess, sys, urllib.request
        import pytest

        TOKEN = os.environ["API_TOKEN"]

        @pytest.mark.skipif(not TOKEN, reason="no token")
        @pytest.mark.parametrize("url", [os.getenv("DATABASE_URL")], ids=["database"])
        def test_everything(url, tmp_path):
            subprocess.run([sys.executable, "-c", "", "--token", TOKEN])
            subprocess.run(f"TOKEN={TOKEN} true {url}", shell=True)
            sqlite3.connect(f"file:{tmp_path}/a.db?key={TOKEN}", uri=True).close()
            with contextlib.suppress(OSError):
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:1/{TOKEN}?t={TOKEN}")
            with contextlib.suppress(OSError):
                open(url)
            os.path.exists(f"sessions/{TOKEN}")
            raise OSError(f"cannot reach {url}")
        """,
    )
    sample_project.write_file(
        "tests/test_import.py", "import os\nraise OSError('cannot reach ' + os.environ['DATABASE_URL'])"
    )
    sample_project.write_file(
        "tests/test_needs_pytest.py",
        """
        import os, pytest, sqlite3
        URL = os.environ["DATABASE_URL"]
        @pytest.mark.parametrize("row", sqlite3.connect(":memory:").execute("select length(?)", [URL]).fetchall())
        def test_row(row): ...
        """,
    )
    return sample_project


def test_secret_in_error_message_is_masked(sample_project, run_cli):
    sample_project.write_file("conftest.py", "import os\nos.environ['LATE_KEY'] = 'from-a-dotenv-file'")
    sample_project.write_file(
        "tests/test_port.py", "import os\nint(os.environ['API_TOKEN'] + ' ' + os.environ['LATE_KEY'])"
    )
    errors = run_cli("size --output-format=json").json["errors"]
    assert errors[-1]["message"] == "ValueError: invalid literal for int() with base 10: '*** ***'"


def test_no_secret_from_the_environment_reaches_a_file(sample_project, run_cli):
    assert "Errors" in run_cli("audit").stdout
    for command in ("collect", "collect --static", "collect tests/test_needs_pytest.py", "check"):
        assert run_cli(command).stdout
    output_files = [
        *(sample_project.root / "suitelens-report").iterdir(),
        *(sample_project.root / ".suitelens_cache").iterdir(),
    ]
    assert {"results.json", "report.html", "CACHEDIR.TAG"} < {file.name for file in output_files}
    assert [file.name for file in output_files if SECRET.encode() in file.read_bytes()] == []


def test_no_secret_from_an_error_or_an_option_reaches_the_cache(sample_project, run_cli):
    sample_project.write_file("conftest.py", "def pytest_addoption(parser):\n    parser.addoption('--db')")
    sample_project.write_file("tests/test_port.py", "import os\nint(os.environ['API_TOKEN'])")
    for command in ("collect --static", f"collect --db {SECRET}", f"collect --static --db pg://me:{SECRET}@host/shop"):
        assert run_cli(command).stdout
    cache_files = list((sample_project.root / ".suitelens_cache").glob("*.suitelens"))
    assert cache_files and [file.name for file in cache_files if SECRET.encode() in file.read_bytes()] == []
