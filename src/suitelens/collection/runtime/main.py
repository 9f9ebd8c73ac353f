"""The entry point of the pytest process."""

import gc
import os
import sys
import traceback

import pytest

from suitelens.collection.results import TESTS_FAILED
from suitelens.collection.runtime.plugin import CollectionPlugin
from suitelens.compact_json import encode_json
from suitelens.filesystem import write_atomically
lazy from suitelens.dependencies.recorder import DependencyRecorder
lazy from suitelens.observe.observer import Observer
lazy from suitelens.observe.path_kinds import PathClassifier


def main(response_path: str, sources_path: str, *arguments: str) -> None:
    """Run `pytest --collect-only ARGUMENTS`. Record its dependencies unless `sources_path` is empty."""
    recorder = _start_recorder(sources_path) if sources_path else None
    plugin = CollectionPlugin(recorder)
    sys.argv = ["pytest", "--collect-only", "-q", *arguments]
    try:
        exit_code = int(pytest.main(plugins=[plugin]))
    except Exception:  # A plugin or a hook failed during pytest's start-up.
        traceback.print_exc()
        exit_code = TESTS_FAILED
    dependencies = plugin.finish_recording()
    report = plugin.build_report(exit_code)
    lines = (encode_json(dependencies), encode_json(report), *plugin.encoded_results)
    sys.stderr.flush()
    write_atomically(response_path, (line + b"\n" for line in lines))
    gc.freeze()


def _start_recorder(sources_path: str) -> DependencyRecorder:
    """Start recording, and log each project module as it is loaded, so that the parent can fingerprint it meanwhile."""
    descriptor = os.open(sources_path, os.O_WRONLY | os.O_APPEND)
    observer = Observer(PathClassifier(os.getcwd()), {})
    observer.install_hooks()
    return DependencyRecorder(observer, lambda path: os.write(descriptor, os.fsencode(path) + b"\0"))
