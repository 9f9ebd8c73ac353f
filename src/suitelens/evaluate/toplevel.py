"""The top level of a module, which is either evaluated in order or indexed for evaluation on demand."""

import ast
import re
from collections.abc import Callable, Iterator

from suitelens.evaluate.evaluator import (
    BUDGET_EXHAUSTED_REASON,
    STEPS_PER_DEFERRED_VALUE,
    BudgetExhaustedError,
    DeferredValue,
    ProgramError,
)
from suitelens.evaluate.importer import Importer
from suitelens.evaluate.modules import ConditionalBinding, SourceModule
from suitelens.evaluate.statements import StatementFrame, get_captured_names
from suitelens.evaluate.values import MISSING, UndecidableError, UnknownValue, Value
from suitelens.source.syntax import DefinitionNode, get_bound_name

GLOBAL_DECLARATION_PATTERN = re.compile(r"\n[ \t]+global ([\w, ]+)")
DYNAMIC_BINDING_SNIPPETS = ("globals()", "modules[__name__]", "\nexec(", " exec(", "locals()[", "locals().", "vars()[")
MIN_STEPS_PER_STATEMENT = 2_000
"""Each statement gets this many steps even after the budget is exhausted, so that later definitions are listed."""


def evaluate_top_level(importer: Importer, module: SourceModule) -> None:
    """Fill the namespace of `module`. Evaluation continues after a failure, to find the definitions that follow."""
    frame = StatementFrame(importer, module, "module", module.namespace)
    if module.is_eagerly_evaluated:
        for statement in module.syntax.tree.body:
            _run_statement(frame, statement)
    else:
        with importer.evaluator.use_budget(STEPS_PER_DEFERRED_VALUE):
            _index_module(frame)


def _run_statement(frame: StatementFrame, statement: ast.stmt) -> None:
    evaluator, module = frame.evaluator, frame.module
    evaluator.remaining_steps = max(evaluator.remaining_steps, MIN_STEPS_PER_STATEMENT)
    try:
        frame.run_block([statement])
    except ProgramError as error:
        if module.failure is None:
            module.failure = error
            module.trace_at_failure.update_from(evaluator.trace)
        _bind_unknown_names(frame, statement, UnknownValue("a statement that fails", error.location))
    except (BudgetExhaustedError, RecursionError, UndecidableError) as error:
        unknown = error.unknown if isinstance(error, UndecidableError) else UnknownValue(BUDGET_EXHAUSTED_REASON)
        cause = frame.record_unknown(unknown)
        if module.is_eagerly_evaluated:
            evaluator.mark_module_undecided(cause)
        else:
            module.unknown_names_cause = cause
        _bind_unknown_names(frame, statement, cause)
    frame.unknown_condition, evaluator.unknown_condition, evaluator.is_best_effort = None, None, False


def _bind_unknown_names(frame: StatementFrame, statement: ast.stmt, cause: UnknownValue) -> None:
    if isinstance(statement, DefinitionNode):
        undecorated = frame.evaluator.try_evaluate(frame.build_undecorated, statement)
        frame.store_name(statement.name, cause.with_candidates(undecorated))
    elif not isinstance(statement, ast.Import | ast.ImportFrom):
        for name in _iter_bound_names(statement):
            frame.names.setdefault(name, cause)


def _index_module(frame: StatementFrame) -> None:
    module = frame.module
    for statement in module.syntax.tree.body:
        frame.line = statement.lineno
        if isinstance(statement, DefinitionNode):
            definition = _defer_node(frame, StatementFrame.build_definition, statement)
            module.bind_global(statement.name, definition, statement.lineno)
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            module.required_modules += _get_required_modules(frame, statement)
            _run_statement(frame, statement)
        elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
            _index_statement(frame, statement)
    for declaration in GLOBAL_DECLARATION_PATTERN.findall(module.text) if "global " in module.text else ():
        for name in declaration.replace(",", " ").split():
            module.namespace[name] = UnknownValue(f"the global {name}")
    if module.unknown_names_cause is None and any(snippet in module.text for snippet in DYNAMIC_BINDING_SNIPPETS):
        module.unknown_names_cause = UnknownValue(f"names that {module.name} defines at run time")


def _defer_node[N](frame: StatementFrame, evaluate: Callable[[StatementFrame, N], Value], node: N) -> DeferredValue:
    """Defer `evaluate(snapshot, node)`, where `snapshot` sees the globals as they are at the current line."""
    line = frame.line
    return DeferredValue(frame.evaluator, lambda: evaluate(frame.create_snapshot(line), node))


def _index_statement(frame: StatementFrame, statement: ast.stmt) -> None:
    module = frame.module
    names = dict.fromkeys(_iter_bound_names(statement))
    if "*" in names or "__all__" in names or isinstance(statement, ast.Delete):
        _run_statement(frame, statement)
        return
    targets = statement.targets if isinstance(statement, ast.Assign) else [getattr(statement, "target", None)]
    if isinstance(statement, ast.Assign | ast.AnnAssign) and all(isinstance(target, ast.Name) for target in targets):
        if (node := statement.value) is not None:
            evaluate = StatementFrame.evaluate_expression
            value = node.value if isinstance(node, ast.Constant) else _defer_node(frame, evaluate, node)
            for name in names:
                frame.store_name(name, value)
        return
    for target in targets:
        if isinstance(target, ast.Attribute) and isinstance(target.value, ast.Name) and target.attr != "__doc__":
            _defer_attribute_assignment(frame, target.value.id, statement)
    if isinstance(statement, ast.Try) and all(type(handler.body[-1]) is ast.Raise for handler in statement.handlers):
        module.required_modules += [name for child in statement.body for name in _get_required_modules(frame, child)]
    elif isinstance(statement, ast.If | ast.Try | ast.Raise) and "raise" in module.text:
        module.raise_conditions.append(_defer_node(frame, _may_reach_raise, statement))
    bindings = _defer_node(frame, StatementFrame.evaluate_bindings, statement)
    for name in names:
        previous_value = module.namespace.get(name, MISSING)
        module.previous_bindings.setdefault(name, []).append((statement.lineno, previous_value))
        module.namespace[name] = ConditionalBinding(module, bindings, name, previous_value)


def _may_reach_raise(frame: StatementFrame, node: ast.AST) -> bool:
    if isinstance(node, ast.Raise | DefinitionNode):
        return isinstance(node, ast.Raise)
    children = [child for child in ast.iter_child_nodes(node) if _may_reach_raise(frame, child)]
    if children and isinstance(node, ast.If) and isinstance(truth := frame.evaluate_condition(node.test), bool):
        return any(child in children for child in (node.body if truth else node.orelse))
    return bool(children)


def _defer_attribute_assignment(frame: StatementFrame, name: str, statement: ast.stmt) -> None:
    """Rebind `name`, so that forcing it also runs `statement`, which assigns to one of its attributes."""
    module, target = frame.module, frame.module.namespace.get(name)
    if type(target) is DeferredValue:
        assignment = _defer_node(frame, StatementFrame.evaluate_bindings, statement)

        def run_assignment() -> Value:
            assignment.force_value()
            return target

        module.bind_global(name, DeferredValue(module.evaluator, run_assignment), statement.lineno)


def _get_required_modules(frame: StatementFrame, statement: ast.stmt) -> list[str]:
    """Return the modules that `statement` imports immediately, if it is an import."""
    if not isinstance(statement, ast.Import | ast.ImportFrom) or statement.is_lazy:
        return []
    if isinstance(statement, ast.Import):
        return [alias.name for alias in statement.names]
    name = frame.evaluator.try_evaluate(frame.resolve_module_name, statement)
    return [name] if isinstance(name, str) else []


def _iter_bound_names(statement: ast.stmt) -> Iterator[str]:
    """Yield the names that `statement` may bind, "*" for a star import, and "__all__" for any use of that name."""
    pending_nodes: list[ast.AST] = [statement]
    while pending_nodes:
        node = pending_nodes.pop()
        if isinstance(node, DefinitionNode):
            yield node.name
        elif isinstance(node, ast.alias):
            yield get_bound_name(node)
        elif isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load) or node.id == "__all__":
                yield node.id
        elif isinstance(node, ast.Assign):
            pending_nodes += node.targets
        elif isinstance(node, ast.AnnAssign | ast.AugAssign):
            pending_nodes.append(node.target)
        elif isinstance(node, ast.Call):
            pending_nodes.append(node.func)
        elif isinstance(node, ast.pattern):
            yield from get_captured_names(node)
        else:
            pending_nodes.extend(ast.iter_child_nodes(node))
