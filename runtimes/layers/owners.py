"""How the owners of an unpacked layer's files are written on the host's disk."""

from typing import Literal, NamedTuple

from fumehood.policies.mounts import IdMaps, IdRange
from fumehood.runtimes.ids import (
    FIRST_FOREIGN_ID,
    IDS_PER_SANDBOX,
    is_host_root,
    stage_steps,
    subordinate_ids,
)
from fumehood.runtimes.launcher import Step

_LAST_ID = IDS_PER_SANDBOX - 1  # no account has it: it is -1 in sixteen bits


class Owners(NamedTuple):
    """One way of writing owners.

    - "foreign" is the host root's. Every id is shifted into a range that nobody has, and an
      ID-mapped mount shows the layer to a sandbox.
    - "subordinate" is an ordinary user's, who cannot ID-map a mount. `uid` and `gid` are written as
      the caller's own, since they must own the workspace too, and the rest as subordinate ids.
    - "single" is for a caller with one id. It owns every file, and stands for `uid` and `gid`.
    """

    kind: Literal["foreign", "subordinate", "single"]
    uid: int = 0
    gid: int = 0

    @classmethod
    def choose(cls, uid: int, gid: int, wants_range: bool) -> "Owners":
        """The way for this caller, and a sandbox whose user has these ids."""
        if is_host_root():
            return cls("foreign")
        return cls("subordinate" if wants_range and subordinate_ids() else "single", uid, gid)

    @property
    def maps(self) -> IdMaps:
        """From a sandbox's ids to those on disk, as a process sees them after `stage_steps`."""
        return IdMaps(self._ranges(self.uid), self._ranges(self.gid))

    @property
    def stage_steps(self) -> tuple[Step, ...]:
        """The launcher's steps that give it every right over such files."""
        if self.kind == "foreign":
            return ()
        return stage_steps(subordinate_ids() if self.kind == "subordinate" else None)

    def _ranges(self, own: int) -> tuple[IdRange, ...]:
        if self.kind == "foreign":
            return (IdRange(0, FIRST_FOREIGN_ID, IDS_PER_SANDBOX),)
        if self.kind == "single":
            return (IdRange(own, 0),)
        if own == 0:  # in two parts, since no range may span two of the parent namespace's
            return IdRange(0, 0), IdRange(1, 1, _LAST_ID)
        below = IdRange(1, 1, min(own, _LAST_ID) - 1)
        above = IdRange(own + 1, own + 1, _LAST_ID - own - 1)
        root = IdRange(0, _LAST_ID)
        return tuple(part for part in (IdRange(own, 0), root, below, above) if part.size > 0)
