"""Works out what the host's files must become, given what the host has changed too."""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.files.entries import Entry
from fumehood.capabilities.workspace.host_files.states import real_entry
from fumehood.capabilities.workspace.review import lines
from fumehood.capabilities.workspace.review.versions import (
    Change,
    Version,
    are_equal,
    have_equal_content,
    is_file,
    is_folder,
)

MAX_MERGED_BYTES = 64 << 20  # of one version of a file; a merge holds several in memory


class Step(NamedTuple):
    """Turns what the host has at one path into `new`."""

    name: str
    now: Entry | None
    new: Version | None

    @property
    def was_folder(self) -> bool:
        return self.now is not None and self.now.kind == "directory"


class _Conflict(Exception):
    pass


class Plan:
    """The steps that apply some changes. It is also a `TreeView` of the workspace after them.

    A change that the host already has needs no step, so an interrupted apply can be repeated.
    """

    def __init__(self, tree: Beneath, changes: Sequence[Change]) -> None:
        self.root, self.tree = tree.root, tree
        self.steps: dict[str, Step] = {}
        self.merged: list[str] = []
        self.recased: set[str] = set()  # deleted names that an added one equals but for case
        self._deleted = {c.name.casefold(): c.name for c in changes if not c.new}
        conflicts = set()
        for change in changes:
            now = None
            try:
                now = self._on_host(change)
                self._add_step(change, now)
            except (_Conflict, PermissionError):
                conflicts.add(change.name)
                self.steps[change.name] = Step(change.name, now, change.new)
        conflicts.update(name for name, step in self.steps.items() if not self._fits(step))
        self.conflicts = sorted(conflicts)

    def entry(self, name: str) -> Entry | None:
        if step := self.steps.get(name):
            return step.new.entry if step.new else None
        try:
            return self.tree.entry(name)
        except PermissionError:
            return None

    def _on_host(self, change: Change) -> Entry | None:
        now = real_entry(self.tree, change.name)
        twin = self._deleted.get(change.name.casefold()) if now and not change.old else None
        if now and twin and (other := self.tree.entry(twin)) and other.inode == now.inode:
            self.recased.add(twin)  # the file system ignores case, and found the old name
            return None
        return now

    def _add_step(self, change: Change, now: Entry | None) -> None:
        name, old, new = change
        host = now and Version.on_host(self.tree, now)
        if are_equal(host, new):
            return
        if host and new and is_folder(host) and is_folder(new):
            if not old or not is_folder(old):
                return  # both sides made it
            new = new.with_permissions(_merged_permissions(old, host, new))
        elif is_folder(old) and not is_folder(new):
            if host and not is_folder(host):
                raise _Conflict
        elif not host and is_folder(new) and not is_folder(old):
            pass  # the file that was in its way has gone already
        elif not are_equal(host, old):
            if not (old and host and new and all(map(is_file, (old, host, new)))):
                raise _Conflict
            new = _merged(old, host, new)
            self.merged.append(name)
            if are_equal(host, new):
                return
        self.steps[name] = Step(name, now, new)

    def _fits(self, step: Step) -> bool:
        """Whether its folder will be there, and nothing of the host's is in its way."""
        if not step.new:
            return True
        if parent := posixpath.dirname(step.name):
            above = self.entry(parent)
            if not above or above.kind != "directory":
                return False
        pending = [step.name] if step.was_folder and not is_folder(step.new) else []
        while pending:
            for entry in self.tree.children(pending.pop()):
                if entry.name not in self.steps:
                    return False
                if entry.kind == "directory":
                    pending.append(entry.name)
        return True


def _merged(old: Version, host: Version, new: Version) -> Version:
    if have_equal_content(old, host):
        content = new
    elif have_equal_content(old, new):
        content = host
    elif (
        max(side.entry.size for side in (old, host, new)) > MAX_MERGED_BYTES
        or (text := lines.merge(old.read(), host.read(), new.read())) is None
    ):
        raise _Conflict
    else:
        content = Version.of_content(new.entry.name, new.entry.mode, text)
    return content.with_permissions(_merged_permissions(old, host, new))


def _merged_permissions(old: Version, host: Version, new: Version) -> int:
    changed = old.permissions ^ new.permissions
    return host.permissions & ~changed | new.permissions & changed
