"""A file's mode and content as one value, and placeholders: empty files that are mount points."""

import contextlib
import errno
import os
import stat
from typing import NamedTuple

from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.files.entries import Entry
from fumehood.capabilities.workspace.host_files import writing

MAX_GUARDED_BYTES = 64 << 20
_READ_BYTES = 64 << 10
# Marks an empty file as a placeholder. Any write changes the time, which makes it the user's.
PLACEHOLDER_TIME_NS = 946_684_800 * 10**9


class FileState(NamedTuple):
    mode: int  # the type, and the permissions without set-id bits
    content: bytes  # a link's text

    @classmethod
    def of(cls, mode: int, content: bytes = b"") -> "FileState":
        return cls(stat.S_IFMT(mode) | (0o777 if stat.S_ISLNK(mode) else mode & 0o777), content)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def text(self) -> str:
        return os.fsdecode(self.content)


State = FileState | None  # None: nothing is there
UNKNOWN = FileState(0, b"")  # equal to no state that a file can have


def is_placeholder(entry: Entry | None) -> bool:
    return entry is not None and (entry.kind, entry.size, entry.modified_ns) == (
        "file",
        0,
        PLACEHOLDER_TIME_NS,
    )


def real_entry(tree: Beneath, name: str) -> Entry | None:
    """A name's entry, where a placeholder counts as nothing."""
    entry = tree.entry(name)
    return None if is_placeholder(entry) else entry


def read_state(tree: Beneath, name: str) -> State:
    return state_of(tree, real_entry(tree, name))


def state_of(tree: Beneath, entry: Entry | None) -> State:
    if not entry or entry.kind != "file":
        return entry and FileState.of(entry.mode, os.fsencode(entry.link))
    check_size(entry.size)
    content = bytearray()
    with tree.open(entry.name) as file:
        while piece := file.read(_READ_BYTES):  # to the end: it may have grown since `entry`
            content += piece
            check_size(len(content))
    return FileState.of(entry.mode, bytes(content))


def check_size(size: int) -> None:
    if size > MAX_GUARDED_BYTES:
        raise OSError(errno.EFBIG, f"it is over {MAX_GUARDED_BYTES >> 20} MiB")


def write_state(tree: Beneath, name: str, state: State, modified_ns: int | None = None) -> None:
    """Replace a name whole, or remove it."""
    if state:
        writing.put(tree, name, state.mode, [state.content], modified_ns)
    else:
        writing.remove(tree, name)


def make_placeholder(tree: Beneath, name: str) -> None:
    """Make a placeholder. Raises FileExistsError if anything has that name."""
    with tree.parent(name) as (folder, leaf):
        descriptor = os.open(leaf, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
        try:
            os.utime(descriptor, ns=(PLACEHOLDER_TIME_NS, PLACEHOLDER_TIME_NS))
            writing.give_to_owner(folder, leaf, os.fstat(folder))
        finally:
            os.close(descriptor)


def remove_placeholder(tree: Beneath, name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        if is_placeholder(tree.entry(name)):
            writing.remove(tree, name)
