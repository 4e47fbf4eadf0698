"""Starting, sharing, interrupting and leaving a context."""

import asyncio
import gc
import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import trio

from fumehood import (
    PIPE,
    AsyncSandboxContext,
    Control,
    EnforcementReport,
    EnforcementWarning,
    ProcessEndedError,
    SandboxConfig,
    SandboxContext,
    UsageError,
    WaitTimeoutError,
)
from support import count_processes, eventually
from support.programs import is_alive, reported, run_program, start_program

pytestmark = pytest.mark.usefixtures("state_dir")


def test_building_starts_nothing_and_racing_threads_start_one(state_dir):
    with SandboxContext() as box:
        assert list(state_dir.iterdir()) == []
        with ThreadPoolExecutor(16) as pool:
            results = list(pool.map(lambda n: box.run_command(f"echo {n}"), range(64)))
        assert [result.stdout for result in results] == [f"{n}\n" for n in range(64)]
        assert len({info.sandbox_id for info in box.processes(all=True)}) == 1


def test_cancelling_an_asyncio_task_kills_its_command():
    async def scenario():
        async with AsyncSandboxContext() as box:
            await box.start()
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(box.run_command("trap '' TERM; sleep 600"), 0.5)
            return [info.status for info in await box.processes(all=True)]

    assert asyncio.run(scenario()) == ["cancelled"]


def test_cancelling_a_trio_task_kills_its_command():
    async def scenario():
        async with AsyncSandboxContext() as box:
            with trio.CancelScope() as scope:

                async def on_output(chunk):
                    scope.cancel()
                    await trio.lowlevel.checkpoint()

                await box.run_command("echo up; sleep 600", on_output=on_output)
            shell = await box.open_shell()
            with trio.move_on_after(0.3):
                await shell.run("x=1; sleep 600")
            return (await box.processes(all=True))[0].status, (await shell.run("echo $x")).stdout

    assert trio.run(scenario) == ("cancelled", "1\n")


def test_ctrl_c_kills_a_run_and_not_what_is_only_waited_for():
    source = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        box = SandboxContext()
        spawned = box.spawn("sleep 600")
        signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
        for call in (spawned.wait, lambda: box.run_command("sleep 600")):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1)
                call()
            except KeyboardInterrupt:
                print([info.status for info in box.processes(all=True)])
    """
    assert run_program(source) == "['running']\n['running', 'cancelled']\n"


def test_a_callback_that_raises_kills_the_command(open_builtin):
    box = open_builtin()
    with pytest.raises(ZeroDivisionError):
        box.run_command("echo up; sleep 600", on_output=lambda chunk: 1 / 0)
    assert count_processes(box, "sleep") == 0


def test_descriptors_and_threads_are_as_before():
    def use(runs):
        with SandboxContext() as box:
            for _ in range(runs):
                box.run_command(["true"])
            for _ in range(runs // 10):
                box.spawn("echo abandoned; sleep 600", on_output=print)

    def counts():
        gc.collect()
        return len(os.listdir("/proc/self/fd")), threading.active_count()

    use(1)
    before = counts()
    use(500)
    eventually(lambda: all(now <= then for now, then in zip(counts(), before, strict=True)))


def test_a_context_that_is_dropped_or_left_open_is_closed():
    box = SandboxContext()
    process = box.spawn("sleep 600")
    del box
    gc.collect()
    assert process.stats().processes == 1
    del process
    gc.collect()
    eventually(lambda: reported("ls") == [])
    run_program("box = SandboxContext(); box.spawn('sleep 600')")
    assert ([p["status"] for p in reported("ps", "-a")], reported("ls")) == (["cancelled"] * 2, [])


def test_a_forked_child_starts_afresh_and_does_not_keep_its_parents_sandbox_alive():
    source = """
        box = SandboxContext()
        box.spawn("sleep 600")
        if not os.fork():
            try:
                box.run_command("true")
            except SandboxClosedError as error:
                with SandboxContext() as own:
                    print("after a fork" in str(error), own.run_command("true").ok, flush=True)
            sys.stdin.read()
            os._exit(0)
        print(box.run_command("sleep 1").ok, True, flush=True)
        sys.stdin.read()
    """
    with start_program(source, stdin=PIPE) as parent:
        assert [parent.stdout.readline() for _ in range(2)] == ["True True\n"] * 2
        inside = [
            p for p in psutil.Process(parent.pid).children(recursive=True) if p.name() == "sleep"
        ]
        assert len(inside) == 1
        parent.send_signal(signal.SIGKILL)
        eventually(lambda: not is_alive(inside[0]))


def test_waits_run_out_without_killing(open_builtin):
    process = open_builtin().spawn("echo a1; echo b2 >&2; read line", stdin=PIPE)
    with pytest.raises(WaitTimeoutError):
        process.wait(0.1)
    with pytest.raises(WaitTimeoutError, match="without printing"):
        process.wait_for_output("b.", timeout=0.1)
    assert process.wait_for_output(re.compile(r"b(\d)"))[1] == "2"
    process.write("\n")
    with pytest.raises(ProcessEndedError, match="a1"):
        process.wait_for_output("never")
    assert process.wait().ok


def test_a_read_never_cuts_a_character(open_builtin):
    process = open_builtin().spawn(r"printf 'a\342\202'; read l; printf '\254\342'", stdin=PIPE)
    first = process.read(timeout=20)
    assert (first.text, process.read(first.next_offset).data) == ("a", b"")
    process.close_stdin()
    process.wait()
    assert process.read(first.next_offset).text == "€\ufffd"
    assert process.read(0, limit=3).text == "a"


def test_a_proxy_variable_that_the_policy_sets_wins(open_builtin):
    assert "localhost" in open_builtin().run_command("echo $no_proxy").stdout
    own = open_builtin({"environment": {"set": {"no_proxy": "mine"}}})
    assert own.run_command("echo $no_proxy").stdout == "mine\n"


def test_a_fresh_container_goes_with_its_command():
    with SandboxContext(SandboxConfig(fresh_per_command=True)) as box:
        box.run_command("sleep 600 &")
        box.spawn("true").wait()
        eventually(lambda: reported("ls") == [])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"command": []}, "list of arguments"),
        ({"command": ["echo", 1]}, "must be a string"),
        ({"command": "a\0b"}, "NUL"),
        ({"command": "a" * 2_000_000}, "over the limit"),
        ({"command": ["echo", "a" * 200_000]}, "Linux's limit"),
        ({"timeout": -1}, "0 or more"),
        ({"timeout": float("nan")}, "0 or more"),
        ({"env": {"A=B": "c"}}, "variable's name"),
        ({"env": {"A": 1}}, "must be a string"),
        ({"stdin": PIPE}, "use spawn"),
        ({"process_id": "12"}, "taken for a pid"),
        ({"process_id": "taken"}, "already used"),
    ],
)
def test_a_wrong_call_is_explained_and_runs_nothing(open_builtin, call, message):
    box = open_builtin()
    box.run_command("true", process_id="taken")
    with pytest.raises(UsageError, match=message):
        box.run_command(**{"command": "true", **call})
    assert len(box.processes(all=True)) == 1


def test_a_warning_points_at_the_callers_line(open_builtin, monkeypatch):
    monkeypatch.setattr("fumehood.holder.opener._warned", set())
    missing = property(lambda _: [Control("limits.cpus", False, "not here")])
    monkeypatch.setattr(EnforcementReport, "not_enforced", missing)
    with pytest.warns(EnforcementWarning) as caught:
        open_builtin().run_command("true")
    assert [warning.filename for warning in caught] == [__file__]
