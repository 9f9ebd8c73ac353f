"""The public suggestion API: record the accesses and durations of tests, then get a suggested size for each.

The pydantic models are imported lazily. The plugin uses this module, and must neither spend time importing pydantic
nor import it into a suite that tests pydantic itself.
"""

from suitelens.sizes import (
    MULTIPLE_RESOURCE_TYPES_THRESHOLD,
    SLOW_TEST_THRESHOLD_SECONDS,
    VERY_SLOW_TEST_THRESHOLD_SECONDS,
    ResourceType,
    TestSize,
    compute_size,
)
lazy from suitelens.suggestion.models import ResourceObservation, TestSuggestion

__all__ = [
    "MULTIPLE_RESOURCE_TYPES_THRESHOLD",
    "SLOW_TEST_THRESHOLD_SECONDS",
    "VERY_SLOW_TEST_THRESHOLD_SECONDS",
    "ResourceObservation",
    "ResourceType",
    "SuggestionCollector",
    "TestSize",
    "TestSuggestion",
]


class SuggestionCollector:
    """Records accesses, durations and current sizes by node ID. It never blocks an access."""

    def __init__(self) -> None:
        self._observations: dict[str, list[tuple[ResourceType, str]]] = {}
        self._durations: dict[str, float] = {}
        self._sizes: dict[str, TestSize | None] = {}

    def record_observation(self, test_nodeid: str, resource_type: ResourceType, details: str) -> None:
        self._observations.setdefault(test_nodeid, []).append((ResourceType(resource_type), details))

    def record_execution_time(self, test_nodeid: str, duration_seconds: float) -> None:
        self._durations[test_nodeid] = duration_seconds

    def record_current_size(self, test_nodeid: str, size: TestSize | None) -> None:
        self._sizes[test_nodeid] = None if size is None else TestSize(size)

    def get_observations(self, test_nodeid: str) -> list[ResourceObservation]:
        observations = self._observations.get(test_nodeid, ())
        return [ResourceObservation(resource_type=resource, details=details) for resource, details in observations]

    def get_test_observation_count(self, test_nodeid: str) -> int:
        return len(self._observations.get(test_nodeid, ()))

    def get_execution_time(self, test_nodeid: str) -> float | None:
        return self._durations.get(test_nodeid)

    def get_current_size(self, test_nodeid: str) -> TestSize | None:
        return self._sizes.get(test_nodeid)

    def get_all_test_nodeids(self) -> set[str]:
        return {*self._observations, *self._durations, *self._sizes}

    @property
    def has_observations(self) -> bool:
        return bool(self._observations)

    @property
    def observation_count(self) -> int:
        return sum(map(len, self._observations.values()))

    def suggest_size(self, test_nodeid: str) -> tuple[TestSize, str]:
        """Return the size computed from the records of `test_nodeid`, ignoring its current size, and the reason."""
        resources = (resource for resource, _ in self._observations.get(test_nodeid, ()))
        return compute_size(resources, self._durations.get(test_nodeid, 0.0))

    def generate_suggestions(self) -> list[TestSuggestion]:
        """Return a suggestion for each test whose current size is missing or wrong, sorted by node ID."""
        suggestions = []
        for nodeid in sorted(self.get_all_test_nodeids()):
            current_size = self.get_current_size(nodeid)
            size, reason = self.suggest_size(nodeid)
            if size is not current_size:
                suggestions.append(
                    TestSuggestion(test_nodeid=nodeid, current_size=current_size, suggested_size=size, reason=reason)
                )
        return suggestions
