"""Messages over a socket, on the hub."""

import asyncio
import contextlib
import socket
from typing import Any

from fumehood.base.hub.bridge import on_hub
from fumehood.base.hub.loop import hub, in_background, in_worker
from fumehood.base.rpc import protocol
from fumehood.base.rpc.watchdog import Watchdog
from fumehood.policies.errors import FumehoodError


async def receive(connection: socket.socket) -> Any:
    """Read the next message. Return None if it is a cancellation."""
    header = bytes(await receive_exactly(connection, protocol.HEADER.size))
    if header == protocol.CANCEL:
        return None
    return protocol.decode(header, await receive_exactly(connection, protocol.body_size(header)))


async def receive_exactly(connection: socket.socket, size: int) -> bytearray:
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
    watchdog: Watchdog,
    shield: bool,
) -> None:
    """Send a request and append its reply to `replies`, even if cancelled while waiting."""
    await on_hub(lambda: _exchange(connection, request, replies, watchdog), shield=shield)


async def _exchange(
    connection: socket.socket, request: bytes, replies: list[Any], watchdog: Watchdog
) -> None:
    connection.setblocking(False)
    is_sent = False

    async def ask() -> Any:
        nonlocal is_sent
        await hub().loop.sock_sendall(connection, request)
        is_sent = True
        return await receive(connection)

    async def await_answer() -> None:
        while not (await asyncio.wait([answer], timeout=watchdog.interval))[0]:
            await in_worker(watchdog.check)
        replies.append(answer.result())

    answer = in_background(ask())
    try:
        await await_answer()
    except asyncio.CancelledError:
        if is_sent:
            with contextlib.suppress(OSError, FumehoodError):
                connection.send(protocol.CANCEL)
                await await_answer()
        raise
    finally:
        answer.cancel()
        await asyncio.wait([answer])  # the loop must let go of the socket before it is closed
