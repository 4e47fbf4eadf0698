"""Forwards one HTTP request to its server, and the response back."""

import contextlib

import h11

from fumehood.capabilities.network.dialer import ServerConnection
from fumehood.capabilities.network.errors import ProxyError
from fumehood.capabilities.network.messages import (
    FRAMING,
    Headers,
    HttpConnection,
    Origin,
    end_to_end,
    header,
)
from fumehood.capabilities.network.secrets import SecretInjector
from fumehood.capabilities.network.streams import forever, race, splice

# Compression would hide an echoed secret from the mask.
_COMPRESSION = (b"accept-encoding", b"sec-websocket-extensions")
_SWITCHING_PROTOCOLS = 101


class ServerLostError(ProxyError):
    """The server closed the connection, or did not answer in HTTP."""


def request_to_server(
    request: h11.Request,
    origin: Origin,
    path: bytes,
    server: ServerConnection,
    injector: SecretInjector,
) -> h11.Request:
    """The client's request as the server is to get it, with secrets filled in."""
    headers = [(name, value) for name, value in end_to_end(request) if name.lower() != b"host"]
    own_name = str(origin.destination).removesuffix(":443" if origin.secure else ":80").encode()
    host = header(request, b"host") or own_name
    if injector.secrets:
        host = own_name  # even at a listed address, a secret goes to no other site
        headers = [
            (name, value if name.lower() in FRAMING else injector.fill(value))
            for name, value in headers
            if name.lower() not in _COMPRESSION
        ]
        headers.append((b"Accept-Encoding", b"identity"))
    if server.relay:
        path = b"http://" + own_name + path.removeprefix(b"*")
        headers += server.relay.headers
    return h11.Request(method=request.method, target=path, headers=[(b"Host", host), *headers])


async def exchange(
    client: HttpConnection, server: HttpConnection, request: h11.Request, injector: SecretInjector
) -> None:
    await server.send(request)
    # Both at once: a server may answer before it has the whole request, or ask for the rest.
    await race(_send_body(client, server), _return_response(client, server, injector))
    if client.http.our_state is h11.SWITCHED_PROTOCOL:
        await splice(client.switched(), server.switched(), injector.mask)


async def _send_body(client: HttpConnection, server: HttpConnection) -> None:
    """Forward the request's body. Never returns, since the response ends the exchange."""
    while True:
        event = await client.receive()
        try:
            await server.send(event if isinstance(event, h11.Data) else h11.EndOfMessage())
        except (OSError, h11.LocalProtocolError):  # the server may have answered, then closed
            break
        if not isinstance(event, h11.Data):
            break
    # Pass on a client's hang-up, or a silent server would keep its connection slot taken.
    if client.http.their_state is h11.DONE and not client.http.trailing_data[0]:
        client.http.receive_data(data := await client.stream.read())
        if not data:
            with contextlib.suppress(OSError):
                await server.stream.finish()
    await forever()


async def _return_response(
    client: HttpConnection, server: HttpConnection, injector: SecretInjector
) -> None:
    while True:
        try:
            event = await server.receive()
        except (OSError, h11.RemoteProtocolError):  # its message may quote a secret
            raise ServerLostError("the server hung up, or did not answer in HTTP") from None
        if isinstance(event, h11.Data):
            await client.send(*_body(injector.mask_part(bytes(event.data))))
        elif isinstance(event, h11.Response | h11.InformationalResponse):
            encoding = header(event, b"content-encoding").lower()
            if injector.used and encoding not in (b"", b"identity"):
                raise ProxyError("the server compressed its answer, which could hide a secret")
            status, reason = event.status_code, injector.mask(event.reason)
            headers = _masked(end_to_end(event), injector)
            await client.send(type(event)(status_code=status, reason=reason, headers=headers))
            if status == _SWITCHING_PROTOCOLS:
                return
        else:
            await client.send(*_body(injector.flush()), h11.EndOfMessage())
            return


def _body(data: bytes) -> list[h11.Data]:
    return [h11.Data(data)] if data else []  # an empty chunk would end the message


def _masked(headers: Headers, injector: SecretInjector) -> Headers:
    return [
        (name, value) if name.lower() in FRAMING else (injector.mask(name), injector.mask(value))
        for name, value in headers
    ]
