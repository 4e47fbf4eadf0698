"""Find what git would run or trust in a repository. Whatever a workspace says may be a lie."""

import os
from collections.abc import Iterator, Sequence

from fumehood.policies.paths import within
from fumehood.policies.protected import GIT_PARTS
from fumehood.runtimes.host.files import entries, read_text, trace
from fumehood.runtimes.host.gitconfig import GitConfig
from fumehood.runtimes.host.scan import Scan


def git_folder(checkout: str, name: str = ".git") -> str | None:
    """The real folder that a checkout's `.git` is, or names."""
    path = f"{checkout}/{name}"
    return trace(path)[0] if os.path.isdir(path) else _named_in(path, "gitdir:")


def vouched_folder(workspace: str, folder: str) -> str | None:
    """What to mount for a linked worktree or submodule whose git `folder` lies outside it.

    The workspace's word is not enough: the outside folder must name the workspace in return.
    """
    if within(folder, workspace) or os.path.islink(f"{workspace}/.git"):
        return None
    holder = os.path.dirname(folder)
    if os.path.basename(holder) == "worktrees" and os.path.exists(f"{folder}/commondir"):
        shared = os.path.dirname(holder)
        named = _named_in(f"{folder}/gitdir") == f"{workspace}/.git"
        vouched = named and _named_in(f"{folder}/commondir") == shared
    else:
        shared = folder
        checkout = GitConfig().read(f"{folder}/config").last("core.worktree")
        vouched = checkout is not None and trace(os.path.join(folder, checkout))[0] == workspace
    is_git = all(os.path.exists(f"{shared}/{part}") for part in ("HEAD", "objects", "refs"))
    return shared if vouched and is_git else None


def checkouts_inside(shared: str) -> Iterator[str]:
    """Linked worktrees that lie in the git folder itself, as those of a bare one often do."""
    for entry in entries(f"{shared}/worktrees"):
        marker = _named_in(f"{entry.path}/gitdir")
        if marker and (checkout := os.path.dirname(marker)).startswith(f"{shared}/"):
            yield checkout


def trusted_paths(checkout: str, name: str, hooks: Sequence[str], scan: Scan) -> Iterator[str]:
    """The config and hooks of a checkout, its submodules and its worktrees.

    `hooks` holds the caller's own core.hooksPath.
    """
    if not os.path.isdir(f"{checkout}/{name}"):
        yield f"{checkout}/{name}"
    if not (folder := git_folder(checkout, name)):
        return
    config = GitConfig(scan.read_text).read(f"{folder}/config.worktree")
    if shared := _named_in(f"{folder}/commondir"):
        yield from _parts(folder, scan)
    yield from _parts(shared or folder, scan)
    config.read(f"{shared or folder}/config")
    yield from config.files
    for path in (*hooks, *config.values.get("core.hookspath", ())):
        yield from _hooks(os.path.join(checkout, os.path.expanduser(path)), scan)


def _parts(top: str, scan: Scan) -> Iterator[str]:
    pending = [(top, True)]
    while pending:
        folder, is_top = pending.pop()
        found = scan.entries(folder)
        is_git = is_top or any(e.name == "HEAD" and not e.is_dir() for e in found)
        for entry in found:
            name = entry.name.casefold()
            if is_git and name in GIT_PARTS:
                yield from _hooks(entry.path, scan) if name == "hooks" else [entry.path]
            elif entry.is_dir(follow_symlinks=False) and (
                not is_git or name in ("modules", "worktrees")
            ):
                pending.append((entry.path, False))


def _hooks(folder: str, scan: Scan) -> list[str]:
    """A hook is often a link to a script among the checkout's files."""
    return [folder, *(entry.path for entry in scan.entries(folder) if entry.is_symlink())]


def _named_in(file: str, prefix: str = "") -> str | None:
    text = read_text(file)
    named = text.removeprefix(prefix).strip() if text.startswith(prefix) else ""
    return trace(os.path.join(os.path.dirname(file), named))[0] if named else None
