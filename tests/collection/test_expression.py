import pytest
from _pytest.mark import expression as pytest_expression
from hypothesis import given, settings
from hypothesis import strategies as st

from suitelens.collection.selection import SelectionExpression
from suitelens.errors import UsageError

IDENTIFIERS = st.sampled_from(["a", "b", "c", "None", "a.b", "x[1-2]", "a::b", "é", "1", "/", "nota"])
ARGUMENTS = st.sampled_from(["(k=1)", "(k=-1, j='x y')", '(k="")', "(k=None)", "(k=x)", "(if=1)", "(1=1)", "()", "(k)"])
WELL_FORMED = st.recursive(
    IDENTIFIERS | st.builds(str.__add__, IDENTIFIERS, ARGUMENTS),
    lambda inner: (
        st.builds("not {}".format, inner)
        | st.builds("({})".format, inner)
        | st.builds("{} {} {}".format, inner, st.sampled_from(["and", "or"]), inner)
    ),
)
RANDOM_TOKENS = st.lists(IDENTIFIERS | st.sampled_from([*"()=,'\" \t\n!*-", " and ", " or ", "not "]), max_size=8).map(
    "".join
)
PYTEST_ERRORS = (SyntaxError, getattr(pytest_expression, "ParseError", SyntaxError))


@settings(max_examples=1500)
@given(WELL_FORMED | RANDOM_TOKENS, st.sets(IDENTIFIERS))
def test_expression_evaluates_as_in_pytest(text, matching_identifiers):
    try:
        expected = pytest_expression.Expression.compile(text).evaluate(
            lambda name, **kwargs: (name in matching_identifiers) != bool(kwargs)
        )
    except PYTEST_ERRORS:
        with pytest.raises(UsageError, match="Wrong expression passed to '-k'"):
            SelectionExpression(text, "-k")
    else:
        assert (
            SelectionExpression(text, "-k").matches(lambda name, is_called: (name in matching_identifiers) != is_called)
            == expected
        )


def test_expression_syntax_error_reports_column():
    with pytest.raises(UsageError, match=r"'-m': a and \): at column 7: expected a name"):
        SelectionExpression("a and )", "-m")


def test_long_expression_is_evaluated_and_deep_one_is_rejected():
    assert SelectionExpression(" or ".join(map(str, range(20_000))), "-k").matches(lambda name, _: name == "19999")
    with pytest.raises(UsageError, match="nested too deeply"):
        SelectionExpression("(" * 20_000 + "a" + ")" * 20_000, "-k")
