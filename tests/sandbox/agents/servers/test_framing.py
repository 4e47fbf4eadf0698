import json
import os
import tracemalloc

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from fumehood.agents.jsonrpc import framing
from fumehood.agents.jsonrpc.framing import Decoder, Fault, LineDecoder
from support.hosts import frame, line

LIMIT = 600
fuzz = settings(
    max_examples=int(os.environ.get("FUMEHOOD_TEST_FUZZ_EXAMPLES", "100")),
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)

texts = st.text(max_size=6) | st.just("\r\nContent-Length: 2\r\n\r\n{}")
values = st.none() | st.integers(-99, 99) | texts | st.lists(texts, max_size=2)
messages = st.dictionaries(st.sampled_from(["id", "é", "params"]), values)
_PIECES = [
    *(b"Content-Length:", b"content-length: ", b"Content-Type: x", b"\r\n", b"\n", b"\r\n\r\n"),
    *(b"0", b"7", b"40", b"-1", b"9" * 19, b"{", b"}", b'"', b"{}", b"[" * 1500, b" " * 1100),
]
noise = st.lists(st.sampled_from(_PIECES) | st.binary(max_size=6), max_size=12).map(b"".join)
cuts = st.lists(st.integers(1, 700), min_size=1, max_size=8)


def decoded(decoder, data, sizes):
    found, start = [], 0
    while start < len(data):
        for size in sizes:
            found += decoder.feed(data[start : start + size])
            start += size
    return found


def good(found):
    return [item for item in found if not isinstance(item, Fault)]


@pytest.mark.parametrize(
    ("kind", "encode"), [(Decoder, framing.encode), (LineDecoder, framing.encode_line)]
)
@seed(7)
@fuzz
@given(st.lists(messages), cuts)
def test_messages_survive_any_cutting(kind, encode, sent, sizes):
    assert decoded(kind(LIMIT), b"".join(map(encode, sent)), sizes) == sent


@pytest.mark.parametrize(
    ("kind", "encode"), [(Decoder, frame), (LineDecoder, lambda message: b"\n" + line(message))]
)
@seed(7)
@fuzz
@given(st.lists(st.tuples(noise, messages), max_size=5), cuts)
def test_noise_never_costs_a_good_message(kind, encode, pairs, sizes):
    sent = [message | {"number": number} for number, (_, message) in enumerate(pairs)]
    data = b"".join(junk + encode(m) for (junk, _), m in zip(pairs, sent, strict=True))
    assert [m for m in good(decoded(kind(LIMIT), data, sizes)) if "number" in m] == sent


@seed(7)
@fuzz
@given(messages, st.integers(0, 3 * LIMIT), cuts)
def test_a_wrong_length_is_one_fault(message, length, sizes):
    body = json.dumps(message).encode()
    data = b"Content-Length: %d\r\n\r\n%b" % (length, body) + frame({"next": "x" * 50})
    first, second = decoded(Decoder(LIMIT), data, sizes)
    assert first == message if length == len(body) else isinstance(first, Fault)
    assert second == {"next": "x" * 50}


@pytest.mark.parametrize("body", [b"[]", b'{"a":NaN}', b'{"a":"\xff"}', b"[" * 100_000, b"{"])
def test_only_an_object_in_strict_json_is_a_message(body):
    assert isinstance(framing.parse(body), Fault)


def test_other_headers_and_bare_line_ends_are_taken():
    data = b"Content-Type: a/b\r\ncontent-length:2\nX-More: 1\n\n{}"
    assert Decoder().feed(data) == [{}]


@pytest.mark.parametrize(("kind", "encode"), [(Decoder, frame), (LineDecoder, line)])
def test_the_limit_is_exact(kind, encode):
    fits = {"a": "x" * (LIMIT - len('{"a": ""}'))}
    assert kind(LIMIT).feed(encode(fits)) == [fits]
    (fault,) = kind(LIMIT - 1).feed(encode(fits))
    assert f"over {LIMIT - 1} bytes" in fault.reason


@pytest.mark.parametrize("kind", [Decoder, LineDecoder])
def test_an_endless_message_is_not_held(kind):
    decoder, piece = kind(LIMIT), b"x" * 2**16
    decoder.feed(b"Content-Length: 99999999999\r\n\r\n")
    tracemalloc.start()
    for _ in range(200):
        decoder.feed(piece)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(piece)


def test_nothing_is_sent_that_the_other_side_would_refuse():
    assert framing.encode_line({"a": "\ud800é"}) == '{"a":"?é"}\n'.encode()
    with pytest.raises(ValueError, match="limit"):
        framing.encode({"a": "x" * framing.MAX_BODY})
