"""A call that starts something leaves nothing running, at whatever moment it is cancelled."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from fumehood import AsyncSandboxContext, SandboxClosedError, SandboxConfig, SandboxContext
from fumehood.base.rpc import operations
from fumehood.state.registry import sandboxes
from support import eventually


@pytest.fixture(params=["own", "detached"])
def box(request, open_builtin):
    if request.param == "own":
        yield open_builtin()
        return
    detached = SandboxContext.create("interrupted", SandboxConfig(runtime="builtin"))
    yield detached
    detached.remove()


async def cancel_as_it_is_answered(call, has_started):
    """This loop stands still until the holder has done the work, so the answer is never seen."""
    task = asyncio.ensure_future(call)
    await asyncio.sleep(0)
    with ThreadPoolExecutor(1) as watcher:
        watcher.submit(eventually, has_started).result()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@pytest.mark.parametrize("is_undone", [True, False])
def test_a_spawn_whose_answer_is_never_seen(box, monkeypatch, is_undone):
    if not is_undone:
        monkeypatch.setattr(operations, "UNDO", {})
    box.start()

    def has_started():
        return box.run_command("test -e /tmp/started").ok

    spawn = box.aio.spawn("touch /tmp/started; sleep 600", process_id="it")
    asyncio.run(cancel_as_it_is_answered(spawn, has_started))
    assert box.process("it").status == ("cancelled" if is_undone else "running")


def test_a_cancellation_at_any_moment(box):
    async def cancel_after(seconds, call):
        task = asyncio.ensure_future(call)
        await asyncio.sleep(seconds)
        if not task.cancel():
            await box.aio.registry.get(task.result().pid).aio.kill("SIGKILL")
        await asyncio.wait([task])

    async def work():
        for step in range(25):
            await cancel_after(step * 0.0002, box.aio.spawn("sleep 600"))
            await cancel_after(step * 0.0005, box.aio.open_shell())

    box.start()
    asyncio.run(work())
    assert any(info.status == "cancelled" for info in box.processes(all=True))
    assert box.processes() == []


def test_a_forward_whose_answer_is_never_seen(box):
    box.start()
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    async def work():
        holder = await box.aio.client.holder()  # `forward` would first take the loop several turns
        await cancel_as_it_is_answered(holder.open_forward(port=8000, host_port=port), is_listening)

    asyncio.run(work())
    assert not is_listening()


def test_a_detached_sandbox_whose_creator_is_cancelled(open_builtin):
    db = open_builtin().registry.store.db
    create = AsyncSandboxContext.create("unwanted", SandboxConfig(runtime="builtin"))
    asyncio.run(
        cancel_as_it_is_answered(create, lambda: sandboxes.select(db, "name = ?", "unwanted"))
    )
    with pytest.raises(SandboxClosedError, match="no sandbox named"):
        SandboxContext.connect("unwanted")
