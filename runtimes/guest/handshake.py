"""The first exchange with a guest, which shows that its container really started."""

import os
import socket
from collections.abc import Mapping
from typing import Protocol

from fumehood.policies.errors import StartError
from fumehood.runtimes.guest import wire
from fumehood.runtimes.guest.binaries import build_id
from fumehood.runtimes.guest.wire import GuestFacts

__all__ = ["HEARTBEAT_SECONDS", "GuestFacts", "greet"]

GREETING_SECONDS = 60
HEARTBEAT_SECONDS = 5
_MISSED_HEARTBEATS = 6


class Greeted(Protocol):
    """What the greeting needs of an adapter's Container."""

    stream: socket.socket
    env: Mapping[str, str]
    own_process_limit: int | None
    needs_heartbeat: bool

    def diagnose(self) -> str: ...


def greet(container: Greeted, cpus: tuple[int, int] = (0, 0)) -> GuestFacts:
    silence_seconds = HEARTBEAT_SECONDS * _MISSED_HEARTBEATS if container.needs_heartbeat else 0
    path = os.fsencode(container.env.get("PATH", "") + ":/bin:/usr/bin")
    hello = wire.hello_body(silence_seconds * 1000, container.own_process_limit or 0, path, cpus)
    stream, decoder = container.stream, wire.Decoder()
    frame = None
    try:
        stream.settimeout(GREETING_SECONDS)
        stream.sendall(wire.encode(wire.Request.HELLO, body=hello))
        while frame is None and (data := stream.recv(8192)):
            frame = next(decoder.feed(data), None)
        stream.settimeout(None)
    except (OSError, wire.ProtocolError) as error:
        raise StartError(f"the sandbox did not answer ({error}): {container.diagnose()}") from None
    if frame is None or frame.kind != wire.Event.READY:
        raise StartError(f"the sandbox did not start: {container.diagnose()}")
    facts = wire.parse_ready(frame.body)
    if facts.build_id != build_id():
        raise StartError(
            f"the guest in the container is build {facts.build_id!r}, but this fumehood needs "
            f"{build_id()!r}. Restart this program, or rebuild the image that carries the guest."
        )
    return facts
