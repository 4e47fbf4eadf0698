"""Fits a sandbox's settings to the snapshot that it starts from. It reads nothing."""

from pathlib import Path

from fumehood.base.settings.resolved import SavedDisk, Settings
from fumehood.policies.errors import UsageError
from fumehood.policies.resolved import ResolvedPolicy, plain_copy, text_digest
from fumehood.runtimes.select import ENGINE_RUNTIMES


def hiding_of(policy: ResolvedPolicy) -> str:
    """A digest that is equal for policies that hide the same paths of a workspace."""
    return text_digest(repr((tuple(policy.filesystem.hide), policy.filesystem.toolchains)))


def fitted(settings: Settings) -> Settings:
    """The settings with their snapshot's image and workspace. Raises UsageError if they clash."""
    if not isinstance(saved := settings.snapshot, SavedDisk):
        return settings
    disk, image = saved.disk, saved.disk.image and saved.disk.image.name
    if settings.image not in (None, image):
        made_on = f"the image {image!r}" if image else "the host's system folders"
        raise UsageError(
            f"the snapshot was made on {made_on}, so it cannot run on the image "
            f"{settings.image!r}. Give no image, also in FUMEHOOD_IMAGE and the config file."
        )
    check_runtime(settings, settings.runtime_name)
    if disk.workspace and settings.policy.filesystem.workspace == "read-only":
        raise UsageError(
            "the snapshot holds a workspace, which runs as an overlay, and the policy's is "
            'read-only. Set filesystem.workspace to "overlay", which also leaves the host\'s '
            "folder as it is, or take the snapshot with workspace=False."
        )
    workspace = settings.workspace or (Path(disk.workspace) if disk.workspace else None)
    return settings._replace(image=image, workspace=workspace)


def check_runtime(settings: Settings, runtime: str) -> None:
    """Refuse to lay what was written over the host's system folders on an engine's own image."""
    saved = settings.snapshot
    if isinstance(saved, SavedDisk) and not saved.disk.image and runtime in ENGINE_RUNTIMES:
        raise UsageError(
            f"the snapshot was made on the host's system folders, which {runtime} cannot show. "
            "Start it on a local runtime such as builtin, or prepare it again on an image."
        )


def warnings_for(given: Settings) -> list[str]:
    """Tell a caller who named a folder to write to that nothing will reach it unasked."""
    saved, is_shared = given.snapshot, given.policy.filesystem.workspace == "read-write"
    if isinstance(saved, SavedDisk) and saved.id and saved.disk.workspace and given.workspace:
        return is_shared * [
            f"{given.workspace} shows the snapshot's files as an overlay, so no write reaches the "
            'host until it is applied. Set filesystem.workspace to "overlay" to say so.'
        ]
    return []


def with_overlay(policy: ResolvedPolicy) -> ResolvedPolicy:
    return plain_copy(policy, filesystem=policy.filesystem._replace(workspace="overlay"))
