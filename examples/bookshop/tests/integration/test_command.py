import subprocess
import sys

import pytest

from tests.conftest import VALID_ISBN

pytestmark = pytest.mark.medium


@pytest.fixture
def bookshop(pytestconfig):
    def run_bookshop(*arguments):
        command = [sys.executable, "-m", "bookshop", *arguments]
        return subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)

    return run_bookshop


def test_valid_isbn_exits_with_zero(bookshop):
    assert bookshop(VALID_ISBN).returncode == 0


def test_invalid_isbn_is_reported(bookshop):
    assert bookshop("123").stdout == "not an ISBN: 123\n"
