import json
import re
import textwrap

import pytest

THREE_TESTS = "def test_a(): pass\ndef test_b(): pass\ndef test_c(): pass\n"


@pytest.fixture
def write_results(project):
    """A function that writes a results file. `sizes` maps node IDs to a size, or to "skipped" or "failed"."""

    def write_file(sizes, name="results.json"):
        tests = [
            {"nodeid": nodeid if ".py" in nodeid else f"test_x.py::{nodeid}"}
            | ({"outcome": size} if size in ("skipped", "failed") else {"suggested_size": size})
            for nodeid, size in sizes.items()
        ]
        project.write_file(name, json.dumps({"version": 1, "tests": tests}))
        return name

    return write_file


@pytest.fixture
def mark_module(project, run_suitelens, write_results):
    """A function that returns a module's text after `mark --write`, and asserts that a second run changes nothing."""

    def run_mark(text, sizes, *options):
        project.write_file("test_x.py", text)
        first_run = run_suitelens("mark", "--write", write_results(sizes), *options)
        assert first_run.exit_code == 0, first_run.stderr
        second_run = run_suitelens("mark", "results.json", *options)
        assert (second_run.exit_code, second_run.stdout) == (0, "")
        return project.read_file("test_x.py")

    return run_mark


def assign_sizes(*sizes):
    return dict(zip(("test_a", "test_b", "test_c"), sizes, strict=False))


def select_tests(project, size):
    return [re.sub(r"^test_x.py::", "", nodeid) for nodeid in project.collect_pytest_node_ids("-m", size)]


def test_markers_from_size_results_pass_strict_enforcement(project, run_suitelens):
    project.write_file("data.txt", "a")
    project.write_file("test_x.py", "def test_pure(): pass\ndef test_reads():\n    with open('data.txt'): pass\n")
    assert project.run_suitelens("size", "--output-file=results.json").exit_code == 0
    dry_run = run_suitelens("mark", "results.json")
    assert (dry_run.exit_code, dry_run.stderr) == (
        1,
        "Would mark 2 test functions (1 small, 1 medium) with 2 edits in 1 file. Add --write to do so.\n",
    )
    assert "pytest" not in project.read_file("test_x.py")
    assert run_suitelens("mark", "--write", "results.json").exit_code == 0
    assert (select_tests(project, "small"), select_tests(project, "medium")) == (["test_pure"], ["test_reads"])
    assert "2 passed" in project.run_pytest("--suitelens-enforce=strict").stdout


def test_uniform_module_gets_pytestmark_without_being_executed(project, mark_module):
    remaining_code = f'open("ran", "w")\n\n\n{THREE_TESTS}'
    text = mark_module(f'"""Doc."""\n\nimport os\n\n{remaining_code}', assign_sizes("small", "small", "small"))
    assert text == f'"""Doc."""\n\nimport os\n\nimport pytest\n\npytestmark = pytest.mark.small\n\n{remaining_code}'
    assert not (project.root / "ran").exists()


def test_uniform_class_gets_class_decorator(mark_module):
    text = f"import pytest as pt\nclass TestK:\n{textwrap.indent(THREE_TESTS, '    ')}def test_d(): pass\n"
    measured = {f"TestK::{name}": size for name, size in assign_sizes("small", "small", "small").items()} | {
        "test_d": "large"
    }
    expected = text.replace("class", "@pt.mark.small\nclass").replace("def test_d", "@pt.mark.large\ndef test_d")
    assert mark_module(text, measured) == expected


@pytest.mark.parametrize("third_outcome", [(), ("skipped",), ("failed",)])
def test_incompletely_measured_test_stays_unmarked(project, mark_module, third_outcome):
    mark_module(THREE_TESTS, assign_sizes("small", "small", *third_outcome))
    assert select_tests(project, "small") == ["test_a", "test_b"]


@pytest.mark.parametrize(
    ("cases", "expected"),
    [
        ({"1": "small", "2": "medium"}, "medium"),
        ({"1": "small", "2": "skipped"}, None),
        ({"1": "small"}, None),
        ({"1": "small", "2": "small", "gone": "small"}, "small"),
    ],
)
def test_parametrized_test_gets_largest_case_size(mark_module, cases, expected):
    text = "import pytest\n@pytest.mark.parametrize('n', [1, 2])\ndef test_a(n): pass\n"
    new_text = mark_module(text, {f"test_a[{case}]": size for case, size in cases.items()})
    assert re.findall(r"mark\.(small|medium)", new_text) == ([expected] if expected else [])


def test_largest_size_across_results_files_applies(project, run_suitelens, write_results):
    project.write_file("test_x.py", THREE_TESTS)
    files = (
        write_results(assign_sizes("small", "large", "skipped"), "1.json"),
        write_results(assign_sizes("medium", "small", "small"), "2.json"),
    )
    assert run_suitelens("mark", "--write", *files).exit_code == 0
    assert [select_tests(project, size) for size in ("small", "medium", "large")] == [
        ["test_c"],
        ["test_a"],
        ["test_b"],
    ]


def test_marker_is_enlarged_by_default_and_reduced_only_with_shrink(mark_module):
    text = (
        "from pytest import mark\n@mark.small(timeout=9)  # why\ndef test_a(): pass\n@mark.large\ndef test_b(): pass\n"
    )
    enlarged_text = text.replace("small", "medium")
    assert mark_module(text, assign_sizes("medium", "small")) == enlarged_text
    assert mark_module(text, assign_sizes("medium", "small"), "--shrink") == enlarged_text.replace("large", "small")


def test_module_marker_is_split_when_one_test_exceeds_it(project, mark_module):
    text = mark_module(
        f"import pytest\n\npytestmark = pytest.mark.small\n\n\n{THREE_TESTS}",
        assign_sizes("small", "medium", "skipped"),
    )
    assert text.startswith("import pytest\n\n\n@pytest.mark.small\ndef test_a")
    assert (select_tests(project, "small"), select_tests(project, "medium")) == (["test_a", "test_c"], ["test_b"])


def test_single_unmarked_test_gets_function_decorator(mark_module):
    text = "import pytest\n@pytest.mark.small\ndef test_a(): pass\ndef test_b(): pass\n"
    assert mark_module(text, assign_sizes("small", "small")) == text.replace(
        "def test_b", "@pytest.mark.small\ndef test_b"
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("m.skip", "[m.skip, m.small]"),
        ("m.skipif(False, reason='')  # why", "[m.skipif(False, reason=''), m.small]  # why"),
        ("[]", "[m.small]"),
        ("[m.skip]", "[m.skip, m.small]"),
        ("[\n    m.skip,  # why\n]", "[\n    m.skip,  # why\n    m.small,\n]"),
        (f"m.skip('{'x' * 60}')", f"[\n    m.skip('{'x' * 60}'),\n    m.small,\n]"),
    ],
)
def test_existing_pytestmark_is_extended(mark_module, before, after):
    header = "from pytest import mark as m\npytestmark = "
    assert (
        mark_module(f"{header}{before}\n{THREE_TESTS}", assign_sizes("small", "small", "small"))
        == f"{header}{after}\n{THREE_TESTS}"
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("[m.small, m.skip]", "[m.skip]"),
        ("[m.skip, m.small]", "[m.skip]"),
        ("[\n    m.small,\n    m.skip,\n]", "[\n    m.skip,\n]"),
    ],
)
def test_removing_size_from_pytestmark_preserves_other_marks(mark_module, before, after):
    header = "from pytest import mark as m\npytestmark = "
    assert mark_module(f"{header}{before}\n{THREE_TESTS}", assign_sizes("small", "large")).startswith(
        f"{header}{after}\n@m.small\n"
    )


@pytest.mark.parametrize(
    "header",
    ["pytestmark = list([pytest.mark.skip])", "if True:\n    pytestmark = pytest.mark.skip", "from base import *"],
)
def test_computed_conditional_or_imported_pytestmark_is_preserved(project, mark_module, header):
    project.write_file("base.py", "import pytest\npytestmark = pytest.mark.skip\n")
    mark_module(f"import pytest\n{header}\n{THREE_TESTS}", assign_sizes("small", "small", "small"))
    assert select_tests(project, "small and skip") == ["test_a", "test_b", "test_c"]


def test_module_marker_does_not_leak_through_star_import(project, mark_module):
    project.write_file("test_y.py", "from test_x import *\ndef test_own(): pass\n")
    small = assign_sizes("small", "small", "small")
    mark_module(THREE_TESTS, small | {f"test_y.py::{name}": size for name, size in small.items()})
    assert select_tests(project, "not small") == ["test_y.py::test_own"]


def test_inherited_test_is_marked_at_definition_with_largest_size(project, mark_module):
    project.write_file("mixins.py", "class Mixin:\n    def test_a(self): pass\n    def test_b(self): pass\n")
    text = "from mixins import Mixin\nclass TestP(Mixin): pass\nclass TestQ(Mixin): pass\n"
    measured = {"TestP::test_a": "small", "TestQ::test_a": "medium", "TestP::test_b": "small", "TestQ::test_b": "small"}
    assert mark_module(text, measured) == text
    assert select_tests(project, "medium") == ["TestP::test_a", "TestQ::test_a"]
    assert select_tests(project, "small") == ["TestP::test_b", "TestQ::test_b"]


def test_class_marker_does_not_leak_to_subclass_of_different_size(project, mark_module):
    text = """
        class TestP:
            def test_a(self): pass
            def test_b(self): pass
        class TestQ(TestP):
            def test_c(self): pass
    """
    mark_module(text, {f"Test{k}::test_{n}": "small" for k in "PQ" for n in "ab"} | {"TestQ::test_c": "large"})
    assert select_tests(project, "not small") == select_tests(project, "large") == ["TestQ::test_c"]


def test_base_class_of_unmeasured_subclass_is_not_marked(project, mark_module):
    project.write_file("test_y.py", "import test_x\nclass TestQ(test_x.TestP): pass\n")
    text = "class TestP:\n    def test_a(self): pass\n"
    assert mark_module(text, {"TestP::test_a": "small"}) == text


def test_mixin_outside_project_is_not_edited(project, mark_module):
    project.write_file("pytest.ini", "[pytest]\npythonpath = ../library\n")
    library = project.write_file("../library/mixins.py", "class Mixin:\n    def test_a(self): pass\n")
    text = "from mixins import Mixin\nclass TestP(Mixin): pass\nclass TestQ(Mixin): pass\n"
    mark_module(text, {"TestP::test_a": "small", "TestQ::test_a": "medium"})
    assert (select_tests(project, "small"), select_tests(project, "medium")) == (["TestP::test_a"], ["TestQ::test_a"])
    assert "pytest" not in library.read_text()


def test_incorrect_aliased_marker_is_reported_and_not_overridden(project, run_suitelens, write_results):
    text = "import pytest\nquick = pytest.mark.small\n@quick\ndef test_a(): pass\n"
    project.write_file("test_x.py", text)
    result = run_suitelens("mark", "--write", write_results(assign_sizes("medium")))
    assert "test_x.py::test_a: should be medium, but its marker comes from an alias" in result.stderr
    assert project.read_file("test_x.py") == text


@pytest.mark.parametrize(
    ("module_mark", "function_mark", "expected_message"),
    [
        ("pytest.mark.large", "small_alias", "should be medium, but its marker comes from an alias"),
        ("large_alias", "pytest.mark.small", "should be medium, but its marker comes from an alias"),
        ("large_alias", "small_alias", "should be medium, but its marker comes from an alias"),
        ("small_alias", "pytest.mark.large", "measured smaller than marked"),
        ("pytest.mark.small", "large_alias", "measured smaller than marked"),
    ],
)
def test_closest_marker_applies_when_one_is_aliased(
    project, run_suitelens, write_results, module_mark, function_mark, expected_message
):
    header = "import pytest\nsmall_alias = pytest.mark.small\nlarge_alias = pytest.mark.large\n"
    project.write_file("test_x.py", f"{header}pytestmark = {module_mark}\n@{function_mark}\ndef test_a(): pass\n")
    result = run_suitelens("mark", write_results(assign_sizes("medium")))
    assert result.exit_code == 0
    assert expected_message in result.stderr


def test_module_with_python_3_15_syntax_is_marked(project, mark_module):
    text = """
        lazy import json
        lazy from pytest import mark
        pytestmark = [*{**marks for marks in []}, *[*marks for marks in []]]
        type Pair[T = int] = tuple[T, T]
        class TestK[T = int]:
            def test_a[*Ts](self): assert t"{json}"
        def test_b(): pass
    """
    assert "], mark.small]" in mark_module(text, {"TestK::test_a": "small", "test_b": "small"})
    assert select_tests(project, "small") == ["TestK::test_a", "test_b"]
    assert "@mark.large\nclass TestK[T = int]" in mark_module(text, {"TestK::test_a": "large", "test_b": "small"})


def test_wrapped_tests_are_still_collected_after_marking(project, mark_module):
    text = """
        def rewrap(test):
            def wrapper(): test()
            return wrapper
        def nameless(test): return lambda: test()
        @rewrap
        def test_a(): pass
        @nameless
        def test_b(): pass
        class TestK:
            @staticmethod
            def test_c(): pass
            def test_d(self): pass
    """
    mark_module(text, assign_sizes("small", "medium") | {"TestK::test_c": "small", "TestK::test_d": "large"})
    assert select_tests(project, "small") == ["test_a", "TestK::test_c"]
    assert len(project.collect_pytest_node_ids()) == 4


def test_dynamically_created_test_prevents_module_marker(project, mark_module):
    text = (
        THREE_TESTS + "import os\nfor name in os.environ.get('EXTRA', 'test_z').split(): globals()[name] = lambda: 0\n"
    )
    mark_module(text, assign_sizes("small", "small", "small") | {"test_z": "large"})
    assert select_tests(project, "small") == ["test_a", "test_b", "test_c"]


@pytest.mark.parametrize(("encoding", "header"), [("utf-8-sig", ""), ("latin-1", "# coding: latin-1\r\n")])
def test_unedited_bytes_are_preserved(project, run_suitelens, write_results, encoding, header):
    text = f"{header}import pytest\r\nclass TestK:\r\n\tdef test_a(self): 'é'  \r\n\tdef test_b(self): pass"
    path = project.write_file("test_x.py", text.encode(encoding))
    run_suitelens("mark", "--write", write_results({"TestK::test_b": "small"}))
    assert path.read_bytes() == text.replace("\tdef test_b", "\t@pytest.mark.small\r\n\tdef test_b").encode(encoding)


def test_stale_results_and_syntax_errors_do_not_block_other_files(project, run_suitelens, write_results):
    project.write_file("test_x.py", THREE_TESTS)
    project.write_file("test_broken.py", "def test_a(:\n")
    stale = {"test_gone": "large", "test_gone.py::test_a": "large", "test_broken.py::test_a": "small"}
    result = run_suitelens("mark", "--write", write_results(assign_sizes("small", "small", "small") | stale))
    assert (
        result.exit_code,
        "test_broken.py:1: syntax error" in result.stderr,
        "Ignored 2 results" in result.stderr,
    ) == (
        2,
        True,
        True,
    )
    assert project.read_file("test_x.py") == f"import pytest\n\npytestmark = pytest.mark.small\n\n\n{THREE_TESTS}"


def test_result_path_outside_project_is_not_edited(project, run_suitelens, write_results):
    outside = project.write_file("../test_outside.py", THREE_TESTS)
    run_suitelens("mark", "--write", write_results({"../test_outside.py::test_a": "small"}))
    assert outside.read_text() == THREE_TESTS


def test_rootdir_mismatch_error_mentions_rootdir_option(project, run_suitelens, write_results):
    project.write_file("sub/test_x.py", THREE_TESTS)
    result = run_suitelens("mark", write_results(assign_sizes("small")))
    assert (result.exit_code, "--rootdir" in result.stderr) == (2, True)
    assert run_suitelens("mark", "results.json", "--rootdir", "sub").exit_code == 1


@pytest.mark.parametrize("command", [("mark", "results.json"), ("parametrize",)])
def test_conftest_syntax_error_is_reported(project, run_suitelens, write_results, command):
    project.write_file("test_x.py", THREE_TESTS)
    project.write_file("conftest.py", "def (")
    write_results(assign_sizes("small", "small", "small"))
    result = run_suitelens(*command)
    assert result.exit_code == 2
    assert result.stderr.startswith("suitelens: error: conftest.py:1: syntax error")
