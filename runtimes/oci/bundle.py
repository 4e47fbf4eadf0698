"""Parts of the config.json that an OCI runtime gets, once the launcher has built the file tree."""

from collections.abc import Iterable
from dataclasses import replace

from fumehood.policies.mounts import IdMaps, IdRange
from fumehood.policies.oci import FirstProcess, Json, mount_entry
from fumehood.runtimes.launcher import ROOT_FOLDER, Step, words
from fumehood.runtimes.linux.plan import Plan
from fumehood.runtimes.linux.rights import become_step, guest_capabilities, seccomp_step

# A runtime gives up root before it opens the bundle, which therefore cannot stay in the state
# folder. It is moved here, in the runtime's private mount namespace.
BUNDLE = "/dev/shm"
BUILT_ROOT = f"{BUNDLE}/{ROOT_FOLDER}"
LAUNCHER_PATH = "/.fumehood/launcher"


def built_mount(path: str, *options: str, source: str | None = None) -> Json:
    """A mount entry for a part of the tree that the launcher has built already."""
    return mount_entry("bind", source or BUILT_ROOT + path, path, "rbind", "nosuid", *options)


def guest_process(plan: Plan) -> FirstProcess:
    """The runtime starts the guest itself."""
    spec = plan.spec
    return FirstProcess(
        plan.guest_command,
        *spec.guest_ids,
        guest_capabilities(spec),
        plan.identity.maps,
        spec.seccomp,
    )


def launcher_process(plan: Plan, more_steps: Iterable[Step] = ()) -> FirstProcess:
    """The runtime starts the launcher, which loads the seccomp filter and becomes the guest.

    The launcher starts as root. For any other user the container has that one id only, and the
    launcher maps it to the user in a nested user namespace.
    """
    spec, who, first = plan.spec, plan.identity, guest_process(plan)
    steps: list[Step] = []
    if spec.guest_ids[0] != 0:
        steps += [("own-ids", spec.user.uid, spec.user.gid), become_step(spec)]
        only_root = IdMaps((IdRange(0, who.uid),), (IdRange(0, who.gid),))
        # The kernel asks for CAP_SETFCAP to map root's id.
        first = replace(first, uid=0, gid=0, capabilities=("CAP_SETFCAP",), ids=only_root)
    steps += [*more_steps, seccomp_step(spec.seccomp, plan.site.state_dir)]
    steps += [("clearenv",), ("exec", *plan.guest_command)]
    return replace(first, args=(LAUNCHER_PATH, *words(steps)), seccomp=None)
