"""The unpacked form: a layer as a folder that overlayfs can take as a lower one."""

import contextlib
import os
import struct
from collections.abc import Sequence

from fumehood.policies.mounts import IdMaps, IdRange
from fumehood.runtimes.layers.attributes import to_disk, xattrs_to_disk
from fumehood.runtimes.layers.entries import LayerEntry
from fumehood.runtimes.layers.manifest import Item, encode_xattrs
from fumehood.runtimes.layers.owners import Owners
from fumehood.runtimes.layers.tool import Operation, Tool, opened_folder

# A form's folder is the caller's own, so that it can be renamed. The layer's top is this, in it.
TOP = "t"
_STEP = struct.Struct("<4I5q")
_VERBS = {
    "directory": "D",
    "file": "f",
    "hardlink": "h",
    "whiteout": "w",
    "symlink": "l",
    "fifo": "p",
}


def form_name(owners: Owners) -> str:
    """Short, since a mount's options name every lower folder in one page."""
    if owners.kind == "subordinate":
        return f"s{owners.uid}.{owners.gid}"
    return "f" if owners.kind == "foreign" else "o"


def owners_of_form(name: str) -> Owners | None:
    """None if `name` is not that of an unpacked form."""
    if name[0] == "s" and name[1].isdigit():
        return Owners("subordinate", *map(int, name[1:].split(".")))
    return {"f": Owners("foreign"), "o": Owners("single")}.get(name)


def unpack(
    tool: Tool, items: Sequence[Item], source: int, form: str, owners: Owners, flags: int = 0
) -> list[Item]:
    """Make the folder `form`. The items' sources are relative to the descriptor `source`.

    Returns:
        The items as they were written. A live file may have changed its size, or have gone.

    Raises:
        NoMarksError: It has whiteouts or opaque folders, and the file system cannot hold them.
    """
    os.mkdir(form, 0o700)
    with contextlib.suppress(OSError):  # one on the state folder must not reach the layer's files
        os.removexattr(form, "system.posix_acl_default")
    with opened_folder(form) as made:
        steps = _steps(items, _maps(owners, tool))
        reply = tool.call(Operation.BUILD, [made, source], steps, flags)
    sizes = {items[index].entry.path: size for index, size in struct.iter_unpack("<qq", reply)}
    return [resized(item, sizes) for item in items] if sizes else list(items)


def resized(item: Item, sizes: dict[str, int]) -> Item:
    """The item with the size that its file turned out to have, which is -1 if it was gone."""
    entry = item.entry
    size = sizes.get(entry.link if entry.kind == "hardlink" else entry.path, entry.size)
    entry = entry._replace(size=size) if size >= 0 else LayerEntry(entry.path, "whiteout")
    return item._replace(entry=entry)


def _maps(owners: Owners, tool: Tool) -> IdMaps:
    if owners.kind != "foreign" and not tool.steps:  # outside a namespace, all is the caller's
        return IdMaps((IdRange(0, os.geteuid()),), (IdRange(0, os.getegid()),))
    return (Owners("single") if owners.kind == "single" else owners).maps


def _steps(items: Sequence[Item], maps: IdMaps) -> bytes:
    uid, gid = to_disk(maps.uids), to_disk(maps.gids)
    with_whiteouts = {
        item.entry.path.rpartition("/")[0] for item in items if item.entry.kind == "whiteout"
    }

    def step(verb: str, entry: LayerEntry, other: str, offset: int, xattrs: bytes) -> bytes:
        owner, time = (uid(entry.uid), gid(entry.gid)), divmod(entry.modified_ns, 10**9)
        fields = _STEP.pack(ord(verb), entry.mode, *owner, entry.size, offset, *time, len(xattrs))
        return fields + os.fsencode(f"{in_form(entry.path)}\0{other}\0") + xattrs

    steps, last = [], []
    for entry, source, offset, _ in items:
        xattrs = xattrs_to_disk(entry.xattrs, maps) if entry.xattrs else {}
        if entry.kind == "directory":
            if entry.is_opaque and entry.path:
                xattrs["user.overlay.opaque"] = b"y"
            if entry.path in with_whiteouts:
                # Without this, a folder that no other layer has would list its whiteouts.
                xattrs["user.overlay.origin"] = b""
            steps.append(step("d", entry, "", 0, b""))
            last.append(step("D", entry, "", 0, encode_xattrs(xattrs)))
        else:
            other = in_form(entry.link) if entry.kind == "hardlink" else entry.link or source
            steps.append(step(_VERBS[entry.kind], entry, other, offset, encode_xattrs(xattrs)))
    return b"".join(steps + last[::-1])


def in_form(path: str) -> str:
    return f"{TOP}/{path}" if path else TOP
