import asyncio
import socket

import psutil
import pytest

from fumehood import AsyncSandboxContext, SandboxConfig, UsageError

ECHO = """
import socket, sys
host = sys.argv[1]
family = socket.AF_INET6 if ":" in host else socket.AF_INET
server = socket.create_server((host, 8000), family=family)
open("/tmp/ready", "w").close()
while True:
    with server.accept()[0] as peer:
        while data := peer.recv(100):
            peer.sendall(data)
        peer.sendall(b"!")
"""


def connect(forward):
    return socket.create_connection(("127.0.0.1", int(forward)), timeout=30)


def rest_of(peer):
    try:
        return b"".join(iter(lambda: peer.recv(100), b""))
    except ConnectionResetError:
        return b""


def echoing(box, host="127.0.0.1"):
    box.spawn(["python3", "-c", ECHO, host])
    box.run_command("until test -e /tmp/ready; do sleep 0.01; done", timeout=30, check=True)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_it_reaches_either_loopback_even_with_no_network(open_builtin, host):
    box = open_builtin("restricted")
    forward = box.forward(8000)
    with connect(forward) as early:
        assert rest_of(early) == b""
    echoing(box, host)
    with connect(forward) as peer:
        peer.sendall(b"hi")
        peer.shutdown(socket.SHUT_WR)
        assert rest_of(peer) == b"hi!"


@pytest.mark.parametrize("what", ["forward", "box"])
def test_closing_ends_the_listener_and_its_connections(open_builtin, what):
    def listening():
        sockets = psutil.Process().net_connections()
        return [s.laddr.ip for s in sockets if s.status == "LISTEN" and s.laddr[1] == forward.port]

    box = open_builtin()
    echoing(box)
    forward = box.forward(8000)
    assert listening() == ["127.0.0.1"]
    with connect(forward) as peer:
        peer.sendall(b"a")
        assert peer.recv(1) == b"a"
        {"forward": forward, "box": box}[what].close()
        assert (rest_of(peer), listening()) == (b"", [])
    forward.close()


def test_a_chosen_host_port(open_builtin):
    box = open_builtin()
    with box.forward(8000) as first, pytest.raises(UsageError, match="already in use"):
        box.forward(8001, first.port)
    assert f"{box.forward(8001, first.port)}" == str(first.port)


@pytest.mark.parametrize("ports", [(0,), (65536,), ("80",), (True,), (80, -1)])
def test_bad_ports(open_builtin, ports):
    with pytest.raises(UsageError, match="whole number"):
        open_builtin().forward(*ports)


def test_the_async_face():
    async def main():
        async with AsyncSandboxContext(SandboxConfig(runtime="builtin")) as box:
            with await box.forward(8000) as forward:
                connect(forward).close()
            with pytest.raises(ConnectionRefusedError):
                connect(forward)

    asyncio.run(main())
