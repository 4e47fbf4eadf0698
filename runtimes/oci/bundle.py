"""The config.json that an OCI runtime is handed, once the launcher has built the file tree."""

import copy
from collections.abc import Iterator

from fumehood.policies.oci import ROOT_FOLDER, Config, IdMaps, IdRange, Mount, capability_sets
from fumehood.runtimes.linux.launcher import Step, words
from fumehood.runtimes.linux.plan import Plan
from fumehood.runtimes.linux.rights import become_step, seccomp_step
from fumehood.runtimes.linux.tree import KERNEL_TYPES, is_kernel_path

# A runtime gives up root before it opens the bundle, which therefore cannot stay in the state
# folder. It is moved here, in the runtime's private mount namespace.
BUNDLE = "/dev/shm"
LAUNCHER_PATH = "/.fumehood/launcher"


def handed_config(plan: Plan) -> Config:
    config = {key: copy.copy(value) for key, value in plan.config.items()}
    linux = config["linux"]
    del linux["resources"]  # the runtime is started inside the sandbox's cgroups
    for key in ("maskedPaths", "readonlyPaths"):
        linux[key] = list(filter(is_kernel_path, linux[key]))
    config["root"] = {"path": f"{BUNDLE}/{ROOT_FOLDER}"}
    config["mounts"] = list(kernel_mounts(plan))
    return config


def kernel_mounts(plan: Plan) -> Iterator[Mount]:
    return (mount for mount in plan.config["mounts"] if mount["type"] in KERNEL_TYPES)


def built_mount(path: str, *options: str) -> Mount:
    """Names a part of the tree that is there already."""
    source = f"{BUNDLE}/{ROOT_FOLDER}{path}"
    flags = ["rbind", "nosuid", *options]
    return {"destination": path, "type": "bind", "source": source, "options": flags}


def step_down_from_root(config: Config, plan: Plan) -> list[Step]:
    """Give the container one id, root, and return the steps from there to the user."""
    who, process = plan.identity, config["process"]
    own_ids = ("own-ids", plan.spec.user.uid, plan.spec.user.gid)
    config["linux"].update(IdMaps((IdRange(0, who.uid),), (IdRange(0, who.gid),)).to_oci())
    process["user"] = {"uid": 0, "gid": 0}
    process["capabilities"] = capability_sets(("CAP_SETFCAP",))  # needed to map root's id
    return [own_ids, become_step(plan.config)]


def start_through_launcher(config: Config, plan: Plan, steps: list[Step]) -> None:
    """The launcher runs first inside, and it, not the runtime, loads the seccomp filter."""
    process = config["process"]
    seccomp = seccomp_step(config["linux"].pop("seccomp"), plan.site.state_dir)
    steps = [*steps, seccomp, ("clearenv",), ("exec", *process["args"])]
    process["args"] = [LAUNCHER_PATH, *words(steps)]
