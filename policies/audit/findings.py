"""Applies the rules to subjects. A finding's text is escaped, so it is safe to print."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from fumehood.policies.audit.model import Fact, Subject, fingerprint
from fumehood.policies.audit.rules import RULES, SEVERITIES, STANDARDS, UNDECIDED, Rule
from fumehood.policies.errors import PolicyError
from fumehood.policies.escaping import printable
from fumehood.policies.places import Place
from fumehood.policies.tokens import masked

MAX_FINDINGS = 25_000  # what GitHub takes in one SARIF run
MAX_QUOTED = 300

_JUDGED = {kind for rule in RULES for kind in rule.kinds}
_BY_KIND = {kind: [rule for rule in RULES if kind in rule.kinds] for kind in _JUDGED}


@dataclass(frozen=True)
class Finding:
    rule: Rule
    severity: str
    place: Place
    subject: str
    found: str

    @classmethod
    def of(cls, rule: Rule, subject: Subject, place: Place, found: str, severity: str = "") -> Self:
        return cls(rule, severity or rule.severity, place, _quoted(str(subject)), _quoted(found))

    def reaches(self, severity: str) -> bool:
        """What is undecided may be anything, so it reaches every severity."""
        ranks = SEVERITIES.index(self.severity), SEVERITIES.index(severity)
        return self.rule is UNDECIDED or ranks[0] >= ranks[1]

    def to_dict(self) -> dict[str, Any]:
        return {
            "id": self.rule.id,
            "severity": self.severity,
            "file": printable(self.place.file),
            "line": self.place.line,
            "subject": self.subject,
            "found": self.found,
            "reason": self.rule.reason,
            "fix": self.rule.fix,
            "standards": self.rule.standards,
        }


def broken_by(fact: Fact) -> list[Rule]:
    return [rule for rule in _BY_KIND.get(fact.kind, ()) if rule.when(fact.value)]


def judge(subjects: Iterable[Subject], standards: Collection[str] = STANDARDS) -> Iterator[Finding]:
    for subject in subjects:
        for fact in subject.facts:
            for rule in broken_by(fact):
                if rule is UNDECIDED or not rule.standards.keys().isdisjoint(standards):
                    yield Finding.of(rule, subject, fact.place, str(fact))


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """The findings without repeats, the most severe first."""
    distinct: dict[Finding, None] = {}
    for finding in findings:
        distinct[finding] = None
        if len(distinct) > MAX_FINDINGS:
            raise PolicyError(f"there are over {MAX_FINDINGS:,} findings; audit less at a time")
    return sorted(distinct, key=lambda f: (-SEVERITIES.index(f.severity), f.place, f.rule.id))


def _quoted(text: str) -> str:
    text = masked(text)  # a path or a URL that is quoted may hold a token
    if len(text) <= MAX_QUOTED:
        return printable(text)
    # Accepting a long finding must not accept every other that starts as it does.
    return f"{printable(text[:MAX_QUOTED])}... ({fingerprint(text)})"
