"""The findings that `check` reports, and their JSON form.

The results file and the pytest plugin import this module, so it must not import the rest of suitelens.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple


class Span(NamedTuple):
    """Lines and columns are 1-based, columns count characters, and `end_column` is exclusive."""

    line: int
    column: int
    end_line: int
    end_column: int


class Finding(NamedTuple):
    """`rule` and `name` are the code and the name of the rule."""

    rule: str
    name: str
    path: str
    """Relative to the rootdir, with forward slashes."""
    span: Span
    message: str
    help: str
    tests: tuple[str, ...]
    """The node IDs of the affected tests, in source order."""
    metrics: dict[str, int]
    fingerprint: str
    """Identifies the finding in a baseline. It does not depend on line numbers."""
    highlights: tuple[Span, ...]
    """The single-line spans to underline, such as the name of each test in a group."""
    source: tuple[tuple[int, str], ...]
    """An excerpt, as pairs of line number and text without the line ending. Line numbers may have gaps."""
    code_hashes: tuple[str, ...] = ()
    """One for each reported statement. They identify the finding in a baseline after a rename, and are not exported."""


class FileError(NamedTuple):
    """A file that could not be checked."""

    path: str
    line: int
    message: str


def serialize_finding(finding: Finding) -> dict[str, Any]:
    return {
        "rule": finding.rule,
        "name": finding.name,
        "path": finding.path,
        **finding.span._asdict(),
        "message": finding.message,
        "help": finding.help,
        "tests": list(finding.tests),
        "metrics": finding.metrics,
        "fingerprint": finding.fingerprint,
        "highlights": [span._asdict() for span in finding.highlights],
        "source": [{"line": line, "text": text} for line, text in finding.source],
    }


def deserialize_finding(document: dict[str, Any]) -> Finding:
    """Invert `serialize_finding`. Raise `KeyError` or `TypeError` if `document` has the wrong structure."""
    return Finding(
        rule=document["rule"],
        name=document.get("name", ""),
        path=document["path"],
        span=Span(document["line"], document.get("column", 1), document["end_line"], document.get("end_column", 1)),
        message=document["message"],
        help=document.get("help", ""),
        tests=tuple(document.get("tests", ())),
        metrics=document.get("metrics", {}),
        fingerprint=document.get("fingerprint", ""),
        highlights=tuple(Span(**span) for span in document.get("highlights", ())),
        source=tuple((line["line"], line["text"]) for line in document.get("source", ())),
    )


def count_findings_by_rule(findings: Iterable[Finding]) -> dict[str, int]:
    return dict(sorted(Counter(finding.rule for finding in findings).items()))
