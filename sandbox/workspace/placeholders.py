"""Removes what a sandbox put in the person's folders only to mount its own versions on."""

import contextlib
import os

from fumehood.files.beneath import Beneath
from fumehood.files.entries import parents
from fumehood.store import held
from fumehood.store.database import Database
from fumehood.workspace import writing
from fumehood.workspace.states import is_placeholder


def remove_all(db: Database, sandbox_id: str) -> None:
    """One that the person has written in is theirs. A folder goes if it held only these."""
    if not (made := held.placeholders(db, sandbox_id)):
        return
    emptied: set[str] = set()
    with Beneath(os.sep) as root:
        for path, is_folder in made:
            with contextlib.suppress(OSError):
                if path in emptied if is_folder else is_placeholder(root.entry(path[1:])):
                    writing.remove(root, path[1:], is_folder)
                    emptied.update(parents(path))
    held.forget_placeholders(db, sandbox_id)
