import tomllib
from pathlib import Path
from typing import NamedTuple

SETTINGS_FILE = Path(__file__).parent.parent / "shop.toml"


class Settings(NamedTuple):
    name: str
    currency: str
    vat_percent: int


def load_settings():
    return Settings(**tomllib.loads(SETTINGS_FILE.read_text(encoding="utf-8")))
