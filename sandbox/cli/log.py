"""`fumehood log`."""

import json
import time
from collections import deque
from dataclasses import asdict
from typing import Any

import click

from fumehood.cli.options import duration, json_option
from fumehood.cli.printing import print_bytes, print_json, print_text, say
from fumehood.policies.escaping import printable
from fumehood.state.audit import chain
from fumehood.state.audit.log import AuditLog
from fumehood.state.folder import default_store

_ENVELOPE = ("v", "seq", "time", "event", "sandbox", "scope", "noted", "prev", "hash")
_LONGEST_VALUE = 200
_EVENTS = (
    *("sandbox_started", "sandbox_ended", "command_started", "shell_started", "ended"),
    *("shell_command", "shell_command_ended", "input", "signalled", "file", "denied", "approved"),
    *("connection", "host_allowed", "host_disallowed"),
    *("forward", "forward_closed", "forward_refused", "changes_applied", "held_discarded"),
    *("sandbox_taken", "image_built", "asked", "answered", "asking_paused"),
    *("snapshot", "forked", "restored", "snapshot_removed"),
    *("stop_failed", "files_rescued", "files_discarded"),
    *("background_killed", "ceiling_refused", "checkpoint", "entries_lost", "head_lost"),
)


@click.command()
@click.option("--sandbox", metavar="NAME|ID", help="Only this sandbox's entries.")
@click.option("--scope", metavar="NAME", help="Only this scope's entries.")
@click.option("--pid", type=int, help="Only this process's entries.")
@click.option(
    "--event",
    "events",
    type=click.Choice(_EVENTS),
    metavar="KIND",
    multiple=True,
    help="Only these. Repeatable.",
)
@click.option("--since", metavar="TIME", help="Only the last 10m, 2h and so on.")
@click.option("-n", "--last", type=click.IntRange(0), help="Only the last N that match.")
@click.option("--verify", is_flag=True, help="Check the whole chain instead; exit 1 on a fault.")
@click.option("--head", metavar="HASH", help="With --verify: a head that you noted down earlier.")
@json_option
def log(
    sandbox: str | None,
    scope: str | None,
    pid: int | None,
    events: tuple[str, ...],
    since: str | None,
    last: int | None,
    verify: bool,
    head: str | None,
    as_json: bool,
) -> int:
    """Show the audit log, or verify it. With --json, its lines are printed as stored."""
    audit_log = default_store().audit_log
    audit_log.catch_up()
    if verify or head is not None:
        return _verify(audit_log, head, as_json)
    seconds = duration("--since", since)
    earliest = time.strftime(
        "%Y-%m-%dT%H:%M:%S", time.gmtime(max(0, time.time() - (seconds or 1e18)))
    )
    sandbox_ids, is_known = {sandbox}, sandbox is None
    wanted = {key: value for key, value in (("scope", scope), ("pid", pid)) if value is not None}
    held: deque[tuple[bytes, dict[str, Any]]] = deque(maxlen=last)
    for place, line in audit_log.lines():
        if not (entry := chain.parse(line)):
            say(f"{place} is not an entry; run `fumehood log --verify`")
            continue
        if sandbox and entry["event"] == "sandbox_started" and entry.get("name") == sandbox:
            sandbox_ids.add(str(entry.get("sandbox")))
        is_known |= str(entry.get("sandbox")) in sandbox_ids
        is_wanted = all(entry.get(key) == value for key, value in wanted.items())
        is_wanted &= not sandbox or str(entry.get("sandbox")) in sandbox_ids
        if is_wanted and entry["time"] >= earliest and (not events or entry["event"] in events):
            _show(line, entry, as_json) if last is None else held.append((line, entry))
    for line, entry in held:
        _show(line, entry, as_json)
    if not is_known:
        say(f"the log has no sandbox with the name or id {sandbox!r}")
    return 0


def _show(line: bytes, entry: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_bytes(line)
        return
    own = ((key, json.dumps(value)) for key, value in entry.items() if key not in _ENVELOPE)
    details = " ".join(
        f"{key}={value[:_LONGEST_VALUE]}{'…' * (len(value) > _LONGEST_VALUE)}"
        for key, value in own
        if value not in ("null", "[]")
    )
    shown = (
        f"{entry['time'][:19]}Z  {entry.get('sandbox') or '-'!s:16}  {entry['event']:16} {details}"
    )
    print_text(printable(shown))


def _verify(audit_log: AuditLog, head: str | None, as_json: bool) -> int:
    found = audit_log.verify(head and head.strip().lower())
    if as_json:
        print_json({"ok": not found.faults, **asdict(found)})
    else:
        print_text("\n".join(found.faults) or f"{found.entries} entries hold; head {found.head}")
    return 1 if found.faults else 0
