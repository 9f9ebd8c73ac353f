"""Compare the interpreter with CPython: each value must be equal or unknown."""

import ast
import os
import pkgutil
import textwrap
import warnings

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from suitelens.evaluate import operators, purity
from suitelens.evaluate.evaluator import UNDECIDED_FACT, Evaluator
from suitelens.evaluate.expressions import EXPRESSION_HANDLERS
from suitelens.evaluate.finder import ModuleFinder, ModuleLocation
from suitelens.evaluate.importer import EvaluationPolicy
from suitelens.evaluate.modules import SourceModule
from suitelens.evaluate.natives import IMPURE_CALL_MODEL
from suitelens.evaluate.statements import STATEMENT_HANDLERS
from suitelens.evaluate.system import create_importer
from suitelens.evaluate.values import UnknownValue
from suitelens.source.file import Source

EXAMPLE_COUNT = int(os.environ.get("SUITELENS_EXAMPLES", "12")) * 40
PRELUDE = """
a, b, rows, table = 1, "b", [1, 2], {"k": [0]}
def append_row(value, into=rows):
    into.append(value)
    return len(into)
def select_value(value):
    if value:
        return "some"
    for element in (1, 2):
        if UNKNOWN:
            break
        value = element
    return value
class Cell:
    count = 0
    def __init__(self, value):
        self.value = value
        Cell.count += 1
    def repeat_value(self):
        return [self.value] * 2
cell = Cell([3])
"""
ATOMS = "0 1 2 -1 2.5 'x' 'ab' '' None True () a b UNKNOWN cell.value Cell.count table['k'] rows[:] len(rows)".split()
EXPRESSION_TEMPLATES = [
    *(f"({{}} {operator} {{}})" for operator in "+ - * // % < == != and or in".split()),
    *(f"{name}({{}})" for name in "len str repr bool list tuple sorted sum max append_row select_value type".split()),
    *"(not {}) ; -{} ; [{}, {}] ; ({}, *{}) ; {{1: {}, 'k': {}}} ; {}[0] ; {}[::-1] ; Cell({}).repeat_value()".split(
        " ; "
    ),
    *"({} if {} else {}) ; [(v, {}) for v in {} if {}] ; (lambda v={}: v)() ; (0 < {} <= {})".split(" ; "),
    *"list(zip({}, {})) ; dict(enumerate({})) ; isinstance({}, (int, str)) ; table.get({}, {})".split(" ; "),
    *"any(v for v in {}) ; '-'.join(map(str, {})) ; 'v%s' % ({},) ; rows.count({})".split(" ; "),
    *"[*v for v in ({}, rows)] ; list(*[(*v for v in [{}])]) ; {{**v for v in (table, {{1: {}}})}}".split(" ; "),
]
SIMPLE_STATEMENT_TEMPLATES = [
    *"a = {} ; b = {} ; a += {} ; rows += {} ; a, b = {}, {} ; a, *b = {} ; rows.append({})".split(" ; "),
    "append_row({})",
    *"table['k'].append({}) ; table[{}] = {} ; cell.value = {} ; rows.pop() ; del rows[0] ; b = rows".split(" ; "),
    *"rows.extend({}) ; table.setdefault({}, []).append({}) ; rows.sort() ; a = f'{{b!r:>5}}{{a}}'".split(" ; "),
]
COMPOUND_STATEMENT_TEMPLATES = [
    "if {test}:\n{first}\nelse:\n{second}",
    "for v in {test}:\n{first}",
    "for v in (1, 2):\n{first}\n    if {test}:\n        break\nelse:\n{second}",
    "for v in (1, 2):\n    if {test}:\n        continue\n{first}",
    "try:\n{first}\nexcept (IndexError, KeyError, ValueError, ZeroDivisionError):\n{second}",
    "try:\n{first}\nexcept TypeError:\n{second}",
    "def run_step():\n    global a, b, rows\n{first}\n    if {test}:\n        return\n{second}\nrun_step()",
]


def fill_templates(templates, operands):
    """Return a strategy for one of `templates`, with each `{}` drawn from the strategy `operands`."""

    def fill_template(template):
        field_count = template.count("{}")
        operand_lists = st.lists(operands, min_size=field_count, max_size=field_count)
        return operand_lists.map(lambda values: template.format(*values))

    return st.sampled_from(templates).flatmap(fill_template)


def format_compound_statement(template, test, first, second):
    return template.format(test=test, first=textwrap.indent(first, "    "), second=textwrap.indent(second, "    "))


expressions = st.recursive(
    st.sampled_from(ATOMS), lambda operands: fill_templates(EXPRESSION_TEMPLATES, operands), max_leaves=4
)
conditions = st.one_of(st.just("UNKNOWN"), expressions)
statements = st.recursive(
    fill_templates(SIMPLE_STATEMENT_TEMPLATES, expressions),
    lambda blocks: st.builds(
        format_compound_statement, st.sampled_from(COMPOUND_STATEMENT_TEMPLATES), conditions, blocks, blocks
    ),
    max_leaves=4,
)


def evaluate_program(text, *, is_eager=True):
    """Evaluate `text` statically, with the global `UNKNOWN` bound to an unknown value, and return the module."""
    evaluator = Evaluator()
    finder = ModuleFinder(evaluator, [os.path.dirname(os.__file__)], "/project", "/project")
    policy = EvaluationPolicy(lambda _path, _text: is_eager, lambda _name: False, lambda _exception: False)
    importer = create_importer(evaluator, finder, policy)
    module = SourceModule(importer, "program", ModuleLocation("/project/program.py"))
    module.namespace["UNKNOWN"] = UnknownValue("a test input")
    importer.execute_module(module, Source(module.path, text.encode()))
    return module


def execute_program(text, unknown_value=0):
    """Execute `text` in CPython and return its globals, or None if it raises."""
    namespace = {"UNKNOWN": unknown_value, "__name__": "program"}
    with warnings.catch_warnings(action="ignore"):
        try:
            exec(text, namespace)
        except Exception:
            return None
    return namespace


def format_global(module, name):
    """Return the `repr()` of the global `name`, or an `UnknownValue`."""
    evaluator = module.evaluator
    return evaluator.try_evaluate(lambda: repr(evaluator.resolve_recursively(module.namespace[name])))


@settings(max_examples=EXAMPLE_COUNT, phases=[Phase.generate])
@given(st.lists(statements, min_size=1, max_size=4))
def test_known_values_match_cpython_for_every_value_of_the_unknown(body):
    text = PRELUDE + "\n".join(body) + "\nvalue, count = cell.value, Cell.count\n"
    module = evaluate_program(text)
    for expected in filter(None, (execute_program(text, unknown_value) for unknown_value in (0, 1, [7]))):
        assert module.failure is None
        for name in () if module.trace.get_facts(UNDECIDED_FACT) else ("a", "b", "rows", "table", "value", "count"):
            actual = format_global(module, name)
            assert isinstance(actual, UnknownValue) or actual == repr(expected[name]), name


DECIDABLE_PROGRAMS = {
    "calls_and_instances": PRELUDE + "for v in (5, 6):\n    append_row(Cell(v).repeat_value())\nresult = rows",
    "dict_comprehension_unpacking": "result = {**row for row in [{'a': 1, 'b': 2}, {}, {'a': 3}]}",
    "nested_dict_comprehension_unpacking": "result = {**{k: v} for k in 'ab' for v in (1, 2) if v < 2}",
    "list_comprehension_unpacking": "result = [*row for row in [(1, 2), (), 'ab']]",
    "set_comprehension_unpacking": "result = sorted({*row for row in [{1, 2}, [2, 3]]})",
    "generator_unpacking": "result = list(*[(*row for row in [(1, 2), [3]])])",
    "unpacking_non_mapping": "try:\n    result = {**row for row in [[(1, 2)]]}\nexcept TypeError:\n    result = 0",
    "template_side_effects": "result = []\ntemplate = t'{result.append(1)!r:{result.append(2)}} {result.append(3)}'",
    "generic_function": "def identity[T = int, *Ts = *tuple[int], **P = ...](x: T):\n    T, Ts, P\n    return x\n"
    "result = identity(1)",
    "generic_class": "class Stack[T: int = int]:\n    item_type = T\n    def get(self):\n        return T and 1\n"
    "result = [cls.__name__ for cls in (Stack[int], *Stack.__mro__)]",
    "type_alias": "type Pair[T = int] = tuple[T, Undefined]\nresult = Pair.__name__",
    "deferred_annotations": "def identity(x: Undefined) -> Undefined:\n    return x\nresult: Undefined = identity(1)",
    "lazy_import": "lazy import string\nlazy from os.path import join\nresult = join('a', string.digits)",
    "unparenthesized_exception_types": "try:\n    [][0]\nexcept KeyError, IndexError:\n    result = 1",
    "except_star_without_group": "try:\n    [][0]\nexcept* IndexError:\n    result = 1",
    "match_capture": "match [1, 2]:\n    case [+1, result]:\n        pass",
    "generator_lambda": "generate = lambda: (yield from [1, 2])\nresult = list(generate())",
    "attribute_hides_method": "class A:\n    def get(self): return 1\na = A()\na.get = lambda: 2\nresult = a.get()",
    "deletion_of_unbound_name": "result = 0\ntry:\n    del missing\nexcept NameError:\n    result = 1",
    "unknown_loop_keeps_flat_list": "result = [1]\nfor n in result:\n    if UNKNOWN:\n        break\n"
    "    UNKNOWN and n.clear()",
    "optional_fields_absent": "def generate():\n    yield\n    return\nresult = list(generate())[:]",
    "docstring_indentation": "def documented():\n    'a\\n    b'\nresult = documented.__doc__",
    "normpath": "import os\nresult = os.path.normpath('a/../b')",
    "bytearray_mutators": "data = bytearray(b'abc')\nresult = data.take_bytes(1), data.resize(1), data",
}


@pytest.mark.parametrize("name", DECIDABLE_PROGRAMS)
def test_decidable_program_matches_cpython(name):
    text = DECIDABLE_PROGRAMS[name]
    module = evaluate_program(text)
    assert module.failure is None
    assert module.trace.get_facts(UNDECIDED_FACT) == set()
    assert format_global(module, "result") == repr(execute_program(text)["result"])


@pytest.mark.parametrize("name", ["dict_comprehension_unpacking", "match_capture", "type_alias", "lazy_import"])
def test_indexed_module_matches_cpython(name):
    text = DECIDABLE_PROGRAMS[name]
    assert format_global(evaluate_program(text, is_eager=False), "result") == repr(execute_program(text)["result"])


UNDECIDABLE_PROGRAMS = {
    "unknown_mapping": "result = {**row for row in [{}, UNKNOWN]}",
    "unknown_mappings": "result = {**row for row in UNKNOWN}",
    "unknown_iterable": "result = len([*row for row in [UNKNOWN]])",
    "unknown_generator_element": "result = len(list(*row for row in [UNKNOWN]))",
    "mutation_in_unknown_comprehension": "result = []\n[*(result.append(1), 2) for _ in UNKNOWN]",
    "set_order": "result = [*row for row in [{'a', 'b'}]]",
    "template": "result = t'{1}'",
    "type_parameter": "def get_parameter[T]():\n    return T\nresult = get_parameter()",
    "asynchronous_generator_expression": "result = list(x async for x in [1])",
    "exception_group": "result = []\ntry:\n    raise ExceptionGroup('', [ValueError(), KeyError()])\n"
    "except* ValueError:\n    result.append(1)\nexcept* Exception:\n    result.append(2)",
    "mapping_pattern": "match {'a': 1}:\n    case {'a': 1, **result}:\n        pass",
    "unbound_local": "n = 1\ndef read():\n    try:\n        return n\n    except UnboundLocalError:\n        n = 2\n"
    "    return n\nresult = read()",
    "unbound_free_variable": "n = 1\ndef read():\n    try:\n        return (lambda: n)()\n    except NameError:\n"
    "        n = 2\n    return n\nresult = read()",
    "conditionally_bound_name": "result = 0\nif UNKNOWN:\n    n = 1\ntry:\n    n\nexcept NameError:\n    result = 1",
    "unknown_callee": "result = []\n{0: lambda: result.append(1)}[UNKNOWN]()",
    "unknown_capture": "result = []\nmatch {0: result}:\n    case {0: row}:\n        row.append(1)",
    "conditional_element": "result, rows = [], []\nif not UNKNOWN:\n    rows += [[]]\n"
    "    rows += [result]\nrows[1].append(1)",
    "conditional_item": "result, table = [], {}\nif not UNKNOWN:\n    table[0] = result\ntable[0].append(1)",
    "item_with_unknown_key": "result, table = [], {}\ntable[UNKNOWN] = result\ntable[0].append(1)",
    "conditional_attribute": "class A: pass\na = A()\nresult = a.row = []\nif UNKNOWN:\n    a.row = []\n"
    "a.row.append(1)",
    "generator_result": "def inner():\n    yield\n    return 1\n"
    "result = list((lambda: (yield (yield from inner())))())",
    "star_pattern": "match [1]:\n    case [*result]:\n        pass",
    "coroutine_with_unknown_arguments": "async def fetch(x):\n    await x\n    return 1\nresult = fetch(*UNKNOWN)",
    "conditional_bytearray_mutator": "result = bytearray(b'abc')\nif UNKNOWN:\n    first = result.take_bytes(1)",
    "raise_in_loop_else": "for result in (1, 2):\n    if UNKNOWN:\n        break\nelse:\n    raise ValueError",
    "break_in_loop_else": "for x in (1, 2):\n    result = x\n    for _ in ():\n        pass\n"
    "    else:\n        if UNKNOWN:\n            break",
    "raise_after_possible_continue": "for result in (1, 2):\n    if UNKNOWN:\n        continue\n    1 / 0",
    "annotate_function": "result = hasattr(lambda: 0, '__annotate__')",
}


@pytest.mark.parametrize("name", UNDECIDABLE_PROGRAMS)
def test_undecidable_result_is_unknown(name):
    module = evaluate_program(UNDECIDABLE_PROGRAMS[name])
    assert module.failure is None
    assert isinstance(format_global(module, "result"), UnknownValue)


@pytest.mark.parametrize(
    "text",
    [
        "yield 1",
        "class A:\n    yield from ()",
    ],
)
def test_function_only_syntax_at_top_level_is_syntax_error(text):
    with pytest.raises(SyntaxError):
        compile(text, "program.py", "exec")
    assert type(evaluate_program(text).failure.exception) is SyntaxError


@pytest.mark.parametrize(
    "text",
    [
        "lazy import missing_module",
        "lazy from missing_module import name",
        "__lazy_modules__ = ['missing_module']\nimport missing_module",
    ],
)
def test_failing_lazy_import_makes_module_undecided_once_it_is_used(text):
    assert evaluate_program(text).trace.get_facts(UNDECIDED_FACT) == set()
    module = evaluate_program(f"{text}\nresult = {text.split()[-1]}")
    assert module.failure is None
    ((reason, _location),) = module.trace.get_facts(UNDECIDED_FACT)
    assert "lazy import" in reason


def test_lazy_import_is_not_a_requirement():
    module = evaluate_program("lazy import optional_package\nimport required_package", is_eager=False)
    assert module.required_modules == ["required_package"]


def test_every_node_type_has_a_handler():
    assert set(ast.stmt.__subclasses__()) == set(STATEMENT_HANDLERS)
    assert set(ast.expr.__subclasses__()) - set(EXPRESSION_HANDLERS) == {ast.Constant, ast.Starred, ast.Interpolation}
    assert set(ast.operator.__subclasses__()) == set(operators.BINARY_OPERATORS)
    assert set(ast.unaryop.__subclasses__()) == set(operators.UNARY_OPERATORS)
    assert set(ast.cmpop.__subclasses__()) - set(operators.COMPARISON_OPERATORS) == {
        ast.Is,
        ast.IsNot,
        ast.In,
        ast.NotIn,
    }


def test_function_tables_use_the_qualified_names_of_this_python():
    """A function that moves to another module would otherwise lose its model without any error."""
    names = {*evaluate_program("").evaluator.native_models, *purity.PURE_FUNCTIONS} - {IMPURE_CALL_MODEL}
    other_platform_prefix = "posix." if os.name == "nt" else "nt."
    names = {name for name in names if "<locals>" not in name and not name.startswith(other_platform_prefix)}
    assert {purity.get_qualified_name(pkgutil.resolve_name(name)) for name in names} == names


@pytest.mark.parametrize(
    "iterable",
    [
        "rows",
        "(UNKNOWN and [], result)",
        "table.values()",
        "reversed(rows)",
        "(row for row in rows)",
        "generate_rows()",
        "filter_rows()",
        "sorted(rows, key=lambda row: UNKNOWN)",
        "rows + [[]] * UNKNOWN",
        "rows[UNKNOWN:]",
        "[row for row in rows if not UNKNOWN]",
        "[row for group in [rows] for row in group if not UNKNOWN]",
        "random.sample(rows, 2)",
        "[table.get(UNKNOWN, [])]",
    ],
)
@pytest.mark.parametrize(
    "mutation", ["row.append(1)", "row += [1]", "row[:] = [1]", "[row.append(1) for row in [row]]"]
)
def test_mutation_through_unknown_loop_variable_invalidates_element(iterable, mutation):
    text = textwrap.dedent(f"""
        import random
        result = []
        rows, table = [[], result], {{1: [], 0: result}}
        def generate_rows():
            yield from rows
        def filter_rows():
            yield from (row for row in rows if not UNKNOWN)
        for row in {iterable}:
            if UNKNOWN or row == 0:
                continue
            {mutation}
    """)
    assert execute_program(text)["result"] == [1]
    assert isinstance(format_global(evaluate_program(text), "result"), UnknownValue)
