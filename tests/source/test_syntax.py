import ast

import pytest

from suitelens.source.syntax import (
    get_bindings,
    get_character_column,
    get_imported_names,
    get_root_name,
    list_nodes,
    walk_statements,
)

ALL_BLOCKS = """
lazy import a
def f[T = int]():
    async def g():
        async for b in c: pass
        else: pass
        async with d: pass
class K:
    type Alias = int
for e in h: pass
else: pass
while i: pass
else: pass
if j: pass
else: pass
with k: pass
try: pass
except E: pass
else: pass
finally: pass
try: pass
except* E: pass
match m:
    case _: pass
"""


def test_walk_statements_visits_same_statements_as_ast_walk():
    tree = ast.parse(ALL_BLOCKS)
    expected = {node for node in ast.walk(tree) if isinstance(node, ast.stmt | ast.ExceptHandler | ast.match_case)}
    assert {node for node, _ in walk_statements(tree)} == expected


@pytest.mark.parametrize(
    ("expression", "through_methods", "expected"),
    [
        ("a.b[0].c", (), "a"),
        ("a.values().c", (), None),
        ("a.values().c", {"values"}, "a"),
        ("a.copy().c", {"values"}, None),
        ("values().c", {"values"}, None),
        ("a().copy().c", None, "a"),
        ("[a][0].c", None, None),
    ],
)
def test_root_name_follows_only_listed_methods(expression, through_methods, expected):
    assert get_root_name(ast.parse(expression, mode="eval").body, through_methods) == expected


@pytest.mark.parametrize("line", ["f(a, target)", "f('é日本🙂', target)"])
def test_byte_offsets_convert_to_character_columns(line):
    node = ast.parse(line, mode="eval").body.args[1]
    assert (
        line[get_character_column(line, node.col_offset) : get_character_column(line, node.end_col_offset)] == "target"
    )
    assert get_character_column(line, None) == len(line)


@pytest.mark.parametrize(
    "code",
    [
        "lazy import os.path\nlazy from json import loads as parse",
        "type Alias[T = int] = list[T]",
        "def f(a):\n    b = a\nclass K:\n    c = 1",
        "match [1, 2, {3: 4}]:\n    case [a, *b, {**c}] as d: pass",
        "try: raise KeyError\nexcept* KeyError as error: pass\nerror = 1",
    ],
)
def test_bindings_match_executed_namespace(code):
    namespace = {}
    exec(code, namespace)
    assert get_bindings(ast.parse(code)).keys() == namespace.keys() - {"__builtins__"}


def test_imported_names_include_lazy_and_conditional_imports():
    code = "lazy from os import path as p\ntry: import a.b\nexcept* ImportError: import c as d\ndef f(): import e"
    assert get_imported_names(ast.parse(code)) == {"p": "os.path", "a": "a", "d": "c"}


def test_list_nodes_matches_ast_walk_without_contexts():
    tree = ast.parse(ALL_BLOCKS + "global x\n{**a, 1: f'{b!r:>{c}}'}, lambda *, d, e=1: d[1:].f")
    assert list_nodes(tree) == [node for node in ast.walk(tree) if not isinstance(node, ast.expr_context)]
