import ast
from collections import defaultdict
from collections.abc import Iterator
lazy import difflib

from suitelens.check.module import (
    NON_FIXTURE_PARAMETERS,
    CheckedModule,
    CrossFileCondition,
    RuleViolation,
    Violations,
    rule,
)
from suitelens.collection.static.outline import (
    FixtureLookup,
    FixtureOutline,
    ScopeOutline,
    TestOutline,
    iter_fixture_lookups,
)
from suitelens.project.references import may_register_fixture
from suitelens.source.syntax import get_called_name, get_module_name, get_parameter_names

SKIP_AND_XFAIL_MARKS = frozenset({"skip", "skipif", "xfail"})
MAX_HINTS_PER_MODULE = 20  # Each hint compares the name with every visible fixture.


def are_all_fixtures_known(module: CheckedModule) -> bool:
    return not module.project.plugins.may_define_any_fixture and module.outline.has_all_fixtures


@rule(
    "PY-TEST0110",
    "unknown_fixture",
    help="correct the name, or define the fixture where this test can see it",
    applies=are_all_fixtures_known,
)
def find_unknown_fixtures(module: CheckedModule) -> Violations:
    """A test requests a fixture that is not defined, or not visible to it.

    The test will end in an error. Requests count by parameter, by `usefixtures`, through other fixtures and by
    `getfixturevalue` with a literal name.

    Nothing is reported where a plugin that is missing or cannot be read might provide the fixture, where a hook, a
    decorator or `pytest.register_fixture` might provide the parameter, and for a test that may be skipped.

    Flagged:
        def test_save(tmp_pth):
            save(tmp_pth / "cart.json")

    Accepted:
        def test_save(tmp_path):
            save(tmp_path / "cart.json")
    """
    if not _may_request_unknown_fixture(module):
        return
    plugins = module.project.plugins
    reported_requests: set[tuple[ast.stmt, str]] = set()
    for scope in module.collected_scopes:
        for test, (requesting_fixture, name, _) in _iter_failed_lookups(scope, module):
            declaration = requesting_fixture and module.declared_fixtures.get(requesting_fixture)
            node = declaration[0] if declaration else test.node or scope.node
            is_reported = (node, name) in reported_requests
            if not isinstance(node, ast.stmt) or is_reported or plugins.is_uninstalled_plugin_fixture(name):
                continue
            if may_register_fixture(module.source.text, name):
                continue
            reported_requests.add((node, name))
            requester = f"fixture `{requesting_fixture.name}`" if requesting_fixture else f"`{test.name}`"
            hint = _format_hint(name, scope) if len(reported_requests) < MAX_HINTS_PER_MODULE else ""
            message = f"{requester} requests fixture `{name}`, which is not defined here{hint}"
            condition = CrossFileCondition(
                "defined", module.name, fixture_name=name, base_paths=_list_helper_modules(requesting_fixture, module)
            )
            yield RuleViolation([node], message, [test.nodeid], unless=condition)


def _list_helper_modules(fixture: FixtureOutline | None, module: CheckedModule) -> tuple[str, ...]:
    """If `fixture` was imported from a helper module, return the names of that module and of those that it imports.

    They are not plugins that only another command line loads, so a fixture that they define is really not visible.
    """
    project = module.project
    if not (fixture and fixture.path and fixture.in_project) or project.get_file_role(fixture.path) != "uncollected":
        return ()
    return get_module_name(fixture.path), *sorted(project.references.get_references(fixture.path).modules)


def _format_hint(name: str, scope: ScopeOutline) -> str:
    matches = difflib.get_close_matches(name, scope.fixtures.keys() - {name}, n=1, cutoff=0.8)
    return f"; did you mean `{matches[0]}`?" if matches else ""


def _iter_failed_lookups(scope: ScopeOutline, module: CheckedModule) -> Iterator[tuple[TestOutline, FixtureLookup]]:
    if scope.is_testcase is None or not scope.has_all_fixtures:
        return
    hook = "pytest_generate_tests"
    has_generate_hook = hook in module.project.suite_outline.hooks or hook in module.source.text
    tests = [
        test
        for test in scope.tests
        if test.is_certain
        and not test.is_wrapped
        and SKIP_AND_XFAIL_MARKS.isdisjoint(test.marks)
        # Unless a parametrized fixture explains the generated cases, a hook may provide the parameter.
        and not (test.has_generated_cases and (has_generate_hook or not _has_parametrized_fixture(test, scope, module)))
    ]
    for test, lookup in module.iter_test_lookups(scope, tests):
        if lookup.requested_fixture is None:
            yield test, lookup
    for test in tests if "getfixturevalue" in module.source.text else ():
        for name in _iter_dynamic_requests(test):
            if name not in scope.fixtures and name not in ("request", *test.parametrized_names):
                yield test, FixtureLookup(None, name, None)


def _has_parametrized_fixture(test: TestOutline, scope: ScopeOutline, module: CheckedModule) -> bool:
    fixtures = (lookup.requested_fixture for _, lookup in module.iter_test_lookups(scope, [test]))
    return any(fixture and fixture.is_parametrized for fixture in fixtures)


def _iter_dynamic_requests(test: TestOutline) -> Iterator[str]:
    """Yield the literal arguments of `getfixturevalue`, except under `if`, `try` or `with`, which may guard it."""
    for statement in test.node.body if test.node else ():
        for node in ast.walk(statement) if not hasattr(statement, "body") else ():
            match node:
                case ast.Call(args=[ast.Constant(str(name))]) if get_called_name(node) == "getfixturevalue":
                    yield name


def _may_request_unknown_fixture(module: CheckedModule) -> bool:
    outline = module.directory_outline
    if module.may_import_tests or any(name in module.source.text for name in ("getfixturevalue", "usefixtures")):
        return True
    # A name that is imported and never used may be an autouse fixture.
    if any(
        name.islower() and "." in origin and module.source.text.count(name) == 1
        for name, origin in module.imports.items()
        if origin != "__future__.annotations"
    ):
        return True
    names = {*module.get_autouse_names(outline), *_iter_external_requests(module)}
    return any(lookup.requested_fixture is None for lookup in iter_fixture_lookups(outline.fixtures, names))


def _iter_external_requests(module: CheckedModule) -> Iterator[str]:
    """Yield the parameters of tests and fixtures that no `parametrize` mark or fixture in this file provides."""
    fixture_names_by_parent: dict[ast.AST, set[str]] = defaultdict(set)
    for function in module.fixture_keywords:
        fixture_names_by_parent[module.parents[function]].add(module.get_fixture_name(function))
    for function in module.nonlocal_functions:
        if function in module.fixture_keywords or module.may_be_test(function):
            names = set(get_parameter_names(function)) - NON_FIXTURE_PARAMETERS
            # A fixture that requests its own name gets the definition that it overrides.
            overridden_names = {module.get_fixture_name(function)} if function in module.fixture_keywords else set()
            for node in (function, *module.iter_ancestors(function), module.source.tree) if names else ():
                names -= set(_iter_parametrized_names(node))
                names -= (names & fixture_names_by_parent[node]) - overridden_names
            yield from names


def _iter_parametrized_names(node: ast.AST) -> Iterator[str]:
    """Yield the names that the `parametrize` decorators of `node` set directly."""
    for decorator in getattr(node, "decorator_list", ()):
        match decorator:
            case ast.Call(_, [argnames, *_], keywords) if get_called_name(decorator) == "parametrize":
                if all(keyword.arg != "indirect" for keyword in keywords):
                    for element in getattr(argnames, "elts", [argnames]):
                        yield from str(getattr(element, "value", "")).replace(",", " ").split()
