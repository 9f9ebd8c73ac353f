"""Time in merged and compared results."""

import subprocess

import pytest

from suitelens.report.comparison import compare_results
from suitelens.report.costs import rank_causes, split_run_time
from suitelens.results.document import (
    Hotspot,
    RecordedFixture,
    RecordedImport,
    Results,
    RunTiming,
    Shard,
    write_results,
)
from suitelens.results.identity import add_identity
from suitelens.results.merge import ResultsFile, merge_results
from suitelens.results.timing import add_fixture_shares

FILE_ACCESS = ("filesystem", "read", "config.toml", "shop.py:14")
PROCESS_ACCESS = ("subprocess", "run", "server", "conftest.py:3")


@pytest.fixture
def build_run(build_test):
    """A factory for results whose tests have `durations` and share a session fixture."""

    def build_run(*durations, fixture_seconds=1.0, setups=1, **fields):
        tests = [
            build_test(f"a.py::test_{index}", duration=seconds, fixtures={0: 0.0})
            for index, seconds in enumerate(durations)
        ]
        fixtures = [RecordedFixture("schema", "session", "conftest.py:1", setups, fixture_seconds, len(tests))]
        timing = RunTiming(sum(durations) + fixture_seconds + 3, 2, sum(durations), 0)
        return Results(tests, fixtures=fixtures, runs=[timing], collection_duration=2, **fields)

    return build_run


def test_waiting_ranks_call_sites_without_samples(build_test):
    tests = [
        build_test(f"a.py::test_{index}", FILE_ACCESS, call_duration=0.001, call_cpu_duration=0) for index in range(21)
    ]
    tests += [build_test("a.py::test_server", FILE_ACCESS, PROCESS_ACCESS, call_duration=0.9, call_cpu_duration=0.1)]
    assert [(cause.location, cause.seconds, len(cause.test_indexes)) for cause in rank_causes(Results(tests))] == [
        ("conftest.py:3", pytest.approx(0.8), 1),
        ("a.py:1", pytest.approx(0.1), 1),
        ("shop.py:14", pytest.approx(0.021), 22),
    ]


@pytest.mark.parametrize(
    ("function", "callee", "expected_suffix", "expected_advice"),
    [
        ("user", "`pbkdf2` (site-packages/django/utils/crypto.py)", "django/utils/crypto.py)", "password hashing"),
        ("pbkdf2", None, "conftest.py:3, in `pbkdf2`", "password hashing"),
        ("user", "`build` (site-packages/transcrypt/api.py)", "transcrypt/api.py)", "each instance"),
        ("user", None, "mostly at conftest.py:3", "each instance"),
    ],
)
def test_fixture_cause_names_its_slowest_function(function, callee, expected_suffix, expected_advice):
    fixtures = [RecordedFixture("user", "function", "conftest.py:1", setups=9, duration=9.0)]
    hotspots = [Hotspot("conftest.py", function, {3: 8.0}, callee, "user")]
    (cause,) = rank_causes(Results([], fixtures=fixtures, hotspots=hotspots))
    assert cause.description.endswith(expected_suffix)
    assert cause.advice.startswith(expected_advice)


@pytest.mark.parametrize(
    ("workers", "expected_prefix"), [(1, "the slowest of 2 imports"), (2, "the total of 2 imports")]
)
def test_import_that_each_worker_repeats_is_described_as_total(workers, expected_prefix):
    imports = [RecordedImport("numpy", "shop.py:1", 0.5, count=2)]
    (cause,) = rank_causes(Results([], imports=imports, runs=[RunTiming(1, 1, 0, 0, workers)]))
    assert cause.description.startswith(expected_prefix)


def test_time_of_repeated_shard_counts_once(build_run):
    runs = [build_run(0.5, shard=Shard(1, 1), hotspots=[Hotspot("a.py", "load", {3: 0.25})]) for _ in range(2)]
    merged, _ = merge_results([ResultsFile("1.json", run) for run in runs])
    assert (merged.fixtures, merged.runs) == (runs[0].fixtures, runs[0].runs)
    assert (merged.collection_duration, merged.hotspots[0].duration) == (2, 0.25)


def test_merged_shards_add_up(build_run):
    first, second = (
        build_run(0.5, shard=Shard(index, 2), hotspots=[Hotspot("a.py", "load", {3: 0.25})]) for index in (1, 2)
    )
    second.fixtures.insert(0, RecordedFixture("other", setups=1, duration=0.5))
    second.tests[0].nodeid, second.tests[0].fixtures = "b.py::test", {1: 0.0}
    merged, _ = merge_results([ResultsFile("1.json", first), ResultsFile("2.json", second)])
    assert [(entry.name, entry.setups, entry.duration) for entry in merged.fixtures] == [
        ("schema", 2, 2),
        ("other", 1, 0.5),
    ]
    assert [list(test.fixtures) for test in merged.tests] == [[0], [0]]
    assert (merged.collection_duration, merged.hotspots[0].duration) == (4, 0.5)
    assert [part.seconds for part in split_run_time(merged)] == [4, 2, 0.5, 0, 1, 1.5]


def test_session_fixture_scales_shard_weights_equally(build_run):
    results = build_run(0.1, 0.3, fixture_seconds=4)
    add_fixture_shares(results.tests, results.fixtures)
    assert [test.amortized_duration for test in results.tests] == pytest.approx([1.1, 3.3], rel=0.01)


def test_comparison_lists_slower_tests_and_fixtures(build_run):
    groups = compare_results(build_run(0.2, 0.001), build_run(0.6, 0.02, fixture_seconds=3)).groups
    assert groups == {
        "slower": [("a.py::test_0", "200 ms to 600 ms")],
        "slower fixtures": [("fixture schema (session scope, conftest.py)", "1.0 s to 3.0 s")],
    }


@pytest.mark.parametrize(("seconds", "is_grown"), [(1.1, False), (2.1, True)])
def test_time_alone_grows_a_test_only_past_twice_the_limit(build_run, seconds, is_grown):
    assert bool(compare_results(build_run(0.9), build_run(seconds)).grown) is is_grown


@pytest.mark.parametrize(
    ("durations", "fields", "exit_code"),
    [
        pytest.param([0.9], {}, 1, id="slower test"),
        pytest.param([0.5], {"fixture_seconds": 2}, 1, id="slower fixture"),
        pytest.param([0.7], {}, 0, id="within the percentage"),
        pytest.param([0.5, 60], {}, 0, id="added test"),
        pytest.param([0.5], {"fixture_seconds": 4, "setups": 4}, 0, id="more workers"),
    ],
)
def test_fail_on_slowdown_compares_shared_tests(project, build_run, durations, fields, exit_code):
    write_results(build_run(0.5), str(project.root / "old.json"))
    write_results(build_run(*durations, **fields), str(project.root / "new.json"))
    assert (
        project.run_suitelens("report", "new.json", "--compare=old.json", "--fail-on-slowdown=20").exit_code
        == exit_code
    )


def test_milliseconds_are_never_a_slowdown(build_test):
    old, new = (Results([build_test("a.py::test", duration=seconds)]) for seconds in (0.001, 0.05))
    assert not compare_results(old, new).time.is_slower_by(10)


def test_identity_has_distribution_name_and_commit(project):
    def run_git(*arguments):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.test", *arguments]
        return subprocess.run(command, cwd=project.root, check=True, capture_output=True, text=True).stdout.strip()

    project.write_file("pyproject.toml", '[project]\nname = "shop"')
    project.write_file("src/pytest.ini")
    run_git("init")
    for arguments in [("commit", "--allow-empty", "-m", "Start"), ("pack-refs", "--all")]:
        run_git(*arguments)
        add_identity(results := Results([]), str(project.root / "src"))
        assert (results.title, results.commit) == ("shop", run_git("rev-parse", "HEAD"))
