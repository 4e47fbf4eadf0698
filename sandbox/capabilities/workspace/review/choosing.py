"""Which changes a caller's `paths`, `exclude` and `ignored` select. No I/O."""

import os
from collections.abc import Collection, Sequence
from typing import Any

from fumehood.capabilities.files.entries import host_name
from fumehood.capabilities.workspace.review.versions import Change
from fumehood.policies.errors import UsageError
from fumehood.runtimes.hostfs.subtrees import Subtrees, all_parents


def relative_names(root: str, paths: Any) -> set[str]:
    """A caller's path or paths, relative to `root`, which is itself "."."""
    try:
        given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        if "" in given:  # perhaps an unset variable; it would select everything
            raise UsageError('a path is empty; write "." for the whole workspace')
        return {
            os.path.relpath(os.path.join(root, host_name(os.fspath(path))), root) for path in given
        }
    except TypeError:
        raise UsageError(f"give a path or a list of paths, not {paths!r}") from None


class Choice:
    """`changes` holds the selected changes, with the folders that they need made or removed."""

    def __init__(
        self,
        changes: Sequence[Change],
        ignored: Collection[str],
        git_paths: Collection[str],
        paths: set[str] | None,
        exclude: set[str],
        with_ignored: bool,
    ) -> None:
        named = (paths or set()) - {"."}
        known = {*(change.name for change in changes), *git_paths}
        if named and (unknown := named - known - all_parents(known)):
            raise UsageError(
                f"nothing changed at {min(unknown)!r}; give a path that is listed as changed"
            )
        self.with_ignored = with_ignored
        self._is_all, self._is_none = paths is None or "." in paths, "." in exclude
        self._named, self._excluded = Subtrees(named), Subtrees(exclude)
        # Naming `src` does not ask for the ignored files in it, unless they are all that changed.
        asked = Subtrees(named - _with_parents(known.difference(ignored, implied_folders(changes))))
        wanted = {
            change.name
            for change in changes
            if self.includes(change.name)
            and (with_ignored or change.name not in ignored or change.name in asked)
        }
        self.changes = _with_their_folders(changes, wanted)

    def includes(self, name: str) -> bool:
        is_named = self._is_all or name in self._named
        return is_named and not self._is_none and name not in self._excluded


def _with_parents(names: set[str]) -> set[str]:
    return names | all_parents(names)


def implied_folders(changes: Sequence[Change]) -> set[str]:
    """The folders that are made or removed along with changes inside them."""
    holding = all_parents(change.name for change in changes)
    return {
        change.name
        for change in changes
        if change.name in holding and not (change.old and change.new)
    }


def _with_their_folders(changes: Sequence[Change], wanted: set[str]) -> list[Change]:
    """A new folder comes with the first thing in it, and an old one goes with the last."""
    implied = implied_folders(changes)
    inner = [change for change in changes if change.name not in implied]
    needed = all_parents(change.name for change in inner if change.new and change.name in wanted)
    emptied = wanted - all_parents(change.name for change in inner if change.name not in wanted)

    def is_chosen(change: Change) -> bool:
        if change.name in implied:
            return change.name in (needed if change.new else emptied)
        return change.name in wanted or (change.name in needed and not change.is_of_folder)

    return list(filter(is_chosen, changes))
