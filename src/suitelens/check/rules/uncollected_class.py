import ast
from collections.abc import Iterator

from suitelens.check.module import CheckedModule, CrossFileCondition, RuleViolation, Violations, rule
from suitelens.collection.static.outline import ScopeOutline
from suitelens.source.syntax import contains_assertion, has_only_marks

CLASS_COLLECTION_HOOKS = ("pytest_pycollect_makeitem", "pytest_pycollect_makemodule")
CLASS_REFLECTION_NAMES = ("__subclasses__", "globals", "getmembers")


def has_default_class_collection(module: CheckedModule) -> bool:
    """Return False if a hook or an unknown plugin may collect a class that pytest itself would not."""
    return not module.project.plugins.may_implement_hooks(*CLASS_COLLECTION_HOOKS)


@rule(
    "PY-TEST0104",
    "uncollected_test_class",
    help="rename the class, or extend `python_classes`; set `__test__ = False` if it is meant not to run",
    applies=has_default_class_collection,
)
def find_misnamed_test_classes(module: CheckedModule) -> Violations:
    """A class contains tests, but its name does not match `python_classes`.

    The class must have a test method with an assertion. Mixins are not reported: a class is reported only if no file of
    the project inherits from it or uses it in any other way.

    Flagged:
        class CartTests:
            def test_starts_empty(self):
                assert not Cart().items

    Accepted:
        class CartContract:
            def test_starts_empty(self):
                assert not self.cart().items

        class TestMemoryCart(CartContract):
            def cart(self):
                return MemoryCart()
    """
    project = module.project
    classes = (node for node in module.nonlocal_classes if not project.is_test_class_name(node.name))
    if not any(project.is_test_function_name(getattr(member, "name", "")) for node in classes for member in node.body):
        return
    for scope, node, condition in find_uncollected_classes(module, "name"):
        if (
            any(test.node and test.node in node.body and contains_assertion(test.node) for test in scope.tests)
            and "__test__" not in "".join(module.source.lines[node.lineno : node.end_lineno])
            and not node.keywords
            and not module.references.is_referenced_outside(node.name, node)
        ):
            patterns = " ".join(project.config.get_ini("python_classes"))
            consequence = format_never_run(len(scope.tests))
            message = f"`{scope.name}` does not match python_classes ({patterns}), so {consequence}"
            yield RuleViolation([node], message, [test.nodeid for test in scope.tests], unless=condition)


def find_uncollected_classes(
    module: CheckedModule, *reasons: str
) -> Iterator[tuple[ScopeOutline, ast.ClassDef, CrossFileCondition]]:
    """Yield each class whose `uncollected_reason` is in `reasons`, with the condition that another file imports it."""
    base_locations = {location for scope in module.all_scopes for location in scope.ancestors}
    collected_nodes, text = {scope.node for scope in module.collected_scopes}, module.source.text
    for parent in module.collected_scopes:
        for scope in parent.classes:
            node = scope.node
            if (
                scope.uncollected_reason in reasons
                and scope.tests
                and scope.is_testcase is False
                and isinstance(node, ast.ClassDef)
                and node not in collected_nodes
                and (module.source.path, node.lineno) not in base_locations
                and has_only_marks(node, module.imports)
                and not any(name in text and name in module.references.lines_by_name for name in CLASS_REFLECTION_NAMES)
            ):
                yield scope, node, CrossFileCondition("imported", module.name, module.get_definition_names(node)[0])


def format_never_run(test_count: int) -> str:
    return "1 test never runs" if test_count == 1 else f"{test_count} tests never run"
