"""The baseline file: findings that a suite already had, so that only new findings fail the check."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple
lazy import fcntl

from suitelens.check.findings import Finding
from suitelens.config.settings import Settings
from suitelens.errors import UsageError
from suitelens.filesystem import resolves_inside, write_output_file
from suitelens.paths import is_inside

FORMAT_VERSION = 1
DEFAULT_FILE_NAME = "suitelens-baseline.json"


class BaselineEntry(NamedTuple):
    """The field names are the keys in the file."""

    path: str
    rule: str
    group: tuple[str, ...]
    """The node IDs of a finding about a group of siblings. Empty for other findings."""
    fingerprint: str
    code_hashes: tuple[str, ...]
    """Optional. Without them, a renamed finding is new."""


class Baseline:
    def __init__(self, entries: Iterable[BaselineEntry] = ()) -> None:
        self.entries = sorted(entries)
        self._fingerprints = {entry.fingerprint for entry in self.entries}
        self._group_fingerprints: dict[tuple[str, str], set[str]] = defaultdict(set)
        for entry in self.entries:
            for nodeid in entry.group:
                self._group_fingerprints[entry.rule, nodeid].add(entry.fingerprint)

    def find_new(self, findings: list[Finding], missing_paths: Container[str]) -> list[Finding]:
        """Return the `findings` that have no entry. `missing_paths` are those of the entries whose files are gone.

        An entry that matches nothing by name accepts one finding with its code, in its own file if that still exists.
        """
        matches = [self._match_by_name(finding) for finding in findings]
        used_fingerprints = set().union(*matches)
        entries_by_code: dict[tuple[str, str], list[BaselineEntry]] = defaultdict(list)
        for entry in self.entries:
            for code_hash in set(entry.code_hashes):
                entries_by_code[entry.rule, code_hash].append(entry)
        new_findings = []
        for finding in (finding for finding, fingerprints in zip(findings, matches, strict=True) if not fingerprints):
            for entry in entries_by_code[finding.rule, finding.code_hashes[0]]:
                may_be_renamed = entry.path == finding.path or entry.path in missing_paths
                is_available = may_be_renamed and entry.fingerprint not in used_fingerprints
                if is_available and Counter(finding.code_hashes) <= Counter(entry.code_hashes):
                    used_fingerprints.add(entry.fingerprint)
                    break
            else:
                new_findings.append(finding)
        return new_findings

    def _match_by_name(self, finding: Finding) -> set[str]:
        """Return the fingerprints of the matching entries. A group matches one that has all its tests."""
        if group := _get_group(finding):
            return set.intersection(*(self._group_fingerprints[finding.rule, nodeid] for nodeid in group))
        return self._fingerprints & {finding.fingerprint}

    def replace_findings(
        self, findings: Iterable[Finding], checked_paths: frozenset[str], codes: list[str], rootdir: str
    ) -> Baseline:
        """Replace the entries for the rules `codes` in `checked_paths` with `findings`. Drop those of deleted files."""
        entries = [
            entry
            for entry in self.entries
            if not (entry.path in checked_paths and entry.rule in codes)
            and os.path.exists(os.path.join(rootdir, entry.path))
        ]
        for finding in findings:
            group = _get_group(finding)
            entries.append(BaselineEntry(finding.path, finding.rule, group, finding.fingerprint, finding.code_hashes))
        return Baseline(entries)


def get_baseline_path(settings: Settings, rootdir: str) -> str:
    if settings.check.baseline and settings.path:
        return os.path.normpath(os.path.join(os.path.dirname(settings.path), settings.check.baseline))
    return os.path.join(rootdir, DEFAULT_FILE_NAME)


def read_baseline(path: str, *, required: bool) -> Baseline:
    """Read the baseline at `path`. A missing file is an empty baseline, unless `required` is true."""
    try:
        with open(path, "rb") as file:
            document = json.load(file)
        if document["version"] > FORMAT_VERSION:
            raise UsageError(f"{path}: this baseline is of version {document['version']}; upgrade suitelens to read it")
        return Baseline(map(_parse_entry, document["findings"]))
    except FileNotFoundError:
        if required:
            raise UsageError(f"{path}: there is no such baseline; --write-baseline creates it") from None
        return Baseline()
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: is not valid JSON: {error}") from None
    except (KeyError, TypeError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else "a value has the wrong type"
        raise UsageError(f"{path}: is not a baseline: {cause}") from None


@contextmanager
def lock_baseline(path: str) -> Iterator[None]:
    """Exclude other processes between reading the baseline at `path` and writing it.

    The lock is on the directory, because the file is replaced. Windows and some network filesystems cannot lock one.
    """
    with ExitStack() as stack:
        with suppress(OSError, ImportError):
            os.makedirs(directory := os.path.dirname(os.path.realpath(path)), exist_ok=True)
            stack.callback(os.close, descriptor := os.open(directory, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def check_default_baseline(path: str, settings: Settings, rootdir: str) -> None:
    """Raise UsageError if a symlink, which may come with someone else's checkout, leads `path` out of the project."""
    directory = os.path.dirname(settings.path) if settings.path and settings.check.baseline else rootdir
    if is_inside(path, directory) and not resolves_inside(path, directory):
        raise UsageError(f"{path}: is a link out of the project: to write it anyway, name it with --baseline")


def write_baseline(baseline: Baseline, path: str) -> None:
    """Write one entry per line, to keep diffs and merge conflicts small."""
    lines = (json.dumps({key: value for key, value in entry._asdict().items() if value}) for entry in baseline.entries)
    text = f'{{"version": {FORMAT_VERSION}, "findings": [\n' + ",\n".join(lines) + "\n]}\n"
    try:
        write_output_file(path, text)
    except OSError as error:
        raise UsageError(f"{path}: cannot be written: {error.strerror}") from None


def _parse_entry(row: dict[str, str]) -> BaselineEntry:
    path, group, code_hashes = row["path"], tuple(row.get("group", ())), tuple(row.get("code_hashes", ()))
    entry = BaselineEntry(path, row["rule"], group, row["fingerprint"], code_hashes)
    if not all(isinstance(value, str) for value in (path, entry.rule, entry.fingerprint, *group, *code_hashes)):
        raise TypeError(f"baseline entry has a value that is not a string: {row}")
    return entry


def _get_group(finding: Finding) -> tuple[str, ...]:
    return finding.tests if len(finding.highlights) > 1 else ()
