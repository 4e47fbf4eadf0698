"""The pump, against a WebSocket peer that stops reading while it writes, as the guest does."""

import random
import socket
from concurrent.futures import ThreadPoolExecutor

from websocket import ABNF, WebSocket

from fumehood.runtimes.kubernetes.pump import Pump


def over(stream):
    connection = WebSocket()
    connection.sock = stream
    return connection


def send(stream, data, opcode=ABNF.OPCODE_BINARY, fin=1):
    stream.sendall(ABNF(fin, 0, 0, 0, opcode, 0, data).format())


def echo(stream, size):
    peer, pongs = over(stream), []
    send(stream, b"there?", ABNF.OPCODE_PING)
    while size:
        frame = peer.recv_frame()
        if frame.opcode == ABNF.OPCODE_PONG:
            pongs.append(frame.data)
            continue
        assert frame.data[0] == 0
        send(stream, b"\1" + frame.data[1:9], fin=0)
        send(stream, frame.data[9:], ABNF.OPCODE_CONT)
        size -= len(frame.data) - 1
    send(stream, b"\2last words")
    send(stream, b"", ABNF.OPCODE_CLOSE)
    return pongs


def test_a_flood_both_ways_arrives_whole_and_apart_from_stderr():
    data = random.Random(1).randbytes(12 << 20)
    ours, near = socket.socketpair()
    with socket.create_server(("127.0.0.1", 0)) as server:
        pump = Pump(over(socket.create_connection(server.getsockname())), near)
        with ThreadPoolExecutor(3) as pool, server.accept()[0] as far, ours:
            pongs = pool.submit(echo, far, len(data))
            pool.submit(pump.run)
            pool.submit(ours.sendall, data)
            assert b"".join(iter(lambda: ours.recv(1 << 20), b"")) == data
            assert (pongs.result(), pump.errors) == ([b"there?"], b"last words")
