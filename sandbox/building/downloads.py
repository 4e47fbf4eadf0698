"""Fetches the URL of an ADD, by the same rules as a RUN's own connections."""

import asyncio
import contextlib
import email.utils
import os
from typing import BinaryIO
from urllib.parse import quote, urljoin, urlsplit

import h11

from fumehood.base.hub.blocking import run_blocking
from fumehood.base.hub.bridge import on_hub
from fumehood.base.hub.loop import in_worker
from fumehood.base.settings.resolved import Settings
from fumehood.capabilities.network.access import HostAccess
from fumehood.capabilities.network.connection_log import ConnectionLog
from fumehood.capabilities.network.dialer import Dialer
from fumehood.capabilities.network.errors import ProxyError, RefusedError
from fumehood.capabilities.network.messages import HttpConnection, header
from fumehood.policies.errors import UsageError
from fumehood.policies.hosts import EVERYWHERE, Destination
from fumehood.runtimes.host.locks import has_given_up
from fumehood.state.audit.recorder import Recorder
from fumehood.state.folder import StateFolder

MAX_REDIRECTS = 10
MAX_BYTES = 16 << 30  # also with no limits.scratch
SILENCE_SECONDS = 60.0

_UNQUOTED = "!$%&'()*+,/:;=?@[]~"


def download(url: str, into: BinaryIO, settings: Settings, store: StateFolder) -> int:
    """Return the file's time, in nanoseconds. Raises UsageError."""
    if has_given_up():
        raise UsageError("the build was cancelled")
    try:
        return run_blocking(on_hub(lambda: _download(url, into, settings, store)))
    except TimeoutError:
        raise UsageError(f"the server sent nothing for {SILENCE_SECONDS:g} s") from None
    except (ProxyError, h11.ProtocolError, OSError, ValueError) as error:
        raise UsageError(f"cannot fetch {url.partition('?')[0]:.200}: {error}") from None


async def _download(url: str, into: BinaryIO, settings: Settings, store: StateFolder) -> int:
    network, most = settings.policy.network, settings.policy.limits.scratch or MAX_BYTES
    if network.mode == "open":
        network = network._replace(allow=EVERYWHERE)
    recorder = Recorder(store.audit_log, os.urandom(8).hex(), ())
    log = ConnectionLog(recorder.note)
    dialer = Dialer(HostAccess(network, recorder.note, settings.host_changes), log)
    try:
        for _ in range(MAX_REDIRECTS + 1):
            async with contextlib.AsyncExitStack() as stack:
                connection = await _request(url, dialer, stack)
                while not isinstance(head := await _next_event(connection), h11.Response):
                    pass
                if head.status_code in (301, 302, 303, 307, 308):
                    url = urljoin(url, header(head, b"location").decode("latin-1"))
                    continue
                if head.status_code != 200:
                    raise ValueError(f"the server answered {head.status_code}")
                while isinstance(event := await _next_event(connection), h11.Data):
                    await in_worker(into.write, event.data)
                    if into.tell() > min(most, MAX_BYTES):
                        raise ValueError(f"it has over {min(most, MAX_BYTES)} bytes")
                date = email.utils.parsedate_tz(header(head, b"last-modified").decode("latin-1"))
                return email.utils.mktime_tz(date) * 10**9 if date else 0
        raise ValueError(f"it redirects over {MAX_REDIRECTS} times")
    except RefusedError as error:
        log.record(error.blocked, **error.destination._asdict(), reason=str(error))
        raise
    finally:
        await recorder.close()


async def _request(url: str, dialer: Dialer, stack: contextlib.AsyncExitStack) -> HttpConnection:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or parts.username is not None:
        raise ValueError("only http and https URLs with no login are fetched; use RUN for others")
    is_secure = parts.scheme == "https"
    destination = Destination.parse(parts.netloc, 443 if is_secure else 80)
    server = await dialer.dial(destination, plain_http=not is_secure)
    stack.callback(server.close)
    if is_secure:
        await dialer.secure(server, destination.host)
    target = quote((parts.path or "/") + f"?{parts.query}" * bool(parts.query), _UNQUOTED)
    headers = [(b"Host", parts.netloc.encode()), (b"User-Agent", b"fumehood")]
    if server.relay:
        target, headers = f"http://{parts.netloc}{target}", [*headers, *server.relay.headers]
    connection = HttpConnection(server, h11.CLIENT)
    await connection.send(h11.Request(method="GET", target=target, headers=headers))
    await connection.send(h11.EndOfMessage())
    return connection


async def _next_event(connection: HttpConnection) -> object:
    async with asyncio.timeout(SILENCE_SECONDS):
        return await connection.receive()
