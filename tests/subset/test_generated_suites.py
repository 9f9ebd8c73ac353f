"""Pruning and sharding compared with plain pytest, on seeded random suites that are edited between runs.

A test's outcome depends on what importing the other modules has done. `SUITELENS_EXAMPLES` sets the number of seeds.
"""

import os
import re
from random import Random

import pytest

SEEDS = range(int(os.environ.get("SUITELENS_EXAMPLES", 3)))
WORDS = ("red", "green", "blue", "small", "slow")
CONFTEST = """
    import app, os, pytest, zlib
    @pytest.fixture(scope="session", params=["red", "tan"])
    def session_fixture(): pass
    @pytest.fixture(scope="module", params=[1, 2])
    def module_fixture(): pass
    @pytest.fixture(autouse=True)
    def report_state():
        state = app.NAMES, app.LEVEL, [cls.__name__ for cls in app.Base.__subclasses__()], os.environ.get("COLOUR")
        with open("../states", "a") as log:
            print(zlib.crc32(repr(state).encode()), file=log)
    def pytest_collection_modifyitems(items):
        for item in items:
            if "green_1" in item.name:
                item.add_marker("slow")
"""
APPLICATION = """
    NAMES, LEVEL = ["grey"], 0
    class Base: pass
    def register(name): NAMES.append(name)
    def repeat(name): return [name, name * 2]
"""
STATEMENTS = (
    *[""] * 8,
    "import extension_0",
    "pytest.importorskip('extension_1')",
    "lazy import extension_2",
    "app.register('red')",
    "app.LEVEL += 1",
    "os.environ['COLOUR'] = 'blue'",
    "class Green(app.Base): pass",
    "if 'COLOUR' not in os.environ: pytest.skip('no colour', allow_module_level=True)",
)
DECORATORS = (
    *[""] * 5,
    "@pytest.mark.small",
    "@pytest.mark.slow",
    "@pytest.mark.xdist_group('shared')",
    "@pytest.mark.usefixtures('session_fixture')",
    "@pytest.mark.usefixtures('module_fixture')",
)
VALUES = (
    "range(5)",
    "['blue', pytest.param('grey', marks=pytest.mark.slow)]",
    "app.repeat('green')",
    "app.NAMES[:]",
    "[os.environ.get('COLOUR')]",
    "[None, *app.Base.__subclasses__()]",
)


def generate_module(rng):
    lines = ["import app, os, pytest", rng.choice(STATEMENTS)]
    indent, self_parameter = rng.choice([("", ""), ("", ""), ("    ", "self, ")])
    lines += [rng.choice(DECORATORS), f"class Test{rng.choice(WORDS).title()}:"] if self_parameter else []
    for test_index in range(rng.choice([1, 1, 2, 6])):
        has_cases = rng.random() < 0.3
        lines += [f"{indent}@pytest.mark.parametrize('case', {rng.choice(VALUES)})"] * has_cases
        lines += [indent + rng.choice(DECORATORS)]
        lines += [
            f"{indent}def test_{rng.choice(WORDS)}_{test_index}({self_parameter}{'case' * has_cases}):",
            f"{indent}    pass",
        ]
    return "\n".join(lines) + "\n"


def write_suite(suite, rng):
    """Return the paths of the test modules."""
    suite.write_file("pytest.ini", "[pytest]\nmarkers =\n    slow\n    xdist_group\npythonpath = .\n")
    suite.write_file("conftest.py", CONFTEST)
    suite.write_file("app.py", APPLICATION)
    suite.write_file("blue/__init__.py", "import app\napp.register('package')\n")
    for index in range(3):
        suite.write_file(f"extension_{index}.py", f"import app\napp.register('{WORDS[index]}')\n")
    paths = [f"{rng.choice(['.', 'blue', 'one/two'])}/test_{index}.py" for index in range(rng.randint(6, 10))]
    for path in paths:
        suite.write_file(path, generate_module(rng))
    return paths


def edit_suite(suite, rng, paths):
    path = rng.choice(paths)
    match rng.randrange(4):
        case 0:
            suite.write_file(path, generate_module(rng))
        case 1:
            suite.write_file(
                "app.py", APPLICATION.replace("[name, name * 2]", f"(NAMES.append('{rng.choice(WORDS)}'), name)")
            )
        case _:
            suite.write_file(
                path, f"{suite.read_file(path)}def test_{rng.choice(WORDS)}_added(session_fixture):\n    pass\n"
            )


def write_stale_sizes_file(suite, rng):
    nodeids = [nodeid for nodeid in suite.collect_pytest_node_ids() if rng.random() < 0.7] + ["test_gone.py::test_it"]
    return suite.write_sizes_file(
        {nodeid: rng.expovariate(1) ** 3 for nodeid in nodeids}, small=nodeids[::4], large=nodeids[1::4]
    )


def generate_selection(rng):
    option, words = rng.choice([("-k", (*WORDS, "test_2", "grey")), ("-m", ("small", "slow", "large"))])
    return option, rng.choice(["{}", "{} and {}", "{} and not {}", "not ({} or {})"]).format(*rng.sample(words, 2))


def run_and_observe(suite, *arguments, **options):
    """Return the passed tests in order, each with the state that it saw, then the count of skips and the exit code."""
    suite.write_file("../states")
    run = suite.run_tests(*arguments, **options)
    skip_count = sum(map(int, re.findall(r"(\d+) skipped", run.output.splitlines()[-1])))
    return list(zip(run.passed_ids, suite.read_file("../states").split(), strict=True)), skip_count, run.exit_code


@pytest.mark.parametrize("seed", SEEDS)
def test_pruning_preserves_tests_order_and_state(suite, seed):
    rng = Random(seed)
    paths = write_suite(suite, rng)
    sizes = [write_stale_sizes_file(suite, rng)] if seed % 3 == 2 else []
    for step in range(5):
        if step in (2, 4):
            edit_suite(suite, rng, paths)
        arguments = *sizes, *generate_selection(rng)
        assert run_and_observe(suite, "--suitelens-prune", *arguments) == run_and_observe(suite, *arguments)


@pytest.mark.parametrize("seed", SEEDS)
def test_shards_partition_tests_and_preserve_state(suite, seed):
    rng = Random(-seed - 1)
    paths = write_suite(suite, rng)
    arguments = write_stale_sizes_file(suite, rng), *(generate_selection(rng) if seed % 2 else ())
    suite.run_tests("--suitelens-shard=1/1", *arguments)
    edit_suite(suite, rng, paths)
    shard_count, runs = rng.randint(2, 5), []
    for index in range(1, shard_count + 1):
        options = f"--suitelens-shard={index}/{shard_count}", *["--suitelens-prune"] * rng.randint(0, 1)
        variables = {"SUITELENS_CACHE_DIR": os.devnull} if rng.random() < 0.3 else {}
        runs.append(run_and_observe(suite, *options, *arguments, **variables))
    expected_tests, expected_skip_count, _ = run_and_observe(suite, *arguments)
    assert sorted(test for tests, _, _ in runs for test in tests) == sorted(expected_tests)
    assert sum(skip_count for _, skip_count, _ in runs) == expected_skip_count
