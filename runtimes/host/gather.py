"""Gather all that the compiler needs to know for one start."""

import fnmatch
import os
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fumehood.policies.errors import StartError, StateError
from fumehood.policies.facts import HostFacts, System, Toolchains
from fumehood.policies.paths import outermost, within, within_any
from fumehood.policies.resolved import ResolvedPolicy
from fumehood.policies.spec import OWN_FOLDER, Bind, Sharing, StandIn
from fumehood.runtimes.git import repository
from fumehood.runtimes.git.config_files import GitConfig, callers_config
from fumehood.runtimes.git.settings import copied_paths, escaped_pattern, sandbox_files
from fumehood.runtimes.host import credentials, grants, homes, stand_ins
from fumehood.runtimes.host.hide import hidden_paths
from fumehood.runtimes.host.survey import Survey
from fumehood.runtimes.host.system import system
from fumehood.runtimes.host.time_zone import time_zone
from fumehood.runtimes.host.toolchains import ToolchainSelection
from fumehood.runtimes.host.workspace import checked_workspace
from fumehood.runtimes.hostfs.files import existing, links_and_target

MAX_HIDDEN_PATHS = 4096  # each is a mount


class _Folders(NamedTuple):
    """The host folders that matter to one start, by their real paths."""

    workspace: str | None
    state_dir: str
    trees: list[str]  # the workspace, and all that filesystem.read and filesystem.write name
    writable: list[str]  # the trees that filesystem.write names
    home: str
    all_homes: tuple[str, ...]

    @property
    def cache(self) -> Path:
        return Path(self.state_dir, "cache", "folders")

    def shows(self, path: str) -> bool:
        """Whether one of the trees shows a path, with no hidden home in between."""
        enclosing = [folder for folder in (*self.trees, *self.all_homes) if within(path, folder)]
        return bool(enclosing) and max(enclosing, key=len) in self.trees


class _Hidden:
    """Collects the paths to hide, and stand-ins for those that must not appear empty."""

    def __init__(self, folders: _Folders) -> None:
        self.paths: list[str] = []
        self.stand_ins: dict[str, StandIn] = {}
        self._folders = folders

    def add_patterns(self, patterns: Sequence[str], warnings: list[str]) -> None:
        """Hide what filesystem.hide matches."""
        trees = self._folders.trees
        self.paths += (matches := hidden_paths(patterns, trees, self._folders.home))
        for top, names in stand_ins.by_checkout(outermost(matches), trees).items():
            if within_any(top, trees):
                self.stand_ins |= stand_ins.as_staged(top, names, self._folders.cache, warnings)

    def add_state_folders(self, others: Sequence[str]) -> None:
        own, trees = self._folders.state_dir, self._folders.trees
        self.paths += _state_folder(own, trees)
        for other in map(os.path.realpath, others):
            if other != own and within_any(other, trees):
                self.paths += _state_folder(other, trees)

    def add_home_credentials(self) -> None:
        """Hide the keys in a home that the policy shows whole."""
        shown = (tree for tree in self._folders.trees if tree in self._folders.all_homes)
        self.paths += existing(*(f"{home}/{name}" for home in shown for name in homes.CREDENTIALS))

    def add_untracked(self, paths: Sequence[str], workspace: str) -> None:
        """Hide these files, unless git tracks them or the policy names them."""
        unnamed = [path for path in paths if path not in self._folders.trees]
        files = [path for path in unnamed if not os.path.islink(path) and os.path.isfile(path)]
        self.paths += stand_ins.untracked(files, workspace, self._folders.cache)

    def add_git_tokens(self, callers: GitConfig, configs: list[str], writable: set[str]) -> bool:
        """Hide the tokens in git's configs, and return whether a `writable` one has any.

        A writable config gets no stand-in: the holder redacts it again whenever it changes.
        """
        found = stand_ins.without_tokens(existing(*callers.files))
        for config in configs:  # one at a time, so that each is parsed once
            found |= stand_ins.without_tokens(existing(*GitConfig().read(config).files))
        self.stand_ins |= {path: text for path, text in found.items() if path not in writable}
        return not writable.isdisjoint(found)

    def ignore_lines(self) -> list[str]:
        """Lines for git's ignore file that match the paths hidden so far."""
        by_checkout = stand_ins.by_checkout(outermost(self.paths), self._folders.trees)
        return [escaped_pattern(name) for names in by_checkout.values() for name in names]

    def mount_points(self) -> tuple[str, ...]:
        """The outermost hidden paths."""
        points = outermost((*self.paths, *self.stand_ins))
        if len(points) > MAX_HIDDEN_PATHS:
            raise StartError(
                f"over {MAX_HIDDEN_PATHS} paths would have to be hidden. "
                "Use a smaller workspace, or hide whole folders rather than their files."
            )
        return points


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
    filesystem, warnings = policy.filesystem, list[str]()
    state_dir = os.path.realpath(state_dir)
    workspace = checked_workspace(workspace, state_dir) if workspace else None
    granted = grants.grants(filesystem, workspace, state_dir)
    folders = _Folders(
        workspace,
        state_dir,
        trees=[*filter(None, [workspace]), *(grant.real for grant in granted)],
        writable=[grant.real for grant in granted if grant.writable],
        home=homes.caller_home(),
        all_homes=homes.all_homes(),
    )
    is_writable = filesystem.workspace == "read-write"
    binds = grants.binds(granted, workspace, is_writable)
    binds += grants.aliases(filesystem, granted, workspace)
    git_config = callers_config(workspace, workspace and repository.git_folder(workspace))

    hidden = _Hidden(folders)
    hidden.add_patterns(filesystem.hide, warnings)
    hidden.add_state_folders(other_state_dirs)
    hidden.add_home_credentials()
    repositories = [grant.real for grant in granted]
    shared = None
    if workspace:
        survey = Survey(workspace, state_dir).cached()
        repositories += survey.repositories
        if not filesystem.toolchains:
            hidden.add_untracked(survey.credentials, workspace)
        if shared := _outside_git_folder(workspace, folders.trees, warnings):
            binds += (Bind(shared, shared, is_writable),)
            hidden.paths += (
                path for path in repository.checkouts_inside(shared) if not within(workspace, path)
            )
    ignore_lines = hidden.ignore_lines()

    shown = (*binds, *([Bind(workspace, workspace, is_writable)] if workspace else []))
    configs = [*dict.fromkeys(c for top in repositories for c in repository.own_configs(top))]
    writable_configs = [config for config in configs if _is_writable(config, shown)]
    has_tokens = hidden.add_git_tokens(git_config, configs, set(writable_configs))

    host, toolchains = System(), Toolchains()
    if host_root:
        host = system(open_network=policy.network.mode == "open", local_time=filesystem.toolchains)
        toolchains = _toolchains(folders, hidden, with_path=filesystem.toolchains)

    git_variables, unseen_repository = _enclosing_repository(folders)
    trusted = (*policy.files, *settings, *git_config.files, *copied_paths(git_config))
    sharing = Sharing(
        protected=tuple(
            step for path in trusted for step in links_and_target(os.path.abspath(path))
        ),
        lifted=tuple(folders.writable),
        hooks=tuple(git_config.values.get("core.hookspath", ())),
        git_configs=tuple(writable_configs),
        has_tokens=has_tokens,
        unseen_repository=unseen_repository,
        read_only_repository=shared if filesystem.workspace == "overlay" else None,
        warnings=tuple(warnings),
    )
    git_files = {}
    if host_root or workspace:
        carried = git_config if filesystem.toolchains else GitConfig()
        git_files = sandbox_files(carried, "/etc" if host_root else OWN_FOLDER, ignore_lines)
    passed = passed_variables(policy.environment.pass_)
    return HostFacts(
        machine=os.uname().machine,
        uid=os.geteuid(),
        gid=os.getegid(),
        home=folders.home,
        environ={**git_variables, **passed},
        system=host,
        toolchains=toolchains,
        workspace=workspace,
        binds=binds,
        in_home=grants.in_home(granted),
        homes=folders.all_homes,
        hidden=hidden.mount_points(),
        stand_ins=hidden.stand_ins,
        git_files=git_files,
        sharing=sharing,
        time_zone=time_zone(policy, passed),
    )


def _toolchains(folders: _Folders, hidden: _Hidden, with_path: bool) -> Toolchains:
    """Choose the toolchains to show, and add their credential files to `hidden`."""
    untrusted = [*filter(None, [folders.workspace]), *folders.writable]
    selection = ToolchainSelection(folders.home, folders.all_homes, untrusted)
    if with_path:
        selection.add_path()
    selection.add_python()
    for path, content in credentials.in_toolchains(selection.roots, folders.cache).items():
        if not folders.shows(path):
            hidden.paths.append(path)
            if content:
                hidden.stand_ins[path] = StandIn(stat.S_IFREG | 0o644, content)
    binds = tuple(bind for bind in selection.binds if not folders.shows(bind.target))
    return Toolchains(binds, selection.env)


def _enclosing_repository(folders: _Folders) -> tuple[dict[str, str], str | None]:
    """For a workspace inside a checkout, return `(git_variables, unseen_top)`.

    `unseen_top` is the checkout's top folder if the sandbox cannot see it, and otherwise None.
    """
    top = repository.enclosing_checkout(folders.workspace) if folders.workspace else None
    if not top or top == folders.workspace:
        return {}, None
    if not within_any(top, folders.trees):
        return {}, top
    return {"GIT_DISCOVERY_ACROSS_FILESYSTEM": "1"}, None  # the workspace is a mount of its own


def _is_writable(path: str, shown: Sequence[Bind]) -> bool:
    enclosing = [bind for bind in shown if within(path, bind.source)]
    if not enclosing or os.path.islink(path):
        return False
    innermost = max(enclosing, key=lambda bind: len(bind.source))
    return innermost.writable and innermost.source != path


def _outside_git_folder(workspace: str, trees: Sequence[str], warnings: list[str]) -> str | None:
    """The git folder to mount for a workspace that is a linked worktree or a submodule."""
    folder = repository.git_folder(workspace)
    if folder is None or within_any(folder, trees):
        return None
    if shared := repository.verified_git_folder(workspace, folder):
        return shared
    warnings.append(
        f"git will not work in the sandbox: the workspace's .git leads to {folder!r}, which does "
        "not name this workspace in return. Run `git worktree repair` if it was moved, or, if "
        "you trust it, add that repository's git folder to filesystem.write."
    )
    return None


def _state_folder(state_dir: str, trees: Sequence[str]) -> list[str]:
    # Create the state folder now if it is in a shown tree: only a path that exists can be hidden.
    if any(within(state_dir, tree) for tree in trees):
        try:
            os.makedirs(state_dir, mode=0o700, exist_ok=True)
        except OSError as error:
            raise StateError(
                f"cannot make the state folder {state_dir!r}: {error.strerror}. "
                "Set FUMEHOOD_STATE_DIR to a folder that you can write."
            ) from None
    return [state_dir] if os.path.isdir(state_dir) else []


def passed_variables(patterns: Sequence[str]) -> Mapping[str, str]:
    return {name: os.environ[name] for p in patterns for name in fnmatch.filter(os.environ, p)}
