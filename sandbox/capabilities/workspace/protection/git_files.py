"""Whether a version of one of git's own files could make the host's git run something."""

import os
import posixpath
from collections.abc import Iterator, Sequence

from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.files.entries import parents
from fumehood.capabilities.workspace.host_files.states import FileState, State
from fumehood.capabilities.workspace.protection import roles
from fumehood.capabilities.workspace.protection.roles import Role, TreeView
from fumehood.policies.paths import within, within_any
from fumehood.runtimes.git.config_merge import Merged, merge
from fumehood.runtimes.hostfs.files import links_and_target, read_text


def merge_config(
    view: TreeView, name: str, host: State, shown: State, written: State, allow_all: bool = False
) -> Merged:
    """`merge` for the config at `name`. Its core.worktree may name only an unprotected folder."""

    def is_inner_folder(value: str) -> bool:
        target = _resolved(view, name, value)
        if not within(target, view.root) or roles.in_git_data(target[len(view.root) :]):
            return False
        return not roles.has_protected_name(view.root, f"{target[len(view.root) + 1 :]}/x")

    texts = (state.text if state else "" for state in (host, shown, written))
    return merge(*texts, allow_all=allow_all, is_inner_folder=is_inner_folder)


def is_harmless_pointer(view: TreeView, name: str, state: FileState, roots: Sequence[str]) -> bool:
    """Whether a `.git`, `commondir` or `gitdir` file leads git only to guarded folders."""
    folder, leaf = posixpath.split(name)
    if not state.is_file:
        return False
    if leaf.casefold() == ".git":
        if not state.content:  # uv's marker, which is no repository at all
            return True
        named = state.text.removeprefix("gitdir: ").removesuffix("\n")
        if not state.text.startswith("gitdir: ") or not named.isprintable():
            return False
        target = _resolved(view, name, named)
        return roles.in_git_data(target) and within_any(target, roots)
    if not roles.is_worktree_folder(view, folder):
        return False
    if leaf.casefold() == "commondir":
        return state.content == b"../..\n"
    # `git worktree repair` would write in any folder of the host that this names.
    worktree = os.path.dirname(_resolved(view, name, state.text.removesuffix("\n")))
    return within_any(worktree, roots) or not os.path.exists(worktree)


def leaves_roots(view: TreeView, name: str, pointer: FileState, roots: Sequence[str]) -> bool:
    named = pointer.text.removeprefix("gitdir: ").removesuffix("\n")
    return not within_any(_resolved(view, name, named), roots)


def is_harmless(view: TreeView, name: str, role: Role | None, state: FileState) -> bool:
    """Whether a new file that has this role can run nothing."""
    if role is Role.CONFIG:
        return state.is_file and not merge_config(view, name, None, None, state).risky
    if role is Role.POINTER:
        return is_harmless_pointer(view, name, state, [view.root])
    return role is None or (role in (Role.BRANCH, Role.LOCK) and state.is_file)


def control_files(tree: Beneath, folder: str) -> Iterator[str]:
    """The files and links in a folder that would have a role if it were a git folder."""
    pending = [
        entry
        for entry in tree.children(folder)
        if posixpath.basename(entry.name).casefold()
        in (*roles.GIT_CONFIG_NAMES, *roles.OTHER_GIT_NAMES, "refs")
    ]
    while pending:
        if (entry := pending.pop()).kind == "directory":
            pending += tree.children(entry.name)
        else:
            yield entry.name


def unseen_worktree(view: TreeView, name: str, shown: Sequence[str], hidden: Sequence[str]) -> str:
    """The user's worktree, if the name is git's record of one that the sandbox cannot see."""
    for folder in (name, *parents(name)) if "worktrees/" in name else ():
        if roles.is_worktree_folder(view, folder):
            named = read_text(f"{view.root}/{folder}/gitdir").removesuffix("\n")
            marker = _resolved(view, f"{folder}/gitdir", named)
            is_seen = within_any(marker, shown) and not within_any(marker, hidden)
            return (
                os.path.dirname(marker) if named and not is_seen and os.path.exists(marker) else ""
            )
    return ""


def _resolved(view: TreeView, file: str, named: str) -> str:
    way = links_and_target(os.path.join(view.root, posixpath.dirname(file), named))
    return way[-1] if way else "/"
