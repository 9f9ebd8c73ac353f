"""Code on which a naive prediction is wrong. Each file must be either undecided or equal to pytest's result."""

import shutil
import time

import pytest
from oracle import SUITE_PATH, StaticComparison
from support import Project

TIMESTAMP_MARGIN_SECONDS = 0.05
"""A result is not cached if one of its files is more recent than this."""
PRELUDE = "import contextlib, enum, functools, glob, os, pytest\nCASES = [0]\n"
PARAMETRIZED_TEST = "\n@pytest.mark.parametrize('case', list(CASES))\ndef test_it(case): pass\n"
REGISTER = "def register(case):\n    CASES.append(case)\n    return [case]\n"

SUPPORT_FILES = {
    "pytest.ini": "[pytest]\npythonpath = src",
    "src/shop/__init__.py": "from shop import exports\nimport plugins",
    "src/shop/tables.py": """
        NESTED = {"languages": ["en"]}
        NESTED["languages"].append("de")
        RENAMED = ["csv"]
        ALIASED = ["csv"]
        ROWS = [["a"]]
        EXTENDED_ELSEWHERE = ["csv"]
        CONSTANT = ["csv"]
    """,
    "src/shop/exports.py": """
        from shop import tables
        from shop.tables import RENAMED as known
        known.append("pdf")
        formats = tables.ALIASED
        formats.append("pdf")
        for row in tables.ROWS:
            row.append("b")
    """,
    "src/plugins.py": "from shop.tables import EXTENDED_ELSEWHERE\nEXTENDED_ELSEWHERE.append('pdf')",
    "src/shop/settings.py": """
        import os
        os.environ.setdefault("SHOP_DIRECT", "on")
        def _export():
            os.environ["SHOP_INDIRECT"] = "on"
        def configure():
            _export()
        configure()
        def serve():
            os.environ["SHOP_UNCALLED"] = "on"
    """,
    "src/shop/plotting.py": """
        try:
            import no_such_package
        except ImportError:
            no_such_package = None
        if no_such_package is None:
            raise ModuleNotFoundError("install shop[plot]")
    """,
    "src/shop/guarded.py": "import sys\nif sys.version_info < (3,):\n    raise ImportError",
    "shared_cases.py": "SHARED = [0]\nMAYBE = [0]",
    "lazy_registration.py": "from shared_cases import SHARED\nSHARED.append(1)",
    "registration.py": "from shared_cases import MAYBE\nMAYBE.append(1)",
    "lazy_fixtures.py": "import pytest\n@pytest.fixture(autouse=True, params=[1, 2])\ndef level(): pass",
    "lazy_skip.py": "import pytest\npytest.importorskip('no_such_package')",
    "unused_lazy_import.py": "lazy import no_such_package\nVALUES = [1, 2]",
    "late_reader.py": "import os\nVALUES = [os.environ.get('SHOP_LATE', 'unset')]",
}
DECIDED_MODULES = {
    "private_global": "__cases, _Table__cases = [1], [2]\nclass Table:\n    cases = __cases\nCASES = Table.cases",
    "private_attribute": """
class _Table:
    __size = 2
    def __grow(self, __step=1):
        return self.__size + __step
    def get_size(self):
        return self.__grow()
CASES = [_Table().get_size(), _Table._Table__size, hasattr(_Table, "__size")]""",
    "private_enum_member": "class Kind(enum.Enum):\n    A = 1\n    __hidden = 2\nCASES = Kind",
    "private_fixture": """
class TestPrivate:
    @pytest.fixture(params=[1, 2])
    def __level(self): pass
    def test_level(self, __level): pass""",
    "unpacking_comprehension": f"{REGISTER}_ = [*register(case) for case in (1, 2)]",
    "template_string": f"{REGISTER}_ = t'{{register(1)}}{{0:{{register(2)[0]}}}}'",
    "lazy_fixture": "lazy from lazy_fixtures import level",
    "unused_lazy_import_in_helper": "from unused_lazy_import import VALUES as CASES",
    "lazy_read": "lazy import late_reader\nos.environ['SHOP_LATE'] = 'set'\nCASES = late_reader.VALUES",
    "unmodified_table": "from shop.tables import CONSTANT as CASES",
    "variable_of_uncalled_function": "import shop.settings\nCASES = [os.getenv('SHOP_UNCALLED')]",
    "unreached_guard": "pytest.importorskip('shop.guarded')",
    "attrs_without_init": "import attrs\n@attrs.define(init=False)\nclass TestPlain:\n    def test_it(self): pass",
    "copy": """
import copy
ROWS = {'a': [1]}
copy.deepcopy(ROWS)['a'].append(2)
copy.copy(ROWS)['a'].append(3)
CASES = ROWS['a']""",
    "dataclass_defaults": """
import dataclasses
@dataclasses.dataclass
class Row:
    size: int = dataclasses.field(default=1)
    tags: list = dataclasses.field(default_factory=list)
    def __post_init__(self):
        self.tags.append(self.size)
CASES = [repr(Row())]""",
    "class_predicates": """
import inspect
class A(dict): pass
class B(A): pass
async def run(): pass
CASES = [issubclass(B, A), issubclass(A, B), isinstance(B(), dict), inspect.isclass(A), inspect.isfunction(run)]
CASES.append(inspect.iscoroutinefunction(run))""",
    "descriptors": """
class Box:
    @property
    def size(self): return 1
    @size.setter
    def size(self, _): pass
    @classmethod
    def get_name(cls): return cls.__name__
    @staticmethod
    def get_two(): return 2
CASES = [Box().size, Box.get_name(), Box().get_two(), Box.get_name.__name__, Box.size.fget.__name__]""",
    "partial_attributes": "power = functools.partial(pow, 2)\npower.label = 'x'\nCASES = [power.label, *power.args]",
    "attrgetter": "import operator\nCASES = operator.attrgetter('real', 'imag.real')(3)",
    "walrus_in_comprehension": "_ = [last := n for n in range(3)]\nCASES = [last]",
    "environ_methods": """
os.environ.update(SHOP_A="1", SHOP_B="2")
CASES = [os.environ.setdefault("SHOP_A", "3"), os.environ.pop("SHOP_B"), os.getenv("SHOP_B")]""",
    "find_spec": """
from importlib.util import find_spec
CASES = [bool(find_spec(name)) for name in ('json.tool', 'no_such')]""",
    "builtin_import": "CASES = [__import__('os.path').__name__, __import__('json.tool', fromlist=['x']).__name__]",
    "stdlib_star_import": "from string import *\nCASES = list(octdigits)",
    "importorskip_version": "pytest.importorskip('json', minversion='1.0')",
    "mark_with_args": """
mark = pytest.mark.skipif.with_args(False, reason='')
CASES = [pytest.param(mark.name, marks=mark)]""",
    "cached_function": """
@functools.cache
def load():
    return [1]
load().append(2)
CASES = load()""",
    "lru_cached_function": """
@functools.lru_cache(maxsize=2)
def load():
    CASES.append(1)
load()
load()""",
    "cached_property": """
class A:
    @functools.cached_property
    def rows(self):
        return [1]
a = A()
a.rows.append(2)
CASES = a.rows""",
    "unconsumed_generator": "def fill():\n    CASES.append(1)\n    yield\n_ = fill()",
    "generator_reads_later_state": """
ROWS = [1]
def read():
    yield from ROWS
rows = read()
ROWS.append(2)
CASES = list(rows)""",
    "set_name": """
class Field:
    def __set_name__(self, owner, name):
        CASES.append(name)
class Row:
    size = Field()""",
    "dataclass_post_init": """
import dataclasses
@dataclasses.dataclass
class A:
    size: int
    def __post_init__(self):
        CASES.append(self.size)
A(2)""",
    "augmented_target": """
def get_key():
    CASES.append(1)
    return 'a'
counts = {'a': 0}
counts[get_key()] += 1""",
    "bound_append": "add = CASES.append\n_ = add(1)",
    "mutation_after_parametrize": """
@pytest.mark.parametrize('case', CASES)
def test_early(case): pass
CASES.append(1)""",
    "bare_raise": """
try:
    try:
        raise KeyError
    except KeyError as error:
        raise
except LookupError:
    CASES.append(1)""",
    "class_scope": """
size = 1
class A:
    size = 2
    rows = [size for _ in range(1)]
CASES = A.rows""",
    "late_binding": "CASES = [read() for read in [lambda: n for n in range(2)]]",
    "dict_union_in_place": "ROWS = alias = {'a': 1}\nROWS |= {'b': 2}\nCASES = list(alias)",
    "delete_nested": "a = b = 1\ndel (a, [b])\nCASES = ['a' in globals(), 'b' in dir()]",
    "match_singleton": """
match None:
    case [_]:
        pass
    case None:
        CASES.append(1)""",
    "class_generate_tests": """
class TestA:
    def pytest_generate_tests(self, metafunc):
        metafunc.parametrize('n', [1, 2])
    def test_a(self, n): pass""",
    "flag_id": "class P(enum.IntFlag):\n    R = 1\n    W = 2\nCASES = [P.R | P.W, P(0)]",
    "enum_str": """
class K(enum.Enum):
    A = 1
    def __str__(self):
        return self.name.lower()
CASES = list(K)""",
    "pytester_plugin": "pytest_plugins = 'pytester'\ndef test_a(pytester): pass",
    "class_fixture_over_classmethod": """
class TestA:
    @pytest.fixture(scope='class', params=[1, 2])
    @classmethod
    def level(cls): pass
    def test_a(self, level): pass""",
    "static_fixture": """
class TestA:
    @staticmethod
    @pytest.fixture(params=[1, 2])
    def level(): pass
    def test_a(self, level): pass""",
    "async_generator_test": "async def test_a():\n    yield",
    "chained_known": "CASES = [1 < 2 < 3, 1 < 3 < 2, 2 < 1 < undefined]",
}
UNDECIDED_MODULES = {
    "nested_table": "from shop.tables import NESTED\nCASES = NESTED['languages']",
    "renamed_table": "from shop.tables import RENAMED as CASES",
    "aliased_table": "from shop.tables import ALIASED as CASES",
    "table_row": "from shop.tables import ROWS\nCASES = ROWS[0]",
    "table_extended_by_another_package": "from shop.tables import EXTENDED_ELSEWHERE as CASES",
    "variable_set_on_import": "import shop.settings\nCASES = [os.getenv('SHOP_DIRECT')]",
    "variable_set_by_call_chain": "import shop.settings\nCASES = ['SHOP_INDIRECT' in os.environ]",
    "variable_set_for_earlier_file": "CASES = [os.environ['SHOP_DIRECT']]",
    "optional_extra": "pytest.importorskip('shop.plotting')",
    "lazy_side_effect": "from shared_cases import SHARED as CASES\nlazy import lazy_registration",
    "lazy_skip_in_helper": "lazy import lazy_skip",
    "conditional_import": "from shared_cases import MAYBE as CASES\nif glob.glob('x'):\n    import registration",
    "comprehension_filter": f"{REGISTER}_ = [name for name in glob.glob('*.ini') if register(1)]",
    "match_guard": f"{REGISTER}match glob.glob('x'):\n    case [] if register(1):\n        pass",
    "generator_context_manager": """
@contextlib.contextmanager
def group():
    CASES.append(1)
    yield
with group():
    pass""",
    "class_context_manager": """
class Group:
    def __enter__(self): pass
    def __exit__(self, *_):
        CASES.append(1)
with Group():
    pass""",
    "unknown_fixture_options": "define = pytest.fixture(**frozendict(autouse=True))\n@define\ndef level(): pass",
    "invalid_fixture_scope": "@pytest.fixture(scope='modul')\ndef level(): pass",
    "marked_fixture": "@pytest.mark.skip\n@pytest.fixture\ndef level(): pass",
    "inherited_tests_under_freezegun": """
import freezegun
class Base:
    def test_first(self): pass
@freezegun.freeze_time("2020-01-01")
class TestFrozen(Base):
    def test_second(self): pass""",
    "generator_reuses_list": """
def grow():
    row = []
    for n in (1, 2):
        row.append(n)
        yield row
CASES = [len(row) for row in grow()]""",
    "callback_of_library": """
import concurrent.futures
concurrent.futures.ThreadPoolExecutor().submit(CASES.append, 1).result()""",
    "function_callback_of_library": "import timeit\ndef add():\n    CASES.append(1)\ntimeit.timeit(add, number=1)",
    "asyncio_run": "import asyncio\nasync def add():\n    CASES.append(1)\nasyncio.run(add())",
    "property_setter": """
class A:
    @property
    def x(self): return 1
    @x.setter
    def x(self, value):
        CASES.append(value)
A().x = 2""",
    "setitem": "class A:\n    def __setitem__(self, key, value):\n        CASES.append(value)\nA()['a'] = 2",
    "operator_overload": "class A:\n    def __lshift__(self, value):\n        CASES.append(value)\nA() << 2",
    "chained_comparison": "def add():\n    CASES.append(1)\n    return 9\n_ = -1 < len(glob.glob('x')) < add()",
    "heap_push": "import heapq\nheapq.heappush(CASES, -1)",
    "unbound_append": "list.append(CASES, 1)",
    "dunder_mutation": "CASES.__iadd__([1])",
    "unknown_alias": "rows = CASES if glob.glob('*.ini') else []\nrows.append(1)",
    "unknown_key": "TABLE = {1: CASES}\nTABLE[len(glob.glob('*.ini'))].append(1)",
    "conditional_alias": "rows = []\nif glob.glob('*.ini'):\n    rows = CASES\nrows.append(1)",
    "except_star_group": "try:\n    raise ExceptionGroup('', [KeyError()])\nexcept* KeyError:\n    CASES.append(1)",
    "type_error_handled": "try:\n    int(None)\nexcept TypeError:\n    CASES.append(1)",
    "missing_file_handled": "try:\n    open('missing')\nexcept OSError:\n    CASES.append(1)",
    "list_repeat_in_place": "alias = CASES\nalias *= 2",
    "module_getattr": "def __getattr__(name):\n    raise AttributeError(name)",
    "str_subclass_id": "class Name(str): pass\nCASES = [Name('a')]",
    "wrong_row_length": "@pytest.mark.parametrize('a, b', [(1,)])\ndef test_a(a, b): pass",
    "wrong_id_count": "@pytest.mark.parametrize('a', [1], ids=['x', 'y'])\ndef test_a(a): pass",
    "parametrized_twice": """
@pytest.mark.parametrize('a', [1])
@pytest.mark.parametrize('a', [1])
def test_a(a): pass""",
    "parametrized_default": "@pytest.mark.parametrize('a', [1])\ndef test_a(a=1): pass",
    "unknown_indirect": "@pytest.mark.parametrize('a', [1], indirect=['b'])\ndef test_a(a): pass",
    "hash_order": "CASES = list({1, 8, 16})",
    "dict_keys_difference": "CASES = list({'a': 1, 'b': 2, 'c': 3}.keys() - {'a'})",
    "unknown_arguments": "def add(*rows):\n    CASES.extend(rows)\nadd(*glob.glob('*.ini'))",
    "unknown_yield": "def read():\n    if glob.glob('*.ini'):\n        yield 1\nCASES = list(read())",
}
COMPILER_ERRORS = {
    "top_level_async_for": "async for _ in (): pass",
    "await_outside_async": "def test_a():\n    await test_a()",
    "duplicate_parameter": "def test_a(tmp_path, tmp_path): pass",
    "repeated_keyword": "def test_a():\n    assert dict(a=1, a=2)",
    "break_outside_loop": "def test_a():\n    break",
    "lazy_import_in_function": "def test_a():\n    lazy import json",
    "lazy_import_in_try": "try:\n    lazy import json\nexcept ImportError:\n    pass",
    "lazy_star_import": "lazy from json import *",
}


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("soundness"))
    for name, text in SUPPORT_FILES.items():
        project.write_file(name, text)
    for name, text in (DECIDED_MODULES | UNDECIDED_MODULES | COMPILER_ERRORS).items():
        project.write_file(f"test_{name}.py", PRELUDE + text + PARAMETRIZED_TEST)
    return StaticComparison(project)


@pytest.mark.parametrize("name", DECIDED_MODULES)
def test_static_items_match_pytest(comparison, name):
    if name.startswith("attrs"):
        pytest.importorskip("attrs")
    comparison.assert_exact(f"test_{name}.py")


@pytest.mark.parametrize("name", UNDECIDED_MODULES)
def test_module_is_undecided(comparison, name):
    assert f"test_{name}.py" in comparison.undecided_reasons


@pytest.mark.parametrize("name", COMPILER_ERRORS)
def test_compiler_error_is_reported(comparison, name):
    assert f"test_{name}.py" in comparison.expected.failed_paths
    assert comparison.undecided_reasons[f"test_{name}.py"].startswith("syntax error: ")


def collect_undecided_paths(project, *arguments):
    report = project.run_suitelens("collect", "--static", "--output-format=json", *arguments).json
    return [entry["path"] for entry in report["undecided"]]


@pytest.mark.parametrize(
    ("setup", "expression"),
    [
        ("os.chdir('data')", "os.path.exists('rows.csv')"),
        ("from unittest import mock\nmock.patch.dict(os.environ, SHOP_MODE='on').start()", "os.getenv('SHOP_MODE')"),
    ],
    ids=["chdir", "patch_dict"],
)
def test_process_state_changed_by_earlier_file_is_unknown(project, setup, expression):
    project.write_file("data/rows.csv")
    project.write_file("test_a.py", PRELUDE + setup + PARAMETRIZED_TEST)
    project.write_file("test_b.py", f"{PRELUDE}CASES = [{expression}]{PARAMETRIZED_TEST}")
    assert collect_undecided_paths(project) == ["test_b.py"]


@pytest.mark.parametrize(("statement", "expected"), [("names.append('check')", [SUITE_PATH]), ("[*names].pop()", [])])
def test_hook_that_mutates_a_setting_makes_suite_undecided(project, statement, expected):
    hook = f"def pytest_configure(config):\n    names = config.getini('python_functions')\n    {statement}"
    project.write_file("conftest.py", hook)
    project.write_file("test_a.py", "def check_a(): pass\ndef test_a(): pass")
    assert collect_undecided_paths(project) == expected


def test_dotenv_in_application_makes_variables_unknown(project):
    project.write_file("shop/__init__.py", "import dotenv\ndotenv.load_dotenv()")
    project.write_file("test_a.py", PRELUDE + PARAMETRIZED_TEST)
    project.write_file("test_b.py", f"{PRELUDE}CASES = [os.getenv('SHOP_KEY')]{PARAMETRIZED_TEST}")
    assert collect_undecided_paths(project) == ["test_b.py"]


@pytest.mark.parametrize(
    "setting", ["empty_parameter_set_mark =", "junit_family = xunit3", "max_warnings = 0", "filterwarnings = eror"]
)
def test_setting_that_may_fail_the_run_makes_suite_undecided(project, setting):
    project.write_file("pytest.ini", f"[pytest]\n{setting}")
    project.write_file("test_a.py", "def test_a(): pass")
    assert collect_undecided_paths(project) == [SUITE_PATH]


def test_compiler_warning_is_undecided_only_if_warnings_are_errors(project):
    project.write_file("test_a.py", "def test_a():\n    assert '\\d'")
    assert collect_undecided_paths(project) == []
    assert collect_undecided_paths(project, "-Werror") == ["test_a.py"]


def test_anyio_does_not_parametrize_static_method(project):
    pytest.importorskip("anyio")
    source = "import pytest\n@pytest.mark.anyio\nclass TestA:\n    @staticmethod\n    async def test_a(): pass"
    project.write_file("test_a.py", source)
    StaticComparison(project, "-p", "anyio").assert_decided_files_match()


def test_argument_file_that_includes_itself_is_a_usage_error(project):
    project.write_file("arguments.txt", "@arguments.txt")
    result = project.run_suitelens("collect", "--static", "@arguments.txt")
    assert result.exit_code == pytest.ExitCode.USAGE_ERROR
    assert "@arguments.txt: an argument file includes itself" in result.stderr


def test_cache_grows_linearly_with_the_number_of_directories(project):
    def measure_cache(directory_count):
        for index in range(directory_count):
            project.write_file(f"area{index}/test_{index}.py", "def test_a(): pass")
        shutil.rmtree(project.root / ".suitelens_cache", ignore_errors=True)
        time.sleep(TIMESTAMP_MARGIN_SECONDS)
        assert len(project.run_suitelens("collect", "--static").stdout_lines) == directory_count
        return sum(path.stat().st_size for path in (project.root / ".suitelens_cache").rglob("*"))

    sizes = [measure_cache(directory_count) for directory_count in (1, 51, 101)]
    assert 0 < sizes[2] - sizes[1] < 1.2 * (sizes[1] - sizes[0])


def test_cached_result_follows_new_modules_links_and_argument_files(project):
    def collect_node_ids():
        time.sleep(TIMESTAMP_MARGIN_SECONDS)
        return project.run_suitelens("collect", "--static", "@arguments.txt").stdout_lines

    source = """
        import os, pytest
        try:
            from local_cases import CASE
        except ImportError:
            CASE = "default"
        @pytest.mark.parametrize("case", [CASE, os.path.basename(os.path.realpath("current"))])
        def test_a(case): pass
    """
    project.write_file("pytest.ini", "[pytest]")
    project.write_file("tests/test_a.py", source)
    project.write_file("tests/test_b.py", "def test_b(): pass")
    project.write_file("arguments.txt", "tests/test_a.py")
    (project.root / "current").symlink_to("first")
    assert project.run_suitelens("collect", "--static", "tests/test_a.py").exit_code == 0
    assert collect_node_ids() == ["tests/test_a.py::test_a[default]", "tests/test_a.py::test_a[first]"]
    project.write_file("tests/local_cases.py", "CASE = 'local'")
    assert collect_node_ids() == ["tests/test_a.py::test_a[local]", "tests/test_a.py::test_a[first]"]
    (project.root / "current").unlink()
    (project.root / "current").symlink_to("second")
    assert collect_node_ids() == ["tests/test_a.py::test_a[local]", "tests/test_a.py::test_a[second]"]
    project.write_file("arguments.txt", "tests/test_b.py")
    assert collect_node_ids() == ["tests/test_b.py::test_b"]
