"""Unpacks an image's layers in order, into a folder that nobody else writes to.

The caller owns every file. Set-id bits, devices and extended attributes are left out.
"""

import contextlib
import gzip
import hashlib
import os
import shutil
import stat
import tarfile
import zlib
from typing import IO, cast

import zstandard

from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.in_root import resolve

MAX_BYTES = 64 << 30  # of all layers together, unpacked
MAX_ENTRIES = 4_000_000
MAX_HEADER_BYTES = 1 << 20
CHUNK_BYTES = 1 << 20
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_DAMAGE = (tarfile.TarError, zlib.error, zstandard.ZstdError, gzip.BadGzipFile, EOFError)
_ODD_HEADER = (ValueError, OverflowError, RecursionError, IndexError)


def too_large(what: str) -> ImageError:
    return ImageError(f"it has over {what}. Fix: use a smaller image")


class _LayerStream:
    """Hashes and bounds a layer's tar stream. tarfile holds each header whole in memory."""

    def __init__(self, blob: IO[bytes], algorithm: str, bytes_left: int) -> None:
        magic = blob.read(4)
        blob.seek(0)
        self._stream: IO[bytes] | gzip.GzipFile = blob
        if magic.startswith(b"\x1f\x8b"):
            self._stream = gzip.GzipFile(fileobj=blob, mode="rb")
        elif magic == zstandard.FRAME_HEADER:
            self._stream = zstandard.ZstdDecompressor().stream_reader(blob, read_across_frames=True)
        self.hash = hashlib.new(algorithm)
        self.bytes_left = bytes_left
        self._header_ends: int | None = None

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self.hash.update(data)
        self.bytes_left -= len(data)
        if self.bytes_left < 0:
            raise too_large(f"{MAX_BYTES} bytes, unpacked")
        if self._header_ends is not None and self.bytes_left < self._header_ends:
            raise too_large(f"{MAX_HEADER_BYTES} bytes in one file's header")
        return data

    def open_header(self) -> None:
        self._header_ends = self.bytes_left - MAX_HEADER_BYTES

    def close_header(self) -> None:
        self._header_ends = None


class Unpacker:
    def __init__(self, root: str) -> None:
        self._root = root
        self._bytes_left = MAX_BYTES
        self._entries = 0
        self.size = 0  # of the files written; a sparse one is larger than its part of the stream
        # Paths that this layer wrote, which its whiteouts must not remove.
        self._written: set[str] = set()
        self._folders: dict[str, str] = {}  # names resolved since the last removal

    def apply(self, blob: IO[bytes], diff_id: str) -> None:
        algorithm = diff_id.partition(":")[0]
        stream = _LayerStream(blob, algorithm, self._bytes_left)
        self._written, self._folders = set(), {}
        try:
            self._read(stream)
        except (*_DAMAGE, *_ODD_HEADER) as error:
            raise ImageError(f"a layer is damaged ({error}). Fix: build the image again") from None
        self._bytes_left = stream.bytes_left
        if f"{algorithm}:{stream.hash.hexdigest()}" != diff_id:
            raise ImageError(f"a layer does not match its digest, {diff_id}. Fix: get it again")

    def _read(self, stream: _LayerStream) -> None:
        stream.open_header()
        with tarfile.open(fileobj=cast(IO[bytes], stream), mode="r|", encoding="utf-8") as archive:
            while member := archive.next():
                stream.close_header()
                self._count(member)
                self._add(archive, member)
                archive.members.clear()  # type: ignore[attr-defined]
                stream.open_header()
        stream.close_header()
        while stream.read(CHUNK_BYTES):
            pass

    def _count(self, member: tarfile.TarInfo) -> None:
        if member.size < 0:
            raise ValueError("a negative size")
        self.size += member.size
        self._count_entry()
        if self.size > MAX_BYTES:
            raise too_large(f"{MAX_BYTES} bytes, unpacked")

    def _count_entry(self) -> None:
        self._entries += 1
        if self._entries > MAX_ENTRIES:
            raise too_large(f"{MAX_ENTRIES} files")

    def _add(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        folder, name = _split(member.name)
        if not name:
            return
        parent = self._folder(folder)
        path = f"{parent}/{name}"
        if name == _OPAQUE:
            self._empty(parent)
        elif name.startswith(_WHITEOUT):
            if name.removeprefix(_WHITEOUT) in ("", ".", ".."):
                raise _leads_out(member.name)
            self._white_out(f"{parent}/{name.removeprefix(_WHITEOUT)}")
        else:
            self._make(archive, member, path)
            self._written.add(path)

    def _folder(self, name: str) -> str:
        """Resolve a folder inside the root, and make it if the layer does not list it."""
        if name not in self._folders:
            path = ""
            for part in resolve(self._root, name).split("/")[1:]:
                path += f"/{part}"
                if not stat.S_ISDIR(self._kind(path)):
                    self._count_entry()
                    self._make_folder(path, 0o755)
                self._written.add(path)
            self._folders[name] = path
        return self._folders[name]

    def _make(self, archive: tarfile.TarFile, member: tarfile.TarInfo, path: str) -> None:
        real = self._root + path
        if member.isdir():
            self._make_folder(path, member.mode & 0o1777 | 0o700)
            return
        self._remove(path)
        if member.issym():
            os.symlink(member.linkname, real)
        elif member.islnk():
            folder, name = _split(member.linkname)
            source = f"{resolve(self._root, folder)}/{name}"
            if not self._kind(source) or stat.S_ISDIR(self._kind(source)):
                raise ValueError(f"{member.name!r:.200} is a hard link to no file of the image")
            os.link(self._root + source, real, follow_symlinks=False)
        elif content := archive.extractfile(member):
            with open(real, "xb") as file:
                shutil.copyfileobj(content, file, CHUNK_BYTES)
            os.chmod(real, member.mode & 0o777 | 0o400)
            os.utime(real, (member.mtime, member.mtime))

    def _make_folder(self, path: str, mode: int) -> None:
        if not stat.S_ISDIR(self._kind(path)):
            self._remove(path)
            os.mkdir(self._root + path)
        os.chmod(self._root + path, mode)

    def _white_out(self, path: str) -> None:
        if path not in self._written:
            self._remove(path)
        elif stat.S_ISDIR(self._kind(path)):
            self._empty(path)

    def _empty(self, folder: str) -> None:
        for name in os.listdir(self._root + folder):
            self._white_out(f"{folder}/{name}")

    def _remove(self, path: str) -> None:
        if kind := self._kind(path):
            self._folders.clear()
            if stat.S_ISDIR(kind):
                shutil.rmtree(self._root + path)
            else:
                os.unlink(self._root + path)

    def _kind(self, path: str) -> int:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return os.lstat(self._root + path).st_mode
        return 0


def _split(name: str) -> tuple[str, str]:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise _leads_out(name)
    return "/".join(parts[:-1]), "".join(parts[-1:])


def _leads_out(name: str) -> ImageError:
    return ImageError(f"a layer's path leads out of it: {name!r:.200}. Fix: use another image")
