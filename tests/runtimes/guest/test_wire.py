"""The host's end of the stream, against a guest that cuts its bytes anywhere, or lies."""

import asyncio
import os
import re
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood.base.guest.channel import Channel
from fumehood.base.guest.connection import GuestConnection
from fumehood.base.guest.follower import Follower
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.hub.bridge import on_hub
from fumehood.capabilities.shell.dialogue import Dialogue
from fumehood.runtimes.guest import wire
from fumehood.runtimes.guest.wire import Event

EXAMPLES = int(os.environ.get("FUMEHOOD_TEST_FUZZ_EXAMPLES", "200"))
seeded = settings(max_examples=EXAMPLES, derandomize=True, deadline=None)


def frame(kind, channel=0, body=b"", detail=0):
    return wire.HEADER.pack(len(body), kind, detail, channel) + body


@seeded
@given(st.lists(st.binary(min_size=1, max_size=40), max_size=8), st.lists(st.integers(0, 400)))
def test_frames_survive_any_cutting(bodies, cuts):
    data = b"".join(frame(Event.OUTPUT, n, body, 1) for n, body in enumerate(bodies))
    data += frame(Event.GONE, 9) + frame(Event.INPUT_TAKEN, 9, b"abcd")
    edges, decoder = [0, *sorted(cuts), 10_000], wire.Decoder()
    frames = [f for a, b in pairwise(edges) for f in decoder.feed(data[a:b])]
    *output, gone, taken = frames
    assert [
        b"".join(f.body for f in output if f.channel == n) for n in range(len(bodies))
    ] == bodies
    assert (gone, taken) == ((Event.GONE, 0, 9, b""), (Event.INPUT_TAKEN, 0, 9, b"abcd"))


def test_an_oversized_frame_is_refused_from_its_header():
    assert list(wire.Decoder().feed(wire.HEADER.pack(wire.MAX_OUTPUT, Event.OUTPUT, 1, 0))) == []
    with pytest.raises(wire.ProtocolError):
        list(wire.Decoder().feed(wire.HEADER.pack(wire.MAX_OUTPUT + 1, Event.OUTPUT, 1, 0)))


def test_both_ends_have_the_same_limits():
    header = (Path(__file__).parents[3] / "runtimes/guest/src/wire.h").read_text()
    limits = re.findall(r"#define (\w+) \(?(\d+)u(?: << (\d+))?", header)
    assert len(limits) >= 5
    for name, number, shift in limits:
        assert getattr(wire, name) == int(number) << int(shift or 0)


class Listener:
    def __init__(self):
        self.told = ""

    def on_output(self, stream, data):
        self.told += "o"

    def on_exit(self, exit):
        self.told += "e"

    def on_gone(self):
        self.told += "g"


def hear(frames, heard_at_once=None):
    """What two commands are told, and the faults noted, when a guest sends these frames."""

    class NullTransport(asyncio.Transport):
        is_closing = abort = pause_reading = resume_reading = lambda self: True

    heard_at_once = [] if heard_at_once is None else heard_at_once

    async def listen():
        faults, listeners = [], [Listener(), Listener()]
        connection = GuestConnection(faults.append)
        connection.connection_made(NullTransport())
        for listener in listeners:
            connection.open_channel(b"", listener)
        for data in (each[at : at + 8000] for each in frames for at in range(0, len(each), 8000)):
            if not faults:
                connection.get_buffer(-1)[: len(data)] = data
                connection.buffer_updated(len(data))
                heard_at_once.append(len(listeners[0].told))
        connection.connection_lost(None)
        connection.abandon_channels()
        return [listener.told for listener in listeners], [*filter(None, faults)]

    return run_blocking(on_hub(listen))


plausible_frames = st.builds(
    frame,
    st.sampled_from(list(Event)),
    st.integers(0, 2),
    st.sampled_from([0, 4, 8, 16, 32, 48]).flatmap(lambda n: st.binary(min_size=n, max_size=n)),
    st.integers(0, 4),
)


@seeded
@given(st.lists(plausible_frames | st.binary(min_size=1, max_size=30), max_size=8))
def test_whatever_a_guest_says_each_command_ends_exactly_once(frames):
    told, faults = hear(frames)
    assert all(re.fullmatch("o*eo*g", story) for story in told)
    assert len(faults) <= 1


def test_output_beyond_the_window_ends_the_sandbox():
    full = frame(Event.OUTPUT, 0, bytes(wire.MAX_OUTPUT), 1)
    assert hear([full] * 8)[1] == []
    assert "beyond its window" in hear([full] * 64)[1][0]


def test_a_flood_of_small_frames_is_handled_a_few_at_a_time():
    heard_at_once = []
    told, faults = hear([frame(Event.OUTPUT, 0, b"x", 1) * 500], heard_at_once)
    assert heard_at_once[0] < 100
    assert (told[0], faults) == ("o" * 500 + "eg", [])


@pytest.mark.parametrize("streams", [[1], [1, 2]])
def test_a_follower_hands_over_few_pieces_at_a_time(streams):
    async def take_all():
        channel = Channel(0, len, len, bool, Listener())
        follower, takes = Follower(channel), []
        for stream in streams * 5000:
            follower.buffer(stream, b"x")
        channel.lose()
        while pieces := await follower.take():
            takes.append(pieces)
        return takes

    takes = run_blocking(on_hub(take_all))
    assert max(map(len, takes)) <= (1 if streams == [1] else 1024)
    assert [s for pieces in takes for s, data in pieces for _ in data] == streams * 5000


def test_only_the_newest_of_a_flood_of_shell_reports_are_read():
    dialogue = Dialogue("bash")
    reports = dialogue.read(b"0 0 /\0" * 40_000 + b"7 1 /a\08 2")
    assert len(reports) <= 16
    assert [reports[-1], *dialogue.read(b" /b\0")] == [(7, 1, "/a"), (8, 2, "/b")]
