"""Takes out of a snapshot's workspace what the policy of a new sandbox hides.

The host's folder cannot say what that is: it may have changed since, or be gone.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from fumehood.policies import protected
from fumehood.policies.disk import DiskState, Stack
from fumehood.policies.gitignore import HidePatterns
from fumehood.policies.paths import outermost
from fumehood.policies.resolved import text_digest
from fumehood.policies.schema import FilesystemPolicy
from fumehood.runtimes.host import homes, stand_ins
from fumehood.runtimes.host.credentials import is_workspace_credential
from fumehood.runtimes.host.hide import patterns_in, patterns_in_home
from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.reader import StackReader
from fumehood.runtimes.layers.store import LayerStore, Lease


def without_hidden(
    state_dir: Path, lease: Lease, disk: DiskState, filesystem: FilesystemPolicy, shown_at: str
) -> DiskState:
    """`disk` with whiteouts over the hidden paths, in such a way that a review lists none."""
    if not disk.workspace or (filesystem.toolchains and not filesystem.hide):
        return disk
    store, home = LayerStore(state_dir), homes.caller_home()
    tops, volume = sorted({disk.workspace, shown_at}), disk.volumes[disk.workspace]

    def whiteouts(stack: Stack) -> Iterator[tuple[LayerEntry, None]]:
        with StackReader(store, stack) as reader:
            paths = [
                f"{shown_at}/{name}"
                for top in tops
                for name in _matches(reader, filesystem.hide, top, home)
            ]
            if not filesystem.toolchains:
                found = [f"{shown_at}/{name}" for name in _credentials(reader)]
                paths += stand_ins.untracked(found, shown_at, state_dir / "cache" / "folders")
        for path in outermost(paths):
            yield LayerEntry(os.path.relpath(path, shown_at), "whiteout"), None

    def hiding(upper: Stack) -> Stack:
        stack = (*volume.base, *upper)
        # The id stands for all that the layer depends on, so only a first start walks the files.
        key = text_digest(ascii(("hidden 2", stack, filesystem.hide, filesystem.toolchains, tops)))
        return store.extend(lease, upper, store.add(lease, whiteouts(stack), key, below=stack))

    volumes = {**disk.volumes, disk.workspace: volume._replace(changes=hiding(volume.changes))}
    return disk._replace(volumes=volumes, applied=hiding(disk.applied))


def _matches(reader: StackReader, patterns: Sequence[str], top: str, home: str) -> Iterator[str]:
    """The names that filesystem.hide would match, if the files lay at `top` on the host."""
    if not patterns:
        return
    own = HidePatterns(patterns_in(top, patterns))
    in_home = HidePatterns(patterns_in_home(patterns))
    from_home = f"{top.removeprefix(home)}/" if top.startswith(f"{home}/") else None
    for entry in reader.walk():
        # As on the host, a link hides what it leads to.
        target = (_target(reader, entry, top) if entry.kind == "symlink" else None) or entry
        name, is_folder = entry.path, target.kind == "directory"
        if name and (
            own.hides(name, is_folder) or (from_home and in_home.hides(from_home + name, is_folder))
        ):
            yield target.path


def _target(reader: StackReader, link: LayerEntry, top: str) -> LayerEntry | None:
    """What a link leads to inside the workspace, unless that is the whole of it."""
    leads_to = os.path.normpath(os.path.join(top, os.path.dirname(link.path), link.link))
    if not leads_to.startswith(f"{top}/"):
        return None
    try:
        name = reader.resolve(leads_to.removeprefix(top))
    except OSError:
        return None
    return reader.lookup(name) if name else None


def _credentials(reader: StackReader) -> Iterator[str]:
    for entry in reader.walk():
        is_packaged = not protected.PACKAGE_FOLDERS.isdisjoint(entry.path.casefold().split("/"))
        if entry.kind == "file" and not is_packaged and is_workspace_credential(entry.path):
            yield entry.path
