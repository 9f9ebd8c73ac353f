"""`suitelens audit`: collect, check and size the suite, then write the report."""

import argparse
import sys

from suitelens.audit.output import OutputDirectory, add_findings, build_next_steps_section
from suitelens.audit.run import collect_suite_statically, measure_suite
from suitelens.check.runner import run_check
from suitelens.cli.arguments import CommandParser
from suitelens.cli.report import add_report_options, get_output_format, read_and_merge, write_report
from suitelens.collection.results import INTERRUPTED, NO_TESTS, OK, TESTS_FAILED
from suitelens.config.pytest_config import load_config
from suitelens.config.settings import load_settings
from suitelens.project.project import Project
from suitelens.report.comparison import compare_results
from suitelens.report.formatting import format_count
from suitelens.report.layout import Section, SectionLine, build_prose_section, render_sections
from suitelens.report.summary import summarize_results
from suitelens.report.text import build_overview_sections
from suitelens.results.identity import add_identity
from suitelens.rewrite.merge.planner import preview_merges

EXAMPLES = (
    "suitelens audit",
    "suitelens audit tests/unit -m 'not slow'",
    "suitelens audit --compare=suitelens-report/results.json",
    "suitelens audit --static --fail-on-findings",
)
DEBUGGER_OPTIONS = frozenset({"--pdb", "--trace"})


def run(arguments: list[str]) -> int:
    options, pytest_arguments = _parse_arguments(arguments)
    config = load_config(pytest_arguments)
    settings = load_settings(config.rootdir)
    use_cache, fail_on_targets = not options.no_cache, settings.sizes.fail_on_targets
    old_results = read_and_merge(options.compare)[0] if options.compare else None  # The run may replace the file.
    project = Project(config, settings)
    check_result = run_check(project, use_cache=use_cache)
    merges = preview_merges(project, check_result.findings)
    output_directory = OutputDirectory(options.output_dir)
    if options.static:
        audit_run = collect_suite_statically(pytest_arguments, use_cache=use_cache)
    else:
        show_output = options.show_pytest_output or not DEBUGGER_OPTIONS.isdisjoint(config.arguments)
        audit_run = measure_suite(
            pytest_arguments, config.rootdir, show_output=show_output, fail_on_targets=fail_on_targets
        )
    results, exit_code = audit_run.results, audit_run.exit_code
    if results is None:
        return exit_code

    add_identity(results, config.rootdir)
    results.size_targets = settings.sizes.size_targets
    add_findings(results, project, check_result, merges)
    summary = summarize_results(results)
    comparison = compare_results(old_results, results, ", ".join(options.compare)) if old_results else None
    output_directory.write_files(summary, comparison)

    gate_failures = [f"fail_on_targets: {sentence}" for sentence in summary.missed_targets if fail_on_targets]
    if options.fail_on_findings and results.findings:
        gate_failures.append(f"--fail-on-findings: {format_count(len(results.findings), 'finding')}")
    sections = [
        *build_overview_sections(summary, comparison),
        build_prose_section("pytest", [f"its output is in {audit_run.log_path}"] if audit_run.log_path else []),
        build_prose_section("Gates", gate_failures, "red"),
        Section("Report", [*map(SectionLine, [output_directory.page_path, *output_directory.notes])]),
        build_next_steps_section(summary, config, output_directory, merges, static=options.static),
    ]
    write_report(options, summary, sections, comparison)
    if options.output_file or get_output_format(options) != "text":
        print(*render_sections(sections), sep="\n", file=sys.stderr)
    if check_result.errors and exit_code in (OK, NO_TESTS):
        return INTERRUPTED  # pytest's exit code for a collection error.
    return TESTS_FAILED if gate_failures and exit_code == OK else exit_code


def _parse_arguments(arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Return the audit's options, and the remaining arguments, which are pytest's."""
    parser = CommandParser("audit", usage="%(prog)s [options] [pytest arguments]", examples=EXAMPLES)
    parser.add_argument("--static", action="store_true", help="use static analysis only: run no code, measure nothing")
    parser.add_argument("--output-dir", metavar="DIR", help="default: suitelens-report")
    parser.add_argument("--fail-on-findings", action="store_true", help="exit with 1 if there are findings")
    parser.add_argument("--show-pytest-output", action="store_true", help="show it on stderr, with no progress bar")
    add_report_options(parser)
    parser.add_cache_option()
    options, pytest_arguments = parser.parse_known_args(arguments)
    if options.static:
        parser.reject_misspelled_options(pytest_arguments)
    if any(argument.partition("=")[0] == "--suitelens-output" for argument in pytest_arguments):
        parser.error("the audit writes its own results file: use --output-dir instead of --suitelens-output")
    return options, pytest_arguments
