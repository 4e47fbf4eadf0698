import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

from fumehood import UnknownProcessError, UsageError, WaitTimeoutError
from fumehood.agents.sessions.session import AsyncSessionProcessAdmin
from fumehood.agents.sessions.sync_session import SessionProcessAdmin


def test_a_handle_is_a_row_of_the_registry_with_the_sessions_environment(box):
    admin = SessionProcessAdmin(box, "chat", env={"A": "1", "B": "2"})
    handle = admin.start("job", "echo $A$B; exit 3", env={"B": "3"})
    outcome = admin.await_process("job")
    assert (outcome.type, outcome.message) == ("failure", "exited with code 3")
    assert outcome.result.stdout == box.process(handle.pid).wait().stdout == "13\n"


def test_racing_threads_run_it_once(admin, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        handles = list(pool.map(lambda _: admin.start("once", "echo x >> log"), range(16)))
    assert len({handle.pid for handle in handles}) == 1
    assert admin.await_process("once").type == "success"
    assert admin.start("once", "echo x >> log").status == "completed"
    assert (tmp_path / "log").read_text() == "x\n"


def test_racing_programs_run_each_once_and_share_out_the_wakes(program, tmp_path):
    code = """
box.start(); print(flush=True); input()
for n in range(20):
    admin.start(f"job{n}", f"echo {n} >> log")
for n in range(20):
    assert admin.await_process(f"job{n}", 30).type == "success"
    print(*(wake.handle.process_id for wake in admin.take_wakes()))
"""
    racers = [program(code) for _ in range(3)]
    assert [racer.stdout.readline() for racer in racers] == ["\n"] * 3
    for racer in racers:
        print(file=racer.stdin, flush=True)
    woken = [name for racer in racers for name in racer.stdout.read().split()]
    assert [racer.wait() for racer in racers] == [0] * 3
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == list(range(20))
    assert sorted(woken) == sorted(f"job{n}" for n in range(20))


def test_an_id_names_one_piece_of_work(admin, sandbox):
    admin.start("job", "true")
    sandbox.run_command("true", process_id="plain")
    for conflicting in (
        lambda: admin.start("job", "false"),
        lambda: admin.start("job", "true", env={"A": "1"}),
        lambda: admin.start("plain", "true"),
        lambda: SessionProcessAdmin(sandbox, "other").start("job", "true"),
    ):
        with pytest.raises(UsageError, match="registration hash conflict"):
            conflicting()
    with pytest.raises(UnknownProcessError):
        admin.await_process("plain")


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({}, "exactly one"),
        ({"command": "true", "external": True}, "exactly one"),
        ({"command": "a\0b"}, "NUL"),
        ({"command": "true", "signals": "go"}, "must be a list"),
        ({"command": "true", "signals": ["a b"]}, "signal's name"),
        ({"command": "true", "definition": {"a": "x" * 70_000}}, "over the limit"),
        ({"command": "true", "definition": {"a": object()}}, "JSON's types"),
        ({"external": True, "cwd": "/"}, "only for command"),
        ({"tool": "nope"}, "not a tool"),
        ({"tool": "read_file"}, "path: required"),
    ],
)
def test_a_wrong_start_leaves_its_id_free(admin, given, said):
    with pytest.raises(UsageError, match=said):
        admin.start("job", **given)
    assert admin.list_all_handles() == admin.take_wakes() == []
    assert admin.start("job", external=True).status == "running"


def test_a_tool_call_succeeds_fails_or_is_cancelled(sandbox):
    admin = SessionProcessAdmin(sandbox, "chat", env={"A": "1"})
    admin.start("good", tool="run_command", arguments={"command": "echo $A"})
    admin.start("bad", tool="read_file", arguments={"path": "none"})
    assert admin.await_process("good").value["stdout"] == "1\n"
    bad = admin.await_process("bad")
    assert (bad.type, "No such file" in bad.message) == ("failure", True)
    admin.start("long", tool="run_command", arguments={"command": "sleep 20"})
    with pytest.raises(WaitTimeoutError):
        admin.await_process("long", 0.2)
    admin.cancel("long", reason="enough")
    assert admin.await_process("long").message == "enough"
    assert sandbox.processes() == []


def test_external_work_is_completed_once(admin, sandbox):
    admin.start("ci", external=True)
    assert [info.process_id for info in sandbox.processes()] == ["ci"]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(admin.await_process, "ci", 30)
        for _ in range(2):
            assert admin.complete_external("ci", {"url": "x"}).status == "completed"
        assert (waiting.result().type, waiting.result().value) == ("success", {"url": "x"})
    with pytest.raises(UsageError, match="another outcome"):
        admin.complete_external("ci", {"url": "x"}, status="failed")
    admin.start("job", "sleep 30")
    with pytest.raises(UsageError, match="not externally owned"):
        admin.complete_external("job")


def test_a_dead_owners_work_is_abandoned_and_only_rerunnable_work_runs_again(admin, program):
    script = "echo up; test -e again || sleep 30"
    owner = program(f"""
admin.start("bound", {script!r}); admin.start("rerun", {script!r}, rerunnable=True)
admin.start("ci", external=True)
box.process("bound").wait_for_output("up"); print(flush=True); input()
""")
    assert owner.stdout.readline() == "\n"
    owner.kill()
    outcome = admin.await_process("bound", 30)
    assert (outcome.type, outcome.result.stdout) == ("abandoned", "up\n")
    assert sorted(wake.handle.process_id for wake in admin.take_wakes()) == ["bound", "rerun"]
    assert admin.start("bound", script).status == "abandoned"
    assert admin.start("rerun", script, rerunnable=True).status == "running"
    assert [handle.process_id for handle in admin.list_handles()] == ["ci", "rerun"]


def test_the_owner_is_woken_once(admin, sandbox):
    admin.start("quick", "sleep 0.1")
    admin.start("slow", "sleep 30")
    assert [wake.handle.process_id for wake in admin.take_wakes(30)] == ["quick"]
    assert admin.take_wakes(0.05) == []
    admin.transfer_handles("other", ["slow"])
    other = SessionProcessAdmin(sandbox, "other")
    other.cancel("slow")
    assert other.take_wakes() == []
    returned = SessionProcessAdmin(sandbox.registry, "chat")
    assert [wake.type for wake in returned.take_wakes()] == ["cancelled"]
    assert admin.take_wakes() == []


@pytest.mark.parametrize(
    "run", [lambda main: asyncio.run(main()), trio.run], ids=["asyncio", "trio"]
)
def test_async_use(sandbox, run):
    async def may_cancel(request):
        return True

    async def main():
        admin = AsyncSessionProcessAdmin(sandbox, "chat", may_cancel=may_cancel)
        await admin.start("reader", "read line", signals=["go"])
        await admin.start("sleeper", "sleep 30")
        await admin.signal("reader", "go")
        (woken,) = await admin.take_wakes(30)
        return woken.type, (await admin.cancel("sleeper")).status

    assert run(main) == ("success", "cancelled")


def test_with_a_container_for_each_command(open_builtin):
    admin = SessionProcessAdmin(open_builtin(fresh_per_command=True), "chat")
    admin.start("job", "echo hi")
    assert admin.await_process("job").result.stdout == "hi\n"


def test_a_denied_command_is_a_failed_handle(open_builtin):
    admin = SessionProcessAdmin(open_builtin({"commands": {"deny": ["touch"]}}), "chat")
    assert admin.start("job", "touch a").status == "failed"
    assert [wake.result.reason for wake in admin.take_wakes()] == ["denied"]
