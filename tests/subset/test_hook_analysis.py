"""Which implementations of `pytest_collection_modifyitems` are proved to treat each item independently."""

import runpy
import textwrap

import pytest

from suitelens.subset.hook_analysis import find_item_dependence

PREAMBLE = """
import pytest
SEEN = []
def mark_slow(node, name):
    if name in node.name:
        node.add_marker("slow")
def remember(node):
    SEEN.append(node)
def pytest_collection_modifyitems(session, config, items):
"""


@pytest.fixture
def find_dependence(project):
    def find_in_body(body):
        """A line that ends with `# not executed` is left out of the trace."""
        source = PREAMBLE + textwrap.indent(body, "    ")
        hook = runpy.run_path(str(project.write_file("conftest.py", source.encode())))["pytest_collection_modifyitems"]
        lines = {number for number, line in enumerate(source.splitlines(), 1) if not line.endswith("# not executed")}
        return find_item_dependence(hook, lines)

    return find_in_body


@pytest.mark.parametrize(
    "body",
    [
        "skip = pytest.mark.skip()\nfor item in items:\n    if 'slow' in item.keywords:\n        item.add_marker(skip)",
        "if config.backend:\n    config.backend.start(items)  # not executed\nfor item in items: item.add_marker('a')",
        "for item in items:\n    if mark := item.get_closest_marker('a'):\n        item.fixturenames.append(mark)",
        "for item in items:\n    for name in 'ab':\n        if name in item.name: break\n        mark_slow(item, name)",
        "for item in items:\n    path = str(item.path)\n    if any(part in path for part in 'ab'): item.name = path",
        "items[:] = [item for item in items if not item.name.endswith('x')]",
        "items.sort(key=lambda item: item.get_closest_marker('slow') is not None)",
    ],
)
def test_hook_that_treats_items_independently_is_accepted(find_dependence, body):
    assert find_dependence(body) is None


@pytest.mark.parametrize(
    "body",
    [
        "items[-1].name = items[0].name",
        "items.reverse()",
        "config.count = len(session.items)",
        "for item in items:\n    if len(items) > 3: item.add_marker('a')",
        "for index, item in enumerate(items): item.add_marker(str(index))",
        "count = 0\nfor item in items:\n    count += 1",
        "previous = None\nfor item in items:\n    item.add_marker(str(previous))\n    previous = item.name",
        "for item in items:\n    if item.cls: name = item.name\n    item.add_marker(name)",
        "for item in items: pass\nitem.add_marker('last')",
        "for item in items:\n    item.add_marker('first')\n    break",
        "for item in items:\n    if item.cls: return",
        "for item in items: SEEN.append(item)",
        "for item in items: remember(item)",
        "for item in items: config.last = item",
        "for item in items: item.parent.parent.add_marker('a')",
        "for item in items: mark_slow(item.parent, 'a')",
        "for item in items: item.add_marker(next(config.names))",
        "for item in items: item.add_marker(str(item.session.testscollected))",
        "for item in items:\n    item.add_marker(str(name) + str([name for name in 'a']))\n    name = item.name",
        "items.sort(key=lambda item: SEEN.pop())",
    ],
)
def test_hook_that_may_depend_on_other_items_is_rejected(find_dependence, body):
    assert find_dependence(body) is not None
