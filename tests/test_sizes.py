"""The rule that selects a test's size marker."""

import pytest

from suitelens.sizes import TestSize, is_size_within_tolerance, resolve_marked_size


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ([], None),
        ([["slow"], []], None),
        ([["small"], ["large"]], "small"),
        ([["slow"], [], ["medium"], ["xlarge"]], "medium"),
        ([["small", "large", "medium"], ["xlarge"]], "large"),
    ],
)
def test_largest_size_on_closest_level_applies(levels, expected):
    assert resolve_marked_size(levels) == expected


@pytest.mark.parametrize(
    ("resources", "seconds", "expected_sizes"),
    [
        ([], 0.4, "small"),
        ([], 0.6, "small medium"),
        ([], 2.0, "small medium"),
        ([], 2.1, "medium"),
        (["sleep"], 0.6, "medium"),
    ],
)
def test_tolerance_applies_only_to_time(resources, seconds, expected_sizes):
    assert [size for size in TestSize if is_size_within_tolerance(size, resources, seconds)] == expected_sizes.split()
