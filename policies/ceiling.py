"""A ceiling: a policy file that other policies must lie within. It looks at no host itself."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from fumehood.policies import commands
from fumehood.policies.ceiling_table import APPROVALS, TABLE, CeilingTable
from fumehood.policies.containment import files
from fumehood.policies.containment.excess import Excess, Host
from fumehood.policies.containment.keys import Side, excesses
from fumehood.policies.containment.network import HostSet
from fumehood.policies.document import Document
from fumehood.policies.escaping import printable
from fumehood.policies.places import Places
from fumehood.policies.resolved import ResolvedPolicy, plain_copy
from fumehood.policies.schema import FilesystemPolicy

_MAX_QUOTED = 300


@dataclass(frozen=True)
class Ceiling:
    """Each `beyond` method gives what the ceiling refuses, and `explain` says so in a line."""

    policy: ResolvedPolicy
    documents: Sequence[Document]  # its `extends` chain, base first

    @property
    def path(self) -> str:
        return self.documents[-1].name

    @cached_property
    def table(self) -> CeilingTable:
        return CeilingTable.of(self.documents)

    def policy_beyond(self, inner: Side, host: Host) -> list[Excess]:
        """`host` is where the ceiling's own paths lead."""
        # Any command may ask for `max_timeout`, so a default up to that gives it nothing more.
        limits = self.policy.limits._replace(timeout=self.policy.limits.max_timeout)
        return excesses(inner, Side(plain_copy(self.policy, limits=limits), host))

    def folder_beyond(self, key: str, folder: str, inner: Side, host: Host) -> Iterator[Excess]:
        """For a workspace, or another folder of the host that the setting `key` shows whole.

        It must not be a part that would have been guarded, had a wider folder been given.
        """
        if (allowed := self.table.workspaces) is None:
            return
        wider = FilesystemPolicy(read=allowed, hide=self.policy.filesystem.hide)
        if why := files.why_not_inside(folder, inner.files, wider, host):
            yield Excess((key,), f"shows {folder}, {why}", bounds=((TABLE, "workspaces"),))

    def runtime_beyond(self, name: str) -> Iterator[Excess]:
        if (allowed := self.table.runtimes) is not None and name not in allowed:
            found = f"runs on {name}; the ceiling allows {', '.join(allowed) or 'no runtime'}"
            yield Excess(("runtime",), found, bounds=((TABLE, "runtimes"),))

    def hosts_beyond(self, entries: Iterable[str]) -> Iterator[Excess]:
        """For hosts that a person allows or approves while a sandbox runs."""
        network, key = self.policy.network, ("network", "allow")
        for entry in entries if network.mode != "open" else ():
            if self._allowed.covers(entry):
                continue
            if self._allowed_or_asked.covers(entry):
                yield from self.approval_beyond("hosts")
            else:
                said = (key, ("network", "ask"), ("network", "mode"))
                yield Excess(key, f"may connect to {entry}", entry, bounds=said)

    def command_beyond(self, command: str | Sequence[str], is_asked: bool) -> Iterator[Excess]:
        """For a command that the sandbox's own rules allow, or `is_asked` about."""
        verdict = commands.judge(self.policy.commands, command)
        if verdict.decision == "ask" and is_asked:
            yield from self.approval_beyond("commands")
        elif verdict.decision != "allow":
            key = ("commands", verdict.key or "ask")
            said = ((*key, verdict.rule), key, ("commands", "deny"), ("commands", "allow"))
            yield Excess(key, f"runs {verdict.target}", bounds=said)

    def approval_beyond(self, kind: str) -> Iterator[Excess]:
        if kind not in self.table.approve:
            yield Excess((TABLE, "approve"), f'would {APPROVALS[kind]} ("{kind}")')

    def explain(self, excess: Excess) -> str:
        exact = (*excess.key, excess.entry)
        stated = self._places.stated(*(excess.bounds or (exact, excess.key)))
        file, line = stated or self._places()
        form = "the ceiling {}, and this does not" if excess.kind == "guard" else "this {}"
        found = form.format(excess.found[:_MAX_QUOTED])
        found += "" if stated else " (the ceiling does not set this key, so its default holds)"
        return printable(f"{file}, line {line}: {'.'.join(excess.key):.100}: {found}")

    @cached_property
    def _places(self) -> Places:
        return Places(self.path, self.documents)

    @cached_property
    def _allowed(self) -> HostSet:
        return HostSet(self.policy.network.allow)

    @cached_property
    def _allowed_or_asked(self) -> HostSet:
        return HostSet((*self.policy.network.allow, *self.policy.network.ask))
