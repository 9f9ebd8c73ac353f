"""Suspension of the garbage collector while pytest collects. Imports leave little garbage."""

import gc
from collections.abc import Generator

import pytest

from suitelens.parallel import raise_gc_threshold

PLUGIN_NAME = "suitelens-garbage-collection"


def suspend_garbage_collection(config: pytest.Config) -> None:
    """This saves about a fifth of the collection time, and keeps finalizers out of the traces of other modules."""
    if not config.pluginmanager.has_plugin(PLUGIN_NAME):
        config.pluginmanager.register(plugin := _SuspensionPlugin(), PLUGIN_NAME)
        config.add_cleanup(plugin.resume_garbage_collection)


class _SuspensionPlugin:
    def __init__(self) -> None:
        self._original_threshold = gc.get_threshold()
        raise_gc_threshold()
        self._raised_threshold = gc.get_threshold()

    def resume_garbage_collection(self) -> None:
        if gc.get_threshold() == self._raised_threshold:
            if not gc.get_freeze_count():  # Move the new objects to the oldest generation, without traversing them.
                gc.freeze()
                gc.unfreeze()
            gc.set_threshold(*self._original_threshold)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        self.resume_garbage_collection()
        return (yield)
