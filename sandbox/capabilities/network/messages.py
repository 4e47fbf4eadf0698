"""HTTP/1.1 messages on a stream, and what a proxy must read from them or leave out."""

import asyncio
import re
from typing import NamedTuple

import h11

from fumehood.capabilities.network.errors import BadRequestError, ProxyError, check_name
from fumehood.capabilities.network.streams import ByteStream, PeekableStream
from fumehood.policies.hosts import Destination

MAX_HEAD = 128 << 10

Headers = list[tuple[bytes, bytes]]
Head = h11.Request | h11.Response | h11.InformationalResponse

FRAMING = (b"host", b"content-length", b"transfer-encoding")

_HOP_BY_HOP = (
    *(b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization"),
    *(b"proxy-authenticate", b"te", b"trailer", b"upgrade", b"alt-svc"),
)
_URL = re.compile(r"(https?)://([^/?#]*)([^#]*)", re.IGNORECASE)


class Origin(NamedTuple):
    """A server, and whether it is reached over TLS."""

    destination: Destination
    secure: bool


class HttpConnection:
    """The proxy's HTTP connection with a client or a server."""

    def __init__(self, stream: ByteStream, our_role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.http = h11.Connection(our_role, max_incomplete_event_size=MAX_HEAD)

    async def receive(self) -> object:
        await asyncio.sleep(0)  # one read may hold thousands of tiny chunks: let others have a turn
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.stream.read())
        return event

    async def send(self, *events: h11.Event) -> None:
        await self.stream.write(b"".join(self.http.send(event) or b"" for event in events))

    def next_cycle(self) -> bool:
        """Prepare for the next request. False if the connection cannot be reused."""
        if reusable := self.http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            self.http.start_next_cycle()
        return reusable

    def switched(self) -> PeekableStream:
        """The raw stream after a CONNECT or an upgrade, with the bytes already read."""
        return PeekableStream(self.stream, self.http.trailing_data[0])

    async def send_error(self, error: ProxyError, method: bytes | None) -> None:
        # The reason goes in the status line too, which is all that most clients show for CONNECT.
        why = f"fumehood: {error}".encode("ascii", "replace")
        headers = {"Content-Type": "text/plain", "Content-Length": str(len(why) + 1)}
        head = h11.Response(
            status_code=error.status,
            reason=why,
            headers=[*headers.items(), ("Connection", "close")],
        )
        body = [] if method == b"HEAD" else [h11.Data(why + b"\n")]
        await self.send(head, *body, h11.EndOfMessage())


def header(head: Head, name: bytes) -> bytes:
    return b",".join(value for key, value in head.headers if key == name)


def end_to_end(head: Head) -> Headers:
    """The headers that a proxy passes on: all but the hop-by-hop ones."""
    named = {token.strip() for token in header(head, b"connection").lower().split(b",")}
    dropped = {*_HOP_BY_HOP, *named.difference(FRAMING)}
    if header(head, b"transfer-encoding"):  # sending both would allow request smuggling
        dropped.add(b"content-length")
    kept = [
        (name, value) for name, value in head.headers.raw_items() if name.lower() not in dropped
    ]
    # Any other protocol, such as h2c, could go on to name other hosts unseen.
    if header(head, b"upgrade").lower() == b"websocket":
        kept += [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
    return kept


def destination_in(authority: str, default_port: int | None = None) -> Destination:
    try:
        return Destination.parse(authority, default_port)
    except ValueError as error:
        raise BadRequestError(f"the request does not name a host: {error}") from None


def locate(request: h11.Request, tunnel: Origin | None) -> tuple[Origin, bytes]:
    """Where a request goes, and its path there. In a tunnel, it can go nowhere else."""
    target = request.target.decode()
    if url := _URL.fullmatch(target):
        secure = url[1].lower() == "https"
        origin = tunnel or Origin(destination_in(url[2], 443 if secure else 80), secure)
        check_name(origin.destination, url[2], "the URL")
        target = url[3] if url[3].startswith("/") else f"/{url[3]}"
    elif tunnel and request.method != b"CONNECT" and (target.startswith("/") or target == "*"):
        origin = tunnel
    else:
        raise BadRequestError("this is a proxy; ask it for a whole http or https URL")
    if host := header(request, b"host"):
        check_name(origin.destination, host.decode("latin-1"), "the Host header")
    return origin, target.encode()
