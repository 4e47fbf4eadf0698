"""Folders for work in progress, in the state folder. Those of a killed program go later."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def scratch_folder(state_dir: Path) -> Iterator[str]:
    """An empty folder that is removed afterwards."""
    remove_abandoned(state_dir)
    (top := state_dir / "scratch").mkdir(mode=0o700, exist_ok=True)
    with _locked(top, fcntl.LOCK_SH):
        folder = tempfile.mkdtemp(dir=top)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned(state_dir: Path) -> None:
    """Remove all scratch folders, unless one is in use."""
    top = state_dir / "scratch"
    with contextlib.suppress(OSError), _locked(top, fcntl.LOCK_EX | fcntl.LOCK_NB):
        for folder in top.iterdir():
            shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)
