"""Keeps hidden files hidden. When the user's editor replaces one, the mount over it is lost."""

import errno
import os
import stat

from fumehood.capabilities.workspace.brokered.mounts import Mounts, identity
from fumehood.capabilities.workspace.host_files.states import FileState
from fumehood.capabilities.workspace.stand_ins import StandIns
from fumehood.policies.spec import Bind
from fumehood.runtimes.hostfs.subtrees import Subtrees

_EMPTY = FileState(stat.S_IFREG | 0o644, b"")


class HiddenFiles:
    """The hidden files below one mount."""

    def __init__(
        self,
        bind: Bind,
        names: set[str],
        stand_ins: StandIns,
        covers: dict[str, str],
        mounts: Mounts,
    ) -> None:
        """`covers` maps a hidden folder's path in the sandbox to the host folder shown instead."""
        self.names, self._subtrees = names, Subtrees(names)
        self._bind, self._stand_ins, self._covers, self._mounts = bind, stand_ins, covers, mounts
        self.unlisted = [f"{bind.source}/{name}" for name in stand_ins.untracked(names)]
        self._files: dict[str, str] = {}
        self._unlinked: set[str] = set()

    def holds(self, name: str) -> bool:
        return name in self._subtrees

    @property
    def check_cost(self) -> int:
        """How many files `may_be_stale` looks at."""
        return len(self.names) + self._stand_ins.index_count

    @property
    def may_be_stale(self) -> bool:
        """Whether `refresh` may have work to do. This opens no file, so the hub can call it."""
        return self._stand_ins.may_be_stale or any(map(self._may_be_exposed, self.names))

    def _may_be_exposed(self, name: str) -> bool:
        """As `_is_exposed`, but a link on the way can give a false alarm."""
        host = identity(f"{self._bind.source}/{name}")
        inside = self._mounts.path_in_view(f"{self._bind.target}/{name}")
        return bool(host) and host == identity(inside)

    def _is_exposed(self, name: str) -> bool:
        host = identity(f"{self._bind.source}/{name}")
        return bool(host) and host == self._mounts.identity_in_view(f"{self._bind.target}/{name}")

    def refresh(self) -> None:
        for name in self._stand_ins.refresh():
            self._replace(name, self._stand_ins.states[name])
        self.cover_again()

    def cover_again(self) -> None:
        for name in filter(self._is_exposed, self.names):
            inside = f"{self._bind.target}/{name}"
            if stat.S_ISDIR(os.lstat(f"{self._bind.source}/{name}").st_mode):
                empty = self._mounts.path(self._mounts.create(FileState.of(stat.S_IFDIR)))
                self._mounts.add("cover", self._covers.get(inside, empty), inside)
            else:
                self._mounts.add("cover", self._mounts.path(self.file_to_read(name)), inside)

    def file_to_read(self, name: str) -> str:
        if name not in self.names and name not in self._stand_ins.states:
            raise FileNotFoundError(errno.ENOENT, name)
        if name not in self._files:
            state = self._stand_ins.states.get(name, _EMPTY)
            self._files[name] = self._mounts.create(state if state.is_file else _EMPTY)
        return self._files[name]

    def unlink(self, name: str) -> None:
        """Git replaces a file by deleting and making it. That works on a tracked file's stand-in,
        or no branch could be checked out. Every other write is refused."""
        if name not in self._stand_ins.states:
            raise OSError(errno.EROFS, "it is hidden")
        self._unlinked.add(name)

    def file_to_write(self, name: str, flags: int, mode: int) -> str:
        if name not in self._unlinked or not flags & os.O_EXCL:
            raise OSError(errno.EROFS, "it is hidden")
        self._unlinked.remove(name)
        return self._replace(name, FileState.of(stat.S_IFREG | mode))

    def _replace(self, name: str, state: FileState) -> str:
        inside, file = f"{self._bind.target}/{name}", self.file_to_read(name)
        self._mounts.rewrite(file, state)
        if self._mounts.identity_in_view(inside) not in (None, identity(self._mounts.path(file))):
            self._mounts.add("cover", self._mounts.path(file), inside)
        return file
