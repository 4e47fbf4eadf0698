"""The services of the Compose projects that this program holds, by which they reach each other."""

from fumehood.base.guest.tunnels import Tunnel, Tunnels

_joined: dict[str, Tunnels] = {}


def join(key: str, tunnels: Tunnels) -> None:
    _joined[key] = tunnels


def leave(key: str, tunnels: Tunnels) -> None:
    """After a restore the key is the new container's, and stays."""
    if _joined.get(key) is tunnels:
        del _joined[key]


async def dial(key: str, port: int) -> Tunnel:
    if key not in _joined:
        raise ConnectionError("that service is not running")
    return await _joined[key].dial(port, as_peer=True)
