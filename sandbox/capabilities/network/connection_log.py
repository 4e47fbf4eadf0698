"""Records a sandbox's connections in the audit log, and remembers the refused ones for results."""

from fumehood.base.results import Blocked
from fumehood.state.audit.recorder import Audit

MAX_BLOCKED = 64  # in one result

_REMEMBERED = 1024


class ConnectionLog:
    def __init__(self, audit: Audit) -> None:
        self.refusals = 0
        self._audit = audit
        self._last_refused: dict[Blocked, int] = {}  # `refusals` at its last refusal; oldest first

    def record(self, blocked: Blocked | None, **facts: object) -> None:
        """Record a connection: refused if `blocked` is given, else allowed."""
        if blocked:
            self.refusals += 1
            self._last_refused.pop(blocked, None)
            self._last_refused[blocked] = self.refusals
            if len(self._last_refused) > _REMEMBERED:
                del self._last_refused[next(iter(self._last_refused))]
        self._audit("connection", allowed=not blocked, **facts)

    def blocked_since(self, mark: int) -> list[Blocked]:
        """What was refused since `refusals` had the value `mark`."""
        if mark == self.refusals:
            return []
        return [blocked for blocked, at in self._last_refused.items() if at > mark][:MAX_BLOCKED]
