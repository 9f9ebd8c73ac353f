"""The `suitelens parametrize` command."""

import os
from collections import defaultdict

from suitelens.cli.arguments import CommandParser, get_config_arguments
from suitelens.cli.rewriting import ChangeWriter, add_rewrite_options, print_status
from suitelens.errors import SourceError
from suitelens.nodeids import get_local_id, get_nodeid_path, split_nodeid, split_parameters
from suitelens.parallel import raise_gc_threshold
from suitelens.paths import is_inside
from suitelens.project.project import Project
from suitelens.report.formatting import escape_unprintable, format_count
from suitelens.rewrite.merge.planner import FileMergePlan, Merge, MergePlanner
lazy from suitelens.rewrite.merge.verify import MergeVerifier

EXAMPLES = ("suitelens parametrize tests", "suitelens parametrize --write tests/test_cart.py::test_total_empty")


def run(arguments: list[str]) -> int:
    parser = CommandParser("parametrize", usage="%(prog)s [options] [PATH ...]", examples=EXAMPLES)
    parser.add_argument("paths", nargs="*", metavar="PATH", help="a file, a directory, or a test's or class's node ID")
    add_rewrite_options(parser)
    parser.add_argument("--no-verify", action="store_true", help="run no tests, and skip the merges that need a run")
    parser.add_argument("--large", action="store_true", help="also merge the larger groups of PY-TEST0017")
    parser.add_argument("--subtests", action="store_true", help="also merge unittest.TestCase methods, with subTest")
    options = parser.parse_intermixed_args(arguments)
    raise_gc_threshold()
    project = Project.from_paths(
        list(map(get_nodeid_path, options.paths)), config_arguments=get_config_arguments(options)
    )
    merges = []
    with ChangeWriter(project.rootdir, write_files=options.write, output_file=options.output_file) as writer:
        for error in project.errors:
            writer.report_error(f"{project.get_relative_path(error.path)}: {error.cause}")
        for error in project.iter_conftest_errors():
            writer.report_error(error)
        planner = MergePlanner(
            project, large=options.large, subtests=options.subtests, can_verify=not options.no_verify
        )
        plans = _plan_merges(planner, options.paths, writer)
        if options.write and not options.no_verify and (active_plans := [plan for plan in plans if plan.merges]):
            print_status(f"Running {format_count(len(active_plans), 'module')} with and without the merges...")
            for message in MergeVerifier(project).verify_plans(active_plans):
                writer.report_error(message)
        for plan in plans:
            renames = "".join(f"{line}\n" for merge in plan.merges for line in _format_renames(merge))
            try:
                if plan.merges and writer.add_changes([plan.build_change(plan.merges)], renames):
                    merges += plan.merges
            except SourceError as error:
                writer.report_error(error)
        writer.write_diff()
        _print_merges(merges, is_written=options.write)
        _print_rejections(plans)
        _print_summary(plans, merges, len(writer.changes), is_written=options.write)
    return writer.exit_code


def _plan_merges(planner: MergePlanner, arguments: list[str], writer: ChangeWriter) -> list[FileMergePlan]:
    project = planner.project
    selectors_by_path, unrestricted_paths = defaultdict(set), []
    for path, local_id in map(split_nodeid, arguments):
        if local_id:
            selectors_by_path[os.path.abspath(path)].add(split_parameters(local_id)[0])
        else:
            unrestricted_paths.append(os.path.abspath(path))
    # A file that symlinks point to is rewritten once, under its real path if that is one of the test modules.
    paths = sorted(project.list_test_modules(), key=lambda path: path == project.get_real_path(path))
    plans = []
    for path in sorted({project.get_real_path(path): path for path in paths}.values()):
        is_unrestricted = any(is_inside(path, argument) for argument in unrestricted_paths)
        selectors = None if is_unrestricted else selectors_by_path.get(path)
        try:
            plans.append(planner.plan_file(path, selectors))
        except SourceError as error:
            writer.report_error(error)
    return plans


def _format_renames(merge: Merge) -> list[str]:
    return [escape_unprintable(f"{old} -> {new}") for old, new in merge.renames.items()]


def _print_merges(merges: list[Merge], *, is_written: bool) -> None:
    """Without --write, stdout has the diff, so the renames go to stderr."""
    for merge in merges:
        for line in () if is_written else _format_renames(merge):
            print_status(line)
        if merge.verification_reason and not is_written:
            print_status(f"  note: {merge.verification_reason}, so --write applies this merge only if it is verified")


def _print_rejections(plans: list[FileMergePlan]) -> None:
    for plan in sorted(plans, key=lambda plan: plan.relative_path):
        for rejection in sorted(plan.rejections, key=lambda rejection: rejection.line):
            tests = f"{get_local_id(rejection.nodeids[0])} and {format_count(len(rejection.nodeids) - 1, 'sibling')}"
            print_status(f"{plan.relative_path}:{rejection.line}: not merging {tests}: {rejection.reason}")


def _print_summary(plans: list[FileMergePlan], merges: list[Merge], file_count: int, *, is_written: bool) -> None:
    rejected_count = sum(len(plan.rejections) for plan in plans)
    details = f" {format_count(rejected_count, 'group')} rejected." if rejected_count else ""
    if suppressed_count := sum(plan.suppressed_count for plan in plans):
        details += f" {format_count(suppressed_count, 'group')} suppressed by a comment or setting."
    if not merges:
        print_status(f"Nothing {'was merged' if rejected_count else 'to merge'}.{details}")
        return
    tests = format_count(sum(len(merge.nodeids) for merge in merges), "test")
    summary = f"{tests} into {len(merges):,} in {format_count(file_count, 'file')}.{details}"
    print_status(f"Merged {summary}" if is_written else f"Would merge {summary} Add --write to do so.")
