"""The observer, which connects audit events and adapters to an `AccessRecorder` for the duration of a run."""

import functools
import sys
from collections import deque
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from suitelens.observe.adapters import ADAPTERS, AUDIT_EVENTS, METADATA_EVENTS
from suitelens.observe.detectors import Detector, detect_every_call
from suitelens.observe.imports import ImportTimer
from suitelens.observe.interceptors import Interceptor, OpaqueCallInterceptor
from suitelens.observe.patching import Patcher, PostImportFinder
from suitelens.observe.path_kinds import PathClassifier
from suitelens.observe.recorder import AccessRecorder
from suitelens.observe.trace_context import RecordedAccess, TraceContext
from suitelens.sizes import ResourceType

__tracebackhide__ = True


class Observer:
    def __init__(self, classifier: PathClassifier, user_adapters: Mapping[str, str]) -> None:
        """`user_adapters` is the `adapters` setting: a resource type for each `module:qualified.name`."""
        self._new_accesses = deque[tuple[TraceContext, RecordedAccess]]()
        self.recorder = AccessRecorder(classifier, lambda *entry: self._new_accesses.append(entry))
        self.contexts = self.recorder.contexts
        self.classifier = classifier
        self.import_timer = ImportTimer(classifier, self.contexts)
        self.unresolved_adapters: list[str] = []
        """The keys of `user_adapters` whose module was imported, but has no such callable."""
        self._user_adapters = dict(user_adapters)
        self._interceptors = _group_by_module({**ADAPTERS, **_create_user_interceptors(user_adapters)})
        self._audit_handlers: dict[str, list[Callable[..., object]]] = {}
        self.patcher = Patcher()
        self._finder = PostImportFinder(self._interceptors, self._patch_imported_module)

    def install_hooks(self) -> None:
        audit_handlers = self._audit_handlers

        def handle_audit_event(event: str, args: tuple[Any, ...]) -> None:
            if event in audit_handlers:
                for handler in audit_handlers[event]:
                    handler(*args)

        for event, store_metadata in METADATA_EVENTS.items():
            self.add_audit_handler(event, store_metadata)
        self.add_audit_handler("os.symlink", self.recorder.track_symbolic_link)
        for event, detector in AUDIT_EVENTS.items():
            self.add_audit_handler(event, functools.partial(self._record_event, detector))
        for module_name in self._interceptors.keys() & sys.modules.keys():
            self._patch_module(module_name, sys.modules[module_name])
        self.patcher.rebind_references("")
        sys.meta_path.insert(0, self._finder)
        sys.addaudithook(handle_audit_event)

    def uninstall_hooks(self) -> None:
        self._audit_handlers.clear()  # An audit hook cannot be removed.
        self.import_timer.uninstall_hooks()
        self.patcher.undo_patches()
        if self._finder in sys.meta_path:
            sys.meta_path.remove(self._finder)

    def add_user_adapters(self, user_adapters: Mapping[str, str]) -> None:
        self._user_adapters.update(user_adapters)
        self.add_interceptors(_create_user_interceptors(user_adapters))

    def add_interceptors(self, adapters: Mapping[str, Interceptor]) -> None:
        """Add adapters after `install_hooks`. They apply to the modules that are imported from now on."""
        for module_name, interceptors in _group_by_module(adapters).items():
            self._interceptors.setdefault(module_name, {}).update(interceptors)

    def add_audit_handler(self, event: str, handler: Callable[..., object]) -> None:
        """Call `handler` with the arguments of each audit `event`, until `uninstall_hooks`."""
        self._audit_handlers.setdefault(event, []).append(handler)

    def drain_accesses(self) -> list[tuple[TraceContext, RecordedAccess]]:
        """Return the accesses that were sampled since the last call. Other threads may append concurrently."""
        accesses = self._new_accesses
        return [accesses.popleft() for _ in range(len(accesses))] if accesses else []

    def disable_access_queue(self) -> None:
        """Stop queueing accesses, for a run that never calls `drain_accesses`."""
        self._new_accesses = deque(maxlen=0)

    def _record_event(self, detector: Detector, *args: object) -> None:
        self.recorder.record_call(detector, args, {})

    def _patch_imported_module(self, module_name: str, module: ModuleType) -> None:
        self._patch_module(module_name, module)
        self.patcher.rebind_references(module_name.partition(".")[0])

    def _patch_module(self, module_name: str, module: ModuleType) -> None:
        for dotted_name, interceptor in self._interceptors[module_name].items():
            create_wrapper = functools.partial(interceptor.create_wrapper, recorder=self.recorder)
            target = f"{module_name}:{dotted_name}"
            if not self.patcher.patch_attribute(module, dotted_name, create_wrapper) and target in self._user_adapters:
                self.unresolved_adapters.append(target)


def _create_user_interceptors(user_adapters: Mapping[str, str]) -> dict[str, Interceptor]:
    return {
        target: OpaqueCallInterceptor(detect_every_call(ResourceType(resource_type), "call", target.replace(":", ".")))
        for target, resource_type in user_adapters.items()
    }


def _group_by_module(adapters: Mapping[str, Interceptor]) -> dict[str, dict[str, Interceptor]]:
    interceptors: dict[str, dict[str, Interceptor]] = {}
    for target, interceptor in adapters.items():
        module_name, _, dotted_name = target.partition(":")
        interceptors.setdefault(module_name, {})[dotted_name] = interceptor
    return interceptors
