"""The hosts that `--suitelens-forbid` lets tests reach."""

import fnmatch
import re
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network

from suitelens.observe.detectors import LOCAL_HOST
from suitelens.observe.trace_context import RecordedAccess
from suitelens.originals import OriginalFunctions
from suitelens.redact import extract_address
from suitelens.sizes import ResourceType

WILDCARD_HOSTS = ("*", "0.0.0.0", "::")


class AllowedHosts:
    def __init__(self, entries: Iterable[str], is_recording_suspended: ContextVar[bool]) -> None:
        """An entry is an IP address, a network in CIDR notation, or a glob of host names or Unix socket paths."""
        self._networks: list[IPv4Network | IPv6Network] = []
        self._is_recording_suspended = is_recording_suspended
        self._globs: list[str] = []
        self._unresolved_names: set[str] = set()
        """The allowed names that tests have looked up."""
        for entry in entries:
            try:
                self._networks.append(ip_network(entry, strict=False))
            except ValueError:
                if not entry.startswith("/") and (":" in entry or "/" in entry):
                    raise ValueError(f"{entry!r} is not a host name, an IP address or a network") from None
                self._globs.append(entry.lower())
        self._name_pattern = re.compile("|".join(map(fnmatch.translate, self._globs)) or "(?!)")

    def allows_access(self, access: RecordedAccess) -> bool:
        if access.resource_type not in (ResourceType.NETWORK, ResourceType.DATABASE):
            return False
        host = (extract_address(access.target)[1] or access.target).lower()
        # A local server may listen on all interfaces, and look up the name of this machine.
        is_local_name = host in ("localhost", *WILDCARD_HOSTS) or (host, access.action) == (
            OriginalFunctions.hostname,
            "look up",
        )
        if "localhost" in self._globs and (is_local_name or LOCAL_HOST.fullmatch(host)):
            return True
        if is_local_name and any(network.is_loopback for network in self._networks):
            return True
        if self._name_pattern.match(host):
            if access.action == "look up":
                self._unresolved_names.add(host)
            return True
        try:
            address = ip_address(host.removeprefix("::ffff:"))
        except ValueError:
            return False
        if not any(address in network for network in self._networks):
            self._resolve_names()
        return any(address in network for network in self._networks)

    def _resolve_names(self) -> None:
        """Allow the addresses of the allowed names: a client looks up a name, and then connects to an address."""
        while self._unresolved_names:
            with suppress(OSError, ValueError), self._is_recording_suspended.set(True):
                for *_, address in OriginalFunctions.getaddrinfo(self._unresolved_names.pop(), None):
                    self._networks.append(ip_network(address[0]))
