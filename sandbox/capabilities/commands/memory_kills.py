"""Decides which command a kill at the memory limit has hit. An exit code is never the evidence.

The kernel kills the largest process, and counts kills only for the whole sandbox. With each new
count, the guest names the *suspects*: the commands that have just lost a process, and how large
that process was. A command is blamed if it is the only suspect, or clearly the largest.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from signal import SIGKILL
from typing import Literal
from weakref import WeakKeyDictionary

from fumehood.base.guest.channel import Channel
from fumehood.base.guest.connection import GuestConnection
from fumehood.base.results import Blocked, Reason
from fumehood.runtimes.guest import wire

KILLED = Blocked("memory", "a process was killed at the memory limit", "limits.memory")
MAYBE_KILLED = Blocked(
    "memory",
    "a process in the sandbox was killed at the memory limit; it may have been another command's",
    "limits.memory",
)
_MAX_UNJUDGED = 16  # the most reports kept for one command; older ones are dropped

Blame = Literal["victim", "unknown", "bystander"]


@dataclass(eq=False)
class KillEvidence:
    """The evidence about one command in one report of kills. Sizes are in bytes."""

    seen: int = 0  # the measured size of a process of this command that died
    touched: int = 0  # the memory that all its dead processes used, estimated from page faults
    peak: int | None = None  # the size of its largest process; known once the command ends
    in_older_step: bool = False  # the dead process belonged to an earlier command in this shell
    from_outside: bool = False  # only the container's count shows the kill, not the guest
    kills: int = 1
    # All the suspects in the report, including this one.
    suspects: Sequence["KillEvidence"] = field(default=(), repr=False)

    def size(self, limit: float) -> float:
        """Estimate the size of the command's largest process that died."""
        if self.peak is not None:
            return max(self.seen, min(self.touched, self.peak))
        # No process outgrows the limit, so a larger sum is of many processes of unknown size.
        return max(self.seen, self.touched if self.touched <= 1.25 * limit else limit / 2)

    def blame(self, limit: float) -> Blame:
        if len(self.suspects) == 1:
            return "victim"
        if self.from_outside or not (self.seen or self.touched):
            return "unknown"
        others = [other for other in self.suspects if other is not self]
        # Only one process at a time can hold over half the limit, so that one was the largest.
        if sum(other.seen > max(self.seen, limit / 2) for other in others) >= self.kills:
            return "bystander"
        size, sizes = self.size(limit), [other.size(limit) for other in others]
        is_among_largest = sum(other >= size for other in sizes) < self.kills and size >= limit / 4
        # A huge page is one fault, so `touched` may be far too low for a command that was large.
        largest = max(*sizes, *(o.peak for o in others if o.peak and o.peak > limit / 2), 0)
        if self.seen > limit / 2 or size >= 2 * largest or is_among_largest:
            return "victim"
        is_small = 2 * size <= max(sizes) and (self.peak or 0) <= limit / 2
        return "bystander" if is_small else "unknown"


class MemoryKills:
    """One sandbox's memory kills.

    Each suspect's evidence is kept until `judge` is called for it.
    """

    def __init__(
        self,
        guest: GuestConnection,
        limit: int | None,
        count_outside: Callable[[], int | None],
        guest_counts: bool,
    ) -> None:
        """`count_outside` returns the container's count of kills, or None if that is hidden."""
        self._guest, self._limit = guest, limit or math.inf
        self._count_outside, self._guest_counts = count_outside, guest_counts
        self._count = 0
        self._unjudged: WeakKeyDictionary[Channel, deque[KillEvidence]] = WeakKeyDictionary()
        guest.on_memory_kills = self._on_report

    def _on_report(self, count: int, reported: Sequence[wire.Suspect]) -> None:
        outside, channels = self._count_outside(), self._guest.channels
        suspects = {
            channels[each.channel]: KillEvidence(each.seen, each.touched, None, each.in_older_step)
            for each in reported
            if each.channel in channels
        }
        count = count if outside is None else min(count, outside)
        if count > self._count:
            self._record(
                count, suspects or {channel: KillEvidence() for channel in channels.values()}
            )

    def check_outside(self) -> None:
        """Take note of kills that the guest could not report, as when they ended the sandbox."""
        if (count := self._count_outside() or 0) > self._count:
            channels = self._guest.channels.values()
            self._record(count, {channel: KillEvidence(from_outside=True) for channel in channels})

    def catch_up(self) -> None:
        """Record earlier kills. Call it before a command starts, so it is not blamed for them."""
        if not self._guest_counts:
            self.check_outside()

    def _record(self, count: int, suspects: dict[Channel, KillEvidence]) -> None:
        kills, self._count, everyone = count - self._count, count, list(suspects.values())
        for channel, suspect in suspects.items():
            suspect.kills, suspect.suspects = kills, everyone
            self._unjudged.setdefault(channel, deque(maxlen=_MAX_UNJUDGED)).append(suspect)

    def judge(
        self, channel: Channel, reason: Reason, code: int | None, peak: int | None = None
    ) -> tuple[Reason, list[Blocked]]:
        """Return the reason, changed to `out_of_memory` if a kill caused the ending, and notices.

        The notices cover the kills since this channel was last judged.
        """
        self.catch_up()
        blocked: list[Blocked] = []
        for suspect in self._unjudged.pop(channel, ()):
            suspect.peak = peak
            blame = suspect.blame(self._limit)
            if blame == "unknown":
                blocked = blocked or [MAYBE_KILLED]
            elif blame == "victim":
                blocked = [KILLED]
                if peak is not None:  # its size is now known, which can clear the other suspects
                    suspect.seen = int(suspect.size(self._limit))
                was_killed = reason in ("exited", "signaled") and code == 128 + SIGKILL
                took_the_sandbox = reason == "sandbox_lost" and suspect.from_outside
                if (was_killed and not suspect.in_older_step) or took_the_sandbox:
                    reason = "out_of_memory"
        return reason, blocked

    def begin_step(self, channel: Channel) -> None:
        """Mark the kills so far as older: they are reported, but cannot end the new step."""
        self.catch_up()
        for suspect in self._unjudged.get(channel, ()):
            suspect.in_older_step = True
