"""`suitelens check` compared with pytest-tidy, zorilla and Ruff, and its growth with the number of siblings.

python benchmarks/check.py [SUITE ...]
"""

import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

from corpus import Suite, fetch_suites, install_tool
from timing import Command, describe_machine, format_table, measure_interleaved

TIDY, ZORILLA, RUFF = "pytest-tidy==0.1.0", "zorilla==0.2.3", "ruff==0.17.9"
COLUMNS = frozendict(
    tidy="pytest-tidy", zorilla="zorilla", cold="`--no-cache`", edited="One test edited", ruff="Ruff", warm="Cached"
)
RATIOS = (("tidy", "cold"), ("zorilla", "cold"), ("tidy", "edited"), ("ruff", "warm"))
HEADER = ["Suite", *COLUMNS.values(), *(f"{COLUMNS[peer]} / {COLUMNS[key]}" for peer, key in RATIOS)]
ADDED_TEST = b"\n\ndef test_edited():\n    assert int() != %d\n"


def measure_suite(suite: Suite) -> dict[str, float]:
    with suite.copy_source() as root:
        edited_path = min(root.glob(f"{suite.paths[0]}/**/test_*.py"), key=lambda path: (len(path.parts), path))
        original_content, edit_counter = edited_path.read_bytes(), itertools.count()

        def build_command(*arguments: str, setup=lambda: None) -> Command:
            return Command([*arguments, *suite.paths], root, suite.environment.get_env(), setup, (0, 1))

        check = suite.environment.get_executable("suitelens"), "check"
        build_command(*check).run()  # Compiles bytecode, and fills the cache.
        times = measure_interleaved(
            {
                "tidy": build_command(install_tool(TIDY).get_executable("pytest-tidy"), "--no-config"),
                "zorilla": build_command(install_tool(ZORILLA).get_executable("zorilla"), "check"),
                "cold": build_command(*check, "--no-cache"),
                "ruff": build_command(
                    install_tool(RUFF).get_executable("ruff"), "check", "--isolated", "--select=PT", "--no-cache"
                ),
                "warm": build_command(*check),
            }
        )

        def edit_test() -> None:
            edited_path.write_bytes(original_content + ADDED_TEST % next(edit_counter))
            time.sleep(0.05)  # As after a real edit, the file's timestamp is older than the run.

        edit_command = build_command(*check, setup=edit_test)
        return {name: run.seconds for name, run in (times | measure_interleaved({"edited": edit_command})).items()}


def measure_siblings(suite: Suite, sibling_count: int) -> float:
    with tempfile.TemporaryDirectory() as temporary_directory:
        Path(temporary_directory, "test_wide.py").write_text(
            "".join(f"def test_{n}():\n    assert f({n})\n" for n in range(sibling_count))
        )
        arguments = [suite.environment.get_executable("suitelens"), "check", "--no-cache"]
        command = Command(arguments, Path(temporary_directory), suite.environment.get_env(), exit_codes=(1,))
        return measure_interleaved({"check": command})["check"].seconds


def format_row(name: str, times: dict[str, float]) -> list[str]:
    return [
        name,
        *(f"{times[key]:.3f}" for key in COLUMNS),
        *(f"{times[peer] / times[key]:.1f}" for peer, key in RATIOS),
    ]


def main() -> None:
    suites = fetch_suites(sys.argv[1:])
    results = {suite.name: measure_suite(suite) for suite in suites}
    keys = results[suites[0].name]
    mean = {key: statistics.geometric_mean(times[key] for times in results.values()) for key in keys}
    total = {key: sum(times[key] for times in results.values()) for key in keys}
    print(f"Seconds for the whole command, on {describe_machine()}. {TIDY}; {ZORILLA};")
    print(f"{RUFF} with `--select PT --no-cache`. The last four columns are ratios.\n")
    results |= {"Geometric mean": mean, "Total": total}
    print(format_table(HEADER, itertools.starmap(format_row, results.items())))
    print()
    growth = [
        (f"{sibling_count:,}", f"{measure_siblings(suites[0], sibling_count):.2f}")
        for sibling_count in (1_000, 10_000, 100_000)
    ]
    print(format_table(["Siblings in one module", "`--no-cache`"], growth))


if __name__ == "__main__":
    main()
