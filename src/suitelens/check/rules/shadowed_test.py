import ast
from collections import Counter
from collections.abc import Iterator

from suitelens.check.module import CheckedModule, RuleViolation, Violations, rule
from suitelens.nodeids import join_nodeid
from suitelens.source.syntax import DEFINITION_TYPES, FUNCTION_TYPES, DefinitionNode, get_decorator_names

NON_TEST_DECORATOR_SUFFIXES = ("overload", "register", "fixture", "property", "setter")


@rule("PY-TEST0102", "shadowed_test", help="rename one of the two, or delete the first")
def find_shadowed_tests(module: CheckedModule) -> Violations:
    """A later definition rebinds a test's name, so the test never runs.

    Python keeps only the last value bound to a name, and pytest does not warn. This covers functions, methods and whole
    classes, replaced by a definition or by an import. A definition that is used before it is replaced is not reported.

    Flagged:
        def test_total():
            assert total([]) == 0

        def test_total():
            assert total([1, 2]) == 3

    Accepted:
        import sys

        if sys.platform == "win32":
            def test_home():
                assert home().drive
        else:
            def test_home():
                assert home().root == "/"
    """
    for body in (module.source.tree.body, *(node.body for node in module.nonlocal_classes)):
        for definition, replacement in _iter_shadowed_definitions(body):
            if _is_test(definition, module) and module.is_collected:
                message = f"`{definition.name}` never runs: line {replacement.lineno} replaces it"
                nodeid = join_nodeid(module.path, *module.get_definition_names(definition))
                yield RuleViolation([definition], message, [nodeid])


def _iter_shadowed_definitions(body: list[ast.stmt]) -> Iterator[tuple[DefinitionNode, ast.stmt]]:
    """Yield each definition in `body` whose name is rebound before it is read, with the statement that rebinds it."""
    binding_counts = Counter(name for statement in body for name in _get_bound_names(statement))
    unread_definitions: dict[str, DefinitionNode] = {}
    for statement in body if max(binding_counts.values(), default=0) > 1 else ():
        for name in _iter_evaluated_names(statement):
            unread_definitions.pop(name, None)
        for name in _get_bound_names(statement):
            if name in unread_definitions:
                yield unread_definitions.pop(name), statement
        if isinstance(statement, DEFINITION_TYPES):
            unread_definitions[statement.name] = statement


def _get_bound_names(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.ImportFrom):
        return [alias.asname or alias.name for alias in statement.names]
    return [statement.name] if isinstance(statement, DEFINITION_TYPES) else []


def _iter_evaluated_names(statement: ast.stmt) -> Iterator[str]:
    """Yield the names in `statement`, except in function bodies, which are executed later."""
    pending: list[ast.AST] = [statement]
    for node in pending:
        if isinstance(node, ast.Name):
            yield node.id
        pending += [*node.decorator_list, node.args] if isinstance(node, FUNCTION_TYPES) else ast.iter_child_nodes(node)


def _is_test(node: DefinitionNode, module: CheckedModule) -> bool:
    project = module.project
    if any(name.endswith(NON_TEST_DECORATOR_SUFFIXES) for name in get_decorator_names(node, module.imports)):
        return False
    if isinstance(node, ast.ClassDef):
        method_names = (member.name for member in node.body if isinstance(member, FUNCTION_TYPES))
        has_tests = any(map(project.is_test_function_name, method_names))
        return has_tests and (bool(node.bases) or project.is_test_class_name(node.name))
    may_be_in_testcase = bool(getattr(module.parents[node], "bases", ()))
    return project.is_test_function_name(node.name) or (may_be_in_testcase and node.name.startswith("test"))
