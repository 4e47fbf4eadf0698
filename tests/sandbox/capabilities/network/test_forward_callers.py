"""Whom a forwarded port answers. The callers are real processes of other users."""

import asyncio
import json
import os
import socket
import subprocess
import types

import pytest

from fumehood.base.hub.loop import hub
from fumehood.capabilities.network import callers, forwards
from support import eventually
from support.programs import fumehood

OWNER, STRANGER = 54321, 54322
SERVER = """
import socket
server = socket.create_server(("127.0.0.1", 8000))
open("/tmp/ready", "w").close()
while True:
    with server.accept()[0] as peer:
        open("/tmp/callers", "a").write("x")
        peer.sendall(b"hi")
        peer.recv(1)
"""
CALL = 'exec 3<>"/dev/tcp/$0/$1" && head -c2 <&3'


@pytest.fixture(params=["kernel", "processes"])
def source(request, monkeypatch):
    """Each way of finding the caller. The second is for hosts that lack sock_diag."""

    def unavailable(*_):
        raise OSError("this way is not to be used")

    other = "_search_processes" if request.param == "kernel" else "_ask_kernel"
    monkeypatch.setattr(callers, other, unavailable)


@pytest.fixture
def serving(state_dir, open_builtin):
    box = open_builtin()
    box.spawn(["python3", "-c", SERVER])
    box.run_command("until test -e /tmp/ready; do sleep 0.01; done", timeout=30, check=True)
    return box


def is_answered(forward, uid, address="127.0.0.1"):
    how = {"user": uid, "group": uid, "cwd": "/", "capture_output": True, "timeout": 30}
    return subprocess.run(["bash", "-c", CALL, address, str(forward)], **how).stdout == b"hi"


def refusals():
    lines = fumehood("log", "--json", "--event=forward_refused").stdout.splitlines()
    return [(entry["uid"], entry["count"]) for entry in map(json.loads, lines)]


def test_only_the_owner_and_root_are_answered(serving, source, monkeypatch):
    as_owner = types.SimpleNamespace(geteuid=lambda: OWNER, strerror=os.strerror)
    monkeypatch.setattr(forwards, "os", as_owner)
    guarded = serving.forward(8000)
    for address in ("127.0.0.1", "::ffff:127.0.0.1"):
        answered = [is_answered(guarded, uid, address) for uid in (STRANGER, OWNER, 0)]
        assert answered == [False, True, True]
    assert serving.files.read_text("/tmp/callers") == "xxxx"
    assert is_answered(serving.forward(8000, all_users=True), STRANGER)


def test_refusals_are_logged_without_flooding(serving):
    with serving.forward(8000) as forward:
        assert not any(is_answered(forward, STRANGER) for _ in range(5))
    logged = refusals()
    assert (logged[0], sum(count for _, count in logged)) == ((STRANGER, 1), 5)
    assert len(logged) < 5


def test_a_caller_that_cannot_be_told_is_refused(serving, monkeypatch):
    def fail(*_):
        raise OSError("no descriptor is left")

    forward = serving.forward(8000)
    assert is_answered(forward, 0)
    monkeypatch.setattr(callers, "_ask_kernel", fail)
    assert (is_answered(forward, 0), refusals()) == (False, [(None, 1)])


def test_a_closed_socket_is_not_taken_for_roots():
    """The kernel gives uid 0 for one that only waits for its last packets."""

    def uid_of(caller):
        asking = callers.uid_of(caller, server.getsockname(), asks_kernel=True, among=())
        return asyncio.run_coroutine_threadsafe(asking, hub().loop).result(30)

    with socket.create_server(("127.0.0.1", 0)) as server:
        command = ["bash", "-c", CALL, *map(str, server.getsockname())]
        with subprocess.Popen(command, user=STRANGER, cwd="/", stdout=subprocess.DEVNULL):
            peer, caller = server.accept()
            assert uid_of(caller) == STRANGER
            peer.sendall(b"hi")
        peer.close()
        assert eventually(lambda: uid_of(caller) != STRANGER)
        assert uid_of(caller) is None
        with socket.create_server(("127.0.0.1", 0)) as roots:  # nor is a listener on its port
            assert uid_of(roots.getsockname()) is None
