"""Carries the signals and cancel requests in a command's event log to the command.

Only the holder writes to the command, so each signal arrives once, whole and in order, and a
command that reads nothing holds up no sender.
"""

import asyncio
import contextlib
import json

from fumehood.base.hub.loop import in_background, in_worker
from fumehood.capabilities.commands.command import Command
from fumehood.policies.errors import StateError
from fumehood.state.registry import events
from fumehood.state.registry.database import Database

_POLL_SECONDS = 1.0  # how often to poll for events from programs that cannot reach this holder


class SignalRelays:
    """One sandbox's relays: one for each command that `relay_events` was called for."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._relays: dict[int, _Relay] = {}

    def relay_to(self, command: Command) -> None:
        if command.pid not in self._relays:
            relay = self._relays[command.pid] = _Relay(command, self._database)
            in_background(relay.watch()).add_done_callback(lambda _: self._relays.pop(command.pid))
        self._relays[command.pid].look_for_signals()


class _Relay:
    def __init__(self, command: Command, database: Database) -> None:
        self._command, self._database = command, database
        self._sent = 0
        self._may_be_more = False
        self._sending: asyncio.Task[None] | None = None

    def look_for_signals(self) -> None:
        self._may_be_more = self._command.stdin_open
        if self._may_be_more and (not self._sending or self._sending.done()):
            self._sending = in_background(self._send())

    async def watch(self) -> None:
        command, channel = self._command, self._command.channel
        while not await channel.changed.until(lambda: channel.gone, _POLL_SECONDS):
            self.look_for_signals()
            with contextlib.suppress(StateError):  # the next poll tries again
                if await in_worker(events.cancel_reason, self._database, command.pid):
                    command.stop("cancelled")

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
