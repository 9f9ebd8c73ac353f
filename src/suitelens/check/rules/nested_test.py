import ast

from suitelens.check.module import CheckedModule, RuleViolation, Violations, rule
from suitelens.check.rules.uncollected_class import has_default_class_collection
from suitelens.source import syntax
from suitelens.source.syntax import DEFINITION_TYPES, FUNCTION_TYPES, DefinitionNode, FunctionNode, contains_assertion

LOCAL_REFLECTION_NAMES = ("locals", "vars", "eval", "exec", "__subclasses__")
ERROR_HANDLING_TYPES = (ast.With, ast.AsyncWith, ast.Try, ast.TryStar)


@rule(
    "PY-TEST0107",
    "nested_test",
    help="dedent it, or call it",
    applies=lambda module: module.is_collected,
)
def find_nested_tests(module: CheckedModule) -> Violations:
    """A test is defined inside another test, so it never runs.

    pytest collects from modules and classes only, and one extra level of indentation hides a test. An inner function
    that is called, passed on, or decorated with anything but a mark is not reported. Nor is one that a hook or an
    unknown plugin might collect from a function that is not a test, as pytest-describe does.

    Flagged:
        def test_add():
            assert add(1, 2) == 3

            def test_subtract():
                assert subtract(3, 2) == 1

    Accepted:
        def test_route(app):
            @app.route("/")
            def test_view():
                return "hello"

            assert app.get("/").text == "hello"
    """
    nodes = {*module.functions, *module.get_statements(ast.ClassDef)}
    local_nodes = nodes.difference(module.nonlocal_functions, module.nonlocal_classes)
    for node in sorted(local_nodes, key=lambda node: node.lineno):
        definitions = (ancestor for ancestor in module.iter_ancestors(node) if isinstance(ancestor, DEFINITION_TYPES))
        parent = next(definitions, None)
        if isinstance(parent, FUNCTION_TYPES) and _looks_like_test(node, module) and not _is_used(node, parent, module):
            message = f"`{node.name}` never runs: it is nested in `{parent.name}`, which does not use it"
            yield RuleViolation([node], message, module.get_enclosing_nodeids(node))


def _looks_like_test(node: DefinitionNode, module: CheckedModule) -> bool:
    project = module.project
    if isinstance(node, FUNCTION_TYPES):
        return project.is_test_function_name(node.name)
    return project.is_test_class_name(node.name) and any(
        isinstance(member, FUNCTION_TYPES) and project.is_test_function_name(member.name) and contains_assertion(member)
        for member in node.body
    )


def _is_used(node: DefinitionNode, parent: FunctionNode, module: CheckedModule) -> bool:
    if not syntax.has_only_marks(node, module.imports):
        return True
    # Under `with pytest.raises(...)` or `try`, the definition itself is the code under test.
    if isinstance(module.parents[node], ERROR_HANDLING_TYPES) and not contains_assertion(node):
        return True
    count_references = module.references.count_references
    if count_references(node.name, parent) > count_references(node.name, node):
        return True
    if any(count_references(name, parent) for name in LOCAL_REFLECTION_NAMES):
        return True
    # A plugin may collect what a function other than a test defines. pytest-describe may be installed elsewhere.
    is_described = any(name.startswith("describe") for name in module.get_definition_names(parent))
    return parent not in module.tests_by_node and (is_described or not has_default_class_collection(module))
