"""The cached output of a whole command, replayed when none of its inputs has changed."""

import os
lazy from collections.abc import Iterable, Sequence

from suitelens.cache.directory import iter_candidate_rootdirs
lazy from suitelens.cache.snapshot import InputSnapshot
lazy from suitelens.cache.store import Cache, CacheBucket
lazy from suitelens.inputs import Input


class CommandOutput:
    """The exit code and output of a command. It is a plain class because `typing` and `dataclasses` import slowly."""

    __slots__ = ("destination", "exit_code", "results", "summary")

    def __init__(self, exit_code: int, results: bytes, summary: str = "", destination: str | None = None) -> None:
        self.exit_code = exit_code
        self.results = results
        self.summary = summary
        """The text for stderr."""
        self.destination = destination
        """The path that `results` is written to, or None for stdout."""


def load_cached_output(command: str, arguments: Sequence[str], *key: object) -> CommandOutput | None:
    """Return the valid cached output of `command`, if any. `key` is whatever else affects it, such as color."""
    snapshot = InputSnapshot(arguments)
    for rootdir in iter_candidate_rootdirs(arguments, os.getcwd()):
        bucket = _open_output_bucket(Cache(rootdir, snapshot), command, arguments, key)
        if (metadata := bucket.load_value("metadata")) is None or (results := bucket.load_value("results")) is None:
            continue
        exit_code, _, remainder = metadata.decode(errors="surrogateescape").partition("\0")
        destination, _, summary = remainder.partition("\0")
        if exit_code.isdecimal() and (not destination or is_output_file_argument(arguments, destination)):
            bucket.flush()
            return CommandOutput(int(exit_code), results, summary, destination or None)
    return None


def store_output(
    cache: Cache, command: str, arguments: Sequence[str], output: CommandOutput, inputs: Iterable[Input], *key: object
) -> None:
    bucket = _open_output_bucket(cache, command, arguments, key)
    metadata = f"{output.exit_code}\0{output.destination or ''}\0{output.summary}".encode(errors="surrogateescape")
    inputs = frozenset(inputs)
    bucket.store_value("metadata", metadata, inputs)
    bucket.store_value("results", output.results, inputs)
    bucket.flush()


def _open_output_bucket(cache: Cache, command: str, arguments: Sequence[str], key: tuple[object, ...]) -> CacheBucket:
    return cache.open_bucket(f"{command}_output", os.getcwd(), tuple(arguments), key)


def is_output_file_argument(arguments: Sequence[str], path: str) -> bool:
    """Return whether `arguments` name `path` as the output file. A cache from another checkout is not trusted."""
    pairs = zip(arguments, arguments[1:], strict=False)  # noqa: RUF007
    return f"--output-file={path}" in arguments or ("--output-file", path) in pairs
