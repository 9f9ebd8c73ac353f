"""Probes that need only the standard library. A name gives the resources: `test_<type>_<type>__<scenario>`."""

# ruff: noqa: RUF061

import asyncio
import concurrent.futures
import contextlib
import contextvars
import copy
import dbm.dumb
import functools
import glob
import http.server
import importlib.util
import inspect
import io
import logging
import mimetypes
import multiprocessing
import multiprocessing.pool
import os
import pickle
import platform
import queue
import sched
import select
import shelve
import shutil
import signal
import socket
import sqlite3
import ssl
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
import urllib.request
import uuid
import zipfile
from concurrent import interpreters
from pathlib import Path
from time import sleep
from typing import override
from unittest import mock

import pytest

THIS_FILE = Path(__file__)
SHORT_DELAY = 0.005


@functools.cache
def get_cached(factory, *arguments):
    return factory(*arguments)


# Files


def test_filesystem__lstat():
    assert os.lstat(THIS_FILE)


def test_filesystem__access():
    assert os.access(THIS_FILE, os.R_OK)


def test_filesystem__is_file():
    assert THIS_FILE.is_file()


def test_filesystem__resolve():
    assert THIS_FILE.resolve()


def test_filesystem__disk_usage():
    assert shutil.disk_usage(THIS_FILE.parent).total


def test_filesystem__bytes_path():
    assert os.path.getsize(bytes(THIS_FILE))


def test_filesystem__relative_path():
    assert not os.path.exists("absent")


def test_filesystem__raw_file():
    io.FileIO(THIS_FILE).close()


def test_filesystem__walk():
    assert next(os.walk(THIS_FILE.parent))


def test_filesystem__path_glob():
    assert list(THIS_FILE.parent.glob("*.py"))


def test_filesystem__glob_without_a_wildcard():
    assert glob.glob(str(THIS_FILE))


def test_filesystem__mkdir():
    os.makedirs(THIS_FILE.parent / "made", exist_ok=True)


def test_filesystem__utime():
    pytest.raises(OSError, os.utime, "absent")


def test_filesystem__rename_out_of_temporary_directory(tmp_path):
    pytest.raises(OSError, os.rename, tmp_path / "absent", "absent")


def test_filesystem__relative_path_out_of_temporary_directory(tmp_path):
    assert os.path.exists(tmp_path / os.path.relpath(THIS_FILE, tmp_path))


def test_filesystem__temporary_file_in_the_project():
    tempfile.NamedTemporaryFile(dir=THIS_FILE.parent).close()


def test_filesystem__log_file():
    logging.FileHandler("probe.log").close()


def test_filesystem__system_file():
    assert not os.path.exists("/etc/absent-probe")


def test_filesystem__home_directory():
    assert not (Path.home() / ".absent-probe").exists()


def test_filesystem__certificate():
    pytest.raises(OSError, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain, "absent.pem")


def test_none__temporary_tree(tmp_path):
    (tmp_path / "a" / "b").mkdir(parents=True)
    (tmp_path / "a" / "b" / "c").write_text("x")
    (tmp_path / "link").symlink_to(tmp_path / "a")
    assert (tmp_path / "link" / "b").resolve().is_dir()
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    assert len(list(os.fwalk(tmp_path / "copy"))) == 2
    shutil.rmtree(tmp_path / "a")


def test_none__archives_in_temporary_directory(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("x/y", "z")
    shutil.unpack_archive(tmp_path / "a.zip", tmp_path / "out")
    assert tarfile.is_tarfile(shutil.make_archive(str(tmp_path / "b"), "tar", tmp_path / "out"))


def test_none__chdir_to_temporary_directory_and_back(tmp_path):
    with contextlib.chdir(tmp_path):
        Path("a").touch()


def test_none__system_information():
    mimetypes.init()
    assert platform.platform() and uuid.uuid4() and os.cpu_count() and ssl.create_default_context()


def test_none__own_source():
    assert "inspect" in inspect.getsource(test_none__own_source) and inspect.stack()


def test_none__find_spec():
    assert importlib.util.find_spec("absent_probe") is None


def test_none__pytest_cache(cache):
    cache.set("probe/value", 1)


def test_none__import_that_reads_a_file(tmp_path, monkeypatch):
    (tmp_path / "eager.py").write_text(f"open({str(THIS_FILE)!r}).close()")
    monkeypatch.syspath_prepend(tmp_path)
    assert importlib.import_module("eager")


# Databases


def test_database__first_use_of_cached_connection():
    assert get_cached(sqlite3.connect, "cached.db").execute("select 1").fetchone()


def test_database__later_use_of_cached_connection():
    assert get_cached(sqlite3.connect, "cached.db").cursor().execute("select 1").fetchone()


def test_database__shelf(tmp_path):
    with shelve.open(str(tmp_path / "shelf")) as shelf:
        shelf["a"] = 1


def test_database__dbm_in_the_project():
    with dbm.dumb.open("probe.dbm", "c") as store:
        store["a"] = "b"


@pytest.mark.parametrize("name", [":memory:", "", "file::memory:?cache=shared", "file:named?mode=memory"])
def test_none__sqlite_in_memory(name):
    with contextlib.closing(sqlite3.connect(name, uri=True)) as connection:
        assert connection.execute("select 1").fetchone()


# Network


def test_network__server_in_a_thread():
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.001,)).start()
        with pytest.raises(OSError, match="501") as error_info:
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{server.server_port}")
        error_info.value.close()
        server.shutdown()


def test_network__host_by_name():
    assert socket.gethostbyname("localhost")


def test_network__lookup_in_an_executor():
    async def main():
        return await asyncio.get_running_loop().getaddrinfo("localhost", 80)

    assert asyncio.run(main())


def test_network__unix_datagram(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        pytest.raises(OSError, sender.sendto, b"x", "absent")


def test_none__numeric_address():
    assert socket.getaddrinfo("127.0.0.1", 80) and socket.gethostname()


def test_none__socketpair():
    left, right = socket.socketpair()
    with left, right:
        left.sendall(b"a")
        left.sendmsg([b"b"])
        assert right.recv(2) == b"ab"


def test_none__mocked_connection():
    with mock.patch("socket.socket.connect"), socket.socket() as client:
        client.connect(("127.0.0.1", 1))


# Processes


def test_subprocess__shell():
    with os.popen("echo a") as pipe:
        assert pipe.read() == "a\n"


def test_subprocess__missing_program():
    pytest.raises(OSError, subprocess.run, ["absent-probe"])


def test_subprocess__timeout():
    pytest.raises(subprocess.TimeoutExpired, subprocess.run, ["sleep", "5"], timeout=SHORT_DELAY, capture_output=True)


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_subprocess__pool(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.map(time.sleep, [SHORT_DELAY]) == [None]


def test_subprocess__manager():
    with multiprocessing.get_context("spawn").Manager() as manager:
        assert manager.list([1])[0] == 1


def test_subprocess__first_use_of_cached_pool():
    assert get_cached(concurrent.futures.ProcessPoolExecutor, 1).submit(abs, -1).result() == 1


def test_subprocess__later_use_of_cached_pool():
    with get_cached(concurrent.futures.ProcessPoolExecutor, 1) as pool:
        assert pool.submit(abs, -1).result() == 1


# Waiting


def test_sleep__queue():
    pytest.raises(queue.Empty, queue.Queue().get, timeout=SHORT_DELAY)


def test_sleep__simple_queue():
    pytest.raises(queue.Empty, queue.SimpleQueue().get, timeout=SHORT_DELAY)


def test_sleep__lock():
    with (lock := threading.Lock()):
        assert not lock.acquire(timeout=SHORT_DELAY)


def test_sleep__future():
    pytest.raises(TimeoutError, concurrent.futures.Future().result, SHORT_DELAY)


def test_sleep__join():
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    thread.join(SHORT_DELAY)
    done.set()


def test_sleep__timer():
    timer = threading.Timer(SHORT_DELAY, int)
    timer.start()
    timer.join()


def test_sleep__select():
    assert select.select([], [], [], SHORT_DELAY) == ([], [], [])


def test_sleep__signal():
    assert signal.sigtimedwait([signal.SIGUSR1], SHORT_DELAY) is None


def test_sleep__pipe():
    reader, writer = multiprocessing.Pipe()
    with reader, writer:
        assert not reader.poll(SHORT_DELAY)


def test_sleep__process_event():
    assert not multiprocessing.get_context("fork").Event().wait(SHORT_DELAY)


def test_sleep__default_argument_in_the_standard_library():
    scheduler = sched.scheduler()
    scheduler.enter(0.1, 1, int)
    scheduler.run()


def test_sleep__asyncio_timeout():
    async def main():
        await asyncio.wait_for(asyncio.Event().wait(), 0.05)

    pytest.raises(TimeoutError, asyncio.run, main())


def test_none__asyncio_timeout_that_does_not_expire():
    async def main():
        pending_task = asyncio.create_task(asyncio.sleep(30))
        await asyncio.wait_for(asyncio.to_thread(int), 30)
        pending_task.cancel()

    asyncio.run(main())


def test_none__asyncio_with_a_virtual_clock():
    class Loop(asyncio.SelectorEventLoop):
        now = 0

        @override
        def time(self):
            self.now += 1000
            return self.now

    with asyncio.Runner(loop_factory=Loop) as runner:
        runner.run(asyncio.sleep(30))


def test_none__waits_that_return_immediately():
    timer = threading.Timer(30, int)
    timer.start()
    timer.cancel()
    timer.join(30)
    assert not threading.Event().wait(0)
    pytest.raises(queue.Empty, queue.SimpleQueue().get, False)


# Work for other threads: the first of each pair starts the worker, and only the second uses a resource.


def test_none__starting_a_thread_pool():
    assert get_cached(multiprocessing.pool.ThreadPool, 1).map(abs, [-1]) == [1]


def test_filesystem__work_in_a_thread_pool():
    with get_cached(multiprocessing.pool.ThreadPool, 1) as pool:
        assert pool.map(os.stat, [THIS_FILE])


def test_none__starting_a_loop_in_a_thread():
    threading.Thread(target=get_cached(asyncio.new_event_loop).run_forever, daemon=True).start()


def test_filesystem_sleep__coroutine_in_threaded_loop():
    async def sleep_and_read():
        await asyncio.sleep(SHORT_DELAY)
        return await asyncio.to_thread(THIS_FILE.read_text)

    assert asyncio.run_coroutine_threadsafe(sleep_and_read(), get_cached(asyncio.new_event_loop)).result()


def test_filesystem__nested_thread():
    def start_inner_thread():
        inner = threading.Thread(target=THIS_FILE.stat)
        inner.start()
        inner.join()

    thread = threading.Thread(target=start_inner_thread)
    thread.start()
    thread.join()


# Patched functions behave like the originals.


def test_none__patched_builtins_behave_like_originals():
    class Container:
        wait = time.sleep

    Container().wait(0)
    assert pickle.loads(pickle.dumps(time.sleep)) is copy.deepcopy(time.sleep) is sleep
    assert inspect.isbuiltin(os.stat) and os.stat.__name__ == "stat" and repr(sleep) == "<built-in function sleep>"
    assert "follow_symlinks" in inspect.signature(os.stat).parameters
    assert {os.stat, os.open} <= os.supports_dir_fd and shutil.rmtree.avoids_symlink_attacks
    assert type(sqlite3.__loader__).__name__ == "SourceFileLoader" and sqlite3.__spec__.loader is sqlite3.__loader__


def test_none__invalid_arguments_raise_original_errors():
    pytest.raises(TypeError, time.sleep, "long")
    pytest.raises(ValueError, time.sleep, -1)
    pytest.raises(TypeError, os.stat)
    pytest.raises(TypeError, os.stat, None)
    pytest.raises(ValueError, os.stat, "a\0b")


def test_none__mocks_get_no_calls_from_the_observer(tmp_path):
    path = str(tmp_path)
    with mock.patch("os.getcwd") as getcwd, mock.patch("os.path.normpath") as normpath, mock.patch("os.stat"):
        os.listdir(path)
    assert not getcwd.called and not normpath.called


def test_none__observer_imports_no_third_party_library():
    assert "pydantic" not in sys.modules and "rich" not in sys.modules


def test_sleep__poll():
    select.poll().poll(5)


def test_none__poll_without_delay():
    select.poll().poll(0)


def test_sleep__reentrant_lock():
    lock = threading.RLock()
    (owner := threading.Thread(target=lock.acquire)).start()
    owner.join()
    assert not lock.acquire(timeout=0.005)


def test_sleep__process_semaphore():
    assert not multiprocessing.get_context("fork").Semaphore(0).acquire(timeout=0.005)


@pytest.mark.parametrize("is_literal", [True, False])
def test_database__attached_file(tmp_path, is_literal):
    path = str(tmp_path / "other.db")
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(*([f"attach '{path}' as other"] if is_literal else ["attach database ? as other", [path]]))


def test_none__attached_memory():
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("attach ':memory:' as other")


def test_filesystem__glob_without_wildcard():
    assert list(Path(__file__).parent.glob(Path(__file__).name))


def test_filesystem__ca_file_of_project():
    with pytest.raises(ssl.SSLError):
        ssl.create_default_context(cafile=__file__)


def test_none__source_lookup_for_syntax_error():
    with pytest.raises(SyntaxError):
        compile("def f(:", "template.py", "exec")


def test_none__ancestors_of_temporary_path(tmp_path):
    assert all(ancestor.is_dir() for ancestor in tmp_path.parents)


def test_filesystem__project_file_through_link(tmp_path):
    (tmp_path / "link").symlink_to(Path(__file__).parent)
    (tmp_path / "link" / Path(__file__).name).read_bytes()


def test_none__link_to_project_file_is_not_followed(tmp_path):
    (link := tmp_path / "link").symlink_to(__file__)
    assert link.is_symlink()
    link.unlink()


def test_subprocess__program_found_on_path():
    subprocess.run([shutil.which("true")], check=True)


def test_filesystem__program_found_but_not_started():
    assert shutil.which("true")


def test_none__socketpair_built_from_tcp():
    first, second = socket._fallback_socketpair()
    with first, second:
        first.send(b"a")


def test_filesystem__subinterpreter():
    with contextlib.closing(interpreters.create()) as interpreter:
        interpreter.exec(f"import os; os.stat({__file__!r})")


def test_sleep__interpreter_pool():
    with concurrent.futures.InterpreterPoolExecutor(1) as executor:
        executor.submit(time.sleep, 0.001).result()


def test_none__import_in_subinterpreter():
    with concurrent.futures.InterpreterPoolExecutor(1) as executor:
        assert executor.submit(eval, "__import__('json').dumps(1)", {}).result() == "1"


def run_jobs(jobs):
    while True:
        job, finished = jobs.get()
        job()
        finished.set()


JOB_QUEUES = [queue.Queue(), queue.SimpleQueue()]
for job_queue in JOB_QUEUES:
    threading.Thread(target=run_jobs, args=[job_queue], daemon=True).start()


@pytest.mark.parametrize("jobs", JOB_QUEUES)
def test_filesystem__work_sent_through_queue(jobs):
    jobs.put((lambda: os.stat(__file__), finished := threading.Event()))
    finished.wait()


@pytest.mark.parametrize("jobs", JOB_QUEUES)
def test_none__later_work_in_the_same_thread(jobs):
    jobs.put_nowait((int, finished := threading.Event()))
    finished.wait()


def test_none__task_has_no_additional_context_variable():
    async def count_variables():
        return len(contextvars.copy_context())

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        assert loop.run_until_complete(count_variables()) == len(contextvars.copy_context())
