import pytest


@pytest.fixture(scope="module")
def full_stock(stock):
    stock.add_copies("9780141439587", 100)
    return stock


def test_unknown_book_has_no_copies(stock, book):
    assert stock.count_copies(book.isbn) == 0


@pytest.mark.small
def test_added_copies_accumulate(stock, book):
    stock.add_copies(book.isbn, 2)
    stock.add_copies(book.isbn, 3)
    assert stock.count_copies(book.isbn) == 5


def test_sale_decrements_copy_count(stock, book):
    stock.add_copies(book.isbn, 2)
    stock.sell_copy(book.isbn)
    assert stock.count_copies(book.isbn) == 1


def test_sale_without_copies_raises(stock, book):
    with pytest.raises(LookupError):
        stock.sell_copy(book.isbn)


@pytest.mark.nightly
def test_repeated_sales(full_stock, book):
    for _ in range(60):
        full_stock.sell_copy(book.isbn)
    assert full_stock.count_copies(book.isbn) == 40


@pytest.mark.nightly
def test_initial_stock_is_empty(inventory, book):
    assert not inventory.count_copies(book.isbn)
