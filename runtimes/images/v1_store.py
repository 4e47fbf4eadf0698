"""Reads and empties `images/v1`, where earlier releases kept each image as one unpacked folder.

    names/HASH        a name, and the image that it stands for
    roots/ID          root/ and image.json; locked (shared) by sandboxes that run on it
    partial/RANDOM    work in progress, locked by its maker

Names and roots change only under the lock on the store's own folder. Such a release may still be
running, so its locks are honoured.
"""

import contextlib
import fcntl
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.locks import locked
from fumehood.runtimes.images.stored import StoredImage, name_hash


class V1Store:
    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "images" / "v1"

    def entries(self) -> list[StoredImage]:
        return [found[0] for found in map(self._read, self._folder.glob("names/*")) if found]

    @contextlib.contextmanager
    def opened(self, name: str) -> Iterator[tuple[StoredImage, Path] | None]:
        """The image of that name and the folder of its files, locked against removal."""
        if not self._name_file(name).exists():
            yield None
            return
        with contextlib.ExitStack() as stack:
            with locked(self._folder, fcntl.LOCK_SH):
                if found := self._read(self._name_file(name)):
                    stack.enter_context(locked(found[1].parent, fcntl.LOCK_SH))
            if found and not found[0].config:
                raise ImageError(f"{found[1].parent} is damaged. Fix: pull or import it again")
            yield found

    def forget(self, name: str) -> None:
        if self._name_file(name).exists():
            with locked(self._folder, fcntl.LOCK_EX):
                self._name_file(name).unlink(missing_ok=True)

    def sweep(self) -> None:
        """Remove the roots and staging folders that have no name and are not in use."""
        if not any(self._folder.glob("roots/*")) and not any(self._folder.glob("partial/*")):
            return
        with contextlib.ExitStack() as stack, locked(self._folder, fcntl.LOCK_EX):
            named = {_root_id(path) for path in self._folder.glob("names/*")}
            folders = [*self._folder.glob("roots/*"), *self._folder.glob("partial/*")]
            (self._folder / "partial").mkdir(exist_ok=True)
            trash = Path(tempfile.mkdtemp(dir=self._folder / "partial"))
            stack.enter_context(locked(trash, fcntl.LOCK_EX))
            stack.callback(shutil.rmtree, trash, ignore_errors=True)
            for folder in folders:
                if folder.name not in named:
                    with (
                        contextlib.suppress(BlockingIOError, FileNotFoundError),
                        locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB),
                    ):
                        folder.rename(trash / folder.name)

    def _name_file(self, name: str) -> Path:
        return self._folder / "names" / name_hash(name)

    def _read(self, name_file: Path) -> tuple[StoredImage, Path] | None:
        try:
            named = json.loads(name_file.read_bytes())
            folder = self._folder / "roots" / named.pop("root_id")
            entry = StoredImage(**named, has_owners=False)
        except (FileNotFoundError, ValueError, TypeError, KeyError):
            return None
        # A damaged image has no config. It is still listed, so that it can be removed.
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError):
            kept = json.loads((folder / "image.json").read_bytes())
            env = [f"{name}={value}" for name, value in kept["env"].items()]
            settings = {"Env": env, "WorkingDir": kept["working_dir"]}
            entry = entry._replace(config={"config": settings}, size=kept["size"])
        return (entry, folder / "root") if folder.exists() else None


def _root_id(name_file: Path) -> str | None:
    try:
        return str(json.loads(name_file.read_bytes())["root_id"])
    except (FileNotFoundError, ValueError, KeyError):
        return None
