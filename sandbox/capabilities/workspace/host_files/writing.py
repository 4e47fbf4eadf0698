"""Writes a sandbox's files in a host folder: each whole or not at all, and through no link."""

import contextlib
import itertools
import os
import stat
from collections.abc import Callable, Iterable, Iterator

from fumehood.capabilities.files.beneath import Beneath, reachable
from fumehood.capabilities.files.entries import parents
from fumehood.capabilities.files.staging import StagedFile

PERMISSIONS = 0o777  # never setuid, setgid or sticky
# The name under which a file is written, on the host or by the guest, before it is renamed.
TEMPORARY_NAME = r"\.fumehood-[0-9a-f]{12}"


def put(
    tree: Beneath,
    name: str,
    mode: int,
    content: Iterable[bytes],
    modified_ns: int | None = None,
    last_check: Callable[[], None] = lambda: None,
) -> None:
    """Make a file or link, and any folders above it. `last_check` may raise to stop that."""
    make_folders(tree, name.rpartition("/")[0])
    link = b"".join(content) if stat.S_ISLNK(mode) else None
    with _parent_to_write(tree, name) as (folder, leaf), StagedFile(folder, link=link) as staged:
        if link is None:
            for piece in content:
                staged.write(piece)
            os.fchmod(staged.fd, mode & PERMISSIONS)
        temporary = staged.temporary_name()
        if modified_ns is not None:
            times = (modified_ns, modified_ns)
            os.utime(temporary, ns=times, dir_fd=folder, follow_symlinks=False)
        give_to_owner(folder, temporary, _owner_at(folder, leaf))
        last_check()
        staged.commit(leaf)


def move_in(tree: Beneath, name: str, source_folder: int, source_leaf: str) -> None:
    """Rename a finished file or link to `name`."""
    with _parent_to_write(tree, name) as (folder, leaf):
        give_to_owner(source_folder, source_leaf, _owner_at(folder, leaf))
        os.rename(source_leaf, leaf, src_dir_fd=source_folder, dst_dir_fd=folder)


def _owner_at(folder: int, leaf: str) -> os.stat_result:
    try:
        return os.stat(leaf, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return os.fstat(folder)


def remove(tree: Beneath, name: str, is_folder: bool = False) -> None:
    with _parent_to_write(tree, name) as (folder, leaf):
        (os.rmdir if is_folder else os.unlink)(leaf, dir_fd=folder)


def make_folders(tree: Beneath, name: str, mode: int = 0o755) -> list[str]:
    """Make a folder and those above it. Returns the ones that were missing."""
    if not name or tree.entry(name):
        return []
    missing = [name, *itertools.takewhile(lambda folder: not tree.entry(folder), parents(name))]
    for each in reversed(missing):
        with _parent_to_write(tree, each) as (folder, leaf), contextlib.suppress(FileExistsError):
            os.mkdir(leaf, mode, dir_fd=folder)
            give_to_owner(folder, leaf, os.fstat(folder))
    return missing


def set_folder_mode(tree: Beneath, name: str, mode: int) -> None:
    descriptor = tree.open_folder(name)
    try:
        kept = os.fstat(descriptor).st_mode & 0o7000
        os.chmod(reachable(descriptor), mode & PERMISSIONS | kept)
    finally:
        os.close(descriptor)


def give_to_owner(folder: int, leaf: str, owner: os.stat_result) -> None:
    """Under root, give a new file to `owner`, so that the user is not left with root's files."""
    if os.geteuid() == 0:
        os.chown(leaf, owner.st_uid, owner.st_gid, dir_fd=folder, follow_symlinks=False)


@contextlib.contextmanager
def _parent_to_write(tree: Beneath, name: str) -> Iterator[tuple[int, str]]:
    """`tree.parent`, made writable for the moment if it is the caller's own read-only folder."""
    with tree.parent(name) as (folder, leaf):
        status = os.fstat(folder)
        is_read_only = status.st_uid == os.geteuid() != 0 and not status.st_mode & stat.S_IWUSR
        if is_read_only:
            os.chmod(reachable(folder), status.st_mode | stat.S_IWUSR)
        try:
            yield folder, leaf
        finally:
            if is_read_only:
                os.chmod(reachable(folder), status.st_mode)
