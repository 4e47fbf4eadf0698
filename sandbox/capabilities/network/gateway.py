"""Connects a sandbox to its name server and its proxy, each loaded when used. Runs on the hub."""

import asyncio
import contextlib
import functools
import ipaddress
import os
from collections.abc import Callable, Coroutine, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from fumehood.base.guest.connection import GuestConnection
from fumehood.base.guest.network import Endpoint, Listener
from fumehood.base.guest.tunnels import Tunnel
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.hub.loop import in_background, in_worker
from fumehood.base.results import Blocked
from fumehood.base.rpc.operations import FileOperations
from fumehood.capabilities.network import peers
from fumehood.capabilities.network.access import HostAccess
from fumehood.capabilities.network.connection_log import ConnectionLog
from fumehood.capabilities.network.diverted import DivertedRoutes
from fumehood.capabilities.network.listening import ListeningRoutes
from fumehood.capabilities.network.routes import LOOPBACK, GatewayParts, Routes
from fumehood.capabilities.network.variables import TRUST_VARIABLES, proxy_variables
from fumehood.policies.declared import Declared
from fumehood.policies.errors import StartError
from fumehood.policies.etc import NAME_SERVER, named_hosts
from fumehood.policies.hosts import HostRule
from fumehood.policies.report import Control
from fumehood.policies.resolved import ResolvedPolicy
from fumehood.state.audit.recorder import Audit

if TYPE_CHECKING:
    from fumehood.capabilities.network.authority import Authority
    from fumehood.capabilities.network.lookups import NameServer
    from fumehood.capabilities.network.proxy import Proxy
    from fumehood.capabilities.network.secrets import Secret

T = TypeVar("T")

_DNS = Endpoint(ipaddress.ip_address(NAME_SERVER), 53)


class Gateway:
    def __init__(
        self,
        policy: ResolvedPolicy,
        sandbox_id: str,
        guest: GuestConnection,
        diverts: bool,
        files: FileOperations,
        audit: Audit,
        access: HostAccess,
        declared: Declared | None = None,
    ) -> None:
        """`diverts` says whether the guest is told of each connect."""
        self.controls: list[Control] = []  # for the enforcement report, once it is open
        self._policy, self._sandbox_id, self._access = policy, sandbox_id, access
        self._guest, self._files, self._log = guest.network, files, ConnectionLog(audit)
        self._tunnels, self._declared, self._diverts = guest.tunnels, declared, diverts
        self._secrets: list[Secret] = []
        self._authority: Authority | None = None
        self._proxy: Proxy | None = None
        self._name_server: NameServer | None = None
        self._loading = asyncio.Lock()
        self._proxy_port: Listener | None = None
        self._dns_port: Listener | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._parse_rule = functools.lru_cache(1 << 14)(HostRule.parse)
        parts = GatewayParts(self._guest, access, self._log, self._loaded_proxy, self._run)
        self._routes: Routes = (DivertedRoutes if diverts else ListeningRoutes)(parts)

    async def prepare(self, sandbox_env: Mapping[str, str]) -> dict[str, str]:
        """Listen inside the sandbox, and return the variables that point commands at the proxy."""
        policy = self._policy
        if self._declared and self._declared.key:
            peers.join(self._declared.key, self._tunnels)
        if policy.network.mode == "open":
            return await self._set_up_trust(sandbox_env)
        # Nothing waits for the guest here, so a sandbox with no network starts no later.
        self._guest.on_query = lambda query, reply: self._run(self._answer(query, reply))
        self._dns_port = self._guest.listen(_DNS, self._on_lookup_connection, for_lookups=True)
        self._access.on_change.append(self._follow_rules)
        self._follow_rules()
        if self._access.hosts.entries() or policy.network.ask or policy.secrets:
            return await self.open(sandbox_env)
        has_proxy = policy.network.mode == "allowlist" or self._access.peers
        return await self._listen() if has_proxy else {}

    async def open(self, sandbox_env: Mapping[str, str]) -> dict[str, str]:
        """Get ready for allowed hosts, and return the variables that new commands need."""
        if self.controls:
            return {}
        env, limits = await self._listen(), self._routes.limits
        assert self._dns_port
        try:
            await self._guest.port_of(self._dns_port)
        except ConnectionError as error:
            limits = f"names resolve only through the proxy variables (port 53: {error})"
        controls, placeholders = await in_worker(self._load_controls, limits)
        env |= placeholders | await self._set_up_trust(sandbox_env)
        self.controls = controls
        return env

    def mark(self) -> int:
        """A value to pass to `blocked_since` later."""
        return self._log.refusals

    def blocked_since(self, mark: int) -> list[Blocked]:
        return self._log.blocked_since(mark)

    def close(self) -> None:
        if self._follow_rules in self._access.on_change:
            self._access.on_change.remove(self._follow_rules)
        if self._declared and self._declared.key:
            peers.leave(self._declared.key, self._tunnels)
        for task in self._tasks:
            task.cancel()
        self._routes.close()

    async def _listen(self) -> dict[str, str]:
        if self._declared and self._diverts and not _has_upstream():
            self._log.has_allowlist = True
            return {}  # as in Docker, and no proxy setting can end up in an image
        self._proxy_port = self._proxy_port or self._guest.listen(
            Endpoint(LOOPBACK, 0), lambda _, client: self._run(self._serve(client))
        )
        try:
            url = f"http://{LOOPBACK}:{await self._guest.port_of(self._proxy_port)}"
        except ConnectionError as error:
            raise StartError(
                f"the proxy cannot listen on the sandbox's loopback: {error}. "
                'Try another runtime, or set network.mode = "none".'
            ) from None
        self._log.has_allowlist = True
        return proxy_variables(url, named_hosts(self._declared))

    def _follow_rules(self) -> None:
        entries = (*self._access.hosts.entries(), *self._policy.network.ask)
        self._routes.follow(list(map(self._parse_rule, entries)))

    def _run(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Start a task that ends with the sandbox."""
        task = in_background(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _load_controls(self, limits: str) -> tuple[list[Control], dict[str, str]]:
        """Runs in a worker. Returns what is enforced, and the variables for secrets."""
        # Imported late, so that a sandbox with no allowed host does not load it.
        from fumehood.capabilities.network.upstream import Upstreams  # noqa: PLC0415

        how = "a proxy outside the sandbox, which dials the address that it checked"
        if Upstreams():
            how = "a proxy outside the sandbox; the upstream proxy resolves names again"
        controls = [Control("network.allow", True, f"{how}; {limits}" if limits else how)]
        if self._policy.secrets:
            # Imported late, because cryptography is slow to load and only secrets need it.
            from fumehood.capabilities.network import authority, secrets  # noqa: PLC0415

            self._secrets = [secrets.Secret.load(*each) for each in self._policy.secrets.items()]
            self._authority = authority.Authority(self._sandbox_id)
            how = "placeholders inside; the proxy fills in request headers, over verified TLS"
            controls.append(Control("secrets", True, how))
        return controls, {secret.name: secret.placeholder.decode() for secret in self._secrets}

    async def _set_up_trust(self, sandbox_env: Mapping[str, str]) -> dict[str, str]:
        def install() -> dict[str, str]:
            # Imported late, because few sandboxes need it.
            from fumehood.capabilities.network import trust  # noqa: PLC0415

            own = self._authority.certificate if self._authority else None
            return run_blocking(trust.install(self._files, sandbox_env, own))

        is_needed = self._authority or any(map(os.environ.get, TRUST_VARIABLES))
        return await in_worker(install) if is_needed else {}

    def _make_proxy(self) -> "Proxy":
        # Imported late, so that a sandbox that never uses the proxy does not load h11.
        from fumehood.capabilities.network.proxy import Proxy  # noqa: PLC0415

        return Proxy(self._access, self._secrets, self._authority, self._log)

    def _make_name_server(self) -> "NameServer":
        # Imported late, so that a sandbox that looks nothing up does not load dnspython.
        from fumehood.capabilities.network.lookups import NameServer  # noqa: PLC0415

        return NameServer(self._access, self._routes, self._log, named_hosts(self._declared))

    async def _loaded_proxy(self) -> "Proxy":
        async with self._loading:
            self._proxy = self._proxy or await in_worker(self._make_proxy)
        return self._proxy

    async def _loaded_name_server(self) -> "NameServer":
        async with self._loading:
            self._name_server = self._name_server or await in_worker(self._make_name_server)
        return self._name_server

    async def _serve(self, client: Tunnel) -> None:
        with contextlib.closing(client):
            await (await self._loaded_proxy()).serve(client)

    async def _answer(self, query: bytes, reply: Callable[[bytes], None]) -> None:
        answer = b""
        try:
            answer = await (await self._loaded_name_server()).answer(query)
        finally:
            reply(answer)

    def _on_lookup_connection(self, _: Endpoint, client: Tunnel) -> None:
        async def serve() -> None:
            with contextlib.closing(client), contextlib.suppress(OSError):
                await (await self._loaded_name_server()).serve(client)

        self._run(serve())


def _has_upstream() -> bool:
    """Many proxies take plain HTTP only as whole requests, which a diverted client cannot make."""
    return any(os.environ.get(name) for name in ("http_proxy", "HTTP_PROXY"))
