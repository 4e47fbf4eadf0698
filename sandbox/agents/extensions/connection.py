"""One extension process in its own sandbox, and the JSON-RPC with it. Runs on its own loop."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from fumehood.agents.extensions.declarations import check_initialize_result
from fumehood.agents.extensions.errors import (
    ExtensionError,
    LostError,
    NoAnswerError,
    RefusedError,
    UnsentError,
)
from fumehood.agents.extensions.inbox import Feed, Notifications
from fumehood.agents.extensions.json_checks import JsonObject, check_plain, quoted
from fumehood.agents.extensions.plugin import Plugin
from fumehood.agents.jsonrpc import framing
from fumehood.api.arguments import PIPE
from fumehood.api.context import AsyncSandboxContext
from fumehood.api.process import AsyncProcess
from fumehood.base.results import Chunk
from fumehood.policies.errors import FumehoodError, UsageError

SHUTDOWN_SECONDS = 0.5  # for the reply, and again for the exit
LAST_CALL_SECONDS = 3.0
MAX_UNREAD = 16 << 20
LOG_BYTES = 4096
STOPPED = "it was stopped"


class Connection:
    def __init__(
        self, plugin: Plugin, notifications: Notifications, on_loss: Callable[[str], object]
    ) -> None:
        self.pid: int | None = None
        self.log = b""
        self._loss: str | None = None  # why the process can no longer be used
        self._is_retired = False  # no new call may begin
        self._plugin, self._notifications, self._on_loss = plugin, notifications, on_loss
        self._box = AsyncSandboxContext(plugin.config)
        self._tasks: list[asyncio.Task[None]] = []
        self._decoder = framing.Decoder()
        self._changed = asyncio.Event()
        self._turn = asyncio.Lock()
        self._outbox = bytearray()
        self._last_id = 0
        self._reply: JsonObject | None = None
        self._feed: Feed | None = None
        self._unanswered = 0

    async def start(self, seconds: float) -> None:
        plugin = self._plugin
        root = (await (await self._box.client.holder()).describe())["cwd"]
        process = await self._box.spawn(plugin.command, stdin=PIPE, on_output=self._on_output)
        self.pid = process.pid
        self._tasks = [asyncio.create_task(job(process)) for job in (self._watch, self._write)]
        answer = await self.request("initialize", plugin.initialize_params(root), seconds)
        check_initialize_result(answer, plugin.extension.declared, plugin.permissions)

    async def request(
        self, method: str, params: object, seconds: float, feed: Feed | None = None
    ) -> Any:
        """Send a request and wait for the answer.

        Requests take turns, and `seconds` bounds first the wait for a turn and then the wait for
        the answer.
        """
        try:
            async with asyncio.timeout(seconds):
                await self._turn.acquire()
        except TimeoutError:
            raise ExtensionError(f"it was busy with other calls for {seconds:g} s") from None
        try:
            if self._loss or self._is_retired:
                raise UnsentError(self._loss or STOPPED)
            return await self._exchange(method, params, seconds, feed)
        finally:
            self._feed = None
            self._turn.release()

    async def _exchange(
        self, method: str, params: object, seconds: float, feed: Feed | None
    ) -> Any:
        self._last_id += 1
        self._reply, self._feed = None, feed
        try:
            self._send(framing.request(self._last_id, method, params))
        except ValueError as error:
            raise UsageError(f"cannot send {method}: {error}. Pass less.") from None
        if not await self._until(lambda: self._reply or self._loss, seconds):
            self._unanswered += 1
            if self._unanswered > 1:
                self._lose("it hung: two calls in a row went unanswered")
            raise NoAnswerError(f"it did not answer {method} within {seconds:g} s")
        return self._outcome(method)

    def _outcome(self, method: str) -> Any:
        if not self._reply:
            raise LostError(self._loss)
        if (error := self._reply.get("error")) is None:
            return self._reply.get("result")
        error_text = str(error.get("message", "") if isinstance(error, dict) else error)
        if method not in ("initialize", "tool.call"):
            raise RefusedError(f"Extension error: {quoted(error_text)}")
        # Only log the extension's error text: a model would trust it as coming from the host.
        self._log(f"{method}: {quoted(error_text)}\n".encode())
        raise RefusedError(f"{method} failed, with a message of {len(error_text)} characters")

    def _send(self, message: framing.Message) -> None:
        self._outbox += framing.encode(message)
        if len(self._outbox) > MAX_UNREAD:
            self._lose("it stopped reading its input")
        self._notify()

    async def _write(self, process: AsyncProcess) -> None:
        """Drain the outbox. With this as the only writer, a cancelled call cannot cut a frame."""
        with contextlib.suppress(FumehoodError):  # `_watch` reports how the process ended
            while await self._until(lambda: self._outbox or self._loss) and not self._loss:
                data, self._outbox = self._outbox, bytearray()
                await process.write(bytes(data))

    async def _watch(self, process: AsyncProcess) -> None:
        try:
            result = await process.wait()
            self._lose(f"it ended ({result.reason}, exit code {result.exit_code})")
        except Exception as error:
            self._lose(quoted(error))

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        """Wait for `condition`. Return False if the time ran out first."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._changed.wait()
        return bool(condition())

    def _log(self, data: bytes) -> None:
        self.log = (self.log + data)[-LOG_BYTES:]

    async def _on_output(self, chunk: Chunk) -> None:
        if chunk.stream == "stderr":
            self._log(chunk.data)
        elif not self._loss:
            for message in self._decode(chunk.data):
                if self._loss:
                    break
                try:
                    self._receive(message)
                except ExtensionError as error:
                    self._lose(f"it broke the protocol: {error}")
                await asyncio.sleep(0)  # yield, so that a flood cannot delay a call's timeout

    def _decode(self, data: bytes) -> list[framing.Message | framing.Fault]:
        found = self._decoder.feed(data)
        for index, message in enumerate(found):
            try:
                check_plain(message)
            except ValueError as error:
                found[index] = framing.Fault(str(error))
        return found

    def _receive(self, message: framing.Message | framing.Fault) -> None:
        if isinstance(message, framing.Fault):
            raise ExtensionError(message.reason)
        method, id, params = message.get("method"), message.get("id"), message.get("params")
        if not isinstance(method, str):
            if type(id) is int and id == self._last_id and not self._reply:
                self._reply, self._feed, self._unanswered = message, None, 0
                self._notify()
        elif framing.is_id(id):
            self._send(self._plugin.services.answer(id, method, params))
        else:
            params = params if isinstance(params, dict) else {}
            if self._feed and method == self._feed.method:
                self._feed.add(params)
            else:
                self._notifications.add(method, params)

    def _lose(self, cause: str) -> None:
        if not self._loss:
            self._loss = cause
            self._on_loss(cause)
            self._notify()

    async def ask_to_exit(self) -> None:
        """Let a running call finish, send `shutdown`, and give the process a moment."""
        self._is_retired = True
        with contextlib.suppress(ExtensionError, TimeoutError):
            async with asyncio.timeout(LAST_CALL_SECONDS):
                await self._turn.acquire()
            try:
                await self._exchange("shutdown", None, SHUTDOWN_SECONDS, None)
                await self._until(lambda: self._loss, SHUTDOWN_SECONDS)
            finally:
                self._turn.release()

    async def close(self) -> None:
        """Close the sandbox, and wait until it is gone."""
        self._lose(STOPPED)
        await self._box.close()
        await asyncio.gather(*self._tasks)
