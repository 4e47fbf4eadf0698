"""Check the workspace, and find the paths in it that the host runs or trusts."""

import os
from collections.abc import Iterator, Sequence

from fumehood.policies import protected
from fumehood.policies.errors import StartError
from fumehood.policies.paths import within, within_any
from fumehood.runtimes.host import git
from fumehood.runtimes.host.files import existing
from fumehood.runtimes.host.gitconfig import GitConfig
from fumehood.runtimes.host.scan import Scan
from fumehood.runtimes.host.system import FOLDERS

# Large, and nobody opens a shell or an editor in them.
_NOT_SEARCHED = frozenset({"node_modules", "__pycache__", "site-packages"})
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


def protected_paths(workspace: str, writable: Sequence[str], callers: GitConfig) -> list[str]:
    """Real paths. For a symbolic link that is its target, since a link cannot be mounted over.

    Naming a protected path in `writable` lifts its protection.
    """
    scan = Scan("find protected paths", 'Use a smaller workspace, or make it "read-only".')
    hooks = callers.values.get("core.hookspath", ())
    found = existing(*set(_search(workspace, protected.DEPTH, hooks, scan)))
    # A link to the workspace, or above it, must not make all of it read-only.
    return [path for path in found if path not in writable and not within(workspace, path)]


def _search(folder: str, levels: int, hooks: Sequence[str], scan: Scan) -> Iterator[str]:
    for entry in scan.entries(folder):
        name = entry.name.casefold()
        if name == ".git":
            yield from git.trusted_paths(folder, entry.name, hooks, scan)
        elif name in protected.NAMES:
            yield entry.path
        elif name in protected.PARTS:
            inner = scan.entries(entry.path)
            yield from (e.path for e in inner if protected.is_protected(f"{name}/{e.name}"))
        elif levels > 1 and name not in _NOT_SEARCHED and entry.is_dir(follow_symlinks=False):
            yield from _search(entry.path, levels - 1, hooks, scan)
