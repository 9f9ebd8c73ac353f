"""Merging the methods of a unittest.TestCase with `subTest`."""

import ast
import textwrap

import pytest

from suitelens.rewrite.merge.proof import is_equivalent_merge


def generate_module(body="self.assertEqual(abs(-$), 1$)", members="", numbers=(1, 2, 3)):
    method = "def test_abs_$(self):\n" + textwrap.indent(body, "    ") + "\n"
    methods = "\n".join([*filter(None, [members]), *(method.replace("$", str(number)) for number in numbers)])
    return "import unittest\n\n\nclass AbsTest(unittest.TestCase):\n" + textwrap.indent(methods, "    ")


def test_methods_are_merged_only_on_request_and_keep_their_outcomes(project, run_suitelens):
    text = generate_module(
        '# Why.\nself.assertEqual(abs(-$) + self.base, 1$, """a\nb""")', "def setUp(self):\n    self.base = 10\n"
    )
    project.write_file("test_a.py", text.replace(", 12,", ", 99,").replace('        b"""', 'b"""'))
    assert "to merge them, pass --subtests\n" in run_suitelens("parametrize").stderr
    result = run_suitelens("parametrize", "--subtests", "--write")
    assert result.stdout_lines == [f"test_a.py::AbsTest::test_abs_{n} -> test_a.py::AbsTest::test_abs" for n in "123"]
    assert project.read_file("test_a.py").partition("self.base = 10\n\n")[2] == (
        "    def test_abs(self):\n"
        "        cases = [\n"
        '            ("1", -1, 11),\n'
        '            ("2", -2, 99),\n'
        '            ("3", -3, 13),\n'
        "        ]\n"
        "        for case, number, expected in cases:\n"
        "            with self.subTest(case):\n"
        "                # Why.\n"
        '                self.assertEqual(abs(number) + self.base, expected, """a\n'
        'b""")\n'
    )
    assert "FAILED (failures=1)" in project.run_python("-m", "unittest", "test_a").stderr


def test_verification_compares_each_subtest(project, run_suitelens):
    members = "def setUp(self):\n    self.unused = ITEMS.clear()\n"
    project.write_file("test_a.py", "ITEMS = {}\n" + generate_module("assert ITEMS.setdefault(0, $) == $", members))
    result = run_suitelens("parametrize", "--subtests", "--write")
    assert "test_a.py::AbsTest::test_abs_2 changes from passed to failed" in result.stderr
    assert "requires a verification run" in run_suitelens("parametrize", "--subtests", "--no-verify").stderr


@pytest.mark.parametrize(
    ("body", "members", "reason"),
    [
        ("assert self.cart.add($)", "def setUp(self):\n    self.cart = Cart()\n", "through `self.cart`"),
        (
            "self.add($)",
            "def setUp(self):\n    self.cart = []\ndef add(self, n):\n    self.cart.append(n)\n",
            "`self.cart`",
        ),
        ("self.check($)", "def check(self, n):\n    self.last = n\n", "through `self.last`"),
        ("assert abs($)", "def setUp(self):\n    reset()\n", "one call of `setUp`"),
        ("assert abs($)", "def tearDown(self):\n    reset()\n", "one call of `tearDown`"),
        ("self.addCleanup(print, $)", "", "through `self.addCleanup`"),
        ("check(self.id(), $)", "", "through `self.id`"),
        ("check(self, $)", "", "one instance"),
        ("if abs($):\n    return", "", "`return` or `yield`"),
        ("check(lambda: $)", "", "capture a loop variable"),
        ("assert abs($)", "import pytest\n@pytest.fixture(autouse=True)\ndef clean(self): pass\n", "fixture `clean`"),
    ],
)
def test_cases_that_could_affect_each_other_are_rejected_without_hint(project, run_suitelens, body, members, reason):
    project.write_file("test_a.py", generate_module(body, members, range(10)))
    result = run_suitelens("parametrize")
    assert (reason in result.stderr, "pass --" in result.stderr) == (True, False), result.stderr


def test_suggested_options_merge_large_group(project, run_suitelens):
    project.write_file("test_a.py", generate_module(numbers=range(10)))
    options = run_suitelens("parametrize").stderr.partition(", pass ")[2].splitlines()[0].split()
    assert (options, run_suitelens("parametrize", *options).exit_code) == (["--subtests", "--large"], 1)


@pytest.mark.parametrize(
    ("old", "new"), [("", ""), ("2)]", "3)]"), ("self.subTest", "other"), ("in cases", "in cases[:1]"), ("case,", "x,")]
)
def test_proof_accepts_only_equivalent_loop(old, new):
    members = ast.parse("def a(self): f(1, x)\ndef b(self): f(2, x)").body
    loop = "def m(self):\n cases = [('a', 1), ('b', 2)]\n for case, n in cases:\n  with self.subTest(case): f(n, x)"
    assert is_equivalent_merge(ast.parse(loop.replace(old, new)).body[0], members) is not bool(old)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("assert abs($)", "applies this merge only if it is verified"),
        ("store.save($)", "call `save` for its side effects"),
    ],
)
def test_autouse_fixture_in_conftest_allows_only_cases_without_side_effects(project, run_suitelens, body, expected):
    project.write_file("conftest.py", "import pytest\n@pytest.fixture(autouse=True)\ndef reset(): yield\n")
    project.write_file("test_a.py", generate_module(body))
    assert expected in run_suitelens("parametrize", "--subtests").stderr
