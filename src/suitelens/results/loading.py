"""Load a results file without pydantic, which a pytest run must not import: the suite may pin its own release."""

import json
from dataclasses import fields
from typing import Any

from suitelens.errors import UsageError
from suitelens.results.document import FORMAT_VERSION, RecordedTest, disable_gc
from suitelens.sizes import TestSize

_JSON_TYPES: frozendict[object, tuple[type, ...]] = frozendict(
    {
        str: (str,),
        bool: (bool,),
        float: (float, int),
        float | None: (float, int, type(None)),
        TestSize | None: (str, type(None)),
    }
)
_SCALAR_FIELDS = frozendict(
    {key.name: _JSON_TYPES[key.type] for key in fields(RecordedTest) if key.type in _JSON_TYPES}
)


def load_document(path: str) -> dict[str, Any]:
    """Return the JSON object in the results file at `path`, of which only the version is validated."""
    try:
        with open(path, "rb") as file:
            document: dict[str, Any] = json.load(file)
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: damaged results file: not valid JSON: {error}") from None
    _check_version(document, path)
    return document


@disable_gc()
def read_sizes_and_durations(path: str) -> list[RecordedTest]:
    """Return the tests in the results file at `path`, without their evidence."""
    if not isinstance(entries := load_document(path).get("tests"), list):
        raise UsageError(f"{path}: damaged results file: tests: not a list")
    tests = []
    for index, entry in enumerate(entries):
        try:
            tests.append(_build_test(entry))
        except ValueError as error:
            raise UsageError(f"{path}: damaged results file: tests.{index}: {error}") from None
    return tests


def _build_test(entry: object) -> RecordedTest:
    if not isinstance(entry, dict) or "nodeid" not in entry:
        raise ValueError("not an object with a nodeid")
    values = {key: value for key, value in entry.items() if key in _SCALAR_FIELDS}
    for key, value in values.items():
        if type(value) not in _SCALAR_FIELDS[key]:
            raise ValueError(f"{key} has a value of the wrong type")
        if key.endswith("_size") and value is not None:
            values[key] = TestSize(value)
    return RecordedTest(**values)


def _check_version(document: object, path: str) -> None:
    version = document.get("version") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise UsageError(f'{path}: not a results file: it has no valid "version"')
    if version > FORMAT_VERSION:
        cause = f"written in results format {version}, but this suitelens reads only up to {FORMAT_VERSION}"
        raise UsageError(f"{path}: {cause}; upgrade suitelens")
