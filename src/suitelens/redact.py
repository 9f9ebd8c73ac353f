"""Redaction of secrets from results, which CI jobs upload.

`redact_text` and the `extract_*` functions keep only the parts of evidence and errors that are known to be harmless.
`mask_secrets` replaces only values, so that quoted source code stays readable. Both detect the same secrets.
"""

import functools
import re
from collections.abc import Iterable, Mapping
from os import F_OK, X_OK, environ
from typing import Any

from suitelens.nodeids import get_local_id, split_parameters
from suitelens.originals import OriginalFunctions

MAX_TEXT_LENGTH = 200
MIN_SECRET_LENGTH = 3
MIN_EMBEDDED_SECRET_LENGTH = 8
"""A shorter secret of only letters or only digits is masked only as a whole word: it may occur by chance."""
MIN_FRAGMENT_LENGTH = 4
ELLIPSIS = "..."

_SECRET_NAME = (
    r"(?:pass(?:word|wd|phrase)|pwd|secret|token|credential|authorization|(?:api|access|private)[_-]?key"
    r"|(?-i:_(?:KEY|PASS|AUTH)\b))"
)
_AMBIGUOUS_NAME = r"(?:key|auth)"
"""Names of secrets in text, but not in Python syntax such as `sorted(rows, key=len)`."""

_SECRET_NAME_PATTERN = re.compile(rf"(?i){_SECRET_NAME}")
_ASSIGNMENT_TO_LINE_END = re.compile(rf"(?i)((?:{_SECRET_NAME}[\w-]{{0,30}}|{_AMBIGUOUS_NAME})\s*=\s*).*")
_QUOTED_VALUE = re.compile(
    rf"""(?ix) ({_SECRET_NAME}[\w-]{{0,30}} (?: ["']\]?\s?(?:[:,]|==?) | :\s?[\w.|\[\] ]{{1,40}}= | \s?(?::|==?) )
                \s? [rbf]{{0,2}} (\\?["']))
               (?:(?!\2).)+"""
)
_UNQUOTED_VALUE_TEXT = r"""[^\s"'&;,)=\\]+"""
_UNQUOTED_VALUE = re.compile(
    rf"(?i)({_SECRET_NAME}[\w-]{{0,30}}=|--[\w-]{{0,30}}{_SECRET_NAME}\s){_UNQUOTED_VALUE_TEXT}"
)
_AMBIGUOUS_VALUE = re.compile(rf"(?i)({_AMBIGUOUS_NAME}=){_UNQUOTED_VALUE_TEXT}")
_STRING_LITERAL = re.compile(r"""(["'])(?:\\.|(?!\1)[^\\\n])*+\1""")

_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[\w:.%]+)\]|(?P<name>[\w.*-]+))(?::\d+)?")
_URL_TO_LINE_END = re.compile(r"(?P<scheme>\b[a-zA-Z][\w+.-]{1,30}):/+(?P<rest>.*)")
_URL_CREDENTIALS = re.compile(r"""(?<=://)[^\s"']+(?=@)""")
_URL_AFTER_SCHEME = re.compile(r"""://[^\s"']+""")
_QUERY_VALUE = re.compile(r"(?<==)[^&;]+")
_FIRST_WORD = re.compile(r"\s*([\w./\\+-]+)(?:\s|$)")

_URL_PASSWORD = re.compile(r"""://[^\s"':/@]*:([^\s"']+)@""")
_URL_SECRET_CREDENTIALS = re.compile(r"""(?<=://)(?:[^\s"':/@]*:[^\s"']+|[\w.%-]{16,})(?=@)""")
_SECRET_QUERY_VALUE = re.compile(r"(?i)([?&](?:key|auth|sig|[\w-]*signature)=)[^&\s]+")
_AUTHORIZATION_VALUE = re.compile(r"(?i)\b((?:bearer|authorization:\s*(?:basic|token)?)\s+)(?!bearer)[\w.~+/=-]{6,}")
_COLON_VALUE = re.compile(r"(?i)(\b(?:password|passwd|passphrase|[\w-]*api[_-]key)\s*:\s*)[^\s,;'\"]+")
_SCHEMELESS_PASSWORD = re.compile(r"""((?<![\w.:/-])(?!mailto:)[\w.-]++:)[^\s"':/@<]++(?=@[\w\[])""")
_VERSION_SUFFIX = r"(?:[vV]?\d+(?:\.\d+){0,2}|main|master|latest|HEAD|[\da-f]{7,64}|\dx\.\w+)(?![\w.])"
"""What follows the `@` in `actions/checkout@v4`, `org/repo@main` or `img/logo@2x.png`."""
_ORACLE_PASSWORD = re.compile(rf"""((?<![\w./@])[a-zA-Z][\w$#]*+/)[^\s"':/@<]++(?=@(?!{_VERSION_SUFFIX})[\w(/])""")
"""`user/password@database`."""
_OPTION_PASSWORD = re.compile(
    r"""(\b(?:mysql|mariadb)[\w-]*+(?:\s\S++){0,16}?\s-p|\bsshpass\s-p\s?|\s(?:-u|--user)[\s=][\w.@-]++:)[^\s"']++"""
)
_FAILED_COMMAND = re.compile(r"""\bCommand ['"\[(]++(?:\w+\(')?([\w./\\+-]*+).* (?=returned|timed out|died)""")
"""The message of `subprocess.CalledProcessError` or `TimeoutExpired`, with the program captured."""
_PASSWORD_VARIABLE = re.compile(r"(?i)(?:pass(?:word|wd|phrase)?|pwd|secret|token|_key|_auth)$")
_FLAG_VALUE = re.compile(r"(?i)true|false|yes|off|none|null")
_WORD_CHARACTER = re.compile(r"\w")
_CASE_COUNTER = re.compile(r"^_?\d+(?=-|$)")
_ADDRESS_END = re.compile(r"""[/?#,;\s'"]""")
_PATH_DELIMITER = re.compile(r"[/?#;]")
_SECRET_DELIMITER = re.compile(r"[\s:=,@]")
"""Every secret that is recognized by its context has one of these next to it."""
_PLACEHOLDER = re.compile(r"\*\*\*|<(?=\w*[A-Z_])\w+>")
_DUPLICATE_SUFFIX = re.compile(r"~\d+of\d+(?=\]$)")

_SECRET_ARGUMENT = re.compile(
    r"(?i)(?:pass(?:word|wd|phrase|code)|pwd|secret|credential|(?:api|access|private|secret)_?key"
    r"|(?:api|access|auth|bearer|refresh|session)_?token)s?_?\d*$"
)
_AMBIGUOUS_ARGUMENT = re.compile(r"(?i)(?:token|key|auth|authorization)$")
"""A lexer has tokens too, and a mapping has keys."""
_GENERATED_VALUE = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])[\w.~+/=-]{16,}", re.ASCII)

_environment: dict[Any, Any] = environ._data  # type: ignore[attr-defined]
"""Reading it is fast, and does not count as the test's use of a variable."""
_CURRENT_TEST_KEY = environ.encodekey("PYTEST_CURRENT_TEST")
_INITIAL_ENVIRONMENT = frozendict(_environment)
_cached_secrets: tuple[dict[Any, Any] | None, list[tuple[str, str]]] = None, []
"""The latest environment, and its secrets."""


def extract_address(url: str) -> tuple[str, str | None]:
    """Return the `host:port` and the host of `url`, whose scheme is optional.

    Return `("", None)` if either could be part of a password.
    """
    credentials, _, rest = url.split("://", 1)[-1].rpartition("@")
    match = _ADDRESS.fullmatch(_ADDRESS_END.split(rest, maxsplit=1)[0])
    if not match or _PATH_DELIMITER.search(credentials):
        return "", None
    return match[0], match["ipv6"] or match["name"]


def extract_program_name(executable: str) -> str:
    """Return the base name of `executable`, or of its first word: callers often pass a whole command line."""
    if "\0" in executable or not OriginalFunctions.access(executable, X_OK):
        match = _FIRST_WORD.match(executable)
        executable = match[1] if match else "a command"
    return executable.rpartition(OriginalFunctions.sep)[2]


def redact_text(text: str, secrets: Iterable[str] = ()) -> str:
    """Return the first line of `text` without secrets, shortened to about `MAX_TEXT_LENGTH` characters.

    The result ends at the host of the first URL, or at the first assignment such as `password=`. `secrets` are values
    to mask in addition to those that are recognized.
    """
    line = mask_values(_mask_environment_secrets(text), secrets)[: 10 * MAX_TEXT_LENGTH].partition("\n")[0]
    if _SECRET_DELIMITER.search(line):
        line = _FAILED_COMMAND.sub(r"Command '\1' ", line)
        line = _URL_TO_LINE_END.sub(lambda url: f"{url['scheme']}://{extract_address(url['rest'])[0]}", line)
        line = _ASSIGNMENT_TO_LINE_END.sub(r"\1***", _mask_text_values(line))
    if len(line) > MAX_TEXT_LENGTH:
        line = f"{line[: MAX_TEXT_LENGTH // 2]}...{line[-MAX_TEXT_LENGTH // 2 :]}"
    return line.encode(errors="backslashreplace").decode()


def mask_secrets(code: str) -> str:
    """Replace the secret values in `code` with `***`.

    These are the credentials and query values of URLs, values assigned to a name such as `password` or `--token`, and
    the values of environment variables with such names.
    """
    code = _URL_CREDENTIALS.sub("***", _mask_environment_secrets(code))
    code = _URL_AFTER_SCHEME.sub(lambda url: _QUERY_VALUE.sub("***", url[0]), code)
    code = _STRING_LITERAL.sub(lambda literal: _AMBIGUOUS_VALUE.sub(r"\1***", literal[0]), code)
    return _mask_named_values(code)


def mask_secret_literals(code: str) -> str:
    """Like `mask_secrets`, for only the credentials of URLs and quoted values, whatever the environment is."""
    return _QUOTED_VALUE.sub(r"\1***", _URL_CREDENTIALS.sub("***", code))


def redact_nodeid(nodeid: str, secrets: Iterable[str] = ()) -> str:
    """Return `nodeid` without the secrets in its parameter ID. `secrets` are from `find_secret_arguments`.

    The value of a variable becomes its name, and any other secret becomes `***`. The result may not be unique.
    """
    if not nodeid.endswith("]") or not (parameter_id := split_parameters(get_local_id(nodeid))[1]):
        return nodeid
    prefix = nodeid[: -len(parameter_id) - 1]
    parameter_id = mask_values(_mask_environment_secrets(parameter_id, "<{}>"), secrets)
    if _SECRET_DELIMITER.search(parameter_id):
        parameter_id = _SECRET_QUERY_VALUE.sub(r"\1***", _URL_SECRET_CREDENTIALS.sub("***", parameter_id))
        parameter_id = _mask_text_values(parameter_id)
    return f"{prefix}{parameter_id}]"


def number_duplicates(redacted_nodeids: Mapping[str, str]) -> dict[str, str]:
    """Return the changed entries of `redacted_nodeids`, which is keyed by original ID, with unique values.

    IDs that became equal get a suffix such as `~1of2`. A digest would let a reader confirm a guess of the secret. The
    number is the rank of the original ID, so the order of the cases does not matter. The count keeps an old ID from
    matching another case after one was added.
    """
    groups: dict[str, list[str]] = {}
    for nodeid, redacted_nodeid in redacted_nodeids.items():
        if redacted_nodeid != nodeid:
            groups.setdefault(redacted_nodeid, []).append(nodeid)
    unique_nodeids = {}
    for redacted_nodeid, nodeids in groups.items():
        is_unique = len(nodeids) == 1 and redacted_nodeids.get(redacted_nodeid) != redacted_nodeid
        for number, nodeid in enumerate(sorted(nodeids), 1):
            unique_nodeids[nodeid] = (
                redacted_nodeid if is_unique else f"{redacted_nodeid[:-1]}~{number}of{len(nodeids)}]"
            )
    return unique_nodeids


def is_redacted(nodeid: str) -> bool:
    return bool(_PLACEHOLDER.search(nodeid))


def match_redacted_nodeid(redacted_nodeid: str, nodeid: str) -> str | None:
    """If `redacted_nodeid` may stand for `nodeid`, return it without the suffix that `number_duplicates` added."""
    redacted_nodeid = _DUPLICATE_SUFFIX.sub("", redacted_nodeid)
    parts = _PLACEHOLDER.split(redacted_nodeid)
    if len(parts) == 1:
        return None
    # The atomic groups keep the time linear.
    middle = "".join(f"(?>.+?{re.escape(part)})" for part in parts[1:-1])
    is_match = re.fullmatch(f"{re.escape(parts[0])}{middle}.+{re.escape(parts[-1])}", nodeid, re.DOTALL)
    return redacted_nodeid if is_match else None


@functools.cache
def may_be_secret_argument(name: str) -> bool:
    return bool(_SECRET_ARGUMENT.search(name) or _AMBIGUOUS_ARGUMENT.search(name))


def find_secret_arguments(arguments: Mapping[str, object]) -> list[str]:
    """Return the text of each secret among the parameter values `arguments`, in every form that it may be printed in.

    A name such as `password` decides alone. With a name such as `token`, the value must also look generated.
    """
    secrets: list[str] = []
    for name, value in arguments.items():
        if may_be_secret_argument(name) and type(value) in (str, bytes, int):
            text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
            if _SECRET_ARGUMENT.search(name) or _GENERATED_VALUE.fullmatch(text):
                secrets += _list_secret_forms(text)
    return sorted(set(secrets), key=lambda secret: (-len(secret), secret))


def mask_values(text: str, secrets: Iterable[str], replacement: str = "***") -> str:
    """Replace each of `secrets` in `text`, and its start and end where they are next to an ellipsis."""
    for secret in secrets:
        if secret in text:
            text = _replace_secret(text, secret, replacement)
        if ELLIPSIS in text and len(secret) >= MIN_EMBEDDED_SECRET_LENGTH:
            text = _replace_fragments(text, secret, replacement)
    return text


def is_secret_variable(name: str, value: str) -> bool:
    """Return whether the environment variable has a name such as `API_TOKEN`, or is a URL with credentials."""
    return _has_secret_name(name) or bool(_URL_CREDENTIALS.search(value))


def _has_secret_name(name: str) -> bool:
    return name not in ("PWD", "OLDPWD") and bool(_SECRET_NAME_PATTERN.search(name.upper()))


def _mask_named_values(text: str) -> str:
    text = _AUTHORIZATION_VALUE.sub(r"\1***", text)
    if not _SECRET_NAME_PATTERN.search(text):
        return text
    return _UNQUOTED_VALUE.sub(r"\1***", _QUOTED_VALUE.sub(r"\1***", text))


def _mask_text_values(text: str) -> str:
    """Like `_mask_named_values`, with the forms that have another meaning in source code."""
    text = _mask_named_values(text)
    for pattern in (_COLON_VALUE, _SCHEMELESS_PASSWORD, _ORACLE_PASSWORD, _OPTION_PASSWORD):
        text = pattern.sub(r"\1***", text)
    return text


def _mask_environment_secrets(text: str, template: str = "***") -> str:
    """Replace the value of each secret variable with `template`, formatted with the name of the variable."""
    for secret, name in _find_environment_secrets():
        if secret in text or ELLIPSIS in text:
            text = mask_values(text, [secret], template.format(name))
    return text


def _replace_fragments(text: str, secret: str, replacement: str) -> str:
    """Replace the start and the end of `secret` next to an ellipsis, as pytest leaves them in a long `repr`."""
    for length in range(min(len(secret), MAX_TEXT_LENGTH), MIN_FRAGMENT_LENGTH - 1, -1):
        text = text.replace(secret[:length] + ELLIPSIS, replacement + ELLIPSIS)
        text = text.replace(ELLIPSIS + secret[-length:], ELLIPSIS + replacement)
    return text


def _percent_encode(text: str, safe_characters: str) -> str:
    """Like `urllib.parse.quote`, which a test may have mocked."""
    characters = map(chr, text.encode(errors="replace"))
    return "".join(
        each if (each.isascii() and each.isalnum()) or each in safe_characters else f"%{ord(each):02X}"
        for each in characters
    )


def _replace_secret(text: str, secret: str, replacement: str) -> str:
    if len(secret) >= MIN_EMBEDDED_SECRET_LENGTH or not (secret.isalpha() or secret.isdigit()):
        return text.replace(secret, replacement)
    result, *parts = text.split(secret)
    for part in parts:
        # pytest appends a counter to the IDs of cases with equal values.
        is_embedded = _WORD_CHARACTER.search(result[-1:] + _CASE_COUNTER.sub("", part)[:1])
        result += (secret if is_embedded else replacement) + part
    return result


def _find_environment_secrets() -> list[tuple[str, str]]:
    """Return each secret and its variable's name, longest first. A conftest or a test may have set the variable."""
    global _cached_secrets
    variables = _environment.copy()
    variables.pop(_CURRENT_TEST_KEY, None)
    if variables != _cached_secrets[0]:
        _cached_secrets = variables, _extract_secrets(variables)
    return _cached_secrets[1]


def _extract_secrets(variables: dict[Any, Any]) -> list[tuple[str, str]]:
    entries = {*_INITIAL_ENVIRONMENT.items(), *variables.items()}
    secrets = {*_extract_variable_secrets(name, value) for name, value in entries}
    return sorted(secrets, key=lambda entry: (-len(entry[0]), entry))


@functools.lru_cache(maxsize=1024)
def _extract_variable_secrets(encoded_name: Any, encoded_value: Any) -> list[tuple[str, str]]:
    name, value = OriginalFunctions.fsdecode(encoded_name), OriginalFunctions.fsdecode(encoded_value)
    values = _URL_PASSWORD.findall(value)
    # A name such as `MAX_TOKENS` or `TOKEN_FILE` has a short value or a path.
    is_long = len(value) >= MIN_EMBEDDED_SECRET_LENGTH
    if _has_secret_name(name) and (is_long or (_PASSWORD_VARIABLE.search(name) and not _FLAG_VALUE.fullmatch(value))):
        values += [] if is_long and OriginalFunctions.access(value, F_OK) else [value]
    return [(form, name) for secret in values for form in _list_secret_forms(secret)]


def _list_secret_forms(secret: str) -> list[str]:
    """Return `secret` as it is, as a node ID or a `repr` escapes it, and as a URL encodes it."""
    forms = [secret, secret.encode("unicode_escape").decode(), repr(secret)[1:-1]]
    forms += [_percent_encode(secret, safe_characters) for safe_characters in ("_.-~", "_.-~/")]
    return [form for form in forms if len(form) >= MIN_SECRET_LENGTH]
