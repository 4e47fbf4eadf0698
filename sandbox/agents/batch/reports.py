"""A batch's outcomes as text, JSON and JUnit XML."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree import ElementTree

from fumehood.agents.batch.runner import Outcome
from fumehood.base.text import clean

VERSION = 1
_LINES_SHOWN = 20
# What XML 1.0 forbids even as a reference, and `clean` leaves.
_NOT_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")


def counts(outcomes: Sequence[Outcome]) -> dict[str, int]:
    counted = Counter(outcome.status for outcome in outcomes)
    return {status: counted[status] for status in ("passed", "failed", "error")}


def as_json(outcomes: Sequence[Outcome], policy_digest: str) -> dict[str, Any]:
    return {
        "version": VERSION,
        "ok": all(outcome.status == "passed" for outcome in outcomes),
        "policy": policy_digest,
        "counts": counts(outcomes),
        "results": [
            {
                "line": outcome.call.line,
                "id": outcome.call.id,
                "tool": outcome.call.tool,
                "status": outcome.status,
                "error": outcome.error,
                "duration": round(outcome.duration, 3),
                "data": outcome.result and outcome.result.data,
                "folder": outcome.folder and str(outcome.folder),
                "collected": outcome.collected,
                "not_collected": outcome.not_collected,
            }
            for outcome in outcomes
        ],
    }


def as_junit(outcomes: Sequence[Outcome], name: str) -> bytes:
    counted = counts(outcomes)
    totals = {
        "tests": len(outcomes),
        "failures": counted["failed"],
        "errors": counted["error"],
        "time": f"{sum(outcome.duration for outcome in outcomes):.3f}",
    }
    root = ElementTree.Element("testsuites")
    suite = _add(root, "testsuite", name=name, skipped=0, **totals)
    for outcome in outcomes:
        call, time = outcome.call, f"{outcome.duration:.3f}"
        case = _add(suite, "testcase", name=call.name, classname=name, time=time)
        if outcome.status != "passed":
            kind = "failure" if outcome.status == "failed" else "error"
            message = f"line {call.line}: {_cause(outcome)}"
            _add(case, kind, "\n".join(_details(outcome)), message=message)
        for tag, text in zip(("system-out", "system-err"), _streams(outcome), strict=True):
            if text:
                _add(case, tag, text)
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"


def as_lines(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """No line starts with a sandbox's text, which a CI runner might take as an order."""
    for outcome in outcomes:
        call = outcome.call
        title = f"line {call.line}" + ("" if call.id is None else f" ({call.id})")
        cause = f"{outcome.duration:.2f} s" if outcome.status == "passed" else _cause(outcome)
        yield f"{outcome.status:6} " + " ".join(clean(f"{title}: {cause}").split())
        yield from (f"     | {line}" for line in _details(outcome))
    yield ", ".join(f"{count} {status}" for status, count in counts(outcomes).items())


def _cause(outcome: Outcome) -> str:
    if outcome.error or not outcome.result:
        return outcome.error or ""
    data = outcome.result.data
    if data.get("reason") == "exited":
        return f"exit code {data['exit_code']}"
    return str(data.get("reason") or "the tool reported a failure")


def _streams(outcome: Outcome) -> tuple[str, str]:
    if not (result := outcome.result):
        return "", ""
    return result.data.get("stdout", result.text), result.data.get("stderr", "")


def _details(outcome: Outcome) -> list[str]:
    texts = [f"not collected: {name}: {why}" for name, why in outcome.not_collected.items()]
    if outcome.result and outcome.result.is_error:
        blocked = outcome.result.data.get("blocked", ())
        texts += _streams(outcome)
        texts += ["blocked: {kind} {target} ({setting})".format(**entry) for entry in blocked]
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
