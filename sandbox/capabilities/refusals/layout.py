"""Which setting kept a path from a command. It never looks at the host, so it gives the same
answer whether or not the host has the path."""

import errno
import posixpath
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from fumehood.policies.gitignore import HidePatterns
from fumehood.policies.mounts import GUEST_PATH
from fumehood.policies.paths import between, within, within_any
from fumehood.policies.spec import Bind, ContainerSpec, HostRoot
from fumehood.runtimes.guest.misses import Access, Miss
from fumehood.runtimes.host import hide, homes, sensitive

READ, WRITE, HIDE = "filesystem.read", "filesystem.write", "filesystem.hide"
ROOT, WORKSPACE = "filesystem.root", "filesystem.workspace"

_NEVER_THE_HOSTS = ("/proc", "/sys", "/dev", posixpath.dirname(GUEST_PATH))
# Images leave these empty, so what is missing right below one is not the image's own lack.
_BARE_IN_IMAGES = ("", "/home", "/root", "/opt", "/srv", "/mnt", "/media")


class Refusal(NamedTuple):
    path: str  # as a policy writes it: one in the sandbox's home starts with `~/`
    host_path: str
    setting: str
    is_credential: bool


class Layout:
    """What one sandbox is shown of the host."""

    def __init__(self, spec: ContainerSpec, hide_patterns: Sequence[str], state_dir: str) -> None:
        self._spec, self._patterns, self._state_dir = spec, hide_patterns, state_dir
        root = spec.root if isinstance(spec.root, HostRoot) else None
        self._system = (*root.system, *root.toolchains) if root else ()
        granted = list(spec.binds)
        if workspace := spec.workspace:
            granted.append(Bind(workspace.path, workspace.path, workspace.mode != "read-only"))
        self._granted = {bind.target: bind for bind in granted}
        self._shown = {bind.target: bind for bind in self._system} | self._granted
        self._above_grants = {folder for path in self._granted for folder in between("", path)}
        # The folders that are there only to hold mounts, and so lack what the host's have.
        made = (*self._shown, *spec.scratch, *(root.files if root and root.system else ()))
        self._bare = {folder for path in made for folder in between("", path)}
        self._bare |= {*_BARE_IN_IMAGES, *spec.scratch, spec.user.home}

    @property
    def whole_trees(self) -> list[str]:
        """The folders in which a missing path is missing on the host too."""
        covers = (*self._spec.hidden, *self._spec.scratch)
        return [tree for tree in self._shown if not any(within(path, tree) for path in covers)]

    def may_hide(self, path: str) -> bool:
        """Whether a path could be hidden, going by its name and not by where it leads."""
        path = posixpath.normpath(path)
        return self._mount_at(path) in self._spec.hidden or self._matches_hide(path)

    def refusal(self, miss: Miss) -> Refusal | None:
        """Why a path gave ENOENT or EROFS, or, with no errno, why it is hidden."""
        if within_any(miss.path, _NEVER_THE_HOSTS) or not (setting := self._setting(miss)):
            return None
        path = host_path = miss.path
        home, mount = self._spec.user.home, self._mount_at(path)
        if bind := self._shown.get(mount):
            host_path = bind.source + path.removeprefix(mount)
        if home != "/" and within(path, home):
            path = "~" + path.removeprefix(home)
            host_path = host_path if bind else posixpath.normpath(homes.caller_home() + path[1:])
        if within(host_path, self._state_dir):
            return None  # no setting shows it
        # These two settings open nothing that the sandbox cannot read already.
        opens_nothing = setting in (ROOT, WORKSPACE)
        is_credential = not opens_nothing and sensitive.may_hold_credentials(host_path)
        return Refusal(path, host_path, setting, is_credential)

    def _setting(self, miss: Miss) -> str | None:
        mount, is_missing = self._mount_at(miss.path), miss.found != miss.path
        is_covered = mount in self._spec.hidden
        if (is_covered or is_missing) and self._matches_hide(miss.path):
            return HIDE
        if miss.errno == errno.EROFS and not is_covered:
            return self._setting_to_write(mount, miss)
        if not miss.errno:
            return READ if is_covered and sensitive.is_credential(miss.path) else None
        is_bare = mount not in self._shown and miss.found in self._bare
        if is_covered or (is_missing and is_bare and mount != self._spec.cwd):
            return WRITE if miss.access == Access.WRITE else READ
        return None

    def _setting_to_write(self, mount: str, miss: Miss) -> str | None:
        if bind := self._granted.get(mount):
            is_workspace = self._spec.workspace and self._spec.workspace.path == mount
            return None if bind.writable else WORKSPACE if is_workspace else WRITE
        if mount in self._spec.scratch:
            return None
        if not mount and miss.found in self._above_grants:
            return WRITE
        return None if self._spec.root_writable else ROOT

    def _mount_at(self, path: str) -> str:
        """The innermost mount point above a path. Empty for the root."""
        mounts = self._mounts
        return next((each for each in (path, *between("", path)[::-1]) if each in mounts), "")

    @cached_property
    def _mounts(self) -> set[str]:
        return {*self._shown, *self._spec.scratch, *self._spec.hidden}

    def _matches_hide(self, path: str) -> bool:
        for target, bind in self._granted.items() if self._patterns else ():
            if within(path, target):
                host_path = bind.source + path.removeprefix(target)
                return any(
                    within(host_path, top) and patterns.hides(relative, is_folder)
                    for top, patterns in self._hiding
                    for relative in [host_path[len(top) + 1 :] or posixpath.basename(top)]
                    for is_folder in {False, path in self._mounts}
                )
        return False

    @cached_property
    def _hiding(self) -> list[tuple[str, HidePatterns]]:
        trees = {bind.source for bind in self._granted.values()}
        lines = [(tree, hide.patterns_in(tree, self._patterns)) for tree in trees]
        lines.append((homes.caller_home(), hide.patterns_in_home(self._patterns)))
        return [(top, HidePatterns(patterns)) for top, patterns in lines]
