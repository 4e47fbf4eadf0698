"""A volume's generated layer: its mount points, and the files that fumehood adds to /etc.

It lies in memory, above the stored layers and below the upper folder, so it is in no snapshot. It
has each folder on the way to a mount point, and covers whatever lower layers have there that is
not a folder. So no link of an image's or a snapshot's can lead a mount astray.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from fumehood.runtimes.layers.entries import Kind, LayerEntry


class Files(Protocol):
    """What lies below the generated layer."""

    def lookup(self, path: str) -> LayerEntry | None: ...


class Generated(NamedTuple):
    kind: Kind
    mode: int
    owner: tuple[int, int]  # as the volume's layers have owners
    text: str = ""  # a file's content, or a link's


class GeneratedLayer:
    """Paths are relative to the volume's top, which is ""."""

    def __init__(self, below: Files, owner: tuple[int, int], inherits_owners: bool = True) -> None:
        """What is new belongs to `owner`. What covers its like takes that one's mode and owner."""
        self._below, self._owner, self._inherits_owners = below, owner, inherits_owners
        self._entries: dict[str, Generated] = {}
        self.emptied: list[str] = []  # folders that show nothing of the lower layers
        self.top = self._like("", "directory", 0o755)

    def __iter__(self) -> Iterator[tuple[str, Generated]]:
        """Parents come first."""
        return iter(self._entries.items())

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add_folder(self, path: str) -> None:
        if path and path not in self._entries:
            self._add(path, self._like(path, "directory", 0o755))

    def add_scratch(self, path: str, mode: int, user: tuple[int, int]) -> None:
        """Add a folder that the sandbox's user can write, whatever lies below it."""
        found = self._like(path, "directory", mode)
        if mode & 0o002:
            self._add(path, found._replace(mode=mode))
        else:
            self._add(path, found._replace(mode=found.mode | 0o700, owner=user))

    def add_file(self, path: str, text: str = "") -> None:
        self._add(path, self._like(path, "file", 0o644)._replace(text=text))

    def add_link(self, path: str, text: str) -> None:
        self._add(path, Generated("symlink", 0o777, self._owner, text))

    def open_folders(self, user: tuple[int, int], can_empty: bool) -> None:
        """Let the user pass through each folder, as to a workspace under an image's /root.

        What the folder kept from the user is then left out, unless others need it.
        """
        for path, entry in self._entries.items():
            shift = 6 if entry.owner[0] == user[0] else 3 if entry.owner[1] == user[1] else 0
            if entry.kind == "directory" and user[0] and not entry.mode >> shift & 1:
                self._entries[path] = entry._replace(mode=entry.mode | 0o111)
                if can_empty and entry.owner[0] != user[0]:
                    self.emptied.append(path)

    def _add(self, path: str, entry: Generated) -> None:
        self.add_folder(path.rpartition("/")[0])
        self._entries[path] = entry

    def _like(self, path: str, kind: Kind, mode: int) -> Generated:
        below = self._below.lookup(path)
        if not below or below.kind != kind:
            return Generated(kind, mode, self._owner)
        owner = (below.uid, below.gid) if self._inherits_owners else self._owner
        return Generated(kind, below.mode, owner)
