"""The argument parser that all commands share."""

import argparse
import functools
import os
from collections.abc import Sequence
from typing import Any, NoReturn, override
lazy from difflib import get_close_matches

from suitelens.cli import COMMANDS
from suitelens.cli.output import write_output
from suitelens.errors import UsageError
from suitelens.nodeids import get_nodeid_path
lazy from suitelens.filesystem import find_protection_reason

OUTPUT_OPTIONS = ("output_file", "html")
INPUT_OPTIONS = ("paths", "results", "compare", "baseline", "config_file")


class CommandParser(argparse.ArgumentParser):
    def __init__(self, command: str, *, examples: Sequence[str], usage: str | None = None) -> None:
        self._writes_results = command in ("audit", "report", "size")
        super().__init__(
            prog=f"suitelens {command}",
            usage=usage,
            description=f"{COMMANDS[command]}.",
            epilog="examples:\n" + "\n".join(f"  {example}" for example in examples),
            # Without `width`, the first add_argument() imports shutil, which imports the compression modules.
            formatter_class=functools.partial(argparse.RawDescriptionHelpFormatter, width=80),
            allow_abbrev=False,  # A prefix of one of these options could be a complete pytest option.
        )

    def add_output_options(self, *formats: str, default_exception: str = "") -> None:
        """Add --output-format and --output-file. The first of `formats` is the default.

        `default_exception` completes the help text "default: ..., unless". If it is given, the option defaults to None
        and the command selects the format.
        """
        default, suffix = (None, f", unless {default_exception}") if default_exception else (formats[0], "")
        self.add_argument("--output-format", choices=formats, default=default, help=f"default: {formats[0]}{suffix}")
        self.add_argument("--output-file", metavar="FILE", help="write the results here instead of to stdout")

    def add_cache_option(self) -> None:
        self.add_argument("--no-cache", action="store_true", help="neither read nor write the cache")

    def add_config_options(self) -> None:
        """Add pytest's options that select a configuration. `get_config_arguments` converts them back."""
        self.add_argument("-c", "--config-file", metavar="FILE", help="use this pytest configuration file")
        self.add_argument("--rootdir", metavar="DIR", help="pytest's rootdir, if it is not the one found from here")
        self.add_argument("-o", "--override-ini", metavar="NAME=VALUE", action="append", help="set a pytest setting")

    def _reject_destructive_outputs(self, options: argparse.Namespace, other_arguments: list[str]) -> None:
        """Raise UsageError, before the command does any work, if an output would replace a source file or an input."""
        values = {name: value if isinstance(value, list) else [value] for name, value in vars(options).items()}
        for name in OUTPUT_OPTIONS:
            if not (path := getattr(options, name, None)):
                continue
            kind = "results" if self._writes_results and name == "output_file" else None
            if reason := find_protection_reason(path, kind):
                raise UsageError(f"{path}: {reason}")
            inputs = [*other_arguments, *(*values.get(other, ()) for other in INPUT_OPTIONS)]
            real_paths = {os.path.realpath(get_nodeid_path(value)) for value in inputs if value}
            if os.path.isfile(path) and os.path.realpath(path) in real_paths:
                raise UsageError(f"{path}: it is an input of this command, so it is not overwritten")

    @override
    def parse_known_args(self, *arguments: Any, **keywords: Any) -> Any:
        self._reject_destructive_outputs(*(parsed := super().parse_known_args(*arguments, **keywords)))
        return parsed

    @override
    def parse_intermixed_args(self, args: Any = None) -> argparse.Namespace:  # type: ignore[override]
        self._reject_destructive_outputs(options := super().parse_intermixed_args(args), [])
        return options

    def reject_misspelled_options(self, unknown_arguments: Sequence[str]) -> None:
        """Raise UsageError if one of `unknown_arguments` resembles an option of this parser.

        Use it when the arguments are treated as pytest's, but pytest does not run and so cannot reject them.
        """
        for option in (argument.partition("=")[0] for argument in unknown_arguments if argument.startswith("--")):
            if matches := get_close_matches(option, self._option_string_actions, n=1, cutoff=0.9):
                self.error(f"unknown option {option}: did you mean {matches[0]}?")

    @override
    def print_help(self, file: object = None) -> None:
        self.formatter_class = argparse.RawDescriptionHelpFormatter
        write_output(self.format_help())  # argparse's own print_help() ignores write errors.

    @override
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def get_config_arguments(options: argparse.Namespace) -> list[str]:
    """Return the pytest arguments for the options of `add_config_options`."""
    pairs = [("--config-file", options.config_file), ("--rootdir", options.rootdir)]
    if options.config_file and not os.path.exists(options.config_file):
        raise UsageError(f"{options.config_file}: there is no such configuration file")
    overrides = [f"--override-ini={override}" for override in options.override_ini or ()]
    return [*(f"{option}={os.path.abspath(path)}" for option, path in pairs if path), *overrides]
