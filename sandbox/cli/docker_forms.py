"""Reads the values of Docker's `-p` and `-v`."""

import os
import posixpath
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from fumehood.policies.errors import UsageError
from fumehood.policies.paths import within, within_any
from fumehood.runtimes.host.system import FOLDERS

_LOOPBACK = ("", "127.0.0.1", "localhost")
_VOLUME_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")
# These tune Docker Desktop's file sharing, or SELinux's labels. No mount here needs them.
_IDLE_MODES = frozenset({"cached", "delegated", "consistent", "z", "Z"})


class Volume(NamedTuple):
    source: str  # absolute
    target: str
    writable: bool


def published(text: str) -> list[str]:
    """Turn `-p [[ADDRESS:]HOST_PORT:]PORT[/tcp]` into the values that --forward takes."""
    # Imported late, because they are slow to load, and only -p needs them.
    from fumehood.building.image_config import port_range  # noqa: PLC0415
    from fumehood.compose.network_keys import PUBLISHED  # noqa: PLC0415

    if not (found := PUBLISHED.fullmatch(text)):
        raise UsageError(
            f"-p takes [[127.0.0.1:]HOST_PORT:]PORT, such as 8080:80, not {text!r:.60}"
        )
    try:
        inside, protocol = port_range(found[3])
        outside = list(port_range(found[2])[0]) if found[2] else [0] * len(inside)
    except ValueError as error:
        raise UsageError(f"-p: {error}") from None
    if protocol != "tcp":
        raise UsageError(f"-p {text}: only TCP is forwarded")
    if (found[1] or "") not in _LOOPBACK:
        raise UsageError(f"-p {text}: ports are offered on 127.0.0.1 only; leave the address out")
    if len(inside) != len(outside):
        raise UsageError(f"-p {text}: give as many ports on the host as in the sandbox")
    return [f"{host_port}:{port}" for port, host_port in zip(inside, outside, strict=True)]


def volume(text: str) -> Volume:
    """Parse `-v HOST_PATH:PATH[:ro]`."""
    source, *rest = text.split(":")
    if not rest or rest in (["ro"], ["rw"]):
        raise UsageError(
            f"-v {text}: there are no anonymous volumes. To show a host path at the same path "
            f"inside, write -v {source}:{os.path.abspath(source or '.')}"
        )
    if len(rest) > 2 or not source or not rest[0].startswith("/"):
        raise UsageError(f"-v takes HOST_PATH:/PATH[:ro], such as ./data:/data, not {text!r:.200}")
    if _VOLUME_NAME.fullmatch(source):
        raise UsageError(
            f"-v {text}: only Compose has named volumes. For a folder here, write ./{source}"
        )
    modes = set(rest[1].split(",") if rest[1:] else ()) - _IDLE_MODES
    if modes not in (set(), {"ro"}, {"rw"}):
        raise UsageError(f"-v {text}: the mode is ro or rw")
    path = os.path.abspath(os.path.expanduser(source))
    if not os.path.exists(path):
        raise UsageError(f"-v {text}: {path} does not exist. Create it, or correct the path.")
    return Volume(path, posixpath.normpath(rest[0]), "ro" not in modes)


def require_mount_points(volumes: Sequence[Volume]) -> None:
    """For a root of the host's system folders, read-only, in which no mount point can be made."""
    for _, target, _ in volumes:
        if within_any(target, FOLDERS) and not os.path.exists(target):
            raise UsageError(
                f"-v: with no image, {target} would lie in the host's read-only system folders. "
                "Give --image, or use a path such as /app."
            )


def filesystem_keys(
    volumes: Sequence[Volume], workspace: str | None, is_read_write: bool
) -> dict[str, Any]:
    """The `[filesystem]` keys that show these volumes. `workspace` is a real path.

    A volume never turns an overlay or a read-only workspace into a writable one.
    """
    keys: dict[str, Any] = {"read": [], "write": [], "aliases": {}}
    access: dict[str, bool] = {}
    targets = [each.target for each in volumes]
    for source, target, writable in volumes:
        real = os.path.realpath(source)
        if targets.count(target) > 1:
            raise UsageError(f"-v: two volumes are at {target}; keep one")
        is_second_path = target not in (real, source)
        if is_second_path and (
            outer := next((t for t in targets if t != target and within(target, t)), None)
        ):
            raise UsageError(
                f"-v: {target} lies in the volume at {outer}, and volumes cannot be nested. "
                "Give it a path outside that one."
            )
        if access.setdefault(real, writable) != writable:
            raise UsageError(f"-v: {source} is given both read-only and writable; keep one")
        if real != workspace:
            keys["write" if writable else "read"].append(source)
        elif is_read_write and not writable:
            keys["workspace"] = "read-only"
        if target != real and (target != source or real == workspace):
            keys["aliases"][target] = source
    return {key: value for key, value in keys.items() if value}
