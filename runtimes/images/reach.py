"""Keeps a pull that an untrusted file asked for away from addresses that its policy lacks."""

import socket
from typing import Any, NamedTuple

import requests
import urllib3

from fumehood.policies.hosts import Address, Destination, HostVerdict, is_public
from fumehood.runtimes.host.names import resolve
from fumehood.runtimes.images.errors import ImageError


class Reach(NamedTuple):
    """Any public address that is not disallowed, and any other that is allowed by itself."""

    verdict: HostVerdict

    def addresses(self, host: str, port: int) -> list[Address]:
        """Those of a host that may be dialled. Raises ImageError if it has only others."""
        found = resolve(host.strip("[]"))
        if usable := [address for address in found if self.has(address, port)]:
            return usable
        for refused in (Destination(str(address), port) for address in found):
            raise ImageError(
                f"pulling it leads to {refused}, which is private or this machine's, and which the "
                "policy's network does not allow. Fix: if you trust the file, fetch the image "
                f"first with `fumehood image pull`, or give `--allow-host {refused}`"
            )
        return []

    def has(self, address: Address, port: int) -> bool:
        verdict = self.verdict(Destination(str(address), port))
        return is_public(address) if verdict is None else verdict

    def check(self, url: str) -> None:
        """For a URL that another program will dial, such as a proxy or an engine."""
        parts = urllib3.util.parse_url(url)
        self.addresses(parts.host or "", parts.port or (443 if parts.scheme == "https" else 80))


class ReachAdapter(requests.adapters.HTTPAdapter):
    """Connects to the very address that was checked, so a name cannot change in between."""

    def __init__(self, reach: Reach) -> None:
        super().__init__()
        self._reach = reach
        pools = self.poolmanager.pool_classes_by_scheme
        self.poolmanager.pool_classes_by_scheme = {
            scheme: _bounded(pool, reach) for scheme, pool in pools.items()
        }

    def send(self, request: Any, *others: Any, **how: Any) -> requests.Response:
        if requests.utils.select_proxy(request.url, how.get("proxies")):
            self._reach.check(request.url)
        return super().send(request, *others, **how)


def _bounded(pool: Any, reach: Reach) -> type:
    def connect(self: Any) -> socket.socket:
        failure = OSError("its name does not resolve")
        for address in reach.addresses(self.host, self.port):
            try:
                return urllib3.util.connection.create_connection(
                    (str(address), self.port), self.timeout, socket_options=self.socket_options
                )
            except OSError as error:
                failure = error
        raise urllib3.exceptions.NewConnectionError(self, str(failure)) from failure

    connection = type("Connection", (pool.ConnectionCls,), {"_new_conn": connect})
    return type("Pool", (pool,), {"ConnectionCls": connection})
