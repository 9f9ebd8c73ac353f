"""Cache files that hold a list of byte strings, and in which no secret from the environment is stored.

Each occurrence of a secret is replaced with a reference to its variable, which is resolved when the file is read. The
file is treated as missing if such a variable has changed.
"""

import os
lazy import json
lazy import re
lazy from collections.abc import Iterable, Sequence

from suitelens.cache.directory import read_cache_file, write_cache_file
from suitelens.cache.fingerprints import compute_digest
lazy from suitelens.redact import is_secret_variable

MIN_SECRET_LENGTH = 4
"""A shorter value occurs in any file by chance, so its occurrences disclose nothing."""
REFERENCE_DELIMITER = b"\xfe\xff\xfe"  # These bytes never occur in UTF-8.


def write_sections(
    rootdir: str, name: str, sections: Sequence[bytes], secret_variables: Iterable[str] | None = None
) -> None:
    """Write the cache file `name`. `secret_variables` defaults to all that the environment has."""
    if secret_variables is None:
        secret_variables = [variable for variable, value in os.environ.items() if is_secret_variable(variable, value)]
    variables = [
        variable
        for variable in secret_variables
        if any(form in section for form in list_secret_forms(os.environ[variable]) for section in sections)
    ]
    if forms := _list_variable_forms(variables):
        references = {
            form: b"%b%d%b" % (REFERENCE_DELIMITER, index, REFERENCE_DELIMITER) for index, form in enumerate(forms)
        }
        pattern = re.compile(b"|".join(map(re.escape, sorted(forms, key=len, reverse=True))))
        sections = [pattern.sub(lambda match: references[match[0]], section) for section in sections]
    sections = [os.fsencode("\0".join([compute_digest(forms), *variables])), *sections]
    write_cache_file(rootdir, name, [b" ".join(b"%d" % len(section) for section in sections), b"\n", *sections])


def read_sections(rootdir: str, name: str) -> tuple[list[bytes], list[str]] | None:
    """Return the sections of the cache file `name` and the secret variables that it refers to, or None."""
    if (data := read_cache_file(rootdir, name)) is None:
        return None
    header_limit = 4096
    while (header_length := bytes(data[:header_limit]).find(b"\n")) < 0 and header_limit < len(data):
        header_limit *= 16
    try:
        offset, sections = header_length + 1, []
        for length in map(int, bytes(data[:header_length]).split()):
            sections.append(bytes(data[offset : (offset := offset + length)]))
        digest, *variables = os.fsdecode(sections.pop(0)).split("\0")
        if digest != compute_digest(forms := _list_variable_forms(variables)):
            return None
        return [_resolve_references(section, forms) for section in sections] if forms else sections, variables
    except ValueError, LookupError:
        return None


def list_secret_forms(value: str) -> list[bytes]:
    """Return `value`, and the password in it if it is a URL, as each may be written in a node ID, an error or JSON."""
    password = value.partition("://")[2].rpartition("@")[0].rpartition(":")[2]
    texts = [text for text in (value, password) if len(text) >= MIN_SECRET_LENGTH]
    if not all(text.isascii() and text.isprintable() and set(text).isdisjoint("\\'\"") for text in texts):
        texts += [escaped for text in texts for escaped in (text.encode("unicode_escape").decode(), repr(text)[1:-1])]
        texts += [json.dumps(text)[1:-1] for text in texts]
    return [os.fsencode(text) for text in dict.fromkeys(texts)]


def _list_variable_forms(variables: list[str]) -> list[bytes]:
    return [form for variable in variables for form in list_secret_forms(os.environ[variable])]


def _resolve_references(section: bytes, forms: list[bytes]) -> bytes:
    parts = section.split(REFERENCE_DELIMITER)
    parts[1::2] = [forms[int(index)] for index in parts[1::2]]
    return b"".join(parts)
