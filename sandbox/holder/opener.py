"""Starts a context's sandboxes on demand, and closes them together."""

import asyncio
import os
import warnings
import weakref
from typing import TYPE_CHECKING

from fumehood.base.hub.bridge import on_hub
from fumehood.base.rpc.service import Service
from fumehood.holder.local import LocalService, open_sandbox
from fumehood.holder.sandbox import held
from fumehood.policies.errors import EnforcementWarning, SandboxClosedError
from fumehood.runtimes.adapter import Runtime
from fumehood.state.folder import StateFolder

if TYPE_CHECKING:
    from fumehood.base.settings.config import SandboxConfig

_warned: set[tuple[str, str]] = set()


class Opener:
    def __init__(
        self, config: "SandboxConfig", runtime: str | Runtime, store: StateFolder, scope: str
    ) -> None:
        self._config, self._runtime, self._store, self._scope = config, runtime, store, scope
        self._shared: LocalService | None = None
        self._opened: dict[str, LocalService] = {}
        self._turn = asyncio.Lock()
        self._closed = False
        self._pid = os.getpid()
        weakref.finalize(self, _close_soon, self._opened).atexit = False

    async def shared(self) -> Service:
        """The context's own sandbox: started once, however many callers race."""
        return self._shared or _warn(await on_hub(self._open_shared))

    async def for_command(self) -> Service:
        if not self._config.fresh_per_command:
            return self._shared or await self.shared()
        return _warn(await on_hub(lambda: self._open(closes_with_command=True)))

    async def release(self, service: Service) -> None:
        """Close `service` if it was opened for one command."""
        if service is not self._shared:
            await service.finish("close")

    async def close(self) -> None:
        self._closed = True
        if os.getpid() == self._pid:
            await on_hub(self._close, shield=True)

    async def _open_shared(self) -> LocalService:
        async with self._turn:
            self._shared = self._shared or await self._open(closes_with_command=False)
            return self._shared

    async def _open(self, closes_with_command: bool) -> LocalService:
        sandbox = await open_sandbox(
            self._config, self._runtime, self._store, None, {"scope": self._scope}
        )
        if self._closed:
            await sandbox.close()
            raise SandboxClosedError("the sandbox was closed while it was starting")
        sandbox.closes_with_command = closes_with_command
        for sandbox_id in [known for known in self._opened if known not in held]:
            del self._opened[sandbox_id]
        service = self._opened[sandbox.id] = LocalService(sandbox)
        return service

    async def _close(self) -> None:
        async with self._turn:
            await asyncio.gather(*(service.sandbox.close() for service in self._opened.values()))


def _close_soon(opened: dict[str, LocalService]) -> None:
    for service in list(opened.values()):
        service.close_soon()


def _warn(service: LocalService) -> LocalService:
    for text in service.sandbox.started.spec.sharing.warnings:
        warnings.warn(text, stacklevel=2)
    report = service.sandbox.container.report
    unheard = [c for c in report.not_enforced if (report.runtime, c.name) not in _warned]
    if unheard:
        _warned.update((report.runtime, control.name) for control in unheard)
        causes: dict[str, list[str]] = {}
        for control in unheard:
            causes.setdefault(control.detail, []).append(control.name)
        listed = "; ".join(f"{', '.join(names)} ({detail})" for detail, names in causes.items())
        warnings.warn(f"{report.runtime} does not enforce {listed}", EnforcementWarning, 2)
    return service
