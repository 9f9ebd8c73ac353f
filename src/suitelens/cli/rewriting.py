"""The options and output that `suitelens parametrize` and `suitelens mark` share."""

import signal
import sys
from collections.abc import Sequence
from typing import Any, Self

from suitelens.cli import ERROR
from suitelens.cli.arguments import CommandParser
from suitelens.cli.output import write_output
from suitelens.errors import SourceError
from suitelens.paths import get_relative_path
from suitelens.report.formatting import escape_unprintable
from suitelens.rewrite.change import Change, format_unified_diff, write_changes

EXIT_SUCCESS, EXIT_CHANGES_PENDING = 0, 1
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def add_rewrite_options(parser: CommandParser) -> None:
    parser.add_argument("--write", action="store_true", help="change the files instead of showing a diff")
    parser.add_output_options("diff")
    parser.add_config_options()
    parser.add_cache_option()


class ChangeWriter:
    """Writes changes or prints their diff, and reports errors. A failed group of changes does not affect the others.

    Inside its `with` block, each of `STOP_SIGNALS` raises KeyboardInterrupt, but never during `add_changes`. If the
    command fails or is interrupted, leaving the block lists the files that were changed.
    """

    def __init__(self, rootdir: str, *, write_files: bool, output_file: str | None) -> None:
        self.changes: list[Change] = []
        self._rootdir = rootdir
        self._write_files = write_files
        self._output_file = output_file
        self._is_diff_pending = bool(output_file) or not write_files
        self._has_errors = self._defers_signals = self._was_signalled = False
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        for number in STOP_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:
                self._previous_handlers[number] = signal.signal(number, self._handle_signal)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._defers_signals = True
        try:
            if self._write_files and (error_type or self._has_errors):
                for change in self.changes:
                    print_status(f"changed: {get_relative_path(change.source.path, self._rootdir)}")
            if error_type and self._write_files and self.changes:
                self.write_diff()
        finally:
            for number, handler in self._previous_handlers.items():
                signal.signal(number, handler)

    def add_changes(self, changes: Sequence[Change], description: str = "") -> bool:
        """Apply all of `changes` or none, and return whether they were applied. Then write `description` to stdout."""
        if not self._write_files:
            self.changes += changes
            return True
        self._defers_signals = True
        try:
            write_changes(changes, self.changes)
            if description:
                write_output(description)
            return True
        except SourceError as error:
            self.report_error(error)
            return False
        finally:
            self._defers_signals = False
            if self._was_signalled:
                raise KeyboardInterrupt

    def write_diff(self) -> None:
        """Write the diff to the output file, or to stdout unless the changes were written. It does so only once."""
        if self._is_diff_pending:
            self._is_diff_pending = False
            diffs = (format_unified_diff(change, self._rootdir) for change in self.changes)
            write_output("".join(diffs), self._output_file)

    def report_error(self, error: SourceError | str) -> None:
        if isinstance(error, SourceError):
            error = f"{get_relative_path(error.path, self._rootdir)}:{error.line}: {error.cause}"
        print_status(f"suitelens: error: {error}")
        self._has_errors = True

    @property
    def exit_code(self) -> int:
        if self._has_errors:
            return ERROR
        return EXIT_CHANGES_PENDING if self.changes and not self._write_files else EXIT_SUCCESS

    def _handle_signal(self, *_: object) -> None:
        """Raise only for the first signal, so that a second one cannot abort the clean-up."""
        was_signalled, self._was_signalled = self._was_signalled, True
        if not (was_signalled or self._defers_signals):
            raise KeyboardInterrupt


def print_status(line: str) -> None:
    print(escape_unprintable(line), file=sys.stderr)
