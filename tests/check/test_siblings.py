import json
import textwrap

import pytest
from support import CASES

from suitelens.check.module import CheckedModule
from suitelens.check.rules.duplicate_test import find_duplicate_tests
from suitelens.nodeids import get_local_id
from suitelens.project.project import Project

EXPECTED = json.loads((CASES / "groups" / "expected.json").read_text(encoding="utf-8"))
IMPORTS = """\
import contextlib, os, shutil, tempfile, types, pathlib, gzip
import pytest as pt
from contextlib import suppress as quietly
from os import remove
from pytest import raises
from unittest import mock
from unittest.mock import patch
"""


@pytest.fixture(autouse=True)
def disable_plugin_autoload(monkeypatch):
    """Each `Project` would otherwise evaluate every installed plugin."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


@pytest.fixture
def load_module(project, monkeypatch):
    """A function that writes a test module and loads it."""
    monkeypatch.chdir(project.root)

    def write_and_load(text):
        path = str(project.write_file("test_it.py", text))
        return CheckedModule(Project.from_paths([path]), path)

    return write_and_load


def describe_groups(module):
    return [
        {"tests": [get_local_id(nodeid) for nodeid in group.nodeids], "varying": len(group.varying_indexes)}
        for group in module.sibling_groups
    ]


def build_siblings(*bodies, signature=""):
    tests = (f"def test_{index}({signature}):\n{textwrap.indent(body, '    ')}\n" for index, body in enumerate(bodies))
    return IMPORTS + "\n".join(tests)


def build_three_siblings(body):
    return build_siblings(
        *(f"{body}\nassert f({index})" for index in range(3)), signature="client, tmp_path, tmpdir, mocker"
    )


@pytest.mark.parametrize("name", EXPECTED)
def test_groups_match_labelled_cases(name):
    path = str(CASES / "groups" / name)
    groups = describe_groups(CheckedModule(Project.from_paths([path]), path))
    assert groups == EXPECTED[name]["PY-TEST0003"] + EXPECTED[name]["PY-TEST0017"]


@pytest.mark.parametrize(
    ("literals", "varying"),
    [
        (["-1", "1", "+2"], 1),
        (["0.0", "-0.0", "1.0"], 1),
        (["1j", "2j", "-3j"], 1),
        (["(..., 1)", "(..., 2)", "(..., 3)"], 1),
        (["u'a'", "'b'", "'c' 'd'"], 1),
        (["f'{x[1]}a'", "f'{x[2]}a'", "f'{x[3]}a'"], 1),
        (["t'{x[1]}a'", "t'{ x[2] }a'", "t'{x[3]}a'"], 1),
        (["{**r for r in g(1)}", "{**r for r in g(2)}", "{**r for r in g(3)}"], 1),
        (["[*r for r in g(1)]", "[*r for r in g(2)]", "[*r for r in g(3)]"], 1),
        (["[*r for r in g(1)]", "[r for r in g(2)]", "[*r for r in g(3)]"], None),
        (["{**r for r in g(1)}", "{r: r for r in g(2)}", "{**r for r in g(3)}"], None),
        (["t'a{x}'", "t'b{x}'", "t'c{x}'"], None),
        (["t'{x[1]}'", "f'{x[2]}'", "t'{x[3]}'"], None),
        (["0", "-0", "1"], None),
        (["1", "True", "2"], None),
        (["1", "2", "3j"], None),
        (["-2 ** 2", "3 ** 2", "4 ** 2"], None),
        (["-True", "False", "True"], None),
        (["f'a{x}'", "f'b{x}'", "f'c{x}'"], None),
        (["f'{x:1}'", "f'{x:2}'", "f'{x:3}'"], None),
        (["{**a, 1: b}", "{2: a, **b}", "{**a, 3: b}"], None),
    ],
)
def test_only_literals_of_same_type_may_vary(load_module, literals, varying):
    groups = describe_groups(load_module(build_siblings(*(f"assert f({literal})" for literal in literals))))
    assert [group["varying"] for group in groups] == ([varying] if varying else [])


@pytest.mark.parametrize(
    "body",
    [
        "'The same docstring.'",
        "with raises(KeyError): f()",
        "pt.raises(KeyError, f)",
        "with pt.deprecated_call(): f()",
        "with quietly(KeyError): f()",
        "client.assertRaisesRegex(KeyError, 'a', f)",
        "def inner():\n    raise KeyError",
        "try:\n    f()\nexcept* KeyError:\n    pass",
        "client.retries = 1",
        "client.headers['a'] += 1",
        "del REGISTRY['a']",
        "os.environ['A'] = 'a'",
        "os.environ.update(A='a')",
        "config = client.config\nconfig.debug = True",
        "for entry in REGISTRY.values():\n    entry.used = True",
        "first, REGISTRY.last = f()",
        "settings().debug = True",
        "setattr(os, 'sep', '/')",
        "import sys\nsys.argv = []",
        "def inner():\n    global COUNT\n    COUNT += 1",
        "with mock.patch('os.sep'): f()",
        "with patch.object(os, 'sep'): f()",
        "mocker.patch.object(os, 'sep')",
        "with pt.MonkeyPatch.context(): f()",
        "open('a', 'w')",
        "os.open('a', os.O_CREAT)",
        "monkeypatch.delenv",
        "first, second = {}, client\nsecond.size = 1",
        "gzip.open('a', mode='ab')",
        "(tmp_path / 'a').open('w')",
        "(tmp_path / 'a').touch()",
        "target = tmp_path / 'a'\ntarget.rename('b')",
        "tmpdir.join('a').write('b')",
        "pathlib.Path('a').replace('b')",
        "write_file(tmp_path / 'a')",
        "remove('a')",
        "{**remove(name) for name in NAMES}",
        "os.chdir('a')",
        "shutil.rmtree('a')",
        "with tempfile.TemporaryDirectory(): f()",
    ],
)
def test_exception_handling_or_side_effect_excludes_test(load_module, body):
    assert describe_groups(load_module(build_three_siblings(body))) == []


@pytest.mark.parametrize(
    "body",
    [
        "SHARED.append(1)",
        "open('a').read()",
        "gzip.open('w')",
        "(tmp_path / 'a').read_text().replace('a', 'b')",
        "client.patch('/items')",
        "with client.patch('/items'): f()",
        "payroll.raises(2024)",
        "alarm.suppress(1)",
        "frame.rename(columns=str.upper)",
        "cache.touch('key')",
        "buffer = io.StringIO()\nbuffer.write('a')",
        "app = create_app(client)\napp.config['A'] = 1\ndel app.config['A']",
        "client = dict(client)\nclient['a'] = 1",
        "with connect() as session:\n    session.timeout = 1",
        "class Box:\n    def fill(self):\n        self.size = 1\nBox.size = 2",
        "count = 0\ndef bump():\n    nonlocal count\n    count += 1",
        "def note():\n    seen['a'] = 1\nseen = {}",
        "first, *rest = client\nrest[0] = 1",
        "global LEVEL\nassert LEVEL",
    ],
)
def test_read_or_local_mutation_does_not_exclude_test(load_module, body):
    assert describe_groups(load_module(build_three_siblings(body))) == [
        {"tests": ["test_0", "test_1", "test_2"], "varying": 1}
    ]


def test_patch_decorator_excludes_test(load_module):
    tests = (f"@patch('os.sep')\ndef test_{index}(sep):\n    assert f({index})\n" for index in range(3))
    assert describe_groups(load_module(IMPORTS + "".join(tests))) == []


def test_conditional_tests_are_not_siblings(load_module):
    assert (
        describe_groups(load_module("if True:\n" + textwrap.indent(build_siblings("f(1)", "f(2)", "f(3)"), "    ")))
        == []
    )


def test_inherited_tests_are_grouped_only_in_defining_class(load_module):
    methods = "".join(f"        def test_{index}(self): assert f({index})\n" for index in range(3))
    module = load_module(f"class TestA:\n    class TestInner:\n{methods}\nclass TestB(TestA): pass\n")
    assert [group["tests"][0] for group in describe_groups(module)] == ["TestA::TestInner::test_0"]


def test_excluded_duplicates_do_not_disqualify_group(load_module):
    module = load_module(
        build_siblings("open('a', 'r')", "open('b', 'r')", "open('c', 'r')", "open('d', 'w')", "open('d', 'w')")
    )
    assert describe_groups(module) == [{"tests": ["test_0", "test_1", "test_2"], "varying": 1}]


def test_exact_duplicates_ignore_exclusions_and_docstrings(load_module):
    module = load_module(build_siblings("remove(1)", "remove(2)", "'Again.'\nremove(0x1)", "remove(1.0)"))
    violations = find_duplicate_tests.find_violations(module)
    assert [violation.nodeids for violation in violations] == [["test_it.py::test_0", "test_it.py::test_2"]]


@pytest.mark.parametrize(("operator", "terms"), [(" or ", 20_000), (" + ", 900)])
def test_large_expression_does_not_exceed_recursion_limit(load_module, operator, terms):
    module = load_module(
        build_siblings(*(f"assert {index}{operator}{operator.join(['1'] * terms)}" for index in range(3)))
    )
    assert [group["varying"] for group in describe_groups(module)] == [1]


def test_ten_thousand_siblings_form_one_group(load_module):
    (group,) = describe_groups(load_module(build_siblings(*(f"assert f({index}) == 1" for index in range(10_000)))))
    assert (len(group["tests"]), group["varying"]) == (10_000, 1)
