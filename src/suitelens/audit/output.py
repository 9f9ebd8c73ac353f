"""Produce an audit's output: results with redacted findings, the output directory, and the suggested commands."""

import errno
import os
import shlex
import textwrap
from collections.abc import Iterator, Sequence

from suitelens.audit.parameter_secrets import find_parameter_secrets
from suitelens.check.findings import Finding, count_findings_by_rule
from suitelens.check.runner import CheckResult
from suitelens.config.pytest_config import PytestConfig, load_config
from suitelens.config.pytest_options import parse_arguments
from suitelens.errors import SourceError, UsageError
from suitelens.filesystem import write_atomically, write_output_file
from suitelens.nodeids import get_nodeid_path
from suitelens.paths import get_relative_path, iter_ancestors, make_absolute
from suitelens.project.project import Project
from suitelens.redact import mask_secrets, mask_values, redact_text
from suitelens.report.comparison import Comparison
from suitelens.report.html import render_html
from suitelens.report.layout import Section, SectionLine
from suitelens.report.summary import RunSummary
from suitelens.results.document import (
    DEFAULT_REPORT_DIRECTORY,
    RESULTS_FILENAME,
    RecordedError,
    Results,
    choose_results_path,
    get_unmeasured_path,
    write_results,
)
from suitelens.rewrite.merge.planner import Merge

PAGE_FILENAME = "report.html"
MAX_ALIGNED_COMMAND_LENGTH = 48


class OutputDirectory:
    """The files in it have fixed names that the user did not choose, so a symlink there is replaced, not followed."""

    def __init__(self, requested_path: str | None) -> None:
        """Create the directory now, so that an unusable `requested_path` raises UsageError before the tests run."""
        path = DEFAULT_REPORT_DIRECTORY if requested_path is None else requested_path
        if requested_path is None and os.path.islink(path):
            raise UsageError(f"{path} is a symbolic link: to write through it, pass --output-dir={path}")
        self.options = [] if requested_path is None else [f"--output-dir={path}"]
        self.notes: list[str] = []
        self.results_path = os.path.join(path, RESULTS_FILENAME)
        self.page_path = os.path.join(path, PAGE_FILENAME)
        try:
            os.makedirs(path, exist_ok=True)
            # Do not make git ignore a directory that contains other files, such as `.`.
            if set(os.listdir(path)) <= {RESULTS_FILENAME, PAGE_FILENAME}:
                write_atomically(os.path.join(path, ".gitignore"), b"# Created by suitelens.\n*\n")
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise  # A full disk is not a usage error.
            cause = "not a directory" if isinstance(error, FileExistsError) else error.strerror
            raise UsageError(f"--output-dir {path}: {cause}") from None
        if not os.access(path, os.W_OK):
            raise UsageError(f"--output-dir {path}: not writable")

    def write_files(self, summary: RunSummary, comparison: Comparison | None) -> None:
        if (results_path := choose_results_path(summary.results, self.results_path)) != self.results_path:
            self.notes.append(f"No test ran, so the measurements in {self.results_path} were kept.")
            self.results_path, self.page_path = results_path, get_unmeasured_path(self.page_path)
        for path in filter(os.path.islink, (self.results_path, self.page_path)):
            os.unlink(path)
        write_results(summary.results, self.results_path)
        write_output_file(self.page_path, render_html(summary, comparison))


def add_findings(results: Results, project: Project, check_result: CheckResult, merges: dict[str, Merge]) -> None:
    """Add the findings and errors of `check_result`, and `merges` (keyed by fingerprint), to `results`."""
    secrets = {path: _find_secrets(project, path) for path in {finding.path for finding in check_result.findings}}
    results.findings = [_redact_finding(finding, secrets[finding.path]) for finding in check_result.findings]
    results.counts = count_findings_by_rule(check_result.findings)
    # Omit a merge that involves a secret. Merging separates a literal from the name that identifies it as a secret,
    # so the merged source cannot be masked.
    results.merges = {
        finding.fingerprint: textwrap.dedent(merge.code)
        for finding, redacted_finding in zip(check_result.findings, results.findings, strict=True)
        if (merge := merges.get(finding.fingerprint))
        and redacted_finding.source == finding.source
        and mask_secrets(merge.code) == merge.code
    }
    # If both report an error in a file, keep `check`'s, which has a line number. pytest reports an error in a
    # conftest.py against its directory.
    messages_by_path = {error.path: redact_text(f"line {error.line}: {error.message}") for error in check_result.errors}
    reported_paths = {*messages_by_path, *(path.removesuffix("/conftest.py") for path in messages_by_path)}
    errors = [error for error in results.errors if error.path not in reported_paths]
    errors += [RecordedError(path, message) for path, message in messages_by_path.items()]
    results.errors = sorted(errors, key=lambda error: error.path)


def build_next_steps_section(
    summary: RunSummary, config: PytestConfig, directory: OutputDirectory, merges: dict[str, Merge], *, static: bool
) -> Section:
    """Return the section that suggests follow-up commands, quoted so that they can be pasted into a shell."""
    steps = [
        (shlex.join(["suitelens", *arguments]), comment)
        for arguments, comment in _iter_next_steps(summary, config, directory, merges, static=static)
    ]
    width = max((len(command) for command, _ in steps if len(command) <= MAX_ALIGNED_COMMAND_LENGTH), default=0)
    return Section("Next", [SectionLine(f"{command:{width}}  # {comment}", "cyan") for command, comment in steps])


def _find_secrets(project: Project, relative_path: str) -> list[str]:
    try:
        source = project.get_source(make_absolute(relative_path, project.rootdir))
        return find_parameter_secrets(source.tree) if "param" in source.text else []
    except SourceError:
        return []


def _redact_finding(finding: Finding, secrets: Sequence[str]) -> Finding:
    """Mask `secrets` only as whole string literals: a weak password may equal a name in the code."""
    literals = [*(f"'{secret}'", f'"{secret}"') for secret in secrets]
    source = tuple((number, mask_secrets(mask_values(text, literals, '"***"'))) for number, text in finding.source)
    return finding._replace(message=mask_secrets(finding.message), source=source)


def _iter_next_steps(
    summary: RunSummary, config: PytestConfig, directory: OutputDirectory, merges: dict[str, Merge], *, static: bool
) -> Iterator[tuple[list[str], str]]:
    results, results_path = summary.results, directory.results_path
    findings = results.findings or []
    if findings:
        yield (
            ["check", *_add_config_options(_select_paths_with_findings(findings, config), config)],
            "read the findings",
        )
    if mergeable_findings := [finding for finding in findings if finding.fingerprint in merges]:
        paths = _select_paths_with_findings(mergeable_findings, config)
        options = ["--subtests"] if any(merge.uses_subtests for merge in merges.values()) else []
        yield ["parametrize", *options, *_add_config_options(paths, config)], "preview the merges"
    if summary.markers.missing or summary.markers.too_small:
        yield ["mark", *_add_config_options([], config), _escape_leading_dash(results_path)], "preview size markers"
    if static and results.tests:
        yield ["audit", *config.cli_arguments], "run the tests to measure them"
    elif summary.causes and results.complete and not results.shard:
        arguments = [*directory.options, f"--compare={results_path}", *config.cli_arguments]
        if mask_secrets(command := shlex.join(arguments)) == command:
            yield ["audit", *arguments], "see what a fix changed"


def _add_config_options(paths: list[str], config: PytestConfig) -> list[str]:
    """Return `paths`, after the options that a command needs in addition to them to get the audit's configuration."""
    overrides = parse_arguments(config.cli_arguments, config.version).values["override_ini"] or ()
    options = [*("-o", override) for override in overrides]
    if config.inifile and load_config(paths).inifile != config.inifile:
        options += "-c", _escape_leading_dash(get_relative_path(config.inifile, config.invocation_dir))
    if load_config([*options, *paths]).rootdir != config.rootdir:
        options += "--rootdir", _escape_leading_dash(get_relative_path(config.rootdir, config.invocation_dir))
    return [*options, *paths]


def _select_paths_with_findings(findings: Sequence[Finding], config: PytestConfig) -> list[str]:
    """Return the path arguments that contain one of `findings`. This also drops values of unknown plugin options."""
    finding_paths = {make_absolute(finding.path, config.rootdir) for finding in findings}
    ancestors = {ancestor for path in finding_paths for ancestor in iter_ancestors(path)}
    path_arguments = dict.fromkeys(map(get_nodeid_path, config.parse_arguments().paths))
    return [_escape_leading_dash(path) for path in path_arguments if os.path.abspath(path) in ancestors]


def _escape_leading_dash(path: str) -> str:
    return os.path.join(".", path) if path.startswith("-") else path
