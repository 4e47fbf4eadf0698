"""File operations, as jobs in the guest. A failure travels as plain data."""

import asyncio
import errno
import itertools
import os
import weakref
from typing import Any

from fumehood.base.guest.follower import Follower
from fumehood.base.hub.loop import in_background
from fumehood.capabilities.commands.launch import to_bytes
from fumehood.holder.sandbox import HeldSandbox, operation
from fumehood.policies.errors import SandboxClosedError
from fumehood.runtimes.guest import wire

STALL_SECONDS = 300.0  # a command can stop a job's process, and must not hang the caller
_MOST_COMPLAINT = 8200
_WRITING = ("write", "unpack", "mkdir", "remove")

_numbers = itertools.count(1)
_jobs: "weakref.WeakKeyDictionary[HeldSandbox, dict[int, _Job]]" = weakref.WeakKeyDictionary()


class _Job:
    def __init__(self, sandbox: HeldSandbox, verb: str, path: str, numbers: list[int]) -> None:
        self.path = path
        self.settles = False  # whether its end counts as a command's, for the workspace
        self._complaint = b""
        self._exit: wire.Exit | None = None
        argv = [verb.encode(), to_bytes("the path", path), *(b"%d" % n for n in numbers)]
        flags = wire.SpawnFlag.FILE_OPERATION | wire.SpawnFlag.WITH_STDIN
        spawn = wire.spawn_body(os.fsencode(sandbox.launcher.cwd), argv, [], flags)
        self.channel = sandbox.link.open_channel(spawn, self)
        self.follower = Follower(self.channel)

    def on_output(self, stream: int, data: bytes) -> None:
        if stream == wire.Stream.STDOUT:
            self.follower.hold(stream, data)
        else:  # given no credit, so a flood of it ends
            self._complaint = (self._complaint + data)[:_MOST_COMPLAINT]

    def on_exit(self, exit: wire.Exit | None) -> None:
        self._exit = exit

    def on_gone(self) -> None:
        pass

    async def feed(self, data: bytes, more: bool) -> None:
        await self.channel.write(data)
        if not more:
            await self.channel.close_input()

    def failure(self) -> list[Any] | None:
        """An errno, a path and perhaps a message."""
        if not self._exit:
            raise SandboxClosedError("the sandbox ended during a file operation; open a new one")
        if self._exit.start_errno:
            return [self._exit.start_errno, self.path]
        if not self._exit.code:
            return None
        number, _, path = self._complaint.partition(b" ")
        if number.isdigit() and len(number) < 4:
            return [int(number), os.fsdecode(path)]
        return [errno.EIO, self.path, "The operation was killed (is limits.memory used up?)"]


@operation
async def file_start(
    sandbox: HeldSandbox, verb: str, path: str, numbers: list[int], data: bytes, more: bool
) -> dict[str, Any]:
    """Start a job, and take its first step. See `file_step`."""
    sandbox.check_open()
    sandbox.audit("file", call=verb, path=path)
    await sandbox.recorder.written()
    await sandbox.workspace.before_command()
    settles = verb in _WRITING or sandbox.container.broker is not None
    return await start_job(sandbox, verb, path, numbers, data, more, settles)


async def start_job(
    sandbox: HeldSandbox,
    verb: str,
    path: str,
    numbers: list[int],
    data: bytes,
    more: bool,
    settles: bool = False,
) -> dict[str, Any]:
    """The holder's own jobs start here: they are not put on record, and work until the very end."""
    number = next(_numbers)
    job = _jobs.setdefault(sandbox, {})[number] = _Job(sandbox, verb, path, numbers)
    job.settles = settles
    if verb == "pick":  # it answers while it reads, so neither side may wait for the other
        in_background(job.feed(data, more))
        return await file_step(sandbox, number)
    return await file_step(sandbox, number, data, more)


@operation
async def file_step(
    sandbox: HeldSandbox, job: int, data: bytes | None = None, more: bool = False
) -> dict[str, Any]:
    """Give input and, unless `more` is to come, take output. `job` is None after the last."""
    running = _jobs[sandbox][job]
    channel, pieces = running.channel, []
    try:
        async with asyncio.timeout(STALL_SECONDS):
            if data is not None:
                await running.feed(data, more)
            if not more:
                pieces = await running.follower.take()
    except TimeoutError:
        await file_cancel(sandbox, job)
        stalled = f"The sandbox made no progress for {STALL_SECONDS:g} s"
        return {"job": None, "data": b"", "failure": [errno.ETIMEDOUT, running.path, stalled]}
    except BaseException:
        await file_cancel(sandbox, job)
        raise
    answer = {"job": job, "data": b"".join(piece for _, piece in pieces)}
    if channel.exited:
        _forget(sandbox, job)
        answer |= {"job": None, "failure": running.failure()}
        if running.settles:
            await sandbox.workspace.after_command()
    return answer


@operation
async def file_cancel(sandbox: HeldSandbox, job: int) -> None:
    if running := _jobs.get(sandbox, {}).get(job):
        running.channel.stop(grace=0)
        try:
            await running.channel.changed.until(lambda: running.channel.gone)
        finally:
            _forget(sandbox, job)


def _forget(sandbox: HeldSandbox, job: int) -> None:
    _jobs[sandbox].pop(job, None)
