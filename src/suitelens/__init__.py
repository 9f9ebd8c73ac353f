"""Find out why a pytest suite is slow, and run only the tests that you need.

Every pytest run imports this package, so its exports are lazy. It may be imported before pytest starts, and this
marker suppresses pytest's warning about that: PYTEST_DONT_REWRITE
"""

lazy from suitelens.collection.api import Class, Collector, Dir, Function, Module, Node, Package, Session, collect
lazy from suitelens.collection.results import CollectionError, Undecided
lazy from suitelens.errors import SuitelensError, UsageError

__all__ = [
    "Class",
    "CollectionError",
    "Collector",
    "Dir",
    "Function",
    "Module",
    "Node",
    "Package",
    "Session",
    "SuitelensError",
    "Undecided",
    "UsageError",
    "collect",
]
