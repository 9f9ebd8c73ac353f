"""Run a whole check: analyze each file, evaluate cross-file conditions, then apply suppressions and the baseline."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple

from suitelens.cache.snapshot import InputSnapshot
from suitelens.cache.store import Cache
from suitelens.check.analysis import CandidateFinding, FileAnalyzer
from suitelens.check.baseline import Baseline, get_baseline_path, read_baseline
from suitelens.check.findings import FileError, Finding
from suitelens.check.module import CheckedModule, CrossFileCondition
from suitelens.check.selection import RULES, RuleSelection
from suitelens.errors import SourceError
from suitelens.filesystem import DOCTEST_SUFFIXES
from suitelens.inputs import Input
from suitelens.parallel import map_in_parallel
from suitelens.paths import is_inside
from suitelens.project import references
from suitelens.project.project import FileRole, Project
from suitelens.project.references import FIXTURE_LOOKUP_FUNCTIONS, FIXTURE_REGISTRATION_FUNCTIONS
from suitelens.source.syntax import get_parameter_names

CONFIG_SUFFIXES = (".cfg", ".ini", ".toml")
SCRIPT_SUFFIXES = (
    *(".sh", ".yaml", ".yml", ".mk", "akefile", "ustfile", "Jenkinsfile", "Dockerfile", "tox.ini", "tox.toml"),
    *("noxfile.py", "tasks.py", "dodo.py", "conftest.py"),
)
"""The files in which any mention of a path may run or skip its tests. Elsewhere, the line must also mention pytest."""

type PendingFinding = tuple[str, CrossFileCondition]
"""The path of the file with the finding, and the finding's condition."""
type FindingsByWord = dict[bytes, list[PendingFinding]]
type FindingStatuses = dict[PendingFinding, Literal["disproved", "uncertain"]]
"""The findings that are not reported. A comment that suppresses an uncertain one counts as used."""


class CheckResult(NamedTuple):
    findings: list[Finding]
    """Sorted by path, position and rule."""
    errors: list[FileError]
    file_count: int
    """The number of test modules, conftests and plugins that were checked."""
    baselined_count: int
    """The number of findings that are omitted because the baseline contains them."""
    checked_paths: frozenset[str] = frozenset()
    """The relative path of every file that was analyzed without an error."""

    def prefix_paths(self, prefix: str) -> CheckResult:
        """Return this result with `prefix` before the path of each finding and error."""
        findings = [finding._replace(path=prefix + finding.path) for finding in self.findings]
        errors = [error._replace(path=prefix + error.path) for error in self.errors]
        return self._replace(findings=findings, errors=errors)


def merge_check_results(results: list[CheckResult]) -> CheckResult:
    return CheckResult(
        sorted((finding for result in results for finding in result.findings), key=lambda finding: finding.path),
        sorted(error for result in results for error in result.errors),
        sum(result.file_count for result in results),
        sum(result.baselined_count for result in results),
    )


def run_check(project: Project, *, use_cache: bool = True) -> CheckResult:
    """Check `project` with the rules and the baseline of its settings.

    `project` must not have read any file yet, or the cache could miss a change made since that read.
    """
    settings = project.settings
    cache = Cache(project.rootdir, InputSnapshot(project.config.cli_arguments), enabled=use_cache)
    baseline = read_baseline(get_baseline_path(settings, project.rootdir), required=bool(settings.check.baseline))
    return check_project(project, RuleSelection(settings), baseline, cache)


def check_project(project: Project, selection: RuleSelection, baseline: Baseline, cache: Cache) -> CheckResult:
    """Check `project`. Afterwards, `project.inputs` contains every input of the result except the baseline."""
    project.open_cache(cache)
    paths = project.list_files()
    errors = [FileError(project.get_relative_path(error.path), error.line, error.cause) for error in project.errors]
    if project.is_empty_selection:
        return CheckResult([], errors, 0, 0)

    analyzer = FileAnalyzer(project, selection, cache)
    special_roles: dict[str, FileRole] = {}
    selected_roles = {RULES[code].role for code in selection.codes}
    if "hidden" in selected_roles:
        special_roles |= dict.fromkeys(project.hidden_tests, "hidden")
    if "config" in selected_roles and project.config.inifile and project.includes_config_file:
        special_roles[project.config.inifile] = "config"
    test_paths = [path for path in paths if project.get_file_role(path) != "uncollected"]
    analyses = analyzer.analyze_files(paths) | analyzer.analyze_files(special_roles, special_roles)
    pending = {(path, entry.unless) for path in analyses for entry in analyses[path].candidates if entry.unless}
    statuses = CrossFileChecker(project, analyzer).resolve_findings(pending)
    baseline_paths = {entry.path: os.path.join(project.rootdir, entry.path) for entry in baseline.entries}
    project.inputs.update(("exists", path) for path in baseline_paths.values())
    missing_paths = {relative_path for relative_path, path in baseline_paths.items() if not os.path.exists(path)}
    # Fingerprint the inputs before the flush, because the first flush adds the cache directory to the rootdir.
    for project_input in project.inputs if cache.enabled else ():
        cache.snapshot.is_unchanged_since_start(project_input, cache.rootdir)
    for bucket in filter(None, (analyzer.bucket, project.bucket)):
        bucket.flush()
        project.inputs |= bucket.get_used_inputs()

    findings = [
        finding for path in analyses for finding in _filter_candidates(path, analyses[path].candidates, statuses)
    ]
    new_findings = baseline.find_new(findings, missing_paths)
    new_findings.sort(key=lambda finding: (finding.path, finding.span[:2], finding.rule, finding.message))
    errors += (analysis.error for analysis in analyses.values() if analysis.error)
    test_paths = [path for path in test_paths if not analyses[path].error]
    checked_paths = frozenset(project.get_relative_path(path) for path in analyses if not analyses[path].error)
    file_count = len({*map(project.get_relative_path, test_paths), *(finding.path for finding in findings)})
    return CheckResult(new_findings, sorted(errors), file_count, len(findings) - len(new_findings), checked_paths)


def _filter_candidates(path: str, candidates: list[CandidateFinding], statuses: Mapping[Any, str]) -> Iterator[Finding]:
    remaining = [candidate for candidate in candidates if statuses.get((path, candidate.unless)) != "disproved"]
    used_suppressions = {key for candidate in remaining for key in candidate.suppressed_by}
    for candidate in remaining:
        is_suppressed = candidate.suppressed_by or candidate.unused_suppression in used_suppressions
        if (path, candidate.unless) not in statuses and not is_suppressed:
            yield candidate.finding


class CrossFileChecker:
    def __init__(self, project: Project, analyzer: FileAnalyzer) -> None:
        self._project, self._analyzer = project, analyzer
        self._command_findings: list[PendingFinding] = []
        self._disproved: set[PendingFinding] = set()
        """The findings that this process has disproved, so that it parses no more files for them."""

    def resolve_findings(self, findings: set[PendingFinding]) -> FindingStatuses:
        statuses = self._resolve_by_outlines({finding for finding in findings if finding[1].kind == "requested"})
        if unresolved := findings - statuses.keys():
            statuses |= self._resolve_by_search(unresolved)
        return statuses

    @cached_property
    def _paths(self) -> list[str]:
        return sorted(
            {*self._project.references.paths, *(path for path, role in self._analyzer.analyses if role != "hidden")}
        )

    def _resolve_by_outlines(self, findings: set[PendingFinding]) -> FindingStatuses:
        """Analyze every test module that can use a shared fixture: it may inherit a test that requests it."""
        unresolved = findings - self._find_requested(findings)
        uncertain_directories = set()
        for directory in sorted({condition.directory for _, condition in unresolved} - {""}):
            paths = [path for path in self._paths if is_inside(path, directory) and path.endswith(".py")]
            paths = [path for path in paths if self._project.get_file_role(path) in ("tests", "conftest")]
            if any(analysis.has_unknown_requests for analysis in self._analyzer.analyze_files(paths).values()):
                uncertain_directories.add(directory)
        statuses: FindingStatuses = {key: "uncertain" for key in findings if key[1].directory in uncertain_directories}
        return statuses | dict.fromkeys(self._find_requested(findings), "disproved")

    def _find_requested(self, findings: set[PendingFinding]) -> set[PendingFinding]:
        locations = {entry for analysis in self._analyzer.analyses.values() for entry in analysis.external_requests}
        return {(path, condition) for path, condition in findings if (path, condition.fixture_line) in locations}

    def _resolve_by_search(self, findings: set[PendingFinding]) -> FindingStatuses:
        """Search all files for the words of each condition, and parse only the files that contain one."""
        findings_by_word: FindingsByWord = defaultdict(list)
        for finding in findings:
            for word in _get_search_words(finding[1]):
                findings_by_word[word.encode(errors="surrogateescape")].append(finding)
        self._command_findings = [finding for finding in findings if finding[1].command_pattern]
        suffixes = (".py", *DOCTEST_SUFFIXES, *(CONFIG_SUFFIXES + SCRIPT_SUFFIXES if self._command_findings else ()))
        paths = [path for path in self._paths if path.endswith(suffixes)]
        self._project.inputs.update(("file", path) for path in paths)

        statuses: FindingStatuses = {}
        for file_statuses, inputs in map_in_parallel(lambda path: self._search_file(path, findings_by_word), paths):
            self._project.inputs.update(*inputs)
            statuses |= {key: status for key, status in file_statuses.items() if statuses.get(key) != "disproved"}
        return statuses

    def _search_file(self, path: str, index: FindingsByWord) -> tuple[FindingStatuses, list[frozenset[Input]]]:
        data = references.read_searchable_bytes(path)
        matches = index.keys() if data is None else references.find_words(data, index.keys())
        findings = {finding for word in matches for finding in index[word] if finding[0] != path} - self._disproved
        statuses: FindingStatuses = {}
        if not path.endswith(".py") or path.endswith(SCRIPT_SUFFIXES):
            text = (data or b"").decode(errors="replace")
            statuses = dict.fromkeys(_find_met_by_text(path, text, [*findings, *self._command_findings]), "disproved")
        if not findings or not path.endswith(".py"):
            return statuses, []

        words = {word.decode(errors="surrogateescape") for word in matches}
        try:
            module = CheckedModule(self._project, path)
            disproved = {finding for finding in findings if _is_met_by_module(finding, module, words)}
        except SourceError:
            return {finding: statuses.get(finding, "uncertain") for finding in findings} | statuses, []
        self._disproved |= disproved
        return statuses | dict.fromkeys(disproved, "disproved"), module.inputs


def _get_search_words(condition: CrossFileCondition) -> set[str]:
    """Return words of which a file must contain at least one to meet `condition`."""
    if condition.kind == "defined":
        return {condition.fixture_name, *FIXTURE_REGISTRATION_FUNCTIONS}
    functions = FIXTURE_LOOKUP_FUNCTIONS + FIXTURE_REGISTRATION_FUNCTIONS if condition.fixture_name else ()
    return {condition.module_name, condition.binding, condition.fixture_name, *functions} - {""}


def _find_met_by_text(path: str, text: str, findings: list[PendingFinding]) -> Iterator[PendingFinding]:
    """Yield the `findings` that `text` disproves: a doctest may request a fixture, and a script may run a file."""
    requested_names = references.DOCTEST_REQUEST_PATTERN.findall(text)
    is_script = path.endswith(SCRIPT_SUFFIXES)
    lines = text.splitlines() if is_script or "pytest" in text else []
    commands = "\n".join(line for line in lines if (is_script or "pytest" in line) and "norecursedirs" not in line)
    for finding in findings:
        condition = finding[1]
        is_requested = condition.kind == "requested" and condition.fixture_name in requested_names
        if is_requested or (commands and condition.command_pattern and re.search(condition.command_pattern, commands)):
            yield finding


def _is_met_by_module(finding: PendingFinding, module: CheckedModule, words: set[str]) -> bool:
    """Return whether `module`, which contains the search words `words`, disproves `finding`."""
    condition, fixture_name = finding[1], finding[1].fixture_name
    # A fixture that is registered at run time may be the missing one, or may request the unused one.
    registered_name = fixture_name if condition.kind == "defined" else None
    if fixture_name and references.may_register_fixture(module.source.text, registered_name):
        return True
    if condition.kind == "defined":
        is_excluded = module.role in ("tests", "conftest") or module.name in condition.base_paths
        if is_excluded or fixture_name not in words or "fixture" not in module.source.text:
            return False
        return fixture_name in module.references.strings or any(node.name == fixture_name for node in module.functions)
    if _imports_binding(module, condition, words):
        return True
    if condition.kind == "imported" or words.isdisjoint({fixture_name, *FIXTURE_LOOKUP_FUNCTIONS}):
        return False
    is_helper = _is_test_helper(module)
    if is_helper and condition.directory and fixture_name in words and _has_fixture_parameter(module, fixture_name):
        return True
    return (is_helper or _can_use_fixture(module, finding)) and module.may_look_up(fixture_name)


def _imports_binding(module: CheckedModule, condition: CrossFileCondition, words: set[str]) -> bool:
    text, module_name, binding = module.source.text, condition.module_name, condition.binding
    may_import_all = not binding or "import *" in text or "pytest_plugins" in text
    if sum((may_import_all, module_name in words, binding in words)) < 2:  # Avoid walking the tree.
        return False
    index = module.references
    if module_name in index.star_imports or (module_name in index.strings and not condition.directory):
        return True
    if not binding:
        return module_name in index.modules
    return binding in index.lines_by_name and (module_name in index.modules or bool(index.star_imports))


def _is_test_helper(module: CheckedModule) -> bool:
    """Return whether `module` is uncollected test code, which any test may call or inherit from.

    The strings in application code are not fixture names.
    """
    return module.role in ("uncollected", "explicit") and (
        "test" in module.path.lower()
        or any(keyword in module.source.text for keyword in ("fixture", "def test"))
        or _find_custom_test_prefix(module) is not None
    )


def _can_use_fixture(module: CheckedModule, finding: PendingFinding) -> bool:
    """Return whether code in `module` runs for a test that can use the fixture of `finding`."""
    fixture_path, condition = finding
    path = module.source.path
    if path in condition.base_paths or (condition.directory and is_inside(path, condition.directory)):
        return True
    return module.role == "plugin" or (module.role == "conftest" and is_inside(fixture_path, os.path.dirname(path)))


def _has_fixture_parameter(module: CheckedModule, name: str) -> bool:
    """Return whether `name` is a parameter of an importable test or fixture, or of a decorator's wrapper function."""
    custom_prefix = _find_custom_test_prefix(module) or ()
    return any(
        module.project.is_test_function_name(function.name)
        or function.name.startswith(custom_prefix)
        or function in module.fixture_keywords
        or module.find_enclosing_function(function)
        for function in module.functions
        if name in get_parameter_names(function)
    )


def _find_custom_test_prefix(module: CheckedModule) -> str | None:
    """Return `bench_` if bench_sort.py defines `bench_lists`: another config file or `-o` may make that a test."""
    word, separator, _ = module.name.partition("_")
    return f"{word}_" if word and separator and f"def {word}_" in module.source.text else None
