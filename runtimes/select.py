"""Runtimes by name, and `auto`. The only module that imports adapters."""

import contextlib
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from fumehood.policies.errors import EnforcementError, StartError, StateError, UsageError
from fumehood.policies.report import Control
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import Container, Runtime, Site
from fumehood.runtimes.guest.handshake import GuestFacts, greet
from fumehood.runtimes.images.errors import ImageError

LOCAL_RUNTIMES = ("builtin", "crun", "runc", "runsc")
ENGINE_RUNTIMES = ("docker", "podman", "kubernetes")  # these always run an image
RUNTIME_NAMES = ("auto", *LOCAL_RUNTIMES, *ENGINE_RUNTIMES)
AUTO_ORDER = ("builtin", "crun", "runc", "docker") if sys.platform == "linux" else ("docker",)

_RUNTIME_FILE = "runtime"  # in a site's folder; the local runtimes share one record instead

# Runtimes that failed where another then started: the fault was theirs, not the spec's.
_passed_over: set[str] = set()


def start(runtime: str | Runtime, spec: ContainerSpec, site: Site) -> tuple[Container, GuestFacts]:
    """Start a container and greet its guest, or raise StartError and leave nothing."""
    if runtime == "auto":
        return _start_first_that_works(spec, site)
    container = _create(named(runtime) if isinstance(runtime, str) else runtime, spec, site)
    try:
        facts = greet(container)
        controls = (*container.report, _process_tracking(facts))
        container.report = replace(container.report, controls=controls)
        container.report.require_all_but(spec.optional)
    except BaseException:
        container.destroy()
        raise
    return container, facts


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
        from fumehood.runtimes.linux import leftovers

        leftovers.remove(site, search=True)
    shutil.rmtree(site.folder, ignore_errors=True)


def sweep_engines(state_dir: Path) -> list[str]:
    """Remove what was left in an engine because it was down. Gives those sandboxes' ids."""
    from fumehood.runtimes.docker import leftovers

    return leftovers.sweep_returned(state_dir)


def named(name: str) -> Runtime:
    if name in LOCAL_RUNTIMES and sys.platform != "linux":
        raise StartError(f"{name} cannot start: it needs Linux. Fix: use docker or podman")
    if name == "builtin":
        from fumehood.runtimes.builtin.runtime import BuiltinRuntime

        return BuiltinRuntime()
    if name in ("crun", "runc"):
        from fumehood.runtimes.oci.runtime import OciRuntime

        return OciRuntime(name)
    if name == "runsc":
        from fumehood.runtimes.oci.runsc import RunscRuntime

        return RunscRuntime()
    if name in ("docker", "podman"):
        from fumehood.runtimes.docker.runtime import DockerRuntime

        return DockerRuntime(name)
    if name == "kubernetes":
        from fumehood.runtimes.kubernetes.runtime import KubernetesRuntime

        return KubernetesRuntime()
    usable = ", ".join(RUNTIME_NAMES)
    raise UsageError(f"there is no runtime named {name!r}. Fix: use one of {usable}")


def _create(runtime: Runtime, spec: ContainerSpec, site: Site) -> Container:
    if runtime.name not in ENGINE_RUNTIMES:
        return runtime.start(spec, site)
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


def _start_first_that_works(spec: ContainerSpec, site: Site) -> tuple[Container, GuestFacts]:
    failures: dict[str, StartError] = {}
    lacks_image = False
    for name in sorted(AUTO_ORDER, key=lambda name: name in _passed_over):
        if lacks_image and name in LOCAL_RUNTIMES:  # they share one store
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
    # A refusal says more than a runtime that is merely absent.
    for failure in reversed(failures.values()):
        if isinstance(failure, EnforcementError):
            raise failure
    # An error that names no runtime is about the spec, and is said once.
    for name, failure in failures.items():
        if name in LOCAL_RUNTIMES and not str(failure).startswith(f"{name} cannot start"):
            raise failure
    messages = dict.fromkeys(str(failure) for failure in failures.values())
    raise StartError("\n  ".join(["no runtime can start this sandbox:", *messages]))


def _process_tracking(facts: GuestFacts) -> Control:
    name = "process_tracking"
    if facts.subreapers:
        return Control(name, True, "a subreaper for each command")
    if facts.tags:
        return Control(name, True, "no subreapers here: by parent, session and an inherited tag")
    weaker = "by parent and session only, so a daemon outlives a kill until the sandbox closes"
    return Control(name, False, f"{weaker}. Fix: use another runtime, or a newer runsc")
