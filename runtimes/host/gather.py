"""Gather all that the compiler needs to know for one start."""

import fnmatch
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from fumehood.policies.errors import StartError, StateError
from fumehood.policies.facts import HostFacts, System, Toolchains
from fumehood.policies.paths import outermost, within, within_any
from fumehood.policies.spec import Bind
from fumehood.runtimes.host import git, grants, homes
from fumehood.runtimes.host.files import existing
from fumehood.runtimes.host.gitconfig import GitConfig, callers_config
from fumehood.runtimes.host.hide import hidden_paths
from fumehood.runtimes.host.system import system
from fumehood.runtimes.host.toolchains import Selection
from fumehood.runtimes.host.workspace import checked_workspace, protected_paths

if TYPE_CHECKING:
    from fumehood.policies.model import Policy

MAX_GUARDED_PATHS = 4096  # each is a mount


def gather(
    policy: "Policy",
    *,
    workspace: str | None,
    state_dir: str,
    host_root: bool = True,
    settings: Sequence[str] = (),
) -> HostFacts:
    """`settings` are fumehood's own files, which no sandbox may change."""
    filesystem = policy.filesystem
    state_dir = os.path.realpath(state_dir)
    workspace = checked_workspace(workspace, state_dir) if workspace else None
    home, all_homes = homes.caller_home(), homes.all_homes()
    git_config = callers_config(workspace)
    granted = grants.grants(filesystem, workspace, state_dir)
    binds = grants.binds(granted, workspace)
    trees = [*filter(None, [workspace]), *(grant.real for grant in granted)]
    writable = [grant.real for grant in granted if grant.writable]

    protected = existing(*policy.files, *settings, *git_config.files)
    hidden = hidden_paths(filesystem.hide, trees, home)
    if workspace and (shared := _outside_git_folder(workspace, trees)):
        binds += (Bind(shared, shared, filesystem.workspace == "read-write"),)
        hidden += (path for path in git.checkouts_inside(shared) if not within(workspace, path))
    if workspace and (filesystem.workspace != "read-only" or writable):
        protected += protected_paths(workspace, writable, git_config)
    hidden += _state_folder(state_dir, trees)
    named_homes = (tree for tree in trees if tree in all_homes)
    hidden += existing(*(f"{h}/{name}" for h in named_homes for name in homes.CREDENTIALS))
    if len(protected) + len(hidden) > MAX_GUARDED_PATHS:
        raise StartError(
            f"over {MAX_GUARDED_PATHS} paths would have to be protected or hidden. "
            "Use a smaller workspace, or hide whole folders rather than their files."
        )

    host, toolchains = System(), Toolchains()
    if host_root:
        host = system(open_network=policy.network.mode == "open")
        selection = Selection(home, all_homes, [*filter(None, [workspace]), *writable])
        if filesystem.toolchains:
            selection.add_path()
        selection.add_python()
        hidden += (
            path for path in selection.credentials() if not _shown_by(path, trees, all_homes)
        )
        toolchains = Toolchains(
            tuple(b for b in selection.binds if not _shown_by(b.target, trees, all_homes)),
            selection.env,
            _identity(git_config) if filesystem.toolchains else {},
        )
    return HostFacts(
        machine=os.uname().machine,
        uid=os.geteuid(),
        gid=os.getegid(),
        home=home,
        environ=_passed(policy.environment.pass_),
        system=host,
        toolchains=toolchains,
        workspace=workspace,
        binds=binds,
        in_home=grants.in_home(granted),
        protected=tuple(protected),
        homes=all_homes,
        hidden=outermost(hidden),
    )


def _outside_git_folder(workspace: str, trees: Sequence[str]) -> str | None:
    folder = git.git_folder(workspace)
    if folder is None or within_any(folder, trees):
        return None
    if shared := git.vouched_folder(workspace, folder):
        return shared
    warnings.warn(
        f"git will not work in the sandbox: the workspace's .git leads to {folder!r}, which does "
        "not name this workspace in return. Run `git worktree repair` if it was moved, or, if "
        "you trust it, add that repository's git folder to filesystem.write.",
        stacklevel=1,
    )
    return None


def _shown_by(path: str, trees: Sequence[str], all_homes: Sequence[str]) -> bool:
    """Whether a granted folder shows a path, with no hidden home in between."""
    holders = [folder for folder in (*trees, *all_homes) if within(path, folder)]
    return bool(holders) and max(holders, key=len) in trees


def _state_folder(state_dir: str, trees: Sequence[str]) -> list[str]:
    # Only what exists can be covered, and the first start would make it in plain sight.
    if any(within(state_dir, tree) for tree in trees):
        try:
            os.makedirs(state_dir, mode=0o700, exist_ok=True)
        except OSError as error:
            raise StateError(
                f"cannot make the state folder {state_dir!r}: {error.strerror}. "
                "Set FUMEHOOD_STATE_DIR to a folder that you can write."
            ) from None
    return [state_dir] if os.path.isdir(state_dir) else []


def _identity(config: GitConfig) -> dict[str, str]:
    return {key: value for key in ("name", "email") if (value := config.last(f"user.{key}"))}


def _passed(patterns: Sequence[str]) -> Mapping[str, str]:
    return {name: os.environ[name] for p in patterns for name in fnmatch.filter(os.environ, p)}
