"""The `suitelens mark` command."""

import argparse
import os
import re
from collections import Counter, defaultdict
from collections.abc import Set

from suitelens.cli.arguments import CommandParser, get_config_arguments
from suitelens.cli.rewriting import ChangeWriter, add_rewrite_options, print_status
from suitelens.config.pytest_config import PytestConfig, load_config
from suitelens.config.settings import load_settings
from suitelens.errors import SourceError, UsageError
from suitelens.parallel import raise_gc_threshold
from suitelens.project.project import Project
from suitelens.report.formatting import format_count, join_words
from suitelens.results.merge import ResultsFile, merge_results
from suitelens.results.reader import read_results
from suitelens.rewrite.marks.default_run import DefaultRun
from suitelens.rewrite.marks.editing import MarkerEditor
from suitelens.rewrite.marks.evidence import find_measured_rootdir
from suitelens.rewrite.marks.planning import MarkerPlan, group_dependent_files, plan_markers
from suitelens.rewrite.marks.targets import MarkerSite, MarkerTarget, MarkerTargetFinder, aggregate_measurements
from suitelens.sizes import TestSize

EXAMPLES = ("suitelens mark suitelens-report/results.json", "suitelens mark --write linux.json macos.json")
MAX_LISTED_TESTS = 10
IMPLICIT_MARKER_REASON = "its marker comes from an alias, a single case or a hook"
NO_SITE_REASON = "no marker can be added without affecting other tests, or a file outside the project"


def run(arguments: list[str]) -> int:
    parser = CommandParser("mark", usage="%(prog)s [options] RESULTS ...", examples=EXAMPLES)
    parser.add_argument("results", nargs="+", metavar="RESULTS", help="a file that `size` or `audit` wrote")
    add_rewrite_options(parser)
    parser.add_argument("--shrink", action="store_true", help="also lower markers that are larger than was measured")
    parser.add_argument("--allow-deselect", action="store_true", help="also mark tests that then leave the default run")
    parser.add_argument("--allow-stale", action="store_true", help="also mark tests whose code changed after the run")
    options = parser.parse_intermixed_args(arguments)
    raise_gc_threshold()
    results_files = [ResultsFile(path, read_results(path)) for path in options.results]
    measurements = aggregate_measurements([file.results for file in results_files])
    config = _load_measured_config(options, results_files)
    if measurements and not any(os.path.exists(os.path.join(config.rootdir, path)) for path in measurements):
        raise UsageError(f"no test of {options.results[0]} is under {config.rootdir}: pass the run's --rootdir")
    project = Project(config, load_settings(config.rootdir))
    finder = MarkerTargetFinder(project, measurements, merge_results(results_files)[0], allow_stale=options.allow_stale)
    # A plain pytest run does not get the options of this command.
    configs = [config, load_config([], config.rootdir)]
    plan = plan_markers(
        finder.targets, DefaultRun(project, configs), shrink=options.shrink, deselect=options.allow_deselect
    )

    with ChangeWriter(config.rootdir, write_files=options.write, output_file=options.output_file) as writer:
        for error in (*project.iter_conftest_errors(), *finder.errors):
            writer.report_error(error)
        _apply_plan(project, plan, writer)
        writer.write_diff()
        changed_paths = {project.get_real_path(change.source.path) for change in writer.changes}
        applied_sizes = {site: size for site, size in plan.new_sizes.items() if site.real_path in changed_paths}
        _print_unchanged_tests(finder, plan, shrink=options.shrink)
        _print_registration_note(configs, set(applied_sizes.values()))
        has_stale_tests = any(target.is_stale for target in finder.targets)
        _print_summary(
            plan, applied_sizes.keys(), len(changed_paths), is_written=options.write, has_stale_tests=has_stale_tests
        )
    return writer.exit_code


def _load_measured_config(options: argparse.Namespace, files: list[ResultsFile]) -> PytestConfig:
    arguments = get_config_arguments(options)
    config = load_config([*arguments, *([os.path.abspath(options.rootdir)] if options.rootdir else [])])
    if (
        options.rootdir
        or options.config_file
        or (rootdir := find_measured_rootdir(files, config.rootdir)) == config.rootdir
    ):
        return config
    print_status(f"The results are of the project in {os.path.relpath(rootdir)}, to which paths are relative.")
    return load_config([*arguments, "--rootdir=."], rootdir)


def _apply_plan(project: Project, plan: MarkerPlan, writer: ChangeWriter) -> None:
    sizes_by_real_path: dict[str, dict[int, TestSize | None]] = defaultdict(dict)
    for site, size in plan.new_sizes.items():
        sizes_by_real_path[site.real_path][site.line] = size
    paths = {site.real_path: site.path for site in plan.new_sizes}
    for group in group_dependent_files(plan.new_sizes):
        try:
            editors = ((MarkerEditor(project, paths[path]), sizes_by_real_path[path]) for path in group)
            is_applied = writer.add_changes([editor.build_change(sizes) for editor, sizes in editors])
        except SourceError as error:
            writer.report_error(error)
            is_applied = False
        if not is_applied and len(group) > 1:
            names = ", ".join(project.get_relative_path(paths[path]) for path in group)
            print_status(f"These edits depend on each other, so they are made together or not at all: {names}")


def _print_registration_note(configs: list[PytestConfig], sizes: set[TestSize | None]) -> None:
    for config in configs:
        registered = {line.partition(":")[0].partition("(")[0].strip() for line in config.get_ini("markers")}
        filters = [*config.get_ini("filterwarnings"), *(config.parse_arguments().values["pythonwarnings"] or ())]
        has_error_filter = any(
            re.fullmatch(r"error(::(.*\.)?(User|Pytest|PytestUnknownMark)?Warning)?", line) for line in filters
        )
        setting = (
            "--strict-markers" if config.is_strict("markers") else has_error_filter and "the warning filter `error`"
        )
        if setting and (names := [size.value for size in TestSize if size in sizes and size not in registered]):
            print_status(
                f"With {setting}, these tests fail to collect wherever suitelens is not installed. "
                f"Register {join_words(names)} in pytest's `markers` setting."
            )
            return


def _print_unchanged_tests(finder: MarkerTargetFinder, plan: MarkerPlan, *, shrink: bool) -> None:
    for target, size in list(plan.blocked_targets.items())[:MAX_LISTED_TESTS]:
        reason = IMPLICIT_MARKER_REASON if target.implicit_size else NO_SITE_REASON
        print_status(f"{target.nodeid}: should be {size}, but {reason}")
    if len(plan.blocked_targets) > MAX_LISTED_TESTS:
        print_status(f"... and {len(plan.blocked_targets) - MAX_LISTED_TESTS:,} more like these.")
    for target, cause in plan.excluded_targets.items():
        outcome = "leaves" if target in plan.resized_targets else "needs --allow-deselect, as it would leave"
        print_status(
            f"{target.nodeid}: {outcome} the default run when marked {target.measured_size}, because of {cause}"
        )
    _print_missing_evidence(finder.targets)
    unmeasured_functions = {target.function_key for target in finder.targets if target.measured_size is None}
    measured_targets = [target for target in finder.targets if target.function_key not in unmeasured_functions]
    if unmeasured_count := sum(not target.missing_evidence for target in finder.targets) - len(measured_targets):
        functions = format_count(unmeasured_count, "test function")
        print_status(f"Left {functions} unchanged, because a case was skipped, failed or did not run.")
    unmarked_functions = {
        target.function_key for target in finder.targets if target.measured_size and not target.marked_size
    }
    blockers = (
        target for target in finder.targets if not target.measured_size and target.function_key in unmarked_functions
    )
    if blocker := next(blockers, None):
        print_status(f"A shared test needs results from every class that runs it. {blocker.nodeid} has none.")
    oversized_count = sum(
        target.measured_size.rank < target.marked_size.rank
        for target in measured_targets
        if target not in plan.resized_targets and target.measured_size and target.marked_size
    )
    if oversized_count and not shrink:
        functions = format_count(oversized_count, "test function")
        print_status(f"{functions} measured smaller than marked; --shrink lowers markers.")
    if finder.removed_count:
        print_status(f"Ignored {format_count(finder.removed_count, 'result')} of tests that no longer exist.")


def _print_missing_evidence(targets: list[MarkerTarget]) -> None:
    counts = Counter[str]()
    for target in targets:
        if reason := target.missing_evidence:
            counts[reason] += 1
            if counts[reason] <= MAX_LISTED_TESTS:
                print_status(f"{target.nodeid}: left unchanged, because {reason}")
    if omitted_count := sum(max(count - MAX_LISTED_TESTS, 0) for count in counts.values()):
        print_status(f"... and {omitted_count:,} more like these.")
    if stale_count := sum(target.is_stale for target in targets):
        functions = format_count(stale_count, "test function")
        print_status(f"The results of {functions} are stale. Measure again, or pass --allow-stale to use them.")


def _print_summary(
    plan: MarkerPlan, edited_sites: Set[MarkerSite], file_count: int, *, is_written: bool, has_stale_tests: bool
) -> None:
    if not file_count:
        is_pending = plan.new_sizes or plan.excluded_targets or has_stale_tests
        print_status("No marker was changed." if is_pending else "No marker needs to change.")
        return
    counts = Counter(size for target, size in plan.resized_targets.items() if not edited_sites.isdisjoint(target.sites))
    breakdown = ", ".join(f"{counts[size]:,} {size}" for size in TestSize if counts[size])
    summary = (
        f"{format_count(counts.total(), 'test function')} ({breakdown}) "
        f"with {format_count(len(edited_sites), 'edit')} in {format_count(file_count, 'file')}."
    )
    print_status(f"Marked {summary}" if is_written else f"Would mark {summary} Add --write to do so.")
