"""Garbled requests and a lying guest. Nothing is allowed here, so nothing can be dialled."""

import asyncio
import contextlib
import os
import ssl

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood.base.guest.network import Endpoint, GuestNetwork
from fumehood.base.guest.tunnels import MAX_EACH_WAY, Tunnels
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.hub.bridge import on_hub
from fumehood.capabilities.network import messages, tls
from fumehood.capabilities.network.access import HostAccess
from fumehood.capabilities.network.proxy import Proxy
from fumehood.capabilities.network.streams import PeekableStream
from fumehood.policies.hosts import Destination
from fumehood.policies.schema import NetworkPolicy
from fumehood.runtimes.guest.wire import (
    ENDPOINT,
    NUMBER,
    QUERY_WINDOW,
    TUNNEL_WINDOW,
    Event,
    Frame,
    ProtocolError,
)

EXAMPLES = int(os.environ.get("FUMEHOOD_TEST_FUZZ_EXAMPLES", "600"))
SAMPLES = [
    b"GET http://a.test:81/x?y HTTP/1.1\r\nHost: a.test\r\n\r\n",
    b"HEAD https://[::1]/ HTTP/1.0\r\n\r\n",
    b"POST http://a.test HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    b"CONNECT a.test:443 HTTP/1.1\r\nHost: a.test:443\r\n\r\n",
    b"\x05\x01\x00\x05\x01\x00\x03\x06a.test\x01\xbb",
    b"\x05\x01\x00\x05\x01\x00\x01\x7f\x00\x00\x02\x00\x50",
]
PIECES = [b"\r\n", b"@", b":", b"[", b"%", b"\\", b" ", b".", b"\x1b", b"\xff", b"0x", b"9" * 30]


class Client:
    def __init__(self, data, size=1 << 16):
        self.parts = [data[at : at + size] for at in range(0, len(data), size)]
        self.answer, self.records = b"", []

    async def read(self):
        return self.parts.pop(0) if self.parts else b""

    async def write(self, data):
        self.answer += data

    async def finish(self):
        pass

    def record(self, blocked, **facts):
        self.records.append(blocked)


def served(*arguments):
    client = Client(*arguments)
    asyncio.run(Proxy(HostAccess(NetworkPolicy(), print), [], None, client).serve(client))
    return client


@st.composite
def garbled(draw):
    data = draw(st.sampled_from(SAMPLES))
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(data)))
        piece = draw(st.sampled_from(PIECES) | st.binary(max_size=3))
        data = data[:at] + piece + data[at + draw(st.integers(0, 3)) :]
    return data


@settings(derandomize=True, database=None, deadline=None, max_examples=EXAMPLES)
@given(garbled(), st.integers(1, 80))
def test_any_request_is_turned_away_cleanly(data, size):
    client = served(data, size)
    assert client.answer[:12] in (b"", b"HTTP/1.1 400", b"HTTP/1.1 403") or client.answer[0] == 5
    assert len(client.records) <= 1
    for blocked in client.records:
        assert blocked.target.isprintable()
        assert str(Destination.parse(blocked.target)) == blocked.target


@pytest.mark.parametrize("data", SAMPLES)
def test_the_samples_are_understood(data):
    assert len(served(data, 1).records) == 1


def test_an_endless_head_is_refused():
    client = served(b"GET http://a.test/ HTTP/1.1\r\nX: " + b"x" * 2 * messages.MAX_HEAD)
    assert client.answer.startswith(b"HTTP/1.1 400")


def hello(name):
    context, sent = ssl.create_default_context(), ssl.MemoryBIO()
    context.check_hostname = False
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


def name_in(data):
    return asyncio.run(tls.server_name(PeekableStream(Client(data, 7))))


def test_a_damaged_hello_gives_a_name_or_none():
    whole = hello("a.test")
    names = {name_in(whole[:at] + b"\xff" + whole[at + 1 :]) for at in range(len(whole))}
    assert names == {"a.test", "", None}


def test_the_name_in_a_hello_however_it_is_cut():
    named = hello("a.test")
    in_records = b"".join(b"\x16\x03\x01\x00\x01" + bytes([byte]) for byte in named[5:])
    assert name_in(named) == name_in(in_records) == "a.test"
    assert name_in(hello(None)) == ""
    assert name_in(named[:-1]) is name_in(b"\x16" + bytes(50)) is None


PLACE = bytes(ENDPOINT.size)


def frame(kind, body=b"", number=0):
    return Frame(kind, 0, number, body)


def listening():
    accepted = []

    async def listen():
        guest = GuestNetwork(lambda _: None, Tunnels(lambda _: None))
        guest.on_query = guest.on_connect = lambda *_: None
        ready = frame(Event.LISTENING, NUMBER.pack(1))
        asyncio.get_running_loop().call_soon(guest.receive, ready)
        await guest.port_of(guest.listen(Endpoint.parse(PLACE), lambda _, c: accepted.append(c)))
        return guest

    return run_blocking(on_hub(listen)), accepted


@pytest.mark.parametrize(
    "frames",
    [
        [frame(Event.RECEIVED, bytes(TUNNEL_WINDOW)), frame(Event.RECEIVED, b"x")],
        [frame(Event.FINISHED), frame(Event.RECEIVED, b"x")],
        [frame(Event.RECEIVED, b"x", number=1)],
        [frame(Event.SENT, NUMBER.pack(1))],
        [frame(Event.HUNG_UP)],
        [frame(Event.LISTENING, NUMBER.pack(1))],
        [frame(Event.CALLING, PLACE)] * (MAX_EACH_WAY + 1),
        [frame(Event.CALLING, PLACE, number=1)],
        [frame(Event.LISTENING, NUMBER.pack(1), number=1)],
        [frame(Event.QUERY, PLACE)] * (QUERY_WINDOW + 1),
        [frame(Event.CONNECTING, PLACE)] * 2,
    ],
)
def test_a_lying_guest_is_caught(frames):
    tunnels, accepted = listening()
    for honest in (frame(Event.CALLING, PLACE), *frames[:-1]):
        tunnels.receive(honest)
    with pytest.raises(ProtocolError):
        tunnels.receive(frames[-1])
    assert 1 <= len(accepted) <= MAX_EACH_WAY
