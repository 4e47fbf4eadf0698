"""Keeps the stand-ins of hidden files that git tracks equal to what its index has."""

import stat

from fumehood.capabilities.workspace.host_files.stamps import stamp_of
from fumehood.capabilities.workspace.host_files.states import FileState
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.git import repository
from fumehood.runtimes.git.errors import UnreadableError
from fumehood.runtimes.git.objects import ObjectReader
from fumehood.runtimes.host.stand_ins import by_checkout
from fumehood.runtimes.hostfs.subtrees import all_parents


class StandIns:
    """The stand-ins below one mount. If one were stale, a commit inside would undo the user's."""

    def __init__(self, spec: ContainerSpec, source: str, target: str, reader: ObjectReader) -> None:
        self._source, self._reader = source, reader
        self.states = {
            path[len(target) + 1 :]: FileState.of(*stand_in)
            for path, stand_in in spec.stand_ins.items()
            if path.startswith(f"{target}/")
        }
        paths = (f"{source}/{name}" for name in self.states)
        self._indexes = {
            folder: (checkout, names)
            for checkout, names in by_checkout(paths, [source]).items()
            if (folder := repository.git_folder(checkout))
        }
        self.index_count = len(self._indexes)
        self._stamps = self._current_stamps()

    def untracked(self, hidden: set[str]) -> set[str]:
        """Those of the hidden names that lie in a checkout and that git does not track.

        Git must not come across one, or `git stash --all` would record it as an empty file.
        """
        tracked = {*self.states, *all_parents(self.states)}
        paths = (f"{self._source}/{name}" for name in hidden - tracked)
        return {
            f"{checkout}/{name}"[len(self._source) + 1 :]
            for checkout, names in by_checkout(paths, [self._source]).items()
            for name in names
        }

    def _current_stamps(self) -> list[tuple[int, int] | None]:
        return [stamp_of(f"{folder}/index") for folder in self._indexes]

    @property
    def may_be_stale(self) -> bool:
        return self._stamps != self._current_stamps()

    def refresh(self) -> list[str]:
        """Read the indexes again if they changed, and return the names with a new stand-in."""
        if not self.may_be_stale:
            return []
        self._stamps, changed = self._current_stamps(), []
        for folder, (checkout, names) in self._indexes.items():
            try:
                staged = self._reader.staged(folder, repository.common_folder(folder), names)
            except UnreadableError:  # git in the sandbox cannot read it either
                continue
            for inner, (mode, content) in staged.items():
                name = f"{checkout}/{inner}"[len(self._source) + 1 :]
                state = FileState.of(mode, content)
                if stat.S_ISREG(mode) and self.states.get(name, state) != state:
                    self.states[name] = state
                    changed.append(name)
        return changed
