"""Merges that static checks or the verification run reject."""

import json
import re
import textwrap

import pytest
from support import CASES

ORDER_DEPENDENT_TESTS = """import itertools

TICKETS = itertools.count()

def test_next_a(): assert next(TICKETS) == 0
def test_between(): next(TICKETS)
def test_next_b(): assert next(TICKETS) == 2
def test_next_c(): assert next(TICKETS) == 3
"""


def generate_siblings(body="assert abs($)", header="def test_it_$():"):
    return "".join(f"{header}\n{textwrap.indent(body, '    ')}\n\n".replace("$", number) for number in "123")


def generate_class(bases=""):
    return f"class TestBase({bases}):\n" + textwrap.indent(generate_siblings(header="def test_it_$(self):"), "    ")


def count_outcomes(project):
    return re.findall(r"\d+ (?:passed|failed|skipped|errors?)", project.run_pytest().stdout_lines[-1])


def test_labeled_cases_are_merged_or_rejected_as_expected(project, run_suitelens):
    project.copy_directory(CASES / "groups")
    for path in project.root.iterdir():
        path.chmod(0o644)
    before = count_outcomes(project)
    assert run_suitelens("parametrize", "--write").exit_code == 0
    assert count_outcomes(project) == before
    for name, case in json.loads(project.read_file("expected.json")).items():
        is_changed = (project.root / name).read_bytes() != (CASES / "groups" / name).read_bytes()
        assert case["rewrite"] == "either" or is_changed == (case["rewrite"] == "merge"), name


FILES_BY_REJECTION_REASON = {
    "6 columns, and maximum_columns is 5": {"test_a.py": generate_siblings("f($, 1$, 2$, 3$, 4$, 5$)")},
    "mutate the shared object `SEEN`": {
        "test_a.py": "SEEN = []\n"
        + generate_siblings("SEEN.append($)").replace("def test_it_2", "def test_b(): pass\ndef test_it_2")
    },
    "line 3: a docstring requires a constant": {"test_a.py": generate_siblings("def inner():\n    'case $'")},
    "an annotation requires a constant": {"test_a.py": generate_siblings("def inner(a: 'T$'): pass")},
    "a `Literal` type requires a constant": {"test_a.py": generate_siblings("f(typing.Literal[$])")},
    "a `case` pattern requires a constant": {"test_a.py": generate_siblings("match f():\n    case {$: _}: pass")},
    "line 2: a type expression requires": {"test_a.py": generate_siblings("type Alias = Annotated[int, $]")},
    "line 3: a type expression requires": {"test_a.py": generate_siblings("f()\ndef inner[T = 'T$'](): pass")},
    "a t-string, which records its source text": {"test_a.py": generate_siblings("f(t'{g($)}')")},
    "mutate the shared object `QUEUE`": {
        "test_a.py": generate_siblings("QUEUE.rotate($)").replace("def test_it_2", "def test_b(): pass\ndef test_it_2")
    },
    "an inline snapshot requires a constant": {"test_a.py": generate_siblings("assert f() == snapshot({'a': $})")},
    "their local variables": {"test_a.py": generate_siblings("a = $\nassert locals()")},
    "a directive comment": {"test_a.py": generate_siblings().replace("abs(2)", "abs(2)  # type: ignore")},
    "the fixture `data_regression`": {"test_a.py": generate_siblings(header="def test_it_$(data_regression):")},
    "the fixture `output_name` reads the test name": {
        "conftest.py": "import pytest\n@pytest.fixture\ndef output_name(request): return request.node.name\n",
        "test_a.py": generate_siblings(header="def test_it_$(output_name):"),
    },
    "`BASE`, which the signatures or marks use, is rebound": {
        "test_a.py": generate_siblings(header="BASE = $\ndef test_it_$(base=BASE):")
    },
    "test_it_3 overrides": {"test_a.py": "def test_it_3(): assert False\n" + generate_siblings()},
    "test_it_1 overrides": {
        "base.py": "class Base:\n    def test_it_1(self): assert False\n",
        "test_a.py": "from base import Base\n" + generate_class("Base"),
    },
    "test_it_2 overrides, or is overridden": {
        "test_a.py": generate_class(),
        "middle.py": "import test_a\nclass Middle(test_a.TestBase): pass\n",
        "test_b.py": "from middle import Middle\nclass TestB(Middle):\n    def test_it_2(self): pass\n",
    },
    "TestB is a unittest.TestCase": {
        "test_a.py": generate_class(),
        "test_b.py": "import test_a, unittest\nclass TestB(test_a.TestBase, unittest.TestCase): pass\n",
    },
    "test_it_2 is referenced at test_b.py:1": {
        "test_a.py": generate_siblings(),
        "test_b.py": "from test_a import test_it_2\n",
    },
    "test_it_2 is referenced at conftest.py:1": {
        "test_a.py": generate_siblings(),
        "conftest.py": "SLOW = ['test_a.py::test_it_2']\n",
    },
    "test_it_2 is referenced at pytest.ini:2": {
        "test_a.py": generate_siblings(),
        "pytest.ini": "[pytest]\naddopts = --deselect test_a.py::test_it_2\n",
    },
    "test_it_2 is referenced at test_b.py:2": {
        "test_a.py": generate_siblings(),
        "test_b.py": "import pytest\n@pytest.mark.order(after='test_a.py::test_it_2')\ndef test_b(): pass\n",
    },
    "test_it_3 is referenced at test_b.py:3": {
        "test_a.py": generate_siblings(),
        "test_b.py": "import pytest\n@pytest.mark.dependency(\n    depends=['test_it_3'])\ndef test_b(): pass\n",
    },
    "test_it_1 is referenced at .circleci/config.yml:1": {
        "test_a.py": generate_siblings(),
        ".circleci/config.yml": "run: pytest --deselect=./test_a.py::test_it_1\n",
    },
    "test_it_1 is referenced at noxfile.py:1": {
        "test_a.py": generate_siblings(),
        "noxfile.py": "run('pytest', '-k', 'not test_it_1')\n",
    },
    "test_it_1 is referenced at __snapshots__/test_a.json:1": {
        "test_a.py": generate_siblings(),
        "__snapshots__/test_a.json": '{"test_it_1": 1}',
    },
    "build/test_it_2_0.png is named after test_it_2": {"test_a.py": generate_siblings(), "build/test_it_2_0.png": ""},
    "the mark `vcr` depends": {"test_a.py": "import pytest\npytestmark = pytest.mark.vcr\n" + generate_siblings()},
    "a decorator that is not a mark": {
        "test_a.py": "SEEN = []\ndef note(test):\n    SEEN.append(test)\n    return test\n"
        + generate_siblings(header="@note\ndef test_it_$():")
    },
}


@pytest.mark.parametrize("reason", FILES_BY_REJECTION_REASON)
def test_rejection_reports_reason(project, run_suitelens, reason):
    for name, text in FILES_BY_REJECTION_REASON[reason].items():
        project.write_file(name, text)
    result = run_suitelens("parametrize", "test_a.py")
    assert (result.exit_code, result.stdout) == (0, "")
    assert reason in result.stderr


def test_only_merge_that_changes_outcome_is_rejected(project, run_suitelens):
    project.write_file("test_a.py", ORDER_DEPENDENT_TESTS + generate_siblings())
    project.write_file("test_b.py", generate_siblings())
    result = run_suitelens("parametrize", "--write")
    assert "with the merge, test_a.py::test_next_b changes from passed to failed" in result.stderr
    assert [line.partition(" ")[0] for line in result.stdout_lines[::3]] == [
        "test_a.py::test_it_1",
        "test_b.py::test_it_1",
    ]
    assert (result.exit_code, "10 passed" in project.run_pytest().stdout) == (0, True)


def test_verification_detects_state_shared_between_modules(project, run_suitelens):
    project.write_file("state.py", "LOG = []\nlog = LOG.append\n")
    between = "def test_between(): assert not log(0)\ndef test_it_3"
    project.write_file(
        "test_a.py", "from state import log\n" + generate_siblings("log($)").replace("def test_it_3", between)
    )
    project.write_file(
        "test_b.py", "from state import LOG\ndef test_log(): assert LOG[-1] == 3\n" + generate_siblings()
    )
    result = run_suitelens("parametrize", "--write")
    assert "test_a.py:2: not merging test_it_1 and 2 siblings: with the merge, test_b.py::test_log" in result.stderr
    assert [line.partition(":")[0] for line in result.stdout_lines] == ["test_b.py"] * 3
    assert "8 passed" in project.run_pytest().stdout


def test_verification_runs_subclasses_in_other_modules(project, run_suitelens):
    project.write_file("test_a.py", generate_class())
    project.write_file(
        "test_b.py",
        """
        import pytest, test_a
        class TestB(test_a.TestBase):
            @pytest.fixture(autouse=True)
            def named(self, request): assert "[" not in request.node.name
        """,
    )
    assert "test_b.py::TestB::test_it_1 changes from passed to error" in run_suitelens("parametrize", "--write").stderr


def test_no_verify_merges_only_adjacent_tests(project, run_suitelens):
    project.write_file("test_a.py", "open('ran', 'w')\n" + ORDER_DEPENDENT_TESTS + generate_siblings())
    result = run_suitelens("parametrize", "--write", "--no-verify")
    assert "test_next_a and 2 siblings: other tests are defined between them, so the merge requires" in result.stderr
    assert (len(result.stdout_lines), (project.root / "ran").exists()) == (3, False)


def test_reordering_merge_of_skipped_tests_is_rejected(project, run_suitelens):
    project.write_file("test_a.py", "import pytest\npytestmark = pytest.mark.skip\n" + ORDER_DEPENDENT_TESTS)
    assert "some tests did not run" in run_suitelens("parametrize", "--write").stderr


def test_verification_does_not_modify_source_file_or_bytecode(project, run_suitelens, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    text = (
        ORDER_DEPENDENT_TESTS
        + "def test_file(): assert 'parame' + 'trize' not in open(__file__).read() or open('seen', 'w')\n"
    )
    project.write_file("test_a.py", text)
    assert "5 passed" in project.run_pytest(PYTHONDONTWRITEBYTECODE="").stdout
    assert "changes from passed to failed" in run_suitelens("parametrize", "--write").stderr
    assert (project.read_file("test_a.py"), (project.root / "seen").exists()) == (text, False)
    assert "5 passed" in project.run_pytest().stdout


def test_file_modified_during_verification_is_not_overwritten(project, run_suitelens):
    project.write_file(
        "test_a.py", generate_siblings() + "def test_edit(): print('# edited', file=open(__file__, 'a'), flush=True)\n"
    )
    result = run_suitelens("parametrize", "--write")
    assert (result.exit_code, result.stdout, "test_a.py:1: was modified after it was read" in result.stderr) == (
        2,
        "",
        True,
    )
    assert "def test_it_1" in project.read_file("test_a.py")


def test_unimportable_module_is_reported_and_not_merged(project, run_suitelens):
    project.write_file("test_a.py", "import absent\n" + generate_siblings())
    project.write_file("test_b.py", generate_siblings())
    result = run_suitelens("parametrize", "--write")
    assert "test_a.py: pytest cannot collect it: ModuleNotFoundError: No module named 'absent'" in result.stderr
    assert (result.exit_code, [line.partition(":")[0] for line in result.stdout_lines]) == (2, ["test_b.py"] * 3)


def test_nothing_is_written_if_pytest_fails_to_start(project, run_suitelens):
    project.write_file("conftest.py", "raise RuntimeError('no database')\n")
    project.write_file("test_a.py", generate_siblings())
    result = run_suitelens("parametrize", "--write")
    assert (result.exit_code, "no database" in result.stderr, project.read_file("test_a.py")) == (
        2,
        True,
        generate_siblings(),
    )


@pytest.mark.parametrize("options", ["--import-mode=importlib", "-x -p no:cacheprovider", "-p xdist -n 2", "--lf"])
def test_verification_supports_project_addopts(project, run_suitelens, options):
    project.write_file("pytest.ini", f"[pytest]\naddopts = {options}\n")
    project.write_file(
        "tests/test_a.py", "def test_first(): assert False\n" + ORDER_DEPENDENT_TESTS + generate_siblings()
    )
    result = run_suitelens("parametrize", "--write")
    assert ("changes from passed to failed" in result.stderr, len(result.stdout_lines)) == (True, 3)


@pytest.mark.parametrize(
    "case_source",
    [
        "import pytest\n@pytest.fixture(params=[1, 2])\ndef limit(request): return request.param\n",
        "def pytest_generate_tests(metafunc): metafunc.parametrize('limit', [1, 2])\n",
    ],
    ids=["fixture", "hook"],
)
def test_merge_with_generated_cases_requires_verification(project, run_suitelens, case_source):
    project.write_file("test_a.py", case_source + generate_siblings("assert $ > limit", "def test_it_$(limit):"))
    assert "whose order would change, so the merge requires" in run_suitelens("parametrize", "--no-verify").stderr
    assert len(run_suitelens("parametrize", "--write").stdout_lines) == 3
    assert "3 failed, 3 passed" in project.run_pytest().stdout


def test_unrelated_mentions_of_test_name_do_not_block_merge(project, run_suitelens):
    project.write_file("test_a.py", generate_siblings())
    project.write_file("test_b.py", "def test_it_1(): assert 'test_it_2'\n")
    project.write_file("skips.txt", "test_b.py::test_it_1\ntest_a.py::test_it_10\nlatest_it_1\n")
    project.write_file("NEWS.md", "Fixed test_a.py::test_it_1.\n")
    project.write_file("preview.txt", run_suitelens("parametrize").stderr)
    assert run_suitelens("parametrize", "--output-file=merge").exit_code == 1
    assert run_suitelens("parametrize").exit_code == 1


def test_verification_creates_no_file_under_new_test_name(project, run_suitelens):
    helper = """
        import os, zlib
        def record(value):
            name = zlib.crc32(os.environ["PYTEST_CURRENT_TEST"].encode())
            open(f"golden/{name}", "a").close()
    """
    project.write_file("recorder.py", helper)
    project.write_file("test_a.py", "from recorder import record\n" + generate_siblings("record($)"))
    (project.root / "golden").mkdir()
    assert "which may depend on their names" in run_suitelens("parametrize", "--write").stderr
    assert len(list((project.root / "golden").iterdir())) == 3


def test_failing_merge_is_found_by_bisection(project, run_suitelens):
    project.write_file("conftest.py", "def pytest_sessionfinish(): print(file=open('runs.log', 'a'), flush=True)\n")
    groups = (generate_siblings(f"assert dict(key{index}=$)", f"def test_g{index}_$():") for index in range(15))
    project.write_file("test_a.py", "".join(groups) + ORDER_DEPENDENT_TESTS)
    assert "Merged 45 tests into 15 in 1 file. 1 group rejected." in run_suitelens("parametrize", "--write").stderr
    assert len(project.read_file("runs.log")) == 2 + 4


def test_renames_include_inherited_tests_in_directory_with_brackets(project, run_suitelens):
    project.write_file("pytest.ini", "[pytest]\npythonpath = .\n")
    project.write_file("test_a.py", generate_class())
    project.write_file("routes/[id]/test_b.py", "import test_a\nclass TestB(test_a.TestBase): pass\n")
    project.write_file("routes/test_unrelated.py", "open('ran', 'w')\n")
    renames = run_suitelens("parametrize", "--write").stdout_lines
    assert not (project.root / "ran").exists()
    assert sorted(line.partition(" -> ")[2] for line in renames) == sorted(project.collect_pytest_node_ids())


def test_merges_in_different_files_get_different_names_in_subclass(project, run_suitelens):
    project.write_file("test_a.py", generate_class())
    subclass = generate_class("test_a.TestBase").replace("class TestBase", "class TestB").replace("it_", "it_x")
    project.write_file("test_b.py", "import test_a\n" + subclass)
    assert len(run_suitelens("parametrize", "--write", "--no-verify").stdout_lines) == 9
    assert len(project.collect_pytest_node_ids()) == 9
