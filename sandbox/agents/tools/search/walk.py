"""Walks a sandbox's folder in the order of its names, as git would see it. Links are not followed.

Paths here are absolute, with "" for the top of the file system.
"""

import asyncio
import collections
import errno
import os
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field

from fumehood.agents.tools.search.selection import Rules, is_ignored, rule_file
from fumehood.base.file_errors import FileError
from fumehood.base.rpc.operations import FileOperations
from fumehood.base.timeouts import Deadline
from fumehood.capabilities.files.batches import list_at_most, read_some
from fumehood.capabilities.files.entries import Entry, parents

MAX_DEPTH = 100
MAX_PATH_BYTES = 4000
MAX_FOLDER_ENTRIES = 500_000
MAX_RULES_BYTES = 128 << 10  # compiling rules cannot be interrupted
# A tree of this size is listed in one job. A larger one goes folder by folder, so that a huge
# ignored folder costs little.
_TREE_ENTRIES = 10_000
_TREE_DEPTH = 16
_RULES_AT_ONCE = 16 << 20
_OWN_RULES, _CHECKOUT_RULES = ".gitignore", ".git/info/exclude"
_NOT_FILES = ("/proc", "/sys", "/dev")


@dataclass
class LeftOut:
    """What a search did not look at, so that its reply can say so."""

    ignored: int = 0
    reasons: dict[str, str] = field(default_factory=dict)  # by path


@dataclass
class _Listing:
    folders: dict[str, list[Entry]]  # the entries of each, with their paths as their names
    rule_files: dict[str, bytes]


class Walk:
    def __init__(
        self, files: FileOperations, deadline: Deadline, left_out: LeftOut, follows_rules: bool
    ) -> None:
        self._files, self._deadline, self._left_out = files, deadline, left_out
        self._follows_rules = follows_rules

    async def files_in(self, root: str, workspace: str) -> AsyncGenerator[Entry, None]:
        rules = await self._rules_above(root, workspace) if self._follows_rules else []
        listing = await self._list(root, 1)
        async for entry in self._below(root, listing, rules, MAX_DEPTH):
            yield entry

    async def _rules_above(self, root: str, workspace: str) -> Rules:
        """The rules from the top of the repository, or else of the workspace, down to `root`."""
        above = [*parents(root), ""][::-1] if root else []
        wanted = [f"{f}/{leaf}" for f in above for leaf in (".git", _OWN_RULES, _CHECKOUT_RULES)]
        found = await self._read(wanted)
        tops = [f for f in above if f"{f}/.git" in found] or [f for f in above if f == workspace]
        rules: Rules = []
        for folder in above[above.index(tops[-1]) :] if tops else []:
            if is_ignored(rules, folder, True, self._deadline):
                break
            rules = _with_rules_of(folder, f"{folder}/.git" in found, found, rules)
        else:
            if not is_ignored(rules, root, True, self._deadline):
                return rules
        self._follows_rules = False  # whoever names an ignored folder wants what is in it
        return []

    async def _below(
        self, folder: str, listing: _Listing, rules: Rules, depth_left: int
    ) -> AsyncGenerator[Entry, None]:
        entries = sorted(listing.folders[folder])
        is_checkout = any(entry.name == f"{folder}/.git" for entry in entries)
        rules = _with_rules_of(folder, is_checkout, listing.rule_files, rules)
        await asyncio.sleep(0)  # lets a timeout or a cancellation in
        for entry in entries:
            path, is_folder = entry.name, entry.kind == "directory"
            if path == f"{folder}/.git" or path in _NOT_FILES:
                continue
            if is_ignored(rules, path, is_folder, self._deadline):
                self._left_out.ignored += 1
            elif entry.error:
                self._left_out.reasons[path] = os.strerror(entry.error)
            elif entry.kind == "file":
                yield entry
            elif is_folder and not depth_left:
                self._left_out.reasons[path] = f"over {MAX_DEPTH} folders deep"
            elif is_folder and (inner := await self._listing_of(path, listing)):
                async for below in self._below(path, inner, rules, depth_left - 1):
                    yield below

    async def _listing_of(self, folder: str, known: _Listing) -> _Listing | None:
        if folder in known.folders:
            return known
        for depth in (_TREE_DEPTH, 1):
            try:
                return await self._list(folder, depth)
            except FileError as error:
                why = str(error.strerror)
        self._left_out.reasons[folder] = why
        return None

    async def _list(self, top: str, depth: int) -> _Listing:
        most = MAX_FOLDER_ENTRIES if depth == 1 else _TREE_ENTRIES
        folders = collections.defaultdict[str, list[Entry]](list, {top: []})
        wanted = []
        for entry in await list_at_most(self._files, top or "/", depth, most):
            folder, _, leaf = (path := f"{top}/{entry.name}").rpartition("/")
            error = errno.ENAMETOOLONG if len(os.fsencode(path)) > MAX_PATH_BYTES else entry.error
            folders[folder].append(entry._replace(name=path, error=error))
            if error:
                continue
            if entry.kind == "directory" and entry.name.count("/") + 1 < depth:
                folders.setdefault(path, [])
            if self._follows_rules and leaf in (_OWN_RULES, ".git"):
                wanted.append(path if leaf == _OWN_RULES else f"{folder}/{_CHECKOUT_RULES}")
        return _Listing(folders, await self._read(wanted))

    async def _read(self, paths: Sequence[str]) -> dict[str, bytes]:
        """The content of those that exist. It is empty for anything but a readable file."""
        names, contents = [path[1:] for path in paths], dict[str, bytes]()
        room = _RULES_AT_ONCE
        while names and room > 0:
            found, done = await read_some(self._files, "/", names, MAX_RULES_BYTES, room)
            for entry, content in found:
                contents[f"/{entry.name}"] = content
                room -= len(content)
                if entry.error and entry.kind == "file":
                    why = f"its rules are not followed: {os.strerror(entry.error)}"
                    self._left_out.reasons[f"/{entry.name}"] = why
            del names[:done]
        return contents


def _with_rules_of(
    folder: str, is_checkout: bool, rule_files: dict[str, bytes], outer: Rules
) -> Rules:
    """The rules for a folder's entries. Those of a repository around it end at a checkout."""
    contents = (rule_files.get(f"{folder}/{leaf}") for leaf in (_OWN_RULES, _CHECKOUT_RULES))
    own = [rule_file(folder, content) for content in contents if content]
    return own if is_checkout else [*own, *outer]
