"""One command in the registry: its spool, its timeout and its ending."""

import asyncio
import errno
import logging
import os
import signal
import time
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Protocol

from fumehood.base.guest.channel import GRACE_SECONDS, Channel
from fumehood.base.guest.connection import GuestConnection
from fumehood.base.guest.follower import Follower
from fumehood.base.hub.loop import hub, in_background
from fumehood.base.results import STREAMS, Blocked, Ending, Reason, Usage
from fumehood.capabilities.commands.memory_kills import Mark, MemoryKills
from fumehood.capabilities.workspace.guard import WorkspaceGuard
from fumehood.policies.errors import StateError
from fumehood.runtimes.guest import wire
from fumehood.state.audit.recorder import Recorder
from fumehood.state.audit.typing_record import TypingRecord
from fumehood.state.folder import StateFolder
from fumehood.state.registry import processes
from fumehood.state.registry.database import BusyError
from fumehood.state.spool import SpoolWriter

_RETRY_SECONDS = 2.0
_NO_ROOM = {
    errno.EAGAIN: Blocked("processes", "the sandbox's process table is full", "limits.processes"),
    errno.ENOMEM: Blocked("memory", "the sandbox's memory is full", "limits.memory"),
}


class Home(Protocol):
    """What a command needs of its sandbox."""

    store: StateFolder
    guest: GuestConnection
    memory_kills: MemoryKills
    output_cap: int | None
    closing: bool
    end_cause: str | None
    recorder: Recorder
    workspace: WorkspaceGuard

    def mark(self) -> Mark: ...

    def blocked_since(self, mark: Mark, code: int | None) -> list[Blocked]: ...

    def forget(self, command: "Command") -> None: ...


class Command:
    channel: Channel
    scope: str

    def __init__(self, home: Home, pid: int, has_terminal: bool = False) -> None:
        self.home = home
        self.pid = pid
        self.ending: Ending | None = None  # set once it is in the registry too
        self.follower: Follower | None = None
        self.stdin_open = False
        self.has_terminal = has_terminal
        self.spools = {
            number: SpoolWriter(home.store.spool(pid, stream), home.output_cap)
            for number, stream in enumerate(STREAMS, wire.Stream.STDOUT)
        }
        self._blocked: list[Blocked] = []
        self._stopped_for: Reason | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._mark = home.mark()
        self._began = time.monotonic()
        self._recorded_bytes = 0

    @property
    def sizes(self) -> tuple[int, int]:
        return self.spools[1].size, self.spools[2].size

    @cached_property
    def typing(self) -> TypingRecord:
        return TypingRecord(self.spools[1], partial(self.audit, "input"))

    def audit(self, event: str, **fields: Any) -> None:
        self.home.recorder.note(event, scope=self.scope, pid=self.pid, **fields)

    def begin(self, scope: str, spawn: bytes, follow: bool) -> None:
        self.scope = scope
        self.channel = self.home.guest.open_channel(spawn, self)
        self.follower = Follower(self.channel) if follow else None

    def limit_time(self, seconds: float, blocked: Blocked | None) -> None:
        def expire() -> None:
            self._blocked += [blocked] if blocked else []
            self.stop("timeout")

        self._timer = hub().loop.call_later(seconds, expire)

    def stop(self, reason: Reason | None, grace: float = GRACE_SECONDS) -> None:
        """End the whole tree. With no `reason`, the process's own status tells the story."""
        self._stopped_for = self._stopped_for or reason
        # Programs on a terminal, shells above all, ignore TERM but respect a hang-up.
        self.channel.stop(signal.SIGHUP if self.has_terminal else signal.SIGTERM, grace)

    def resize(self, rows: int, columns: int) -> None:
        self.channel.resize(rows, columns)

    def unfollow(self) -> None:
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
            self.spools[stream].append(data)
        if self.follower and stream in self.spools and not self.channel.exited:
            self.follower.hold(stream, data)
        else:
            self.channel.consumed(len(data))

    def on_exit(self, exit: wire.Exit | None) -> None:
        if self._timer:
            self._timer.cancel()
        if self.has_terminal:
            self.typing.flush()
        ending = self._judge(exit)
        if exit and self.home.workspace.is_unsettled:
            in_background(self._end_once_settled(ending))
        else:
            self._end(ending)

    async def _end_once_settled(self, ending: Ending) -> None:
        """Nobody hears of the end before the command's writes have landed or are held."""
        try:
            await self.home.workspace.after_command()
        finally:
            self._end(ending)
            self.channel.changed.notify()
            self._forget_if_over()

    def _end(self, ending: Ending) -> None:
        told = self.home.blocked_since(self._mark, ending.code)
        ending = replace(ending, blocked=(*ending.blocked, *told))
        self.audit("ended", **ending.on_record())
        self._recorded_bytes = stored = self.stored_bytes
        try:
            self.home.store.db.write_now(lambda db: processes.end(db, self.pid, ending, stored))
        except (BusyError, StateError):
            in_background(self._record_patiently(ending))
        else:
            self.ending = ending

    def on_gone(self) -> None:
        if (stored := self.stored_bytes) != self._recorded_bytes:
            in_background(self._record_late_output(stored))
        self._forget_if_over()

    def _judge(self, exit: wire.Exit | None) -> Ending:
        code = number = None
        usage = Usage()
        if exit is None:
            reason = self._stopped_for or ("cancelled" if self.home.closing else "sandbox_lost")
        elif exit.start_errno:
            reason, code = "denied", 126
            self._explain_failed_start(exit.start_errno)
        else:
            code, number = exit.code, exit.signal
            usage = Usage(exit.usage.cpu_us / 1e6, exit.usage.peak_memory)
            reason = "signaled" if number else "exited"
            if exit.was_stopped and self._stopped_for:
                reason = self._stopped_for
        blocked = self._blocked if reason in ("timeout", "denied") else []
        if not (exit and exit.was_stopped):
            reason, at_limit = self.home.memory_kills.judge(self._mark.memory_kills, reason, code)
            blocked += at_limit
        for failure in {spool.failure.strerror for spool in self.spools.values() if spool.failure}:
            blocked.append(Blocked("output", f"some could not be stored: {failure}", "state_dir"))
        duration = time.monotonic() - self._began
        lost_to = self.home.end_cause if reason == "sandbox_lost" else None
        return Ending(reason, code, number, duration, usage, self.sizes, tuple(blocked), lost_to)

    def _explain_failed_start(self, number: int) -> None:
        cause = _NO_ROOM[number].target if number in _NO_ROOM else os.strerror(number)
        self._blocked += [_NO_ROOM[number]] if number in _NO_ROOM else []
        message = f"fumehood: cannot start the command: {cause}. Kill some processes first.\n"
        self.spools[2].append(message.encode())

    @property
    def stored_bytes(self) -> int:
        return self.spools[1].stored + self.spools[2].stored

    async def _record_patiently(self, ending: Ending) -> None:
        """On a full disk the caller still gets the result, and the row follows when it can."""
        stored, write = self._recorded_bytes, self.home.store.write_from_hub
        while True:
            try:
                await write(lambda db: processes.end(db, self.pid, ending, stored))
                break
            except StateError as error:
                if not self.ending:
                    logging.getLogger("fumehood").warning("process %d ended: %s", self.pid, error)
            finally:
                self.ending = ending
                self.channel.changed.notify()
            await asyncio.sleep(_RETRY_SECONDS)
        self._forget_if_over()

    async def _record_late_output(self, stored: int) -> None:
        try:
            await self.home.store.write_from_hub(
                lambda db: processes.note_stored(db, self.pid, stored)
            )
        except StateError as error:
            logging.getLogger("fumehood").warning("process %d: %s", self.pid, error)

    def _forget_if_over(self) -> None:
        if self.ending and self.channel.gone and not self.follower:
            self.home.forget(self)
