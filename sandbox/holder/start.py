"""The blocking work at both ends of a sandbox's life. None of it runs on the hub."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass

from fumehood.config import SandboxConfig
from fumehood.policies.errors import FumehoodError, StartError
from fumehood.policies.model import Policy
from fumehood.policies.spec import ContainerSpec
from fumehood.prepare import prepare
from fumehood.runtimes import select
from fumehood.runtimes.adapter import Container, Runtime, Site
from fumehood.runtimes.guest.wire import GuestFacts
from fumehood.store import processes, sandboxes
from fumehood.store.folder import Store
from fumehood.store.identity import is_dead, this_program


@dataclass(frozen=True)
class Started:
    config: SandboxConfig
    store: Store
    site: Site
    policy: Policy
    spec: ContainerSpec
    container: Container
    guest: GuestFacts


def start(
    config: SandboxConfig, runtime: str | Runtime, store: Store, name: str | None = None
) -> Started:
    prepared = prepare(config)
    clear_abandoned(store)
    site = Site(store.path, os.urandom(8).hex())
    store.db.write(lambda db: sandboxes.insert(db, site.sandbox_id, name, this_program()))
    try:
        container, guest = select.start(runtime, prepared.spec, site)
    except BaseException as error:
        store.db.write(lambda db: sandboxes.delete(db, site.sandbox_id))
        if isinstance(error, OSError):
            raise StartError(
                f"the sandbox could not start: {error}. Check the free space in {store.path}, "
                "and the limits on open files and processes (ulimit -n, ulimit -u)."
            ) from None
        raise
    return Started(config, store, site, prepared.policy, prepared.spec, container, guest)


def tear_down(started: Started, once_dead: Callable[[], None]) -> None:
    try:
        started.container.destroy()
    finally:
        once_dead()
    started.store.db.write(lambda db: sandboxes.delete(db, started.site.sandbox_id))


def clear_abandoned(store: Store) -> list[sandboxes.SandboxRecord]:
    """Remove what the sandboxes of dead holders left, and give their records."""
    cleared = []
    for record in sandboxes.select(store.db, "holder != ?", this_program()):
        if is_dead(record.holder):
            try:
                _clear(store, record)
                cleared.append(record)
            except (OSError, FumehoodError) as error:  # its row stays, for a later try
                logging.getLogger("fumehood").warning("cannot clear %s: %s", record.id, error)
    return cleared


def _clear(store: Store, record: sandboxes.SandboxRecord) -> None:
    store.db.write(lambda db: processes.abandon(db, record.holder))
    select.clear(Site(store.path, record.id))
    store.db.write(lambda db: sandboxes.delete(db, record.id))
