import sqlite3


class Stock:
    """The number of copies of each book, stored in SQLite."""

    def __init__(self, path):
        self.connection = sqlite3.connect(path, isolation_level=None)
        self.connection.execute("CREATE TABLE IF NOT EXISTS stock (isbn TEXT PRIMARY KEY, copies INTEGER)")

    def count_copies(self, isbn):
        row = self.connection.execute("SELECT copies FROM stock WHERE isbn = ?", [isbn]).fetchone()
        return row[0] if row else 0

    def add_copies(self, isbn, copies):
        self.connection.execute("REPLACE INTO stock VALUES (?, ?)", [isbn, self.count_copies(isbn) + copies])

    def sell_copy(self, isbn):
        if not self.count_copies(isbn):
            raise LookupError(f"{isbn} is sold out")
        self.add_copies(isbn, -1)

    def close(self):
        self.connection.close()
