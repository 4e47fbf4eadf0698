"""What a sandbox has done to its files, to be reviewed and then applied."""

import abc
import errno
import hashlib
import os
import threading
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, TypeVar

from fumehood.base.descriptors import methods_report_shortage
from fumehood.base.file_errors import file_error, on_host
from fumehood.base.hub.bridge import off_loop
from fumehood.capabilities.workspace.protection.roles import in_git_data
from fumehood.capabilities.workspace.review.choosing import Choice, implied_folders, relative_names
from fumehood.capabilities.workspace.review.lines import hunks
from fumehood.capabilities.workspace.review.outcomes import Applied, FileStat
from fumehood.capabilities.workspace.review.patch import PatchFile, patch
from fumehood.capabilities.workspace.review.planning import MAX_MERGED_BYTES
from fumehood.capabilities.workspace.review.versions import Change, Version, is_folder
from fumehood.policies.errors import UsageError

if TYPE_CHECKING:
    from fumehood.capabilities.workspace.review.git.ref_changes import RefChange

MAX_DIFF_BYTES = 256 << 20  # the total size of the changed files, old and new versions

T = TypeVar("T")
Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
"""One path or several, relative to the workspace. A folder stands for all that it holds."""


@methods_report_shortage
class AsyncChanges(abc.ABC):
    """What commands changed in the workspace or another folder, for asyncio and trio.

    It is frozen at the moment that it was taken, so what was reviewed is what gets applied, and it
    stays usable after the sandbox has closed. It is true if anything but ignored files changed.
    Get one from `AsyncSandboxContext.changes`. Its paths are sorted, relative and untrusted.

    Attributes:
        added: The new files and links, without git's own data.
        modified: Those whose content or mode changed.
        deleted: Those that are gone.
        ignored: The changed files that git ignored at the start. They are in no other list.
        folders: The empty folders that were made or removed. A patch cannot show them.
        modes: The new permissions that a patch cannot show, by path: those of a folder, bits other
            than the executable ones, and a new file that anyone may write.
        refs: What would happen to git's branches, tags and stash.
        git_notes: A line for each other change to git's data, such as a staged file or a setting.
        protected: The changed paths that `apply` would refuse, because the host would run them.
        conflicts: Those that it would refuse, because the host has changed them too.
    """

    def __init__(self, root: str, changes: list[Change], ignored: Collection[str] = ()) -> None:
        self._root, self._changes, self._ignored = root, changes, ignored
        self._git_paths: list[str] = []
        self._git_digests: dict[str, str] = {}
        self._lock = threading.Lock()  # the layers' readers serve one thread at a time
        self.decided: set[str] = set()  # names already applied or discarded; the CLI reads this
        self.git_lines: list[str] = []  # the refs and the notes, as the CLI prints them
        self.refs: list[RefChange] = []
        self.git_notes: list[str] = []
        self.protected: list[str] = []
        self.conflicts: list[str] = []
        plain = [change for change in changes if change.name not in ignored]
        sides = [(change.name, *self._sides(change)) for change in plain]
        self.added = [name for name, old, new in sides if new and not old]
        self.modified = [name for name, old, new in sides if new and old]
        self.deleted = [name for name, old, new in sides if old and not new]
        implied = implied_folders(changes)
        listed = [
            change for change in changes if not (change.is_of_folder and change.name in implied)
        ]
        self.ignored = [change.name for change in listed if change.name in ignored]
        visible = [c for c in listed if c.name not in ignored and not in_git_data(c.name)]
        self.folders = [c.name for c in visible if is_folder(c.old) != is_folder(c.new)]
        self.modes = {c.name: c.new.permissions for c in plain if c.new and _has_unusual_mode(c)}

    def _sides(self, change: Change) -> tuple[Version | None, Version | None]:
        """The two versions as a patch has them: files and links, outside git's own data."""
        old, new = (
            None if is_folder(side) or in_git_data(change.name) else side
            for side in (change.old, change.new)
        )
        return old, new

    def __bool__(self) -> bool:
        files = self.added or self.modified or self.deleted or self.folders or self.modes
        return bool(files or self.refs or self.git_notes or self.protected)

    def __repr__(self) -> str:
        counts = {kind: len(getattr(self, kind)) for kind in ("added", "modified", "deleted")}
        for kind in ("folders", "modes", "refs", "git_notes", "ignored"):
            if count := len(getattr(self, kind)):
                counts[kind.replace("_", " ")] = count
        return f"<Changes: {', '.join(f'{count} {kind}' for kind, count in counts.items())}>"

    async def diff(
        self, paths: Paths | None = None, *, exclude: Paths = (), ignored: bool = False
    ) -> str:
        """Show the changes to files as a patch.

        Args:
            paths: The files and folders to show. The default is all.
            exclude: Files and folders to leave out.
            ignored: Whether to show what git ignored too. Naming it in `paths` also shows it.

        Returns:
            A patch that `git apply` accepts.

        Raises:
            UsageError: Nothing changed at one of `paths`.
            FileError: The changed files pass 256 MiB; ask for fewer.
        """
        return await self._off_loop(lambda: self._diff(self._choice(paths, exclude, ignored)))

    async def stat(
        self, paths: Paths | None = None, *, exclude: Paths = (), ignored: bool = False
    ) -> dict[str, FileStat]:
        """Count the changed lines of each file, as `git diff --stat` does.

        Args:
            paths: The files and folders to count. The default is all.
            exclude: Files and folders to leave out.
            ignored: Whether to count what git ignored too.

        Returns:
            The counts, by path.

        Raises:
            UsageError: Nothing changed at one of `paths`.
        """

        def count() -> dict[str, FileStat]:
            sides = (
                (c.name, *self._sides(c)) for c in self._choice(paths, exclude, ignored).changes
            )
            return {name: _stat(old, new) for name, old, new in sides if old or new}

        return await self._off_loop(count)

    async def apply(
        self,
        paths: Paths | None = None,
        *,
        exclude: Paths = (),
        ignored: bool = False,
        force: bool = False,
    ) -> Applied:
        """Write the changes to the host. Where you edited other lines of a file, both sets stay.

        Args:
            paths: The files and folders to apply. The default is all.
            exclude: Files and folders to leave out.
            ignored: Whether what git ignored lands too. Naming it in `paths` also lands it.
            force: Whether to delete or rewind git's refs too. It overrides no conflict.

        Returns:
            What landed, and which refs were kept for want of `force`.

        Raises:
            ApplyError: One of them is protected, or conflicts with a change on the host. Nothing
                was written.
            UsageError: Nothing changed at one of `paths`, or these changes were taken with `since`
                or `path`, and are only for reading.
            FileError: The host's files could not be written. Its `applied` lists what had landed,
                and another call finishes.
        """
        for name, value in {"ignored": ignored, "force": force}.items():
            if not isinstance(value, bool):
                raise UsageError(f"{name} must be True or False, not {value!r:.60}")
        return await self._apply(
            await off_loop(lambda: self._choice(paths, exclude, ignored)), force
        )

    def digests(
        self, paths: Paths | None = None, *, exclude: Paths = (), ignored: bool = False
    ) -> dict[str, str]:
        """Identify each change, to tell later whether it is one that was reviewed. This blocks.

        Args:
            paths: The files and folders to identify. The default is all.
            exclude: Files and folders to leave out.
            ignored: Whether to include what git ignored.

        Returns:
            A digest of each new version and of each change to git's data, by its path.

        Raises:
            UsageError: Nothing changed at one of `paths`.
        """
        return self._digests(self._choice(paths, exclude, ignored))

    def _digests(self, choice: Choice) -> dict[str, str]:
        with self._lock, on_host():
            found = {change.name: _digest(change.new) for change in choice.changes}
        return found | {
            path: each for path, each in self._git_digests.items() if choice.includes(path)
        }

    @abc.abstractmethod
    async def _apply(self, choice: Choice, force: bool) -> Applied: ...

    async def _off_loop(self, function: Callable[[], T]) -> T:
        def locked() -> T:
            with self._lock, on_host():
                return function()

        return await off_loop(locked)

    def _choice(self, paths: Paths | None, exclude: Paths = (), ignored: bool = False) -> Choice:
        named = None if paths is None else relative_names(self._root, paths)
        excluded = relative_names(self._root, exclude)
        return Choice(self._changes, self._ignored, self._git_paths, named, excluded, ignored)

    def _undecided(self, choice: Choice) -> list[Change]:
        return [change for change in choice.changes if change.name not in self.decided]

    def _diff(self, choice: Choice) -> str:
        sides = [(change.name, *self._sides(change)) for change in choice.changes]
        if sum(v.entry.size for _, *both in sides for v in both if v) > MAX_DIFF_BYTES:
            why = f"The changed files pass {MAX_DIFF_BYTES >> 20} MiB; name fewer, or exclude some"
            raise file_error(errno.EFBIG, None, why)
        return "".join("".join(patch(name, _side(old), _side(new))) for name, old, new in sides)


def _side(version: Version | None) -> PatchFile | None:
    if not version:
        return None
    mode = "100755" if version.entry.mode & 0o100 else "100644"
    return PatchFile("120000" if version.entry.kind == "symlink" else mode, version.read())


def _stat(old: Version | None, new: Version | None) -> FileStat:
    stat = FileStat("modified" if old and new else "added" if new else "deleted")
    if any(side and side.entry.size > MAX_MERGED_BYTES for side in (old, new)):
        return stat
    before, after = (side.read() if side else b"" for side in (old, new))
    if b"\0" in before or b"\0" in after:
        return stat
    found = hunks(before, after, context=0)
    return FileStat(stat.kind, found.count(b"\n+"), found.count(b"\n-"))


def _has_unusual_mode(change: Change) -> bool:
    _, old, new = change
    if not new or new.entry.kind == "symlink" or in_git_data(change.name):
        return False
    if not old or old.entry.kind != new.entry.kind:
        return bool(new.permissions & 0o002)
    changed = old.permissions ^ new.permissions
    return bool(changed & 0o666 if changed & 0o100 and not is_folder(new) else changed)


def _digest(version: Version | None) -> str:
    digest = hashlib.sha256(b"%d " % (version.entry.mode if version else 0))
    for piece in version.pieces() if version else ():
        digest.update(piece)
    return digest.hexdigest()
