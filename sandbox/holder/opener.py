"""Starts a context's sandboxes on demand, and closes them together."""

import asyncio
import contextlib
import inspect
import itertools
import os
import traceback
import warnings
import weakref

from fumehood.base.hub.bridge import on_hub
from fumehood.base.hub.loop import hub, in_background
from fumehood.base.rpc.operations import Holder
from fumehood.base.settings.resolved import Settings
from fumehood.holder.local import open_sandbox
from fumehood.holder.sandbox import RunningSandbox, own_sandboxes
from fumehood.holder.server import Served
from fumehood.policies.errors import EnforcementWarning, SandboxClosedError
from fumehood.policies.resolved import asks_about
from fumehood.state import snapshots
from fumehood.state.folder import StateFolder

_warned: set[tuple[str, str]] = set()


class Opener:
    def __init__(self, settings: Settings, store: StateFolder, scope: str, keeps: bool) -> None:
        self._keeps = keeps and not settings.fresh_per_command
        self._store, self._scope = store, scope
        self._leases = contextlib.ExitStack()
        weakref.finalize(self, self._leases.close).atexit = False
        if settings.snapshot and settings.fresh_per_command:
            # Every command gets the same files, whatever happens to the snapshot meanwhile.
            lease = self._leases.enter_context(store.layers.lease())
            settings = snapshots.pinned(store, settings, lease)
        self.settings = settings
        self.asks_about = asks_about(settings.policy)
        self._shared: Served | None = None
        self._opened: dict[str, Served] = {}
        self._lock = asyncio.Lock()
        self._closed = False
        self._pid = os.getpid()
        weakref.finalize(self, _close_soon, self._opened).atexit = False

    def for_listening(self, holder: Holder) -> Holder:
        return holder

    async def shared(self) -> Holder:
        """The context's own sandbox: started once, however many callers race."""
        return (self._shared or warn_of_gaps(await on_hub(self._open_shared))).holder

    async def for_command(self) -> Holder:
        if not self.settings.fresh_per_command:
            return await self.shared()
        opened: list[Served] = []

        async def open_one() -> None:
            opened.append(await self._open(closes_with_command=True))

        try:
            await on_hub(open_one)
            return warn_of_gaps(opened[0]).holder
        except BaseException:  # the start may have finished just as we were interrupted
            for served in opened:
                await served.holder.close()
            raise

    async def release(self, holder: Holder) -> None:
        """Close the sandbox if it was opened for one command."""
        if not self._shared or holder is not self._shared.holder:
            await holder.close()

    async def close(self) -> None:
        self._closed = True
        if os.getpid() == self._pid:
            with self._leases:
                await on_hub(self._close, shield=True)

    async def _open_shared(self) -> Served:
        async with self._lock:
            self._shared = self._shared or await self._open(closes_with_command=False)
            return self._shared

    async def _open(self, closes_with_command: bool) -> Served:
        details = {"scope": self._scope}
        served = await open_sandbox(self.settings, self._store, None, details, self._keeps)
        if self._closed:
            await served.sandbox.close()
            raise SandboxClosedError("the sandbox was closed while it was starting")
        served.sandbox.closes_with_command = closes_with_command
        for sandbox_id in [key for key, each in self._opened.items() if each.sandbox.removed]:
            del self._opened[sandbox_id]
        self._opened[served.sandbox.id] = served
        return served

    async def _close(self) -> None:
        async with self._lock:
            await asyncio.gather(*(served.sandbox.close() for served in self._opened.values()))


def _close_soon(opened: dict[str, Served]) -> None:
    """Schedule the sandboxes to close. This never locks or waits, so a finaliser can call it."""
    sites = [served.sandbox.started.site.sandbox_id for served in list(opened.values())]
    for sandbox in filter(None, map(own_sandboxes.get, sites)):  # a forked child holds none
        hub().loop.call_soon_threadsafe(_begin_closing, sandbox)


def _begin_closing(sandbox: RunningSandbox) -> None:
    in_background(sandbox.close())


def warn_of_gaps(served: Served) -> Served:
    """Warn about controls that are not enforced, once for each control in this program."""
    for text in served.sandbox.started.spec.sharing.warnings:
        warnings.warn(text, stacklevel=_callers_level())
    report = served.sandbox.container.report
    unreported = [c for c in report.not_enforced if (report.runtime, c.name) not in _warned]
    if unreported:
        # Imported late, because most starts have nothing to warn of.
        from fumehood.base.gaps import gap_warning  # noqa: PLC0415

        if report.runtime != "landlock":  # every start on the weaker tier is warned of
            _warned.update((report.runtime, control.name) for control in unreported)
        warnings.warn(gap_warning(report.runtime, unreported), EnforcementWarning, _callers_level())
    return served


def _callers_level() -> int:
    """The `stacklevel` of the nearest frame outside fumehood, so that a warning shows that line."""
    frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
    is_ours = (frame.f_globals.get("__name__", "").startswith("fumehood.") for frame in frames)
    return sum(itertools.takewhile(bool, is_ours))
