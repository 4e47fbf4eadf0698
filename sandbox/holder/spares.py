"""Keeps unused sandboxes started, and hands each out once. Lives on the hub."""

import asyncio
import atexit
import contextlib
import logging
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from fumehood.base.hub.blocking import run_blocking
from fumehood.base.hub.bridge import on_hub
from fumehood.base.hub.loop import Notifier, hub, in_background, in_worker
from fumehood.base.settings.resolved import Settings
from fumehood.capabilities.files.jobs import run_job
from fumehood.holder import staleness
from fumehood.holder.keeping import end_sandbox
from fumehood.holder.local import open_sandbox
from fumehood.holder.sandbox import RunningSandbox
from fumehood.holder.server import Served
from fumehood.holder.staleness import Inputs
from fumehood.policies.errors import FumehoodError, SandboxClosedError
from fumehood.state.folder import StateFolder

ANSWER_SECONDS = 5.0  # a spare whose guest is silent for this long is not handed out
_REPLACE_SECONDS = 1.0  # after a spare is lost, so that a failing engine is not flooded

_log = logging.getLogger("fumehood")
_open: set["Spares"] = set()


class _Spare(NamedTuple):
    served: Served
    sandbox: RunningSandbox  # as it started: a restore would put another in `served`
    inputs: Inputs | None  # None if they changed during its start
    jobs: int  # those that its start ran in the guest


class Spares:
    def __init__(self, load: Callable[[], Settings], store: StateFolder, size: int) -> None:
        """`load` reads the policy anew, and may block."""
        self._load, self._store, self._size = load, store, size
        self.ready: list[_Spare] = []
        self._starting: set[asyncio.Task[None]] = set()
        self._tasks: set[asyncio.Task[Any]] = set()  # all that `close` waits for
        self._started: set[Served] = set()  # ready or handed out, until they are removed
        self._failure: Exception | None = None  # of the last start; the next call tries again
        self._changed = Notifier()
        self._closed = False

    async def fill(self) -> None:
        """Wait until all are ready. Raises the error of a start that fails."""
        self._check_open()
        self._failure = None
        self._top_up()
        await self._changed.until(lambda: not self._starting)
        self._check_open()
        if failure := self._failure:
            raise failure

    async def take(self, scope: str) -> Served:
        """A spare that is as good as a new sandbox, or else a new one."""
        self._check_open()
        caller = asyncio.current_task()
        assert caller
        self._track(caller)
        if served := await self._take_spare():
            served.sandbox.recorder.scope = scope
        else:
            self._check_open()
            served = await self._open(await in_worker(self._load), {"scope": scope})
        served.sandbox.audit("sandbox_taken")
        self._check_open()
        self._top_up()
        return served

    async def release(self, served: Served) -> None:
        """End a sandbox, and wait for its last writes and records, but not for its removal."""
        sandbox, ended = served.sandbox, asyncio.Event()
        sandbox.on_end.insert(0, ended.set)  # these are called from the last to the first
        self._discard(served).add_done_callback(lambda _: ended.set())
        await ended.wait()

    def release_soon(self, served: Served) -> None:
        """`release` for a finaliser, which may neither lock nor wait."""
        if self in _open:  # not in a forked child
            hub().loop.call_soon_threadsafe(self._discard, served)

    async def close(self) -> None:
        self._closed = True
        self.ready.clear()
        for task in self._starting:
            task.cancel()
        for served in self._started:
            self._discard(served)
        while self._tasks:
            await asyncio.wait(self._tasks)
        _open.discard(self)

    def close_soon(self) -> None:
        """`close` for a finaliser."""
        if self in _open:
            hub().loop.call_soon_threadsafe(lambda: in_background(self.close()))

    def _check_open(self) -> None:
        if self._closed:
            raise SandboxClosedError("the pool is closed; open a new one")
        _open.add(self)  # from its first use, when the hub runs and there may be something to close

    def _track(self, task: "asyncio.Task[Any]") -> "asyncio.Task[Any]":
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _top_up(self) -> None:
        while not self._closed and len(self.ready) + len(self._starting) < self._size:
            self._starting.add(task := self._track(in_background(self._add_spare())))
            task.add_done_callback(self._on_start_over)

    def _on_start_over(self, task: "asyncio.Task[None]") -> None:
        self._starting.discard(task)
        self._changed.notify()

    async def _add_spare(self) -> None:
        try:
            settings = await in_worker(self._load)
            before = await in_worker(self._inputs_of, lambda: settings)
            served = await self._open(settings, {})
        except Exception as error:
            self._failure = error
            _log.info("the pool could not start a sandbox: %s", error)
            return
        sandbox, jobs = served.sandbox, served.sandbox.guest.jobs_started
        after = await in_worker(self._inputs_of, self._load)
        self.ready.append(_Spare(served, sandbox, before if before == after else None, jobs))
        if sandbox.is_gone:
            self._on_end(served, sandbox)

    async def _open(self, settings: Settings, details: dict[str, Any]) -> Served:
        served = await open_sandbox(settings, self._store, None, details)
        self._started.add(served)
        if self._closed:
            self._discard(served)
        sandbox = served.sandbox
        sandbox.on_end.append(lambda: self._on_end(served, sandbox))
        return served

    def _on_end(self, served: Served, sandbox: RunningSandbox) -> None:
        if spare := next((each for each in self.ready if each.served is served), None):
            self.ready.remove(spare)
            hub().loop.call_later(_REPLACE_SECONDS, self._top_up)
        elif served.sandbox is not sandbox:  # restored, and in use
            return
        self._discard(served)

    def _discard(self, served: Served) -> "asyncio.Task[None]":
        async def remove() -> None:
            try:
                await end_sandbox(served.sandbox, None, "closed")
            except (FumehoodError, OSError) as error:  # a later start or `gc` clears it away
                _log.warning("sandbox %s is not removed yet: %s", served.sandbox.id, error)
            finally:
                self._started.discard(served)

        return self._track(in_background(remove()))

    def _inputs_of(self, load: Callable[[], Settings]) -> Inputs | None:
        """None if a start would fail. That start then says why, and records a ceiling's refusal."""
        with contextlib.suppress(FumehoodError, OSError):
            return staleness.read_inputs(load(), self._store)
        return None

    async def _take_spare(self) -> Served | None:
        while self.ready:
            spare, is_good = self.ready.pop(0), False
            try:
                is_good = await self._is_good(spare)
            finally:
                if not is_good:
                    self._discard(spare.served)
            if is_good:
                return spare.served
        return None

    async def _is_good(self, spare: _Spare) -> bool:
        def is_current() -> bool:
            if (now := self._inputs_of(self._load)) and now == spare.inputs:
                with contextlib.suppress(FumehoodError, OSError):
                    return not staleness.is_outdated(spare.sandbox, now)
            return False

        return await in_worker(is_current) and await _answers(spare.sandbox) and _is_unused(spare)


async def _answers(sandbox: RunningSandbox) -> bool:
    """Have the guest do one job. A stream can stay open long after its container has stopped."""
    asking = in_background(run_job(sandbox.file_jobs, "stat", "/"))
    asking.add_done_callback(lambda done: done.cancelled() or done.exception())
    await asyncio.wait([asking], timeout=ANSWER_SECONDS)
    if not asking.done():
        sandbox.abort("its guest stopped answering")
    return asking.done() and not asking.exception() and sandbox.end_cause is None


def _is_unused(spare: _Spare) -> bool:
    """Any program of this user can reach a sandbox by its id."""
    sandbox = spare.sandbox
    return (
        spare.served.sandbox is sandbox
        and sandbox.guest.jobs_started == spare.jobs + 1  # the job of `_answers`
        and not (sandbox.commands or sandbox.access.hosts.saved() or sandbox.forwards.listed())
    )


@atexit.register
def _close_all() -> None:
    """A start that was cut short by the exit would leave its container in the engine."""

    async def close_all() -> None:
        await asyncio.gather(*(spares.close() for spares in _open))

    if _open:
        run_blocking(on_hub(close_all))


os.register_at_fork(after_in_child=_open.clear)
