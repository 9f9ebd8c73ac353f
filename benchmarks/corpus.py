"""The pinned real suites that the benchmarks run on, each in a separate virtual environment.

    python benchmarks/corpus.py [NAME ...]    fetch them, and install this checkout into each

They are stored in $SUITELENS_CORPUS (default ~/.cache/suitelens-corpus). Requires pip, and uses uv if it is on PATH.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
PINS_DIRECTORY = REPOSITORY / "benchmarks" / "suites"
CORPUS_DIRECTORY = Path(os.environ.get("SUITELENS_CORPUS") or Path.home() / ".cache" / "suitelens-corpus")
ISOLATION_VARIABLE = "SUITELENS_BENCHMARK_ISOLATED"


@dataclass(frozen=True)
class VirtualEnvironment:
    path: Path

    def get_executable(self, name: str) -> str:
        return str(self.path / "bin" / name)

    def create_empty(self) -> None:
        subprocess.run([sys.executable, "-m", "venv", "--clear", "--without-pip", self.path], check=True)

    def install_packages(self, *arguments: str | Path) -> None:
        python = self.get_executable("python")
        if shutil.which("uv"):
            command = ["uv", "pip", "install", "--no-sources", "--python", python]
        else:
            command = [sys.executable, "-m", "pip", "--python", python, "install"]
        subprocess.run([*command, "--quiet", *arguments], check=True)

    def get_env(self) -> dict[str, str]:
        """Return the variables of the activated environment, with bytecode caching and without pytest settings."""
        inherited_env = {
            name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "PYTHONDONT"))
        }
        return inherited_env | {
            "VIRTUAL_ENV": str(self.path),
            "PATH": f"{self.path / 'bin'}{os.pathsep}{os.environ['PATH']}",
        }


@dataclass(frozen=True)
class Suite:
    name: str
    version: str
    args: list[str]
    """The pytest arguments, relative to the source directory."""
    tests_in_wheel: bool = False

    @property
    def source(self) -> Path:
        return CORPUS_DIRECTORY / self.name / "src"

    @property
    def environment(self) -> VirtualEnvironment:
        return VirtualEnvironment(CORPUS_DIRECTORY / self.name / "venv")

    @property
    def paths(self) -> list[str]:
        return [argument for argument in self.args if not argument.startswith("-")]

    def list_application_files(self) -> list[Path]:
        directory = self.source / ("src" if (self.source / "src").is_dir() else self.name.replace("-", "_"))
        return sorted(path for path in directory.rglob("*.py") if "tests" not in path.parts)

    def ensure_installed(self) -> None:
        """Download the suite and install it with suitelens, skipping the steps that are already complete."""
        if not (marker := CORPUS_DIRECTORY / self.name / "ready").exists():
            shutil.rmtree(self.source, ignore_errors=True)
            self.environment.create_empty()
            self.environment.install_packages("-r", PINS_DIRECTORY / f"{self.name}.txt")
            self._install_wheel() if self.tests_in_wheel else self._install_source_release()
            marker.touch()
        if not os.path.exists(self.environment.get_executable("suitelens")):
            self.environment.install_packages("-e", REPOSITORY)

    @contextmanager
    def copy_source(self) -> Iterator[Path]:
        """Yield a temporary copy of the source, for a benchmark that edits or writes files."""
        with tempfile.TemporaryDirectory() as temporary_directory:
            ignore_caches = shutil.ignore_patterns(".suitelens_cache", ".pytest_cache")
            yield Path(
                shutil.copytree(self.source, Path(temporary_directory, self.name), symlinks=True, ignore=ignore_caches)
            )

    def _install_wheel(self) -> None:
        self.environment.install_packages("--no-deps", "--target", self.source, f"{self.name}=={self.version}")
        [site_packages] = self.environment.path.glob("lib/*/site-packages")
        (site_packages / "suite.pth").write_text(f"{self.source}\n")

    def _install_source_release(self) -> None:
        with tempfile.TemporaryDirectory() as temporary_directory:
            command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-binary", self.name]
            subprocess.run([*command, "--dest", temporary_directory, f"{self.name}=={self.version}"], check=True)
            [archive_path] = Path(temporary_directory).glob("*.tar.gz")
            with tarfile.open(archive_path) as archive:
                archive.extractall(temporary_directory, filter="data")
            shutil.move(next(path for path in Path(temporary_directory).iterdir() if path.is_dir()), self.source)
        self.environment.install_packages("--no-deps", "-e", self.source)


SUITES = {name: Suite(name, **pin) for name, pin in tomllib.loads((PINS_DIRECTORY / "suites.toml").read_text()).items()}


def fetch_suites(names: Sequence[str]) -> list[Suite]:
    """Install and return the suites in `names`, or all suites if it is empty."""
    if unknown_names := set(names) - SUITES.keys():
        sys.exit(f"unknown suite {min(unknown_names)!r}: choose from {', '.join(SUITES)}")
    suites = [SUITES[name] for name in names or SUITES]
    for suite in suites:
        suite.ensure_installed()
    return suites


def install_tool(requirement: str) -> VirtualEnvironment:
    """Install `requirement`, such as `rtest==0.0.47`, in a separate virtual environment and return that."""
    environment = VirtualEnvironment(CORPUS_DIRECTORY / "peers" / requirement.replace("==", "-"))
    if not (marker := environment.path / "ready").exists():
        environment.create_empty()
        environment.install_packages(requirement)
        marker.touch()
    return environment


def reexec_in_network_namespace() -> None:
    """Restart this script with only a loopback interface, because some suites connect to public addresses.

    Call it after all downloads.
    """
    if ISOLATION_VARIABLE in os.environ:
        return
    for unshare in (["unshare", "--net"], ["unshare", "--net", "--map-root-user"]):
        command = [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        if shutil.which("unshare") and subprocess.run([*command, "true"], capture_output=True).returncode == 0:
            os.execvpe("unshare", [*command, sys.executable, *sys.argv], os.environ | {ISOLATION_VARIABLE: "1"})
    print("warning: cannot create a network namespace, so the suites have network access", file=sys.stderr)


if __name__ == "__main__":
    for suite in fetch_suites(sys.argv[1:]):
        print(suite.name, suite.source)
