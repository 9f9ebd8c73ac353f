"""docs/settings.md matches the settings classes and the environment variables in the source."""

import re
import tomllib

from support import REPOSITORY

from suitelens.config.settings import CheckSettings, SizeSettings

KEYS_SECTION, VARIABLES_SECTION = (
    (REPOSITORY / "docs" / "settings.md").read_text(encoding="utf-8").split("## Environment variables")
)
TYPE_DESCRIPTIONS = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str | None: "string",
    tuple[str, ...]: "list of strings",
    tuple[str, ...] | None: "list of strings",
    dict[str, str]: "table of strings",
    dict[str, float]: "table of numbers",
    dict[str, tuple[str, ...]]: "table of lists of strings",
}
ENVIRON_GET_PATTERN = re.compile(r'os\.environ\.get\("(\w+)"')


def parse_rows(text):
    return [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in text.splitlines() if line[:3] == "| `"]


def parse_default(cell):
    value = None if cell == "not set" else tomllib.loads(f"value = {cell}")["value"]
    return tuple(value) if isinstance(value, list) else value


def test_every_key_is_listed_once_with_its_type_and_default():
    groups = CheckSettings(), SizeSettings()
    expected = [
        (key, TYPE_DESCRIPTIONS[annotation], getattr(group, key))
        for group in groups
        for key, annotation in type(group).__annotations__.items()
    ]
    assert sorted(
        (key, type_description, parse_default(default))
        for key, type_description, default, _ in parse_rows(KEYS_SECTION)
    ) == sorted(expected)


def test_every_key_links_to_its_explanation():
    assert [key for key, *_, meaning in parse_rows(KEYS_SECTION) if ".md#" not in meaning] == []


def test_every_variable_that_is_read_by_name_is_listed_once():
    sources = REPOSITORY.glob("src/suitelens/**/*.py")
    expected = {name for path in sources for name in ENVIRON_GET_PATTERN.findall(path.read_text(encoding="utf-8"))}
    assert sorted(name for name, *_ in parse_rows(VARIABLES_SECTION)) == sorted(expected)
