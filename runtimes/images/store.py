"""The named images of one state folder, safe for many programs at once.

An image is a ref in the layer store, `image/HASH`, which keeps its layers and carries its config.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from fumehood.policies.disk import PinnedImage
from fumehood.policies.errors import StateError
from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.image import Image
from fumehood.runtimes.images.locks import locked
from fumehood.runtimes.images.stored import StoredImage, name_hash
from fumehood.runtimes.images.v1_store import V1Store
from fumehood.runtimes.layers.store import LayerStore, Ref

_REFS = "image/"


class ImageStore:
    """The image store of one state folder."""

    def __init__(self, state_dir: Path) -> None:
        self.layers = LayerStore(state_dir)
        self.folder = Path(os.path.realpath(state_dir), "images")  # for locks and temporary files
        self.v1 = V1Store(self.folder.parent)

    def entries(self) -> list[StoredImage]:
        found = (*self.v1.entries(), *map(_entry_of, self.layers.refs(_REFS)))
        return sorted({entry.name: entry for entry in found}.values(), key=lambda e: e.name)

    def find(self, name: str) -> StoredImage | None:
        ref = self.layers.ref(_REFS + name_hash(name))
        return ref and _entry_of(ref)

    def use(self, name: str, stamp: str, given_as: str) -> Image | None:
        """The image of that name and stamp, leased until it is released."""
        while (entry := self.find(name)) and entry.stamp == stamp:
            pinned = PinnedImage(given_as, entry.digest, entry.config)
            image = Image(pinned, entry.layers, self.layers)
            image.holds.callback(self._collect_if_dropped, entry)
            try:
                image.holds.enter_context(self.layers.lease()).add(entry.layers)
            except StateError:
                image.release()
                if all(map(self.layers.has, entry.layers)):
                    raise
                if self.find(name) == entry:  # else it was removed or replaced meanwhile
                    raise ImageError(
                        "a layer of it is missing from the store. Fix: pull or import it again"
                    ) from None
            else:
                return image
        return None

    def add(self, entry: StoredImage) -> None:
        """Record a name, in place of what it stood for. The caller has leased the layers."""
        data = {key: value for key, value in entry._asdict().items() if key != "layers"}
        self.layers.set_ref(_REFS + name_hash(entry.name), entry.layers, data)
        self.v1.forget(entry.name)

    def note_use(self, name: str) -> None:
        self.layers.note_use(_REFS + name_hash(name))

    def forget(self, name: str) -> None:
        self.v1.forget(name)
        self.layers.drop_ref(_REFS + name_hash(name))

    def collect(self) -> None:
        """Remove the files that no image, snapshot or sandbox needs."""
        self.v1.sweep()
        self.layers.collect()

    @contextlib.contextmanager
    def fetching(self, name: str) -> Iterator[None]:
        """Hold the lock for one name, so that others wait instead of fetching it too."""
        with self.lock(name_hash(name)):
            try:
                yield
            finally:
                with contextlib.suppress(OSError):  # a later one tries again
                    self.collect()

    @contextlib.contextmanager
    def lock(self, key: str) -> Iterator[None]:
        for folder in (self.folder.parent, self.folder, self.folder / "locks"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (path := self.folder / "locks" / key).touch()
        with locked(path, fcntl.LOCK_EX):
            yield

    def _collect_if_dropped(self, entry: StoredImage) -> None:
        with contextlib.suppress(OSError, StateError):  # a later one tries again
            if self.find(entry.name) != entry:
                self.collect()


def _entry_of(ref: Ref) -> StoredImage:
    return StoredImage(**ref.data, layers=tuple(ref.layers))
