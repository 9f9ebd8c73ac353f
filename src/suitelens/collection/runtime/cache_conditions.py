"""What a recorded collection depends on besides the recorder's inputs: options, custom discovery and secrets."""

import os
from collections.abc import Callable, Iterable

import pytest

from suitelens.cache.sections import list_secret_forms
from suitelens.collection.runtime.scopes import has_custom_hooks
from suitelens.dependencies.origins import CodeOrigin, classify_caller
from suitelens.dependencies.recorder import DependencyRecorder
from suitelens.observe.attribute_reads import intercept_attribute_reads
from suitelens.observe.call_stack import find_calling_frame
from suitelens.redact import is_secret_variable

SELECTION_OPTIONS = ("keyword", "markexpr", "deselect")
DISCOVERY_HOOKS = ("pytest_collect_file", "pytest_collect_directory", "pytest_ignore_collect")


def track_option_reads(config: pytest.Config, names: Iterable[str], on_read: Callable[[str | None], object]) -> None:
    """Call `on_read` with each of the options `names` that code reads, or with None if it reads the command line."""

    def handle_option_read(name: str) -> None:
        if classify_caller(find_calling_frame()) in (CodeOrigin.PROJECT, CodeOrigin.INSTALLED):
            on_read(name)

    def handle_invocation_read(_name: str) -> None:
        if classify_caller(find_calling_frame()) is CodeOrigin.PROJECT:  # Plugins read it only for the directory.
            on_read(None)

    intercept_attribute_reads(config.option, names, handle_option_read)
    intercept_attribute_reads(config, ["invocation_params"], handle_invocation_read)


def may_read_argv(recorder: DependencyRecorder) -> bool:
    return any("argv" in code.co_names or "orig_argv" in code.co_names for code in recorder.monitor.executed_code)


def has_custom_discovery(config: pytest.Config) -> bool:
    """Return whether tests may be collected from a file with any name."""
    return bool(getattr(config.option, "doctestglob", None)) or has_custom_hooks(config, DISCOVERY_HOOKS)


def find_loaded_secret(recorder: DependencyRecorder, items: list[pytest.Item], messages: Iterable[str]) -> str | None:
    """Return a secret variable that the run itself set, as from a `.env` file, and whose value is in the result.

    The cache cannot refer to such a variable, because the next command does not have it in its environment.
    """
    data = os.fsencode("\n".join([*(item.name.partition("[")[2] for item in items), *messages]))
    for name, value in os.environ.items():
        is_loaded_secret = recorder.initial_environment.get(name) != value and is_secret_variable(name, value)
        if is_loaded_secret and any(form in data for form in list_secret_forms(value)):
            return name
    return None
