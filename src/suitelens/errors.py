"""The errors that a user can cause. Each message names the file or option, and the cause."""


class SuitelensError(Exception):
    """An error that is reported as a single message, without a traceback."""


class UsageError(SuitelensError):
    """An invalid option, argument or setting."""


class SourceError(SuitelensError):
    """A Python file that cannot be read, parsed or written."""

    def __init__(self, path: str, line: int, cause: str) -> None:
        super().__init__(path, line, cause)
        self.path = path
        self.line = line
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.cause}"
