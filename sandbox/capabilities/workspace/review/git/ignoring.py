"""What git ignored when the sandbox started. No rule that a command wrote since then counts."""

import contextlib
import functools
import os
import posixpath
from collections.abc import Sequence
from typing import NamedTuple

import regex

from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.workspace.review.git import trees
from fumehood.capabilities.workspace.review.git.trees import HostTree, Tree
from fumehood.policies.gitignore import Rule, parse_line
from fumehood.runtimes.git import repository
from fumehood.runtimes.git.config_files import GitConfig, callers_config
from fumehood.runtimes.git.errors import UnreadableError
from fumehood.runtimes.git.index_file import MAX_INDEX_BYTES, DamagedIndexError, whole_index
from fumehood.runtimes.hostfs.files import read_text
from fumehood.runtimes.hostfs.subtrees import Subtrees, all_parents

MAX_RULES_BYTES = 1 << 20  # of one file; a larger one ignores nothing
MAX_MATCH_SECONDS = 2.0  # for one path; a slower file ignores nothing from then on


class RuleFile:
    """The patterns of one file, for paths below `folder`."""

    def __init__(self, folder: str, content: bytes, ignores_case: bool) -> None:
        self._skipped = len(os.fsencode(folder)) + 1
        self._rules: list[Rule] = []
        self._flags = regex.DOTALL | (regex.IGNORECASE if ignores_case else 0)
        self._compiled: dict[bool, tuple[regex.Pattern[bytes], list[bool]]] = {}
        for line in content.removeprefix(b"\xef\xbb\xbf").split(b"\n"):
            if rule := parse_line(line.removesuffix(b"\r")):
                self._rules.append(rule)

    def verdict(self, path: bytes, is_folder: bool) -> bool | None:
        """Whether the last pattern that matches ignores the path, or None if none matches."""
        if is_folder not in self._compiled:
            rules = [rule for rule in reversed(self._rules) if is_folder or not rule.only_folders]
            joined = b"|".join(b"(%s)" % rule.expression for rule in rules) or b"(?!)"
            self._compiled[is_folder] = (
                regex.compile(joined, self._flags),
                [rule.ignores for rule in rules],
            )
        expression, verdicts = self._compiled[is_folder]
        try:
            found = expression.fullmatch(path[self._skipped :], timeout=MAX_MATCH_SECONDS)
        except TimeoutError:
            self._rules, self._compiled = [Rule(b".*", False, False)], {}
            return False
        return verdicts[found.lastindex - 1] if found and found.lastindex else None


class _Folder(NamedTuple):
    rules: Sequence[RuleFile] = ()  # the strongest first
    checkouts: Sequence[str] = ()  # whose indexes may track what is in it
    ignores_case: bool = False
    is_ignored: bool = False
    is_new: bool = False


class IgnoreRules:
    """Tells which paths of a volume were ignored in `start`, and are not tracked in `after` either.

    `root` is the host folder that the volume stands for, if there is one. The caller's global rules
    then count too, and so does a repository that lies around that folder.
    """

    def __init__(self, start: Tree, after: Tree, root: str | None) -> None:
        self._start, self._after, self._root = start, after, (root or "").rstrip("/")
        # Paths here are absolute, with "" for the top of the file system.
        self._folders: dict[str, _Folder] = {}
        self._tracked = functools.cache(self._read_tracked)
        self._top = (root and repository.enclosing_checkout(root)) or self._root

    def is_ignored(self, name: str, is_folder: bool) -> bool:
        if not name:
            return False
        path = f"{self._root}/{name}"
        above = self._folder(path.rpartition("/")[0])
        is_ignored = self._folder(path).is_ignored if is_folder else _matches(above, path, False)
        return is_ignored and not self.is_tracked(name)

    def is_tracked(self, name: str) -> bool:
        path = f"{self._root}/{name}"
        checkouts = self._folder(path.rpartition("/")[0]).checkouts
        return any(self._is_tracked(top, path) for top in checkouts)

    def _folder(self, path: str) -> _Folder:
        missing = []
        while path not in self._folders and path != self._top:
            missing.append(path)
            path = path.rpartition("/")[0]
        if path not in self._folders:
            self._folders[path] = self._entered(_Folder(), path)
        folder = self._folders[path]
        for each in reversed(missing):
            folder = folder._replace(is_ignored=_matches(folder, each, True))
            folder = self._folders[each] = self._entered(folder, each)
        return folder

    def _entered(self, folder: _Folder, path: str) -> _Folder:
        """Add what the folder at `path` says of its own content."""
        if not folder.is_new and not self._exists(self._start, path):
            folder = folder._replace(is_new=True)
        if not folder.is_new and (git_folder := self._git_folder(self._start, path)):
            folder = self._checkout(path, git_folder)
        elif not folder.is_ignored and self._git_folder(self._after, path):
            folder = folder._replace(checkouts=(*folder.checkouts, path))
        if folder.is_new or folder.is_ignored:
            return folder
        if content := self._read(self._start, f"{path}/.gitignore"):
            own = RuleFile(path, content, folder.ignores_case)
            folder = folder._replace(rules=(own, *folder.rules))
        return folder

    def _checkout(self, path: str, git_folder: str) -> _Folder:
        """The top of a repository, where the rules of one around it end."""
        common = os.fsdecode(self._read(self._start, f"{git_folder}/commondir") or b"").strip()
        common = posixpath.normpath(posixpath.join(git_folder, common))
        config = callers_config(path, git_folder) if self._root else GitConfig()
        config.reader = lambda name: os.fsdecode(self._read(self._start, name) or b"")
        config.read(f"{common}/config", git_folder)
        if (named := config.last("core.excludesfile")) is None:
            named = config.user_folder and f"{config.user_folder}/ignore"
        contents = [self._read(self._start, f"{common}/info/exclude")]
        if named:
            file = posixpath.normpath(posixpath.join(f"{path}/", os.path.expanduser(named)))
            contents.append(self._read(self._start, file, follows_links=True))
        ignores_case = (config.last("core.ignorecase") or "").lower() in ("true", "yes", "on", "1")
        rules = [RuleFile(path, content, ignores_case) for content in contents if content]
        return _Folder(rules, [path], ignores_case)

    def _git_folder(self, tree: Tree, checkout: str) -> str | None:
        path = f"{checkout}/.git"
        if not self._exists(tree, path):
            return None
        if (pointer := self._read(tree, path) or b"").startswith(b"gitdir:"):
            path = posixpath.normpath(posixpath.join(checkout, os.fsdecode(pointer[7:]).strip()))
            # A pointer that a command wrote must not make the host read elsewhere.
            if tree is not self._start and self._name(path) is None:
                return None
        return path if self._exists(tree, f"{path}/HEAD") else None

    def _is_tracked(self, checkout: str, path: str) -> bool:
        if not (tracked := self._tracked(checkout)):
            return True  # with a damaged index, any file may be
        return any(path[len(checkout) + 1 :] in each for each in tracked)

    def _read_tracked(self, checkout: str) -> tuple[set[str], Subtrees] | None:
        """The tracked files with their folders, and the folders that a sparse index stands for."""
        names = set[str]()
        for tree in (self._start, self._after):
            if folder := self._git_folder(tree, checkout):
                try:
                    entries = whole_index(functools.partial(self._read_index, tree, folder))
                except DamagedIndexError:
                    if tree is self._start:
                        return None
                    continue
                names.update(os.fsdecode(entry.name) for entry in entries)
        return names | all_parents(names), Subtrees(n[:-1] for n in names if n.endswith("/"))

    def _read_index(self, tree: Tree, folder: str, leaf: str) -> bytes | None:
        return self._read(tree, f"{folder}/{leaf}", MAX_INDEX_BYTES)

    def _name(self, path: str) -> str | None:
        """The name in the volume, or None for a path of the host outside it."""
        return path[len(self._root) + 1 :] if f"{path}/".startswith(f"{self._root}/") else None

    def _exists(self, tree: Tree, path: str) -> bool:
        if (name := self._name(path)) is None:
            return os.path.lexists(path)
        return not name or tree.lookup(name) is not None

    def _read(
        self, tree: Tree, path: str, limit: int = MAX_RULES_BYTES, follows_links: bool = False
    ) -> bytes | None:
        with contextlib.suppress(OSError, UnreadableError):
            if (name := self._name(path)) is not None:
                return trees.read(tree, name, limit)
            if follows_links:
                return os.fsencode(read_text(path))
            with Beneath(os.path.dirname(path)) as folder:
                return trees.read(HostTree(folder), os.path.basename(path), limit)
        return None


def _matches(folder: _Folder, path: str, is_folder: bool) -> bool:
    """Whether the rules that hold in a folder ignore one of its entries."""
    if folder.is_ignored:
        return True
    if not folder.rules or "/.git/" in f"{path}/":
        return False
    encoded = os.fsencode(path)
    verdicts = (rules.verdict(encoded, is_folder) for rules in folder.rules)
    return next((verdict for verdict in verdicts if verdict is not None), False)
