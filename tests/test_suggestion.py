"""The suggestion API."""

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from suitelens.suggestion import ResourceObservation, ResourceType, SuggestionCollector, TestSize, TestSuggestion

NETWORK, SLEEP = ResourceType.NETWORK, ResourceType.SLEEP


@pytest.mark.parametrize(
    ("resources", "seconds", "size", "reason"),
    [
        ([], 1.0, "small", "uses no resources and takes at most 1 s"),
        ([], 1.01, "medium", "takes 1.01 s, over 1 s"),
        ([NETWORK, NETWORK], 300, "medium", "uses network"),
        ([NETWORK], 300.1, "large", "takes 300.1 s, over 300 s"),
        ([SLEEP, NETWORK], 0, "large", "uses network and sleep"),
    ],
)
def test_size_follows_from_resources_and_duration(resources, seconds, size, reason):
    collector = SuggestionCollector()
    collector.record_execution_time("test", seconds)
    for resource in resources:
        collector.record_observation("test", resource, "details")
    assert collector.generate_suggestions() == [
        TestSuggestion(test_nodeid="test", current_size=None, suggested_size=size, reason=reason)
    ]


def test_getters_return_recorded_values():
    collector = SuggestionCollector()
    assert not collector.has_observations
    assert collector.get_observations("a") == []
    assert (collector.get_execution_time("a"), collector.get_current_size("a")) == (None, None)
    assert collector.get_all_test_nodeids() == set()

    collector.record_observation("a", NETWORK, "connect")
    collector.record_observation("a", NETWORK, "connect")
    collector.record_execution_time("b", 0.5)
    collector.record_current_size("c", TestSize.LARGE)
    assert collector.get_observations("a") == [ResourceObservation(resource_type=NETWORK, details="connect")] * 2
    assert collector.has_observations
    assert collector.observation_count == collector.get_test_observation_count("a") == 2
    assert (collector.get_execution_time("b"), collector.get_current_size("c")) == (0.5, TestSize.LARGE)
    assert collector.get_all_test_nodeids() == {"a", "b", "c"}


def test_records_are_frozen():
    with pytest.raises(pydantic.ValidationError):
        ResourceObservation(resource_type=NETWORK, details="a").details = "b"


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(ResourceType))))
def test_suggestions_are_order_independent_and_empty_once_applied(observations):
    forward_collector, reverse_collector = SuggestionCollector(), SuggestionCollector()
    for forward_entry, reverse_entry in zip(observations, reversed(observations), strict=True):
        forward_collector.record_observation(*forward_entry, "")
        reverse_collector.record_observation(*reverse_entry, "")
    assert forward_collector.generate_suggestions() == reverse_collector.generate_suggestions()
    for suggestion in forward_collector.generate_suggestions():
        forward_collector.record_current_size(suggestion.test_nodeid, suggestion.suggested_size)
    assert forward_collector.generate_suggestions() == []


def test_pytest_does_not_collect_exported_classes(project):
    project.write_file(
        "test_a.py", "from suitelens.suggestion import *\ndef test_it(): assert TestSuggestion and TestSize"
    )
    assert "1 passed in" in project.run_pytest("-W", "error").stdout


def test_pydantic_is_imported_on_first_use_of_a_model(project):
    script = (
        "import sys, suitelens.suggestion as api; api.SuggestionCollector().suggest_size('a');"
        "print('pydantic' in sys.modules); api.TestSuggestion; print('pydantic' in sys.modules)"
    )
    assert project.run_python("-c", script).stdout_lines == ["False", "True"]
