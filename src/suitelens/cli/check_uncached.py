"""`suitelens check`, when the cache has no output to replay: parse the options, run the check, render the result."""

import os
from argparse import Namespace

from suitelens.cache.replay import CommandOutput, store_output
from suitelens.cache.snapshot import InputSnapshot
from suitelens.cache.store import Cache
from suitelens.check.baseline import (
    Baseline,
    check_default_baseline,
    get_baseline_path,
    lock_baseline,
    read_baseline,
    write_baseline,
)
from suitelens.check.runner import CheckResult, check_project, merge_check_results
from suitelens.check.selection import RULES, RuleSelection
from suitelens.cli import ERROR
from suitelens.cli.arguments import CommandParser, get_config_arguments
from suitelens.errors import UsageError
from suitelens.paths import get_relative_path, is_inside
from suitelens.project.project import Project, group_paths_by_project
from suitelens.report import findings as renderers
from suitelens.report.formatting import escape_unprintable, format_count
from suitelens.terminal import COLOR_VARIABLES, should_use_color

OUTPUT_VARIABLES = (*COLOR_VARIABLES, "GITHUB_WORKSPACE")
"""The environment variables that affect the output."""


def run_check_uncached(arguments: list[str], is_terminal: bool) -> CommandOutput:
    snapshot = InputSnapshot(arguments)
    options = _parse_arguments(arguments)
    path_groups, inputs = group_paths_by_project(options.paths)
    config_arguments = get_config_arguments(options)
    projects = [
        Project.from_paths(paths, force_exclude=options.force_exclude, config_arguments=config_arguments)
        for paths in ([options.paths] if options.config_file or options.rootdir else path_groups)
    ]
    if len(projects) > 1 and options.write_baseline and options.baseline:
        rootdirs = " and ".join(project.rootdir for project in projects[:2])
        raise UsageError(f"{options.baseline}: one baseline cannot hold two projects: {rootdirs}")
    rootdir = os.path.commonpath([project.rootdir for project in projects])
    results, codes, summary = [], set(), ""
    for project in projects:
        settings = project.settings
        selection = RuleSelection(settings, options.select, options.extend_select or (), options.ignore or ())
        cache = Cache(project.rootdir, snapshot, enabled=not options.no_cache)
        baseline_path = os.path.abspath(options.baseline or get_baseline_path(settings, project.rootdir))
        is_required = bool(options.baseline or settings.check.baseline) and not options.write_baseline
        baseline = Baseline() if options.no_baseline else read_baseline(baseline_path, required=is_required)
        project.inputs.add(("file", baseline_path))
        result = check_project(project, selection, Baseline() if options.write_baseline else baseline, cache)
        if options.write_baseline:
            summary += _update_baseline(project, result, selection, options, baseline_path)
        results.append(result.prefix_paths(_get_path_prefix(project.rootdir, rootdir)))
        codes.update(selection.codes)
        inputs |= project.inputs

    result = merge_check_results(results)
    if options.write_baseline:
        return CommandOutput(ERROR if result.errors else 0, b"", _format_errors(result) + summary)
    output = _build_output(result, options, sorted(codes), rootdir)
    inputs.update(("environment", name) for name in OUTPUT_VARIABLES)
    store_output(cache, "check", arguments, output, inputs, is_terminal)
    return output


def _build_output(result: CheckResult, options: Namespace, codes: list[str], rootdir: str) -> CommandOutput:
    exit_code = ERROR if result.errors else int(bool(result.findings) and not options.exit_zero)
    summary = _format_errors(result) + _format_summary(result)
    # A hook passes any changed files, so only there is it normal that none of them has tests.
    if not (result.file_count or result.errors or options.force_exclude):
        location = escape_unprintable(" ".join(options.paths) or os.getcwd())
        exit_code, summary = ERROR, f"suitelens: error: no test files found in {location}\n"
    if options.output_format == "sarif" and (warning := renderers.describe_omitted_sarif_results(result.findings)):
        summary = f"suitelens: warning: {warning}\n{summary}"
    results = _render_result(result, options, codes, rootdir).encode(errors="surrogateescape")
    return CommandOutput(exit_code, results, summary, options.output_file)


def _parse_arguments(arguments: list[str]) -> Namespace:
    parser = CommandParser(
        "check",
        usage="%(prog)s [options] [PATH ...]",
        examples=[
            "suitelens check",
            "suitelens check tests/test_cart.py --select unused_fixture,PY-TEST0003",
            "suitelens check --write-baseline",
            "suitelens check --output-format sarif --output-file suitelens.sarif",
        ],
    )
    parser.add_argument("paths", nargs="*", metavar="PATH", help="files or directories (default: as for pytest)")
    for option, help_text in {
        "--select": "run only these rules: codes, code prefixes, names or ALL, with commas between",
        "--extend-select": "run these rules too",
        "--ignore": "do not run these rules",
    }.items():
        parser.add_argument(option, metavar="RULES", action="extend", type=_split_selectors, help=help_text)
    parser.add_argument("--baseline", metavar="FILE", help="report only findings that are not in this file")
    parser.add_argument("--write-baseline", action="store_true", help="record the current findings in the baseline")
    parser.add_argument("--no-baseline", action="store_true", help="report the findings in the baseline too")
    parser.add_argument("--statistics", action="store_true", help="show only how many findings each rule has")
    parser.add_argument("--exit-zero", action="store_true", help="exit with 0 even if there are findings")
    parser.add_argument("--force-exclude", action="store_true", help="skip paths that a plain pytest run would skip")
    parser.add_output_options("full", "concise", "json", "github", "sarif")
    parser.add_config_options()
    parser.add_cache_option()
    options = parser.parse_intermixed_args(arguments)
    if options.statistics and options.output_format in ("github", "sarif"):
        parser.error(f"--statistics has no {options.output_format} format")
    return options


def _split_selectors(selectors: str) -> list[str]:
    return selectors.replace(",", " ").split() or [""]


def _update_baseline(
    project: Project, result: CheckResult, selection: RuleSelection, options: Namespace, path: str
) -> str:
    """Write the baseline at `path`, and return the summary."""
    if not options.baseline:
        check_default_baseline(path, project.settings, project.rootdir)
    with lock_baseline(path):
        baseline = Baseline() if options.no_baseline else read_baseline(path, required=False)
        baseline = baseline.replace_findings(result.findings, result.checked_paths, selection.codes, project.rootdir)
        write_baseline(baseline, path)
    display_path = escape_unprintable(project.get_relative_path(path))
    return f"{display_path} now holds {format_count(len(baseline.entries), 'finding')}.\n"


def _render_result(result: CheckResult, options: Namespace, codes: list[str], rootdir: str) -> str:
    repository_prefix = _get_path_prefix(rootdir, os.environ.get("GITHUB_WORKSPACE") or rootdir)
    if options.output_format == "json":
        return renderers.render_json(result.findings, result.errors, counts_only=options.statistics)
    if options.statistics:
        return renderers.render_statistics(result.findings)
    if options.output_format == "github":
        return renderers.render_github(result.findings, result.errors, repository_prefix)
    if options.output_format == "sarif":
        rules = [RULES[code] for code in codes]
        return renderers.render_sarif(result.findings, result.errors, rules, repository_prefix)
    render = renderers.render_full if options.output_format == "full" else renderers.render_concise
    return render(result.findings, color=options.output_file is None and should_use_color())


def _get_path_prefix(directory: str, base: str) -> str:
    """Return the path from `base` down to `directory`, with a trailing slash, or "" if it is not below `base`."""
    return f"{get_relative_path(directory, base)}/" if directory != base and is_inside(directory, base) else ""


def _format_errors(result: CheckResult) -> str:
    lines = (f"suitelens: error: {path}:{line}: {message}" for path, line, message in result.errors)
    return "".join(escape_unprintable(line) + "\n" for line in lines)


def _format_summary(result: CheckResult) -> str:
    if not (result.file_count or result.findings or result.errors):
        return "No test files found.\n"
    summary = f"Found {format_count(len(result.findings), 'finding')}" if result.findings else "No findings"
    if result.file_count:
        summary += f" in {format_count(result.file_count, 'file')}"
    if result.baselined_count:
        summary += f", beside {result.baselined_count:,} in the baseline"
    if result.errors:
        summary += f". {format_count(len(result.errors), 'file')} could not be checked"
    return f"{summary}.\n"
