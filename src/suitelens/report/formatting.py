"""Format numbers and user-supplied text identically in every report."""

import re
from collections.abc import Sequence

# Control characters, line separators, bidirectional overrides and surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{_format_decimal(seconds * 1000, 1 if seconds < 0.00995 else 0)} ms"
    if seconds < 120:
        return f"{_format_decimal(seconds)} s"
    return f"{_format_decimal(seconds / 60)} min" if seconds < 7200 else f"{_format_decimal(seconds / 3600)} h"


def format_percent(percentage: float) -> str:
    """Format `percentage` with one decimal. Only exactly 0 and 100 are shown as 0.0% and 100.0%."""
    return f"{_format_decimal(min(max(percentage, 0.1), 99.9) if 0 < percentage < 100 else percentage)}%"


def _format_decimal(number: float, digit_count: int = 1) -> str:
    """Round half up, as the page's `formatDecimal` does. A format specification would round half to even."""
    return f"{(number * 10**digit_count + 0.5) // 1 / 10**digit_count:.{digit_count}f}"


def join_words(words: Sequence[str], conjunction: str = "and") -> str:
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else "".join(words)


def escape_unprintable(text: str) -> str:
    """Replace control characters in `text` with backslash escapes, so that it is one line and safe for a terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
