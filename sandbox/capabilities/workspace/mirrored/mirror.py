"""Syncs one host folder with the sandbox's private copy of it. All of it runs in a worker."""

import contextlib
import errno
import os
import time
from pathlib import Path

from fumehood.base.hub.blocking import run_blocking
from fumehood.base.rpc.operations import FileOperations
from fumehood.capabilities.files.entries import ANY_DEPTH, Entry
from fumehood.capabilities.files.jobs import read_entries
from fumehood.capabilities.files.receiving import name_list, receive
from fumehood.capabilities.files.sending import send
from fumehood.capabilities.workspace.held.gate import Gate
from fumehood.capabilities.workspace.held.shared_folders import SharedFolders
from fumehood.capabilities.workspace.host_files import states
from fumehood.capabilities.workspace.host_files.stamps import CLOCK_TICK, is_unchanged
from fumehood.capabilities.workspace.host_files.states import FileState
from fumehood.capabilities.workspace.mirrored.fetched import (
    MAX_CHANGED_BYTES,
    ContentStore,
    Version,
)
from fumehood.capabilities.workspace.mirrored.hidden import HiddenCopies
from fumehood.capabilities.workspace.mirrored.incoming import Incoming, Sent
from fumehood.capabilities.workspace.mirrored.indexes import IndexTranslator, is_index
from fumehood.capabilities.workspace.mirrored.outgoing import Outgoing
from fumehood.capabilities.workspace.mirrored.snapshot import Snapshot
from fumehood.capabilities.workspace.protection import roles
from fumehood.policies.protected import context_of

_TRIES = 3  # a file that shrinks while it is read ends the whole transfer
_BATCH_BYTES = MAX_CHANGED_BYTES // 2


class Mirror:
    """One host folder, and its copy at `target` in the sandbox."""

    def __init__(
        self,
        shared: SharedFolders,
        gate: Gate,
        target: str,
        files: FileOperations,
        scratch: Path,
        indexes: IndexTranslator,
    ) -> None:
        spec, prefix = shared.spec, f"{target}/"
        mounted = (*spec.hidden, *spec.scratch, *(bind.target for bind in spec.shown))
        self._left_out = frozenset(p.removeprefix(prefix) for p in mounted if p.startswith(prefix))
        context = ".git/" * (context_of(gate.root) == ".git")
        self._host, self._inside = (
            Snapshot(self._left_out, context),
            Snapshot(self._left_out, context),
        )
        self._shared, self._gate, self._target = shared, gate, target
        self._files, self._scratch = files, scratch
        self._outgoing = Outgoing(shared, gate, self._host, self._inside, indexes)
        indexes.sides.append((self._host, self._inside))
        self._hidden = HiddenCopies(shared, gate, target, self._inside)
        self._listing: dict[str, Entry] = {}

    def _list(self) -> dict[str, Entry]:
        entries = run_blocking(read_entries(self._files, "list", self._target, ANY_DEPTH))
        self._listing = {entry.name: entry for entry in entries}
        return self._listing

    def fill(self) -> None:
        self._outgoing.corrections.update(self._gate.restore())
        # At first these are only mount points and their parents.
        for name, entry in self._list().items():
            self._inside.record(name, entry if name and name not in self._left_out else None)
        self.sync_to_sandbox(scans_host=True)

    def sync_to_host(self, waits_for_git: bool) -> bool:
        """Copy the commands' changes to the host, and return whether there were any.

        With `waits_for_git`, git's data stays inside for as long as it is changing.
        """
        self._list()
        if not (changes := self._changed_inside()):
            return False
        time.sleep(CLOCK_TICK)  # content is fetched after this, so no write goes unseen
        if waits_for_git and any(map(self._is_git_data, changes)):
            self._list()
            if self._is_git_busy(changes):
                changes = {n: entry for n, entry in changes.items() if not self._is_git_data(n)}
        for batch in self._batches(changes):
            self._fetch_and_write(batch)
        return True

    def _changed_inside(self) -> dict[str, Entry | None]:
        changes = self._inside.changes(self._listing.values())
        self._hidden.report_writes(self._listing)
        for name, entry in changes.items():
            if entry and entry.error:
                why = "cannot be listed inside (chmod u+rx), so changes in it do not reach the host"
                self._shared.notices.add_path(self._gate.root, name, "workspace", why)
        return changes

    def _is_git_data(self, name: str) -> bool:
        return roles.in_git_data(f"{self._gate.root}/{name}")

    def _is_git_busy(self, earlier: dict[str, Entry | None]) -> bool:
        """Whether git is still writing. A branch must not reach the host before its objects."""
        later = self._inside.changes(self._listing.values())
        has_lock = any(name.endswith(".lock") and self._is_git_data(name) for name in self._listing)
        return has_lock or any(
            self._is_git_data(name) and not is_unchanged(entry, earlier.get(name))
            for name, entry in later.items()
        )

    def offer_held_again(self) -> None:
        if self._gate.held:
            self._outgoing.offer_held_again()

    def _batches(self, changes: dict[str, Entry | None]) -> list[dict[str, Entry | None]]:
        batches, size = [dict[str, Entry | None]()], 0
        for name, entry in sorted(changes.items()):
            own = entry.size if entry and entry.kind == "file" else 0
            if own > MAX_CHANGED_BYTES:
                self._leave_inside(name, entry, f"it is over {MAX_CHANGED_BYTES >> 30} GiB")
                continue
            if (size := size + own) > _BATCH_BYTES:
                batches, size = [*batches, {}], own
            batches[-1][name] = entry
        return batches

    def _leave_inside(self, name: str, entry: Entry | None, why: str) -> None:
        self._shared.notices.add_path(
            self._gate.root, name, "workspace", f"did not reach the host: {why}"
        )
        self._inside.record(name, entry)

    def _fetch_and_write(self, changes: dict[str, Entry | None]) -> None:
        store = ContentStore(self._scratch)
        files = [name for name, entry in changes.items() if entry and entry.kind != "directory"]
        while files:
            try:
                run_blocking(
                    receive(self._files, store, "pick", self._target, names=name_list(files))
                )
                break
            except OSError as error:
                if error.errno != errno.ESTALE or not store.fetched:
                    raise
                # Still being written, so leave it for a later sync.
                shrunk, _ = store.fetched.popitem()
                files = files[files.index(shrunk) + 1 :] if shrunk in files else []
        for entry in store.unreadable:
            self._leave_inside(entry.name, entry, "it cannot be read inside (chmod u+r)")
        versions: dict[str, Version | None] = {}
        for name, now in changes.items():
            if not now or now.kind == "directory":
                versions[name] = now and Version(now)
            elif (fetched := store.fetched.get(name)) and fetched.entry.kind == now.kind:
                versions[name] = fetched
        self._outgoing.write(versions, store)

    def sync_to_sandbox(self, scans_host: bool) -> None:
        """Copy the user's changes in. Without `scans_host`, send only the corrections."""
        for tries_left in reversed(range(_TRIES)):
            if not scans_host and not self._outgoing.corrections:
                return
            changes, stand_ins = self._changes_to_send(scans_host)
            # Send indexes last, because translating one needs the new stat data of its files.
            indexes = {
                name: entry
                for name, entry in changes.items()
                if name.endswith("index") and is_index(self._gate.tree, entry)
            }
            try:
                self._send({n: e for n, e in changes.items() if n not in indexes}, stand_ins)
                self._send(indexes, {})
                return
            except OSError as error:
                if error.errno != errno.ESTALE or not tries_left:
                    raise

    def _send(self, changes: dict[str, Entry | None], stand_ins: dict[str, FileState]) -> None:
        if not changes and not stand_ins:
            return
        incoming = Incoming(self._gate, self._outgoing, self._inside)
        try:
            run_blocking(
                send(self._files, incoming.pieces(changes, stand_ins), self._target, "update")
            )
        finally:
            with contextlib.suppress(OSError):
                self._record_sent(incoming.sent, self._list())

    def _changes_to_send(
        self, scans_host: bool
    ) -> tuple[dict[str, Entry | None], dict[str, FileState]]:
        gate, outgoing = self._gate, self._outgoing
        changes = self._host.changes(gate.tree.walk(self._left_out)) if scans_host else {}
        outgoing.corrections.update(gate.take_decided())
        self._shared.trust.tips.invalidate()
        for name in [name for name in gate.held if name in changes]:
            if name not in outgoing.corrections:
                outgoing.offer_again(name)
                changes.pop(name, None)
        # Skip names that a command has changed too: `sync_to_host` handles those.
        waiting = self._inside.changes(self._listing.values())
        outgoing.corrections.update(gate.take_resolved(busy=waiting))
        changes |= {name: states.real_entry(gate.tree, name) for name in outgoing.corrections}
        changes = {name: entry for name, entry in changes.items() if name not in waiting}
        changes |= dict.fromkeys(self._hidden.unwanted)
        return changes, self._hidden.due(self._listing)

    def _record_sent(self, sent: dict[str, Sent], listing: dict[str, Entry]) -> None:
        """Record what arrived. The guest skips any name that a command changed meanwhile."""
        for name, (host, wanted) in sent.items():
            now = listing.get(name)
            if not _has_arrived(wanted, now):
                continue
            self._outgoing.corrections.discard(name)
            self._hidden.unsent.discard(name)
            if not now:
                self._hidden.unwanted.discard(name)
            self._inside.record(name, now)
            self._host.record(name, host)


def _has_arrived(wanted: Entry | None, now: Entry | None) -> bool:
    if not wanted or not now:
        return not wanted and (not now or now.kind == "directory")
    if wanted.kind != "file":
        return (wanted.kind, os.fsencode(wanted.link)) == (now.kind, os.fsencode(now.link))
    return (now.kind, now.size, now.modified_ns) == (
        "file",
        wanted.size,
        max(wanted.modified_ns, 0),
    )
