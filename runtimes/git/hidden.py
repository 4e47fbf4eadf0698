"""Finds out whether git has copies of the files that a policy hides. The results are cached."""

import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fumehood.runtimes.git import refs
from fumehood.runtimes.git.errors import UnreadableError
from fumehood.runtimes.git.objects import ObjectReader
from fumehood.runtimes.hostfs.cache_file import CacheFile, has_stable_ctime


class HiddenInGit(NamedTuple):
    """What git has of some hidden files and folders. Names are relative to the checkout."""

    staged: dict[str, tuple[int, bytes]]  # the mode and content of each file in the index
    in_history: list[str]  # the hidden names that the index or a recent commit holds


def describe(
    checkout: str, git_folder: str, common_folder: str, names: Sequence[str], cache: Path
) -> HiddenInGit:
    """Look the names up in the index and the history of HEAD and the branches.

    The answer, staged content included, is kept in the private folder `cache`.
    Raises UnreadableError if the repository cannot be read.
    """
    wanted = sorted(set(names))
    if not wanted:
        return HiddenInGit({}, [])
    index = _index_stamp(git_folder)
    commits = {*refs.branch_tips(common_folder).values(), refs.head(git_folder, common_folder)}
    tips = sorted(filter(None, commits))

    file = CacheFile(cache, checkout, f"hidden 1 {(git_folder, common_folder, wanted)!r}")
    cached = file.read()
    old_index, staged, old_tips, committed = cached or (None, {}, None, [])
    with contextlib.closing(ObjectReader()) as reader:
        if index is None or index != old_index:
            staged = reader.staged(git_folder, common_folder, wanted)
        if tips != old_tips:
            committed = sorted(reader.in_history(common_folder, tips, wanted))
    if (index, staged, tips, committed) != cached:
        file.write((index, staged, tips, committed))

    known = set(committed)
    for name in staged:
        while name:
            known.add(name)
            name = name.rpartition("/")[0]
    return HiddenInGit(staged, [name for name in wanted if name in known])


def untracked(checkout: str, git_folder: str, names: Sequence[str], cache: Path) -> list[str]:
    """The names that are not in the index, in the order given. Cached as `describe` is."""
    wanted = sorted(set(names))
    if not wanted:
        return []
    index = _index_stamp(git_folder)
    file = CacheFile(cache, checkout, f"tracked 1 {(git_folder, wanted)!r}")
    old_index, tracked = file.read() or (None, set())
    if index is None or index != old_index:
        with contextlib.closing(ObjectReader()) as reader:
            tracked = reader.tracked(git_folder, wanted)
        file.write((index, tracked))
    return [name for name in names if name not in tracked]


def _index_stamp(git_folder: str) -> tuple[int, ...] | None:
    """A value that changes whenever the index does, or None if the index is too new to tell."""
    now = time.time_ns()
    try:
        status = os.lstat(f"{git_folder}/index")
    except FileNotFoundError:
        return ()
    except OSError as error:
        raise UnreadableError(
            f"cannot read the git repository {git_folder!r}: {error.strerror}"
        ) from None
    stamp = status.st_ino, status.st_ctime_ns, status.st_mtime_ns, status.st_size
    return stamp if has_stable_ctime(status, now) else None
