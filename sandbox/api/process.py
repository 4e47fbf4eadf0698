"""A handle on one process of the registry."""

import contextlib
import re
import time
from typing import Any

from fumehood.api import arguments
from fumehood.api.output import Delivery, check_stream, result_of
from fumehood.api.routing import service_for
from fumehood.base.results import (
    STREAMS,
    Chunk,
    Ending,
    ProcessInfo,
    Result,
    Stats,
    Status,
    StreamName,
)
from fumehood.base.rpc.service import Service
from fumehood.base.text import decode, whole_characters
from fumehood.policies.errors import (
    ProcessEndedError,
    SandboxClosedError,
    UnknownProcessError,
    WaitTimeoutError,
)
from fumehood.state.folder import StateFolder
from fumehood.state.registry import processes

READ_BYTES = 1 << 20
_LONGEST_MATCH = 64 << 10
_POLL_SECONDS = 0.05


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        seconds = arguments.seconds(timeout)
        self._at = None if seconds is None else time.monotonic() + seconds

    @property
    def left(self) -> float | None:
        return None if self._at is None else max(0.0, self._at - time.monotonic())

    @property
    def passed(self) -> bool:
        return self.left == 0


async def pause(seconds: float) -> None:
    import asyncio

    from fumehood.base.hub.bridge import on_hub

    await on_hub(lambda: asyncio.sleep(seconds))


class AsyncProcess:
    """Get one from `spawn`, or from `process` by its pid or process_id."""

    def __init__(
        self,
        store: StateFolder,
        pid: int,
        process_id: str | None,
        service: Service | None,
        delivery: Delivery | None = None,
        owner: object = None,
    ) -> None:
        self.pid = pid
        self.process_id = process_id or f"process-{pid}"
        self._store = store
        self._service = service
        self._delivery = delivery
        self._owner = owner  # a context closes when nothing refers to it

    @classmethod
    def _of(cls, store: StateFolder, info: ProcessInfo) -> "AsyncProcess":
        return cls(store, info.pid, info.process_id, service_for(store, info.sandbox_id))

    def __repr__(self) -> str:
        return f"<process {self.pid} {self.process_id!r}>"

    @property
    def info(self) -> ProcessInfo:
        """Its record, as of now."""
        info = processes.find(self._store.db, None, self.pid)
        if info is None:
            raise UnknownProcessError(f"the record of process {self.pid} has been pruned")
        return info

    @property
    def status(self) -> Status:
        return self.info.status

    async def _ask(self, operation: str, **given: Any) -> Any:
        """None if the holder is gone; the registry then has the last word."""
        if self._service:
            with contextlib.suppress(SandboxClosedError):
                return await self._service.call(operation, pid=self.pid, **given)
        return None

    async def wait(self, timeout: float | None = None) -> Result:
        """Wait for its end. Running out of time raises WaitTimeoutError, and kills nothing."""
        deadline = Deadline(timeout)
        ending = None
        if await self._deliver_output(deadline):
            told = await self._ask("wait", timeout=deadline.left)
            ending = Ending.from_dict(told) if told else self.info.ending
        while not ending and not deadline.passed:  # it has no holder to ask, or just lost it
            await pause(min(_POLL_SECONDS, deadline.left or _POLL_SECONDS))
            ending = self.info.ending
        if not ending:
            raise WaitTimeoutError(f"process {self.pid} is still running after {timeout:g} s")
        return result_of(self._store, self.pid, ending)

    async def _deliver_output(self, deadline: Deadline) -> bool:
        """False if the time ran out first."""
        while self._delivery:
            pieces = await self._ask("take", timeout=deadline.left)
            for stream, data in pieces or ():
                await self._delivery.deliver(STREAMS[stream - 1], data)
            if pieces is None:
                self._delivery = None
            elif deadline.passed and self.status == "running":
                return False
        return True

    async def read(
        self,
        offset: int = 0,
        *,
        stream: StreamName = "stdout",
        limit: int = READ_BYTES,
        timeout: float | None = 0,
    ) -> Chunk:
        """Up to `limit` bytes from `offset`, waiting up to `timeout` for there to be any.

        With `timeout=None`, an empty chunk means that no more will come.
        """
        arguments.count("offset", offset)
        arguments.count("limit", limit, 1)
        spool, deadline = self._store.spool(self.pid, check_stream(stream)), Deadline(timeout)
        may_grow: bool | None = None
        while True:
            start, data = spool.read(offset, limit)
            whole = whole_characters(data)
            if may_grow is False and len(data) < limit:
                whole = len(data)
            elif len(data) == limit:
                whole = whole or limit
            if whole or may_grow is False or (may_grow and deadline.passed):
                ends_cut = whole < len(data) < limit and may_grow is None
                if not ends_cut:
                    return Chunk(stream, start, data[:whole], start - offset)
            seen = [start + len(data) if name == stream else None for name in STREAMS]
            wait = 0 if whole else deadline.left
            may_grow = bool(await self._ask("await_output", seen=seen, timeout=wait))

    async def wait_for_output(
        self,
        pattern: str | re.Pattern[str],
        timeout: float | None = 30,
        *,
        stream: StreamName | None = None,
    ) -> re.Match[str]:
        """Wait until either stream has shown this text, or matches this compiled pattern."""
        sought = repr(pattern)
        if not isinstance(pattern, re.Pattern):
            sought = f"the text {pattern!r} (for a regular expression, pass re.compile(...))"
            pattern = re.compile(re.escape(arguments.text("the pattern", pattern)))
        deadline, may_grow = Deadline(timeout), True
        seen = {name: 0 for name in STREAMS if stream is None or name == check_stream(stream)}
        while True:
            found_more = False
            for name, offset in seen.items():
                spool = self._store.spool(self.pid, name)
                start, data = spool.read(offset, READ_BYTES)
                before = spool.pieces(max(0, start - _LONGEST_MATCH), start)
                if match := pattern.search(decode((before[-1][1] if before else b"") + data)):
                    return match
                seen[name] = start + len(data)
                found_more |= len(data) == READ_BYTES or start > offset
            if not found_more and not may_grow:
                raise ProcessEndedError(self._missed(sought, "ended without printing"))
            if deadline.passed:
                raise WaitTimeoutError(self._missed(sought, f"ran {timeout:g} s without printing"))
            if not found_more:
                sizes = [seen.get(name) for name in STREAMS]
                may_grow = await self._ask("await_output", seen=sizes, timeout=deadline.left)

    def _missed(self, sought: str, what: str) -> str:
        spools = [self._store.spool(self.pid, name) for name in STREAMS]
        last = b"".join(spool.read(max(0, spool.size() - 300), 300)[1] for spool in spools)
        return f"process {self.pid} {what} {sought}. Its last output: {decode(last)!r}"

    async def write(self, data: str | bytes) -> None:
        """Write to a process spawned with `stdin=PIPE`. Waits while it is not reading."""
        payload = arguments.data(data)
        if not self._service:
            raise ProcessEndedError(f"process {self.pid} has ended, so it takes no more input")
        for start in range(0, len(payload) or 1, READ_BYTES):
            part = payload[start : start + READ_BYTES]
            await self._service.call("write", pid=self.pid, data=part)

    async def close_stdin(self) -> None:
        await self._ask("close_stdin")

    async def resize(self, rows: int, columns: int) -> None:
        """Resize the terminal of a process that has one."""
        rows, columns = arguments.terminal_size((rows, columns))
        await self._ask("resize", rows=rows, columns=columns)

    async def kill(self, signal: int | str = "SIGTERM") -> bool:
        """Signal its whole tree; False if none of it was running.

        SIGTERM is followed by SIGKILL after a second, and both return once the tree is empty.
        """
        return bool(await self._ask("kill", number=arguments.signal_number(signal)))

    async def stats(self) -> Stats:
        """CPU time so far, memory now and the process count, of its whole tree."""
        if measured := await self._ask("measure"):
            return Stats(*measured)
        await self._ask("wait", timeout=1)  # its ending may be on its way to the registry
        ending = self.info.ending
        return Stats(ending.usage.cpu_seconds, 0, 0) if ending else Stats(None, None, None)

    async def _cancel(self) -> None:
        if self._service:
            with contextlib.suppress(SandboxClosedError):
                await self._service.finish("cancel", pid=self.pid)
