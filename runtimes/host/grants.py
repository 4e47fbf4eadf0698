"""Resolve `filesystem.read` and `filesystem.write` against the host."""

import os
from dataclasses import dataclass

from fumehood.policies.errors import PolicyError
from fumehood.policies.paths import within, within_any
from fumehood.policies.schema import FilesystemPolicy
from fumehood.policies.spec import Bind
from fumehood.runtimes.host.system import FOLDERS
from fumehood.runtimes.host.workspace import unmountable
from fumehood.runtimes.hostfs.files import trace


@dataclass(frozen=True)
class Grant:
    """One entry of `filesystem.read` or `filesystem.write`, resolved on the host."""

    key: str
    written: str
    path: str  # absolute, as written
    real: str
    links: list[str]

    @property
    def writable(self) -> bool:
        return self.key == "write"


def grants(filesystem: FilesystemPolicy, workspace: str | None, state_dir: str) -> list[Grant]:
    found = [
        _resolved(key, written, workspace, state_dir)
        for key, paths in (("read", filesystem.read), ("write", filesystem.write))
        for written in paths
    ]
    # A sandbox that can write these folders may have planted a link in them.
    untrusted = [grant.real for grant in found if grant.writable] + [workspace] * bool(workspace)
    for grant in found:
        for folder in filter(None, untrusted):
            planted = [link for link in grant.links if within(link, folder)]
            if planted and not within(grant.real, folder):
                raise _error(
                    grant.key,
                    grant.written,
                    f"goes through the link {planted[0]!r}, which a sandbox can change. "
                    f"If you mean {grant.real!r}, write that.",
                )
        if grant.real == workspace:
            raise _error(
                grant.key, grant.written, "is the workspace. Set filesystem.workspace instead."
            )
    return found


def binds(found: list[Grant], workspace: str | None, is_writable: bool) -> tuple[Bind, ...]:
    """Bind each grant at its real path, and at its written path unless that is visible anyway.

    A writable grant inside a writable folder gets no mount, because a mount point cannot be
    renamed.
    """
    visible = [*FOLDERS, *(grant.real for grant in found), *filter(None, [workspace])]
    access = {grant.real: grant.writable for grant in found}
    around = access | ({workspace: is_writable} if workspace else {})
    by_target = {}
    for path, writable in access.items():
        parent = max((f for f in around if f != path and within(path, f)), key=len, default="")
        if not (writable and around.get(parent)):
            by_target[path] = Bind(path, path, writable)
    for grant in found:
        if not within_any(grant.path, visible):
            by_target[grant.path] = Bind(grant.real, grant.path, grant.writable)
    return tuple(by_target.values())


def aliases(
    filesystem: FilesystemPolicy, found: list[Grant], workspace: str | None
) -> tuple[Bind, ...]:
    """Second mounts of what is shown already. Each part has the same access there as here."""
    access = {grant.real: grant.writable for grant in found}
    if workspace and filesystem.workspace != "overlay":
        access[workspace] = filesystem.workspace == "read-write"
    taken = [*FOLDERS, "/etc", *access, *filter(None, [workspace])]
    made = []
    for target, written in filesystem.aliases.items():
        real = os.path.realpath(os.path.join(workspace or "", os.path.expanduser(written)))
        if workspace and workspace not in access and within(workspace, real):
            problem = "is or holds an overlay workspace, which has only its own path. Use that."
            raise _error("aliases", written, problem)
        if real not in access:
            problem = "is not shown. Add it to filesystem.read or filesystem.write."
            raise _error("aliases", written, problem)
        if any(within(folder, target) for folder in taken):
            raise _error("aliases", target, "would cover what is shown there. Choose another path.")
        if within_any(
            target, [*access, *filter(None, [workspace]), *filesystem.aliases.keys() - {target}]
        ):
            raise _error("aliases", target, "lies in a folder of the host. Choose a path outside.")
        made.append(Bind(real, target, access[real]))
        for path, writable in access.items():
            around = max((f for f in access if f != path and within(path, f)), key=len, default="")
            if path != real and within(path, real) and access[around] != writable:
                made.append(Bind(path, target + path.removeprefix(real), writable))
    return tuple(made)


def in_home(found: list[Grant]) -> tuple[Bind, ...]:
    """Second mounts for `~/...` grants, since programs look for them in the sandbox's home."""
    by_target = {
        target: Bind(grant.real, target, grant.writable)
        for grant in found
        if grant.written.startswith("~/")
        and (target := os.path.normpath(grant.written[2:].lstrip("/"))).split("/")[0]
        not in (".", "..")
    }
    return tuple(by_target.values())


def _resolved(key: str, written: str, workspace: str | None, state_dir: str) -> Grant:
    path = os.path.expanduser(written)
    if not path.startswith("/") and not workspace:
        raise _error(key, written, "is relative, and there is no workspace. Write it in full.")
    path = os.path.normpath("/" + os.path.join(workspace or "", path).lstrip("/"))
    real, links = trace(path)
    if real is None:
        raise _error(key, written, f"does not exist. Create {path!r}, or remove the entry.")
    if problem := unmountable(real, state_dir):
        raise _error(key, written, f"{problem}. Name the folders that commands need.")
    if real == "/etc" or real in FOLDERS:
        raise _error(key, written, "would replace the sandbox's own. Name a path inside it.")
    return Grant(key, written, path, real, links)


def _error(key: str, written: str, problem: str) -> PolicyError:
    return PolicyError(f"filesystem.{key}: {written!r} {problem}")
