"""The loader for pyproject.toml and other TOML configuration files."""

from functools import lru_cache
lazy import tomllib
lazy from typing import Any

BYTE_ORDER_MARK = "\ufeff"


def load_toml(path: str) -> dict[str, Any]:
    """Read and parse `path`. Raise OSError if it is unreadable, or ValueError if it is not TOML in UTF-8."""
    with open(path, encoding="utf-8") as file:
        return parse_toml(file.read())


@lru_cache(maxsize=1)  # One command reads several tables of pyproject.toml.
def parse_toml(text: str) -> dict[str, Any]:
    """Parse `text`, which may start with a byte order mark, to a shared document. Raise ValueError if it is invalid."""
    try:
        return tomllib.loads(text.removeprefix(BYTE_ORDER_MARK))
    except RecursionError as error:
        raise ValueError(str(error)) from None


def get_tool_table(document: dict[str, Any], name: str) -> dict[str, Any]:
    """Return the `[tool.<name>]` table, which is empty if absent. Raise ValueError if the value is not a table."""
    tools = document.get("tool", {})
    if not isinstance(tools, dict):
        raise ValueError("[tool]: must be a table")
    table = tools.get(name, {})
    if not isinstance(table, dict):
        raise ValueError(f"[tool.{name}]: must be a table")
    return table
