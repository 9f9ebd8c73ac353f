import pytest

from suitelens import sizes
from suitelens.report.formatting import format_percent
from suitelens.report.summary import summarize_results
from suitelens.report.text import render_size_summary
from suitelens.results.document import RecordedTest, Results, Shard

NODEID = "test_a.py::test"
TARGETS = {"small": 80, "medium": 15, "large": 5}
FILE_ACCESS = ("filesystem", "read", "config.toml", "conftest.py:14", "app")
NETWORK_ACCESS = ("network", "connect to", "127.0.0.1:80", "app/client.py:31")


@pytest.fixture
def build_results(build_test):
    def build_results(small_count, medium_count, large_count, **fields):
        tests = [build_test(NODEID)] * small_count
        tests += [build_test(NODEID, FILE_ACCESS)] * medium_count
        tests += [build_test(NODEID, FILE_ACCESS, NETWORK_ACCESS)] * large_count
        return Results(tests, size_targets=TARGETS, **fields)

    return build_results


def test_size_summary_lists_sizes_causes_and_markers(build_results):
    results = build_results(786, 212, 2)
    results.tests += [RecordedTest("test_a.py::test_skipped", "skipped")]
    assert render_size_summary(summarize_results(results)) == [
        "Sizes     small   786  78.6%  7.9 s  target at least 80%  missed",
        "          medium  212  21.2%  2.1 s  target at most 15%   missed",
        "          large     2   0.2%  20 ms  target at most 5%",
        "          1 test with no size: unmarked, and not run to completion",
        "Causes    214 tests  fixture `app` at conftest.py:14: reads config.toml; makes 214 tests medium or large",
        "            2 tests  app/client.py:31: connects to 127.0.0.1:80; makes 2 tests large",
        "Markers   1,000 tests with no size marker",
    ]


@pytest.mark.parametrize(
    ("counts", "expected_missed"),
    [
        ((80, 15, 5), []),
        ((80, 20, 0), []),
        ((100, 0, 0), []),
        ((0, 0, 0), []),
        ((79, 16, 5), ["small", "medium"]),
        ((90, 4, 6), ["large"]),
        ((70, 15, 15), ["small", "large"]),
    ],
)
def test_small_target_is_minimum_and_medium_inherits_unused_large_share(build_results, counts, expected_missed):
    summary = summarize_results(build_results(*counts))
    assert [tier.size for tier in summary.pyramid if tier.is_missed] == expected_missed
    assert len(summary.missed_targets) == len(expected_missed)


@pytest.mark.parametrize("fields", [{"complete": False}, {"shard": Shard(1, 2)}])
def test_partial_run_misses_no_target(build_results, fields):
    summary = summarize_results(build_results(0, 0, 1, **fields))
    assert summary.missed_targets == []
    assert render_size_summary(summary)[0].startswith("Note")


@pytest.mark.parametrize(("targets", "expected_counts"), [(TARGETS, [0, 0, 1]), ({"xlarge": 1}, [0, 0, 0, 1])])
def test_xlarge_counts_as_large_unless_it_has_target(targets, expected_counts):
    tests = [RecordedTest(NODEID, "skipped", current_size=sizes.TestSize.XLARGE)]
    pyramid = summarize_results(Results(tests, size_targets=targets)).pyramid
    assert [tier.test_count for tier in pyramid] == expected_counts


def test_module_duration_includes_higher_scoped_fixtures(build_test):
    summary = summarize_results(Results([build_test(NODEID, duration=0.5, shared_duration=2)]))
    assert summary.module_durations == [("test_a.py", 2.5)]


def test_control_characters_in_target_are_escaped(build_test):
    test = build_test(NODEID, ("filesystem", "read", "\x1b[2J\n::error::x", "a.py:1"))
    assert r"reads \x1b[2J\n::error::x" in "\n".join(render_size_summary(summarize_results(Results([test]))))


def test_percent_does_not_round_to_0_or_100():
    assert list(map(format_percent, (0, 0.001, 99.999, 100))) == ["0.0%", "0.1%", "99.9%", "100.0%"]


def test_size_summary_does_not_import_pydantic_or_rich(project):
    script = "import sys, suitelens.report.text; print({'pydantic', 'rich'} & set(sys.modules))"
    assert project.run_python("-c", script).stdout_lines == ["set()"]
