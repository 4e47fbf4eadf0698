"""A folder in which new files wait, whole, until they are renamed into a workspace."""

import contextlib
import errno
import fcntl
import hashlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.files.entries import parents
from fumehood.capabilities.workspace.host_files import writing
from fumehood.capabilities.workspace.review.versions import Version

_UNNAMED: int = getattr(os, "O_TMPFILE", 0)  # macOS lacks it
_CLEANER = 'read -r _ || exec rm -rf -- "$0"'  # acts only if this program dies without a word


@contextlib.contextmanager
def workspace_lock(root: str, state_dir: Path) -> Iterator[int]:
    """Let one apply at a time work on a workspace. Yields the lock's descriptor."""
    folder = state_dir / "applying"
    folder.mkdir(mode=0o700, exist_ok=True)
    with open(folder / f"{_key(root)}.lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock.fileno()


def _key(root: str) -> str:
    return hashlib.sha256(os.fsencode(root)).hexdigest()[:12]


class Staging:
    """The staged files of one apply, by the names that they will get."""

    def __init__(self, tree: Beneath, folder: int) -> None:
        self._tree, self._folder = tree, folder
        self._staged: dict[str, str] = {}

    def add(self, name: str, version: Version) -> None:
        leaf = self._staged[name] = str(len(self._staged))
        if version.entry.kind == "symlink":
            os.symlink(version.entry.link, leaf, dir_fd=self._folder)
            return
        with open(self._create(name, leaf), "wb") as file:
            for piece in version.pieces():
                if piece[0] or piece.count(0) < len(piece):
                    file.write(piece)
                else:  # a sparse file stays sparse
                    file.seek(len(piece), os.SEEK_CUR)
            file.truncate()
            os.fchmod(file.fileno(), version.permissions)

    def _create(self, name: str, leaf: str) -> int:
        """Make the file in its future folder if possible, so that it gets that group and ACL."""
        for above in (*parents(name), "") if _UNNAMED else ():
            try:
                folder = self._tree.open_folder(above)
            except (FileNotFoundError, NotADirectoryError):
                continue
            try:
                with open(os.open(".", _UNNAMED | os.O_WRONLY, 0o600, dir_fd=folder), "wb") as file:
                    os.link(f"/proc/self/fd/{file.fileno()}", leaf, dst_dir_fd=self._folder)
                    return os.dup(file.fileno())
            except OSError:
                break
            finally:
                os.close(folder)
        return os.open(leaf, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._folder)

    def commit(self, name: str, version: Version) -> None:
        try:
            writing.move_in(self._tree, name, self._folder, self._staged[name])
        except OSError as error:
            if error.errno != errno.EXDEV:  # another file system is mounted in the workspace
                raise
            writing.put(self._tree, name, version.entry.mode, version.pieces())


@contextlib.contextmanager
def staging(tree: Beneath, state_dir: Path, lock: int) -> Iterator[Staging]:
    """Stage in the state folder if a rename leads from there to the workspace, or else in that.

    The folder goes even if this program is killed, because a shell waits to remove it. That shell
    shares the lock, so the next apply waits for it. After a power cut the next apply removes it.
    """
    outside = state_dir / "applying"
    place = outside if _is_on_one_mount(str(outside), tree.root) else Path(tree.root)
    path = place / f".fumehood-{_key(tree.root)}"
    with contextlib.ExitStack() as undo:
        cleaner = undo.enter_context(
            subprocess.Popen(
                ["/bin/sh", "-c", _CLEANER, path],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.defpath},
                cwd="/",
                pass_fds=[lock],
                start_new_session=True,
            )
        )
        undo.callback(cleaner.communicate, b"\n")
        undo.callback(shutil.rmtree, path, ignore_errors=True)
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir(0o700)
        folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        undo.callback(os.close, folder)
        yield Staging(tree, folder)


def _is_on_one_mount(one: str, other: str) -> bool:
    """Linux compares the mounts before it looks for the file, so this renames nothing."""
    absent = f".fumehood-{os.urandom(6).hex()}"
    try:
        os.rename(f"{one}/{absent}", f"{other}/{absent}")
    except FileNotFoundError:
        return os.stat(one).st_dev == os.stat(other).st_dev
    except OSError:
        pass
    return False
