"""Attribution of executed code to nested contexts: import statements, fixtures, tests and memoized calls.

A memoized computation runs in the first test that needs it. So each store to state that outlives the test is linked to
the context that computed the value, and a change to that context counts as a change to the name that holds the state.
"""

import gc
import sys
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_OPTIMIZED
from itertools import islice
from types import CodeType

from suitelens.dependencies.effects import StoreSite
from suitelens.dependencies.origins import iter_frames
from suitelens.dependencies.recorder import LINE_ATTRIBUTES
from suitelens.dependencies.recording import IndexedSource
from suitelens.observe.execution import ENTRY_EVENTS, EVENTS, ExecutionMonitor, iter_nested_code
from suitelens.observe.state_reads import CONTAINER_TYPES, MISSING, SCALAR_TYPES, get_attribute
from suitelens.originals import OriginalFunctions

__tracebackhide__ = True

DISABLE, LINE = sys.monitoring.DISABLE, sys.monitoring.events.LINE
EXIT_EVENTS = (sys.monitoring.events.PY_RETURN, sys.monitoring.events.PY_YIELD, sys.monitoring.events.PY_UNWIND)
MAX_TRACED_CALLS = 64
"""After this many calls of one function in one test, they are no longer told apart, and nor are their objects."""
MAX_EXTRA_CALLS = 2000
"""How many calls of one function may exceed that limit in the whole run."""
MAX_CLOSURE_DEPTH = 12
MAX_FULL_COLLECTIONS = 10
"""Later garbage collections skip the oldest generation. That is faster, but takes some garbage for shared state."""

type StateKey = tuple[int, str]
"""The index of a module, and the reference to the state."""


class Context:
    __slots__ = ("code", "dependency_ids", "inherited_contexts", "is_import", "is_nested", "line")

    def __init__(self, code: MonitoredCode | None = None, *, is_nested: bool = False, is_import: bool = False) -> None:
        self.dependency_ids: set[int] = set()
        self.inherited_contexts: set[Context] = set()
        """The contexts that computed a memoized value which this one may have read."""
        self.code = code
        """The module or the function whose execution this is, if any."""
        self.is_nested = is_nested
        """Whether the enclosing context depends on it too."""
        self.is_import = is_import
        self.line = 0

    def merge_inherited(self) -> None:
        while self.inherited_contexts:
            self.dependency_ids |= self.inherited_contexts.pop().dependency_ids


class MonitoredCode:
    __slots__ = (
        "cache_states",
        "code",
        "dependency_ids",
        "events",
        "has_context",
        "is_module",
        "module_index",
        "owner_names",
        "owner_paths",
        "sites",
    )

    def __init__(self, code: CodeType, module_index: int, dependency_ids: tuple[int, ...]) -> None:
        self.code = code
        self.module_index = module_index
        self.dependency_ids = dependency_ids
        self.events = ENTRY_EVENTS
        self.sites: dict[int, list[StoreSite]] = {}
        self.has_context = False
        """Whether each call is a context, because the function stores to global state."""
        self.cache_states: list[StateKey] = []
        """The caches that may store the result of each call."""
        self.is_module = False
        self.owner_names: set[str] = set()
        """The parameters whose objects it may read a memo from, if it names an attribute that holds one."""
        self.owner_paths: list[list[str]] = []
        """Each `StoreSite.path` of its module that it may follow from an argument."""


class ContextTracker:
    """Code that other threads execute belongs to the context that is active in the runner thread at that time."""

    def __init__(self, monitor: ExecutionMonitor, is_suspended: ContextVar[bool]) -> None:
        self.session = self.active = Context()
        self.statements: dict[tuple[int, int], set[int]] = {}
        """The dependencies of top-level statements, by the index of the module and a line."""
        self.states: dict[StateKey, set[Context]] = {}
        self._monitor = monitor
        self._is_suspended = is_suspended
        self._stack = [self.session]
        self._thread_id = OriginalFunctions.get_thread_id()
        self._codes: dict[int, MonitoredCode] = {}
        """By `id`, because code objects from different files can compare equal."""
        self._codes_by_name = defaultdict[str, list[MonitoredCode]](list)
        self._caches_by_name = defaultdict[str, list[StateKey]](list)
        self._executed: list[MonitoredCode] = []
        self._disabled_stores: list[MonitoredCode] = []
        self._writers: dict[object, Context] = {}
        self._collection_count = 0
        self._call_counts = Counter[tuple[MonitoredCode, str]]()
        self._extra_call_counts = Counter[tuple[MonitoredCode, str]]()
        self._modified_objects: dict[int, tuple[Callable[[], object], set[Context]]] = {}
        """By `id`: the objects that memoize a value in an attribute, and the contexts that stored one."""
        self._owners: dict[tuple[int, StateKey, Context, Context], Callable[[], object] | type] = {}
        """The modified objects whose later use cannot be observed: a weak reference, or else their type.

        The key has the object's `id`, the state, the context that computed the value, and its test or fixture.
        """
        self._namespaces: list[dict[str, object]] = []
        self._global_container_ids: set[int] | None = None
        self.is_available = monitor.register_callback(LINE, self._handle_line)
        for entry_event, exit_event in zip(EVENTS, EXIT_EVENTS, strict=True):
            monitor.register_callback(entry_event, self._handle_entry)
            monitor.register_callback(exit_event, self._handle_exit)

    def monitor_module(
        self,
        module_code: CodeType,
        module_index: int,
        source: IndexedSource,
        get_file_id: Callable[[], int],
        offset: int,
    ) -> None:
        """Monitor a module that is about to be executed. `offset` is the dependency ID of its first unit."""
        sites_by_function: dict[int, list[StoreSite]] = {}
        for site in source.store_sites:
            sites_by_function.setdefault(site.function_line, []).append(site)
        attributes = {site.state[1:] for site in source.store_sites if site.owner and not site.is_read_natively}
        owner_names = {site.owner for site in source.store_sites}
        paths = list(map(str.split, {site.path for site in source.store_sites if site.path}))
        for code in iter_nested_code(module_code):
            if code is not module_code and not code.co_flags & CO_OPTIMIZED:  # A class body is part of its statement.
                continue
            dependency_ids = (offset + source.find_unit(code.co_firstlineno),) if code is not module_code else ()
            file_ids = () if LINE_ATTRIBUTES.isdisjoint(code.co_names) else (get_file_id(),)
            monitored = self._codes[id(code)] = MonitoredCode(code, module_index, (*dependency_ids, *file_ids))
            if code is module_code:
                monitored.is_module, monitored.events = True, ENTRY_EVENTS | sum(EXIT_EVENTS) | LINE
            elif code.co_name not in ("__annotate__", "<genexpr>"):
                if not attributes.isdisjoint(code.co_names):
                    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
                    monitored.owner_names = {*parameters[:2], *owner_names.intersection(parameters)}
                monitored.owner_paths = [path for path in paths if path[0] in code.co_names]
                for site in sites_by_function.get(code.co_firstlineno, ()):
                    monitored.sites.setdefault(site.line, []).append(site)
                    monitored.events |= LINE
                    is_own_result = (not site.owner or site.is_read_natively) and not site.is_computed_by_caller
                    if is_own_result and not code.co_flags & (CO_COROUTINE | CO_ASYNC_GENERATOR):
                        monitored.has_context = True
                        monitored.events |= sum(EXIT_EVENTS)
            self._monitor.set_events(code, monitored.events)
            self._codes_by_name[code.co_name].append(monitored)
            if code.co_name in self._caches_by_name:
                self._add_caches(monitored)
        for name, state in source.assigned_caches:
            self._caches_by_name[name].append((module_index, state))
            for monitored in self._codes_by_name.get(name, ()):
                self._add_caches(monitored)

    def get_dependency_ids(self, code: object) -> tuple[int, ...]:
        return monitored.dependency_ids if (monitored := self._codes.get(id(code))) else ()

    def start_test(self) -> Context:
        self._thread_id = OriginalFunctions.get_thread_id()
        self._call_counts.clear()
        return self.enter_context(Context())

    def enter_context(self, context: Context) -> Context:
        self.flush_events()
        self._stack.append(context)
        self.active = context
        return context

    def exit_context(self, context: Context) -> None:
        """Exit `context`, and any context inside it whose frame never returned, as in a suspended greenlet."""
        self.flush_events()
        while context in self._stack:
            exited, self.active = self._stack.pop(), self._stack[-1]
            exited.merge_inherited()
            if exited.is_nested:
                self.active.dependency_ids |= exited.dependency_ids
            elif exited.code:
                self._store_statement(exited)

    def end_session(self) -> None:
        """Discard what runs outside a context from now on."""
        self.flush_events()
        self._stack[0] = Context()
        self.active = self._stack[-1]

    def record_write(self, key: object) -> None:
        """Note that the active test or fixture has written the file or the variable `key`."""
        if not self.active.is_import:
            self._writers[key] = self._get_outer_context()

    def find_writer(self, key: object) -> Context | None:
        """Return the test or fixture that wrote `key` last, if it has finished."""
        return writer if (writer := self._writers.get(key)) and writer not in self._stack else None

    def add_running_code(self) -> None:
        """Add the code that other threads are in: a worker's loop raises no event when it takes the next job."""
        for thread_id, frame in sys._current_frames().items():
            for outer_frame in iter_frames(frame) if thread_id != self._thread_id else ():
                self.active.dependency_ids.update(self.get_dependency_ids(outer_frame.f_code))

    def flush_events(self) -> None:
        """Add the executed code to the active context, and enable its events again."""
        set_events, executed = self._monitor.set_events, self._executed
        while executed:  # Other threads may append meanwhile.
            monitored = executed.pop()
            self.active.dependency_ids.update(monitored.dependency_ids)
            set_events(monitored.code, monitored.events & LINE)
            set_events(monitored.code, monitored.events)
        while self._disabled_stores:
            monitored = self._disabled_stores.pop()
            set_events(monitored.code, monitored.events & ~LINE)
            set_events(monitored.code, monitored.events)

    def link_live_objects(self, *, is_final: bool) -> None:
        """Treat the attributes of each modified object that has outlived its test as state."""
        references = [reference for key, reference in self._owners.items() if key[3] not in self._stack]
        if not references:
            return
        for generation in (1, 2):  # A full collection takes as long as dozens of tests.
            if any(is_final if isinstance(each, type) else each() is not None for each in references):
                self._collection_count += generation == 2
                if generation == 1 or is_final or self._collection_count <= MAX_FULL_COLLECTIONS:
                    gc.collect(generation)
        live_objects = self._find_live_objects(self._owners.values()) if is_final else set()
        for key, reference in list(self._owners.items()):
            identity, state, context, outer_context = key
            if outer_context in self._stack or (isinstance(reference, type) and not is_final):
                continue
            if (identity, reference) in live_objects if isinstance(reference, type) else reference() is not None:
                self.states.setdefault(state, set()).add(context)
            del self._owners[key]

    @staticmethod
    def _find_live_objects(references: Iterable[object]) -> set[tuple[int, type]]:
        types = {reference for reference in references if isinstance(reference, type)}
        return {(id(each), type(each)) for each in gc.get_objects() if type(each) in types} if types else set()

    def _add_caches(self, monitored: MonitoredCode) -> None:
        monitored.cache_states = self._caches_by_name[monitored.code.co_name]
        if not monitored.code.co_flags & (CO_COROUTINE | CO_ASYNC_GENERATOR):
            monitored.has_context = True
            monitored.events |= sum(EXIT_EVENTS)
            self._monitor.set_events(monitored.code, monitored.events)

    def _handle_entry(self, code: CodeType, *_: object) -> object:
        monitored = self._codes[id(code)]
        needs_next_call = monitored.owner_names and self._inherit_from_arguments(monitored)
        if (monitored.has_context or monitored.is_module) and OriginalFunctions.get_thread_id() == self._thread_id:
            if monitored.is_module:
                self._call_counts.clear()
                with self._is_suspended.set(True):
                    self._namespaces.append(OriginalFunctions.get_frame(1).f_globals)
                self._global_container_ids = None
                self.enter_context(Context(monitored, is_import=True))
                self.session.dependency_ids.update(monitored.dependency_ids)
                return None
            if not self.active.is_import and (self._reserve_call(monitored, "calls") or self._find_context(monitored)):
                self.enter_context(Context(monitored, is_nested=True)).dependency_ids.update(monitored.dependency_ids)
                for state in monitored.cache_states:
                    self.states.setdefault(state, set()).add(self.active)
                return None
        for state in monitored.cache_states if not self.active.is_import else ():
            self.states.setdefault(state, set()).add(self._get_outer_context())
        if needs_next_call:
            self.active.dependency_ids.update(monitored.dependency_ids)
            return None
        self._executed.append(monitored)
        return DISABLE

    def _inherit_from_arguments(self, monitored: MonitoredCode) -> bool:
        """Depend on the earlier tests that stored a value in an argument. Return whether to examine the next call."""
        if not self._modified_objects or not self._reserve_call(monitored, "reads"):
            return False
        with self._is_suspended.set(True):
            variables = OriginalFunctions.get_frame(2).f_locals
        for name in monitored.owner_names:
            candidates = [value := variables.get(name), type(value)]
            for path in monitored.owner_paths:
                candidates += _iter_path_objects(value, path)
            for candidate in candidates:
                if (entry := self._modified_objects.get(id(candidate))) and entry[0]() is candidate:
                    self.active.inherited_contexts.update(entry[1].difference(self._stack))
        return True

    def _handle_exit(self, code: CodeType, *_: object) -> None:
        if OriginalFunctions.get_thread_id() == self._thread_id and (
            context := self._find_context(self._codes[id(code)])
        ):
            self.exit_context(context)

    def _handle_line(self, code: CodeType, line: int) -> object:
        monitored, context = self._codes[id(code)], self.active
        if monitored.is_module:
            if context.code is monitored:
                self._store_statement(context)
                context.line = line
            return DISABLE
        if (sites := monitored.sites.get(line)) is None:
            return DISABLE
        is_finished = True
        for site in sites:
            if context.is_import and (site.is_read_natively or not site.owner):
                continue  # These effects of a statement are derived from the syntax of the functions that it executed.
            if site.is_in_closure and self._is_called_by_enclosing_function(code):
                continue  # The variable is new. Whatever retains it depends on this call too.
            state = monitored.module_index, site.state
            if not site.owner:
                is_own_call = context.code is monitored and OriginalFunctions.get_thread_id() == self._thread_id
                is_own_call &= not site.is_computed_by_caller
                self.states.setdefault(state, set()).add(context if is_own_call else self._get_outer_context())
            elif self._reserve_call(monitored, "stores"):
                is_finished = False
                with self._is_suspended.set(True):
                    owner = OriginalFunctions.get_frame(1).f_locals.get(site.owner)
                if type(owner) in CONTAINER_TYPES:  # Its address and type would not show whether it is still alive.
                    self._add_shared_object(owner, state)
                else:
                    self._add_owner(owner, state, is_read_natively=site.is_read_natively)
                for each in _iter_path_objects(owner, site.path.split()) if site.path and not context.is_import else ():
                    self._add_shared_object(each, state)
        if not is_finished:
            return None
        self._disabled_stores.append(monitored)
        return DISABLE

    def _is_called_by_enclosing_function(self, code: CodeType) -> bool:
        name, separator, _ = code.co_qualname.partition(".<locals>.")
        with self._is_suspended.set(True):
            callers = [frame.f_code for frame in islice(iter_frames(OriginalFunctions.get_frame(3)), MAX_CLOSURE_DEPTH)]
        return bool(separator) and (name, code.co_filename) in [
            (each.co_qualname, each.co_filename) for each in callers
        ]

    def _add_owner(self, owner: object, state: StateKey, *, is_read_natively: bool) -> None:
        # Within a memoized call, the object is stored on behalf of that call: it may be the cache itself.
        identity, context = id(owner), self.active if self.active.code else self._get_outer_context()
        if context.is_import and context.code:  # That context is reused for the next statement.
            dependency_ids = self.statements.setdefault((context.code.module_index, context.line), set())
            (context := Context()).dependency_ids = dependency_ids
        modified_objects = self._modified_objects
        key = identity, state, context, self._get_outer_context() if context.code else context
        try:
            if is_read_natively:
                self._owners[key] = weakref.ref(owner)
                return
            if identity not in modified_objects:
                modified_objects[identity] = weakref.ref(owner, lambda _: modified_objects.pop(identity, None)), set()
            modified_objects[identity][1].add(context)
        except TypeError:
            self._owners[key] = type(owner)

    def _add_shared_object(self, shared_object: object, state: StateKey) -> None:
        """Add an object that the owner refers to. Whether a container is alive is known only if it is a global."""
        if type(shared_object).__weakrefoffset__:
            self._add_owner(shared_object, state, is_read_natively=False)
            return
        if self._global_container_ids is None:
            values = [*namespace.copy().values() for namespace in self._namespaces]
            self._global_container_ids = {id(value) for value in values if issubclass(type(value), CONTAINER_TYPES)}
        if id(shared_object) in self._global_container_ids:
            entry = self._modified_objects.setdefault(id(shared_object), (lambda: shared_object, set()))
            entry[1].add(self._get_outer_context())

    def _store_statement(self, context: Context) -> None:
        if self._executed:
            self.flush_events()
        context.merge_inherited()
        if context.dependency_ids and context.code:
            self.statements.setdefault((context.code.module_index, context.line), set()).update(context.dependency_ids)
            context.dependency_ids.clear()

    def _reserve_call(self, monitored: MonitoredCode, purpose: str) -> bool:
        """Count a call, and return whether it may be traced for `purpose`."""
        key = monitored, purpose
        count = self._call_counts[key] = self._call_counts[key] + 1
        if count <= MAX_TRACED_CALLS:
            return True
        self._extra_call_counts[key] += 1
        return self._extra_call_counts[key] <= MAX_EXTRA_CALLS

    def _find_context(self, monitored: MonitoredCode) -> Context | None:
        for context in reversed(self._stack):
            if context.code is monitored:
                return context
        return None

    def _get_outer_context(self) -> Context:
        """Return the innermost context that is not a call or an import."""
        return next(context for context in reversed(self._stack) if context.code is None)


def _iter_path_objects(root: object, path: list[str]) -> Iterator[object]:
    """Yield the objects along the attributes in `path`. For a class attribute, yield that class instead of the rest."""
    for name in path:
        container, value = get_attribute(root, name)
        if value is MISSING or type(value) in SCALAR_TYPES:
            return
        if container is not root:
            if not hasattr(type(value), "__get__"):
                yield container
            return
        yield (root := value)
