"""Read, decode and parse Python files."""

import ast
import io
import os
import stat
import sys
import tokenize
import warnings
from functools import cached_property
from typing import Self

from suitelens.errors import SourceError

MAX_FILE_BYTES = 20_000_000
PYTHON_VERSION = f"Python {sys.version_info.major}.{sys.version_info.minor}"
"""Included in syntax errors, because the file may be written for a newer version."""


class Source:
    """One Python file: `data` is its bytes, and `text` is `data` decoded with the line endings preserved."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path = path
        self.data = data
        try:
            self.encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
            self.text = data.decode(self.encoding)
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise SourceError(path, line, f"is not valid {error.encoding}: {error.reason}") from None
        except (SyntaxError, LookupError) as error:
            raise SourceError(path, 1, f"cannot be decoded: {error}") from None

    @classmethod
    def read(cls, path: str) -> Self:
        """Read the file at `path`. Raise SourceError if it is not a readable regular file within `MAX_FILE_BYTES`."""
        try:
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                raise SourceError(path, 1, "is not a regular file")
            if status.st_size > MAX_FILE_BYTES:
                raise SourceError(path, 1, f"is larger than the limit of {MAX_FILE_BYTES:,} bytes")
            with open(path, "rb") as file:
                return cls(path, file.read())
        except OSError as error:
            raise SourceError(path, 1, f"cannot be read: {error.strerror}") from None

    @cached_property
    def tree(self) -> ast.Module:
        return parse_source(self.text, self.path)

    @cached_property
    def lines(self) -> list[str]:
        return split_lines(self.text)


def split_lines(text: str) -> list[str]:
    """Split `text` as Python's parser does, keeping the line endings. A form feed does not end a line."""
    return io.StringIO(text, newline="").readlines()


def parse_source(text: str, path: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Reporting invalid escape sequences is the job of the user's linter.
            return ast.parse(text, path)
    except SyntaxError as error:
        raise SourceError(path, error.lineno or 1, f"syntax error: {error.msg} ({PYTHON_VERSION})") from None
    except ValueError as error:
        raise SourceError(path, 1, f"syntax error: {error}") from None
    except RecursionError, MemoryError:
        raise SourceError(path, 1, "is nested too deeply for Python's parser") from None
