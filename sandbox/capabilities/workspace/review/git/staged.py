"""What an index holds for each path, and how a sandbox's changes to it merge with the host's."""

import os
from collections.abc import Iterable, Mapping

from fumehood.capabilities.workspace.review.git import trees
from fumehood.capabilities.workspace.review.git.sent_objects import SentObjects
from fumehood.capabilities.workspace.review.git.trees import Tree, join
from fumehood.runtimes.git import fsck
from fumehood.runtimes.git.errors import UnreadableError
from fumehood.runtimes.git.index_file import (
    INTENT_TO_ADD,
    MAX_INDEX_BYTES,
    SKIP_WORKTREE,
    DamagedIndexError,
    IndexEntry,
    whole_index,
)
from fumehood.runtimes.hostfs.subtrees import all_parents

Entries = tuple[IndexEntry, ...]  # of one path: none, one, or the sides of a conflict
Index = dict[bytes, Entries]

_FOLDER = 0o040000


def read_index(tree: Tree, folder: str, objects: SentObjects) -> Index:
    try:
        entries = whole_index(lambda leaf: trees.read(tree, join(folder, leaf), MAX_INDEX_BYTES))
    except DamagedIndexError as error:
        raise UnreadableError(str(error)) from None
    index: Index = {}
    for entry in entries:
        if entry.mode != _FOLDER:
            if len(sides := (*index.get(entry.name, ()), entry)) > 3:
                raise UnreadableError("its index is damaged")
            index[entry.name] = sides
    # A sparse index has one entry for a whole folder.
    if folders := [entry for entry in entries if entry.mode == _FOLDER]:
        listed = objects.ask("tree_changes", [(None, entry.id) for entry in folders])
        for entry, files in zip(folders, listed, strict=True):
            for name, (each,) in as_index(files).items():
                path = entry.name + name
                index[path] = (each._replace(name=path, flags=SKIP_WORKTREE),)
    return index


def as_index(files: Mapping[str, tuple[int, str] | None]) -> Index:
    """The answer of `tree_changes` in the form of an index."""
    encoded = ((os.fsencode(name), file) for name, file in files.items())
    return {name: (IndexEntry(name, 0, *file, 0),) if file else () for name, file in encoded}


def content_of(entries: Entries | None) -> list[tuple[int, int, str, int]]:
    """What is staged for a path, without the stat data and the flags that are only hints."""
    return [(e.stage, e.mode, e.id, e.flags & INTENT_TO_ADD) for e in entries or ()]


def differing(before: Index, after: Index) -> set[bytes]:
    names = before.keys() | after.keys()
    return {n for n in names if content_of(before.get(n)) != content_of(after.get(n))}


def check(changed: Iterable[Entries]) -> None:
    """Raise UnreadableError for an entry that git itself would never write."""
    for entries in filter(None, changed):
        stages = [entry.stage for entry in entries]
        if stages != [0] and (0 in stages or stages != sorted(set(stages))):
            raise UnreadableError("its index is damaged")
        *folders, leaf = entries[0].name.split(b"/")
        faults = [fsck.entry_fault(name, _FOLDER, "1") for name in folders]
        faults += (fsck.entry_fault(leaf, entry.mode, entry.id) for entry in entries)
        if fault := next(filter(None, faults), None):
            raise UnreadableError(f"its index {fault}")


def updates(host: Index, agreed: Index, committed: Index, wanted: Index) -> Index:
    """The `wanted` entries that the host's index lacks, other than where the user staged their own.

    `committed` has the host's HEAD, for the paths that the move of that HEAD changes.
    """
    is_sparse = any(entry.flags & SKIP_WORKTREE for each in host.values() for entry in each)
    found = {}
    for name, entries in wanted.items():
        now = content_of(own := host.get(name, ()))
        is_untouched = now == content_of(agreed.get(name)) or (
            name in committed and now == content_of(committed[name])
        )
        if is_untouched and now != content_of(entries):
            # A flag that hides edits from `git status` is the user's alone to set on their files.
            kept = own[0].flags & ~INTENT_TO_ADD if own else 0
            taken = INTENT_TO_ADD | (SKIP_WORKTREE if is_sparse and not own else 0)
            found[name] = tuple(
                IndexEntry(*entry[:4], entry.flags & taken | (0 if entry.stage else kept))
                for entry in entries
            )
    return found


def has_file_as_folder(index: Index, changed: Iterable[bytes]) -> bool:
    """Whether one of the changed paths lies under another entry, or has one under it."""
    names = {os.fsdecode(name) for name, each in index.items() if each and not each[0].stage}
    clashes = names & all_parents(names)
    changed_names = set(map(os.fsdecode, changed))
    return bool(clashes & (changed_names | all_parents(changed_names)))
