"""The private copies and stand-ins that a sandbox sees in place of the host's files."""

import os
import shutil
import stat
from pathlib import Path

from fumehood.policies.paths import within
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.site import Site

COPIES, _STAND_INS = "copies", "stand-ins"


def copy_paths(spec: ContainerSpec, site: Site, with_folders: bool) -> dict[str, str]:
    """Where the private copy of each writable host path lies. A socket or a FIFO needs none."""
    folder = os.path.realpath(site.folder / COPIES)
    return {
        source: f"{folder}/{number}"
        for number, source in enumerate(spec.writable)
        if os.path.isfile(source) or (with_folders and os.path.isdir(source))
    }


def make_copies(spec: ContainerSpec, paths: dict[str, str], owner: tuple[int, int] | None) -> None:
    """Create the private copies. A folder gets only its mount points; the holder fills it."""
    for source, copy in paths.items():
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        if os.path.isfile(source):
            shutil.copyfile(source, copy)
        else:
            os.makedirs(copy, exist_ok=True)
            _make_mount_points(spec, source, copy)
        os.chmod(copy, stat.S_IMODE(os.stat(source).st_mode) & 0o777)
        if owner:
            for path in (Path(copy), *Path(copy).rglob("*")):
                os.chown(path, *owner)


def _make_mount_points(spec: ContainerSpec, source: str, copy: str) -> None:
    points = {bind.target: os.path.isdir(bind.source) for bind in spec.shown}
    for point, is_folder in (points | dict.fromkeys(spec.scratch, True)).items():
        for target in spec.writable[source]:
            if point != target and within(point, target):
                path = Path(copy + point.removeprefix(target))
                (path if is_folder else path.parent).mkdir(parents=True, exist_ok=True)
                path.touch()


def stand_in_paths(spec: ContainerSpec, site: Site) -> dict[str, str]:
    """For each hidden path that has a stand-in, the file or folder to mount over it."""
    if not spec.stand_ins:
        return {}
    folder = os.path.realpath(site.folder / _STAND_INS)
    return {
        hidden: f"{folder}/{number}"
        for number, hidden in enumerate(spec.hidden)
        if any(within(path, hidden) for path in spec.stand_ins)
    }


def make_stand_ins(spec: ContainerSpec, site: Site) -> None:
    """Write the stand-ins, readable by all, since the sandbox's user may not be the caller."""
    for hidden, cover in stand_in_paths(spec, site).items():
        for path, (mode, content) in spec.stand_ins.items():
            file = Path(cover + path.removeprefix(hidden))
            if not within(path, hidden) or any(map(os.path.islink, (file, *file.parents))):
                continue
            file.parent.mkdir(parents=True, exist_ok=True)
            for folder in file.parents:
                if within(str(folder), cover):
                    folder.chmod(0o755)
            if stat.S_ISLNK(mode) and path != hidden:
                file.symlink_to(os.fsdecode(content))
            else:
                file.write_bytes(content)
                file.chmod(0o755 if mode & stat.S_IXUSR else 0o644)


def remove_copies(site: Site) -> None:
    """Remove the private copies with `rm`, which copes with trees too deep for shutil.rmtree."""
    if os.path.isdir(folder := site.folder / COPIES):
        # Imported late: subprocess is slow to load, and most sandboxes have no copies.
        import subprocess  # noqa: PLC0415

        script = 'rm -rf "$0" || { chmod -R u+rwx "$0"; rm -rf "$0"; }'
        subprocess.run(["/bin/sh", "-c", script, folder], capture_output=True, cwd="/")
