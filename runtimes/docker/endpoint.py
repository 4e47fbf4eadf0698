"""Finds an engine's address as its own command-line client does."""

import hashlib
import json
import os
from dataclasses import dataclass, field
from typing import Any

from fumehood.runtimes.docker.causes import cannot_start

_CERTIFICATES = ("ca.pem", "cert.pem", "key.pem")


@dataclass(frozen=True)
class Endpoint:
    url: str
    certificates: str | None = None  # a folder with ca.pem, cert.pem and key.pem; None is no TLS
    verify: bool = True
    origin: str = field(default="", compare=False)

    def __str__(self) -> str:
        return f"{self.url} (from {self.origin})" if self.origin else self.url

    @property
    def socket_path(self) -> str | None:
        return self.url.removeprefix("unix://") if self.url.startswith("unix://") else None

    def tls_arguments(self) -> dict[str, Any]:
        paths = (os.path.join(self.certificates or "", name) for name in _CERTIFICATES)
        authority, certificate, key = (path if os.path.exists(path) else None for path in paths)
        pair = (certificate, key) if certificate and key else None
        return {"client_cert": pair, "ca_cert": authority, "verify": self.verify}


def find(runtime: str) -> Endpoint:
    endpoint = _docker() if runtime == "docker" else _podman()
    scheme = endpoint.url.partition("://")[0]
    if scheme not in ("unix", "tcp", "http", "https"):
        fix = "give a unix:// or tcp:// address"
        if scheme == "ssh":
            fix = (
                "forward its socket with `ssh -L LOCAL.sock:REMOTE.sock`, and use unix://LOCAL.sock"
            )
        raise cannot_start(runtime, f"{endpoint} is not an address that fumehood can use", fix)
    # This is checked before the SDK is imported, which is slow.
    if endpoint.socket_path and not os.path.exists(endpoint.socket_path):
        raise cannot_start(runtime, f"there is no socket at {endpoint}", how_to_start(runtime))
    return endpoint


def how_to_start(runtime: str) -> str:
    if runtime == "podman":
        return "run `systemctl --user start podman.socket`, or set CONTAINER_HOST to its address"
    return "start Docker (`sudo systemctl start docker`), or set DOCKER_HOST to its address"


def usual_sockets(runtime: str) -> list[str]:
    own = os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.geteuid()}"
    if runtime == "podman":
        machine = f"{os.environ.get('TMPDIR', '/tmp')}/podman/podman-machine-default-api.sock"
        return [f"{own}/podman/podman.sock", "/run/podman/podman.sock", machine]
    desktop = os.path.expanduser("~/.docker/run/docker.sock")
    return ["/var/run/docker.sock", f"{own}/docker.sock", desktop]


def _docker() -> Endpoint:
    if endpoint := _docker_host():
        return endpoint
    context = os.environ.get("DOCKER_CONTEXT") or _current_context()
    return _of_context(context) if context and context != "default" else _usual("docker")


def _podman() -> Endpoint:
    if url := os.environ.get("CONTAINER_HOST"):
        return Endpoint(url, origin="CONTAINER_HOST")
    usual = _usual("podman")
    return usual if os.path.exists(usual.socket_path or "") else _docker_host() or usual


def _usual(runtime: str) -> Endpoint:
    paths = usual_sockets(runtime)
    ranked = sorted(paths, key=lambda p: (not os.access(p, os.W_OK), not os.path.exists(p)))
    return Endpoint(f"unix://{ranked[0]}")


def _docker_host() -> Endpoint | None:
    if not (url := os.environ.get("DOCKER_HOST")):
        return None
    verify = bool(os.environ.get("DOCKER_TLS_VERIFY"))
    with_tls = (verify or os.environ.get("DOCKER_TLS")) and not url.startswith("unix://")
    folder = os.path.abspath(os.environ.get("DOCKER_CERT_PATH") or _config_folder())
    return Endpoint(url, folder if with_tls else None, verify, "DOCKER_HOST")


def _config_folder() -> str:
    return os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")


def _current_context() -> str | None:
    try:
        with open(os.path.join(_config_folder(), "config.json"), "rb") as file:
            return str(json.load(file).get("currentContext") or "")
    except (OSError, ValueError, AttributeError):
        return None


def _of_context(name: str) -> Endpoint:
    """Read a Docker context.

    The SDK's own reader ignores DOCKER_CONFIG unless that folder has a config.json.
    """
    store, key = f"{_config_folder()}/contexts", hashlib.sha256(os.fsencode(name)).hexdigest()
    try:
        with open(f"{store}/meta/{key}/meta.json", "rb") as file:
            entry = json.load(file)["Endpoints"]["docker"]
        url, verify = str(entry["Host"]), not entry.get("SkipTLSVerify")
    except (OSError, ValueError, LookupError, TypeError):
        fix = "choose one that `docker context ls` shows"
        raise cannot_start("docker", f"the context {name!r} cannot be read", fix) from None
    folder = os.path.abspath(f"{store}/tls/{key}/docker")
    return Endpoint(url, folder if os.path.isdir(folder) else None, verify, f"context {name!r}")
