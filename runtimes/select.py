"""The table of runtimes, and the start of a container on one. No other module imports adapters."""

import contextlib
import importlib
import shutil
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fumehood.policies.errors import EnforcementError, StartError, StateError, UsageError
from fumehood.policies.report import Control
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import (
    Cause,
    Container,
    NamespacesRefusedError,
    RootChanges,
    Runtime,
    RuntimeUnavailableError,
    Site,
)
from fumehood.runtimes.affinity import choose_cpus
from fumehood.runtimes.controls import not_enforced
from fumehood.runtimes.guest.handshake import GuestFacts, greet
from fumehood.runtimes.images.errors import ImageError


class Registration(NamedTuple):
    """What the rest of fumehood knows of a runtime without importing it."""

    adapter: str  # "MODULE:CLASS" below fumehood.runtimes; the class takes no arguments
    # A local runtime needs Linux, can run on the host's own folders, and uses fumehood's image
    # store. Any other is an engine, which always runs an image and keeps images itself.
    is_local: bool
    in_auto: bool = False  # `auto` tries these, in the order of the table
    is_shared: bool = False  # shared or paid for, so `doctor` tries it only if chosen


LANDLOCK = "landlock"  # a weaker tier, for hosts that refuse namespaces
RUNTIMES = {
    "builtin": Registration("builtin.runtime:BuiltinRuntime", is_local=True, in_auto=True),
    "crun": Registration("oci.runtime:CrunRuntime", is_local=True, in_auto=True),
    "runc": Registration("oci.runtime:RuncRuntime", is_local=True, in_auto=True),
    "runsc": Registration("oci.runsc:RunscRuntime", is_local=True),
    "docker": Registration("docker.runtime:DockerRuntime", is_local=False, in_auto=True),
    "podman": Registration("docker.runtime:PodmanRuntime", is_local=False),
    "kubernetes": Registration(
        "kubernetes.runtime:KubernetesRuntime", is_local=False, is_shared=True
    ),
    LANDLOCK: Registration("landlock.runtime:LandlockRuntime", is_local=True, in_auto=True),
}

RUNTIME_NAMES = ("auto", *RUNTIMES)
# The local runtimes that make containers.
LOCAL_RUNTIMES = tuple(
    name for name, each in RUNTIMES.items() if each.is_local and name != LANDLOCK
)
ENGINE_RUNTIMES = tuple(name for name, entry in RUNTIMES.items() if not entry.is_local)
AUTO_ORDER = tuple(
    name
    for name, entry in RUNTIMES.items()
    if entry.in_auto and (sys.platform == "linux" or not entry.is_local)
)

_RUNTIME_FILE = "runtime"  # in a site's folder; the local runtimes share one record instead

# Runtimes that failed in a start where another one succeeded. `auto` now tries them last.
_passed_over: set[str] = set()


def start(
    runtime: str | Runtime, spec: ContainerSpec, site: Site, auto_order: Sequence[str] | None = None
) -> tuple[Container, GuestFacts]:
    """Start a container and greet its guest, or raise StartError and leave nothing.

    With `auto_order`, which a ceiling gives, `auto` tries those runtimes and no other.
    """
    if runtime == "auto":
        return _start_first_that_works(spec, site, AUTO_ORDER if auto_order is None else auto_order)
    container = _create(named(runtime) if isinstance(runtime, str) else runtime, spec, site)
    try:
        facts = greet(container, choose_cpus(spec.limits.cpus, site, container.resources))
        controls = (*container.report, _process_tracking(facts))
        container.report = replace(container.report, controls=controls)
        container.report.require_all_but(accepted_gaps(container.report.runtime, spec))
    except BaseException:
        container.destroy()
        raise
    return container, facts


def accepted_gaps(runtime: str, spec: ContainerSpec) -> frozenset[str]:
    """The controls that need not hold. landlock starts only for a policy that accepts it."""
    return spec.optional | {"namespaces"} if runtime == LANDLOCK else spec.optional


def clear(site: Site) -> None:
    """Remove what a dead holder left, whatever its runtime and however far it had got."""
    try:
        name = (site.folder / _RUNTIME_FILE).read_text()
    except (FileNotFoundError, NotADirectoryError):
        name = ""
    if name in ENGINE_RUNTIMES:
        named(name).clear(site)
    elif name:
        raise StateError(f"it ran on {name!r}, which this fumehood lacks. Fix: upgrade fumehood")
    elif sys.platform == "linux":
        named(LOCAL_RUNTIMES[0]).clear(site)  # all local runtimes share this code
    shutil.rmtree(site.folder, ignore_errors=True)


def sweep_engines(state_dir: Path) -> list[str]:
    """Remove what was left in an engine because it was down. Returns those sandboxes' ids."""
    # Imported late: the Docker SDK is slow to load.
    from fumehood.runtimes.docker import leftovers  # noqa: PLC0415

    leftovers.sweep_images(state_dir)
    return leftovers.sweep_returned(state_dir)


def engine_has(runtime: str, image: str) -> bool:
    """Whether an engine can start an image with no pull. That is not known of a cluster."""
    # Imported late: the Docker SDK is slow to load.
    from fumehood.runtimes.docker import stored  # noqa: PLC0415

    return not RUNTIMES[runtime].is_shared and stored.has_image(runtime, image)


def reopened(
    site: Site,
) -> contextlib.AbstractContextManager[tuple[socket.socket, Callable[[], RootChanges]] | None]:
    """Start the guest of a dead holder's container in Docker or Podman once more."""
    # Imported late: the Docker SDK is slow to load.
    from fumehood.runtimes.docker import reopening  # noqa: PLC0415

    return reopening.reopened(site)


def named(name: str) -> Runtime:
    """Import a runtime's adapter, and make an instance of it."""
    if name not in RUNTIMES:
        usable = ", ".join(RUNTIME_NAMES)
        raise UsageError(f"there is no runtime named {name!r}. Fix: use one of {usable}")
    if RUNTIMES[name].is_local and sys.platform != "linux":
        raise RuntimeUnavailableError(name, Cause("it needs Linux", "use docker or podman"))
    module, _, adapter = RUNTIMES[name].adapter.partition(":")
    runtime: Runtime = getattr(importlib.import_module(f"{__package__}.{module}"), adapter)()
    return runtime


def _create(runtime: Runtime, spec: ContainerSpec, site: Site) -> Container:
    if runtime.name not in ENGINE_RUNTIMES:
        return runtime.start(spec, site)
    for mount in spec.declared.mounts if spec.declared else ():
        raise StartError(
            f"{runtime.name} cannot mount the volume, tmpfs or secret at {mount.target!r}. "
            "Fix: use a local runtime, such as builtin"
        )
    site.make_folder()
    record = site.folder / _RUNTIME_FILE
    record.write_text(runtime.name)
    try:
        return runtime.start(spec, site)
    except BaseException:
        with contextlib.suppress(OSError):
            record.unlink()
            site.folder.rmdir()
        raise


def _start_first_that_works(
    spec: ContainerSpec, site: Site, order: Sequence[str]
) -> tuple[Container, GuestFacts]:
    failures: dict[str, StartError] = {}
    lacks_image = False
    for name in sorted(order, key=lambda name: (name == LANDLOCK, name in _passed_over)):
        if lacks_image and name in LOCAL_RUNTIMES:  # they share one image store
            continue
        if name == LANDLOCK and not _only_landlock_is_left(failures):
            continue
        try:
            started = start(name, spec, site)
        except StartError as error:
            failures[name] = error
            lacks_image |= isinstance(error, ImageError)
        else:
            if not lacks_image:
                _passed_over.update(failures)
            return started
    # A control that cannot be enforced tells the user more than a runtime that is absent.
    for failure in failures.values():
        if isinstance(failure, EnforcementError):
            raise failure
    # Any other failure of a local runtime is about the spec, so it is reported once.
    for name, failure in failures.items():
        if name in LOCAL_RUNTIMES and not isinstance(failure, RuntimeUnavailableError):
            raise failure
    alike: dict[object, list[StartError]] = {}
    for failure in failures.values():
        key = failure.cause if isinstance(failure, RuntimeUnavailableError) else str(failure)
        alike.setdefault(key, []).append(failure)
    messages = map(_told_once, alike.values())
    raise StartError("\n  ".join(["no runtime can start this sandbox:", *messages]))


def _told_once(failures: Sequence[StartError]) -> str:
    if not isinstance(first := failures[0], RuntimeUnavailableError):
        return str(first)
    names = (each.runtime for each in failures if isinstance(each, RuntimeUnavailableError))
    return str(RuntimeUnavailableError(", ".join(names), first.cause))


def _only_landlock_is_left(failures: Mapping[str, StartError]) -> bool:
    """Whether this host refuses namespaces outright, and every other runtime tried is absent."""
    errors = failures.values()
    is_refused = any(isinstance(error, NamespacesRefusedError) for error in errors)
    are_absent = all(isinstance(error, RuntimeUnavailableError) for error in errors)
    return are_absent and (is_refused or failures.keys().isdisjoint(LOCAL_RUNTIMES))


def _process_tracking(facts: GuestFacts) -> Control:
    name = "process_tracking"
    if facts.subreapers:
        return Control(name, True, "a subreaper for each command")
    if facts.tags:
        return Control(name, True, "no subreapers here: by parent, session and an inherited tag")
    weaker = "by parent and session only, so a daemon outlives a kill until the sandbox closes"
    return not_enforced(name, Cause(weaker, "use another runtime, or a newer runsc"))
