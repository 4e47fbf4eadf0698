"""Removes the empty files and folders that a sandbox made on the host as mount points."""

import contextlib
import os
import stat
from collections.abc import Iterator

from fumehood.capabilities.files.beneath import Beneath, reachable
from fumehood.capabilities.workspace.host_files import writing
from fumehood.capabilities.workspace.host_files.states import is_placeholder
from fumehood.runtimes.hostfs.subtrees import add_parents
from fumehood.state.registry import held
from fumehood.state.registry.database import Database


def remove(db: Database, sandbox_id: str, with_folders: bool = True) -> None:
    """Remove a sandbox's placeholders, except any that the user wrote in or another sandbox uses.

    A folder is removed if it is empty, and was made for files that are held.
    """
    made = [row for row in held.placeholders(db, sandbox_id) if with_folders or not row[1]]
    emptied: set[str] = set()
    with Beneath(os.sep) as root:
        for path, is_folder in made:
            with contextlib.suppress(OSError), _opened_up(os.path.dirname(path)):
                if is_folder:
                    is_unused = path in emptied or bool(held.paths_under(db, path))
                else:
                    is_unused = is_placeholder(root.entry(path[1:]))
                if is_unused and not held.is_placeholder_of_another(db, sandbox_id, path):
                    writing.remove(root, path[1:], is_folder)
                    add_parents(emptied, path)
    held.forget_placeholders(db, sandbox_id, [path for path, _ in made])


@contextlib.contextmanager
def _opened_up(folder: str) -> Iterator[None]:
    """Give an ordinary caller back, for a moment, the rights that a command took from a folder."""
    with contextlib.ExitStack() as stack:
        parent, parts = None, [] if os.access(folder, os.W_OK | os.X_OK) else folder.split("/")
        for part in parts:
            parent = os.open(part or "/", os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            stack.callback(os.close, parent)
            found = os.fstat(parent)
            if found.st_uid == os.geteuid() and ~found.st_mode & stat.S_IRWXU:
                os.chmod(reachable(parent), found.st_mode | stat.S_IRWXU)
                stack.callback(os.chmod, reachable(parent), stat.S_IMODE(found.st_mode))
        yield
