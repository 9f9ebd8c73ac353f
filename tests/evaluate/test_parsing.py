"""Partial parsing, and the bytecode check that makes it safe."""

import argparse
import ast
import dataclasses
import inspect
import py_compile
import sys
import tokenize

import pytest

from suitelens.evaluate.parsing import has_valid_bytecode, parse_without_bodies
from suitelens.source.syntax import DefinitionNode

EDGE_CASE_SOURCES = {
    "code_in_string": 'def f():\n    return """\ndef g():\n    pass\n"""\ndef h(): pass\n',
    "quotes_in_comment": "def f():\n    # it's \"\"\"\n    return '#'\ndef g():\n    return 1\n",
    "unindented_line_in_brackets": "def f():\n    return [\n1, 2]\ndef g():\n    return (\n        1\n)\n",
    "backslash_continuation": "def f():\n    return 1 + \\\n2\nx = 1\n",
    "colon_at_end_of_header_line": "def f(a={1:\n        2}):\n    return a\n",
    "unindented_comment": "class C:\n    def f(self):\n        x = 1\n# note\n        return x\n    y = 2\n",
    "tabs_without_final_newline": "class C:\n\tasync def f(self):  # note\n\t\tyield 1",
    "crlf_line_endings": "def f():\r\n    return 1\r\ndef g():\r\n    return 2\r\n",
    "type_parameters": "class C[T: int = int]:\n    def f[\n        U:\n        str\n    ](self):\n        return U\n",
    "nested_quotes_in_template": 'def f():\n    return t"{x["a"]:{"#"}}"\ndef g():\n    return f"{"\'"}"\n',
}


def dump_with_line_numbers(tree):
    return ast.dump(tree), [node.lineno for node in ast.walk(tree) if hasattr(node, "lineno")]


@pytest.mark.parametrize("skip_classes", [False, True])
@pytest.mark.parametrize(
    "text",
    [*EDGE_CASE_SOURCES.values(), *map(inspect.getsource, (argparse, dataclasses, tokenize))],
    ids=[*EDGE_CASE_SOURCES, "argparse", "dataclasses", "tokenize"],
)
def test_partial_tree_equals_full_tree_after_parsing_all_bodies(text, skip_classes):
    syntax = parse_without_bodies(text, "module.py", skip_classes=skip_classes)
    for node in ast.walk(syntax.tree):
        if isinstance(node, DefinitionNode):
            syntax.parse_body(node)
    assert dump_with_line_numbers(syntax.tree) == dump_with_line_numbers(ast.parse(text))


def test_bodies_are_not_parsed_until_requested():
    syntax = parse_without_bodies("def f():\n    yield 1\ndef g():\n    return 2\n", "module.py", skip_classes=False)
    assert ast.unparse(syntax.tree) == "def f():\n    pass\n\ndef g():\n    pass"
    assert [syntax.is_generator(node) for node in syntax.tree.body] == [True, False]


@pytest.mark.parametrize("invalidation_mode", py_compile.PycInvalidationMode)
def test_bytecode_is_valid_only_for_the_compiled_content(tmp_path, invalidation_mode):
    path = tmp_path / "module.py"
    path.write_bytes(b"x = 1\n")
    assert not has_valid_bytecode(str(path), path.read_bytes())
    pyc_path = tmp_path / "__pycache__" / f"module.{sys.implementation.cache_tag}.pyc"
    py_compile.compile(str(path), str(pyc_path), invalidation_mode=invalidation_mode)
    assert has_valid_bytecode(str(path), path.read_bytes())
    path.write_bytes(b"x = (1\n")
    assert not has_valid_bytecode(str(path), path.read_bytes())
