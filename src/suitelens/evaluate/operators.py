"""Operators, subscripts, formatting and type tests, with limits on the size of their results."""

import ast
import enum
import operator
from collections.abc import Callable, Mapping

from suitelens.evaluate import purity
from suitelens.evaluate.classes import ClassModel, InstanceModel, get_class_namespace
from suitelens.evaluate.evaluator import SET_ORDER_REASON, Evaluator, ProgramError
from suitelens.evaluate.functions import DescriptorModel
from suitelens.evaluate.modules import ModuleModel
from suitelens.evaluate.natives import NativeModel, run_native, wrap_native
from suitelens.evaluate.values import Model, UndecidableError, Value

MAX_INTEGER_BITS = 100_000
BINARY_OPERATORS: Mapping[type[ast.operator], Callable[[Value, Value], Value]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.MatMult: operator.matmul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.BitAnd: operator.and_,
}
UNARY_OPERATORS: Mapping[type[ast.unaryop], Callable[[Value], Value]] = {
    ast.Not: operator.not_,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}
COMPARISON_OPERATORS: Mapping[type[ast.cmpop], Callable[[Value, Value], Value]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
CONVERSIONS: frozendict[int, Callable[[Value], str]] = frozendict({ord("s"): str, ord("r"): repr, ord("a"): ascii})
SEQUENCE_TYPES = (str, bytes, bytearray, list, tuple)


def apply_unary(evaluator: Evaluator, op: ast.unaryop, operand: Value) -> Value:
    result = run_native(UNARY_OPERATORS[type(op)], evaluator.resolve_value(operand))
    return purity.create_rounded_decimal() if purity.is_decimal(result) else result


def apply_binary(evaluator: Evaluator, op: ast.operator, left: Value, right: Value) -> Value:
    left, right = evaluator.resolve_value(left), evaluator.resolve_value(right)
    if isinstance(op, ast.BitOr) and any(isinstance(operand, NativeModel | ClassModel) for operand in (left, right)):
        union = run_native(operator.or_, _to_type_argument(evaluator, left), _to_type_argument(evaluator, right))
        return wrap_native(evaluator, union)
    if isinstance(op, ast.Mod) and isinstance(left, str | bytes):
        purity.validate_format_string(str(left).replace("{", ""))
        right = _resolve_for_formatting(evaluator, right)
    if _is_result_too_large(op, left, right):
        raise UndecidableError(purity.VALUE_TOO_LARGE_REASON)
    result = run_native(BINARY_OPERATORS[type(op)], left, right)
    evaluator.consume_steps(len(result) // 20 if isinstance(result, SEQUENCE_TYPES) else 0)
    return purity.create_rounded_decimal() if purity.is_decimal(result) else result


def _is_result_too_large(op: ast.operator, left: Value, right: Value) -> bool:
    if isinstance(op, ast.Mult) and hasattr(left, "__len__") != hasattr(right, "__len__"):
        sequence, count = (left, right) if hasattr(left, "__len__") else (right, left)
        is_repetition = isinstance(count, int) and not isinstance(sequence, Model)
        return is_repetition and len(sequence) * count > purity.MAX_SEQUENCE_LENGTH
    if not (hasattr(left, "denominator") and hasattr(right, "denominator")):
        return False
    left_bits, right_bits = (
        max(int(operand.numerator).bit_length(), operand.denominator.bit_length()) for operand in (left, right)
    )
    if isinstance(op, ast.Pow):
        return bool(left_bits > 1 and (left_bits - 1) * abs(right) > MAX_INTEGER_BITS)
    return bool(left_bits + (right if isinstance(op, ast.LShift) else right_bits) > MAX_INTEGER_BITS)


def compare_values(evaluator: Evaluator, op: ast.cmpop, left: Value, right: Value) -> Value:
    try:
        if isinstance(op, ast.Is | ast.IsNot):
            return _is_identical(evaluator.resolve_value(left), evaluator.resolve_value(right)) == (type(op) is ast.Is)
        if isinstance(op, ast.In | ast.NotIn):
            return _contains_element(evaluator, right, left) == (type(op) is ast.In)
        left, right = evaluator.resolve_recursively(left), evaluator.resolve_recursively(right)
        return run_native(COMPARISON_OPERATORS[type(op)], left, right)
    except UndecidableError as error:
        raise UndecidableError(error.unknown.to_derived_value()) from None


def _contains_element(evaluator: Evaluator, container: Value, element: Value) -> Value:
    container = evaluator.resolve_value(container)
    if isinstance(container, list | tuple):
        container = evaluator.resolve_recursively(container)
    elif isinstance(container, range) and type(evaluator.resolve_value(element)) is not int:
        container = list(evaluator.iterate_value(container))  # The search is linear, so it must consume steps.
    return run_native(operator.contains, container, evaluator.resolve_recursively(element))


def _is_identical(left: Value, right: Value) -> bool:
    if isinstance(left, NativeModel) and isinstance(right, NativeModel):
        return left.native_value is right.native_value
    may_be_interned = type(left) is type(right) and type(left) in (int, float, complex, str, bytes, tuple)
    if may_be_interned and left is not right and left == right:
        raise UndecidableError("the identity of two equal values")
    return left is right


def get_item(evaluator: Evaluator, container: Value, key: Value) -> Value:
    container = evaluator.resolve_value(container)
    if isinstance(container, ClassModel):
        return container[key]
    if not isinstance(container, NativeModel):
        if hasattr(container, "default_factory") and evaluator.resolve_recursively(key) not in container:
            evaluator.begin_mutation(container)
        return run_native(operator.getitem, container, evaluator.resolve_recursively(key))
    native_value = container.native_value
    if isinstance(native_value, enum.EnumType):
        return run_native(operator.getitem, native_value, evaluator.resolve_recursively(key))
    if isinstance(native_value, type) or type(native_value).__module__ in ("typing", "types"):
        return wrap_native(evaluator, run_native(operator.getitem, native_value, _to_type_argument(evaluator, key)))
    return container.raise_undecidable()


def _to_type_argument(evaluator: Evaluator, value: Value) -> Value:
    """Convert `value` to a native argument of a generic type. Of a model, only a class's name is preserved."""
    value = evaluator.force_value(value)
    if type(value) in (tuple, list):
        return type(value)(_to_type_argument(evaluator, element) for element in value)
    if isinstance(value, ClassModel):
        return value.placeholder
    return value.native_value if isinstance(value, NativeModel) else object() if isinstance(value, Model) else value


def format_value(evaluator: Evaluator, value: Value, conversion: int, format_spec: Value) -> Value:
    """Evaluate one replacement field of an f-string. `conversion` is that of `ast.FormattedValue`."""
    value, format_spec = _resolve_for_formatting(evaluator, value), evaluator.resolve_value(format_spec)
    if format_spec:
        purity.validate_format_string("{:" + format_spec)
        purity.validate_format_settings("{:" + format_spec, [value])
    if conversion in CONVERSIONS:
        value = run_native(CONVERSIONS[conversion], value)
    return run_native(format, value, format_spec)


def _resolve_for_formatting(evaluator: Evaluator, value: Value) -> Value:
    value = evaluator.resolve_recursively(value)
    if purity.contains_unordered_set(value):
        raise UndecidableError(SET_ORDER_REASON)
    return value


def join_strings(evaluator: Evaluator, *parts: Value) -> Value:
    text = run_native("".join, [evaluator.resolve_value(part) for part in parts])
    evaluator.consume_steps(len(text) // 20)
    return text


def unpack_iterable(evaluator: Evaluator, value: Value, target_count: int, star_index: int | None) -> list[Value]:
    """Return the values for `target_count` assignment targets, of which the one at `star_index` is starred."""
    elements = list(evaluator.iterate_value(value))
    if star_index is not None and len(elements) >= target_count - 1:
        end_index = len(elements) - (target_count - 1 - star_index)
        return [*elements[:star_index], elements[star_index:end_index], *elements[end_index:]]
    if len(elements) != target_count:
        raise ProgramError(ValueError(f"cannot unpack {len(elements)} values into {target_count} targets"))
    return elements


def resolve_mapping(evaluator: Evaluator, value: Value) -> Value:
    """Resolve the operand of `**` in a dictionary display or comprehension."""
    mapping = evaluator.resolve_value(value)
    if isinstance(mapping, Model):
        mapping.raise_undecidable()
    if not hasattr(mapping, "keys"):
        raise ProgramError(TypeError(f"{type(mapping).__name__} is not a mapping"))
    return mapping


def get_type(evaluator: Evaluator, value: Value) -> ClassModel | type:
    """Evaluate `type(value)`. A native class is returned unwrapped."""
    value = evaluator.force_value(value)
    if isinstance(value, InstanceModel):
        return value.instance_class
    if isinstance(value, NativeModel):
        return type(value.native_value)
    if isinstance(value, ClassModel):
        return next((metaclass for metaclass in value.iter_metaclasses() if metaclass is not type), type)
    if isinstance(value, Model):
        return value.raise_undecidable() if value.native_type in (None, object) else value.native_type
    return type(value)


def is_instance(evaluator: Evaluator, value: Value, class_info: Value) -> bool:
    return is_subclass(evaluator, get_type(evaluator, value), class_info)


def is_subclass(evaluator: Evaluator, cls: ClassModel | type, class_info: Value) -> bool:
    base = evaluator.resolve_value(class_info)
    if type(base) is tuple:
        return any(is_subclass(evaluator, cls, element) for element in base)
    if isinstance(base, ClassModel):
        if isinstance(cls, ClassModel) and cls.derives_from(base):
            return True
        if all(metaclass is type for metaclass in base.iter_metaclasses()):
            return False
    elif isinstance(base, NativeModel):
        if not isinstance(cls, ClassModel):
            return bool(run_native(issubclass, cls, base.native_value))
        native_ancestors = (ancestor for ancestor in cls.get_mro() if isinstance(ancestor, type))
        if any(run_native(issubclass, ancestor, base.native_value) for ancestor in native_ancestors):
            return True
        if type(base.native_value) in (type, enum.EnumType):
            return False
    raise UndecidableError("a subclass check that a metaclass may customize")


def is_callable(value: Value) -> bool:
    if isinstance(value, NativeModel):
        return callable(value.native_value)
    if isinstance(value, InstanceModel):
        return any("__call__" in get_class_namespace(cls) for cls in value.get_mro())
    if isinstance(value, DescriptorModel):
        return value.kind == "staticmethod"
    return isinstance(value, Model) and not isinstance(value, ModuleModel) and type(value).call is not Model.call
