"""The overhead of observation and enforcement: on trivial tests, compared with pytest-test-categories, and real suites.

python benchmarks/observe.py [NAME ...]
"""

import sys
import tempfile
from pathlib import Path

import corpus
from timing import Command, describe_machine, format_table, measure_interleaved

REFERENCE_PLUGIN = "pytest-test-categories==1.2.2"
SUITES = ["flask", "click", "attrs", "werkzeug", "marshmallow"]
MODULE_COUNT, TESTS_PER_MODULE = 50, 100
DISABLE_SUITELENS, DISABLE_REFERENCE = ["-p", "no:suitelens"], ["-p", "no:test_categories"]
OBSERVE, ENFORCE = "--suitelens-output=sizes.json", "--suitelens-enforce=strict"
COLUMNS = ["not enabled", "observe", "enforce"]


def measure_row(name: str, commands: dict[str, Command]) -> list[str]:
    """Measure `commands` and return a row of their times relative to the command named "plain"."""
    for command in commands.values():
        command.run()
    results = measure_interleaved(commands, rounds=11, budget_seconds=25)
    plain = results.pop("plain").seconds
    cells = [name, f"{plain:.2f}", *(f"{result.seconds / plain:.2f}x" for result in results.values())]
    print(*cells, file=sys.stderr)
    return cells


def measure_trivial_tests(environment: corpus.VirtualEnvironment) -> list[list[str]]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        (root / "pytest.ini").write_text("[pytest]\nmarkers = small\n")
        tests = "".join(f"def test_{number}():\n    assert {number} >= 0\n" for number in range(TESTS_PER_MODULE))
        for module in range(MODULE_COUNT):
            (root / f"test_{module}.py").write_text(f"import pytest\npytestmark = pytest.mark.small\n{tests}")

        def build_pytest_command(*options: str) -> Command:
            return Command([environment.get_executable("pytest"), "-q", *options], root, environment.get_env())

        plain = {"plain": build_pytest_command(*DISABLE_SUITELENS, *DISABLE_REFERENCE)}
        suitelens_commands = [
            build_pytest_command(*DISABLE_REFERENCE, *options) for options in ([], [OBSERVE], [ENFORCE])
        ]
        reference_options = [], ["--test-categories-suggest"], ["--test-categories-enforcement=strict"]
        reference_commands = [build_pytest_command(*DISABLE_SUITELENS, *options) for options in reference_options]
        name = f"{MODULE_COUNT * TESTS_PER_MODULE:,} trivial tests"
        return [
            measure_row(name, plain | dict(zip(COLUMNS, suitelens_commands, strict=True))),
            measure_row(
                f"The same, with {REFERENCE_PLUGIN.replace('==', ' ')}",
                plain | dict(zip(COLUMNS, reference_commands, strict=True)),
            ),
        ]


def measure_suite(suite: corpus.Suite) -> list[str]:
    """Return the table row for `suite`. Enforcement runs on a copy that `suitelens mark` has marked."""
    get_executable, env = suite.environment.get_executable, suite.environment.get_env()

    def build_pytest_command(root: Path, *options: str) -> Command:
        return Command([get_executable("pytest"), "-q", *options, *suite.args], root, env, exit_codes=(0, 1))

    with suite.copy_source() as root, suite.copy_source() as marked_root:
        build_pytest_command(marked_root, OBSERVE).run()
        Command([get_executable("suitelens"), "mark", "--write", "sizes.json"], marked_root, env).run()
        commands = [
            build_pytest_command(root),
            build_pytest_command(root, OBSERVE),
            build_pytest_command(marked_root, ENFORCE),
        ]
        return measure_row(
            suite.name,
            {"plain": build_pytest_command(root, *DISABLE_SUITELENS)} | dict(zip(COLUMNS, commands, strict=True)),
        )


def main() -> None:
    suites, environment = corpus.fetch_suites(sys.argv[1:] or SUITES), corpus.install_tool(REFERENCE_PLUGIN)
    if not Path(environment.get_executable("suitelens")).exists():
        environment.install_packages("-e", corpus.REPOSITORY)
    corpus.reexec_in_network_namespace()
    rows = [*measure_trivial_tests(environment), *map(measure_suite, suites)]
    print(f"Median time of whole pytest runs, as a multiple of plain pytest's. {describe_machine()}.\n")
    print(format_table(["Suite", "Plain pytest, seconds", "Installed, not enabled", "Observing", "Enforcing"], rows))


if __name__ == "__main__":
    main()
