"""Records a sandbox's connections in the audit log, and remembers the refused ones for results."""

from fumehood.base.results import Blocked
from fumehood.policies.hosts import Destination
from fumehood.state.audit.recorder import Audit

MAX_BLOCKED = 64  # in one result

_REMEMBERED = 1024


class ConnectionLog:
    def __init__(self, audit: Audit) -> None:
        self.refusals = 0
        self.has_allowlist = False  # until it has, the setting to change is the mode
        self._audit = audit
        self._last_refused: dict[Blocked, int] = {}  # `refusals` at its last refusal; oldest first

    def record(self, blocked: Blocked | None, **facts: object) -> None:
        """Record a connection: refused if `blocked` is given, else allowed."""
        if blocked:
            self.remember(blocked)
        self._audit("connection", allowed=not blocked, **facts)

    def record_unlisted(self, host: str, port: int | None = None) -> None:
        """Record a connection that no entry allows or, with no port, such a lookup."""
        blocked = self.refusal_of(host if port is None else str(Destination(host, port)))
        reason = f"{blocked.target} is not listed in network.allow"
        if not self.has_allowlist:
            reason = 'network.mode is "none"'
        self.record(blocked, host=host, port=port, reason=reason)

    def refusal_of(self, target: str) -> Blocked:
        return Blocked("host", target, "network.allow" if self.has_allowlist else "network.mode")

    def remember(self, blocked: Blocked) -> None:
        """Name a refusal in the results of the commands that run now."""
        self.refusals += 1
        self._last_refused.pop(blocked, None)
        self._last_refused[blocked] = self.refusals
        if len(self._last_refused) > _REMEMBERED:
            del self._last_refused[next(iter(self._last_refused))]

    def blocked_since(self, mark: int) -> list[Blocked]:
        """What was refused since `refusals` had the value `mark`."""
        if mark == self.refusals:
            return []
        return [blocked for blocked, at in self._last_refused.items() if at > mark][:MAX_BLOCKED]
