import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from bookshop.stock import Stock
from bookshop.supplier import Supplier


class SupplierHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(503 if self.path.endswith("/bestseller") else 200)
        self.end_headers()
        self.wfile.write(b'{"copies": 12}')

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="session")
def supplier():
    with HTTPServer(("127.0.0.1", 0), SupplierHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield Supplier(*server.server_address)
        server.shutdown()


@pytest.fixture
def stock(tmp_path):
    stock = Stock(tmp_path / "stock.db")
    yield stock
    stock.close()
