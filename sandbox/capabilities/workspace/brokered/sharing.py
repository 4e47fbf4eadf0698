"""Serves a sandbox's broker from the hub, and syncs around each command and on a timer."""

import asyncio
import contextlib
import logging
import os
import select
import socket
import time

from fumehood.base.hub.loop import hub, in_background, in_worker
from fumehood.capabilities.workspace.brokered.folders import BrokeredFolders
from fumehood.capabilities.workspace.held.shared_folders import SharedFolders
from fumehood.capabilities.workspace.notices import Notices
from fumehood.capabilities.workspace.sharing import Activity
from fumehood.policies.errors import FumehoodError
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import Broker, Site
from fumehood.runtimes.broker import questions
from fumehood.runtimes.broker.questions import Ask, Question
from fumehood.state.registry.database import Database

_TICK_SECONDS = 0.1
# Wait for quiet before writing to the host. That changes the inode, which git would take for an
# edit in the middle of a rebase.
_QUIET_SECONDS = 1.0
_LINGER_MILLISECONDS = 2  # questions come in bursts, and a new worker costs more than an answer
_CHANNEL_TIMEOUT_SECONDS = 60


class BrokeredSharing:
    """The `FolderSharing` of a sandbox that has a write broker."""

    def __init__(
        self,
        spec: ContainerSpec,
        site: Site,
        db: Database,
        notices: Notices,
        activity: Activity,
        broker: Broker,
    ) -> None:
        """Opens the folders, so call it in a worker."""
        self._shared = shared = SharedFolders(spec, db, site.state_dir, notices)
        self._channel = broker.channel
        self._on_loss, self._is_idle = activity.abort, activity.is_idle
        self._folders = BrokeredFolders(shared, broker, site)
        self._starts_begun = self._starts_done = 0
        self._timer: asyncio.TimerHandle | None = None
        self._serving: asyncio.Task[None] | None = None
        self._last_question = 0.0
        self._is_closed = False

    async def start(self) -> None:
        self._channel.settimeout(_CHANNEL_TIMEOUT_SECONDS)
        await self._shared.locked(self._folders.start)
        self._listen()

    async def before_command(self) -> None:
        self._starts_begun += 1
        try:
            if not self._is_closed and self._folders.expect_command():
                await self._sync()
        finally:
            self._starts_done += 1

    @property
    def needs_sync(self) -> bool:
        return self._has_writes or (self._folders.has_placeholders and not self._is_closed)

    @property
    def _has_writes(self) -> bool:
        return self._folders.needs_sync and not self._is_closed

    async def after_command(self) -> None:
        starts = self._starts_done
        if (
            self._folders.has_placeholders
            and await self._is_idle()
            and starts == self._starts_begun
        ):
            self._folders.mark_idle()
        await self._sync()

    async def before_close(self) -> None:
        """Nothing to do: the host already has all that commands wrote."""

    async def close(self) -> None:
        self._is_closed = True
        hub().loop.remove_reader(self._channel)
        if self._timer:
            self._timer.cancel()
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)
        if self._serving:
            await self._serving
        try:
            await self._shared.locked(self._folders.close)
        finally:
            await self._shared.locked(self._shared.close)

    async def _sync(self, is_full: bool = True) -> None:
        try:
            await self._shared.locked(
                lambda: None if self._is_closed else self._folders.sync(is_full)
            )
        except (OSError, FumehoodError) as error:
            self._shared.notices.add("sync", "protected", f"held files are out of date: {error}")
        self._set_timer()

    def _set_timer(self) -> None:
        if self._has_writes and not self._timer:
            self._timer = hub().loop.call_later(_TICK_SECONDS, lambda: in_background(self._tick()))

    async def _tick(self) -> None:
        quiet = time.monotonic() - self._last_question
        if self._has_writes and quiet >= _TICK_SECONDS:
            await self._sync(is_full=quiet >= _QUIET_SECONDS)
            if self._has_writes:  # a file is still open, or the quiet period is not over
                await asyncio.sleep(_QUIET_SECONDS - min(quiet, _QUIET_SECONDS) or _QUIET_SECONDS)
        self._timer = None
        self._set_timer()

    def _listen(self) -> None:
        if not self._is_closed:
            hub().loop.add_reader(self._channel, self._on_question)

    def _on_question(self) -> None:
        hub().loop.remove_reader(self._channel)
        self._serving = in_background(self._serve())

    async def _serve(self) -> None:
        try:
            await in_worker(self._answer_while_asked)
        except (EOFError, OSError):
            if not self._is_closed:
                self._on_loss("its write broker ended")
        except Exception:  # the command that asked must not wait for ever
            logging.getLogger("fumehood").exception("cannot answer the write broker")
            self._on_loss("its write broker got no answer")
        else:
            self._listen()
            self._set_timer()

    def _answer_while_asked(self) -> None:
        waiting = select.poll()
        waiting.register(self._channel, select.POLLIN)
        while waiting.poll(_LINGER_MILLISECONDS):
            question = self._receive()
            with self._shared.lock:
                verdict, text = self._folders.answer(question)
                self._channel.sendall(questions.encode_answer(verdict, text))
                if verdict == questions.USE_SHADOW:
                    self._read(1)
            if question.kind > Ask.READ:
                self._last_question = time.monotonic()

    def _receive(self) -> Question:
        kind, flags, mode, *lengths = questions.QUESTION.unpack(self._read(questions.QUESTION.size))
        if max(lengths) > questions.MAX_TEXT:
            raise EOFError
        path, other = (os.fsdecode(self._read(length)) for length in lengths)
        paths = (path, other) if kind in (Ask.RENAME, Ask.LINK) else (path,)
        if any(part in (".", "..") for each in paths for part in each.split("/")):
            raise EOFError
        return Question(Ask(kind), flags, mode, path, other)

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (piece := self._channel.recv(size - len(data))):
                raise EOFError
            data += piece
        return data
