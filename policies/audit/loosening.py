"""Finds what a new version of a file allows that the old one did not.

A doubtful change is reported as loosening.
"""

import functools
from collections.abc import Iterator

from fumehood.policies.audit.findings import Finding, broken_by
from fumehood.policies.audit.model import Fact, Grant, Guard, Kind, Limit, Source, Subject
from fumehood.policies.audit.rules import (
    LOOSENED_ACCESS,
    LOOSENED_GUARD,
    LOOSENED_LIMIT,
    SEVERITIES,
    UNDECIDED,
)
from fumehood.policies.hosts import HostRule
from fumehood.policies.schema import LIMIT_FORMATS

_Stated = tuple[Kind, str]
_SAME = None
_host = functools.cache(HostRule.parse)

# For each kind of fact, the (kind, value) pairs that imply it. _SAME means the fact's own value.
_IMPLIED_BY: dict[Kind, tuple[tuple[Kind, str | None], ...]] = {
    Grant.READS: ((Grant.WRITES, _SAME),),
    Grant.READS_WORKSPACE: ((Grant.DRAFTS_WORKSPACE, ""), (Grant.WRITES_WORKSPACE, "")),
    Grant.DRAFTS_WORKSPACE: ((Grant.WRITES_WORKSPACE, ""),),
    Grant.HOST: ((Grant.HOST_NAMESPACE, "network"),),
    Grant.ASKED_HOST: ((Grant.HOST_NAMESPACE, "network"),),
    Grant.CAPABILITY: ((Grant.CAPABILITY, "ALL"), (Grant.PRIVILEGED, "")),
    Grant.MAYBE_ROOT: ((Grant.ROOT, ""),),
    Grant.SYSTEM_CALL: ((Grant.SECCOMP_OFF, ""),),
    Grant.SECCOMP_DENYLIST: ((Grant.SECCOMP_OFF, ""),),
    Grant.SECCOMP_UNSET: ((Grant.SECCOMP_OFF, ""),),
    Grant.UNMASKED_OWN_PROC: ((Grant.UNMASKED_PROC, ""),),
    Grant.PASSES: ((Grant.PASSES, "*"),),
    Grant.COMMAND: ((Grant.ANY_COMMAND, ""),),
    Grant.ASKED_COMMAND: ((Grant.ANY_COMMAND, ""), (Grant.COMMAND, _SAME)),
    Guard.DROPS: ((Guard.DROPS, "ALL"),),
    Guard.ASKS: ((Guard.DENIES, _SAME),),
}


def loosened(old: Source, new: Source) -> Iterator[Finding]:
    """Find what `new` allows beyond `old`. Subjects pair by name, unless each side has only one."""
    named = any(len({subject.name for subject in side.subjects}) != 1 for side in (old, new))

    def key(subject: Subject) -> tuple[str, str]:
        return subject.name if named else "", subject.part

    before = {key(subject): subject for subject in old.subjects}
    for subject in new.subjects:
        previous = before.get(key(subject)) or Subject("", subject.place)
        if key(subject) not in before:
            yield Finding.of(LOOSENED_ACCESS, subject, subject.place, "is new")
        yield from _new_grants(previous, subject)
        yield from _lost_guards(previous, subject)
        yield from _raised_limits(previous, subject)


def _new_grants(old: Subject, new: Subject) -> Iterator[Finding]:
    had = _stated(old)
    for fact in new.facts:
        if fact.kind is Grant.UNDECIDED:
            yield Finding.of(UNDECIDED, new, fact.place, str(fact))
        elif isinstance(fact.kind, Grant) and not _is_implied(fact, had):
            severities = [LOOSENED_ACCESS.severity, *(rule.severity for rule in broken_by(fact))]
            worst = max(severities, key=SEVERITIES.index)
            yield Finding.of(LOOSENED_ACCESS, new, fact.place, f"now {fact}", worst)


def _lost_guards(old: Subject, new: Subject) -> Iterator[Finding]:
    has = _stated(new)
    for fact in old.facts:
        if isinstance(fact.kind, Guard) and not _is_implied(fact, has):
            yield Finding.of(LOOSENED_GUARD, new, new.place, f"no longer {fact}")
    # The last matching gitignore pattern wins, so a "!" pattern that moves down uncovers more.
    was, now = ({fact[:2]: at for at, fact in enumerate(side.facts)} for side in (old, new))
    kept = [stated for stated in now if stated in was]
    latest = -1
    for stated in kept:
        if stated[0] is Guard.HIDES:
            latest = max(latest, was[stated])
        elif stated[0] is Grant.UNHIDES and was[stated] < latest:
            found = f"now excepts {stated[1]} from more patterns"
            yield Finding.of(LOOSENED_GUARD, new, new.facts[now[stated]].place, found)


def _raised_limits(old: Subject, new: Subject) -> Iterator[Finding]:
    for limit, (was, _) in old.limits.items():
        if limit in new.limits:
            amount, place = new.limits[limit]
            if amount > was:
                found = f"raises {limit.value} from {_shown(limit, was)} to {_shown(limit, amount)}"
                yield Finding.of(LOOSENED_LIMIT, new, place, found)
        elif (Grant.UNLIMITED, limit.value) not in _stated(new):
            yield Finding.of(LOOSENED_LIMIT, new, new.place, f"no longer caps {limit.value}")


def _stated(subject: Subject) -> set[_Stated]:
    return {(fact.kind, fact.value) for fact in subject.facts}


def _is_implied(fact: Fact, stated: set[_Stated]) -> bool:
    ways = [(fact.kind, _SAME), *_IMPLIED_BY.get(fact.kind, ())]
    if any((kind, fact.value if value is _SAME else value) in stated for kind, value in ways):
        return True
    return fact.kind in (Grant.HOST, Grant.ASKED_HOST) and any(
        kind in (Grant.HOST, fact.kind) and _host(entry).covers(_host(fact.value))
        for kind, entry in stated
    )


def _shown(limit: Limit, amount: float) -> str | float:
    shown = LIMIT_FORMATS[limit.value](int(amount) if amount == int(amount) else amount)
    return f"{shown:.10g}" if isinstance(shown, float) else shown
