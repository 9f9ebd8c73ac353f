"""The interface of a rule: the `CheckedModule` that it receives, the violations that it yields, and `@rule`.

An outline costs several times as much as a parse, and most files have no finding. So a rule first makes conservative
checks on syntax alone, which only decide whether it needs the outline.
"""

import ast
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from suitelens.check import siblings
from suitelens.check.siblings import SiblingGroup, SiblingTest
from suitelens.check.suppressions import SuppressionComment, Suppressions
from suitelens.collection.static.outline import FixtureOutline, ScopeOutline, TestOutline
from suitelens.config.settings import CheckSettings
from suitelens.project.module import ProjectModule, iter_visible_fixtures
from suitelens.project.project import FileRole
from suitelens.project.references import (
    FIXTURE_LOOKUP_FUNCTIONS,
    imports_unknown_plugin,
    may_import_fixtures,
    may_register_fixture,
)
from suitelens.source.syntax import FunctionNode, get_parameter_names

NON_FIXTURE_PARAMETERS = frozenset({"self", "cls", "request"})
EXAMPLE_HEADING_PATTERN = re.compile(r"^(Flagged|Accepted)(?: in (\S+))?:\n", re.MULTILINE)
EXAMPLE_FILE = "test_example.py"
QUOTED_NAME_PATTERN = re.compile(r"""["']([\w.:]+)(?=["'])""")
COMPUTED_LOOKUP_PATTERNS = [rf"""{name}\s*\((?!\s*["']\w+["']\s*\))""" for name in FIXTURE_LOOKUP_FUNCTIONS]

type FixtureLocation = tuple[str, int]
"""The path and line of a fixture's `def`."""


class CrossFileCondition(NamedTuple):
    """How another file can disprove a violation. A rule analyzes one file, so that its result can be cached."""

    kind: Literal["requested", "imported", "defined"]
    """The finding is dropped if another file requests `fixture_name`, imports `binding` or defines `fixture_name`."""
    module_name: str
    """The last component of the import name of the file with the finding."""
    binding: str = ""
    """The function or class that another file would import from that file. Empty for the module itself."""
    fixture_name: str = ""
    fixture_line: int = 0
    directory: str = ""
    """The directory in which every test can use the fixture. Empty if the fixture is local to its module."""
    command_pattern: str = ""
    """A regular expression for a line of a script or of the documentation that may pass the file to pytest."""
    base_paths: tuple[str, ...] = ()
    """The files from which the tests that can use the fixture are inherited or imported. For "defined",
    the names of the modules whose definitions do not count."""


class CheckedModule(ProjectModule):
    @cached_property
    def suppressions(self) -> Suppressions:
        return Suppressions(self.source)

    def create_text_node(self, line: int, start: int, end: int) -> ast.stmt:
        """Return a statement that stands for the characters `start` to `end` of `line`, such as a comment."""
        text = self.source.lines[line - 1]
        start, end = len(text[:start].encode()), len(text[:end].encode())
        return ast.Pass(lineno=line, col_offset=start, end_lineno=line, end_col_offset=end)

    @cached_property
    def same_shape_functions(self) -> list[siblings.SlotsByFunction]:
        return list(siblings.group_by_shape(filter(self.may_be_test, self.nonlocal_functions), self.parents))

    @cached_property
    def sibling_groups(self) -> list[SiblingGroup]:
        """The groups of collected tests that have at least as many members as the `minimum_cases` setting."""
        minimum_size = self.project.settings.check.minimum_cases
        candidates = (self.find_siblings(slots) for slots in self.same_shape_functions if len(slots) >= minimum_size)
        groups = (siblings.build_group(scope, tests, self.imports) for scope, tests in candidates)
        large_groups = (group for group in groups if group and len(group.members) >= minimum_size)
        return sorted(large_groups, key=lambda group: group.line)

    def find_siblings(self, slots_by_function: siblings.SlotsByFunction) -> tuple[ScopeOutline, list[SiblingTest]]:
        """Return those of the functions that are collected tests and direct statements of a scope, with that scope."""
        parent = self.parents[next(iter(slots_by_function))]
        scope = next((scope for scope in self.collected_scopes if scope.node is parent), ScopeOutline("", "", None))
        tests = {(test.node, test.name): test for test in scope.tests if test.is_direct}
        matches = ((tests.get((node, node.name)), node, slots) for node, slots in slots_by_function.items())
        return scope, [SiblingTest(test, node, slots) for test, node, slots in matches if test]

    def has_all_definitions(self, scope: ScopeOutline) -> bool:
        """Return whether every fixture that `scope` can use is known.

        `scope.has_all_fixtures` is stricter: any import that is not installed makes it false, as under pre-commit.
        """
        if scope.has_all_fixtures:
            return True
        if scope.is_testcase is None or self.project.suite_outline.has_unevaluated_plugins:
            return False
        if scope is not self.directory_outline and self._may_import_fixtures:
            return False
        return not self.project.may_import_conftest_fixtures(os.path.dirname(self.source.path))

    @cached_property
    def has_unknown_requests(self) -> bool:
        """Whether tests or fixtures may come from code that cannot be evaluated."""
        if imports_unknown_plugin(self.imports):
            return True
        if self.role == "tests" and not self.may_import_tests:
            return not self.has_all_definitions(self.directory_outline)
        return not self.has_all_definitions(self.outline) or any(
            scope.is_testcase is None and (scope.tests or self.project.is_test_class_name(scope.name))
            for scope in self.all_scopes[1:]
        )

    @property
    def has_all_requests(self) -> bool:
        """Whether this is test code in which no plugin or unevaluated code can request a fixture unnoticed."""
        may_request = self.project.plugins.may_request_any_fixture or may_register_fixture(self.source.text)
        return self.is_test_code and not may_request and not self.has_unknown_requests

    @cached_property
    def _may_import_fixtures(self) -> bool:
        return may_import_fixtures(self.source)

    @cached_property
    def requested_locations(self) -> set[FixtureLocation]:
        """The project fixtures that a test or fixture requests by name in this module, and those that they override.

        This overestimates: the parameters of a function that is not known to be a test count as requests.
        """
        other_functions = set(self.functions) - {node for node, _ in self.declared_fixtures.values()}
        other_functions -= {test.node for scope in self.all_scopes for test in scope.tests}
        other_parameters = {name for node in other_functions for name in get_parameter_names(node)}
        fixtures: list[FixtureOutline] = []
        for scope in self.all_scopes:
            names = {name for test in scope.tests for name in _get_possible_requests(test)}
            fixtures += (fixture for name in names for fixture in scope.fixtures.get(name, ()))
        for scope in self.fixture_scopes:
            names = scope.fixtures.keys() & other_parameters
            for fixture in iter_visible_fixtures(scope) if self.declared_fixtures else ():
                names.update(name for name in fixture.requests if name != fixture.name)
                chain = scope.fixtures[fixture.name]
                fixtures += chain[: chain.index(fixture)]
            fixtures += (fixture for name in names for fixture in scope.fixtures.get(name, ()))
        return _get_locations(fixtures)

    def find_external_requests(self) -> set[FixtureLocation]:
        """Return the `requested_locations` in other files. A self-contained module needs no outline for this."""
        if self.role != "tests" or self.may_import_tests:
            return {(path, line) for path, line in self.requested_locations if path != self.source.path}
        names = self.parameter_names | self.fixture_names
        return _get_locations(fixture for name in names for fixture in self.directory_outline.fixtures.get(name, ()))

    def may_look_up(self, name: str, ignored_string_count: int = 0) -> bool:
        """Return whether the module may request the fixture `name` at run time, as `getfixturevalue` does.

        `ignored_string_count` string literals that equal `name` are known not to be requests.
        """
        # Searching the text rules out most files, and is much cheaper than walking the tree.
        if self._quoted_word_counts[name] <= ignored_string_count and not self._may_have_computed_lookup:
            return False
        references = self.references
        if references.strings.get(name, 0) > ignored_string_count:
            return True
        # If no string in the file is a fixture's name, the names come from a source that cannot be analyzed.
        fixture_names = {*self.directory_outline.fixtures, *self.fixture_names}
        may_match = references.may_compute_name(name) or fixture_names.isdisjoint(references.strings)
        return references.has_computed_fixture_lookup and may_match

    @cached_property
    def _quoted_word_counts(self) -> Counter[str]:
        quoted_names = QUOTED_NAME_PATTERN.findall(self.source.text)
        return Counter(word for quoted_name in quoted_names for word in re.split("[.:]", quoted_name))

    @cached_property
    def _may_have_computed_lookup(self) -> bool:
        return any(re.search(pattern, self.source.text) for pattern in COMPUTED_LOOKUP_PATTERNS)

    @cached_property
    def unrequested_fixtures(self) -> list[tuple[FixtureOutline, FunctionNode, CrossFileCondition]]:
        """The module's fixtures that it does not use, each with the condition that another file requests it."""
        functions = (node for node, keywords in self.fixture_keywords.items() if "autouse" not in keywords)
        name_counts = Counter(map(self.get_fixture_name, functions))
        if all(count == 1 and name in self.parameter_names for name, count in name_counts.items()):
            return []
        directory = {"conftest": os.path.dirname(self.source.path), "plugin": self.project.rootdir}.get(self.role, "")
        base_paths = {path for scope in self.all_scopes for path, _ in scope.ancestors}
        base_paths |= {test.path for scope in self.all_scopes for test in scope.tests}
        template = CrossFileCondition("requested", self.name, directory=directory, base_paths=tuple(sorted(base_paths)))
        unrequested = []
        for fixture, (node, scope) in self.declared_fixtures.items():
            if not self._is_used(fixture, node, scope):
                binding = self.get_definition_names(node)[0]
                condition = template._replace(binding=binding, fixture_name=fixture.name, fixture_line=fixture.line)
                unrequested.append((fixture, node, condition))
        return unrequested

    def _is_used(self, fixture: FixtureOutline, node: FunctionNode, scope: ScopeOutline) -> bool:
        plugins = self.project.plugins
        decorator_calls = (decorator for decorator in node.decorator_list if isinstance(decorator, ast.Call))
        name_argument_count = sum(keyword.arg == "name" for call in decorator_calls for keyword in call.keywords)
        return (
            fixture.autouse
            # A computed `autouse` that is false here may be true on another machine.
            or not isinstance(self.fixture_keywords.get(node, {}).get("autouse"), ast.Constant | None)
            or (self.source.path, fixture.line) in self.requested_locations
            or any(other.autouse or not other.in_project for other in scope.fixtures[fixture.name])
            or fixture.name in self.project.config.get_ini("usefixtures")
            or plugins.is_plugin_fixture(fixture.name)
            or (plugins.has_missing_dependencies and plugins.is_uninstalled_plugin_fixture(fixture.name))
            or node.name in self._aliased_names
            or self.may_look_up(fixture.name, ignored_string_count=name_argument_count)
        )

    @cached_property
    def _aliased_names(self) -> set[str]:
        """The names in values that are assigned outside functions. A local variable often has a fixture's name."""
        values = (node.value for node in self.get_statements(ast.Assign) if self.find_enclosing_function(node) is None)
        return {node.id for value in values for node in ast.walk(value) if isinstance(node, ast.Name)}


def _get_locations(fixtures: Iterable[FixtureOutline]) -> set[FixtureLocation]:
    return {(fixture.path, fixture.line) for fixture in fixtures if fixture.in_project and fixture.path}


def _get_possible_requests(test: TestOutline) -> list[str]:
    parameters = get_parameter_names(test.node) if test.node and (test.is_wrapped or not test.is_certain) else []
    return [*test.requests, *test.parametrized_names, *parameters]


class RuleViolation(NamedTuple):
    """What a rule yields. It becomes a finding unless a comment suppresses it or another file disproves it."""

    nodes: Sequence[ast.stmt]
    """The statements to report, in source order."""
    message: str
    nodeids: Sequence[str] = ()
    metrics: Mapping[str, int] = frozendict()
    unless: CrossFileCondition | None = None
    suppression: tuple[SuppressionComment, str] | None = None
    """A comment and one of its rule aliases. The violation is reported only if that pair suppresses nothing."""


class RuleExample(NamedTuple):
    is_flagged: bool
    path: str
    code: str


type Violations = Iterator[RuleViolation]
type RuleFunction = Callable[..., Violations]


class Rule(NamedTuple):
    code: str
    name: str
    function: RuleFunction
    help: str
    default: bool
    applies: Callable[[CheckedModule], bool]
    """If this returns False, the rule reports nothing, and a comment that suppresses it is not reported as unused."""
    role: FileRole | None
    """The role "hidden" or "config", if the rule checks only such files. Other rules do not check them."""
    options: tuple[str, ...]
    summary: str
    explanation: str
    examples: tuple[RuleExample, ...]

    def find_violations(self, module: CheckedModule) -> list[RuleViolation]:
        settings = module.project.settings.check
        violations = list(self.function(module, **{option: getattr(settings, option) for option in self.options}))
        return violations if violations and self.applies(module) else []  # `applies` is last: it may need the outline.


def rule(
    code: str,
    name: str,
    *,
    help: str,
    default: bool = True,
    applies: Callable[[CheckedModule], bool] = lambda _: True,
    role: FileRole | None = None,
) -> Callable[[RuleFunction], Rule]:
    """Define a rule from a function of a `CheckedModule`. Keyword-only parameters receive the settings so named."""

    def build_rule(function: RuleFunction) -> Rule:
        description, *sections = EXAMPLE_HEADING_PATTERN.split(function.__doc__ or "")
        summary, _, explanation = description.strip().partition("\n\n")
        examples = tuple(
            RuleExample(heading == "Flagged", path or EXAMPLE_FILE, re.sub(r"(?m)^    ", "", source).strip() + "\n")
            for heading, path, source in zip(sections[::3], sections[1::3], sections[2::3], strict=True)
        )
        options = function.__code__.co_varnames[1 : 1 + function.__code__.co_kwonlyargcount]
        is_documented = explanation and len({example.is_flagged for example in examples}) == 2
        for is_valid, requirement in (
            (re.fullmatch(r"PY-TEST\d{4}", code), "the code must be PY-TEST and four digits"),
            (re.fullmatch(r"[a-z]+(_[a-z]+)*", name), "the name must be in snake_case"),
            *((hasattr(CheckSettings, option), f"{option} is not a setting") for option in options),
            # `-OO` strips docstrings.
            (
                is_documented or sys.flags.optimize > 1,
                "the docstring must have an explanation and both kinds of example",
            ),
        ):
            if not is_valid:
                raise ValueError(f"rule {code} ({name}): {requirement}")
        return Rule(code, name, function, help, default, applies, role, options, summary, explanation, examples)

    return build_rule
