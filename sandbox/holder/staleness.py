"""Whether a sandbox that started a while ago is still what a start would give now. All blocks."""

import os
import stat
from dataclasses import replace
from typing import NamedTuple, Protocol, runtime_checkable

from fumehood.base.settings.ceilings import in_force
from fumehood.base.settings.prepare import prepare
from fumehood.base.settings.resolved import Settings
from fumehood.base.settings.snapshot import fitted
from fumehood.capabilities.network.variables import TRUST_VARIABLES
from fumehood.holder.sandbox import RunningSandbox
from fumehood.holder.start import Started
from fumehood.policies.errors import UsageError
from fumehood.policies.spec import ContainerSpec, HostRoot
from fumehood.policies.users import with_users_of
from fumehood.runtimes.images.library import acquire
from fumehood.runtimes.images.reference import is_path
from fumehood.runtimes.layers.workspace_base import workspace_volume
from fumehood.runtimes.select import RUNTIMES
from fumehood.state import snapshots
from fumehood.state.folder import StateFolder


@runtime_checkable
class _OnEngine(Protocol):
    """The container of an engine or a cluster, which keeps images itself."""

    def is_outdated(self) -> bool:
        """Whether a start would now get another image, or go to another place."""


class Inputs(NamedTuple):
    """What a start reads. Equal inputs, with an equal image and workspace, give equal sandboxes."""

    settings: Settings  # with the snapshot looked up
    spec: ContainerSpec
    ceilings: list[object]
    variables: dict[str, str]
    files: dict[str, tuple[int, ...] | None]


def refuse_uncheckable(settings: Settings) -> None:
    """Raise UsageError for a set-up whose changes could not be seen."""
    if settings.runtime_name not in (*RUNTIMES, "auto"):
        raise UsageError(
            f"a pool cannot tell when the image of the runtime {settings.runtime_name!r} changes. "
            "Use one of fumehood's own runtimes, or no pool."
        )
    is_pinned = settings.snapshot or "@sha256:" in (settings.image or "")
    if settings.runtime_name == "kubernetes" and not is_pinned:
        raise UsageError(
            "a pool on kubernetes cannot tell when a tag moves to another image. "
            "Name the image by its digest, as in image='python@sha256:...'."
        )


def read_inputs(settings: Settings, store: StateFolder) -> Inputs:
    """Raises what a start would, if the policy, a ceiling or the host now refuses it."""
    with store.layers.lease() as lease:
        settings = snapshots.pinned(store, settings, lease)
    spec = prepare(fitted(settings)).spec
    names = {*(secret.from_env for secret in settings.policy.secrets.values()), *TRUST_VARIABLES}
    names.update(name for name in os.environ if name.lower().endswith("_proxy"))
    variables = {name: os.environ.get(name, "") for name in names}
    paths = [*_mounted(spec), *filter(None, map(variables.get, TRUST_VARIABLES))]
    ceilings: list[object] = [(each.policy, each.table) for each in in_force().each]
    return Inputs(settings, spec, ceilings, variables, {path: _identity(path) for path in paths})


def is_outdated(sandbox: RunningSandbox, now: Inputs) -> bool:
    """Compare with what the sandbox really got, which may have changed twice during its start."""
    started = sandbox.started
    # A snapshot's layers are not compared: a start may take hidden files out of them.
    spec = replace(with_users_of(now.spec, started.spec), disk=started.spec.disk)
    return (
        _without_warnings(spec) != _without_warnings(started.spec)
        or now.settings.snapshot_key != started.settings.snapshot_key
        or _has_old_image(started)
        or _has_old_workspace(sandbox)
    )


def _mounted(spec: ContainerSpec) -> list[str]:
    paths = [*(bind.source for bind in spec.shown), *spec.hidden]
    if isinstance(spec.root, HostRoot):
        return paths + [bind.source for bind in (*spec.root.system, *spec.root.toolchains)]
    return [*paths, spec.root] if is_path(spec.root) else paths


def _identity(path: str) -> tuple[int, ...] | None:
    """A mount stays with the inode that it was made of, and a file may have been copied."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    version = (found.st_ctime_ns, found.st_size) if stat.S_ISREG(found.st_mode) else ()
    return found.st_dev, found.st_ino, *version


def _without_warnings(spec: ContainerSpec) -> ContainerSpec:
    return replace(spec, sharing=replace(spec.sharing, warnings=()))


def _has_old_image(started: Started) -> bool:
    container, spec = started.container, started.spec
    if isinstance(container, _OnEngine):
        return container.is_outdated()
    if spec.disk.image or isinstance(spec.root, HostRoot):
        return False
    image = acquire(spec.root, started.site.state_dir)
    image.release()
    return image.pinned.digest != container.image_digest


def _has_old_workspace(sandbox: RunningSandbox) -> bool:
    """An overlay is of the folder as it was at the start, and tracked changes count from then."""
    spec, layers = sandbox.started.spec, sandbox.store.layers
    if not spec.workspace or spec.disk.workspace:
        return False
    with layers.lease() as lease:
        if spec.workspace.mode == "overlay":
            shown = sandbox.disk.start_state.volumes[spec.workspace.path]
            return workspace_volume(spec, layers, lease, None).base != shown.base
        if (first := sandbox.change_tracker.first_in_place) is None:
            return False
        return sandbox.change_tracker.read_host(lease) != first
