"""A batch's results as text, JSON and JUnit XML."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree import ElementTree

from fumehood.agents.batch.runner import CallReport
from fumehood.base.text import clean
from fumehood.policies.escaping import one_line

VERSION = 1
_LINES_SHOWN = 20
# Characters that XML 1.0 forbids even when escaped, and that `clean` does not remove.
_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def counts(reports: Sequence[CallReport]) -> dict[str, int]:
    counted = Counter(report.status for report in reports)
    return {status: counted[status] for status in ("passed", "failed", "error")}


def not_enforced(reports: Sequence[CallReport]) -> dict[str, str]:
    """Each control that did not hold in some line's sandbox, with the reason and the fix."""
    return {c.name: c.detail for report in reports for c in report.not_enforced}


def as_json(reports: Sequence[CallReport], policy_digest: str) -> dict[str, Any]:
    return {
        "version": VERSION,
        "ok": all(report.status == "passed" for report in reports),
        "policy": policy_digest,
        "not_enforced": not_enforced(reports),
        "counts": counts(reports),
        "results": [
            {
                "line": report.call.line,
                "id": report.call.id,
                "tool": report.call.tool,
                "status": report.status,
                "error": report.error,
                "duration": round(report.duration, 3),
                "data": report.result and report.result.data,
                "folder": report.folder and str(report.folder),
                "collected": report.collected,
                "not_collected": report.not_collected,
                "not_enforced": [control.name for control in report.not_enforced],
            }
            for report in reports
        ],
    }


def as_junit(reports: Sequence[CallReport], name: str) -> bytes:
    counted = counts(reports)
    totals = {
        "tests": len(reports),
        "failures": counted["failed"],
        "errors": counted["error"],
        "time": f"{sum(report.duration for report in reports):.3f}",
    }
    root = ElementTree.Element("testsuites")
    suite = _add(root, "testsuite", name=name, skipped=0, **totals)
    if missing := not_enforced(reports):
        properties = _add(suite, "properties")
        for control, detail in missing.items():
            _add(properties, "property", name=f"not_enforced.{control}", value=detail)
    for report in reports:
        call, time = report.call, f"{report.duration:.3f}"
        case = _add(suite, "testcase", name=call.name, classname=name, time=time)
        if report.status != "passed":
            kind = "failure" if report.status == "failed" else "error"
            message = f"line {call.line}: {_cause(report)}"
            _add(case, kind, "\n".join(_details(report)), message=message)
        stdout, stderr = _streams(report)
        if report.status == "passed":
            stderr = "\n".join(filter(None, [stderr, *_blocked(report)]))
        for tag, text in (("system-out", stdout), ("system-err", stderr)):
            if text:
                _add(case, tag, text)
    if missing:  # many CI viewers show no properties
        _add(suite, "system-err", "\n".join(_warnings(reports)))
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"


def as_lines(reports: Sequence[CallReport]) -> Iterator[str]:
    """The text report.

    No line starts with a sandbox's output, which a CI runner might read as a command.
    """
    for report in reports:
        call = report.call
        title = f"line {call.line}" + ("" if call.id is None else f" ({call.id})")
        cause = f"{report.duration:.2f} s" if report.status == "passed" else _cause(report)
        yield f"{report.status:6} " + one_line(clean(f"{title}: {cause}"))
        yield from (f"     | {line}" for line in _details(report))
    yield from _warnings(reports)
    yield ", ".join(f"{count} {status}" for status, count in counts(reports).items())


def _warnings(reports: Sequence[CallReport]) -> list[str]:
    return [f"not enforced: {name}: {why}" for name, why in not_enforced(reports).items()]


def _cause(report: CallReport) -> str:
    if report.error or not report.result:
        return report.error or ""
    data = report.result.data
    if data.get("reason") == "exited":
        return f"exit code {data['exit_code']}"
    return str(data.get("reason") or "the tool reported a failure")


def _streams(report: CallReport) -> tuple[str, str]:
    if not (result := report.result):
        return "", ""
    return result.data.get("stdout", result.text), result.data.get("stderr", "")


def _blocked(report: CallReport) -> list[str]:
    """Also for a line that passed: `pytest | tail` exits with 0 though pytest was killed."""
    blocked = report.result.data.get("blocked", ()) if report.result else ()
    return ["blocked: {kind} {target} ({setting})".format(**entry) for entry in blocked]


def _details(report: CallReport) -> list[str]:
    texts = [f"not collected: {name}: {why}" for name, why in report.not_collected.items()]
    if report.result and report.result.is_error:
        texts += _streams(report)
    texts += _blocked(report)
    return [line for text in texts for line in clean(text).splitlines()[-_LINES_SHOWN:]]


def _add(
    parent: ElementTree.Element, tag: str, text: str = "", /, **attributes: object
) -> ElementTree.Element:
    legal = {key: _legal(str(value)) for key, value in attributes.items()}
    element = ElementTree.SubElement(parent, tag, legal)
    element.text = _legal(text)
    return element


def _legal(text: str) -> str:
    return _NOT_XML.sub("\ufffd", clean(text))
