"""Sandboxes that outlive the programs that use them."""

import asyncio
import os
import socket
import subprocess
import sys
import tempfile
import time

import pytest

from fumehood import (
    PIPE,
    AsyncSandboxContext,
    PolicyError,
    ProcessRegistry,
    SandboxClosedError,
    SandboxConfig,
    SandboxContext,
    UsageError,
)
from fumehood.base.rpc import protocol
from support import count_processes, eventually
from support.programs import fumehood, reported, start_program

pytestmark = pytest.mark.usefixtures("state_dir")


def test_a_second_program_carries_on_after_the_first_is_killed():
    first = start_program("""
        box = SandboxContext.create("work")
        count = "i=0; while sleep .01; do echo $((i+=1)); done & exec python3 -m http.server >&2"
        server = box.spawn(count, process_id="server")
        server.wait_for_output("Serving")
        box.open_shell(process_id="main").run("cd /usr; A=kept")
        chunk = server.read(timeout=20)
        print(chunk.next_offset, chunk.text.split()[-1], flush=True)
        time.sleep(600)
    """)
    with first:
        offset, last = map(int, first.stdout.readline().split())
        first.kill()
    with SandboxContext.connect("work") as box:
        server = box.process("server")
        server.wait_for_output(f"\n{last + 20}\n")
        numbers = list(map(int, server.read(offset).text.split()))
        assert numbers == list(range(last + 1, last + 1 + len(numbers)))
        assert box.shell("main").run("echo $PWD $A").stdout == "/usr kept\n"
        assert server.kill()
        assert (server.wait().signal, count_processes(box, "python3")) == (15, 0)


def test_the_whole_api_works_through_a_keeper(tmp_path):
    config = SandboxConfig(policy="restricted", workspace=tmp_path)
    with SandboxContext.create("api", config) as box:
        data = bytes(range(256)) * 20_000
        chunks = []
        assert box.run_command("cat", stdin=data, on_output=chunks.append).stdout_bytes == data
        assert b"".join(chunk.data for chunk in chunks) == data
        process = box.spawn("cat", stdin=PIPE)
        process.write("in")
        process.close_stdin()
        assert process.wait().stdout == "in"
        assert box.run_command("sleep 600", timeout=0.2).reason == "timeout"
        shell = box.open_shell()
        assert shell.run("read -p '? ' a; echo $a > answer").reason == "waiting_for_input"
        assert shell.send("yes\n").ok
        assert box.files.read_text("answer") == "yes\n"
        with pytest.raises(FileNotFoundError):
            box.files.read_text("missing")
        box.changes().apply()
        assert (tmp_path / "answer").read_text() == "yes\n"
        assert box.config.workspace == tmp_path
        assert box.enforcement["network"].enforced
    with pytest.raises(SandboxClosedError):
        box.run_command("true")
    assert SandboxContext.connect("api").run_command("cat answer").ok
    box.remove()
    assert reported("ls") == []


def test_cancelling_a_task_kills_its_command_in_the_keeper():
    async def scenario():
        async with await AsyncSandboxContext.create("async") as box:
            task = asyncio.create_task(box.run_command("sleep 600", process_id="nap"))
            while not await box.processes():
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.1)
            task.cancel()
            await asyncio.wait([task])
            return (await box.process("nap")).status, (await box.run_command("echo on")).stdout

    assert asyncio.run(scenario()) == ("cancelled", "on\n")


def test_a_dead_clients_run_is_cancelled_and_its_spawn_goes_on():
    box = SandboxContext.create("left")
    client = start_program("""
        box = SandboxContext.connect("left")
        box.spawn("head -c 20000000 /dev/zero", on_output=print, process_id="spawned")
        box.run_command("sleep 600", process_id="run")
    """)
    with client:
        eventually(lambda: count_processes(box, "sleep"))
        client.kill()
    assert box.process("run").wait(20).reason == "cancelled"
    assert box.process("spawned").wait(20).stdout_size == 20_000_000


def test_names():
    SandboxContext.create("one")
    with pytest.raises(UsageError, match="exists already"):
        SandboxContext.create("one")
    with pytest.raises(UsageError, match="cannot name a sandbox"):
        SandboxContext.create("../one")
    with pytest.raises(PolicyError, match="nonsense"):
        SandboxContext.create("two", SandboxConfig(policy="nonsense"))
    with pytest.raises(SandboxClosedError, match="no sandbox named 'two'"):
        SandboxContext.connect("two")


def test_it_expires_when_idle_and_not_while_it_works():
    box = SandboxContext.create("idle", idle_timeout=2)
    box.open_shell()
    work = box.spawn("sleep 3")
    time.sleep(2.5)
    assert work.wait().ok
    eventually(lambda: reported("ls")[0]["status"] == "stopped")
    with pytest.raises(SandboxClosedError, match=r"is stopped .idle"):
        SandboxContext.connect("idle")


def test_a_process_of_an_ordinary_program_can_be_managed_from_another():
    with start_program("""
        box = SandboxContext(registry=ProcessRegistry("agent"))
        nap = box.spawn("sleep 600", process_id="nap")
        print(flush=True)
        print(nap.wait().signal)
    """) as holder:
        holder.stdout.readline()
        nap = ProcessRegistry("agent").get("nap")
        assert nap.stats().processes == 1
        assert nap.kill("SIGKILL")
        assert holder.stdout.read() == "9\n"


def test_a_deep_state_folder(tmp_path):
    config = SandboxConfig(state_dir=tmp_path / ("deep" * 40))
    box = SandboxContext.create("deep", config)
    assert box.run_command("echo ok").stdout == "ok\n"
    box.remove()


@pytest.mark.parametrize("missing", [(), ("_sha2", "_sha256")])
def test_a_holders_socket_is_where_every_release_looks_for_it(tmp_path, monkeypatch, missing):
    for name in missing:
        monkeypatch.setitem(sys.modules, name, None)
    assert protocol.socket_path(tmp_path, "abc") == tmp_path / "holders" / "ba7816bf8f01cfea"


def test_a_request_of_another_version_is_refused_by_name(state_dir):
    SandboxContext.create("old")
    with socket.socket(socket.AF_UNIX) as connection:
        with protocol.address(next((state_dir / "holders").iterdir())) as address:
            connection.connect(address)
        connection.sendall(protocol.encode([99]))
        assert b"version 1 of the protocol, not 99" in connection.recv(1000)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_can_neither_use_a_keeper_nor_read_its_state():
    def attempt(uid, code):
        python = ["/usr/bin/python3", "-c", f"import socket\n{code}"]
        return subprocess.run(python, user=uid, capture_output=True, text=True, cwd="/")

    with tempfile.TemporaryDirectory() as shared:
        os.chmod(shared, 0o755)
        box = SandboxContext.create("mine", SandboxConfig(state_dir=f"{shared}/state"))
        try:
            path = f"{shared}/state/holders/" + os.listdir(f"{shared}/state/holders")[0]
            request = protocol.encode([1, box.aio._connection.record.id, "describe", {}])
            use = f"s = socket.socket(1); s.connect({path!r})"
            use += f"; s.send({request!r}); print(s.recv(999))"
            read = f"open('{shared}/state/registry.db')"
            assert "enforcement" in attempt(0, use).stdout
            assert attempt(0, read).returncode == 0
            assert "PermissionError" in attempt(54321, use).stderr
            assert "PermissionError" in attempt(54321, read).stderr
            for opened in (f"{shared}/state", os.path.dirname(path), path):
                os.chmod(opened, 0o777)
            reached = attempt(54321, use)
            assert "enforcement" not in reached.stdout
            assert "PermissionError" not in reached.stderr
        finally:
            box.remove()


def test_the_command_line(tmp_path):
    (tmp_path / "old").write_text("old\n")
    assert fumehood("create", "--name", "c", "--policy", "restricted", cwd=tmp_path).stdout == "c\n"
    done = fumehood("exec", "c", "--", "sh", "-c", "cat > new; echo e >&2; exit 3", input="new\n")
    assert (done.returncode, done.stderr) == (3, "e\n")
    pid = int(fumehood("exec", "-d", "c", "-c", "echo up; sleep 600").stdout)
    assert [(row["pid"], row["sandbox"]) for row in reported("ps")] == [(pid, "c")]
    assert [(row["name"], row["processes"]) for row in reported("ls")] == [("c", 1)]
    assert reported("stats", pid)["processes"] >= 1
    assert fumehood("wait", pid, "--timeout", "0.1").returncode == 124
    with start_program("from fumehood.cli.main import main; main()", "logs", "-f", pid) as logs:
        assert logs.stdout.readline() == "up\n"
        assert reported("kill", pid)["signalled"]
    assert (logs.returncode, fumehood("wait", pid).returncode) == (0, 143)
    assert fumehood("shell", "c", input="cat new").stdout == "new\n"
    assert "+new" in fumehood("diff", "c").stdout
    assert reported("apply", "c") == {"applied": ["new"]}
    assert fumehood("cp", tmp_path / "new", "c:/tmp").returncode == 0
    assert fumehood("cp", "c:/tmp/new", tmp_path / "back").returncode == 0
    assert (tmp_path / "back").read_text() == "new\n"
    assert fumehood("rm", "c").returncode == 0
    gone = fumehood("exec", "c", "--", "true")
    assert (gone.returncode, "no sandbox named" in gone.stderr) == (125, True)
    assert fumehood("logs", pid).stdout == "up\n"
    assert "signaled 143" in fumehood("ps", "--all").stdout
