"""Names and fingerprints of inputs that stay the same in another checkout, on another day, with other mtimes."""

import os
import stat
import sys
from collections.abc import Mapping

from suitelens.cache import fingerprints
from suitelens.cache.fingerprints import ABSENT, compute_digest, stat_or_none
from suitelens.dependencies.measurement import fingerprint_modules, measure_input
from suitelens.dependencies.origins import INSTALLATION_DIRECTORIES, OWN_PREFIX
from suitelens.filesystem import walk_directory
from suitelens.paths import get_relative_path, is_inside

PREFIX_PLACEHOLDER, ROOTDIR_PLACEHOLDER = "<prefix>", "<rootdir>"
PER_RUN_VARIABLE_PREFIXES = (
    "PYTEST_CURRENT_TEST",
    "PYTEST_XDIST_",
    "PYTEST_VERSION",
    "COV_CORE_",
    "SUITELENS_CACHE_DIR",
)
NEUTRAL_VARIABLES = frozenset(
    {"PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED", "PYTHONPYCACHEPREFIX", "PYTHONSTARTUP", "PYTEST_ADDOPTS"}
)
"""They change no outcome, or only through pytest's options, which are an input themselves."""
FINGERPRINT_LENGTH = 16
OPTION_INPUT = "option"
NAMED_INPUTS = frozenset({"environment", OPTION_INPUT})
"""The kinds of input whose name is not a path."""


def is_tracked_variable(name: str) -> bool:
    return not (name.startswith(PER_RUN_VARIABLE_PREFIXES) or name in NEUTRAL_VARIABLES)


class PortableInputs:
    """Measures each input once, until `clear_cache`. Variables are read from `environment`."""

    def __init__(self, rootdir: str, environment: Mapping[str, str]) -> None:
        self.rootdir = rootdir
        self.options: Mapping[str, object] = {}
        """The values of pytest's options, once they are parsed."""
        self._environment = {
            name: self.replace_directories(value) for name, value in environment.items() if is_tracked_variable(name)
        }
        self._fingerprints: dict[tuple[str, str], str] = {}
        self._listings: dict[str, dict[str, list[str]]] = {}

    def encode_path(self, path: str) -> str:
        """Return `path` relative to the environment's prefix or to the rootdir, unless they share no directory."""
        if is_inside(path, sys.prefix) and not is_inside(self.rootdir, sys.prefix):
            return PREFIX_PLACEHOLDER + path.removeprefix(sys.prefix)
        is_nearby = path.split(os.sep)[:2] == self.rootdir.split(os.sep)[:2]
        return get_relative_path(path, self.rootdir) if is_nearby else path

    def decode_path(self, name: str) -> str:
        if name.startswith(PREFIX_PLACEHOLDER):
            return sys.prefix + name.removeprefix(PREFIX_PLACEHOLDER)
        path = os.path.join(self.rootdir, name)
        return os.path.normpath(path) if name.startswith(os.curdir) else path

    def replace_directories(self, text: str) -> str:
        if os.path.dirname(self.rootdir) != self.rootdir:
            text = text.replace(self.rootdir, ROOTDIR_PLACEHOLDER)
        return text.replace(sys.prefix, PREFIX_PLACEHOLDER)

    def measure_input(self, kind: str, name: str) -> str:
        """Return the current fingerprint of an input. For all kinds but `NAMED_INPUTS`, `name` is an encoded path."""
        if (fingerprint := self._fingerprints.get((kind, name))) is None:
            fingerprint = self._fingerprints[kind, name] = self._compute_fingerprint(kind, name)[:FINGERPRINT_LENGTH]
        return fingerprint

    def clear_cache(self) -> None:
        self._fingerprints.clear()
        self._listings.clear()

    def _compute_fingerprint(self, kind: str, name: str) -> str:
        if kind == "environment":
            return fingerprints.fingerprint_variable(name, self._environment)
        if kind == OPTION_INPUT:
            return compute_digest(self.replace_directories(repr(self.options.get(name))))
        path = self.decode_path(name)
        if kind == "module":
            directory, module_name = os.path.split(path)
            entry_names = fingerprint_modules(self._list_by_stem(directory).get(module_name, ()), (module_name,))
            return entry_names and compute_digest(entry_names, os.path.exists(os.path.join(path, "__init__.py")))
        if kind == "status":  # The content stands in for the size and the modification time.
            if (status := stat_or_none(path)) is None:
                return ABSENT
            return compute_digest(status.st_mode & stat.S_IRWXU, self.measure_input("file", name))
        if kind == "link":
            return (target := measure_input(kind, path)[0]) and compute_digest(self.replace_directories(target))
        if kind == "file" and (status := stat_or_none(path)) and status.st_size > fingerprints.MAX_HASHED_FILE_BYTES:
            return _hash_large_file(path)
        return measure_input(kind, path)[0]

    def _list_by_stem(self, directory: str) -> dict[str, list[str]]:
        if directory not in self._listings:
            listing = self._listings[directory] = {}
            for name in fingerprints.list_directory(directory):
                listing.setdefault(name.partition(".")[0], []).append(name)
        return self._listings[directory]


def fingerprint_distributions() -> dict[str, str]:
    """Return a fingerprint for each distribution on `sys.path`, by name. For most, that is the version."""
    versions: dict[str, set[str]] = {}
    for directory in sys.path:
        for entry_name in fingerprints.list_distribution_metadata(str(directory)):
            name, _, version = entry_name.rpartition(".")[0].partition("-")
            if entry_name.endswith("-info") and (
                version or (str(directory) + os.sep).endswith(INSTALLATION_DIRECTORIES)
            ):
                build = _fingerprint_build(os.path.join(directory, entry_name))
                versions.setdefault(name.lower(), set()).add(build or version)
    distributions = {name: " ".join(sorted(builds)) for name, builds in versions.items()}
    if not any(directory in OWN_PREFIX for directory in INSTALLATION_DIRECTORIES):  # Its code is never traced.
        paths = [path for _, paths in walk_directory(OWN_PREFIX) for path in paths]
        distributions["suitelens"] = compute_digest([measure_input("file", path)[0] for path in paths])
    return distributions


def _fingerprint_build(metadata_directory: str) -> str:
    """Return "" for a release. The version of a build from a directory or a repository says nothing about its code."""
    if not (origin := _read_file(metadata_directory, "direct_url.json")):
        return ""
    is_editable = b'"editable":true' in origin.replace(b" ", b"")  # Its modules are project code.
    records = [] if is_editable else _read_file(metadata_directory, "RECORD").splitlines()
    code_records = sorted(
        line for line in records if not (line.startswith(b"..") or b"-info/" in line or b".pyc," in line)
    )
    return compute_digest(code_records, _read_file(metadata_directory, "entry_points.txt"))


def _read_file(directory: str, name: str) -> bytes:
    try:
        with open(os.path.join(directory, name), "rb") as file:
            return file.read()
    except OSError:
        return b""


def _hash_large_file(path: str) -> str:
    try:
        with open(path, "rb") as file:
            chunks = iter(lambda: file.read(fingerprints.MAX_HASHED_FILE_BYTES), b"")
            return compute_digest(list(map(fingerprints.hash_bytes, chunks)))
    except OSError:
        return fingerprints.UNREADABLE
