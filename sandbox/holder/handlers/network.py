"""Operations that change what a running sandbox reaches, and what reaches it."""

import asyncio
from collections.abc import Sequence
from typing import Unpack

from fumehood.base.rpc.operations import (
    ForwardOptions,
    HostsInForce,
    NetworkOperations,
    OpenForward,
)
from fumehood.holder.sandbox import RunningSandbox
from fumehood.policies.errors import PolicyError, StartError, UsageError
from fumehood.policies.host_changes import HostChange
from fumehood.state import live_changes


class NetworkHandler(NetworkOperations):
    def __init__(self, sandbox: RunningSandbox) -> None:
        self._sandbox = sandbox

    async def hosts(self) -> HostsInForce:
        sandbox = self._sandbox
        sandbox.check_open()
        network, hosts = sandbox.policy.network, sandbox.access.hosts
        return {
            "mode": "allowlist" if hosts.entries() else network.mode,
            "entries": hosts.in_force(),
            "ask": network.ask,
        }

    async def change_hosts(self, *, hosts: Sequence[str], allowed: bool) -> HostsInForce:
        sandbox = self._sandbox
        sandbox.check_open()
        try:
            changes = [HostChange.parse(host, allowed) for host in hosts]
        except ValueError as error:
            raise UsageError(str(error)) from None
        self._refuse_if_pinned(
            "host",
            [change.entry for change in changes],
            "Change the policy, and start a sandbox that is pinned to its new digest",
        )
        if allowed:
            await live_changes.check_hosts(sandbox.store, sandbox.id, hosts)
        if sandbox.policy.network.mode == "open":
            if allowed:  # it is reached already
                return await self.hosts()
            raise UsageError(
                'with network.mode = "open" the sandbox is on the host\'s own network, and no host '
                'can be taken from it. Start one with network.mode = "allowlist", or --allow-host.'
            )
        if allowed:
            await sandbox.recorder.written()  # what cannot be recorded is not allowed
            async with sandbox.disk_turn:  # so that a restore's new container misses nothing
                sandbox = sandbox.current
                try:
                    await sandbox.open_gateway()
                except StartError as error:
                    raise UsageError(f"no host can be allowed here: {error}") from None
                await _apply(sandbox, changes)
        else:
            await _apply(sandbox, changes)
        await sandbox.saving_changes.done()
        return await NetworkHandler(sandbox.current).hosts()

    async def open_forward(
        self, *, port: int, host_port: int, **options: Unpack[ForwardOptions]
    ) -> tuple[int, int]:
        if not options.get("with_start"):
            advice = "Give the port when the sandbox starts, with --forward"
            self._refuse_if_pinned("forward", [str(port)], advice)
        all_users = options.get("all_users", False)
        await live_changes.check_forward(self._sandbox.store, self._sandbox.id, all_users)
        opened = await self._sandbox.forwards.open(port, host_port, all_users)
        self._sandbox.saving_changes.request()
        return opened

    async def list_forwards(self) -> list[OpenForward]:
        self._sandbox.check_open()
        return self._sandbox.forwards.listed()

    async def close_forward(self, *, number: int) -> None:
        self._sandbox.forwards.close(number)
        self._sandbox.saving_changes.request()

    def _refuse_if_pinned(self, kind: str, targets: Sequence[str], advice: str) -> None:
        sandbox = self._sandbox
        if sandbox.started.settings.expect_policy:
            for target in targets:
                sandbox.audit("denied", kind=kind, target=target, setting="expect_policy")
            raise PolicyError(
                f"the sandbox's policy is pinned by expect_policy, so its {kind}s cannot change "
                f"while it runs. {advice}."
            )


async def _apply(sandbox: RunningSandbox, changes: Sequence[HostChange]) -> None:
    try:
        for change in changes:
            sandbox.access.change(change)
            await asyncio.sleep(0)  # each one goes through the whole list
    except ValueError as error:
        raise UsageError(str(error)) from None
