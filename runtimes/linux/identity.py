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
from fumehood.policies.spec import ContainerSpec, User
from fumehood.runtimes.adapter import Site
from fumehood.runtimes.ids import IDS_PER_SANDBOX, UNUSED_IDS, is_host_root, own_uid_map
from fumehood.runtimes.layers.owners import Owners
from fumehood.runtimes.number_locks import claim

ID_CLAIMS = Path("/run/fumehood-ids.lock")  # one for the machine; only root can open it


@dataclass(frozen=True)
class Identity:
    """The sandbox's ids, as the launcher sees them once the owners' `stage_steps` are done."""

    owners: Owners  # how the root's layers are unpacked for this sandbox
    maps: IdMaps  # of the container's user namespace
    uid: int  # of the sandbox's user
    gid: int
    host_uid: int

    @property
    def privileged(self) -> bool:
        """True if the launcher is the host's root, False if only a user namespace's."""
        return self.owners.kind == "foreign"

    @property
    def has_one_id(self) -> bool:
        return self.owners.kind == "single"

    def map_from(self, owner: os.stat_result) -> IdMaps | None:
        """The ID maps for a mount that make this owner's files belong to the sandbox's user.

        The files of the sandbox's other users get foreign ids, which are nobody's on the host.
        """
        if not self.privileged or (owner.st_uid, owner.st_gid) == (self.uid, self.gid):
            return None
        uids, gids = self.owners.maps.reversed().then(self.maps)
        return IdMaps(
            (*_swap_one(owner.st_uid, self.uid), *(r for r in uids if r.outside != self.uid)),
            (*_swap_one(owner.st_gid, self.gid), *(r for r in gids if r.outside != self.gid)),
        )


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
    user = spec.user
    if first is None:
        wants_range = isinstance(spec.root, str) or user.uid == 0 or spec.can_switch_users
        owners = Owners.choose(user.uid, user.gid, wants_range)
        if spec.declared and spec.can_switch_users and owners.kind == "subordinate":
            # The caller is root whoever the user is, so that all agree on a volume's owners.
            owners = Owners("subordinate")
            return Identity(owners, owners.maps, user.uid, user.gid, _host_uid())
        return Identity(owners, owners.maps, 0, 0, _host_uid())
    uid, gid = (first + min(own, IDS_PER_SANDBOX - 1) for own in (user.uid, user.gid))
    if unmappable:
        owner = os.stat(unmappable)
        uid, gid = owner.st_uid, owner.st_gid
    maps = IdMaps(_whole_range(user.uid, uid, first), _whole_range(user.gid, gid, first))
    return Identity(Owners("foreign"), maps, uid, gid, uid)


def user_as_root(user: User, who: Identity) -> IdMaps:
    """The container's maps, but with the sandbox's user as 0, and its root as the last id."""
    if who.has_one_id:
        return Owners("single").maps
    return Owners("subordinate", user.uid, user.gid).maps.reversed().then(who.maps)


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


def _whole_range(own: int, own_outside: int, first: int) -> tuple[IdRange, ...]:
    """Map each id to `first` plus itself, and the user's to `own_outside`."""
    below = IdRange(0, first, min(own, IDS_PER_SANDBOX - 1))
    above = IdRange(own + 1, first + own + 1, IDS_PER_SANDBOX - own - 1)
    return tuple(part for part in (IdRange(own, own_outside), below, above) if part.size > 0)


def _host_uid() -> int:
    uid = os.geteuid()
    outer = (r.outside + uid - r.inside for r in own_uid_map() if 0 <= uid - r.inside < r.size)
    return next(outer, uid)
