from collections import Counter
from typing import NamedTuple


class Book(NamedTuple):
    isbn: str
    title: str
    cents: int


class Cart:
    def __init__(self):
        self.books = Counter()

    def add_book(self, book, copies=1):
        if copies < 1:
            raise ValueError(f"copies must be at least one, not {copies}")
        self.books[book] += copies

    def remove_book(self, book):
        del self.books[book]

    @property
    def total(self):
        return sum(book.cents * copies for book, copies in self.books.items())
