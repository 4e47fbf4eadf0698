"""Checks a change to a running sandbox against the ceilings, and records a refusal."""

from collections.abc import Callable, Sequence

from fumehood.base.settings import ceilings
from fumehood.state.folder import StateFolder


async def check_hosts(store: StateFolder, sandbox_id: str, hosts: Sequence[str]) -> None:
    await _check(store, sandbox_id, "allow", lambda: ceilings.require_hosts(hosts))


async def check_forward(store: StateFolder, sandbox_id: str, all_users: bool) -> None:
    kinds = ["forwards", *["shared_forwards"] * all_users]
    await _check(store, sandbox_id, "forward", lambda: ceilings.require_approval(*kinds))


async def _check(store: StateFolder, sandbox_id: str, what: str, check: Callable[[], None]) -> None:
    await ceilings.if_bound(lambda: store.audit_log.noting_refusal(check, what, sandbox_id))
