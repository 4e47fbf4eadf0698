"""Leases keep layers from being collected for as long as a program uses them."""

import contextlib
import fcntl
import os
import threading
from collections.abc import Iterable, Iterator
from typing import Self

from fumehood.policies.errors import StateError
from fumehood.runtimes.layers import layout
from fumehood.runtimes.layers.trees import remove_tree


class LayerGoneError(StateError):
    """A layer was collected before it could be leased."""


class Lease:
    """A locked file that lists layers. It ends with `close`, or with its process."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._lock = threading.RLock()
        self._held: set[str] = set()
        self._descriptor: int | None = None  # the file is made when it is first needed
        self._name, self._pid = "", 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add(self, layers: Iterable[str]) -> None:
        """Keep these layers too.

        Raises:
            StateError: One of them is no longer in the store.
        """
        with self._lock:
            self._leave_to_parent()
            if names := {layout.name_of(layer) for layer in layers} - self._held:
                with self._recording():
                    for name in names:
                        if not os.access(f"{self._root}/{layout.LAYERS}/{name}", os.F_OK):
                            raise LayerGoneError(
                                f"the layer {name} is no longer in {self._root}: its image or "
                                "snapshot was removed. Pull or make that again."
                            )
                    self._record(names)

    def close(self) -> None:
        with self._lock:
            self._leave_to_parent()
            if self._descriptor is not None:
                with contextlib.suppress(OSError):  # unlocked, it counts for nothing
                    os.unlink(f"{self._root}/{layout.LEASES}/{self._name}")
                self._forget()

    @contextlib.contextmanager
    def draft(self) -> Iterator[str]:
        """A path to make something at. What is left there is removed, now or by a collection."""
        with self._lock:
            self._leave_to_parent()
            if self._descriptor is None:
                with self._recording():
                    pass
            path = f"{self._root}/{layout.PARTIAL}/{self._name}.{layout.new_name()}"
        try:
            with layout.explained(self._root):
                yield path
        finally:
            with contextlib.suppress(OSError, StateError):
                remove_tree(path)

    def publish(self, draft: str, layer: str) -> None:
        """Make a finished folder a layer, and keep it. One that is there already stays."""
        name = layout.name_of(layer)
        with self._lock, self._recording():
            self._record({name})
            try:
                os.rename(draft, target := f"{self._root}/{layout.LAYERS}/{name}")
            except OSError:
                if not os.path.exists(target):
                    self._held.discard(name)
                    raise

    @contextlib.contextmanager
    def _recording(self) -> Iterator[None]:
        with layout.explained(self._root):
            if self._descriptor is None and not os.access(f"{self._root}/{layout.LEASES}", os.F_OK):
                layout.make_folders(self._root)
            with layout.store_lock(self._root, fcntl.LOCK_SH):
                if self._descriptor is None:
                    self._name, self._pid = layout.new_name(), os.getpid()
                    path = f"{self._root}/{layout.LEASES}/{self._name}"
                    self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
                    fcntl.flock(self._descriptor, fcntl.LOCK_EX)
                yield

    def _record(self, names: set[str]) -> None:
        assert self._descriptor is not None
        # The line break comes first, so that a write that a full disk cut short spoils no other.
        text = "".join(f"\n{name}" for name in names).encode()
        while text:
            text = text[os.write(self._descriptor, text) :]
        self._held |= names

    def _leave_to_parent(self) -> None:
        """After os.fork, the file is the parent's. The child starts one of its own if it must."""
        if self._descriptor is not None and self._pid != os.getpid():
            self._forget()

    def _forget(self) -> None:
        assert self._descriptor is not None
        os.close(self._descriptor)
        self._descriptor, self._held = None, set()
