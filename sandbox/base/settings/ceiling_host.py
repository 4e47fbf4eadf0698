"""This machine, as the comparison of a policy with a ceiling needs to know it."""

import os
import pwd
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from fumehood.policies.paths import within
from fumehood.runtimes.git import repository
from fumehood.runtimes.git.config_files import GitConfig
from fumehood.runtimes.host import homes, stand_ins
from fumehood.runtimes.host.credentials import is_workspace_credential
from fumehood.runtimes.hostfs.files import existing, trace


@dataclass(frozen=True)
class ThisHost:
    """Reads paths as a start does."""

    workspace: str | None
    also_shown: Sequence[str] = ()

    @property
    def given_home(self) -> str:
        return homes.caller_home()

    @cached_property
    def home(self) -> str:
        return os.path.realpath(self.given_home)

    @cached_property
    def homes(self) -> Sequence[str]:
        return homes.all_homes()

    def locate(self, written: str) -> str | None:
        return (path := self.absolute(written)) and os.path.realpath(path)

    def absolute(self, written: str) -> str | None:
        first, slash, rest = written.partition("/")
        path = self.given_home + slash + rest if first == "~" else os.path.expanduser(written)
        if not (path.startswith("/") or self.workspace):
            return None
        return os.path.normpath("/" + os.path.join(self.workspace or "", path).lstrip("/"))

    def credentials(self, tree: str, named: Sequence[str]) -> Iterator[str]:
        if tree in self.homes:
            yield from existing(*(f"{tree}/{name}" for name in homes.CREDENTIALS))
        if tree == self.workspace:
            yield from (p for p in named if is_workspace_credential(p) and os.path.isfile(p))
        elif not self.workspace or not within(tree, self.workspace):  # there, all are found
            for config in repository.own_configs(tree):
                yield from stand_ins.without_tokens(existing(*GitConfig().read(config).files))


@dataclass(frozen=True)
class CeilingsHost(ThisHost):
    """Reads a ceiling's own paths, which the user whom it binds must not be able to redirect."""

    owner: int = 0  # of the ceiling's file

    @property
    def given_home(self) -> str:
        try:
            return os.path.normpath(pwd.getpwuid(os.geteuid()).pw_dir)  # not $HOME
        except KeyError:  # common inside a container
            return homes.caller_home()

    def locate(self, written: str) -> str | None:
        real, links = trace(path) if (path := self.absolute(written)) else (None, [])
        try:
            return real if all(os.lstat(link).st_uid in (0, self.owner) for link in links) else None
        except OSError:
            return None
