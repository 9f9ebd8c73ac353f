"""`suitelens explain`: show all that a results file says about one test, fixture, file or line."""

import json
import os
from collections.abc import Iterator

from suitelens.check.findings import serialize_finding
from suitelens.cli.arguments import CommandParser
from suitelens.cli.output import write_output
from suitelens.errors import UsageError
from suitelens.nodeids import join_nodeid, split_nodeid
from suitelens.paths import get_relative_path
from suitelens.report.explain import Explanation, build_explanation_sections, build_no_match_error, explain_target
from suitelens.report.layout import render_for_output
from suitelens.results.document import DEFAULT_REPORT_DIRECTORY, FORMAT_VERSION, RESULTS_FILENAME, Results
from suitelens.results.identity import expand_rootdir
lazy from suitelens.results.reader import read_results

EXAMPLES = (
    "suitelens explain tests/test_stock.py::test_add",
    "suitelens explain database",
    "suitelens explain shop/stock.py:8 --results sizes.json",
)
DEFAULT_RESULTS_PATH = os.path.join(DEFAULT_REPORT_DIRECTORY, RESULTS_FILENAME)


def run(arguments: list[str]) -> int:
    parser = CommandParser("explain", usage="%(prog)s [options] TARGET", examples=EXAMPLES)
    parser.add_argument("target", metavar="TARGET", help="a node ID, a fixture's name, a path or path:line")
    parser.add_argument("--results", metavar="FILE", default=DEFAULT_RESULTS_PATH, help="default: %(default)s")
    parser.add_output_options("text", "json")
    options = parser.parse_args(arguments)
    if options.results == DEFAULT_RESULTS_PATH and not os.path.exists(options.results):
        raise UsageError(f"{options.results} does not exist: run `suitelens audit` first, or pass --results FILE")
    results = read_results(options.results)
    explanations = (explain_target(results, target) for target in _iter_target_forms(options.target, results))
    if (explanation := next(filter(None, explanations), None)) is None:
        raise build_no_match_error(results, options.target)
    if options.output_format == "json":
        text = _serialize_explanation(explanation)
    else:
        text = render_for_output(build_explanation_sections(explanation, results), options.output_file)
    write_output(text, options.output_file)
    return 0


def _iter_target_forms(target: str, results: Results) -> Iterator[str]:
    """Yield `target` as it is, and with its path converted from the current directory to the rootdir."""
    yield target
    path, local_id = split_nodeid(target)
    for rootdir in (expand_rootdir(results), os.getcwd()) if path else ():
        relative_path = get_relative_path(os.path.abspath(path), rootdir or os.getcwd())
        yield join_nodeid(relative_path, local_id) if local_id else relative_path


def _serialize_explanation(explanation: Explanation) -> str:
    causes = [
        {"title": cause.title, "seconds": cause.seconds, "description": cause.description, "advice": cause.advice}
        for cause in explanation.causes
    ]
    findings = list(map(serialize_finding, explanation.findings))
    document = {"version": FORMAT_VERSION, **vars(explanation), "causes": causes, "findings": findings}
    return json.dumps(document, default=vars) + "\n"
