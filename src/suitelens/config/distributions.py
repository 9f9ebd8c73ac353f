"""The installed distributions, read directly from `sys.path` because importlib.metadata is slow to import."""

import os
import sys
from functools import cache
from typing import NamedTuple


class Distribution(NamedTuple):
    name: str
    """The normalized name: lower case, with hyphens."""
    version: str
    path: str


class EntryPoint(NamedTuple):
    name: str
    module: str
    distribution: str
    attribute: str = ""
    """The part after `module:`, for a plugin that is an object in the module."""


def normalize_distribution_name(name: str) -> str:
    return "-".join(filter(None, name.lower().replace("_", "-").replace(".", "-").split("-")))


@cache
def find_distributions() -> dict[str, Distribution]:
    """Return the distributions by normalized name, in the order in which importlib.metadata finds them."""
    distributions: dict[str, Distribution] = {}
    for directory in sys.path:
        try:
            entries = os.listdir(directory or ".")
        except OSError:
            continue
        for entry in entries:
            if entry.lower().endswith((".dist-info", ".egg-info")):
                raw_name, _, version_and_tags = entry.rpartition(".")[0].partition("-")
                name = normalize_distribution_name(raw_name)
                path = os.path.abspath(os.path.join(directory, entry))
                version = version_and_tags.partition("-")[0] or _read_metadata_version(path)
                distributions.setdefault(name, Distribution(name, version, path))
    return distributions


def get_installed_versions() -> dict[str, str]:
    return {name: distribution.version for name, distribution in find_distributions().items()}


@cache
def find_pytest_entry_points() -> tuple[EntryPoint, ...]:
    """Return the `pytest11` entry points, in the order in which pytest loads them."""
    entry_points: dict[str, EntryPoint] = {}
    for distribution in find_distributions().values():
        section = ""
        for line in map(str.strip, _read_lines(os.path.join(distribution.path, "entry_points.txt"))):
            if line.startswith("["):
                section = line
            elif section == "[pytest11]" and "=" in line and not line.startswith("#"):
                name, _, target = map(str.strip, line.partition("="))
                module, _, attribute = map(str.strip, target.partition("[")[0].partition(":"))
                entry_points.setdefault(name, EntryPoint(name, module, distribution.name, attribute))
    return tuple(entry_points.values())


def parse_release(version: str) -> tuple[int, ...]:
    """Return the release segment of `version`: (9, 1) for `9.1.dev3`."""
    numbers = []
    for part in version.split("."):
        digits = part[: len(part) - len(part.lstrip("0123456789"))]
        if digits:
            numbers.append(int(digits))
        if digits != part:
            break
    return tuple(numbers)


def _read_metadata_version(path: str) -> str:
    lines = _read_lines(os.path.join(path, "PKG-INFO")) or _read_lines(os.path.join(path, "METADATA"))
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("Version:")), "")


def _read_lines(path: str) -> list[str]:
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="replace").splitlines()
    except OSError:
        return []
