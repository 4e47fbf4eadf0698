"""Stand-ins: what a sandbox is shown in place of a hidden file, so that git still works."""

import os
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

from fumehood.policies.errors import StartError
from fumehood.policies.escaping import short_list
from fumehood.policies.paths import within_any
from fumehood.policies.spec import StandIn
from fumehood.runtimes.git import repository
from fumehood.runtimes.git.config_secrets import redacted
from fumehood.runtimes.git.errors import UnreadableError
from fumehood.runtimes.hostfs.files import read_text

_MAX_NAMED = 5


def by_checkout(paths: Iterable[str], trees: Sequence[str]) -> dict[str, list[str]]:
    """Group the paths in `trees` by their git checkout, as names relative to that checkout."""
    found: dict[str, list[str]] = {}
    for path in paths:
        if within_any(path, trees):
            checkout = repository.enclosing_checkout(os.path.dirname(path))
            if checkout and "/.git/" not in f"{path.removeprefix(checkout)}/":
                found.setdefault(checkout, []).append(path[len(checkout) + 1 :])
    return found


def untracked(paths: Sequence[str], workspace: str, cache: Path) -> list[str]:
    """The paths that git does not track.

    All paths in an unreadable repository count as untracked.
    """
    tracked: set[str] = set()
    for checkout, names in by_checkout(paths, [workspace]).items():
        # Imported late: few starts hide files in a repository.
        from fumehood.runtimes.git import hidden  # noqa: PLC0415

        try:
            if folder := repository.git_folder(checkout):
                others = set(hidden.untracked(checkout, folder, names, cache))
                tracked.update(f"{checkout}/{name}" for name in names if name not in others)
        except UnreadableError:
            continue
    return [path for path in paths if path not in tracked]


def as_staged(
    checkout: str, names: list[str], cache: Path, warnings: list[str]
) -> dict[str, StandIn]:
    """Stand-ins for hidden, tracked files: their staged content, so that git sees no change."""
    # Imported late: few starts hide files in a repository.
    from fumehood.runtimes.git import hidden  # noqa: PLC0415

    if not (folder := repository.git_folder(checkout)):
        return {}
    try:
        known = hidden.describe(checkout, folder, repository.common_folder(folder), names, cache)
    except UnreadableError as error:
        raise StartError(
            f"{error}. filesystem.hide needs to know which files git tracks: "
            "mend the repository (`git fsck` says how), or hide nothing in it."
        ) from None
    if known.in_history:
        listed = short_list(known.in_history, _MAX_NAMED)
        warnings.append(
            f"filesystem.hide cannot hide what git's history holds: commands can read the "
            f"committed and staged versions of {listed} in {checkout!r}. Only your unstaged "
            "edits are hidden. Remove the file from the history, or replace the secret."
        )
    return {
        f"{checkout}/{name}": StandIn(mode, content)
        for name, (mode, content) in known.staged.items()
        if stat.S_ISREG(mode) or stat.S_ISLNK(mode)
    }


def without_tokens(configs: Iterable[str]) -> dict[str, StandIn]:
    """A stand-in without tokens for each of these git configs that contains one."""
    texts = {path: read_text(path) for path in configs}
    return {
        path: StandIn(stat.S_IFREG | 0o644, os.fsencode(shown))
        for path, text in texts.items()
        if (shown := redacted(text)) != text
    }
