"""Convert the evaluator's unknown values and import failures into reasons that a user can act on."""

from suitelens.collection.results import UndecidedReason
from suitelens.collection.static.pytest_api import ModuleSkipped, is_skip_exception
from suitelens.evaluate.evaluator import UNDECIDED_FACT, EvaluationTrace, convert_to_unknown, get_exception_name
from suitelens.evaluate.modules import SourceModule
from suitelens.evaluate.values import SourceLocation, UnknownValue


class UndecidedReasons:
    """Stores the first reason and counts the rest, so that analysis can continue as a best effort."""

    def __init__(self) -> None:
        self.first: UndecidedReason | None = None
        self.count = 0

    def add_reason(self, reason: UndecidedReason | None) -> None:
        self.first = self.first or reason
        self.count += reason is not None

    def add_message(self, message: str, location: SourceLocation) -> None:
        self.add_reason(UndecidedReason(message, *location))

    def add_unknown(self, prefix: str, cause: UnknownValue, location: SourceLocation) -> None:
        """Add "<prefix> on <cause>", with a `prefix` such as "the cases of test_x depend"."""
        self.add_message(f"{prefix} on {cause.reason}", cause.location or location)

    def catch_unknown(self, prefix: str, location: SourceLocation) -> _UnknownCatcher:
        """Return a context manager that suppresses an evaluation failure and passes it to `add_unknown`."""
        return _UnknownCatcher(self, prefix, location)


class _UnknownCatcher:
    def __init__(self, reasons: UndecidedReasons, prefix: str, location: SourceLocation) -> None:
        self._reasons, self._prefix, self._location = reasons, prefix, location

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> bool:
        if (cause := convert_to_unknown(error)) is not None:
            self._reasons.add_unknown(self._prefix, cause, self._location)
        return cause is not None


def find_undecided_import(trace: EvaluationTrace, path: str) -> UndecidedReason | None:
    """Return the first reason in `trace` that makes a whole module undecided, preferring those located in `path`."""
    facts = [(location[0] != path, location, cause) for cause, location in trace.get_facts(UNDECIDED_FACT)]
    if not facts:
        return None
    _, (origin, line), cause = min(facts)
    return UndecidedReason(f"importing it depends on {cause}", origin or path, line or 1)


def is_skipped_on_import(module: SourceModule, *, is_conftest: bool = False) -> bool:
    """Return whether importing `module` certainly raises a skip. `unittest.SkipTest` does not skip a conftest."""
    exception = module.failure and module.failure.exception
    is_skip = isinstance(exception, ModuleSkipped) if is_conftest else is_skip_exception(exception)
    return is_skip and find_undecided_import(module.trace_at_failure, module.path) is None


def find_import_failure(module: SourceModule) -> UndecidedReason | None:
    """Return the reason if importing `module` raises an exception or leaves its set of names unknown."""
    if module.failure is not None:
        exception, (path, line) = module.failure.exception, module.failure.location or (module.path, 1)
        if isinstance(exception, SyntaxError) and exception.msg:
            return UndecidedReason(exception.msg, path, line, is_fatal=path == module.path)
        # Omit the message of any other exception: it may quote a value, such as a secret from the environment.
        detail = f": {exception}" if isinstance(exception, ImportError | NameError) and str(exception) else ""
        return UndecidedReason(f"importing it raises {get_exception_name(exception)}{detail}", path, line)
    if (cause := get_namespace_invalidation(module)) is None:
        return None
    return UndecidedReason(f"its names depend on {cause.reason}", *(cause.location or (module.path, 1)))


def get_namespace_invalidation(module: SourceModule) -> UnknownValue | None:
    """Return the cause if unevaluated code may have changed the namespace of `module`."""
    state = module.evaluator.get_mutation_state(module.namespace)
    return module.frame_write_cause if state is None or state.invalidation_cause is None else state.invalidation_cause
