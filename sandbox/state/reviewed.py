"""Remembers the changes that `fumehood diff` saw, so that `fumehood apply` writes no later ones.

Each command takes the changes anew, and the sandbox may have gone on between the two.
"""

import contextlib
import json
import os
import time
from collections.abc import Callable
from pathlib import Path

from fumehood.policies.errors import UsageError
from fumehood.policies.escaping import short_list
from fumehood.state.folder import StateFolder

_KEEP_SECONDS = 90 * 24 * 3600


def note(
    store: StateFolder,
    sandbox_id: str,
    shown: dict[str, str],
    everything: Callable[[], dict[str, str]],
) -> None:
    """Record the digests of what was shown.

    The first diff records those of the other changes too: the user chose not to look at them.
    """
    path, earlier = _path(store, sandbox_id), _read(store, sandbox_id)
    digests = (everything() if earlier is None else earlier) | shown
    path.parent.mkdir(mode=0o700, exist_ok=True)
    for other in path.parent.iterdir():
        with contextlib.suppress(FileNotFoundError):
            if other.stat().st_mtime < time.time() - _KEEP_SECONDS:
                other.unlink()
    staged = path.with_suffix(f".{os.getpid()}")
    staged.write_text(json.dumps(digests))
    staged.replace(path)


def refuse_others(
    store: StateFolder, sandbox_id: str, name: str, digests: Callable[[], dict[str, str]]
) -> None:
    if (seen := _read(store, sandbox_id)) is None:
        return
    if unseen := [path for path, digest in digests().items() if seen.get(path) != digest]:
        raise UsageError(
            f"nothing was applied: {short_list(unseen)} changed after the last diff. Look again "
            f"with `fumehood diff {name}` and then apply, or leave that out with --exclude."
        )


def hand_over(store: StateFolder, stopped_id: str, started_id: str) -> None:
    """A sandbox that is started again has a new id, but the same changes."""
    with contextlib.suppress(FileNotFoundError):
        _path(store, stopped_id).replace(_path(store, started_id))


def forget(store: StateFolder, sandbox_id: str) -> None:
    _path(store, sandbox_id).unlink(missing_ok=True)


def _read(store: StateFolder, sandbox_id: str) -> dict[str, str] | None:
    try:
        return dict(json.loads(_path(store, sandbox_id).read_text()))
    except FileNotFoundError:
        return None
    except ValueError:  # cut short by a crash
        return {}


def _path(store: StateFolder, sandbox_id: str) -> Path:
    return store.path / "reviewed" / sandbox_id
