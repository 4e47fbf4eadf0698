"""Turns what a passing run used into limits with headroom."""

import math
from collections.abc import Collection
from typing import NamedTuple

from fumehood.policies.schema import LIMIT_FORMATS, LimitsPolicy

MIB = 2**20


class Used(NamedTuple):
    """The most that one run used. None is what the runtime cannot measure."""

    memory: int | None = None
    processes: int | None = None
    scratch: int | None = None
    timeout: float | None = None  # the seconds that it ran


class Limit(NamedTuple):
    name: str
    amount: float
    why: str

    @property
    def written(self) -> str | float:
        return LIMIT_FORMATS[self.name](self.amount)


class _Headroom(NamedTuple):
    factor: int
    least: int
    unit: int  # a limit is this times a power of two, so that learning again seldom changes it


_HEADROOM = {
    "memory": _Headroom(2, 256 * MIB, MIB),
    # Threads count too, and many programs start one or more for each core of the machine.
    "processes": _Headroom(4, 256, 1),
    "scratch": _Headroom(2, 256 * MIB, MIB),
    # Time varies most, with the network and the machine's load.
    "timeout": _Headroom(5, 120, 60),
}


def limits_for(
    used: Used,
    ceiling: LimitsPolicy,
    fixed: Collection[str] = (),
    scratch_in_memory: bool = False,
    widened: int = 1,
) -> list[Limit]:
    """The limits that are tighter than the `ceiling`'s, leaving out the `fixed` names."""
    amounts = {
        name: widened * _with_headroom(amount, _HEADROOM[name])
        for name, amount in used._asdict().items()
        if amount is not None
    }
    if scratch_in_memory and "memory" in amounts:  # it is then cut to half of the memory
        scratch = ceiling.scratch if "scratch" in fixed else amounts.get("scratch", ceiling.scratch)
        amounts["memory"] = max(amounts["memory"], 2 * (scratch or math.inf))
    return [
        Limit(name, amount, _why(name, getattr(used, name)))
        for name, amount in amounts.items()
        if name not in fixed and amount < (getattr(ceiling, name) or math.inf)
    ]


def _with_headroom(amount: float, headroom: _Headroom) -> float:
    units = max(amount * headroom.factor, headroom.least) / headroom.unit
    return headroom.unit << math.ceil(math.log2(units))


def _why(name: str, amount: float) -> str:
    if name == "timeout":
        return f"it ran for {amount:.1f} s"
    if name == "processes":
        return f"it had up to {amount} processes and threads"
    return f"it {'used' if name == 'memory' else 'wrote'} up to {math.ceil(amount / MIB)} MiB"
