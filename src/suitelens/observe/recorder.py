"""Filtering of detected accesses, and their attribution to the active trace context."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from os import environ, pathsep
from types import FrameType
from typing import Any

from suitelens.observe.call_stack import (
    IGNORED_ORIGIN,
    AccessOrigin,
    CallStackAnalyzer,
    find_calling_frame,
    get_arguments,
    iter_frames,
)
from suitelens.observe.cpu_timer import CpuTimer
from suitelens.observe.detectors import Access, Detector, filter_paths
from suitelens.observe.exemptions import METADATA_ACTIONS, Exemptions
from suitelens.observe.import_graph import ImportGraph
from suitelens.observe.path_kinds import PathClassifier, PathKind
from suitelens.observe.trace_context import (
    PROGRAM_SEARCH,
    SAMPLE_SIZE,
    UNTRACED,
    AccessSample,
    RecordedAccess,
    ThreadContext,
    TraceContext,
    TraceContextStack,
)
from suitelens.originals import OriginalFunctions
from suitelens.redact import redact_text
from suitelens.sizes import ResourceType

__tracebackhide__ = True

type CallListener = Callable[[Detector, Sequence[object], Mapping[str, object]], None]

IGNORED_PATH_KINDS = frozenset({PathKind.TEMPORARY, PathKind.LIBRARY, PathKind.TOOL})
MAX_CALLER_COUNT = 50
"""Work that submits more work would otherwise accumulate the samples of all its predecessors."""


class AccessRecorder:
    def __init__(self, classifier: PathClassifier, on_sampled: Callable[[TraceContext, RecordedAccess], None]) -> None:
        """`on_sampled` is called, in any thread, with each access that is added to a trace context's sample."""
        self.contexts = TraceContextStack()
        self.cpu_timer = CpuTimer()
        self.is_suspended = ContextVar("suitelens recording suspended", default=False)
        self.call_listeners: list[CallListener] = []
        """Receives every intercepted call, whether or not a trace context is active."""
        self.track_callers: Callable[[RecordedAccess | None], list[AccessSample]] | None = None
        """Returns the samples of the current calls that may memoize the result of an access, or of submitted work."""
        self.import_graph = ImportGraph(classifier)
        self.exemptions = Exemptions((), {})
        self.has_outgoing_link = False
        self._classifier = classifier
        self._stack_analyzer = CallStackAnalyzer(classifier)
        self._on_sampled = on_sampled

    def record_call(
        self, detector: Detector, args: Sequence[object], kwargs: Mapping[str, object], *, can_block: bool = True
    ) -> None:
        """Record the access that `detector` finds in the arguments of a call.

        If `can_block`, raise the exception that the guard of the trace context returns for it.
        """
        for listener in self.call_listeners:
            listener(detector, args, kwargs)
        context, inherited_origin, can_block_thread, caller_samples = self.contexts.get_thread_context()
        # Without a context, only the imports of collection matter: they may fill a memo.
        is_untraced = context is None and (self.contexts.started_test_count or not self._find_importers())
        if is_untraced or self.is_suspended.get():
            return
        try:
            access = detector(*args, **kwargs)
            recorded_access = access and self._filter_access(access, context or TraceContext(""), inherited_origin)
        except Exception:  # Invalid arguments are for the original function to reject.
            return
        if not recorded_access:
            return
        if context is None or recorded_access.importers:
            self._add_to_callers(recorded_access)
        elif (error := self.record_access(context, recorded_access, caller_samples)) and can_block and can_block_thread:
            raise error

    def record_access(
        self, context: TraceContext, access: RecordedAccess, caller_samples: Iterable[AccessSample] = ()
    ) -> BaseException | None:
        """Add `access` to `context`, and return the exception from the context's guard, if any."""
        self._add_to_callers(access, caller_samples)
        if context.add_access(access):
            self._on_sampled(context, access)
        guard = context.guard
        return guard(context, access) if guard and not access.exemption else None

    def record_cached_accesses(self, accesses: list[RecordedAccess]) -> None:
        """Record the earlier `accesses` of a memoized function, which the caller would have made if it ran alone.

        If the caller is an import, add it to the `importers` of `accesses` instead.
        """
        context, origin, _, caller_samples = self.capture_thread_context()
        if (not origin or origin is IGNORED_ORIGIN) and (importers := self._find_importers()):
            accesses[:] = [access._replace(importers=access.importers | importers) for access in accesses]
            for access in accesses:
                self._add_to_callers(access)
        elif context and origin and (origin.location or not context.requires_location):
            for access in accesses:
                if access.importers and self._is_imported(access.importers, context):
                    self._add_to_callers(access, caller_samples)
                elif origin.apply_policies(access.resource_type):
                    exemption = access.exemption or context.exemption
                    self.record_access(context, access._replace(exemption=exemption), caller_samples)

    def is_library_module(self, module_name: str) -> bool:
        module = sys.modules.get(module_name)
        return module is not None and self._stack_analyzer.get_module_traits(vars(module)).role == "third party"

    def is_project_frame(self, frame: FrameType) -> bool:
        return self._stack_analyzer.get_module_traits(frame.f_globals).role == "project"

    def track_symbolic_link(self, target: Any, link: Any, _dir_fd: object) -> None:
        """Start to resolve temporary paths, which is slow, once a link leads out of the temporary directories."""
        with suppress(Exception):  # Invalid arguments are for the original function to reject.
            directory = OriginalFunctions.split(OriginalFunctions.fsdecode(link))[0]
            path = self._classifier.make_absolute(OriginalFunctions.join(directory, OriginalFunctions.fsdecode(target)))
            self.has_outgoing_link |= self._classifier.classify_path(path) is not PathKind.TEMPORARY

    def capture_thread_context(self) -> ThreadContext:
        """Return the active trace context and the current origin, for work that runs later or in another thread."""
        context, inherited_origin, _, caller_samples = self.contexts.get_thread_context()
        if context is None or self.is_suspended.get():
            return UNTRACED
        try:
            origin = self._stack_analyzer.find_origin(inherited_origin)
        except Exception:  # A frame's globals may hold arbitrary values.
            return ThreadContext(context)
        origin = origin._replace(library_frame=None) if origin.library_frame else origin
        return ThreadContext(context, origin, True, caller_samples)

    def add_caller_samples(self, context: ThreadContext) -> ThreadContext:
        """Return `context` with the samples of the current calls, which may wait for the work and memoize it."""
        if not (self.track_callers and context.origin and context.origin.location):
            return context
        return context._replace(caller_samples=(*self.track_callers(None), *context.caller_samples)[:MAX_CALLER_COUNT])

    def _add_to_callers(self, access: RecordedAccess, caller_samples: Iterable[AccessSample] = ()) -> None:
        for sample in (*self.track_callers(access), *caller_samples) if self.track_callers else ():
            if sum(other.resource_type is access.resource_type for other in list(sample)) < SAMPLE_SIZE:
                sample[access] = None

    def _find_importers(self) -> frozenset[str]:
        """Return the `importers` of the current call, if memos are tracked."""
        if self.track_callers and self.contexts.is_runner_thread() and not self.is_suspended.get():
            with suppress(Exception):  # A frame's globals may hold arbitrary values.
                return self._stack_analyzer.find_origin(None, include_imports=True).importers
        return frozenset()

    def _is_imported(self, importers: frozenset[str], context: TraceContext) -> bool:
        """Return whether the caller would depend on one of `importers` if it ran alone."""
        with suppress(Exception), self.is_suspended.set(True):  # A frame's globals may hold arbitrary values.
            frames = list(iter_frames(find_calling_frame()))
            if importers.isdisjoint(map(self._stack_analyzer.get_library_name, frames)):
                return self.import_graph.includes_any(importers, frames, context.module_path)
        return True

    def _filter_access(
        self, access: Access, context: TraceContext, inherited_origin: AccessOrigin | None
    ) -> RecordedAccess | None:
        """Return `access` as it is recorded, or None if it does not count."""
        resource_type, action, target, paths, is_remote, _ = access
        # A library policy may still reclassify a network access as a database access.
        if resource_type is not ResourceType.NETWORK and not is_remote and context.is_sampling_complete(resource_type):
            return None
        path, exemption = self._find_counted_path(access) if paths else (None, None)
        if paths and not path:
            return None
        origin = self._stack_analyzer.find_origin(inherited_origin, include_imports=bool(self.track_callers))
        effective_type = origin.apply_policies(resource_type)
        if not effective_type or (context.requires_location and not origin.location):
            return None
        if path:
            if resource_type is ResourceType.FILESYSTEM and self._is_incidental(path, action, origin):
                return None
            target = self._classifier.format_path(path)
            if action in METADATA_ACTIONS and _is_on_search_path(path):
                action, target = PROGRAM_SEARCH, OriginalFunctions.split(path)[1]
        exemption = context.exemption or exemption or self.exemptions.match_call_site(origin)
        return RecordedAccess(
            effective_type, action, redact_text(target), origin.location, is_remote, exemption, None, origin.importers
        )

    def _find_counted_path(self, access: Access) -> tuple[str | None, str | None]:
        """Return the first path of `access` that counts, made absolute, or else an exempt path and its exemption."""
        classifier = self._classifier
        exempt_match: tuple[str | None, str | None] = None, None
        for path in map(classifier.make_absolute, access.paths):
            kind = classifier.classify_path(path)
            if kind is PathKind.TEMPORARY and self.has_outgoing_link:
                directory, name = (path, "") if access.follows_links else OriginalFunctions.split(path)
                path = classifier.make_absolute(OriginalFunctions.join(OriginalFunctions.realpath(directory), name))
                kind = classifier.classify_path(path)
            # A database file counts in any kind of directory.
            if kind not in IGNORED_PATH_KINDS or access.resource_type is ResourceType.DATABASE:
                if not (exemption := self.exemptions.match_path(path, access.action)):
                    return path, None
                exempt_match = path, exemption
        return exempt_match

    def _is_incidental(self, path: str, action: str, origin: AccessOrigin) -> bool:
        if action == "resolve" and self._classifier.is_ancestor(path):
            return True  # `realpath()` visits each ancestor of a path.
        if action in ("check", "create") and self._classifier.is_ancestor(path, PathKind.TEMPORARY):
            return True  # The test makes sure that the parents of a temporary path exist.
        if action == "enter" and self._classifier.is_root_or_initial_directory(path):
            return True  # The test restores the working directory.
        return (  # A library looks up system configuration that the project did not pass to it.
            self._classifier.classify_path(path) is PathKind.SYSTEM
            and origin.library_frame is not None
            and path not in filter_paths(get_arguments(origin.library_frame))
        )


def _is_on_search_path(path: str) -> bool:
    directories = _split_search_path(environ.get("PATH", ""))
    return path in directories or OriginalFunctions.split(path)[0] in directories


@lru_cache(maxsize=1)
def _split_search_path(search_path: str) -> frozenset[str]:
    return frozenset(map(OriginalFunctions.normpath, search_path.split(pathsep)))
