"""The upstream proxies that the host's own environment variables name."""

import base64
import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from fumehood.capabilities.network.errors import ProxyError
from fumehood.policies.hosts import Destination, HostList, HostRule

_LOOPBACK = ("localhost", "127.0.0.0/8", "::1")


class Upstream(NamedTuple):
    host: str
    port: int
    secure: bool
    headers: list[tuple[bytes, bytes]]


class Upstreams:
    """The host's http_proxy, https_proxy, all_proxy and no_proxy. False if they name no proxy."""

    def __init__(self) -> None:
        self._urls = {scheme: _variable(scheme) or _variable("all") for scheme in ("http", "https")}
        direct = _variable("no").replace(",", " ").split()
        self._everything_direct = "*" in direct
        self._direct = HostList(
            form for entry in (*_LOOPBACK, *direct) for form in _allowlist_entries(entry)
        )

    def __bool__(self) -> bool:
        return any(self._urls.values()) and not self._everything_direct

    def choose(self, scheme: str, destination: Destination) -> Upstream | None:
        url = self._urls[scheme]
        if not url or self._everything_direct or destination in self._direct:
            return None
        with contextlib.suppress(ValueError):
            parts = urlsplit(url if "://" in url else f"http://{url}")
            if parts.scheme in ("http", "https") and parts.hostname:
                secure, headers = parts.scheme == "https", []
                if parts.username is not None:
                    login = unquote(f"{parts.username}:{parts.password or ''}").encode()
                    headers.append((b"Proxy-Authorization", b"Basic " + base64.b64encode(login)))
                port = parts.port or (443 if secure else 80)
                return Upstream(parts.hostname, port, secure, headers)
        raise ProxyError(f"the host's {scheme}_proxy or all_proxy must be an http or https URL")


def _allowlist_entries(entry: str) -> Iterator[str]:
    """Allowlist entries that equal one entry of no_proxy: with subdomains, and on any port."""
    entry = entry.lstrip("*.")
    if entry.count(":") > 1 and not entry.startswith("["):
        entry = f"[{entry}]"
    for form in (entry, f"{entry}:*", f"*.{entry}", f"*.{entry}:*"):
        try:
            HostRule.parse(form)
        except ValueError:  # each entry has only some of these forms
            continue
        yield form


def _variable(prefix: str) -> str:
    name = f"{prefix}_proxy"
    return os.environ.get(name) or os.environ.get(name.upper(), "")
