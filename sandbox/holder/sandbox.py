"""One started sandbox, from its first command to its removal. Lives on the hub."""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from fumehood.base.guest.connection import Link
from fumehood.base.hub.loop import Pulse, hub, in_background, in_worker
from fumehood.base.results import Blocked
from fumehood.capabilities.commands.command import Command
from fumehood.capabilities.commands.launch import Launcher
from fumehood.capabilities.commands.memory_kills import Mark, MemoryKills
from fumehood.capabilities.network.gateway import Gateway
from fumehood.capabilities.workspace.guard import WorkspaceGuard
from fumehood.holder.housekeeping import note_growth
from fumehood.holder.start import Started, tear_down
from fumehood.policies.errors import SandboxClosedError
from fumehood.runtimes.guest import wire
from fumehood.runtimes.guest.handshake import HEARTBEAT_SECONDS
from fumehood.state.audit.recorder import Recorder
from fumehood.state.registry import sandboxes

Operation = TypeVar("Operation", bound=Callable[..., Coroutine[Any, Any, Any]])

_FAREWELL_SECONDS = 2.0  # for killed commands to report their usage and last output

held: dict[str, "HeldSandbox"] = {}
operations: dict[str, Callable[..., Coroutine[Any, Any, Any]]] = {}


def operation(function: Operation) -> Operation:
    """Offer `function(sandbox, **arguments)` through Service, under its own name.

    Keepers outlive upgrades: once released, an operation only gains optional arguments.
    """
    operations[function.__name__] = function
    return function


class HeldSandbox:
    def __init__(self, started: Started) -> None:
        self.started = started
        self.id = started.site.sandbox_id
        self.store = started.store
        self.policy = started.policy
        self.container = container = started.container
        self.output_cap = started.policy.limits.output
        self.launcher = Launcher(started.guest.shell, container.cwd, container.env)
        self.link = link = Link(self._on_broken)
        self.memory_kills = MemoryKills(lambda: (container.oom_kills() or 0) + link.memory_kills)
        secrets = (os.environ.get(s.from_env, "").strip() for s in started.policy.secrets.values())
        self.recorder = Recorder(started.store.audit_log, self.id, secrets)
        self.audit = self.recorder.note
        self.workspace = WorkspaceGuard(self)
        self.gateway = Gateway(self)
        self.commands: dict[int, Command] = {}
        self.closing = False
        self.closes_with_command = False
        self.end_cause: str | None = None
        self.removed = False
        self.on_end: list[Callable[[], None]] = []
        self.last_ending_at = 0.0
        self.changed = Pulse()
        self._stream: socket.socket | None = None
        self._heartbeat: asyncio.TimerHandle | None = None
        self._removal: asyncio.Task[None] | None = None

    async def connect(self) -> None:
        held[self.id] = self
        # The loop gets the descriptor for itself: the adapter closes its own from other threads.
        self._stream = socket.socket(fileno=self.container.stream.detach())
        await hub().loop.create_connection(lambda: self.link, sock=self._stream)
        if self.container.needs_heartbeat:
            self._beat()
        await self.workspace.prepare()
        self.on_end.append(self.gateway.close)
        usual, own = await self.gateway.prepare(), self.policy.environment.set
        chosen = {name for name in own if name.lower().endswith("_proxy")}  # the policy's win
        self.launcher.add_variables({k: v for k, v in usual.items() if k not in chosen})

    async def announce(self, details: dict[str, Any]) -> None:
        """Tell other programs that it is ready, and what it is."""
        config = self.started.config
        details = details | {
            "runtime": self.container.report.runtime,
            "policy": self.policy.digest,
            "image": config.image,
            "workspace": config.workspace and str(config.workspace),
        }
        self.recorder.scope = details.pop("scope", self.recorder.scope)
        self.audit(
            "sandbox_started",
            name=self.started.name,
            **details,
            image_digest=self.container.image_digest,
            effective_policy=self.policy.to_dict(),
            enforcement=self.container.report.to_dict()["controls"],
            uid=os.geteuid(),
        )
        await self.recorder.written()
        await self.store.write_from_hub(lambda db: sandboxes.describe(db, self.id, details))

    def mark(self) -> Mark:
        return Mark(self.memory_kills.mark(), self.gateway.mark(), self.workspace.notices.count)

    def blocked_since(self, mark: Mark, code: int | None) -> list[Blocked]:
        """What the policy has to say to a command that has just ended with `code`."""
        of_files = self.workspace.blocked_since(mark.notices, code)
        return [*of_files, *self.gateway.blocked_since(mark.refusals)]

    async def is_idle(self) -> bool:
        """Whether nothing runs inside but shells that wait for their next command."""
        running = [command for command in self.commands.values() if not command.channel.gone]
        if sum(not channel.gone for channel in self.link.channels.values()) > len(running):
            return False
        return all([await command.is_at_rest() for command in running])

    def _beat(self) -> None:
        self.link.send(wire.encode(wire.Request.PING))
        self._heartbeat = hub().loop.call_later(HEARTBEAT_SECONDS, self._beat)

    def check_open(self) -> None:
        if self.closing:
            raise SandboxClosedError("the sandbox is closed; open a new one")
        if self.end_cause is not None:
            raise SandboxClosedError(f"the sandbox was lost ({self.end_cause}); open a new one")

    def time_limit(self, timeout: float | None) -> tuple[float | None, Blocked | None]:
        """A caller may shorten the policy's limit, never lengthen it."""
        limit = self.policy.limits.timeout
        if limit is None or (timeout is not None and timeout <= limit):
            return timeout, None
        return limit, Blocked("time", f"more than {limit:g} s", "limits.timeout")

    def forget(self, command: Command) -> None:
        if self.commands.pop(command.pid, None):
            note_growth(self.store, self.started.config, command.stored_bytes)
        self.last_ending_at = time.monotonic()
        self.changed.notify()
        self.close_if_spent()

    def close_if_spent(self) -> None:
        if self.closes_with_command and not self.commands and not self.closing:
            in_background(self.close())

    async def close(self, why: str = "closed") -> None:
        if not self.closing and self.end_cause is None:
            self.closing, self.end_cause = True, why
            for command in list(self.commands.values()):
                command.stop("cancelled", grace=0)
            await self.changed.until(self._all_are_gone, _FAREWELL_SECONDS)
            try:
                await self.workspace.before_close()
            finally:
                self.link.break_off(None)
        await self.changed.until(lambda: self._removal)
        assert self._removal
        try:
            await asyncio.shield(self._removal)
        finally:
            held.pop(self.id, None)

    def _all_are_gone(self) -> bool:
        return all(command.channel.gone for command in self.commands.values())

    def _on_broken(self, offence: str | None) -> None:
        self.end_cause = self.end_cause or offence or "its container ended"
        self._removal = in_background(self._remove(offence))
        self.changed.notify()

    async def _remove(self, offence: str | None) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()
        try:
            if not self.closing and not offence:
                self.end_cause = await in_worker(self.container.diagnose) or self.end_cause
        finally:
            self.link.abandon_channels()
        try:
            for command in list(self.commands.values()):
                await command.ended()
            await self.workspace.finish()
            self.audit("sandbox_ended", lost=not self.closing, cause=self.end_cause)
            await self.recorder.close()
            while self.on_end:
                self.on_end.pop()()
            await in_worker(tear_down, self.started, self.workspace.remove_originals)
        finally:
            self.removed = True
            self.changed.notify()

    def disown(self) -> None:
        """In a forked child: let go of the stream, or the sandbox would outlive its holder."""
        with contextlib.suppress(OSError):
            os.close((self._stream or self.container.stream).detach())
        if self.container.broker:
            self.container.broker.channel.close()


def _disown_all() -> None:
    for sandbox in held.values():
        sandbox.disown()
    held.clear()


os.register_at_fork(after_in_child=_disown_all)
