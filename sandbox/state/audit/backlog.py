"""Audit entries that wait in files of their own, because their program could not lock the log.

The next program that writes the log adds them, with the times that they had.
"""

import contextlib
import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any


def add(folder: Path, entries: Sequence[dict[str, Any]]) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    draft = folder / f"{time.time_ns()}-{os.urandom(4).hex()}"
    try:
        draft.write_text(json.dumps(entries, default=str))
        draft.rename(draft.with_suffix(".json"))
    finally:
        draft.unlink(missing_ok=True)


def read(folder: Path) -> dict[Path, list[dict[str, Any]]]:
    """The entries of each file, oldest first. Remove a file once its entries are in the log."""
    found = {}
    with contextlib.suppress(FileNotFoundError):
        for name in sorted(name for name in os.listdir(folder) if name.endswith(".json")):
            with contextlib.suppress(ValueError):  # cut short by a power failure
                found[folder / name] = json.loads((folder / name).read_bytes())
    return found
