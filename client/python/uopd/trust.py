"""Keeps a client from reaching a process of a user whom it does not trust.

Clients run the code that a daemon sends, and any user can take a free loopback port. Without TLS,
the daemon's user is therefore what identifies it. docs/operations.md states the rule.

gRPC's Python channels open their own connections, and open them again unasked. So a route leads
to one listening socket, and to nothing once that socket has closed.
"""

from __future__ import annotations

import contextlib
import os
import pwd
import re
import socket
import struct
import weakref
from ipaddress import IPv6Address, ip_address
from pathlib import Path

from uopd import listeners
from uopd.errors import SettingsError
from uopd.listeners import IpAddress
from uopd.settings import Settings

_HOST_AND_PORT = re.compile(r"(?:dns:///)?(?:\[([^/]+)\]|([^/:]+)):([0-9]{1,5})")
_SERVICE_ACCOUNT = "uopd"
_OVERFLOW_USER = 65534  # What a user namespace shows for every user that it does not map.


class UntrustedError(Exception):
    """What listens at the address belongs to a user who is not trusted."""


class Route:
    """The way to one daemon."""

    def __init__(self, target: str) -> None:
        self.target = target  # For gRPC.

    def is_intact(self) -> bool:
        """Whether every connection that was made to the target so far went to that daemon."""
        return True


class _UnixRoute(Route):
    """Goes through a descriptor of the socket's file, which no other socket can be bound to."""

    def __init__(self, path: str, settings: Settings) -> None:
        file = os.open(path, os.O_PATH)
        weakref.finalize(self, os.close, file)
        super().__init__(f"unix:/proc/self/fd/{file}")
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            probe.connect(f"/proc/self/fd/{file}")
            check_peer(probe, settings)


class _LoopbackRoute(Route):
    """No other user can bind an address while a socket listens there."""

    def __init__(self, ip: IpAddress, port: int, settings: Settings) -> None:
        super().__init__(f"ipv4:{ip}:{port}" if ip.version == 4 else f"ipv6:[{ip}]:{port}")
        self._place = ip, port
        if (listener := listeners.find(ip, port)) is None:
            raise ConnectionRefusedError("nothing listens there")
        _check_user(listener.user, settings)
        self._listener = listener

    def is_intact(self) -> bool:
        return listeners.find(*self._place) == self._listener


def check_address(address: str) -> None:
    if not re.fullmatch("unix:.+", address):
        _split(address)


def check_peer(connection: socket.socket, settings: Settings) -> None:
    """Raises UntrustedError unless a trusted user listens at the other end of a Unix socket."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    _check_user(struct.unpack("iII", credentials)[1], settings)


def route_to(address: str, settings: Settings) -> Route:
    """Raises OSError if nothing listens on this machine at an address of it, or UntrustedError."""
    if settings.uses_tls or "any" in settings.trusted_users:
        return Route(address)
    if address.startswith("unix:"):
        return _UnixRoute(re.sub("^unix:(//(?=/))?", "", address), settings)
    host, port = _split(address)
    failures: list[Exception] = []
    for ip in _loopback_addresses(host):
        try:
            return _LoopbackRoute(ip, port, settings)
        except (OSError, UntrustedError) as error:
            failures.append(error)
    if failures:
        raise max(failures, key=lambda error: isinstance(error, UntrustedError))
    return Route(address)


def _split(address: str) -> tuple[str, int]:
    if (parts := _HOST_AND_PORT.fullmatch(address)) and 0 < int(parts[3]) < 65536:
        return parts[1] or parts[2], int(parts[3])
    raise SettingsError(
        f"UOPD_ADDRESS has {address!r}, which is not HOST:PORT, dns:///NAME:PORT or unix:PATH"
    )


def _loopback_addresses(host: str) -> list[IpAddress]:
    found = []
    for *_, place in socket.getaddrinfo(os.fsencode(host), None, type=socket.SOCK_STREAM):
        ip = ip_address(place[0])
        if isinstance(ip, IPv6Address) and ip.ipv4_mapped is not None:
            ip = ip.ipv4_mapped
        if ip.is_unspecified:  # A connection to it goes to loopback.
            ip = ip_address("127.0.0.1" if ip.version == 4 else "::1")
        if ip.is_loopback:
            found.append(ip)
    return found


def _check_user(user: int, settings: Settings) -> None:
    if user == os.geteuid() and not _is_unmapped(user):
        return
    name = str(user)
    with contextlib.suppress(KeyError):
        name = pwd.getpwuid(user).pw_name
    if settings.addresses and (user == 0 or name == _SERVICE_ACCOUNT):
        return
    if name not in settings.trusted_users and str(user) not in settings.trusted_users:
        raise UntrustedError(
            f"it belongs to the user {name}; UOPD_TRUST_USER={name} lets that user run code as you"
        )


def _is_unmapped(user: int) -> bool:
    if user != _OVERFLOW_USER or not (mapping := Path("/proc/self/uid_map")).exists():
        return False
    return mapping.read_text().split() != ["0", "0", "4294967295"]
