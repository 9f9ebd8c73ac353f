"""The inputs that a cached result depends on. A result is stale when the fingerprint of one of them changes."""

from typing import Literal, NamedTuple

type InputKind = Literal[
    "file",  # The content of the file at this path.
    "listing",  # The entry names of this directory, except tool directories such as `__pycache__`.
    "test_listing",  # The same, but only the entries from which pytest collects without a plugin.
    "exists",  # Whether this path is a file, a directory or absent.
    "link",  # The target of this path, if it is a symbolic link.
    "real_path",  # This path with all symbolic links resolved.
    "status",  # The mode, size and modification time of this path.
    "installed",  # A file of a distribution, identified by its size, modification time and inode.
    "source",  # The Python file at this path, except for the bodies of functions that were not executed.
    "environment",  # The value of this environment variable.
    "module",  # The files that an import would find at this path, which has no suffix.
    "modules",  # The entries of this directory that match the name of a module that was searched for.
    "distributions",  # The distributions that are installed in this directory.
    "day",  # The current date. The name is empty.
    "outside",  # An input that cannot be validated, such as a server's response. It prevents caching.
    "arguments",  # The whole command line, including paths and `-k`. The name is empty.
]
type Input = tuple[InputKind, str]

UNVERIFIABLE_INPUT: Input = ("outside", "")


class RecordedDependencies(NamedTuple):
    """What a run executed and read, as plain data that can be sent between processes."""

    inputs: list[tuple[str, str, str | None]]
    """The kind and name of each input, and its fingerprint if that was computed at the time of use."""
    executed_lines: dict[str, list[int]]
    """For each project module that is not an input as a whole, the first lines of the functions that were executed."""
    module_names: list[str]
    """The last component of each module name that an import searched for."""
    unverifiable_input: str | None
    """Describes an input that cannot be validated, such as a server's response."""
