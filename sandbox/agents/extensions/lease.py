"""One session's use of one extension: its start, restarts and health. Runs on the hub."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, Literal

from tenacity import AsyncRetrying, retry_if_exception_type, wait_exponential

from fumehood.agents.extensions.child import Child
from fumehood.agents.extensions.errors import (
    ExtensionError,
    LostError,
    MismatchError,
    NoAnswerError,
    UnsentError,
)
from fumehood.agents.extensions.inbox import Feed, Notifications
from fumehood.agents.extensions.plugin import Plugin
from fumehood.base.hub.loop import hub, in_background, in_worker
from fumehood.policies.errors import FumehoodError

Health = Literal[
    "loaded",
    "running",
    "degraded",
    "restarting",
    "failed_initialize",
    "failed_validation",
    "failed",
]
"""The state of an extension's process in one session. See `AsyncLazyExtensionHandler.health`."""

MAX_RESTARTS = 3  # in a row, with no call served
FIRST_DELAY, LONGEST_DELAY = 0.25, 5.0


class Lease:
    def __init__(
        self,
        plugin: Plugin,
        notifications: Notifications,
        timeouts: Mapping[str, float],
        idle_timeout: float | None,
        on_idle: Callable[[], object],
    ) -> None:
        self.health: Health = "loaded"
        self.restarts = 0
        self.last_error: str | None = None
        self.child: Child | None = None  # the latest process, alive or not
        self._plugin, self._notifications, self._timeouts = plugin, notifications, timeouts
        self._idle_timeout, self._on_idle = idle_timeout, on_idle
        self._idle_timer: asyncio.TimerHandle | None = None
        self._starting: asyncio.Task[None] | None = None
        self._users = self._restarts_in_a_row = 0
        self._is_ended = False

    @property
    def has_failed(self) -> bool:
        """Whether the lease has failed for good, and will start no more processes."""
        return self.health in ("failed", "failed_validation")

    @property
    def serving(self) -> Child | None:
        child = None if self._starting or self._is_ended or self.has_failed else self.child
        return child if child and not child.loss and not child.is_retired else None

    async def call(self, method: str, params: object, feed: Feed | None) -> Any:
        self._users += 1
        if self._idle_timer:
            self._idle_timer.cancel()
        try:
            await self._check_manifest()
            return await self._call(method, params, feed)
        finally:
            self._users -= 1
            if not (self._users or self._is_ended or self._idle_timeout is None):
                self._idle_timer = hub().loop.call_later(self._idle_timeout, self._reap)

    def _reap(self) -> None:
        if not self.has_failed:  # dropping a failed lease would reset its restart limit
            self._on_idle()

    async def _check_manifest(self) -> None:
        try:
            await in_worker(self._plugin.check_unchanged)
        except MismatchError as error:
            self.health, self.last_error = "failed_validation", str(error)
            await asyncio.shield(in_background(self._stop()))
            raise

    async def _call(self, method: str, params: object, feed: Feed | None) -> Any:
        may_resend = method != "tool.call"
        while True:
            child = await self._ready()
            try:
                answer = await child.request(method, params, self._timeouts[method], feed)
            except UnsentError:
                continue
            except LostError as error:
                if not may_resend or (feed and feed.count):
                    raise LostError(
                        f"{method} may have run, and is not repeated: {error}"
                    ) from None
                may_resend = False
            except NoAnswerError as error:
                self.last_error = child.loss or str(error)
                if self.health == "running":
                    self.health = "degraded"
                raise
            else:
                self._restarts_in_a_row = 0
                return answer

    async def _ready(self) -> Child:
        while not (child := self.serving):
            if self._is_ended:
                raise ExtensionError("it was shut down before the call could begin")
            if self.has_failed:
                raise ExtensionError(f"it has failed, and will not start again: {self.last_error}")
            if not self._starting:
                self.health = "restarting" if self.child else "loaded"
                self._starting = in_background(self._start())
            starting = self._starting
            await asyncio.wait([starting])  # a cancelled caller must not cancel the shared start
            if not starting.cancelled():
                starting.result()
            if self.health == "failed_initialize":
                raise ExtensionError(f"it could not start: {self.last_error}")
        return child

    async def _start(self) -> None:
        try:
            await (self._restart() if self.child else self._launch())
            self.health = "degraded" if self.restarts else "running"
        except MismatchError as error:
            self.health, self.last_error = "failed_validation", str(error)
        except LostError as error:
            self.health = "failed" if self.restarts else "failed_initialize"
            self.last_error = str(error)
        finally:
            self._starting = None

    async def _restart(self) -> None:
        async for attempt in AsyncRetrying(
            sleep=asyncio.sleep,
            retry=retry_if_exception_type(LostError),
            stop=lambda _: self._restarts_in_a_row >= MAX_RESTARTS,
            wait=wait_exponential(FIRST_DELAY * 2**self._restarts_in_a_row, LONGEST_DELAY),
            reraise=True,
        ):
            with attempt:
                # Count the lost process as the first attempt, so that a restart begins with a
                # delay.
                if attempt.retry_state.attempt_number == 1:
                    raise LostError(self.last_error)
                self.restarts += 1
                self._restarts_in_a_row += 1
                await self._launch()

    async def _launch(self) -> None:
        if self.child:
            await self.child.kill()
        try:
            child = self.child = Child(self._plugin, self._notifications, self._note_loss)
        except FumehoodError as error:
            raise LostError(str(error)) from None
        try:
            await child.start(self._timeouts["initialize"])
            if child.loss:
                raise LostError(child.loss)
        except BaseException as error:
            await child.kill()
            if isinstance(error, FumehoodError) and not isinstance(error, MismatchError):
                raise LostError(str(error)) from None
            raise

    def _note_loss(self, cause: str) -> None:
        if not self._starting:
            self.last_error = cause
            self.health = "failed" if self._restarts_in_a_row >= MAX_RESTARTS else "degraded"

    async def _stop(self) -> None:
        if starting := self._starting:
            starting.cancel()
            await asyncio.wait([starting])
            self._starting = None
        if self.child:
            await self.child.stop()

    def end(self) -> "asyncio.Task[None]":
        self._is_ended = True
        if self._idle_timer:
            self._idle_timer.cancel()
        return in_background(self._stop())
