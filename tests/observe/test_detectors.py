"""Detectors retain the host and port of an address, and never its password."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from suitelens.observe.adapters import ADAPTERS
from suitelens.observe.detectors import describe_connection, detect_file_use, select_argument
from suitelens.redact import redact_text

SECRET = "hunter2"
PASSWORDS = st.lists(st.sampled_from([*"@:/?#&=;,[]%. ", "host=", SECRET]), max_size=6).map(
    lambda parts: SECRET + "".join(parts) + SECRET
)


@given(PASSWORDS)
def test_access_contains_no_part_of_password(password):
    detect_database = ADAPTERS["psycopg:connect"].detector
    urls = [f"https://me:{password}@localhost:1/x", f"postgresql://localhost/db?password={password}"]
    outputs = [
        *(describe_connection("connect to", url) for url in urls),
        *map(detect_database, urls),
        *map(detect_file_use(select_argument(0)), urls),
        *map(redact_text, urls),
        detect_database(f"password='{password}' host=localhost"),
        detect_database(f"PWD={{{password}}};Server=localhost"),
        detect_database(host="localhost", password=password),
    ]
    assert SECRET not in str(outputs)


@pytest.mark.parametrize(
    ("address", "target", "is_remote"),
    [
        (("127.0.0.1", 80), "127.0.0.1:80", False),
        (("::1", 80, 0, 0), "[::1]:80", False),
        (("", 0), "*", False),
        (("2001:db8::1", 80), "[2001:db8::1]:80", True),
        (("127.0.0.1.example.invalid", 80), "127.0.0.1.example.invalid:80", True),
        ("https://me:secret@example.invalid:8443/token?key=1", "example.invalid:8443", True),
        ("unix:///run/app.sock", "/run/app.sock", False),
    ],
)
def test_connection_target_is_host_and_port(address, target, is_remote):
    access = describe_connection("connect to", address)
    assert (access.action, access.target, access.is_remote) == ("connect to", target, is_remote)
