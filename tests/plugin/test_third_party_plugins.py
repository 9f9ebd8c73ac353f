"""Observation and enforcement preserve the outcomes of suites that use other plugins, and report no false positives."""

import importlib.util

import pytest

SUITES = {
    "pytest_cov": (["--cov=.", "--cov-context=test"], "def test_small(): pass"),
    "asyncio": (
        [],
        """
        import asyncio, pytest_asyncio

        @pytest_asyncio.fixture(scope="module", loop_scope="module")
        async def config():
            yield
            await asyncio.to_thread(os.stat, "config.toml")

        @pytest.mark.asyncio(loop_scope="module")
        async def test_medium(config): pass
        @pytest.mark.asyncio(loop_scope="module")
        async def test_small(): await asyncio.wait_for(asyncio.sleep(0), 30)
        """,
    ),
    "anyio": (
        [],
        """
        import anyio

        @pytest.fixture(scope="module", params=["asyncio", "trio"])
        def anyio_backend(request): return request.param

        @pytest.fixture(scope="module")
        async def runner(anyio_backend):
            yield await anyio.to_thread.run_sync(int)

        async def test_medium(runner): await anyio.Path("config.toml").stat()
        async def test_small(runner): await anyio.to_thread.run_sync(int)
        """,
    ),
    "django": (
        ["--ds=django_settings"],
        """
        from django.contrib.auth.models import User
        from django.test import TestCase

        urlpatterns = []

        def test_small(db, client):
            User.objects.create(username="a")
            assert client.get("/absent").status_code == 404

        class TestUsers(TestCase):
            def test_small_case(self): assert not User.objects.exists()

        def test_medium(live_server): pass
        """,
    ),
    "pytest_mock": (
        [],
        """
        def test_small(mocker):
            mocker.patch("time.sleep", autospec=True)
            mocker.patch("os.stat", autospec=True)
            mocker.patch("socket.socket", autospec=True)
            time.sleep(30), os.stat("config.toml")

        def test_medium(mocker):
            spy = mocker.spy(os, "stat")
            os.stat("config.toml")
            spy.assert_called_once_with("config.toml")
        """,
    ),
    "timeout": (
        ["--timeout=60"],
        """
        @pytest.mark.timeout(60, method="thread", func_only=True)
        def test_small(): pass

        @pytest.mark.xfail(raises=pytest.fail.Exception, strict=True)
        @pytest.mark.timeout(0.2, func_only=True)
        def test_timed_out(): time.sleep(30)
        """,
    ),
    "rerunfailures": (
        ["--reruns=2", "--reruns-delay=0.01"],
        """
        ATTEMPTS = []

        @pytest.fixture(scope="module")
        def config(): os.stat("config.toml")

        def test_medium(config):
            ATTEMPTS.append(1)
            assert len(ATTEMPTS) == 2

        def test_small():
            ATTEMPTS.append(1)
            assert len(ATTEMPTS) == 4
        """,
    ),
    "fakefs": (
        [],
        """
        import freezegun, pathlib, time_machine
        from os import stat

        def test_small(fs):
            fs.create_file("/srv/a", contents="x")
            assert stat("/srv/a").st_size == os.stat("/srv/a").st_size == len(pathlib.Path("/srv/a").read_text())

        def test_medium(fs): time.sleep(0.001)

        @pytest.fixture
        def frozen():
            with freezegun.freeze_time("2020-01-01") as clock:
                yield clock

        def test_small_frozen(frozen): frozen.tick(3600)

        @time_machine.travel(0)
        def test_small_travelling(): pass
        """,
    ),
    "hypothesispytest": (
        [],
        """
        from hypothesis import given, settings, strategies

        @settings(max_examples=3, deadline=None)
        @given(strategies.data())
        def test_small(data): data.draw(strategies.integers())
        """,
    ),
    "test_categories": (
        [],
        """
        @pytest.mark.small
        def test_small(): pass
        @pytest.mark.medium(timeout=60)
        def test_medium(): os.stat("config.toml")
        """,
    ),
}
DJANGO_SETTINGS = """
    SECRET_KEY = "test"
    ROOT_URLCONF = "test_a"
    STATIC_URL = "/static/"
    INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes"]
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
"""


REQUIRED_MODULES = {
    "asyncio": "pytest_asyncio",
    "anyio": "anyio trio",
    "django": "django pytest_django",
    "timeout": "pytest_timeout",
    "rerunfailures": "pytest_rerunfailures",
    "fakefs": "pyfakefs freezegun time_machine",
    "hypothesispytest": "hypothesis",
    "test_categories": "pytest_test_categories",
}
"""The modules that a suite requires, where they differ from the plugin's name."""


def skip_unless_installed(modules):
    for module in modules.split():
        if not importlib.util.find_spec(module):
            pytest.skip(f"{module} is missing: install requirements/libraries.txt")


@pytest.mark.parametrize("plugin", SUITES)
def test_plugin_suite_passes_with_expected_resources(project, run_observed, write_settings, plugin):
    skip_unless_installed(REQUIRED_MODULES.get(plugin, plugin))
    options, source = SUITES[plugin]
    write_settings("time_limit_factor = 100")
    project.write_file("django_settings.py", DJANGO_SETTINGS)
    project.write_file("test_a.py", source)
    project.write_file("test_a.py", "import os, time, pytest\n" + project.read_file("test_a.py"))
    project.write_file(
        "conftest.py",
        """
        def pytest_itemcollected(item):
            if item.name.startswith("test_small"):
                item.add_marker("small")
    """,
    )
    result = run_observed("-p", plugin, *options, "--suitelens-enforce=strict", PYTHONPATH=str(project.root))
    assert result.exit_code == 0, result.stdout
    for name, resources in result.resources.items():
        assert len(resources.split()) == (0 if name.startswith("test_small") else 1), result.tests[name]
        assert result.tests[name]["duration"] < 100


def test_resources_are_detected_under_gevent_monkey_patching(project, run_observed):
    skip_unless_installed("gevent")
    project.write_file("conftest.py", "from gevent import monkey\nmonkey.patch_all()")
    project.write_file(
        "test_a.py",
        """
        import concurrent.futures, os, socket, subprocess, threading, time

        def test_sleep(): time.sleep(0.001)
        def test_subprocess(): subprocess.run(["true"])
        def test_network(): socket.create_server(("127.0.0.1", 0)).close()

        def test_filesystem():
            with concurrent.futures.ThreadPoolExecutor() as pool:
                pool.submit(os.stat, "config.toml").result()

        def test_():
            (thread := threading.Thread(target=int)).start()
            thread.join(30)
    """,
    )
    result = run_observed("-W", "error")
    assert result.exit_code == 0, result.stdout
    assert all(name == f"test_{resources}" for name, resources in result.resources.items()), result.tests
