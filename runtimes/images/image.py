"""An image that is ready to be a root."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from fumehood.policies.disk import PinnedImage, Stack
from fumehood.runtimes.images.files import Files, FolderFiles
from fumehood.runtimes.layers.reader import StackReader
from fumehood.runtimes.layers.store import LayerStore


@dataclass
class Image:
    """An image whose layers the store keeps until `release` is called."""

    pinned: PinnedImage
    layers: Stack  # empty for a root folder that is used in place
    store: LayerStore
    holds: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    @property
    def settings(self) -> Mapping[str, Any]:
        return run_settings(self.pinned.config)

    def files(self, changes: Stack = ()) -> Files:
        """The image's files, with a snapshot's `changes` over them."""
        if self.pinned.folder is None:
            return StackReader(self.store, (*self.layers, *changes))
        return FolderFiles(
            self.pinned.folder, StackReader(self.store, changes) if changes else None
        )

    def release(self) -> None:
        self.holds.close()


def run_settings(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """The part of an OCI config that has `Env`, `WorkingDir`, `User` and so on."""
    return config.get("config") or {}


def diff_ids_of(pinned: PinnedImage) -> list[str]:
    """The digests of an image's layers, which are the same in every store."""
    return list((pinned.config.get("rootfs") or {}).get("diff_ids") or ())


def variables(entries: Iterable[str] | None) -> dict[str, str]:
    """Parse the NAME=VALUE entries of an image's `Env`."""
    pairs = (entry.partition("=") for entry in entries or ())
    return {name: value for name, equals, value in pairs if name and equals}
