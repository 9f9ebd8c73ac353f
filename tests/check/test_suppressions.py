import ast

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from suitelens.check.suppressions import Suppressions
from suitelens.source.file import Source

GROUP_TEMPLATE = """
    import pytest
    {}
    @pytest.mark.slow {}
    def test_a(
    ): {}
        assert f(1) {}
    @pytest.mark.slow
    def test_b(): assert f(2) {}
    @pytest.mark.slow
    def test_c(): assert f(3)
"""
ONE_LINE = st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n"))
SPACE = st.text(" \t", max_size=2)
RULE_LISTS = st.lists(st.sampled_from(["PY-TEST0003", "PY-TEST0112", "unused_fixture"]), min_size=1, unique=True)


@pytest.mark.parametrize(
    ("comment_index", "expected"), [(0, []), (1, []), (2, []), (3, ["PY-TEST0003", "PY-TEST0114"]), (4, [])]
)
def test_comment_on_any_member_header_suppresses_group(rule_runner, comment_index, expected):
    comments = [""] * 5
    comments[comment_index] = "# suitelens: ignore PY-TEST0003 -- why"
    rule_runner.write_files(GROUP_TEMPLATE.format(*comments))
    assert [finding.rule for finding in rule_runner.get_findings("ALL")] == expected


def test_unused_suppression_message_states_cause(rule_runner):
    rule_runner.write_files("""
        # suitelens: ignore-file always_true_assertion, nested_test
        def test_a():
            assert True
            assert f()  # suitelens: ignore
            assert g()  # suitelens: ignore unused_fixtur
            assert h()  # suitelens: ignore PY-TEST0113, unused_suppression
    """)
    assert [(finding.span.line, finding.message) for finding in rule_runner.get_findings("ALL")] == [
        (1, "`nested_test` has no finding here to suppress"),
        (4, "this comment is not of the form `# suitelens: ignore RULE -- reason`"),
        (5, "this comment names an unknown rule 'unused_fixtur'; did you mean unused_fixture?"),
    ]


def test_suppression_of_inactive_rule_is_not_reported(rule_runner):
    rule_runner.write_files("def test_a(cart): ...  # suitelens: ignore unknown_fixture")
    assert rule_runner.get_findings("unused_suppression") == []
    rule_runner.project.write_file("requirements.txt", "pytest-not-installed")
    assert rule_runner.get_findings("ALL") == []


def test_suppression_is_unused_if_other_file_disproves_finding(rule_runner):
    rule_runner.write_files(
        "--- conftest.py\nimport pytest\n@pytest.fixture\ndef cart(): ...  # suitelens: ignore unused_fixture"
    )
    assert rule_runner.get_findings("ALL") == []
    rule_runner.project.write_file("test_it.py", "def test_a(cart): ...")
    assert [finding.name for finding in rule_runner.get_findings("ALL")] == ["unused_suppression"]


def parse_suppressions(text):
    source = Source("test_it.py", text.encode())
    return Suppressions(source), source.tree.body


@settings(max_examples=200)
@given(RULE_LISTS, st.data(), ONE_LINE, st.sampled_from(["\n", "\r\n", "\r"]), st.booleans())
def test_comment_suppresses_only_its_rules_and_statement(rules, data, reason, line_ending, is_above):
    spaces = [data.draw(SPACE) for _ in range(3)]
    other_tool = data.draw(st.sampled_from(["", "# noqa: E501 ", "# type: ignore[misc]"]))
    aliases = f",{spaces[2]}".join(rules)
    comment = f"{other_tool}#{spaces[0]}suitelens:{spaces[1]}ignore {aliases} -- {reason.replace('suitelens', '')}"
    lines = ["first", "", *([comment, "second"] if is_above else [f"second {comment}"]), "third"]
    suppressions, statements = parse_suppressions(line_ending.join(lines))
    for rule in ("PY-TEST0003", "PY-TEST0112", "unused_fixture"):
        assert [bool(suppressions.find_covering(rule, rule, [node])) for node in statements] == [
            False,
            rule in rules,
            False,
        ]


@settings(max_examples=200)
@given(
    st.lists(ONE_LINE | st.sampled_from(["# suitelens:", " ignore ", "-file ", "--", ",", "PY-TEST0003"])).map("".join)
)
def test_directive_is_parsed_in_comments_but_not_in_strings(text):
    in_comment, _ = parse_suppressions(f"\n\nx = 1 #{text}\n")
    in_string, _ = parse_suppressions(f"x = {ast.unparse(ast.Constant('# suitelens: ignore a ' + text))}\n")
    assert len(in_comment.comments) >= text.count("# suitelens:")
    assert {comment.line for comment in in_comment.comments} <= {3}
    assert in_string.comments == []
