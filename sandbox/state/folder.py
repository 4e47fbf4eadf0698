"""A state folder, opened once in each program."""

import os
import threading
import weakref
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from fumehood.base.settings.locations import configured_state_dir
from fumehood.policies.errors import StateError
from fumehood.state import space
from fumehood.state.registry.database import Database
from fumehood.state.spool import Spool

if TYPE_CHECKING:
    from fumehood.base.results import StreamName
    from fumehood.runtimes.layers.store import LayerStore
    from fumehood.state.audit.log import AuditLog


class StateFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.growth = 0  # bytes that this program has added since it last pruned
        self._output = f"{path}/output"
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = path.stat()
            if status.st_uid != os.geteuid():
                raise PermissionError("it belongs to another user")
            if status.st_mode & 0o077:
                if status.st_mode & 0o1000:
                    raise PermissionError("it is a folder that all users share")
                path.chmod(0o700)
            Path(self._output).mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            fix = "Set FUMEHOOD_STATE_DIR to a folder of your own"
            if error.errno in space.FULL:
                fix = "Its disk is full: free some space, or use another FUMEHOOD_STATE_DIR"
            raise StateError(
                f"cannot use the state folder {path} ({error.strerror or error}). {fix}."
            ) from None
        self.db = Database(path / "registry.db")

    @cached_property
    def audit_log(self) -> "AuditLog":
        # Imported late, so that `exec` starts faster.
        from fumehood.state.audit.log import AuditLog  # noqa: PLC0415

        return AuditLog(self.path)

    @cached_property
    def layers(self) -> "LayerStore":
        # Imported late, so that `exec` starts faster.
        from fumehood.runtimes.layers.store import LayerStore  # noqa: PLC0415

        return LayerStore(self.path)

    def spool(self, pid: int, stream: "StreamName") -> Spool:
        return Spool(f"{self._output}/{pid}.{stream}")


_open: "weakref.WeakValueDictionary[Path, StateFolder]" = weakref.WeakValueDictionary()
_opening = threading.Lock()
os.register_at_fork(
    before=_opening.acquire, after_in_parent=_opening.release, after_in_child=_opening.release
)


def open_store(path: str | os.PathLike[str]) -> StateFolder:
    resolved = Path(os.path.realpath(os.path.expanduser(path)))
    with _opening:
        store = _open.get(resolved)
        if store is None or not resolved.is_dir() or store.db.is_replaced():
            store = _open[resolved] = StateFolder(resolved)
        return store


def default_store() -> StateFolder:
    return open_store(configured_state_dir())
