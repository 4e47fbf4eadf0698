"""The audit log's lines, and the checking of their chain. No I/O.

A line is a JSON object whose last key is `hash`: the SHA-256 of the line's bytes before that key.
Those include `prev`, the hash of the line before.
"""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

VERSION = 1
MAX_FAULTS = 100
NOTED = "noted"  # the key by which an entry says that its writer noted the head outside the log
HEAD_LOST = "head_lost"  # the event of a writer that found that note gone

_HASH_KEY = b',"hash":"'
_encode = json.JSONEncoder(separators=(",", ":"), default=str).encode


class Tip(NamedTuple):
    seq: int
    hash: str


ORIGIN = Tip(0, "0" * 64)


def seal(entry: dict[str, Any], tip: Tip) -> tuple[bytes, Tip]:
    whole = {"v": VERSION, "seq": tip.seq + 1, **entry, NOTED: True, "prev": tip.hash}
    body = _encode(whole).encode()[:-1]
    digest = hashlib.sha256(body).hexdigest()
    return b'%s%s%s"}\n' % (body, _HASH_KEY, digest.encode()), Tip(tip.seq + 1, digest)


def parse(line: bytes) -> dict[str, Any] | None:
    """Parse a line, or return None if it is not an entry. The hash is not checked."""
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        return None
    shape = {"seq": int, "time": str, "event": str, "prev": str, "hash": str}
    fits = isinstance(entry, dict) and all(isinstance(entry.get(k), t) for k, t in shape.items())
    return entry if fits else None


def _is_intact(line: bytes, entry: dict[str, Any]) -> bool:
    body, _, rest = line.rpartition(_HASH_KEY)
    return rest == hashlib.sha256(body).hexdigest().encode() + b'"}\n' and entry["seq"] > 0


@dataclass
class Verification:
    entries: int = 0
    head: str = ORIGIN.hash
    faults: list[str] = field(default_factory=list)


def verify(
    lines: Iterable[tuple[str, bytes]],
    known_head: str | None = None,
    noted: Tip | None = None,
    lacks_note: Callable[[], bool] = lambda: False,
) -> Verification:
    """Check the chain of `(location, line)` pairs.

    `known_head` is a hash that was saved earlier. `noted` is what the last writer noted.
    `lacks_note` is asked at the end, since a log's first writer may have come meanwhile.
    """
    found = Verification()
    tip: Tip | None = None
    was_noted = False
    first, first_kept, last, saw_head = 1, 1, 0, known_head is None
    for place, line in lines:
        entry, fault = parse(line), None
        if entry is None:
            fault, tip = "not an entry: it was damaged or edited", None
        else:
            if not found.entries:
                first, tip = entry["seq"], ORIGIN if entry["seq"] == 1 else None
            fault = _fault_in(line, entry, tip)
            tip, last = Tip(entry["seq"], entry["hash"]), max(last, entry["seq"])
            if not fault and noted and noted.seq == tip.seq and noted != tip:
                fault = f"entry {tip.seq} is not the one that was written: the log was replaced"
            found.entries, found.head = found.entries + 1, tip.hash
            was_noted |= NOTED in entry
            saw_head |= not fault and known_head in (entry["hash"], entry["prev"])
            if entry["event"] == "checkpoint" and isinstance(entry.get("first_kept"), int):
                first_kept = entry["first_kept"]
        if fault and len(found.faults) < MAX_FAULTS:
            found.faults.append(f"{place}: {fault}")
    if first > first_kept:
        found.faults.append(f"entries {first_kept} to {first - 1} were removed from the start")
    if noted and last < noted.seq:
        found.faults.append(f"entries {last + 1} to {noted.seq} were removed from the end")
    elif not found.entries:
        found.faults.append("the log has no entries: it was removed, or nothing has run here yet")
    elif was_noted and known_head != found.head and lacks_note():
        found.faults.append(
            f"log.head was removed or damaged, so entries after {last} may have been removed too"
        )
    if not saw_head:
        found.faults.append(
            f"no entry has the hash {known_head}: the tail was cut, the log was rewritten, "
            "or that entry has been rotated away"
        )
    return found


def _fault_in(line: bytes, entry: dict[str, Any], tip: Tip | None) -> str | None:
    if not _is_intact(line, entry):
        return f"entry {entry['seq']} was edited"
    if tip and entry["seq"] != tip.seq + 1:
        return f"entry {entry['seq']} follows entry {tip.seq}: some were removed or reordered"
    if tip and entry["prev"] != tip.hash:
        return f"entry {entry['seq']} does not follow from the one before, which was replaced"
    if entry["event"] == HEAD_LOST:
        return f"log.head was gone before entry {entry['seq']}, so entries may be missing here"
    return None
