import pytest

from bookshop.isbn import is_valid, normalize_isbn


def test_normalize_plain():
    assert normalize_isbn("9780141439587") == "9780141439587"


def test_normalize_hyphens():
    assert normalize_isbn("978-0-14-143958-7") == "9780141439587"


def test_normalize_spaces():
    assert normalize_isbn("978 0 14 143958 7") == "9780141439587"


def test_normalize_one_hyphen():
    assert normalize_isbn("978-0141439587") == "9780141439587"


def test_normalize_prefix():
    assert normalize_isbn("ISBN 9780141439587") == "9780141439587"


def test_normalize_lower_case_prefix():
    assert normalize_isbn("isbn 9780141439587") == "9780141439587"


def test_normalize_prefix_and_colon():
    assert normalize_isbn("ISBN: 9780141439587") == "9780141439587"


def test_normalize_leading_space():
    assert normalize_isbn(" 9780141439587") == "9780141439587"


def test_normalize_trailing_space():
    assert normalize_isbn("9780141439587 ") == "9780141439587"


def test_normalize_doubled_hyphen():
    assert normalize_isbn("978--0141439587") == "9780141439587"


@pytest.mark.parametrize("check_digit", range(10))
def test_only_one_check_digit_is_valid(check_digit):
    assert is_valid(f"978014143958{check_digit}") == (check_digit == 7)


def test_malformed_numbers_are_invalid():
    for text in ["", "978", "97801414395870", "978014143958X"]:
        assert not is_valid(text)
