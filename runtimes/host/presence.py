"""Whether the host has a path or port that a command named. Only a person may be told that."""

import contextlib
import os

_MAX_LINKS = 40


def listens_on(port: int) -> bool:
    """Whether a connection to that port of 127.0.0.1 would find a server. Nothing is dialled."""
    import psutil  # noqa: PLC0415

    reached = ("127.0.0.1", "0.0.0.0", "::", "::ffff:127.0.0.1")
    with contextlib.suppress(psutil.Error):
        servers = (each for each in psutil.net_connections("tcp") if each.status == "LISTEN")
        return any(each.laddr in [(address, port) for address in reached] for each in servers)
    return False


def real_path(path: str) -> str | None:
    """Where an absolute path leads, or None if it is not there or must not be looked up.

    Nothing new is looked up in an automounter's folder: /net/NAME would send a name that the
    command chose to the network.
    """
    kinds = _mounted_kinds()
    parts, real, links = path.split("/")[::-1], "/", 0
    while parts:
        step = os.path.normpath(os.path.join(real, parts.pop()))
        if kinds.get(real) in ("autofs", "afs", "proc") and step not in kinds:
            return None
        if not os.path.lexists(step) or links > _MAX_LINKS:
            return None
        try:
            link = os.readlink(step)
        except OSError:
            real = step
        else:
            parts += link.split("/")[::-1]
            real, links = "/" if link.startswith("/") else real, links + 1
    return real


def _mounted_kinds() -> dict[str, str]:
    """The kind of file system that is uppermost at each mount point."""
    try:
        with open("/proc/self/mounts", errors="surrogateescape") as table:
            rows = [line.split(" ") for line in table]
    except FileNotFoundError:  # not Linux
        return {"/net": "autofs"}
    return {row[1].replace("\\040", " "): row[2] for row in rows if len(row) > 2}
