"""How the owners in a volume's layers stand for those in a container."""

from typing import NamedTuple

from fumehood.runtimes.layers.entries import LayerEntry

_ROOT_IN_WORKSPACE = 65535


class OwnerMap(NamedTuple):
    """From a layer's ids to a container's. An id that is not listed is the same in both."""

    uids: dict[int, int]
    gids: dict[int, int]

    @classmethod
    def of_root(cls, user: tuple[int, int], inside: tuple[int, int]) -> "OwnerMap":
        """The root volume has true owners, but an engine may run the user under other ids."""
        return cls({user[0]: inside[0]}, {user[1]: inside[1]})

    @classmethod
    def of_workspace(cls, inside: tuple[int, int]) -> "OwnerMap":
        """In a workspace's layers 0 is the user, whoever that is."""
        uids, gids = ({_ROOT_IN_WORKSPACE: 0, 0: own} for own in inside)
        return cls(uids, gids)

    def apply(self, entry: LayerEntry) -> LayerEntry:
        uid, gid = entry.uid, entry.gid
        return entry._replace(uid=self.uids.get(uid, uid), gid=self.gids.get(gid, gid))

    def reversed(self) -> "OwnerMap":
        uids, gids = ({inside: stored for stored, inside in ids.items()} for ids in self)
        return OwnerMap(uids, gids)
