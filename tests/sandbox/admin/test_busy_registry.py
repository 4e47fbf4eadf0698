"""The async admin, while another program holds the registry's write lock."""

import contextlib
import subprocess
import sys

import anyio
import pytest

from fumehood.admin.session import AsyncSessionProcessAdmin

# It lets go by itself in the end, so that a stalled loop fails a test and does not hang it.
_HOLD = """
import select, sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.execute("BEGIN IMMEDIATE")
print(flush=True)
select.select([sys.stdin], [], [], 20)
"""

on_each_loop = pytest.mark.parametrize("backend", ["asyncio", "trio"])


@contextlib.contextmanager
def held(sandbox):
    argv = [sys.executable, "-c", _HOLD, sandbox.registry._store.db.path]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"\n"
        yield


@on_each_loop
def test_the_loop_runs_while_a_write_waits(admin, sandbox, backend):
    async def main():
        waiting = AsyncSessionProcessAdmin(sandbox, "chat")
        async with anyio.create_task_group() as tasks:
            with held(sandbox):
                tasks.start_soon(lambda: waiting.start("ci", external=True))
                await anyio.sleep(0.1)
                assert await waiting.list_handles() == []

    anyio.run(main, backend=backend)
    assert [handle.process_id for handle in admin.list_handles()] == ["ci"]


@on_each_loop
def test_a_cancelled_wait_loses_no_wake_and_takes_no_id(admin, sandbox, backend):
    admin.start("ci", external=True)
    admin.complete_external("ci")

    async def main():
        waiting = AsyncSessionProcessAdmin(sandbox, "chat")
        with held(sandbox):
            for call in (waiting.take_wakes, lambda: waiting.start("job", "true")):
                with anyio.move_on_after(0.1) as scope:
                    await call()
                assert scope.cancelled_caught

    anyio.run(main, backend=backend)
    assert [wake.handle.process_id for wake in admin.take_wakes()] == ["ci"]
    assert [handle.process_id for handle in admin.list_all_handles()] == ["ci"]


@on_each_loop
def test_a_cancelled_start_leaves_no_row_that_nothing_runs(admin, sandbox, backend):
    async def main():
        with anyio.move_on_after(0) as scope:  # takes effect at the sandbox's start
            await AsyncSessionProcessAdmin(sandbox, "chat").start("job", "true")
        assert scope.cancelled_caught

    assert admin.list_handles() == []
    anyio.run(main, backend=backend)
    assert admin.list_all_handles() == []
