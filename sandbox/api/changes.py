"""What a sandbox has done to its workspace, to be reviewed and then applied."""

import abc
import errno
import os
from collections.abc import Iterable
from typing import Any

from fumehood.api.client import Client
from fumehood.base.descriptors import methods_report_shortage
from fumehood.base.file_errors import file_error, on_host
from fumehood.base.hub.bridge import off_loop
from fumehood.base.rpc.operations import Holder
from fumehood.base.rpc.stub import unless_closed
from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.files.entries import Entry, host_name
from fumehood.capabilities.files.receiving import name_list, receive
from fumehood.capabilities.workspace.held.own_tips import OwnTips
from fumehood.capabilities.workspace.host_files import writing
from fumehood.capabilities.workspace.protection.roles import in_git_data
from fumehood.capabilities.workspace.review.applying import ApplyError, ApplyPlan
from fumehood.capabilities.workspace.review.patch import PatchFile, patch
from fumehood.capabilities.workspace.review.special_paths import SpecialPaths
from fumehood.capabilities.workspace.review.versions import (
    Change,
    ContentStore,
    Version,
    compare,
    shown,
)
from fumehood.policies.errors import UsageError
from fumehood.runtimes.git.objects import ObjectReader
from fumehood.runtimes.hostfs.subtrees import Subtrees, all_parents
from fumehood.state.audit.log import stamped

MAX_DIFF_BYTES = 256 << 20  # the total size of the changed files, old and new versions

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
"""One path or several, relative to the workspace. A folder stands for all that it holds."""


@methods_report_shortage
class AsyncChanges(abc.ABC):
    """What commands changed in the workspace, at one moment, for asyncio and trio.

    It has its own copy of each version, so what was reviewed is what gets applied, and it stays
    usable after the sandbox has closed. It is true if anything changed. Get one from
    `AsyncSandboxContext.changes`.

    Attributes:
        added: The new files and links, as sorted relative paths, without git's own data.
        modified: Those whose content or mode changed.
        deleted: Those that are gone.
        protected: The changed paths that `apply` would refuse, because the host would run them.
    """

    def __init__(self, root: str, store: ContentStore, changes: list[Change]) -> None:
        self._root, self._store, self._changes = root, store, changes
        self.decided: set[str] = set()  # names already applied or discarded; the CLI reads this
        self.protected: list[str] = []
        sides = [(change.name, *self._sides(change)) for change in changes]
        self.added = [name for name, old, new in sides if new and not old]
        self.modified = [name for name, old, new in sides if new and old]
        self.deleted = [name for name, old, new in sides if old and not new]

    def _sides(self, change: Change) -> tuple[Version | None, Version | None]:
        return shown(change)

    def __bool__(self) -> bool:
        return bool(self.added or self.modified or self.deleted)

    def __repr__(self) -> str:
        added, modified, deleted = len(self.added), len(self.modified), len(self.deleted)
        return f"<Changes: {added} added, {modified} modified, {deleted} deleted>"

    async def diff(self, paths: Paths | None = None) -> str:
        """Show the changes as a patch.

        Args:
            paths: The files and folders to show. The default is all.

        Returns:
            A patch that `git apply` accepts.

        Raises:
            UsageError: Nothing changed at one of `paths`.
            FileError: The changed files pass 256 MiB; ask for fewer.
        """
        chosen = self._chosen(paths)
        return await off_loop(lambda: self._diff(chosen))

    async def apply(self, paths: Paths | None = None, *, exclude: Paths = ()) -> None:
        """Write the changes to the host.

        Args:
            paths: The files and folders to apply. The default is all.
            exclude: Files and folders to leave out.

        Raises:
            ApplyError: One of them is protected, or the host has changed it too. Nothing was
                written.
            UsageError: Nothing changed at one of `paths`.
            FileError: The host's files could not be written.
        """
        await self._apply(self._undecided(paths, exclude))

    @abc.abstractmethod
    async def _apply(self, chosen: list[Change]) -> None: ...

    def _undecided(self, paths: Paths | None, exclude: Paths) -> list[Change]:
        names = self._names(exclude)
        left_out = Subtrees(names)
        return [
            change
            for change in self._chosen(paths)
            if "." not in names and change.name not in left_out and change.name not in self.decided
        ]

    def _diff(self, chosen: list[Change]) -> str:
        sides = [(change.name, *self._sides(change)) for change in chosen]
        if sum(v.entry.size for _, *both in sides for v in both if v) > MAX_DIFF_BYTES:
            why = f"The changed files pass {MAX_DIFF_BYTES >> 20} MiB; ask for diff(paths=[...])"
            raise file_error(errno.EFBIG, None, why)
        return "".join(
            "".join(patch(name, self._side(old), self._side(new))) for name, old, new in sides
        )

    def _side(self, version: Version | None) -> PatchFile | None:
        if not version:
            return None
        mode = "100755" if version.entry.mode & 0o100 else "100644"
        content = b"".join(self._store.pieces(version))
        return PatchFile("120000" if version.entry.kind == "symlink" else mode, content)

    def _names(self, paths: Any) -> set[str]:
        try:
            given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
            if "" in given:  # perhaps an unset variable; it would select everything
                raise UsageError('a path is empty; write "." for the whole workspace')
            root = self._root
            return {
                os.path.relpath(os.path.join(root, host_name(os.fspath(path))), root)
                for path in given
            }
        except TypeError:
            raise UsageError(f"give a path or a list of paths, not {paths!r}") from None

    def _chosen(self, paths: Paths | None) -> list[Change]:
        if paths is None or "." in (names := self._names(paths)):
            return self._changes
        chosen = Subtrees(names)
        inner = [change for change in self._changes if change.name in chosen]
        needed = all_parents(change.name for change in inner if change.new)
        changed = {change.name for change in inner}
        if unknown := names - changed - all_parents(changed):
            raise UsageError(
                f"nothing changed at {min(unknown)!r}; give a path that is listed as changed"
            )
        needed |= changed
        return [change for change in self._changes if change.name in needed]


class _WorkspaceChanges(AsyncChanges):
    """The changes that a sandbox made to its overlay, or to a workspace written in place."""

    def __init__(
        self,
        client: Client,
        holder: Holder,
        special: SpecialPaths,
        store: ContentStore,
        changes: list[Change],
        in_place: bool,
    ) -> None:
        super().__init__(special.root, store, changes)
        self._state, self._scope, self._holder = client.store, client.registry.name, holder
        self._special, self._in_place = special, in_place
        self._tips = OwnTips(client.store.db, ObjectReader())
        if not in_place:
            with on_host(), Beneath(special.root) as tree:
                self.protected = ApplyPlan(tree, store, changes).protected(special)

    async def _apply(self, chosen: list[Change]) -> None:
        if self._in_place:
            return
        written: list[Change] = []
        try:
            await off_loop(lambda: self._write(chosen, written))
        finally:
            self.decided.update(change.name for change in written)
            await _update_baseline(self._holder, written)

    def _write(self, chosen: list[Change], written: list[Change]) -> None:
        with on_host(), Beneath(self._special.root) as tree:
            plan = ApplyPlan(tree, self._store, chosen)
            refused = plan.protected(self._special), plan.conflicts()
            if any(refused):
                raise ApplyError(*refused)
            self._log([change.name for change in chosen])
            for name, new in plan.branches():
                writing.make_folders(tree, os.path.dirname(name))  # its repository may be new
                self._tips.before_branch_moves(f"{self._root}/{name}", new)
            for change in plan.write():
                change.expected = tree.entry(change.name) if change.new else None
                written.append(change)

    def _log(self, paths: list[str]) -> None:
        whose = {"sandbox": self._holder.sandbox_id, "scope": self._scope}
        entry = stamped("changes_applied", **whose, workspace=self._root, paths=paths)
        self._state.audit_log.append([entry])


async def _update_baseline(holder: Holder, changes: list[Change]) -> None:
    if changes:
        paths = [(change.name, change.inside, change.expected) for change in changes]
        await unless_closed(holder.changes_settle(paths=paths))


async def collect(client: Client) -> AsyncChanges:
    holder = await client.holder()
    found = await holder.changes_find()
    special, originals = SpecialPaths(*found["places"]), found["originals"]
    candidates = [
        Change(host_name(name), None, None, Entry.parse(now), Entry.parse(host))
        for name, now, host in found["suspects"]
        if not (originals and in_git_data(name))
    ]
    with on_host():
        store = ContentStore(client.store.path)
    if names := name_list([change.name for change in candidates if change.inside]):
        await receive(holder, store, "pick", special.root, names=names)
    changes, unchanged = await off_loop(lambda: compare(store, special.root, originals, candidates))
    await _update_baseline(holder, unchanged)
    return await off_loop(
        lambda: _WorkspaceChanges(client, holder, special, store, changes, bool(originals))
    )
