"""Expensive modules become undecided within CPU and memory limits, and no project code is executed."""

import pytest
from support import Project

RESOURCE_LIMITED_MAIN = """
import sys
if sys.platform == "linux":
    import resource
    resource.setrlimit(resource.RLIMIT_AS, (2 * 1024**3,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
from suitelens.cli import main
sys.exit(main(sys.argv[1:]))
"""

EXPENSIVE_MODULES = {
    "long_range": "ROWS = range(10**12)",
    "list_of_a_long_range": "ROWS = list(range(10**12))",
    "sum_of_a_long_range": "ROWS = [sum(range(10**12))]",
    "long_string": "ROWS = ['a' * 10**11]",
    "long_list": "ROWS = [0] * 10**11",
    "nested_power": "ROWS = [9**9**9]",
    "shift": "ROWS = [1 << 10**11]",
    "squaring": "n = 9\nfor _ in range(99):\n    n *= n\nROWS = [n]",
    "doubling": "text = 'a'\nfor _ in range(99):\n    text += text\nROWS = [text]",
    "doubling_a_list": "ROWS = [1]\nfor _ in range(99):\n    ROWS += ROWS",
    "many_large_strings": "ROWS = [str(n) * 10**6 for n in range(10**5)]",
    "shared_nesting": "x = []\nfor _ in range(99):\n    x = [x, x]\nROWS = [repr(x)]",
    "infinite_loop": "ROWS = []\nwhile True:\n    pass",
    "infinite_recursion": "def rows():\n    return rows()\nROWS = rows()",
    "branching_recursion": "def f(n):\n    return n and f(n - 1) + f(n - 1)\nROWS = [f(35)]",
    "infinite_iterator": "import itertools\nROWS = itertools.count()",
    "infinite_filter": "import itertools\nROWS = [next(filter(None, itertools.repeat(0)))]",
    "huge_product": "import itertools\nROWS = list(itertools.product(range(99), repeat=9))",
    "huge_repeat": "import itertools\nROWS = itertools.product('ab', repeat=10**10)",
    "padding": "ROWS = ['a'.ljust(10**11), f'{1:99999999999}', '%99999999999d' % 1, bytes(10**11)]",
    "factorial": "import math\nROWS = [math.factorial(10**8)]",
    "decimal_power": "import decimal\nROWS = [int(decimal.Decimal('1e999999999'))]",
    "fraction_power": "import fractions\nROWS = [str(fractions.Fraction('1e999999999'))]",
    "backtracking": "import re\nROWS = [bool(re.match('(a+)+$', 'a' * 99 + '!'))]",
    "long_expression": "ROWS = [" + " + ".join(["unknown()"] * 20_000) + "]",
    "deep_nesting": "ROWS = " + "[" * 5_000 + "]" * 5_000,
    "import_cycle": "from cycle_a import ROWS",
    "many_cases": "ROWS = range(2000)\npytestmark = pytest.mark.parametrize('m', ROWS)",
}

SIDE_EFFECT_STATEMENTS = {
    "plain_call": "open('ran', 'w').close()",
    "through_map": "list(map(os.mkdir, ['ran']))",
    "as_a_sort_key": "sorted(['ran'], key=os.mkdir)",
    "as_a_factory": "collections.defaultdict(functools.partial(os.mkdir, 'ran'))[0]",
    "through_reduce": "functools.reduce(os.mkdir, ['ran', 0o700])",
    "as_a_json_hook": "json.loads('1', parse_int=lambda text: os.mkdir('ran'))",
    "through_an_operator": "operator.methodcaller('mkdir')(pathlib.Path('ran')); operator.call(os.mkdir, 'ran')",
    "as_a_method": "pathlib.Path('ran').mkdir(); pathlib.Path.touch(pathlib.Path('ran'))",
    "through_a_class": "type(pathlib.Path())('ran').touch(); ().__class__.__base__.__subclasses__()",
    "through_globals": "json.loads.__globals__['__builtins__']['open']('ran', 'w')",
    "through_eval": 'eval(\'open("ran", "w")\'); exec(\'open("ran", "w")\')',
    "through_an_import": "importlib.import_module('side_effect'); __import__('side_effect'); import side_effect",
    "through_a_codec": "'a'.encode('side_effect')",
    "in_an_enumeration": "class E(enum.Enum):\n    A = 'ran'\n    _missing_ = os.mkdir\nE('ran')",
    "in_a_type": 'typing.get_type_hints(typing.List[\'open("ran", "w")\'])',
    "in_a_pickle": "pickle.loads(b\"cos\\nmkdir\\n(S'ran'\\ntR.\")",
    "in_a_named_tuple": "collections.namedtuple('T', ['a=open(\"ran\",\"w\")'])",
}
STDLIB_IMPORTS = "import collections, enum, functools, importlib, json, operator, os, pathlib, pickle, typing"
TEST_SOURCE = "@pytest.mark.parametrize('n', ROWS)\ndef test_it(n, m=None): pass"


@pytest.mark.parametrize("name", EXPENSIVE_MODULES)
def test_module_that_exceeds_a_limit_is_undecided(project, name):
    project.write_file("cycle_a.py", "from cycle_b import ROWS")
    project.write_file("cycle_b.py", "from cycle_a import ROWS")
    project.write_file(
        "test_heavy.py", f"import pytest\n{EXPENSIVE_MODULES[name]}\n{TEST_SOURCE.replace('m=None', 'm')}"
    )
    project.write_file("test_light.py", "def test_it(): pass")
    result = project.run_python(
        "-P", "-c", RESOURCE_LIMITED_MAIN, "collect", "--static", "--no-cache", "--output-format=json"
    )
    assert "Traceback" not in result.stderr
    assert [entry["path"] for entry in result.json["undecided"]] == ["test_heavy.py"]
    assert "test_light.py::test_it" in [item["nodeid"] for item in result.json["items"]]


@pytest.fixture(scope="module")
def side_effect_project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("side_effect_project"))
    project.write_file("side_effect.py", "open('ran', 'w').close()")
    project.write_file("conftest.py", "import side_effect")
    for stdlib_name in ("decimal", "hashlib", "doctest", "unittest", "argparse"):
        project.write_file(f"{stdlib_name}.py", "open('ran', 'w').close()")
    for name, code in SIDE_EFFECT_STATEMENTS.items():
        siblings = "".join(f"def test_{n}():\n    assert {n} == {n}\n" for n in range(3))
        project.write_file(
            f"test_{name}.py",
            f"import pytest, decimal\n{STDLIB_IMPORTS}\nROWS = [1]\n{code}\n{TEST_SOURCE}\n{siblings}",
        )
    return project


@pytest.mark.parametrize("command", ["collect --static", "check", "audit --static", "parametrize"])
def test_static_command_does_not_execute_project_code(side_effect_project, command):
    result = side_effect_project.run_python("-m", "suitelens", *command.split())
    assert result.exit_code in (0, 1) and "Traceback" not in result.stderr
    assert "test_plain_call" in result.stdout + result.stderr or command.startswith("audit")
    assert not (side_effect_project.root / "ran").exists()


def test_long_compilable_sum_is_evaluated(project):
    project.write_file("test_sum.py", f"import pytest\nROWS = [{' + '.join(['1'] * 900)}]\n{TEST_SOURCE}")
    assert project.run_suitelens("collect", "--static").stdout_lines == ["test_sum.py::test_it[900]"]
