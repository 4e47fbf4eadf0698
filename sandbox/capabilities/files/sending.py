"""Turns a host file or tree into the stream that the guest unpacks."""

import errno
import itertools
import os
import stat
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

from fumehood.base.file_errors import file_error, on_host
from fumehood.base.hub.bridge import off_loop
from fumehood.base.rpc.operations import FileOperations
from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.files.entries import Entry
from fumehood.capabilities.files.jobs import CHUNK, run_job


@dataclass
class Transfer:
    """What an upload or a download copied.

    Names are relative to the tree that was copied. A single file goes by its own name.

    Attributes:
        files: The names of the files and links that were copied. Folders are not listed.
        size: The total size of those files, in bytes.
        skipped: The names that were not copied, each with the reason.
    """

    files: list[str] = field(default_factory=list)
    size: int = 0
    skipped: dict[str, str] = field(default_factory=dict)


async def send(
    files: FileOperations, pieces: Iterator[bytes], destination: str, verb: str = "unpack"
) -> None:
    def next_chunk() -> bytes:
        chunk, size = [], 0
        with on_host():
            for piece in pieces:
                chunk.append(piece)
                if (size := size + len(piece)) >= CHUNK:
                    break
        return b"".join(chunk)

    await run_job(files, verb, destination, source=lambda: off_loop(next_chunk))


async def send_tree(files: FileOperations, pieces: Iterable[bytes], folder: str) -> None:
    """Like `send`, but add an entry for the root folder, which `pieces` lacks."""
    await send(files, itertools.chain([Entry("", 0o40755, 0, 0, 0, 0).encode()], pieces), folder)


def pack_content(name: str, mode: int, content: bytes) -> bytes:
    """Encode one entry from bytes in memory. For a link, `content` is its target."""
    if stat.S_ISLNK(mode):
        return Entry(name, mode, 0, 0, 0, 0, os.fsdecode(content)).encode()
    return Entry(name, mode, len(content), time.time_ns(), 0, 0).encode() + content


def pack_path(path: str, moved: Transfer) -> Iterator[bytes]:
    root = Entry.of("", os.stat(path))
    if root.kind == "directory":
        yield root.encode()
        with Beneath(path) as tree:
            yield from pack_entries(tree, tree.walk(), moved)
    elif root.kind == "file":
        with open(path, "rb") as file:
            yield from _pack_file("", file, moved)
        moved.files.append(os.path.basename(path))
    else:
        raise file_error(errno.ENXIO, path)


def pack_entries(tree: Beneath, entries: Iterable[Entry], moved: Transfer) -> Iterator[bytes]:
    for entry in entries:
        if entry.error or entry.kind == "other":
            moved.skipped[entry.name] = why_left_out(entry)
            continue
        if entry.kind == "file":
            try:
                file = tree.open(entry.name)
            except (PermissionError, FileNotFoundError) as error:
                moved.skipped[entry.name] = str(error.strerror)
                continue
            with file:
                yield from _pack_file(entry.name, file, moved)
        else:
            yield entry.encode()
        if entry.kind != "directory":
            moved.files.append(entry.name)


def why_left_out(entry: Entry) -> str:
    return os.strerror(entry.error) if entry.error else "a FIFO, socket or device"


def _pack_file(name: str, file: BinaryIO, moved: Transfer) -> Iterator[bytes]:
    entry = Entry.of(name, os.fstat(file.fileno()))
    if entry.kind != "file":
        raise file_error(errno.ENXIO, name)
    yield entry.encode()
    left = entry.size
    while left:
        if not (piece := file.read(min(left, CHUNK))):
            raise file_error(errno.ESTALE, name)
        left -= len(piece)
        yield piece
    moved.size += entry.size
