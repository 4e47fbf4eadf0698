"""Converts between an OCI layer, which is a tar archive, and the entries of a stored layer.

A tar layer is a list of steps that are applied to the layers below it. It may leave out folders,
write through a link that a lower layer made, or name a path twice. A stored layer is a plain tree
for overlayfs. So the steps are played on a tree in memory, and no name is ever used on the host.
"""

import bz2
import contextlib
import gzip
import hashlib
import io
import lzma
import os
import re
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

import zstandard

from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.files import MAX_DEPTH, MAX_LINKS
from fumehood.runtimes.layers.entries import Kind, LayerEntry
from fumehood.runtimes.layers.reader import StackReader
from fumehood.runtimes.layers.store import LayerStore

MAX_BYTES = 64 << 30  # of all layers together, unpacked
MAX_ENTRIES = 4_000_000
MAX_HEADER_BYTES = 1 << 20
MAX_METADATA_BYTES = 1 << 30  # all names, link texts and extended attributes, held in memory
CHUNK_BYTES = 1 << 20
_XATTR_HEADER = "SCHILY.xattr."
_MAX_NAME_BYTES, _MAX_PATH_BYTES = 255, 4095  # the kernel's
_MAX_ID, _MAX_SECONDS = 2**32 - 2, 2**63 // 10**9 - 1
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
# These belong to the machine that built the image, or would steer overlayfs.
_FOREIGN_XATTRS = ("trusted.", "user.overlay.", "security.selinux")
_DAMAGE = (tarfile.TarError, zlib.error, zstandard.ZstdError, gzip.BadGzipFile, EOFError)
_ODD_HEADER = (ValueError, OverflowError, RecursionError, IndexError)
_TAR_TYPES: dict[Kind, bytes] = {
    "file": tarfile.REGTYPE,
    "directory": tarfile.DIRTYPE,
    "symlink": tarfile.SYMTYPE,
    "hardlink": tarfile.LNKTYPE,
    "fifo": tarfile.FIFOTYPE,
}
_KINDS = {tar_type: kind for kind, tar_type in _TAR_TYPES.items()}
_SKIPPABLE_FRAME = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18")  # zstd:chunked layers can start so
_PLAIN_FOLDER = LayerEntry("", "directory", 0o755)


def _open_zstd(file: IO[bytes]) -> IO[bytes]:
    return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)


_OPENERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    zstandard.FRAME_HEADER: _open_zstd,
}

Entries = Iterable[tuple[LayerEntry, BinaryIO | None]]


def too_large(what: str) -> ImageError:
    return ImageError(f"it has over {what}. Fix: use a smaller image")


@dataclass
class Usage:
    """What one image has used of its limits."""

    stream_bytes: int = 0
    file_bytes: int = 0  # a sparse file is larger than its part of the stream
    metadata_bytes: int = 0
    entries: int = 0

    def check(self) -> None:
        if max(self.stream_bytes, self.file_bytes) > MAX_BYTES:
            raise too_large(f"{MAX_BYTES} bytes, unpacked")
        if self.entries > MAX_ENTRIES:
            raise too_large(f"{MAX_ENTRIES} files")
        if self.metadata_bytes > MAX_METADATA_BYTES:
            raise too_large(f"{MAX_METADATA_BYTES} bytes of names and attributes")


@contextlib.contextmanager
def read_layer(
    blob: IO[bytes], diff_id: str, lower: StackReader, usage: Usage, temp_folder: Path
) -> Iterator["TarLayer"]:
    """Verify a layer, which may be compressed, and apply it on the `lower` layers."""
    with contextlib.ExitStack() as stack:
        try:
            plain = stack.enter_context(_decompressed(blob, diff_id, usage, temp_folder))
            yield TarLayer(plain, lower, usage)
        except (*_DAMAGE, *_ODD_HEADER) as error:
            raise ImageError(f"a layer is damaged ({error}). Fix: build the image again") from None


@contextlib.contextmanager
def _decompressed(blob: IO[bytes], diff_id: str, usage: Usage, folder: Path) -> Iterator[IO[bytes]]:
    magic = blob.read(4)
    blob.seek(0)
    stream: IO[bytes] | gzip.GzipFile = blob
    if magic.startswith(b"\x1f\x8b"):
        stream = gzip.GzipFile(fileobj=blob, mode="rb")
    elif magic == zstandard.FRAME_HEADER or _SKIPPABLE_FRAME.match(magic):
        stream = _open_zstd(blob)
    running = hashlib.new(diff_id.partition(":")[0])
    with tempfile.TemporaryFile(dir=folder) as copy:
        while chunk := stream.read(CHUNK_BYTES):
            running.update(chunk)
            usage.stream_bytes += len(chunk)
            usage.check()
            if stream is not blob:
                copy.write(chunk)
        if f"{running.name}:{running.hexdigest()}" != diff_id:
            raise ImageError(f"a layer does not match its digest, {diff_id}. Fix: get it again")
        yield blob if stream is blob else copy


@contextlib.contextmanager
def read_archive(
    file: IO[bytes], store: LayerStore, temp_folder: Path
) -> Iterator["TarLayer | None"]:
    """Open a tar archive of any compression, on no lower layer. None if the file is no archive."""
    magic = file.read(6)
    file.seek(0)
    opener = next((each for start, each in _OPENERS.items() if magic.startswith(start)), None)
    stream, usage = opener(file) if opener else file, Usage()
    try:
        tarfile.TarInfo.frombuf(chunk := stream.read(tarfile.BLOCKSIZE), "utf-8", "surrogateescape")
    except (*_DAMAGE, OSError, lzma.LZMAError):
        yield None
        return
    with tempfile.TemporaryFile(dir=temp_folder) as plain:
        try:
            while chunk:
                usage.stream_bytes += plain.write(chunk)
                usage.check()
                chunk = stream.read(CHUNK_BYTES)
            archive = TarLayer(plain, StackReader(store, ()), usage)
        except (*_DAMAGE, *_ODD_HEADER, lzma.LZMAError) as error:
            raise ImageError(f"the archive is damaged ({error}). Fix: make it again") from None
        yield archive


class _HeaderReader:
    """Bounds what tarfile reads for one header, since it holds that whole in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell
        self.bytes_left = MAX_HEADER_BYTES

    def read(self, size: int) -> bytes:
        self.bytes_left -= size
        if size < 0 or self.bytes_left < 0:
            raise too_large(f"{MAX_HEADER_BYTES} bytes in one file's header")
        return self._file.read(size)


@dataclass(eq=False, slots=True)
class _Node:
    """A file of the layer. Its hard links are the same node, in several folders."""

    entry: LayerEntry  # its path is not filled in, unless it was copied from a lower layer
    children: "dict[str, _Node] | None" = None  # of a folder
    offset: int | None = None  # of its content in the tar; None if that is in a lower layer
    sparse: Any = None  # tarfile's map of its holes


class TarLayer:
    """The tree that a tar layer makes."""

    def __init__(self, plain: IO[bytes], lower: StackReader, usage: Usage) -> None:
        self._lower, self._usage = lower, usage
        self._top = _Node(_PLAIN_FOLDER, {})
        # Whether the tree would be another on other lower layers.
        self.depends_on_lower = False
        plain.seek(0)
        headers = _HeaderReader(plain)
        if not (size := plain.seek(0, os.SEEK_END)):  # some builders write no bytes at all
            return
        plain.seek(0)
        self._archive = tarfile.TarFile(fileobj=cast(IO[bytes], headers), encoding="utf-8")
        while member := self._archive.next():
            self._apply(member)
            self._archive.members.clear()  # type: ignore[attr-defined]
            headers.bytes_left = MAX_HEADER_BYTES
            if member.offset_data + member.size <= size < self._archive.offset:
                break  # the last file is whole, and only its padding is missing
        plain.seek(self._archive.offset)
        if plain.read(tarfile.BLOCKSIZE).strip(b"\0"):  # tarfile takes a bad header for the end
            raise ValueError("a header is not valid")
        self._archive.fileobj = plain

    def entries(self) -> Iterator[tuple[LayerEntry, BinaryIO | None]]:
        """The tree, sorted, with each folder before what it holds."""
        first_paths: dict[_Node, str] = {}
        left = [("", self._top)]
        while left:
            path, node = left.pop()
            entry = node.entry._replace(path=path)
            if node.children is not None:
                names = sorted(node.children, key=os.fsencode, reverse=True)
                left += [(_join(path, name), node.children[name]) for name in names]
            if entry.kind != "file":
                yield entry, None
            elif (first := first_paths.setdefault(node, path)) != path:
                yield entry._replace(kind="hardlink", link=first, size=0), None
            else:
                with self._content(node) as content:
                    yield entry, content

    def named_entries(self) -> Iterator[tuple[LayerEntry, BinaryIO | None]]:
        """As `entries`, without the folders that the archive only implies."""
        for entry, content in self.entries():
            if not entry.path or entry._replace(path="", is_opaque=False) != _PLAIN_FOLDER:
                yield entry, content

    def _content(self, node: _Node) -> BinaryIO:
        if node.offset is None:
            return self._lower.open(node.entry.path)
        member = tarfile.TarInfo()
        member.offset_data, member.size, member.sparse = node.offset, node.entry.size, node.sparse
        return cast(BinaryIO, self._archive.extractfile(member))

    def _apply(self, member: tarfile.TarInfo) -> None:
        parts = _parts(member.name)
        # aufs left its own bookkeeping, such as .wh..wh.plnk, in early images.
        if not parts or any(part.startswith(_WHITEOUT * 2) for part in parts[:-1]):
            self._count(0)
            return
        *folder_parts, name = parts
        if name.startswith(_WHITEOUT):
            self._count(0)
            self._apply_whiteout(folder_parts, name.removeprefix(_WHITEOUT), member)
            return
        node = self._linked_node(member) if member.islnk() else self._new_node(member)
        folder = self._resolve(folder_parts)
        path = "/".join((*folder, name))
        if len(os.fsencode(path)) > _MAX_PATH_BYTES:
            raise too_large(f"{_MAX_PATH_BYTES} bytes in one path")
        self._count(len(path) + len(member.linkname) + _length(member.pax_headers))
        if node is None:  # a device: it is left out, but still replaces what was there
            self._make_folders(folder).pop(name, None)
            self._white_out(folder, name)
            return
        siblings = self._make_folders(folder)
        if node.children is not None and (old := siblings.get(name)):
            # Two folders merge. Anything else had already replaced what the lower layers have.
            node.children = old.children or {}
            node.entry = node.entry._replace(is_opaque=old.entry.is_opaque or old.children is None)
        siblings[name] = node

    def _count(self, metadata_bytes: int) -> None:
        self._usage.entries += 1
        self._usage.metadata_bytes += metadata_bytes
        self._usage.check()

    def _new_node(self, member: tarfile.TarInfo) -> _Node | None:
        if member.isblk() or member.ischr():
            return None
        entry = _entry_of(member)
        self._usage.file_bytes += entry.size
        return _Node(entry, {} if member.isdir() else None, member.offset_data, member.sparse)

    def _linked_node(self, member: tarfile.TarInfo) -> _Node:
        parts = _parts(member.linkname)
        target = [*self._resolve(parts[:-1]), *parts[-1:]]
        node, is_covered = self._own(target)
        if not node and not is_covered and (entry := self._in_lower(target)):
            # No hard link can join two layers, so this one gets a copy under both names.
            node = _Node(entry)
            if entry.kind != "directory":
                self._usage.file_bytes += entry.size
                self._make_folders(target[:-1])[target[-1]] = node
        if not node or node.entry.kind in ("directory", "whiteout"):
            raise ValueError(f"{member.name!r:.200} is a hard link to no file of the image")
        return node

    def _apply_whiteout(self, folder_parts: list[str], name: str, member: tarfile.TarInfo) -> None:
        if name in ("", ".", ".."):
            raise _leads_out(member.name)
        folder = self._resolve(folder_parts)
        if _WHITEOUT + name != _OPAQUE:
            self._white_out(folder, name)
        elif folder:
            self._white_out(folder[:-1], folder[-1], keeps_folder=True)
        else:  # overlayfs takes no notice of an opaque top
            self.depends_on_lower = True
            for top_name in [e.path for e in self._lower.walk() if e.path and "/" not in e.path]:
                self._white_out([], top_name)

    def _white_out(self, folder: list[str], name: str, keeps_folder: bool = False) -> None:
        """Hide what the lower layers have at a path. What this layer has there stays."""
        path = [*folder, name]
        if keeps_folder:
            self._make_folders(path)
        node, is_covered = self._own(path)
        if node and node.children is not None:
            node.entry = node.entry._replace(is_opaque=True)
            _drop_whiteouts(node)
        # A whiteout that hides nothing is left out, since overlayfs could list it as a file.
        elif not node and not is_covered and self._in_lower(path):
            self._make_folders(folder)[name] = _Node(LayerEntry("", "whiteout"))

    def _own(self, path: list[str]) -> tuple[_Node | None, bool]:
        """This layer's node at a path, and whether a parent hides the lower layers there."""
        node: _Node | None = self._top
        is_covered = False
        for part in path:
            if node is None:
                break
            is_covered |= node.children is None or node.entry.is_opaque
            node = (node.children or {}).get(part)
        return node, is_covered

    def _in_lower(self, path: list[str]) -> LayerEntry | None:
        self.depends_on_lower = True
        return self._lower.lookup("/".join(path))

    def _resolve(self, parts: list[str]) -> list[str]:
        """A folder's path with no link in it, as a program in the image would find it."""
        done: list[str] = []
        left, links = parts[::-1], 0
        nodes: list[_Node | None] = [self._top]
        while left:
            part = left.pop()
            if part == "..":
                del done[-1:], nodes[len(done) + 1 :]
            elif part not in ("", "."):
                node = ((nodes[-1] and nodes[-1].children) or {}).get(part)
                entry = node.entry if node else self._showing_through([*done, part])
                if entry and entry.kind == "symlink":
                    left += entry.link.split("/")[::-1]
                    links += 1
                    if entry.link.startswith("/"):
                        del done[:], nodes[1:]
                else:
                    done.append(part)
                    nodes.append(node)
            if links > MAX_LINKS:
                raise ValueError(f"the links in {'/'.join(parts)!r:.200} form a loop")
            if len(done) > MAX_DEPTH:
                raise too_large(f"{MAX_DEPTH} folders in one path")
        return done

    def _showing_through(self, path: list[str]) -> LayerEntry | None:
        return None if self._own(path)[1] else self._in_lower(path)

    def _make_folders(self, path: list[str]) -> dict[str, _Node]:
        """Return a folder's children. A folder that the tar leaves out is as it was below."""
        children = self._top.children
        for depth, part in enumerate(path, 1):
            assert children is not None
            node = children.get(part)
            if not node or node.children is None:
                _check_name(part)
                self._count(len(part))
                below = None if node else self._showing_through(path[:depth])
                entry = below if below and below.kind == "directory" else _PLAIN_FOLDER
                node = children[part] = _Node(entry._replace(is_opaque=bool(node)), {})
            children = node.children
        assert children is not None
        return children


def _drop_whiteouts(folder: _Node) -> None:
    assert folder.children is not None
    for name, node in list(folder.children.items()):
        if node.entry.kind == "whiteout":
            del folder.children[name]
        elif node.children:
            _drop_whiteouts(node)


def _entry_of(member: tarfile.TarInfo) -> LayerEntry:
    kind = _KINDS.get(member.type, "file")  # POSIX reads an unknown type as a file
    link = _host_text(member.linkname) if kind == "symlink" else ""
    if member.size < 0 or not (0 <= member.uid <= _MAX_ID and 0 <= member.gid <= _MAX_ID):
        raise ValueError(f"{member.name!r:.200} has an impossible size or owner")
    if kind == "symlink" and ("\0" in link or not 0 < len(os.fsencode(link)) <= _MAX_PATH_BYTES):
        raise ValueError(f"{member.name!r:.200} is an impossible link")
    xattrs = {
        _host_text(name): value.encode("utf-8", "surrogateescape")
        for key, value in member.pax_headers.items()
        if (name := key.removeprefix(_XATTR_HEADER)) != key
        if name and "\0" not in name and not name.startswith(_FOREIGN_XATTRS)
    }
    return LayerEntry(
        "",
        kind,
        0o777 if kind == "symlink" else member.mode & 0o7777,
        member.uid,
        member.gid,
        member.size if kind == "file" else 0,
        _modified_ns(member),
        link,
        xattrs=xattrs or _PLAIN_FOLDER.xattrs,
    )


def _modified_ns(member: tarfile.TarInfo) -> int:
    # Read the header's own digits, since a float cannot hold nanoseconds.
    seconds, _, fraction = member.pax_headers.get("mtime", "").partition(".")
    nanoseconds = int(fraction[:9].ljust(9, "0")) if fraction.isdecimal() else 0
    whole = int(seconds) if seconds.isdecimal() else int(member.mtime)
    return max(0, min(whole, _MAX_SECONDS)) * 10**9 + nanoseconds


def _length(headers: Mapping[str, str]) -> int:
    return sum(len(key) + len(value) for key, value in headers.items())


def _parts(name: str) -> list[str]:
    parts = [part for part in _host_text(name).split("/") if part not in ("", ".")]
    if ".." in parts:
        raise _leads_out(name)
    if parts:
        _check_name(parts[-1].removeprefix(_WHITEOUT))
    if "\0" in name:
        raise ValueError(f"{name!r:.200} is an impossible name")
    return parts


def _check_name(name: str) -> None:
    if len(os.fsencode(name)) > _MAX_NAME_BYTES:
        raise too_large(f"{_MAX_NAME_BYTES} bytes in one file's name")


def _join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def _leads_out(name: str) -> ImageError:
    return ImageError(f"a layer's path leads out of it: {name!r:.200}. Fix: use another image")


def _host_text(text: str) -> str:
    """A tar's name as os.fsdecode gives it, so that its bytes are kept in any locale."""
    return os.fsdecode(text.encode("utf-8", "surrogateescape"))


def _tar_text(text: str | bytes) -> str:
    return os.fsencode(text).decode("utf-8", "surrogateescape")


def xattr_headers(xattrs: Mapping[str, bytes]) -> dict[str, str]:
    return {_XATTR_HEADER + _tar_text(name): _tar_text(xattrs[name]) for name in sorted(xattrs)}


def write_layer(entries: Entries, out: IO[bytes]) -> None:
    """Write a stored layer as an OCI layer. The same entries always give the same bytes."""
    settings: dict[str, Any] = {"encoding": "utf-8", "copybufsize": CHUNK_BYTES}
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT, **settings) as archive:
        for entry, content in entries:
            for member in _members_of(entry):
                archive.addfile(member, content if member.size else io.BytesIO())
            archive.members.clear()  # type: ignore[attr-defined]


def _members_of(entry: LayerEntry) -> Iterator[tarfile.TarInfo]:
    path = _tar_text(entry.path)
    folder, _, name = path.rpartition("/")
    if name.startswith(_WHITEOUT):
        raise ImageError(
            f"no image can hold {'/' + entry.path!r:.200}, since a name that starts with "
            f"{_WHITEOUT} means a deletion. Fix: rename or remove it"
        )
    if entry.kind == "whiteout":
        yield tarfile.TarInfo(_join(folder, _WHITEOUT + name))
        return
    member = tarfile.TarInfo(path or ".")
    member.type, member.linkname = _TAR_TYPES[entry.kind], _tar_text(entry.link)
    member.mode, member.uid, member.gid = entry.mode, entry.uid, entry.gid
    member.size = entry.size if entry.kind == "file" else 0
    member.mtime, nanoseconds = divmod(max(0, entry.modified_ns), 10**9)
    headers = xattr_headers(entry.xattrs)
    if nanoseconds:
        headers["mtime"] = f"{member.mtime}.{nanoseconds:09}"
    member.pax_headers = headers
    yield member
    if entry.is_opaque:
        yield tarfile.TarInfo(_join(path, _OPAQUE))
