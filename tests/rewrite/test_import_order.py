"""Files that isort, Ruff and Black accept are still accepted after `mark` and `parametrize`."""

import json
import random
import shutil
import subprocess

import pytest

IMPORTS = [
    *("import os", "from json import dumps", "import attr", "import yaml", "from attr import define"),
    *(
        "from yaml import load",
        "import django",
        "from django.db import models",
        "import shop",
        "from shop import price",
    ),
    *("import requests", "from . import sibling", "import Zope"),
]
TESTS = "".join(f"def test_it_{number}():\n    assert abs({number})\n" for number in "123")
DJANGO_SECTIONS = "FUTURE,STDLIB,DJANGO,THIRDPARTY,FIRSTPARTY,LOCALFOLDER"
SETTINGS = [
    ("isort", "pyproject.toml", "[tool.isort]\nprofile = 'black'"),
    ("isort", "setup.cfg", f"[isort]\nlines_after_imports=2\nknown_django=django\nsections={DJANGO_SECTIONS}"),
    ("isort", ".isort.cfg", "[settings]\nforce_sort_within_sections=True\nextra_standard_library=requests"),
    ("isort", "tox.ini", "[isort]\nprofile=attrs\nknown_first_party=yaml"),
    ("isort", "pyproject.toml", "[tool.isort]\nfrom_first = true\nno_lines_before = ['THIRDPARTY', 'LOCALFOLDER']"),
    ("ruff", "ruff.toml", ""),
    ("ruff", "ruff.toml", "[lint.isort]\nforce-sort-within-sections = true\nlines-after-imports = 2"),
    (
        "ruff",
        "ruff.toml",
        "[lint.isort]\nlines-between-types = 1\nsections.testing = ['pytest']\nsection-order = ['future', "
        "'standard-library', 'third-party', 'first-party', 'testing', 'local-folder']",
    ),
]
COMMANDS = {
    "isort": ["isort", "--quiet", "."],
    "ruff": ["ruff", "check", "--no-cache", "--select=I", "--fix", "--quiet"],
}


def require_tools(*names):
    if missing_names := [name for name in names if not shutil.which(name)]:
        pytest.skip(f"{missing_names[0]} is not installed")


@pytest.mark.parametrize(("tool", "config_name", "settings"), SETTINGS)
def test_sorted_imports_stay_sorted(project, run_suitelens, tool, config_name, settings):
    require_tools(tool, "ruff")
    rng = random.Random(settings)
    project.write_file(config_name, settings + "\n")
    project.write_file("shop.py")
    paths, tests = [], []
    for index in range(30):
        lines = [
            *rng.sample([*IMPORTS, f"import {project.root.name}"], rng.randint(0, 5)),
            rng.choice(["", "LIMIT = 1"]),
            TESTS,
        ]
        paths.append(project.write_file(f"test_{index}.py", "\n".join(lines)))
        sizes = ["small", "small", rng.choice(["small", "large"])]
        tests += (
            {"nodeid": f"test_{index}.py::test_it_{n + 1}", "suggested_size": size} for n, size in enumerate(sizes)
        )
    project.write_file("results.json", json.dumps({"version": 1, "tests": tests}))

    def format_files():
        subprocess.run(["ruff", "format", "--no-cache", "--quiet"], check=True)
        subprocess.run(COMMANDS[tool], check=True)
        return [path.read_text() for path in paths]

    format_files()
    assert run_suitelens("parametrize", "--write", "--no-verify", *paths[:10]).exit_code == 0
    assert run_suitelens("mark", "--write", "results.json").exit_code == 0
    texts = [path.read_text() for path in paths]
    assert all("import pytest" in text for text in texts)
    assert format_files() == texts


@pytest.mark.parametrize(
    "header", ["import pytest\n\n", "import os\n\nimport pytest\n\n", '"""Doc."""\n\nimport attr\nimport pytest\n\n']
)
def test_import_is_removed_with_its_last_use(project, run_suitelens, header):
    require_tools("ruff", "black")
    project.write_file(
        "mixins.py", "class Mixin:\n    def test_a(self):\n        pass\n\n    def test_b(self):\n        pass\n"
    )
    body = "from mixins import Mixin\n\npytestmark = pytest.mark.small\n\n\nclass TestK(Mixin):\n    pass\n"
    project.write_file("test_a.py", header + body)
    sizes = {"test_a": "small", "test_b": "large"}
    tests = [{"nodeid": f"test_a.py::TestK::{name}", "suggested_size": size} for name, size in sizes.items()]
    project.write_file("results.json", json.dumps({"version": 1, "tests": tests}))
    assert run_suitelens("mark", "--write", "results.json").exit_code == 0
    assert "pytest" not in project.read_file("test_a.py")
    subprocess.run(["ruff", "check", "--no-cache", "--select=I", "--diff"], check=True)
    subprocess.run(["black", "--check", "--diff", "--no-cache", "test_a.py"], check=True)
