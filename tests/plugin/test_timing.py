"""Time in fixtures, imports and tests. The assertions on wall time are lower bounds, or comparisons with pytest's."""

import json

import pytest

from suitelens.report.costs import rank_causes, split_run_time
from suitelens.results.reader import read_results


@pytest.fixture
def measure_suite(project):
    def measure_suite(*arguments):
        result = project.run_pytest("--suitelens-output=results.json", *arguments)
        assert result.exit_code == 0, result.stdout + result.stderr
        return read_results(str(project.root / "results.json"))

    project.write_file("pytest.ini", "[pytest]\npythonpath = .")
    return measure_suite


@pytest.mark.parametrize("arguments", [[], ["-p", "xdist.plugin", "-n1"]], ids=["one process", "xdist"])
def test_parts_add_up_and_agree_with_pytest_durations(project, measure_suite, arguments):
    project.write_file("conftest.py", """
        import json, time, pytest
        @pytest.fixture(scope="session")
        def server():
            time.sleep(0.3)
            yield
            time.sleep(0.2)
        @pytest.fixture
        def client(server): time.sleep(0.05)
        durations = {"setup": 0, "call": 0, "teardown": 0}
        def pytest_runtest_logreport(report): durations[report.when] += report.duration
        def pytest_unconfigure():
            with open("durations.json", "w") as file: json.dump(durations, file)
    """)  # fmt: skip
    project.write_file("test_a.py", """
        import time, unittest
        def test_computes(client):
            deadline = time.process_time() + 0.1
            while time.process_time() < deadline: pass
        def test_waits(client): time.sleep(0.2)
        class TestCase(unittest.TestCase):
            @classmethod
            def setUpClass(cls): pass
            def test_it(self): pass
    """)  # fmt: skip
    results = measure_suite(*arguments)
    fixtures = {fixture.name: fixture for fixture in results.fixtures}
    assert [
        (entry.scope, entry.location, entry.setups, entry.tests)
        for entry in map(fixtures.get, ("server", "client", "setUpClass"))
    ] == [
        ("session", "conftest.py:2", 1, 2),
        ("function", "conftest.py:7", 2, 2),
        ("class", "test_a.py:7", 1, 1),
    ]
    assert fixtures["server"].duration >= 0.5 and fixtures["client"].duration >= 0.1
    computing_test, waiting_test, _ = results.tests
    assert waiting_test.cpu_duration < 0.1 <= computing_test.cpu_duration
    assert computing_test.fixture_share + waiting_test.fixture_share == pytest.approx(
        fixtures["server"].duration, abs=0.01
    )

    parts, (timing,) = dict(split_run_time(results)), results.runs
    assert sum(parts.values()) == pytest.approx(timing.duration)
    assert parts["start-up and collection"] == results.collection_duration > 0
    durations = json.loads(project.read_file("durations.json"))
    assert parts["tests computing"] + parts["tests waiting"] == pytest.approx(durations["call"], abs=0.1)
    fixture_seconds = sum(fixture.duration for fixture in results.fixtures)
    assert fixture_seconds == pytest.approx(durations["setup"] + durations["teardown"], abs=0.15)


def test_slow_imports_have_trigger_line_and_lazy_import_hint(project, measure_suite):
    for name in ("deferrable", "required", "late"):
        project.write_file(f"{name}.py", "import time\ntime.sleep(0.3)\nVALUE = 1")
    project.write_file("shop.py", """
        from required import VALUE
        import deferrable
        lazy import late
        DOUBLE = VALUE * 2
        def export(): return deferrable.VALUE + VALUE
        def load(): return late.VALUE
    """)  # fmt: skip
    project.write_file("test_a.py", """
        import pytest, shop
        def test_export(): shop.export()
        def test_load(): shop.load()
        @pytest.mark.parametrize("index", range(4))
        def test_other(index): pass
    """)  # fmt: skip
    results = measure_suite()
    assert {
        (entry.module, entry.location, entry.test, entry.users) for entry in results.imports if entry.duration >= 0.3
    } >= {
        ("required", "shop.py:1", None, None),
        ("deferrable", "shop.py:2", None, 1),
        ("late", "shop.py:6", "test_a.py::test_load", None),
    }
    assert results.tests[1].duration < 0.3 <= results.tests[1].import_duration
    (cause,) = (cause for cause in rank_causes(results) if "lazy import" in cause.advice)
    assert (cause.location, cause.advice[:12]) == ("shop.py:2", "1 of 6 tests")


def test_installed_fixture_has_package_location(project, measure_suite):
    project.write_file("env/site-packages/helper.py", """
        import time, pytest
        @pytest.fixture
        def server(): time.sleep(0.01)
    """)  # fmt: skip
    project.write_file("test_a.py", "from helper import server\ndef test_it(server): pass")
    results = measure_suite("-o", "pythonpath=env/site-packages", "test_a.py")
    assert results.fixtures[0].location == "site-packages/helper.py:2"
    assert results.tests[0].observations[0].location.startswith("site-packages/helper.py:")
    assert all(cause.location for cause in rank_causes(results))


def test_standard_library_fixture_has_relative_location(project, measure_suite):
    project.write_file("test_a.py", "import unittest\nclass TestIt(unittest.TestCase):\n    def test_it(self): pass")
    locations = {fixture.name: fixture.location for fixture in measure_suite().fixtures}
    assert locations["setUpClass"].startswith("unittest/case.py:")
