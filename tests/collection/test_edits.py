"""After an edit, the result equals pytest's, and comes from the cache only if the edit cannot affect collection."""

import random

import pytest
from oracle import collect_with_pytest

FILES = {
    "pytest.ini": "[pytest]\npythonpath = .\nmarkers = slow\n",
    "sizes.txt": "small large\n",
    "app.py": """\
import os

def list_sizes():
    with open("sizes.txt") as file:
        return file.read().split()

def compute_tax(net):
    return net // 5

CURRENCY = os.environ.get("SHOP_CURRENCY", "EUR")
""",
    "tests/conftest.py": """\
import pytest

@pytest.fixture
def cart():
    return []

@pytest.fixture(params=["post", "van"])
def delivery(request):
    return request.param
""",
    "tests/test_shop.py": """\
import unittest

import pytest

from app import CURRENCY, list_sizes

pytestmark = pytest.mark.slow

def test_empty(cart):
    assert not cart

@pytest.mark.parametrize("size", [*list_sizes(), CURRENCY])
def test_size(size):
    assert size

class TestCart:
    def test_first(self):
        assert 1

    def test_second(self, delivery):
        assert 2

class ReceiptTest(unittest.TestCase):
    def test_b(self):
        assert "b"

    def test_d(self):
        assert "d"

def test_last():
    assert "last"
""",
}
TESTS = "tests/test_shop.py"
REUSED = "reused: no dependency has changed"
NEW_TEST = "def test_new({}):\n    pass\n\n"
# The file, the text to replace (None to create the file), its replacement, and the explanation that `collect` gives.
EDITS = [
    ("app.py", "net // 5", "net // 4", REUSED),
    ("app.py", "import os", "# Prices are in cents.\nimport os", REUSED),
    (TESTS, "assert not cart", "cart.append(1)\n    assert cart", REUSED),
    ("tests/conftest.py", "return []", "return [1]", REUSED),
    ("README.md", None, "# Shop", REUSED),
    (TESTS, "class TestCart", NEW_TEST.format("cart") + "class TestCart", REUSED),
    (TESTS, "def test_last", "def test_before_last():\n    pass\n\ndef test_last", REUSED),
    (TESTS, "    def test_first", "    def test_zero(self):\n        pass\n\n    def test_first", REUSED),
    (TESTS, "    def test_b", "    def test_c(self):\n        pass\n\n    def test_b", REUSED),
    (TESTS, "def test_last(", "def test_final(", REUSED),
    (TESTS, "    def test_second(self, delivery):\n        assert 2\n", "", REUSED),
    (TESTS, "def test_empty", "def test_sent(delivery):\n    pass\n\ndef test_empty", "test_sent was added"),
    (TESTS, "def test_empty", "def setup_module():\n    pass\n\ndef test_empty", "setup_module was added"),
    (TESTS, "def test_empty", "def test_lazy():\n    yield\n\ndef test_empty", "test_lazy was added"),
    (TESTS, "def test_empty", "async def test_async():\n    pass\n\ndef test_empty", "test_async was added"),
    (TESTS, "def test_size", NEW_TEST.format("size").replace("new", "decorated") + "def test_size", "changed"),
    (TESTS, 'assert "d"', "assert await d", "compiling the function test_d gives an error"),
    (TESTS, "test_empty(cart)", "test_empty(delivery)", "the definition of test_empty changed"),
    ("app.py", ".split()", ".upper().split()", "app.py: the function list_sizes changed"),
    ("app.py", "def list_sizes", "def get_sizes", "app.py: the function list_sizes was removed"),
    ("app.py", "def compute_tax", "def compute_duty", "app.py: the function compute_duty was added"),
    ("app.py", "CURRENCY = ", "int('eighty')\nCURRENCY = ", "app.py: code outside function bodies changed"),
    ("sizes.txt", "small", "tiny small", "sizes.txt changed"),
    ("tests/conftest.py", '"van"', '"van", "bike"', "the definition of delivery changed"),
    ("tests/test_more.py", None, "def test_more(delivery): ...", "tests"),
    ("tests/app.py", None, "CURRENCY = 'NOK'\nlist_sizes = list", "tests"),
    ("pytest.ini", "markers", "python_classes = Missing\nmarkers", "pytest.ini changed"),
    ("$SHOP_CURRENCY", None, "CHF", "the environment variable SHOP_CURRENCY changed"),
    ("$SHOP_UNREAD", None, "1", REUSED),
]


@pytest.fixture
def shop(project):
    for name, text in FILES.items():
        project.write_file(name, text)
    project.env["PYTHONDONTWRITEBYTECODE"] = "1"  # pytest itself would accept stale bytecode after a quick edit.
    project.run_suitelens("collect")
    return project


def apply_edit(project, name, old_text, new_text):
    if name.startswith("$"):
        project.env[name[1:]] = new_text
    else:
        project.write_file(
            name, new_text if old_text is None else project.read_file(name).replace(old_text, new_text, 1)
        )


def assert_matches_pytest(project, *arguments):
    """Compare the text output, which may be replayed, and the JSON output. Return the latter's explanation."""
    expected = collect_with_pytest(project, *arguments)
    result = project.run_suitelens("collect", "--explain", "--output-format=json", *arguments)
    fields = ("nodeid", "line", "marks", "fixtures", "is_async")
    assert [[item[field] for field in fields] for item in result.json["items"]] == [
        [item[field] for field in fields] for item in expected.items
    ]
    assert [error["path"] for error in result.json["errors"]] == expected.failed_paths
    text_result = project.run_suitelens("collect", *arguments)
    assert (text_result.stdout_lines, text_result.exit_code) == (expected.node_ids, expected.exit_code)
    return result.stderr


@pytest.mark.parametrize(("name", "old_text", "new_text", "explanation"), EDITS, ids=range(len(EDITS)))
def test_edit_is_explained(shop, name, old_text, new_text, explanation):
    apply_edit(shop, name, old_text, new_text)
    stderr = assert_matches_pytest(shop)
    assert explanation in stderr
    assert (REUSED in stderr) == (explanation == REUSED)


@pytest.mark.parametrize("seed", range(4))
def test_random_edits_match_pytest(shop, seed):
    rng = random.Random(seed)
    for _ in range(6):
        name, old_text, new_text, _ = rng.choice(EDITS[: rng.choice([11, len(EDITS)])])
        if old_text and rng.random() < 0.2:
            shop.write_file(name, FILES[name])
        else:
            apply_edit(shop, name, old_text, new_text.replace("test_new", f"test_new_{rng.randrange(3)}"))
        arguments = rng.choice([(), (), ("-k", "new or cart")])
        expected = collect_with_pytest(shop, *arguments)
        result = shop.run_suitelens("collect", *arguments)
        assert (result.stdout_lines, result.exit_code) == (expected.node_ids, expected.exit_code)
    assert_matches_pytest(shop)


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("tests/conftest.py", "def pytest_collection_modifyitems(items): items.sort(key=lambda item: item.name)"),
        ("tests/test_other.py", "from test_shop import *"),
        (TESTS, "for name in [*globals()]:\n    globals()[name.replace('_new', '_copy')] = globals()[name]"),
        (TESTS, "def pytest_generate_tests(metafunc):\n    if 'new' in metafunc.function.__name__: pytest.skip()"),
        (TESTS, "if 'test_new' in dir(): del test_last"),
    ],
)
def test_added_test_is_not_derived_if_other_code_can_see_it(shop, name, source):
    shop.write_file(name, f"{FILES.get(name, '')}\n{source}\n")
    shop.run_suitelens("collect")
    apply_edit(shop, TESTS, "def test_last", NEW_TEST.format("") + "def test_last")
    assert "the function test_new was added" in assert_matches_pytest(shop)


@pytest.mark.parametrize(("params", "is_derived"), [("None", True), ("[1, 2]", False)])
def test_first_test_outside_a_class_is_derived_unless_it_is_parametrized(shop, params, is_derived):
    fixture = f"import pytest\n@pytest.fixture(autouse=True, params={params})\ndef database(): ...\n"
    shop.write_file("tests/test_classes.py", f"{fixture}class TestOnly:\n    def test_method(self): ...\n")
    shop.run_suitelens("collect")
    apply_edit(shop, "tests/test_classes.py", "class TestOnly", NEW_TEST.format("") + "class TestOnly")
    assert (REUSED in assert_matches_pytest(shop)) == is_derived


@pytest.mark.parametrize(
    "values",
    [
        "inspect.getsource(compute).split()",
        "[constant for constant in compute.__code__.co_consts if constant]",
        "[sys._getframe().f_lineno]",
        "[get_frame().f_lineno]",
    ],
)
def test_inspected_file_is_a_dependency_as_a_whole(project, values):
    project.env["PYTHONDONTWRITEBYTECODE"] = "1"
    project.write_file("frames.py", "import inspect\ndef get_frame(): return inspect.currentframe().f_back")
    project.write_file(
        "test_a.py",
        f"""
        import inspect, sys, pytest
        from frames import get_frame
        def compute():
            return "old"
        @pytest.mark.parametrize("value", {values})
        def test_value(value): ...
        """,
    )
    before = project.run_suitelens("collect").stdout_lines
    apply_edit(project, "test_a.py", 'return "old"', 'pass\n    return "new"')
    assert project.run_suitelens("collect").stdout_lines == project.collect_pytest_node_ids() != before
