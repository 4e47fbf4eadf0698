"""The host's ids that a caller may hand out, and the launcher's steps that take them up."""

import os
import pwd
import shutil
from pathlib import Path
from typing import NamedTuple

from fumehood.policies.mounts import IdMaps, IdRange
from fumehood.runtimes.launcher import Step

IDS_PER_SANDBOX = 65536
# No distribution hands these out: above subordinate ids and systemd's containers, below 2**31.
UNUSED_IDS = range(0x7000_0000, 0x7FFE_0000, IDS_PER_SANDBOX)
# systemd sets this range aside for images' files. A sandbox runs in it only where layers cannot
# be ID-mapped.
FIRST_FOREIGN_ID = 0x7FFE_0000
_CAP_SYS_ADMIN = 21


class SubordinateIds(NamedTuple):
    """An ordinary user's further ids, and the set-id programs that map them."""

    maps: IdMaps  # 0 is the caller, and 1 to 65,535 are the further ids
    helpers: tuple[str, str]


def is_host_root() -> bool:
    """False for a container's root that has few ids or lacks CAP_SYS_ADMIN."""
    if os.geteuid() != 0:
        return False
    needed = FIRST_FOREIGN_ID + IDS_PER_SANDBOX
    has_ids = any(r.inside == 0 and r.size >= needed for r in own_uid_map())
    return has_ids and bool(effective_capabilities() >> _CAP_SYS_ADMIN & 1)


def effective_capabilities() -> int:
    with open("/proc/self/status", "rb", buffering=0) as status:
        return int(status.read().partition(b"CapEff:")[2].split(maxsplit=1)[0], 16)


def own_uid_map() -> list[IdRange]:
    try:
        lines = Path("/proc/self/uid_map").read_text().splitlines()
    except FileNotFoundError:  # a kernel without user namespaces
        return [IdRange(0, 0, 2**32 - 1)]
    return [IdRange(*map(int, line.split())) for line in lines]


def subordinate_ids() -> SubordinateIds | None:
    uid, gid = os.geteuid(), os.getegid()
    uids, gids = _subordinate("/etc/subuid", uid), _subordinate("/etc/subgid", uid)
    if not uids or not gids:
        return None
    uid_helper, gid_helper = shutil.which("newuidmap"), shutil.which("newgidmap")
    if not uid_helper or not gid_helper:
        return None
    maps = IdMaps((IdRange(0, uid), uids), (IdRange(0, gid), gids))
    return SubordinateIds(maps, (uid_helper, gid_helper))


def stage_steps(subordinate: SubordinateIds | None) -> tuple[Step, ...]:
    """Make an ordinary caller the root of a user namespace, which has its further ids if given."""
    if subordinate:
        return userns_step(0, *subordinate), ("enter", 0)
    return (("own-ids", 0, 0),)


def userns_step(slot: int, maps: IdMaps, helpers: tuple[str, str] = ("", "")) -> Step:
    uids, gids = ("\n".join(f"{r.inside} {r.outside} {r.size}" for r in side) for side in maps)
    return ("userns", slot, uids, gids, *helpers)


def _subordinate(table: str, uid: int) -> IdRange | None:
    try:
        names = (str(uid), pwd.getpwuid(uid).pw_name)
        for line in Path(table).read_text().splitlines():
            name, _, numbers = line.partition(":")
            if name in names:
                first, size = map(int, numbers.split(":"))
                if size >= IDS_PER_SANDBOX - 1:
                    return IdRange(1, first, IDS_PER_SANDBOX - 1)
    except (OSError, KeyError, ValueError):
        pass
    return None
