"""`--suitelens-enforce` and `--suitelens-forbid`: checks the accesses and duration of one test against its limits."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

import pytest

from suitelens import pytest_internals
from suitelens.config.settings import SizeSettings
from suitelens.observe.recorder import AccessRecorder
from suitelens.observe.trace_context import PROGRAM_SEARCH, SAMPLE_SIZE, AccessGuard, RecordedAccess, TraceContext
from suitelens.plugin.allowed_hosts import AllowedHosts
from suitelens.sizes import TIME_LIMITS, ResourceType, TestSize, compute_size

type ForbiddenAccess = tuple[RecordedAccess, str | None]
"""An access, and the name of the fixture that made it."""

FIXES_BY_RESOURCE_TYPE = frozendict(
    {
        ResourceType.NETWORK: "replace the connection with a fake",
        ResourceType.FILESYSTEM: "use tmp_path, or list the path under exempt_paths in [tool.suitelens]",
        ResourceType.SUBPROCESS: "call the code in this process",
        ResourceType.DATABASE: "use an in-memory database or a fake",
        ResourceType.SLEEP: "wait for an event, or fake the clock",
    }
)


class SizeWarning(pytest.PytestWarning):
    """A test exceeds the limits of its size, or a size marker or setting is invalid."""


class SizeViolation(pytest.fail.Exception):  # type: ignore[misc,name-defined]
    """Blocks an access. Like pytest's own failures, it is a `BaseException`, which `except Exception` misses."""

    __module__ = "builtins"  # Reports then show the unqualified name.


def emit_warning(source: pytest.Item | pytest.Config, message: str) -> None:
    """Add `message` directly to pytest's warnings summary, so that `filterwarnings = error` cannot raise it."""
    if isinstance(source, pytest.Item):
        config, nodeid, path, line = source.config, source.nodeid, str(source.path), (source.location[1] or 0) + 1
    else:
        config, nodeid, path, line = source, "", "pyproject.toml", 1
    warning = warnings.WarningMessage(SizeWarning(message), SizeWarning, path, line)
    config.hook.pytest_warning_recorded.call_historic(
        kwargs={"warning_message": warning, "when": "runtest", "nodeid": nodeid, "location": None}
    )


@dataclass(eq=False)
class WarningLimitPlugin:
    """Raises pytest's `max_warnings` by one for each `SizeWarning`, so that those never fail a run."""

    config: pytest.Config

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        limit = pytest_internals.get_max_warnings(self.config) if warning_message.category is SizeWarning else None
        if limit is not None:
            self.config.option.max_warnings = limit + 1


@dataclass(frozen=True)
class EnforcementPolicy:
    mode: str | None
    forbidden_types: frozenset[ResourceType]
    allowed_hosts: AllowedHosts
    settings: SizeSettings


def create_policy(config: pytest.Config, settings: SizeSettings, recorder: AccessRecorder) -> EnforcementPolicy:
    options = config.option
    type_names, hosts = (
        (text or "").replace(",", " ").split() for text in (options.suitelens_forbid, options.suitelens_allow_hosts)
    )
    for name in type_names:
        if name not in ResourceType:
            raise pytest.UsageError(f"--suitelens-forbid: {name!r} is not one of {', '.join(ResourceType)}")
    try:
        allowed_hosts = AllowedHosts([*settings.allowed_hosts, *hosts], recorder.is_suspended)
    except ValueError as error:
        raise pytest.UsageError(f"allowed_hosts or --suitelens-allow-hosts: {error}") from None
    return EnforcementPolicy(
        options.suitelens_enforce, frozenset(map(ResourceType, type_names)), allowed_hosts, settings
    )


class SizeEnforcer:
    """Enforces the size of one test, and the forbidden resource types.

    Accesses of the test and its function-scoped fixtures are blocked. Those of a shared fixture are allowed, because
    other tests need it, and are then reported as violations of this test.
    """

    def __init__(
        self, item: pytest.Item, size: TestSize | None, timeout: float | None, policy: EnforcementPolicy
    ) -> None:
        self._item = item
        self._forbidden_types = frozenset() if size in (TestSize.LARGE, TestSize.XLARGE) else policy.forbidden_types
        self._size = size = size if policy.mode else None
        self._policy = policy
        self._is_strict = policy.mode == "strict"
        self._time_limit = min(TIME_LIMITS.get(size, math.inf), timeout or math.inf) if size else math.inf
        self._is_small = size is TestSize.SMALL
        self._is_loopback_only = size is TestSize.MEDIUM and policy.settings.medium_loopback_only
        is_restricted = self._is_small or self._is_loopback_only or self._forbidden_types
        self.guard: AccessGuard | None = self._check_access if is_restricted else None
        self._violations: dict[ForbiddenAccess, None] = {}
        self._program_searches: dict[ForbiddenAccess, None] = {}
        """These become violations at the end of a test that has started no process."""
        self._has_started_process = False
        self._reported_count = 0
        self._has_call_started = self._has_timed_out = False

    def check_before_call(self, shared_contexts: Iterable[TraceContext]) -> None:
        self._has_call_started = True
        self._check_shared_contexts(shared_contexts)
        if self._is_fatal(self._violations):
            raise SizeViolation(self._format_violations(list(self._violations)), pytrace=False)

    def check_report(
        self, report: pytest.TestReport, call: pytest.CallInfo[None], shared_contexts: Iterable[TraceContext]
    ) -> None:
        """Fail `report` or emit a warning for new violations, even if the test caught the `SizeViolation`."""
        if self._has_call_started:  # This repeats after teardown, which may have finalized a shared fixture.
            self._check_shared_contexts(shared_contexts)
        if call.when != "setup" and not self._has_started_process:
            self._violations |= self._program_searches
        violations = list(self._violations)[self._reported_count :]
        if violations and (self._is_fatal(violations) or call.when == "teardown"):
            message = self._format_violations(violations)
            self._reported_count = len(self._violations)
            if not self._is_fatal(violations):
                emit_warning(self._item, message)
            elif not (report.failed and call.excinfo and call.excinfo.errisinstance(SizeViolation)):
                _fail_report(report, message)
        if call.when == "teardown":
            self.guard = None  # A thread that outlives the test cannot fail it.

    def check_duration(self, report: pytest.TestReport, duration: float, fill_duration: float) -> None:
        """`fill_duration` is the part of `duration` that fills shared caches. It occurs once, so it fails no test."""
        if duration <= self._time_limit or self._has_timed_out:
            return
        cache_note = f", including {fill_duration:.2f} s to fill the caches that it uses" if fill_duration else ""
        message = (
            f"This {self._size} test took {duration:.2f} s{cache_note}, and its limit is {self._time_limit:g} s. "
            "Make it faster, or give it a larger size or timeout."
        )
        fatal_duration = self._time_limit * self._policy.settings.time_limit_factor + fill_duration
        if self._is_strict and duration > fatal_duration:
            self._has_timed_out = True
            _fail_report(report, message)
        elif report.when == "teardown":
            emit_warning(self._item, message)

    def _check_access(self, context: TraceContext, access: RecordedAccess) -> SizeViolation | None:
        self._has_started_process |= access.resource_type is ResourceType.SUBPROCESS
        exceeds_size = self._is_small or (self._is_loopback_only and access.is_remote)
        if not (self.guard and (exceeds_size or self._is_forbidden(access))):
            return None
        violation = access, context.fixture_name
        if access.action == PROGRAM_SEARCH:
            self._program_searches = self._program_searches or {violation: None}
            return None
        is_fatal = self._is_fatal([violation])
        if len(self._violations) < self._reported_count + SAMPLE_SIZE or is_fatal != self._is_fatal(self._violations):
            self._violations[violation] = None
        return SizeViolation(self._format_violations([violation])) if is_fatal else None

    def _is_forbidden(self, access: RecordedAccess) -> bool:
        return access.resource_type in self._forbidden_types and not self._policy.allowed_hosts.allows_access(access)

    def _is_fatal(self, violations: Iterable[ForbiddenAccess]) -> bool:
        return any(self._is_strict or self._is_forbidden(access) for access, _ in list(violations))

    def _check_shared_contexts(self, shared_contexts: Iterable[TraceContext]) -> None:
        for context in shared_contexts if self.guard else ():
            for access in context.get_accesses():
                self._check_access(context, access)

    def _format_violations(self, violations: list[ForbiddenAccess]) -> str:
        resource_types = sorted({access.resource_type for access, _ in violations})
        if forbidden_types := sorted({access.resource_type for access, _ in violations if self._is_forbidden(access)}):
            heading = f"--suitelens-forbid does not allow {' or '.join(forbidden_types)}:"
            fixes = ["mark the test @pytest.mark.large", *map(FIXES_BY_RESOURCE_TYPE.__getitem__, forbidden_types)]
            if ResourceType.NETWORK in forbidden_types:
                fixes.append("list the host under allowed_hosts in [tool.suitelens]")
        elif self._is_small:
            heading = f"A small test may not use {' or '.join(resource_types)}:"
            fixes = [f"mark it @pytest.mark.{compute_size(resource_types, 0)[0]}"]
            fixes += [FIXES_BY_RESOURCE_TYPE[resource_type] for resource_type in resource_types]
        else:
            heading = "A medium test may use the network only on loopback (medium_loopback_only):"
            fixes = ["mark it @pytest.mark.large", "use a server on localhost"]
        if any(fixture_name for _, fixture_name in violations):
            fixes.append("list the fixture under exempt_fixtures in [tool.suitelens]")
        evidence = [
            f"  {access.details}"
            + (f" at {access.location}" if access.location else "")
            + (f", cached by `{access.cached_by}`" if access.cached_by else "")
            + (f", through fixture `{fixture_name}`" if fixture_name else "")
            for access, fixture_name in violations
        ]
        return "\n".join([heading, *evidence, "Possible fixes:", *(f"  - {fix}" for fix in fixes)])


def _fail_report(report: pytest.TestReport, message: str) -> None:
    report.longrepr = f"{message}\n\n{report.longreprtext}" if report.failed else message
    report.outcome = "failed"
    vars(report).pop("wasxfail", None)
