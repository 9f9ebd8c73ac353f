"""Development commands. They create .venv next to this file, and install nothing outside it.

python dev.py demo                  audit the example project
python dev.py test [pytest args]    run the tests
python dev.py test --quick          run a sample of the tests in under a minute
python dev.py install [pip args]    install more packages
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

MIN_PYTHON_VERSION = (3, 15)
ROOT = Path(__file__).resolve().parent
VENV_DIRECTORY = Path(os.environ.get("SUITELENS_VENV", ROOT / ".venv")).absolute()
VENV_PYTHON = VENV_DIRECTORY / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TEST_REQUIREMENTS = ROOT / "requirements" / "test.txt"


def install_packages(*pip_arguments: str) -> None:
    """Install suitelens in editable mode with `pip_arguments`, creating the virtual environment if necessary."""
    if not VENV_PYTHON.exists():
        venv.create(VENV_DIRECTORY, symlinks=os.name != "nt")
    base_python = venv.EnvBuilder().ensure_directories(VENV_DIRECTORY).executable  # An activated .venv has no pip.
    pip = [base_python, "-m", "pip", "--python", VENV_PYTHON, "install", "--quiet", "--disable-pip-version-check"]
    if subprocess.run([*pip, "--editable", ".", *pip_arguments], cwd=ROOT).returncode:
        sys.exit(f"dev.py: pip failed. If an older Python created {VENV_DIRECTORY}, delete it and try again.")


def ensure_test_requirements() -> None:
    """Install the test requirements, unless they were installed from this checkout and have not changed since."""
    inputs = [bytes(ROOT), (ROOT / "pyproject.toml").read_bytes(), TEST_REQUIREMENTS.read_bytes()]
    digest = hashlib.sha256(b"\0".join(inputs)).hexdigest()
    digest_path = VENV_DIRECTORY / "test-requirements.sha256"
    if not (digest_path.exists() and digest_path.read_text() == digest):
        install_packages("--requirement", str(TEST_REQUIREMENTS))
        digest_path.write_text(digest)


def run_module(*arguments: str, cwd: Path) -> int:
    """Run `python -m` in the virtual environment, with bytecode caching: the tests start thousands of interpreters."""
    env = os.environ | {"PATH": os.pathsep.join([str(VENV_PYTHON.parent), os.environ.get("PATH", "")])}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    return subprocess.run([VENV_PYTHON, "-m", *arguments], cwd=cwd, env=env).returncode


def main() -> int | str | None:
    if sys.version_info < MIN_PYTHON_VERSION:
        return f"dev.py: suitelens requires Python 3.15 or later, not {sys.version.split()[0]}"
    match sys.argv[1:]:
        case ["demo"]:
            install_packages()
            return run_module("suitelens", "audit", cwd=ROOT / "examples" / "bookshop")
        case ["test", *arguments]:
            ensure_test_requirements()
            return run_module("pytest", "-p", "xdist", "--numprocesses=auto", *arguments, cwd=ROOT)
        case ["install", *arguments]:
            install_packages(*arguments)
            return 0
    return __doc__


if __name__ == "__main__":
    sys.exit(main())
