"""`pytest --suitelens-affected` compared with pytest-testmon, on the pinned suites.

python benchmarks/affected.py [NAME ...]

Each suite's source is edited in place, and restored after each run.
"""

import random
import re
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import corpus
from collect import edit_body
from timing import Command, Measurement, describe_machine, format_table, measure_interleaved

DEFAULT_SUITES = ["flask", "marshmallow", "click", "networkx"]
PEER_REQUIREMENTS = ("pytest-testmon==2.4.2", "coverage")
OPTIONS = ("--suitelens-affected", "--testmon")
EDIT_COUNT = 7


def count_executed_tests(run: Measurement) -> int:
    summary = run.output.strip().rpartition(b"\n")[2]
    return sum(map(int, re.findall(rb"(\d+) (?:passed|failed|xfailed|xpassed)", summary)))


def measure_edits(suite: corpus.Suite, command: Command, index_directory: Path) -> list[Measurement]:
    """Run `command` after each of several seeded edits to the application, always with the index as it is now."""
    snapshot = shutil.copytree(index_directory, index_directory.with_name(f"{index_directory.name} snapshot"))
    rng, runs = random.Random(0), []
    while len(runs) < EDIT_COUNT:
        original = (path := rng.choice(suite.list_application_files())).read_bytes()
        if edited := edit_body(original.decode(), rng):
            try:
                path.write_bytes(edited.encode())
                runs.append(command.run())
            finally:
                path.write_bytes(original)
            shutil.rmtree(index_directory)
            shutil.copytree(snapshot, index_directory)
    return runs


def measure_suite(suite: corpus.Suite, peer_directory: Path, work_directory: Path) -> list[str]:
    env = suite.environment.get_env() | {"PYTHONHASHSEED": "1", "CI": ""}
    plain = Command(
        [suite.environment.get_executable("pytest"), "-q", *suite.args], suite.source, env, exit_codes=(0, 1, 5)
    )
    commands, first_runs = {}, {"pytest": plain}
    for option in OPTIONS:
        directory = work_directory / option
        option_env = env | {"SUITELENS_CACHE_DIR": str(directory), "TESTMON_DATAFILE": str(directory / "testmon")}
        option_env |= {"PYTHONPATH": str(peer_directory)} if option == "--testmon" else {}
        commands[option] = replace(plain, arguments=[*plain.arguments, option], env=option_env)
        first_runs[option] = replace(commands[option], setup=lambda directory=directory: clear_directory(directory))
    replace(plain, arguments=[*plain.arguments, "--collect-only"]).run()  # It compiles the bytecode.
    recordings = measure_interleaved(first_runs, rounds=5, budget_seconds=20)
    unchanged = measure_interleaved(commands, rounds=3, budget_seconds=10)
    edits = {option: measure_edits(suite, commands[option], work_directory / option) for option in OPTIONS}
    seconds, test_count = recordings["pytest"].seconds, count_executed_tests(recordings["pytest"])
    columns = (
        [f"{recordings[option].seconds / seconds:.2f}x" for option in OPTIONS],
        [f"{unchanged[option].seconds:.2f}" for option in OPTIONS],
        [f"{geometric_mean(run.seconds for run in edits[option]):.2f}" for option in OPTIONS],
        [f"{sum(map(count_executed_tests, edits[option])) / EDIT_COUNT / test_count:.1%}" for option in OPTIONS],
    )
    return [suite.name, f"{seconds:.1f}", *map(" / ".join, columns)]


def clear_directory(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()


def main() -> None:
    suites = corpus.fetch_suites(sys.argv[1:] or DEFAULT_SUITES)
    # pytest-testmon slows pytest even when it is inactive, so it stays out of the suites' environments.
    if not (peer_directory := corpus.CORPUS_DIRECTORY / "peers" / "pytest-testmon").exists():
        suites[0].environment.install_packages("--no-deps", "--target", peer_directory, *PEER_REQUIREMENTS)
    corpus.reexec_in_network_namespace()
    rows = []
    for suite in suites:
        with tempfile.TemporaryDirectory() as work_directory:
            rows.append(measure_suite(suite, peer_directory, Path(work_directory)))
        print(*rows[-1], file=sys.stderr)
    print(f"Each cell has suitelens, then pytest-testmon. {describe_machine()}.\n")
    print(format_table(["Suite", "pytest, s", "First run", "No change, s", "One edit, s", "Tests run, mean"], rows))


if __name__ == "__main__":
    main()
