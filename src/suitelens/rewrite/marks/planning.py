"""Choose the fewest markers that give each test its size.

`-m small` selects a test in a module marked small even if the test itself is marked medium. A marker is therefore
placed only where all the tests under it have that size. One that becomes incorrect is replaced, never overridden.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from suitelens.rewrite.marks.default_run import DefaultRun
from suitelens.rewrite.marks.targets import FUNCTION_LEVEL, MarkerSite, MarkerTarget, get_largest_size
from suitelens.sizes import TestSize, resolve_marked_size


@dataclass(frozen=True, slots=True)
class MarkerPlan:
    new_sizes: dict[MarkerSite, TestSize | None]
    """The new size of each site that changes. None removes its marker."""
    resized_targets: dict[MarkerTarget, TestSize]
    blocked_targets: dict[MarkerTarget, TestSize]
    """The tests that require a size that no safe edit can give them."""
    excluded_targets: dict[MarkerTarget, str]
    """The tests whose new size would keep a test out of the default run, with what would exclude it."""


def plan_markers(
    targets: Sequence[MarkerTarget], default_run: DefaultRun, *, shrink: bool, deselect: bool
) -> MarkerPlan:
    """Only `shrink` reduces a marker that is larger than measured, and only `deselect` resizes `excluded_targets`."""
    required_sizes = _compute_required_sizes(targets, shrink)
    resized = {target: size for target, size in required_sizes.items() if target.implicit_size is None}
    excluded: dict[MarkerTarget, str] = {}
    while True:
        assignment = _MarkerAssignment(targets, resized)
        if not (dropped := assignment.find_blocked_targets()):
            excluded |= (exclusions := assignment.find_excluded_targets(default_run))
            function_keys = {target.function_key for target in exclusions}
            if deselect or not (dropped := {target for target in resized if target.function_key in function_keys}):
                break
        resized = {target: size for target, size in resized.items() if target not in dropped}
    unchanged = {target: size for target, size in required_sizes.items() if target not in resized}
    blocked = {target: size for target, size in unchanged.items() if target not in excluded}
    new_sizes = {site: size for site, size in assignment.new_sizes.items() if size is not site.size}
    return MarkerPlan(new_sizes, resized, blocked, excluded)


def group_dependent_files(sites: Collection[MarkerSite]) -> list[list[str]]:
    """Partition the real paths of the edited `sites`. Files are in one group if their edits affect the same test."""
    groups = {site.real_path: [site.real_path] for site in sites}
    first_paths: dict[MarkerTarget, str] = {}
    for site in sites:
        for target in site.targets:
            first_group = groups[first_paths.setdefault(target, site.real_path)]
            smaller, larger = sorted((first_group, groups[site.real_path]), key=len)
            if smaller is not larger:
                larger += smaller
                groups |= dict.fromkeys(smaller, larger)
    return sorted(map(sorted, {id(group): group for group in groups.values()}.values()))


def _compute_required_sizes(targets: Sequence[MarkerTarget], shrink: bool) -> dict[MarkerTarget, TestSize]:
    """Return the new size of each test whose markers must change. Tests that share a function get the same size."""
    targets_by_function = defaultdict(list)
    for target in targets:
        targets_by_function[target.function_key].append(target)
    required_sizes: dict[MarkerTarget, TestSize] = {}
    for group in targets_by_function.values():
        if all(target.measured_size for target in group):
            size = get_largest_size(target.measured_size for target in group)
            if any(_needs_resizing(target, size, shrink) for target in group):
                if not shrink:
                    size = get_largest_size([size, *(target.marked_size for target in group)])
                required_sizes |= {target: size for target in group if target.marked_size is not size}
    for target in targets:  # A test under a smaller marker keeps its size, and that marker is replaced.
        explicit_size = None if target.implicit_size else target.site_size
        if target.measured_size and explicit_size and _find_incorrect_sites(target, explicit_size):
            required_sizes.setdefault(target, explicit_size)
    return required_sizes


def _needs_resizing(target: MarkerTarget, group_size: TestSize, shrink: bool) -> bool:
    """`group_size` is the largest measured size among the tests that share the function of `target`."""
    size = target.marked_size
    if size is None or (target.measured_size and size.rank < target.measured_size.rank):
        return True
    return shrink and size.rank > group_size.rank


class _MarkerAssignment:
    """A greedy assignment of sizes to sites that tries to give each test in `resized` its new size."""

    def __init__(self, targets: Sequence[MarkerTarget], resized: dict[MarkerTarget, TestSize]) -> None:
        self._resized = resized
        self._incorrect_sites = {*_find_incorrect_sites(target, size) for target, size in resized.items()}
        self.new_sizes: dict[MarkerSite, TestSize | None] = {}
        self.new_sizes.update((site, None) for site in self._incorrect_sites if site.is_editable)
        self._unsatisfied = {
            target for target in targets if self._get_planned_size(target) is not self._get_required_size(target)
        }
        sites = dict.fromkeys(*target.sites for target in targets if target in self._unsatisfied)
        for site in sorted(sites, key=self._get_priority):
            if (size := self._find_uniform_size(site)) and self._should_mark(site):
                self.new_sizes[site] = size
                self._unsatisfied -= {target for target in site.targets if self._get_planned_size(target) is size}

    def find_blocked_targets(self) -> set[MarkerTarget]:
        """Return the tests that cannot be resized without giving them, or another test, an incorrect size."""
        mutable_sites = {site for site, size in self.new_sizes.items() if size or site.is_removable}
        immutable_sites = self._incorrect_sites - mutable_sites
        for target in self._unsatisfied - self._resized.keys():
            immutable_sites.update(self._incorrect_sites.intersection(target.sites))
        return {
            target
            for target, size in self._resized.items()
            if target in self._unsatisfied or not immutable_sites.isdisjoint(_find_incorrect_sites(target, size))
        }

    def find_excluded_targets(self, default_run: DefaultRun) -> dict[MarkerTarget, str]:
        """A test that keeps its size can lose an outer marker, which is attributed to the tests that remove it."""
        exclusions: dict[MarkerTarget, str] = {}
        for target in dict.fromkeys(*site.targets for site in self.new_sizes):
            old_sizes = {site.size for site in target.sites if site.size}
            new_sizes = {size for site in target.sites if (size := self.new_sizes.get(site, site.size))}
            if old_sizes != new_sizes and (cause := default_run.find_exclusion(target, old_sizes, new_sizes)):
                edited_sites = (site for site in target.sites if site in self._incorrect_sites)
                origins = [target] if target in self._resized else [*site.targets for site in edited_sites]
                exclusions |= {origin: cause for origin in origins if origin in self._resized}
        return exclusions

    def _get_priority(self, site: MarkerSite) -> tuple[bool, int, int, int]:
        """Prefer a site that must be edited anyway, then the widest one, then a class over its base classes."""
        return site not in self._incorrect_sites, site.level, -len(site.targets), site.targets[0].sites.index(site)

    def _get_required_size(self, target: MarkerTarget) -> TestSize | None:
        return self._resized.get(target) or target.site_size

    def _get_planned_size(self, target: MarkerTarget) -> TestSize | None:
        sizes = (self.new_sizes.get(site, site.size) for site in target.sites)
        return resolve_marked_size([size] for size in sizes if size) or target.implicit_size

    def _find_uniform_size(self, site: MarkerSite) -> TestSize | None:
        """Return the size that every test under `site` requires, if `site` can receive a new marker of that size."""
        sizes = {self._get_required_size(target) for target in site.targets}
        if not site.is_editable or self.new_sizes.get(site, site.size) or len(sizes) > 1:
            return None
        size = sizes.pop()
        is_confirmed = all(target.measured_size and target.implicit_size in (None, size) for target in site.targets)
        return size if is_confirmed or site.level == FUNCTION_LEVEL else None

    def _should_mark(self, site: MarkerSite) -> bool:
        """Return whether a marker at `site` helps. A single unmarked test is marked at its closest site if possible."""
        unsatisfied = [target for target in site.targets if target in self._unsatisfied]
        if len(unsatisfied) != 1 or len(site.targets) == 1 or site in self._incorrect_sites:
            return bool(unsatisfied)
        closest_site = unsatisfied[0].sites[0]
        return closest_site is site or self._find_uniform_size(closest_site) is None


def _find_incorrect_sites(target: MarkerTarget, new_size: TestSize) -> list[MarkerSite]:
    """Return the sites whose marker has the test's old size, or any size that is smaller than `new_size`."""
    return [
        site
        for site in target.sites
        if site.size and site.size is not new_size and (site.size is target.site_size or site.size.rank < new_size.rank)
    ]
