import asyncio
import contextlib
import signal
import sys
import threading
import time

import pexpect
import psutil
import pytest
import trio

from fumehood import SandboxConfig, StartError, UsageError
from fumehood.api.client import Client
from fumehood.api.map import amap_commands, map_commands
from support.programs import is_alive, start_program

HANG = "touch started-$$-{}; exec sleep 600"


@pytest.fixture
def config(state_dir, tmp_path):
    yield SandboxConfig(workspace=tmp_path)
    assert list(state_dir.glob("sandboxes/*")) == []
    assert [t for t in threading.enumerate() if t.name == "fumehood-lane"] == []


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def own_processes():
    return set(psutil.Process().children())


@pytest.mark.parametrize(("how", "sandboxes_used"), [({}, 4), ({"reuse": True}, 2)])
def test_a_command_sees_no_earlier_ones_files_unless_sandboxes_are_reused(
    target_settings, how, sandboxes_used
):
    commands = [f"echo {n}; test -e /tmp/used || echo new >&2; : >/tmp/used" for n in range(4)]
    commands.append(["sh", "-c", "exit 3"])
    results = map_commands(commands, SandboxConfig(**target_settings), sandboxes=2, **how)
    assert [r.stdout for r in results[:4]] == [f"{n}\n" for n in range(4)]
    assert sum(r.stderr == "new\n" for r in results) == sandboxes_used
    assert results[4].exit_code == 3


def test_order_is_kept_when_the_first_ends_last(config, tmp_path):
    ended = []

    def note(index, result):
        ended.append(index)
        (tmp_path / "go").touch()

    commands = ["until test -e go; do sleep .01; done; echo $A", "echo second"]
    results = map_commands(commands, config, sandboxes=2, on_result=note, env={"A": "first"})
    assert ended == [1, 0]
    assert [r.stdout for r in results] == ["first\n", "second\n"]


def test_a_timeout_is_a_result(config):
    assert [r.reason for r in map_commands(["sleep 600"], config, timeout=0.05)] == ["timeout"]


def test_a_lost_sandbox_is_replaced_and_nothing_runs_twice(config, tmp_path):
    before = own_processes()

    def kill_the_sandbox():
        wait_for(lambda: list(tmp_path.glob("started-*")))
        for process in own_processes() - before:
            process.kill()

    killer = threading.Thread(target=kill_the_sandbox)
    killer.start()
    commands = [f"echo a >>log; {HANG.format(0)}", "echo b >>log"]
    results = map_commands(commands, config, sandboxes=1, reuse=True)
    killer.join()
    assert [r.reason for r in results] == ["sandbox_lost", "exited"]
    assert (tmp_path / "log").read_text() == "a\nb\n"


def test_a_sandbox_lost_between_commands_costs_none(config, tmp_path, state_dir, monkeypatch):
    before, real, killed = own_processes(), Client.run, []

    async def run_then_lose(box, *arguments, **how):
        result = await real(box, *arguments, **how)
        if not killed:
            killed.extend(own_processes() - before)
            for process in killed:
                with contextlib.suppress(psutil.NoSuchProcess):  # it ended with the first
                    process.kill()
            wait_for(lambda: not list(state_dir.glob("sandboxes/*")))
        return result

    monkeypatch.setattr(Client, "run", run_then_lose)
    results = map_commands(["echo a >>log", "echo b >>log"], config, sandboxes=1, reuse=True)
    assert killed
    assert [r.ok for r in results] == [True, True]
    assert (tmp_path / "log").read_text() == "a\nb\n"


def test_ctrl_c_leaves_nothing(config, tmp_path):
    source = """
        from fumehood.api.map import map_commands
        try:
            map_commands(sys.argv[2:], SandboxConfig(workspace=sys.argv[1]), sandboxes=2)
        except KeyboardInterrupt:
            print("interrupted", flush=True)
            sys.stdin.read()
    """
    with start_program(source, tmp_path, *map(HANG.format, range(4)), stdin=-1) as program:
        wait_for(lambda: len(list(tmp_path.glob("started-*"))) == 2)
        tree = psutil.Process(program.pid).children(recursive=True)
        program.send_signal(signal.SIGINT)
        assert program.stdout.readline() == "interrupted\n"
        assert tree
        assert not any(map(is_alive, tree))
    assert len(list(tmp_path.glob("started-*"))) == 2


def test_async_callbacks_and_cancellation(config):
    async def with_trio():
        with trio.CancelScope() as scope:
            await amap_commands(
                ["true", "sleep 600"], config, sandboxes=2, on_result=lambda *_: scope.cancel()
            )
        return scope.cancelled_caught

    async def with_asyncio():
        seen = asyncio.Queue()
        call = amap_commands(
            ["echo a", "sleep 600"], config, sandboxes=2, on_result=lambda _, r: seen.put(r)
        )
        task = asyncio.create_task(call)
        first = await seen.get()
        task.cancel()
        await asyncio.wait([task])
        return first.stdout, task.cancelled()

    assert trio.run(with_trio)
    assert asyncio.run(with_asyncio()) == ("a\n", True)


@pytest.mark.parametrize(
    ("commands", "how", "message"),
    [
        ("touch ran", {}, "list of commands"),
        (["touch ran", 7], {}, r"commands\[1\]"),
        (["touch ran"], {"sandboxes": 0}, "from 1 to 256"),
        (["touch ran"], {"timeout": "1s"}, "timeout"),
        (["touch ran"], {"progress": print}, "True or False"),
    ],
)
def test_a_wrong_call_runs_nothing(config, tmp_path, commands, how, message):
    with pytest.raises(UsageError, match=message):
        map_commands(commands, config, **how)
    assert not (tmp_path / "ran").exists()


def test_an_empty_list_needs_no_sandbox_and_a_failed_start_is_raised(config, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")  # a test engine may be running
    assert map_commands([], config, runtime="docker") == []
    with pytest.raises(StartError):
        map_commands(["true"], config, runtime="docker")


def test_the_bar_is_drawn_only_on_a_terminal(config, capfd, monkeypatch):
    map_commands(["true"], config)
    assert capfd.readouterr() == ("", "")
    monkeypatch.setenv("TERM", "xterm")
    source = "from fumehood.api.map import map_commands; map_commands(['true'] * 3, sandboxes=1)"
    assert b"3/3" in pexpect.spawn(sys.executable, ["-c", source], timeout=60).read()
