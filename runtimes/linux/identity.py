"""Chooses the sandbox's ids on the host, and the user namespaces that map them."""

import contextlib
import errno
import os
import stat
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from fumehood.policies.errors import StartError
from fumehood.policies.mounts import IdMaps, IdRange
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import Site
from fumehood.runtimes.ids import (
    IDS_PER_SANDBOX,
    UNUSED_IDS,
    is_host_root,
    own_uid_map,
    stage_steps,
    subordinate_ids,
)
from fumehood.runtimes.launcher import Step
from fumehood.runtimes.number_locks import claim

ID_CLAIMS = Path("/run/fumehood-ids.lock")  # one for the machine; only root can open it


@dataclass(frozen=True)
class Identity:
    """The sandbox's ids, as the launcher sees them once `stage_steps` are done."""

    privileged: bool  # True if the launcher is the host's root, False if only a user namespace's
    uid: int
    gid: int
    spare: int | None  # the first of the other ids that the sandbox may have
    host_uid: int
    stage_steps: tuple[Step, ...] = ()

    def overlay_option(self, lower_may_change: bool) -> str:
        if not self.privileged:
            return "userxattr"
        # redirect_dir and metacopy leave a renamed file's content at its old path in the lower
        # layer. Once apply() had renamed it on the host, the sandbox would lose it.
        return "redirect_dir=nofollow,metacopy=off" if lower_may_change else "redirect_dir=on"

    def maps(self, uid: int, gid: int) -> IdMaps:
        """The id maps for this user inside. Root gets a range; OCI runtimes always need a root."""

        def ranges(inside: int, outside: int) -> tuple[IdRange, ...]:
            own = IdRange(inside, outside)
            if self.spare is None:
                return (own,)
            if inside == 0:
                return own, IdRange(1, self.spare, IDS_PER_SANDBOX - 1)
            return own, IdRange(0, self.spare)

        return IdMaps(ranges(uid, self.uid), ranges(gid, self.gid))

    def map_from(self, owner: os.stat_result) -> IdMaps | None:
        """The ID maps for a mount that make this owner's files belong to the sandbox's user."""
        if not self.privileged or (owner.st_uid, owner.st_gid) == (self.uid, self.gid):
            return None
        return IdMaps(_swap_one(owner.st_uid, self.uid), _swap_one(owner.st_gid, self.gid))


def reserve_ids(site: Site, resources: contextlib.ExitStack) -> int | None:
    """Reserve a range of host ids until `resources` is closed, and return its first id.

    Return None unless the caller is the host's root.
    """
    if not is_host_root():
        return None
    # Start at a random range, so that a dead holder's ids are not reused at once.
    start, total = int(site.sandbox_id, 16), len(UNUSED_IDS)
    order = ((start + step) % total for step in range(total))
    try:
        index = claim(ID_CLAIMS, order, resources)
    except OSError as error:
        if error.errno not in (errno.EROFS, errno.EACCES, errno.ENOENT):
            raise
        message = "%s; so only the sandboxes of one state folder are sure to have different uids"
        # Imported late: logging is slow to load, and seldom needed here.
        import logging  # noqa: PLC0415

        logging.getLogger("fumehood").warning(message, error)
        site.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        index = claim(site.state_dir / ID_CLAIMS.name, order, resources)
    if index is None:
        raise StartError(f"all {total} ranges of host ids are in use. Fix: close some sandboxes")
    return UNUSED_IDS[index]


def choose(spec: ContainerSpec, first: int | None, unmappable: str | None) -> Identity:
    """`first` is from `reserve_ids`. If a path is `unmappable`, commands run as its owner."""
    if first is None:
        return _ordinary(wants_range=spec.user.uid == 0)
    if unmappable is None:
        return Identity(True, first, first, first + 1, first)
    owner = os.stat(unmappable)
    return Identity(True, owner.st_uid, owner.st_gid, first + 1, owner.st_uid)


def is_public(path: str) -> bool:
    """Whether every user of the host can reach and read this path."""
    parents = (path[:end] or "/" for end, letter in enumerate(path) if letter == "/")
    reachable = all(os.stat(parent).st_mode & stat.S_IXOTH for parent in parents)
    return reachable and bool(os.stat(path).st_mode & stat.S_IROTH)


def _swap_one(owner: int, sandbox: int) -> tuple[IdRange, ...]:
    """Map `owner` to `sandbox`, and other ids to themselves: unmapped files cannot be written."""
    edges = [-1, *sorted({n for n in (owner, sandbox) if n < UNUSED_IDS.start}), UNUSED_IDS.start]
    rest = (IdRange(low + 1, low + 1, high - low - 1) for low, high in pairwise(edges))
    return (IdRange(owner, sandbox), *(part for part in rest if part.size))


def _ordinary(wants_range: bool) -> Identity:
    uid = os.geteuid()
    outer = (r.outside + uid - r.inside for r in own_uid_map() if 0 <= uid - r.inside < r.size)
    further = subordinate_ids() if wants_range else None
    return Identity(False, 0, 0, 1 if further else None, next(outer, uid), stage_steps(further))
