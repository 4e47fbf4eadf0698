"""Which new workspace paths could make the host run something. `git init` makes none."""

import posixpath
import re
from typing import Protocol

from fumehood.files.entries import Entry
from fumehood.policies import protected

MAX_TEXT = 64 << 10
ASIDE = re.compile(r"\.blocked-[0-9a-f]{6}\Z")
SHAPE = frozenset({"head", "objects", "refs", "commondir"})  # what makes a folder git's

# Packages ship editor settings, and nobody opens an editor there. Git still looks.
_PACKAGES = frozenset({"node_modules", "site-packages"})
_SECTION = re.compile(r'\[([A-Za-z]+)( "[^"\\]*")?\]')
_SETTING = re.compile(r"([A-Za-z][\w-]*)(?:[ \t]*=[ \t]*([^\\]*))?")
_INERT = re.compile(
    r"""core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks
        |precomposeunicode|autocrlf|eol|safecrlf|quotepath|sparsecheckout(cone)?)
    | extensions\.(objectformat|refstorage|worktreeconfig|partialclone|relativeworktrees)
    | remote\.(fetch|push|mirror|tagopt|prune|promisor|partialclonefilter|gh-resolved)
    | branch\.(merge|rebase|description|vscode-merge-base) | submodule\.active | index\.sparse
    | user\.(name|email) | (commit|tag)\.gpgsign | init\.defaultbranch | pull\.(rebase|ff)
    | push\.(default|autosetupremote) | gc\.auto | (color|advice)\.\w+""",
    re.VERBOSE,
)
_ADDRESSES = re.compile(r"(remote|submodule)\.(push)?url|branch\.(push)?remote")
_PLAIN_ADDRESS = re.compile(r"(?!.*::)[\w/.~][^\"]*")  # `ext::` names a program


class View(Protocol):
    """A tree, seen without following links."""

    root: str

    def entry(self, name: str) -> Entry | None: ...

    def start_of(self, name: str, size: int) -> bytes: ...


def role(view: View, name: str) -> str | None:
    """A git folder's part, ".git", "named" for the other protected paths, or None."""
    parts, folded = name.split("/"), name.casefold().split("/")
    for at, part in enumerate(folded):
        if part in protected.GIT_PARTS and _is_git_folder(view, parts[:at]):
            return part
    if folded[-1] == ".git":
        return ".git"
    if ".git" in folded or not _PACKAGES.isdisjoint(folded):
        return None
    stand_in = view.entry(name) if folded[-1] in protected.PARTS else None
    is_linked = stand_in is not None and stand_in.kind == "symlink"
    return "named" if is_linked or protected.is_protected(name) else None


def _is_git_folder(view: View, parts: list[str]) -> bool:
    """By its shape too: git also obeys a bare repository that it finds itself in."""

    def has(*leaves: str) -> bool:
        return all(view.entry("/".join([*parts, leaf])) for leaf in leaves)

    if parts and parts[-1].casefold() == ".git":
        return True
    if has("objects", "refs"):
        return in_git_data("/".join(parts)) or has("HEAD")
    return has("commondir", "HEAD")


def in_git_data(name: str) -> bool:
    return "/.git/" in f"/{name.casefold()}/"


def hazards(view: View, entry: Entry, its_role: str) -> frozenset[str]:
    """Empty if it can run nothing. For git's config, the settings that might."""
    itself = frozenset({"\n"})  # no line of a config
    folder, leaf = posixpath.split(entry.name)
    if entry.kind == "directory":
        return itself if its_role == "named" else frozenset()
    if ASIDE.search(leaf) and entry.kind == "file":
        return frozenset()
    if entry.kind != "file" or its_role == "named":
        return itself
    if its_role == "hooks":
        return frozenset() if leaf.endswith(".sample") else itself
    if entry.size > MAX_TEXT:
        return itself
    try:
        text = view.start_of(entry.name, MAX_TEXT).decode(errors="replace")
    except PermissionError:
        return itself
    if its_role in ("config", "config.worktree"):
        return _risky_settings(view, text, folder)
    if its_role == ".git":
        named = text.removeprefix("gitdir: ").rstrip("\n")
        target = _resolved(view, folder, named)
        return frozenset() if target and in_git_data(target) else itself
    of_worktree = in_git_data(folder) and folder.split("/")[-2:-1] == ["worktrees"]
    return frozenset() if of_worktree and (its_role == "gitdir" or text == "../..\n") else itself


def _resolved(view: View, folder: str, named: str) -> str | None:
    """The real folder of the workspace that a file in `folder` names."""
    root = view.root
    if named.startswith(f"{root}/"):
        folder, named = "", named[len(root) + 1 :]
    if not re.fullmatch(r"(\.\./)*+(?!/)(?!.*\.\.).+", named):
        return None
    target = posixpath.normpath(posixpath.join(folder, named))
    found = None if target.startswith("..") or "\0" in target else view.entry(target)
    return target if found and found.kind == "directory" else None


def _risky_settings(view: View, text: str, folder: str) -> frozenset[str]:
    """Only the plain form that git itself writes is understood; any other line is risky."""
    risky, section = set(), "?"
    for raw in text.split("\n"):
        line = raw.strip(" \t")
        if not line or line[0] in "#;":
            continue
        if header := _SECTION.fullmatch(line):
            section = header[1].lower()
            continue
        if line[0] == "[":
            section = "?"
        setting = _SETTING.fullmatch(line)
        key, value = (f"{section}.{setting[1].lower()}", setting[2] or "") if setting else ("", "")
        if key == "core.worktree":  # a submodule's, which must stay in the workspace
            inert = bool(re.fullmatch(r"[\w./-]+", value) and _resolved(view, folder, value))
        elif _ADDRESSES.fullmatch(key):
            inert = bool(_PLAIN_ADDRESS.fullmatch(value))
        else:
            inert = bool(_INERT.fullmatch(key))
        if not inert:
            risky.add(f"[{section}] {line}")
    return frozenset(risky)


def came_with_clone(name: str) -> str | None:
    """The `.git` that, if it is new too, excuses `name`: a clone's own files run nothing here."""
    found = re.match(r"(?s)(.+?)/(\.github/|\.gitmodules\Z)", name)
    return f"{found[1]}/.git" if found and not protected.is_protected(found[1]) else None
