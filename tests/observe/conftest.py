import importlib.metadata

import pytest
from packaging.requirements import Requirement
from support import REPOSITORY


@pytest.fixture(scope="session")
def libraries():
    """Skip unless every package in requirements/libraries.txt is installed."""
    for line in (REPOSITORY / "requirements" / "libraries.txt").read_text(encoding="utf-8").splitlines():
        if line and not line.startswith("#"):
            requirement = Requirement(line)
            try:
                importlib.metadata.distribution(requirement.name)
            except importlib.metadata.PackageNotFoundError:
                pytest.skip(f"{requirement.name} is missing: install requirements/libraries.txt")
