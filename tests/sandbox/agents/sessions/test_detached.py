import asyncio
import json
import os

import pytest

from fumehood import AsyncSandboxContext, ProcessPlugin, SandboxConfig, SandboxContext
from fumehood.agents.sessions.session import AsyncSessionProcessAdmin
from fumehood.agents.sessions.sync_session import SessionProcessAdmin


@pytest.fixture
def name():
    name = f"admin-{os.urandom(4).hex()}"
    box = SandboxContext.create(name, SandboxConfig(runtime="builtin"))
    yield name
    box.remove()


def test_a_second_program_carries_on_after_the_first_is_killed(name, program):
    first = program(f"""
admin = SessionProcessAdmin(SandboxContext.connect({name!r}), "chat", frame="main")
admin.start("reader", "head -n 2", signals=["go"]); admin.start("quick", "sleep 0.2")
admin.start("server", "sleep 60")
admin.signal("reader", "go", 1, signal_id="one"); print(flush=True); input()
""")
    assert first.stdout.readline() == "\n"
    first.kill()
    first.wait()
    with SandboxContext.connect(name) as box:
        admin = SessionProcessAdmin(box, "chat", frame="main")
        assert [wake.handle.process_id for wake in admin.take_wakes(30)] == ["quick"]
        assert admin.start("reader", "head -n 2", signals=["go"]).status == "running"
        admin.signal("reader", "go", 1, signal_id="one")
        admin.signal("reader", "go", 2)
        (woken,) = admin.take_wakes(30)
        assert [json.loads(line)["payload"] for line in woken.result.stdout.splitlines()] == [1, 2]
        assert [(h.process_id, h.status) for h in admin.cancel_all()] == [("server", "cancelled")]


def test_async_use_and_tools_through_a_keeper(name):
    async def main():
        async with await AsyncSandboxContext.connect(name) as box:
            admin = AsyncSessionProcessAdmin(box, "chat", env={"A": "1"})
            await asyncio.gather(*(admin.start("job", "echo $A >> log") for _ in range(5)))
            await admin.await_process("job")
            plugin = ProcessPlugin.with_context(box, admin=admin)
            return await plugin.acall("run_command", {"command": "cat log"})

    assert asyncio.run(main()).data["stdout"] == "1\n"
