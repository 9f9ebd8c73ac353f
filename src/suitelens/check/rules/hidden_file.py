import os
import re

from suitelens.check.module import CheckedModule, CrossFileCondition, RuleViolation, Violations, rule
from suitelens.check.rules.uncollected_class import format_never_run
from suitelens.check.rules.uncollected_file import OTHER_RUNNER_PATTERN
from suitelens.nodeids import join_nodeid
from suitelens.project.hidden import HiddenFileFinder
from suitelens.source.syntax import contains_assertion


@rule(
    "PY-TEST0116",
    "hidden_test_file",
    help="correct the setting, or move the file; use `--ignore` in `addopts` if it is meant not to run",
    role="hidden",
)
def find_hidden_test_file(module: CheckedModule) -> Violations:
    """`testpaths` or `norecursedirs` hides a test file from every run.

    The usual causes are a new package that is missing from `testpaths`, and a directory of tests that is named `build`
    or `dist`, which pytest skips by default. The file must have a test with an assertion.

    It is not reported if a script, a CI job, a conftest or a documented pytest command mentions its path, if another
    file imports it, or if it belongs to a project with its own configuration. Directories of examples, benchmarks,
    templates, data and vendored code are not searched.

    Flagged in tests/build/test_wheel.py:
        def test_contains_license():
            assert "LICENSE" in build_wheel().names

    Accepted in build/lib/shop/test_cart.py:
        def test_starts_empty():
            assert not Cart().items
    """
    project = module.project
    tests = [node for node in module.nonlocal_functions if project.is_test_function_name(node.name)]
    tests = sorted((node for node in tests if node not in module.fixture_keywords), key=lambda node: node.lineno)
    cause = HiddenFileFinder(project.config).find_cause(module.source.path)
    if cause is None or not any(map(contains_assertion, tests)) or "__test__" in module.source.text:
        return
    setting, root = cause[0], project.get_relative_path(cause[1])
    consequence = format_never_run(len(tests))
    message = f"`{root}` {'is outside' if setting == 'testpaths' else 'matches'} {setting}, so {consequence}"
    nodeids = [join_nodeid(module.path, *module.get_definition_names(node)) for node in tests]
    pattern = _build_command_pattern(root, includes_ancestors=setting == "testpaths")
    yield RuleViolation(
        tests[:1], message, nodeids, unless=CrossFileCondition("imported", module.name, command_pattern=pattern)
    )


def _build_command_pattern(root: str, *, includes_ancestors: bool) -> str:
    """Match a mention of `root`. An argument replaces `testpaths`, so `includes_ancestors` also matches those."""
    patterns = [
        rf"(?<![\w.-]){re.escape(root)}(?![\w.-])",
        r"pytest\b.* (-c|--pyargs|-o ?\W?(testpaths|norecursedirs))\b",
    ]
    ancestor = root
    while includes_ancestors and ancestor:
        ancestor = os.path.dirname(ancestor)
        patterns.append(rf"""(pytest\b.*|\bcd) (\./)?{re.escape(ancestor or ".")}/?(?=[\s"'`]|$)""")
        patterns += [rf"(?<![\w.-]){re.escape(ancestor)}/[$*{{]"] if ancestor else []
    return "|".join([*patterns, OTHER_RUNNER_PATTERN])
