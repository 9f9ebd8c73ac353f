"""Select the sibling groups of a file, and plan a merge for each. No project code is executed."""

import ast
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from suitelens.check.findings import Finding
from suitelens.check.module import CheckedModule
from suitelens.check.selection import RuleSelection
from suitelens.check.siblings import SiblingGroup
from suitelens.collection.static.outline import ScopeOutline
from suitelens.errors import SourceError, UsageError
from suitelens.nodeids import get_local_id, is_selected_by, join_nodeid
from suitelens.paths import make_absolute
from suitelens.project.project import Project
from suitelens.rewrite.change import Change, links_outside
from suitelens.rewrite.layouts import detect_style
from suitelens.rewrite.merge.codegen import CaseFormatter, Cases, find_member_blocks, generate_function
from suitelens.rewrite.merge.name_dependencies import NameDependencyIndex
from suitelens.rewrite.merge.naming import choose_name_and_ids, choose_parameters, group_equal_slots
from suitelens.rewrite.merge.proof import is_equivalent_merge
from suitelens.rewrite.merge.safety import MergeSafetyChecker, TemplateFunction, UnsafeMergeError
from suitelens.rewrite.merge.subtests import check_subtest_isolation
from suitelens.rewrite.pytest_import import PytestImport
from suitelens.rewrite.reflow import tokenize_logical_line
from suitelens.source.file import Source
from suitelens.source.syntax import FunctionNode, get_last_line
from suitelens.source.text import Edit, SourceText, parse_fragment

GROUP_RULE, LARGE_GROUP_RULE = "PY-TEST0003", "PY-TEST0017"
PYTEST_ATTRIBUTES = ("mark", "param")


class RejectedMerge(NamedTuple):
    nodeids: tuple[str, ...]
    line: int
    reason: str


@dataclass(eq=False, frozen=True, slots=True)
class Merge:
    nodeids: tuple[str, ...]
    line: int
    name: str
    parameter_ids: tuple[str, ...]
    renames: dict[str, str]
    """The new node ID of each test, including those that other classes and modules inherit or import."""
    uses_subtests: bool
    code: str
    edits: tuple[Edit, ...]
    import_edits: tuple[Edit, ...]
    """The edits that import pytest. They are applied only for the first parametrized test in a file."""
    collecting_paths: frozenset[str]
    """The modules that collect these tests: the defining one, and those that import or inherit them."""
    verification_reason: str | None
    """Why static analysis cannot show that the merge is safe. If set, the tests must run during verification."""


@dataclass(eq=False, slots=True)
class FileMergePlan:
    source: Source
    relative_path: str
    merges: list[Merge] = field(default_factory=list)
    rejections: list[RejectedMerge] = field(default_factory=list)
    suppressed_count: int = 0
    collecting_paths: set[str] = field(default_factory=set)
    """The union over all planned merges, including any that are rejected later."""

    def reject_merges(self, merges: list[Merge], reason: str) -> None:
        self.merges = [merge for merge in self.merges if merge not in merges]
        self.rejections += (RejectedMerge(merge.nodeids, merge.line, reason) for merge in merges)

    def build_change(self, merges: Sequence[Merge]) -> Change:
        import_edits = next((merge.import_edits for merge in merges if not merge.uses_subtests), ())
        return Change(self.source, [*import_edits, *(edit for merge in merges for edit in merge.edits)])


class MergePlanner:
    """Plans the merges of one command.

    `large` and `subtests` enable the merges that must be requested. Without `can_verify`, a merge that requires a
    verification run is rejected.
    """

    def __init__(
        self, project: Project, *, large: bool = False, subtests: bool = False, can_verify: bool = True
    ) -> None:
        self.project = project
        self.get_importer_outline = cache(project.build_outline)
        self.name_index = NameDependencyIndex(project)
        self._large, self._subtests, self._can_verify = large, subtests, can_verify
        self._test_names_by_scope: dict[str, set[str]] = {}

    def plan_file(self, path: str, selectors: Collection[str] | None = None) -> FileMergePlan:
        """`selectors` are node IDs without the path, and None selects every group. Naming a test implies `large`."""
        project, module = self.project, CheckedModule(self.project, path)
        groups = module.sibling_groups
        if selectors is not None:
            for selector in sorted(selectors):
                if not any(_matches_selector(group, selector) for group in groups):
                    nodeid = join_nodeid(module.path, selector)
                    raise UsageError(f"{nodeid} is in no group of tests that differ only in literals")
            groups = [group for group in groups if any(_matches_selector(group, selector) for selector in selectors)]
        # The source is a copy, so that the plan does not keep the syntax tree alive.
        plan, builder = FileMergePlan(Source(path, module.source.data), module.path), None
        for group in groups:
            is_named = any(get_local_id(nodeid) in (selectors or ()) for nodeid in group.nodeids)
            is_large = len(group.members) > project.settings.check.maximum_cases
            rule, nodes = LARGE_GROUP_RULE if is_large else GROUP_RULE, [member.node for member in group.members]
            if not is_named and RuleSelection(project.settings).is_suppressed(module, rule, nodes):
                plan.suppressed_count += 1
                continue
            builder = builder or _MergeBuilder(self, module.source, module.outline)
            try:
                merge, scopes = builder.build_merge(group)
                self._check_requested(merge, needs_large=is_large and not is_named)
            except UnsafeMergeError as error:
                plan.rejections.append(RejectedMerge(group.nodeids, group.line, str(error)))
                continue
            plan.merges.append(merge)
            plan.collecting_paths |= merge.collecting_paths
            for scope in scopes:
                self.get_test_names(scope).add(merge.name)
        return plan

    def get_test_names(self, scope: ScopeOutline) -> set[str]:
        """Return the names of the tests in `scope`, including those that planned merges add from any file."""
        names = self._test_names_by_scope
        return names.get(scope.nodeid) or names.setdefault(scope.nodeid, {test.name for test in scope.tests})

    def _check_requested(self, merge: Merge, *, needs_large: bool) -> None:
        """This is the last check, so that an option is suggested only for a group that it would merge."""
        if merge.verification_reason and not self._can_verify:
            raise UnsafeMergeError(f"{merge.verification_reason}, so the merge requires a verification run")
        descriptions = {}
        if merge.uses_subtests and not self._subtests:
            descriptions["--subtests"] = "in a unittest.TestCase"
        if needs_large and not self._large:
            descriptions["--large"] = f"a {LARGE_GROUP_RULE} group"
        if descriptions:
            description = " and ".join(descriptions.values())
            raise UnsafeMergeError(f"they are {description}: to merge them, pass {' '.join(descriptions)}")


def preview_merges(project: Project, findings: Iterable[Finding]) -> dict[str, Merge]:
    """Return the merges of `suitelens parametrize --subtests`, by finding fingerprint. Rejected groups are omitted."""
    findings_by_tests = {finding.tests: finding for finding in findings if finding.rule == GROUP_RULE}
    previews, planner = {}, MergePlanner(project, subtests=True)
    for path in sorted({finding.path for finding in findings_by_tests.values()}):
        with suppress(SourceError):  # The file changed after it was checked. Its findings get no preview.
            for merge in planner.plan_file(make_absolute(path, project.rootdir)).merges:
                if finding := findings_by_tests.get(merge.nodeids):
                    previews[finding.fingerprint] = merge
    return previews


def _matches_selector(group: SiblingGroup, selector: str) -> bool:
    return any(is_selected_by(get_local_id(nodeid), selector) for nodeid in group.nodeids)


class _MergeBuilder:
    """Builds the merges of one file."""

    def __init__(self, planner: MergePlanner, source: Source, outline: ScopeOutline) -> None:
        self._planner = planner
        self._project = project = planner.project
        self._path = source.path
        self._text = SourceText(source.text)
        self._style = detect_style(source)
        self._case_formatter = CaseFormatter(self._text, self._style)
        self._pytest_import = PytestImport(self._text, source, self._style, project.rootdir)
        self._safety_checker = MergeSafetyChecker(project, source, outline, planner.get_importer_outline)
        self._module_functions = {node.name: node for node in source.tree.body if isinstance(node, FunctionNode)}
        self._get_previous_statements = cache(lambda scope: {node: previous for previous, node in pairwise(scope.body)})

    def build_merge(self, group: SiblingGroup) -> tuple[Merge, list[ScopeOutline]]:
        """Return the merge of `group` and the scopes that get its name, or raise UnsafeMergeError."""
        if links_outside(self._project, self._path):
            raise UnsafeMergeError("the file is reached through a symbolic link, and is outside the project")
        template = TemplateFunction(group)
        self._safety_checker.check_context(group)
        limit = self._project.settings.check.maximum_columns
        if (column_count := len(group_equal_slots(group))) > limit:
            raise UnsafeMergeError(f"the table would have {column_count} columns, and maximum_columns is {limit}")
        self._safety_checker.check_body(template)
        blocks = find_member_blocks(group, self._text, self._get_previous_statements(group.scope.node))
        collecting_scopes = self._safety_checker.find_collecting_scopes(group)
        scopes = [scope for _, scope in collecting_scopes]
        namespaces: list[Collection[str]] = [*self._safety_checker.get_namespaces(group)]
        namespaces += map(self._planner.get_test_names, scopes)
        name, parameter_ids = choose_name_and_ids(group, self._project.is_test_function_name, namespaces)
        verification_reason = self._safety_checker.find_verification_reason(template)
        if uses_subtests := bool(group.scope.is_testcase):
            verification_reason = (
                check_subtest_isolation(self._project, template, collecting_scopes) or verification_reason
            )
        try:
            code = self._generate_code(template, list(zip(blocks, parameter_ids, strict=True)), name, scopes)
            originals = [member.node for member in group.members]
            is_equivalent = is_equivalent_merge(parse_fragment(code, self._path)[1], originals)
        except SourceError:
            is_equivalent = False
        if not is_equivalent:
            raise UnsafeMergeError("the merged test could not be proved equivalent to the original tests")
        self._planner.name_index.check_names(group, collecting_scopes)
        text, (first_block, *others) = self._text, blocks
        edits = [text.replace_lines(first_block.first_line, first_block.last_line, code)]
        edits += (text.replace_lines(text.skip_blanks_above(block.first_line), block.last_line) for block in others)
        # pytest escapes non-ASCII characters in a parameter ID.
        suffixes = ("" if uses_subtests else f"[{case.encode('unicode_escape').decode()}]" for case in parameter_ids)
        new_names = {node.name: name + suffix for node, suffix in zip(originals, suffixes, strict=True)}
        return Merge(
            nodeids=group.nodeids,
            line=group.line,
            name=name,
            parameter_ids=tuple(parameter_ids),
            renames={
                join_nodeid(scope.nodeid, old_name): join_nodeid(scope.nodeid, new_name)
                for path, scope in collecting_scopes
                if scope.uncollected_reason is None and (path == self._path or self._project.is_test_module(path))
                for old_name, new_name in new_names.items()
                if old_name in self._planner.get_test_names(scope)
            },
            uses_subtests=uses_subtests,
            code=code,
            edits=tuple(edits),
            import_edits=() if uses_subtests else tuple(self._pytest_import.build_edits(PYTEST_ATTRIBUTES, group.line)),
            collecting_paths=frozenset(path for path, _ in collecting_scopes),
            verification_reason=verification_reason,
        ), scopes

    def _generate_code(self, template: TemplateFunction, cases: Cases, name: str, scopes: list[ScopeOutline]) -> str:
        text, block = self._text, cases[0][0]
        retained_comment_lines = {comment.line for comment in block.comments if comment not in block.case_comments}

        def is_fixture(name: str) -> bool:
            """A parameter would override a fixture of the same name, even where another fixture requests it."""
            return any(name in scope.fixtures for scope in scopes)

        def is_removable(statement: ast.stmt) -> bool:
            lines = range(statement.lineno - 1, get_last_line(statement) + 1)
            return text.is_alone_on_lines(statement) and retained_comment_lines.isdisjoint(lines)

        parameters = choose_parameters(template, self._module_functions, is_fixture, is_removable)
        is_loop = bool(template.group.scope.is_testcase)
        function_code = generate_function(text, self._style, block, name, parameters, is_loop=is_loop)
        function_text, function = parse_fragment(function_code, self._path)
        if is_loop:
            line = tokenize_logical_line(function_text, function)[-1].line + 1
            header = self._case_formatter.format_subtest_loop(template, parameters, cases)
        else:
            mark, param = (
                self._pytest_import.format_reference(name, template.group.line) for name in PYTEST_ATTRIBUTES
            )
            line, header = function.lineno, self._case_formatter.format_decorator(mark, param, parameters, cases)
        offset = function_text.get_line_offset(line) - function_text.get_line_offset(2)
        return function_code[:offset] + header + function_code[offset:]
