"""`suitelens collect` compared with `pytest --collect-only`, rtest and cito, on the pinned suites.

python benchmarks/collect.py [NAME ...]

Each suite's source is edited in place, and restored after each run.
"""

import ast
import random
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean

import corpus
from timing import Command, Measurement, describe_machine, format_table, measure_interleaved

PEERS = {"rtest": "rtest==0.0.47", "cito": "cito==0.3.0"}
ROUNDS = 5
RATIOS = (
    *(("unchanged", peer) for peer in PEERS),
    *((case, "pytest") for case in ("test body", "application body", "test added", "empty cache", "--no-cache")),
    ("--static --no-cache", "pytest"),
)
"""Each case with its baseline."""


def parse_node_ids(output: bytes) -> list[bytes]:
    return [line.strip() for line in output.splitlines() if b"::" in line and not line.startswith(b"rtest-")]


def edit_body(source: str, rng: random.Random) -> str | None:
    """Insert an assignment before the last statement of a random function."""
    functions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]
    statements = [node.body[-1] for node in functions if isinstance(node.body[-1], ast.Return | ast.Assert)]
    lines = source.splitlines(keepends=True)
    statements = [node for node in statements if lines[node.lineno - 1][: node.col_offset].isspace()]
    if not statements:
        return None
    statement = rng.choice(statements)
    lines.insert(statement.lineno - 1, f"{lines[statement.lineno - 1][: statement.col_offset]}unused = None\n")
    return "".join(lines)


def add_test(source: str, _rng: random.Random) -> str:
    return f"{source}\n\ndef test_just_added():\n    assert 1 + 1 == 2\n"


def measure_edits(
    collect: Command, paths: list[Path], edit: Callable[[str, random.Random], str | None], budget_seconds: float = 20
) -> Measurement:
    """Return the geometric mean time of `collect` after each of several random edits, which are made one at a time."""
    rng, runs = random.Random(0), []
    for path in rng.choices(paths, k=20 * ROUNDS):
        original = path.read_bytes()
        if len(runs) == ROUNDS or sum(run.seconds for run in runs) > budget_seconds:
            break
        if edited := edit(original.decode(), rng):
            try:
                path.write_bytes(edited.encode())
                time.sleep(0.05)  # A file that is modified in the clock tick in which a run starts is not cached.
                runs.append(collect.run())
            finally:
                path.write_bytes(original)
            time.sleep(0.05)
            collect.run()
    return runs[0]._replace(seconds=geometric_mean(run.seconds for run in runs))


def measure_suite(suite: corpus.Suite, peers: dict[str, corpus.VirtualEnvironment]) -> dict[str, Measurement]:
    root, python = suite.source, suite.environment.get_executable("python")
    cache_directory = root.parent / "benchmark-cache"
    env = suite.environment.get_env() | {"PYTHONHASHSEED": "1", "SUITELENS_CACHE_DIR": str(cache_directory)}
    arguments = [suite.environment.get_executable("suitelens"), "collect", *suite.args]
    pytest_arguments = [suite.environment.get_executable("pytest"), "--collect-only", "--verbosity=-1", *suite.args]

    def clear_cache() -> None:
        for path in cache_directory.glob("collection*"):
            path.unlink()

    collect = Command(arguments, root, env)
    collect.run()  # It compiles the bytecode.
    pytest = Command(pytest_arguments, root, env)
    first_pytest_run = pytest.run()
    results = measure_interleaved(
        {
            "pytest": pytest,
            "--no-cache": Command([*arguments, "--no-cache"], root, env),
            "--static --no-cache": Command([*arguments, "--static", "--no-cache"], root, env),
            "empty cache": Command(arguments, root, env, setup=clear_cache),
        },
        rounds=3,
    )
    collect.run()
    peer_arguments = {"rtest": ["--collect-only"], "cito": ["collect", "--python", python]}
    peer_commands = {
        name: Command([peers[name].get_executable(name), *options, *suite.paths], root, env, exit_codes=range(6))
        for name, options in peer_arguments.items()
    }
    results |= measure_interleaved({"unchanged": collect, **peer_commands}, rounds=9)
    node_ids = parse_node_ids(results["unchanged"].output)
    test_paths = sorted({root / nodeid.partition(b"::")[0].decode() for nodeid in node_ids})
    return results | {
        "first pytest run": first_pytest_run,
        "test body": measure_edits(collect, test_paths, edit_body),
        "application body": measure_edits(collect, suite.list_application_files(), edit_body),
        "test added": measure_edits(collect, test_paths, add_test),
    }


def find_exact_tools(results: dict[str, Measurement]) -> list[str]:
    """Return the tools that list pytest's IDs in any order, apart from files whose IDs differ between pytest's runs."""
    expected_ids = set(parse_node_ids(results["pytest"].output.partition(b"\n\n")[0]))
    first_run_ids = set(parse_node_ids(results["first pytest run"].output.partition(b"\n\n")[0]))
    unstable_files = {nodeid.partition(b"::")[0] for nodeid in expected_ids ^ first_run_ids}
    return [
        name
        for name in ("unchanged", *PEERS)
        if all(
            nodeid.partition(b"::")[0] in unstable_files
            for nodeid in expected_ids.symmetric_difference(parse_node_ids(results[name].output))
        )
    ]


def main() -> None:
    suites = corpus.fetch_suites(sys.argv[1:])
    peers = {name: corpus.install_tool(requirement) for name, requirement in PEERS.items()}
    corpus.reexec_in_network_namespace()
    rows, speedups = [], []
    for suite in suites:
        results = measure_suite(suite, peers)
        speedups.append([results[baseline].seconds / results[case].seconds for case, baseline in RATIOS])
        seconds = [f"{results[name].seconds:.3f}" for name in ("pytest", "unchanged")]
        exact_tools = ", ".join(find_exact_tools(results)).replace("unchanged", "suitelens")
        rows.append([suite.name, *seconds, *(f"{speedup:.2f}" for speedup in speedups[-1]), exact_tools])
        print(*rows[-1], file=sys.stderr)
    means = [f"**{geometric_mean(column):.2f}**" for column in zip(*speedups, strict=True)]
    header = ["Suite", "pytest, s", "unchanged, s", *(f"{case} / {baseline}" for case, baseline in RATIOS), "Exact"]
    print(f"How many times as fast suitelens is, as a whole command. {describe_machine()}.\n")
    print(format_table(header, [*rows, ["Geometric mean", "", "", *means, ""]]))


if __name__ == "__main__":
    main()
