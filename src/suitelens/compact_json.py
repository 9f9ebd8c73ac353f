"""The compact JSON encoding of cache entries and of messages between processes."""

import json

_encoder = json.JSONEncoder(separators=(",", ":"))


def encode_json(value: object) -> bytes:
    """Return `value` as one line of ASCII."""
    return _encoder.encode(value).encode()
