"""The pytest plugin's entry point. Every pytest run loads it, so it imports other modules only if an option needs them.

PYTEST_DONT_REWRITE
"""

import sys
from importlib.machinery import ModuleSpec, PathFinder
lazy from collections.abc import Generator, Sequence

import pytest

lazy from suitelens.plugin.enforcement import emit_warning
lazy from suitelens.plugin.items import apply_recorded_sizes, find_wrongly_selected_items, load_recorded_tests
lazy from suitelens.plugin.measurement import register_measurement_plugins, start_observer
lazy from suitelens.plugin.provenance import ProvenancePlugin
lazy from suitelens.plugin.recorded_ids import get_recorded_id_plugin
lazy from suitelens.plugin.reporting import ReportingPlugin
lazy from suitelens.subset.affected.collected import is_skipping_worthwhile
lazy from suitelens.subset.affected.plugin import register_selection_plugins
lazy from suitelens.subset.plugin import prepare_subset, register_shard_plugin

MARKERS = (
    "small(timeout=1): uses no network, filesystem, subprocess, database or sleep",
    "medium(timeout=300): uses one type of resource, or takes over a second",
    "large(timeout=None): uses several types of resource, or takes over five minutes",
    "xlarge(timeout=None): larger than large",
)
OVERRIDDEN_MARKER_WARNING = (
    "-m selected this test by an outer size marker that a closer one overrides: "
    "move the outer marker to the tests that have its size"
)


def __dir__() -> list[str]:
    """List only the hooks. pytest reads every listed attribute to find fixtures, which would resolve lazy imports."""
    return [name for name in globals() if name.startswith("pytest_")]


class _NoRewriteFinder:
    """Imports suitelens without pytest's assertion rewriting, which is slow wherever pytest cannot cache its result."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("suitelens.") else None


def pytest_addoption(parser: pytest.Parser) -> None:
    add_option = parser.getgroup("suitelens", "test sizes and selection").addoption
    add_option("--suitelens-observe", action="store_true", help="record each test's resource use, and suggest sizes")
    add_option("--suitelens-output", metavar="FILE", help="observe, and write the results to FILE as JSON")
    add_option("--suitelens-sizes", metavar="FILE", help="give unmarked tests their sizes from a results file")
    add_option(
        "--suitelens-enforce", choices=("warn", "strict"), help="warn about or fail tests that exceed their size"
    )
    add_option("--suitelens-forbid", metavar="TYPES", help="fail tests that use these resource types, such as network")
    add_option("--suitelens-allow-hosts", metavar="HOSTS", help="hosts that --suitelens-forbid lets tests reach")
    add_option(
        "--suitelens-prune", action="store_true", help="do not import modules with no test that -k or -m selects"
    )
    add_option("--suitelens-shard", metavar="I/N", help="run only shard I of N, balanced by --suitelens-sizes")
    add_option("--suitelens-affected", action="store_true", help="run only the tests that a change can affect")
    add_option(
        "--suitelens-affected-verify", action="store_true", help="run all tests, and name any that selection would miss"
    )
    add_option("--suitelens-affected-reasons", metavar="FILE", help="write why each affected test runs to FILE as JSON")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> Generator[None, object, object]:
    """Start the observer before a conftest or a plugin can run project code, or store an unpatched function."""
    options = early_config.known_args_namespace
    if any(value for name, value in vars(options).items() if name.startswith("suitelens_")):
        sys.meta_path.insert(0, finder := _NoRewriteFinder())
        early_config.add_cleanup(lambda: sys.meta_path.remove(finder) if finder in sys.meta_path else None)
    may_skip_modules = _is_subset_enabled(options)
    if (options.suitelens_affected or options.suitelens_affected_verify) and not options.help:
        may_skip_modules = may_skip_modules or is_skipping_worthwhile(early_config)
        register_selection_plugins(early_config, lambda: start_observer(early_config)[1])
    if may_skip_modules:
        prepare_subset(early_config, args, lambda: start_observer(early_config)[1])
    if _is_measurement_enabled(options):
        start_observer(early_config)
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)
    options = config.option
    # Load the sizes file now, so that an invalid one is rejected before collection.
    recorded_tests = load_recorded_tests(config) if options.suitelens_sizes else []
    if options.suitelens_sizes or options.suitelens_observe or options.suitelens_output:
        get_recorded_id_plugin(config)  # It must be registered before collection.
    shard = register_shard_plugin(config, recorded_tests) if _is_subset_enabled(options) else None
    if _is_measurement_enabled(options):
        is_reporting = bool(options.suitelens_observe or options.suitelens_output)
        measurement = register_measurement_plugins(config, is_reporting=is_reporting)
        provenance = None
        if options.suitelens_output:
            provenance = ProvenancePlugin(config, start_observer(config)[1].classifier)
            config.pluginmanager.register(provenance, "suitelens-provenance")
        if is_reporting and not hasattr(config, "workerinput"):  # With xdist, only the controller reports.
            config.pluginmanager.register(
                ReportingPlugin(config, measurement, shard, provenance), "suitelens-reporting"
            )


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Apply recorded sizes. In this module, the hook runs after conftests add markers and before pytest applies -m."""
    if config.option.suitelens_sizes:
        apply_recorded_sizes(config, items)


def pytest_collection_finish(session: pytest.Session) -> None:
    """Only warn: a test that this deselected from `-m small` would not run with `-m "not small"` either."""
    options = session.config.option
    if options.suitelens_enforce and options.markexpr:
        for item in find_wrongly_selected_items(session.items, options.markexpr):
            emit_warning(item, OVERRIDDEN_MARKER_WARNING)


def _is_measurement_enabled(options: object) -> bool:
    return any(getattr(options, f"suitelens_{name}", None) for name in ("observe", "output", "enforce", "forbid"))


def _is_subset_enabled(options: object) -> bool:
    return getattr(options, "suitelens_prune", False) or getattr(options, "suitelens_shard", None) is not None
