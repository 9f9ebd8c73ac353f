"""Compute the statistics of a run once. The terminal, Markdown and HTML reports only format them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from suitelens.report.costs import Cause, TimePart, rank_causes, split_run_time
from suitelens.report.formatting import format_count, format_duration, format_percent
from suitelens.results.document import OUTCOMES, RecordedTest, Results
from suitelens.sizes import TestSize

MAX_SKIPPED_MODULES = 2


@dataclass(frozen=True)
class PyramidTier:
    size: TestSize
    test_count: int
    share: float
    """`test_count` as a percentage of the tests that have a size."""
    seconds: float
    time_share: float
    target: float | None
    """The minimum `share` for small tests, and the maximum for the other sizes."""
    is_missed: bool

    @property
    def target_description(self) -> str:
        if self.target is None:
            return ""
        return f"at {'least' if self.size is TestSize.SMALL else 'most'} {self.target:g}%"


class MarkerMismatches(NamedTuple):
    """Counts of the tests whose size marker differs from their measured size."""

    missing: int
    too_small: int
    too_large: int

    @property
    def sentence(self) -> str:
        pairs = zip(self, ("with no size marker", "marked too small", "marked too large"), strict=True)
        return ", ".join(f"{format_count(count, 'test')} {phrase}" for count, phrase in pairs if count)


@dataclass(frozen=True)
class RunSummary:
    results: Results
    has_run: bool
    seconds: float
    """The time in tests and their fixtures."""
    outcome_counts: dict[str, int]
    pyramid: list[PyramidTier]
    causes: list[Cause]
    time_parts: list[TimePart]
    module_durations: list[tuple[str, float]]
    markers: MarkerMismatches

    @property
    def module_rows(self) -> list[tuple[str, str, str]]:
        """The duration, share and path of each module that took any time, as text."""
        return _format_shares([(path, seconds) for path, seconds in self.module_durations if seconds])

    @property
    def size_rows(self) -> list[tuple[str, str, str, str]]:
        """The size, test count, share and duration of each tier, as text."""
        durations = [format_duration(tier.seconds) if self.has_run else "" for tier in self.pyramid]
        pairs = zip(self.pyramid, durations, strict=True)
        return [(tier.size, f"{tier.test_count:,}", format_percent(tier.share), duration) for tier, duration in pairs]

    @property
    def unsized_count(self) -> int:
        return len(self.results.tests) - sum(tier.test_count for tier in self.pyramid)

    @property
    def rule_counts(self) -> list[tuple[str, str, int]]:
        """The code, name and finding count of each rule that has findings, in descending order of count."""
        counts = Counter(sorted((finding.rule, finding.name) for finding in self.results.findings or ()))
        return [(code, name, count) for (code, name), count in counts.most_common()]

    @property
    def headline(self) -> str:
        total = format_count(len(self.results.tests), "test")
        if not self.has_run:
            return f"{total}, not run" if self.outcome_counts else total
        outcomes = (f"{count:,} {outcome.replace('_', ' ')}" for outcome, count in self.outcome_counts.items())
        return f"{total} in {' '.join(self.duration_texts).strip()}: {', '.join(outcomes)}"

    @property
    def duration_texts(self) -> tuple[str, str]:
        """The duration of the run, and a phrase about its workers or shards, which may be empty."""
        runs = self.results.runs
        total = format_duration(sum(run.duration * run.workers for run in runs) if runs else self.seconds)
        if len(runs) == 1 and runs[0].workers > 1:
            return format_duration(runs[0].duration), f"on {runs[0].workers} workers ({total} in all)"
        return total, f"over {len(runs):,} runs" if len(runs) > 1 else ""

    @property
    def time_rows(self) -> list[tuple[str, str, str]]:
        """The duration, share and label of each part of the run's time, as text."""
        return _format_shares(self.time_parts)

    @property
    def unsized_note(self) -> str:
        reason = "not run to completion" if self.has_run else "not run"
        return (
            f"{format_count(self.unsized_count, 'test')} with no size: unmarked, and {reason}"
            if self.unsized_count
            else ""
        )

    @property
    def caveats(self) -> list[str]:
        """A sentence for each reason why the statistics may not cover the whole suite."""
        results, caveats = self.results, []
        if results.shard:
            caveats.append(f"This is shard {results.shard.index} of {results.shard.count}.")
        if not results.tests and results.deselected_count:
            caveats.append(
                f"No tests to run: the arguments deselect all {format_count(results.deselected_count, 'test')}."
            )
        elif not (results.tests or results.shard or results.errors):
            caveats.append(
                "The suite is empty, as no tests were collected: check the paths, `testpaths` and `python_files`."
            )
        elif results.tests and not self.has_run:
            caveats.append("Nothing was measured: no test ran, and sizes are what the markers claim.")
        if results.incomplete_reasons or (self.has_run and not results.complete):
            caveats.append(f"Incomplete: {'; '.join(results.incomplete_reasons) or 'some tests did not run'}.")
        for label, test_count in Counter([*test.exemptions for test in results.tests]).most_common():
            caveats.append(f"The exemption `{label}` removes a resource type from {format_count(test_count, 'test')}.")
        if modules := results.skipped_modules:
            names = ", ".join(modules[:MAX_SKIPPED_MODULES]) + (
                " and more" if len(modules) > MAX_SKIPPED_MODULES else ""
            )
            caveats.append(
                f"{format_count(len(modules), 'module')} skipped during collection, and not counted: {names}."
            )
        if results.undecided:
            files = "the suite" if "." in results.undecided else format_count(len(results.undecided), "file")
            caveats.append(f"The count is an estimate: static analysis cannot decide {files}.")
        return caveats

    @property
    def missed_targets(self) -> list[str]:
        """A sentence for each missed target. Empty for a partial run, because targets apply to the whole suite."""
        shard = self.results.shard
        if not self.results.complete or (shard and shard.count > 1):
            return []
        return [
            f"{format_percent(tier.share)} of the tests are {tier.size}, and the target is {tier.target_description}"
            for tier in self.pyramid
            if tier.is_missed
        ]


def summarize_results(results: Results) -> RunSummary:
    tests = results.tests
    outcome_counts = Counter(test.outcome for test in tests)
    has_run = outcome_counts["not_run"] < len(tests)
    seconds_by_path = defaultdict[str, float](float)
    for test in tests:
        seconds_by_path[test.path] += test.total_duration
    return RunSummary(
        results,
        has_run,
        seconds=sum(seconds_by_path.values()),
        outcome_counts={name: outcome_counts[name] for name in (*OUTCOMES, *outcome_counts) if name in outcome_counts},
        pyramid=_build_pyramid(tests, results.size_targets if has_run else {}, has_run=has_run),
        causes=rank_causes(results) if has_run else [],
        time_parts=split_run_time(results) if has_run else [],
        module_durations=sorted(seconds_by_path.items(), key=lambda item: (-item[1], item[0])),
        markers=_count_marker_mismatches(tests),
    )


def describe_run(results: Results) -> list[str]:
    """Return the date and the commit of `results`, as far as they are known."""
    date = results.started_at and f"{results.started_at[:16].replace('T', ' ')} UTC"
    return [text for text in (date, results.commit and f"commit {results.commit[:7]}") if text]


def _format_shares(parts: Sequence[tuple[str, float]]) -> list[tuple[str, str, str]]:
    total = sum(seconds for _, seconds in parts)
    return [
        (format_duration(seconds), format_percent(_compute_percentage(seconds, total)), label)
        for label, seconds in parts
    ]


def _compute_percentage(part: float, total: float) -> float:
    return part / total * 100 if total else 0.0


def _count_marker_mismatches(tests: Sequence[RecordedTest]) -> MarkerMismatches:
    pairs = [(test.current_size, test.suggested_size) for test in tests if test.suggested_size]
    differences = [marked.rank - measured.rank for marked, measured in pairs if marked]
    too_small, too_large = sum(value < 0 for value in differences), sum(value > 0 for value in differences)
    return MarkerMismatches(len(pairs) - len(differences), too_small, too_large)


def _build_pyramid(tests: Sequence[RecordedTest], targets: Mapping[str, float], *, has_run: bool) -> list[PyramidTier]:
    """Return the tiers, smallest first. xlarge tests count as large unless `targets` has an entry for xlarge."""
    tier_by_size = {size: size for size in TestSize}
    if TestSize.XLARGE not in targets:
        tier_by_size[TestSize.XLARGE] = TestSize.LARGE
    counts: Counter[TestSize] = Counter()
    durations: defaultdict[TestSize, float] = defaultdict(float)
    for test in tests:
        if size := test.size:
            counts[tier_by_size[size]] += 1
            durations[tier_by_size[size]] += test.total_duration
    # Without a run, only the marked tests have a size, and they do not represent the suite.
    total_count, total_seconds = counts.total() if has_run else len(tests), sum(durations.values())

    tiers = []
    # A tier may use the share that larger tiers leave unused, so making a large test medium never misses a target.
    unused_share = 0.0
    for size in reversed(dict.fromkeys(tier_by_size.values())):
        share, target = _compute_percentage(counts[size], total_count), targets.get(size)
        if target is None or not total_count:
            is_missed = False
        elif size is TestSize.SMALL:
            is_missed = round(share - target, 9) < 0
        else:
            is_missed = round(share - target - unused_share, 9) > 0
            unused_share = max(0.0, unused_share + target - share)
        time_share = _compute_percentage(durations[size], total_seconds)
        tiers.append(PyramidTier(size, counts[size], share, durations[size], time_share, target, is_missed))
    return tiers[::-1]
