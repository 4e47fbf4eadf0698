"""Plays an agent host to a served process, over real pipes and with codecs of its own."""

import base64
import itertools
import json
import os
import re
import subprocess
import sys

import psutil

from support import eventually

PROGRAM = (sys.executable, "-m", "fumehood")
PNG = base64.b64decode(  # of one pixel
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
_numbers = itertools.count()


class Sleeper:
    """A tree of two processes that the host's process table tells from all others."""

    def __init__(self):
        self.seconds = f"600.{os.getpid()}{next(_numbers):04}"
        self.script = f"setsid sleep {self.seconds} & echo asleep; sleep {self.seconds}"

    def count(self):
        listed = psutil.process_iter(["cmdline"])
        return sum(process.info["cmdline"] == ["sleep", self.seconds] for process in listed)

    def starts(self):
        return eventually(lambda: self.count() == 2, 90)

    def ends(self):
        return eventually(lambda: self.count() == 0)


def line(message):
    return json.dumps(message).encode() + b"\n"


def frame(message):
    body = message if isinstance(message, bytes) else json.dumps(message).encode()
    return b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


class Host:
    """Reading fails on any byte that is not protocol."""

    encode = staticmethod(line)

    def __init__(self, command, **how):
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **how
        )
        self._numbers = itertools.count(1)

    def write(self, *messages):
        self.process.stdin.write(
            b"".join(m if isinstance(m, bytes) else self.encode(m) for m in messages)
        )
        self.process.stdin.flush()

    def read(self):
        return json.loads(self.process.stdout.readline())

    def leave(self):
        """The exit code, and what was still unread."""
        rest = self.process.communicate(timeout=30)[0]
        return self.process.returncode, rest


class Tau(Host):
    def __init__(self, command, **how):
        super().__init__(command, **how)
        self.registered = self.read()
        self.streamed = ""

    def request(self, name, session="s1", cwd=None, **arguments):
        call = {"type": "tool_call", "tool_call_id": f"c{next(self._numbers)}", "name": name}
        return call | {"arguments": arguments, "session_id": session, "cwd": cwd and str(cwd)}

    def result(self, request):
        while (message := self.read())["type"] == "output_delta":
            self.streamed += message["text"]
        assert (message["type"], message["tool_call_id"]) == (
            "tool_result",
            request["tool_call_id"],
        )
        (content,) = message["content"]
        assert content["type"] == "text"
        return message["is_error"], content["text"]

    def call(self, *given, **arguments):
        self.write(request := self.request(*given, **arguments))
        return self.result(request)

    def run(self, command, *given):
        return json.loads(self.call("run_command", *given, command=command)[1])["stdout"]


class Synaps(Host):
    encode = staticmethod(frame)

    def read(self):
        header = re.fullmatch(rb"Content-Length: (\d+)\r\n", self.process.stdout.readline())
        assert self.process.stdout.readline() == b"\r\n"
        return json.loads(self.process.stdout.read(int(header[1])))

    def request(self, method, params=None):
        return {"jsonrpc": "2.0", "id": next(self._numbers), "method": method, "params": params}

    def ask(self, method, params=None):
        self.write(request := self.request(method, params))
        self.notified = []
        while "id" not in (message := self.read()):
            self.notified.append(message)
        assert message["id"] == request["id"]
        return message["result"]

    def call(self, name, **arguments):
        return self.ask("tool.call", {"name": name, "input": arguments})["content"]

    def run(self, command):
        return json.loads(self.call("run_command", command=command))["stdout"]
