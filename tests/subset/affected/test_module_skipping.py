"""Selection in a suite that is large enough to skip modules: the same tests run, and fewer modules are imported."""

import pytest

from suitelens.subset.affected.collected import MIN_MODULE_COUNT

AFFECTED = "--suitelens-affected"
TEST_COUNT = MIN_MODULE_COUNT + 2


@pytest.fixture
def shop(suite):
    suite.env.pop("CI", None)
    suite.write_file(
        "shop.py", "RATE = 5\ndef get_tax(net):\n    return net // RATE\ndef get_name():\n    return 'x'\n"
    )
    suite.write_file("test_tax.py", "import shop\ndef test_tax():\n    assert shop.get_tax(0) == 0\n")
    suite.write_file("test_name.py", "import shop\ndef test_name():\n    assert shop.get_name()\n")
    for index in range(MIN_MODULE_COUNT):
        suite.write_module(f"test_other_{index}.py", "other")
    return suite


def replace_text(project, name, old_text, new_text):
    project.write_file(name, project.read_file(name).replace(old_text, new_text))


def test_only_modules_with_affected_tests_are_imported(shop):
    assert len(shop.run_tests(AFFECTED).passed_ids) == TEST_COUNT
    run = shop.run_tests(AFFECTED)
    assert (run.exit_code, run.passed_ids, run.imported_modules) == (0, [], set())
    replace_text(shop, "shop.py", "net // RATE", "net * RATE")
    run = shop.run_tests(AFFECTED)
    assert (run.passed_ids, run.imported_modules) == (["test_tax.py::test_tax"], {"test_tax"})
    assert f"suitelens: 1 of {TEST_COUNT} tests affected\n  1: shop.py::get_tax changed\n" in run.output
    replace_text(shop, "shop.py", "RATE = 5", "RATE = 6")
    run = shop.run_tests(AFFECTED)
    assert (run.passed_ids, len(run.imported_modules)) == (["test_tax.py::test_tax"], TEST_COUNT)
    replace_text(shop, "shop.py", "'x'", "''")
    for run in shop.run_twice(AFFECTED):
        assert (run.exit_code, run.imported_modules) == (1, {"test_name"})


def test_added_and_restored_tests_run(shop):
    original = shop.read_file("test_name.py") + "def test_pending(): ...\n"
    shop.write_file("test_name.py", original)
    shop.run_tests(AFFECTED, "-k", "not pending")
    shop.write_file("test_name.py", original.replace("pending", "added"))
    assert shop.run_tests(AFFECTED).passed_ids == ["test_name.py::test_added"]
    shop.write_file("test_name.py", original)
    run = shop.run_tests(AFFECTED)
    assert (run.passed_ids, run.imported_modules) == (["test_name.py::test_pending"], {"test_name"})


def test_side_effect_of_unaffected_module_remains(shop):
    shop.write_file("test_a.py", "import shop\nshop.RATE = 1\ndef test_a(): ...\n")
    shop.write_file("test_rate.py", "import shop\ndef test_rate():\n    assert shop.get_tax(3) == 3\n")
    shop.run_tests(AFFECTED)
    replace_text(shop, "test_rate.py", "(3) == 3", "(4) == 4")
    run = shop.run_tests(AFFECTED)
    assert (run.passed_ids, run.imported_modules) == (["test_rate.py::test_rate"], {"test_a", "test_rate"})


def test_syntax_error_in_unaffected_code_is_reported(shop):
    shop.run_tests(AFFECTED)
    replace_text(shop, "test_other_0.py", "pass", "pass pass")
    assert [run.exit_code for run in shop.run_twice(AFFECTED)] == [2, 2]


def test_ci_job_skips_modules_only_on_request(shop):
    shop.env["CI"] = "true"
    assert [len(run.imported_modules) for run in shop.run_twice(AFFECTED)] == [TEST_COUNT, TEST_COUNT]
    assert [len(run.imported_modules) for run in shop.run_twice(AFFECTED, "--suitelens-prune")] == [TEST_COUNT, 0]
