"""The lexical split of a source file agrees with Python's parser."""

import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from suitelens.dependencies.edits import RelevantEditError, SourceEdit
from suitelens.dependencies.segments import decode_segments, encode_segments, split_source

STATEMENTS = [
    "pass",
    "x = '#' + \"'\"  # it's a comment with an open (",
    'text = """\n\0def test_in_string():\n\0    pass\n\0"""',
    "values = [\n\0 1,\n\0@matrix,\n\0]".replace("\0@matrix,", "\0a\n\0@ b,"),
    "total = 1 + \\\n\0 2",
    'label = f"{rows["#"]} {rows["\'"]:{width}}"',
    "label = t'{\n\0 name # comment\n\0}'",
    "path = r'\\'' 'def '",
    "def nested(): yield",
    "\n\0# A comment in the first column.\n\1pass",
]
HEADERS = [
    "def {}(self):",
    "async  def {}(\n\0a=')',\n\0) -> None:  # comment",
    "@first(\n\0 1)\n\1@second\n\1def {}[T](a: T):",
]


@st.composite
def generate_module(draw):
    """`\\0` stands for the first column, and `\\1` for the current indentation."""
    lines = []

    def add_line(indent, text):
        lines.append(indent + text.replace("\0", "").replace("\1", indent))

    for index in range(draw(st.integers(1, 5))):
        indent = draw(st.sampled_from(["", "  ", "\t"]))
        if indent:
            add_line("", draw(st.sampled_from(["class Parent:", "@decorator\nclass Parent:", "if flag:"])))
        for statement in draw(st.lists(st.sampled_from(STATEMENTS), max_size=2)):
            add_line(indent, statement)
        add_line(indent, draw(st.sampled_from(HEADERS)).format(f"fünction_{index}"))
        for statement in draw(st.lists(st.sampled_from(STATEMENTS), min_size=1, max_size=3)):
            add_line(indent + (indent or "    "), statement)
    return draw(st.sampled_from(["\n", "\r\n"])).join("\n".join(lines).split("\n")).encode()


def iter_outermost_functions(node):
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield child
        else:
            yield from iter_outermost_functions(child)


@given(generate_module())
def test_functions_match_the_parser(source):
    expected = list(iter_outermost_functions(ast.parse(source)))
    functions = [segment for segment in split_source(source) if segment.name]
    assert [(each.name, each.line) for each in functions] == [
        (node.name, [*node.decorator_list, node][0].lineno) for node in expected
    ]
    for segment, node in zip(functions, expected, strict=True):
        is_indented = segment.text[1:2].isspace()
        (actual,) = iter_outermost_functions(ast.parse(b"if 1:" * is_indented + segment.text + b"\n"))
        assert ast.dump(actual) == ast.dump(node)


SOURCE = '''\
LIMIT = 1

def executed():
    return """a

b"""

class Cart:
    def total(self):
        "Add the prices."
        return 2
'''


def compare_with_source(old_text, new_text):
    segments = decode_segments(encode_segments(split_source(SOURCE.encode())))
    return SourceEdit(segments, {3}, SOURCE.replace(old_text, new_text).encode())


@pytest.mark.parametrize(
    ("old_text", "new_text", "method_line"),
    [
        ("return 2", "value = [\n1]\n        return value", 9),
        ("LIMIT = 1", "# Prices are in cents.\n\nLIMIT = 1  # 'one", 11),
        ('    return """a', '    # A comment.\n    return """a', 10),
        ("\n", "\r\n", 9),
        ("LIMIT", "\ufeffLIMIT", 9),
    ],
)
def test_irrelevant_edit_maps_lines(old_text, new_text, method_line):
    edit = compare_with_source(old_text, new_text)
    assert (edit.new_lines[9], edit.structure_digest) == (method_line, "")


@pytest.mark.parametrize(
    ("old_text", "new_text", "reason"),
    [
        ("a\n\nb", "a\nb", "the function executed changed"),
        ("LIMIT = 1", "LIMIT = 2", "code outside function bodies changed"),
        ("total(self)", "total(self, tax)", "the definition of total changed"),
        ("Add the", "Sum the", "the definition of total changed"),
        ("return 2", "yield 2", "the definition of total changed"),
        ("return 2", "return super().total()", "the definition of total changed"),
        ("return 2", "return await 2", "an error or a warning"),
        ("return 2", "return '\\d'", "an error or a warning"),
        ("return 2", "return (2", "the file changed|an error or a warning"),
        ("return 2", 'return """2', "the file changed"),
        ("        return 2", "    return 2", "code outside function bodies changed"),
        ("LIMIT", "# coding: latin-1\nLIMIT", "the file changed"),
    ],
)
def test_relevant_edit_names_the_cause(old_text, new_text, reason):
    with pytest.raises(RelevantEditError, match=reason):
        compare_with_source(old_text, new_text)
