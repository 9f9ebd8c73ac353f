"""Measuring whole commands and formatting the results. Requires a POSIX system."""

import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

MAXRSS_PER_MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    """The peak resident memory of the largest process."""
    output: bytes


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    cwd: Path | None = None
    env: Mapping[str, str] | None = None
    setup: Callable[[], object] = lambda: None
    """Called before each run, outside the measured time."""
    exit_codes: Collection[int] = (0,)

    def run(self) -> Measurement:
        self.setup()
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            start_time = time.perf_counter()
            process = subprocess.Popen(
                self.arguments, cwd=self.cwd, env=self.env, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start_time
            process.returncode = os.waitstatus_to_exitcode(status)
            stdout.seek(0)
            stderr.seek(0)
            if process.returncode not in self.exit_codes:
                output_tail = (stdout.read()[-2000:] + stderr.read()[-2000:]).decode(errors="replace")
                sys.exit(f"{' '.join(map(str, self.arguments))} exited with {process.returncode}:\n{output_tail}")
            return Measurement(
                seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / MAXRSS_PER_MEGABYTE, stdout.read()
            )


def measure_interleaved(
    commands: Mapping[str, Command], *, rounds: int = 7, budget_seconds: float = 3
) -> dict[str, Measurement]:
    """Run `commands` in rotation for `rounds` rounds and return the median measurement of each.

    A command is skipped once its runs total `budget_seconds`. The caller is responsible for warm-up runs.
    """
    runs: dict[str, list[Measurement]] = {name: [] for name in commands}
    outputs = {}
    for _ in range(rounds):
        for name, command in commands.items():
            if sum(run.seconds for run in runs[name]) < budget_seconds:
                run = command.run()
                outputs[name] = run.output
                runs[name].append(run._replace(output=b""))
    return {
        name: Measurement(*(statistics.median(run[field] for run in measurements) for field in range(3)), outputs[name])
        for name, measurements in runs.items()
    }


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table in which all columns but the first are right-aligned."""
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def describe_machine() -> str:
    cpu_count = os.process_cpu_count()
    return f"{platform.system()} {platform.machine()}, {cpu_count} cores, Python {platform.python_version()}"
