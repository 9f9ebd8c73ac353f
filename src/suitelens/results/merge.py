"""Merge the results of several runs, usually the shards of one suite."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from suitelens.results.document import RecordedError, RecordedTest, Results
from suitelens.results.timing import merge_timings

LIST_FIELDS = ("undecided", "undecided_reasons", "incomplete_reasons", "gate_failures", "skipped_modules")
RUN_FIELDS = ("tests", "shard", "fixtures", "hotspots")
_get_finding_key = attrgetter("path", "span.line", "span.column", "rule", "message")


class ResultsFile(NamedTuple):
    path: str
    results: Results


def merge_results(files: Sequence[ResultsFile]) -> tuple[Results, list[str]]:
    """Return the results, and a message for each missing, duplicate or mismatched shard, which is also in `errors`."""
    runs = sorted((file.results for file in files), key=lambda run: run.shard.index if run.shard else 0)
    gaps = list(_find_shard_gaps(files))
    problems = [*gaps, *_find_duplicate_shards(files)]
    errors = [*(RecordedError(".", problem) for problem in problems), *(error for run in runs for error in run.errors)]
    if len(runs) == 1:
        merged = replace(runs[0], shard=None)
    else:
        # A field that is not merged here describes the project, and comes from the first run that has it.
        values = {name: next((vars(run)[name] for run in runs if vars(run)[name]), None) for name in vars(runs[0])}
        merged = Results([], **{name: value for name, value in values.items() if value and name not in RUN_FIELDS})
        for name in LIST_FIELDS:
            setattr(merged, name, list(dict.fromkeys(text for run in runs for text in getattr(run, name))))
        merge_timings(runs, merged)
        merged.tests = _deduplicate_tests(runs)
    merged.complete, merged.errors = not gaps and all(run.complete for run in runs), list(dict.fromkeys(errors))
    merged.sources, merged.case_counts = _merge_sources(runs), {**run.case_counts for run in runs}
    merged.modules = _merge_modules(runs)
    if audits := [run for run in runs if run.findings is not None]:
        # The audit of each shard checks the whole suite, so the shards report the same findings.
        findings_by_key = {_get_finding_key(finding): finding for run in audits for finding in run.findings or ()}
        merged.findings = [findings_by_key[key] for key in sorted(findings_by_key)]
        zero_counts = dict.fromkeys((rule for run in audits for rule in run.counts or ()), 0)
        merged.counts = zero_counts | Counter(finding.rule for finding in merged.findings)
        merged.merges = {fingerprint: source for run in audits for fingerprint, source in (run.merges or {}).items()}
    return merged, problems


def _merge_sources(runs: Sequence[Results]) -> dict[str, dict[str, str]]:
    """Keep only the digests on which all runs that have the file agree."""
    sources: dict[str, dict[str, str]] = {}
    for path, digests in (*run.sources.items() for run in runs):
        sources[path] = {
            name: digest for name, digest in sources.get(path, digests).items() if digests.get(name) == digest
        }
    return sources


def _merge_modules(runs: Sequence[Results]) -> dict[str, str]:
    """A module on whose digest the runs disagree gets an empty one."""
    modules: dict[str, str] = {}
    for path, digest in (*run.modules.items() for run in runs):
        modules[path] = digest if modules.get(path, digest) == digest else ""
    return modules


def _deduplicate_tests(runs: Sequence[Results]) -> list[RecordedTest]:
    """Keep one record of a test that several runs have. Tests with equal IDs within one run remain separate."""
    tests_by_key: dict[tuple[str, int], RecordedTest] = {}
    for run in runs:
        occurrence_counts = Counter[str]()
        for test in run.tests:
            key = test.nodeid, occurrence_counts[test.nodeid]
            occurrence_counts[test.nodeid] += 1
            tests_by_key[key] = max(test, tests_by_key.get(key, test), key=get_record_precedence)
    return list(tests_by_key.values())


def get_record_precedence(test: RecordedTest) -> tuple[bool, int, bool]:
    """Return the key that ranks duplicate records: a failure first, then the larger size, then a complete test."""
    return test.failed, test.suggested_size.rank if test.suggested_size else -1, test.complete


def _find_shard_gaps(files: Sequence[ResultsFile]) -> Iterator[str]:
    """Yield a message for each reason why the shards in `files` may not cover the whole suite."""
    shards_by_path = {file.path: file.results.shard for file in files if file.results.shard}
    if not shards_by_path:
        return
    (first_path, first_shard), *other_shards = shards_by_path.items()
    shard_count = first_shard.count
    for path, shard in other_shards:
        if shard.count != shard_count:
            yield f"{path} is one of {shard.count} shards, but {first_path} is one of {shard_count}"
        elif shard.plan != first_shard.plan:
            yield (
                f"{path} and {first_path} come from different splits of the suite, so tests may be missing: "
                "give every shard the same commit, arguments and sizes file"
            )
    indexes = sorted({shard.index for shard in shards_by_path.values() if shard.count == shard_count})
    for previous_index, next_index in zip([0, *indexes], [*indexes, shard_count + 1], strict=True):
        if next_index - previous_index == 2:
            yield f"shard {previous_index + 1} of {shard_count} is missing"
        elif next_index - previous_index > 2:
            yield f"shards {previous_index + 1} to {next_index - 1} of {shard_count} are missing"


def _find_duplicate_shards(files: Sequence[ResultsFile]) -> Iterator[str]:
    paths_by_shard = defaultdict(list)
    for path, results in files:
        if results.shard:
            paths_by_shard[results.shard.index, results.shard.count].append(path)
    for (index, count), paths in sorted(paths_by_shard.items()):
        if len(paths) > 1:
            yield f"shard {index} of {count} is repeated: {', '.join(paths)}"
