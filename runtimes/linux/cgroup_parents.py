"""Finds, for each controller, a cgroup in which the caller may make the sandbox's own."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fumehood.policies.paths import within

CONTROLLERS = ("memory", "pids", "cpu", "cpuacct", "cpuset")
_V2_CONTROLLERS = ("memory", "pids", "cpu")
_HOLDER_LEAF = "fumehood-holder"


class Place(NamedTuple):
    folder: Path
    version: int


class Hierarchy(NamedTuple):
    version: int
    root: str
    mount_point: Path
    options: frozenset[str]


def parse_hierarchies(mountinfo: str) -> Iterator[Hierarchy]:
    for line in mountinfo.splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind = filesystem.partition(" ")[0]
        if kind in ("cgroup", "cgroup2"):
            root, point = (
                re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), word)
                for word in mount.split(" ")[3:5]
            )
            options = frozenset(filesystem.rpartition(" ")[2].split(","))
            yield Hierarchy(2 if kind == "cgroup2" else 1, root, Path(point), options)


@functools.cache
def hierarchies() -> tuple[Hierarchy, ...]:
    return tuple(parse_hierarchies(os.fsdecode(Path("/proc/self/mountinfo").read_bytes())))


def places_of(membership: str, mounted: tuple[Hierarchy, ...]) -> dict[str, Place]:
    """Map each controller to a process's cgroup, given the text of its /proc/PID/cgroup."""
    places: dict[str, Place] = {}
    # The v2 line has no controller names and sorts first, so the v1 lines override it.
    for names, path in sorted(line.split(":", 2)[1:] for line in membership.splitlines()):
        controllers = set(names.split(",")) & set(CONTROLLERS) if names else set(_V2_CONTROLLERS)
        for name in controllers:
            places.pop(name, None)
        for hierarchy in mounted if controllers else ():
            holds = controllers <= hierarchy.options if names else hierarchy.version == 2
            if holds and within(path, hierarchy.root) and ".." not in path.split("/"):
                folder = hierarchy.mount_point / path.removeprefix(hierarchy.root).lstrip("/")
                places.update(dict.fromkeys(controllers, Place(folder, hierarchy.version)))
    return places


_recent_places = functools.lru_cache(maxsize=8)(places_of)  # the caller's cgroups seldom change


def places_of_process(pid: int | str) -> dict[str, Place]:
    try:
        with open(f"/proc/{pid}/cgroup", "rb", buffering=0) as file:
            return dict(_recent_places(os.fsdecode(file.read()), hierarchies()))
    except OSError:
        return {}


def usable_parents(own: dict[str, Place]) -> dict[str, Place]:
    v1 = {name: place for name, place in own.items() if place.version == 1 and name != "cpuset"}
    parents = {name: place for name, place in v1.items() if os.access(place.folder, os.W_OK)}
    unified = {name: place for name, place in own.items() if place.version == 2}
    if unified and (folder := _v2_parent(next(iter(unified.values())).folder)):
        enabled = _listed(folder / "cgroup.subtree_control")
        parents.update({name: Place(folder, 2) for name in unified if name in enabled})
    return parents


def _listed(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _is_ours(folder: Path) -> bool:
    return os.access(folder, os.W_OK) and os.access(folder / "cgroup.procs", os.W_OK)


def _is_delegated(folder: Path) -> bool:
    marks = {"user.delegate", "trusted.delegate"}  # the extended attributes that systemd sets
    return not _is_ours(folder.parent) or not marks.isdisjoint(os.listxattr(folder))


def _v2_parent(own: Path) -> Path | None:
    """Find a v2 cgroup under which the sandbox's own can be made.

    Except for the root, a v2 cgroup cannot both hold processes and limit its children. So a caller
    that is alone in a delegated cgroup moves itself into a leaf. Any other caller uses the parent
    of its cgroup.
    """
    if own.name == _HOLDER_LEAF:
        own = own.parent
    offered = [name for name in _listed(own / "cgroup.controllers") if name in _V2_CONTROLLERS]
    if offered and _is_ours(own):
        with contextlib.suppress(OSError):
            is_root = not (own / "cgroup.type").exists()
            is_alone = _listed(own / "cgroup.procs") == [str(os.getpid())]
            if not is_root and is_alone and _is_delegated(own):
                (own / _HOLDER_LEAF).mkdir(exist_ok=True)
                (own / _HOLDER_LEAF / "cgroup.procs").write_text("0")
            if is_root or not _listed(own / "cgroup.procs"):
                if not set(offered) <= set(_listed(own / "cgroup.subtree_control")):
                    (own / "cgroup.subtree_control").write_text(" ".join(f"+{n}" for n in offered))
                return own
    return own.parent if offered and _is_ours(own.parent) else None
