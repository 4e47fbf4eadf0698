"""One sandbox's way out. Lives on the hub, and loads the proxy only when a command calls it."""

import asyncio
import dataclasses
import importlib
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from fumehood.base.guest.tunnels import Tunnel
from fumehood.base.hub.loop import in_background, in_worker
from fumehood.base.results import Blocked
from fumehood.policies.errors import StartError
from fumehood.policies.etc import HOSTNAME
from fumehood.policies.report import Control

if TYPE_CHECKING:
    from fumehood.capabilities.network.authority import Authority
    from fumehood.capabilities.network.proxy import Proxy
    from fumehood.capabilities.network.secrets import Secret
    from fumehood.holder.sandbox import HeldSandbox

MAX_BLOCKED = 64  # in one result

_REMEMBERED = 1024
_DIRECT = f"localhost,127.0.0.1,::1,0.0.0.0,{HOSTNAME}"


class Gateway:
    def __init__(self, sandbox: "HeldSandbox") -> None:
        self.forwards: dict[int, asyncio.Task[None]] = {}  # each listens until cancelled
        self._sandbox = sandbox
        self._secrets: list[Secret] = []
        self._authority: Authority | None = None
        self._proxy: Proxy | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._refusals = 0
        self._last_refused: dict[Blocked, int] = {}  # oldest first

    async def prepare(self) -> dict[str, str]:
        """Start listening inside, and give the variables that lead commands there."""
        policy = self._sandbox.policy
        if policy.network.mode != "allowlist":
            return {}
        if policy.secrets:
            await in_worker(self._load_secrets)
        try:
            port = await self._sandbox.link.tunnels.listen(lambda c: self.run(self._serve(c)))
        except ConnectionError as error:
            raise StartError(
                f"the proxy cannot listen on the sandbox's loopback: {error}. "
                'Try another runtime, or set network.mode = "none".'
            ) from None
        env = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), f"http://127.0.0.1:{port}")
        env["no_proxy"] = _DIRECT
        env |= {name.upper(): value for name, value in env.items()}
        env["NODE_USE_ENV_PROXY"] = "1"
        if policy.network.allow or policy.secrets:
            from fumehood.capabilities.network import clients

            env |= await clients.equip(self._sandbox, self._authority)
            self._report()
        return env | {secret.name: secret.placeholder.decode() for secret in self._secrets}

    def mark(self) -> int:
        return self._refusals

    def blocked_since(self, mark: int) -> list[Blocked]:
        if mark == self._refusals:
            return []
        return [blocked for blocked, at in self._last_refused.items() if at > mark][:MAX_BLOCKED]

    def run(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """Start a task that ends with the sandbox."""
        task = in_background(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _load_secrets(self) -> None:
        from fumehood.capabilities.network.authority import Authority
        from fumehood.capabilities.network.secrets import Secret

        wanted = self._sandbox.policy.secrets
        self._secrets = [Secret.load(name, rule) for name, rule in wanted.items()]
        self._authority = Authority(self._sandbox.id)

    def _report(self) -> None:
        from fumehood.capabilities.network.upstream import Upstreams

        how = "a proxy outside the sandbox, which dials the address that it checked"
        if Upstreams():
            how = "a proxy outside the sandbox; the upstream proxy resolves names again"
        added = [Control("network.allow", True, how)]
        if self._secrets:
            how = "placeholders inside; the proxy fills in request headers, over verified TLS"
            added.append(Control("secrets", True, how))
        container = self._sandbox.container
        container.report = dataclasses.replace(
            container.report, controls=(*container.report, *added)
        )

    async def _serve(self, client: Tunnel) -> None:
        try:
            if not self._proxy:
                module = await in_worker(
                    importlib.import_module, "fumehood.capabilities.network.proxy"
                )
                self._proxy = self._proxy or module.Proxy(
                    self._sandbox.policy.network.allow, self._secrets, self._authority, self
                )
            await self._proxy.serve(client)
        finally:
            client.close()

    def record(self, blocked: Blocked | None, **facts: object) -> None:
        """Note a connection: refused if `blocked` is given, else allowed."""
        if blocked:
            self._refusals += 1
            self._last_refused.pop(blocked, None)
            self._last_refused[blocked] = self._refusals
            if len(self._last_refused) > _REMEMBERED:
                del self._last_refused[next(iter(self._last_refused))]
        self._sandbox.audit("connection", allowed=not blocked, **facts)
