"""Probes for memoized accesses. Each runs twice, and must get the same resources in any order."""

import asyncio
import collections
import concurrent.futures
import contextvars
import dataclasses
import functools
import gc
import http
import logging
import os
import sys
import threading
import time
import weakref
from pathlib import Path
from typing import ClassVar
from unittest import mock

import pytest

pytestmark = pytest.mark.parametrize("attempt", [1, 2])


@pytest.fixture(autouse=True)
def _use_attempt(attempt):
    pass


def read_source():
    with open(__file__, encoding="utf-8") as file:
        return file.read()


def load_text(name):
    return read_source() if name == "file" else f"builtin {name}"


load_cached = functools.lru_cache(maxsize=8)(functools.wraps(load_text)(lambda name: load_text(name)))
TABLE, SETTINGS, LOADED_NAMES, THREAD_STATE = {}, {}, set(), threading.local()
_source = _async_source = _mocked_source = None
_is_initialized = False


@functools.cache
def wait_once(seconds):
    time.sleep(seconds)


@functools.cache
def get_outer():
    return len(get_source())


def get_source():
    global _source
    if _source is None:
        _source = read_source()
    return _source


def get_outer_entry():
    if "outer" not in TABLE:
        TABLE["outer"] = load_cached("file")
    return TABLE["outer"]


def get_entry(name):
    try:
        return TABLE[name]
    except KeyError:
        TABLE[name] = value = load_text(name)
        return value


def get_setting(name):
    if not SETTINGS:
        SETTINGS.update(first=read_source(), second="")
    return SETTINGS[name]


def require_name(name):
    if name not in LOADED_NAMES:
        load_text(name)
        LOADED_NAMES.add(name)


def initialize_once(is_enabled=True):
    global _is_initialized
    if not is_enabled:
        return
    if not _is_initialized:
        _is_initialized = True
        read_source()


def get_thread_source():
    if not hasattr(THREAD_STATE, "source"):
        THREAD_STATE.source = read_source()
    return THREAD_STATE.source


async def get_async_source():
    global _async_source
    if _async_source is None:
        await asyncio.sleep(0)
        _async_source = read_source()
    return _async_source


def get_mocked_source():
    global _mocked_source
    if _mocked_source is None:
        _mocked_source = {"text": read_source()}
    return _mocked_source


def memoize_function(function, results=None):
    results = {} if results is None else results

    def call_function(*args):
        cache = results
        if (value := cache.get(args)) is None:
            value = cache[args] = function(*args)
        return value

    return call_function


def create_closure():
    value = None

    def get_value():
        nonlocal value
        value = value or read_source()
        return value

    return get_value


@dataclasses.dataclass(frozen=True)
class Request:
    name: str
    directory: Path = Path()


load_request = memoize_function(lambda request: load_text(request.name))
load_from_mapping = memoize_function(load_text, collections.UserDict())
get_closure_value = create_closure()


class Singleton:
    _instance = None

    def __new__(cls):
        if cls._instance is None:
            cls._instance = super().__new__(cls)
            read_source()
        return cls._instance


class Document:
    def __init__(self, name):
        self.name = name
        self.save_count = 0
        self._text = None

    @functools.cached_property
    def content(self):
        return load_text(self.name)

    @property
    def text(self):
        if self._text is None:
            self._load_text()
        return self._text

    def _load_text(self):
        self._text = load_text(self.name)

    def save_text(self):
        if self.name:
            read_source()
        self.save_count += 1


FILE_DOCUMENT, BUILTIN_DOCUMENT = Document("file"), Document("a")
get_unreplaced = functools.cache(lambda: read_source())


def test_filesystem__lru_cache():
    load_cached("file")


def test_none__lru_cache_with_another_key():
    load_cached("a")


def test_sleep__cache_that_returns_none():
    wait_once(0.001)


def test_none__cache_that_returns_none_with_another_key():
    wait_once(0)


def test_filesystem__global():
    get_source()


def test_filesystem__cache_around_global():
    get_outer()


def test_filesystem__item_around_cache():
    get_outer_entry()


def test_none__global_replaced_by_fake(monkeypatch):
    monkeypatch.setitem(globals(), "_source", "fake")
    assert get_source() == "fake"


def test_filesystem__item():
    get_entry("file")


def test_none__item_with_another_key():
    get_entry("a")


def test_none__item_replaced_by_fake(monkeypatch):
    monkeypatch.setitem(TABLE, "file", "fake")
    assert get_entry("file") == "fake"


def test_filesystem__table_filled_at_once(attempt):
    get_setting("first" if attempt == 1 else "second")


def test_filesystem__set():
    require_name("file")


def test_none__set_with_another_key():
    require_name("a")


def test_filesystem__flag_set_before_access():
    initialize_once()


def test_none__return_before_flag():
    initialize_once(is_enabled=False)


def test_filesystem__thread_local():
    get_thread_source()


def test_filesystem__coroutine():
    asyncio.run(get_async_source())


def test_filesystem__closure():
    get_closure_value()


def test_filesystem__decorator_with_equal_key():
    load_request(Request("file", Path("data")))


def test_none__decorator_with_another_key():
    load_request(Request("a"))


def test_filesystem__python_mapping():
    load_from_mapping("file")


def test_filesystem__singleton():
    Singleton()


def test_filesystem__cached_property():
    assert FILE_DOCUMENT.content


def test_none__cached_property_of_another_instance():
    assert BUILTIN_DOCUMENT.content
    with mock.patch.object(document := Document("a"), "content", "fake"):
        assert document.content == "fake"
    assert document.content == "builtin a"


def test_filesystem__attribute_stored_by_another_method():
    assert FILE_DOCUMENT.text


def test_none__attribute_of_another_instance():
    assert BUILTIN_DOCUMENT.text


def test_filesystem__owner_is_not_retained():
    reference = weakref.ref(document := Document("file"))
    assert document.text and document.content
    del document
    gc.collect(0)
    assert reference() is None


def test_filesystem__method_that_only_stores():
    FILE_DOCUMENT.save_text()


def test_none__method_that_only_stores_with_mock():
    with mock.patch("builtins.open", mock.mock_open()):
        FILE_DOCUMENT.save_text()


def test_filesystem__global_that_is_reset():
    globals()["_mocked_source"] = None
    get_mocked_source()


def test_none__global_filled_from_mock():
    globals()["_mocked_source"] = None
    with mock.patch("builtins.open", mock.mock_open(read_data="fake")):
        assert get_mocked_source() is get_mocked_source()


def test_filesystem__cache_that_is_cleared():
    get_unreplaced.cache_clear()
    get_unreplaced()


def test_none__cache_filled_from_mock():
    get_unreplaced.cache_clear()
    with mock.patch("builtins.open", mock.mock_open(read_data=os.sep)):
        assert get_unreplaced() is get_unreplaced()


class MemoDict(dict):
    def __missing__(self, name):
        self[name] = value = load_text(name)
        return value


class LazyAttributes:
    def __getattr__(self, name):
        if name not in ("file", "a"):
            raise AttributeError(name)
        setattr(self, name, value := load_text(name))
        return value


class SingletonType(type):
    instances: ClassVar = {}

    def __call__(cls):
        if cls not in cls.instances:
            cls.instances[cls] = super().__call__()
        return cls.instances[cls]


class Registry(metaclass=SingletonType):
    def __init__(self):
        read_source()


class EmptyRegistry(metaclass=SingletonType):
    pass


class Store:
    def __init__(self):
        self._entries = {}

    def get(self, key):
        return self._entries.get(key)

    def set_entry(self, key, value):
        self._entries[key] = value


class Key:
    def __init__(self, name):
        self.name = name

    def __eq__(self, other):
        return self.name == other.name

    def __hash__(self):
        return hash(self.name)


MEMO_DICT, LAZY_ATTRIBUTES, STORE, LOADED = MemoDict(), LazyAttributes(), Store(), threading.Event()
SLOTS, NESTED_TABLES, BOUNDED_TABLE = {"file": None, "a": None}, {}, {"first": None}
SOURCE_VARIABLE = contextvars.ContextVar("source", default=None)
load_by_key = memoize_function(lambda key: load_text(key.name))


def load_from_store(name):
    if (value := STORE.get(name)) is None:
        STORE.set_entry(name, value := load_text(name))
    return value


def load_from_slot(name):
    if SLOTS[name] is None:
        SLOTS[name] = load_text(name)
    return SLOTS[name]


def load_from_nested_table(name):
    table = NESTED_TABLES.setdefault("group", {})
    if name not in table:
        table[name] = load_text(name)
    return table[name]


def load_with_eviction(name):
    if name in BOUNDED_TABLE:
        return BOUNDED_TABLE[name]
    BOUNDED_TABLE.clear()
    BOUNDED_TABLE[name] = value = load_text(name)
    return value


def load_into_variable():
    if SOURCE_VARIABLE.get() is None:
        SOURCE_VARIABLE.set(read_source())
    return SOURCE_VARIABLE.get()


def load_unless_set():
    if not LOADED.is_set():
        read_source()
        LOADED.set()


def load_in_pool(name):
    with concurrent.futures.ThreadPoolExecutor() as executor:
        return executor.submit(load_text, name).result()


@functools.cache
def load_status(name):
    load_text(name)
    return http.HTTPStatus.OK


class Loader:
    def __init__(self, name):
        load_text(name)


KEYED_LOADERS = {
    "missing": lambda name: MEMO_DICT[name],
    "getattr": lambda name: getattr(LAZY_ATTRIBUTES, name),
    "metaclass": lambda name: Registry() if name == "file" else EmptyRegistry(),
    "accessor": load_from_store,
    "custom equality": lambda name: load_by_key(Key(name)),
    "existing key": load_from_slot,
    "nested table": load_from_nested_table,
    "eviction": load_with_eviction,
    "thread pool": memoize_function(load_in_pool),
    "cache of partial": functools.cache(functools.partial(load_text)),
    "cache of class": functools.cache(Loader),
    "cache of shared result": load_status,
}


@pytest.mark.parametrize("kind", KEYED_LOADERS)
def test_filesystem__keyed_memo(kind):
    KEYED_LOADERS[kind]("file")


@pytest.mark.parametrize("kind", KEYED_LOADERS)
def test_none__keyed_memo_with_another_key(kind):
    KEYED_LOADERS[kind]("a")


def test_filesystem__context_variable():
    load_into_variable()


def test_filesystem__event_as_flag():
    load_unless_set()


async def wait_on_first_call():
    if "has_waited" not in TABLE:
        await asyncio.sleep(0.002)
        TABLE["has_waited"] = True


def test_sleep__timer_in_memoized_coroutine():
    asyncio.run(wait_on_first_call())


get_late_source = functools.cache(lambda: read_source())


def test_filesystem__cache_filled_after_many_accesses():
    for _ in range(250):
        os.stat(__file__)
    get_late_source()


def test_filesystem__use_of_cache_filled_after_many_accesses():
    get_late_source()


def get_shared_table(is_logged):
    if is_logged:
        read_source()
    return SETTINGS


def create_report():
    if not os.environ.get("SKIP_SOURCE"):
        read_source()
    report = ["header"]
    return report  # noqa: RET504


def test_filesystem__results_that_are_not_memos():
    get_shared_table(is_logged=True)
    create_report()


def test_none__results_that_are_not_memos(monkeypatch):
    monkeypatch.setenv("SKIP_SOURCE", "1")
    get_shared_table(is_logged=False)
    create_report()


class SourceReader:
    def __init__(self):
        read_source()


DEFAULT_SOURCES, DEFAULT_READERS = collections.defaultdict(read_source), collections.defaultdict(SourceReader)


def test_filesystem__defaultdict_with_function():
    assert DEFAULT_SOURCES["key"]


def test_filesystem__defaultdict_with_class():
    assert DEFAULT_READERS["key"]


def test_none__defaultdict_without_access(monkeypatch):
    monkeypatch.setitem(DEFAULT_SOURCES, "key", "fake")
    assert (DEFAULT_SOURCES["key"], collections.defaultdict(list)["key"]) == ("fake", [])
    with pytest.raises(KeyError):
        collections.defaultdict()["key"]


def __getattr__(name):
    if name not in ("file", "a"):
        raise AttributeError(name)
    globals()[name] = value = load_text(name)
    return value


def test_filesystem__module_getattr():
    assert sys.modules[__name__].file


def test_none__module_getattr_with_another_name():
    assert sys.modules[__name__].a
    assert not hasattr(sys.modules[__name__], "absent")


list_directory, get_file_status = functools.cache(os.listdir), functools.cache(os.stat)


def test_filesystem__cache_of_builtin_with_audit_event():
    assert list_directory(Path(__file__).parent)


def test_filesystem__cache_of_builtin_with_adapter():
    assert get_file_status(__file__)


def test_none__cache_of_builtin_with_another_key():
    assert get_file_status(os.devnull)


def create_logger(name, *, delay):
    logger = logging.getLogger(name)
    logger.addHandler(logging.FileHandler(Path(__file__).with_name(f"{name}.log"), delay=delay))
    return logger


DELAYED_LOGGER, IMPORT_LOGGER = create_logger("delayed", delay=True), create_logger("import", delay=False)


def test_filesystem__file_that_the_first_use_opens():
    DELAYED_LOGGER.error("message")


def test_none__file_that_an_import_opened():
    IMPORT_LOGGER.error("message")
