"""Find what git would run or trust in a repository. The workspace's files are untrusted."""

import os
from collections.abc import Iterator, Sequence

from fumehood.policies.errors import StartError
from fumehood.policies.paths import within
from fumehood.policies.protected import GIT_CONFIGS, GIT_PARTS
from fumehood.runtimes.git.config_files import GitConfig
from fumehood.runtimes.hostfs.files import entries, read_text, trace

MAX_GIT_FOLDERS = 10_000  # for one repository's submodules and worktrees, and their parent folders


def git_folder(checkout: str) -> str | None:
    """The real folder that a checkout's `.git` is, or names."""
    path = f"{checkout}/.git"
    return trace(path)[0] if os.path.isdir(path) else _named_in(path, "gitdir:")


def common_folder(folder: str) -> str:
    """The folder with a git folder's objects and branches.

    It differs only for a linked worktree.
    """
    return _named_in(f"{folder}/commondir") or folder


def configured_checkout(folder: str) -> str | None:
    """The real folder that a git folder's core.worktree names, as a submodule's does."""
    named = GitConfig().read(f"{folder}/config").last("core.worktree")
    return trace(os.path.join(folder, named))[0] if named is not None else None


def enclosing_checkout(folder: str) -> str | None:
    """The nearest folder, from this one upwards, that has a `.git`."""
    while folder != "/" and not os.path.lexists(f"{folder}/.git"):
        folder = os.path.dirname(folder)
    return folder if folder != "/" else None


def verified_git_folder(workspace: str, folder: str) -> str | None:
    """What to mount for a linked worktree or submodule whose git `folder` lies outside it.

    A command could forge the workspace's `.git`, so that folder must point back at the workspace.
    """
    if within(folder, workspace) or os.path.islink(f"{workspace}/.git"):
        return None
    parent = os.path.dirname(folder)
    if os.path.basename(parent) == "worktrees" and os.path.exists(f"{folder}/commondir"):
        shared = os.path.dirname(parent)
        named = _named_in(f"{folder}/gitdir") == f"{workspace}/.git"
        points_back = named and _named_in(f"{folder}/commondir") == shared
    else:
        shared = folder
        points_back = configured_checkout(folder) == workspace
    is_git = all(os.path.exists(f"{shared}/{part}") for part in ("HEAD", "objects", "refs"))
    return shared if points_back and is_git else None


def checkouts_inside(shared: str) -> Iterator[str]:
    """Yield the linked worktrees inside the git folder itself, as a bare repository often has."""
    for entry in entries(f"{shared}/worktrees"):
        marker = _named_in(f"{entry.path}/gitdir")
        if marker and (checkout := os.path.dirname(marker)).startswith(f"{shared}/"):
            yield checkout


def own_configs(top: str) -> list[str]:
    """The config files in the git folders of a repository, its submodules and its worktrees."""
    return [part for part in control_paths(top) if os.path.basename(part).casefold() in GIT_CONFIGS]


def named_by_configs(top: str, parts: Sequence[str], hooks: Sequence[str]) -> Iterator[str]:
    """The included files and the hook folders that a repository's configs name.

    `hooks` holds the caller's own core.hooksPath.
    """
    for part in parts:
        if os.path.basename(part).casefold() in GIT_CONFIGS:
            config, folder = GitConfig().read(part), os.path.dirname(part)
            yield from config.files[1:]
            checkout = os.path.join(folder, config.last("core.worktree") or top)
            for path in filter(None, (*hooks, *config.values.get("core.hookspath", ()))):
                yield os.path.join(checkout, os.path.expanduser(path))


def control_paths(top: str) -> Iterator[str]:
    """The configs, hooks and pointers in a checkout's or a bare repository's git folders."""
    own = git_folder(top) or top
    if not os.path.lexists(f"{own}/HEAD") and os.path.basename(own) != ".git":
        return
    pending = [(folder, True) for folder in dict.fromkeys((own, common_folder(own)))]
    for count, (folder, is_top) in enumerate(pending):
        if count > MAX_GIT_FOLDERS:
            raise StartError(
                f"{top!r} has over {MAX_GIT_FOLDERS} folders of submodules and worktrees. "
                "Remove those that are not in use from its git folder."
            )
        found = entries(folder)
        is_git = is_top or any(e.name == "HEAD" and not e.is_dir() for e in found)
        for entry in found:
            name = entry.name.casefold()
            if is_git and name in GIT_PARTS:
                yield entry.path
            elif entry.is_dir(follow_symlinks=False) and (
                not is_git or name in ("modules", "worktrees")
            ):
                pending.append((entry.path, False))


def _named_in(file: str, prefix: str = "") -> str | None:
    text = read_text(file)
    named = text.removeprefix(prefix).strip() if text.startswith(prefix) else ""
    return trace(os.path.join(os.path.dirname(file), named))[0] if named else None
