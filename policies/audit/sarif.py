"""Findings as SARIF 2.1.0, with the fields that GitHub code scanning asks for."""

import os
import re
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fumehood.policies.audit.findings import Finding
from fumehood.policies.audit.model import fingerprint
from fumehood.policies.audit.rules import Rule
from fumehood.policies.audit.run import Audit
from fumehood.policies.escaping import printable

SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_LEVELS = {"low": "note", "medium": "warning", "high": "error", "critical": "error"}
_SCORES = {"low": "2.0", "medium": "5.5", "high": "8.0", "critical": "9.5"}


def to_sarif(audit: Audit, properties: dict[str, Any], version: str) -> dict[str, Any]:
    """Accepted findings are left out, so that code scanning raises no alert for them."""
    findings, errors = audit.findings, audit.errors
    skipped = [f"{printable(file)} was passed over: {why}" for file, why in audit.passed_over]
    rules = {finding.rule.id: finding.rule for finding in findings}
    seen: Counter[str] = Counter()
    notifications = [
        {"level": level, "message": _message(text)}
        for level, texts in (("error", errors), ("warning", skipped), ("note", audit.notes))
        for text in texts
    ]
    driver = {"name": "fumehood", "version": version, "rules": [*map(_rule, rules.values())]}
    run = {
        "tool": {"driver": driver},
        "invocations": [
            {"executionSuccessful": not errors, "toolExecutionNotifications": notifications}
        ],
        "results": [_result(finding, seen) for finding in findings],
        "properties": properties,
    }
    return {"$schema": SCHEMA, "version": "2.1.0", "runs": [run]}


def _rule(rule: Rule) -> dict[str, Any]:
    return {
        "id": rule.id,
        "shortDescription": {"text": rule.id.replace("-", " ").capitalize()},
        "fullDescription": {"text": rule.reason},
        "help": {"text": rule.fix},
        "defaultConfiguration": {"level": _LEVELS[rule.severity]},
        "properties": {
            "security-severity": _SCORES[rule.severity],
            "tags": ["security", *(f"{name}/{check}" for name, check in rule.standards.items())],
        },
    }


def _result(finding: Finding, seen: Counter[str]) -> dict[str, Any]:
    uri, line = _uri(finding.place.file), finding.place.line
    # The fingerprint has no line number, so an alert survives edits above it.
    identity = "\n".join((uri, finding.rule.id, finding.subject, finding.found))
    digest = fingerprint(identity)
    seen[digest] += 1
    region = {"startLine": line, "startColumn": 1, "endLine": line + 1, "endColumn": 1}
    return {
        "ruleId": finding.rule.id,
        "level": _LEVELS[finding.severity],
        "message": _message(f"{finding.subject}: {finding.found}. {finding.rule.reason}"),
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}],
        "partialFingerprints": {"primaryLocationLineHash": f"{digest}:{seen[digest]}"},
    }


def _message(text: str) -> dict[str, str]:
    """Escape the text: in SARIF, square brackets make a link and braces a placeholder."""
    return {"text": re.sub(r"[{}]", r"\g<0>\g<0>", re.sub(r"[\\\[\]]", r"\\\g<0>", text))}


def _uri(file: str) -> str:
    path = Path(os.path.abspath(file))
    if path.is_relative_to(here := Path.cwd()):
        return quote(os.fsencode(path.relative_to(here)))
    return path.as_uri()
