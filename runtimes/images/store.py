"""The unpacked images of one state folder, safe for many programs at once.

    names/HASH        a name, and the image that it stands for
    roots/ID          root/ and image.json; appears whole, and is locked (shared) while in use
    partial/RANDOM    work in progress, locked by its maker
    locks/HASH        held while a name is fetched, so that others wait instead of fetching too

Names and roots change only under the lock on the store's own folder.
"""

import contextlib
import ctypes
import fcntl
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from fumehood.runtimes.host.locks import LockWaiter
from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.image import Contents, Image

_FORMAT = "v1"


@dataclass(frozen=True)
class StoredImage:
    """A name in the store, and the image that it stands for."""

    name: str
    digest: str
    root_id: str  # the hash of the image's config, which covers its layers
    stamp: str = ""  # of the source file, so that a change to it is noticed
    stored: float = field(default_factory=time.time)


class ImageStore:
    """The image store of one state folder."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = Path(os.path.realpath(state_dir), "images", _FORMAT)
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.parent.mkdir(mode=0o700, exist_ok=True)
        for part in ("names", "roots", "partial", "locks"):
            (self._folder / part).mkdir(parents=True, exist_ok=True)

    def entries(self) -> list[StoredImage]:
        found = map(_read_entry, (self._folder / "names").iterdir())
        return sorted(filter(None, found), key=lambda entry: entry.name)

    def find(self, name: str) -> StoredImage | None:
        return _read_entry(self._keyed("names", name))

    def contents(self, root_id: str) -> Contents | None:
        try:
            return Contents(**json.loads((self._root(root_id) / "image.json").read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            if not self._root(root_id).exists():
                return None
            raise ImageError(f"{self._root(root_id)} is damaged. Fix: remove that folder") from None

    def use(self, name: str, stamp: str) -> Image | None:
        """The image of that name and stamp, locked against removal until it is released."""
        with _locked(self._folder, fcntl.LOCK_SH):
            entry = self.find(name)
            contents = entry and entry.stamp == stamp and self.contents(entry.root_id)
            if not entry or not contents:
                return None
            folder = self._root(entry.root_id)
            image = Image(str(folder / "root"), contents, entry.digest)
            image.holds.callback(self._sweep_if_dropped, entry)
            image.holds.enter_context(_locked(folder, fcntl.LOCK_SH))
            return image

    @contextlib.contextmanager
    def fetching(self, name: str) -> Iterator[None]:
        """Hold the lock for fetching one name."""
        lock = self._keyed("locks", name)
        lock.touch()
        with _locked(lock, fcntl.LOCK_EX):
            self.sweep()
            yield
            self.sweep()

    @contextlib.contextmanager
    def staging_folder(self) -> Iterator[Path]:
        """An empty, temporary folder. If this program dies, a later sweep removes it."""
        with contextlib.ExitStack() as stack:
            with _locked(self._folder, fcntl.LOCK_SH):
                folder = Path(tempfile.mkdtemp(dir=self._folder / "partial"))
                stack.enter_context(_locked(folder, fcntl.LOCK_EX))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            yield folder

    def add_name(self, entry: StoredImage) -> bool:
        """Give a name to an image that is already unpacked. False if it is not."""
        with _locked(self._folder, fcntl.LOCK_EX):
            if is_here := self._root(entry.root_id).exists():
                self._write(entry)
            return is_here

    def add(self, entry: StoredImage, folder: Path, contents: Contents) -> None:
        """Take over `folder`, which lies in a staging folder and contains `root`."""
        with (folder / "image.json").open("w") as file:
            json.dump(asdict(contents), file)
            file.flush()
            # Else a power cut could leave a name for files that never reached the disk.
            if ctypes.CDLL(None, use_errno=True).syncfs(file.fileno()):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        with _locked(self._folder, fcntl.LOCK_EX):
            if not self._root(entry.root_id).exists():
                folder.rename(self._root(entry.root_id))
            self._write(entry)

    def forget(self, name: str) -> None:
        with _locked(self._folder, fcntl.LOCK_EX):
            self._keyed("names", name).unlink(missing_ok=True)
        self.sweep()

    def sweep(self) -> None:
        """Remove the roots and staging folders that have no name and are not in use."""
        with self.staging_folder() as trash, _locked(self._folder, fcntl.LOCK_EX):
            named = {entry.root_id for entry in self.entries()}
            for folder in (*self._folder.glob("roots/*"), *self._folder.glob("partial/*")):
                if folder.name not in named:
                    with (
                        contextlib.suppress(BlockingIOError, FileNotFoundError),
                        _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB),
                    ):
                        folder.rename(trash / folder.name)

    def _sweep_if_dropped(self, entry: StoredImage) -> None:
        with contextlib.suppress(OSError):  # a later sweep tries again
            if self.find(entry.name) != entry:
                self.sweep()

    def _write(self, entry: StoredImage) -> None:
        draft = self._folder / "name.new"
        draft.write_text(json.dumps(asdict(entry)))
        draft.replace(self._keyed("names", entry.name))

    def _root(self, root_id: str) -> Path:
        return self._folder / "roots" / root_id

    def _keyed(self, kind: str, name: str) -> Path:
        return self._folder / kind / hashlib.sha256(os.fsencode(name)).hexdigest()


def _read_entry(path: Path) -> StoredImage | None:
    try:
        return StoredImage(**json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return None


@contextlib.contextmanager
def _locked(path: Path, how: int) -> Iterator[None]:
    handle, locker_pid = os.open(path, os.O_RDONLY), os.getpid()
    try:
        what, is_exclusive = f"the image store ({path})", bool(how & fcntl.LOCK_EX)
        waiter = LockWaiter(what, [str(path)], is_brief=False, readers_block=is_exclusive)
        for _ in waiter.attempts():
            try:
                fcntl.flock(handle, how | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if how & fcntl.LOCK_NB:
                    raise
        yield
    finally:
        # Unlock explicitly, but only in the process that locked: a forked child shares the lock.
        if os.getpid() == locker_pid:
            fcntl.flock(handle, fcntl.LOCK_UN)
        os.close(handle)
