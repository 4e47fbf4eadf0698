"""The ceilings in force, and the checks against them. They are read anew for each check.

With no ceiling, a check costs one `lstat`. With one it reads files, so it is not for the hub.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from fumehood.base.hub.bridge import off_loop
from fumehood.base.settings.locations import ceiling_files
from fumehood.base.settings.resolved import SavedDisk, Settings
from fumehood.policies.errors import PolicyError, UsageError
from fumehood.policies.escaping import one_line, printable, short_list
from fumehood.policies.paths import within_any

if TYPE_CHECKING:
    from fumehood.policies.ceiling import Ceiling
    from fumehood.policies.containment.excess import Excess
    from fumehood.policies.containment.keys import Side
    from fumehood.policies.resolved import ResolvedPolicy

MAX_REFUSALS_SHOWN = 20
_FOLDER_SETTINGS = ("workspace", "snapshot", "image")

T = TypeVar("T")
Check = Callable[["Ceiling"], Iterable["Excess"]]


class CeilingError(PolicyError):
    """A ceiling refuses something, or cannot be read."""


class Ceilings(NamedTuple):
    each: Sequence["Ceiling"] = ()

    @property
    def files(self) -> list[str]:
        """All that they were read from. No sandbox may change these."""
        return [path for ceiling in self.each for path in ceiling.policy.files]

    @property
    def runtimes(self) -> tuple[str, ...] | None:
        """The runtimes that all of them allow, in the order of the first. None is any."""
        lists = [c.table.runtimes for c in self.each if c.table.runtimes is not None]
        return tuple(n for n in lists[0] if all(n in each for each in lists)) if lists else None

    def refusals(self, check: Check) -> list[str]:
        return list(dict.fromkeys(c.explain(excess) for c in self.each for excess in check(c)))

    def require(self, check: Check, advice: str = "Only its administrator can change it.") -> None:
        """Raise PolicyError, with a line for each thing that `check` finds."""
        if lines := self.refusals(check):
            if (more := len(lines) - MAX_REFUSALS_SHOWN) > 0:
                lines[MAX_REFUSALS_SHOWN:] = [f"and {more} more"]
            raise CeilingError("\n  ".join([f"the ceiling refuses this. {advice}", *lines]))

    def require_within(
        self, settings: Settings, folder: str | None = None, toolchains: Sequence[str] = ()
    ) -> None:
        """Refuse the settings of a sandbox if any is looser than a ceiling.

        `folder` stands for the workspace, as a build's context or a Compose file's folder does.
        """
        found = {c.path: list(self._beyond(c, settings, folder, toolchains)) for c in self.each}
        if any(found.values()):
            self.require(lambda ceiling: found[ceiling.path], self._advice(found))

    def _advice(self, found: Mapping[str, Sequence["Excess"]]) -> str:
        """`found` has what each ceiling refuses, by its path. No policy mends a setting."""
        keys = {excess.key[0] for each in found.values() for excess in each}
        advice = []
        if "runtime" in keys:
            advice.append("Choose a runtime that it allows.")
        if not keys.isdisjoint(_FOLDER_SETTINGS):
            folders = short_list(self.workspace_folders(), quoted=False)
            advice.append(f"Use a folder that it allows{f', in {folders}' * bool(folders)}.")
        settings = ("runtime", *_FOLDER_SETTINGS)
        by = [path for path, each in found.items() if any(e.key[0] not in settings for e in each)]
        if by:
            own = f"the ceiling's own policy: --policy {printable(by[-1])}"
            advice.append(f"Tighten what is listed, or start from {own}")
        return " ".join(advice)

    def workspace_folders(self) -> list[str]:
        """The real folders that `workspaces` lists, and that lie within every such list."""
        lists = [
            list(filter(None, map(_sides(c, c.policy, None)[1].host.locate, c.table.workspaces)))
            for c in self.each
            if c.table.workspaces is not None
        ]
        named = dict.fromkeys(folder for each in lists for folder in each)
        return [folder for folder in named if all(within_any(folder, each) for each in lists)]

    def refusals_of(self, settings: Settings) -> list[str]:
        """What `require_within` would list."""
        return self.refusals(lambda ceiling: self._beyond(ceiling, settings, None, ()))

    def lifted(self, paths: Sequence[str], workspace: str | None) -> tuple[str, ...]:
        """Of the paths in `filesystem.write`, those whose naming may lift their protection.

        A link or `core.hooksPath` can protect a path of any name, so names alone do not settle it.
        """
        for ceiling in self.each:
            outer = _sides(ceiling, ceiling.policy, workspace)[1].files
            paths = [path for path in paths if outer.lifts(path)]
        return tuple(paths)

    def _beyond(
        self, ceiling: "Ceiling", settings: Settings, folder: str | None, toolchains: Sequence[str]
    ) -> Iterator["Excess"]:
        given = folder or settings.workspace or (settings.declared and settings.declared.folder)
        workspace = os.path.realpath(given) if given else None
        inner, outer = _sides(ceiling, settings.policy, workspace, toolchains)
        yield from ceiling.policy_beyond(inner, outer.host)
        yield from ceiling.hosts_beyond(host for host, allowed in settings.host_changes if allowed)
        if settings.runtime_name != "auto" or self.runtimes == ():
            yield from ceiling.runtime_beyond(settings.runtime_name)
        saved = settings.snapshot.disk if isinstance(settings.snapshot, SavedDisk) else None
        root = saved.image.folder if saved and saved.image else settings.image
        shown = [("workspace", workspace), ("snapshot", saved and saved.workspace)]
        shown += [("image", root)] if root and os.path.isdir(root) else []
        for key, path in shown:
            if path and (key != "snapshot" or path != workspace):
                yield from ceiling.folder_beyond(key, os.path.realpath(path), inner, outer.host)


def in_force() -> Ceilings:
    """Raises PolicyError if one cannot be read."""
    return Ceilings([read_ceiling(path) for path in ceiling_files()])


def read_ceiling(path: str) -> "Ceiling":
    # Imported late, because pydantic is slow to load and most machines have no ceiling.
    from fumehood.policies.ceiling import Ceiling  # noqa: PLC0415
    from fumehood.policies.document import suggest  # noqa: PLC0415
    from fumehood.policies.load import load_chain  # noqa: PLC0415
    from fumehood.runtimes.select import RUNTIMES  # noqa: PLC0415

    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise PolicyError(f"{path} is not a regular file. Name a TOML file.")
        ceiling = Ceiling(*load_chain(path))
        for document in ceiling.documents:
            for name in document.data.get("ceiling", {}).get("runtimes", ()):
                if name not in RUNTIMES:
                    problem = f"{name!r:.60} is not a runtime. {suggest(name, list(RUNTIMES))}"
                    raise document.fault(["ceiling", "runtimes"], problem)
    except PolicyError as error:
        heading = printable(f"the ceiling {path} cannot be read, so everything is refused")
        raise CeilingError(f"{heading}: {error}") from None
    return ceiling


def why_refused(check: Check) -> str | None:
    """The first refusal in one line, for what is denied rather than raised."""
    try:
        lines = in_force().refusals(check)
    except PolicyError as unreadable:
        return one_line(unreadable)
    return f"the ceiling refuses it: {lines[0]}" if lines else None


def require_hosts(entries: Sequence[str]) -> None:
    """Refuse unless a person may allow these hosts in a running sandbox."""
    try:
        in_force().require(lambda ceiling: ceiling.hosts_beyond(entries))
    except ValueError as error:
        raise UsageError(str(error)) from None


def require_approval(*kinds: str) -> None:
    """Refuse unless a person may approve each of these, which are keys of `APPROVALS`."""
    in_force().require(lambda c: (excess for kind in kinds for excess in c.approval_beyond(kind)))


async def if_bound(check: Callable[[], T]) -> T | None:
    """Make a check from async code. With no ceiling it is skipped, and no thread is needed."""
    return await off_loop(check) if ceiling_files() else None


def _sides(
    ceiling: "Ceiling", policy: "ResolvedPolicy", workspace: str | None, shown: Sequence[str] = ()
) -> "tuple[Side, Side]":
    """A policy and the ceiling's, each with its own way to read a path."""
    # Imported late, because most machines have no ceiling.
    from fumehood.base.settings.ceiling_host import CeilingsHost, ThisHost  # noqa: PLC0415
    from fumehood.policies.containment.keys import Side  # noqa: PLC0415

    theirs = CeilingsHost(workspace, owner=os.stat(ceiling.path).st_uid)
    return Side(policy, ThisHost(workspace, shown)), Side(ceiling.policy, theirs)
