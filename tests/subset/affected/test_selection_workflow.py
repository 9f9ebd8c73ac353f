"""The index across checkouts, shards and interruptions, and the commands that let a user check the selection."""

import os
import shutil

import pytest
from forked_pytest import run_pytest

from suitelens.subset.affected.index import MAX_RECORDS_PER_TEST, MAX_RUN_COUNT, SelectionIndex, StoredRecording
from suitelens.subset.affected.index import TestRecord as Record

ALL_NAMES = {"test_tax", "test_greeting"}


@pytest.fixture
def shop(project):
    project.write_file("pytest.ini", "[pytest]\npythonpath = .\n")
    project.write_file("greeting.txt", "Welcome")
    project.write_file("shop.py", "def get_tax(net):\n    return net // 5\n")
    project.write_file(
        "test_shop.py",
        """
        import pathlib
        import shop

        def test_tax():
            assert shop.get_tax(0) == 0

        def test_greeting(tmp_path):
            assert pathlib.Path(__file__).with_name("greeting.txt").read_text()
        """,
    )
    return project


def run_affected(project, *arguments, root=None):
    return run_pytest(root or project.root, "--suitelens-affected", *arguments, env=project.env)


def list_index_files(root):
    return list(root.glob(".suitelens_cache/affected-*"))


def test_index_is_valid_in_another_checkout(shop, tmp_path):
    assert run_affected(shop).names == ALL_NAMES
    copy = shutil.move(shop.root, tmp_path / "other checkout é")
    for path in copy.rglob("*"):
        os.utime(path, (1, 1))
    result = run_affected(shop, root=copy)
    assert (result.exit_code, result.names) == (0, set())
    (copy / "greeting.txt").write_text("Hello")
    result = run_affected(shop, root=copy)
    assert "suitelens: 1 of 2 tests affected\n  1: greeting.txt changed\n" in result.output
    assert result.names == {"test_greeting"}


def test_returning_to_recorded_state_runs_nothing(shop):
    run_affected(shop)
    original = shop.read_file("shop.py")
    shop.write_file("shop.py", original.replace("5", "4"))
    assert run_affected(shop).names == {"test_tax"}
    shop.write_file("shop.py", original)
    assert run_affected(shop).names == set()


def test_damaged_index_runs_everything_and_is_replaced(shop):
    run_affected(shop)
    (path,) = list_index_files(shop.root)
    path.write_bytes(path.read_bytes()[:-10])
    result = run_affected(shop)
    assert result.names == ALL_NAMES
    assert "the index is damaged" in result.output
    assert run_affected(shop).names == set()


def test_indexes_of_shards_are_combined_by_copying(shop, tmp_path):
    names = []
    for number in (1, 2):
        shop.env["SUITELENS_CACHE_DIR"] = str(tmp_path / f"shard-{number}")
        names += run_affected(shop, f"--suitelens-shard={number}/2").names
        shutil.copytree(tmp_path / f"shard-{number}", shop.root / ".suitelens_cache", dirs_exist_ok=True)
    del shop.env["SUITELENS_CACHE_DIR"]
    assert sorted(names) == sorted(ALL_NAMES)
    assert run_affected(shop).names == set()


def test_interrupted_test_remains_pending(shop):
    shop.write_file("test_stop.py", "import os\ndef test_stop():\n    if os.getenv('STOP'): raise KeyboardInterrupt\n")
    shop.write_file("test_tail.py", "def test_tail(): ...\n")
    assert run_pytest(shop.root, "--suitelens-affected", env=shop.env | {"STOP": "1"}).exit_code == 2
    assert run_affected(shop).names == {"test_stop", "test_tail"}


def test_index_holds_no_secret_or_variable_value(project):
    project.env |= {"API_TOKEN": "environment_secret_1", "REGION": "plain_value_2"}
    project.write_file(
        "test_api.py",
        """
        import os, pytest
        KEY = "source_secret_3"

        @pytest.mark.parametrize("token", [os.environ["API_TOKEN"], KEY])
        def test_call(token):
            assert os.environ["REGION"] != "literal_4"
        """,
    )
    assert len(run_affected(project).names) == 2
    data = b"".join(path.read_bytes() for path in list_index_files(project.root))
    assert b"REGION" in data
    assert not [text for text in (b"secret_1", b"value_2", b"secret_3", b"literal_4") if text in data]


def test_verify_names_test_with_untracked_input(shop):
    shop.write_file("test_process.py", "import sys\ndef test_arguments():\n    assert '-x' not in sys.orig_argv\n")
    assert shop.run_pytest("--suitelens-affected").exit_code == 0
    result = shop.run_pytest("--suitelens-affected-verify", "-x")
    assert result.exit_code == 1
    assert "  test_process.py::test_arguments: passed before, failed now" in result.stdout_lines


def test_module_installed_in_temporary_directory_is_no_input(project, tmp_path):
    project.write_file(
        "test_install.py",
        """
        def test_import(tmp_path, monkeypatch):
            (directory := tmp_path / "site-packages").mkdir()
            (directory / "pennies.py").write_text("RATE = 1")
            monkeypatch.syspath_prepend(directory)
            import pennies
        """,
    )
    assert run_affected(project, f"--basetemp={tmp_path / 'base'}").names == {"test_import"}
    shutil.rmtree(tmp_path / "base")
    assert run_affected(project).names == set()


def test_suite_may_remove_getframe(project):
    project.write_file(
        "test_frames.py",
        """
        import sys

        def test_without_frames(monkeypatch, pytestconfig):
            monkeypatch.delattr(sys, "_getframe")
            assert pytestconfig.getoption("markexpr") == ""
        """,
    )
    assert project.run_pytest("--suitelens-affected").exit_code == 0


def test_parameter_may_be_too_large_to_print(project):
    project.write_file(
        "test_fraction.py",
        """
        import fractions
        import pytest

        @pytest.mark.parametrize("value", [fractions.Fraction(10**5000)])
        def test_positive(value):
            assert value > 0
        """,
    )
    assert [len(run_affected(project).names) for _ in range(2)] == [1, 0]


def test_changed_umask_runs_every_test(shop):
    shop.write_file("conftest.py", "import os, sys\nos.umask(0o77 if '-x' in sys.orig_argv else 0o22)\n")
    shop.run_pytest("--suitelens-affected")
    assert "  2: the umask changed" in shop.run_pytest("--suitelens-affected", "-x").stdout_lines


def test_collect_explains_affected_tests_and_leaves_them_pending(shop):
    shop.run_pytest("--suitelens-affected")
    result = shop.run_suitelens("collect", "--affected")
    assert (result.exit_code, result.stdout) == (0, "")
    shop.write_file("shop.py", "def get_tax(net):\n    return net\n")
    result = shop.run_suitelens("collect", "--affected", "--explain")
    assert result.stdout_lines == ["test_shop.py::test_tax: shop.py::get_tax changed"]
    assert run_affected(shop).names == {"test_tax"}


def test_index_size_is_bounded(tmp_path, monkeypatch):
    monkeypatch.delenv("SUITELENS_CACHE_DIR", raising=False)
    for number in range(2 * MAX_RUN_COUNT):
        index, record = SelectionIndex(str(tmp_path)), Record("passed", "", 0, [])
        tests = {"every run": record, f"test {number}": record}
        stored = StoredRecording(str(number), str(number), index.get_next_sequence_number(), {}, [], tests, b"")
        index.add_sections(index.encode_recordings([stored]))
        assert index.write_index()
    recordings = SelectionIndex(str(tmp_path)).recordings
    assert len(list_index_files(tmp_path)) == 1
    assert len(recordings) == MAX_RUN_COUNT
    assert sum("every run" in stored.tests for stored in recordings) == MAX_RECORDS_PER_TEST


def test_control_character_in_reason_is_escaped(project):
    project.write_file("test_file.py", "import os\ndef test_file():\n    os.path.exists('a\\x1b[2J')\n")
    run_affected(project)
    project.write_file("a\x1b[2J")
    assert "  1: a\\x1b[2J was created or removed\n" in run_affected(project).output
