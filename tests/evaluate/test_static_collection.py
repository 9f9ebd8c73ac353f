"""Compare static collection with pytest, for evaluator behavior that involves imports or skips."""

import pytest
from oracle import StaticComparison


def test_unpacking_comprehensions_and_lazy_imports_are_decided(project):
    project.write_file(
        "testing_helpers.py",
        """
        ROWS = [{"a": 1}, {"b": 2}]
        class TestBase[T]:
            def test_inherited(self): ...
        """,
    )
    project.write_file(
        "test_rows.py",
        """
        import pytest
        lazy from testing_helpers import ROWS, TestBase

        @pytest.mark.parametrize("key", {**row for row in ROWS})
        @pytest.mark.parametrize("value", [*row.values() for row in ROWS])
        @pytest.mark.parametrize("template", [t"{ROWS}"])
        def test_cell(key, value, template): ...

        class TestDerived[T](TestBase[T]): ...
        """,
    )
    StaticComparison(project).assert_exact()


def test_side_effects_of_lazy_import_are_not_applied_early(project):
    project.write_file("testing_cases.py", "CASES = [1]\n")
    project.write_file("testing_extra.py", "from testing_cases import CASES\nCASES.append(2)\n")
    project.write_file(
        "test_cases.py",
        """
        import pytest
        from testing_cases import CASES
        lazy import testing_extra

        @pytest.mark.parametrize("case", list(CASES))
        def test_case(case): ...
        """,
    )
    comparison = StaticComparison(project)
    assert comparison.expected.node_ids == ["test_cases.py::test_case[1]"]
    assert "side effects of a lazy import" in comparison.undecided_reasons["test_cases.py"]


CONDITIONAL_SKIPS = {
    "loop_else": "for _ in range(2):\n    if glob.glob('*.py'):\n        break\nelse:\n    raise SkipTest",
    "after_return": "def check():\n    if glob.glob('*.py'):\n        return\n    raise SkipTest\ncheck()",
    "after_continue": "for _ in range(2):\n    if glob.glob('*.py'):\n        continue\n    raise SkipTest",
}


@pytest.mark.parametrize("name", CONDITIONAL_SKIPS)
def test_skip_that_a_jump_may_bypass_is_undecided(project, name):
    source = f"import glob\nfrom unittest import SkipTest\n{CONDITIONAL_SKIPS[name]}\ndef test_search(): ...\n"
    project.write_file("test_search.py", source)
    comparison = StaticComparison(project)
    assert comparison.expected.node_ids == ["test_search.py::test_search"]
    assert "glob.glob()" in comparison.undecided_reasons["test_search.py"]
