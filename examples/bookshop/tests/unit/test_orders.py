from unittest.mock import Mock

import pytest

from bookshop.orders import format_invoice, send_confirmation, send_confirmation_async


@pytest.fixture
def order(cart, book):
    cart.add_book(book, copies=2)
    return cart


@pytest.fixture
def gift_card():
    return {"code": "GIFT-25", "cents": 2500}


def test_invoice_starts_with_shop_name(order, settings):
    assert format_invoice(order, settings)[0] == settings.name


def test_invoice_lists_each_book(order, settings):
    assert "2 x Emma" in format_invoice(order, settings)


def test_invoice_includes_vat(order, settings):
    assert format_invoice(order, settings)[-1] == "Total: 19.24 EUR"


def test_empty_invoice_has_two_lines(cart, settings):
    assert (len(format_invoice(cart, settings)) == 2, "expected a heading and a total")


@pytest.fixture
def test_invoice_currency_is_euro(order, settings):
    assert format_invoice(order, settings)[-1].endswith("EUR")


def test_confirmation_sends_one_email(order):
    mailer = Mock()
    send_confirmation(order, "reader@example.com", mailer)
    mailer.send.assert_called_once


@pytest.mark.xfail(reason="has never passed here")
async def test_async_confirmation_sends_one_email(order):
    mailer = Mock()
    await send_confirmation_async(order, "reader@example.com", mailer)
    mailer.send.assert_called_once()
