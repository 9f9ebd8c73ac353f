"""Which modules a pruned run imports because of what they do, and what it replays of the others."""

import re

import pytest
from support import Project

APPLICATION = """
    import decimal, functools, itertools, logging, os
    NAMES, TABLE, BUFFER, COUNTER, LEVEL = [], {"nested": []}, bytearray(2), itertools.count(), 0
    CONTEXT = decimal.Context()

    class Point:
        instances = []
        def __init__(self, x): self.x = x
        def remember(self): self.instances.append(self)

    class Base: pass

    def double(value): return [value, value]
    def register(function): NAMES.append(function); return function
    def raise_level():
        global LEVEL
        LEVEL += 1
    def append_default(values=[]): values.append(1)
    def append_to(module): module.TABLE["nested"].append(1)
    def configure_logging(): logging.getLogger("app").setLevel(10)
    def create_counter():
        count = 0
        def increment():
            nonlocal count
            count += 1
        return increment
    increment = create_counter()

    @functools.singledispatch
    def render(value): pass
"""
CONFTEST = """
    SEEN = []
    def pytest_generate_tests(metafunc, calls=[]):
        if "counted" in metafunc.fixturenames:
            calls.append(1)
        if "recorded" in metafunc.fixturenames:
            SEEN.append(metafunc.function)
            metafunc.parametrize("recorded", [len(SEEN)])
        if "plain" in metafunc.fixturenames:
            metafunc.parametrize("plain", [metafunc.config.getoption("importmode")])
"""
PURE_SOURCES = (
    "CASES = [app.double(n) for n in range(3)]\nCASES[0].append(1)\nCASES[1] = app.Point(1)\nCASES[1].x = 2",
    "@pytest.fixture(scope='module')\ndef point(): app.raise_level()",
    "@pytest.mark.parametrize('n', [pytest.param(1, marks=pytest.mark.skip)], ids=lambda n: n)\ndef test_n(n): pass",
    "import dataclasses, enum, typing\n@dataclasses.dataclass\nclass Row:\n    x: int\nROW = Row(1)\n"
    "class Colour(enum.Enum):\n    RED = 1\nclass Pair(typing.NamedTuple):\n    x: int",
    "import unittest\nfrom unittest import mock\nclass TestCase(unittest.TestCase):\n"
    "    @unittest.skipIf(os.environ.get('CI'), '')\n    @mock.patch('app.double')\n    def test_it(self, _): pass",
    "import pathlib, re, json\nTEXT = re.sub('a', 'b', pathlib.Path(__file__).read_text())\njson.loads('1')",
    "import logging\nLOGGER = logging.getLogger(__name__)",
    "csv = pytest.importorskip('csv')",
    "try:\n    import missing\nexcept ImportError:\n    missing = None",
    "def test_generated(plain): pass",
)
IMPURE_SOURCES = (
    "app.NAMES.append(1)",
    "from app import NAMES as known\nknown += [1]",
    "from app import *\nTABLE['nested'].append(1)",
    "app.NEW = 1",
    "getattr(app, 'names'.upper()).append(1)",
    "__import__('app').NAMES.append(1)",
    "sys.modules['app'].NAMES.append(1)",
    "@app.register\ndef handler(): pass",
    "app.raise_level()",
    "app.append_default()",
    "app.append_to(app)",
    "app.increment()",
    "app.Point(1).remember()",
    "app.Point.x = 0",
    "app.double.name = 'twice'",
    "app.BUFFER[0] += 1",
    "app.CONTEXT.prec = 5",
    "next(app.COUNTER)",
    "app.render.register(int, print)",
    "app.configure_logging()",
    "class Plugin(app.Base): pass",
    "import collections.abc\ncollections.abc.Sequence.register(app.Base)",
    "os.environ['KEY'] = '1'",
    "os.environ.setdefault('OTHER_KEY', '1')",
    "os.chdir('.')",
    "list(map(sys.setrecursionlimit, [2000]))",
    "sys.path.append('nowhere')",
    "import warnings\nwarnings.simplefilter('ignore', BytesWarning)",
    "import random\nrandom.seed(1)",
    "import pathlib\npathlib.Path('../written').write_text('')",
    "from unittest import mock\nmock.patch('app.LEVEL', 5).start()",
    "import contextlib\nfrom unittest import mock\nSTACK = contextlib.ExitStack()\n"
    "STACK.enter_context(mock.patch('string.digits', '0123456789'))",
    "setattr(app.CONTEXT, 'prec', 6)",
    "pytest_plugins = []",
    "def test_generated(counted): pass",
    "pytest.skip('unsupported', allow_module_level=True)",
    "def test_generated(recorded): pass",
    "@pytest.mark.parametrize('n', [1], ids=lambda n: app.raise_level())\ndef test_n(n): pass",
)
SOURCES = (*PURE_SOURCES, *IMPURE_SOURCES)


@pytest.fixture(scope="module")
def imported_sources(tmp_path_factory):
    """The sources that a pruned run imports, from a suite that has a module for each."""
    project = Project(tmp_path_factory.mktemp("effects") / "project")
    project.write_file("pytest.ini", "[pytest]\n")
    project.write_file("app.py", APPLICATION)
    project.write_file("conftest.py", CONFTEST)
    for index, source in enumerate(SOURCES):
        project.write_file(f"test_{index}.py", f"import app, os, pytest, sys\n{source}\n")
    project.run_pytest("--suitelens-prune", "-k", "nothing")
    output = project.run_pytest("--suitelens-prune", "-v", "-k", "nothing").stdout
    assert re.search(r"suitelens: \d+ modules pruned", output), output
    return {SOURCES[int(index)]: reason for index, reason in re.findall(r"test_(\d+).py is imported: (.*)", output)}


@pytest.mark.parametrize("source", PURE_SOURCES)
def test_module_without_side_effects_is_skipped(imported_sources, source):
    assert imported_sources.get(source) is None


@pytest.mark.parametrize("source", IMPURE_SOURCES)
def test_module_with_side_effect_is_imported(imported_sources, source):
    assert source in imported_sources


@pytest.mark.parametrize("import_mode", ["prepend", "append"])
def test_imports_of_skipped_modules_are_replayed_in_order(suite, import_mode):
    suite.write_file("pytest.ini", "[pytest]\npythonpath = .\nfilterwarnings = error\n")
    suite.write_file("log.py", "NAMES = []\n")
    logged_paths = "a/package/__init__", "a/first", "a/second", "unresolved", "resolved", "optional", "broken"
    for path in logged_paths:
        suite.write_file(f"{path}.py", "import log\nlog.NAMES.append(__name__)\nprint('importing')\n")
    suite.write_file("optional.py", suite.read_file("optional.py") + "import warnings\nwarnings.warn('old')\n")
    suite.write_file("broken.py", suite.read_file("broken.py") + "raise ImportError\n")
    suite.write_file("a/package/test_a.py", "import second, first\ndef test_a(): pass\n")
    suite.write_file(
        "b/test_b.py",
        """
        import pytest
        lazy import resolved
        optional = pytest.importorskip("optional")
        try:
            import broken
        except ImportError:
            NAME = resolved.__name__
        def test_b():
            import unresolved
        """,
    )
    suite.write_file(
        "c/test_c.py",
        "import log\ndef test_selected(): assert log.NAMES == EXPECTED\n"
        "EXPECTED = ['package', 'second', 'first', 'optional', 'broken', 'resolved']\n",
    )
    runs = suite.run_twice("--suitelens-prune", f"--import-mode={import_mode}", "-k", "selected")
    assert [run.exit_code for run in runs] == [0, 0], runs[1].output
    assert runs[1].imported_modules == {"test_c"}
    assert "importing" not in runs[1].output
