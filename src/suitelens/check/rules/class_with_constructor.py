import ast

from suitelens.check.module import CheckedModule, RuleViolation, Violations, rule
from suitelens.check.rules.uncollected_class import (
    find_uncollected_classes,
    format_never_run,
    has_default_class_collection,
)
from suitelens.source.syntax import contains_assertion, get_decorator_names

CONSTRUCTOR_NAMES = ("__init__", "__new__")


@rule(
    "PY-TEST0103",
    "test_class_with_constructor",
    help="move the set-up to a fixture or to `setup_method`",
    applies=has_default_class_collection,
)
def find_classes_with_constructor(module: CheckedModule) -> Violations:
    """A test class has `__init__` or `__new__`, so none of its tests run.

    pytest does not collect such a class, and only issues a warning. The same applies if the constructor is inherited,
    or comes from `@dataclass`. A class that another one inherits from is not reported.

    Flagged:
        class TestCart:
            def __init__(self):
                self.cart = Cart()

            def test_starts_empty(self):
                assert not self.cart.items

    Accepted:
        class TestCart:
            def setup_method(self):
                self.cart = Cart()

            def test_starts_empty(self):
                assert not self.cart.items
    """
    is_test_class_name = module.project.is_test_class_name
    if not any(
        is_test_class_name(node.name) and _may_have_constructor(node, module) for node in module.nonlocal_classes
    ):
        return
    for scope, node, condition in find_uncollected_classes(module, *CONSTRUCTOR_NAMES):
        is_helper = module.references.is_referenced_outside(node.name, node) and not contains_assertion(node)
        if is_test_class_name(scope.name) and not is_helper:
            message = f"`{scope.name}` has `{scope.uncollected_reason}`, so {format_never_run(len(scope.tests))}"
            yield RuleViolation([node], message, [test.nodeid for test in scope.tests], unless=condition)


def _may_have_constructor(node: ast.ClassDef, module: CheckedModule) -> bool:
    """Check the syntax of `node` and of its base classes in the same file."""
    classes = [node]
    for current in classes:
        bases = (module.classes_by_name.get(getattr(base, "id", "")) for base in current.bases)
        classes += [base for base in bases if base and base not in classes]
    return any(
        module.has_foreign_base(current)
        or any(getattr(member, "name", "") in CONSTRUCTOR_NAMES for member in current.body)
        or any("mark." not in name for name in get_decorator_names(current, {}))
        for current in classes
    )
