"""The decision, for each collected item, whether it must run."""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import itemgetter

import pytest

from suitelens.dependencies.changes import Changes, find_changes
from suitelens.dependencies.current_state import CurrentState
from suitelens.subset.affected.fingerprints import ItemIdentity
from suitelens.subset.affected.index import FAILED, SelectionIndex, StoredRecording, TestRecord
from suitelens.subset.groups import find_test_groups


class TestSelector:
    def __init__(self, index: SelectionIndex, current: CurrentState, configuration: dict[str, str]) -> None:
        self._index, self.current, self.configuration = index, current, configuration
        self._known_digests = {*stored.source_digests for stored in index.recordings}
        self._changes: dict[str, Changes] = {}
        self._set_reasons: dict[tuple[str, int], str | None] = {}
        self._first_stale_inputs: dict[str, tuple[int, str]] = {}
        self._records = defaultdict[str, list[tuple[StoredRecording, TestRecord]]](list)
        for stored in index.recordings:
            for key, record in stored.tests.items():
                self._records[key].append((stored, record))

    def get_last_outcome(self, identity: ItemIdentity) -> str:
        return self._records[identity.key][0][1].outcome

    def find_reasons(self, identities: list[ItemIdentity]) -> list[str | None]:
        """Return why each test must run, or None if one of its records is still valid."""
        try:
            return list(map(self._find_reason, identities))
        except ValueError, TypeError, LookupError, AttributeError:  # The checksum is right, but the content is not.
            self._index.discard_recordings()
            self._records.clear()
            return [self._index.problem] * len(identities)

    def _find_reason(self, identity: ItemIdentity) -> str | None:
        if not (records := self._records.get(identity.key)):
            return self._index.problem or "new, or not run yet"
        if (last_outcome := records[0][1].outcome) == FAILED:
            return "failed last time"
        reasons = []
        for stored, record in records:
            if record.outcome == last_outcome:
                if (reason := self._check_record(stored, record, identity)) is None:
                    return None
                reasons.append((self._changes[stored.recording_id].change_count, reason))
        return min(reasons, key=itemgetter(0))[1]  # The other records also differ by edits that were undone.

    def _check_record(self, stored: StoredRecording, record: TestRecord, identity: ItemIdentity) -> str | None:
        session_reason, reasons, _ = self._get_changes(stored)
        if session_reason:
            return session_reason
        for set_id in record.set_ids if reasons else ():
            if (key := (stored.recording_id, set_id)) not in self._set_reasons:
                stale_ids = reasons.keys() & stored.recording.dependency_sets[set_id]
                self._set_reasons[key] = min(map(reasons.__getitem__, stale_ids), default=None)
            if reason := self._set_reasons[key]:
                return reason
        position, reason = self._first_stale_inputs.get(stored.recording_id, (record.cached_input_count, ""))
        if position < record.cached_input_count:
            return reason
        return None if record.item_digest == identity.digest else "parameters, marks or fixtures changed"

    def _get_changes(self, stored: StoredRecording) -> Changes:
        if stored.recording_id not in self._changes:
            if differences := stored.configuration.items() ^ self.configuration.items():
                changes = Changes(f"{min(differences)[0]} changed", {}, sys.maxsize)
            else:
                changes = find_changes(stored.recording, self.current, self._known_digests)
                for position, dependency_id in enumerate(stored.recording.cached_inputs):
                    if reason := changes.reasons.get(dependency_id):
                        self._first_stale_inputs.setdefault(stored.recording_id, (position, reason))
            self._changes[stored.recording_id] = changes
        return self._changes[stored.recording_id]


def add_linked_tests(
    items: Sequence[pytest.Item],
    reasons: list[str | None],
    get_state: Callable[[pytest.Item], tuple[set[str], set[str]]],
) -> None:
    """Add to `reasons` the tests without which a selected test has another outcome, and those that wait for one.

    `get_state` returns the names that the function of a test reads, and those of the shared state that it modifies.
    """
    links = defaultdict[object, list[int]](list)  # The tests that are needed by whichever test requires the key.
    required_keys = defaultdict[int, list[object]](list)
    indexes = {item: index for index, item in enumerate(items)}
    for group_index, group in enumerate(find_test_groups(items[0].config, items)):
        for item in group:
            links[group_index].append(indexes[item])
            required_keys[indexes[item]].append(group_index)
    for index, item in enumerate(items):
        for name in get_state(item)[1]:
            links[item.path, name].append(index)
    pending = [index for index, reason in enumerate(reasons) if reason] if links else []
    while pending:
        item = items[index := pending.pop()]
        for key in (*required_keys[index], *((item.path, name) for name in get_state(item)[0])):
            for other_index in links.pop(key, ()):
                if not reasons[other_index]:
                    reasons[other_index] = "linked to a test that runs"
                    pending.append(other_index)
