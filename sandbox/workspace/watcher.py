"""Finds the paths of a host workspace that might be protected ones, as they appear."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterator

from fumehood.files.beneath import Beneath, reachable
from fumehood.policies import protected
from fumehood.workspace import inotify, judge

_TELLING = protected.NAMES | protected.PARTS.keys() | protected.GIT_PARTS
_GONE = (FileNotFoundError, NotADirectoryError)


def _may_matter(name: str) -> bool:
    parts = name.casefold().split("/")
    return parts[-1] == ".git" or not _TELLING.isdisjoint(parts)


class Watcher:
    """With no inotify, or no watches left, it scans the whole tree each time that it is asked."""

    def __init__(self, tree: Beneath, on_news: Callable[[], None]) -> None:
        self.shut: set[str] = set()  # folders that cannot be read
        self.leave_out: set[str] = set()
        self._tree = tree
        self._inotify = inotify.shared()
        self._subscriber = inotify.Subscriber(on_news)

    @property
    def scans(self) -> bool:
        return self._inotify is None

    def close(self) -> None:
        if self._inotify:
            self._inotify.leave(self._subscriber)
        self._inotify = None

    def news(self) -> set[str]:
        if not self._inotify or self._subscriber.overflowed:
            self._subscriber.overflowed = False
            return set(self.scan(""))
        found: set[str] = set()
        for name, is_folder in self._inotify.take(self._subscriber).items():
            folder, _, leaf = name.rpartition("/")
            if _may_matter(name):
                found.add(name)
            if is_folder:
                found.update(self.scan(name))
            if leaf.casefold() in judge.SHAPE:
                for part in protected.GIT_PARTS:
                    found.add(inner := f"{folder}/{part}".lstrip("/"))
                    found.update(self.scan(inner))
        return found | self.news() if self._subscriber.overflowed else found

    def scan(self, top: str) -> Iterator[str]:
        """Each folder is watched before it is listed, so that nothing slips between."""
        pending = [top]
        while pending:
            if (folder := pending.pop()) in self.leave_out:
                continue
            try:
                listed = self._list(folder)
            except _GONE:
                continue
            except OSError:
                self.shut.add(folder)
                continue
            prefix = folder and folder + "/"
            all_matter = _may_matter(prefix)
            for leaf, is_folder in listed:
                if is_folder:
                    pending.append(prefix + leaf)
                if all_matter or (folded := leaf.casefold()) in _TELLING or folded == ".git":
                    yield prefix + leaf

    def watch_file(self, name: str) -> None:
        if not self._inotify:
            return
        with contextlib.suppress(OSError), self._tree.parent(name) as (folder, leaf):
            fd = os.open(leaf, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
            try:
                self._watch(fd, name, inotify.FILE_EVENTS)
            finally:
                os.close(fd)

    def _list(self, folder: str) -> list[tuple[str, bool]]:
        if len(folder) > 4096:
            raise OSError(errno.ENAMETOOLONG, "too deep")
        fd = self._tree.open_folder(folder)
        try:
            self._watch(fd, folder, inotify.FOLDER_EVENTS)
            with os.scandir(reachable(fd)) as listing:
                return [(found.name, found.is_dir(follow_symlinks=False)) for found in listing]
        finally:
            os.close(fd)

    def _watch(self, fd: int, name: str, events: int) -> None:
        try:
            if self._inotify:
                self._inotify.watch(self._subscriber, fd, name, events)
        except PermissionError:
            raise
        except OSError:
            self.close()
