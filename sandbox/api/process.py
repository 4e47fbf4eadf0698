"""A handle on one process of the registry."""

import re

from fumehood.api import arguments
from fumehood.api.output import Delivery, check_stream, result_of
from fumehood.api.routing import check_reachable, holder_by_id
from fumehood.base.descriptors import methods_report_shortage
from fumehood.base.hub.bridge import sleep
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
from fumehood.base.rpc.operations import Holder
from fumehood.base.rpc.stub import NO_HOLDER, unless_closed
from fumehood.base.rpc.watchdog import HolderStoppedError
from fumehood.base.text import decode, whole_characters
from fumehood.base.timeouts import Deadline
from fumehood.policies.errors import ProcessEndedError, UnknownProcessError, WaitTimeoutError
from fumehood.state.folder import StateFolder
from fumehood.state.registry import processes

READ_BYTES = 1 << 20
_LONGEST_MATCH = 64 << 10
_POLL_SECONDS = 0.05


@methods_report_shortage
class AsyncProcess:
    """A command that runs, or ran, in a sandbox: much as `subprocess.Popen`, for asyncio and trio.

    Its output is stored as it comes, so it can be read at any time, also after the sandbox has
    closed. Get one from `AsyncSandboxContext.spawn` or `AsyncSandboxContext.process`.

    Attributes:
        pid: Its number in the registry. This is not its pid in the sandbox or on the host.
        process_id: The name that it was given, or `process-PID`.
    """

    def __init__(
        self,
        store: StateFolder,
        pid: int,
        process_id: str | None,
        holder: Holder,
        delivery: Delivery | None = None,
        owner: object = None,
    ) -> None:
        self.pid = pid
        self.process_id = process_id or f"process-{pid}"
        # For fumehood's own upper layers.
        self.store = store
        self.holder = holder
        self.owner = owner  # keeps the client alive; its sandbox closes when it is collected
        self._delivery = delivery

    def __repr__(self) -> str:
        return f"<process {self.pid} {self.process_id!r}>"

    @property
    def info(self) -> ProcessInfo:
        """Its record in the registry, as of now.

        Raises:
            UnknownProcessError: The record has been pruned.
        """
        info = processes.find(self.store.db, None, self.pid)
        if info is None:
            raise UnknownProcessError(f"the record of process {self.pid} has been pruned")
        return info

    @property
    def status(self) -> Status:
        """`running`, `completed`, `failed`, `cancelled`, or `abandoned` if its holder died."""
        return self.info.status

    async def wait(self, timeout: float | None = None) -> Result:
        """Wait for the command to end. Its `on_output` callback, if any, is called from here.

        Args:
            timeout: The most seconds to wait. None waits without end.

        Returns:
            How it ended, and its output.

        Raises:
            WaitTimeoutError: The time ran out. The command goes on.
        """
        deadline = Deadline(arguments.seconds(timeout))
        ending = None
        if await self._deliver_output(deadline):
            ending = await self._await_ending(deadline.left)
        if not ending and not deadline.passed:
            await check_reachable(self.store, self.info.sandbox_id)
        while not ending and not deadline.passed:  # there is no holder to ask, so poll the registry
            await sleep(min(_POLL_SECONDS, deadline.left or _POLL_SECONDS))
            ending = self.info.ending
        if not ending:
            raise WaitTimeoutError(f"process {self.pid} is still running after {timeout:g} s")
        return result_of(self.store, self.pid, ending)

    async def _await_ending(self, timeout: float | None) -> Ending | None:
        try:
            ending_data = await unless_closed(self.holder.wait(pid=self.pid, timeout=timeout))
        except HolderStoppedError:
            if ending := self.info.ending:
                return ending
            raise
        return Ending.from_dict(ending_data) if ending_data else self.info.ending

    async def _deliver_output(self, deadline: Deadline) -> bool:
        """Pass output to the `on_output` callback until it ends. Return False on a timeout."""
        while self._delivery:
            pieces = await unless_closed(self.holder.take(pid=self.pid, timeout=deadline.left))
            for stream, data in pieces or ():
                await self._delivery.deliver(STREAMS[stream - 1], data)
            if pieces is None:
                self._delivery = None
            elif deadline.passed and self.status == "running":
                return False
        return True

    async def _await_output(self, seen: list[int | None], timeout: float | None) -> bool:
        """Wait for output beyond the sizes in `seen`. Return False if no more can come."""
        grown = self.holder.await_output(pid=self.pid, seen=seen, timeout=timeout)
        try:
            return bool(await unless_closed(grown))
        except HolderStoppedError:
            if timeout != 0:
                raise
            return True  # what is stored can be read without the holder

    async def read(
        self,
        offset: int = 0,
        *,
        stream: StreamName = "stdout",
        limit: int = READ_BYTES,
        timeout: float | None = 0,
    ) -> Chunk:
        """Read stored output by its position. Reading consumes nothing.

        Args:
            offset: Where to start, in bytes. Pass the last chunk's `next_offset` to go on.
            stream: `stdout` or `stderr`.
            limit: The most bytes to return.
            timeout: The most seconds to wait for there to be any. None waits without end.

        Returns:
            The next piece, which never ends inside a character. With `timeout=None`, an empty one
            means that no more will come.

        Raises:
            UsageError: An argument is out of range.
        """
        arguments.count("offset", offset)
        arguments.count("limit", limit, 1)
        spool = self.store.spool(self.pid, check_stream(stream))
        deadline = Deadline(arguments.seconds(timeout))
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
            may_grow = await self._await_output(seen, wait)

    async def wait_for_output(
        self,
        pattern: str | re.Pattern[str],
        timeout: float | None = 30,
        *,
        stream: StreamName | None = None,
    ) -> re.Match[str]:
        """Wait until the command has printed something, such as a server's "Listening".

        Args:
            pattern: Plain text, or a compiled regular expression. A match can be 64 KiB long.
            timeout: The most seconds to wait. None waits without end.
            stream: `stdout` or `stderr`. None searches both, from their start.

        Returns:
            The first match.

        Raises:
            ProcessEndedError: The command ended without printing it.
            WaitTimeoutError: The time ran out. The command goes on.
        """
        sought = repr(pattern)
        if not isinstance(pattern, re.Pattern):
            sought = f"the text {pattern!r} (for a regular expression, pass re.compile(...))"
            pattern = re.compile(re.escape(arguments.text("the pattern", pattern)))
        deadline, may_grow = Deadline(arguments.seconds(timeout)), True
        seen = {name: 0 for name in STREAMS if stream is None or name == check_stream(stream)}
        while True:
            found_more = False
            for name, offset in seen.items():
                spool = self.store.spool(self.pid, name)
                start, data = spool.read(offset, READ_BYTES)
                before = spool.pieces(max(0, start - _LONGEST_MATCH), start)
                if match := pattern.search(decode((before[-1][1] if before else b"") + data)):
                    return match
                seen[name] = start + len(data)
                found_more |= len(data) == READ_BYTES or start > offset
            if not found_more and not may_grow:
                raise ProcessEndedError(self._no_match(sought, "ended without printing"))
            if deadline.passed:
                raise WaitTimeoutError(
                    self._no_match(sought, f"ran {timeout:g} s without printing")
                )
            if not found_more:
                sizes = [seen.get(name) for name in STREAMS]
                may_grow = await self._await_output(sizes, deadline.left)

    def _no_match(self, sought: str, what: str) -> str:
        spools = [self.store.spool(self.pid, name) for name in STREAMS]
        last = b"".join(spool.read(max(0, spool.size() - 300), 300)[1] for spool in spools)
        return f"process {self.pid} {what} {sought}. Its last output: {decode(last)!r}"

    async def write(self, data: str | bytes) -> None:
        """Write to the command's stdin. This waits while the command is not reading.

        Args:
            data: Bytes, or text to send as UTF-8. No newline is added.

        Raises:
            UsageError: It was spawned with neither `stdin=PIPE` nor a terminal.
            ProcessEndedError: It has ended.
        """
        payload = arguments.data(data)
        if self.holder is NO_HOLDER:
            raise ProcessEndedError(f"process {self.pid} has ended, so it takes no more input")
        for start in range(0, len(payload) or 1, READ_BYTES):
            await self.holder.write(pid=self.pid, data=payload[start : start + READ_BYTES])

    async def close_stdin(self) -> None:
        """End the command's input. On a terminal, this types Ctrl-D."""
        await unless_closed(self.holder.close_stdin(pid=self.pid))

    async def resize(self, rows: int, columns: int) -> None:
        """Resize the command's terminal, if it has one.

        Args:
            rows: The new height, from 1 to 1000.
            columns: The new width, from 1 to 1000.

        Raises:
            UsageError: A size is out of range.
        """
        rows, columns = arguments.terminal_size((rows, columns))
        await unless_closed(self.holder.resize(pid=self.pid, rows=rows, columns=columns))

    async def kill(self, signal: int | str = "SIGTERM") -> bool:
        """Send a signal to the command and to every process that it started.

        SIGTERM is followed by SIGKILL after a second. Both return once no process is left.

        Args:
            signal: A name such as `SIGINT`, or the signal's number on Linux.

        Returns:
            False if nothing of it was running.

        Raises:
            UsageError: That is no signal.
        """
        number = arguments.signal_number(signal)
        signalled = await unless_closed(self.holder.kill(pid=self.pid, number=number))
        if signalled is None and self.holder is not NO_HOLDER and self.status == "running":
            await check_reachable(self.store, self.info.sandbox_id)
        return bool(signalled)

    async def stats(self) -> Stats:
        """Measure the command together with every process that it started.

        Returns:
            The CPU time so far, and the memory and the count of processes now.
        """
        if measured := await unless_closed(self.holder.measure(pid=self.pid)):
            return Stats(*measured)
        # The process has just ended: wait until its ending is in the registry.
        await unless_closed(self.holder.wait(pid=self.pid, timeout=1))
        ending = self.info.ending
        return Stats(ending.usage.cpu_seconds, 0, 0) if ending else Stats(None, None, None)


def process_of(
    store: StateFolder, info: ProcessInfo, kind: type[AsyncProcess] = AsyncProcess
) -> AsyncProcess:
    """A handle on the process of this record, whichever program holds it."""
    return kind(store, info.pid, info.process_id, holder_by_id(store, info.sandbox_id))
