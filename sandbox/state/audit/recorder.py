"""Writes one sandbox's audit entries from the hub, in order, without ever blocking it."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Protocol

from fumehood.base.hub.loop import in_background, in_worker
from fumehood.base.timeouts import Deadline
from fumehood.policies.errors import StateError
from fumehood.policies.tokens import masked_within
from fumehood.runtimes.host.locks import waiting_until
from fumehood.state.audit.log import AuditLog, stamped
from fumehood.state.registry.database import BusyError
from fumehood.state.registry.sandboxes import own_scope

MAX_TEXT_CHARACTERS = 1 << 20
_MOST_UNWRITTEN = 10_000
_CLOSING_SECONDS = 2.0
_log = logging.getLogger("fumehood")


class Audit(Protocol):
    """A recorder's `note`, for code that only adds entries."""

    def __call__(self, event: str, **fields: Any) -> None: ...


class Recorder:
    def __init__(self, log: AuditLog, sandbox_id: str, secrets: Iterable[str]) -> None:
        self.scope = own_scope(sandbox_id)
        self._log, self._sandbox_id = log, sandbox_id
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)
        self._unwritten: list[dict[str, Any]] = []
        self._lost = 0
        self._closing_deadline = Deadline(None)
        self._writer: asyncio.Task[None] | None = None
        self._failure: StateError | None = None

    def note(self, event: str, **fields: Any) -> None:
        """Add an entry.

        This never fails: what cannot be written now is kept for the next attempt.
        """
        if len(self._unwritten) < _MOST_UNWRITTEN:
            origin = {"sandbox": self._sandbox_id, "scope": self.scope}
            self._unwritten.append(stamped(event, **origin | self._without_secrets(fields)))
        else:
            self._lost += 1
        if self._writer:
            return
        try:
            self._log.append_now(self._unwritten)
            self._unwritten, self._failure = [], None
        except (BusyError, StateError):
            self._writer = in_background(self._write_waiting())

    async def written(self) -> None:
        """Wait until every entry is written, and sent where a ceiling says, or raise StateError.

        An unrecorded command must not run.
        """
        await self._stored()
        if self._log.copies.required:
            await in_worker(self._log.copies.require_sent)

    async def close(self) -> None:
        """Flush the entries. If that takes too long, set them aside for the log's next writer."""
        self._closing_deadline = Deadline(_CLOSING_SECONDS)
        with contextlib.suppress(StateError):
            await self._stored()
        if entries := self._unwritten:
            self._unwritten = []
            try:
                await self._in_worker(partial(self._log.append_eventually, entries))
            except StateError as error:
                _log.warning("%d audit entries are lost: %s", len(entries), error)
        if self._log.copies:
            await in_worker(self._log.copies.flush)

    def redact(self, command: str | Sequence[str]) -> Any:
        """Take secrets' real values and well-known tokens out of a command line or an argv."""
        return masked_within(self._without_secrets(command))

    def _without_secrets(self, value: Any) -> Any:
        if not self._secrets:
            return value
        if isinstance(value, str):
            for secret in self._secrets:
                value = value.replace(secret, "[secret]")
            return value
        if isinstance(value, dict):
            return {key: self._without_secrets(item) for key, item in value.items()}
        return list(map(self._without_secrets, value)) if isinstance(value, list | tuple) else value

    def excerpt(self, text: str) -> str:
        """Redact `text`, then shorten it. In the other order, half a secret could remain."""
        text = self.redact(text)
        extra = len(text) - MAX_TEXT_CHARACTERS
        return text if extra <= 0 else f"{text[:MAX_TEXT_CHARACTERS]}[{extra} more characters]"

    async def _stored(self) -> None:
        if self._writer:
            await asyncio.shield(self._writer)
        if self._failure:
            raise self._failure

    async def _in_worker(self, write: Callable[[], None]) -> None:
        await in_worker(waiting_until, lambda: self._closing_deadline.passed, write)

    async def _write_waiting(self) -> None:
        try:
            self._failure = None
            while batch := self._unwritten[:]:
                try:
                    await self._in_worker(partial(self._log.store, batch))
                except StateError as error:
                    self._failure = error
                    if not await in_worker(self._log.set_aside, batch):
                        return
                del self._unwritten[: len(batch)]
                if lost := self._lost:
                    self._lost = 0
                    self.note("entries_lost", count=lost)
        finally:
            self._writer = None
