"""Turns the host's changes into the stream with which the guest updates the private copy."""

import errno
import os
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from fumehood.capabilities.files.entries import Entry
from fumehood.capabilities.files.jobs import CHUNK
from fumehood.capabilities.workspace.held.gate import Gate
from fumehood.capabilities.workspace.host_files.stamps import CLOCK_TICK
from fumehood.capabilities.workspace.host_files.states import FileState
from fumehood.capabilities.workspace.mirrored.indexes import is_index
from fumehood.capabilities.workspace.mirrored.outgoing import Outgoing
from fumehood.capabilities.workspace.mirrored.snapshot import Snapshot
from fumehood.capabilities.workspace.protection import roles
from fumehood.capabilities.workspace.protection.roles import Role
from fumehood.runtimes.hostfs.subtrees import all_parents


class Sent(NamedTuple):
    host: Entry | None  # the host's entry when it was sent
    inside: Entry | None  # what the copy should have now


class Incoming:
    """One update. `sent` says, name by name, what has gone into the stream so far."""

    def __init__(self, gate: Gate, outgoing: Outgoing, inside: Snapshot) -> None:
        self._gate, self._outgoing, self._inside = gate, outgoing, inside
        self.sent: dict[str, Sent] = {}

    def pieces(
        self, changes: dict[str, Entry | None], stand_ins: dict[str, FileState]
    ) -> Iterator[bytes]:
        newest = max((entry.changed_ns for entry in changes.values() if entry), default=0)
        if abs(time.time_ns() - newest) < CLOCK_TICK * 1e9:
            time.sleep(CLOCK_TICK)  # or a write just after ours might leave the same ctime
        shown = {name: held.shown for name, held in self._gate.held.items() if name in changes}
        wanted = {n for n, e in changes.items() if shown.get(n, e)} | set(stand_ins)
        is_folder = {n for n, e in changes.items() if e and e.kind == "directory"}
        is_folder |= {name for name, state in stand_ins.items() if stat.S_ISDIR(state.mode)}
        folders = sorted(is_folder | all_parents(wanted))

        for name in sorted(changes, reverse=True):
            old = self._inside.entries.get(name)
            if name not in wanted or (old and (old.kind == "directory") != (name in is_folder)):
                self.sent[name] = Sent(changes[name], None)
                yield self._header(name, 0, 0, 0).encode()
        modes = {name: self._folder_mode(name, changes) for name in folders}
        modes |= {name: stand_ins[name].mode for name in is_folder.intersection(stand_ins)}
        for name in folders:
            yield self._header(name, modes[name] | stat.S_IRWXU, 0, 0).encode()
        for name in sorted(wanted - is_folder, key=lambda name: ("objects/" not in name, name)):
            if state := stand_ins.get(name) or shown.get(name):
                yield from self._whole(name, state, changes.get(name), time.time_ns())
            elif entry := changes[name]:
                yield from self._file(entry)
        for name in reversed(folders):
            header = self._header(name, modes[name], 0, 0)
            if name in is_folder or name not in self._inside.entries:
                self.sent[name] = Sent(changes.get(name) or self._gate.tree.entry(name), header)
            yield header.encode()

    def _folder_mode(self, name: str, changes: dict[str, Entry | None]) -> int:
        entry = changes.get(name) or self._inside.entries.get(name)
        return entry.mode if entry and entry.kind == "directory" else stat.S_IFDIR | 0o755

    def _header(self, name: str, mode: int, size: int, modified_ns: int, link: str = "") -> Entry:
        """An entry for the stream. Its ctime tells the guest which version it may replace."""
        old = self._inside.entries.get(name)
        return Entry(name, mode, size, modified_ns, old.changed_ns if old else 0, 0, link)

    def _whole(self, name: str, state: FileState, host: Entry | None, at: int) -> Iterator[bytes]:
        link = "" if state.is_file else state.text
        header = self._header(name, state.mode, len(state.content), at, link)
        self.sent[name] = Sent(host, header)
        yield header.encode() + state.content * state.is_file

    def _file(self, entry: Entry) -> Iterator[bytes]:
        name, tree = entry.name, self._gate.tree
        try:
            role = roles.git_role(tree, name)
            if role is Role.LOCK:
                self.sent[name] = Sent(entry, None)
            elif entry.kind != "file" or role is Role.CONFIG or is_index(tree, entry):
                if (state := self._gate.current(name)) and entry.kind == "file":
                    self._outgoing.bases[name] = state
                    if role is not Role.CONFIG:
                        state = state._replace(
                            content=self._outgoing.indexes.for_inside(state.content)
                        )
                yield from self._whole(name, state, entry, entry.modified_ns) if state else ()
            else:
                yield from self._streamed(name)
        except (FileNotFoundError, NotADirectoryError):
            return
        except PermissionError:  # no command could read it either
            self.sent[name] = Sent(entry, None)

    def _streamed(self, name: str) -> Iterator[bytes]:
        with self._gate.tree.open(name) as file:
            entry = Entry.of(name, os.fstat(file.fileno()))
            if entry.kind != "file":
                return
            header, left = self._header(name, entry.mode, entry.size, entry.modified_ns), entry.size
            yield header.encode()
            while left:
                if not (piece := file.read(min(left, CHUNK))):
                    raise OSError(errno.ESTALE, f"{name} shrank while it was read")
                left -= len(piece)
                yield piece
        self.sent[name] = Sent(entry, header)
