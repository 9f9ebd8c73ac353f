import pytest

from bookshop.cart import Book, Cart
from bookshop.settings import load_settings

VALID_ISBN = "978-0-14-143958-7"


@pytest.fixture(scope="session")
def settings():
    return load_settings()


@pytest.fixture
def book():
    return Book("9780141439587", "Emma", 899)


@pytest.fixture
def cart():
    return Cart()


@pytest.fixture
def author(biography):
    return biography.subject


@pytest.fixture
def biography(author):
    return author.biography
