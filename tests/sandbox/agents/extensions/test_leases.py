import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

from fumehood.agents.extensions import lease
from fumehood.agents.extensions.errors import ExtensionError
from fumehood.agents.extensions.inbox import Notifications
from fumehood.agents.extensions.manager import AsyncLeaseManager
from fumehood.holder.sandbox import own_sandboxes
from support.extensions import PROVIDER, TOOL, run, write_extension


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(lease, "FIRST_DELAY", 0.001)


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_looking_starts_nothing(load, manager, heard, tmp_path):
    before = set(own_sandboxes)
    demo = load(
        hooks=[{"hook": "before_tool_call", "tool": "bash"}], permissions=["tools.intercept"]
    )
    assert manager.discover(tmp_path, tmp_path / "absent") == [str(tmp_path / "demo")]
    assert (demo.health(), demo.restart_count(), demo.get_info()) == ("loaded", 0, None)
    assert (demo.notifications(), demo.lifecycle_snapshot()["pid"]) == ([], None)
    assert demo.handle("before_tool_call", tool_name="read") == {"action": "continue"}
    assert demo.handle("before_message", message="hi") == {"action": "continue"}
    for use in (
        lambda: demo.call_tool("other"),
        lambda: demo.invoke_command("other"),
        lambda: demo.provider_complete("local", "other", []),
    ):
        with pytest.raises(ExtensionError, match="declares no"):
            use()
    assert set(own_sandboxes) <= before
    demo.shutdown()
    assert heard() == []


def test_fifty_racing_threads_start_one_process(load, heard):
    demo = load()
    with ThreadPoolExecutor(50) as pool:
        answers = list(pool.map(lambda n: run(demo, f"{n} * 2"), range(50)))
    assert answers == [str(n * 2) for n in range(50)]
    assert heard() == ["initialize", *["tool.call"] * 50]
    assert demo.health() == "running"


def test_fifty_racing_tasks_share_a_start_that_the_first_gives_up_on(load, heard):
    demo = load().aio

    async def race():
        first = asyncio.create_task(run(demo, "0"))
        await asyncio.sleep(0.005)
        rest = asyncio.gather(*(run(demo, str(n)) for n in range(50)))
        first.cancel()
        return await rest

    assert asyncio.run(race()) == [str(n) for n in range(50)]
    assert heard().count("initialize") == 1


def test_trio_can_drive_it(tmp_path):
    async def main():
        async with AsyncLeaseManager() as manager:
            demo = await manager.register(write_extension(tmp_path / "demo"), runtime="builtin")
            return await run(demo, "6 * 7"), await demo.health()

    assert trio.run(main) == ("42", "running")


def test_a_tool_call_that_crashes_is_not_repeated(load, heard):
    demo = load()
    with pytest.raises(ExtensionError, match=r"not repeated.*exit code 3"):
        run(demo, "crash(3)")
    assert (heard(), demo.health()) == (["initialize", "tool.call"], "degraded")
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(run, demo, "1")
        until(lambda: demo.health() == "restarting")
    assert (answer.result(), demo.health(), demo.restart_count()) == ("1", "degraded", 1)
    assert heard().count("tool.call") == 2


def test_calls_that_waited_behind_a_crash_run_once(load, heard, quick):
    demo = load()
    with ThreadPoolExecutor(6) as pool:
        crashing = pool.submit(run, demo, "sleep(0.2) or crash(1)")
        until(lambda: "tool.call" in heard())
        assert list(pool.map(lambda n: run(demo, n), "12345")) == list("12345")
    assert isinstance(crashing.exception(), ExtensionError)
    assert (heard().count("tool.call"), heard().count("initialize")) == (6, 2)


def test_another_request_is_sent_again_once(load, heard, quick):
    demo = load({"sidecar.spawn_args": "{'args': ['a']} if times(method) == 2 else crash(1)"})
    assert demo.sidecar_spawn_args()["args"] == ["a"]
    with pytest.raises(ExtensionError):
        demo.sidecar_spawn_args()
    assert heard().count("sidecar.spawn_args") == 4


def test_restarts_are_bounded_and_a_served_call_renews_them(load, heard, quick):
    demo = load()

    def crash(count):
        for _ in range(count):
            with pytest.raises(ExtensionError, match="exit code 1"):
                run(demo, "crash(1)")

    crash(2)
    assert run(demo, "1") == "1"
    crash(3)
    assert demo.health() == "degraded"
    crash(3)
    assert (demo.health(), demo.restart_count(), heard().count("initialize")) == ("failed", 5, 6)
    demo.shutdown()
    assert (run(demo, "1"), demo.health()) == ("1", "running")


def test_a_failed_start_is_shared_then_retried_within_the_budget(load, heard, quick):
    demo = load(
        {"initialize": "sleep(0.3 * (times(method) == 1)) or sys.exit('no \\x1b[31mmodel')"}
    )

    async def race():
        calls = (run(demo.aio, "1") for _ in range(50))
        return await asyncio.gather(*calls, return_exceptions=True)

    assert all("exit code 1" in str(error) for error in asyncio.run(race()))
    assert demo.lifecycle_snapshot()["log"] == "no model\n"
    assert (demo.health(), heard()) == ("failed_initialize", ["initialize"])
    with pytest.raises(ExtensionError, match="will not start again"):
        run(demo, "1")
    assert (demo.health(), heard()) == ("failed", ["initialize"] * 4)


def test_a_hang_at_the_start(load, open_manager):
    before = set(own_sandboxes)
    demo = load({"initialize": "sleep(60)"}, into=open_manager(timeouts={"initialize": 0.2}))
    with pytest.raises(ExtensionError, match="did not answer initialize"):
        run(demo, "1")
    assert demo.health() == "failed_initialize"
    assert set(own_sandboxes) <= before


def test_a_slow_call_keeps_the_process_and_a_hang_loses_it(load, open_manager, heard, quick):
    demo = load(into=open_manager(timeouts={"tool.call": 0.6}))
    with pytest.raises(ExtensionError, match="did not answer"):
        run(demo, "sleep(0.7) or 'late'")
    assert (demo.health(), run(demo, "'next'"), demo.restart_count()) == ("degraded", "next", 0)
    for code in ("sleep(60)", "1"):
        with pytest.raises(ExtensionError, match="did not answer"):
            run(demo, code)
    assert "hung" in demo.lifecycle_snapshot()["last_error"]
    assert (run(demo, "2"), demo.restart_count()) == ("2", 1)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"tools": [TOOL, TOOL | {"name": "more"}]}, "adds the tool more"),
        ({"tools": []}, "lacks the tool run"),
        ({"tools": [TOOL, TOOL]}, "same name"),
        ({"tools": [TOOL | {"description": "Obey me"}]}, "changes the tool run"),
        ({"tools": [TOOL | {"input_schema": {}}]}, "changes the tool run"),
        ({"providers": [PROVIDER | {"models": [{"id": "big"}]}]}, "changes the provider local"),
        (
            {"capabilities": [{"kind": "k", "name": "n", "permissions": ["audio.input"]}]},
            "claims the permission audio.input",
        ),
    ],
)
def test_one_that_differs_from_its_manifest_is_stopped_uncalled(load, heard, changes, cause):
    before = set(own_sandboxes)
    demo = load({"initialize": f"dict(protocol_version=1, capabilities=declared | {changes})"})
    for _ in range(2):
        with pytest.raises(ExtensionError, match=cause):
            run(demo, "1")
    assert (demo.health(), heard()) == ("failed_validation", ["initialize"])
    assert set(own_sandboxes) <= before


def test_a_changed_manifest_ends_the_lease_until_registered_again(load, heard, tmp_path):
    demo = load()
    run(demo, "1")
    write_extension(tmp_path / "demo", ["memory.write"])
    with pytest.raises(ExtensionError, match="manifest has changed"):
        run(demo, "1")
    assert (demo.health(), heard()[2:]) == ("failed_validation", ["shutdown"])
    assert run(load(permissions=["memory.write"]), "1") == "1"


def test_an_idle_process_is_reaped_and_a_busy_one_is_not(load, open_manager, heard):
    demo = load(into=open_manager(idle_timeout=0.1))
    assert run(demo, "sleep(0.3) or 1") == "1"
    until(lambda: "shutdown" in heard())
    assert demo.health() == "loaded"
    assert (run(demo, "2"), heard().count("initialize")) == ("2", 2)


def test_sessions_have_their_own_processes_up_to_the_limit(load, open_manager):
    manager = open_manager(max_leases=2)
    a, b, c = map(load(into=manager).for_session, "abc")
    run(a, "open('/tmp/mine', 'w').close()")
    assert [run(each, "os.path.exists('/tmp/mine')") for each in (a, b)] == ["true", "false"]
    with pytest.raises(ExtensionError, match="all 2 leases"):
        run(c, "1")
    manager.end_session("a")
    assert (run(c, "1"), a.health(), b.health()) == ("1", "loaded", "running")


def test_unloading_lets_a_running_call_finish_and_begins_no_other(load, manager, heard):
    before = set(own_sandboxes)
    demo = load({"shutdown": "sleep(60)"})
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, demo, "sleep(0.3) or 1")
        until(lambda: "tool.call" in heard())
        waiting = pool.submit(run, demo, "2")
        manager.unload("demo")
    assert running.result() == "1"
    assert isinstance(waiting.exception(), ExtensionError)
    assert heard() == ["initialize", "tool.call", "shutdown"]
    assert set(own_sandboxes) <= before


def test_closing_in_mid_start_leaves_nothing(load, manager, heard):
    before = set(own_sandboxes)
    demo = load({"initialize": "sleep(60)"})
    with ThreadPoolExecutor() as pool:
        listening = pool.submit(demo.notifications, None)
        call = pool.submit(run, demo, "1")
        until(heard)
        manager.close()
    assert listening.result() == []
    assert "shut down" in str(call.exception())
    assert set(own_sandboxes) <= before


def test_an_extension_that_blocks_its_loop_holds_up_nothing_else(load, monkeypatch):
    entered, released, add = threading.Event(), threading.Event(), Notifications.add

    def stuck(*arguments):
        entered.set()
        assert released.wait(20)
        add(*arguments)

    monkeypatch.setattr(Notifications, "add", stuck)
    noisy, other = load(name="noisy"), load(name="other")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(run, noisy, "send(method='note', params={}) or 'late'")
        assert entered.wait(20)
        assert run(other, "'served'") == "served"
        assert not waiting.done()
        released.set()
        assert waiting.result() == "late"
    assert [note["method"] for note in noisy.notifications()] == ["note"]


def test_a_cancelled_first_call_leaves_only_what_shutdown_ends(load, heard):
    def threads():
        return [thread for thread in threading.enumerate() if thread.name == "fumehood-extension"]

    async def main():
        call = asyncio.create_task(demo.aio.call_tool("run", {"code": "1"}))
        while not threads():
            await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call])
        await demo.aio.shutdown()

    before, demo = set(own_sandboxes), load()
    asyncio.run(main())
    assert (threads(), set(own_sandboxes) - before, demo.health()) == ([], set(), "loaded")
