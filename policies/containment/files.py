"""Compares the host's files that two policies show, let be written, and hide."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fumehood.policies import protected
from fumehood.policies.containment.excess import Excess, Host
from fumehood.policies.containment.hiding import Hiding
from fumehood.policies.paths import between, within
from fumehood.policies.schema import FilesystemPolicy

_READ, _WRITE, _HIDE = (("filesystem", key) for key in ("read", "write", "hide"))


class _Tree(NamedTuple):
    path: str
    is_writable: bool
    written: str  # the policy's entry; empty for the workspace

    def excess(self, why: str = "", *bounds: tuple[str, ...]) -> Excess:
        if not self.written:
            return Excess(("workspace",), f"has the workspace {self.path}{why}", bounds=bounds)
        key, verb = (_WRITE, "writes") if self.is_writable else (_READ, "reads")
        return Excess(key, f"{verb} the host's {self.written}{why}", self.written, bounds=bounds)


class Files:
    """What one policy shows of a host. The innermost tree that holds a path decides what it is."""

    def __init__(self, filesystem: FilesystemPolicy, host: Host) -> None:
        self.host, self.has_toolchains = host, filesystem.toolchains
        self.trees = {
            path: _Tree(path, is_writable, written)
            for is_writable, entries in ((False, filesystem.read), (True, filesystem.write))
            for written in entries
            if (path := host.locate(written))
        }
        if top := host.workspace:
            self.trees[top] = _Tree(top, filesystem.workspace == "read-write", "")
        self.patterns = filesystem.hide
        self.hiding = Hiding(filesystem.hide, self.trees, host)

    def tree_of(self, path: str) -> _Tree | None:
        """The tree that shows a path, unless a home that is not shown lies in between."""
        for folder in (path, *reversed(between("", path)), "/"):
            if folder in self.trees or folder in self.host.homes:
                return self.trees.get(folder)
        return None

    def lifts(self, path: str) -> bool:
        """Whether `filesystem.write` already names a path, or a protected folder that holds it."""
        if path in self.trees and self.trees[path].written:
            return self.trees[path].is_writable
        return posixpath.basename(path).casefold() not in protected.GIT_CONFIGS and any(
            tree.written
            and tree.is_writable
            and protected.is_protected("/".join(tree.path.split("/")[-2:]))
            and not tree.path.casefold().endswith("/.git")
            for tree in self.trees.values()
            if within(path, tree.path)
        )


def beyond(inner: Files, outer: Files) -> Iterator[Excess]:
    """The trees of `inner` that reach further, and what `outer` guards inside the others."""
    inside = []
    for tree in inner.trees.values():
        if excess := _tree_beyond(tree, outer) if tree.written else None:
            yield excess
        else:
            inside.append(tree)
    yield from _made_writable(inner, outer)
    yield from _credentials_shown(inside, inner, outer)
    yield from _uncovered(inside, inner, outer)


def _uncovered(trees: Iterable[_Tree], inner: Files, outer: Files) -> Iterator[Excess]:
    """What the patterns of `outer` hide, and `inner` shows in these trees or its toolchains."""
    at_stake = outer.hiding.beyond(inner.hiding)
    for tree in (*trees, *(_Tree(path, False, path) for path in inner.host.also_shown)):
        for pattern, is_whole in at_stake.uncovered_in(tree.path, inner.hiding):
            if is_whole and tree.path in inner.trees:
                yield tree.excess(f", which {pattern} hides", (*_HIDE, pattern))
            else:
                found = f"hides {'all of ' * (pattern in inner.patterns)}{pattern}"
                yield Excess(_HIDE, found, pattern, "guard")


def why_not_inside(folder: str, inner: Files, wider: FilesystemPolicy, host: Host) -> str | None:
    """Why a folder is not a plain part of those in `wider.read`, where `wider.hide` applies."""
    tops = [top for top in map(host.locate, wider.read) if top and within(folder, top)]
    if not tops:
        return "which lies outside ceiling.workspaces"
    top = max(tops, key=len)
    if _is_protected_in(top, folder):
        return "which is protected"
    hidden = Hiding(wider.hide, [top], host).uncovered_in(folder, inner.hiding)
    if pattern := next((pattern for pattern, is_whole in hidden if is_whole), None):
        return f"which {pattern} hides"
    homes = (home for home in host.homes if within(folder, home) and within(home, top))
    for home in (home for home in homes if home != folder):
        for path in host.credentials(home, [folder]):
            if (within(folder, path) or within(path, folder)) and not inner.hiding.hides(path):
                return "which holds credentials"
    return None


def _is_protected_in(tree: str, path: str) -> bool:
    """Whether the host runs or trusts a path, by its name inside the shown `tree`."""
    name = posixpath.join(protected.context_of(tree), posixpath.relpath(path, tree))
    return path != tree and protected.is_protected(name)


def _tree_beyond(tree: _Tree, outer: Files) -> Excess | None:
    around = outer.tree_of(tree.path)
    if not around:
        return tree.excess()
    if tree.is_writable and not around.is_writable:
        said = (*_READ, around.written) if around.written else ("filesystem", "workspace")
        return tree.excess("", said)
    if tree.is_writable and _is_protected_in(around.path, tree.path) and not outer.lifts(tree.path):
        return tree.excess(", which is protected")
    return None


def _made_writable(inner: Files, outer: Files) -> Iterator[Excess]:
    """An entry of `filesystem.read` inside a writable tree keeps that part read-only."""
    for tree in outer.trees.values():
        around = inner.tree_of(tree.path)
        is_opened = around and around.is_writable and around.path != tree.path
        if is_opened and not tree.is_writable and not inner.hiding.hides(tree.path):
            yield Excess(_READ, f"keeps {tree.written} read-only", tree.written, "guard")


def _credentials_shown(trees: Sequence[_Tree], inner: Files, outer: Files) -> Iterator[Excess]:
    """Credentials are hidden in a home, a repository or a workspace, but not in a part of one."""
    inside, kept = defaultdict(list), set(trees)
    for tree in (tree for tree in trees if tree.path not in outer.trees):
        for folder in between("", tree.path):
            inside[folder].append(tree)
    for around in outer.trees.values():
        # With toolchains, a workspace shows its credentials anyway.
        if around.path in inner.trees and (around.written or outer.has_toolchains):
            continue
        named = inside[around.path]
        for path in outer.host.credentials(around.path, [tree.path for tree in named]):
            showing = [tree for tree in named if within(tree.path, path)]
            if (
                (holding := inner.tree_of(path))
                and holding in kept
                and not inner.hiding.hides(path)
            ):
                showing.append(holding)
            for tree in showing:
                yield tree.excess(", which shows credentials that were hidden")
