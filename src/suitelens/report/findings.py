"""Render findings as terminal text, JSON, GitHub Actions annotations or a SARIF 2.1.0 log."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any
lazy from importlib.metadata import version
lazy from urllib.parse import quote

from suitelens.check.findings import FileError, Finding, Span, count_findings_by_rule, serialize_finding
from suitelens.check.module import Rule
from suitelens.report.formatting import escape_unprintable
from suitelens.report.layout import align_columns
from suitelens.terminal import colorize_text, get_display_width

JSON_FORMAT_VERSION = 1
MAX_SARIF_RESULTS = 25_000
TAB_REPLACEMENT = "    "
GITHUB_MESSAGE_ESCAPES = frozendict(str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"}))
GITHUB_PROPERTY_ESCAPES = GITHUB_MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})
SARIF_SCHEMA_URL = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"


def render_concise(findings: Sequence[Finding], *, color: bool) -> str:
    return "".join(
        f"{_format_location(finding)}: {colorize_text(finding.rule, 'red', enabled=color)} "
        f"{escape_unprintable(finding.message)}\n"
        for finding in findings
    )


def render_full(findings: Sequence[Finding], *, color: bool) -> str:
    return "".join(f"{line}\n" for finding in findings for line in _render_with_source(finding, color=color))


def render_statistics(findings: Sequence[Finding]) -> str:
    names_by_code = {finding.rule: finding.name for finding in findings}
    counts = sorted(count_findings_by_rule(findings).items(), key=lambda item: -item[1])
    rows = [(str(count), code, names_by_code[code]) for code, count in counts]
    return "".join(f"{line}\n" for line in align_columns(rows, "><<"))


def render_json(findings: Sequence[Finding], errors: Sequence[FileError], *, counts_only: bool = False) -> str:
    document = {
        "version": JSON_FORMAT_VERSION,
        "counts": count_findings_by_rule(findings),
        **({} if counts_only else {"findings": [serialize_finding(finding) for finding in findings]}),
        "errors": [error._asdict() for error in errors],
    }
    return json.dumps(document) + "\n"


def render_github(findings: Sequence[Finding], errors: Sequence[FileError], path_prefix: str) -> str:
    """Render workflow commands. `path_prefix` is the rootdir relative to the repository root, GitHub's base path."""
    commands = [
        _format_command(error.message, title="suitelens", file=path_prefix + error.path, line=error.line)
        for error in errors
    ]
    for finding in findings:
        line, column, end_line, end_column = finding.span
        # GitHub rejects columns in an annotation that spans several lines.
        columns = {"col": column, "endColumn": end_column} if line == end_line else {}
        title, path = f"suitelens ({finding.rule})", path_prefix + finding.path
        message = f"{finding.path}:{line}:{column}: {finding.rule} {finding.message}"
        commands.append(_format_command(message, title=title, file=path, line=line, endLine=end_line, **columns))
    return "".join(commands)


def _format_command(message: str, **properties: object) -> str:
    pairs = ",".join(f"{key}={str(value).translate(GITHUB_PROPERTY_ESCAPES)}" for key, value in properties.items())
    return f"::error {escape_unprintable(pairs)}::{escape_unprintable(message.translate(GITHUB_MESSAGE_ESCAPES))}\n"


def _render_with_source(finding: Finding, *, color: bool) -> Iterator[str]:
    colorize = partial(colorize_text, enabled=color)
    gutter_width = len(str(finding.source[-1][0]))
    padding = " " * gutter_width
    empty_gutter = colorize(f"{padding} |", "blue")
    highlights_by_line = {span.line: span for span in finding.highlights}
    yield f"{colorize(finding.rule, 'red')} {colorize(escape_unprintable(finding.message), 'bold')}"
    yield f"{padding}{colorize('-->', 'blue')} {_format_location(finding)}"
    yield empty_gutter
    previous_line_number = finding.source[0][0] - 1
    for line_number, text in finding.source:
        if line_number > previous_line_number + 1:
            yield colorize(f"{padding} :", "blue")
        previous_line_number = line_number
        yield f"{colorize(f'{line_number:{gutter_width}} |', 'blue')} {_escape_source(text)}".rstrip()
        if line_number in highlights_by_line:
            offset, width = _compute_underline(text, highlights_by_line[line_number])
            yield f"{empty_gutter} {' ' * offset}{colorize('^' * width, 'red')}"
    yield empty_gutter
    yield f"{colorize('help', 'cyan')}: {finding.help}"
    yield ""


def _format_location(finding: Finding) -> str:
    return f"{escape_unprintable(finding.path)}:{finding.span.line}:{finding.span.column}"


def _escape_source(text: str) -> str:
    return escape_unprintable(text.replace("\t", TAB_REPLACEMENT))


def _compute_underline(text: str, span: Span) -> tuple[int, int]:
    """Return the offset and the width of `span` within the line `text`, in terminal columns."""
    prefix, highlighted = text[: span.column - 1], text[span.column - 1 : span.end_column - 1]
    return get_display_width(_escape_source(prefix)), max(get_display_width(_escape_source(highlighted)), 1)


def render_sarif(findings: Sequence[Finding], errors: Sequence[FileError], rules: list[Rule], path_prefix: str) -> str:
    """Render the log, with at most `MAX_SARIF_RESULTS` results. Those of the most frequent rules are omitted first."""
    rule_indexes = {rule.code: index for index, rule in enumerate(rules)}
    notifications: list[dict[str, Any]] = [
        {
            "level": "error",
            "message": _build_message(error.message),
            "locations": [_build_location(path_prefix + error.path, {"startLine": max(error.line, 1)})],
        }
        for error in errors
    ]
    if warning := describe_omitted_sarif_results(findings):
        notifications.append({"level": "warning", "message": _build_message(warning)})
        counts = count_findings_by_rule(findings)
        findings = sorted(findings, key=lambda finding: counts[finding.rule])[:MAX_SARIF_RESULTS]
    driver = {"name": "suitelens", "version": version("suitelens"), "rules": list(map(_build_rule, rules))}
    run = {
        "tool": {"driver": driver},
        # GitHub rejects the whole log if this is false, and a file that cannot be checked does not end the run.
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notifications}],
        "columnKind": "unicodeCodePoints",
        "results": [_build_result(finding, rule_indexes[finding.rule], path_prefix) for finding in findings],
    }
    return json.dumps({"$schema": SARIF_SCHEMA_URL, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def describe_omitted_sarif_results(findings: Sequence[Finding]) -> str | None:
    if len(findings) <= MAX_SARIF_RESULTS:
        return None
    return f"the SARIF log has only {MAX_SARIF_RESULTS:,} of {len(findings):,} findings, which is GitHub's limit"


def _build_rule(rule: Rule) -> dict[str, Any]:
    return {
        "id": rule.code,
        "name": rule.name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": " ".join(rule.explanation.partition("\n\n")[0].split())},
        "help": {"text": rule.help, "markdown": f"{rule.explanation}\n\nWhat to do: {rule.help}."},
        "defaultConfiguration": {"enabled": rule.default, "level": "warning"},
    }


def _build_result(finding: Finding, rule_index: int, path_prefix: str) -> dict[str, Any]:
    path = path_prefix + finding.path
    related_spans = finding.highlights if len(finding.highlights) > 1 else ()
    return {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": "warning",
        "message": _build_message(finding.message),
        "locations": [_build_location(path, _build_region(finding.span))],
        "relatedLocations": [
            {"id": index, **_build_location(path, _build_region(span))} for index, span in enumerate(related_spans)
        ],
        "partialFingerprints": {"suitelens/v1": finding.fingerprint},
    }


def _build_message(text: str) -> dict[str, str]:
    """Escape brackets and braces in `text`, which SARIF interprets as links and placeholders."""
    return {"text": re.sub(r"([{}])", r"\1\1", re.sub(r"([\[\]\\])", r"\\\1", text))}


def _build_location(path: str, region: dict[str, int]) -> dict[str, Any]:
    artifact = {"uri": quote(path, errors="surrogateescape"), "uriBaseId": "%SRCROOT%"}
    return {"physicalLocation": {"artifactLocation": artifact, "region": region}}


def _build_region(span: Span) -> dict[str, int]:
    return {"startLine": span.line, "startColumn": span.column, "endLine": span.end_line, "endColumn": span.end_column}
