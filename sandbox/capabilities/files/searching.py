"""Finds what patterns match in a sandbox's folder."""

import posixpath
from collections.abc import Sequence

from fumehood.base.rpc.operations import FileOperations
from fumehood.capabilities.files.entries import ANY_DEPTH, Entry, parents
from fumehood.capabilities.files.globs import Glob
from fumehood.capabilities.files.jobs import read_entries
from fumehood.capabilities.files.sending import why_left_out


async def search(
    files: FileOperations, folder: str, globs: Sequence[Glob]
) -> tuple[list[str], dict[str, str]]:
    """Return the names to fetch, and the reason for each path that could not be searched."""
    found: dict[str, Entry] = {}
    for base in sorted({glob.base for glob in globs}):
        try:
            entries = await read_entries(files, "list", posixpath.join(folder, base), ANY_DEPTH)
        except (FileNotFoundError, NotADirectoryError):
            continue
        found |= {posixpath.join(base, entry.name).rstrip("/"): entry for entry in entries}
    found.pop("", None)
    names = {name for name in found if any(glob.matches(name) for glob in globs)}
    # A link that is named in a pattern was followed, so do not also fetch it as a link.
    followed = {name for glob in globs for name in (glob.base, *parents(glob.base))}
    names -= {above for above in followed if any(n.startswith(f"{above}/") for n in names)}
    unreadable = {
        name: why_left_out(entry)
        for name, entry in found.items()
        if entry.error and any(glob.may_match_in(name) for glob in globs)
    }
    return sorted(names - unreadable.keys()), unreadable
