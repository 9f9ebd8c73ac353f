from pathlib import Path

import pytest

from suitelens.source.digests import FILE_KEY, TOP_LEVEL_KEY, compute_digests, compute_module_digest, iter_functions
from suitelens.source.file import Source

MODULE = '''\
class TestCart(
    Base,
):  # It's a class.
    TEXT = """
def not_a_function(): pass
"""

    @pytest.mark.parametrize("count", [
        1,
    ])
    async def test_total(
        self, count
    ):
        text = """
unindented
"""
# A comment at the margin.
        assert count == 1

    class TestNested:
        def test_inner(self): pass

if True:
    def helper():
        def nested(): pass
        return 2
'''


def compute_function_digests(text):
    digests = compute_digests(Source("test_a.py", text.encode()))
    del digests[FILE_KEY]
    return digests


def test_function_names_equal_those_from_the_parser():
    texts = [MODULE, MODULE.replace("\n", "\r\n"), *(path.read_text() for path in Path(__file__).parent.glob("*.py"))]
    for text in texts:
        names = {name for name, _ in iter_functions(Source("test_a.py", text.encode()).tree)}
        assert compute_function_digests(text).keys() == {*names, TOP_LEVEL_KEY}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("count == 1", "count == 3", {"TestCart.test_total"}),
        ("        1,", "        3,", {"TestCart.test_total"}),
        ("return 2", "return 3", {"helper"}),
        ("    async def", "    @pytest.mark.small\n    async def", set()),
        ("if True:", "URL = 'db'\nif True:", {TOP_LEVEL_KEY}),
        ("if True:", "import pytest  # It's new.\nif True:", set()),
        ("A comment", "The test's comment", set()),
        ("if True:", "pytestmark = pytest.mark.small\nif True:", set()),
    ],
)
def test_edit_changes_only_the_digest_of_its_function(old, new, expected):
    before, after = map(compute_function_digests, (MODULE, MODULE.replace(old, new)))
    assert {name for name in before if before[name] != after[name]} == expected


@pytest.mark.parametrize(
    ("old", "new", "is_equal"),
    [
        ("x = 1", "# A comment.\r\n\r\nx = 1  # It's 1.", True),
        ("x = '#a'", "x = '#b'", False),
        ("if a:\n    b()\n    c()", "if a:\n    b()\nc()", False),
        ("PASSWORD = 'hunter1'", "PASSWORD = 'hunter2'", True),
    ],
)
def test_module_digest_ignores_only_comments_layout_and_secret_settings(old, new, is_equal):
    before, after = (compute_module_digest(Source("app.py", text.encode())) for text in (old, new))
    assert (before == after) == is_equal
