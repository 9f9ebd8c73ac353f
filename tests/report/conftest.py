import pytest

from suitelens.results.document import Observation, RecordedTest
from suitelens.sizes import ResourceType, compute_size


@pytest.fixture
def build_test():
    """A factory for a RecordedTest. Each access is (resource, action, target, location) and an optional fixture."""

    def build_observation(resource, action, target, location, fixture=None):
        return Observation(ResourceType(resource), f"{action} {target}".strip(), location, fixture, action, target)

    def build_test(nodeid, *accesses, outcome="passed", duration=0.01, **fields):
        observations = tuple(build_observation(*access) for access in accesses)
        resources = tuple(sorted({observation.resource_type for observation in observations}))
        size, reason = compute_size(resources, duration) if outcome == "passed" else (None, None)
        return RecordedTest(
            nodeid,
            outcome,
            duration,
            resources,
            suggested_size=size,
            reason=reason,
            observations=observations,
            **fields,
        )

    return build_test
