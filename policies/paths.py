"""Questions about absolute, normalised paths that need no file system."""

from collections.abc import Iterable


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies under it."""
    return path == folder or path.startswith(folder + "/") or folder == "/"


def within_any(path: str, folders: Iterable[str]) -> bool:
    folders = tuple(folders)
    return path.startswith(folders) and any(within(path, folder) for folder in folders)


def outermost(paths: Iterable[str]) -> tuple[str, ...]:
    """Drop each path that lies under another."""
    kept: list[str] = []
    for path in sorted(paths, key=lambda path: path.split("/")):
        if not kept or not within(path, kept[-1]):
            kept.append(path)
    return tuple(kept)


def between(folder: str, path: str) -> list[str]:
    """The folders under `folder` that hold `path`, outermost first."""
    folders, end = [], len(folder)
    while (end := path.find("/", end + 1)) > 0:
        folders.append(path[:end])
    return folders
