"""Command lines for pytest and for suitelens's other child processes.

Every child gets exactly the `sys.path` of this process. So `suitelens` imports tests as the `pytest` script does,
`python -m suitelens` as `python -m pytest` does, and `suitelens.collect` as its caller would.
"""

import os
import sys
from collections.abc import Sequence

RUNNER_PACKAGES = frozenset({"_pytest", "pytest", "pluggy", "xdist", "execnet", "suitelens"})
"""The packages whose frames are on the stack of every test."""
FIXTURE_CALLERS = frozenset({"call_fixture_func", "_teardown_yield_fixture"})
"""The functions from which pytest runs a fixture. They are not in `pytest_internals`, which imports pytest."""

# `-P` keeps the current directory off `sys.path` until this code replaces it.
_SET_SYS_PATH = """\
import sys
sys.path[:], sys.argv[1:] = sys.argv[2 : 2 + int(sys.argv[1])], sys.argv[2 + int(sys.argv[1]) :]
"""
_RUN_PYTEST = "import runpy; runpy.run_module('pytest', run_name='__main__', alter_sys=True)"


def build_python_command(code: str, arguments: Sequence[str] = (), sys_path: Sequence[str] | None = None) -> list[str]:
    """Return a command that executes `code` with `arguments` in `sys.argv[1:]`.

    `sys_path` defaults to the `sys.path` of this process.
    """
    entries = list(map(str, sys.path if sys_path is None else sys_path))
    return [sys.executable, "-P", "-c", _SET_SYS_PATH + code, str(len(entries)), *entries, *arguments]


def build_pytest_command(arguments: Sequence[str]) -> list[str]:
    """Return a command that runs pytest with `arguments`, under the `sys.path` of this process."""
    return build_python_command(_RUN_PYTEST, arguments)


def build_plugin_arguments() -> list[str]:
    """Return the pytest arguments that load the plugin.

    `-p` loads the plugin even if autoloading is disabled. It is omitted if `PYTEST_PLUGINS` names the plugin's
    module, because pytest rejects a plugin that is registered under two names.
    """
    is_loaded = "suitelens.plugin" in os.environ.get("PYTEST_PLUGINS", "").split(",")
    return [] if is_loaded else ["-p", "suitelens"]


def build_observe_arguments(results_path: str) -> list[str]:
    """Return the pytest arguments that observe a run and write its results file to `results_path`."""
    return [*build_plugin_arguments(), "--suitelens-observe", f"--suitelens-output={results_path}"]
