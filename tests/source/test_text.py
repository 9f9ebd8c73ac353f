import ast

import pytest

from suitelens.source.text import Edit, SourceText, apply_edits


def test_insertions_at_same_offset_keep_their_order():
    assert apply_edits("abc", [Edit(1, 2, "B"), Edit.insert_at(1, "y"), Edit.insert_at(1, "x")]) == "ayxBc"


def test_overlapping_edits_raise_value_error():
    with pytest.raises(ValueError, match="overlap"):
        apply_edits("abc", [Edit(0, 2), Edit(1, 3)])


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_segments_match_ast_get_source_segment(newline):
    code = "é = '日本'\n\f\nf(é, t'{é!r}🙂',\n  {**d for d in é})\n".replace("\n", newline)
    nodes = [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.expr)]
    assert list(map(SourceText(code).get_segment, nodes)) == [ast.get_source_segment(code, node) for node in nodes]
