"""Operations behind `changes()`. The holder keeps the manifest; the caller does the rest."""

import asyncio
from typing import Any

from fumehood.base.hub.loop import in_worker
from fumehood.capabilities.files.entries import ANY_DEPTH, Entry
from fumehood.capabilities.files.jobs import read_entries
from fumehood.capabilities.workspace.manifest import CLOCK_TICK
from fumehood.capabilities.workspace.places import Places, places_of
from fumehood.holder.own_service import OwnService
from fumehood.holder.sandbox import HeldSandbox, operation
from fumehood.policies.errors import UsageError
from fumehood.runtimes.host.survey import Survey


@operation
async def changes_find(sandbox: HeldSandbox) -> dict[str, Any]:
    guard, workspace = sandbox.workspace, sandbox.started.spec.workspace
    if not workspace:
        raise UsageError("changes() needs a workspace; open the sandbox with workspace=FOLDER")
    if not guard.manifest:
        raise UsageError(
            f"changes in a {workspace.mode} workspace are not tracked. Set filesystem.workspace "
            'to "overlay", or open a "read-write" one with track_changes=True (--track-changes).'
        )
    await guard.before_command()
    listing = await read_entries(OwnService(sandbox), "list", workspace.path, ANY_DEPTH)
    suspects = await in_worker(guard.manifest.suspects, listing)
    if suspects:
        await asyncio.sleep(CLOCK_TICK)  # content is fetched after this, so no write goes unseen
    places = await in_worker(_surveyed_places, sandbox)
    originals = str(guard.originals) if workspace.mode == "read-write" else None
    return {"places": places, "originals": originals, "suspects": suspects}


def _surveyed_places(sandbox: HeldSandbox) -> Places:
    spec = sandbox.started.spec
    assert spec.workspace
    if spec.workspace.mode == "read-write":
        return places_of(spec)
    survey = Survey(spec.workspace.path, sandbox.store.path)
    linked = survey.linked(survey.refresh(), spec.sharing.hooks, [spec.workspace.path])
    return places_of(spec, linked.paths)


@operation
async def changes_settle(sandbox: HeldSandbox, paths: list[list[Any]]) -> None:
    """These are now alike on both sides: each a name, its entry inside, and the host's."""
    if manifest := sandbox.workspace.manifest:
        for name, inside, host in paths:
            manifest.settle(name, inside and Entry(*inside), host and Entry(*host))
        await asyncio.sleep(CLOCK_TICK)
