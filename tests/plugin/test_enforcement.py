"""`--suitelens-enforce` and `--suitelens-sizes`."""

import pytest

STRICT, WARN = "--suitelens-enforce=strict", "--suitelens-enforce=warn"


def test_strict_mode_blocks_access_and_suggests_fixes(project):
    project.write_file(
        "test_a.py",
        """
        import pytest

        @pytest.mark.small
        def test_writes():
            open("created.txt", "w")
    """,
    )
    result = project.run_pytest(STRICT)
    assert result.exit_code == 1
    assert not (project.root / "created.txt").exists()
    for expected_text in (
        "may not use filesystem",
        "write created.txt at test_a.py:5",
        "@pytest.mark.medium",
        "exempt_paths",
    ):
        assert expected_text in result.stdout
    assert "observe/" not in result.stdout


@pytest.mark.parametrize("arguments", [(), ("-p", "xdist", "-n", "1")], ids=["one process", "xdist"])
def test_strict_mode_fails_test_that_catches_the_violation(project, run_observed, arguments):
    project.write_file(
        "test_a.py",
        """
        import asyncio, contextlib, os, threading, time, unittest, pytest

        pytestmark = pytest.mark.small

        def try_mkdir():
            with contextlib.suppress(BaseException):
                os.mkdir("created")

        @pytest.fixture
        def in_setup(): try_mkdir()

        @pytest.fixture
        def in_teardown():
            yield
            try_mkdir()

        def test_suppressed(): try_mkdir()
        def test_skipped(): try_mkdir(); pytest.skip("no disk")
        @pytest.mark.xfail
        def test_xfail(): time.sleep(30)
        def test_thread(): (thread := threading.Thread(target=try_mkdir)).start(); thread.join()
        def test_timer(): asyncio.run(asyncio.sleep(0.01))
        def test_setup(in_setup): pass
        def test_teardown(in_teardown): pass
        def test_no_access(tmp_path): (tmp_path / "a").touch()

        class TestCase(unittest.TestCase):
            def test_unittest(self): os.mkdir("created")
    """,
    )
    outcomes = run_observed(STRICT, *arguments).outcomes
    assert (outcomes.pop("test_no_access"), outcomes.pop("test_teardown")) == ("passed", "error")
    assert list(outcomes.values()) == ["failed"] * 7
    assert not (project.root / "created").exists()


def test_strict_mode_does_not_block_shared_fixture(project, run_observed):
    project.write_file(
        "test_a.py",
        """
        import pytest

        @pytest.fixture(scope="module")
        def config():
            with open("config.toml") as file:
                return [file.read()]

        @pytest.mark.small
        def test_first(config): config.clear()
        @pytest.mark.medium
        def test_medium(config): assert config == [""]
        def test_unmarked(config): assert config == [""]
        @pytest.mark.small
        def test_later(request): request.getfixturevalue("config")
    """,
    )
    result = run_observed(STRICT)
    assert list(result.outcomes.values()) == ["failed", "passed", "passed", "failed"]
    assert "read config.toml at test_a.py:5, through fixture `config`" in result.stdout


def test_shared_fixture_teardown_runs_and_is_reported(project, run_observed):
    project.write_file(
        "test_a.py",
        """
        import os, pytest

        @pytest.fixture(scope="module")
        def with_teardown():
            yield
            os.mkdir("created")

        @pytest.mark.small
        def test_it(with_teardown): pass
    """,
    )
    assert run_observed(STRICT).outcomes == {"test_it": "error"}
    assert (project.root / "created").exists()


def test_warn_mode_preserves_outcome_when_warnings_are_errors(project):
    project.write_file(
        "test_a.py",
        """
        import os, time, pytest

        @pytest.mark.small(timeout=0.001)
        def test_it():
            os.mkdir("created")
            time.sleep(0.01)
    """,
    )
    result = project.run_pytest(WARN, "-W", "error")
    assert result.exit_code == 0
    assert "create created at test_a.py:5" in result.stdout and "its limit is 0.001 s" in result.stdout
    assert "1 passed, 2 warnings" in result.stdout


def test_exceeded_time_limit_warns_below_factor_and_fails_above(project, run_observed, write_settings):
    write_settings("time_limit_factor = 100")
    project.write_file(
        "test_a.py",
        """
        import time, pytest

        @pytest.mark.medium(timeout=0.02)
        def test_over(): time.sleep(0.03)
        @pytest.mark.large(timeout=0.0001)
        def test_far_over(): time.sleep(0.03)
        @pytest.mark.small(timeout=60)
        def test_timeout_cannot_raise_limit():
            end = time.perf_counter() + 1.01
            while time.perf_counter() < end: pass
    """,
    )
    result = run_observed(STRICT)
    assert list(result.outcomes.values()) == ["passed", "failed", "passed"]
    assert "its limit is 0.02 s" in result.stdout and "its limit is 1 s" in result.stdout


def test_medium_loopback_only_blocks_remote_hosts(project, run_observed, write_settings):
    project.write_file(
        "test_a.py",
        """
        import socket, sys, pytest

        @pytest.mark.medium
        @pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "::1", "192.0.2.1", "example.invalid"])
        def test_host(host):
            sys.audit("socket.connect", None, (host, 80))  # Raises the audit event without connecting.
    """,
    )
    assert run_observed(STRICT).exit_code == 0
    write_settings("medium_loopback_only = true")
    assert list(run_observed(STRICT).outcomes.values()) == ["passed"] * 3 + ["failed"] * 2


def test_closest_marker_applies_and_conflict_on_one_level_is_an_error(project, run_observed):
    project.write_file(
        "test_a.py",
        """
        import pytest
        from pytest import mark

        pytestmark = mark.xlarge

        def test_module(): pass

        @mark.small
        @pytest.mark.parametrize("case", ["plain", pytest.param("marked", marks=mark.medium)])
        def test_param(case): pass

        @mark.large
        class Base: pass

        @mark.medium
        class TestDerived(Base):
            def test_class(self): pass
            @mark.small
            def test_method(self): pass

        @mark.small
        @mark.large
        def test_both(): pass

        @mark.small(timeout="1")
        def test_invalid_timeout(): pass
    """,
    )
    result = run_observed(STRICT)
    sizes = [test["current_size"] for test in result.tests.values()]
    assert sizes == ["xlarge", "small", "medium", "medium", "small", "large", "small"]
    assert list(result.outcomes.values()) == ["passed"] * 5 + ["error"] * 2
    assert "test_a.py::test_both is marked both small and large" in result.stdout
    assert run_observed().exit_code == 0


def test_recorded_sizes_select_and_enforce_without_edits(project):
    project.write_file(
        "conftest.py",
        """
        def pytest_collection_modifyitems(items):
            items[-1].add_marker("xlarge")
    """,
    )
    project.write_file(
        "test_a.py",
        """
        import os, pytest

        def test_pure(): pass
        def test_reads(): os.listdir()
        @pytest.mark.large
        def test_marked(): pass
        def test_marked_by_a_hook(): pass
    """,
    )
    project.run_pytest("--suitelens-output=out/sizes.json")
    sizes_option = "--suitelens-sizes=out/sizes.json"
    assert project.collect_pytest_node_ids(sizes_option, "-m", "small") == ["test_a.py::test_pure"]
    assert project.collect_pytest_node_ids(sizes_option, "-m", "medium") == ["test_a.py::test_reads"]
    assert project.run_pytest(sizes_option, STRICT).exit_code == 0
    project.write_file("test_a.py", "import os\ndef test_pure(): os.listdir()\ndef test_new(): pass")
    assert "1 failed, 1 passed" in project.run_pytest(sizes_option, STRICT).stdout


@pytest.mark.parametrize(
    "content",
    [None, "{", '{"version": 99}', '{"version": 1}', '{"version": 1, "tests": [{"nodeid": "a", "duration": "1"}]}'],
)
def test_invalid_sizes_file_is_usage_error_with_file_name(project, content):
    if content:
        project.write_file("old.json", content)
    result = project.run_pytest("--suitelens-sizes=old.json")
    assert result.exit_code == 4
    assert "old.json" in result.stderr and "Traceback" not in result.stderr


def test_warnings_do_not_count_towards_max_warnings(project):
    project.write_file("test_a.py", "import os, pytest\n@pytest.mark.small\ndef test_it(): os.listdir()")
    result = project.run_pytest(WARN, "--max-warnings=0")
    assert result.exit_code == 0 and "1 passed, 1 warning" in result.stdout
    project.write_file("test_b.py", "import warnings\ndef test_it(): warnings.warn('deprecated')")
    assert project.run_pytest(WARN, "--max-warnings=0").exit_code == pytest.ExitCode.MAX_WARNINGS_ERROR


def test_forbid_fails_any_test_below_large_that_uses_a_listed_type(project, run_observed, write_settings):
    write_settings('allowed_hosts = ["192.0.2.0/28", "*.example.invalid"]', 'exempt_fixtures = ["server"]')
    project.write_file(
        "test_a.py",
        """
        import contextlib, os, socket, sys, time, pytest

        def listen(): socket.create_server(("127.0.0.1", 0)).close()

        @pytest.fixture
        def server(): listen()

        def test_unmarked(): listen()
        def test_caught():
            with contextlib.suppress(BaseException): time.sleep(30)
        @pytest.mark.medium
        def test_medium(): listen()
        @pytest.mark.large
        def test_large(): listen()
        @pytest.mark.small
        def test_other_type(): os.listdir()
        def test_exempt(server): pass

        @pytest.mark.parametrize("host", ["192.0.2.1", "192.0.2.99", "api.example.invalid", "other.invalid"])
        def test_host(host):
            sys.audit("socket.connect", None, (host, 80))  # Raises the audit event without connecting.
    """,
    )
    result = run_observed("--suitelens-forbid=network,sleep")
    assert [name for name, outcome in result.outcomes.items() if outcome != "passed"] == [
        *("test_unmarked", "test_caught", "test_medium", "test_host[192.0.2.99]", "test_host[other.invalid]")
    ]
    assert "--suitelens-forbid does not allow network:" in result.stdout
    result = project.run_pytest("--suitelens-forbid=network", "--suitelens-allow-hosts=localhost", "-k", "unmarked")
    assert result.exit_code == 0


def test_search_of_path_is_forbidden_only_if_no_program_starts(project, run_observed):
    project.write_file(
        "test_a.py",
        """
        import shutil, subprocess
        def test_started(): subprocess.run([shutil.which("true")])
        def test_not_started(): shutil.which("true")
    """,
    )
    assert run_observed("--suitelens-forbid=filesystem").outcomes == {
        "test_started": "passed",
        "test_not_started": "failed",
    }


@pytest.mark.parametrize(
    ("argument", "expected_message"),
    [
        ("--suitelens-forbid=disk", "'disk' is not one of network"),
        ("--suitelens-allow-hosts=db:5432", "'db:5432' is not"),
    ],
)
def test_invalid_forbid_option_is_usage_error(project, argument, expected_message):
    result = project.run_pytest("--suitelens-forbid=network", argument)
    assert result.exit_code == 4 and expected_message in result.stderr


def test_small_test_fails_for_cached_access_and_for_work_in_a_queue(project, run_observed):
    project.write_file(
        "test_a.py",
        """
        import functools, os, queue, threading, pytest

        @functools.cache
        def load_config(): return os.stat("config.toml")

        def run_jobs():
            while True:
                JOBS.get()()
                JOBS.task_done()

        JOBS = queue.Queue()
        threading.Thread(target=run_jobs, daemon=True).start()

        def test_first(): load_config()
        @pytest.mark.small
        def test_cached(): load_config()
        @pytest.mark.small
        def test_queued(): JOBS.put(os.listdir); JOBS.join()
        @pytest.mark.small
        def test_worker_is_alive(): JOBS.put(int); JOBS.join()
    """,
    )
    result = run_observed(STRICT)
    assert list(result.outcomes.values()) == ["passed", "failed", "failed", "passed"]
    assert "check config.toml at test_a.py:4, cached by `load_config`" in result.stdout


def test_run_with_recorded_sizes_does_not_import_pydantic(project, run_observed):
    project.write_file("test_a.py", "import sys\ndef test_it(): assert 'pydantic' not in sys.modules")
    project.write_file("old.json", '{"version": 1, "tests": [{"nodeid": "test_a.py::test_it", "duration": 1}]}')
    result = run_observed("--suitelens-sizes=old.json", "--suitelens-shard=1/1", STRICT)
    assert result.outcomes == {"test_it": "passed"}


def test_time_to_fill_a_cache_warns_but_does_not_fail(project, run_observed):
    project.write_file(
        "test_a.py",
        """
        import functools, time
        import pytest

        pytestmark = pytest.mark.small(timeout=0.02)

        def build_model():
            deadline = time.perf_counter() + 0.5
            while time.perf_counter() < deadline: pass

        get_model = functools.cache(lambda: build_model())

        def test_cached(): get_model()
        def test_uncached(): build_model()
    """,
    )
    project.write_file("pyproject.toml", "[tool.suitelens]\ntime_limit_factor = 15")
    result = run_observed("--suitelens-enforce=strict")
    assert result.outcomes == {"test_cached": "passed", "test_uncached": "failed"}
    assert "1 warning" in result.stdout


def test_allowed_loopback_address_lets_a_server_listen_on_all_interfaces(project, run_observed):
    project.write_file(
        "test_a.py",
        """
        import socket, sys
        def test_wildcard(): sys.audit("socket.bind", None, ("", 0))
        def test_own_name(): sys.audit("socket.gethostbyname", socket.gethostname())
        def test_other_address(): sys.audit("socket.connect", None, ("127.0.0.2", 80))
    """,
    )
    result = run_observed("--suitelens-forbid=network", "--suitelens-allow-hosts=127.0.0.1")
    assert result.outcomes == {"test_wildcard": "passed", "test_own_name": "passed", "test_other_address": "failed"}
