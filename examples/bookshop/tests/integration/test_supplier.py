import pytest


def test_availability(supplier, book):
    assert supplier.fetch_copy_count(book.isbn) == 12


def test_unavailable_supplier_times_out(supplier):
    with pytest.raises(TimeoutError):
        supplier.fetch_copy_count("bestseller")


def test_restocking(supplier, stock, book):
    supplier.restock_book(stock, book.isbn)
    assert stock.count_copies(book.isbn) == 12
