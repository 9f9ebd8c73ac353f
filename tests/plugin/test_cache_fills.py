"""The time to fill a cache counts towards the size of every test that uses it, and towards the run's time once."""

import json
import signal

import pytest

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGVTALRM"), reason="the platform has no CPU timer")

FILL_SECONDS = 0.3
APPLICATION = f"""
    import collections, functools, hashlib, time

    def compute(seconds={FILL_SECONDS}):
        deadline = time.thread_time() + seconds
        while time.thread_time() < deadline: sum(range(2000))
        return [seconds]

    _model = _digest = _settings = None
    TABLE, DEFAULTS = dict(), collections.defaultdict(compute)
    get_cached = functools.cache(lambda: compute())

    def get_model():
        global _model
        if _model is None:
            _model = compute()
        return _model

    def get_entry(seconds):
        if seconds not in TABLE:
            TABLE[seconds] = compute(seconds)
        return TABLE[seconds]

    @functools.cache
    def get_outer(): return [get_model()]

    def get_digest():
        global _digest
        _digest = _digest or hashlib.pbkdf2_hmac("sha256", b"a", b"b", 3_000_000)
        return _digest

    def run_job(is_slow):
        global _settings
        if _settings is None:
            _settings = dict()
        if is_slow:
            compute()

    class Solver:
        @functools.cached_property
        def solution(self): return compute()

    SOLVER = Solver()
"""


@pytest.fixture(autouse=True)
def _write_application(project):
    project.write_file("app.py", APPLICATION)


def write_tests(project, expressions, header=""):
    """Write a test for each name and expression in `expressions`."""
    tests = (f"def test_{name}(): {expression}" for name, expression in expressions.items())
    project.write_file("test_a.py", "\n".join(["import app, pytest", header, *tests]))


def get_cache_durations(result):
    return {name.removeprefix("test_"): test["cache_duration"] for name, test in result.tests.items()}


def test_later_user_inherits_fill_time_of_each_kind_of_cache(project, run_observed):
    kinds = {
        "global": "app.get_model()",
        "item": f"app.get_entry({FILL_SECONDS})",
        "functools": "app.get_cached()",
        "property": "app.SOLVER.solution",
        "defaultdict": "app.DEFAULTS['key']",
        "native": "app.get_digest()",
    }
    write_tests(project, {f"{kind}_{use}": call for kind, call in kinds.items() for use in ("first", "later")})
    tests = run_observed().tests
    for kind in kinds:
        first, later = tests[f"test_{kind}_first"], tests[f"test_{kind}_later"]
        assert first["cache_duration"] == 0, kind
        assert first["cpu_duration"] / 2 < later["cache_duration"] <= first["duration"], kind
        assert later["duration"] < first["duration"] / 2, kind


def test_time_that_no_cache_saves_is_not_inherited(project, run_observed):
    expressions = {
        "slow_key": f"app.get_entry({FILL_SECONDS})",
        "fast_key": "app.get_entry(0); app.get_entry(0)",
        "slow_job": "app.run_job(True)",
        "fast_job": "app.run_job(False)",
        "instance": "app.Solver().solution",
        "another_instance": "app.Solver().solution",
    }
    write_tests(project, expressions)
    assert get_cache_durations(run_observed()) == dict.fromkeys(expressions, 0)


def test_nested_fill_counts_once(project, run_observed):
    expressions = {"first": "app.get_outer()", "inner": "app.get_model()", "outer": "app.get_outer()"}
    write_tests(project, expressions | {"both": "app.get_outer(); app.get_model()"})
    durations = get_cache_durations(run_observed())
    assert durations["both"] == durations["outer"] == durations["inner"] > 0


def test_fill_that_a_shared_fixture_would_make_is_not_inherited(project, run_observed):
    project.write_file(
        "test_a.py",
        """
        import app, pytest

        @pytest.fixture(scope="session")
        def model(): return app.get_model(), app.get_cached()

        def test_first(): app.get_model()
        def test_with_fixture(model): app.get_model(); app.get_cached()
        def test_without_fixture(): app.get_cached()
    """,
    )
    durations = get_cache_durations(run_observed())
    assert (durations["with_fixture"], durations["without_fixture"] > 0) == (0, True)


def test_users_of_a_slow_cache_get_the_same_size_and_marker(project):
    write_tests(project, {"first": "app.get_entry(1.3)", "later": "app.get_entry(1.3)"})
    result = project.run_suitelens("size", "--output-file=results.json", "--output-format=json")
    assert result.exit_code == 0, result.stderr
    tests = json.loads(project.read_file("results.json"))["tests"]
    assert [test["suggested_size"] for test in tests] == ["medium", "medium"]
    assert tests[1]["duration"] < 1 and tests[1]["reason"].endswith("s to fill the caches that it uses")
    project.run_suitelens("mark", "--write", "results.json")
    assert "pytestmark = pytest.mark.medium" in project.read_file("test_a.py")


def test_strict_mode_warns_for_a_shared_fill_and_fails_for_a_private_one(project, run_observed):
    expressions = {"first": "app.get_model()", "later": "app.get_model()", "private": "app.Solver().solution"}
    write_tests(project, expressions, "pytestmark = pytest.mark.small(timeout=0.1)")
    project.write_file("pyproject.toml", "[tool.suitelens]\ntime_limit_factor = 2.9")
    result = run_observed("--suitelens-enforce=strict")
    assert result.outcomes == {"test_first": "passed", "test_later": "passed", "test_private": "failed"}
    assert "2 warnings" in result.stdout and "to fill the caches that it uses" in result.stdout


def test_timer_does_not_disturb_tracers_event_loops_or_other_users_of_its_signal(project, run_observed):
    project.write_file(
        "test_a.py",
        """
        import app, signal, socket, sys, pytest

        def test_tracer():
            names = set()
            sys.settrace(lambda frame, *_: names.add(frame.f_code.co_name))
            app.compute()
            sys.settrace(None)
            assert names == {"compute"}

        def test_wakeup_fd():
            reader, writer = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
            with reader, writer:
                signal.set_wakeup_fd(writer.fileno())
                app.compute()
                signal.set_wakeup_fd(-1)
                pytest.raises(BlockingIOError, reader.recv, 1)

        def test_default_action():
            signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
            app.compute()

        def test_after_default_action(): app.compute()
    """,
    )
    assert set(run_observed().outcomes.values()) == {"passed"}


def test_timer_does_not_end_a_program_that_replaces_the_process(project):
    write_tests(
        project,
        {"exec": "os.execv(sys.executable, [sys.executable, '-c', 'import app; app.compute()'])"},
        "import os, sys",
    )
    assert project.run_pytest("--suitelens-observe").exit_code == 0
