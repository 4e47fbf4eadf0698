"""From settings to the spec of a container."""

import contextlib
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from fumehood.base.settings.ceilings import in_force
from fumehood.base.settings.locations import config_file, configured_state_dir
from fumehood.base.settings.resolved import SavedDisk, Settings
from fumehood.base.settings.snapshot import with_overlay
from fumehood.policies.compile import as_declared, compile_policy, refuse_unsupported
from fumehood.policies.declared import HostPath
from fumehood.policies.disk import ROOT_VOLUME, DiskState
from fumehood.policies.errors import StartError, UsageError
from fumehood.policies.pinning import require_digest
from fumehood.policies.resolved import ResolvedPolicy, plain_copy
from fumehood.policies.spec import Bind, ContainerSpec, HostRoot
from fumehood.runtimes.host.gather import gather
from fumehood.runtimes.landlock.refusals import refuse_unfit
from fumehood.runtimes.select import ENGINE_RUNTIMES, LANDLOCK


class Prepared(NamedTuple):
    """What a runtime starts, and the policy that it was compiled from."""

    policy: ResolvedPolicy
    spec: ContainerSpec
    auto_order: tuple[str, ...] | None = None  # the runtimes that `auto` may try, if not the usual


class _Pinned(Protocol):
    @property
    def expect_policy(self) -> str | None: ...


def refuse_unapproved(config: _Pinned, policy: ResolvedPolicy) -> None:
    require_digest(config.expect_policy, policy)


def prepare(settings: Settings) -> Prepared:
    """Check the pinned digest and the ceilings, look at the host as it is now, and compile.

    Every container that runs a command starts from this. Settings with a snapshot must be `fitted`.
    """
    require_digest(settings.expect_policy, settings.policy)
    ceilings = in_force()
    spec = spec_of(settings, ceilings.files)
    # Checked after the host was read, so that a link which was changed meanwhile is seen.
    toolchains = spec.root.toolchains if isinstance(spec.root, HostRoot) else ()
    ceilings.require_within(settings, toolchains=[bind.source for bind in toolchains])
    if ceilings.each and spec.sharing.lifted:
        lifted = ceilings.lifted(
            spec.sharing.lifted, spec.workspace.path if spec.workspace else None
        )
        spec = replace(spec, sharing=replace(spec.sharing, lifted=lifted))
    if settings.runtime_name == LANDLOCK:
        refuse_unfit(spec)
    return Prepared(settings.policy, spec, ceilings.runtimes)


def spec_of(settings: Settings, trusted: Sequence[str] = ()) -> ContainerSpec:
    """The spec alone, for what runs no command. No sandbox may change the `trusted` files."""
    policy = settings.policy
    refuse_unsupported(policy)
    disk = settings.snapshot.disk if isinstance(settings.snapshot, SavedDisk) else DiskState()
    workspace = os.fspath(settings.workspace) if settings.workspace else None
    if disk.workspace:
        policy = with_overlay(policy)
    if declared := settings.declared:
        policy = _showing(policy, declared.host_paths)
    # A snapshot has all of its workspace, and so outlives the host's folder.
    is_gone = bool(workspace and workspace == disk.workspace and not os.path.lexists(workspace))
    can_show_host = sys.platform == "linux" and settings.runtime_name not in ENGINE_RUNTIMES
    facts = gather(
        policy,
        workspace=None if is_gone else workspace,
        state_dir=os.fspath(settings.state_dir),
        host_root=settings.image is None and can_show_host,
        settings=[os.path.dirname(config_file()), *trusted],
        other_state_dirs=_default_state_dir(),
    )
    if facts.machine == "arm64":  # as macOS calls it
        facts = facts._replace(machine="aarch64")
    if is_gone:
        facts = facts._replace(workspace=workspace)
    if declared:
        # Naming a protected path lifts its protection only where a person names it.
        binds = tuple(Bind(each.source, each.target, each.writable) for each in declared.host_paths)
        facts = facts._replace(binds=binds, sharing=replace(facts.sharing, lifted=()))
    spec = compile_policy(policy, facts, settings.image)
    if declared:
        given = {*facts.environ, *policy.environment.set} & spec.env.keys()
        spec = as_declared(spec, declared, {name: spec.env[name] for name in given})
    if copies := settings.throwaway_copies:
        copied = (
            Bind(copies[bind.source], bind.target, writable=True) if bind.source in copies else bind
            for bind in spec.binds
        )
        spec = replace(spec, binds=tuple(copied))
    return replace(spec, disk=_changed(disk)) if settings.snapshot else spec


def _showing(policy: ResolvedPolicy, paths: Sequence[HostPath]) -> ResolvedPolicy:
    """The policy with these paths in place of its own, so that they are guarded as those are."""
    for path in paths:
        if os.path.realpath(path.source) != path.source:
            raise StartError(f"{path.source!r} has become a link since it was checked. Try again.")
    read, write = (tuple(p.source for p in paths if p.writable is each) for each in (False, True))
    return plain_copy(policy, filesystem=policy.filesystem._replace(read=read, write=write))


def _changed(disk: DiskState) -> DiskState:
    """Leave out the system folders that nothing wrote to: this policy need not show them."""
    kept = (ROOT_VOLUME, disk.workspace)
    volumes = {path: each for path, each in disk.volumes.items() if each.changes or path in kept}
    return disk._replace(volumes=volumes)


def _default_state_dir() -> list[str]:
    """Return the default state folder, to be hidden: `run` trusts the settings cached there."""
    # With a bad config file or no home, `run` cannot find that folder either.
    with contextlib.suppress(UsageError, RuntimeError):
        return [os.path.expanduser(configured_state_dir())]
    return []
