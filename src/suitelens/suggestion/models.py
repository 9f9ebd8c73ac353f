"""The pydantic models of the suggestion API, in a separate module so that pydantic is imported only on first use."""

from pydantic import BaseModel, ConfigDict

from suitelens.sizes import ResourceType, TestSize


class ResourceObservation(BaseModel):
    """One access to a resource."""

    model_config = ConfigDict(frozen=True)

    resource_type: ResourceType
    details: str


class TestSuggestion(BaseModel):
    """The suggested size of a test, and the reason for it."""

    __test__ = False
    model_config = ConfigDict(frozen=True)

    test_nodeid: str
    current_size: TestSize | None
    suggested_size: TestSize
    reason: str
