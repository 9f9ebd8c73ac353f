"""`suitelens report`: merge results files and render them. `audit` shares its output options."""

import argparse
import gc
import os
import re
import sys
from collections.abc import Sequence

from suitelens.cli.arguments import CommandParser
from suitelens.cli.output import write_output
from suitelens.config.settings import load_settings
from suitelens.errors import UsageError
from suitelens.filesystem import read_existing_output, write_output_file
from suitelens.report.comparison import Comparison, compare_results
from suitelens.report.formatting import escape_unprintable
from suitelens.report.layout import Section, render_for_output
from suitelens.report.summary import RunSummary, summarize_results
from suitelens.report.text import build_overview_sections
from suitelens.results.document import Results, serialize_results
from suitelens.results.merge import ResultsFile, merge_results
lazy from suitelens.report.html import render_html
lazy from suitelens.report.markdown import render_markdown
lazy from suitelens.results.reader import read_results

EXAMPLES = (
    "suitelens report shard-*.json --html report.html",
    "suitelens report shard-*.json --output-file=results.json",
    'suitelens report results.json --compare main.json --output-format=markdown >> "$GITHUB_STEP_SUMMARY"',
)
FORMATS_BY_SUFFIX = frozendict({".json": "json", ".md": "markdown"})


def run(arguments: list[str]) -> int:
    options = _parse_arguments(arguments)
    settings = load_settings(os.getcwd()).sizes

    gc.disable()  # Results contain no reference cycles, and collection takes a third of the time on a large suite.
    results, problems = read_and_merge(options.results)
    results.size_targets = results.size_targets or settings.size_targets
    summary = summarize_results(results)
    comparison = None
    if options.compare:
        comparison = compare_results(read_and_merge(options.compare)[0], results, ", ".join(options.compare))
    if options.html:
        write_output_file(options.html, render_html(summary, comparison))
    write_report(options, summary, build_overview_sections(summary, comparison), comparison)

    if settings.fail_on_targets:
        problems += summary.missed_targets
    if options.fail_on_growth and comparison and (comparison.grown or comparison.new_resources):
        problems.append("some tests grew, or use a new resource")
    if options.fail_on_slowdown is not None and comparison and comparison.time.is_slower_by(options.fail_on_slowdown):
        problems.append(
            f"the tests in both runs went from {comparison.time}, over {options.fail_on_slowdown:g}% slower"
        )
    for problem in problems:
        print(f"suitelens: {escape_unprintable(problem)}", file=sys.stderr)
    return 1 if problems else 0


def add_report_options(parser: CommandParser) -> None:
    parser.add_argument("--compare", metavar="OLD", action="append", help="list the changes since these results")
    parser.add_output_options("text", "markdown", "json", default_exception="FILE ends in .md or .json")


def get_output_format(options: argparse.Namespace) -> str:
    return options.output_format or FORMATS_BY_SUFFIX.get(os.path.splitext(options.output_file or "")[1], "text")


def write_report(
    options: argparse.Namespace, summary: RunSummary, sections: Sequence[Section], comparison: Comparison | None = None
) -> None:
    """Write the report in the format that `options` select. Only the text format uses `sections`."""
    match get_output_format(options):
        case "json":
            text = serialize_results(summary.results, comparison=comparison)
        case "markdown":
            text = render_markdown(summary, comparison)
        case _:
            text = render_for_output(sections, options.output_file)
    write_output(text, options.output_file)


def _parse_arguments(arguments: list[str]) -> argparse.Namespace:
    parser = CommandParser("report", usage="%(prog)s [options] RESULTS ...", examples=EXAMPLES)
    parser.add_argument("results", nargs="+", metavar="RESULTS", help="files written by `audit` or `size`")
    parser.add_argument("--html", metavar="FILE", help="also write the report as one web page")
    parser.add_argument("--fail-on-growth", action="store_true", help="exit with 1 if a test grew or gained a resource")
    parser.add_argument(
        "--fail-on-slowdown",
        metavar="PERCENT",
        type=_parse_percentage,
        help="exit with 1 if the tests in both runs take over PERCENT longer in all",
    )
    add_report_options(parser)
    options = parser.parse_intermixed_args(arguments)
    if (options.fail_on_growth or options.fail_on_slowdown is not None) and not options.compare:
        parser.error(f"--fail-on-{'growth' if options.fail_on_growth else 'slowdown'} needs --compare")
    if options.output_file and b'\n "shard": {' in read_existing_output(options.output_file):
        raise UsageError(f"{options.output_file}: it is a shard's results file, so it is not overwritten")
    rendered_paths = [options.html, None if get_output_format(options) == "json" else options.output_file]
    for path in rendered_paths:
        if path and path.endswith(".json"):
            raise UsageError(f"{path}: looks like a results file, so it is not overwritten with a rendered report")
    return options


def _parse_percentage(text: str) -> float:
    if not re.fullmatch(r"\d+(\.\d+)?%?", text):
        raise argparse.ArgumentTypeError(f"expected a non-negative number, such as 20, not {text!r}")
    return float(text.removesuffix("%"))


def read_and_merge(paths: Sequence[str]) -> tuple[Results, list[str]]:
    return merge_results([ResultsFile(path, read_results(path)) for path in paths])
