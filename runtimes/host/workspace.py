"""Check that a host folder can be the workspace, or be shown in a sandbox at all."""

import os

from fumehood.policies.errors import StartError
from fumehood.policies.paths import within, within_any
from fumehood.runtimes.host.system import FOLDERS

_RESERVED = frozenset({"/", "/etc", "/dev", "/usr/bin", "/usr/sbin", "/usr/lib", *FOLDERS})


def unmountable(path: str, state_dir: str) -> str | None:
    """Why a real path cannot be shown in a sandbox, if it cannot."""
    if within(path, state_dir):
        return "lies in fumehood's state folder, which no sandbox may see"
    if path == "/":
        return "is the root of the host"
    if within_any(path, ("/proc", "/sys", "/dev")) and not path.startswith("/dev/shm/"):
        return "belongs to the kernel, and a sandbox has its own"
    return None


def checked_workspace(given: str, state_dir: str) -> str:
    path = os.path.realpath(given)
    if not os.path.exists(path):
        problem: str | None = "does not exist, or you may not reach it"
    elif not os.path.isdir(path):
        problem = "is not a folder"
    elif not os.access(path, os.R_OK | os.X_OK):
        problem = "is not readable by you"
    else:
        problem = unmountable(path, state_dir)
    if problem or path in _RESERVED:
        raise StartError(
            f"the workspace {given!r} {problem or 'is a system folder'}. "
            "Give the folder of a project, or no workspace."
        )
    return path
