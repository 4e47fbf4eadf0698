"""Reads a seccomp profile, in the form of Docker, Podman and OCI."""

import re
from collections.abc import Iterator

from fumehood.policies.audit.model import Grant, Guard, Subject
from fumehood.policies.audit.origin import Origin
from fumehood.policies.audit.readers import common
from fumehood.policies.audit.tree import Node

_LETS_THROUGH = ("SCMP_ACT_ALLOW", "SCMP_ACT_LOG")
_REFUSES = re.compile(r"SCMP_ACT_(KILL(_PROCESS|_THREAD)?|TRAP|ERRNO|TRACE|NOTIFY)")


def read(origin: Origin, root: Node) -> Iterator[Subject]:
    subject = origin.subject("profile", root)
    profile(subject, root)
    yield subject


def profile(subject: Subject, root: Node) -> None:
    allows_by_default, refuses_any = _allows(root["defaultAction"]), False
    for rule in root["syscalls"].items():
        allows, condition = _allows(rule["action"]), _condition(rule)
        names = (*rule["names"].items(), *rule["name"].one_or_more())  # old profiles have `name`
        refuses_any |= not allows
        for name in names if allows != allows_by_default else ():
            kind = Grant.SYSTEM_CALL if allows else Guard.DENIES
            subject.add(kind, name.line, name.text().strip() + condition)
    if allows_by_default:
        off = Grant.SECCOMP_DENYLIST if refuses_any else Grant.SECCOMP_OFF
        subject.add(off, root["defaultAction"].line)


def _condition(rule: Node) -> str:
    for test in rule["args"].items():
        for key in ("index", "value", "valueTwo"):
            test[key].integer()  # only its type is checked
    tests = [
        " ".join(test[key].scalar() for key in ("index", "op", "value", "valueTwo")).strip()
        for test in rule["args"].items()
    ]
    needed = [common.capability(name) for name in rule["includes"]["caps"].items()]
    condition = f" if argument {', '.join(tests)}"[:1000] if tests else ""
    return condition + (f" with CAP_{', CAP_'.join(needed)}"[:1000] if needed else "")


def _allows(action: Node) -> bool:
    if action.text() not in _LETS_THROUGH and not _REFUSES.fullmatch(action.text()):
        raise action.fault("must be a seccomp action, such as SCMP_ACT_ERRNO")
    return action.text() in _LETS_THROUGH
