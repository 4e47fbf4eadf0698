"""Connects a sandbox to its proxy. Runs on the hub, and loads the proxy at the first connection."""

import asyncio
from collections.abc import Coroutine, Mapping
from typing import TYPE_CHECKING, Any

from fumehood.base.guest.tunnels import Tunnel, Tunnels
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.hub.loop import in_background, in_worker
from fumehood.base.results import Blocked
from fumehood.base.rpc.operations import FileOperations
from fumehood.capabilities.network.access import HostAccess
from fumehood.capabilities.network.connection_log import ConnectionLog
from fumehood.policies.errors import StartError
from fumehood.policies.etc import HOSTNAME
from fumehood.policies.report import Control
from fumehood.policies.resolved import ResolvedPolicy
from fumehood.state.audit.recorder import Audit

if TYPE_CHECKING:
    from fumehood.capabilities.network.authority import Authority
    from fumehood.capabilities.network.proxy import Proxy
    from fumehood.capabilities.network.secrets import Secret

_DIRECT = f"localhost,127.0.0.1,::1,0.0.0.0,{HOSTNAME}"


class Gateway:
    def __init__(
        self,
        policy: ResolvedPolicy,
        sandbox_id: str,
        tunnels: Tunnels,
        files: FileOperations,
        audit: Audit,
        access: HostAccess,
    ) -> None:
        self.controls: list[Control] = []  # for the enforcement report, once it is prepared
        self._policy, self._sandbox_id, self._access = policy, sandbox_id, access
        self._tunnels, self._files, self._log = tunnels, files, ConnectionLog(audit)
        self._secrets: list[Secret] = []
        self._authority: Authority | None = None
        self._proxy: Proxy | None = None
        self._port = 0
        self._tasks: set[asyncio.Task[None]] = set()

    async def prepare(self, sandbox_env: Mapping[str, str]) -> dict[str, str]:
        """Listen inside the sandbox, and return the variables that point commands at the proxy."""
        policy = self._policy
        if self._access.hosts.entries() or policy.network.ask or policy.secrets:
            return await self.open(sandbox_env)
        return await self._listen() if policy.network.mode == "allowlist" else {}

    async def open(self, sandbox_env: Mapping[str, str]) -> dict[str, str]:
        """Get ready for allowed hosts, and return the variables that new commands need."""
        if self.controls:
            return {}
        env = await self._listen()
        return env | await in_worker(self._set_up_clients, sandbox_env)

    async def _listen(self) -> dict[str, str]:
        try:
            self._port = self._port or await self._tunnels.listen(
                lambda c: self._run(self._serve(c))
            )
        except ConnectionError as error:
            raise StartError(
                f"the proxy cannot listen on the sandbox's loopback: {error}. "
                'Try another runtime, or set network.mode = "none".'
            ) from None
        url = f"http://127.0.0.1:{self._port}"
        env = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), url)
        env["no_proxy"] = _DIRECT
        env |= {name.upper(): value for name, value in env.items()}
        env["NODE_USE_ENV_PROXY"] = "1"
        return env

    def mark(self) -> int:
        """A value to pass to `blocked_since` later."""
        return self._log.refusals

    def blocked_since(self, mark: int) -> list[Blocked]:
        return self._log.blocked_since(mark)

    def _run(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """Start a task that ends with the sandbox."""
        task = in_background(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _set_up_clients(self, sandbox_env: Mapping[str, str]) -> dict[str, str]:
        """Runs in a worker. Returns the variables for secrets and for trusting the proxy."""
        # Imported late, so that a sandbox with no proxy does not load TLS.
        from fumehood.capabilities.network import clients  # noqa: PLC0415

        self._secrets, self._authority = clients.load_secrets(self._policy, self._sandbox_id)
        added = run_blocking(clients.install_files(self._files, sandbox_env, self._authority))
        self.controls = clients.controls(self._secrets)
        return added | {secret.name: secret.placeholder.decode() for secret in self._secrets}

    def _make_proxy(self) -> "Proxy":
        # Imported late, so that a sandbox that never uses the proxy does not load h11.
        from fumehood.capabilities.network.proxy import Proxy  # noqa: PLC0415

        return Proxy(self._access, self._secrets, self._authority, self._log)

    async def _serve(self, client: Tunnel) -> None:
        try:
            if not self._proxy:
                made = await in_worker(self._make_proxy)
                self._proxy = self._proxy or made
            await self._proxy.serve(client)
        finally:
            client.close()
