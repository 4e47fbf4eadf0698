"""Writes a tree from a sandbox under one host folder, and nowhere else, whatever it sends."""

import errno
import os
import threading
from typing import Protocol

from fumehood.base.file_errors import file_error, on_host
from fumehood.base.hub.bridge import off_loop
from fumehood.base.rpc.operations import FileOperations
from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.files.entries import Entry, EntryDecoder
from fumehood.capabilities.files.jobs import run_job
from fumehood.capabilities.files.sending import Transfer, why_left_out
from fumehood.capabilities.files.staging import StagedFile
from fumehood.runtimes.guest.wire import ProtocolError


class Receiver(Protocol):
    """Takes a tree from a sandbox: each entry, and after a file's entry its content."""

    def begin(self, entry: Entry) -> None: ...

    def write(self, content: memoryview) -> None: ...

    def close(self) -> None: ...


async def receive(
    files: FileOperations,
    receiver: Receiver,
    verb: str,
    path: str,
    depth: int = 0,
    names: bytes = b"",
) -> None:
    decoder = EntryDecoder(with_content=True)
    lock = threading.Lock()  # a cancelled caller's last piece may still be being written

    def feed(data: bytes) -> None:
        with lock:
            for item in decoder.feed(data):
                if isinstance(item, Entry):
                    receiver.begin(item)
                else:
                    receiver.write(item)

    try:
        await run_job(
            files, verb, path, depth, source=names, sink=lambda d: off_loop(lambda: feed(d))
        )
        decoder.finish()
    finally:
        with lock:
            receiver.close()


def name_list(names: list[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)


def stays_inside(entry: Entry) -> bool:
    """Whether a link stays in its tree. `..` after a name is refused: that name may be a link."""
    parts = [part for part in entry.link.split("/") if part not in ("", ".")]
    ups = parts.count("..")
    rises_first = ".." not in parts[ups:]
    return entry.link[:1] not in ("", "/") and rises_first and ups <= entry.name.count("/")


class Download:
    """Writes a tree under `destination`. With `single_name`, the tree may be that one file."""

    def __init__(
        self, destination: str, single_name: str | None, max_bytes: int, max_files: int
    ) -> None:
        self.moved = Transfer()
        self._destination, self._single_name = destination, single_name
        self._max_bytes, self._max_files = max_bytes, max_files
        self._tree: Beneath | None = None
        self._made: set[str] = {""}
        self._is_single = False
        self._current: tuple[Entry, StagedFile] | None = None
        self._left = 0

    def begin(self, entry: Entry) -> None:
        if self._is_single or (self._tree and not entry.name):
            raise ProtocolError("the sandbox sent more than was asked for")
        if not entry.name and (entry.error or entry.kind not in ("file", "directory")):
            raise file_error(entry.error or errno.ENXIO, self._single_name)
        if entry.error or entry.kind == "other":
            self.moved.skipped[entry.name] = why_left_out(entry)
        elif entry.kind == "symlink" and not stays_inside(entry):
            self.moved.skipped[entry.name] = "a link that leads out of the tree"
        else:
            self._count(entry)
            with on_host(os.path.join(self._destination, entry.name).rstrip("/")):
                self._make(entry if self._tree else self._open_tree(entry))

    def write(self, content: memoryview) -> None:
        assert self._current
        self._left -= len(content)
        with on_host(self._destination):
            self._current[1].write(content)
            self._commit_if_whole()

    def close(self) -> None:
        self._close_current()
        if self._tree:
            self._tree.close()

    def _count(self, entry: Entry) -> None:
        name = entry.name
        while name not in self._made:  # the folders that a name implies count too
            self._made.add(name)
            name = name.rpartition("/")[0]
        self.moved.size += entry.size if entry.kind == "file" else 0
        if self.moved.size > self._max_bytes:
            limit = f"max_bytes ({self._max_bytes})"
        elif len(self._made) - 1 > self._max_files:
            limit = f"max_files ({self._max_files})"
        else:
            return
        message = f"The download would pass {limit}; raise that, or ask for less"
        raise file_error(errno.EFBIG, entry.name or self._single_name, message)

    def _open_tree(self, first: Entry) -> Entry:
        folder = self._destination
        if not first.name and first.kind == "file":
            if not self._single_name:
                raise ProtocolError("the sandbox sent a file in place of a folder")
            self._is_single, name = True, os.path.basename(self._single_name)
            if not (folder.endswith("/") or os.path.isdir(folder)):
                folder, name = os.path.split(folder)
            first = first._replace(name=name)
        os.makedirs(folder or ".", exist_ok=True)
        self._tree = Beneath(folder or ".")
        return first

    def _make(self, entry: Entry) -> None:
        assert self._tree
        if entry.kind == "directory":
            os.close(self._tree.open_folder(entry.name, make=True))
            return
        link = entry.link if entry.kind == "symlink" else None
        with self._tree.parent(entry.name, make=True) as (folder, _):
            self._current = entry, StagedFile(folder, entry.mode & 0o755 | 0o600, link)
        self._left = entry.size if link is None else 0
        self._commit_if_whole()

    def _commit_if_whole(self) -> None:
        if self._current and not self._left:
            entry, staged = self._current
            if entry.kind == "file":
                os.utime(staged.fd, ns=(entry.modified_ns, entry.modified_ns))
            staged.commit(os.path.basename(entry.name))
            self.moved.files.append(entry.name)
            self._close_current()

    def _close_current(self) -> None:
        if self._current:
            (_, staged), self._current = self._current, None
            staged.close()
