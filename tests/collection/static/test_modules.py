"""Single modules that static collection must decide, and modules that it must report as undecided.

All of them are in one project, which real pytest and static collection each collect once.
"""

import pytest
from oracle import SUITE_PATH, StaticComparison
from support import Project

SUPPORT_FILES = {
    "shop/__init__.py": "from .money import *\nfrom .catalog import Item, SIZES, Kind\nfrom . import plugins",
    "shop/money.py": """
        import typing
        __all__ = ["CURRENCIES", "Amount", "label"]
        CURRENCIES = ("EUR", "USD")
        CURRENCIES = CURRENCIES + ("JPY",)
        class Amount(typing.NamedTuple):
            value: int
            currency: str = "EUR"
        def label(amount):
            return f"{amount.value}{amount.currency.lower()}"
    """,
    "shop/catalog.py": """
        import dataclasses, enum, sys
        SIZES = ["s", "m"]
        GROWN = ["a"]
        GROWN.append("b")
        FILLED_ELSEWHERE = {"first": 1}
        if sys.version_info >= (3,):
            LIMIT = 3
        else:
            LIMIT = 2
        try:
            import no_such_accelerator
        except ImportError:
            BACKEND = "plain"
        else:
            BACKEND = "fast"
        mode = "idle"
        def start():
            global mode
            mode = "busy"
        start()
        class Kind(enum.IntEnum):
            BOOK = enum.auto()
            TOY = enum.auto()
        @dataclasses.dataclass(frozen=True)
        class Item:
            name: str
            tags: tuple = ()
        class Registry:
            def __init__(self):
                self.names = []
        REGISTRY = Registry()
        class Base:
            pass
        class Proxy:
            def __getattr__(self, name):
                return "proxied"
    """,
    "shop/plugins.py": """
        from shop import catalog
        catalog.FILLED_ELSEWHERE["second"] = 2
        catalog.REGISTRY.names.append("late")
        class Derived(catalog.Base):
            pass
    """,
    "shop/lazy.py": """
        import importlib
        def __getattr__(name):
            if name == "SIZES":
                return importlib.import_module("shop.catalog").SIZES
            raise AttributeError(name)
    """,
    "shop/optional.py": "import no_such_dependency",
    "helpers.py": """
        import sys, pytest
        def add_tests(*names):
            for name in names:
                sys._getframe(1).f_globals[name] = lambda: None
        def grid(**axes):
            def decorate(function):
                for name, values in axes.items():
                    function = pytest.mark.parametrize(name, values)(function)
                return function
            return decorate
    """,
    "lazy_marks.py": "lazy import pytest\nMARK = pytest.mark.parametrize('v', [1, 2])",
    "needs_extra.py": "import pytest\npytest.importorskip('no_such_extra')",
}


def build_module(expression, setup="", **options):
    arguments = "".join(f", {name}={value}" for name, value in options.items())
    return f"import pytest\n{setup}\n@pytest.mark.parametrize('v', {expression}{arguments})\ndef test_it(v): pass\n"


DECIDED_MODULES = {
    "reexported_constant": build_module("[*CURRENCIES, *SIZES]", "from shop import CURRENCIES, SIZES"),
    "named_tuple": build_module("[Amount(1), Amount(2, 'USD')]", "from shop import Amount, label", ids="label"),
    "dataclass_field": build_module("[Item('a'), Item('b')]", "from shop import Item", ids="lambda item: item.name"),
    "dataclass_repr": build_module("[Item('a', (1,))]", "from shop import Item", ids="repr"),
    "int_enum": build_module("[*Kind, Kind(2).name, Kind['BOOK'].value]", "from shop import Kind"),
    "conditional_constants": build_module("[catalog.LIMIT, catalog.BACKEND]", "from shop import catalog"),
    "module_getattr": build_module("SIZES", "from shop.lazy import SIZES"),
    "sorted_set": build_module("sorted({'b', 'a'} | {'c'}, reverse=True)"),
    "generator_function": build_module("list(rows(3))", "def rows(n):\n    while n:\n        yield n\n        n -= 1"),
    "typing_forms": build_module("[t.List[int], int | None, t.Any, list[str], t.Optional[int]]", "import typing as t"),
    "dates_and_paths": build_module(
        "[datetime.date(2020, 1, 2), pathlib.PurePath('a/b'), datetime.timedelta(1)]",
        "import datetime, pathlib",
        ids="str",
    ),
    "id_depends_only_on_type": build_module(
        "[datetime.datetime.now(), io.BytesIO(), list(os.listdir())]", "import datetime, io, os"
    ),
    "library_constants": build_module(
        "[errno.ENOENT, http.HTTPStatus.OK, math.pi, os.sep]", "import errno, http, math, os"
    ),
    "environment": build_module("os.environ.get('SHOP_FLAVOURS', 'a,b').split(',')", "import os"),
    "docstring": build_module("[f.__doc__]", "def f():\n  ''' One.\n\n  Two.\n  '''"),
    "module_file_name": build_module("[os.path.basename(__file__), __name__]", "import os"),
    "paths": build_module(
        "[Path('helpers.py').exists(), os.path.isdir('nothing'), str(Path('a').resolve() == Path.cwd() / 'a'), "
        "os.path.relpath(os.path.abspath('shop/..')), Path(__file__).absolute().parent.name]",
        "import os\nfrom pathlib import Path",
    ),
    "match_statement": build_module(
        "[kind(1), kind('x'), kind((1, 2))]",
        "def kind(v):\n match v:\n  case 1 | 2: return 'low'\n  case str(): return 'text'\n  case (a, b): return a + b",
    ),
    "iterator_ids": build_module("'abc'", "import itertools", ids="itertools.count(7)"),
    "closure_and_nonlocal": build_module(
        "[step(), step()]",
        "def make():\n n = 0\n def step():\n  nonlocal n\n  n += 1\n  return n\n return step\nstep = make()",
    ),
    "caught_error": build_module("ROWS", "try:\n    ROWS = [{}['k']]\nexcept KeyError:\n    ROWS = ['missing']"),
    "unknown_but_false": build_module("ROWS", "import time\nROWS = [1]\nif time.time() and False:\n    ROWS.append(2)"),
    "unknown_marks_only_condition": """
        import pytest, time
        @pytest.mark.skipif(time.time() < 0, reason="never")
        def test_it(): pass
    """,
    "helper_decorator": """
        from helpers import grid
        @grid(a=[1, 2], b="xy")
        def test_it(a, b): pass
    """,
    "class_mark_escapes_its_ids_twice": r"""
        import pytest
        @pytest.mark.parametrize("v", [1], ids=["\xe9\n"])
        class TestTwice:
            def test_first(self, v): pass
            def test_second(self, v): pass
    """,
    "init_subclass_adds_tests": """
        class Base:
            def __init_subclass__(cls, names=(), **options):
                super().__init_subclass__(**options)
                for name in names:
                    setattr(cls, f"test_{name}", lambda self: None)
        class TestMade(Base, names=["b", "a"]): pass
    """,
    "class_decorator_adds_tests": """
        import unittest
        def for_each(*values):
            def decorate(cls):
                for name in [name for name in dir(cls) if name.startswith("check_")]:
                    for value in values:
                        setattr(cls, f"test_{name[6:]}_{value}", getattr(cls, name))
                return cls
            return decorate
        @for_each(1, 2)
        class Sums(unittest.TestCase):
            def check_add(self): pass
    """,
    "locals_in_a_class": """
        class TestMade:
            for name in "ab":
                locals()["test_" + name] = lambda self: None
    """,
    "generic_base": """
        from typing import Generic, TypeVar
        T = TypeVar("T")
        class Contract(Generic[T]):
            def test_it(self): pass
        class TestInts(Contract[int]): pass
    """,
    "protocol_mixin": """
        import typing, unittest
        class Checks(typing.Protocol):
            def test_it(self): pass
        class Collected(unittest.TestCase, Checks): pass
        class TestHasAConstructor(Checks): pass
    """,
    "patched_class": """
        from unittest import mock
        @mock.patch("os.getcwd")
        @mock.patch.dict("os.environ", A="1")
        class TestPatched:
            @mock.patch.object(mock, "sentinel")
            def test_it(self, first, second, tmp_path): pass
    """,
    "skipped_test_case": """
        import unittest
        @unittest.skip("not now")
        class Skipped(unittest.TestCase):
            @unittest.skipIf(True, "nor this")
            def test_it(self): pass
    """,
    "skipped_by_a_helper": "import needs_extra\ndef test_it(): pass",
    "skipped_by_unittest": "import unittest\nraise unittest.SkipTest('no')\ndef test_it(): pass",
    "suppressed_import": """
        import contextlib
        with contextlib.suppress(ImportError):
            import no_such_module
            def test_with(): pass
        def test_without(): pass
    """,
    "scenarios_of_a_class": """
        def pytest_generate_tests(metafunc):
            rows = metafunc.cls.rows[metafunc.function.__name__]
            names = sorted(rows[0])
            metafunc.parametrize(names, [[row[name] for name in names] for row in rows], scope="class")
        class TestRows:
            rows = {"test_a": [dict(x=1, y=2), dict(x=3, y=4)], "test_b": [dict(x=1)]}
            def test_a(self, x, y): pass
            def test_b(self, x): pass
    """,
    "lazy_import": build_module("SIZES", "lazy from shop import SIZES"),
    "lazy_import_in_a_helper": "from lazy_marks import MARK\n@MARK\ndef test_it(v): pass",
    "dict_comprehension_unpacking": build_module("list({**row for row in [{'a': 1}, {'b': 2}]})"),
    "list_comprehension_unpacking": build_module("[*row for row in [(1, 2), (3,)]]"),
    "type_parameter_defaults": """
        class TestGeneric[T = int]:
            def test_it[U = str](self, tmp_path): pass
    """,
    "string_that_looks_like_code": '''
        def test_real():
            source = """
        def test_fake():
            pass
        """
    ''',
}

UNDECIDED_MODULES = {
    "order_of_a_set": build_module("{'a', 'b', 'c'}"),
    "set_in_an_id": build_module("[{'a', 'b'}]", ids="str"),
    "default_repr": build_module("[object()]", ids="repr"),
    "todays_date": build_module("[str(datetime.date.today())]", "import datetime"),
    "shuffled": build_module("ROWS", "import random\nROWS = [1, 2, 3]\nrandom.shuffle(ROWS)"),
    "changed_through_an_alias": build_module(
        "ROWS", "import time\nROWS = [1]\nsame = ROWS\nif time.time():\n same.append(2)"
    ),
    "changed_in_an_unknown_loop": build_module(
        "ROWS", "import os\nROWS = []\nfor name in os.listdir():\n ROWS += [name]"
    ),
    "view_of_a_changed_dict": build_module(
        "KEYS", "import time\nD = {'a': 1}\nKEYS = D.keys()\nif time.time():\n    D['b'] = 2"
    ),
    "early_unknown_return": build_module(
        "rows()", "import time\ndef rows():\n if time.time():\n  return [1]\n return [2]"
    ),
    "mutated_in_the_application": build_module("catalog.GROWN", "from shop import catalog"),
    "filled_by_another_module": build_module("list(catalog.FILLED_ELSEWHERE)", "from shop import catalog"),
    "state_of_an_instance": build_module("catalog.REGISTRY.names", "from shop import catalog"),
    "rebound_global": build_module("[catalog.mode]", "from shop import catalog"),
    "subclasses": build_module("catalog.Base.__subclasses__()", "from shop import catalog"),
    "string_subclass": build_module("[Name('x')]", "class Name(str): pass"),
    "whole_environment": build_module("[dict(os.environ).get('SHOP', 'none')]", "import os"),
    "tests_from_exec": "exec('def test_it(): pass')",
    "tests_from_a_frame": "from helpers import add_tests\nadd_tests('test_it')",
    "unknown_name": "import time\nglobals()[f'test_{int(time.time() > 0)}'] = lambda: None",
    "unknown_branch": "import time\nif time.time():\n    def test_it(): pass",
    "unknown_skip": "import pytest, time\nif time.time():\n pytest.skip(allow_module_level=True)\ndef test_it(): pass",
    "unknown_import": "try:\n import shop.optional\nexcept ImportError:\n def test_it(): pass",
    "unknown_test_case": """
        import types, unittest
        Made = types.new_class("Made", (unittest.TestCase,), exec_body=lambda ns: ns.update(test_it=lambda self: 0))
    """,
    "missing_module": "import no_such_module\ndef test_it(): pass",
    "missing_name": "from shop import renamed\ndef test_it(): pass",
    "missing_name_behind_getattr": "from shop.lazy import renamed\ndef test_it(): pass",
    "missing_dependency_of_the_application": "import shop.optional\ndef test_it(): pass",
    "undefined_name": "@no_such_decorator\ndef test_it(): pass",
    "syntax_error_in_a_body": "def test_it():\n    1 +",
    "yield_in_a_test": "def test_it():\n    yield",
    "row_of_the_wrong_length": "import pytest\n@pytest.mark.parametrize('a,b', [(1,)])\ndef test_it(a, b): pass",
    "parametrized_name_not_in_signature": "import pytest\n@pytest.mark.parametrize('a', [1])\ndef test_it(): pass",
    "misspelled_mark": "import pytest\n@pytest.mark.parameterize('a', [1])\ndef test_it(a): pass",
}

EXACT_OR_UNDECIDED_MODULES = {
    "attribute_from_getattr": build_module("[catalog.Proxy()]", "from shop import catalog"),
    "named_instance": build_module("[Named()]", "class Named:\n def __init__(self):\n  self.__name__ = 'own'"),
    "wrapping_instance": """
        import functools
        class Retry:
            def __init__(self, function):
                functools.update_wrapper(self, function)
            def __call__(self): pass
        @Retry
        def test_it(): pass
    """,
    "mark_on_an_imported_function": "import pytest, shop\ntest_it = pytest.mark.skip(shop.label)",
    "cached_test": "import functools\n@functools.cache\ndef test_it(): pass",
    "exhausted_iterator": """
        import pytest
        ROWS = iter([1, 2])
        @pytest.mark.parametrize("v", ROWS)
        def test_first(v): pass
        @pytest.mark.parametrize("v", ROWS)
        def test_second(v): pass
    """,
    "template_string": build_module("[t'{1}', t'a'.strings[0]]"),
    "lazily_imported_test": "lazy from shop import label as test_label",
    "late_binding": build_module("[f() for f in [lambda: n for n in range(2)]]"),
    "lazy_generator": build_module("ROWS", "n = 1\nROWS = (n for _ in 'ab')\nn = 2"),
    "default_dict": build_module("list(D)", "import collections\nD = collections.defaultdict(list)\nD['a'].append(1)"),
    "partial_method": """
        import functools
        class TestPartial:
            def check(self, n): pass
            test_one = functools.partialmethod(check, 1)
    """,
    "assigned_signature": """
        import inspect, pytest
        @pytest.fixture(params=[1, 2])
        def n(request): pass
        def test_it(**fixtures): pass
        test_it.__signature__ = inspect.signature(lambda n: None)
    """,
    "enum_with_custom_str": build_module(
        "Colour", "import enum\nclass Colour(enum.Enum):\n RED = 1\n def __str__(self): return self.name.lower()"
    ),
    "private_name": build_module("[Box().show()]", "class Box:\n __v = 1\n def show(self): return self._Box__v"),
    "deleted_method": "class TestIt:\n def test_a(self): pass\n def test_b(self): pass\ndel TestIt.test_a",
    "finally_overrides": build_module("[f()]", "def f():\n try:\n  return 1\n finally:\n  return 2"),
    "loop_else": build_module(
        "ROWS", "ROWS = []\nfor n in (1, 2):\n if n == 2: break\n ROWS.append(n)\nelse:\n ROWS = [0]"
    ),
    "handled_by_raises": "import pytest\nwith pytest.raises(KeyError):\n {}['k']\n def test_no(): 0\ndef test_it(): 0",
    "failed_assertion": "import sys\nassert sys.version_info < (3,)\ndef test_it(): pass",
}


@pytest.fixture(scope="module")
def modules_project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("modules") / "project")
    for name, text in SUPPORT_FILES.items():
        project.write_file(name, text)
    for name, text in (DECIDED_MODULES | UNDECIDED_MODULES | EXACT_OR_UNDECIDED_MODULES).items():
        project.write_file(f"test_{name}.py", text)
    project.write_file("pytest.ini", "[pytest]")
    return project


@pytest.fixture(scope="module")
def comparison(modules_project):
    return StaticComparison(modules_project)


@pytest.mark.parametrize("name", DECIDED_MODULES)
def test_static_items_match_pytest(comparison, name):
    comparison.assert_exact(f"test_{name}.py")


@pytest.mark.parametrize("name", UNDECIDED_MODULES)
def test_module_is_reported_as_undecided(comparison, name):
    assert f"test_{name}.py" in comparison.undecided_reasons


@pytest.mark.parametrize("name", EXACT_OR_UNDECIDED_MODULES)
def test_module_matches_pytest_or_is_undecided(comparison, name):
    assert SUITE_PATH not in comparison.undecided_reasons
    if f"test_{name}.py" not in comparison.undecided_reasons:
        comparison.assert_exact(f"test_{name}.py")


def test_undecided_file_still_lists_its_definitions(comparison):
    assert [item[0] for item in comparison.get_static_items("test_unknown_branch.py")] == [
        "test_unknown_branch.py::test_it"
    ]


def test_undecided_reason_names_the_call_and_its_line(modules_project):
    result = modules_project.run_suitelens("collect", "--static", "--output-format=json", "test_shuffled.py")
    (entry,) = result.json["undecided"]
    assert (entry["line"], entry["reason"]) == (4, "the cases of test_it depend on what random.shuffle does")
