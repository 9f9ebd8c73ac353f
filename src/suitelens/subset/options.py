"""The options of pytest and its plugins under which a run must see every module or every test."""

import sys
from argparse import Namespace

import pytest

COVERAGE_CONFLICT = "importing a module counts towards the coverage"
"""It does not apply to a shard: some shard imports each module, and their coverage is combined."""


def find_option_conflict(config: pytest.Config) -> str | None:
    options = config.known_args_namespace
    if config.invocation_params.plugins:
        return "pytest.main() was given plugins, whose effect is unknown"
    if options.suitelens_affected_verify:
        return "verification runs every test"
    if options.suitelens_affected and (options.suitelens_shard or options.suitelens_sizes or has_workers(options)):
        return "test selection skips no module with shards, recorded sizes or xdist"
    if options.suitelens_shard is None and is_measuring_coverage(config):
        return COVERAGE_CONFLICT
    if any(getattr(options, name, None) for name in ("lf", "stepwise", "stepwise_skip", "stepwise_reset")):
        return "the selection depends on an earlier run"
    if hasattr(options, "max_warnings") and (options.max_warnings is not None or config.getini("max_warnings")):
        return "the warnings of every module count towards max_warnings"
    return None


def has_workers(options: Namespace) -> bool:
    """Return whether the command line makes xdist start workers."""
    return bool(getattr(options, "numprocesses", None) or getattr(options, "tx", None))


def is_measuring_coverage(config: pytest.Config) -> bool:
    """Return whether coverage.py is running, or pytest-cov is going to start it."""
    coverage_class = getattr(sys.modules.get("coverage"), "Coverage", None)
    return _uses_pytest_cov(config.known_args_namespace) or bool(coverage_class and coverage_class.current())


def has_required_coverage(config: pytest.Config) -> bool:
    """Call it after pytest-cov has started, which copies `fail_under` from coverage.py's settings."""
    options = config.known_args_namespace
    return _uses_pytest_cov(options) and bool(options.cov_fail_under)


def _uses_pytest_cov(options: Namespace) -> bool:
    return bool(getattr(options, "cov_source", None)) and not options.no_cov
