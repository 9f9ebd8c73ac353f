"""A client for the supplier's HTTP API."""

import json
import time
from contextlib import closing
from http.client import HTTPConnection

MAX_ATTEMPTS = 3


class Supplier:
    def __init__(self, host, port):
        self.address = host, port

    def fetch_copy_count(self, isbn):
        for attempt in range(MAX_ATTEMPTS):
            with closing(HTTPConnection(*self.address, timeout=5)) as connection:
                connection.request("GET", f"/books/{isbn}")
                response = connection.getresponse()
                if response.status != 503:
                    return json.load(response)["copies"]
            time.sleep(0.2 * 2**attempt)
        raise TimeoutError(f"the supplier returned 503 for {MAX_ATTEMPTS} attempts")

    def restock_book(self, stock, isbn):
        stock.add_copies(isbn, self.fetch_copy_count(isbn))
