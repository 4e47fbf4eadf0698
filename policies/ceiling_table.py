"""The `[ceiling]` table of a policy file: the bounds that no key of a policy can state.

It counts only where its file is used as a ceiling, and is no part of the policy or its digest.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fumehood.policies.containment.any_host import AnyHost
from fumehood.policies.containment.excess import Excess
from fumehood.policies.document import Document
from fumehood.policies.paths import within_any
from fumehood.policies.syslog_address import SyslogAddress

TABLE = "ceiling"
# What a person can approve, by its name in `approve`.
APPROVALS = {
    "hosts": "approve a host under network.ask",
    "commands": "approve a command that its rules ask about",
    "held": "apply held files",
    "changes": "apply an overlay's changes",
    "forwards": "forward a port",
    "shared_forwards": "forward a port for all users",
}


class CeilingTable(NamedTuple):
    runtimes: tuple[str, ...] | None = None  # None is any, as is the next
    workspaces: tuple[str, ...] | None = None
    approve: tuple[str, ...] = ("hosts", "commands", "held", "changes", "forwards")
    syslog: str | None = None

    @classmethod
    def of(cls, documents: Sequence[Document]) -> "CeilingTable":
        """From a checked `extends` chain, base first. As elsewhere, lists add."""
        keys: dict[str, Any] = {}
        for document in documents:
            table: Mapping[str, Any] = document.data.get(TABLE, {})
            for key, value in table.items():
                is_list = isinstance(value, list)
                keys[key] = tuple(dict.fromkeys((*keys.get(key, ()), *value))) if is_list else value
        if "syslog" in keys:
            keys["syslog"] = SyslogAddress.check(keys["syslog"])
        return cls(**keys)

    def beyond(self, outer: "CeilingTable") -> Iterator[Excess]:
        """What this table leaves open and `outer` does not."""
        locate = AnyHost(()).locate
        folders = [str(locate(folder)) for folder in outer.workspaces or ()]
        for key in ("runtimes", "workspaces", "approve"):
            own, bound = getattr(self, key), getattr(outer, key)
            if bound is not None and own is None:
                yield Excess((TABLE, key), f"bounds the {key}", kind="guard")
            for entry in own or () if bound is not None else ():
                is_inside = key == "workspaces" and within_any(str(locate(entry)), folders)
                if entry not in bound and not is_inside:
                    yield Excess((TABLE, key), f"has {entry} in {TABLE}.{key}", entry)
        if outer.syslog not in (None, self.syslog):
            yield Excess((TABLE, "syslog"), f"sends the audit log to {outer.syslog}", kind="guard")
