"""Nothing that one sandbox does can hold up the loop that all of them share."""

import asyncio
import os
import threading

import pytest

from fumehood.base.guest import connection
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.hub.bridge import on_hub
from fumehood.base.hub.loop import in_background, in_worker
from fumehood.runtimes.guest import wire
from support import hub_watch


def on_the_hub(function):
    async def work():
        return function()

    return run_blocking(on_hub(work))


def test_the_watch_catches_file_access_and_waits_for_the_registry(open_builtin, tmp_path):
    registry = open_builtin().registry.store.db
    for work in (lambda: os.listdir(tmp_path), lambda: registry.query("SELECT 1")):
        run_blocking(on_hub(lambda work=work: in_worker(work)))
        assert hub_watch.caught == []
        on_the_hub(work)
        assert len(hub_watch.caught) == 1
        hub_watch.caught.clear()


def test_the_count_of_calls_shows_a_long_step():
    with hub_watch.counting_calls() as steps:
        on_the_hub(lambda: [abs(n) for n in range(hub_watch.MOST_CALLS)])
    assert max(steps) > hub_watch.MOST_CALLS


def test_a_flood_of_tiny_frames_is_handled_in_short_steps(monkeypatch):
    class Listener:
        size = 0

        def on_output(self, stream, data):
            self.size += len(data)

    class Transport(asyncio.Transport):
        pause_reading = resume_reading = write = is_closing = lambda *_: False

    def frames_in_first_step():
        guest, listener = connection.GuestConnection(pytest.fail), Listener()
        guest.connection_made(Transport())
        guest.open_channel(b"", listener)
        flood = wire.encode(wire.Event.OUTPUT, 0, b"x", wire.Stream.STDOUT) * 500
        guest.get_buffer(-1)[: len(flood)] = flood
        guest.buffer_updated(len(flood))
        return listener.size, listener

    at_once, listener = on_the_hub(frames_in_first_step)
    assert at_once < 100
    while on_the_hub(lambda: listener.size) < 500:
        pass
    monkeypatch.setattr(connection, "_FRAMES_PER_TURN", 10**6)
    assert on_the_hub(frames_in_first_step)[0] == 500


def test_workers_that_are_stuck_hold_up_no_sandbox(open_builtin):
    release = threading.Event()
    on_the_hub(lambda: [in_background(in_worker(release.wait)) for _ in range(100)])
    try:
        assert open_builtin().run_command("sleep 600", timeout=0.05).reason == "timeout"
    finally:
        release.set()
