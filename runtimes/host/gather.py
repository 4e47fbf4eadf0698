"""Gather all that the compiler needs to know for one start."""

import fnmatch
import os
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path

from fumehood.policies.errors import StartError, StateError
from fumehood.policies.facts import HostFacts, System, Toolchains
from fumehood.policies.paths import outermost, within, within_any
from fumehood.policies.resolved import ResolvedPolicy
from fumehood.policies.spec import OWN_FOLDER, Bind, Sharing, StandIn
from fumehood.runtimes.git import repository
from fumehood.runtimes.git.config_files import GitConfig, callers_config
from fumehood.runtimes.git.settings import copied_paths, escaped_pattern, sandbox_files
from fumehood.runtimes.host import concealment, credentials, grants, homes
from fumehood.runtimes.host.files import existing, passed_through
from fumehood.runtimes.host.hide import hidden_paths
from fumehood.runtimes.host.survey import Survey
from fumehood.runtimes.host.system import system
from fumehood.runtimes.host.time_zone import time_zone
from fumehood.runtimes.host.toolchains import Selection
from fumehood.runtimes.host.workspace import checked_workspace

MAX_HIDDEN_PATHS = 4096  # each is a mount


def gather(
    policy: ResolvedPolicy,
    *,
    workspace: str | None,
    state_dir: str,
    host_root: bool = True,
    settings: Sequence[str] = (),
    other_state_dirs: Sequence[str] = (),
) -> HostFacts:
    """Look at the host as it is now.

    `settings` are fumehood's own files, which no sandbox may change. `other_state_dirs` are the
    state folders of the caller's other sandboxes, which are hidden as this one's is.
    """
    filesystem = policy.filesystem
    state_dir = os.path.realpath(state_dir)
    cache = Path(state_dir, "cache", "folders")
    workspace = checked_workspace(workspace, state_dir) if workspace else None
    is_writable = filesystem.workspace == "read-write"
    home, all_homes = homes.caller_home(), homes.all_homes()
    git_config = callers_config(workspace, workspace and repository.git_folder(workspace))
    granted = grants.grants(filesystem, workspace, state_dir)
    binds = grants.binds(granted, workspace, is_writable)
    trees = [*filter(None, [workspace]), *(grant.real for grant in granted)]
    writable = [grant.real for grant in granted if grant.writable]

    hidden = hidden_paths(filesystem.hide, trees, home)
    warnings: list[str] = []
    stand_ins: dict[str, StandIn] = {}
    for top, names in concealment.by_checkout(outermost(hidden), trees).items():
        if within_any(top, trees):
            stand_ins |= concealment.as_staged(top, names, cache, warnings)
    own_state = _state_folder(state_dir, trees)
    for other in map(os.path.realpath, other_state_dirs):
        if other != state_dir and within_any(other, trees):
            own_state += _state_folder(other, trees)
    repositories = [grant.real for grant in granted]
    if workspace:
        found = Survey(workspace, state_dir).glance()
        repositories += found.repositories
        if not filesystem.toolchains:
            unnamed = [path for path in found.credentials if path not in trees]
            files = [path for path in unnamed if not os.path.islink(path) and os.path.isfile(path)]
            hidden += concealment.untracked(files, workspace, cache)
        if shared := _outside_git_folder(workspace, trees, warnings):
            binds += (Bind(shared, shared, is_writable),)
            hidden += (p for p in repository.checkouts_inside(shared) if not within(workspace, p))
    hidden += own_state
    named_homes = (tree for tree in trees if tree in all_homes)
    hidden += existing(*(f"{h}/{name}" for h in named_homes for name in homes.CREDENTIALS))
    in_git = concealment.by_checkout(outermost(hidden), trees).values()
    excluded = [escaped_pattern(name) for names in in_git for name in names]

    # Where a command may change a config, the holder keeps its tokens out of sight as it changes.
    shown = (*binds, *([Bind(workspace, workspace, is_writable)] if workspace else []))
    configs = [*dict.fromkeys(c for top in repositories for c in repository.own_configs(top))]
    live = [config for config in configs if _is_writable(config, shown)]
    with_tokens = concealment.without_tokens(
        existing(*configs, *repository.included_configs(configs), *git_config.files)
    )
    stand_ins |= {path: text for path, text in with_tokens.items() if path not in live}

    host, toolchains = System(), Toolchains()
    if host_root:
        host = system(open_network=policy.network.mode == "open", local_time=filesystem.toolchains)
        selection = Selection(home, all_homes, [*filter(None, [workspace]), *writable])
        if filesystem.toolchains:
            selection.add_path()
        selection.add_python()
        for path, content in credentials.in_toolchains(selection.roots, cache).items():
            if not _shown_by(path, trees, all_homes):
                hidden.append(path)
                stand_ins |= {path: StandIn(stat.S_IFREG | 0o644, content)} if content else {}
        toolchains = Toolchains(
            tuple(b for b in selection.binds if not _shown_by(b.target, trees, all_homes)),
            selection.env,
        )
    all_hidden = outermost((*hidden, *stand_ins))
    if len(all_hidden) > MAX_HIDDEN_PATHS:
        raise StartError(
            f"over {MAX_HIDDEN_PATHS} paths would have to be hidden. "
            "Use a smaller workspace, or hide whole folders rather than their files."
        )

    checkout = repository.enclosing_checkout(workspace) if workspace else None
    trusted = (*policy.files, *settings, *git_config.files, *copied_paths(git_config))
    sharing = Sharing(
        protected=tuple(step for path in trusted for step in passed_through(os.path.abspath(path))),
        lifted=tuple(writable),
        hooks=tuple(git_config.values.get("core.hookspath", ())),
        git_configs=tuple(live),
        has_tokens=not with_tokens.keys().isdisjoint(live),
        unseen_repository=checkout if checkout and not within_any(checkout, trees) else None,
        warnings=tuple(warnings),
    )
    git_folder = "/etc" if host_root else OWN_FOLDER
    carried = git_config if filesystem.toolchains else GitConfig()
    git_variables = {}
    if checkout and checkout != workspace and not sharing.unseen_repository:
        git_variables["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"  # it is a mount of its own inside
    has_git = host_root or workspace
    passed = _passed(policy.environment.pass_)
    return HostFacts(
        machine=os.uname().machine,
        uid=os.geteuid(),
        gid=os.getegid(),
        home=home,
        environ={**git_variables, **passed},
        system=host,
        toolchains=toolchains,
        workspace=workspace,
        binds=binds,
        in_home=grants.in_home(granted),
        homes=all_homes,
        hidden=all_hidden,
        stand_ins=stand_ins,
        git_files=sandbox_files(carried, git_folder, excluded) if has_git else {},
        sharing=sharing,
        time_zone=time_zone(policy, passed),
    )


def _is_writable(path: str, shown: Sequence[Bind]) -> bool:
    holders = [bind for bind in shown if within(path, bind.source)]
    if not holders or os.path.islink(path):
        return False
    holder = max(holders, key=lambda bind: len(bind.source))
    return holder.writable and holder.source != path


def _outside_git_folder(workspace: str, trees: Sequence[str], warnings: list[str]) -> str | None:
    folder = repository.git_folder(workspace)
    if folder is None or within_any(folder, trees):
        return None
    if shared := repository.vouched_folder(workspace, folder):
        return shared
    warnings.append(
        f"git will not work in the sandbox: the workspace's .git leads to {folder!r}, which does "
        "not name this workspace in return. Run `git worktree repair` if it was moved, or, if "
        "you trust it, add that repository's git folder to filesystem.write."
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


def _passed(patterns: Sequence[str]) -> Mapping[str, str]:
    return {name: os.environ[name] for p in patterns for name in fnmatch.filter(os.environ, p)}
