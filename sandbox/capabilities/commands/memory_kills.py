"""Why a command ended: from what was done to it and from the kernel, never from its code alone."""

import signal
from collections.abc import Callable
from typing import NamedTuple

from fumehood.base.results import Blocked, Reason

KILLED = 128 + signal.SIGKILL
MEMORY_BLOCKED = Blocked("memory", "a process was killed at the memory limit", "limits.memory")


class Mark(NamedTuple):
    """The sandbox's counts when a command began."""

    memory_kills: int
    refusals: int
    notices: int


class MemoryKills:
    """Shares out the sandbox's count of memory kills among its commands, each kill once."""

    def __init__(self, count: Callable[[], int]) -> None:
        self._count = count
        self._claimed = 0

    def mark(self) -> int:
        return self._count()

    def judge(self, mark: int, reason: Reason, code: int | None) -> tuple[Reason, list[Blocked]]:
        """The true reason for a command that began at `mark`, and what it should be told."""
        if code == 0 or reason not in ("exited", "signaled", "sandbox_lost"):
            return reason, []
        accounted_for = max(mark, self._claimed)
        if self.mark() <= accounted_for:
            return reason, []
        if code not in (KILLED, None):  # it outlived the kill, of its own child or of another's
            return reason, [MEMORY_BLOCKED]
        if code == KILLED:
            self._claimed = accounted_for + 1
        return "out_of_memory", [MEMORY_BLOCKED]
