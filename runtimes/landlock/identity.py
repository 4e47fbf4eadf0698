"""Chooses the host's user that commands run as, since no namespace can give them another."""

import contextlib
import os
import shlex
import stat
from typing import NamedTuple

from fumehood.policies.spec import ContainerSpec, HostRoot
from fumehood.runtimes.adapter import Cause, Site
from fumehood.runtimes.ids import effective_capabilities, own_uid_map
from fumehood.runtimes.linux.identity import reserve_ids

_AS_USER = "run as an ordinary user"
_NOBODY = 65534
_TO_CHANGE_USER = 0xE3  # CHOWN, DAC_OVERRIDE, KILL, SETGID and SETUID


class Identity(NamedTuple):
    uid: int
    gid: int
    why_root: Cause = Cause("")


def choose(spec: ContainerSpec, site: Site, resources: contextlib.ExitStack) -> Identity:
    """Root's commands run as the owner of what they are shown, or else as a user of no account."""
    own = Identity(os.geteuid(), os.getegid())
    if own.uid:
        return own
    if effective_capabilities() & _TO_CHANGE_USER != _TO_CHANGE_USER:
        return own._replace(
            why_root=Cause("the caller is root, with no right to change its user", _AS_USER)
        )
    assert isinstance(spec.root, HostRoot)
    owners = {}
    for bind in (*spec.root.toolchains, *spec.shown):
        found = os.stat(bind.source)
        is_workspace = spec.workspace and bind.source == spec.workspace.path
        if not stat.S_ISDIR(found.st_mode):  # the broker finds a file through its folder
            above = os.stat(parent := os.path.dirname(bind.source))
            if not above.st_mode & stat.S_IXOTH:
                owners[above.st_uid] = Identity(above.st_uid, above.st_gid), parent
        if bind.writable or is_workspace or not found.st_mode & stat.S_IROTH:
            owners[found.st_uid] = Identity(found.st_uid, found.st_gid), bind.source
    if 0 in owners:
        path = owners[0][1]
        fix = f"{_AS_USER}, or give that folder to one"
        if spec.workspace and path == spec.workspace.path:
            fix += f": `chown -R 1000:1000 {shlex.quote(path)}`"
        return own._replace(why_root=Cause(f"root owns {path!r}", fix))
    if owners:
        return list(owners.values())[-1][0]  # the workspace comes last
    unused = reserve_ids(site, resources) or _NOBODY
    if any(0 <= unused - each.inside < each.size for each in own_uid_map()):
        return Identity(unused, unused)
    return own._replace(why_root=Cause("the caller is root, and has no other ids", _AS_USER))
