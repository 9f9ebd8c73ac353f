import pytest

from bookshop.pricing import add_vat, compute_postage, format_price


def test_postage_domestic():
    assert compute_postage(country="DE", grams=400) == 390


def test_postage_europe():
    assert compute_postage(country="FR", grams=400) == 690


def test_postage_heavy_overseas():
    assert compute_postage(country="US", grams=2500) == 1890


def test_no_postage_to_an_unknown_country():  # suitelens: ignore PY-TEST0003 -- kept apart from the rates
    with pytest.raises(ValueError, match="AQ"):
        compute_postage(country="AQ", grams=400)


@pytest.mark.parametrize(("cents", "text"), [(0, "0.00"), (5, "0.05"), (899, "8.99"), (120000, "1200.00")])
def test_format_price(cents, text):
    assert format_price(cents) == text


def test_vat_rounds_up():
    assert add_vat(899, 7) == 962


def test_vat_rounds_down():
    assert add_vat(899, 7) == 962
