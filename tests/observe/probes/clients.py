"""Probes of network clients, event loops and green threads."""

# ruff: noqa: RUF061

import asyncio
import functools
import os

import harness
import pytest

SHORT_DELAY = 0.005


@functools.cache
def get_cached(factory, *arguments):
    return factory(*arguments)


def test_subprocess__gevent():
    """This must run first: it forks, which breaks gRPC's threads."""
    import gevent.subprocess

    assert gevent.subprocess.call(["true"]) == 0


def get_grpc_target():
    return f"127.0.0.1:{harness.endpoint('grpc')}"


@pytest.mark.parametrize("use", ["first", "later"])
def test_network__cached_requests_session(use):
    import requests

    assert get_cached(requests.Session).get(harness.url()).text == "ok"


@pytest.mark.parametrize("use", ["first", "later"])
def test_network__cached_grpc_channel(use):
    import grpc

    call = get_cached(grpc.insecure_channel, get_grpc_target()).unary_unary("/probe/Echo")
    assert call.future(b"hi", timeout=30).result() == b"hi"


def test_none__unused_grpc_channel():
    import grpc

    grpc.insecure_channel(get_grpc_target()).close()


def test_network__grpc_async():
    import grpc

    async def main():
        async with grpc.aio.insecure_channel(get_grpc_target()) as channel:
            return await channel.unary_unary("/probe/Echo")(b"hi")

    assert asyncio.run(main()) == b"hi"


def test_network__grpc_server():
    import grpc

    assert grpc.server(None).add_insecure_port("127.0.0.1:0")


def test_network__httpx_async():
    import httpx

    async def main():
        async with httpx.AsyncClient() as client:
            return await asyncio.gather(client.get(harness.url()), client.get(harness.url()))

    assert [response.text for response in asyncio.run(main())] == ["ok", "ok"]


def test_none__httpx_mock_transport():
    import httpx

    assert httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(204))).get(harness.url()).is_success


def test_network__aiohttp_server():
    import aiohttp.test_utils
    import aiohttp.web

    async def main():
        async with aiohttp.test_utils.TestClient(aiohttp.test_utils.TestServer(aiohttp.web.Application())) as client:
            return (await client.get("/")).status

    assert asyncio.run(main()) == 404


def test_network__pycurl_multi():
    import pycurl

    curl, multi = pycurl.Curl(), pycurl.CurlMulti()
    curl.setopt(pycurl.URL, harness.url("closed"))
    multi.add_handle(curl)
    multi.perform()


def test_filesystem__pycurl_file():
    import pycurl

    curl = pycurl.Curl()
    curl.setopt(pycurl.URL, (harness.DATA / "sample.txt").as_uri())
    assert curl.perform_rb() == b"hello\n"


def test_network__curl_cffi():
    import curl_cffi

    assert curl_cffi.get(harness.url()).text == "ok"


def test_network__curl_cffi_async():
    import curl_cffi

    async def main():
        async with curl_cffi.AsyncSession() as session:
            return await session.get(harness.url())

    assert asyncio.run(main()).text == "ok"


def test_network__pycares():
    import pycares

    channel = pycares.Channel(servers=[f"127.0.0.1:{harness.endpoint('udp')}"])
    channel.getaddrinfo("localhost", 80, callback=lambda *_: None)


def test_network__kafka():
    import confluent_kafka

    confluent_kafka.Producer({"bootstrap.servers": f"127.0.0.1:{harness.endpoint('closed')}", "log_level": 0})


def test_network__zmq_bind():
    import zmq

    with zmq.Context() as context, context.socket(zmq.PULL) as puller:
        assert puller.bind_to_random_port("tcp://127.0.0.1")


def test_none__zmq_inproc():
    import zmq

    with zmq.Context() as context, context.socket(zmq.PAIR) as left, context.socket(zmq.PAIR) as right:
        left.bind("inproc://probe")
        right.connect("inproc://probe")
        left.send(b"hi")
        assert right.recv() == b"hi"


def run_on_uvloop(start):
    import uvloop

    async def main():
        return await start(asyncio.get_running_loop())

    return uvloop.run(main())


def test_network__uvloop_server():
    run_on_uvloop(lambda loop: loop.create_server(asyncio.Protocol, "127.0.0.1", 0)).close()


def test_network__uvloop_unix():
    run_on_uvloop(lambda loop: loop.create_unix_connection(asyncio.Protocol, harness.endpoint("unix")))


def test_network__uvloop_datagram():
    run_on_uvloop(
        lambda loop: loop.create_datagram_endpoint(asyncio.DatagramProtocol, remote_addr=harness.address("udp"))
    )


def test_network__uvloop_lookup():
    assert run_on_uvloop(lambda loop: loop.getaddrinfo("localhost", 80))


@pytest.mark.parametrize("start", [asyncio.create_subprocess_exec, asyncio.create_subprocess_shell])
def test_subprocess__uvloop(start):
    async def communicate_with_child(_):
        child = await start("cat", stdin=asyncio.subprocess.PIPE, stdout=asyncio.subprocess.PIPE)
        return await child.communicate(b"hi")

    assert run_on_uvloop(communicate_with_child) == (b"hi", None)


def test_sleep__uvloop():
    run_on_uvloop(lambda _: asyncio.sleep(0.02))


def test_sleep__uvloop_deadline():
    pytest.raises(TimeoutError, run_on_uvloop, lambda loop: asyncio.wait_for(loop.create_future(), 0.02))


def test_none__uvloop():
    assert run_on_uvloop(lambda _: asyncio.wait_for(asyncio.to_thread(int), 30)) == 0


def test_network__trio():
    import trio

    async def main():
        async with await trio.open_tcp_stream(*harness.address("echo")) as stream:
            await stream.send_all(b"hi")

    trio.run(main)


def test_subprocess__trio():
    import trio

    trio.run(trio.run_process, ["true"])


def test_sleep__trio_deadline():
    import trio

    async def main():
        with trio.move_on_after(0.05):
            await trio.sleep_forever()

    trio.run(main)


def test_none__trio_with_a_virtual_clock():
    import trio.testing

    trio.run(trio.sleep, 30, clock=trio.testing.MockClock(autojump_threshold=0))


def test_none__starting_trio_worker():
    import trio

    trio.run(trio.to_thread.run_sync, int)


def test_filesystem__call_in_trio_worker():
    import trio

    assert trio.run(trio.Path(__file__).read_text)


def get_portal():
    import anyio.from_thread

    return get_cached(enter_context, get_cached(anyio.from_thread.start_blocking_portal))


def enter_context(manager):
    return manager.__enter__()


def test_none__starting_an_anyio_portal():
    import anyio.to_thread

    get_portal().call(anyio.to_thread.run_sync, int)


def test_filesystem__call_through_anyio_portal():
    import anyio.from_thread

    assert get_portal().call(anyio.Path(__file__).read_text)
    get_cached(anyio.from_thread.start_blocking_portal).__exit__(None, None, None)


@pytest.mark.parametrize("library", ["gevent", "eventlet"])
def test_sleep__green_thread(library):
    __import__(library).sleep(SHORT_DELAY)


@pytest.mark.parametrize("library", ["gevent", "eventlet"])
def test_none__green_thread_that_yields(library):
    __import__(library).sleep(0)


@pytest.mark.parametrize("module", ["gevent.socket", "eventlet.green.socket"])
@pytest.mark.parametrize("use", ["first", "later"])
def test_network__green_socket(module, use):
    client = get_cached(__import__(module, fromlist=["create_connection"]).create_connection, harness.address("echo"))
    client.sendall(b"hi")
    assert client.recv(2) == b"hi"


def test_none__starting_green_thread_pools():
    import eventlet.tpool
    import gevent

    assert gevent.get_hub().threadpool.apply(int) == eventlet.tpool.execute(int) == 0


def test_filesystem__call_in_gevent_pool():
    import gevent

    assert gevent.get_hub().threadpool.apply(os.stat, [__file__])


def test_filesystem__call_in_eventlet_pool():
    import eventlet.tpool

    assert eventlet.tpool.execute(os.stat, __file__)


def test_sleep__gevent_event():
    import gevent.event

    assert not gevent.event.Event().wait(0.02)


def test_sleep__twisted():
    from twisted.internet.selectreactor import SelectReactor

    reactor = SelectReactor()
    reactor.callLater(SHORT_DELAY, reactor.stop)
    reactor.run(installSignalHandlers=False)


@pytest.mark.parametrize("use", ["first", "later"])
def test_subprocess__joblib(use):
    import joblib

    assert joblib.Parallel(2)(joblib.delayed(abs)(n) for n in (-1, -2)) == [1, 2]
