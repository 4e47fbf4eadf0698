"""A repository's files as a commit has them. It is read with libgit2, so no hook or filter runs."""

import errno
import os
import re
import shlex
from collections.abc import Iterator

import pygit2
from pygit2.enums import FileMode, RepositoryOpenFlag

from fumehood.policies.audit.files import LINKED_SETTINGS, MAX_BYTES, Entry, Files
from fumehood.policies.errors import PolicyError
from fumehood.policies.paths import within
from fumehood.policies.reading import TooLargeError

MAX_LINKS = 40  # in one path, as in Linux


class Revision(Files):
    """A path outside the repository is read from the disk, since no commit can have changed it."""

    def __init__(self, revision: str, near: str) -> None:
        """`near` is a file or a folder in the repository."""
        self._repository = _repository_of(near)
        self._top = os.path.realpath(self._repository.workdir)
        try:
            self._tree = self._repository.revparse_single(revision).peel(pygit2.Commit).tree
        except (KeyError, ValueError, pygit2.GitError):
            raise PolicyError(
                f"git has no commit {revision!r:.80} in {self._top}. Check the name. In a shallow "
                "clone, fetch the branch first, and give it as git:origin/main."
            ) from None

    def real(self, path: str) -> str:
        done, links = "/", 0
        pending = os.path.join(os.getcwd(), path).split("/")[::-1]
        while pending:
            here = os.path.normpath(os.path.join(done, pending.pop()))
            if (target := self._link(here)) is None:
                done = here
            elif (links := links + 1) > MAX_LINKS:
                raise PolicyError(f"{path} leads through a loop of links")
            else:
                done = "/" if target.startswith("/") else done
                pending += target.split("/")[::-1]
        return done

    def is_file(self, path: str) -> bool:
        if not within(real := self.real(path), self._top):
            return super().is_file(real)
        return isinstance(self._object(real), pygit2.Blob)

    def raw(self, path: str) -> bytes:
        if not within(real := self.real(path), self._top):
            return super().raw(real)
        if not isinstance(blob := self._object(real), pygit2.Blob):
            raise FileNotFoundError(errno.ENOENT, "The commit has no such file")
        if blob.size > MAX_BYTES:
            raise TooLargeError
        return blob.data

    def entries(self, folder: str) -> Iterator[Entry]:
        real = self.real(folder)
        if within(real, self._top) and isinstance(tree := self._object(real), pygit2.Tree):
            for entry in tree:
                name, is_link = entry.name or "", entry.filemode == FileMode.LINK
                is_folder = entry.filemode == FileMode.TREE
                yield Entry(name, is_folder or (is_link and name in LINKED_SETTINGS), is_link)

    def _link(self, path: str) -> str | None:
        if not within(path, self._top):
            return os.readlink(path) if os.path.islink(path) else None
        found = self._object(path)
        is_link = isinstance(found, pygit2.Blob) and found.filemode == FileMode.LINK
        return os.fsdecode(found.read_raw()) if found is not None and is_link else None

    def _object(self, path: str) -> pygit2.Object | None:
        found: pygit2.Object = self._tree
        folder = self._top
        for name in filter(None, path.removeprefix(self._top).split("/")):
            if not isinstance(found, pygit2.Tree) or "\0" in name or name not in found:
                return None
            found, folder = found[name], os.path.join(folder, name)
            if found.filemode == FileMode.COMMIT:
                found = _submodule_tree(folder, found.id)
        return found


def is_tracked(path: str) -> bool:
    """Whether git has this file in its index."""
    try:
        repository = _repository_of(path)
        top = os.path.realpath(repository.workdir)
        return os.path.relpath(os.path.realpath(path), top) in repository.index
    except (PolicyError, pygit2.GitError):
        return False


def _repository_of(path: str) -> pygit2.Repository:
    """The repository that has the path. The path's own links may be part of the change."""
    folder = os.path.abspath(path)
    if within(folder, here := os.getcwd()):
        while folder != here and os.path.realpath(folder) != folder:
            folder = os.path.dirname(folder)
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    try:
        repository = pygit2.Repository(folder)
    except pygit2.GitError as cause:
        problem = f"no git repository can be read for {path}: {cause}"
        if foreign := re.search("repository path '(.*?)/?' is not owned", str(cause), re.S):
            trust = f"git config --global --add safe.directory {shlex.quote(foreign[1])}"
            problem += f". Run this as its owner or, if you trust it, run `{trust}`"
        raise PolicyError(problem) from None
    if not repository.workdir:
        raise PolicyError(f"{path} is in a bare repository; run this in a checkout")
    return repository


def _submodule_tree(folder: str, commit: pygit2.Oid) -> pygit2.Tree:
    try:
        return pygit2.Repository(folder, RepositoryOpenFlag.NO_SEARCH)[commit].peel(pygit2.Tree)
    except (KeyError, pygit2.GitError):
        raise PolicyError(
            f"the submodule {folder} lacks its commit {commit}. Fetch that there."
        ) from None
