"""The launcher's steps that mount a sandbox's volumes in the stage."""

from collections.abc import Callable, Iterator, Mapping

from fumehood.policies.disk import ROOT_VOLUME
from fumehood.policies.mounts import IdMaps
from fumehood.policies.paths import outermost
from fumehood.runtimes.launcher import (
    INERT,
    MEMORY_FOLDER,
    NODEV,
    READ_ONLY,
    VOLUMES_FOLDER,
    Step,
)
from fumehood.runtimes.linux.generated import Generated
from fumehood.runtimes.linux.leftovers import DISK_FOLDER
from fumehood.runtimes.linux.plan import Plan
from fumehood.runtimes.linux.volumes import VolumePlan

# With `volatile` an unmount does not wait for the disk. What must last is synced when committed.
_OPTIONS = "userxattr,volatile"


def disk_folder(plan: Plan) -> str:
    """Where writes go, seen from the stage, which lies in the sandbox's folder."""
    return f"{MEMORY_FOLDER if plan.disk.is_in_memory else '..'}/{DISK_FOLDER}"


def upper_name(index: int) -> str:
    return f"upper-{index}"


def volume_in_stage(plan: Plan, path: str) -> str:
    return f"{VOLUMES_FOLDER}/{[volume.path for volume in plan.disk.volumes].index(path)}"


def overlay_steps(
    plan: Plan, slot: Callable[[IdMaps | None], int | str], programs: Mapping[str, str]
) -> Iterator[Step]:
    """`slot` gives the user namespace that ID-maps a mount."""
    disk = disk_folder(plan)
    yield ("mkdir", disk, 0o700)
    if plan.disk.is_in_memory:
        yield ("send", disk)
    for index, volume in enumerate(plan.disk.volumes):
        upper, target = f"{disk}/{upper_name(index)}", f"{VOLUMES_FOLDER}/{index}"
        yield from _entry_steps(plan, volume, upper, volume.generated.top)
        is_plain = not plan.disk.can_overlay and not volume.lowers
        generated = upper if is_plain else f"{MEMORY_FOLDER}/generated-{index}"
        for path, entry in volume.generated:
            yield from _entry_steps(plan, volume, f"{generated}/{path}", entry)
        yield ("owner", plan.identity.uid, plan.identity.gid)
        if volume.path == ROOT_VOLUME:
            yield from (("copy", source, generated + path) for path, source in programs.items())
        flags = NODEV if volume.path == ROOT_VOLUME and plan.spec.allows_set_id else INERT
        if is_plain:
            yield ("bind", upper, target, flags, "", 1)
            continue
        lowers = [generated] if volume.generated else []
        if emptied := outermost(f"/{path}" for path in volume.generated.emptied):
            # Overlayfs merges a folder with no layer below one that has a file by that name.
            lowers.append(f"{MEMORY_FOLDER}/emptied-{index}")
            yield from (("file", lowers[-1] + path, "") for path in emptied)
        for number, (source, ids, folders) in enumerate(volume.lowers):
            # The names are short because all the options must fit in one page.
            yield ("bind", source, f"{index}-{number}", READ_ONLY, slot(ids), 1)
            lowers += (f"{index}-{number}/{folder}" for folder in folders)
        work = f"{disk}/work-{index}"
        yield ("mkdir", work, 0o700)
        yield ("mkdir", target, 0o755)
        layers = f"lowerdir={':'.join(lowers)},upperdir={upper},workdir={work}"
        yield ("mount", "overlay", target, flags, f"{layers},{_OPTIONS}")


def _entry_steps(plan: Plan, volume: VolumePlan, path: str, entry: Generated) -> Iterator[Step]:
    who, (uid, gid) = plan.identity, volume.ids.outside(*entry.owner)
    yield ("owner", who.uid if uid is None else uid, who.gid if gid is None else gid)
    if entry.kind == "directory":
        yield ("mkdir", path, entry.mode)
    elif entry.kind == "symlink":
        yield ("link", path, entry.text)
    else:
        yield ("file", path, entry.text, entry.mode & 0o777)
