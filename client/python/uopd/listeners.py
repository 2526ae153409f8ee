"""Asks the kernel which user's socket listens at a TCP address of this machine."""

from __future__ import annotations

import contextlib
import socket
import struct
import sys
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import NamedTuple

IpAddress = IPv4Address | IPv6Address

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_TCP_LISTEN = 10
_NO_COOKIE = b"\xff" * 8


class Listener(NamedTuple):
    user: int
    inode: int  # Tells this socket from a later one at the same address.


def find(ip: IpAddress, port: int) -> Listener | None:
    """The socket that would take a connection to this address."""
    # Sandboxes such as gVisor have the slower tables only.
    return by_sock_diag(ip, port) or by_proc_tables(ip, port)


def by_sock_diag(ip: IpAddress, port: int) -> Listener | None:
    """The structures are those of sock_diag(7): inet_diag_req_v2, answered by inet_diag_msg."""
    family = socket.AF_INET if ip.version == 4 else socket.AF_INET6
    query = struct.pack("BBxxI", family, socket.IPPROTO_TCP, 1 << _TCP_LISTEN)
    query += struct.pack("!H2x16s20x8s", port, ip.packed, _NO_COOKIE)
    header = struct.pack("IHH8x", 16 + len(query), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST)
    with (
        contextlib.suppress(OSError),
        socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel,
    ):
        kernel.send(header + query)
        answer = kernel.recv(1024, socket.MSG_DONTWAIT)
        if struct.unpack_from("4xH11xB", answer) == (_SOCK_DIAG_BY_FAMILY, _TCP_LISTEN):
            return Listener(*struct.unpack_from("80xII", answer))
    return None


def by_proc_tables(ip: IpAddress, port: int) -> Listener | None:
    listeners = {}
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with contextlib.suppress(FileNotFoundError):
            for row in map(str.split, Path(table).read_text().splitlines()[1:]):
                if row[1].endswith(f":{port:04X}") and int(row[3], 16) == _TCP_LISTEN:
                    listeners[_table_address(row[1][:-5])] = Listener(int(row[7]), int(row[9]))
    # In the kernel's order of preference.
    matches = [str(ip), f"::ffff:{ip}", "0.0.0.0", "::"] if ip.version == 4 else [str(ip), "::"]
    return next((listeners[each] for each in map(ip_address, matches) if each in listeners), None)


def _table_address(digits: str) -> IpAddress:
    words = (int(digits[i : i + 8], 16) for i in range(0, len(digits), 8))
    return ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words))
