"""The assignment of tests to shards.

Every machine computes it independently, so it may depend only on what they all share: the files, the arguments and
the results file. It covers any node ID, including one that none of those predicts. Weights are integers, because
floating-point sums differ between Python releases.
"""

import json
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from heapq import heapreplace
from typing import NamedTuple
from zlib import crc32

from suitelens.subset.durations import (
    CaseGroup,
    DefinitionEstimate,
    ModuleEstimate,
    compute_case_key,
    split_definition_and_case,
)

type Load = tuple[int, int]
"""A weight, and its index in the list of weights."""

UNITS_PER_SHARD = (1, 2, 4, 8, 16, 32, 64)
TOLERANCE_PERCENT = 1
MAX_COMPARISONS = 200_000
EMPTY_LOAD = (0, -1)
"""Every bin has one, so that moving a load is a special case of swapping two."""


class CaseAssignment(NamedTuple):
    """The shards of the cases of one definition, although machines may give a case different IDs.

    A recorded case is identified by its key, and cases with equal keys stay together. The unrecorded cases also stay
    together, unless the source lists the cases in a fixed order, so that they can be identified by index.
    """

    fixed_case_count: int
    """The number of cases if the source lists them in a fixed order, and otherwise 0."""
    shard_by_key: dict[str, int]
    unrecorded_shards: list[int]
    """The shards that the other cases are distributed to, round-robin."""

    def assign_cases(self, parameter_ids: Sequence[str]) -> list[int]:
        """Return the shard of each case. `parameter_ids` must list all cases, in collection order."""
        shards = self.unrecorded_shards if len(parameter_ids) == self.fixed_case_count else self.unrecorded_shards[:1]
        keys = (compute_case_key(case, has_fixed_order=bool(self.fixed_case_count)) for case in parameter_ids)
        return [self.shard_by_key.get(key, shards[index % len(shards)]) for index, key in enumerate(keys)]


class ShardAssignment(NamedTuple):
    """Shards are 0-based, and a module is identified by its node ID."""

    shard_count: int
    shard_by_module: dict[str, int]
    """The shard of those tests of a module that `divided_modules` does not cover."""
    divided_modules: dict[str, dict[str, CaseAssignment]]

    def get_module_shards(self, module: str) -> set[int]:
        """Return the shards that may run a test of `module`, and therefore import it."""
        shards = {self._get_default_shard(module)}
        for assignment in self.divided_modules.get(module, {}).values():
            shards.update(assignment.shard_by_key.values(), assignment.unrecorded_shards)
        return shards

    def get_test_shards(self, module: str, nodeids: Sequence[str]) -> list[int]:
        """Return the shard of each test. `nodeids` must list all tests of `module`, in collection order."""
        shards = [self._get_default_shard(module)] * len(nodeids)
        cases_by_definition: defaultdict[str, dict[int, str]] = defaultdict(dict)
        for index, nodeid in enumerate(nodeids if module in self.divided_modules else ()):
            name, parameter_id = split_definition_and_case(nodeid)
            cases_by_definition[name][index] = parameter_id
        for name, cases in cases_by_definition.items():
            if assignment := self.divided_modules[module].get(name):
                for index, shard in zip(cases, assignment.assign_cases(list(cases.values())), strict=True):
                    shards[index] = shard
        return shards

    def get_definition_shard(self, module: str, name: str) -> int:
        """Return one of the shards of the definition `name`, which does not depend on the IDs of its cases."""
        if assignment := self.divided_modules.get(module, {}).get(name):
            return min([*assignment.shard_by_key.values()] or assignment.unrecorded_shards)
        return self._get_default_shard(module)

    def to_json(self) -> str:
        return json.dumps(self)

    @classmethod
    def from_json(cls, text: str) -> ShardAssignment:
        shard_count, shard_by_module, encoded_modules = json.loads(text)
        divided_modules = {
            module: {name: CaseAssignment(*fields) for name, fields in definitions.items()}
            for module, definitions in encoded_modules.items()
        }
        return cls(shard_count, shard_by_module, divided_modules)

    def _get_default_shard(self, module: str) -> int:
        return self.shard_by_module.get(module, crc32(module.encode(errors="surrogatepass")) % self.shard_count)


class ShardUnit(NamedTuple):
    """A module, or a part of one, that is assigned to a shard as a whole."""

    module: str
    weight: int
    groups: Sequence[tuple[DefinitionEstimate, CaseGroup]] = ()
    """Empty for a whole module."""


class BinPacking(NamedTuple):
    bin_indexes: list[int]
    """The bin of each weight."""
    max_load: int


def assign_shards(modules: Mapping[str, ModuleEstimate], shard_count: int) -> ShardAssignment:
    """Balance `modules`. Only one that exceeds the mean shard weight is divided, and no more finely than necessary."""
    total_weight = sum(module.weight for module in modules.values())
    large_modules = {
        name: definitions
        for name, module in modules.items()
        if module.weight * shard_count > total_weight and (definitions := list(module.iter_definitions()))
    }
    undivided_units = [ShardUnit(name, module.weight) for name, module in modules.items() if name not in large_modules]
    best: tuple[list[ShardUnit], BinPacking] | None = None
    for units_per_shard in UNITS_PER_SHARD if large_modules else [1]:
        max_weight = total_weight // (shard_count * units_per_shard)
        units = undivided_units + [
            *_divide_module(name, definitions, max_weight) for name, definitions in large_modules.items()
        ]
        weights = [unit.weight for unit in units]
        # Try distributing the unrecorded modules evenly first, so that errors in their estimates cancel out.
        estimated_indexes = [index for index, unit in enumerate(units) if not modules[unit.module].is_recorded]
        for pinned_indexes in (estimated_indexes, []):
            packing = pack_bins(weights, shard_count, pinned_indexes=pinned_indexes)
            if best is None or _is_significantly_less(packing.max_load, best[1].max_load):
                best = units, packing
            if not _is_significantly_less(sum(weights) // shard_count, best[1].max_load):
                return _build_assignment(shard_count, *best)
    assert best is not None
    return _build_assignment(shard_count, *best)


def _is_significantly_less(weight: int, other_weight: int) -> bool:
    return weight * (100 + TOLERANCE_PERCENT) < other_weight * 100


def _divide_module(module: str, definitions: list[DefinitionEstimate], max_weight: int) -> Iterator[ShardUnit]:
    """Yield runs of adjacent tests, which tend to share fixtures. Divide only a definition over `max_weight`."""
    unit_groups: list[tuple[DefinitionEstimate, CaseGroup]] = []
    unit_weight = 0
    for definition in definitions:
        is_divided = sum(group.weight for group in definition.groups) > max_weight
        for groups in [[group] for group in definition.groups] if is_divided else [definition.groups]:
            weight = sum(group.weight for group in groups)
            if unit_weight and weight and unit_weight + weight > max_weight:
                yield ShardUnit(module, unit_weight, unit_groups)
                unit_groups, unit_weight = [], 0
            unit_groups += [(definition, group) for group in groups]
            unit_weight += weight
    yield ShardUnit(module, unit_weight, unit_groups)


def _build_assignment(shard_count: int, units: list[ShardUnit], packing: BinPacking) -> ShardAssignment:
    assignment = ShardAssignment(shard_count, {}, {})
    for unit, shard in zip(units, packing.bin_indexes, strict=True):
        assignment.shard_by_module.setdefault(unit.module, shard)
        for definition, group in unit.groups:
            definitions = assignment.divided_modules.setdefault(unit.module, {})
            cases = definitions.setdefault(definition.name, CaseAssignment(definition.fixed_case_count, {}, []))
            if group.key is None:
                cases.unrecorded_shards.append(shard)
            else:
                cases.shard_by_key[group.key] = shard
    return assignment


def pack_bins(weights: Sequence[int], bin_count: int, *, pinned_indexes: Iterable[int] = ()) -> BinPacking:
    """Minimize the largest bin: add `weights` in descending order, each to the lightest bin, then improve by swaps.

    The weights at `pinned_indexes` are added first, and are never swapped.
    """
    pinned = set(pinned_indexes)
    bins: list[list[Load]] = [[EMPTY_LOAD] for _ in range(bin_count)]
    heap = [(0, bin_index) for bin_index in range(bin_count)]
    for index in sorted(range(len(weights)), key=lambda index: (index not in pinned, -weights[index])):
        total, bin_index = heap[0]
        bins[bin_index].append((weights[index], index))
        heapreplace(heap, (total + weights[index], bin_index))
    totals = [total for total, _ in sorted(heap, key=lambda entry: entry[1])]
    movable_bins = [sorted(load for load in loads if load[1] not in pinned) for loads in bins]
    _rebalance_bins(movable_bins, totals)
    bin_by_index: dict[int, int] = {}
    for bin_index, loads in (*enumerate(bins), *enumerate(movable_bins)):
        bin_by_index |= {index: bin_index for _, index in loads}
    return BinPacking([bin_by_index[index] for index in range(len(weights))], max(totals))


def _rebalance_bins(bins: list[list[Load]], totals: list[int]) -> None:
    """Swap loads out of the heaviest of the sorted `bins` until it is within 0.2% of the mean, or no swap helps."""
    target_total = sum(totals) * 1002 // (1000 * len(bins))
    comparison_count = 0
    while max(totals) > target_total and comparison_count < MAX_COMPARISONS:
        *other_bins, heaviest = sorted(range(len(bins)), key=totals.__getitem__)
        comparison_count += len(bins)
        for other in other_bins:
            comparison_count += len(bins[heaviest])
            if swap := _find_best_swap(bins[heaviest], bins[other], totals[heaviest] - totals[other]):
                break
        else:
            return
        for load, source, target in zip(swap, (heaviest, other), (other, heaviest), strict=True):
            if load != EMPTY_LOAD:
                bins[source].remove(load)
                insort(bins[target], load)
                totals[source] -= load[0]
                totals[target] += load[0]


def _find_best_swap(heavy_bin: list[Load], light_bin: list[Load], gap: int) -> tuple[Load, Load] | None:
    """Return a load from each bin whose difference is closest to half of `gap`, or None if no swap reduces `gap`."""
    best_swap, smallest_gap = None, gap
    for heavy_load in heavy_bin:
        ideal_index = bisect_left(light_bin, (heavy_load[0] - gap // 2,))
        for light_load in light_bin[max(ideal_index - 1, 0) : ideal_index + 1]:
            if (new_gap := abs(gap - 2 * (heavy_load[0] - light_load[0]))) < smallest_gap:
                best_swap, smallest_gap = (heavy_load, light_load), new_gap
    return best_swap
