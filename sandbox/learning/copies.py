"""Throwaway copies of the host paths that a policy lets commands write."""

import contextlib
import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fumehood.base.settings.resolved import Settings
from fumehood.policies.errors import UsageError
from fumehood.policies.paths import outermost, within
from fumehood.policies.resolved import plain_copy
from fumehood.runtimes.host.grants import grants
from fumehood.runtimes.layers.trees import remove_tree

MAX_COPIED_BYTES = 4 << 30
MAX_COPIED_ENTRIES = 500_000


@contextlib.contextmanager
def without_host_writes(settings: Settings) -> Iterator[Settings]:
    """Settings under which a command sees and may write the same, but no write reaches the host.

    Their policy grants no write at all: the workspace is an overlay, and each path of
    `filesystem.write` is under `read`, with a copy to be written in its place.
    """
    given, state_dir = settings.policy.filesystem, os.path.realpath(settings.state_dir)
    filesystem = given._replace(
        workspace="read-only" if given.workspace == "read-only" else "overlay",
        read=tuple(sorted({*given.read, *given.write})),
        write=(),
    )
    settings = settings._replace(policy=plain_copy(settings.policy, filesystem=filesystem))
    workspace = os.path.realpath(settings.workspace) if settings.workspace else None
    writable = [grant.real for grant in grants(given, workspace, state_dir) if grant.writable]
    # A socket cannot be copied, and works on a read-only mount.
    writable = [path for path in writable if os.path.isdir(path) or os.path.isfile(path)]
    if not writable:
        yield settings
        return
    with _private_folder(Path(state_dir, "learning")) as folder:
        copier, copies = _Copier(state_dir), dict[str, str]()
        for number, top in enumerate(outermost(writable)):
            # The name is kept, since it decides what is protected in there.
            os.mkdir(f"{folder}/{number}")
            copier.copy(top, copy := f"{folder}/{number}/{os.path.basename(top)}")
            copies |= {path: copy + path[len(top) :] for path in writable if within(path, top)}
        yield settings._replace(throwaway_copies=copies)


@contextlib.contextmanager
def _private_folder(parent: Path) -> Iterator[str]:
    """A new folder. Users of `parent` share a lock, and one that is alone clears what was left."""
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        lock = os.open(parent, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, lock)
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for left in parent.iterdir():
                remove_tree(str(left))
        fcntl.flock(lock, fcntl.LOCK_SH)
        folder = tempfile.mkdtemp(dir=parent)
        stack.callback(remove_tree, folder)
        yield folder


class _Copier:
    """Copies files, folders and links, and follows no link."""

    def __init__(self, state_dir: str) -> None:
        self._state_dir = state_dir
        self._bytes = self._entries = 0

    def copy(self, top: str, copy: str) -> None:
        pending, folders = [(top, copy)], []
        while pending:
            source, target = pending.pop()
            # What the caller cannot read, no command could.
            with contextlib.suppress(FileNotFoundError, PermissionError):
                status = os.lstat(source)
                self._count(top, status.st_size)
                if stat.S_ISDIR(status.st_mode):
                    os.mkdir(target)
                    folders.append((source, target))
                    names = [] if source == self._state_dir else os.listdir(source)
                    pending += ((f"{source}/{name}", f"{target}/{name}") for name in names)
                elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                    shutil.copy2(source, target, follow_symlinks=False)
        for source, target in reversed(folders):
            with contextlib.suppress(FileNotFoundError):
                shutil.copystat(source, target)

    def _count(self, top: str, size: int) -> None:
        self._bytes, self._entries = self._bytes + size, self._entries + 1
        if self._bytes > MAX_COPIED_BYTES or self._entries > MAX_COPIED_ENTRIES:
            raise UsageError(
                f"learning works on copies of the paths in filesystem.write, and with {top!r} they "
                f"pass {MAX_COPIED_BYTES >> 30} GiB or {MAX_COPIED_ENTRIES:,} entries. "
                "Name smaller folders there."
            )
