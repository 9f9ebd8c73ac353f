"""Decide whether `unittest.TestCase` methods can become the subtests of one method.

Each test gets a new instance, and its own run of `setUp`, `tearDown` and fixtures. Subtests share all of these, so a
merge is allowed only if no case uses what they create, or visibly changes what they might reset.
"""

import ast
import os
import unittest
from collections import defaultdict
from collections.abc import Iterator

from suitelens.collection.static.outline import ScopeOutline, TestOutline
from suitelens.project.project import Project
from suitelens.rewrite.merge.safety import TemplateFunction, UnsafeMergeError
from suitelens.source.syntax import FunctionNode, get_called_name, get_dotted_name, get_identifiers, get_root_name

PER_TEST_METHODS = frozenset(
    "__init__ __call__ run setUp tearDown asyncSetUp asyncTearDown setup_method teardown_method "
    "_pre_setup _post_teardown subTest".split()
)
STATEFUL_ATTRIBUTES = frozenset(
    "addCleanup addAsyncCleanup doCleanups enterContext enterAsyncContext addTypeEqualityFunc subTest "
    "id shortDescription _testMethodName __dict__".split()
)
"""The attributes of `TestCase` that last until the end of the test, or that depend on its name."""
STATELESS_BASES = frozenset({"TestCase", "IsolatedAsyncioTestCase", "object", "ABC", "Generic"})
UNITTEST_DIRECTORY = os.path.dirname(os.path.realpath(unittest.__file__))

type _MethodsByName = dict[str, list[FunctionNode]]


def check_subtest_isolation(
    project: Project, template: TemplateFunction, scopes: list[tuple[str, ScopeOutline]]
) -> str | None:
    """Raise UnsafeMergeError if the cases could affect each other. Return any reason for a verification run."""
    test = template.group.members[0].test
    _check_function(template)
    if "xfail" in test.marks or any("expectedFailure" in ast.unparse(node) for node in template.node.decorator_list):
        raise UnsafeMergeError("the tests are expected to fail, and one failing subtest would hide the others")
    verification_reason = None
    for _, scope in scopes:
        reason = _check_fixtures(project, scope, test)
        methods = _index_methods(project, scope)
        if mutable_attributes := set(_iter_mutable_attributes(methods)):
            reason = "the subtests share one call of `setUp`"
        functions = _check_instance_use(template.node, methods, mutable_attributes)
        if reason and (name := next((*_iter_procedure_calls(function) for function in functions), None)):
            raise UnsafeMergeError(f"{reason}, and call `{name}` for its side effects")
        verification_reason = verification_reason or reason
    return verification_reason


def _check_fixtures(project: Project, scope: ScopeOutline, test: TestOutline) -> str | None:
    """Allow only a conftest's autouse fixture, which serves all tests alike, and then require a verification run."""
    if test.requests:
        raise UnsafeMergeError(f"as subtests they would share one instance of the fixture `{test.requests[0]}`")
    reason = None
    for *_, fixture in scope.fixtures.values():
        if fixture.path and fixture.autouse and fixture.in_project and fixture.scope in ("function", None):
            node = project.find_definition(fixture.path, fixture.line)
            is_generic = node and project.get_file_role(fixture.path) in ("conftest", "plugin")
            if not (node and is_generic) or any(getattr(child, "attr", "") == "instance" for child in ast.walk(node)):
                raise UnsafeMergeError(f"as subtests they would share one instance of the fixture `{fixture.name}`")
            reason = reason or f"the subtests share one instance of the fixture `{fixture.name}`"
    return reason


def _iter_procedure_calls(function: FunctionNode) -> Iterator[str]:
    """Yield each non-local callee whose result `function` discards, except assertions."""
    nodes = list(ast.walk(function))
    local_names = {*get_identifiers(node) for node in nodes if not isinstance(getattr(node, "ctx", None), ast.Load)}
    for call in (node.value for node in nodes if isinstance(node, ast.Expr)):
        name, callee = get_called_name(call), call.value if isinstance(call, ast.Await) else call
        if name and "assert" not in name.lower() and get_root_name(callee, None) not in local_names:
            yield name


def _check_function(template: TemplateFunction) -> None:
    function = template.node
    if function.body[0].lineno == function.lineno or not function.args.args:
        raise UnsafeMergeError("a loop needs a method whose body is on its own lines")
    if any(isinstance(node, ast.Return | ast.Yield | ast.YieldFrom) for node in template.parents):
        raise UnsafeMergeError("the tests contain `return` or `yield`, which may end a loop over subtests")
    closures = (node for node in template.parents if isinstance(node, FunctionNode | ast.Lambda))
    if any(node in template.varying_literals for closure in closures for node in ast.walk(closure)):
        raise UnsafeMergeError("a nested function would capture a loop variable")


def _index_methods(project: Project, scope: ScopeOutline) -> _MethodsByName:
    """Return every definition of each method in the class and its base classes, except those of unittest."""
    locations = (
        entry for entry in scope.ancestors if os.path.dirname(project.get_real_path(entry[0])) != UNITTEST_DIRECTORY
    )
    nodes = [scope.node, *(project.find_definition(path, line) for path, line in locations)]
    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    bases = (base.value if isinstance(base, ast.Subscript) else base for node in classes for base in node.bases)
    base_names = {get_dotted_name(base, {}).rpartition(".")[2] for base in bases}
    if len(classes) < len(nodes) or base_names - STATELESS_BASES - {node.name for node in classes}:
        raise UnsafeMergeError(f"the source of {scope.name} or of a base class is unknown, and may set up each test")
    methods = defaultdict(list)
    for statement in (*node.body for node in classes):
        if isinstance(statement, FunctionNode):
            methods[statement.name].append(statement)
    return methods


def _iter_mutable_attributes(methods: _MethodsByName) -> Iterator[str]:
    """Yield the attributes to which `PER_TEST_METHODS` assign anything but a constant. They must do nothing else."""
    for name in sorted(PER_TEST_METHODS & methods.keys()):
        for method in methods[name]:
            for statement in method.body:
                match statement:
                    case ast.Pass() | ast.Expr(ast.Constant()):
                        continue
                    case ast.Expr(call) if get_called_name(call) == name:  # It calls the base class.
                        continue
                    case ast.Assign([ast.Attribute(ast.Name("self"), attribute)], value) | ast.AnnAssign(
                        ast.Attribute(ast.Name("self"), attribute), _, ast.expr() as value
                    ):
                        if not all(isinstance(node, ast.Constant | ast.Tuple | ast.Load) for node in ast.walk(value)):
                            yield attribute
                        continue
                raise UnsafeMergeError(f"as subtests they would share one call of `{name}`, which may reset state")


def _check_instance_use(
    test: FunctionNode, methods: _MethodsByName, mutable_attributes: set[str]
) -> list[FunctionNode]:
    """Check how `test`, and each method or property that it reaches, uses `self`. Return those functions."""
    pending = [test]
    for function in pending:
        parameters = [*function.args.posonlyargs, *function.args.args]
        is_static = "staticmethod" in map(ast.unparse, function.decorator_list)
        instance = parameters[0].arg if parameters and not is_static else None
        for parent in ast.walk(function):
            for node in ast.iter_child_nodes(parent):
                if not (isinstance(node, ast.Name) and node.id == instance) and get_called_name(node) != "super":
                    continue
                if not isinstance(parent, ast.Attribute):
                    raise UnsafeMergeError("as subtests they would share one instance, which they pass to other code")
                callees = methods.get(parent.attr, [])
                is_cached = any("cache" in ast.unparse(node) for callee in callees for node in callee.decorator_list)
                is_stateful = is_cached or parent.attr in mutable_attributes or parent.attr in STATEFUL_ATTRIBUTES
                if is_stateful or not isinstance(parent.ctx, ast.Load):
                    raise UnsafeMergeError(f"as subtests they could affect each other through `self.{parent.attr}`")
                pending += [callee for callee in callees if callee not in pending]
    return pending
