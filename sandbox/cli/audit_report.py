"""Prints the result of `fumehood policy audit`, as a table, JSON or SARIF."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from fumehood.cli.printing import print_json, print_table, print_text
from fumehood.policies.audit.findings import Finding
from fumehood.policies.audit.model import Source
from fumehood.policies.audit.rules import UNDECIDED, Rule
from fumehood.policies.audit.run import Audit
from fumehood.policies.audit.sarif import to_sarif
from fumehood.policies.escaping import printable, short_list

JSON_VERSION = 1
MAX_UNGROUPED = 10  # with more findings than this, the lesser ones are grouped by rule


def print_report(
    audit: Audit, form: str | None, standards: Sequence[str], *, ok: bool, each: bool
) -> None:
    scope = {
        "standards": list(standards),
        "files": [_described(source) for source in audit.sources],
        "against": audit.old and _described(audit.old),
    }
    if form == "sarif":
        print_json(to_sarif(audit, scope, version("fumehood")))
    elif form == "json":
        print_json({"version": JSON_VERSION, **scope, "ok": ok, **_outcome(audit)})
    else:
        each = each or bool(audit.old) or len(audit.findings) <= MAX_UNGROUPED
        _print_each([finding for finding in audit.findings if each or finding.reaches("high")])
        _print_grouped([f for f in audit.findings if not each and not f.reaches("high")])
        _print_notes(audit, each=each)
        _print_summary(audit)


def _described(source: Source) -> dict[str, Any]:
    return {
        "file": printable(source.name),
        "subjects": len(source.subjects),
        "digest": source.digest,
    }


def _outcome(audit: Audit) -> dict[str, Any]:
    accepted = [
        finding.to_dict()
        | {"accepted_because": entry.reason, "expires": entry.expires and str(entry.expires)}
        for finding, entry in audit.accepted.items()
    ]
    return {
        "findings": [finding.to_dict() for finding in audit.findings],
        "accepted": accepted,
        "passed_over": [{"file": printable(file), "why": why} for file, why in audit.passed_over],
        "notes": audit.notes,
        "errors": audit.errors,
    }


def _where(finding: Finding) -> str:
    return f"{printable(finding.place.file)}:{finding.place.line}"


def _print_each(findings: list[Finding]) -> None:
    if not findings:
        return
    rows = ((f.severity, f.rule.id, _where(f), f"{f.subject}: {f.found}") for f in findings)
    print_table(("SEVERITY", "ID", "WHERE", "FOUND"), rows)
    for rule in dict.fromkeys(finding.rule for finding in findings):
        print_text(f"\n{rule.id}: {rule.reason}\n  Fix: {rule.fix}")
    print_text("")


def _print_grouped(findings: list[Finding]) -> None:
    if not findings:
        return
    groups: dict[Rule, list[Finding]] = defaultdict(list)
    for finding in findings:
        groups[finding.rule].append(finding)
    print_text(f"Medium and low findings, by rule (--all lists each of the {len(findings)}):")
    rows = (
        (rule.severity, rule.id, len(group), _where(group[0]), rule.fix)
        for rule, group in groups.items()
    )
    print_table(("SEVERITY", "ID", "COUNT", "FIRST", "FIX"), rows)
    print_text("")


def _print_notes(audit: Audit, *, each: bool) -> None:
    by_reason = defaultdict(list)
    for file, why in audit.passed_over:
        by_reason[why].append(file)
    for why, files in by_reason.items():
        names = short_list(files, len(files) if each else MAX_UNGROUPED, quoted=False)
        print_text(f"note: passed over {names}: {why}")
    for note in audit.notes:
        print_text(f"note: {note}")


def _print_summary(audit: Audit) -> None:
    for source in (audit.old, *audit.sources):
        if source and source.digest:
            print_text(f"digest: {source.digest}  {printable(source.name)}")
    counts = Counter(finding.severity for finding in audit.findings)
    found = ", ".join(f"{count} {severity}" for severity, count in counts.items())
    if audit.errors:
        line = f"incomplete: {found or 'no findings'} in what could be read"
    elif found:
        line = f"findings: {found}"
    elif audit.old:
        line = "clean: nothing is loosened"
    else:
        line = "clean: no new findings" if audit.accepted else "clean: no findings"
    undecided = sum(finding.rule is UNDECIDED for finding in audit.findings)
    others = {
        "of them undecided": undecided,
        "accepted": len(audit.accepted),
        "passed over": len(audit.passed_over),
    }
    print_text("; ".join([line, *(f"{count} {what}" for what, count in others.items() if count)]))
