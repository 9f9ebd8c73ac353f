"""Recording of the code objects that are executed, with `sys.monitoring`."""

import sys
from collections.abc import Callable, Iterator
from types import CodeType

TOOL_IDS = (4, 3, 5, 2)
"""In order of preference. 5 and 2 are reserved for optimizers and profilers, which few test runs have."""
EVENTS = (sys.monitoring.events.PY_START, sys.monitoring.events.PY_RESUME, sys.monitoring.events.PY_THROW)
ENTRY_EVENTS = sum(EVENTS)


def acquire_tool_id() -> int | None:
    """Reserve a `sys.monitoring` tool ID, or return None if other tools have taken all of them."""
    tool_id = next((tool_id for tool_id in TOOL_IDS if sys.monitoring.get_tool(tool_id) is None), None)
    if tool_id is not None:
        sys.monitoring.use_tool_id(tool_id, "suitelens")
    return tool_id


def iter_nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and all code objects that are nested in it."""
    pending_code = [code]
    while pending_code:
        yield (code := pending_code.pop())
        pending_code += [constant for constant in code.co_consts if type(constant) is CodeType]


class ExecutionMonitor:
    """Events are enabled only on the code passed to `monitor_code`, and each disables itself when it first fires."""

    def __init__(self) -> None:
        self.executed_code: list[CodeType] = []
        """May contain duplicates. It is not a set, because code objects from different files can compare equal."""
        self._tool_id = acquire_tool_id()
        if self._tool_id is not None:
            for event in EVENTS:
                sys.monitoring.register_callback(self._tool_id, event, self._record_code)

    def monitor_code(self, code: CodeType) -> bool:
        """Monitor `code` and all code nested in it. Return False if other tools have taken every tool ID."""
        if self._tool_id is None:
            return False
        for nested_code in iter_nested_code(code):
            self.set_events(nested_code, ENTRY_EVENTS)
        return True

    def set_events(self, code: CodeType, event_set: int) -> None:
        """Set the local events of `code`. An event that disabled itself fires again once it is unset and set."""
        if self._tool_id is not None:
            sys.monitoring.set_local_events(self._tool_id, code, event_set)

    def register_callback(self, event: int, callback: Callable[..., object]) -> bool:
        """Replace the callback of `event`. Return False if other tools have taken every tool ID."""
        if self._tool_id is not None:
            sys.monitoring.register_callback(self._tool_id, event, callback)
        return self._tool_id is not None

    def close(self) -> None:
        if self._tool_id is not None:
            sys.monitoring.free_tool_id(self._tool_id)
            self._tool_id = None

    def _record_code(self, code: CodeType, *_: object) -> object:
        self.executed_code.append(code)
        return sys.monitoring.DISABLE
