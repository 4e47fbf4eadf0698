"""A cached scan of a folder tree that may be hostile, so that a start need not scan it.

Adding, removing or renaming an entry changes its folder's ctime, which a command cannot set. So
a folder's listing is valid for as long as its *stamp*, the inode and ctime, is the same.

The cache is two files. The *table* has a record of every folder. The *summary* has all the
findings, but records of only a few *near* folders: the shallowest, and those most likely to gain
a finding. Neither file depends on the other.
"""

import errno
import heapq
import itertools
import marshal
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fumehood.runtimes.host.scan import Scan
from fumehood.runtimes.hostfs.cache_file import MARSHAL_VERSION, CacheFile, has_stable_ctime
from fumehood.runtimes.hostfs.subtrees import Subtrees

# The last part of the finding for a folder that cannot be listed. No file has this name.
UNLISTED = "\0unlisted"

NEAR_FOLDERS = 32  # `cached` costs one lstat for each

_SETTINGS_FOLDERS = ("etc", "conf")
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)

_Stamp = tuple[int, int] | None  # None matches no folder
# The stamp, the findings, and each subfolder's inode. Plain types, for marshal.
_Record = tuple[_Stamp, list[str], dict[str, int]]
_Table = dict[str, _Record]
_EMPTY: _Record = (None, [], {})


class FolderFindings(NamedTuple):
    """What one folder holds. Both lists are relative to the index's root."""

    findings: list[str]
    folders: list[str]  # the subfolders to enter


class _Summary(NamedTuple):
    refreshed: float
    findings: list[str]
    stamps: dict[str, _Stamp]  # of the near folders
    # The marshalled near records and other folders' findings. Unpacked only if a stamp differs.
    details: bytes


class FolderIndex:
    """The findings of `examine` in every folder under `root`, remembered in the folder `cache`.

    `examine(folder, entries)` gets a folder relative to the root ("" for the root itself). It must
    decide from the entries' names and types alone. `kind` names `examine` and its version.
    """

    def __init__(
        self,
        root: str,
        cache: Path,
        kind: str,
        examine: Callable[[str, list[os.DirEntry[str]]], FolderFindings],
    ) -> None:
        self._root, self._cache, self._kind, self._examine = root, cache, kind, examine
        self._prefix = root.rstrip("/") + "/"
        self._summary_file = CacheFile(cache, root, f"summary 1 {kind}")
        self._table: _Table | None = None

    def cached(self, max_age: float | None = None) -> list[str]:
        """All findings, sorted: exact for the near folders, and as last seen for the others.

        With `max_age`, this is a `refresh` if the last one was more than that many seconds ago.
        """
        summary = self._read_summary()
        if summary is None:
            return self.refresh()
        if max_age is not None and not 0 <= time.time() - summary.refreshed <= max_age:
            return self._refresh(renew=True)
        changed = [
            name for name, stamp in summary.stamps.items() if not self._is_unchanged(name, stamp)
        ]
        return self._update(summary, changed) if changed else summary.findings

    def refresh(self) -> list[str]:
        """All findings, sorted and exact. Lists only the folders whose stamp has changed."""
        return self._refresh(renew=False)

    def _refresh(self, renew: bool) -> list[str]:
        began = time.time()
        table_file = CacheFile(self._cache, self._root, f"table 1 {self._kind}")
        known = self._table or table_file.read() or {}
        table = self._table = self._walk("", known, self._scan())
        findings = sorted(finding for record in table.values() for finding in record[1])
        if changed := table != known:
            table_file.write(table)
        # Another program may have overwritten the summary with older findings.
        summary = self._read_summary()
        if renew or changed or summary is None or summary.findings != findings:
            self._summary_file.write(tuple(_summarise(began, table, {})))
        return findings

    def _update(self, summary: _Summary, changed: list[str]) -> list[str]:
        """List again the near folders that changed, and walk any new subfolder of theirs."""
        near: _Table
        far: dict[str, list[str]]
        near, far = marshal.loads(summary.details)
        scan, real_root, differs = self._scan(), os.path.realpath(self._root), False
        for folder in sorted(changed, key=len):
            if (old := near.get(folder)) is None or self._is_unchanged(folder, old[0]):
                continue  # already handled with a parent folder
            path = f"{real_root}/{folder}".replace("//", "/")
            if folder and (os.path.realpath(path) != path or not os.path.isdir(path)):
                return self.refresh()  # a parent outside the near folders has changed
            new = near[folder] = self._list(folder, scan)
            differs = differs or new != old
            if removed := old[2].items() - new[2].items():
                gone = Subtrees(name for name, _ in removed)
                near = {name: record for name, record in near.items() if name not in gone}
                far = {name: found for name, found in far.items() if name not in gone}
            for name, _ in new[2].items() - old[2].items():
                near.update(self._walk(name, {}, scan))
        if not differs:
            return summary.findings
        updated = _summarise(summary.refreshed, near, far)
        if self._read_summary() == summary:  # else a refresh has written a newer one
            self._summary_file.write(tuple(updated))
        return updated.findings

    def _walk(self, top: str, known: _Table, scan: "_OpenScan") -> _Table:
        table: _Table = {}
        pending = [top]
        while pending:
            folder = pending.pop()
            record = known.get(folder, _EMPTY)
            if self._is_unchanged(folder, record[0]):
                scan.count_folder(self._prefix + folder)
            else:
                record = self._list(folder, scan)
            table[folder] = record
            pending += record[2]
        return table

    def _is_unchanged(self, folder: str, stamp: _Stamp) -> bool:
        if stamp is None:
            return False
        try:
            status = os.lstat(self._prefix + folder)
        except OSError:
            return False
        return stamp == (status.st_ino, status.st_ctime_ns)

    def _list(self, folder: str, scan: "_OpenScan") -> _Record:
        # Take the stamp and the entries from one descriptor. With a path, a command could briefly
        # swap a parent, and another folder's entries would be cached under this stamp.
        path, now = self._prefix + folder, time.time_ns()
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                status = os.fstat(descriptor)
                stamp = (
                    (status.st_ino, status.st_ctime_ns) if has_stable_ctime(status, now) else None
                )
                entries = scan.open_entries(descriptor, path)
                listing = self._examine(folder, entries)
                wanted = {name.rpartition("/")[2]: name for name in listing.folders}
                inodes = {
                    wanted[entry.name]: entry.inode()
                    for entry in entries
                    if entry.name in wanted and entry.is_dir(follow_symlinks=False)
                }
            finally:
                os.close(descriptor)
        except OSError as error:
            if error.errno in _GONE or (error.errno == errno.EACCES and scan.is_inaccessible(path)):
                return _EMPTY
            return None, [f"{folder}/{UNLISTED}" if folder else UNLISTED], {}
        return stamp, list(listing.findings), inodes

    def _read_summary(self) -> _Summary | None:
        fields = self._summary_file.read()
        return _Summary(*fields) if fields else None

    def _scan(self) -> "_OpenScan":
        return _OpenScan(f"find what to guard in {self._root!r}", "Use a smaller folder.")


class _OpenScan(Scan):
    """A Scan of folders that are already open, or already known."""

    def open_entries(self, descriptor: int, path: str) -> list[os.DirEntry[str]]:
        with os.scandir(descriptor) as listing:
            found = list(itertools.islice(listing, self._left + 1))
        self._spend(len(found), path)
        return found

    def count_folder(self, path: str) -> None:
        self._spend(1, path)

    def is_inaccessible(self, folder: str) -> bool:
        """Whether a folder that we may not list is also inaccessible to a command."""
        if not os.path.lexists(folder):  # its parent has read permission, but not search permission
            folder = os.path.dirname(folder)
        return not self._could_open(folder)


def _summarise(refreshed: float, table: _Table, far: dict[str, list[str]]) -> _Summary:
    likely = (folder for folder, record in table.items() if _is_likely(folder, record))
    chosen = heapq.nsmallest(NEAR_FOLDERS // 2, likely, key=_depth)
    chosen += heapq.nsmallest(NEAR_FOLDERS, table, key=_depth)
    near = {folder: table[folder] for folder in list(dict.fromkeys(chosen))[:NEAR_FOLDERS]}
    by_folder = far | {folder: record[1] for folder, record in table.items() if record[1]}
    far = {folder: found for folder, found in by_folder.items() if folder not in near}
    return _Summary(
        refreshed,
        sorted(itertools.chain.from_iterable(by_folder.values())),
        {folder: record[0] for folder, record in near.items()},
        marshal.dumps((near, far), MARSHAL_VERSION),
    )


def _is_likely(folder: str, record: _Record) -> bool:
    """Whether a folder is a likely place for a new finding. One with a `bin` is an installation."""
    is_settings = folder.rpartition("/")[2] in _SETTINGS_FOLDERS
    return bool(record[1]) or is_settings or f"{folder}/bin" in record[2]


def _depth(folder: str) -> tuple[int, str]:
    return folder.count("/"), folder
