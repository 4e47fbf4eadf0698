"""Finds a folder's repositories, and the paths that its protected names lead to."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fumehood.policies import protected
from fumehood.policies.paths import between, within, within_any
from fumehood.runtimes.git import repository
from fumehood.runtimes.host.credentials import WORKSPACE_CREDENTIAL_LEAF, is_workspace_credential
from fumehood.runtimes.host.folder_index import UNLISTED, FolderFindings, FolderIndex
from fumehood.runtimes.host.scan import Scan
from fumehood.runtimes.hostfs.cache_file import CacheFile
from fumehood.runtimes.hostfs.files import links_and_target

_KIND = "survey 1"  # raise the number when `_examine` changes what it finds
_REPOSITORY, _PROTECTED, _CREDENTIAL = "r", "p", "c"


class SurveyResult(NamedTuple):
    """What a survey found, as absolute paths."""

    repositories: list[str]  # checkouts, and bare ones
    protected: list[str]  # the outermost that are protected by their name
    credentials: list[str]
    is_complete: bool  # False if a folder could not be listed


class LinkedPaths(NamedTuple):
    """The files that are protected because a protected link or a git setting leads to them."""

    paths: set[str]
    inodes: set[int]  # of protected files that have hard links


class Survey:
    """A cached scan of one host folder. Package folders are not entered."""

    def __init__(self, root: str, state_dir: str | Path) -> None:
        self._root, self._cache = root, Path(state_dir, "cache", "folders")
        self._context = protected.context_of(root)
        self._index = FolderIndex(root, self._cache, _KIND, self._examine)

    def cached(self) -> SurveyResult:
        """The last scan, updated near the top. Fast at any size, but may miss a new, deep path."""
        return self._by_kind(self._index.cached())

    def refresh(self) -> SurveyResult:
        """An exact result, which costs one lstat for each folder."""
        return self._by_kind(self._index.refresh())

    def linked(
        self, found: SurveyResult, hooks: Sequence[str], trees: Sequence[str]
    ) -> LinkedPaths:
        """Follow the protected paths' links, and git's settings, as far as they stay in `trees`.

        `hooks` holds the caller's own core.hooksPath.
        """
        scan = Scan("find protected paths", 'Use a smaller workspace, or make it "read-only".')
        linked, seen = LinkedPaths(set(), set()), set[str]()
        by_name, pending = set(found.protected), list(found.protected)
        for top in found.repositories:
            by_name.update(parts := list(repository.control_paths(top)))
            pending += (*parts, *repository.named_by_configs(top, parts, hooks))
        while pending:
            for path in links_and_target(pending.pop()):
                # A link to the workspace, or above it, must not make all of it protected.
                if path in seen or within(self._root, path) or not within_any(path, trees):
                    continue
                seen.add(path)
                if by_name.isdisjoint((path, *between("", path))):
                    linked.paths.add(path)
                pending += _links_below(path, linked.inodes, scan)
        return self._with_earlier(linked, found.is_complete)

    def _with_earlier(self, linked: LinkedPaths, is_complete: bool) -> LinkedPaths:
        """Keep earlier results while a folder is unreadable, so chmod cannot hide a link."""
        file = CacheFile(self._cache, self._root, f"linked {_KIND}")
        earlier = file.read() or set()
        if not is_complete:
            linked.paths.update(earlier)
        if linked.paths != earlier:
            file.write(linked.paths)
        return linked

    def _by_kind(self, findings: Iterable[str]) -> SurveyResult:
        kinds: dict[str, list[str]] = {_REPOSITORY: [], _PROTECTED: [], _CREDENTIAL: []}
        is_complete = True
        for finding in findings:
            if finding.endswith(UNLISTED):
                is_complete = False
            else:
                kinds[finding[0]].append(f"{self._root}/{finding[1:]}".rstrip("/"))
        return SurveyResult(kinds[_REPOSITORY], kinds[_PROTECTED], kinds[_CREDENTIAL], is_complete)

    def _examine(self, folder: str, entries: list[os.DirEntry[str]]) -> FolderFindings:
        prefix, listing = f"{folder}/" if folder else "", FolderFindings([], [])
        above = folder.rpartition("/")[2].casefold() or self._context
        shape = set()
        for entry in entries:
            leaf, name = entry.name.casefold(), prefix + entry.name
            if leaf == ".git":
                listing.findings.append(_REPOSITORY + folder)
            elif (
                leaf in protected.NAMES
                or (above in protected.PARTS and protected.is_protected(f"{above}/{leaf}"))
                or (leaf in protected.PARTS and entry.is_symlink())
            ):
                listing.findings.append(_PROTECTED + name)
            elif entry.is_dir(follow_symlinks=False):
                if leaf not in protected.PACKAGE_FOLDERS and leaf != "__pycache__":
                    listing.folders.append(name)
            elif WORKSPACE_CREDENTIAL_LEAF.match(entry.name) and is_workspace_credential(name):
                listing.findings.append(_CREDENTIAL + name)
            if leaf in protected.GIT_SHAPE:
                shape.add(leaf)
        if shape >= {"head", "objects", "refs"}:
            listing.findings.append(_REPOSITORY + folder)
            listing.folders[:] = (n for n in listing.folders if n[len(prefix) :] not in shape)
        return listing


def _links_below(top: str, inodes: set[int], scan: Scan) -> Iterator[str]:
    """The symbolic links in a folder, at any depth. Adds the hard links to `inodes`."""
    pending = [top]
    while pending:
        try:
            status = os.lstat(path := pending.pop())
        except OSError:
            continue
        if stat.S_ISDIR(status.st_mode) and os.access(path, os.R_OK | os.X_OK):
            pending += (entry.path for entry in scan.entries(path))
        elif stat.S_ISLNK(status.st_mode) and path != top:
            yield path
        elif stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
            inodes.add(status.st_ino)
