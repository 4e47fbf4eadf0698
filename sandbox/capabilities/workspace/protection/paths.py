"""Which host paths are protected for one sandbox, given its links and its policy."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from fumehood.capabilities.workspace.protection.roles import (
    Role,
    TreeView,
    git_role,
    has_protected_name,
)
from fumehood.policies import protected
from fumehood.policies.paths import within, within_any
from fumehood.runtimes.hostfs.subtrees import Subtrees, add_parents


class Protection:
    """Gives each path its role.

    `linked` holds the absolute paths that are protected although their names are not, and `inodes`
    the hard links to protected files. `lifted` holds those that filesystem.write exempts.
    """

    def __init__(self, linked: Iterable[str], lifted: Iterable[str]) -> None:
        self.linked: set[str] = set()
        self.inodes: set[int] = set()
        self._lifted = frozenset(lifted)
        self._folded = Subtrees(())
        self._above: set[str] = set()
        self.add(linked)

    def add(self, paths: Iterable[str]) -> None:
        if new := set(paths) - self.linked:
            self.linked |= new
            self._folded = Subtrees(map(str.casefold, self.linked))
            for path in new:
                add_parents(self._above, path.casefold())

    def role(self, view: TreeView, name: str) -> Role | None:
        """The role that a file or link of this name has, whether or not there is one."""
        lifted = self._lifted_above(view, name)
        if not lifted.by_name and self._is_named(view, name):
            return Role.PROTECTED
        role = git_role(view, name)
        return None if lifted.in_git and role in (Role.HOOK, Role.POINTER) else role

    def allows_any_key(self, view: TreeView, config: str) -> bool:
        return f"{view.root}/{config}" in self._lifted

    def _is_named(self, view: TreeView, name: str) -> bool:
        if has_protected_name(view.root, name):
            return True
        path = f"{view.root}/{name}".casefold()
        if path in self._above or path in self._folded:
            return True
        entry = view.entry(name) if self.inodes else None
        return entry is not None and entry.inode in self.inodes and not git_role(view, name)

    def _lifted_above(self, view: TreeView, name: str) -> "_Lifted":
        """Which protections are lifted for a name. Naming a plain folder above it lifts none."""
        by_name = in_git = False
        for path in self._lifted:
            each = path.removeprefix(f"{view.root}/")
            if each != path and within(name, each):
                entry = view.entry(each)
                is_folder = not entry or entry.kind == "directory"
                by_name |= self._is_named(view, f"{each}/x" if is_folder else each)
                role = git_role(view, each)
                in_git |= role is Role.HOOK or (role is Role.POINTER and not is_folder)
        if view.root in self._lifted:
            above, leaf = os.path.split(view.root)
            by_name |= within_any(view.root, self.linked) or (
                leaf != ".git" and protected.is_protected(f"{os.path.basename(above)}/{leaf}")
            )
        return _Lifted(by_name, in_git)


class _Lifted(NamedTuple):
    by_name: bool
    in_git: bool
