"""Moves aside the protected paths that commands create in a read-write workspace."""

import contextlib
import os
from collections.abc import Callable, Iterable

from fumehood.files.beneath import Beneath, reachable
from fumehood.files.entries import Entry
from fumehood.policies.paths import between, within, within_any
from fumehood.results import Blocked
from fumehood.workspace import judge
from fumehood.workspace.places import Places
from fumehood.workspace.watcher import Watcher

MOST_REPORTED = 100  # for one command; the rest are moved all the same


def _identity(entry: Entry) -> tuple[int, int]:
    """Survives the renaming of a parent, and no write."""
    return entry.inode, 0 if entry.kind == "directory" else entry.changed_ns


class Sentry:
    def __init__(self, places: Places, is_idle: Callable[[], bool]) -> None:
        self._places, self._is_idle = places, is_idle
        self._tree = Beneath(places.root)
        self.watcher = Watcher(self._tree, self._on_news)
        self._on_duty = False
        self._suspects: set[str] = set()
        self._known: set[tuple[int, int]] = set()
        self._known_settings: dict[str, frozenset[str]] = {}
        self._mounted: dict[str, int] = {}  # name: inode
        self._unreported: list[tuple[str, str]] = []  # a name, and what became of it

    def survey(self) -> None:
        """What is there before any command has run is the user's own."""
        for name in self._places.protected:
            with contextlib.suppress(OSError):
                if entry := self._tree.entry(name):
                    self._mounted[name] = entry.inode
        self.watcher.leave_out = {*self._places.hidden, *self._places.lifted}
        self._accept(self.watcher.scan(""))
        self.watcher.leave_out |= self.watcher.shut
        self.watcher.shut = set()
        self._on_duty = True

    def stand_down(self) -> None:
        self._on_duty = False

    def close(self) -> None:
        self.watcher.close()
        self._tree.close()

    def _on_news(self) -> None:
        if self._on_duty and not self.watcher.scans:
            if self._is_idle():  # nothing runs inside, so this is the user's doing
                self._accept(self.watcher.news())
            else:
                self._suspects |= self.watcher.news()

    def _accept(self, names: Iterable[str]) -> None:
        for name in names:
            with contextlib.suppress(OSError):
                if found := self._look_at(name):
                    self._known.add(_identity(found[0]))
                    if found[1].startswith("config"):
                        self._known_settings[name] = judge.hazards(self._tree, *found) - {"\n"}

    def _look_at(self, name: str) -> tuple[Entry, str] | None:
        if within_any(name, self._places.lifted):
            return None
        if not (entry := self._tree.entry(name)) or not (role := judge.role(self._tree, name)):
            return None
        if entry.kind == "file":  # watched first, so that a later write is news
            self.watcher.watch_file(name)
            entry = self._tree.entry(name) or entry
        return entry, role

    def sweep(self) -> None:
        """Deal with what has appeared. `take_reports` says what was done."""
        names, self._suspects = self._suspects | self.watcher.news(), set()
        self._open_shut_folders(names)
        for name in sorted(names):
            try:
                self._open_way_to(name)
                if outcome := self._deal_with(name):
                    self._unreported.append((name, outcome))
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                self._unreported.append((name, f"could NOT be moved aside: {error.strerror}"))

    def take_reports(self, about: str = "/") -> list[Blocked]:
        """Those of paths at, above or below an absolute one. The rest are kept."""
        reports, kept = [], []
        for name, outcome in self._unreported:
            path = f"{self._places.root}/{name}"
            if within(path, about) or within(about, path):
                reports.append(f"{name} ({outcome})")
            else:
                kept.append((name, outcome))
        self._unreported = kept
        if len(reports) > MOST_REPORTED:
            reports[MOST_REPORTED:] = [f"and {len(reports) - MOST_REPORTED} more"]
        return [Blocked("protected_path", _printable(r), "filesystem.write") for r in reports]

    def _open_shut_folders(self, names: set[str]) -> None:
        """Git needs no right to list a folder, so one that is shut must not hide anything."""
        tried: set[str] = set()
        while self.watcher.shut:
            if (folder := self.watcher.shut.pop()) in tried:
                self._unreported.append((folder[:200], "could NOT be searched for protected paths"))
                continue
            tried.add(folder)
            with contextlib.suppress(OSError):
                self._grant(folder, 0o500)
            names.update(self.watcher.scan(folder))

    def _open_way_to(self, name: str) -> None:
        try:
            self._tree.entry(name)
        except PermissionError:
            for folder in ("", *between("", f"/{name}")):
                with contextlib.suppress(PermissionError):
                    self._grant(folder, 0o100)

    def _grant(self, folder: str, bits: int) -> None:
        fd = self._tree.open_folder(folder)
        try:
            os.chmod(reachable(fd), os.fstat(fd).st_mode & 0o7777 | bits)
        finally:
            os.close(fd)

    def _deal_with(self, name: str) -> str | None:
        if not (found := self._look_at(name)) or _identity(found[0]) in self._known:
            return None
        entry, role = found
        if self._is_under_mount(name) or self._came_with_clone(name):
            return None
        if not judge.hazards(self._tree, entry, role) - self._known_settings.get(name, set()):
            return None
        if role == "named" and within_any(name, self._mounted):
            self._known.add(_identity(entry))
            return "left in place: the host replaced it, so it is no longer read-only"
        return self._move_aside(entry)

    def _move_aside(self, entry: Entry) -> str | None:
        above, leaf = os.path.split(entry.name)
        aside = os.path.join(above, f"{leaf[:50]}.blocked-{os.urandom(3).hex()}")
        if entry.kind != "file" and judge.role(self._tree, aside):  # it counts under any name
            if entry.kind == "directory":
                return None  # its files are moved instead
            aside = os.path.basename(aside)
        with self._tree.parent(entry.name) as (here, _), self._tree.parent(aside) as (there, new):
            if not os.access(".", os.W_OK | os.X_OK, dir_fd=here):
                self._grant(above, 0o300)
            os.rename(leaf, new, src_dir_fd=here, dst_dir_fd=there)
        return f"moved aside as {aside}"

    def _is_under_mount(self, name: str) -> bool:
        """Then only the host can have changed it. Replacing a mount's path lifts the mount."""
        while name and name not in self._mounted:
            name = name.rpartition("/")[0]
        entry = self._tree.entry(name) if name else None
        return entry is not None and entry.inode == self._mounted[name]

    def _came_with_clone(self, name: str) -> bool:
        marker = judge.came_with_clone(name)
        entry = self._tree.entry(marker) if marker else None
        return entry is not None and _identity(entry) not in self._known


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
