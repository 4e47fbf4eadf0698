"""A start that is cancelled as the holder answers leaves nothing running."""

import asyncio

import pytest

from fumehood import AsyncSessionProcessAdmin, ProcessPlugin
from fumehood.base.rpc.local import LocalStub


def start(box):
    return AsyncSessionProcessAdmin(box, "chat").start("job", "sleep 600")


def call(tool, groups=(), **arguments):
    return lambda box: ProcessPlugin.with_context(box, groups=groups).acall(tool, arguments)


@pytest.mark.parametrize(
    ("begin", "operation"),
    [
        (start, "spawn"),
        (start, "relay_events"),
        (call("run_command", command="sleep 600", wait=False), "spawn"),
        (call("run_command", "handles", command="sleep 600", wait=False), "relay_events"),
        (call("open_shell"), "open_shell"),
    ],
)
def test_nothing_is_left_running(sandbox, monkeypatch, begin, operation):
    send = LocalStub.send

    async def cancelled_as_it_answers(stub, name, *rest):
        await send(stub, name, *rest)
        if name == operation:
            assert sandbox.processes()
            raise asyncio.CancelledError

    monkeypatch.setattr(LocalStub, "send", cancelled_as_it_answers)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(begin(sandbox))
    assert [info.status for info in sandbox.processes(all=True)] == ["cancelled"]
