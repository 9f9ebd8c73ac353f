import pytest

from bookshop.cart import Cart


def test_empty_cart_total_is_zero(cart):
    assert cart.total == 0


def test_add_book(cart, book):
    cart.add_book(book)
    assert cart.total == 899


def test_add_book(cart, book):
    cart.add_book(book, copies=3)
    assert cart.books[book] == 3


def test_remove_book(cart, book):
    cart.add_book(book)
    cart.remove_book(book)
    assert cart.total == 0

    def test_remove_book_twice(cart, book):
        cart.remove_book(book)
        assert not cart.books


@pytest.mark.parametrize("copies", [0, -1])
def test_nonpositive_copy_count_raises(cart, book, copies):
    with pytest.raises(ValueError, match="at least one"):
        cart.add_book(book, copies)


class TestBulkOrders:
    def __init__(self):
        self.cart = Cart()

    def test_bulk_total(self, book):
        self.cart.add_book(book, copies=30)
        assert self.cart.total == 26970


class RepeatPurchaseTests:
    def test_copies_accumulate(self, cart, book):
        cart.add_book(book)
        cart.add_book(book)
        assert cart.books[book] == 2
