"""Messages over a socket, on the hub."""

import asyncio
import contextlib
import socket
from typing import Any

from fumehood.base.hub.bridge import on_hub
from fumehood.base.hub.loop import hub, in_background
from fumehood.base.rpc import protocol


async def receive(connection: socket.socket) -> Any:
    """The next message; None for a cancellation."""
    header = bytes(await _exactly(connection, protocol.HEADER.size))
    if header == protocol.CANCEL:
        return None
    return protocol.decode(header, await _exactly(connection, protocol.body_size(header)))


async def _exactly(connection: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    missing = memoryview(data)
    while missing:
        if not (count := await hub().loop.sock_recv_into(connection, missing)):
            raise ConnectionError
        missing = missing[count:]
    return data


async def exchange(
    connection: socket.socket,
    request: bytes,
    replies: list[Any],
    patience: float | None,
    shield: bool,
) -> None:
    """A client's side of one request. If cancelled, it still waits for the reply, and adds it."""
    await on_hub(lambda: _exchange(connection, request, replies, patience), shield=shield)


async def _exchange(
    connection: socket.socket, request: bytes, replies: list[Any], patience: float | None
) -> None:
    connection.setblocking(False)
    await hub().loop.sock_sendall(connection, request)
    answer = in_background(receive(connection))
    try:
        if not (await asyncio.wait([answer], timeout=patience))[0]:
            raise TimeoutError
        replies.append(answer.result())
    except asyncio.CancelledError:
        with contextlib.suppress(OSError):
            await hub().loop.sock_sendall(connection, protocol.CANCEL)
            replies.append(await answer)
        raise
    finally:
        answer.cancel()
        await asyncio.wait([answer])  # the loop must let go of the socket before it is closed
