"""The blocking work at both ends of a sandbox's life. None of it runs on the hub."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass

from fumehood.config import SandboxConfig
from fumehood.holder.housekeeping import tidy_before_start
from fumehood.policies.errors import PolicyError, StartError, StateError
from fumehood.policies.model import Policy
from fumehood.policies.spec import ContainerSpec
from fumehood.prepare import prepare
from fumehood.runtimes import select
from fumehood.runtimes.adapter import Container, Runtime, Site
from fumehood.runtimes.guest.wire import GuestFacts
from fumehood.store import sandboxes
from fumehood.store.folder import Store
from fumehood.store.identity import this_program


@dataclass(frozen=True)
class Started:
    config: SandboxConfig
    store: Store
    site: Site
    name: str | None
    policy: Policy
    spec: ContainerSpec
    container: Container
    guest: GuestFacts


def start(config: SandboxConfig, runtime: str | Runtime, store: Store, name: str | None) -> Started:
    prepared = prepare(config)
    if config.expect_policy and config.expect_policy != prepared.policy.digest:
        raise PolicyError(
            f"the effective policy is {prepared.policy.digest}, but only {config.expect_policy} "
            "was approved. `fumehood policy show`, with the same options, prints what it holds."
        )
    tidy_before_start(store, config)
    site = Site(store.path, os.urandom(8).hex())
    store.db.write(lambda db: sandboxes.insert(db, site.sandbox_id, name, this_program()))
    try:
        container, guest = select.start(runtime, prepared.spec, site)
    except BaseException as error:
        with contextlib.suppress(StateError):  # the first failure is the one to tell
            store.db.write(lambda db: sandboxes.delete(db, site.sandbox_id))
        if isinstance(error, OSError):
            raise StartError(
                f"the sandbox could not start: {error}. Check the free space in {store.path}, "
                "and the limits on open files and processes (ulimit -n, ulimit -u)."
            ) from None
        raise
    return Started(config, store, site, name, prepared.policy, prepared.spec, container, guest)


def tear_down(started: Started, once_dead: Callable[[], None]) -> None:
    try:
        started.container.destroy()
    finally:
        once_dead()
    with contextlib.suppress(StateError):  # a later start clears the row, once we have exited
        started.store.db.write(lambda db: sandboxes.delete(db, started.site.sandbox_id))
