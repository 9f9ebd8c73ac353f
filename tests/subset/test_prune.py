"""`--suitelens-prune` runs the same tests as plain pytest, and imports fewer modules."""

import json
import os
import re

import pytest

PRUNE = "--suitelens-prune"
XDIST = ("-p", "xdist.plugin", "-n", "2")
COMPUTED_MODULE = """
    import pytest, zlib
    @pytest.mark.parametrize("word", zlib.decompress(zlib.compress(b"plum pear")).decode().split())
    def test_fruit(word): pass
"""


def run_pruned(suite, *arguments, **options):
    """Run twice with pruning, assert that both outcomes equal that of a plain run, and return the second run."""
    runs, plain_run = suite.run_twice(PRUNE, *arguments, **options), suite.run_tests(*arguments, **options)
    for run in runs:
        assert (run.passed_ids, run.exit_code) == (plain_run.passed_ids, plain_run.exit_code), run.output
    return runs[1]


@pytest.fixture
def fruit_suite(suite):
    suite.write_module("test_a.py", "apple", "avocado")
    suite.write_module("deep/er/test_b.py", "banana")
    suite.write_file("test_c.py", "import pytest\n@pytest.mark.small\ndef test_cherry(): pass\n")
    return suite


@pytest.mark.parametrize(
    ("arguments", "imported"),
    [
        (["-k", "banana"], {"test_b"}),
        (["-k", "deep or apple"], {"test_a", "test_b"}),
        (["-k", "nothing"], set()),
        (["-m", "small"], {"test_c"}),
        (["-m", "not small", "-k", "not test_a", "--ff"], {"test_b"}),
        (["--deselect", "test_a.py"], {"test_b", "test_c"}),
        (["test_a.py::test_apple", "test_c.py", "deep/er", "-k", "cherry"], {"test_a", "test_c"}),
        (["--import-mode=importlib", "-k", "banana"], {"test_b"}),
        (["--import-mode=append", "--doctest-modules", "-k", "banana"], {"test_b"}),
        ([], {"test_a", "test_b", "test_c"}),
    ],
)
def test_only_modules_with_selected_tests_are_imported(fruit_suite, arguments, imported):
    run = run_pruned(fruit_suite, *arguments)
    assert run.imported_modules == imported, run.output


@pytest.mark.parametrize("option_source", ["addopts", "PYTEST_ADDOPTS"])
def test_prune_option_works_in_addopts(fruit_suite, option_source):
    addopts = f"{PRUNE} {fruit_suite.write_sizes_file({'test_a.py::test_apple': 0}, small=['test_a.py::test_apple'])}"
    fruit_suite.write_file("test_d.py", COMPUTED_MODULE)
    fruit_suite.write_file("pytest.ini", f"[pytest]\naddopts = {addopts if option_source == 'addopts' else ''}\n")
    _, run = fruit_suite.run_twice("-m", "small", PYTEST_ADDOPTS="" if option_source == "addopts" else addopts)
    assert run.passed_ids == ["test_a.py::test_apple", "test_c.py::test_cherry"]
    assert run.imported_modules == {"test_a", "test_c"}


def test_collect_is_not_pruned_by_option_in_addopts(fruit_suite):
    fruit_suite.write_file("pytest.ini", f"[pytest]\naddopts = {PRUNE}\n")
    assert fruit_suite.run_suitelens("collect", "-k", "banana").stdout_lines == ["deep/er/test_b.py::test_banana"]
    assert fruit_suite.run_suitelens("collect", "-k", "apple").stdout_lines == ["test_a.py::test_apple"]


@pytest.mark.parametrize(
    ("selection", "imported"),
    [(["-m", "small"], {"test_a", "test_c"}), (["-m", "large"], {"test_b"}), (["-k", "larg"], {"test_b"})],
)
def test_recorded_size_applies_only_to_unmarked_tests(fruit_suite, selection, imported):
    large = ["deep/er/test_b.py::test_banana", "test_c.py::test_cherry"]
    sizes = fruit_suite.write_sizes_file(
        dict.fromkeys([*large, "test_a.py::test_apple"], 0), large=large, small=["test_a.py::test_apple"]
    )
    assert run_pruned(fruit_suite, sizes, "--strict-markers", *selection).imported_modules == imported


def test_mark_expression_with_arguments_keeps_marked_module(fruit_suite):
    fruit_suite.write_file("test_d.py", "import pytest\n@pytest.mark.medium(timeout=5)\ndef test_date(): pass\n")
    assert run_pruned(fruit_suite, "-m", "medium(timeout=5)").imported_modules == {"test_d"}


@pytest.mark.parametrize("source", ["import nowhere_to_be_found\n", "def broken(:\n"])
def test_module_with_known_collection_error_fails_pruned_run(fruit_suite, source):
    fruit_suite.write_file("test_d.py", source)
    assert run_pruned(fruit_suite, "-k", "apple").exit_code == 2


def test_pruned_directory_keeps_sys_path_entry_and_conftest(suite):
    suite.write_module("a/test_a.py", "other")
    suite.write_file("a/helper.py")
    suite.write_module("b/test_b.py", "other")
    suite.write_file("b/conftest.py", "import os\nos.environ['FROM_CONFTEST'] = '1'\n")
    suite.write_file(
        "c/test_c.py", "import os\ndef test_selected():\n    import helper\n    assert os.environ['FROM_CONFTEST']\n"
    )
    run = run_pruned(suite, "-k", "selected")
    assert (run.exit_code, run.imported_modules) == (0, {"test_c"})


def test_deselected_test_that_affects_order_is_collected(suite):
    suite.write_file("conftest.py", "import pytest\n@pytest.fixture(scope='session', params=[1, 2])\ndef db(): pass\n")
    suite.write_file("test_a.py", "def test_other(db): pass\n")
    suite.write_module("test_b.py", "selected")
    suite.write_file("test_c.py", "def test_selected(db): pass\n")
    suite.write_module("test_d.py", "other")
    run = run_pruned(suite, "-k", "selected")
    assert (run.passed_ids[-1], run.imported_modules) == ("test_b.py::test_selected", {"test_a", "test_b", "test_c"})
    assert run_pruned(suite, "-k", "test_b").imported_modules == {"test_b"}


def test_invalid_expression_is_pytest_usage_error(fruit_suite):
    run = run_pruned(fruit_suite, "-k", "apple and")
    assert run.exit_code == 4
    assert "Traceback" not in run.output


def test_option_value_that_changes_rootdir_keeps_selection(fruit_suite):
    fruit_suite.write_sizes_file({})
    fruit_suite.write_file("elsewhere/pytest.ini", "[pytest]\npython_functions = test check\n")
    fruit_suite.write_file("elsewhere/sizes.json", fruit_suite.read_file("sizes.json"))
    fruit_suite.write_file("test_d.py", "def check_date(): pass\n")
    assert run_pruned(fruit_suite, "--suitelens-sizes", "elsewhere/sizes.json", "-k", "date").exit_code == 0


def test_pruning_works_in_subdirectory_with_non_ascii_name(suite):
    suite.write_module("ünï code/sub dir/test_a.py", "äpfel")
    suite.write_module("ünï code/other/test_b.py", "birne")
    assert run_pruned(suite, "-k", "äpfel", cwd="ünï code", LC_ALL="C").imported_modules == {"test_a"}


def test_earlier_modules_are_imported_for_module_that_lists_subclasses(suite):
    suite.write_subclass_registry()
    run = run_pruned(suite, "-k", "Fig")
    assert (run.passed_ids, run.imported_modules) == (["test_b.py::test_b[Fig]"], {"test_a", "test_b"})


def test_header_reports_recording_and_pruned_module_count(fruit_suite):
    first_run, second_run = fruit_suite.run_twice(PRUNE, "-k", "banana")
    assert "nothing is pruned: there is no index for these arguments, so this run records" in first_run.output
    assert "suitelens: 2 modules pruned\n" in second_run.output
    assert fruit_suite.run_tests(PRUNE, "-xq", "--tb=line", "-m", "small").imported_modules == {"test_c"}


def test_index_survives_edits_that_affect_only_their_own_module(fruit_suite):
    fruit_suite.run_tests(PRUNE, "-k", "apple")
    fruit_suite.write_file("test_a.py", "# Fruit.\ndef test_apple(): pass\ndef test_avocado(): pass\n")
    assert fruit_suite.run_tests(PRUNE, "-k", "banana").imported_modules == {"test_b"}
    fruit_suite.write_module("test_a.py", "apple", "avocado", "banana_too")
    run = fruit_suite.run_tests(PRUNE, "-k", "banana")
    assert (run.passed_ids[-1], run.imported_modules) == ("test_a.py::test_banana_too", {"test_a", "test_b"})


def test_removing_function_that_pruned_module_imports_is_collection_error(fruit_suite):
    fruit_suite.write_file("test_d.py", "def helper():\n    pass\ndef test_date():\n    pass\n")
    fruit_suite.write_file("test_e.py", "from test_d import helper\ndef test_elder(): pass\n")
    fruit_suite.run_tests(PRUNE, "-k", "apple")
    fruit_suite.write_file("test_d.py", "def test_date():\n    pass\n")
    assert fruit_suite.run_tests(PRUNE, "-k", "apple").exit_code == 2


@pytest.mark.parametrize(
    ("path", "content", "variables"),
    [
        ("words.txt", "apple", {}),
        ("pytest.ini", "[pytest]\npython_functions = test check\n", {}),
        ("deep/test_new.py", "def test_apple(): pass\n", {}),
        ("unused.txt", "", {"WORD": "apple"}),
    ],
)
def test_changed_input_invalidates_index(fruit_suite, path, content, variables):
    fruit_suite.write_file("words.txt", "plum")
    fruit_suite.write_file(
        "test_d.py",
        """
        import os, pathlib, pytest
        @pytest.mark.parametrize("word", [pathlib.Path("words.txt").read_text(), os.environ.get("WORD")])
        def test_word(word): pass
        def check_apple(): pass
        """,
    )
    assert fruit_suite.run_twice(PRUNE, "-k", "apple")[1].imported_modules == {"test_a"}
    fruit_suite.write_file(path, content)
    assert len(fruit_suite.run_tests(PRUNE, "-k", "apple", **variables).passed_ids) == 2


def test_conftest_that_reads_selection_invalidates_index_when_it_changes(fruit_suite):
    fruit_suite.write_file(
        "conftest.py",
        """
        def pytest_collection_modifyitems(config, items):
            for item in items:
                if item.name == "test_cherry" and config.getoption("keyword") == "banana":
                    item.extra_keyword_matches.add("banana")
        """,
    )
    assert run_pruned(fruit_suite, "-k", "apple").imported_modules == {"test_a"}
    assert run_pruned(fruit_suite, "-k", "banana").imported_modules == {"test_b", "test_c"}


def test_selection_that_conftest_configures_is_used(fruit_suite):
    fruit_suite.write_file("conftest.py", "def pytest_configure(config): config.option.keyword = 'cherry'")
    assert run_pruned(fruit_suite, "-k", "banana").imported_modules == {"test_c"}


@pytest.mark.parametrize(
    ("files", "arguments", "reason"),
    [
        (
            {"conftest.py": "def pytest_collection_modifyitems(items):\n    items[3].add_marker('small')"},
            [],
            "conftest.py:2: pytest_collection_modifyitems may depend on seeing every test",
        ),
        ({"conftest.py": "def pytest_deselected(items): pass"}, [], "conftest.py:1: pytest_deselected may depend"),
        (
            {"deep/conftest.py": "def pytest_collection_modifyitems(config): config.option.markexpr = 'not small'"},
            [],
            "a hook changes the selection during collection",
        ),
        (
            {"test_d.py": "import subprocess, sys\nsubprocess.run([sys.executable, '-c', ''])"},
            [],
            "the run had to ",
        ),
        (
            {"early.py": "import os\nNAME = os.getenv('NAME')"},
            ["-o", "pythonpath=.", "-p", "early"],
            "the module early runs before its inputs can be recorded",
        ),
        ({}, ["--lf"], "the selection depends on an earlier run"),
        ({}, ["--max-warnings=3"], "the warnings of every module count"),
    ],
)
def test_header_says_why_nothing_is_pruned(fruit_suite, files, arguments, reason):
    for path, content in files.items():
        fruit_suite.write_file(path, content)
    run = run_pruned(fruit_suite, "-m", "small", *arguments)
    assert f"suitelens: nothing is pruned: {reason}" in run.output
    assert run.imported_modules >= {"test_a", "test_b", "test_c"}


def test_early_plugin_with_only_declarations_allows_pruning(fruit_suite):
    fruit_suite.write_file(
        "early.py",
        """
        import pytest
        def pytest_addoption(parser): parser.addoption("--colour")
        @pytest.fixture
        def colour(request): return request.config.getoption("--colour")
        """,
    )
    assert run_pruned(fruit_suite, "-o", "pythonpath=.", "-p", "early", "-k", "apple").imported_modules == {"test_a"}


def test_installed_plugin_that_sees_every_test_disables_pruning(fruit_suite):
    plugin = fruit_suite.write_file("../site-packages/counter.py", "def pytest_itemcollected(item): pass\n")
    python_path = f"{fruit_suite.env['PYTHONPATH']}{os.pathsep}{plugin.parent}"
    run = run_pruned(fruit_suite, "-p", "counter", "-k", "apple", PYTHONPATH=python_path)
    assert "nothing is pruned: the plugin counter may depend on seeing every test" in run.output


def test_plugin_of_platformdirs_allows_pruning(fruit_suite):
    """Many tools depend on platformdirs, so its plugin is loaded in suites that do not use it."""
    pytest.importorskip("platformdirs.pytest_plugin")
    assert run_pruned(fruit_suite, "-p", "platformdirs", "-k", "apple").imported_modules == {"test_a"}


def test_module_name_conflict_fails_pruned_run(fruit_suite):
    fruit_suite.write_module("zoo/test_c.py", "zebra")
    assert run_pruned(fruit_suite, "-k", "apple").exit_code == 2


def test_everything_is_imported_if_cache_is_unwritable(fruit_suite):
    run = run_pruned(fruit_suite, "-k", "apple", SUITELENS_CACHE_DIR=str(fruit_suite.root / "pytest.ini" / "cache"))
    assert run.imported_modules == {"test_a", "test_b", "test_c"}


def test_xdist_workers_record_and_use_index(fruit_suite):
    fruit_suite.write_file("conftest.py", "import os\nENVIRONMENT = dict(os.environ)\n")
    fruit_suite.write_file(
        "test_e.py", "import os\nif os.environ.get('PYTEST_XDIST_WORKER'):\n    def test_apple_in_a_worker(): pass\n"
    )
    runs = fruit_suite.run_twice(PRUNE, *XDIST, "-k", "apple")
    for run in runs:
        assert sorted(run.passed_ids) == ["test_a.py::test_apple", "test_e.py::test_apple_in_a_worker"]
    assert "so this run records the index" in runs[0].output
    assert "suitelens: 2 modules pruned" in runs[1].output
    assert runs[1].imported_modules == {"test_a", "test_e"}


def test_recording_leaves_no_hook_active_for_tests(suite):
    suite.write_file(
        "test_a.py",
        """
        import argparse, gc, os, sys, types
        def test_clean(pytestconfig):
            assert not any(map(sys.monitoring.get_tool, range(6)))
            assert type(os.stat) is types.BuiltinFunctionType and type(pytestconfig.option) is argparse.Namespace
            assert not hasattr(type(os.environ).__getitem__, "__wrapped__") and gc.get_threshold()[0] < 100_000
        """,
    )
    assert run_pruned(suite, "-k", "clean").exit_code == 0


def test_pruning_combines_with_observation(fruit_suite):
    fruit_suite.write_file("test_d.py", "from time import sleep\ndef test_date(): sleep(0.01)\n")
    for expected_modules in ({"test_a", "test_b", "test_c", "test_d"}, {"test_d"}):
        run = fruit_suite.run_tests(PRUNE, "--suitelens-output=results.json", "-k", "date")
        (test,) = json.loads(fruit_suite.read_file("results.json"))["tests"]
        assert (test["resources"], run.imported_modules) == (["sleep"], expected_modules)


def test_pruning_preserves_random_order(fruit_suite):
    pytest.importorskip("pytest_randomly")
    run = run_pruned(fruit_suite, "-p", "pytest_randomly", "--randomly-seed=5", "-k", "not cherry")
    assert run.imported_modules == {"test_a", "test_b"}


def test_module_with_random_ids_is_always_collected(fruit_suite):
    pytest.importorskip("pytest_randomly")
    fruit_suite.write_file(
        "test_d.py",
        "import pytest, random\n@pytest.mark.parametrize('n', [random.randrange(10**6)])\ndef test_n(n): pass\n",
    )
    fruit_suite.write_file("pytest.ini", "[pytest]\naddopts = -p pytest_randomly\n")
    assert "test_d.py is imported: it may have random parameter IDs" in run_pruned(fruit_suite, "-vk", "apple").output


def test_index_is_not_written_if_input_changes_during_collection(fruit_suite):
    fruit_suite.write_file("count.txt", "1")
    fruit_suite.write_file(
        "conftest.py", "import pathlib\npath = pathlib.Path('count.txt')\npath.write_text(path.read_text() * 2)\n"
    )
    assert "no index was recorded: count.txt changed during the run" in run_pruned(fruit_suite, "-k", "apple").output


@pytest.mark.parametrize("arguments", [["-k", "banana"], ["-k", "nothing"], ["--co", "-m", "small"]])
def test_counts_include_tests_of_pruned_modules(fruit_suite, arguments):
    fruit_suite.write_file("test_d.py", COMPUTED_MODULE.replace("zlib.decompress(zlib.compress", "bytes(bytes"))
    fruit_suite.write_module("other/test_e.py", "elder", "removed")
    fruit_suite.write_file(
        "conftest.py",
        "def pytest_collection_modifyitems(items):\n    items[:] = [i for i in items if i.name != 'test_removed']\n",
    )
    fruit_suite.run_tests(PRUNE, "-k", "apple")
    run, plain_run = fruit_suite.run_tests(PRUNE, *arguments), fruit_suite.run_tests(*arguments)
    assert len(run.imported_modules) <= 1
    assert run.count_lines == plain_run.count_lines
    assert plain_run.count_lines[0].startswith("collected 8 items / ")


def test_results_count_deselected_tests_of_pruned_modules(fruit_suite):
    for run in fruit_suite.run_twice(PRUNE, "--suitelens-output=results.json", "-k", "banana"):
        assert "1 passed, 3 deselected" in run.output
    assert run.imported_modules == {"test_b"}
    assert json.loads(fruit_suite.read_file("results.json"))["deselected_count"] == 3


WARNING_MODULES = [
    "import deprecated\ndef test_date(): pass\n",
    "import pytest\n@pytest.mark.unknown\ndef test_date(): pass\n",
    "class TestDate:\n    def __init__(self): pass\n",
]


@pytest.mark.parametrize("source", WARNING_MODULES)
@pytest.mark.parametrize(("action", "expected_text"), [("default", "1 warning"), ("error", "1 error")])
def test_warning_of_unneeded_module_is_reported(fruit_suite, source, action, expected_text):
    fruit_suite.write_file("deprecated.py", "import warnings\nwarnings.warn('old', DeprecationWarning, stacklevel=2)\n")
    fruit_suite.write_file("test_d.py", source)
    fruit_suite.write_file("pytest.ini", f"[pytest]\nfilterwarnings = {action}\n")
    run = run_pruned(fruit_suite, "-k", "apple")
    assert expected_text in run.count_lines[-1]
    assert "test_d.py" in run.output
    assert "test_c" not in run.imported_modules


@pytest.mark.parametrize("workers", [(), XDIST])
def test_pruning_preserves_coverage(fruit_suite, workers):
    pytest.importorskip("pytest_cov")
    fruit_suite.write_file("shop.py", "def list_sizes():\n    return [1, 2]\n")
    fruit_suite.write_file("test_d.py", "import shop\nSIZES = shop.list_sizes()\ndef test_date(): pass\n")
    arguments = "-p", "pytest_cov.plugin", "--cov=shop", "-k", "apple", *workers
    assert re.search(r"^shop.py +2 +0 +100%$", run_pruned(fruit_suite, *arguments).output, re.MULTILINE)
    assert run_pruned(fruit_suite, *arguments, "--no-cov").imported_modules == {"test_a"}


def test_nothing_is_pruned_while_coverage_is_running(fruit_suite):
    pytest.importorskip("coverage")
    fruit_suite.write_file(".coveragerc", "[run]\n")
    run = run_pruned(fruit_suite, "-k", "apple", COVERAGE_PROCESS_START=str(fruit_suite.root / ".coveragerc"))
    assert "nothing is pruned: importing a module counts towards the coverage" in run.output


@pytest.mark.parametrize("expression", ["config.getoption('suitelens_forbid')", "'network' in sys.orig_argv"])
def test_conftest_that_reads_unkeyed_argument_invalidates_index(fruit_suite, expression):
    fruit_suite.write_file(
        "conftest.py",
        f"""
        import sys
        def pytest_collection_modifyitems(config, items):
            is_offline = {expression}
            for item in items:
                if is_offline and item.name == "test_banana":
                    item.add_marker("small")
        """,
    )
    assert run_pruned(fruit_suite, "-m", "small").imported_modules == {"test_c"}
    run = run_pruned(fruit_suite, "-m", "small", "--suitelens-forbid", "network")
    assert run.imported_modules == {"test_b", "test_c"}
