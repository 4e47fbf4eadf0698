"""The holder's end of a file operation: runs it as a job in the guest."""

import asyncio
import errno
import itertools
import os
import posixpath
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from fumehood.base.guest.channel import Channel
from fumehood.base.guest.connection import GuestConnection
from fumehood.base.guest.follower import Follower
from fumehood.base.hub.loop import in_background
from fumehood.base.rpc.operations import FileOperations, FileStep
from fumehood.policies.errors import SandboxClosedError
from fumehood.policies.spec import User
from fumehood.runtimes.guest import wire

OnEnd = Callable[[], Awaitable[None]] | None

STALL_SECONDS = 300.0  # a command can stop a job's process, and must not hang the caller
_CANCEL_SECONDS = 30.0  # for a job to finish a copy that must not stop halfway
_MAX_ERROR_BYTES = 8200
_ON_VOLUMES = ("save", "stamp", "measure", "fill", "hold")  # these have the guest's own ids
_NO_SPACE = "No space left in the sandbox (remove files, or raise limits.scratch)"


class ScratchRoom(Protocol):
    """What a job that writes needs of the bound on scratch."""

    def room_at(self, path: str) -> int: ...

    async def check(self, ending: Channel | None = None) -> None: ...


class _Job:
    def __init__(
        self, guest: GuestConnection, spawn: bytes, verb: str, path: str, on_end: OnEnd
    ) -> None:
        self.verb, self.path, self.on_end = verb, path, on_end
        self.fed_bytes = 0
        self.room: int | None = None  # that scratch had for it
        self._error_text = b""
        self._exit: wire.Exit | None = None
        self.channel = guest.open_channel(spawn, self)
        self.follower = Follower(self.channel)

    def on_output(self, stream: int, data: bytes) -> None:
        if stream == wire.Stream.STDOUT:
            self.follower.buffer(stream, data)
        else:  # stderr gets no credit, so the guest cannot flood us with it
            self._error_text = (self._error_text + data)[:_MAX_ERROR_BYTES]

    def on_exit(self, exit: wire.Exit | None) -> None:
        self._exit = exit

    def on_gone(self) -> None:
        pass

    async def feed(self, data: bytes, more: bool) -> None:
        if self.verb == "write":  # each piece goes after its size, and a size of 0 is the end
            size = wire.NUMBER.pack(len(data)) if data else b""
            data = b"".join((size, data, b"" if more else wire.NUMBER.pack(0)))
        await self.channel.write(data)
        if not more:
            await self.channel.close_input()

    def failure(self) -> list[Any] | None:
        """Return `[errno, path]`, perhaps with a message added, or None if the job succeeded."""
        if not self._exit:
            raise SandboxClosedError(
                "the sandbox ended during a file operation; open a new one, or try again if it "
                "was restored"
            )
        if self._exit.start_errno:
            return [self._exit.start_errno, self.path]
        if not self._exit.code:
            return None
        number, _, path = self._error_text.partition(b" ")
        if number.isdigit() and len(number) < 4:
            return [int(number), os.fsdecode(path)]
        return [errno.EIO, self.path, "The operation was killed (is limits.memory used up?)"]


# Shared by all sandboxes, so that no job after a restore has the number of one before it.
_numbers = itertools.count(1)


class FileJobs(FileOperations):
    """One sandbox's running jobs. Relative paths start at `cwd`.

    What a job makes belongs to `usual_user`, if there is one. The holder's own jobs keep root's
    rights all the same, so that they reach what any user wrote.
    """

    def __init__(self, guest: GuestConnection, cwd: str, usual_user: User | None = None) -> None:
        self._guest, self._cwd, self._usual_user = guest, cwd, usual_user
        self.scratch: ScratchRoom | None = None
        self._jobs: dict[int, _Job] = {}

    async def file_start(
        self,
        *,
        verb: str,
        path: str,
        numbers: list[int],
        data: bytes,
        more: bool,
        user: str | None = None,
    ) -> FileStep:
        assert user is None
        spawn = self._spawn_body(verb, path, numbers, wire.SpawnFlag.KEEPS_RIGHTS, None)
        return await self._start(_Job(self._guest, spawn, verb, path, None), data, more)

    async def start_for_client(
        self,
        call: tuple[str, str, list[int]],
        data: bytes,
        more: bool,
        user: User | None,
        on_end: OnEnd,
    ) -> FileStep:
        """Start a job with only its user's rights. `on_end` is awaited before its last answer."""
        spawn = self._spawn_body(*call, 0, user)
        return await self._start(_Job(self._guest, spawn, *call[:2], on_end), data, more)

    def _spawn_body(
        self, verb: str, path: str, numbers: list[int], flags: int, user: User | None
    ) -> bytes:
        argv = [verb.encode(), path.encode(errors="surrogateescape"), *(b"%d" % n for n in numbers)]
        flags |= wire.SpawnFlag.FILE_OPERATION | wire.SpawnFlag.WITH_STDIN
        if verb in ("hold", "save") or (verb == "measure" and numbers[1]):
            flags |= wire.SpawnFlag.HOLDS_OTHERS
        user = None if verb in _ON_VOLUMES else user or self._usual_user
        return wire.spawn_body(os.fsencode(self._cwd), argv, [], flags, user=user)

    async def _start(self, job: _Job, data: bytes, more: bool) -> FileStep:
        number = next(_numbers)
        self._jobs[number] = job
        if job.verb == "pick":  # `pick` writes while it reads, so feed it in the background
            in_background(job.feed(data, more))
            return await self.file_step(job=number)
        return await self.file_step(job=number, data=data, more=more)

    async def file_step(
        self, *, job: int, data: bytes | None = None, more: bool = False
    ) -> FileStep:
        if job not in self._jobs:
            raise SandboxClosedError("the sandbox was restored during this transfer; try again")
        running, pieces = self._jobs[job], []
        try:
            if data and not await self._has_room(running, len(data)):
                await self.file_cancel(job=job)
                no_space = [errno.ENOSPC, running.path, _NO_SPACE]
                return {"job": None, "data": b"", "failure": no_space}
            async with asyncio.timeout(STALL_SECONDS):
                if data is not None:
                    await running.feed(data, more)
                if not more:
                    pieces = await running.follower.take()
        except TimeoutError:
            await self.file_cancel(job=job)
            stalled = f"The sandbox made no progress for {STALL_SECONDS:g} s"
            return {"job": None, "data": b"", "failure": [errno.ETIMEDOUT, running.path, stalled]}
        except BaseException:
            await self.file_cancel(job=job)
            raise
        output = b"".join(piece for _, piece in pieces)
        if not running.channel.exited:
            return {"job": job, "data": output}
        self._jobs.pop(job, None)
        failure = running.failure()
        if running.on_end:
            await running.on_end()
        return {"job": None, "data": output, "failure": failure}

    async def _has_room(self, job: _Job, size: int) -> bool:
        if not self.scratch or job.verb not in ("write", "unpack"):
            return True
        path = posixpath.normpath(posixpath.join(self._cwd, job.path))
        job.fed_bytes += size
        job.room = self.scratch.room_at(path) if job.room is None else job.room
        if job.fed_bytes > job.room:  # files may have been removed since the last walk
            await self.scratch.check(job.channel)
            job.room = max(job.room, self.scratch.room_at(path))
        return job.fed_bytes <= job.room

    async def file_cancel(self, *, job: int) -> None:
        if running := self._jobs.get(job):
            running.channel.stop(grace=_CANCEL_SECONDS)
            try:
                await running.channel.changed.until(lambda: running.channel.gone)
            finally:
                self._jobs.pop(job, None)
