"""Finds out which local user is at the other end of a connection to the host's loopback."""

import contextlib
import socket
import struct
import sys
from collections.abc import Collection

from fumehood.base.hub.loop import in_worker, limited

Endpoint = tuple[str, int]

_MOST_SEARCHES = 4  # at once: each takes a thread

# From linux/sock_diag.h and linux/inet_diag.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_HEADER = struct.Struct("=IHHII")  # length, type, flags, sequence, port id
_REQUEST = struct.Struct("=BBxxI36sIQ")  # family, protocol, states, ends, interface, cookie
_ANSWER = struct.Struct("=4x4s56xII")  # both ports, uid, inode
_ANY_STATE, _NO_COOKIE, _LOOPBACK_INTERFACE = 2**32 - 1, 2**64 - 1, 1


async def prepare(listener: Endpoint) -> bool:
    """Whether the kernel names sockets' users. Its first answer may wait for a module to load."""
    with contextlib.suppress(OSError):
        return await in_worker(_ask_kernel, listener, ("0.0.0.0", 0)) is not None
    return False


async def uid_of(
    caller: Endpoint, listener: Endpoint, *, asks_kernel: bool, among: Collection[int]
) -> int | None:
    """The user whose socket is connected from `caller`, or None if that cannot be told.

    Where the kernel cannot be asked, only the processes of the users in `among` are searched.
    """
    try:
        if asks_kernel:
            return _ask_kernel(caller, listener)
        async with limited("callers", _MOST_SEARCHES):
            return await in_worker(_search_processes, caller, listener, among)
    except OSError:
        return None


def _ask_kernel(local: Endpoint, remote: Endpoint) -> int | None:
    """Look one socket up in the kernel's hash table. The answer is there when `send` returns."""
    if sys.platform != "linux":
        return None
    ports = struct.pack("!HH", local[1], remote[1])
    ends = ports + b"".join(socket.inet_aton(end[0]).ljust(16, b"\0") for end in (local, remote))
    request = _REQUEST.pack(
        socket.AF_INET, socket.IPPROTO_TCP, _ANY_STATE, ends, _LOOPBACK_INTERFACE, _NO_COOKIE
    )
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
    kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
    with socket.socket(socket.AF_NETLINK, kind, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + request)
        answer, (sender, _) = kernel.recvfrom(4096)
    if sender != 0 or _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    found_ports, uid, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    # If the connection has gone, the kernel answers with whatever listens on the caller's port.
    # And a socket that its program has closed can show uid 0, whoever made it.
    return int(uid) if found_ports == ports and (uid or inode) else None


def _search_processes(local: Endpoint, remote: Endpoint, among: Collection[int]) -> int | None:
    # Imported late, because only a host without sock_diag needs it.
    import psutil  # noqa: PLC0415

    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if (uid := process.uids().effective) in among and any(
                (_plain(each.laddr), _plain(each.raddr)) == (local, remote)
                for each in process.net_connections("tcp")
                if each.raddr
            ):
                return int(uid)
    return None


def _plain(end: tuple[str, int] | tuple[()]) -> Endpoint | None:
    """Java, for one, reaches an IPv4 address through an IPv6 socket."""
    return (end[0].removeprefix("::ffff:"), end[1]) if end else None
