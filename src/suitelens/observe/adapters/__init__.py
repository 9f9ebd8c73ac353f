"""The adapter tables: audit events by name, and intercepted functions by `module:qualified.name`.

A function needs a row only if Python raises no audit event for it, which mostly means native code. The row is applied
when its module is imported, and is ignored if the installed release lacks the name. Braces in a key are expanded as in
a shell, and a detector stands for a `CallInterceptor`.
"""

from suitelens.observe.adapters import concurrency, databases, files, network
from suitelens.observe.adapters.subinterpreters import SubinterpreterInterceptor
from suitelens.observe.interceptors import CallInterceptor, Interceptor


def expand_braces(pattern: str) -> list[str]:
    prefix, brace, rest = pattern.partition("{")
    choices, _, suffix = rest.partition("}")
    return (
        [prefix + choice + end for choice in choices.split(",") for end in expand_braces(suffix)] if brace else [prefix]
    )


_TABLES = (concurrency, databases, files, network)
AUDIT_EVENTS = frozendict(
    (event, detector)
    for table in _TABLES
    for key, detector in table.AUDIT_EVENTS.items()
    for event in expand_braces(key)
)
METADATA_EVENTS = databases.METADATA_EVENTS
"""Audit events that provide data for later accesses. They are handled outside tests too."""
ADAPTERS = frozendict(
    (target, row if isinstance(row, Interceptor) else CallInterceptor(row))
    for table in _TABLES
    for key, row in table.ADAPTERS.items()
    for target in expand_braces(key)
)
ADAPTERS |= dict.fromkeys(
    expand_braces("concurrent.interpreters:Interpreter.{exec,_call}"), SubinterpreterInterceptor(AUDIT_EVENTS, ADAPTERS)
)
