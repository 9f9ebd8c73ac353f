"""Side effects of code that the evaluator does not run in order. Each file must be undecided or equal to pytest's."""

import pytest
from oracle import SUITE_PATH, StaticComparison
from support import Project

PRELUDE = "import contextlib, functools, glob, os, pytest\nCASES = [0]\n"
PARAMETRIZED_TEST = "\n@pytest.mark.parametrize('case', list(CASES))\ndef test_it(case): pass\n"
REGISTER = "def register(case):\n    CASES.append(case)\n    return [case]\n"
SPECIAL_METHOD = "class A:\n    def {}(self, *_):\n        CASES.append(1)\n        return {}\n"
LOW_PRECISION = "import decimal\ndecimal.setcontext(decimal.Context(prec=2, rounding=decimal.ROUND_DOWN))\n"
APPLICATION = """
    SIZE = 1
    def call(function):
        return function()
    def call_all(functions):
        return [function() for function in functions]
    def fill(rows):
        rows.append(1)
    def rename(target):
        target.name = "new"
    def take(iterator):
        return next(iterator)
    class Filler:
        def __init__(self, rows):
            rows.append(1)
"""
SIDE_EFFECT_MODULES = {
    "special_iter": SPECIAL_METHOD.format("__iter__", "iter([])") + "for _ in A(): pass",
    "special_getitem": SPECIAL_METHOD.format("__getitem__", 1) + "_ = A()[0]",
    "special_len": SPECIAL_METHOD.format("__len__", 1) + "_ = len(A())",
    "special_contains": SPECIAL_METHOD.format("__contains__", 1) + "_ = 1 in A()",
    "special_radd": SPECIAL_METHOD.format("__radd__", 1) + "_ = 1 + A()",
    "special_iadd": SPECIAL_METHOD.format("__iadd__", 1) + "a = A()\na += 1",
    "special_lt": SPECIAL_METHOD.format("__lt__", 1) + "_ = sorted([A(), A()])",
    "special_eq": SPECIAL_METHOD.format("__eq__", 1) + "_ = 1 in [A()]",
    "special_hash": SPECIAL_METHOD.format("__hash__", 1) + "_ = {A()}",
    "special_next": SPECIAL_METHOD.format("__next__", 1) + "_ = next(A())",
    "special_int": SPECIAL_METHOD.format("__int__", 1) + "_ = int(A())",
    "special_del": SPECIAL_METHOD.format("__del__", None) + "A()",
    "special_get": SPECIAL_METHOD.format("__get__", 1) + "class _B:\n    a = A()\n_ = _B().a",
    "special_class_getitem": SPECIAL_METHOD.format("__class_getitem__", 1) + "_ = A[int]",
    "special_deepcopy": SPECIAL_METHOD.format("__deepcopy__", 1) + "import copy\n_ = copy.deepcopy([A()])",
    "special_setitem_in_function": SPECIAL_METHOD.format("__setitem__", None) + "def fill():\n    A()[0] = 1\nfill()",
    "special_setattr_in_function": SPECIAL_METHOD.format("__setattr__", None) + "def fill():\n    A().x = 1\nfill()",
    "special_method_of_base": SPECIAL_METHOD.format("__neg__", 1) + "class B(A): pass\n_ = -B()",
    "special_method_mutates_instance": """
class Counter:
    count = 0
    def __getitem__(self, key):
        self.count += 1
counter = Counter()
_ = counter[0]
CASES = [counter.count]""",
    "property_setter_in_function": """
class A:
    @property
    def x(self): return 1
    @x.setter
    def x(self, value):
        CASES.append(value)
def fill():
    A().x = 2
fill()""",
    "initializer_of_dict_subclass": "class A(dict):\n    def __init__(self):\n        CASES.append(1)\nA()",
    "initializer_with_library_base": """
from _pytest.reports import BaseReport
class A(BaseReport):
    def __init__(self):
        CASES.append(1)
A()""",
    "method_called_by_library": """
import ast
class Visitor(ast.NodeVisitor):
    def visit_Name(self, node):
        CASES.append(node.id)
_ = Visitor().visit(ast.parse("a"))""",
    "init_var_side_effect": """
import dataclasses
@dataclasses.dataclass
class A:
    size: dataclasses.InitVar[int]
    def __post_init__(self, size):
        CASES.append(size)
A(2)""",
    "init_var_is_no_field": """
import dataclasses
@dataclasses.dataclass
class A:
    size: dataclasses.InitVar[int] = 1
CASES = [repr(A(2))]""",
    "special_method_in_unknown_branch": SPECIAL_METHOD.format("__neg__", 1) + "_ = glob.glob('*.ini') and -A()",
    "special_method_unpacked": SPECIAL_METHOD.format("__iter__", "iter([])") + "_ = [*A()]",
    "special_method_in_format": SPECIAL_METHOD.format("__format__", "''") + "_ = f'{A():x}'",
    "special_method_with_unknown_operand": SPECIAL_METHOD.format("__add__", 1) + "_ = A() + glob.glob('*.ini')",
    "special_method_with_unknown_key": SPECIAL_METHOD.format("__getitem__", 1) + "_ = A()[os.getpid()]",
    "special_method_with_lazy_operand": SPECIAL_METHOD.format("__add__", 1)
    + "from shop.calls import call\n_ = A() + call(int)",
    "special_method_in_print": SPECIAL_METHOD.format("__str__", "''") + "print(A())",
    "special_delattr": SPECIAL_METHOD.format("__delattr__", None) + "def clear():\n    del A().x\nclear()",
    "special_getattribute": SPECIAL_METHOD.format("__getattribute__", 1) + "_ = A().x",
    "special_method_of_metaclass": """
class M(type):
    def __call__(cls):
        CASES.append(1)
class A(metaclass=M): pass
A()""",
    "callback_of_unknown_arguments": f"{REGISTER}_ = sorted(*[glob.glob('*.ini')][:os.getpid()], key=register)",
    "callback_of_regex": f"""
{REGISTER}import re
_ = re.sub('a', lambda _: str(register(1)), 'a' * len(glob.glob('*.ini')))""",
    "callback_of_sort": f"{REGISTER}glob.glob('*.ini').sort(key=register)",
    "generator_closed_early": """
def fill():
    try:
        yield
    finally:
        CASES.append(1)
next(fill())""",
    "generator_delegates": f"{REGISTER}def fill():\n    yield from map(register, [1, 2])\nnext(fill())",
    "generator_delegates_to_list": f"{REGISTER}def fill():\n    yield from [1, 2]\n    register(1)\nnext(fill())",
    "generator_in_zip": f"""
{REGISTER}def fill():
    yield register(1)
    yield register(2)
_ = list(zip([1], fill()))""",
    "generator_stopped_by_any": f"{REGISTER}def fill():\n    yield register(1)\n    yield register(2)\n_ = any(fill())",
    "generator_send": "def fill():\n    CASES.append((yield))\n    yield\n_g = fill()\nnext(_g)\n_ = _g.send(1)",
    "with_swallowed_in_function": """
def fill():
    with pytest.raises(KeyError):
        {}[0]
    CASES.append(1)
fill()""",
    "callback_with_used_result": f"{REGISTER}import timeit\n_ = timeit.timeit(lambda: register(1), number=1)",
    "callback_of_thread": f"""
{REGISTER}import threading
thread = threading.Thread(target=register, args=[1])
thread.run()""",
    "callback_of_sorted": f"{REGISTER}_ = sorted(glob.glob('*.ini'), key=register)",
    "callback_of_map": f"{REGISTER}_ = list(map(register, glob.glob('*.ini')))",
    "callback_of_application": f"{REGISTER}from shop.calls import call\n_ = call(lambda: register(1))",
    "callback_in_list": f"{REGISTER}from shop.calls import call_all\n_ = call_all([functools.partial(register, 1)])",
    "callback_mutates_default": "from shop.calls import call\n_ = call(lambda rows=CASES: rows.append(1))",
    "callback_is_method": """
from shop.calls import call
class Box:
    def __init__(self):
        self.rows = [0]
    def fill(self):
        self.rows.append(1)
box = Box()
_ = call(box.fill)
CASES = box.rows""",
    "patched_attribute": """
from unittest import mock
class Box:
    size = 1
with mock.patch.object(Box, "size", 2):
    CASES = [Box.size]""",
    "patched_dotted_name": """
from unittest import mock
import shop.calls
with mock.patch("shop.calls.SIZE", 2):
    CASES = [shop.calls.SIZE]""",
    "changed_directory": "with contextlib.chdir('src'):\n    CASES = [os.path.exists('shop')]",
    "argument_of_stdlib_function": "import heapq\nCASES.append(1)\n_ = heapq.heappop(CASES)",
    "argument_of_library_function": """
import pluggy
ROWS = {'a': 1}
_ = pluggy._hooks.normalize_hookimpl_opts(ROWS)
CASES = ROWS""",
    "keyword_argument_of_application": "from shop.calls import fill\n_ = fill(rows=CASES)",
    "argument_of_application_class": "from shop.calls import Filler\n_ = Filler(CASES)",
    "instance_argument_of_application": """
from shop.calls import rename
class Box:
    name = "old"
box = Box()
_ = rename(box)
CASES = [box.name]""",
    "iterator_consumed_by_application": "from shop.calls import take\nCASES = map(int, '12')\n_ = take(CASES)",
    "generator_consumed_by_application": """
from shop.calls import take
def fill():
    CASES.append(1)
    yield
_ = take(fill())""",
    "generator_expression_over_unknown": f"{REGISTER}_ = list(register(name) for name in glob.glob('*.ini'))",
    "partially_consumed_generator": "def fill():\n    yield\n    CASES.append(1)\nnext(fill())",
    "generator_interleaves_with_loop": """
def fill():
    for n in (1, 2):
        CASES.append(n)
        yield n
for n in fill():
    CASES.append(-n)""",
    "generator_rebinds_global": "def fill():\n    global CASES\n    yield\n    CASES = [1]\nnext(fill())",
    "generator_sets_variable": """
def fill():
    yield
    os.environ['SHOP_G'] = '1'
next(fill())
CASES = [os.getenv('SHOP_G')]""",
    "generator_reads_mutated_container": """
def count():
    yield len(CASES)
    yield len(CASES)
for n in count():
    CASES.append(n)""",
    "generator_reads_rebound_global": """
def read():
    yield SIZE
    yield SIZE
SIZE = 1
for n in read():
    SIZE = 2
    CASES.append(n)""",
    "generator_raises_later": """
def read():
    yield 1
    raise KeyError
with contextlib.suppress(KeyError):
    for n in read():
        CASES.append(n)""",
    "with_pytest_raises": "with pytest.raises(OSError):\n    open('missing')\n    CASES.append(1)",
    "with_swallowing_class": """
class Ignore:
    def __enter__(self): pass
    def __exit__(self, *_): return True
with Ignore():
    os.stat('missing')
    CASES.append(1)""",
    "with_exit_stack": """
with contextlib.ExitStack() as stack:
    stack.enter_context(contextlib.suppress(OSError))
    open('missing')
    CASES.append(1)""",
    "with_patched_dictionary": """
from unittest import mock
ROWS = {'a': 1}
with mock.patch.dict(ROWS, b=2):
    CASES = list(ROWS)""",
    "exception_in_nested_block": """
try:
    for n in (1, 2):
        open('missing')
        CASES.append(n)
except OSError:
    pass""",
    "exception_in_called_function": """
def fill():
    open('missing')
    CASES.append(1)
try:
    fill()
except OSError:
    pass""",
    "eval_mutates": "_ = eval('CASES.append(1)')",
    "eval_of_unknown_string": "_ = eval('CASES.append(1)' * len(glob.glob('*.ini')))",
    "eval_with_namespace": "_ = eval('rows.append(1)', {'rows': CASES})",
    "exec_with_namespace": "exec('rows.append(1)', {'rows': CASES})",
    "decimal_division": f"{LOW_PRECISION}CASES = [str(decimal.Decimal(1) / 3)]",
    "decimal_method": f"{LOW_PRECISION}CASES = [str(decimal.Decimal(2).sqrt())]",
    "decimal_sum": f"{LOW_PRECISION}CASES = [str(sum(decimal.Decimal(n) for n in (1001, 1002)))]",
    "decimal_format": f"{LOW_PRECISION}CASES = [f'{{decimal.Decimal(\"1.99\"):.1f}}']",
    "deepcopy_keeps_aliases": "import copy\nROWS = copy.deepcopy([[0]] * 2)\nROWS[0].append(1)\nCASES = ROWS[1]",
    "deepcopy_of_named_tuple": """
import collections, copy
row = collections.namedtuple("Row", "cases")(CASES)
copy.deepcopy(row).cases.append(1)""",
    "copy_of_iterator": "import copy\nCASES = reversed([1, 2])\n_ = list(copy.copy(CASES))",
}
HARMLESS_MODULES = {
    "special_method_without_side_effects": "class A:\n    def __getitem__(self, key): return key\n_ = A()[0]",
    "unused_special_method": SPECIAL_METHOD.format("__getitem__", 1) + "_ = A()",
    "callback_without_side_effects": "from shop.calls import call\n_ = call(lambda: len(CASES))",
    "consumed_generator": "def fill():\n    yield\n    CASES.append(1)\n_ = list(fill())",
    "generator_builds_each_row": """
def build_rows():
    for n in (1, 2):
        row = []
        row.append(n)
        yield row
for row in build_rows():
    CASES.append(row[0])""",
    "with_catch_warnings": "import warnings\nwith warnings.catch_warnings():\n    os.getpid()\n    CASES.append(1)",
    "eval_without_side_effects": "_ = eval('len(CASES)')",
    "decimal_as_case": "from decimal import Decimal\nCASES = [Decimal(1) / 3, -Decimal(1), str(Decimal('1.50'))]",
}


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("side_effects"))
    project.write_file("pytest.ini", "[pytest]\npythonpath = src")
    project.write_file("src/shop/__init__.py")
    project.write_file("src/shop/calls.py", APPLICATION)
    for name, text in (SIDE_EFFECT_MODULES | HARMLESS_MODULES).items():
        project.write_file(f"test_{name}.py", PRELUDE + text + PARAMETRIZED_TEST)
    return StaticComparison(project)


@pytest.mark.parametrize("name", SIDE_EFFECT_MODULES)
def test_module_with_side_effect_is_undecided_or_exact(comparison, name):
    assert comparison.expected.failed_paths == []
    assert SUITE_PATH not in comparison.undecided_reasons
    if f"test_{name}.py" not in comparison.undecided_reasons:
        comparison.assert_exact(f"test_{name}.py")


@pytest.mark.parametrize("name", HARMLESS_MODULES)
def test_harmless_module_stays_decided(comparison, name):
    comparison.assert_exact(f"test_{name}.py")
