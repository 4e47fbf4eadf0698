"""What holds for every protocol."""

import signal
import socket
import subprocess
import sys

import pytest

from support import eventually
from support.hosts import PROGRAM, Sleeper, frame, line

KINDS = ("mcp", "tau", "synaps")


def running(kind, command):
    """All that a host sends to have a command run."""
    name, given = "run_command", {"command": command, "timeout_secs": 300}
    if kind == "tau":
        return line({"type": "tool_call", "tool_call_id": "c", "name": name, "arguments": given})
    if kind == "synaps":
        return frame({"id": 1, "method": "tool.call", "params": {"name": name, "input": given}})
    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    return b"".join(
        line({"jsonrpc": "2.0", **message})
        for message in (
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/call", "params": {"name": name, "arguments": given}},
        )
    )


def kill_the_host_in_mid_call(serve, kind, *arguments):
    """The host is a process that alone holds the far ends of the server's pipes."""
    server, sleeper = serve(kind, *arguments), Sleeper()
    server.write(running(kind, f"yes & {sleeper.script}"))
    pipes = server.process.stdin, server.process.stdout
    with subprocess.Popen(["sleep", "60"], pass_fds=[pipe.fileno() for pipe in pipes]) as host:
        for pipe in pipes:
            pipe.close()
        sleeper.starts()
        host.kill()
    assert server.process.wait(30) == 0
    assert sleeper.count() == 0


@pytest.mark.parametrize("kind", KINDS)
def test_a_killed_host_leaves_nothing_running(serve, fumehood, kind):
    kill_the_host_in_mid_call(serve, kind)
    assert fumehood("ls", "--json").stdout == "[]\n"


def test_a_killed_host_ends_only_its_call_in_a_detached_sandbox(serve, detached):
    other = detached.spawn("sleep 600")
    kill_the_host_in_mid_call(serve, "tau", "dev")
    assert [process.pid for process in detached.processes()] == [other.pid]


@pytest.mark.parametrize(
    ("kind", "number", "code"), [("mcp", signal.SIGTERM, 143), ("tau", signal.SIGKILL, -9)]
)
def test_a_signalled_server_leaves_nothing_running(serve, kind, number, code):
    server, sleeper = serve(kind), Sleeper()
    server.write(running(kind, sleeper.script))
    sleeper.starts()
    server.process.send_signal(number)
    assert server.process.wait(30) == code
    sleeper.ends()


def test_a_stray_print_goes_to_stderr(serve, tmp_path):
    script = """
import fumehood.cli.main as m, fumehood.agents.servers.service as o, os
call = o.ToolService.call
o.ToolService.call = lambda *given: os.system("echo stray") or call(*given)
m.main()"""
    tau = serve("tau", command=[sys.executable, "-c", script, "serve", "tau"])
    assert tau.call("list_processes") == (False, "[]")
    assert tau.leave() == (0, b"")
    assert eventually((tmp_path / "stderr").read_text) == "stray\n"


def test_a_forwarded_port_opens_at_the_first_call(serve):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    tau = serve("tau", "--forward", f"{address[1]}:8000")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)
    assert tau.run("echo up") == "up\n"
    socket.create_connection(address).close()


def test_mcp_outlives_bad_lines(serve):
    server = serve("mcp")
    server.write(
        b"junk\n\xff\n", {"jsonrpc": "2.0", "id": 5, "method": 6}, running("mcp", "echo hi")
    )
    *refusals, _, result = (server.read() for _ in range(5))
    assert [refusal["error"]["code"] for refusal in refusals] == [-32700, -32700, -32600]
    assert result["result"]["structuredContent"]["stdout"] == "hi\n"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--tools", "nope"], "not a group of tools"),
        (["--manage-only"], "needs the NAME"),
        (["--manage-only", "--tools", "files", "dev"], "take files out"),
        (["--policy", "privileged", "dev"], "give none here"),
        (["dev"], "no sandbox named"),
        (["--expect-policy", "0" * 64], "was approved"),
        (["--forward", "abc"], "--forward takes PORT"),
    ],
)
def test_a_wrong_command_line_fails_at_once(fumehood, arguments, said):
    done = fumehood("serve", "tau", *arguments)
    assert (done.returncode, done.stdout) == (125, "")
    assert said in done.stderr


def test_mcp_without_its_extra_says_what_to_install(workspace):
    script = "import sys, fumehood.cli.main as m; sys.modules['mcp'] = None; m.main()"
    done = subprocess.run(
        [PROGRAM[0], "-c", script, "serve", "mcp"], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (125, "")
    assert "pip install 'fumehood[mcp]'" in done.stderr
