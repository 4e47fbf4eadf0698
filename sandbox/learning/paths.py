"""Chooses the policy entries for the host paths that a command missed."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from fumehood.learning.grants import Grant, Setting
from fumehood.learning.withholding import PathJudge
from fumehood.policies.errors import PolicyError
from fumehood.policies.paths import within, within_any
from fumehood.policies.schema import FilesystemPolicy
from fumehood.runtimes.git.repository import enclosing_checkout
from fumehood.runtimes.host import grants as host_grants
from fumehood.runtimes.host import homes
from fumehood.runtimes.hostfs.files import trace

SIBLINGS = 3  # this many missed paths in one folder stand for the folder


class Miss(NamedTuple):
    """A host path that a command could not read, or could not write."""

    path: str
    writes: bool = False
    via_home: bool = False  # it looked under the sandbox's home, where only `~/...` entries appear


class Proposal(NamedTuple):
    grant: Grant
    is_withheld: bool = False
    replaces: tuple[Grant, ...] = ()  # narrower entries, which it makes needless


class PathChooser:
    """Remembers the misses of all runs so far, since each run may show only one."""

    def __init__(self, workspace: str | None, state_dir: str) -> None:
        self._workspace = workspace and os.path.realpath(workspace)
        self._state_dir = os.path.realpath(state_dir)
        self._home, all_homes = homes.caller_home(), homes.all_homes()
        self._judge = PathJudge(self._home, all_homes)
        self._project = self._workspace and _project_of(self._workspace, all_homes)
        self._misses: dict[Miss, None] = {}  # in order
        self._proposals: dict[Miss, Proposal | None] = {}

    def note(self, misses: Iterable[Miss]) -> None:
        for miss in misses:
            path = os.path.normpath("/" + miss.path.lstrip("/"))
            if miss.writes and not os.path.exists(path):  # a new file needs its folder
                while not os.path.exists(path):
                    path = os.path.dirname(path)
            self._misses[miss._replace(path=path)] = None

    def proposals(self, settled: Collection[Grant]) -> list[Proposal]:
        """The entries to try next, other than those that were granted, declined or withheld.

        Programs look at the folders on the way to a file. So a folder that holds another miss is
        proposed only once nothing narrower is left.
        """
        found = {m: p for m in self._misses if (p := self._proposal(m)) and not p.is_withheld}
        withheld = [p for m in self._misses if (p := self._proposal(m)) and p.is_withheld]
        for folder, siblings in _by_folder(found).items():
            wider = self._proposal(folder) if len(siblings) >= SIBLINGS else None
            if wider and not wider.is_withheld and wider.grant not in settled:
                narrower = tuple(found.pop(each).grant for each in siblings)
                verb = "wrote" if folder.writes else "looked for"
                why = f"it {verb} {os.path.basename(siblings[0].path)} and others here"
                grant = Grant(wider.grant.setting, wider.grant.value, why)
                found[folder] = Proposal(grant, replaces=narrower)
        new = {miss: each for miss, each in found.items() if each.grant not in settled}
        on_the_way = {folder for miss in new for folder in _folders_above(miss.path)}
        narrow = (p for miss, p in new.items() if p.replaces or miss.path not in on_the_way)
        return [*narrow, *(each for each in withheld if each.grant not in settled)]

    def forget(self, replaced: Collection[Grant]) -> None:
        """Let a folder that was granted stand for its files, also towards its own parent."""
        for miss in list(self._misses):
            if (proposal := self._proposal(miss)) and proposal.grant in replaced:
                del self._misses[miss]
                self._misses[miss._replace(path=os.path.dirname(miss.path))] = None

    def _proposal(self, miss: Miss) -> Proposal | None:
        if miss not in self._proposals:
            try:
                self._proposals[miss] = self._judged(miss)
            except OSError:  # it went away while it was looked at
                self._proposals[miss] = None
        return self._proposals[miss]

    def _judged(self, miss: Miss) -> Proposal | None:
        real, _ = trace(miss.path)
        if real is None or within_any(real, ("/proc", "/sys", self._state_dir)):
            return None
        setting: Setting = "filesystem.write" if miss.writes else "filesystem.read"
        is_in_workspace = bool(self._workspace and within(miss.path, self._workspace))
        # A link in the workspace is the project's to aim, so the entry names where it leads.
        value = self._portable(miss._replace(path=real) if is_in_workspace else miss)
        why = self._judge.why_withheld(miss.path, miss.writes)
        if self._workspace and within(real, self._workspace):
            why = why or "the policy keeps this part of the workspace from commands"
        if not value.isprintable():
            why = why or "its name has characters that cannot be shown"
        if why:
            return Proposal(Grant(setting, value, why), is_withheld=True)
        try:
            host_grants.grants(FilesystemPolicy(read=(value,)), self._workspace, self._state_dir)
        except PolicyError:  # no policy can show it
            return None
        kind = "folder" if os.path.isdir(real) else "file"
        why = f"it {'wrote to' if miss.writes else 'looked for'} this {kind}"
        return Proposal(Grant(setting, value, why))

    def _portable(self, miss: Miss) -> str:
        """The spelling that is likeliest to hold for another user, or in another checkout."""
        path = miss.path
        if self._workspace and self._project and within(path, self._project) and not miss.via_home:
            relative = os.path.relpath(path, self._workspace)
            return f"./{relative}" if relative.startswith("~") else relative
        if self._home != "/" and within(path, self._home):
            return "~" + path.removeprefix(self._home)
        return path


def _project_of(workspace: str, all_homes: Iterable[str]) -> str:
    """The folder that moves with the workspace: its checkout, or else its parent, or itself."""
    top = enclosing_checkout(workspace)
    around = top if top and top != workspace else os.path.dirname(workspace)
    is_shared = around.count("/") < 2 or around == "/var/tmp"
    return workspace if is_shared or any(within(home, around) for home in all_homes) else around


def _by_folder(misses: Iterable[Miss]) -> dict[Miss, list[Miss]]:
    groups = defaultdict[Miss, list[Miss]](list)
    for miss in misses:
        groups[miss._replace(path=os.path.dirname(miss.path))].append(miss)
    return groups


def _folders_above(path: str) -> Iterator[str]:
    while path != "/":
        yield (path := os.path.dirname(path))
