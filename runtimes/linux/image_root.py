"""The steps that make an image the root: an overlay, whose upper layer is filled beforehand.

Every mount point, and each folder on the way to it, is made in the upper layer. It covers whatever
the image has there that is not a folder, so no link of the image's can lead a mount astray.
"""

import os
import stat
from collections.abc import Iterator

from fumehood.policies.mounts import DiskCopy, HostBind, ImageRoot
from fumehood.policies.paths import within_any
from fumehood.runtimes.launcher import INERT, READ_ONLY, ROOT_FOLDER, SCRATCH_FOLDER, Step
from fumehood.runtimes.linux.plan import Plan

LOWER, UPPER, _WORK = "lower/image", f"{SCRATCH_FOLDER}/root", f"{SCRATCH_FOLDER}/root-work"


def image_steps(plan: Plan, root: ImageRoot, slot: int | str) -> Iterator[Step]:
    """`slot` is the user namespace that ID-maps the image, if any."""
    points = dict(_mount_points(plan))
    files = {**root.files, **{path: "" for path, is_folder in points.items() if not is_folder}}
    folders = {path for path, is_folder in points.items() if is_folder}
    folders.update(path[:end] for path in (*points, *files) for end in _slashes(path))
    yield ("bind", root.source, LOWER, READ_ONLY, slot, 1)
    for folder in sorted(folders):
        yield ("mkdir", UPPER + folder, _mode(root.source + folder))
    for path, text in files.items():
        yield ("file", UPPER + path, text)
    yield ("mkdir", _WORK, 0o700)
    option = plan.identity.overlay_option(lower_may_change=False)
    layers = f"lowerdir={LOWER},upperdir={UPPER},workdir={_WORK},{option}"
    yield ("mount", "overlay", ROOT_FOLDER, INERT, layers)


def _mount_points(plan: Plan) -> Iterator[tuple[str, bool]]:
    """The mount points that lie in the image itself, and whether each is a folder."""
    outer: list[str] = []
    for mount in plan.mounts.mounts:
        if not within_any(mount.target, outer):
            outer.append(mount.target)
            is_file = isinstance(mount, HostBind | DiskCopy) and not os.path.isdir(mount.source)
            yield mount.target, not is_file
    if not within_any(plan.spec.cwd, outer):
        yield plan.spec.cwd, True


def _slashes(path: str) -> Iterator[int]:
    return (index for index, letter in enumerate(path) if letter == "/")


def _mode(path: str) -> int:
    try:
        mode = os.lstat(path).st_mode
    except OSError:
        return 0o755
    return mode & 0o1777 | 0o700 if stat.S_ISDIR(mode) else 0o755
