"""Detectors, which describe the access that a call makes, and the functions that build them for the adapter tables.

`describe_*` functions return an `Access`. `detect_*` functions return a `Detector`.
"""

import re
from collections.abc import Callable, Iterable
from os import PathLike
from typing import Any, NamedTuple

from suitelens.originals import OriginalFunctions
from suitelens.redact import extract_address
from suitelens.sizes import ResourceType

LOCAL_HOST = re.compile(r"(?i)(.*\.)?localhost\.?|(::ffff:)?127(\.\d+){1,3}|0\.0\.0\.0|[0:]+1?|\*")
_IPV6_ADDRESS = re.compile(r"[\da-f.]*(:[\da-f.]*){2,}(%\w+)?")
PATH_TYPES = (str, bytes, PathLike)
URL_SCHEME = re.compile(r"([a-zA-Z][\w+.-]+)://")


class Access(NamedTuple):
    """A use of a resource, before it is filtered and attributed to a trace context."""

    resource_type: ResourceType
    action: str
    """A verb phrase in its base form, such as "read" or "connect to"."""
    target: str = ""
    """The object of `action`, such as "127.0.0.1:8000". Empty if there is none, or if it is one of `paths`."""
    paths: tuple[str, ...] = ()
    is_remote: bool = False
    """Whether the target is known to be on another host."""
    follows_links: bool = True
    """False if the access applies to a symbolic link itself."""


type Detector = Callable[..., Access | None]
"""Receives the arguments of a call or of an audit event."""
type ArgumentSelector = Callable[..., Any]


def select_argument(index: int | None, *keywords: str) -> ArgumentSelector:
    """Return a function that selects the argument at `index`, or else the first of `keywords` that was passed.

    The indices of a method include `self`. `index` is None for a keyword-only argument.
    """

    def get_argument(*args: object, **kwargs: object) -> object:
        if index is not None and index < len(args):
            return args[index]
        return next((kwargs[keyword] for keyword in keywords if keyword in kwargs), None)

    return get_argument


def filter_paths(values: Iterable[object]) -> tuple[str, ...]:
    """Return the `values` that are paths, omitting file objects, descriptors and file content."""
    paths = (OriginalFunctions.fsdecode(value) for value in values if isinstance(value, str | PathLike))
    return tuple(path for path in paths if path and "\n" not in path and "\0" not in path)


def describe_file_access(
    action: str, *values: object, dir_fd: int | None = None, follows_links: bool = True
) -> Access | None:
    """Describe a system call on the paths in `values`. A path relative to `dir_fd` was counted when that was opened."""
    if dir_fd is None and len(values) == 1 and type(path := values[0]) is str:  # Fast path for the common case.
        return (
            Access(ResourceType.FILESYSTEM, action, "", (path,), False, follows_links)
            if path and "\0" not in path
            else None
        )
    paths = filter_paths(OriginalFunctions.fsdecode(value) if type(value) is bytes else value for value in values)
    if dir_fd is not None and dir_fd >= 0:
        paths = tuple(filter(OriginalFunctions.isabs, paths))
    return Access(ResourceType.FILESYSTEM, action, paths=paths, follows_links=follows_links) if paths else None


def describe_connection(action: str, address: object, resource_type: ResourceType = ResourceType.NETWORK) -> Access:
    """Describe an access to `address`: a `(host, port)` tuple, a URL, or the path of a Unix socket."""
    match address:
        case (str() | bytes() as name, *rest):
            name = OriginalFunctions.fsdecode(name) or "*"
            target, host = extract_address(f"[{name}]" if _IPV6_ADDRESS.fullmatch(name) else name)
            if target and rest and isinstance(port := rest[0], int) and port:
                target += f":{port}"
        case str() | bytes() | PathLike():
            name = OriginalFunctions.fsdecode(address)
            name = name.removeprefix("ipc://").removeprefix("unix://").removeprefix("unix:")
            target, host = (name.replace("\0", "@"), None) if name.startswith(("/", "\0")) else extract_address(name)
        case _:
            target, host = "", None
    is_remote = host is not None and not LOCAL_HOST.fullmatch(host) and host.lower() != OriginalFunctions.hostname
    return Access(resource_type, action, target or "a server", is_remote=is_remote)


def describe_delay(action: str, seconds: float) -> Access | None:
    return Access(ResourceType.SLEEP, action, f"{seconds:.3g} s") if seconds > 0 else None


def detect_every_call(resource_type: ResourceType, action: str, target: str = "") -> Detector:
    return lambda *_, **__: Access(resource_type, action, target)


def detect_file_use(get_source: ArgumentSelector, action: str = "read") -> Detector:
    """Return a detector for a function whose source is a path, a URL, a list of those, or an object in memory."""

    def detect_access(*args: object, **kwargs: object) -> Access | None:
        source = get_source(*args, **kwargs)
        paths = [path.removeprefix("file://") for path in filter_paths(source if type(source) is list else [source])]
        if paths and URL_SCHEME.match(paths[0]):
            return describe_connection(f"{action} a file at", paths[0])
        return describe_file_access(action, *paths)

    return detect_access
