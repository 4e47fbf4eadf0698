"""An exact record of what commands missed, for `policy learn`. It is private to the package.

It says which paths the host has, so nothing in it may reach a model or the sandbox.
"""

from typing import TYPE_CHECKING, NamedTuple

from fumehood.base.hub.blocking import run_blocking

if TYPE_CHECKING:
    from fumehood.api.sync_context import SandboxContext


class MissedPath(NamedTuple):
    path: str  # as a policy writes it: one in the sandbox's home starts with `~/`
    host_path: str
    access: str  # read, execute, stat or write
    setting: str  # filesystem.read, .write, .hide, .root or .workspace
    is_credential: bool  # or a folder that holds one, or a whole home


class Misses(NamedTuple):
    """Both lists are in the order of each entry's last miss."""

    paths: list[MissedPath]
    syscalls: list[str]
    is_complete: bool  # False if a command could not be traced, or missed too much


def start_recording(box: "SandboxContext") -> None:
    """Trace each later `run_command` and `spawn`, which makes their system calls much slower."""
    run_blocking(run_blocking(box.aio.client.holder()).start_recording())


def recorded_misses(box: "SandboxContext") -> Misses:
    """What those commands have missed. A path that the host lacks too is left out."""
    data = run_blocking(run_blocking(box.aio.client.holder()).recorded_misses())
    paths = [MissedPath(*fields) for fields in data["paths"]]
    return Misses(paths, list(data["syscalls"]), data["is_complete"])
