"""What a sandbox has done to its workspace, to be reviewed and then applied."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from fumehood.base.file_errors import file_error, on_host
from fumehood.base.hub.bridge import off_loop
from fumehood.base.rpc.service import Service
from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.files.entries import Entry, parents
from fumehood.capabilities.files.receiving import name_list, receive
from fumehood.capabilities.workspace import writing
from fumehood.capabilities.workspace.applying import ApplyError, Landing
from fumehood.capabilities.workspace.own_tips import OwnTips
from fumehood.capabilities.workspace.patch import Side, patch
from fumehood.capabilities.workspace.places import Places
from fumehood.capabilities.workspace.review import Change, ContentStore, Version, compare, shown
from fumehood.capabilities.workspace.roles import in_git_data
from fumehood.policies.errors import SandboxClosedError, UsageError
from fumehood.runtimes.git.objects import ObjectReader
from fumehood.state.audit.log import stamped

if TYPE_CHECKING:
    from fumehood.api.context import AsyncSandboxContext

MAX_DIFF_BYTES = 256 << 20  # of the files in it, before and after

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class AsyncChanges:
    """The workspace's changes at one moment. It stays usable after the sandbox has closed.

    The lists hold sorted relative paths of files and links, without git's own data.
    `protected` holds the paths that `apply` would refuse.
    """

    def __init__(
        self,
        service: Service,
        places: Places,
        store: ContentStore,
        changes: list[Change],
        in_place: bool,
        note: Callable[[list[str]], None],
        tips: OwnTips,
    ) -> None:
        self._note, self._tips = note, tips
        self._service, self._places, self._store = service, places, store
        self._root = places.root
        self._changes, self._in_place = changes, in_place
        self._landed: set[str] = set()
        self._list_changes()
        with on_host(), Beneath(places.root) as tree:
            self.protected = [] if in_place else Landing(tree, store, changes).protected(places)

    def _sides(self, change: Change) -> tuple[Version | None, Version | None]:
        return shown(change)

    def _list_changes(self) -> None:
        sides = [(change.name, *self._sides(change)) for change in self._changes]
        self.added = [name for name, old, new in sides if new and not old]
        self.modified = [name for name, old, new in sides if new and old]
        self.deleted = [name for name, old, new in sides if old and not new]

    def __bool__(self) -> bool:
        return bool(self.added or self.modified or self.deleted)

    def __repr__(self) -> str:
        added, modified, deleted = len(self.added), len(self.modified), len(self.deleted)
        return f"<Changes: {added} added, {modified} modified, {deleted} deleted>"

    async def diff(self, paths: Paths | None = None) -> str:
        """A patch that `git apply` accepts: of everything, or of some files and folders."""
        chosen = self._chosen(paths)
        return await off_loop(lambda: self._diff(chosen))

    async def apply(self, paths: Paths | None = None, *, exclude: Paths = ()) -> None:
        """Write the changes to the host: all, or those under `paths`, less those under `exclude`.

        Raises ApplyError, having written nothing, if one is protected or the host changed it.
        """
        chosen = self._not_landed(paths, exclude)
        if self._in_place:
            return
        landed: list[Change] = []
        try:
            await off_loop(lambda: self._apply(chosen, landed))
        finally:
            self._landed.update(change.name for change in landed)
            await _settle(self._service, landed)

    def _not_landed(self, paths: Paths | None, exclude: Paths) -> list[Change]:
        left_out = self._names(exclude)
        return [
            change
            for change in self._chosen(paths)
            if left_out.isdisjoint([change.name, *parents(change.name), "."])
            and change.name not in self._landed
        ]

    def _apply(self, chosen: list[Change], landed: list[Change]) -> None:
        with on_host(), Beneath(self._places.root) as tree:
            landing = Landing(tree, self._store, chosen)
            refused = landing.protected(self._places), landing.conflicts()
            if any(refused):
                raise ApplyError(*refused)
            self._note([change.name for change in chosen])
            for name, new in landing.branches():
                writing.make_folders(tree, os.path.dirname(name))  # its repository may be new
                self._tips.before_branch_moves(f"{self._root}/{name}", new)
            for change in landing.write():
                change.expected = tree.entry(change.name) if change.new else None
                landed.append(change)

    def _diff(self, chosen: list[Change]) -> str:
        sides = [(change.name, *self._sides(change)) for change in chosen]
        if sum(v.entry.size for _, *both in sides for v in both if v) > MAX_DIFF_BYTES:
            why = f"The changed files pass {MAX_DIFF_BYTES >> 20} MiB; ask for diff(paths=[...])"
            raise file_error(errno.EFBIG, None, why)
        return "".join(
            "".join(patch(name, self._side(old), self._side(new))) for name, old, new in sides
        )

    def _side(self, version: Version | None) -> Side | None:
        if not version:
            return None
        mode = "100755" if version.entry.mode & 0o100 else "100644"
        content = b"".join(self._store.pieces(version))
        return Side("120000" if version.entry.kind == "symlink" else mode, content)

    def _names(self, paths: Any) -> set[str]:
        try:
            given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
            if "" in given:  # as from an unset variable; it would stand for everything
                raise UsageError('a path is empty; write "." for the whole workspace')
            root = self._root
            return {os.path.relpath(os.path.join(root, path), root) for path in given}
        except TypeError:
            raise UsageError(f"give a path or a list of paths, not {paths!r}") from None

    def _chosen(self, paths: Paths | None) -> list[Change]:
        if paths is None or "." in (names := self._names(paths)):
            return self._changes
        inner = [c for c in self._changes if not names.isdisjoint([c.name, *parents(c.name)])]
        needed = {parent for c in inner if c.new for parent in parents(c.name)}
        if unknown := names - {name for c in inner for name in (c.name, *parents(c.name))}:
            raise UsageError(
                f"nothing changed at {min(unknown)!r}; give a path that is listed as changed"
            )
        needed.update(change.name for change in inner)
        return [change for change in self._changes if change.name in needed]


async def _settle(service: Service, changes: list[Change]) -> None:
    if changes:
        with contextlib.suppress(SandboxClosedError):
            paths = [[change.name, change.inside, change.expected] for change in changes]
            await service.finish("changes_settle", paths=paths)


async def collect(context: "AsyncSandboxContext") -> AsyncChanges:
    if context.config.fresh_per_command:
        raise UsageError(
            "with fresh_per_command each command's container, and its record of changes, ends "
            "with the command. Turn that off to use changes()."
        )
    service = await context._sandboxes().shared()
    found = await service.call("changes_find")
    places, originals = Places(*found["places"]), found["originals"]
    suspects = [
        Change(name, None, None, now and Entry(*now), host and Entry(*host))
        for name, now, host in found["suspects"]
        if not (originals and in_git_data(name))
    ]
    with on_host():
        store = ContentStore(context.registry._store.path)
    if names := name_list([change.name for change in suspects if change.inside]):
        await receive(service, store, "pick", places.root, names=names)
    changes, touched = await off_loop(lambda: compare(store, places.root, originals, suspects))
    await _settle(service, touched)

    def note(paths: list[str]) -> None:
        whose = {"sandbox": service.sandbox_id, "scope": context.registry.name}
        entry = stamped("changes_applied", **whose, workspace=places.root, paths=paths)
        context.registry._store.audit_log.append([entry])

    in_place = bool(originals)
    tips = OwnTips(context.registry._store.db, ObjectReader())
    return await off_loop(
        lambda: AsyncChanges(service, places, store, changes, in_place, note, tips)
    )
