"""`--suitelens-shard` puts every test in exactly one shard."""

import json
import shutil

import pytest

XDIST = ("-p", "xdist.plugin", "-n", "2")


def get_passed_ids(runs):
    assert [run.exit_code for run in runs] == [0] * len(runs), [run.output for run in runs]
    return sorted(nodeid for run in runs for nodeid in run.passed_ids)


def run_and_compare_shards(suite, count, *arguments, **options):
    """Run all shards, assert that they partition the tests of a plain run in order, and return the runs."""
    runs, plain = suite.run_shards(count, *arguments, **options), suite.run_tests(*arguments, **options)
    assert get_passed_ids(runs) == sorted(plain.passed_ids)
    for run in runs:
        assert run.passed_ids == [nodeid for nodeid in plain.passed_ids if nodeid in run.passed_ids]
    return runs


@pytest.fixture
def four_modules(suite):
    for name in "abcd":
        suite.write_module(f"test_{name}.py", "one", "two")
    return suite


def test_shard_imports_only_assigned_modules(four_modules):
    runs = run_and_compare_shards(four_modules, 2)
    assert [run.imported_modules for run in runs] == [{"test_a", "test_c"}, {"test_b", "test_d"}]
    assert "suitelens: shard 1 of 2, balanced by the number of tests" in runs[0].output


def test_shards_are_balanced_by_recorded_durations(four_modules):
    seconds = {"a": 1, "b": 1, "c": 3, "d": 1, "gone": 50}
    sizes = four_modules.write_sizes_file(
        {f"test_{name}.py::test_{test}": s for name, s in seconds.items() for test in ("one", "two")}
    )
    assert [run.imported_modules for run in run_and_compare_shards(four_modules, 2, sizes)] == [
        {"test_c"},
        {"test_a", "test_b", "test_d"},
    ]


def test_durations_of_new_modules_and_tests_are_estimated(suite):
    suite.write_module("test_grown.py", *range(4))
    suite.write_module("test_new.py", *range(3))
    suite.write_module("test_old.py", 0)
    sizes = suite.write_sizes_file({"test_grown.py::test_0": 1, "test_old.py::test_0": 1})
    assert [run.imported_modules for run in run_and_compare_shards(suite, 2, sizes)] == [
        {"test_new", "test_old"},
        {"test_grown"},
    ]


@pytest.mark.parametrize("recorded", [0, 4, 12])
def test_large_parametrized_test_is_divided(suite, recorded):
    suite.write_file("test_a.py", "import pytest\n@pytest.mark.parametrize('n', range(12))\ndef test_n(n): pass\n")
    sizes = suite.write_sizes_file({f"test_a.py::test_n[{n}]": 1 for n in range(recorded)})
    assert [len(run.passed_ids) for run in run_and_compare_shards(suite, 3, sizes)] == [4, 4, 4]


@pytest.mark.parametrize(
    "cases",
    [
        "list({'ab', 'cd', 'ef', 'gh', 'ij', 'kl'})",
        "[(word,) for word in {'ab', 'cd', 'ef', 'gh', 'ij', 'kl'}]",
        "[frozenset(word) for word in 'ab cd ef gh ij kl'.split()], ids=''.join",
        "['ab', 'cd', 'ef', 'gh', 'ij', 'kl'], ids=lambda word: f'{word}-2031-01-0{1 + int(SEED) % 2}'",
        "'ab cd ef gh ij kl'.split(), ids=lambda word: word + os.urandom(8).hex()",
    ],
    ids=["set", "numbered-from-a-set", "spelt-in-hash-order", "dated", "random"],
)
def test_each_case_runs_once_if_ids_differ_between_machines(suite, cases):
    suite.write_file(
        "test_a.py",
        f"""
        import os, pytest
        SEED = os.environ["PYTHONHASHSEED"]
        @pytest.mark.parametrize("case", {cases})
        def test_case(case):
            with open("../ran", "a") as log:
                print("".join(sorted("".join(case))), file=log)
        """,
    )
    sizes = suite.write_sizes_file(dict.fromkeys(suite.collect_pytest_node_ids(PYTHONHASHSEED="1"), 1))
    for index in (1, 2, 3):
        suite.run_tests(sizes, f"--suitelens-shard={index}/3", PYTHONHASHSEED=str(index))
    assert sorted(suite.read_file("../ran").split()) == ["ab", "cd", "ef", "gh", "ij", "kl"]


def test_assignment_is_independent_of_cache_and_checkout_path(four_modules):
    four_modules.write_file(
        "test_e.py", "import zlib\nfor n in range(zlib.crc32(b'') + 9): globals()[f'test_{n}'] = lambda: 0\n"
    )
    four_modules.run_tests("--suitelens-shard=1/2")
    other_checkout = shutil.copytree(
        four_modules.root, four_modules.root.parent / "other", ignore=shutil.ignore_patterns(".*", "__py*")
    )
    runs = [
        four_modules.run_tests("--suitelens-shard=1/2"),
        four_modules.run_tests("--suitelens-shard=2/2", cwd=other_checkout),
    ]
    assert get_passed_ids(runs) == sorted(four_modules.run_tests().passed_ids)


def test_file_ignored_on_one_machine_does_not_move_other_files(four_modules):
    four_modules.write_file("conftest.py", "import os\ncollect_ignore = os.environ['IGNORED'].split()\n")
    runs = [
        four_modules.run_tests("--suitelens-shard=1/2", IGNORED=""),
        four_modules.run_tests("--suitelens-shard=2/2", IGNORED="test_a.py"),
    ]
    assert get_passed_ids(runs) == sorted(four_modules.run_tests(IGNORED="").passed_ids)


def test_inherited_tests_and_doctests_are_assigned(suite):
    suite.write_file("base.py", "class Base:\n    def test_inherited(self): pass\n")
    suite.write_file(
        "test_a.py", "from base import Base\nclass TestA(Base): pass\ndef test_1(): pass\ndef test_2(): pass\n"
    )
    suite.write_file("lib.py", "'''\n>>> 1\n1\n'''\n")
    suite.write_file("test_doc.txt", ">>> 1\n1\n")
    assert len(get_passed_ids(run_and_compare_shards(suite, 2, "--doctest-modules"))) == 5


def test_registry_writer_is_imported_in_every_shard(suite):
    suite.write_file("registry.py", "NAMES = []\n")
    suite.write_file("test_a.py", "import registry\nregistry.NAMES += 'xy'\ndef test_a(): pass\n")
    suite.write_file(
        "test_b.py", "import pytest, registry\n@pytest.mark.parametrize('n', registry.NAMES)\ndef test_b(n): pass"
    )
    suite.write_module("test_c.py", "c")
    assert [run.imported_modules for run in run_and_compare_shards(suite, 3)] == [
        {"test_a"},
        {"test_a", "test_b"},
        {"test_a", "test_c"},
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        ["-k", "one and not test_b", "--suitelens-prune"],
        ["test_a.py::test_one", "test_b.py::test_two", "test_c.py"],
        ["--pyargs", "test_a::test_one", "test_b", "test_c::test_two", "-o", "pythonpath=."],
        ["--rootdir=inner", "test_a.py::test_one", "test_b.py::test_two"],
    ],
)
def test_shards_partition_any_selection(four_modules, arguments):
    four_modules.write_file("inner/README")
    runs = four_modules.run_shards(2, *arguments)
    assert get_passed_ids(runs) == sorted(four_modules.run_tests(*arguments).passed_ids)


def test_balance_counts_only_selected_tests(four_modules):
    durations = {f"test_{name}.py::test_{test}": 1 for name in "abcd" for test in ("one", "two")}
    sizes = four_modules.write_sizes_file(durations, small=[nodeid for nodeid in durations if nodeid[5] in "ac"])
    runs = run_and_compare_shards(four_modules, 2, sizes, "-m", "small", "--suitelens-prune")
    assert [run.imported_modules for run in runs] == [{"test_a"}, {"test_c"}]


@pytest.mark.parametrize("extra_arguments", [(), XDIST, ("--suitelens-observe",)])
def test_empty_shard_succeeds(suite, extra_arguments):
    suite.write_module("test_a.py", "only")
    _, run = suite.run_twice("--suitelens-shard=2/2", *extra_arguments)
    assert (run.exit_code, run.passed_ids, run.imported_modules) == (0, [], set())


def test_syntax_error_fails_only_its_shard(four_modules):
    four_modules.write_file("test_a.py", "def test_one(:\ndef test_two(): pass\n")
    assert sorted(run.exit_code for run in four_modules.run_shards(2)) == [0, 2]


def test_results_of_shards_under_xdist_can_be_merged(four_modules):
    four_modules.write_module("test_large.py", *range(12))
    runs = [four_modules.run_tests(f"--suitelens-shard={n}/2", f"--suitelens-output={n}.json", *XDIST) for n in (1, 2)]
    assert get_passed_ids(runs) == sorted(four_modules.run_tests().passed_ids)
    first, second = (json.loads(four_modules.read_file(f"{n}.json"))["shard"] for n in (1, 2))
    assert (first["index"], first["count"], second) == (1, 2, first | {"index": 2})
    assert four_modules.run_suitelens("report", "1.json", "2.json").exit_code == 0


def test_report_detects_shards_of_different_splits(four_modules):
    four_modules.run_tests("--suitelens-shard=1/2", "--suitelens-output=1.json")
    four_modules.run_tests(
        "--suitelens-shard=2/2",
        "--suitelens-output=2.json",
        four_modules.write_sizes_file({"test_d.py::test_one": 9, "test_a.py::test_one": 1}),
    )
    merged = four_modules.run_suitelens("report", "1.json", "2.json")
    assert "different splits" in merged.stdout + merged.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected I/N"),
        ("2", "expected I/N"),
        ("one/two", "expected I/N"),
        ("0/2", "numbered from 1 to 2"),
        ("3/2", "numbered from 1 to 2"),
        ("1/0", "1 to 10,000 shards"),
        ("1/99999", "1 to 10,000 shards"),
    ],
)
def test_invalid_shard_is_usage_error(suite, text, message):
    run = suite.run_tests(f"--suitelens-shard={text}")
    assert run.exit_code == 4
    assert run.output.startswith("ERROR: --suitelens-shard")
    assert message in run.output


def test_earlier_modules_are_imported_for_module_that_lists_subclasses(suite):
    suite.write_subclass_registry()
    assert "test_b.py::test_b[Fig]" in get_passed_ids(run_and_compare_shards(suite, 3))


def test_module_level_skip_is_reported_by_one_shard(four_modules):
    four_modules.write_file("test_e.py", "import pytest\npytest.importorskip('missing')\ndef test_one(): pass\n")
    assert sum("1 skipped" in run.output for run in run_and_compare_shards(four_modules, 2)) == 1


@pytest.mark.parametrize(
    "arguments", [["-c", "config/pytest.ini"], ["--rootdir=config", *(f"test_{n}.py" for n in "abcd")]]
)
def test_modules_outside_rootdir_are_balanced(four_modules, arguments):
    four_modules.write_file("config/pytest.ini", "[pytest]\n")
    assert [len(run.passed_ids) for run in four_modules.run_shards(4, *arguments)] == [2, 2, 2, 2]


def test_items_that_hook_copies_or_adds_run_in_one_shard(suite):
    suite.write_module("test_a.py", *range(6))
    suite.write_file(
        "conftest.py",
        """
        import copy, pytest
        @pytest.hookimpl(trylast=True)
        def pytest_collection_modifyitems(items):
            for item in list(items):
                items.append(duplicate := copy.copy(item))
                duplicate._initrequest()
            items.append(pytest.Function.from_parent(items[0].parent, name="test_added", callobj=lambda: None))
        """,
    )
    assert len(get_passed_ids(run_and_compare_shards(suite, 2))) == 13


def test_items_of_non_python_file_stay_together(suite):
    suite.write_file("steps.cells")
    suite.write_file(
        "conftest.py",
        """
        import pytest
        class Cell(pytest.Item):
            def runtest(self): pass
        class Notebook(pytest.File):
            def collect(self): return [Cell.from_parent(self, name=f"cell {n}") for n in range(6)]
        def pytest_collect_file(file_path, parent):
            return Notebook.from_parent(parent, path=file_path) if file_path.suffix == ".cells" else None
        """,
    )
    sizes = suite.write_sizes_file({f"steps.cells::cell {n}": 1 for n in range(6)})
    assert sorted(len(run.passed_ids) for run in run_and_compare_shards(suite, 2, sizes)) == [0, 6]


@pytest.mark.parametrize(
    ("plugin", "first_mark", "second_mark"),
    [
        ("xdist.plugin", "xdist_group('db')", "xdist_group(name='db')"),
        ("pytest_dependency", "dependency(name='open')", "dependency(depends=['open'], scope='session')"),
        ("pytest_dependency", "dependency()", "dependency(depends=['test_a.py::test_one'], scope='session')"),
        ("pytest_order.plugin", "order(1)", "order(2)"),
        ("pytest_order.plugin", "small", "order(after='test_a.py::test_one')"),
    ],
)
def test_related_tests_of_different_modules_stay_together(four_modules, plugin, first_mark, second_mark):
    pytest.importorskip(plugin)
    for name, mark in (("a", first_mark), ("b", second_mark)):
        four_modules.write_file(
            f"test_{name}.py", f"import pytest\n@pytest.mark.{mark}\ndef test_one(): pass\ndef test_two(): pass\n"
        )
    first_run, second_run = run_and_compare_shards(four_modules, 2, "-p", plugin)
    assert {"test_a.py::test_one", "test_b.py::test_one"} <= set(first_run.passed_ids)
    assert "test_c" not in second_run.imported_modules


def test_chain_of_dependencies_is_not_divided(suite):
    pytest.importorskip("pytest_dependency")
    steps = (
        f"@pytest.mark.dependency(depends={[f'test_{n - 1}'] * bool(n)})\ndef test_{n}(): pass\n" for n in range(4)
    )
    suite.write_file("test_a.py", "import pytest\n" + "".join(steps))
    assert [len(run.passed_ids) for run in run_and_compare_shards(suite, 2, "-p", "pytest_dependency")] == [4, 0]


def test_each_case_runs_once_if_shards_have_different_random_seeds(suite):
    pytest.importorskip("pytest_randomly")
    suite.write_module("test_a.py", *range(3))
    suite.write_file(
        "test_b.py",
        """
        import pytest, random
        @pytest.mark.parametrize("n", [random.randrange(12) for _ in range(12)])
        def test_random(n): pass
        @pytest.mark.parametrize("n", range(12))
        def test_listed(n): pass
        """,
    )
    arguments = "-p", "pytest_randomly", suite.write_sizes_file({f"test_b.py::test_random[{n}]": 1 for n in range(12)})
    nodeids = get_passed_ids(
        [suite.run_tests(*arguments, f"--randomly-seed={n}", f"--suitelens-shard={n}/3") for n in (1, 2, 3)]
    )
    listed_ids = [nodeid for nodeid in nodeids if "test_random" not in nodeid]
    assert (len(nodeids), len(listed_ids), len(set(listed_ids))) == (27, 15, 15)


def test_shard_counts_tests_of_skipped_modules(suite):
    suite.write_module("test_a.py", "apple", "avocado")
    suite.write_module("test_b.py", "banana", "berry")
    recording_run, run = suite.run_twice("--suitelens-shard=1/2")
    assert len(run.imported_modules) == 1
    expected = ["collected 4 items / 2 deselected / 2 selected", "2 passed, 2 deselected"]
    assert recording_run.count_lines == run.count_lines == expected


def test_combined_coverage_of_shards_is_complete(suite):
    pytest.importorskip("pytest_cov")
    suite.write_file("shop.py", "def list_sizes():\n    return [1, 2]\n")
    suite.write_file("test_a.py", "import shop\nSIZES = shop.list_sizes()\n")
    suite.write_module("test_b.py", "banana")
    suite.write_module("test_c.py", "cherry")
    arguments = "-p", "pytest_cov.plugin", "--cov=.", "--cov-report=json"
    suite.run_tests(*arguments)
    expected = {path: set(file["executed_lines"]) for path, file in read_covered_files(suite).items()}
    actual = {path: set() for path in expected}
    for shard in ("--suitelens-shard=1/2", "--suitelens-shard=2/2"):
        assert len(suite.run_twice(shard, *arguments)[1].imported_modules) < 3
        for path, file in read_covered_files(suite).items():
            actual[path].update(file["executed_lines"])
    assert actual == expected


def read_covered_files(suite):
    return json.loads(suite.read_file("coverage.json"))["files"]
