"""Time, peak memory and cache size of every command, plugin option and API, as a generated suite grows tenfold.

    python benchmarks/scale.py [--sizes 20000 200000] [ROW ...]

It uses the suitelens of the Python that runs it. Time is CPU time, so that a second core hides no growth.
Each cell is one run, and a row is printed as soon as it is done.
Running every test takes minutes, so those runs are shared: `size` is pytest with `--suitelens-observe` and
`--suitelens-output`, and its results are the input of every row that reads results. `audit` is given
`--suitelens-enforce` and `--suitelens-sizes`, which saves a third run. The plugin's other rows run a part of the suite.
"""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from timing import Command, describe_machine, format_table

RESULTS = "sizes.json"
SIZES = f"--suitelens-sizes={RESULTS}"
SUITELENS, PYTEST = "-m suitelens", "-m pytest -q"
AFFECTED = f"{PYTEST} --suitelens-affected"
TESTS_PER_MODULE, MODULES_PER_DIRECTORY = 40, 50
MAX_RELATIVE_GROWTH = 1.2  # Ten times as many tests may cost twelve times as much.

CONFTEST = """\
import pytest


@pytest.fixture
def prices():
    return {"book": 10}


@pytest.fixture
def settings(request):
    return (request.config.rootpath / "pytest.ini").read_text()
"""
MODULE = """\
import pytest


@pytest.mark.parametrize("row", range(4))
@pytest.mark.parametrize("column", list("abcdef"))
def test_grid(row, column, prices):
    assert len(column * row) == row


def test_settings(settings):
    assert "pytest" in settings


class TestTotal:
{methods}
{siblings}"""
METHOD = """\
    def test_step_{number}(self, prices):
        total_{number} = prices["book"] * {number}
        assert total_{number} % 10 == 0
"""
SIBLING = """
def test_width_{word}():
    assert len("{word}") == {length}
"""


class Scenario(NamedTuple):
    title: str
    arguments: str
    """The arguments of the Python interpreter."""
    exit_code: int = 0
    is_warm: bool = False
    """Whether the second run is measured. Otherwise the run starts with an empty suitelens cache."""
    modifies_files: bool = False
    is_incremental: bool = False
    """Whether it uses the cache of the previous row, after an edit to the body of one test."""


SCENARIOS = {
    "pytest": Scenario("`pytest --collect-only`, to compare", f"{PYTEST} --collect-only"),
    "collect": Scenario("`collect`", f"{SUITELENS} collect"),
    "collect-cached": Scenario("`collect`, cached", f"{SUITELENS} collect", is_warm=True),
    "collect-static": Scenario("`collect --static`, as JSON", f"{SUITELENS} collect --static --output-format=json"),
    "api": Scenario("`suitelens.collect()`", "-c __import__('suitelens').collect().items.pop()"),
    "check": Scenario("`check`", f"{SUITELENS} check", 1),
    "check-cached": Scenario("`check`, cached", f"{SUITELENS} check", 1, is_warm=True),
    "parametrize": Scenario("`parametrize`", f"{SUITELENS} parametrize", 1),
    "audit-static": Scenario("`audit --static`", f"{SUITELENS} audit --static"),
    "prune": Scenario(
        "`--suitelens-prune`, one module's tests", f"{PYTEST} --suitelens-prune -k test_module_0.py", is_warm=True
    ),
    "size": Scenario(
        "`size`: `--suitelens-observe`, `--suitelens-output`", f"{SUITELENS} size -q --output-file={RESULTS}"
    ),
    "report": Scenario(
        "`report --html --compare`", f"{SUITELENS} report {RESULTS} --html=report.html --compare={RESULTS}"
    ),
    "explain": Scenario("`explain`", f"{SUITELENS} explain prices --results={RESULTS}"),
    "mark": Scenario("`mark`", f"{SUITELENS} mark {RESULTS}", 1),
    "sizes": Scenario("`--suitelens-sizes`, `-m medium` (2.5%)", f"{PYTEST} {SIZES} -m medium"),
    "shard": Scenario("`--suitelens-shard=1/20`", f"{PYTEST} {SIZES} --suitelens-shard=1/20", is_warm=True),
    "audit": Scenario("`audit`, with `--suitelens-enforce`", f"{SUITELENS} audit {SIZES} --suitelens-enforce=warn"),
    "affected": Scenario("`--suitelens-affected`, first run", AFFECTED),
    "affected-edit": Scenario("`--suitelens-affected`, one test edited", AFFECTED, is_incremental=True),
    "mark-write": Scenario("`mark --write`", f"{SUITELENS} mark --write {RESULTS}", modifies_files=True),
    "parametrize-write": Scenario("`parametrize --write`", f"{SUITELENS} parametrize --write", modifies_files=True),
}


def generate_suite(root: Path, test_count: int) -> None:
    """Write modules of 24 cases, a test that reads a file and 15 methods. In every tenth, 3 are mergeable functions."""
    (root / "tests").mkdir(parents=True, exist_ok=True)
    (root / "pytest.ini").write_text("[pytest]\ntestpaths = tests\n")
    (root / "tests" / "conftest.py").write_text(CONFTEST)
    for index in range(test_count // TESTS_PER_MODULE):
        words = [] if index % 10 else ["one", "four", "seven"]
        methods = "\n".join(METHOD.format(number=number) for number in range(15 - len(words)))
        siblings = "\n".join(SIBLING.format(word=word, length=len(word)) for word in words)
        directory = root / "tests" / f"area_{index // MODULES_PER_DIRECTORY}"
        directory.mkdir(exist_ok=True)
        path, text = directory / f"test_module_{index}.py", MODULE.format(methods=methods, siblings=siblings)
        if not path.exists() or path.read_text() != text:  # An unmodified file keeps its bytecode.
            path.write_text(text)


def build_command(scenario: Scenario, root: Path) -> Command:
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "PYTHONDONT"))}
    env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "suitelens.plugin"}
    env.pop("CI", None)
    env["SUITELENS_CACHE_DIR"] = str(root / ".suitelens_cache")
    return Command([sys.executable, "-P", *scenario.arguments.split()], root, env, exit_codes=(scenario.exit_code,))


def measure_scenario(scenario: Scenario, root: Path, test_count: int) -> tuple[float, float, float]:
    """Return the CPU seconds, and the megabytes of memory and of cache files."""
    if scenario is not SCENARIOS["size"] and RESULTS in scenario.arguments and not (root / RESULTS).exists():
        build_command(SCENARIOS["size"], root).run()
    cache_directory = root / ".suitelens_cache"
    if scenario.is_incremental:
        path = root / "tests" / "area_0" / "test_module_0.py"
        path.write_text(path.read_text().replace("total_0 % 10", "total_0 % 5"))
    else:
        shutil.rmtree(cache_directory, ignore_errors=True)
    if scenario.is_warm:
        build_command(scenario, root).run()
    measurement = build_command(scenario, root).run()
    if scenario.modifies_files or scenario.is_incremental:
        generate_suite(root, test_count)
    cache_bytes = sum(path.stat().st_size for path in cache_directory.glob("*.suitelens"))
    return measurement.cpu_seconds, measurement.megabytes, cache_bytes / 2**20


def format_row(title: str, small: Sequence[float], large: Sequence[float], limit: float) -> list[str]:
    cells = [title]
    for small_value, large_value, digit_count in zip(small, large, (2, 0, 1), strict=True):
        growth = large_value / small_value if small_value else 0
        growth_text = f"**{growth:.1f}**" if growth > limit else f"{growth:.1f}"
        cells += [f"{large_value:.{digit_count}f}", growth_text] if growth else ["", ""]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: all of {', '.join(SCENARIOS)}")
    parser.add_argument("--sizes", nargs=2, type=int, default=[20_000, 200_000], metavar="TESTS")
    options = parser.parse_args()
    if unknown_names := set(options.rows) - SCENARIOS.keys():
        parser.error(f"unknown row {min(unknown_names)!r}: choose from {', '.join(SCENARIOS)}")
    small, large = options.sizes
    if not 0 < small < large or small % TESTS_PER_MODULE or large % TESTS_PER_MODULE:
        parser.error(f"the sizes must be increasing multiples of {TESTS_PER_MODULE}")

    limit = MAX_RELATIVE_GROWTH * large / small
    print(f"One run each, on {describe_machine()}. Memory is the largest process's peak.")
    print(f"Growth above {limit:g} is in bold.\n")
    header = ["Run", f"CPU seconds, {large:,} tests", "Growth", "Memory, MB", "Growth", "Cache, MB", "Growth"]
    print(format_table(header, []), flush=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        roots = {test_count: Path(temporary_directory, str(test_count)) for test_count in options.sizes}
        for test_count, root in roots.items():
            generate_suite(root, test_count)
        for scenario in (scenario for name, scenario in SCENARIOS.items() if name in (options.rows or SCENARIOS)):
            measurements = [measure_scenario(scenario, root, test_count) for test_count, root in roots.items()]
            print(format_table(header, [format_row(scenario.title, *measurements, limit)]).splitlines()[-1], flush=True)


if __name__ == "__main__":
    main()
