"""Syncs a single file that filesystem.write names with the copy that is mounted in its place."""

import filecmp
import os
import shutil

from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.workspace.held.shared_folders import SharedFolders
from fumehood.capabilities.workspace.host_files.stamps import stamp_of
from fumehood.capabilities.workspace.host_files.states import UNKNOWN, read_state
from fumehood.state.registry import held


class MirroredFile:
    """A host file and its copy. Both are written in place, as a mount stays with its inode."""

    def __init__(self, shared: SharedFolders, source: str, copy: str) -> None:
        self._shared, self._paths = shared, (source, copy)
        self._agreed = self._stamps()

    def _stamps(self) -> list[object]:
        return [stamp_of(path) for path in self._paths]

    def sync(self) -> None:
        source, copy = self._paths
        on_host, inside = (
            now != old for now, old in zip(self._stamps(), self._agreed, strict=True)
        )
        if not (on_host or inside) or os.path.islink(source) or not os.path.isfile(source):
            return
        filecmp.clear_cache()
        if not filecmp.cmp(source, copy, shallow=False):
            if on_host and inside:
                self._hold_conflict()
            if not on_host and (mode := os.stat(source).st_mode) & 0o6000:
                os.chmod(source, mode & 0o1777)  # a write by root would keep the set-id bits
            shutil.copyfile(*(self._paths if on_host else (copy, source)))
        self._agreed = self._stamps()

    def _hold_conflict(self) -> None:
        source, copy = self._paths
        with Beneath(os.path.dirname(copy)) as folder:
            state = read_state(folder, os.path.basename(copy))
        held.hold(self._shared.db, held.HeldFile(source, state, UNKNOWN, False))
        self._shared.notices.add_path(*os.path.split(source), "conflict")
