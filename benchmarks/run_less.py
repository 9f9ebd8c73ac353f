"""`--suitelens-prune` against plain pytest, and `--suitelens-shard` against pytest-split, on networkx and pandas.

    python benchmarks/run_less.py [NAME ...]

It also checks that pruning selects what pytest selects, and that the shards add up to pytest's node IDs.
The first run records durations, which takes a few minutes a suite; they are stored with the suite. For pandas,
every 20th test is run, and each other test gets the duration of the preceding test.
"""

import json
import shutil
import sys
from collections import Counter
from pathlib import Path
from statistics import median
from typing import NamedTuple

import corpus
from collect import parse_node_ids
from timing import Command, Measurement, describe_machine, format_table, measure_interleaved

PYTEST_SPLIT = "pytest-split==0.11.0"
ALGORITHMS = ("duration_based_chunks", "least_duration")
SHARD_COUNT = 8
COLLECT_OPTIONS = ("--collect-only", "--verbosity=-1")
SAMPLER_PLUGIN = """
import json, pytest

@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    with open("every-test.json", "w") as file:
        json.dump([item.nodeid for item in items], file)
    items[:] = items[::{step}]
"""
SPLIT_SCRIPT = """
import collections, json, sys
from pytest_split.algorithms import Algorithms

with open(".test_durations") as file:
    durations = json.load(file)
items = list(map(collections.namedtuple("Item", "nodeid"), durations))
groups = Algorithms[sys.argv[1]].value(int(sys.argv[2]), items, durations)
print(json.dumps([[item.nodeid for item in group.selected] for group in groups]))
"""


class Scenario(NamedTuple):
    single_test_keyword: str
    selections: list[tuple[str, str]]
    sample_step: int = 1


SCENARIOS = {
    "networkx": Scenario(
        "test_dijkstra_predecessor1",
        [
            ("-k", "flow and not cut"),
            ("-k", "TestGraph or pagerank"),
            ("-k", "True-"),
            ("-m", "slow"),
            ("-m", "medium"),
        ],
    ),
    "pandas": Scenario(
        "test_reindex_with_multi_index",
        [("-k", "Asia and not indexes"), ("-m", "single_cpu and not slow")],
        sample_step=20,
    ),
}


class SuiteBenchmark:
    def __init__(self, suite: corpus.Suite, root: Path) -> None:
        self.suite, self.root, self.scenario = suite, root, SCENARIOS[suite.name]
        self.env = suite.environment.get_env() | {"PYTHONHASHSEED": "1"}
        self.env.pop("SUITELENS_CACHE_DIR", None)
        self.durations_path = corpus.CORPUS_DIRECTORY / suite.name / "durations.json"
        self.sizes_option = f"--suitelens-sizes={self.durations_path}"

    def build_pytest_command(self, *arguments: str, **env: str) -> Command:
        command = [self.suite.environment.get_executable("pytest"), *self.suite.args, *arguments]
        return Command(command, self.root, self.env | env, exit_codes=(0, 1))

    def record_durations(self) -> dict[str, float]:
        if not self.durations_path.exists():
            (self.root / "sampler.py").write_text(SAMPLER_PLUGIN.format(step=self.scenario.sample_step))
            self.build_pytest_command(
                "-p", "sampler", "--suitelens-output=sample.json", PYTHONPATH=str(self.root)
            ).run()
            sample = {test["nodeid"]: test for test in json.loads((self.root / "sample.json").read_bytes())["tests"]}
            tests: list[dict[str, object]] = []
            for nodeid in json.loads((self.root / "every-test.json").read_bytes()):
                tests.append(sample.get(nodeid) or {"nodeid": nodeid, "duration": tests[-1]["duration"]})
            self.durations_path.write_text(json.dumps({"version": 1, "tests": tests}))
        recorded = json.loads(self.durations_path.read_bytes())["tests"]
        return {test["nodeid"]: test["duration"] + test.get("shared_duration", 0) for test in recorded}

    def measure_pruning(self) -> list[object]:
        plain = self.build_pytest_command("-k", self.scenario.single_test_keyword)
        pruned = self.build_pytest_command("-k", self.scenario.single_test_keyword, "--suitelens-prune")
        for command in (plain, pruned):  # These runs write the bytecode and the index.
            command.run()
        times = measure_interleaved({"plain": plain, "pruned": pruned}, budget_seconds=30)
        for selection in self.scenario.selections:
            collect_options = [*COLLECT_OPTIONS, self.sizes_option, *selection]
            actual, expected = (
                get_node_ids(self.build_pytest_command(*collect_options, *extra_options).run())
                for extra_options in (["--suitelens-prune"], [])
            )
            if actual != expected or not expected:
                sys.exit(f"{self.suite.name}: pruning changes the selection {' '.join(selection)}")
        speedup = times["plain"].seconds / times["pruned"].seconds
        return [self.suite.name, *(f"{run.seconds:.2f}" for run in times.values()), f"{speedup:.1f}x"]

    def measure_sharding(self, durations: dict[str, float]) -> list[object]:
        all_node_ids = sorted(get_node_ids(self.build_pytest_command(*COLLECT_OPTIONS).run()))
        options = [
            (*COLLECT_OPTIONS, self.sizes_option, f"--suitelens-shard={n + 1}/{SHARD_COUNT}")
            for n in range(SHARD_COUNT)
        ]
        commands = [self.build_pytest_command(*arguments) for arguments in options]
        shutil.rmtree(self.root / ".suitelens_cache")
        cold = commands[0].run()
        runs = [command.run() for command in commands]
        shards = list(map(get_node_ids, runs))
        if sorted(nodeid for shard in shards for nodeid in shard) != all_node_ids:
            sys.exit(f"{self.suite.name}: the shards do not add up to pytest's tests")
        seconds = f"{median(run.seconds for run in runs):.1f} ({cold.seconds:.1f} with no index)"
        peak = f"{max(run.megabytes for run in runs):.0f}"
        return [f"{self.suite.name}: suitelens", *compute_balance(shards, durations), seconds, peak]

    def measure_pytest_split(self, durations: dict[str, float], algorithm: str, plugin_directory: Path) -> list[object]:
        """Time one group, since each collects the whole suite, and get the other groups from `algorithm` directly."""
        (self.root / ".test_durations").write_text(json.dumps(durations))
        options = f"--splits={SHARD_COUNT}", "--group=1", f"--splitting-algorithm={algorithm}"
        command = self.build_pytest_command(*COLLECT_OPTIONS, *options, PYTHONPATH=str(plugin_directory))
        run = command.run()
        script = [self.suite.environment.get_executable("python"), "-c", SPLIT_SCRIPT, algorithm, str(SHARD_COUNT)]
        shards = json.loads(Command(script, self.root, command.env).run().output)
        name = f"{self.suite.name}: pytest-split, {algorithm}"
        return [name, *compute_balance(shards, durations), f"{run.seconds:.1f}", f"{run.megabytes:.0f}"]


def get_node_ids(run: Measurement) -> list[str]:
    """The warnings summary, which follows the first blank line, may quote node IDs too."""
    return [nodeid.decode() for nodeid in parse_node_ids(run.output.partition(b"\n\n")[0])]


def compute_balance(shards: list[list[str]], durations: dict[str, float]) -> tuple[str, int]:
    """Return the slowest shard's excess over the theoretical optimum, and the number of modules that are split."""
    slowest = max(sum(durations.get(nodeid, 0) for nodeid in shard) for shard in shards)
    optimum = max(sum(durations.values()) / SHARD_COUNT, *durations.values())
    shard_count_by_module = Counter(
        module for shard in shards for module in {nodeid.partition("::")[0] for nodeid in shard}
    )
    return f"{slowest / optimum - 1:+.1%}", sum(count > 1 for count in shard_count_by_module.values())


def main() -> None:
    suites = corpus.fetch_suites(sys.argv[1:] or list(SCENARIOS))
    if not (plugin_directory := corpus.CORPUS_DIRECTORY / "peers" / PYTEST_SPLIT.replace("==", "-")).exists():
        suites[0].environment.install_packages("--no-deps", "--target", plugin_directory, PYTEST_SPLIT)
    corpus.reexec_in_network_namespace()
    pruning_rows, sharding_rows = [], []
    for suite in suites:
        with suite.copy_source() as root:
            benchmark = SuiteBenchmark(suite, root)
            durations = benchmark.record_durations()
            pruning_rows.append(benchmark.measure_pruning())
            sharding_rows.append(benchmark.measure_sharding(durations))
            sharding_rows += [
                benchmark.measure_pytest_split(durations, algorithm, plugin_directory) for algorithm in ALGORITHMS
            ]
            print(pruning_rows[-1], *sharding_rows[-3:], sep="\n", file=sys.stderr)
    print(f"Median seconds to run one test selected by `-k`, with a valid index. {describe_machine()}.\n")
    print(format_table(["Suite", "pytest", "--suitelens-prune", "Speed-up"], pruning_rows))
    print(f"\n{SHARD_COUNT} shards, on recorded durations.\n")
    header = [
        "Split",
        "Slowest shard, over the best possible",
        "Modules divided",
        "Seconds to collect a shard",
        "Peak MB",
    ]
    print(format_table(header, sharding_rows))


if __name__ == "__main__":
    main()
