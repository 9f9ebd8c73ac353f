"""Redaction of evidence and error messages, and masking of quoted source code."""

import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from suitelens.redact import (
    find_secret_arguments,
    mask_secrets,
    match_redacted_nodeid,
    number_duplicates,
    redact_nodeid,
    redact_text,
)


@pytest.mark.parametrize(
    "code",
    [
        'assert client.get("https://example.com/items/1").ok',
        'client.get("/items?limit=10")',
        "sorted(rows, key=len)",
        'sorted(rows["a"], key=len) == rows["b"]',
        "Column(primary_key=True)",
        "assert token == expected",
        "@pytest.mark.small",
    ],
)
def test_code_without_secrets_is_unchanged(code):
    assert mask_secrets(code) == code


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ('connect("postgresql://me:p@ss/word@db/app")', 'connect("postgresql://***@db/app")'),
        ('get("https://host/x?sig=abc&v=2")', 'get("https://host/x?sig=***&v=***")'),
        ('connect("host=db password=hunter2 user=me")', 'connect("host=db password=*** user=me")'),
        ("connect(\"password='two words'\")", "connect(\"password='***'\")"),
        ('connect("Server=db;Pwd=hunter2;")', 'connect("Server=db;Pwd=***;")'),
        ('API_KEY = "abc"', 'API_KEY = "***"'),
        ('{"Authorization": "Bearer abc"}', '{"Authorization": "***"}'),
        ('environ["GITHUB_TOKEN"] = "abc"', 'environ["GITHUB_TOKEN"] = "***"'),
        ('run(["deploy", "--token", "abc"])', 'run(["deploy", "--token", "***"])'),
        ('system("deploy --password abc now")', 'system("deploy --password *** now")'),
    ],
)
def test_masking_replaces_only_secret_values(code, expected):
    assert mask_secrets(code) == expected


@pytest.mark.parametrize("remove_secrets", [redact_text, mask_secrets])
class TestBothFunctions:
    @pytest.mark.parametrize(
        "text",
        [
            'login(passphrase="hunter2")',
            '{"password": "hunter2"}',
            'system("deploy --token hunter2")',
            'connect("secret_id=hunter2")',
            'connect("host=db auth=hunter2")',
            'open("store.db?key=hunter2")',
            'STRIPE_KEY = "hunter2"',
            'DB_PASS = "hunter2"',
            'password: str | None = "hunter2"',
            'get(headers=["Authorization: Bearer hunter2"])',
        ],
    )
    def test_named_value_is_removed(self, remove_secrets, text):
        assert "hunter2" not in remove_secrets(text)

    @pytest.mark.parametrize("name", ["API_TOKEN", "db_pass", "MYSQL_PWD", "GPG_PASSPHRASE"])
    def test_value_of_secret_variable_is_removed(self, remove_secrets, monkeypatch, name):
        monkeypatch.setenv(name, "correct-horse")
        assert remove_secrets("login('correct-horse')") == "login('***')"

    def test_short_password_is_removed_only_as_whole_word(self, remove_secrets, monkeypatch):
        monkeypatch.setenv("DB_PASSWORD", "test")
        assert remove_secrets("test_latest('admin:test')") == "test_latest('admin:***')"

    def test_password_in_url_variable_is_removed(self, remove_secrets, monkeypatch):
        monkeypatch.setenv("DATABASE_URL", "postgresql://shop:hunter2@db/shop")
        assert remove_secrets("login('shop', 'hunter2')") == "login('shop', '***')"

    @pytest.mark.parametrize(("name", "value"), [("MAX_TOKENS", "100"), ("USE_AUTH", "true")])
    def test_setting_with_similar_name_is_retained(self, remove_secrets, monkeypatch, name, value):
        monkeypatch.setenv(name, value)
        assert remove_secrets(f"f({value})") == f"f({value})"

    def test_path_in_secret_variable_is_retained(self, remove_secrets, monkeypatch):
        monkeypatch.setenv("TOKEN_FILE", __file__)
        assert remove_secrets(__file__) == __file__


def test_redacted_text_is_one_line_of_bounded_length():
    assert redact_text("a" * 150 + "b" * 150 + "\nsecond line") == "a" * 100 + "..." + "b" * 100


@pytest.mark.parametrize("parameter_id", ["", "1-a", "https://host:80/a?page=2", "ssh://git@host", "token", "key=1"])
def test_node_id_without_secret_is_unchanged(parameter_id):
    assert redact_nodeid(nodeid := f"test_password.py::test_token[{parameter_id}]") == nodeid


@pytest.mark.parametrize("secret", ["hunter2", "pässwörd\\1"])
def test_variable_in_node_id_becomes_its_name(monkeypatch, secret):
    monkeypatch.setenv("API_TOKEN", secret)
    escaped_secret = secret.encode("unicode_escape").decode()
    assert redact_nodeid(f"test_a.py::test_b[{escaped_secret}-1]") == "test_a.py::test_b[<API_TOKEN>-1]"


@given(
    st.sampled_from(["redis://:{}@host/0", "host=db password={}", "https://host/a?sig={}&b=1", "Bearer {}"]),
    st.lists(st.text("abc123", max_size=3), min_size=2, max_size=2, unique=True),
)
def test_redacted_node_ids_are_distinct_and_stable(template, suffixes):
    nodeids = [f"test_a.py::test_b[{template.format('hunter2' + suffix)}]" for suffix in suffixes]
    unique_nodeids = number_duplicates({nodeid: redact_nodeid(nodeid) for nodeid in nodeids})
    masked_id = template.format("***").replace("//:", "//")
    expected = [f"test_a.py::test_b[{masked_id}~{number}of2]" for number in (1, 2)]
    assert [unique_nodeids[nodeid] for nodeid in sorted(nodeids)] == expected
    assert all(match_redacted_nodeid(unique_nodeids[nodeid], nodeid) for nodeid in nodeids)


def test_redacted_node_id_differs_from_an_id_with_asterisks():
    assert number_duplicates({"t[***]": "t[***]", "t[hunter2]": "t[***]"}) == {"t[hunter2]": "t[***~1of1]"}


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("password", "hunter2", True),
        ("db_password2", b"hunter2", True),
        ("passcode", 4711, True),
        ("access_token", "hunter", True),
        ("token", "ghp_4eC39HqLyjWDarjtT1zd", True),
        ("token", "IDENTIFIER_OR_KEYWORD", False),
        ("key", "user_1", False),
        ("password_length", 100, False),
        ("has_password", True, False),
        ("password", None, False),
    ],
)
def test_argument_is_secret_by_its_name_and_value(name, value, is_secret):
    assert bool(find_secret_arguments({name: value})) == is_secret


@pytest.mark.parametrize(
    ("value", "text", "expected"),
    [
        ("start-0123456789-end", "assert 'start-01...789-end' == 'x'", "assert '***...***' == 'x'"),
        ("a/b+c=d efg", "GET /a%2Fb%2Bc%3Dd%20efg", "GET /***"),
        ("pw123", "user_pw123", "user_***"),
    ],
)
def test_shortened_encoded_or_embedded_secret_is_removed(monkeypatch, value, text, expected):
    monkeypatch.setenv("API_TOKEN", value)
    assert redact_text(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("bob:hunter2@tcp(db)/shop", "password: hunter2", "x-api-key: hunter2"),
        *("scott/hunter2@db", "sqlplus scott/hunter2@//db:1521/shop", "scott/hunter2@10.0.0.1"),
        *("mysqldump -u bob -phunter2 shop", "sshpass -p hunter2 ssh db", "curl -u bob:hunter2 db"),
    ],
)
def test_secret_without_scheme_or_assignment_is_removed(text):
    assert "hunter2" not in redact_text(text)
    assert "hunter2" not in (nodeid := redact_nodeid(f"test_a.py::test_it[{text}]"))
    assert redact_nodeid(nodeid) == nodeid


@pytest.mark.parametrize(
    "text",
    [
        "mailto:bob@example.com",
        "To: bob@example.com",
        "ssh://git@host",
        "mkdir -pv a",
        "actions/checkout@v4",
        "org/repo@main",
        "org/repo@1a2b3c4",
        "@types/node@latest",
        "img/logo@2x.png",
        "/users/bob@example.com",
    ],
)
def test_address_without_password_is_retained_in_node_id(text):
    assert redact_nodeid(f"test_a.py::test_it[{text}]") == f"test_a.py::test_it[{text}]"


@pytest.mark.parametrize("command", ["mysql -phunter2", ["mysql", "-phunter2"], [Path("mysql"), "hunter2"]])
def test_error_of_a_command_retains_only_the_program(command):
    message = str(subprocess.CalledProcessError(1, command))
    assert redact_text(message) == "Command 'mysql' returned non-zero exit status 1."
