"""The SOCKS5 greeting (RFC 1928): CONNECT only, with no login."""

import ipaddress

from fumehood.capabilities.network.errors import BadRequestError, ProxyError, RefusedError
from fumehood.capabilities.network.streams import PeekableStream
from fumehood.policies.hosts import Destination

VERSION = b"\x05"

_NO_LOGIN, _NO_METHOD = b"\x00", b"\xff"
_CONNECT = 1
_NAME = 3
_ADDRESS_SIZES = {1: 4, 4: 16}
_CODES = {type(None): 0, RefusedError: 2, ProxyError: 4, BadRequestError: 7}


async def read_request(client: PeekableStream) -> Destination:
    if _NO_LOGIN not in await client.take((await client.take(2))[1]):
        await client.write(VERSION + _NO_METHOD)
        await client.finish()
        raise ConnectionError("the client insists on a login")
    await client.write(VERSION + _NO_LOGIN)
    _, command, _, kind = await client.take(4)
    if command != _CONNECT or kind not in (_NAME, *_ADDRESS_SIZES):
        raise BadRequestError("only TCP connections are carried")
    if kind == _NAME:
        host = (await client.take((await client.take(1))[0])).decode("latin-1")
    else:
        host = str(ipaddress.ip_address(await client.take(_ADDRESS_SIZES[kind])))
    port = int.from_bytes(await client.take(2))
    try:
        return Destination.parse(str(Destination(host, port)))
    except ValueError as error:
        raise BadRequestError(str(error)) from None


def reply(error: ProxyError | None = None) -> bytes:
    return VERSION + bytes([_CODES[type(error)], 0, 1]) + bytes(6)
