"""The audit's account of time, and `explain`, on one run of a small project."""

import sys

import pytest
from support import Project


@pytest.fixture(scope="module")
def audited_project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    project.write_file("pytest.ini", "[pytest]\npythonpath = .")
    project.write_file("shop.py", """
        import hashlib, time
        def hash_password():
            deadline = time.perf_counter() + 0.5
            while time.perf_counter() < deadline: hashlib.pbkdf2_hmac("sha256", b"a", b"b", 1000)
        def read_settings(): open("pytest.ini").close()
    """)  # fmt: skip
    project.write_file("tests/test_a.py", """
        import time, pytest, shop
        @pytest.fixture
        def server(): time.sleep(0.06)
        @pytest.mark.parametrize("index", range(3))
        def test_login(index): shop.hash_password()
        @pytest.mark.parametrize("index", range(6))
        def test_settings(index, server): shop.read_settings()
        def test_broken(): assert 1 == 2
    """)  # fmt: skip
    return project, project.run_suitelens("audit").stdout


@pytest.fixture
def explain_target(audited_project):
    return lambda *arguments, **options: audited_project[0].run_suitelens("explain", *arguments, **options)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems may not let a process sample its child")
def test_first_cause_is_the_slowest_function_not_the_most_common_access(audited_project):
    _, summary = audited_project
    assert "3 tests  `hash_password` at shop.py:4: sampled" in next(
        line for line in summary.splitlines() if line.startswith("Causes")
    )
    assert "hint: password hashing is slow by design" in summary
    assert "6 tests  fixture `server` at tests/test_a.py:2: function scope, set up 6 times" in summary
    assert "if its tests can share one instance, widen its scope" in summary


@pytest.mark.parametrize(
    ("target", "expected_texts"),
    [
        (
            "tests/test_a.py::test_settings[0]",
            ["large: uses filesystem and sleep", "read pytest.ini at shop.py:5", "computing"],
        ),
        ("tests/test_a.py::test_login", ["3 tests in"]),
        ("tests/test_a.py::test_broken", ["failed: assert 1 == 2"]),
        ("server", ["6 tests in", "function scope, set up 6 times"]),
        ("./tests/", ["10 tests in"]),
        ("shop.py:5", ["6 tests in", "read pytest.ini"]),
    ],
)
def test_explain_describes_target(explain_target, target, expected_texts):
    result = explain_target(target)
    assert result.exit_code == 0
    assert [text for text in expected_texts if text not in result.stdout] == []


@pytest.mark.skipif(sys.platform != "linux", reason="other systems may not let a process sample its child")
def test_explain_lists_tests_in_which_line_was_sampled(explain_target):
    assert "passed  tests/test_a.py::test_login[2]" in explain_target("shop.py:4").stdout


def test_explain_resolves_path_from_current_directory(explain_target):
    result = explain_target(
        "test_a.py::test_broken", "--results=../suitelens-report/results.json", "--output-format=json", cwd="tests"
    )
    assert [test["nodeid"] for test in result.json["tests"]] == ["tests/test_a.py::test_broken"]


@pytest.mark.parametrize(
    ("target", "match"),
    [("sever", "server"), ("test_brokn", "tests/test_a.py::test_broken"), ("shop.py:90", "shop.py:5")],
)
def test_explain_names_near_match(explain_target, target, match):
    result = explain_target(target)
    assert (result.exit_code, f"near matches: {match}" in result.stderr) == (2, True)


def test_explain_without_results_says_how_to_get_them(project):
    result = project.run_suitelens("explain", "server")
    assert (result.exit_code, "run `suitelens audit` first" in result.stderr) == (2, True)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems may not let a process sample its child")
def test_reloading_modules_is_attributed_to_the_line_that_reloads(project, load_results):
    project.write_file("urls.py", "import time\ntime.sleep(0.1)")
    project.write_file("test_a.py", """
        import importlib, urls
        def reload_urls(): importlib.reload(urls)
        def test_it():
            for _ in range(5): reload_urls()
    """)  # fmt: skip
    assert project.run_suitelens("audit").exit_code == 0
    assert "urls.py" not in [hotspot["path"] for hotspot in load_results()["hotspots"]]
    assert "reload_urls" in [hotspot["function"] for hotspot in load_results()["hotspots"]]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems may not let a process sample its child")
def test_waiting_in_event_loop_is_attributed_to_the_awaiting_line(project, load_results):
    project.write_file("test_a.py", """
        import asyncio, unittest
        async def poll_forever(): await asyncio.sleep(60)
        async def fetch_result(): await asyncio.sleep(0.4)
        async def connect(): await asyncio.sleep(0.4)
        class TestQueue(unittest.IsolatedAsyncioTestCase):
            async def asyncSetUp(self): self.task = asyncio.create_task(poll_forever())
            async def test_result(self): await asyncio.wait([asyncio.create_task(fetch_result())])
        def test_connection(): asyncio.run(connect())
    """)  # fmt: skip
    assert project.run_suitelens("audit").exit_code == 0
    seconds = {hotspot["function"]: sum(hotspot["lines"].values()) for hotspot in load_results()["hotspots"]}
    assert min(seconds["fetch_result"], seconds["connect"]) > 0.2 > seconds.get("poll_forever", 0)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems may not let a process sample its child")
@pytest.mark.parametrize(("worker", "is_sampled"), [("popen", True), ("popen//via=proxy", False)])
def test_samples_are_reported_only_if_every_worker_is_local(project, load_results, worker, is_sampled):
    project.write_file("test_a.py", "def test_it(): ...")
    arguments = ["-p", "xdist.plugin", "--dist=load", "--px=id=proxy//popen", "--tx=popen", f"--tx={worker}"]
    assert project.run_suitelens("audit", *arguments).exit_code == 0
    assert ("hotspots" in load_results()) == is_sampled
