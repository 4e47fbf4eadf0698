"""One command in the registry: its spool, its timeout and its ending."""

import asyncio
import errno
import logging
import os
import signal
import time
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

from fumehood.base.guest.channel import GRACE_SECONDS, Channel, JobDeadline
from fumehood.base.guest.connection import GuestConnection
from fumehood.base.guest.follower import Follower
from fumehood.base.hub.loop import hub, in_background
from fumehood.base.results import STREAMS, Blocked, Ending, Reason, Usage
from fumehood.base.timeouts import UNLIMITED
from fumehood.capabilities.commands.flood import FloodBuffer
from fumehood.capabilities.commands.memory_kills import MemoryKills
from fumehood.capabilities.disk.bound import ScratchBound
from fumehood.capabilities.refusals.failure import Failure
from fumehood.capabilities.refusals.refusals import Refusals
from fumehood.capabilities.workspace.guard import WorkspaceGuard
from fumehood.policies.errors import StateError
from fumehood.runtimes.guest import wire
from fumehood.state import hub_writes
from fumehood.state.audit.recorder import Recorder
from fumehood.state.audit.typing_record import TypingRecord
from fumehood.state.folder import StateFolder
from fumehood.state.registry import processes
from fumehood.state.registry.database import BusyError
from fumehood.state.spool import SpoolWriter

MAX_POSTPONED_SECONDS = 600.0  # the most that questions add to one timeout

_LATE_SECONDS = 0.1  # if an ending is read this late, the holder stalled: use the guest's time
_LIMIT_BY_ERRNO = {
    errno.EAGAIN: Blocked("processes", "the sandbox's process table is full", "limits.processes"),
    errno.ENOMEM: Blocked("memory", "the sandbox's memory is full", "limits.memory"),
}


class CountsAtStart(NamedTuple):
    """The sandbox's counts when a command began."""

    refusals: int
    notices: int
    scratch_limits: int


class TimeLimit(NamedTuple):
    seconds: float
    blocked: Blocked | None  # reported on a timeout; set only if the policy chose the limit


class CommandContext(Protocol):
    """What a command needs of its sandbox."""

    store: StateFolder
    guest: GuestConnection
    memory_kills: MemoryKills
    scratch: ScratchBound
    output_cap: int | None
    max_timeout: float | None
    closing: bool
    end_cause: str | None
    recorder: Recorder
    refusals: Refusals
    workspace: WorkspaceGuard

    def mark(self) -> CountsAtStart: ...

    def blocked_since(self, mark: CountsAtStart, code: int | None) -> list[Blocked]: ...

    def forget(self, command: "Command") -> None: ...


class Command:
    """A command in the guest, from its start until its whole tree has ended."""

    channel: Channel
    scope: str
    _line: str | list[str]

    def __init__(
        self,
        sandbox: CommandContext,
        pid: int,
        has_terminal: bool = False,
        time_limit: TimeLimit | None = None,
        cwd: str = "",
    ) -> None:
        self.sandbox = sandbox
        self.cwd = cwd
        self.pid = pid
        self.ending: Ending | None = None  # set after the ending is written to the registry
        self.follower: Follower | None = None
        self.stdin_open = False
        self.has_terminal = has_terminal
        self.spools = {
            number: SpoolWriter(sandbox.store.spool(pid, stream), sandbox.output_cap)
            for number, stream in enumerate(STREAMS, wire.Stream.STDOUT)
        }
        self._floods: dict[int, FloodBuffer] = {}
        self._blocked: list[Blocked] = []
        self._stopped_for: Reason | None = None
        self._time_limit = time_limit
        # Programs on a terminal, shells above all, ignore TERM but respect a hang-up.
        self._stop_signal = signal.SIGHUP if has_terminal else signal.SIGTERM
        self._timer: asyncio.TimerHandle | None = None
        self._postponed = 0.0
        self._mark = sandbox.mark()
        self._began = time.monotonic()
        self._recorded_bytes = 0
        self._left_processes = False

    @property
    def sizes(self) -> tuple[int, int]:
        return self.spools[1].size, self.spools[2].size

    @cached_property
    def typing(self) -> TypingRecord:
        return TypingRecord(self.spools[1], partial(self.audit, "input"))

    def audit(self, event: str, **fields: Any) -> None:
        self.sandbox.recorder.note(event, scope=self.scope, pid=self.pid, **fields)

    @property
    def activity(self) -> Hashable | None:
        """A key that changes when the command ends. None once its whole tree has."""
        return None if self.channel.gone else (self.pid, self.channel.exited)

    @property
    def line(self) -> str | list[str]:
        """What it is running, as its caller gave it."""
        return self._line

    def begin(self, scope: str, line: str | Sequence[str], spawn: bytes, follow: bool) -> None:
        self.scope, self._line = scope, line if isinstance(line, str) else list(line)
        self.sandbox.memory_kills.catch_up()
        deadline = (
            JobDeadline(self._time_limit.seconds, self._stop_signal) if self._time_limit else None
        )
        self.channel = self.sandbox.guest.open_channel(spawn, self, deadline)
        self.follower = Follower(self.channel) if follow else None
        if follow and not self.has_terminal:  # its reader does not need the spools until the end
            notify = self.channel.changed.notify
            self._floods = {n: FloodBuffer(spool, notify) for n, spool in self.spools.items()}
        if self._time_limit:  # the guest is not trusted, so the limit is also enforced from here
            self._timer = hub().loop.call_later(self._time_limit.seconds, self.stop, "timeout")

    def postpone_timeout(self, seconds: float) -> None:
        """Give back time that a person took to answer."""
        if not (self._timer and self._time_limit) or self._stopped_for or self.channel.exited:
            return
        seconds = min(seconds, self._most_postponed(self._time_limit.seconds) - self._postponed)
        loop = hub().loop
        if seconds > 0 and (left := self._timer.when() - loop.time()) > 0:
            self._postponed += seconds
            self._timer.cancel()
            self._timer = loop.call_later(left + seconds, self.stop, "timeout")
            self.channel.set_deadline(JobDeadline(left + seconds, self._stop_signal))

    def _most_postponed(self, timeout: float) -> float:
        return min(MAX_POSTPONED_SECONDS, (self.sandbox.max_timeout or UNLIMITED) - timeout)

    def stop(self, reason: Reason | None, grace: float = GRACE_SECONDS) -> None:
        """End the whole tree. With no `reason`, the process's own status gives the reason."""
        self._stopped_for = self._stopped_for or reason
        self.channel.stop(self._stop_signal, grace)

    async def stop_writing(self, notice: Blocked) -> None:
        """End the tree at once, because it writes past the limit on scratch."""
        if self.channel.exited:  # the result was already returned
            self.audit("background_killed", blocked=[vars(notice)])
        self._stop_signal = signal.SIGKILL
        self.stop("out_of_disk", grace=0)
        await self.channel.changed.until(lambda: self.channel.gone)

    def resize(self, rows: int, columns: int) -> None:
        self.channel.resize(rows, columns)

    def store_promptly(self) -> None:
        """Store all output so far, and from now on each piece as it comes."""
        while self._floods:
            self._floods.popitem()[1].flush()

    def unfollow(self) -> None:
        self.store_promptly()
        follower, self.follower = self.follower, None
        if follower:
            follower.release()
            self._forget_if_over()

    async def ended(self, timeout: float | None = None) -> Ending | None:
        await self.channel.changed.until(lambda: self.ending, timeout)
        return self.ending

    async def is_at_rest(self) -> bool:
        return False

    async def gone(self) -> None:
        await self.channel.changed.until(lambda: self.ending and self.channel.gone)

    def on_output(self, stream: int, data: bytes) -> None:
        if stream in self.spools:
            (self._floods or self.spools)[stream].append(data)
        if self.follower and stream in self.spools and not self.channel.exited:
            self.follower.buffer(stream, data)
        else:
            self.channel.consumed(len(data))

    def on_exit(self, exit: wire.Exit | None) -> None:
        if self._timer:
            self._timer.cancel()
        self.store_promptly()
        if self.has_terminal:
            self.typing.flush()
        self._left_processes = bool(exit and exit.has_leftovers)
        ending = self._make_ending(exit)
        has_writes = self.sandbox.workspace.needs_sync or self.sandbox.scratch.needs_check
        if exit and (has_writes or self._needs_explaining(ending)):
            in_background(self._end_later(ending))
        else:
            self._end(ending)

    def _needs_explaining(self, ending: Ending) -> bool:
        return ending.reason in ("exited", "signaled") and ending.code != 0

    async def _end_later(self, ending: Ending) -> None:
        """Report the ending once callers can see the command's writes, and know what it missed."""
        missed: list[Blocked] = []
        try:
            await self._settle_writes()
            if self._needs_explaining(ending):
                output = [(each.spool, 0, each.size) for each in self.spools.values()]
                missed = await self._explain(Failure(self.line, self.cwd, output))
        finally:
            self._end(ending, missed)
            self.channel.changed.notify()
            self._forget_if_over()

    async def _explain(self, failure: Failure) -> list[Blocked]:
        return await self.sandbox.refusals.explain(failure, self.audit)

    async def _settle_writes(self) -> None:
        if self.sandbox.scratch.needs_check:
            await self.sandbox.scratch.check(self.channel)
        if self.sandbox.workspace.needs_sync:
            await self.sandbox.workspace.after_command()

    def _end(self, ending: Ending, missed: Sequence[Blocked] = ()) -> None:
        blocked = [*self.sandbox.blocked_since(self._mark, ending.code), *missed]
        if blocked:
            ending = replace(ending, blocked=(*ending.blocked, *blocked))
        self.audit("ended", **ending.on_record())
        self._recorded_bytes = stored = self.stored_bytes
        try:
            self.sandbox.store.db.write_now(lambda db: processes.end(db, self.pid, ending, stored))
        except (BusyError, StateError):
            in_background(self._record_late(ending))
        else:
            self.ending = ending

    def on_gone(self) -> None:
        if self._left_processes:
            _, blocked = self.sandbox.memory_kills.judge(self.channel, "exited", None)
            if blocked:  # the result was already returned, so only the audit log can report this
                self.audit("background_killed", blocked=list(map(vars, blocked)))
        if (stored := self.stored_bytes) != self._recorded_bytes:
            in_background(self._record_late_output(stored))
        self._forget_if_over()

    def _make_ending(self, exit: wire.Exit | None) -> Ending:
        code = number = None
        usage, duration = Usage(), time.monotonic() - self._began
        if exit is None:
            reason = self._stopped_for or ("cancelled" if self.sandbox.closing else "sandbox_lost")
        elif exit.start_errno:
            reason, code = "denied", 126
            self._explain_failed_start(exit.start_errno)
        else:
            code, number = exit.code, exit.signal
            usage = Usage(exit.usage.cpu_us / 1e6, exit.usage.peak_memory)
            reason = "signaled" if number else "exited"
            if exit.was_stopped:
                reason = "timeout" if exit.timed_out else self._stopped_for or reason
            if duration - exit.duration > _LATE_SECONDS:
                duration = exit.duration
        blocked = self._blocked
        if reason == "timeout" and self._time_limit:
            duration = max(duration, self._time_limit.seconds)
            blocked += [self._time_limit.blocked] if self._time_limit.blocked else []
        # A SIGKILL that we sent must not be taken for the kernel's out-of-memory kill.
        own_code = None if exit and exit.was_stopped else code
        peak = usage.peak_memory_bytes
        reason, at_limit = self.sandbox.memory_kills.judge(self.channel, reason, own_code, peak)
        blocked += at_limit
        for failure in {spool.failure.strerror for spool in self.spools.values() if spool.failure}:
            blocked.append(Blocked("output", f"some could not be stored: {failure}", "state_dir"))
        lost_to = self.sandbox.end_cause if reason == "sandbox_lost" else None
        return Ending(reason, code, number, duration, usage, self.sizes, tuple(blocked), lost_to)

    def _explain_failed_start(self, number: int) -> None:
        cause = _LIMIT_BY_ERRNO[number].target if number in _LIMIT_BY_ERRNO else os.strerror(number)
        self._blocked += [_LIMIT_BY_ERRNO[number]] if number in _LIMIT_BY_ERRNO else []
        message = f"fumehood: cannot start the command: {cause}. Kill some processes first.\n"
        self.spools[2].append(message.encode())

    @property
    def stored_bytes(self) -> int:
        return self.spools[1].stored + self.spools[2].stored

    async def _record_late(self, ending: Ending) -> None:
        """Record the ending when the registry is locked or full. The caller need not wait long."""
        work = processes.End(self.pid, ending, self._recorded_bytes)
        try:
            await hub_writes.write_eventually(self.sandbox.store.db, self.pid, work)
        finally:
            self.ending = ending
            self.channel.changed.notify()
            self._forget_if_over()

    async def _record_late_output(self, stored: int) -> None:
        try:
            await hub_writes.write(
                self.sandbox.store.db, lambda db: processes.note_stored(db, self.pid, stored)
            )
        except StateError as error:
            logging.getLogger("fumehood").warning("process %d: %s", self.pid, error)

    def _forget_if_over(self) -> None:
        if self.ending and self.channel.gone and not self.follower:
            self.sandbox.forget(self)
