"""The accept file: findings that someone has reviewed, each with a reason and perhaps an expiry."""

import datetime
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import tomli_w

from fumehood.policies.audit.files import DISK, STDIN, FileError
from fumehood.policies.audit.findings import Finding
from fumehood.policies.audit.parse import parse_toml
from fumehood.policies.audit.rules import BY_ID
from fumehood.policies.audit.tree import Node, UnreadableError
from fumehood.policies.document import suggest
from fumehood.policies.errors import PolicyError
from fumehood.policies.escaping import escape_controls, printable
from fumehood.policies.presets import PRESETS

VERSION = 1

_KEYS = ("id", "file", "subject", "found", "reason", "expires")
_HEADER = f"# Findings of `fumehood policy audit` that are accepted.\nversion = {VERSION}\n"


@dataclass(frozen=True)
class Acceptance:
    """One entry. An empty `file`, `subject` or `found` stands for any."""

    id: str
    file: str  # seen from the accept file's folder
    subject: str
    found: str
    reason: str
    expires: datetime.date | None  # the last day on which it holds
    line: int = 0

    def holds_on(self, day: datetime.date) -> bool:
        return self.expires is None or day <= self.expires


class AcceptFile:
    def __init__(self, path: str, *, may_be_new: bool = False) -> None:
        """Raises PolicyError."""
        self.path = path
        if may_be_new and os.path.exists(path) and not DISK.is_file(path):
            raise PolicyError(f"cannot write {path}: it is not a regular file")
        if not may_be_new and path != STDIN and not os.path.exists(path):
            raise PolicyError(f"there is no accept file {path}. Make one with --write-accept.")
        self._text = "" if may_be_new and not os.path.lexists(path) else DISK.text(path)
        self.entries = _entries(path, self._text)
        self._by_key: dict[tuple[str, ...], list[Acceptance]] = defaultdict(list)
        for entry in self.entries:
            self._by_key[entry.id, entry.file, entry.subject, entry.found].append(entry)

    def matching(self, finding: Finding) -> list[Acceptance]:
        """The entries that name a finding, whether or not they have expired."""
        return [
            entry
            for file in (self.seen_from_here(finding.place.file), "")
            for subject in (finding.subject.strip(), "")
            for found in (finding.found.strip(), "")
            for entry in self._by_key.get((finding.rule.id, file, subject, found), ())
        ]

    def seen_from_here(self, file: str) -> str:
        """A file's name as the entries have it, so that they hold from any current folder."""
        if file in (*PRESETS, STDIN):
            return file
        return printable(os.path.relpath(file, os.path.dirname(os.path.abspath(self.path))))

    def add(self, findings: Iterable[Finding], reason: str, expires: datetime.date | None) -> int:
        """Append an entry for each finding that has none. Return how many were added."""
        reason = escape_controls(reason)
        new = dict.fromkeys(
            (f.rule.id, self.seen_from_here(f.place.file), f.subject, f.found, reason, expires)
            for f in findings
            if not self.matching(f)
        )
        tables = ({k: v for k, v in zip(_KEYS, entry, strict=True) if v} for entry in new)
        added = "".join(f"\n[[accept]]\n{tomli_w.dumps(table)}" for table in tables)
        if added or not self._text:
            text = (self._text.removesuffix("\n") + "\n" if self._text else _HEADER) + added
            _entries(self.path, text)  # an inline `accept = [...]` cannot be appended to
            _replace(self.path, text)
        return len(new)


def _entries(path: str, text: str) -> list[Acceptance]:
    try:
        (root,) = parse_toml(text).documents
        _only(root, ("version", "accept"))
        if root["version"].integer() not in (None, VERSION):
            raise root["version"].fault(f"must be {VERSION}; a later fumehood may read this one")
        return [_entry(node) for node in root["accept"].items()]
    except UnreadableError as error:
        raise FileError(path, error.line, error.problem) from None


def _entry(node: Node) -> Acceptance:
    _only(node, _KEYS)
    # A finding has its no-break spaces escaped, so one in an entry can only stand for a space.
    texts = (node[key].text().replace("\u00a0", " ").strip() for key in _KEYS[:-1])
    rule, file, subject, found, reason = texts
    if rule not in BY_ID:
        raise node["id"].required().fault(f"is no rule's id. {suggest(rule, list(BY_ID))}")
    if not reason:
        raise node["reason"].fault("is missing or empty; say why this finding is accepted")
    for key in ("file", "subject", "found"):
        if node[key].is_set and not node[key].text().strip():
            raise node[key].fault("is empty; to accept any, leave the key out")
    expires = node["expires"]
    try:
        day = datetime.date.fromisoformat(expires.text().strip()) if expires.is_set else None
    except ValueError:
        raise expires.fault("must be a day, written as 2027-06-30") from None
    return Acceptance(rule, file and os.path.normpath(file), subject, found, reason, day, node.line)


def _only(table: Node, keys: Sequence[str]) -> None:
    for key, node in table.entries().items():
        if key not in keys:
            raise node.fault(f"is an unknown key. {suggest(key, keys)}")


def _replace(path: str, text: str) -> None:
    """Write beside the file and rename, so that a full disk loses no reason."""
    real = os.path.realpath(path)
    draft = f"{real}.{os.getpid()}.new"
    try:
        try:
            with open(draft, "x", encoding="utf-8") as file:
                file.write(text)
            if os.path.exists(real):
                os.chmod(draft, os.stat(real).st_mode)
            os.replace(draft, real)
        finally:
            if os.path.exists(draft):
                os.unlink(draft)
    except OSError as cause:
        raise PolicyError(f"cannot write {path}: {cause.strerror}") from None
