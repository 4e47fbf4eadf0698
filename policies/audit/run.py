"""One audit: reads the files and folders, judges or compares them, and applies the accept file."""

import datetime
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from fumehood.policies.audit import formats, scan, sources
from fumehood.policies.audit.accepting import Acceptance, AcceptFile
from fumehood.policies.audit.files import DISK, STDIN, Files
from fumehood.policies.audit.findings import Finding, judge, ranked
from fumehood.policies.audit.loosening import loosened
from fumehood.policies.audit.model import Source, Subject
from fumehood.policies.audit.rules import UNDECIDED
from fumehood.policies.audit.sources import Adjust
from fumehood.policies.errors import PolicyError
from fumehood.policies.escaping import one_line, printable
from fumehood.policies.places import Place
from fumehood.policies.presets import PRESETS

GIT = "git:"


def is_folder(name: str) -> bool:
    return name not in (*PRESETS, STDIN) and os.path.isdir(name)


def is_no_file(name: str) -> bool:
    return name not in (*PRESETS, STDIN) and not os.path.lexists(name)


@dataclass
class Audit:
    excluded: Sequence[str] = ()  # patterns for what to leave out of folders
    sources: list[Source] = field(default_factory=list)
    old: Source | None = None
    findings: list[Finding] = field(default_factory=list)
    accepted: dict[Finding, Acceptance] = field(default_factory=dict)
    passed_over: list[scan.PassedOver] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    _named: dict[str, list[Source]] = field(default_factory=dict)  # by the name that was given
    _adjust: Adjust = field(default=lambda policy: policy)

    def read(self, names: Iterable[str], adjust: Adjust) -> None:
        """Read presets, files and folders. What cannot be read goes to `errors`."""
        seen: set[str] = set()
        self._adjust = adjust
        for name in names:
            self._named[name] = []
            for source in self._scan(name, adjust) if is_folder(name) else self._one(name, adjust):
                path = source.name if source.name in PRESETS else os.path.abspath(source.name)
                if path not in seen:
                    seen.add(path)
                    self._named[name].append(source)
                    self.sources.append(source)

    def judge(self, standards: Collection[str]) -> None:
        subjects = [subject for source in self.sources for subject in source.subjects]
        self._rank(judge(subjects, standards))
        self._require_subjects()

    def compare(self, against: str) -> None:
        """Find what is looser than in a file, or than in a commit given as `git:REVISION`."""
        if against.startswith(GIT):
            self.old = Source(against, [])
            self._rank(self._since(against.removeprefix(GIT)))
            self._require_subjects()
            return
        self._require_subjects()
        if is_no_file(against):
            self.fail(f"there is no file {against}. For a commit, give --against {GIT}{against}")
            return
        self.old = next(self._one(against, lambda policy: policy), None)
        if self.old and self.sources:
            new = self.sources[0]
            self._rank([*loosened(self.old, new), *_shared_files(self.old, new)])

    def accept(self, file: AcceptFile, today: datetime.date) -> None:
        """Move the findings that the file accepts to `accepted`, and note its idle entries."""
        used: set[Acceptance] = set()
        for finding in self.findings:
            used.update(entries := file.matching(finding))
            if entry := next((each for each in entries if each.holds_on(today)), None):
                self.accepted[finding] = entry
        self.findings = [finding for finding in self.findings if finding not in self.accepted]
        audited = {file.seen_from_here(source.name) for source in self.sources}
        alike: dict[str, list[Acceptance]] = {}  # one note stands for all with the same fault
        for entry in file.entries:
            if entry in used and not entry.holds_on(today):
                alike.setdefault(f"expired on {entry.expires}", []).append(entry)
            elif entry not in used and entry.file in audited and not self.old:
                alike.setdefault("", []).append(entry)
        for expired, (first, *others) in alike.items():
            note = f"accepting {first.id} {expired}"
            more = f", as did {len(others)} more entries"
            if not expired:
                note = f"no {first.id} finding matches this entry"
                more = f", and none matches those at lines {_lines_of(others)}"
            self.notes.append(f"{printable(file.path)}:{first.line}: {note}{more * bool(others)}")

    def fail(self, error: PolicyError | str) -> None:
        self.errors.append(printable(str(error).replace("\n", " ")))

    def _require_subjects(self) -> None:
        if not (self.errors or self.findings or any(each.subjects for each in self.sources)):
            self.errors.append("nothing here describes a container. Give the workloads too")

    def _one(self, name: str, adjust: Adjust) -> Iterator[Source]:
        try:
            yield sources.read(name, adjust)
        except PolicyError as error:
            self.fail(error)

    def _scan(self, folder: str, adjust: Adjust) -> Iterator[Source]:
        try:
            paths = list(scan.paths_in(folder, DISK, self.excluded))
        except PolicyError as error:
            self.fail(error)
            return
        read = partial(sources.read, adjust=adjust, found=True)
        for path in paths:
            try:
                found = scan.read_found(path, DISK, read) if isinstance(path, str) else path
            except PolicyError as error:
                self.fail(error)
                continue
            if isinstance(found, Source):
                yield found
            elif found:
                self.passed_over.append(found)

    def _rank(self, findings: Iterable[Finding]) -> None:
        try:
            self.findings = ranked(findings)
        except PolicyError as error:
            self.fail(error)

    def _since(self, revision: str) -> Iterator[Finding]:
        # Imported late, because libgit2 is slow to load.
        from fumehood.policies.audit.revision import Revision  # noqa: PLC0415

        for name, found in self._named.items():
            commit = Revision(revision, name)
            for new in found:
                try:
                    old = _in_commit(new.name, commit, found=is_folder(name))
                except PolicyError as error:
                    old = None
                    note = f"all of {new.name} counts as new, since in {revision}: {error}"
                    self.notes.append(one_line(note))
                yield from loosened(old or Source(new.name, []), new)
            if is_folder(name):
                yield from self._gone(name, commit)

    def _gone(self, folder: str, commit: Files) -> Iterator[Finding]:
        """Compare each file that the commit's audit covered, and that today's search left out."""
        passed_over = {each.file for each in self.passed_over}
        audited = {os.path.abspath(source.name) for source in self.sources}
        for path in scan.paths_in(folder, commit, self.excluded):
            if not isinstance(path, str) or os.path.abspath(path) in audited:
                continue
            if formats.is_of_agent(path):
                found = "is gone, so the agent's other settings or its defaults apply"
            elif not DISK.is_file(path) or not (old := _as_audited(path, commit)):
                continue
            elif path in passed_over:
                found = "was audited before, and is now passed over"
            elif new := self._as_if_named(path):
                self.sources.append(new)
                yield from loosened(old, new)
                continue
            else:
                found = "was audited before, and is now empty or not understood"
            subject = Subject("file", Place(path, 1))
            yield Finding.of(UNDECIDED, subject, subject.place, found)

    def _as_if_named(self, path: str) -> Source | None:
        try:
            return sources.read(path, self._adjust)
        except PolicyError:
            return None


def _lines_of(entries: Sequence[Acceptance]) -> str:
    return ", ".join(str(entry.line) for entry in entries)


def _as_audited(path: str, commit: Files) -> Source | None:
    try:
        return _in_commit(path, commit, found=True)
    except PolicyError:
        return None


def _in_commit(name: str, commit: Files, *, found: bool) -> Source | None:
    """A file's old version. It is None if the file was not there, or was not audited then."""
    read = partial(sources.read, files=commit, found=found)
    if found:
        old = scan.read_found(name, commit, read)
        return old if isinstance(old, Source) else None
    return read(name) if commit.is_file(name) else None


def _shared_files(old: Source, new: Source) -> Iterator[Finding]:
    """Report each file that an old copy leads to, and that was read as it is today.

    A change in such a file is on both sides of the comparison, so it would go unseen.
    """
    doubtful = list(old.followed)
    if doubtful and DISK.is_file(old.name):
        from fumehood.policies.audit.revision import is_tracked  # noqa: PLC0415

        current = set(map(DISK.real, (new.name, *new.followed)))
        is_copy = DISK.real(old.name) not in current and not is_tracked(old.name)
        doubtful = [path for path in doubtful if is_copy and DISK.real(path) in current]
    for subject in new.subjects[:1]:
        for path in doubtful:
            found = (
                f"is compared with {path} as it is now, not as it was; use --against git:REVISION"
            )
            yield Finding.of(UNDECIDED, subject, Place(new.name, 1), found)
