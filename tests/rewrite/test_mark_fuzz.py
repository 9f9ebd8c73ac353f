"""Mark random class hierarchies from random measurements, and check the resulting markers with real pytest.

Set FUZZ_SEEDS for a longer run.
"""

import json
import os
import random
import re

import pytest

SEEDS = range(int(os.environ.get("FUZZ_SEEDS", "1")))
MODULE_PAIR_COUNT = 60
SIZES = ["small", "medium", "large"]
CONFTEST = f"""
import json, pathlib

def get_sizes(item):
    # pytest lists a base class's marks before those of the class itself.
    nodes = item.listchain()[::-1]
    return [mark.name for node in nodes for mark in node.own_markers[::-1] if mark.name in {SIZES}]

def pytest_collection_finish(session):
    tests = {{item.nodeid: [get_sizes(item), id(item.function.__code__)] for item in session.items}}
    pathlib.Path("sizes.json").write_text(json.dumps(tests))
"""


def generate_module(rng, bases, prefix):
    """Return a module whose classes may inherit from `bases`, and append the new classes to `bases`."""
    marker_probability = rng.choice([0, 0, 0.3])

    def generate_marker(template):
        return template.format(rng.choice(SIZES)) if rng.random() < marker_probability else ""

    def generate_functions(indentation, parameters):
        for name in rng.sample("abcd", rng.randint(1, 3)):
            yield generate_marker(indentation + "@pytest.mark.{}\n")
            if rng.random() < 0.2:
                yield f"{indentation}@pytest.mark.parametrize('n', [1, 2])\n"
                yield f"{indentation}def test_{name}({parameters}n): pass\n"
            else:
                yield f"{indentation}def test_{name}({parameters}): pass\n"

    templates = [
        "pytestmark = pytest.mark.{}\n",
        "pytestmark = [pytest.mark.filterwarnings('error'), pytest.mark.{}]\n",
    ]
    lines = [generate_marker(rng.choice(templates)), *(generate_functions("", "") if rng.random() < 0.5 else ())]
    for number in range(rng.randint(1, 3)):
        name = f"{rng.choice(['Test', 'Test', 'Mixin'])}{prefix}{number}"
        base = rng.choice(bases) if bases and rng.random() < 0.5 else ""
        lines += generate_marker("@pytest.mark.{}\n"), f"class {name}({base}):\n", *generate_functions("    ", "self, ")
        if rng.random() < 0.2:
            lines += (
                generate_marker("    @pytest.mark.{}\n"),
                "    class TestInner:\n",
                *generate_functions(" " * 8, "self, "),
            )
        bases.append(name)
    text = "".join(lines)
    return ("import pytest\n" if "pytest" in text else "") + text


def collect_marked_sizes(project):
    result = project.run_pytest("--collect-only", "-q")
    assert result.exit_code == 0, result.stdout
    return json.loads(project.read_file("sizes.json"))


@pytest.mark.parametrize("options", [(), ("--shrink",)], ids=["default", "shrink"])
@pytest.mark.parametrize("seed", SEEDS)
def test_marked_sizes_are_consistent_with_measurements(project, run_suitelens, seed, options):
    rng = random.Random(seed)
    project.write_file("conftest.py", CONFTEST)
    for number in range(MODULE_PAIR_COUNT):
        bases = []
        project.write_file(f"test_{number}_base.py", generate_module(rng, bases, "B"))
        derived = generate_module(rng, [f"base.{name}" for name in bases], "H")
        project.write_file(f"test_{number}_derived.py", f"import test_{number}_base as base\n{derived}")
    before = collect_marked_sizes(project)
    typical_sizes = rng.choices(SIZES, k=MODULE_PAIR_COUNT)
    measured = {
        nodeid: typical_sizes[int(nodeid.split("_")[1])] if rng.random() < 0.85 else rng.choice([*SIZES, None])
        for nodeid in before
    }
    records = [{"nodeid": nodeid, "suggested_size": size} for nodeid, size in measured.items() if size]
    project.write_file("results.json", json.dumps({"version": 1, "tests": records}))

    result = run_suitelens("mark", "--write", "results.json", *options)

    assert result.exit_code == 0, result.stderr
    # A nested class that two classes of different sizes inherit may have no site that can be marked.
    blocked_nodeids = re.findall(r"^(.*): should be", result.stderr, re.MULTILINE)
    assert len(blocked_nodeids) < len(before) / 50
    after = collect_marked_sizes(project)
    assert list(after) == list(before)
    for nodeid, (sizes, function) in after.items():
        old_sizes = before[nodeid][0]
        case_sizes = [measured[other] for other, (_, other_function) in after.items() if other_function == function]
        if None in case_sizes or nodeid.partition("[")[0] in blocked_nodeids:
            assert sizes[:1] == old_sizes[:1], nodeid
        else:
            assert SIZES.index(sizes[0]) >= SIZES.index(measured[nodeid]), nodeid
            if options:
                assert SIZES.index(sizes[0]) <= max(map(SIZES.index, case_sizes)), nodeid
            elif old_sizes:
                assert SIZES.index(sizes[0]) >= SIZES.index(old_sizes[0]), nodeid
        assert set(sizes) <= {*sizes[:1], *old_sizes}, f"{nodeid} is under a new marker of another size"
    assert run_suitelens("mark", "results.json", *options).exit_code == 0
