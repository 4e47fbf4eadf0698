"""What a pod's guest says before its first frame: see `introduce` in relay.c."""

import os
import socket
from enum import IntEnum
from typing import NamedTuple

_MAX_BYTES = 4 << 20  # above the kernel's limit on an environment


class IpAccess(IntEnum):
    """Where commands' IP sockets can connect to."""

    ANYWHERE = 0
    LOOPBACK = 1
    NOWHERE = 2


class Introduction(NamedTuple):
    filtered: bool  # the container runtime applied a seccomp filter
    ip_access: IpAccess
    scratch_bytes: int
    env: dict[str, str]  # the image's


def read(stream: socket.socket, seconds: float) -> Introduction:
    """Read the introduction. Raises OSError or ValueError if none comes."""
    data = b""
    stream.settimeout(seconds)
    while not data.endswith(b"\0\0"):
        if not (more := stream.recv(65536)) or len(data) > _MAX_BYTES:
            raise ValueError("the stream ended")
        data += more
    stream.settimeout(None)
    findings, *variables = os.fsdecode(data[:-2]).split("\0")
    filtered, ip_access, scratch_bytes = map(int, findings.split())
    pairs = (variable.partition("=") for variable in variables)
    env = {name: value for name, _, value in pairs if name and not name.startswith("KUBERNETES_")}
    return Introduction(bool(filtered), IpAccess(ip_access), scratch_bytes, env)
