"""Test sizes, resource types, and the rules that derive a size from measurements or from markers."""

from collections.abc import Iterable
from enum import StrEnum

SLOW_TEST_THRESHOLD_SECONDS = 1.0
VERY_SLOW_TEST_THRESHOLD_SECONDS = 300
MULTIPLE_RESOURCE_TYPES_THRESHOLD = 2
TIME_TOLERANCE = 2
"""The factor by which a duration may vary between runs and machines."""

_SMALL_REASON = f"uses no resources and takes at most {SLOW_TEST_THRESHOLD_SECONDS:g} s"


class ResourceType(StrEnum):
    NETWORK = "network"
    FILESYSTEM = "filesystem"
    SUBPROCESS = "subprocess"
    DATABASE = "database"
    SLEEP = "sleep"


class TestSize(StrEnum):
    """A test size, whose value is its marker name. Compare sizes by `rank`: as strings they sort alphabetically."""

    __test__ = False

    SMALL = "small"
    MEDIUM = "medium"
    LARGE = "large"
    XLARGE = "xlarge"

    @property
    def rank(self) -> int:
        return _RANKS[self]


SIZES_BY_NAME = frozendict({size.value: size for size in TestSize})
TIME_LIMITS = frozendict(
    {TestSize.SMALL: SLOW_TEST_THRESHOLD_SECONDS, TestSize.MEDIUM: VERY_SLOW_TEST_THRESHOLD_SECONDS}
)
_RANKS = frozendict({size: rank for rank, size in enumerate(TestSize)})


def compute_size(resources: Iterable[ResourceType], seconds: float) -> tuple[TestSize, str]:
    """Return the size of a test that used `resources` and ran for `seconds`, and the reason for that size."""
    resource_types = sorted(set(resources))
    if len(resource_types) >= MULTIPLE_RESOURCE_TYPES_THRESHOLD:
        return TestSize.LARGE, f"uses {', '.join(resource_types[:-1])} and {resource_types[-1]}"
    if seconds > VERY_SLOW_TEST_THRESHOLD_SECONDS:
        return TestSize.LARGE, f"takes {seconds:.1f} s, over {VERY_SLOW_TEST_THRESHOLD_SECONDS:g} s"
    if resource_types:
        return TestSize.MEDIUM, f"uses {resource_types[0]}"
    if seconds > SLOW_TEST_THRESHOLD_SECONDS:
        return TestSize.MEDIUM, f"takes {seconds:.2f} s, over {SLOW_TEST_THRESHOLD_SECONDS:g} s"
    return TestSize.SMALL, _SMALL_REASON


def is_size_within_tolerance(size: TestSize, resources: Iterable[ResourceType], seconds: float) -> bool:
    """Return whether `size` is the computed size, or would be if the test took up to half or twice as long."""
    resources = set(resources)
    minimum, maximum = (compute_size(resources, seconds * factor)[0] for factor in (1 / TIME_TOLERANCE, TIME_TOLERANCE))
    return minimum.rank <= size.rank <= maximum.rank


def resolve_marked_size(levels: Iterable[Iterable[str]]) -> TestSize | None:
    """Return the size that a test's markers declare, or None if it has no size marker.

    `levels` holds the mark names of each level, closest first: the parameter set, the function, the class, each base
    class in method resolution order, the enclosing classes and the module. The closest level with a size marker takes
    precedence. If it has several, the largest applies.
    """
    for mark_names in levels:
        if sizes := [SIZES_BY_NAME[name] for name in mark_names if name in SIZES_BY_NAME]:
            return max(sizes, key=_RANKS.__getitem__)
    return None
