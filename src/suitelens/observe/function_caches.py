"""Memos in `functools` caches. A hit runs no Python frame, so the cache's `__call__` is intercepted."""

import functools
import weakref
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import Any

from suitelens.observe.memos import HitCallback, Memo
from suitelens.observe.patching import NativeCallableProxy, Patcher, hide_frame
from suitelens.observe.state_reads import fingerprint_key, get_class_attribute
from suitelens.observe.stored_lookups import is_shared_constant
from suitelens.observe.trace_context import AccessSample

__tracebackhide__ = True

FunctionCache: Any = type(functools.cache(len))
AUDITED_MODULES = frozenset({"_io", "posix", "nt", "_socket", "_sqlite3"})
"""The native modules whose functions raise the audit events of accesses."""


@dataclass(slots=True, eq=False)
class _CacheEntry:
    memo: Memo
    arguments: frozenset[int]
    fill_number: int


type _Entries = dict[int, list[_CacheEntry]]
"""By the `id` of the result, which the cache keeps alive."""


class FunctionCaches:
    def __init__(self, patcher: Patcher, on_hit: HitCallback) -> None:
        self.caches_by_code: dict[int, weakref.WeakSet[Any]] = {}
        self.native_samples = ContextVar[tuple[AccessSample, ...]]("suitelens native calls", default=())
        """The samples of the running calls of cached native functions, which have no frame."""
        self._patcher, self._on_hit = patcher, on_hit
        self._entries_by_code: dict[int, _Entries] = {}
        self._entries_by_cache: dict[int, _Entries] = {}
        """By the `id` of each intercepted cache. A look-up in a weak dictionary would slow down every cache."""
        self._native_cache_ids: set[int] = set()
        self._is_cache_type_patched = False
        self._fill_count = 0

    def register_cache(self, cache: Any) -> None:
        if type(cache) is not FunctionCache:
            return
        function = _find_function(vars(cache).get("__wrapped__"))
        if type(function) is FunctionType:
            self.caches_by_code.setdefault(id(function.__code__), weakref.WeakSet()).add(cache)
        elif _can_access_natively(function):
            self._native_cache_ids.add(id(cache))
            self._intercept_caches([cache], {})

    def store_result(self, code: CodeType, arguments: Iterable[object], result: object, memo: Memo) -> None:
        entries = self._entries_by_code.setdefault(id(code), {})
        self._add_entry(entries, arguments, result, memo)
        self._intercept_caches(self.caches_by_code[id(code)], entries)

    def _add_entry(self, entries: _Entries, arguments: Iterable[object], result: object, memo: Memo) -> None:
        self._fill_count += 1
        entry = _CacheEntry(memo, frozenset(map(fingerprint_key, arguments)), self._fill_count)
        others = entries.get(id(result), []) if is_shared_constant(result) else []
        entries[id(result)] = [*(other for other in others if other.arguments != entry.arguments), entry]

    def _intercept_caches(self, caches: Iterable[Any], entries: _Entries) -> None:
        for cache in caches:
            if id(cache) not in self._entries_by_cache:
                self._entries_by_cache[id(cache)] = entries
                weakref.finalize(cache, self._remove_cache, id(cache))
        if not self._is_cache_type_patched:
            self._is_cache_type_patched = True
            self._patcher.replace_attribute(FunctionCache, "__call__", self._create_cache_call(FunctionCache.__call__))

    def _remove_cache(self, cache_id: int) -> None:
        self._entries_by_cache.pop(cache_id, None)
        self._native_cache_ids.discard(cache_id)

    def _create_cache_call(self, original_call: Any) -> property:
        """Return a `__call__` that wraps only the caches with a memo. A wrapper counts towards the recursion limit."""
        entries_by_cache = self._entries_by_cache

        @hide_frame
        def call_native(cache: Any, /, *args: object, **kwargs: object) -> object:
            sample: AccessSample = {}
            with self.native_samples.set((*self.native_samples.get(), sample)):
                result = original_call(cache, *args, **kwargs)
            if sample:
                accesses = [access._replace(cached_by=vars(cache).get("__name__")) for access in sample]
                self._add_entry(entries_by_cache[id(cache)], (*args, *kwargs.values()), result, Memo(accesses))
            return result

        @hide_frame
        def call_cache(cache: Any, /, *args: object, **kwargs: object) -> object:
            miss_count, fill_count = FunctionCache.cache_info(cache).misses, self._fill_count
            result = (call_native if id(cache) in self._native_cache_ids else original_call)(cache, *args, **kwargs)
            if not (entries := entries_by_cache[id(cache)].get(id(result))):
                return result
            for entry in list(entries):
                if is_shared_constant(result) and not entry.arguments.issuperset(
                    map(fingerprint_key, (*args, *kwargs.values()))
                ):
                    continue
                if FunctionCache.cache_info(cache).misses == miss_count:
                    self._on_hit(entry.memo)
                elif entry.fill_number <= fill_count:  # The result was computed again, without an access.
                    entries[:] = [other for other in entries if other is not entry]
            return result

        def bind_call(cache: Any) -> Callable[..., object]:
            return (call_cache if id(cache) in entries_by_cache else original_call).__get__(cache)  # type: ignore[no-any-return]

        return property(bind_call)


def _find_function(function: Any) -> Any:
    """Return the function that a call of `function` executes, if that is a method, a partial or a class."""
    while type(function) in (MethodType, functools.partial):
        function = function.__func__ if type(function) is MethodType else function.func
    return get_class_attribute(function, "__init__")[1] if issubclass(type(function), type) else function


def _can_access_natively(function: Any) -> bool:
    is_builtin = type(function) is BuiltinFunctionType
    return function.__module__ in AUDITED_MODULES if is_builtin else type(function) is NativeCallableProxy
