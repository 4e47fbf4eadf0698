"""Looks a host's name up with this machine's resolver."""

import socket

from fumehood.policies.hosts import Address, as_address


def resolve(name: str) -> list[Address]:
    try:
        answers = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return list(dict.fromkeys(filter(None, (as_address(str(a[4][0])) for a in answers))))
