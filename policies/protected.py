"""Workspace paths that the host later runs or trusts."""

import fnmatch
import os
import re
from collections.abc import Sequence

NAMES = frozenset(
    {
        *(".bash_login", ".bash_logout", ".bash_profile", ".bashrc", ".envrc", ".profile"),
        *(".zlogin", ".zprofile", ".zshenv", ".zshrc", ".ripgreprc"),
        *(".gitconfig", ".gitmodules", ".husky", ".pre-commit-config.yaml", ".gitlab-ci.yml"),
        *(".devcontainer", ".devcontainer.json", ".idea", ".vscode"),
        *(".agents", ".codex", ".cursor", ".mcp.json", ".synaps"),
    }
)
# Folders of which only some entries are protected.
PARTS = {
    ".claude": ("agents", "commands", "hooks", "skills", "settings*.json"),
    ".gemini": ("settings.json",),
    ".github": ("actions", "workflows"),
}
# The protected names in a git folder, and in those of its submodules and linked worktrees.
GIT_CONFIGS = frozenset({"config", "config.worktree"})
GIT_PARTS = GIT_CONFIGS | {"commondir", "gitdir", "hooks"}
# The entries by which git recognises a folder as a git folder.
GIT_SHAPE = frozenset({"head", "objects", "refs", "commondir", "worktrees"})
# Packages ship editor settings that nobody opens, so only git's files are protected in these.
PACKAGE_FOLDERS = frozenset({"node_modules", "site-packages"})

_PART_PATTERNS = {
    folder: re.compile("|".join(map(fnmatch.translate, patterns)))
    for folder, patterns in PARTS.items()
}


def is_protected(relative_path: str | os.PathLike[str]) -> bool:
    """Whether a workspace path is, or lies under, a protected one: any case, any depth.

    A `.git` itself counts, since a file or link of that name redirects git. Paths that are
    protected only because a repository's config names them cannot be known here.
    """
    parts = os.path.normpath(relative_path).casefold().split("/")
    for index, name in enumerate(parts):
        rest = parts[index + 1 :]
        if name in NAMES or (name == ".git" and _in_git_folder(rest)):
            return True
        if name in PARTS and rest and _PART_PATTERNS[name].match(rest[0]):
            return True
    return False


def context_of(root: str) -> str:
    """The special folder (".git" or a key of PARTS) that `root`'s entries count as in, or ""."""
    folded = root.casefold()
    if folded.endswith("/.git") or "/.git/" in folded:
        return ".git"
    return leaf if (leaf := os.path.basename(folded)) in PARTS else ""


def _in_git_folder(parts: Sequence[str]) -> bool:
    if not parts or parts[0] in GIT_PARTS:
        return True
    # A submodule's name may span folders, so err towards protecting.
    return parts[0] in ("modules", "worktrees") and not GIT_PARTS.isdisjoint(parts[2:])
