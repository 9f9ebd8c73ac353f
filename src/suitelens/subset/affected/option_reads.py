"""The project's reads of the options that are no input of the whole run, such as `-m` and `-v`."""

import pytest

from suitelens.dependencies.context_recorder import ContextRecorder
from suitelens.dependencies.origins import CodeOrigin, classify_path, get_module_name, iter_frames
from suitelens.dependencies.portable import OPTION_INPUT
from suitelens.observe.attribute_reads import intercept_attribute_reads
from suitelens.observe.call_stack import find_calling_frame
from suitelens.subset.affected.fingerprints import is_neutral_option

__tracebackhide__ = True

CONFIG_MODULE = pytest.Config.getoption.__module__
COLLECTION_HOOKS = frozenset(
    "pytest_collection_modifyitems pytest_ignore_collect pytest_report_header pytest_report_collectionfinish".split()
)
"""They run again before each selection, which sees their effect in the tests and their marks."""


def track_option_reads(config: pytest.Config, recorder: ContextRecorder) -> None:
    """Make each option that project code reads from `config` an input of the active context."""
    recorder.inputs.options = options = vars(config.option)
    is_suspended = recorder.observer.recorder.is_suspended

    def record_read(name: str) -> None:
        if is_suspended.get():
            return
        with is_suspended.set(True):
            frames = iter_frames(find_calling_frame())
        caller = next(frame for frame in frames if get_module_name(frame) != CONFIG_MODULE)
        if classify_path(caller.f_code.co_filename) is CodeOrigin.PROJECT and COLLECTION_HOOKS.isdisjoint(
            frame.f_code.co_name for frame in (caller, *frames)
        ):
            recorder.tracker.active.dependency_ids.add(recorder.get_input_id(OPTION_INPUT, name))

    intercept_attribute_reads(config.option, filter(is_neutral_option, list(options)), record_read)
