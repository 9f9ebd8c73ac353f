"""The `project` fixture, the Hypothesis profile and the command-line options of this test suite."""

import math
from collections import defaultdict

import pytest
from hypothesis import HealthCheck, is_hypothesis_test, settings

pytest.register_assert_rewrite("oracle")

from support import Project  # noqa: E402

UNAVOIDABLE_SKIP_REASON = "cannot be installed on Python"
QUICK_SAMPLE_SIZE = 2
# Tests in these modules start a server or a browser, install or import large packages, or take seconds each.
QUICK_EXCLUDED_MODULES = (
    *("test_probes.py", "test_html.py", "test_pre_commit.py", "test_adapters.py", "test_ci_recipe.py"),
    *("test_examples.py", "test_getting_started.py", "test_installation.py", "test_generated_*.py", "*_fuzz.py"),
)

# Results must not depend on randomness, on previous runs or on the load of the machine.
settings.register_profile(
    "suitelens", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("suitelens")


@pytest.fixture
def project(tmp_path):
    """An empty project in a temporary directory."""
    root = tmp_path / "project"
    root.mkdir()
    return Project(root)


def pytest_addoption(parser):
    parser.addoption(
        "--quick",
        action="store_true",
        help=f"run the fast tests, and up to {QUICK_SAMPLE_SIZE} tests per module that start processes",
    )
    parser.addoption(
        "--no-skips",
        action="store_true",
        help="fail if any test is skipped, unless its library cannot be installed on this version of Python",
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        selected_items = select_quick_items(items)
        config.hook.pytest_deselected(items=[item for item in items if item not in selected_items])
        items[:] = [item for item in items if item in selected_items]


def select_quick_items(items):
    """Return the fast tests, and an evenly spaced sample of the slow tests in each module, but no property tests."""
    selected_items = set()
    slow_items_by_path = defaultdict(list)
    for item in items:
        if any(map(item.path.match, QUICK_EXCLUDED_MODULES)) or is_hypothesis_test(item.obj):
            continue
        # A test that uses a temporary directory usually starts processes in it.
        if "tmp_path_factory" in item.fixturenames:
            slow_items_by_path[item.path].append(item)
        else:
            selected_items.add(item)
    for slow_items in slow_items_by_path.values():
        selected_items.update(slow_items[:: math.ceil(len(slow_items) / QUICK_SAMPLE_SIZE)])
    return selected_items


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if not (reporter and session.config.getoption("--no-skips")):
        return
    skip_count = sum(
        UNAVOIDABLE_SKIP_REASON not in str(report.longrepr) for report in reporter.stats.get("skipped", ())
    )
    if skip_count:
        reporter.write_line(f"\n--no-skips: {skip_count} skipped", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
