"""Run the rules on each file in isolation: from the cache if it is valid, and otherwise in worker processes."""

import ast
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self
lazy from _sha2 import sha256  # type: ignore[import-not-found]  # Importing hashlib loads OpenSSL, which takes 2 ms.

from suitelens.cache.fingerprints import stat_or_none
from suitelens.cache.store import Cache
from suitelens.check.findings import FileError, Finding, Span, deserialize_finding, serialize_finding
from suitelens.check.module import CheckedModule, CrossFileCondition, FixtureLocation, Rule, RuleViolation
from suitelens.check.selection import RuleSelection, describe_unknown_rule, find_rule
from suitelens.errors import SourceError
from suitelens.inputs import Input
from suitelens.parallel import map_longest_first
from suitelens.project.project import FileRole, Project
from suitelens.source.syntax import DEFINITION_TYPES, get_character_column, get_first_line, get_last_line

ESTIMATED_BYTES_PER_SECOND = 1_000_000
UNIMPORTED_ROLES = ("uncollected", "hidden", "config")
MAX_EDITED_FILES = 3
CONTEXT_LINE_COUNT = 2
MAX_HIGHLIGHTED_NODES = 10
MAX_LINES_PER_NODE = 4
MAX_LINE_LENGTH = 240
DEFINITION_NAME_PATTERN = re.compile(r"(?:async\s+)?(?:def|class)\s+(\w+)")
LAYOUT_PATTERN = re.compile(r"""[\s'"]""")


class CandidateFinding(NamedTuple):
    """A finding that another file may still disprove, or that a comment suppresses."""

    finding: Finding
    unless: CrossFileCondition | None
    suppressed_by: list[str]
    """The keys of the suppressions that cover the finding."""
    unused_suppression: str | None
    """The key of the suppression that the finding reports as unused."""


class FileAnalysis(NamedTuple):
    """The result for one file, which a worker returns and the cache stores."""

    candidates: list[CandidateFinding]
    external_requests: list[FixtureLocation]
    """The fixtures of other files that this file requests."""
    has_unknown_requests: bool = False
    error: FileError | None = None

    def to_bytes(self) -> bytes:
        candidates = [(serialize_finding(finding), finding.code_hashes, *other) for finding, *other in self.candidates]
        return json.dumps([candidates, *self[1:]]).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        rows, external_requests, has_unknown_requests, error = json.loads(data)
        candidates = []
        for document, code_hashes, unless, *other_fields in rows:
            finding = deserialize_finding(document)._replace(code_hashes=tuple(code_hashes))
            condition = unless and CrossFileCondition._make([*unless[:-1], tuple(unless[-1])])
            candidates.append(CandidateFinding(finding, condition, *other_fields))
        locations = [(path, line) for path, line in external_requests]
        return cls(candidates, locations, has_unknown_requests, error and FileError(*error))


class FileAnalyzer:
    def __init__(self, project: Project, selection: RuleSelection, cache: Cache) -> None:
        self._project, self._selection, self._is_cache_enabled = project, selection, cache.enabled
        self.analyses: dict[tuple[str, FileRole], FileAnalysis] = {}
        config, path_arguments = project.config, set(project.config.parse_arguments().paths)
        options = [argument for argument in config.arguments if argument not in path_arguments]
        settings_key = selection.codes, project.settings.path, repr(project.settings.check)
        self.bucket = cache.open_bucket(
            "check", config.rootdir, config.inifile, options, project.plugin_cache_key, settings_key
        )

    def analyze_files(
        self, paths: Iterable[str], roles: Mapping[str, FileRole] = frozendict()
    ) -> dict[str, FileAnalysis]:
        """Return the analysis of each of `paths`. `roles` replaces the roles that the project gives them."""
        project, estimated_seconds = self._project, {}
        keys = [(path, roles.get(path) or project.get_file_role(path)) for path in paths]
        for path, role in [key for key in keys if key not in self.analyses]:
            if (data := self.bucket.load_value(f"{role}:{path}")) is not None:
                self.analyses[path, role] = FileAnalysis.from_bytes(data)
                continue
            estimated_seconds[path, role] = getattr(stat_or_none(path), "st_size", 0) / ESTIMATED_BYTES_PER_SECOND
            if role in ("tests", "conftest"):  # Build it before forking, so that the workers share it and it is cached.
                project.get_directory_outline(os.path.dirname(path))
        project.caches_module_outlines = len(estimated_seconds) <= MAX_EDITED_FILES
        for (path, role), (analysis, inputs) in map_longest_first(self._analyze_file, estimated_seconds).items():
            self.analyses[path, role] = analysis
            if self._is_cache_enabled:
                key, data = f"{role}:{path}", analysis.to_bytes()
                self.bucket.store_value(key, data, project.config.inputs, [("file", path)], *inputs)
        return {path: self.analyses[path, role] for path, role in keys}

    def _analyze_file(self, key: tuple[str, FileRole]) -> tuple[FileAnalysis, list[frozenset[Input]]]:
        path, role = key
        try:
            module = CheckedModule(self._project, path, role)
            analysis = _analyze_module(module, self._selection.get_rules(path))
        except SourceError as error:
            if role in UNIMPORTED_ROLES:  # It may be sample data.
                return FileAnalysis([], []), []
            file_error = FileError(self._project.get_relative_path(path), error.line, error.cause)
            return FileAnalysis([], [], has_unknown_requests=True, error=file_error), []
        return analysis, module.inputs if self._is_cache_enabled else []


def _analyze_module(module: CheckedModule, rules: list[Rule]) -> FileAnalysis:
    text = module.source.text  # Searching it avoids parsing application modules.
    if module.role in ("uncollected", "hidden") and not (
        module.project.may_define_test(text) and re.search("assert|raises", text)
    ):
        return FileAnalysis([], [])
    _ = module.source.tree  # Report a syntax error even if no selected rule needs the tree.
    candidates = list(_iter_candidates(module, rules))
    if module.role in UNIMPORTED_ROLES:
        return FileAnalysis(candidates, [])
    return FileAnalysis(candidates, sorted(module.find_external_requests()), module.has_unknown_requests)


def _iter_candidates(module: CheckedModule, rules: list[Rule]) -> Iterator[CandidateFinding]:
    key_counts: Counter[object] = Counter()
    selected_codes = {rule.code for rule in rules}
    special_role = module.role if module.role in ("hidden", "config") else None
    for rule in rules:
        for violation in rule.find_violations(module) if rule.role == special_role else ():
            finding = _build_finding(module, rule, violation, key_counts)
            unused_suppression = None
            if violation.suppression:
                comment, alias = violation.suppression
                unused_suppression = comment.get_key(alias)
                target = find_rule(alias)
                if target is None:
                    finding = finding._replace(message=f"this comment names an {describe_unknown_rule(alias)}")
                elif target.code not in selected_codes or target is rule or target.role or not target.applies(module):
                    continue
            suppressions = module.suppressions.find_covering(rule.code, rule.name, violation.nodes)
            suppressed_by = [comment.get_key(alias) for comment, alias in suppressions]
            yield CandidateFinding(finding, violation.unless, suppressed_by, unused_suppression)


def _build_finding(module: CheckedModule, rule: Rule, violation: RuleViolation, key_counts: Counter[object]) -> Finding:
    """`key_counts` numbers the findings of `module` that would otherwise have the same fingerprint."""
    nodes = violation.nodes
    first_node, last_node = nodes[0], nodes[-1]
    highlights = tuple(_get_highlight(module, node) for node in nodes[:MAX_HIGHLIGHTED_NODES])
    span = highlights[0]
    if len(nodes) > 1:
        column = _get_column(module, first_node.lineno, first_node.col_offset)
        end_line = get_last_line(last_node)
        end_column = _get_column(module, end_line, last_node.end_col_offset)
        span = Span(get_first_line(first_node), column, end_line, end_column)
    # Hash what survives moving and reformatting the code. Users' baselines store the result: keep it stable.
    text = _get_text(module, highlights[0].line)[highlights[0].column - 1 : highlights[0].end_column - 1]
    key = (rule.code, module.path, "::".join(module.get_definition_names(first_node)), LAYOUT_PATTERN.sub("", text))
    key_counts[key] += 1
    return Finding(
        rule=rule.code,
        name=rule.name,
        path=module.path,
        span=span,
        message=violation.message,
        help=rule.help,
        tests=tuple(violation.nodeids),
        metrics=dict(violation.metrics),
        fingerprint=sha256(ascii((key, key_counts[key])).encode()).hexdigest()[:32],
        highlights=highlights,
        source=tuple(
            (line, _get_text(module, line)[:MAX_LINE_LENGTH]) for line in _select_excerpt_lines(module, nodes)
        ),
        code_hashes=tuple(_hash_code(module, node) for node in nodes),
    )


def _hash_code(module: CheckedModule, node: ast.stmt) -> str:
    """Hash `node` and its enclosing function, without their layout and the names of definitions. Keep it stable."""
    function = module.find_enclosing_function(node) if node in module.parents else None
    blocks = (module.source.lines[block.lineno - 1 : get_last_line(block)] for block in (node, function) if block)
    text = DEFINITION_NAME_PATTERN.sub("", "".join(line for lines in blocks for line in lines))
    return sha256(ascii(LAYOUT_PATTERN.sub("", text)).encode()).hexdigest()[:12]  # type: ignore[no-any-return]


def _get_highlight(module: CheckedModule, node: ast.stmt) -> Span:
    """Return the span of a definition's name, or of the first line of any other statement."""
    line = node.lineno
    text, column = _get_text(module, line), _get_column(module, line, node.col_offset)
    if isinstance(node, DEFINITION_TYPES) and (match := DEFINITION_NAME_PATTERN.match(text, column - 1)):
        return Span(line, match.start(1) + 1, line, match.end(1) + 1)
    end_node = node.iter if isinstance(node, ast.For) else node
    end_column = _get_column(module, line, end_node.end_col_offset) if end_node.end_lineno == line else len(text) + 1
    return Span(line, column, line, end_column)


def _select_excerpt_lines(module: CheckedModule, nodes: Sequence[ast.stmt]) -> list[int]:
    """Return the lines around a single node, or the first lines of several, without blank lines at the ends."""
    ranges = [
        range(node.lineno, get_last_line(node) + 1)[:MAX_LINES_PER_NODE] for node in nodes[:MAX_HIGHLIGHTED_NODES]
    ]
    if len(nodes) == 1:
        ranges = [range(max(nodes[0].lineno - CONTEXT_LINE_COUNT, 1), nodes[0].lineno + CONTEXT_LINE_COUNT + 1)]
    line_count = len(module.source.lines)
    lines = sorted({line for line_range in ranges for line in line_range if line <= line_count})
    nonblank_lines = [line for line in lines if _get_text(module, line).strip()]
    return [line for line in lines if nonblank_lines[0] <= line <= nonblank_lines[-1]]


def _get_text(module: CheckedModule, line: int) -> str:
    return module.source.lines[line - 1].rstrip("\r\n")


def _get_column(module: CheckedModule, line: int, byte_offset: int | None) -> int:
    """Convert an `ast` offset to a 1-based character column."""
    return get_character_column(_get_text(module, line), byte_offset) + 1
