"""The host folders that one sandbox may write, and which paths in them are protected."""

import os
from collections.abc import Iterable

from fumehood.capabilities.files.beneath import Beneath
from fumehood.capabilities.workspace.protection.paths import Protection
from fumehood.policies.paths import within, within_any
from fumehood.policies.spec import ContainerSpec


class WritableRoots:
    """Keeps each folder open. Paths are absolute."""

    def __init__(self, spec: ContainerSpec) -> None:
        self.trees = {root: Beneath(root) for root in spec.writable if os.path.isdir(root)}
        self.git_configs = set(spec.sharing.git_configs)  # watched for tokens to hide
        self.protection = Protection((), spec.sharing.lifted)
        self.protect(spec.sharing.protected)

    def locate(self, path: str) -> tuple[Beneath, str] | None:
        """The innermost folder that holds a path, and the path's name in it."""
        root = max((root for root in self.trees if within(path, root)), key=len, default=None)
        return (self.trees[root], path[len(root) + 1 :]) if root else None

    def protect(self, paths: Iterable[str]) -> None:
        """Protect those of the paths that lie inside a folder, whatever their names."""
        self.protection.add(p for p in paths if within_any(p, self.trees) and p not in self.trees)

    def close(self) -> None:
        for tree in self.trees.values():
            tree.close()
