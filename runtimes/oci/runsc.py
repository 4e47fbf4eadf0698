"""gVisor: a kernel of its own, which ignores parts of a config and stays resident."""

from dataclasses import replace
from typing import Any

from fumehood.policies.oci import SCRATCH_FOLDER, Config, Mount
from fumehood.policies.paths import within
from fumehood.policies.report import Control
from fumehood.policies.spec import Limits
from fumehood.runtimes.linux.identity import userns_step
from fumehood.runtimes.linux.launcher import CLONE_FLAGS, Step
from fumehood.runtimes.linux.plan import Plan
from fumehood.runtimes.linux.rights import seccomp_step
from fumehood.runtimes.linux.runtime import LocalRuntime
from fumehood.runtimes.linux.tree import CONTAINER_SLOT, is_kernel_path
from fumehood.runtimes.oci.bundle import (
    BUNDLE,
    built_mount,
    handed_config,
    kernel_mounts,
    start_through_launcher,
    step_down_from_root,
)
from fumehood.runtimes.oci.runtime import OciRuntime

_EVERY_CAPABILITY = -1
_NOSUID_NODEV_NOEXEC = 0b1110
# gVisor counts processes itself. The cgroup only bounds the host threads that stand behind them.
_OWN_HOST_TASKS, _HOST_TASKS_PER_PROCESS, _MAX_HOST_TASKS = 1024, 16, 2**22
_NOTES = {
    "seccomp": "the calls that it allows go to gVisor's kernel, not the host's",
    "limits.memory": "gVisor's own memory counts, and going over ends the whole sandbox",
    "limits.scratch": "gVisor's /dev/shm has that size again, and its /dev counts as memory",
}

# Unlike Linux, gVisor lets a namespace's first process be stopped or killed from inside.
_NO_SIGNALS_TO_GUEST: dict[str, Any] = {
    "defaultAction": "SCMP_ACT_ALLOW",
    "syscalls": [
        {
            "names": ["kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo"],
            "action": "SCMP_ACT_ERRNO",
            "args": [{"index": 0, "op": "SCMP_CMP_MASKED_EQ", "value": 2**32 - 1, "valueTwo": 1}],
        }
    ],
}


class RunscRuntime(OciRuntime):
    cgroup_counts_processes = False
    can_have_broker = False  # gVisor has no seccomp listener
    # gVisor's helper processes outlive its kernel. Under a shepherd of their own they end as one.
    clone_flags = CLONE_FLAGS["mount"] | CLONE_FLAGS["pid"]

    def __init__(self) -> None:
        super().__init__("runsc")

    def config(self, plan: Plan) -> Config:
        config = handed_config(plan)
        # The root is not declared read-only, though the host's kernel keeps it so: runsc would
        # remount it without nodev, which the kernel refuses.
        # gVisor sees only the mounts that are listed. Those over hidden paths still hold:
        # the host's kernel applies them to the file server.
        config["mounts"] = list(kernel_mounts(plan))
        for path, mount in {m["destination"]: m for m in plan.config["mounts"]}.items():
            is_gvisors = is_kernel_path(path) or path == "/dev" or within(path, "/dev/pts")
            if path == "/dev/shm" and within(mount["source"], SCRATCH_FOLDER):
                config["mounts"].append(_shared_memory(plan.spec.limits.scratch))
            elif not is_gvisors:
                access = "ro" if "ro" in mount["options"] else "rw"
                config["mounts"].append(built_mount(path, "nodev", access))
        # The file server acts as the container's root, which must own the workspace.
        steps = step_down_from_root(config, plan) if plan.spec.user.uid != 0 else []
        # runsc would ignore the config's filter, or change its error numbers.
        spare_guest = seccomp_step(_NO_SIGNALS_TO_GUEST, plan.site.state_dir)
        start_through_launcher(config, plan, [*steps, spare_guest])
        # runsc is started as root of the container's user namespace, never as the host's.
        linux = config["linux"]
        del linux["uidMappings"], linux["gidMappings"]
        linux["namespaces"] = [entry for entry in linux["namespaces"] if entry["type"] != "user"]
        return config

    def program_in_stage(self) -> str:
        return f"{BUNDLE}/{self.name}"

    def options(self, plan: Plan) -> tuple[str, ...]:
        network = "none" if plan.spec.network == "none" else "host"
        return ("--rootless", "--ignore-cgroups", f"--network={network}")

    def first_steps(self, plan: Plan) -> list[Step]:
        return [userns_step(CONTAINER_SLOT, plan.identity.maps(0, 0))]

    def last_steps(self, plan: Plan) -> list[Step]:
        return [
            ("mount", "proc", "/proc", _NOSUID_NODEV_NOEXEC, ""),
            ("bind", self.program(), self.name, 0, "", 1),  # it may lie where only root can reach
            ("enter", CONTAINER_SLOT),
            ("unshare", CLONE_FLAGS["mount"]),
            ("become", 0, 0, _EVERY_CAPABILITY),
        ]

    def wait_until_started(self, plan: Plan) -> int:
        return LocalRuntime.wait_until_started(self, plan)

    def cgroup_limits(self, limits: Limits) -> Limits:
        if limits.processes is None:
            return limits
        tasks = _OWN_HOST_TASKS + limits.processes * _HOST_TASKS_PER_PROCESS
        return replace(limits, processes=min(tasks, _MAX_HOST_TASKS))

    def own_process_limit(self, plan: Plan) -> int | None:
        return plan.spec.limits.processes

    def amend(self, plan: Plan, controls: dict[str, Control]) -> None:
        for name, note in _NOTES.items():
            if name in controls and controls[name].enforced:
                controls[name] = Control(name, True, f"{controls[name].detail}; {note}")
        if limit := self.own_process_limit(plan):
            name, detail = "limits.processes", f"RLIMIT_NPROC = {limit}, in gVisor's kernel"
            if plan.spec.user.uid == 0:
                detail += ', holds for each user that root becomes. Fix: set user = "default"'
            controls[name] = Control(name, plan.spec.user.uid != 0, detail)


def _shared_memory(size: int | None) -> Mount:
    """gVisor's own tmpfs: a semaphore in a file of the host's wakes no other process."""
    options = ["mode=1777", *([] if size is None else [f"size={size}"])]
    return {"destination": "/dev/shm", "type": "tmpfs", "source": "shm", "options": options}
