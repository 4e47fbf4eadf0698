"""Copies the time zone's file into a sandbox whose root lacks it."""

import contextlib
import os
from collections.abc import Mapping

from fumehood.base.hub.loop import in_worker
from fumehood.base.rpc.operations import FileOperations
from fumehood.capabilities.files.jobs import run_job, write_own_file
from fumehood.policies.facts import ZONE_FOLDER, TimeZone
from fumehood.policies.resolved import ResolvedPolicy
from fumehood.runtimes.host.time_zone import time_zone


async def provide_time_zone(
    files: FileOperations, policy: ResolvedPolicy, env: Mapping[str, str], has_host_root: bool
) -> dict[str, str]:
    """Copy the zone's file in if need be. Return the variables to add to the sandbox's `env`."""
    zone = await in_worker(_zone_to_look_for, policy, env, has_host_root)
    if zone is None or (zone.name and await _exists(files, f"{ZONE_FOLDER}/{zone.name}")):
        return {}
    copy = await write_own_file(files, "localtime", zone.rules, "time zone")
    return {"TZ": f":{copy}"}


def _zone_to_look_for(
    policy: ResolvedPolicy, env: Mapping[str, str], has_host_root: bool
) -> TimeZone | None:
    zone = time_zone(policy, env)
    if zone is None or not zone.rules:
        return None
    return None if has_host_root and os.path.isfile(f"{ZONE_FOLDER}/{zone.name}") else zone


async def _exists(files: FileOperations, path: str) -> bool:
    with contextlib.suppress(OSError):
        await run_job(files, "read", path, 0, 1)
        return True
    return False
