"""What a name in a host folder means to the programs that the host runs unasked."""

import posixpath
import re
from enum import Enum, auto
from typing import Protocol

from fumehood.capabilities.files.entries import Entry
from fumehood.policies import protected

_CONFIG_LOCKS = frozenset(f"{name}.lock" for name in protected.GIT_CONFIGS)
_REF_LOCKS = frozenset({"packed-refs.lock", "packed-refs.new"})
GIT_CONFIG_NAMES = protected.GIT_CONFIGS | _CONFIG_LOCKS
OTHER_GIT_NAMES = _REF_LOCKS | {"packed-refs", "commondir", "gitdir", "hooks"}
_GIT_NAMES = GIT_CONFIG_NAMES | OTHER_GIT_NAMES | {"refs", "logs", "objects"}
_PROTECTED_PARTS = frozenset({*protected.NAMES, *protected.PARTS})
_HOOK = re.compile(r"update|(pre|post|prepare|commit|applypatch|push|reference|fsmonitor)-.+")


class Role(Enum):
    """The role of a file or link. A folder has none of its own."""

    PROTECTED = auto()  # by a protected name, or as what a protected link leads to
    HOOK = auto()
    CONFIG = auto()  # git's
    POINTER = auto()  # a `.git` file, `commondir` or `gitdir`
    BRANCH = auto()  # a branch's ref, or packed-refs: what is trusted depends on who moved it
    LOCK = auto()  # git renames it over a config or a branch


class TreeView(Protocol):
    """A tree, seen without following links."""

    root: str

    def entry(self, name: str) -> Entry | None: ...


def has_protected_name(root: str, name: str) -> bool:
    """Whether a protected name comes before any git folder or package folder."""
    folded = [protected.context_of(root), *name.casefold().split("/")]
    if _PROTECTED_PARTS.isdisjoint(folded):
        return False
    for at, part in enumerate(folded):
        if part == ".git" or part in protected.PACKAGE_FOLDERS:
            return False
        if part in protected.NAMES:
            return True
        if at and part in protected.PARTS and at == len(folded) - 1:
            return True  # a link in that folder's place
        if part in protected.PARTS and protected.is_protected("/".join(folded[at : at + 2])):
            return True
    return False


def git_role(view: TreeView, name: str) -> Role | None:
    parts, folded = name.split("/"), name.casefold().split("/")
    # A submodule's git folder is filled before it has a repository's shape.
    may_be_module = "/.git/modules/" in f"/{protected.context_of(view.root)}/{name.casefold()}"
    for at, part in () if _GIT_NAMES.isdisjoint(folded) else enumerate(folded):
        if part in _GIT_NAMES:
            folder, rest = "/".join(parts[:at]), folded[at + 1 :]
            if is_git_folder(view, folder):
                may_be_module &= at == 0 or folded[at - 1] == ".git"
                if role := _role_in_git_folder(part, rest):
                    return role
            elif may_be_module and part != "refs" and (not rest or _HOOK.fullmatch(rest[0])):
                if role := _role_in_git_folder(part, rest):
                    return role
            elif part == "commondir" and not rest and view.entry(posixpath.join(folder, "HEAD")):
                return Role.POINTER
    return Role.POINTER if folded[-1] == ".git" else None


def _role_in_git_folder(part: str, rest: list[str]) -> Role | None:
    if part == "hooks":
        return None if len(rest) == 1 and rest[0].endswith(".sample") else Role.HOOK
    if part == "refs" and rest[:1] in ([], ["heads"]):
        return Role.LOCK if rest and rest[-1].endswith(".lock") else Role.BRANCH
    if rest:
        return None
    if part in _CONFIG_LOCKS or part in _REF_LOCKS:
        return Role.LOCK
    if part in protected.GIT_CONFIGS:
        return Role.CONFIG
    return {"packed-refs": Role.BRANCH, "commondir": Role.POINTER, "gitdir": Role.POINTER}.get(part)


def is_git_folder(view: TreeView, folder: str, adding: str = "") -> bool:
    """Whether git would take a folder for a git folder, by its name or by what it contains.

    With `adding`, whether it would be one once it had an entry of that name.
    """
    while not _has_git_shape(view, folder, adding):
        # The folder of a linked worktree is a git folder if the one that holds it is.
        folder, leaf = posixpath.split(posixpath.dirname(folder))
        if leaf.casefold() != "worktrees":
            return False
        adding = ""
    return True


def _has_git_shape(view: TreeView, folder: str, adding: str) -> bool:
    def has(leaf: str) -> bool:
        return leaf.casefold() == adding.casefold() or bool(
            view.entry(posixpath.join(folder, leaf))
        )

    if posixpath.basename(folder or view.root).casefold() == ".git":
        return True
    if has("objects") and has("refs"):
        # A linked worktree has a HEAD of its own, and needs none in the folder that it shares.
        return has("HEAD") or has("worktrees") or in_git_data(f"{view.root}/{folder}")
    return has("commondir") and has("HEAD")


def is_worktree_folder(view: TreeView, folder: str) -> bool:
    """Whether it is where a repository keeps what belongs to one linked worktree."""
    above, leaf = posixpath.split(posixpath.dirname(folder))
    return leaf.casefold() == "worktrees" and is_git_folder(view, above)


def in_git_data(name: str) -> bool:
    return "/.git/" in f"/{name.casefold()}/"


def came_with_clone(name: str) -> str | None:
    """Return the `.git` beside a nested repository's CI files or .gitmodules, or None.

    If that `.git` is new, the file came with a clone, and only the clone's hosting service runs it.
    """
    found = re.match(r"(?s)(.+?)/(\.github/|\.gitlab-ci\.yml\Z|\.gitmodules\Z)", name)
    return f"{found[1]}/.git" if found and not protected.is_protected(found[1]) else None
