"""Finds what a new version of a file allows that the old one did not.

Two fumehood policies are compared as a policy is with a ceiling. Other formats say less, so they
are compared by their facts. A doubtful change is reported as loosening.
"""

from collections.abc import Iterator

from fumehood.policies.audit.findings import Finding, broken_by
from fumehood.policies.audit.model import Fact, Grant, Guard, Kind, Source, Subject
from fumehood.policies.audit.readers import common
from fumehood.policies.audit.rules import (
    LOOSENED_ACCESS,
    LOOSENED_GUARD,
    LOOSENED_LIMIT,
    SEVERITIES,
    UNDECIDED,
)
from fumehood.policies.ceiling_table import CeilingTable
from fumehood.policies.containment.any_host import AnyHost
from fumehood.policies.containment.excess import Excess
from fumehood.policies.containment.keys import Side, excesses, raised
from fumehood.policies.containment.network import HostSet
from fumehood.policies.places import Places
from fumehood.policies.resolved import ResolvedPolicy

_Stated = tuple[Kind, str]
_SAME = None
_RULES = {"access": LOOSENED_ACCESS, "guard": LOOSENED_GUARD, "limit": LOOSENED_LIMIT}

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
# What is written in the file itself, and so is no part of what a sandbox may do.
_IN_THE_FILE = (Grant.SECRET_VALUE, Grant.SECRET_ARGUMENT, Grant.UNDECIDED)
# Where a sandbox is turned on, only these grants can be new.
_BESIDE_A_SANDBOX = (*_IN_THE_FILE, Grant.HOOK, Grant.TOOL, Grant.NO_APPROVAL)
# The kinds of fact by which the audit's rules weigh an excess of each key.
_WEIGHED_AS: dict[str, tuple[Grant, ...]] = {
    "user": (Grant.ROOT, Grant.ESCALATION),
    "filesystem.workspace": (Grant.WRITES_WORKSPACE,),
    "filesystem.root": (Grant.WRITABLE_ROOT,),
    "filesystem.toolchains": (Grant.TOOLCHAINS,),
    "filesystem.read": (Grant.READS,),
    "filesystem.write": (Grant.WRITES,),
    "network.mode": (Grant.HOST_NAMESPACE,),
    "network.allow": (Grant.HOST,),
    "network.ask": (Grant.ASKED_HOST,),
    "limits": (Grant.UNLIMITED,),
    "environment.pass": (Grant.PASSES,),
    "secrets": (Grant.SECRET,),
    "enforcement.optional": (Grant.OPTIONAL,),
    "enforcement.allow_landlock": (Grant.WEAKER_RUNTIME,),
}


def loosened(old: Source, new: Source) -> Iterator[Finding]:
    """Find what `new` allows beyond `old`. Subjects pair by name, unless each side has only one."""
    if old.policy and new.policy:
        yield from _between_policies(old, old.policy, new, new.policy)
        return
    named = any(len({subject.name for subject in side.subjects}) != 1 for side in (old, new))

    def key(subject: Subject) -> tuple[str, str]:
        return subject.name if named else "", subject.part

    before = {key(subject): subject for subject in old.subjects}
    for subject in new.subjects:
        previous = before.get(key(subject)) or Subject("", subject.place)
        if key(subject) not in before:
            yield Finding.of(LOOSENED_ACCESS, subject, subject.place, "is new")
        yield from _new_grants(previous, subject, subject.facts)
        yield from _lost_guards(previous, subject)
        yield from _raised_limits(previous, subject)


def _between_policies(
    old: Source, was: ResolvedPolicy, new: Source, now: ResolvedPolicy
) -> Iterator[Finding]:
    tables = (was.filesystem, now.filesystem)
    host = AnyHost([path for table in tables for path in (*table.read, *table.write)])
    as_ceiling = CeilingTable.of(new.documents).beyond(CeilingTable.of(old.documents))
    (subject,), at = new.subjects, Places(new.name, new.documents)
    for excess in (*excesses(Side(now, host), Side(was, host)), *as_ceiling):
        place = at.stated((*excess.key, excess.entry), excess.key) or at()
        start = {"access": "now ", "guard": "no longer ", "limit": ""}[excess.kind]
        severity = _severity(_facts_of(excess, subject)) if excess.kind == "access" else ""
        yield Finding.of(_RULES[excess.kind], subject, place, start + excess.found, severity)
    in_the_file = [fact for fact in subject.facts if fact.kind in _IN_THE_FILE]
    yield from _new_grants(old.subjects[0], subject, in_the_file)


def _facts_of(excess: Excess, subject: Subject) -> list[Fact]:
    kinds = _WEIGHED_AS.get(".".join(excess.key)) or _WEIGHED_AS.get(excess.key[0], ())
    if not excess.entry:
        return [fact for fact in subject.facts if fact.kind in kinds]
    if excess.key[0] == "filesystem":  # the rules know a path in its normal form
        alone = Subject("", subject.place)
        common.mount(alone, subject.place, excess.entry, writable=Grant.WRITES in kinds)
        return alone.facts
    return [Fact(kind, excess.entry, subject.place) for kind in kinds]


def _severity(facts: list[Fact]) -> str:
    """A loosening is as severe as the worst rule that it breaks."""
    broken = (rule.severity for fact in facts for rule in broken_by(fact))
    return max((LOOSENED_ACCESS.severity, *broken), key=SEVERITIES.index)


def _new_grants(old: Subject, new: Subject, facts: list[Fact]) -> Iterator[Finding]:
    had = _stated(old)
    off = [any(fact.kind is Grant.SANDBOX_OFF for fact in side.facts) for side in (old, new)]
    is_turned_on = off == [True, False]
    hosts = {
        kind: HostSet(entry for each, entry in had if each in (Grant.HOST, kind))
        for kind in (Grant.HOST, Grant.ASKED_HOST)
    }
    for fact in facts:
        if fact.kind is Grant.UNDECIDED:
            yield Finding.of(UNDECIDED, new, fact.place, str(fact))
        elif isinstance(fact.kind, Grant) and not (
            _is_implied(fact, had)
            or (is_turned_on and fact.kind not in _BESIDE_A_SANDBOX)
            or (fact.kind in hosts and hosts[fact.kind].covers(fact.value))
        ):
            yield Finding.of(LOOSENED_ACCESS, new, fact.place, f"now {fact}", _severity([fact]))


def _lost_guards(old: Subject, new: Subject) -> Iterator[Finding]:
    has = _stated(new)
    for fact in old.facts:
        if isinstance(fact.kind, Guard) and not _is_implied(fact, has):
            yield Finding.of(LOOSENED_GUARD, new, new.place, f"no longer {fact}")


def _raised_limits(old: Subject, new: Subject) -> Iterator[Finding]:
    for limit, (was, _) in old.limits.items():
        if limit in new.limits:
            amount, place = new.limits[limit]
            if amount > was:
                yield Finding.of(LOOSENED_LIMIT, new, place, raised(limit.value, was, amount))
        elif (Grant.UNLIMITED, limit.value) not in _stated(new):
            yield Finding.of(LOOSENED_LIMIT, new, new.place, f"no longer caps {limit.value}")


def _stated(subject: Subject) -> set[_Stated]:
    return {(fact.kind, fact.value) for fact in subject.facts}


def _is_implied(fact: Fact, stated: set[_Stated]) -> bool:
    ways = [(fact.kind, _SAME), *_IMPLIED_BY.get(fact.kind, ())]
    return any((kind, fact.value if value is _SAME else value) in stated for kind, value in ways)
