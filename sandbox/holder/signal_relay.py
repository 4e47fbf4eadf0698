"""Carries a handle's logged events to its command. Lives on the holder's hub.

Only the holder writes to the command, so each signal arrives once, whole and in order, and a
command that reads nothing holds up no sender.
"""

import asyncio
import contextlib
import json

from fumehood.base.hub.loop import in_background, in_worker
from fumehood.capabilities.commands.command import Command
from fumehood.holder.sandbox import HeldSandbox, operation
from fumehood.policies.errors import StateError
from fumehood.state.registry import events

_LOOK_SECONDS = 1.0  # for events from a program that cannot reach this holder

_relays: "dict[Command, _Relay]" = {}


@operation
async def relay_events(sandbox: HeldSandbox, pid: int) -> None:
    """Act on the command's events: those logged by now at once, and later ones as they are seen."""
    if command := sandbox.commands.get(pid):
        _relays[command] = relay = _relays.get(command) or _Relay(command)
        relay.look_for_signals()


class _Relay:
    def __init__(self, command: Command) -> None:
        self._command = command
        self._database = command.home.store.db
        self._sent = 0
        self._may_be_more = False
        self._sending: asyncio.Task[None] | None = None
        in_background(self._watch())

    def look_for_signals(self) -> None:
        self._may_be_more = self._command.stdin_open
        if self._may_be_more and (not self._sending or self._sending.done()):
            self._sending = in_background(self._send())

    async def _watch(self) -> None:
        command, channel = self._command, self._command.channel
        try:
            while not await channel.changed.until(lambda: channel.gone, _LOOK_SECONDS):
                self.look_for_signals()
                with contextlib.suppress(StateError):  # the next look tries again
                    if await in_worker(events.cancel_reason, self._database, command.pid):
                        command.stop("cancelled")
        finally:
            _relays.pop(command, None)

    async def _send(self) -> None:
        with contextlib.suppress(StateError):
            while self._may_be_more:
                self._may_be_more = False
                page = await in_worker(events.page, self._database, self._command.pid, self._sent)
                self._may_be_more |= len(page) == events.PAGE
                for event in page:
                    self._sent = event.sequence
                    if event.type.startswith(events.SIGNAL):
                        name = event.type.removeprefix(events.SIGNAL)
                        line = json.dumps({"name": name, "id": event.id, "payload": event.payload})
                        await self._command.channel.write(line.encode() + b"\n")
