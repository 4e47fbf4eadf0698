"""Fetches named files from a running sandbox, for reviews whose one side is in no layer."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from fumehood.base.file_errors import file_error
from fumehood.base.hub.bridge import off_loop
from fumehood.base.rpc.operations import FileOperations
from fumehood.capabilities.files.receiving import name_list, receive
from fumehood.capabilities.workspace.mirrored.fetched import ContentStore
from fumehood.capabilities.workspace.review.versions import Version


async def fetch(
    files: FileOperations, root: str, names: Iterable[str], scratch: Path
) -> dict[str, Version]:
    """The versions of those names below `root` that exist. They are kept in a file in `scratch`."""
    store = await off_loop(lambda: ContentStore(scratch))
    if wanted := sorted(names):
        await receive(files, store, "pick", root, names=name_list(wanted))
    for entry in store.unreadable:
        why = f"{os.strerror(entry.error)}, so its changes are unknown"
        raise file_error(entry.error, os.path.join(root, entry.name), why)

    return {
        name: Version(kept.entry, partial(store.open, kept)) for name, kept in store.fetched.items()
    }
