"""The balance and completeness of a shard assignment, on generated durations."""

from collections import Counter
from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from suitelens.results.document import RecordedTest
from suitelens.subset.durations import UNKNOWN_CASE_COUNT, CaseCount, DurationEstimator, SourceTestScanner
from suitelens.subset.split import ShardAssignment, assign_shards, pack_bins

MODULE_DURATIONS = st.lists(st.lists(st.floats(0.01, 5), min_size=1, max_size=12), min_size=1, max_size=8)


def build_assignment(tests, shard_count, paths=None):
    estimator = DurationEstimator(tests, lambda name: name.startswith("test"), lambda _: True)
    modules = dict.fromkeys(estimator.tests_by_module, "") | (paths or {})
    return assign_shards({name: estimator.estimate_module(name, path) for name, path in modules.items()}, shard_count)


def compute_shard_durations(assignment, tests):
    loads = Counter()
    for test in tests:
        loads[assignment.get_test_shards(test.path, [test.nodeid])[0]] += test.duration
    return loads


def build_recorded_tests(modules):
    return [
        RecordedTest(f"test_{module_index}.py::test_{test_index}[{case_index}]", duration=seconds)
        for module_index, module in enumerate(modules)
        for test_index, cases in enumerate(module)
        for case_index, seconds in enumerate(cases)
    ]


@given(st.lists(st.integers(0, 100), max_size=7), st.integers(1, 3))
def test_packing_is_within_15_percent_of_optimum(loads, shard_count):
    def compute_max_load(bins):
        return max(sum(load for load, bin in zip(loads, bins, strict=True) if bin == n) for n in range(shard_count))

    packing = pack_bins(loads, shard_count)
    assert packing.max_load == compute_max_load(packing.bin_indexes)
    assert packing.max_load <= 1.15 * min(map(compute_max_load, product(range(shard_count), repeat=len(loads))))


def test_swaps_improve_greedy_packing():
    assert pack_bins([3, 3, 2, 2, 2], 2).max_load == 6


@given(st.lists(MODULE_DURATIONS, min_size=1, max_size=6), st.integers(1, 9), st.lists(st.text(), max_size=4))
def test_every_node_id_is_assigned_to_shard_that_imports_its_module(modules, shard_count, unknown_names):
    tests = build_recorded_tests(modules)
    assignment = ShardAssignment.from_json(build_assignment(tests, shard_count).to_json())
    total = sum(test.duration for test in tests)
    for module in (*{test.path for test in tests}, *unknown_names):
        module_tests = [test for test in tests if test.path == module]
        nodeids = [
            *(test.nodeid for test in module_tests),
            *(f"{module}::test_0[{name}]" for name in unknown_names),
            f"{module}::new",
        ]
        module_shards = assignment.get_module_shards(module)
        assert set(assignment.get_test_shards(module, nodeids)) <= module_shards <= set(range(shard_count))
        assert len(module_shards) == 1 or sum(test.duration for test in module_tests) > 0.999 * total / shard_count


def test_large_modules_are_divided_until_balanced():
    tests = build_recorded_tests([[[1] * 9] * 30] * 3)
    assert max(compute_shard_durations(build_assignment(tests, 8), tests).values()) <= 1.02 * len(tests) / 8


def test_large_module_spans_minimum_number_of_shards():
    assignment = build_assignment(build_recorded_tests([[[1]] * 20, *[[[1]]] * 60]), 8)
    assert len(assignment.get_module_shards("test_0.py")) == 2


def test_overestimated_unrecorded_modules_do_not_affect_balance(project):
    tests = build_recorded_tests([[[1 + n % 7]] for n in range(200)])
    unrecorded_modules = {
        f"test_unrecorded_{n}.py": str(project.write_file(f"{n}.py", "def test_a(): pass\n")) for n in range(40)
    }
    assert (
        max(compute_shard_durations(build_assignment(tests, 8, unrecorded_modules), tests).values())
        <= 1.02 * sum(t.duration for t in tests) / 8
    )


def test_unpacking_comprehension_has_unknown_case_count(project):
    source = """
        @pytest.mark.parametrize("n", [row for row in ([1, 2], [3])])
        def test_plain(n): ...
        @pytest.mark.parametrize("n", [*row for row in ([1, 2], [3])])
        def test_unpacking(n): ...
    """
    scanner = SourceTestScanner(str(project.write_file("test_a.py", source)), bool)
    assert scanner.case_counts == {"test_plain": CaseCount(2), "test_unpacking": UNKNOWN_CASE_COUNT}


def test_assignment_is_independent_of_encoding_and_line_endings(project):
    text = "import pytest\n@pytest.mark.parametrize('é', range(9))\ndef test_é(é):\n    pass\n"
    encodings = [
        text.encode(),
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        f"# coding: latin-1\n{text}".encode("latin-1"),
    ]
    assignments = [
        build_assignment([], 3, {"test_a.py": str(project.write_file("test_a.py", content))}) for content in encodings
    ]
    assert assignments[0] == assignments[1] == assignments[2]
    assert assignments[0].get_module_shards("test_a.py") == {0, 1, 2}
