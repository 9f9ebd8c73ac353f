"""Expressions and assignment targets. An undecidable expression evaluates to an `UnknownValue` located at its line."""

import ast
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, override
lazy import copy

from suitelens.evaluate import operators
from suitelens.evaluate.classes import ClassModel, InstanceModel, invalidate_operator_effects
from suitelens.evaluate.evaluator import CONTAINER_TYPES, DeferredValue, Evaluator, ProgramError
from suitelens.evaluate.frames import CallFrame
from suitelens.evaluate.functions import FunctionModel, list_parameters
from suitelens.evaluate.modules import ModuleModel
from suitelens.evaluate.natives import IteratorModel, run_native
from suitelens.evaluate.parsing import CallableNode
from suitelens.evaluate.values import (
    MISSING,
    LazyValue,
    Lookahead,
    Model,
    UndecidableError,
    UnknownValue,
    Value,
    get_candidates,
)

type ComprehensionNode = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class ExpressionFrame(CallFrame):
    yielded_values: list[tuple[Value, int]] | UnknownValue | None = None
    """The values yielded so far, each with `Evaluator.mutation_count` at that time. None outside a function body."""
    lookahead: Lookahead | None = None
    """Set in a generator that is evaluated before its elements are requested."""
    comprehension_parent: ExpressionFrame | None = None

    @override
    def evaluate_expression(self, node: ast.expr) -> Value:
        self.evaluator.remaining_steps -= 1
        if type(node) is ast.Constant:
            return node.value
        try:
            return EXPRESSION_HANDLERS[type(node)](self, node)
        except UndecidableError as error:
            return self.record_unknown(error.unknown, node.lineno)

    def _evaluate_attribute(self, node: ast.Attribute) -> Value:
        return self.load_attribute(self.evaluate_expression(node.value), self.mangle_name(node.attr))

    def _evaluate_subscript(self, node: ast.Subscript) -> Value:
        container, key = self.evaluate_expression(node.value), self.evaluate_expression(node.slice)
        try:
            result = self.apply_operation(operators.get_item, container, key)
        except UndecidableError as error:
            raise UndecidableError(error.unknown.with_candidates(error.unknown, container)) from None
        if isinstance(container, DeferredValue) and type(result) is DeferredValue:
            result.origin, result.receiver = container.origin, container
        elif isinstance(key, LazyValue) and type(result) is DeferredValue:
            result.candidates = (container,)  # If `key` turns out to be unknown, the result aliases `container`.
        return result

    def _evaluate_slice(self, node: ast.Slice) -> Value:
        bounds = [bound and self.evaluate_expression(bound) for bound in (node.lower, node.upper, node.step)]
        return self.apply_operation(lambda evaluator, *bounds: slice(*map(evaluator.resolve_value, bounds)), *bounds)

    def _evaluate_display(self, node: ast.List | ast.Tuple | ast.Set) -> Value:
        values = [self.evaluate_expression(_strip_star(element)) for element in node.elts]
        star_indexes = {index for index, element in enumerate(node.elts) if type(element) is ast.Starred}
        is_set = type(node) is ast.Set
        if not is_set and not star_indexes:
            return values if type(node) is ast.List else tuple(values)

        def build_container(evaluator: Evaluator, *_operands: Value) -> Value:
            elements = [
                element
                for index, value in enumerate(values)
                for element in (self._unpack_starred(value, into_set=is_set) if index in star_indexes else (value,))
            ]
            if is_set:
                return run_native(set, evaluator.resolve_recursively(elements))
            return elements if type(node) is ast.List else tuple(elements)

        return self.apply_operation(build_container, *(values if is_set else (values[index] for index in star_indexes)))

    def _unpack_starred(self, value: Value, *, into_set: bool) -> Iterable[Value]:
        """Return the elements of `*value`. The order of a set is irrelevant if `into_set`."""
        value = self.evaluator.resolve_value(value)
        if into_set and isinstance(value, set | frozenset):
            self.evaluator.consume_steps(len(value))
            return value
        return self.evaluator.iterate_value(value)

    def _evaluate_dict(self, node: ast.Dict) -> Value:
        items = [
            (MISSING if key is None else self.evaluate_expression(key), self.evaluate_expression(value))
            for key, value in zip(node.keys, node.values, strict=True)
        ]
        operands = (value if key is MISSING else key for key, value in items)
        return self.apply_operation(lambda *_: self._build_dict(items), *operands)

    def _build_dict(self, items: Iterable[tuple[Value, Value]]) -> dict[Value, Value]:
        """Build a dictionary from (key, value) pairs, in which the key `MISSING` denotes `**value`."""
        result: dict[Value, Value] = {}
        for key, value in items:
            if key is MISSING:
                mapping = operators.resolve_mapping(self.evaluator, value)
                self.evaluator.consume_steps(len(mapping) // 4)
                run_native(result.update, mapping)
            else:
                run_native(result.__setitem__, self.evaluator.resolve_recursively(key), value)
        return result

    def _evaluate_comprehension(self, node: ComprehensionNode) -> Value:
        if any(generator.is_async for generator in node.generators):
            raise UndecidableError("an asynchronous comprehension")
        iterable = self.evaluate_expression(node.generators[0].iter)
        elements = self._create_comprehension_frame()._iter_comprehension_elements(node, iterable)
        if isinstance(node, ast.GeneratorExp):
            iterator = IteratorModel(self.evaluator, elements, "<genexpr>", sources=(iterable,))
            if self.module.is_eagerly_evaluated:
                iterator.run_body = functools.partial(self._run_unknown_iteration, node, iterable)
            return iterator
        try:
            if isinstance(node, ast.DictComp):
                return self._build_dict(elements)
            values = list(elements)
            return values if type(node) is ast.ListComp else run_native(set, self.evaluator.resolve_recursively(values))
        except UndecidableError as error:
            cause = self.record_unknown(error.unknown, node.lineno)
        return self._run_unknown_iteration(node, iterable, cause)

    def _create_comprehension_frame(self) -> ExpressionFrame:
        frame = self.create_child("function", {})
        frame.comprehension_parent, frame.snapshot_line, frame.is_eager = self, self.snapshot_line, self.is_eager
        return frame

    def _run_unknown_iteration(self, node: ComprehensionNode, iterable: Value, cause: UnknownValue) -> UnknownValue:
        """Evaluate one iteration of `node` conditionally, to invalidate what it mutates, and return its result."""
        frame = self._create_comprehension_frame()
        evaluate = functools.partial(frame.run_conditionally, cause, frame.evaluate_expression)
        for index, generator in enumerate(node.generators):
            frame.assign_target(generator.target, cause.with_sources(evaluate(generator.iter) if index else iterable))
            for condition in generator.ifs:
                evaluate(condition)
        results = (node.key, node.value) if isinstance(node, ast.DictComp) else (_strip_star(node.elt),)
        return cause.with_sources([evaluate(child) for child in results if child]).with_type(object)

    def _iter_comprehension_elements(self, node: ComprehensionNode, first_iterable: Value) -> Iterator[Value]:
        """Yield the elements of `node` or, for a dictionary comprehension, the pairs that `_build_dict` takes."""
        for _ in self._run_generators(node.generators, first_iterable):
            if isinstance(node, ast.DictComp):
                key = self.evaluate_expression(node.key)  # In `{**mapping for ...}`, the mapping is the key.
                yield (MISSING, key) if node.value is None else (key, self.evaluate_expression(node.value))
            elif isinstance(node.elt, ast.Starred):
                value = self.evaluate_expression(node.elt.value)
                yield from self._unpack_starred(value, into_set=isinstance(node, ast.SetComp))
            else:
                yield self.evaluate_expression(node.elt)

    def _run_generators(self, generators: Sequence[ast.comprehension], iterable: Value) -> Iterator[None]:
        """Bind the targets of `generators`, and yield once for each combination that passes their conditions."""
        generator, *inner_generators = generators
        for element in self.evaluator.iterate_value(iterable):
            self.evaluator.consume_steps(1)
            self.assign_target(generator.target, element)
            if not all(self.evaluator.resolve_value(self.evaluate_expression(test)) for test in generator.ifs):
                continue
            if inner_generators:
                yield from self._run_generators(inner_generators, self.evaluate_expression(inner_generators[0].iter))
            else:
                yield None

    def _evaluate_unary(self, node: ast.UnaryOp) -> Value:
        return self.apply_operation(operators.apply_unary, node.op, self.evaluate_expression(node.operand))

    def _evaluate_binary(self, node: ast.BinOp) -> Value:
        operations = [node]
        while type(operations[-1].left) is ast.BinOp:  # Iterate: a long sum would exceed the recursion limit.
            operations.append(operations[-1].left)
        value = self.evaluate_expression(operations[-1].left)
        for operation in reversed(operations):
            right = self.evaluate_expression(operation.right)
            try:
                value = self.apply_operation(operators.apply_binary, operation.op, value, right)
            except UndecidableError as error:
                value = self.record_unknown(error.unknown, operation.lineno)
        return value

    def _evaluate_comparison(self, node: ast.Compare) -> Value:
        left, right = self.evaluate_expression(node.left), self.evaluate_expression(node.comparators[0])
        if len(node.ops) == 1:
            return self.apply_operation(operators.compare_values, node.ops[0], left, right)
        first = ast.Compare(create_constant(left), node.ops[:1], [create_constant(right)], lineno=node.lineno)
        remainder = ast.Compare(create_constant(right), node.ops[1:], node.comparators[1:], lineno=node.lineno)
        return self._evaluate_boolean(ast.BoolOp(ast.And(), [first, remainder]))

    def _evaluate_boolean(self, node: ast.BoolOp) -> Value:
        short_circuit_value = isinstance(node.op, ast.Or)
        for index, operand in enumerate(node.values[:-1]):
            value = self.evaluate_expression(operand)
            truth = self.get_truth_value(value)
            if isinstance(truth, UnknownValue):
                remainder = ast.BoolOp(node.op, node.values[index + 1 :])
                return truth.with_candidates(value, self.run_conditionally(truth, self._evaluate_boolean, remainder))
            if truth is short_circuit_value:
                return value
        return self.evaluate_expression(node.values[-1])

    def evaluate_condition(self, node: ast.expr) -> bool | UnknownValue:
        """Return the truth value of `node`, which may be known although its value is not: `unknown and False`."""
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            truth = self.evaluate_condition(node.operand)
            return truth if isinstance(truth, UnknownValue) else not truth
        if not isinstance(node, ast.BoolOp):
            return self.get_truth_value(self.evaluate_expression(node))
        short_circuit_value, cause = isinstance(node.op, ast.Or), None
        for operand in node.values:
            if cause is None:
                truth = self.evaluate_condition(operand)
                cause = truth if isinstance(truth, UnknownValue) else None
            else:
                truth = self.run_conditionally(cause, self.evaluate_condition, operand)
            if truth is short_circuit_value:
                return short_circuit_value
        return not short_circuit_value if cause is None else cause

    def _evaluate_conditional(self, node: ast.IfExp) -> Value:
        truth = self.evaluate_condition(node.test)
        if not isinstance(truth, UnknownValue):
            return self.evaluate_expression(node.body if truth else node.orelse)
        values = [self.run_conditionally(truth, self.evaluate_expression, child) for child in (node.body, node.orelse)]
        return truth.with_candidates(*values)

    def _evaluate_fstring(self, node: ast.JoinedStr) -> Value:
        return self.apply_operation(operators.join_strings, *map(self.evaluate_expression, node.values))

    def _evaluate_formatted_value(self, node: ast.FormattedValue) -> Value:
        value = self.evaluate_expression(node.value)
        format_spec = self.evaluate_expression(node.format_spec) if node.format_spec else ""
        return self.apply_operation(operators.format_value, value, node.conversion, format_spec)

    def _evaluate_template(self, node: ast.TemplateStr) -> Value:
        """Evaluate the interpolations for their side effects. The template object is not modeled."""
        for child in node.values:
            if isinstance(child, ast.Interpolation):
                self.evaluate_expression(child.value)
                if child.format_spec is not None:
                    self.evaluate_expression(child.format_spec)
        return self.record_unknown(UnknownValue("a template string", native_type=object), node.lineno)

    def define_function(self, node: CallableNode) -> FunctionModel:
        signature, defaults = node.args, {}
        if signature.defaults or signature.kw_defaults:
            positional = [*signature.posonlyargs, *signature.args]
            parameters = [*positional[len(positional) - len(signature.defaults) :], *signature.kwonlyargs]
            for parameter, default in zip(parameters, [*signature.defaults, *signature.kw_defaults], strict=True):
                if default is not None:
                    defaults[self.mangle_name(parameter.arg)] = self.evaluate_expression(default)
        function = FunctionModel(node, self, defaults)
        if self.enclosing_class is not None and "__" in [child.arg[:2] for child in list_parameters(signature)]:
            function.signature = copy.deepcopy(signature)
            for parameter in list_parameters(function.signature):
                parameter.arg = self.mangle_name(parameter.arg)
        return function

    def _evaluate_yield(self, node: ast.Yield | ast.YieldFrom) -> Value:
        if self.yielded_values is None:
            raise ProgramError(SyntaxError("'yield' outside function"))
        value = node.value and self.evaluate_expression(node.value)
        if isinstance(node, ast.YieldFrom) and isinstance(value, IteratorModel):
            self._start_lookahead()
        if isinstance(self.yielded_values, list):
            try:
                if self.unknown_condition is not None:
                    self.unknown_condition.raise_undecidable()
                values = self.evaluator.iterate_value(value) if isinstance(node, ast.YieldFrom) else [value]
                self.yielded_values += [(element, self.evaluator.mutation_count) for element in values]
            except UndecidableError as error:
                self.yielded_values = self.record_unknown(error.unknown).with_sources(self.yielded_values)
        self._start_lookahead()
        if isinstance(self.yielded_values, UnknownValue):
            self.yielded_values = self.yielded_values.with_sources([value])
        return UnknownValue("the result of a generator") if isinstance(node, ast.YieldFrom) else None

    def _start_lookahead(self) -> None:
        if self.lookahead is not None and self.lookahead not in self.evaluator.lookaheads:
            self.evaluator.lookaheads += (self.lookahead,)

    def _evaluate_await(self, node: ast.Await) -> Value:
        self.evaluate_expression(node.value)
        raise UndecidableError("the result of await")

    def _evaluate_named_expression(self, node: ast.NamedExpr) -> Value:
        value, frame = self.evaluate_expression(node.value), self
        while frame.comprehension_parent is not None:
            frame = frame.comprehension_parent
        condition = self.unknown_condition
        frame.store_name(node.target.id, value if condition is None else condition.with_candidates(value))
        return value

    def assign_target(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self.store_name(target.id, value)
        elif isinstance(target, ast.Tuple | ast.List):
            self._assign_unpacked(target.elts, value)
        elif isinstance(target, ast.Attribute):
            self.assign_member(
                self.evaluate_expression(target.value), self.mangle_name(target.attr), value, is_item=False
            )
        elif isinstance(target, ast.Subscript):
            container, key = self.evaluate_expression(target.value), self.evaluate_expression(target.slice)
            self.assign_member(container, key, value, is_item=True)

    def _assign_unpacked(self, targets: list[ast.expr], value: Value) -> None:
        star_index = next((index for index, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
        try:
            values = self.apply_operation(operators.unpack_iterable, value, len(targets), star_index)
        except UndecidableError as error:
            values = [self.record_unknown(error.unknown)] * len(targets)
        is_lazy = isinstance(values, LazyValue)
        for index, target in enumerate(targets):
            element = self.apply_operation(operators.get_item, values, index) if is_lazy else values[index]
            self.assign_target(_strip_star(target), element)

    def assign_member(self, target: Value, key: Value, value: Value, *, is_item: bool) -> None:
        """Set the item or attribute `key` of `target` to `value`, or delete it if `value` is `MISSING`."""
        evaluator, target = self.evaluator, self.force_if_cheap(target)
        evaluator.frame = self
        if isinstance(target, DeferredValue) and (not target.origin or self._is_project_definition(target)):
            target = evaluator.force_value(target)
        try:
            if isinstance(target, LazyValue | UnknownValue):
                target.raise_undecidable()
            if is_item:
                self._assign_item(target, key, value)
            else:
                self._assign_attribute(target, evaluator.resolve_value(key), value)
        except UndecidableError as error:
            cause = self.record_unknown(error.unknown).with_sources([value])
            evaluator.invalidate_value(target.namespace if isinstance(target, ModuleModel) else target, cause, depth=1)
            invalidate_operator_effects([target], cause)
            is_definition = any(isinstance(model, FunctionModel | ClassModel) for model in get_candidates(value))
            has_setter = isinstance(target, InstanceModel) and target.is_eagerly_defined and self.kind != "function"
            may_be_namespace = isinstance(target, UnknownValue) and target.native_type is None
            may_define_member = has_setter or (may_be_namespace and is_definition)
            if may_define_member and self.module.is_eagerly_evaluated:
                evaluator.mark_module_undecided(cause)

    def _assign_item(self, container: Value, key: Value, value: Value) -> None:
        evaluator = self.evaluator
        if type(container) in CONTAINER_TYPES and not evaluator.begin_mutation(container, value):
            return
        key = evaluator.resolve_recursively(key)
        if value is MISSING:
            run_native(operator.delitem, container, key)
        else:
            value = list(evaluator.iterate_value(value)) if type(key) is slice else value
            run_native(operator.setitem, container, key, value)

    def _assign_attribute(self, target: Value, name: str, value: Value) -> None:
        if isinstance(target, Model) and value is not MISSING:
            target.set_attribute(name, value)
        elif not (isinstance(target, ClassModel) and name in target.namespace):
            raise UndecidableError(f"a change to the attribute {name}")
        elif self.evaluator.begin_mutation(target):
            del target.namespace[name]


def get_calling_frame(evaluator: Evaluator) -> ExpressionFrame:
    assert isinstance(evaluator.frame, ExpressionFrame)
    return evaluator.frame


def create_constant(value: Value) -> ast.expr:
    """Return a node that evaluates to `value`, which may be a model."""
    return ast.Constant(value)


def _strip_star(node: ast.expr) -> ast.expr:
    return node.value if type(node) is ast.Starred else node


EXPRESSION_HANDLERS: Mapping[type, Callable[[ExpressionFrame, Any], Value]] = {
    ast.Name: lambda frame, node: frame.load_name(node.id),
    ast.Attribute: ExpressionFrame._evaluate_attribute,
    ast.Subscript: ExpressionFrame._evaluate_subscript,
    ast.Slice: ExpressionFrame._evaluate_slice,
    ast.Call: ExpressionFrame.evaluate_call,
    **dict.fromkeys((ast.List, ast.Tuple, ast.Set), ExpressionFrame._evaluate_display),
    ast.Dict: ExpressionFrame._evaluate_dict,
    **dict.fromkeys(
        (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp), ExpressionFrame._evaluate_comprehension
    ),
    ast.UnaryOp: ExpressionFrame._evaluate_unary,
    ast.BinOp: ExpressionFrame._evaluate_binary,
    ast.Compare: ExpressionFrame._evaluate_comparison,
    ast.BoolOp: ExpressionFrame._evaluate_boolean,
    ast.IfExp: ExpressionFrame._evaluate_conditional,
    ast.JoinedStr: ExpressionFrame._evaluate_fstring,
    ast.FormattedValue: ExpressionFrame._evaluate_formatted_value,
    ast.TemplateStr: ExpressionFrame._evaluate_template,
    ast.NamedExpr: ExpressionFrame._evaluate_named_expression,
    ast.Lambda: ExpressionFrame.define_function,
    **dict.fromkeys((ast.Yield, ast.YieldFrom), ExpressionFrame._evaluate_yield),
    ast.Await: ExpressionFrame._evaluate_await,
}
"""`Constant` is handled inline, and `Starred` and `Interpolation` by the handlers of their parent nodes."""
