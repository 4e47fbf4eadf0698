"""Finds the holder of a sandbox that the registry names."""

import sys

from fumehood.service import Service
from fumehood.store.folder import Store


def service_for(store: Store, sandbox_id: str | None) -> Service | None:
    """None if the sandbox is gone."""
    if sandbox_id and "fumehood.holder.local" in sys.modules:  # else this program holds none
        from fumehood.holder.local import LocalService
        from fumehood.holder.sandbox import held

        if sandbox := held.get(sandbox_id):
            return LocalService(sandbox)
    return None
