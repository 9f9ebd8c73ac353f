"""Statements and control flow. Under an unknown condition every branch is evaluated, and its effects are unknown."""

import ast
import enum
import functools
import itertools
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, override

from suitelens.evaluate import operators
from suitelens.evaluate.classes import ClassModel, InstanceModel
from suitelens.evaluate.definitions import DefinitionFrame
from suitelens.evaluate.evaluator import CONTAINER_TYPES, BudgetExhaustedError, ProgramError
from suitelens.evaluate.expressions import create_constant
from suitelens.evaluate.frames import Frame
from suitelens.evaluate.functions import FunctionModel
from suitelens.evaluate.generators import GeneratorModel
from suitelens.evaluate.natives import BuiltinModel, NativeModel, ObjectModel
from suitelens.evaluate.values import MISSING, Lookahead, Model, UndecidableError, UnknownValue, Value

MAX_CALL_DEPTH = 40
STEPS_PER_INVOCATION = 15
UNKNOWN_EXCEPTION_REASON = "whether an exception is raised"


class Jump(enum.IntEnum):
    """A jump statement, ordered by how much code it skips."""

    CONTINUE = 1
    BREAK = 2
    RETURN = 3


type LoopNode = ast.For | ast.AsyncFor | ast.While
type Branch = Callable[[], Jump | None]


class SuppressModel(ObjectModel):
    def __init__(self, *exception_types: Value) -> None:
        super().__init__("suppress()")
        self.exception_types = exception_types


class StatementFrame(DefinitionFrame):
    return_values: list[Value]
    possible_jump = 0
    """The largest `Jump` that may have been taken, or 0. While there is one, the remaining code is conditional."""
    last_unknown_condition = UnknownValue("a branch")
    active_error: ProgramError | None = None
    """The error that a bare `raise` re-raises."""

    @override
    def invoke_function(self, function: FunctionModel, local_names: dict[str, Value]) -> Value:
        if not function.is_generator:
            return self._run_function(function, local_names)
        if self.evaluator.unknown_condition is not None:  # Run it now, to invalidate what it mutates.
            self._run_function(function, local_names)
            return self.evaluator.unknown_condition.to_derived_value()

        def run_body(lookahead: Lookahead | None = None) -> Value:
            return self._run_function(function, dict(local_names), lookahead)

        iterator = GeneratorModel(self.evaluator, function.name, run_body, self._list_scopes())
        if self.module.is_eagerly_evaluated:
            iterator.run_body = lambda cause: self.run_conditionally(cause, run_body)
        return iterator

    def _list_scopes(self) -> list[dict[str, Value]]:
        """Return the dictionaries of the names that a function defined in this frame can read."""
        frame: Frame | None = self
        scopes = [self.module.namespace]
        while frame is not None:
            scopes.append(frame.names)
            frame = frame.parent
        return scopes

    def _run_function(
        self, function: FunctionModel, local_names: dict[str, Value], lookahead: Lookahead | None = None
    ) -> Value:
        """Evaluate the body of `function`, which this frame defined."""
        evaluator, node = self.evaluator, function.node
        evaluator.consume_steps(STEPS_PER_INVOCATION)
        if evaluator.call_depth > MAX_CALL_DEPTH:
            raise BudgetExhaustedError
        scope = self if isinstance(node, ast.Lambda) else self.enter_type_parameter_scope(node)
        frame = scope.create_child("function", local_names)
        frame.qualname_prefix, frame.line = f"{self.qualname_prefix}{function.name}.<locals>.", node.lineno
        frame.return_values, frame.yielded_values, frame.lookahead = [], [], lookahead
        frame.entry_module = (evaluator.frame if isinstance(evaluator.frame, Frame) else self).entry_module
        saved_state = evaluator.unknown_condition, evaluator.is_best_effort
        evaluator.call_depth += 1
        try:
            if isinstance(node, ast.Lambda):
                frame.return_values.append(frame.evaluate_expression(node.body))
            else:
                frame.local_names = self.module.syntax.get_local_names(node)
                if frame.run_block(self.module.syntax.parse_body(node)) is None:
                    frame.return_values.append(None)
        finally:
            evaluator.call_depth -= 1
            evaluator.unknown_condition, evaluator.is_best_effort = saved_state
        if function.is_generator:
            return frame.yielded_values
        if all(value is frame.return_values[0] for value in frame.return_values):
            return frame.return_values[0]
        return frame.last_unknown_condition.with_candidates(*frame.return_values)

    def evaluate_bindings(self, statement: ast.stmt) -> dict[str, Value]:
        """Run `statement` in a snapshot of an indexed module, and return the names that it binds."""
        self.run_block([statement])
        return self.names

    @override
    def run_block(self, statements: Sequence[ast.stmt]) -> Jump | None:
        """Run `statements`, and return the jump that certainly ends them, if any."""
        for statement in statements:
            self.line, evaluator = statement.lineno, self.evaluator
            may_have_raised = evaluator.try_start_count not in (None, evaluator.unknown_operation_count)
            if may_have_raised and self.unknown_condition is None:
                self.set_unknown_condition(UnknownValue(UNKNOWN_EXCEPTION_REASON, self.location))
            try:
                jump = STATEMENT_HANDLERS[type(statement)](self, statement)
            except ProgramError as error:
                error.location = error.location or self.location
                if self.possible_jump and self.importer.policy.is_exit(error.exception):
                    self.evaluator.mark_module_undecided(self.last_unknown_condition)
                raise
            if jump is not None:
                return jump
        return None

    def _run_branches(self, cause: UnknownValue, branches: Sequence[Branch]) -> Jump | None:
        """Run `branches`, of which `cause` selects one. A branch that raises is assumed not to be selected."""
        self.last_unknown_condition = cause
        results = [self.run_conditionally(cause, branch) for branch in branches]
        jumps = [result for result in results if result is not MISSING]
        if self.evaluator.is_in_try_block and self.kind == "function" and len(jumps) < len(results):
            self.return_values.append(cause)
        self.possible_jump = max([self.possible_jump, *(jump or 0 for jump in jumps)])
        if self.possible_jump:
            self.set_unknown_condition(cause)
        return min(jumps) if jumps and all(jumps) else None

    def _run_alternative_blocks(self, cause: UnknownValue, *blocks: Sequence[ast.stmt]) -> Jump | None:
        return self._run_branches(cause, [functools.partial(self.run_block, block) for block in blocks])

    def _run_expression(self, node: ast.Expr) -> None:
        if isinstance(node.value, ast.Call):
            self.evaluate_call(node.value, "effect")
        elif isinstance(value := self.evaluate_expression(node.value), UnknownValue) and type(node.value) is ast.BinOp:
            # The statement exists only for an overloaded operator's effect.
            self.evaluator.mark_module_undecided(value)

    def _run_assignment(self, node: ast.Assign | ast.AnnAssign) -> None:
        if node.value is not None:
            value = self.evaluate_expression(node.value)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self.assign_target(target, value)

    def _run_augmented_assignment(self, node: ast.AugAssign) -> None:
        target = type(node.target)(**vars(node.target))
        if not isinstance(target, ast.Name):  # Its operands are evaluated once, but used twice.
            target.value = create_constant(self.evaluate_expression(target.value))
        if isinstance(target, ast.Subscript):
            target.slice = create_constant(self.evaluate_expression(target.slice))
        left, right = self.evaluate_expression(target), self.evaluate_expression(node.value)
        left = self._force_if_local(left)
        if (method := _find_inplace_method(left, node.op)) is not None:
            self.call_or_defer(NativeModel(self.evaluator, method), [right], {}, "effect")
            return
        try:
            if type(left) in CONTAINER_TYPES:
                raise UndecidableError("an unsupported augmented assignment to a container")
            result = self.apply_operation(operators.apply_binary, node.op, left, right)
        except UndecidableError as error:
            result = self.record_unknown(error.unknown)
            self.evaluator.invalidate_value(left, result, depth=0)
        self.assign_target(target, result)

    def _run_delete(self, node: ast.Delete | ast.Tuple | ast.List) -> None:
        for target in node.targets if isinstance(node, ast.Delete) else node.elts:
            if isinstance(target, ast.Name):
                if self.evaluator.is_in_try_block:  # Deleting an unbound name raises NameError.
                    self.evaluate_expression(target)
                self.delete_name(target.id)
            elif isinstance(target, ast.Tuple | ast.List):
                self._run_delete(target)
            else:
                self.assign_target(target, MISSING)

    def _run_scope_declaration(self, node: ast.Global | ast.Nonlocal) -> None:
        for name in map(self.mangle_name, node.names) if self.kind != "module" else ():
            scope = self.parent if isinstance(node, ast.Nonlocal) else None
            while scope is not None and name not in scope.names and scope.parent is not None:
                scope = scope.parent
            self.outer_scopes[name] = scope

    def _run_return(self, node: ast.Return) -> Jump:
        if self.kind != "function":
            raise ProgramError(SyntaxError("return outside a function"))
        self.return_values.append(node.value and self.evaluate_expression(node.value))
        return Jump.RETURN

    def _run_type_alias(self, node: ast.TypeAlias) -> None:
        self.store_name(node.name.id, ObjectModel("a type alias", __name__=node.name.id))

    def _run_assert(self, node: ast.Assert) -> None:
        """Raise `AssertionError` only if the condition is false without evaluating further modules."""
        with self.evaluator.limit_effort(is_best_effort=True):
            truth = self.evaluate_condition(node.test)
        if truth is False:
            raise ProgramError(AssertionError())

    def _run_if(self, node: ast.If) -> Jump | None:
        truth = self.evaluate_condition(node.test)
        if isinstance(truth, UnknownValue):
            return self._run_alternative_blocks(truth, node.body, node.orelse)
        return self.run_block(node.body if truth else node.orelse)

    def _run_match(self, node: ast.Match) -> Jump | None:
        value = self.evaluate_expression(node.subject)
        try:
            for case in node.cases:
                if self._match_pattern(case.pattern, value) and (not case.guard or self.evaluate_condition(case.guard)):
                    return self.run_block(case.body)
            return None
        except UndecidableError as error:
            cause = self.record_unknown(error.unknown)
        for case in node.cases:
            for name in get_captured_names(case.pattern):
                self.store_name(name, cause.with_sources([value]))
            if case.guard is not None:
                self.run_conditionally(cause, self.evaluate_expression, case.guard)
        return self._run_alternative_blocks(cause, [], *(case.body for case in node.cases))

    def _match_pattern(self, pattern: ast.pattern, value: Value) -> bool:
        """Return whether `value` matches `pattern`, and bind its captures. Unsupported patterns are undecidable."""
        evaluator = self.evaluator
        match pattern:
            case ast.MatchValue():
                expected = self.evaluate_expression(pattern.value)
                return bool(operators.compare_values(evaluator, ast.Eq(), value, expected))
            case ast.MatchSingleton():
                return evaluator.resolve_value(value) is pattern.value
            case ast.MatchOr():
                return any(self._match_pattern(alternative, value) for alternative in pattern.patterns)
            case ast.MatchClass(patterns=[], kwd_patterns=[]):
                return operators.is_instance(evaluator, value, self.evaluate_expression(pattern.cls))
            case ast.MatchAs():
                is_match = pattern.pattern is None or self._match_pattern(pattern.pattern, value)
                if is_match and pattern.name:
                    self.store_name(pattern.name, value)
                return is_match
            case ast.MatchSequence(patterns=children) if not any(type(child) is ast.MatchStar for child in children):
                value = evaluator.resolve_value(value)
                if isinstance(value, list | tuple):
                    is_same_length = len(value) == len(children)
                    return is_same_length and all(map(self._match_pattern, children, value, strict=True))
                if not isinstance(value, Model) and not hasattr(value, "__getitem__"):
                    return False
        raise UndecidableError("a pattern of a match statement")

    def _run_loop(self, node: LoopNode) -> Jump | None:
        saved_state = self.unknown_condition, self.evaluator.unknown_condition, self.possible_jump
        jump = self._run_iterations(node)
        may_skip_else = self.possible_jump >= Jump.BREAK
        if self.possible_jump < Jump.RETURN:  # A jump in the `else` block belongs to the enclosing loop.
            self.unknown_condition, self.evaluator.unknown_condition, self.possible_jump = saved_state
        if jump is not None:
            return jump if jump is Jump.RETURN else None
        if may_skip_else and node.orelse:
            return self._run_alternative_blocks(self.last_unknown_condition, node.orelse, [])
        return self.run_block(node.orelse)

    def _run_iterations(self, node: LoopNode) -> Jump | None:
        initial_possible_jump = self.possible_jump
        iterable = itertools.repeat(None) if isinstance(node, ast.While) else self.evaluate_expression(node.iter)
        try:
            for element in iterable if isinstance(node, ast.While) else self._iterate_in_loop(node, iterable):
                self.evaluator.consume_steps(1)
                if not isinstance(node, ast.While):
                    self.assign_target(node.target, element)
                elif not self.evaluator.resolve_value(self.evaluate_condition(node.test)):
                    break
                try:
                    jump = self.run_block(node.body)
                except ProgramError:
                    if self.possible_jump <= initial_possible_jump:
                        raise  # Otherwise, a jump may have skipped the statement that raised.
                if self.possible_jump > initial_possible_jump:
                    self.last_unknown_condition.raise_undecidable()
                if jump is not None and jump is not Jump.CONTINUE:
                    return jump
        except UndecidableError as error:
            cause = self.record_unknown(error.unknown, node.lineno)
            if not isinstance(node, ast.While):
                self.assign_target(node.target, cause.with_sources(iterable))
            for _ in range(2):  # The second pass propagates the values that the first made unknown.
                self._run_alternative_blocks(cause, node.body, [])
        return None

    def _iterate_in_loop(self, node: ast.For | ast.AsyncFor, iterable: Value) -> Iterable[Value]:
        value = self.evaluator.resolve_value(iterable)
        if isinstance(value, Model) and isinstance(node, ast.For):
            value = value.get_loop_iterable(node, self.names.keys())
        return self.evaluator.iterate_value(value)

    def _run_raise(self, node: ast.Raise) -> None:
        """Raise an exception of the right type. The arguments of its constructor are not evaluated."""
        if node.exc is None:
            raise self.active_error or ProgramError(RuntimeError())
        expression = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
        value = self.evaluator.force_value(self.evaluate_expression(expression))
        cls = value.native_value if isinstance(value, NativeModel) else None
        if isinstance(cls, type) and issubclass(cls, BaseExceptionGroup):
            raise ProgramError(ObjectModel(cls.__name__))  # Which handlers match depends on its unknown contents.
        if isinstance(cls, type) and issubclass(cls, BaseException):
            raise ProgramError(cls.__new__(cls))
        raise ProgramError(InstanceModel(self.evaluator, value) if isinstance(value, ClassModel) else value)

    def _run_try(self, node: ast.Try | ast.TryStar) -> Jump | None:
        try:
            if node.handlers:
                jump = self._run_with_handlers(node.body, node.handlers, node.orelse)
            else:
                jump = self.run_block(node.body)
        except ProgramError:
            if final_jump := self.run_block(node.finalbody):
                return final_jump
            raise
        return self.run_block(node.finalbody) or jump

    def _run_with_handlers(
        self, body: list[ast.stmt], handlers: Sequence[ast.ExceptHandler], orelse: list[ast.stmt]
    ) -> Jump | None:
        """Run `body` up to its first unknown operation. From there, the remainder and `handlers` are alternatives."""
        evaluator = self.evaluator
        was_in_try_block, initial_unknown_count = evaluator.is_in_try_block, evaluator.unknown_operation_count
        jump, error, remaining_statements = None, None, list(body)
        may_swallow = was_in_try_block or not all(map(_only_raises_error, handlers))
        saved_state = self.unknown_condition, evaluator.unknown_condition, evaluator.is_best_effort
        outer_start_count, evaluator.is_in_try_block = evaluator.try_start_count, True
        if may_swallow and outer_start_count is None:
            evaluator.try_start_count = initial_unknown_count
        try:
            while remaining_statements and jump is None and evaluator.unknown_operation_count == initial_unknown_count:
                jump = self.run_block([remaining_statements.pop(0)])
        except ProgramError as raised_error:
            error = raised_error
        finally:
            evaluator.is_in_try_block, evaluator.try_start_count = was_in_try_block, outer_start_count
            if not self.possible_jump:
                self.unknown_condition, evaluator.unknown_condition, evaluator.is_best_effort = saved_state

        def run_continuation() -> Jump | None:
            if error is not None:
                return self._handle_error(error, handlers)
            return jump or self.run_block(remaining_statements + orelse)

        if evaluator.unknown_operation_count == initial_unknown_count or not may_swallow:
            return run_continuation()
        cause = self.record_unknown(UnknownValue(UNKNOWN_EXCEPTION_REASON), body[0].lineno)
        return self._run_branches(cause, [run_continuation, *self._create_handler_branches(handlers, cause)])

    def _create_handler_branches(self, handlers: Sequence[ast.ExceptHandler], cause: UnknownValue) -> list[Branch]:
        return [functools.partial(self._run_handler, handler, cause) for handler in handlers]

    def _handle_error(self, error: ProgramError, handlers: Sequence[ast.ExceptHandler]) -> Jump | None:
        for handler in handlers:
            try:
                if handler.type is None or operators.is_instance(
                    self.evaluator, error.exception, self.evaluate_expression(handler.type)
                ):
                    self.active_error = error
                    return self._run_handler(handler, UnknownValue("an exception"))
            except UndecidableError as undecidable:
                cause = self.record_unknown(undecidable.unknown)
                return self._run_branches(cause, self._create_handler_branches(handlers, cause))
        raise error

    def _run_handler(self, handler: ast.ExceptHandler, exception: UnknownValue) -> Jump | None:
        if handler.name:
            self.store_name(handler.name, exception)
        jump = self.run_block(handler.body)
        if handler.name:
            self.names.pop(self.mangle_name(handler.name), None)
        return jump

    def _run_with(self, node: ast.With | ast.AsyncWith) -> Jump | None:
        """Run the body. A context manager that may swallow an exception is modeled as an empty handler."""
        handlers, cause = [], UnknownValue("what a context manager does", self.location)
        has_unknown_manager = False
        for item in node.items:
            manager = self.evaluate_expression(item.context_expr)
            if isinstance(manager, BuiltinModel) and "__enter__" in manager.attributes:  # It swallows nothing.
                manager.attributes["__enter__"]()
            elif not (isinstance(manager, InstanceModel) and manager.instance_class is warnings.catch_warnings):
                has_unknown_manager |= not isinstance(manager, SuppressModel)
                exception_types = create_constant(manager.exception_types if type(manager) is SuppressModel else ())
                handlers.append(ast.ExceptHandler(exception_types, None, [ast.Pass(lineno=node.lineno)]))
                self.evaluator.invalidate_side_effects([manager], cause)
            if item.optional_vars is not None:
                if not isinstance(manager, UnknownValue):
                    manager = self.record_unknown(UnknownValue("a context manager"))
                self.assign_target(item.optional_vars, manager)
        try:
            return self._run_with_handlers(node.body, handlers, []) if handlers else self.run_block(node.body)
        except ProgramError as error:
            is_handled = self.evaluator.is_in_try_block or self.importer.policy.is_exit(error.exception)
            if has_unknown_manager and is_handled:  # Any other error makes the result unknown anyway.
                self.evaluator.mark_module_undecided(cause)
            raise


def get_captured_names(pattern: ast.pattern) -> list[str]:
    return [name for node in ast.walk(pattern) if (name := getattr(node, "rest", None) or getattr(node, "name", None))]


def _find_inplace_method(container: Value, op: ast.operator) -> Callable[..., None] | None:
    if type(container) is list and isinstance(op, ast.Add):
        return container.extend
    if (type(container) is dict or type(container) is set) and isinstance(op, ast.BitOr):
        return container.update
    return None


def _only_raises_error(handler: ast.ExceptHandler) -> bool:
    """Return whether `handler` is a single `raise` statement that does not appear to raise a skip."""
    statement, *other_statements = handler.body
    return not other_statements and isinstance(statement, ast.Raise) and "Skip" not in ast.unparse(statement)


STATEMENT_HANDLERS: Mapping[type, Callable[[StatementFrame, Any], Jump | None]] = {
    ast.Expr: StatementFrame._run_expression,
    **dict.fromkeys((ast.Assign, ast.AnnAssign), StatementFrame._run_assignment),
    ast.AugAssign: StatementFrame._run_augmented_assignment,
    ast.Delete: StatementFrame._run_delete,
    **dict.fromkeys((ast.Global, ast.Nonlocal), StatementFrame._run_scope_declaration),
    ast.TypeAlias: StatementFrame._run_type_alias,
    **dict.fromkeys((ast.Import, ast.ImportFrom), StatementFrame.run_import),
    **dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef), StatementFrame.run_definition),
    ast.If: StatementFrame._run_if,
    ast.Match: StatementFrame._run_match,
    **dict.fromkeys((ast.For, ast.AsyncFor, ast.While), StatementFrame._run_loop),
    ast.Assert: StatementFrame._run_assert,
    ast.Raise: StatementFrame._run_raise,
    **dict.fromkeys((ast.Try, ast.TryStar), StatementFrame._run_try),
    **dict.fromkeys((ast.With, ast.AsyncWith), StatementFrame._run_with),
    ast.Return: StatementFrame._run_return,
    ast.Break: lambda _frame, _node: Jump.BREAK,
    ast.Continue: lambda _frame, _node: Jump.CONTINUE,
    ast.Pass: lambda _frame, _node: None,
}
