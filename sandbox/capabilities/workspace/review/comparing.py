"""Finds what differs between two stacks of layers."""

import re
from collections.abc import Collection
from typing import NamedTuple

from fumehood.capabilities.workspace.host_files.states import is_placeholder
from fumehood.capabilities.workspace.host_files.writing import TEMPORARY_NAME
from fumehood.capabilities.workspace.review.git.ignoring import IgnoreRules
from fumehood.capabilities.workspace.review.stored import version_in
from fumehood.capabilities.workspace.review.versions import Change, Version, are_equal, is_folder
from fumehood.policies.disk import DiskState, Stack
from fumehood.runtimes.hostfs.subtrees import Subtrees, all_parents
from fumehood.runtimes.layers.reader import StackReader, differences
from fumehood.runtimes.layers.store import LayerStore

_TEMPORARY = re.compile(f"(?i)(?:^|/){TEMPORARY_NAME}(?:/|$)")


class Stacks(NamedTuple):
    """One volume at three moments."""

    start: Stack  # its ignore rules count
    before: Stack
    after: Stack

    @classmethod
    def of_workspace(cls, disk: DiskState) -> "Stacks":
        """An overlay workspace, against what was last agreed with the host."""
        assert disk.workspace
        volume = disk.volumes[disk.workspace]
        return cls(volume.base, (*volume.base, *disk.applied), volume.stack)


class Comparison:
    """The changes in one volume, by their paths in it.

    `root` is the host folder that it came from, if any. `leave_out` holds the paths that are not
    the sandbox's to change: hidden ones, and mount points.
    """

    def __init__(
        self,
        store: LayerStore,
        stacks: Stacks,
        root: str | None,
        leave_out: Collection[str],
        under: str = "",
    ) -> None:
        start, self.before, self.after = (StackReader(store, stack) for stack in stacks)
        self.rules = IgnoreRules(start, self.after, root)
        left_out, found = Subtrees(leave_out), []
        for name, old, new in differences(store, stacks.before, stacks.after, under):
            if name != under and name not in left_out and not _TEMPORARY.search(name):
                sides = version_in(self.before, old), version_in(self.after, new)
                change = Change(name, *map(_unless_placeholder, sides))
                if not are_equal(change.old, change.new):
                    found.append(change)
        # A folder may have been made only to hold a mount point, or seem empty and not be.
        idle = all_parents(leave_out) - all_parents(change.name for change in found)
        self.changes = sorted(
            (change for change in found if not (change.is_of_folder and change.name in idle)),
            key=lambda change: change.name,
        )

    def is_ignored(self, change: Change) -> bool:
        sides = filter(None, (change.old, change.new))
        return all(self.rules.is_ignored(change.name, is_folder(side)) for side in sides)


def _unless_placeholder(version: Version | None) -> Version | None:
    return None if version and is_placeholder(version.entry) else version
