"""Read and validate a results file, which may be corrupt or written by another release."""

import re
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from suitelens.check.findings import deserialize_finding
from suitelens.errors import UsageError
from suitelens.results.document import Observation, Results, disable_gc
from suitelens.results.loading import load_document

_validate_results = TypeAdapter(Results).validate_python
_LEGACY_DETAILS = re.compile(
    r"(?P<action>[a-z]+(?: the \S+ database| (?:a request )?to(?: \S+ at)?| (?:a gRPC method|\S+) at| on| up| for)?)"
    r"(?: (?P<target>.*))?",
    re.DOTALL,
)
"""Splits the `details` of release 0.1.0, which wrote no `action` or `target`."""


@disable_gc()
def read_results(path: str) -> Results:
    """Load the results file at `path`, ignoring unknown keys. Raise UsageError with the path and the cause."""
    document = load_document(path)
    _deserialize_findings(document, path)
    try:
        results = _validate_results(document)
        for test in results.tests:
            test.observations = tuple(map(_upgrade_observation, test.observations))
        return results
    except ValidationError as error:
        first_error = error.errors(include_input=False)[0]
        key_path = ".".join(map(str, first_error["loc"])) or "the document"
        raise UsageError(f"{path}: damaged results file: {key_path}: {first_error['msg']}") from None


def _deserialize_findings(document: dict[str, Any], path: str) -> None:
    """Replace each JSON object in `document["findings"]` with a Finding. pydantic then validates the field types."""
    findings: Any = document.get("findings")
    for index, finding in enumerate(findings if isinstance(findings, list) else ()):
        try:
            findings[index] = deserialize_finding(finding)
        except (KeyError, TypeError, AttributeError) as error:
            cause = f"the key {error} is missing" if isinstance(error, KeyError) else "not a valid finding"
            raise UsageError(f"{path}: damaged results file: findings.{index}: {cause}") from None


def _upgrade_observation(observation: Observation) -> Observation:
    """Return `observation`, with `action` and `target` derived from `details` if the file has neither."""
    if observation.action or not (match := _LEGACY_DETAILS.fullmatch(observation.details)):
        return observation
    return replace(observation, action=match["action"], target=match["target"] or "")
