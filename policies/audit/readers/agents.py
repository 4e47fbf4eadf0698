"""The paths, hosts and hooks of agents' sandboxes, which several formats write alike."""

import re
from collections.abc import Collection

from fumehood.policies.audit import risks
from fumehood.policies.audit.model import Grant, Guard, Subject
from fumehood.policies.audit.readers import common
from fumehood.policies.audit.tree import Node
from fumehood.policies.hosts import HostRule
from fumehood.policies.values import MAX_PATH


def path_of(text: str) -> str:
    """The normal form of a path. A glob that ends it stands for its whole folder."""
    text = re.sub(r"^\$(HOME\b|\{HOME\})", "~", text.strip())
    whole = re.sub(r"(^|/)\*{1,2}(/\*{1,2})*/?$", r"\1", text)
    return common.normal_path(whole or ".")


def allow_path(subject: Subject, line: int, text: str, *, writable: bool) -> None:
    path = path_of(text)
    in_project = not re.match(r"[/~$]|\.\.(/|$)|[A-Za-z]:", path)
    if len(path) > MAX_PATH or not in_project or (writable and risks.is_run_by_host(path)):
        common.mount(subject, line, path, writable=writable)
    elif writable:
        subject.add(Grant.WRITES_WORKSPACE, line)


def hide_path(subject: Subject, line: int, text: str) -> None:
    subject.add(Guard.HIDES, line, path_of(text))


def read_host(subject: Subject, line: int) -> None:
    """Record that commands may read all of the host, unless the home is hidden from them."""
    if not any(f.kind is Guard.HIDES and f.value in ("~", "/") for f in subject.facts):
        subject.add(Grant.READS_HOST, line)


def allow_host(subject: Subject, line: int, domain: str) -> None:
    """These sandboxes allow a host on every port, unless the entry has one."""
    host = re.sub(r"^\*\*\.", "*.", domain.strip().lower())
    host = re.sub(r"^localhost(?=:|$)", "127.0.0.1", host)
    host = f"[{host}]" if host.count(":") > 1 and "[" not in host else host
    entry = host if re.search(r":\d+$", host) else f"{host}:*"
    try:
        HostRule.parse(entry)
    except ValueError:
        subject.add(Grant.UNDECIDED, line, f"allows {domain}, which is no host")
    else:
        subject.add(Grant.HOST, line, entry)


def hooks(subject: Subject, events: Node) -> None:
    """Read hooks, which Claude Code and Codex group alike: by event, then by matcher."""
    for groups in events.entries().values():
        for group in groups.items() if isinstance(groups.value, list) else ():
            for hook in group["hooks"].items():
                common.hook(subject, hook["command"], hook["args"])


def only(subject: Subject, table: Node, known: Collection[str]) -> None:
    """A sandbox's key that is not known here may open it, so it is undecided."""
    for key, node in table.entries().items():
        if key not in known and not key.startswith(("$", "_", "//")):  # people's comments
            subject.add(Grant.UNDECIDED, node.line, f"has the unknown key {node.path}")
