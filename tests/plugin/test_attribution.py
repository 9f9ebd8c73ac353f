"""Attribution of accesses and durations to tests."""

import textwrap

import pytest


@pytest.mark.parametrize("arguments", [(), ("-p", "xdist", "-n", "2")], ids=["one process", "xdist"])
def test_fixture_accesses_are_attributed_to_every_dependent_test(project, run_observed, arguments):
    project.write_file(
        "conftest.py",
        """
        import os, time, pytest

        @pytest.fixture(scope="session")
        def config():
            return open("config.toml").close()

        @pytest.fixture(scope="session")
        def with_teardown():
            yield
            os.system("true")

        @pytest.fixture(scope="session")
        def dynamic(request):
            request.getfixturevalue("config")

        @pytest.fixture(scope="session", params=["idle", "sleeping"])
        def parametrized(request):
            if request.param == "sleeping":
                time.sleep(0.001)

        @pytest.fixture(scope="session")
        def factory(request):
            return lambda: request.addfinalizer(lambda: os.stat("config.toml"))
    """,
    )
    project.write_file(
        "test_a.py",
        """
        import os, pytest

        def test_first(config, dynamic): pass
        def test_second(config): pass
        def test_through_a_dynamic_request(dynamic): pass
        def test_own_dynamic_request(request): request.getfixturevalue("config")
        def test_teardown(with_teardown): pass
        def test_instance(parametrized): pass
        def test_late_finalizer(factory): factory()
        def test_own_finalizer(request): request.addfinalizer(lambda: os.stat("config.toml"))

        class TestOverrides:
            @pytest.fixture
            def config(self, config): pass
            def test_extended(self, config): pass

        class TestReplaces:
            @pytest.fixture
            def config(self): pass
            def test_replaced(self, config): pass

        def test_last(): pass
    """,
    )
    result = run_observed(*arguments)
    assert result.resources == {
        "test_first": "filesystem",
        "test_second": "filesystem",
        "test_through_a_dynamic_request": "filesystem",
        "test_own_dynamic_request": "filesystem",
        "test_teardown": "subprocess",
        "test_instance[idle]": "",
        "test_instance[sleeping]": "sleep",
        "test_late_finalizer": "filesystem",
        "test_own_finalizer": "filesystem",
        "test_extended": "filesystem",
        "test_replaced": "",
        "test_last": "",
    }
    assert result.tests["test_second"]["observations"] == [
        {
            "resource_type": "filesystem",
            "details": "read config.toml",
            "location": "conftest.py:5",
            "fixture": "config",
            "action": "read",
            "target": "config.toml",
        }
    ]
    assert "reads config.toml at conftest.py:5; makes 5 tests medium" in result.stdout


def test_unittest_and_xunit_setup_count_as_fixtures(project, run_observed):
    project.write_file(
        "package/__init__.py",
        """
        import os
        def setup_module(): os.stat("config.toml")
        def teardown_module(): os.system("true")
    """,
    )
    project.write_file("package/test_inside.py", "def test_package_1(): pass\ndef test_package_2(): pass")
    project.write_file(
        "test_a.py",
        """
        import os, time, unittest

        class TestCase(unittest.TestCase):
            @classmethod
            def setUpClass(cls):
                os.stat("config.toml")
                cls.addClassCleanup(time.sleep, 0.001)
            def test_case_1(self): pass
            def test_case_2(self): self.addCleanup(os.system, "true")

        class TestPlain:
            def teardown_method(self): os.stat("config.toml")
            def test_plain(self): pass

        def test_outside(): pass
    """,
    )
    project.write_file(
        "test_b.py",
        """
        import os
        def teardown_module(): os.stat("config.toml")
        def test_module_1(): pass
        def test_module_2(): pass
    """,
    )
    result = run_observed()
    assert result.resources == {
        "test_package_1": "filesystem subprocess",
        "test_package_2": "filesystem subprocess",
        "test_case_1": "filesystem sleep",
        "test_case_2": "filesystem sleep subprocess",
        "test_plain": "filesystem",
        "test_outside": "",
        "test_module_1": "filesystem",
        "test_module_2": "filesystem",
    }
    assert {observation["fixture"] for observation in result.tests["test_case_1"]["observations"]} == {"setUpClass"}


def test_thread_inherits_trace_context_of_its_creator(project, run_observed):
    project.write_file(
        "test_a.py",
        """
        import os, threading, pytest

        def start_reader(event):
            thread = threading.Thread(target=lambda: event.wait() and os.stat("config.toml"))
            thread.start()
            return thread

        START_EVENT = threading.Event()
        THREADS = [start_reader(START_EVENT)]

        @pytest.fixture(scope="module")
        def background():
            THREADS.append(start_reader(START_EVENT))

        def test_thread_creator(): THREADS.append(start_reader(START_EVENT))
        def test_fixture_user(background): pass

        def test_unrelated():
            START_EVENT.set()
            for thread in THREADS:
                thread.join()
    """,
    )
    assert run_observed().resources == {
        "test_thread_creator": "filesystem",
        "test_fixture_user": "filesystem",
        "test_unrelated": "",
    }


def test_wait_or_timer_that_ends_in_later_test_is_not_a_sleep(project, run_observed):
    project.write_file(
        "test_a.py",
        """
        import asyncio, threading, pytest

        LOOP, IDLE_THREADS = asyncio.new_event_loop(), []
        FIRED = LOOP.create_future()

        def start_idle_worker():
            IDLE_THREADS.append(threading.Thread(target=threading.Event().wait, args=[1.5]))
            IDLE_THREADS[-1].start()

        @pytest.fixture(scope="module")
        def pool(): start_idle_worker()

        def test_thread_creator(): start_idle_worker()
        def test_fixture_user(pool): pass
        def test_timer(): LOOP.call_later(0.01, FIRED.set_result, None)

        def test_unrelated():
            LOOP.run_until_complete(FIRED)
            for thread in IDLE_THREADS:
                thread.join()

        def test_waiter():
            timer = threading.Timer(0.01, int)
            timer.start()
            timer.join()
    """,
    )
    assert {name for name, resources in run_observed().resources.items() if resources} == {"test_waiter"}


def test_duration_includes_call_and_function_scoped_fixtures(project, run_observed):
    project.write_file(
        "test_a.py",
        """
        import time, pytest

        @pytest.fixture(scope="module")
        def shared(): time.sleep(0.6)

        @pytest.fixture
        def function_scoped():
            time.sleep(0.05)
            yield
            time.sleep(0.05)

        def test_timed(request, function_scoped):
            request.getfixturevalue("shared")
            time.sleep(0.05)
    """,
    )
    test = run_observed().tests["test_timed"]
    assert 0.15 <= test["duration"] < 0.6 <= test["shared_duration"]


def test_accesses_in_hooks_and_collection_are_ignored(project, run_observed):
    project.write_file(
        "conftest.py",
        """
        import os
        def pytest_runtest_setup(): os.stat("config.toml")
        def pytest_runtest_logreport(): os.stat("config.toml")
    """,
    )
    project.write_file(
        "test_a.py",
        """
        open("config.toml").close()
        def test_passes(): pass
        def test_fails(): assert [1] == [2]
    """,
    )
    assert run_observed("--junitxml=junit.xml", "--log-file=log.txt").resources == {"test_passes": "", "test_fails": ""}


def test_doctests_are_observed(project, run_observed):
    project.write_file(
        "app.py",
        '''
        def pure():
            """>>> pure()"""

        def impure():
            """>>> impure()"""
            open("config.toml").close()
    ''',
    )
    result = run_observed("--doctest-modules")
    assert result.resources == {"app.impure": "filesystem", "app.pure": ""}
    assert result.tests["app.impure"]["observations"][0]["location"] == "app.py:6"


def test_lazy_imports_stay_unresolved_until_used_and_are_then_intercepted(project, run_observed):
    project.write_file("reads_on_import.py", "open('config.toml').close()\nVALUE = 1")
    project.write_file(
        "app.py",
        """
        lazy import reads_on_import
        lazy from sqlite3 import connect
        lazy from time import sleep
    """,
    )
    project.write_file(
        "test_a.py",
        """
        import sys, app

        def test_unresolved(): assert "reads_on_import" not in sys.modules
        def test_import(): assert app.reads_on_import.VALUE
        def test_sleep(): app.sleep(0.001)
        def test_database(): app.connect("a.db").close()
    """,
    )
    project.write_file("preload.py", "import app")
    result = run_observed("-p", "preload", PYTHONPATH=str(project.root))
    assert result.exit_code == 0, result.stdout
    assert list(result.resources.values()) == ["", "", "sleep", "database"]


def test_own_setup_and_reporting_of_a_plugin_are_ignored(project, run_observed):
    project.write_file(
        "site-packages/installed_plugin.py",
        """
        import os, pytest

        @pytest.fixture(autouse=True)
        def clear_output(): os.path.exists("output")

        @pytest.fixture
        def requested(): os.system("true")
    """,
    )
    project.write_file("conftest.py", "import os\ndef pytest_runtest_logreport(): os.stat('config.toml')")
    project.write_file(
        "test_a.py",
        """
        def test_requesting(requested): pass
        def test_subtests(subtests):
            with subtests.test(): pass
    """,
    )
    result = run_observed("-p", "installed_plugin", PYTHONPATH=str(project.root / "site-packages"))
    assert result.resources == {"test_requesting": "subprocess", "test_subtests": ""}


@pytest.mark.parametrize(
    "runner",
    [
        """
        def pytest_collection_finish(session):
            for item in session.items:
                asyncio.run(item.function())
                item.runtest = int
        """,
        """
        def pytest_runtestloop(session):
            for item in session.items:
                item.ihook.pytest_runtest_setup(item=item)
                session._setupstate.teardown_exact(None)
            for item in session.items:
                asyncio.run(item.function())
                item.obj = int
        """,
    ],
    ids=["call runs elsewhere", "setups overlap"],
)
def test_concurrent_runner_makes_results_incomplete(project, run_observed, runner):
    project.write_file("conftest.py", "import asyncio\n" + textwrap.dedent(runner))
    project.write_file("test_a.py", "import os\nasync def test_a(): os.listdir()\nasync def test_b(): pass")
    result = run_observed()
    assert [test["suggested_size"] for test in result.tests.values()] == [None, None]
    assert not result.document["complete"] and "run concurrently" in result.document["incomplete_reasons"][0]


def test_loading_a_template_is_not_part_of_the_duration(project, run_observed):
    pytest.importorskip("jinja2")
    project.write_file(
        "test_a.py",
        """
        import time, jinja2

        def load_slowly(name):
            deadline = time.perf_counter() + 0.5
            while time.perf_counter() < deadline: pass
            return name

        def test_it(): jinja2.Environment(loader=jinja2.FunctionLoader(load_slowly)).get_template("a")
    """,
    )
    test = run_observed().tests["test_it"]
    assert test["duration"] < 0.5 <= test["import_duration"]


@pytest.mark.parametrize("arguments", [(), ("--import-mode=importlib", "-o", "pythonpath=.")])
def test_cache_filled_by_import_counts_only_for_tests_without_that_import(project, run_observed, arguments):
    project.write_file("app/__init__.py")
    project.write_file(
        "app/config.py",
        """
        import functools, pathlib
        def read_config(): return [pathlib.Path("config.toml").read_text()]
        get_settings, get_defaults, get_theme = (functools.cache(lambda: read_config()) for _ in range(3))
        DEFAULTS, _locale = get_defaults(), None
        def get_locale():
            global _locale
            if _locale is None:
                _locale = read_config()
            return _locale
    """,
    )
    for name in "cli", "web":
        project.write_file(f"app/{name}.py", "from .config import *\nSETTINGS = get_settings(), get_locale()")
    project.write_file("app/views.py", "from .config import get_theme\nTHEME = get_theme()")
    project.write_file("app/main.py", "from .web import SETTINGS")
    imports = {
        "a_cli": "import app.cli",
        "b_main": "from app import main",
        "c_core": "TYPE_CHECKING = False\nif TYPE_CHECKING: from app import cli\nlazy from app import web",
    }
    for name, statement in imports.items():
        project.write_file(
            f"test_{name}.py",
            f"from app import config\n{statement}\n"
            f"def test_{name}_settings(): config.get_settings()\n"
            f"def test_{name}_locale(): config.get_locale()\n"
            f"def test_{name}_defaults(): config.get_defaults()\n"
            f"def test_{name}_local_import(): import app.views; config.get_theme()\n"
            f"def test_{name}_theme(): config.get_theme()\n",
        )
    resources = run_observed(*arguments).resources
    assert [name for name, types in resources.items() if types] == [
        "test_a_cli_theme",
        "test_b_main_theme",
        "test_c_core_settings",
        "test_c_core_locale",
        "test_c_core_theme",
    ]
    assert run_observed(*arguments, "test_c_core.py").resources.items() <= resources.items()


def test_long_lived_task_works_for_the_sender_of_an_item_or_for_its_creator(project, run_observed):
    project.write_file(
        "test_a.py",
        """
        import asyncio, os, threading
        import pytest

        async def run_jobs(jobs):
            while True:
                job, report_end = await jobs.get()
                await job()
                report_end()

        async def check_file(): os.stat("config.toml")
        async def sleep_briefly(): await asyncio.sleep(0.005)
        async def do_nothing(): pass

        THREAD_LOOP, THREAD_JOBS = asyncio.new_event_loop(), asyncio.Queue()
        threading.Thread(target=THREAD_LOOP.run_until_complete, args=[run_jobs(THREAD_JOBS)], daemon=True).start()
        LOOP, JOBS, TASKS = asyncio.new_event_loop(), asyncio.Queue(), []

        @pytest.mark.parametrize("job", [check_file, sleep_briefly, do_nothing])
        def test_other_thread(job):
            finished = threading.Event()
            asyncio.run_coroutine_threadsafe(THREAD_JOBS.put((job, finished.set)), THREAD_LOOP)
            finished.wait()

        @pytest.fixture(scope="session")
        def worker():
            TASKS.append(LOOP.create_task(run_jobs(JOBS)))

        @pytest.mark.parametrize("job", [check_file, sleep_briefly, do_nothing])
        def test_same_thread(worker, job):
            finished = asyncio.Event()
            JOBS.put_nowait((job, finished.set))
            LOOP.run_until_complete(finished.wait())

        async def poll_file():
            while True:
                await asyncio.sleep(0.001)
                os.stat("config.toml")
                POLLED.set()

        POLLED = asyncio.Event()

        def test_creator(): TASKS.append(LOOP.create_task(poll_file()))
        def test_unrelated(): LOOP.run_until_complete(POLLED.wait())
    """,
    )
    assert run_observed().resources == {
        **{
            f"test_{thread}_thread[{job}]": resource
            for thread in ("other", "same")
            for job, resource in {"check_file": "filesystem", "sleep_briefly": "sleep", "do_nothing": ""}.items()
        },
        "test_creator": "filesystem sleep",
        "test_unrelated": "",
    }


@pytest.mark.parametrize("constructor", ["Condition()", "Event()", "Semaphore(0)"])
def test_work_in_a_deque_counts_for_the_test_that_wakes_the_thread(project, run_observed, constructor):
    project.write_file(
        "test_a.py",
        f"""
        import collections, os, threading

        JOBS, SIGNAL = collections.deque(), threading.{constructor}
        IS_IDLE = threading.Event()

        def wait_for_job():
            if isinstance(SIGNAL, threading.Condition):
                with SIGNAL: SIGNAL.wait_for(lambda: JOBS, 0.01)
                return bool(JOBS)
            if isinstance(SIGNAL, threading.Semaphore): return SIGNAL.acquire(timeout=0.01)
            return SIGNAL.wait(0.01) and not SIGNAL.clear()

        def run_jobs():
            while True:
                if wait_for_job(): JOBS.popleft()()
                IS_IDLE.set()

        def submit_job(function):
            is_done = threading.Event()
            job = lambda: (function(), is_done.set())
            if isinstance(SIGNAL, threading.Condition):
                with SIGNAL: JOBS.append(job); SIGNAL.notify()
            else:
                wake_thread = getattr(SIGNAL, "set", None) or SIGNAL.release
                JOBS.append(job); wake_thread()
            is_done.wait()

        def wait_until_idle():
            for _ in range(3): IS_IDLE.clear(); IS_IDLE.wait()

        threading.Thread(target=run_jobs, daemon=True).start()
        wait_until_idle()

        def test_file(): submit_job(os.listdir)
        def test_pure(): submit_job(int); wait_until_idle()
        def test_file_again(): submit_job(os.listdir)
        def test_idle(): wait_until_idle()
    """,
    )
    expected = {"test_file": "filesystem", "test_pure": "", "test_file_again": "filesystem", "test_idle": ""}
    assert run_observed().resources == expected


def test_worker_that_the_first_test_starts_works_for_later_tests(project, run_observed):
    project.write_file(
        "test_a.py",
        """
        import collections, functools, os, threading

        JOBS, CONDITION = collections.deque(), threading.Condition()

        def run_jobs():
            with CONDITION:
                while CONDITION.wait_for(lambda: JOBS):
                    JOBS.popleft()()
                    CONDITION.notify()

        start_worker = functools.cache(lambda: threading.Thread(target=run_jobs, daemon=True).start())

        def submit_job(job):
            start_worker()
            with CONDITION:
                JOBS.append(job)
                CONDITION.notify()
                CONDITION.wait_for(lambda: not JOBS)

        def test_first(): submit_job(int)
        def test_later(): submit_job(os.listdir)
    """,
    )
    assert run_observed().resources == {"test_first": "", "test_later": "filesystem"}
