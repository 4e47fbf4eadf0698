"""A connection to one engine, and retries of calls that meet a transient fault."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import docker
import requests
import tenacity
from docker.errors import APIError, DockerException

from fumehood.runtimes.docker.causes import cannot_start, quoted
from fumehood.runtimes.docker.endpoint import Endpoint, how_to_start

Result = TypeVar("Result")

ENGINE_ERRORS = (DockerException, requests.RequestException)
CALL_SECONDS = 60
ATTEMPTS = 4
_API_VERSIONS = ((1, 41), (1, 44))  # the oldest that we support, and the newest that we request
_TRANSIENT_STATUS = (429, 502, 503, 504)
# An engine answers 500 for both transient and lasting faults, so only the text tells them apart.
_TRANSIENT_WORDS = (
    *("database is locked", "resource busy", "i/o timeout", "connection reset"),
    *("no such process", "no such container"),  # Podman, when a listed container is just exiting
)


class Engine:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        about = retrying(lambda: _version_of(endpoint))
        offered, least = (_numbers(about.get(key)) for key in ("ApiVersion", "MinAPIVersion"))
        if offered < _API_VERSIONS[0]:
            raise DockerException("it is older than Docker 20.10 or Podman 4")
        chosen = max(least, min(offered, _API_VERSIONS[1]))
        self.api: Any = _client(endpoint, ".".join(map(str, chosen)))  # partly untyped
        self.is_podman = any("Podman" in part["Name"] for part in about.get("Components") or ())
        self.title = f"{'Podman' if self.is_podman else 'Docker'} {quoted(about.get('Version'))}"
        self.info: dict[str, Any] = retrying(self.api.info)
        options = {o.split(",")[0] for o in self.info.get("SecurityOptions") or ()}
        self.has_seccomp = "name=seccomp" in options
        self.has_selinux = "name=selinux" in options
        self.is_rootless = "name=rootless" in options
        self.remaps_users = "name=userns" in options
        # Assumed for a Unix socket, until mounting one of our files fails (a forwarded socket).
        self.sees_our_files = endpoint.socket_path is not None

    def patient_client(self, seconds: int) -> Any:
        """A connection for a call whose time grows with the container's files. Close it."""
        return _client(self.endpoint, self.api.api_version, seconds)

    def answers(self) -> bool:
        try:
            with _client(self.endpoint, self.api.api_version, seconds=2) as api:
                return bool(api.ping())
        except ENGINE_ERRORS:
            return False


@functools.lru_cache(maxsize=16)
def connect(endpoint: Endpoint) -> Engine:
    return Engine(endpoint)


def retrying(call: Callable[[], Result]) -> Result:
    """Make a call, and repeat it after a transient fault. It must be safe to make twice."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=tenacity.wait_exponential(multiplier=0.05),
        reraise=True,
    )(call)


def said_by(error: BaseException) -> str:
    return quoted(error.explanation if isinstance(error, APIError) else _root_of(error))


@contextlib.contextmanager
def explained(runtime: str, endpoint: Endpoint) -> Iterator[None]:
    try:
        yield
    except APIError as error:
        fix = "mend that in the engine, whose log may say more"
        raise cannot_start(runtime, f"the engine refused: {said_by(error)}", fix) from None
    except ENGINE_ERRORS as error:
        fix = how_to_start(runtime)
        if isinstance(_root_of(error), PermissionError):
            fix = (
                "use a rootless engine, or join the group that owns that socket and log in again: "
                '`sudo usermod -aG docker "$USER"`'
            )
        elif isinstance(error, requests.exceptions.SSLError):
            fix = "check the certificates in DOCKER_CERT_PATH, or those of the context"
        detail = f"the engine at {endpoint} cannot be used: {said_by(error)}"
        raise cannot_start(runtime, detail, fix) from None


def _client(endpoint: Endpoint, version: str, seconds: int = CALL_SECONDS) -> docker.APIClient:
    tls = docker.TLSConfig(**endpoint.tls_arguments()) if endpoint.certificates else False
    api = docker.APIClient(endpoint.url, version=version, timeout=seconds, tls=tls)
    api.trust_env = False  # otherwise REQUESTS_CA_BUNDLE would replace the engine's own CA
    return api


def _version_of(endpoint: Endpoint) -> dict[str, Any]:
    with _client(endpoint, "1.41") as api:
        about = api.version(api_version=False)
    if not isinstance(about, dict) or "ApiVersion" not in about:
        raise DockerException("what answers there is not a container engine")
    return about


def _numbers(version: object) -> tuple[int, ...]:
    return tuple(int(part) for part in str(version).split(".") if part.isdigit())


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, APIError):
        said = said_by(error).lower()
        is_known = error.is_server_error() and any(words in said for words in _TRANSIENT_WORDS)
        return is_known or error.status_code in _TRANSIENT_STATUS
    if isinstance(_root_of(error), PermissionError | FileNotFoundError):
        return False
    lasting = isinstance(error, requests.exceptions.SSLError | requests.Timeout)
    return isinstance(error, requests.ConnectionError) and not lasting


def _root_of(error: BaseException) -> BaseException:
    while inner := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = inner
    return error


os.register_at_fork(after_in_child=connect.cache_clear)  # connections cannot be shared
