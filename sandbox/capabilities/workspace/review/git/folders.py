"""Sorts a volume's changed paths into those of each git folder, and all the others."""

import functools
import posixpath
from collections.abc import Iterable

from fumehood.capabilities.workspace.review.git import trees
from fumehood.capabilities.workspace.review.git.ignoring import IgnoreRules
from fumehood.capabilities.workspace.review.git.states import Agreed
from fumehood.capabilities.workspace.review.git.trees import Tree, join


def is_repository(tree: Tree, folder: str) -> bool:
    """Whether git would take the folder for a repository's own."""
    head = tree.lookup(join(folder, "HEAD"))
    has_head = head is not None and head.kind != "directory"
    return has_head and all(trees.is_folder(tree, join(folder, n)) for n in ("objects", "refs"))


def was_repository(agreed: Tree, folder: str) -> bool:
    return is_repository(agreed, folder) or folder in Agreed.read(agreed, folder).heads


def by_git_folder(
    before: Tree, after: Tree, root: str | None, names: Iterable[str]
) -> dict[str | None, list[str]]:
    """Group the names by the innermost git folder that they are or lie in, or else under None.

    A git folder is any folder named `.git`, a submodule's in one of those, or a bare repository
    that was there before. One that is new or tracked, as a test's data is, counts as plain files.
    """
    rules = functools.cache(lambda: IgnoreRules(before, before, root))

    def is_git_folder(folder: str, outer: str | None) -> bool:
        if outer is not None:
            is_module = folder.startswith(join(outer, "modules/")) or (
                folder.startswith(join(outer, "worktrees/")) and "/modules/" in folder[len(outer) :]
            )
            return is_module and (is_repository(after, folder) or was_repository(before, folder))
        if posixpath.basename(folder).casefold() == ".git":
            return trees.is_folder(before, folder) or trees.is_folder(after, folder)
        return is_repository(before, folder) and not rules().is_tracked(join(folder, "HEAD"))

    owners: dict[str, str | None] = {"": "" if is_git_folder("", None) else None}

    def owner(folder: str) -> str | None:
        missing = []
        while folder not in owners:
            missing.append(folder)
            folder = posixpath.dirname(folder)
        found = owners[folder]
        for each in reversed(missing):
            found = owners[each] = each if is_git_folder(each, found) else found
        return found

    groups: dict[str | None, list[str]] = {None: []}
    for name in names:
        folder, _, leaf = name.rpartition("/")
        groups.setdefault(owner(name if leaf.casefold() == ".git" else folder), []).append(name)
    return groups
