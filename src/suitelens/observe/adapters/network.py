"""Adapters for the network: sockets, name lookups, and clients that use sockets in native code."""

import re
import weakref
from typing import Any

from suitelens.observe.detectors import Access, ArgumentSelector, Detector, describe_connection, select_argument
from suitelens.observe.interceptors import Interceptor, MetadataInterceptor, ResultInterceptor
from suitelens.sizes import ResourceType

CURLOPT_URL = 10002

_GRPC_SCHEME = re.compile(r"^(dns|ipv4|ipv6):/*")
_NUMERIC_HOST = re.compile(r"[\d.]*|[\da-fA-F.]*:[\da-fA-F:.]*(%\w+)?")
_emulated_socketpairs = weakref.WeakSet[object]()
"""Windows builds a socketpair from a TCP connection."""
_curl_urls: weakref.WeakKeyDictionary[object, str | bytes] = weakref.WeakKeyDictionary()


def _detect_socket_access(action: str) -> Detector:
    def detect_access(socket: Any, address: object) -> Access | None:
        if address is None:
            return _describe_send(socket)
        if isinstance(address, tuple):
            return describe_connection(action, address)
        # The relative path of a Unix socket is not a host name.
        return describe_connection(action, address)._replace(is_remote=False)

    return detect_access


def _describe_send(socket: Any, *_: object, **__: object) -> Access | None:
    peer = socket.getpeername()
    # A socketpair has no address at either end, unless it is emulated.
    if not (peer or socket.getsockname()) or socket in _emulated_socketpairs:
        return None
    return _detect_socket_access("send to")(socket, peer or socket.getsockname())


def _describe_lookup(host: str | bytes | None, *_: object) -> Access | None:
    name = host.decode() if isinstance(host, bytes) else host or ""
    return None if _NUMERIC_HOST.fullmatch(name) else describe_connection("look up", (name,))


def _detect_uvloop_access(action: str, get_address: ArgumentSelector) -> Detector:
    """A socket that is passed as `sock` was counted when it was connected or bound."""
    return lambda *args, **kwargs: (
        None if kwargs.get("sock") else describe_connection(action, get_address(*args, **kwargs))
    )


def _get_host_and_port(_loop: object, _factory: object, host: Any = None, port: Any = None, **_: object) -> object:
    return host, port


def _store_curl_url(curl: object, option: int, value: str | bytes) -> None:
    if option == CURLOPT_URL:
        _curl_urls[curl] = value


def _describe_curl_transfer(curl: object, *_: object, **__: object) -> Access | None:
    url = _curl_urls.get(curl, "")
    url = url.decode() if isinstance(url, bytes) else url
    if url.startswith("file://"):
        return Access(ResourceType.FILESYSTEM, "read", paths=(url.removeprefix("file://"),))
    return describe_connection("send a request to", url)


def _describe_grpc_port(_server: object, address: str, *_: object, **__: object) -> Access:
    return describe_connection("listen on", address)


def _describe_grpc_call(stub: Any, *_: object, **__: object) -> Access:
    return describe_connection("call a gRPC method at", _GRPC_SCHEME.sub("", getattr(stub, "_target", b"").decode()))


def _detect_zmq_access(action: str) -> Detector:
    return lambda _socket, addr: None if addr.startswith("inproc://") else describe_connection(action, addr)


def _describe_zmq_send(socket: Any, *_: object, **__: object) -> Access | None:
    endpoint = socket.last_endpoint.decode()
    return _detect_zmq_access("send to")(socket, endpoint) if endpoint else None


def _describe_kafka_connection(
    _client: object, conf: dict[str, object] | None = None, **options: object
) -> Access | None:
    brokers = ((conf or {}) | options).get("bootstrap.servers")
    return describe_connection("connect to Kafka at", brokers) if brokers else None


AUDIT_EVENTS: dict[str, Detector] = {
    "socket.connect": _detect_socket_access("connect to"),
    "socket.bind": _detect_socket_access("listen on"),
    "socket.{sendto,sendmsg}": _detect_socket_access("send to"),
    "socket.{getaddrinfo,gethostbyname}": _describe_lookup,
    "syslog.syslog": lambda *_: describe_connection("send to", "/dev/log"),
    "socket.gethostbyaddr": lambda address: describe_connection("look up", (address,)),
    "socket.getnameinfo": lambda address: describe_connection("look up", address[:1]),
}


ADAPTERS: dict[str, Interceptor | Detector] = {
    # Sending on a connection that an earlier test opened raises no audit event.
    "socket:socket.{send,sendall,sendfile}": _describe_send,
    "socket:_fallback_socketpair": ResultInterceptor(_emulated_socketpairs.update),
    "ssl:SSLSocket.{send,write}": _describe_send,
    "gevent._socket3:socket.{send,sendall}": _describe_send,
    "uvloop.loop:UVStream.write": lambda transport, *_: _describe_send(transport.get_extra_info("socket")),
    "uvloop:Loop.create_connection": _detect_uvloop_access("connect to", _get_host_and_port),
    "uvloop:Loop.create_server": _detect_uvloop_access("listen on", _get_host_and_port),
    "uvloop:Loop.create_unix_connection": _detect_uvloop_access("connect to", select_argument(2, "path")),
    "uvloop:Loop.create_datagram_endpoint": _detect_uvloop_access("connect to", select_argument(3, "remote_addr")),
    "uvloop:Loop.getaddrinfo": lambda _loop, host, *_, **__: _describe_lookup(host),
    "pycares:Channel.{getaddrinfo,query,search}": lambda _channel, host, *_, **__: _describe_lookup(host),
    "{pycurl,curl_cffi.curl}:Curl.setopt": MetadataInterceptor(_store_curl_url),
    "pycurl:Curl.{perform,perform_rb,perform_rs}": _describe_curl_transfer,
    "curl_cffi.curl:Curl.perform": _describe_curl_transfer,
    "{pycurl:CurlMulti,curl_cffi.aio:AsyncCurl}.add_handle": lambda _multi, curl: _describe_curl_transfer(curl),
    "grpc.{_channel:_,aio._channel:}{Unary,Stream}{Unary,Stream}MultiCallable.__call__": _describe_grpc_call,
    "grpc._channel:_{Unary,Stream}UnaryMultiCallable.{with_call,future}": _describe_grpc_call,
    "grpc._channel:Channel.subscribe": _describe_grpc_call,
    "grpc.{_server:_,aio._server:}Server.add_{insecure,secure}_port": _describe_grpc_port,
    "zmq.sugar.socket:Socket.connect": _detect_zmq_access("connect to"),
    "zmq.sugar.socket:Socket.bind": _detect_zmq_access("listen on"),
    "zmq.sugar.socket:Socket.send": _describe_zmq_send,
    "confluent_kafka.admin:AdminClient": _describe_kafka_connection,
    "confluent_kafka:{Producer,Consumer}": _describe_kafka_connection,
}
