"""Runtimes by name, and `auto`. The only module that imports adapters."""

from dataclasses import replace

from fumehood.policies.errors import EnforcementError, StartError, UsageError
from fumehood.policies.report import Control
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import Container, Runtime, Site
from fumehood.runtimes.guest.handshake import GuestFacts, greet

LOCAL_RUNTIMES = ("builtin", "crun", "runc", "runsc")
RUNTIME_NAMES = ("auto", *LOCAL_RUNTIMES, "docker", "podman", "kubernetes")
AUTO_ORDER = ("crun", "runc", "builtin")

# Runtimes that failed where another then started: the fault was theirs, not the spec's.
_passed_over: set[str] = set()


def start(runtime: str | Runtime, spec: ContainerSpec, site: Site) -> tuple[Container, GuestFacts]:
    """Start a container and greet its guest, or raise StartError and leave nothing."""
    if runtime == "auto":
        return _start_first_that_works(spec, site)
    container = (named(runtime) if isinstance(runtime, str) else runtime).start(spec, site)
    try:
        facts = greet(container)
        controls = (*container.report, _process_tracking(facts))
        container.report = replace(container.report, controls=controls)
        _refuse_unenforced(container, spec)
    except BaseException:
        container.destroy()
        raise
    return container, facts


def clear(site: Site) -> None:
    """Remove what a dead holder left, whatever its runtime and however far it had got."""
    from fumehood.runtimes.linux import leftovers

    leftovers.remove(site, search=True)


def named(name: str) -> Runtime:
    if name == "builtin":
        from fumehood.runtimes.builtin.runtime import BuiltinRuntime

        return BuiltinRuntime()
    if name in ("crun", "runc"):
        from fumehood.runtimes.oci.runtime import OciRuntime

        return OciRuntime(name)
    if name == "runsc":
        from fumehood.runtimes.oci.runsc import RunscRuntime

        return RunscRuntime()
    usable = ", ".join(("auto", *LOCAL_RUNTIMES))
    if name in RUNTIME_NAMES:
        raise StartError(f"the {name} runtime is not supported yet. Fix: use one of {usable}")
    raise UsageError(f"there is no runtime named {name!r}. Fix: use one of {usable}")


def _start_first_that_works(spec: ContainerSpec, site: Site) -> tuple[Container, GuestFacts]:
    failures: dict[str, StartError] = {}
    for name in sorted(AUTO_ORDER, key=lambda name: name in _passed_over):
        try:
            started = start(name, spec, site)
        except StartError as error:
            failures[name] = error
        else:
            _passed_over.update(failures)
            return started
    # A refusal says more than a runtime that is merely absent.
    for failure in reversed(failures.values()):
        if isinstance(failure, EnforcementError):
            raise failure
    # An error that names no runtime is about the spec, and is said once.
    if not str(failures["builtin"]).startswith("builtin cannot start"):
        raise failures["builtin"]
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


def _refuse_unenforced(container: Container, spec: ContainerSpec) -> None:
    missing = [c for c in container.report.not_enforced if c.name not in spec.optional]
    if missing:
        names = ", ".join(f'"{control.name}"' for control in missing)
        lines = [
            f"{container.report.runtime} cannot enforce what the policy requires:",
            *(f"  {control.name}: {control.detail}" for control in missing),
            f"To run without, add to the policy: [enforcement] optional = [{names}]",
        ]
        raise EnforcementError("\n".join(lines))
