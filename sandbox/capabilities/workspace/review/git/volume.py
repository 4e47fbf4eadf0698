"""What the review of each repository in one volume needs to know."""

import posixpath
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from fumehood.capabilities.workspace.review.git.trees import Tree


class ReviewedVolume(NamedTuple):
    root: str | None  # the host folder that it stands for, if any
    before: Tree  # what was last agreed with the host
    after: Tree
    state_dir: Path
    is_protected: Callable[[str], bool]
    lifted: Collection[str]  # the paths that filesystem.write exempts from protection

    def name_of(self, folder: str, path: str) -> str | None:
        """The name for a path that a file in `folder` gives, or None if it lies elsewhere."""
        root = (self.root or "").rstrip("/")
        whole = posixpath.normpath(posixpath.join(f"{root}/{folder}", path))
        return whole[len(root) + 1 :] if f"{whole}/".startswith(f"{root}/") else None
