import pytest

from suitelens.terminal import COLOR_VARIABLES, colorize_text, get_display_width, should_use_color


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param("abc", 3, id="ascii"),
        pytest.param("日本語", 6, id="wide"),
        pytest.param("\uff21", 2, id="fullwidth"),
        pytest.param("e\u0301", 1, id="combining-mark"),
        pytest.param("\u304b\u3099", 2, id="wide-combining-mark"),
        pytest.param("\u0e01\u0e31", 1, id="nonspacing-mark-of-combining-class-0"),
        pytest.param("a\u200db", 2, id="zero-width-joiner"),
    ],
)
def test_display_width_counts_terminal_columns(text, expected):
    assert get_display_width(text) == expected


def test_colorize_text_requires_style_and_enabled():
    assert colorize_text("x", "red", enabled=True) == "\x1b[31mx\x1b[0m"
    assert colorize_text("x", "red", enabled=False) == colorize_text("x", None, enabled=True) == "x"


@pytest.mark.parametrize(
    ("variables", "is_tty", "expected"),
    [
        ({}, True, True),
        ({}, False, False),
        ({"TERM": "dumb"}, True, False),
        ({"FORCE_COLOR": "1"}, False, True),
        ({"FORCE_COLOR": "1", "NO_COLOR": "1"}, True, False),
    ],
)
def test_color_depends_on_environment_and_tty(monkeypatch, variables, is_tty, expected):
    for name in COLOR_VARIABLES:
        monkeypatch.setenv(name, variables.get(name, ""))
    monkeypatch.setattr("sys.stdout.isatty", lambda: is_tty)
    assert should_use_color() is expected
