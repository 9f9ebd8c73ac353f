"""The state of every cache input, measured at most once in a run."""

import os
import sys
import time
lazy from collections.abc import Sequence

from suitelens.cache import fingerprints
from suitelens.cache.fingerprints import ABSENT, get_stat_signature, stat_or_none
lazy from suitelens.inputs import Input

type InputState = tuple[str, str]
"""A fingerprint and a stat signature. The signature is empty if an equal one would not prove the input unchanged."""

SECOND_NS = 10**9
TIMESTAMP_MARGIN_NS = 16_000_000
"""The longest clock tick of a file system with sub-second timestamps."""
WHOLE_SECOND_TIMESTAMP_MARGIN_NS = 2 * SECOND_NS
CLOCK_REALTIME_COARSE = 5  # Linux's clock ID, for which the `time` module has no constant.
INIT_FILE = "__init__.py"
MODULE_SUFFIXES = (".py", ".pyc", ".so", ".pyd")


def read_file_clock_ns() -> int:
    """Return the time of the clock that file timestamps are taken from.

    On Linux that clock advances only on a timer interrupt. It lags `time.time_ns()` without bound while the CPU that
    handles the interrupt is not scheduled, as on a busy virtual machine.
    """
    return time.clock_gettime_ns(CLOCK_REALTIME_COARSE) if sys.platform == "linux" else time.time_ns()


class InputSnapshot:
    """Fingerprints of cache inputs.

    Create it before reading any input: a result is not cached if one of its inputs changes after creation.
    """

    def __init__(self, arguments: Sequence[str] = ()) -> None:
        self._arguments = tuple(arguments)
        self._start_time_ns = time.time_ns()
        self._file_clock_start_ns = read_file_clock_ns()
        self._states: dict[Input, InputState] = {}
        self._is_unchanged: dict[Input, bool] = {}
        self._directory_signatures: dict[str, str] = {}
        self._module_files_by_directory: dict[str, dict[str, list[str]]] = {}

    def get_state(self, input: Input, previous_state: InputState = ("", "")) -> InputState:
        """Return the state of `input`. It is not read again if its stat signature equals that of `previous_state`."""
        state = self._states.get(input)
        if state is None:
            state = self._states[input] = self._measure_input(input, previous_state)
        return state

    def is_unchanged_since_start(self, input: Input, rootdir: str) -> bool:
        """Return whether `input` certainly did not change between this snapshot's creation and its measurement."""
        fingerprint, _ = self.get_state(input)
        if input not in self._is_unchanged:
            self._is_unchanged[input] = not self._may_have_changed(input, fingerprint, rootdir)
        return self._is_unchanged[input]

    def has_changed(self, input: Input) -> bool:
        """Return whether `input` is a file that has changed since it was measured."""
        _, signature = self._states[input]
        if input[0] != "file" or not signature:
            return False
        return (status := stat_or_none(input[1])) is None or get_stat_signature(status) != signature

    def _measure_input(self, input: Input, previous_state: InputState) -> InputState:
        kind, name = input
        if kind == "file" or kind == "listing":
            if (status := stat_or_none(name)) is None:
                return ABSENT, ""
            if (signature := get_stat_signature(status)) == previous_state[1]:
                return previous_state
            if kind == "file":
                fingerprint, has_links = fingerprints.fingerprint_file(name, status), False
            else:
                fingerprint, has_links = fingerprints.fingerprint_directory(name)
            return fingerprint, "" if has_links or self.is_recent(status) else signature
        match kind:
            case "exists":
                return fingerprints.get_file_type(stat_or_none(name)), ""
            case "real_path":
                return os.path.realpath(name), ""
            case "module":
                return self._measure_module(name, previous_state)
            case "distributions":
                return fingerprints.compute_digest(fingerprints.list_distribution_metadata(name)), ""
            case "environment":
                return fingerprints.fingerprint_variable(name), ""
            case "arguments":
                return fingerprints.compute_digest(self._arguments), ""
        return "", ""

    def _measure_module(self, path: str, previous_state: InputState) -> InputState:
        """Return the names of the module files at `path`, and the stat signature of the parent directory.

        That signature does not cover a package's `__init__.py`, which is checked separately.
        """
        directory, _, name = path.rpartition(os.sep)
        if (signature := self._directory_signatures.get(directory)) is None:
            status = stat_or_none(directory + os.sep)
            signature = get_stat_signature(status) if status and not self.is_recent(status) else ""
            self._directory_signatures[directory] = signature
        if signature and signature == previous_state[1]:
            names = previous_state[0].split("/")
            if name not in names or (INIT_FILE in names) == os.path.isfile(f"{path}{os.sep}{INIT_FILE}"):
                return previous_state
        return "/".join(map(os.path.basename, self._find_module_files(path))), signature

    def _may_have_changed(self, input: Input, fingerprint: str, rootdir: str) -> bool:
        kind, name = input
        if kind == "module":
            return any(self.is_recent(stat_or_none(path)) for path in self._find_module_files(name) if path != name)
        if kind not in ("file", "listing", "exists"):
            return kind == "outside"
        directory = os.path.dirname(name)
        if fingerprint == ABSENT:
            # A recent parent directory means that the path may just have been removed. Two kinds of directory change
            # too often for that test: those above the project, such as /tmp, and those that this run writes to.
            is_tracked = kind != "exists" or (directory + os.sep).startswith(rootdir + os.sep)
            is_tool_directory = os.path.basename(directory) in fingerprints.TOOL_DIRECTORIES
            return is_tracked and not is_tool_directory and self.is_recent(stat_or_none(directory))
        if kind == "exists":
            return self.is_recent(stat_or_none(name)) and self.is_recent(stat_or_none(directory))
        return not self._states[input][1] and ((status := stat_or_none(name)) is None or self.is_recent(status))

    def is_recent(self, status: os.stat_result | None) -> bool:
        """Return whether the file changed after this snapshot's creation, or up to one clock tick before it.

        Two changes within one tick of the file system's clock can have the same stat signature.
        """
        if status is None:
            return False
        change_time_ns = status.st_mtime_ns if os.name == "nt" else status.st_ctime_ns
        margin_ns = TIMESTAMP_MARGIN_NS if change_time_ns % SECOND_NS else WHOLE_SECOND_TIMESTAMP_MARGIN_NS
        return change_time_ns >= min(self._start_time_ns - margin_ns, self._file_clock_start_ns)

    def _find_module_files(self, path: str) -> list[str]:
        """Return the files and directories that an import could find at `path`, which has no suffix."""
        directory, _, name = path.rpartition(os.sep)
        if directory not in self._module_files_by_directory:
            paths_by_stem = self._module_files_by_directory[directory] = {}
            for entry in sorted(fingerprints.list_directory(directory + os.sep)):
                if "." not in entry or entry.endswith(MODULE_SUFFIXES):
                    paths_by_stem.setdefault(entry.partition(".")[0], []).append(directory + os.sep + entry)
        matches = self._module_files_by_directory[directory].get(name, [])
        init_path = f"{path}{os.sep}{INIT_FILE}"
        return [*matches, init_path] if path in matches and os.path.isfile(init_path) else matches
