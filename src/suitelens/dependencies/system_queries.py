"""The commands and kernel files that only describe the system, and the inputs that determine what they say."""

import os
import sys
from collections.abc import Iterator

from suitelens.inputs import Input

STABLE_KERNEL_PREFIXES = ("/sys/", "/proc/sys/", "/proc/version")
"""These files say the same to every process, so their content can be compared."""
BOOT_ID: Input = ("file", "/proc/sys/kernel/random/boot_id")

QUERY_INPUTS: frozendict[tuple[str, ...], tuple[Input, ...]] = frozendict(
    {
        ("locale", "-a"): (
            *(("listing", "/usr/lib/locale"), ("listing", "/usr/share/locale"), ("environment", "LOCPATH")),
            ("file", "/usr/lib/locale/locale-archive"),
        ),
        ("ldconfig", "-p"): (("file", "/etc/ld.so.cache"),),  # `ctypes.util.find_library`
        ("uname", "-p"): (),  # `platform.processor`
        ("file", "-b", os.path.realpath(sys.executable)): (),  # `platform.architecture`
        ("git", "version"): (),  # GitPython
        ("git", "--version"): (),
    }
)
"""By the name of the program and its arguments. Other commands cannot be validated, not even with `--version`: the
program may be a launcher that reads a configuration file."""


def find_query_inputs(command: tuple[str, ...]) -> list[Input] | None:
    """Return the inputs that determine the output of `command`, or None if they are unknown."""
    inputs = QUERY_INPUTS.get((os.path.basename(command[0]), *command[1:])) if command else None
    return None if inputs is None else [*_iter_program_inputs(command[0]), *inputs]


def _iter_program_inputs(program: str) -> Iterator[Input]:
    """Yield the inputs that determine which file is executed for `program`, and that file."""
    if not os.path.dirname(program):
        yield "environment", "PATH"
    for directory in [""] if os.path.dirname(program) else os.get_exec_path():
        yield "installed", (path := os.path.abspath(os.path.join(directory, program)))
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return
