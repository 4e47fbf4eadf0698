"""The async admin, while another program holds the registry's write lock."""

import asyncio
import contextlib
import subprocess
import sys

import pytest
import trio

from fumehood.agents.sessions.session import AsyncSessionProcessAdmin

# It lets go by itself in the end, so that a stalled loop fails a test and does not hang it.
_HOLD = """
import select, sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.execute("BEGIN IMMEDIATE")
print(flush=True)
select.select([sys.stdin], [], [], 20)
"""


@contextlib.contextmanager
def held(sandbox):
    argv = [sys.executable, "-c", _HOLD, sandbox.registry.store.db.path]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"\n"
        yield


def test_the_loop_runs_while_a_write_waits(admin, sandbox):
    async def main():
        waiting = AsyncSessionProcessAdmin(sandbox, "chat")
        with held(sandbox):
            starting = asyncio.create_task(waiting.start("ci", external=True))
            await asyncio.sleep(0.1)
            assert not starting.done()
        await starting

    assert admin.list_handles() == []
    asyncio.run(main())
    assert [handle.process_id for handle in admin.list_handles()] == ["ci"]


def test_a_cancelled_wait_loses_no_wake_and_takes_no_id(admin, sandbox):
    admin.start("ci", external=True)
    admin.complete_external("ci")

    async def main():
        waiting = AsyncSessionProcessAdmin(sandbox, "chat")
        with held(sandbox):
            for call in (waiting.take_wakes, lambda: waiting.start("job", "true")):
                with trio.move_on_after(0.1) as scope:
                    await call()
                assert scope.cancelled_caught

    trio.run(main)
    assert [wake.handle.process_id for wake in admin.take_wakes()] == ["ci"]
    assert [handle.process_id for handle in admin.list_all_handles()] == ["ci"]


def test_a_start_cancelled_before_its_spawn_leaves_no_row(admin, sandbox):
    async def main():
        with trio.fail_after(0):
            await AsyncSessionProcessAdmin(sandbox, "chat").start("job", "true")

    assert admin.list_handles() == []
    with pytest.raises(trio.TooSlowError):
        trio.run(main)
    assert admin.list_all_handles() == []
