"""ANSI colors and display width, without rich: importing it takes 25 ms, and the pytest plugin prints in color."""

import os
import sys
import unicodedata

COLOR_VARIABLES = ("NO_COLOR", "FORCE_COLOR", "TERM")
"""The environment variables that `should_use_color` reads."""

_ANSI_CODES = frozendict(bold=1, dim=2, red=31, green=32, yellow=33, blue=34, magenta=35, cyan=36)
_ZERO_WIDTH_CATEGORIES = frozenset({"Mn", "Me", "Cf"})  # Nonspacing marks, enclosing marks and format characters.


def should_use_color() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (sys.stdout.isatty() and os.environ.get("TERM") != "dumb")


def colorize_text(text: str, style: str | None, *, enabled: bool) -> str:
    return f"\x1b[{_ANSI_CODES[style]}m{text}\x1b[0m" if enabled and style else text


def get_display_width(text: str) -> int:
    """Return the number of columns that `text` occupies in a monospaced font. A tab counts as one column."""
    return len(text) if text.isascii() else sum(map(_get_character_width, text))


def _get_character_width(character: str) -> int:
    if unicodedata.category(character) in _ZERO_WIDTH_CATEGORIES:
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1
