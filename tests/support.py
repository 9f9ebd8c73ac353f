"""A temporary project on disk, and the commands that tests run in it."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from oracle import collect_with_pytest

REPOSITORY = Path(__file__).resolve().parent.parent
CASES = REPOSITORY / "tests" / "cases"
COMMAND_TIMEOUT_SECONDS = 300


def create_git_repository(directory):
    """Commit everything in `directory` to a new repository."""
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Start"]):
        subprocess.run(["git", *arguments], cwd=directory, check=True, capture_output=True)


def create_package_repository(directory):
    """Create a repository from which suitelens can be installed, with the uncommitted changes of this checkout."""
    shutil.copytree(REPOSITORY / "src", directory / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in (".gitignore", ".pre-commit-hooks.yaml", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, directory)
    create_git_repository(directory)
    return directory


@dataclass
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def stdout_lines(self):
        return self.stdout.splitlines()

    @property
    def json(self):
        return json.loads(self.stdout)


class Project:
    """A project directory. Commands load no third-party plugin, unless a test passes `-p` or changes `env`."""

    def __init__(self, root):
        self.root = root
        inherited_env = {
            name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "SUITELENS_"))
        }
        self.env = inherited_env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "suitelens.plugin"}

    def write_file(self, name, content=""):
        """Write `content` and return the path. A string is dedented; bytes are written unchanged."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return path

    def read_file(self, name):
        return (self.root / name).read_text(encoding="utf-8")

    def copy_directory(self, source_directory):
        shutil.copytree(source_directory, self.root, symlinks=True, dirs_exist_ok=True)

    def run_python(self, *arguments, cwd=".", **env):
        """Run Python in `cwd`, which is relative to the project root, with the additional variables in `env`."""
        process = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=self.root / cwd,
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=COMMAND_TIMEOUT_SECONDS,
        )
        return CommandResult(process.returncode, process.stdout, process.stderr)

    def run_suitelens(self, *arguments, **options):
        return self.run_python("-P", "-m", "suitelens", *arguments, **options)

    def run_pytest(self, *arguments, **options):
        return self.run_python("-P", "-m", "pytest", *arguments, **options)

    def collect_pytest_node_ids(self, *arguments, **options):
        return collect_with_pytest(self, *arguments, **options).node_ids
