"""The layer store of one state folder, safe for many programs at once. See docs/storage.md."""

import contextlib
import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from fumehood.policies.disk import Stack
from fumehood.policies.errors import StateError
from fumehood.runtimes.layers import collecting, layout, writing
from fumehood.runtimes.layers.contents import Contents
from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.folder_caches import UNUSED_SECONDS
from fumehood.runtimes.layers.leases import LayerGoneError, Lease
from fumehood.runtimes.layers.manifest import Manifest, read_totals
from fumehood.runtimes.layers.merging import MergedView
from fumehood.runtimes.layers.owners import Owners
from fumehood.runtimes.layers.refs import Ref, all_refs, read_ref, ref_path
from fumehood.runtimes.layers.syncing import is_synced, sync_layer
from fumehood.runtimes.layers.tool import NoMarksError
from fumehood.runtimes.layers.unpacking import TOP, form_name

__all__ = ["LayerStore", "Lease", "Ref"]

MAX_LOWERS = 80  # their names must fit in one page of mount options
MAX_CHANGES = 24  # each layer adds to the time of a mount, and of a lookup that misses
_ENTRY_WEIGHT = 2**15  # to make a file takes about as long as to copy this many bytes


class LayerStore:
    """Immutable layers of files. One stays for as long as a ref or a lease has it.

    Methods raise StateError if the store is full or damaged. Those that read layers expect the
    caller to keep them meanwhile.
    """

    def __init__(self, state_dir: Path) -> None:
        self.root = f"{os.path.realpath(state_dir)}/layers/v1"
        self.folder = Path(self.root)

    def lease(self) -> Lease:
        return Lease(self.root)

    def set_ref(self, name: str, layers: Iterable[str], data: Mapping[str, Any] = {}) -> None:
        """Keep layers under a name. When this returns, they and the ref are on the disk."""
        ref = Ref(name, tuple(layers), dict(data))
        with self.lease() as lease, lease.draft() as draft:
            lease.add(ref.layers)
            fresh = [folder for folder in self.folders(set(ref.layers)) if not is_synced(folder)]
            for folder in fresh:
                sync_layer(folder)
            with open(draft, "x") as file:
                file.write(json.dumps(ref._asdict()))
            layout.sync_path(draft)
            layout.sync_path(f"{self.root}/{layout.LAYERS}")
            os.rename(draft, ref_path(self.root, name))
            layout.sync_path(f"{self.root}/{layout.REFS}")

    def ref(self, name: str) -> Ref | None:
        with layout.explained(self.root):
            return read_ref(ref_path(self.root, name))

    def refs(self, prefix: str = "") -> list[Ref]:
        with layout.explained(self.root):
            found = (ref for ref in all_refs(self.root) if ref.name.startswith(prefix))
            return sorted(found, key=lambda ref: ref.name)

    def note_use(self, name: str) -> None:
        with contextlib.suppress(OSError):
            os.utime(ref_path(self.root, name))

    def unused_seconds(self, name: str) -> float:
        """How long ago a ref was set, or its use was noted."""
        with layout.explained(self.root), contextlib.suppress(FileNotFoundError):
            return max(0, time.time() - os.stat(ref_path(self.root, name)).st_mtime)
        return 0

    def drop_ref(self, name: str) -> None:
        """Its layers go at the next `collect`, unless something else has them."""
        with layout.explained(self.root), contextlib.suppress(FileNotFoundError):
            os.unlink(ref_path(self.root, name))

    def has(self, layer: str) -> bool:
        return os.access(layout.layer_folder(self.root, layer), os.F_OK)

    def folders(self, layers: Iterable[str]) -> list[str]:
        return [layout.layer_folder(self.root, layer) for layer in layers]

    def view(self, stack: Stack) -> MergedView:
        with layout.explained(self.root):
            return MergedView([Manifest(folder) for folder in self.folders(stack)])

    def size(self, layers: Iterable[str]) -> int:
        """The bytes in the files of these layers, holes included."""
        return sum(read_totals(folder)[1] for folder in self.folders(set(layers)))

    def entries(self, layer: str) -> Iterator[LayerEntry]:
        """A layer's entries. Each folder is followed at once by all that is in it."""
        for entry, _ in Manifest(layout.layer_folder(self.root, layer)):
            yield entry._replace(size=0) if entry.kind == "hardlink" else entry

    def read(self, layer: str) -> Iterator[tuple[LayerEntry, BinaryIO | None]]:
        """As `entries`, with each file's content, which is open until the next is asked for."""
        with Contents(self.root) as contents:
            for entry, offset in Manifest(layout.layer_folder(self.root, layer)):
                if entry.kind == "file":
                    with contents.open(contents.item(layer, entry, offset)).buffered() as content:
                        yield entry, content
                else:
                    yield entry._replace(size=0), None

    def add(
        self,
        lease: Lease,
        entries: Iterable[tuple[LayerEntry, BinaryIO | None]],
        id: str | None = None,
        owners: Owners | None = None,
        below: Stack = (),
        kept_with: Stack = (),
    ) -> str:
        """Store a layer, add it to the lease, and return its id.

        Args:
            entries: In any order. A later one replaces an earlier one, but a whiteout hides only
                what lower layers have. A file's content must have at least `size` bytes.
            id: The caller's own key for this content. If the store has it, `entries` is not read.
            owners: Unpack it for these. Otherwise it is packed, which needs no C program.
            below: The layers that give their attributes to parent folders that have no entry.
            kept_with: For a layer that is derived from these: it stays for as long as they all do.
        """
        layer = id or layout.new_name()
        with self._making(lease, id) as is_missing:
            if is_missing:
                with writing.new_layer(lease, layer, is_synced=bool(id)) as draft:
                    if kept_with:
                        sources = "\n".join(map(layout.name_of, kept_with))
                        Path(draft, layout.SOURCES).write_text(sources)
                    writing.write_stream(draft, entries, self.view(below), owners)
        return layer

    def unpacked(self, stack: Stack, owners: Owners, is_whole: bool = True) -> list[str]:
        """The lower folders that show `stack`, lowest first, relative to `folder`.

        They stay for as long as the layers do, and there are at most MAX_LOWERS.

        Args:
            is_whole: False if the mount has further folders below these.
        """
        # Only the topmost use of a layer counts, and overlayfs refuses a folder that comes twice.
        names = [*dict.fromkeys(map(layout.name_of, reversed(stack)))][::-1]
        for at in range(len(names) - 1, 0, -1):
            if os.access(f"{self.root}/{layout.LAYERS}/{names[at]}/{layout.HIDES_ALL}", os.F_OK):
                names = names[at:]
                break
        try:
            return self._unpacked(names, owners, is_whole)
        except NoMarksError:
            if not is_whole:
                raise StateError(
                    f"the file system of {self.root} cannot record deleted files. Set "
                    "FUMEHOOD_STATE_DIR to a folder on ext4, XFS or btrfs, or use an image."
                ) from None
            return [self._lower(self._stand_in(names, owners, keeps_marks=False), owners)]

    def extend(self, lease: Lease, changes: Stack, layer: str) -> Stack:
        """`changes` with `layer` on top, and some merged if they are many. All join the lease."""
        lease.add((*changes, layer))
        # The new layer is left out, so that all forks of one snapshot make the same merge.
        while len(changes) >= MAX_CHANGES:
            start, end = _best_merge([self._weight(folder) for folder in self.folders(changes)])
            changes = (*changes[:start], self._merged(lease, changes[start:end]), *changes[end:])
        return (*changes, layer)

    def collect(self, cache_seconds: float = UNUSED_SECONDS) -> int:
        """Remove all that no ref or lease needs, and return the bytes freed.

        Args:
            cache_seconds: A host folder's cached layers go once they are unused for this long.
        """
        with layout.explained(self.root):
            return collecting.collect(self.root, cache_seconds)

    def _unpacked(self, names: list[str], owners: Owners, is_whole: bool) -> list[str]:
        while len(names) > MAX_LOWERS:
            # The lowest are merged in whole batches, so that longer stacks share the result.
            batch = MAX_LOWERS // 2
            names = [self._stand_in(names[:batch], owners, keeps_marks=True), *names[batch:]]
        form = form_name(owners)
        lowers = [f"{layout.LAYERS}/{name}/{form}/{TOP}" for name in names]
        if all(os.access(f"{self.root}/{lower[:-2]}", os.F_OK) for lower in lowers):
            return lowers
        if is_whole and self.has(_stand_in_name(names, keeps_marks=False)):
            raise NoMarksError
        return [self._lower(name, owners) for name in names]

    def _lower(self, name: str, owners: Owners) -> str:
        form = f"{layout.LAYERS}/{name}/{form_name(owners)}"
        if not os.access(f"{self.root}/{form}", os.F_OK):
            with self.lease() as lease, layout.explained(self.root):
                lease.add([name])
                with layout.making(self.root, layout.hashed_name(form)):
                    if not os.access(f"{self.root}/{form}", os.F_OK):
                        writing.add_form(self.root, lease, name, owners)
        return f"{form}/{TOP}"

    def _stand_in(self, names: list[str], owners: Owners, keeps_marks: bool) -> str:
        """One layer to mount in place of these. It is kept for as long as they are."""
        layer = _stand_in_name(names, keeps_marks)
        with self.lease() as lease, self._making(lease, layer) as is_missing:
            if is_missing:
                lease.add(names)
                sources = [
                    n for name in names for n in layout.sources_of(self.root, name) or [name]
                ]
                with writing.new_layer(lease, layer, is_synced=True) as draft:
                    Path(draft, layout.SOURCES).write_text("\n".join(sources))
                    writing.write_merged(self.root, draft, names, owners, keeps_marks)
        return layer

    def _merged(self, lease: Lease, stack: Stack) -> str:
        # It is not synced until a ref needs it, so it must not be found again after a crash.
        layer = layout.hashed_name("merged", layout.boot_id(), *stack)
        with self._making(lease, layer) as is_missing:
            if is_missing:
                owners = Contents(self.root).form(stack[-1])[1]
                with writing.new_layer(lease, layer) as draft:
                    writing.write_merged(self.root, draft, stack, owners, keeps_marks=True)
        return layer

    @contextlib.contextmanager
    def _making(self, lease: Lease, layer: str | None) -> Iterator[bool]:
        """Whether the caller must make the layer. If not, the lease has it now."""
        if layer is None:
            yield True
        elif _add_if_present(lease, layer):
            yield False
        else:
            with layout.explained(self.root), layout.making(self.root, layout.name_of(layer)):
                yield not _add_if_present(lease, layer)

    def _weight(self, folder: str) -> int:
        count, content = read_totals(folder)
        return count * _ENTRY_WEIGHT + content


def _add_if_present(lease: Lease, layer: str) -> bool:
    try:
        lease.add([layer])
    except LayerGoneError:
        return False
    return True


def _stand_in_name(names: Sequence[str], keeps_marks: bool) -> str:
    return layout.hashed_name("stand-in", str(keeps_marks), *names)


def _best_merge(weights: Sequence[int]) -> tuple[int, int]:
    """The run of layers in which the largest has the least share, with a lean to light runs.

    So a byte is copied again only into a much larger layer, and a large layer is left alone.
    """

    def cost(run: tuple[int, int]) -> float:
        chosen = weights[run[0] : run[1]]
        return float(max(chosen) / sum(chosen) * sum(chosen) ** 0.2)

    ends = range(2, len(weights) + 1)
    return min(((start, end) for end in ends for start in range(end - 1)), key=cost)
