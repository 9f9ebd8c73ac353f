import os
import re

from suitelens.check.module import CheckedModule, CrossFileCondition, RuleViolation, Violations, rule
from suitelens.check.rules.uncollected_class import format_never_run
from suitelens.project.hidden import AUXILIARY_DIRECTORY_PATTERN

OTHER_RUNNER_PATTERN = r"\b(nose2|nosetests|stestr|unittest discover|manage\.py test|django(-admin)? test)\b"


def _has_default_file_collection(module: CheckedModule) -> bool:
    return not module.project.plugins.may_implement_hooks("pytest_collect_file")


@rule(
    "PY-TEST0105",
    "uncollected_test_file",
    help="rename the file, or extend `python_files`; set `__test__ = False` if it is meant not to run",
    applies=_has_default_file_collection,
)
def find_misnamed_test_file(module: CheckedModule) -> Violations:
    """A file contains tests, but its name does not match `python_files`.

    The file must have a test with an assertion, and `test` in its path or an import of pytest or unittest. It is not
    reported if any file of the project imports or mentions it, if pytest is configured to ignore it, if a script
    uses another test runner, or if it is itself a script, a benchmark or sample data.

    Flagged in tests/cart_tests.py:
        def test_starts_empty():
            assert not Cart().items

    Accepted in app/database.py:
        def test_connection(url):
            assert url.startswith("postgresql:")
            return connect(url).ping()
    """
    if module.role not in ("uncollected", "explicit"):
        return
    if any(
        re.fullmatch(AUXILIARY_DIRECTORY_PATTERN, part) for part in module.path.removesuffix(".py").lower().split("/")
    ):
        return
    imports_framework = any(name.startswith(("pytest", "unittest")) for name in module.imports.values())
    looks_like_test_code = "test" in module.path.lower() or imports_framework
    if not looks_like_test_code or "__main__" in module.source.text or not module.asserting_tests:
        return
    first_node = min((test.node for test in module.asserting_tests if test.node), key=lambda node: node.lineno)
    nodeids = [test.nodeid for scope in module.all_scopes if scope.uncollected_reason is None for test in scope.tests]
    file_name, patterns = os.path.basename(module.path), " ".join(module.project.config.get_ini("python_files"))
    message = f"`{file_name}` does not match python_files ({patterns}), so {format_never_run(len(nodeids))}"
    condition = CrossFileCondition(
        "imported", module.name, command_pattern=f"{re.escape(file_name)}|{OTHER_RUNNER_PATTERN}"
    )
    yield RuleViolation([first_node], message, nodeids, unless=condition)
