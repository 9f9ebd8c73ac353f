"""Find the fixtures and source lines that make tests larger than small."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from suitelens.report.formatting import format_count, format_duration, join_words
from suitelens.results.document import Observation, RecordedTest
from suitelens.sizes import SLOW_TEST_THRESHOLD_SECONDS, ResourceType, TestSize, compute_size

_LONG_DIRECTORY = re.compile(r"(?<!\S)(?:[A-Z]:)?[/\\]\S{24,}[/\\]")
_LOOPBACK_ADDRESS = re.compile(r"(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[?::1?\]?)(?::\d+)?")

type _TestIndexes = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class SizeCause:
    fixture: str | None
    location: str | None
    description: str
    """What the fixture or the line does, such as "reads config.toml"."""
    effect: str
    resources: list[ResourceType]
    """Empty if the cause is the duration of the tests."""
    test_indexes: _TestIndexes
    sole_cause_count: int
    """The number of affected tests that have no other recorded cause."""

    @property
    def origin(self) -> str:
        if not self.resources:
            return f"running for over {SLOW_TEST_THRESHOLD_SECONDS:g} s"
        return f"fixture `{self.fixture}`" if self.fixture else "" if self.location else "code outside the project"


def find_size_causes(tests: Sequence[RecordedTest]) -> list[SizeCause]:
    """Return the causes, in descending order of the number of tests that they affect."""
    groups = _group_observations(tests)
    slow_indexes = [index for index, test in enumerate(tests) if test.standalone_duration > SLOW_TEST_THRESHOLD_SECONDS]
    cause_counts = Counter([*slow_indexes, *(index for _, indexes in groups for index in indexes)])
    # Duration is listed as a cause only for tests that use no resource: a sleep, for one, already explains it.
    if duration_only_indexes := tuple(index for index in slow_indexes if not tests[index].resources):
        groups.append(((), duration_only_indexes))
    causes = []
    for observations, indexes in groups:
        affected_tests = [tests[index] for index in indexes]
        sizes = {compute_size(test.resources, test.standalone_duration)[0] for test in affected_tests}
        size_names = join_words([size for size in TestSize if size in sizes], "or")
        effect = f"makes {format_count(len(indexes), 'test')} {size_names}"
        resources = sorted({observation.resource_type for observation in observations})
        sole_cause_count = sum(cause_counts[index] == 1 for index in indexes)
        causes.append(
            SizeCause(*_describe_cause(observations, affected_tests), effect, resources, indexes, sole_cause_count)
        )
    return sorted(causes, key=lambda cause: -len(cause.test_indexes))


def _describe_cause(
    observations: Sequence[Observation], tests: Sequence[RecordedTest]
) -> tuple[str | None, str | None, str]:
    """Return the fixture, the location and the description."""
    if not observations:
        slowest = max(tests, key=lambda test: test.standalone_duration)
        return (
            None,
            f"{slowest.path}:{slowest.line or 1}",
            f"takes {format_duration(slowest.standalone_duration)} in {slowest.nodeid}",
        )
    first = observations[0]
    other_resources = sorted({entry.resource_type for entry in observations} - {first.resource_type})
    prefix = f"uses {join_words(other_resources)}, and " if other_resources else ""
    return first.fixture, first.location, prefix + _describe_observation(first)


def _group_observations(tests: Sequence[RecordedTest]) -> list[tuple[tuple[Observation, ...], _TestIndexes]]:
    """Return the example observations and the affected tests of each cause.

    Call sites in one fixture that affect the same tests are one cause. Two fixtures with equal names affect different
    tests, so they remain two causes.
    """
    observations_by_site: defaultdict[object, Counter[Observation]] = defaultdict(Counter)
    indexes_by_site: defaultdict[object, dict[int, None]] = defaultdict(dict)
    for index, test in enumerate(tests):
        for observation in test.observations and _drop_fixture_provided(test.observations):
            call_site = observation.fixture, observation.location or observation.details, observation.resource_type
            observations_by_site[call_site][observation] += 1
            indexes_by_site[call_site][index] = None
    groups: defaultdict[tuple[object, _TestIndexes], list[Observation]] = defaultdict(list)
    covered_by_origin: defaultdict[object, set[int]] = defaultdict(set)
    for site, test_indexes in sorted(indexes_by_site.items(), key=lambda item: -len(item[1])):
        example = _select_example(observations_by_site[site])
        origin = example.fixture, None if example.fixture else example.location
        covered_indexes = covered_by_origin[origin, example.resource_type]
        if not covered_indexes.issuperset(test_indexes):
            covered_indexes.update(test_indexes)
            groups[origin, tuple(test_indexes)].append(example)
    return [(tuple(examples), indexes) for (_, indexes), examples in groups.items()]


def _drop_fixture_provided(observations: tuple[Observation, ...]) -> list[Observation]:
    """Drop a test's accesses to a target that a fixture provides, such as its database: the fixture is the cause."""
    provided_keys = {
        _get_target_key(entry)
        for entry in observations
        if entry.fixture and entry.target and entry.resource_type is not ResourceType.SLEEP
    }
    return [entry for entry in observations if entry.fixture or _get_target_key(entry) not in provided_keys]


def _get_target_key(observation: Observation) -> tuple[ResourceType, str]:
    """Identify the target. All loopback addresses are equal: a server that binds port 0 is recorded without a port."""
    is_loopback = observation.resource_type is ResourceType.NETWORK and _LOOPBACK_ADDRESS.fullmatch(observation.target)
    return observation.resource_type, "localhost" if is_loopback else observation.target


def _select_example(observation_counts: Counter[Observation]) -> Observation:
    """Return a call site's first observation with its most frequent target. Temporary directories count as equal."""
    first = next(iter(observation_counts))
    target_counts: Counter[str] = Counter()
    for observation, count in observation_counts.items():
        if observation.action == first.action:
            target_counts[_LONG_DIRECTORY.sub(".../", observation.target)] += count
    target = max(target_counts, key=lambda candidate: (target_counts[candidate], len(candidate)))
    return replace(first, target=f"{target} (and more)" if len(target_counts) > 1 else target)


def _describe_observation(observation: Observation) -> str:
    """Return the action in the third person, followed by the target: "connects to 127.0.0.1:80"."""
    if not observation.action:
        return f"uses {observation.resource_type}" + (f" ({observation.details})" if observation.details else "")
    verb, _, complement = observation.action.partition(" ")
    stem = re.sub(r"(?<=[^aeiou])y$", "i", verb)
    conjugated_verb = stem + ("es" if stem.endswith(("i", "s", "x", "ch", "sh")) else "s")
    return " ".join(filter(None, (conjugated_verb, complement, observation.target)))
