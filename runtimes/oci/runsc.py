"""gVisor: a kernel of its own, which ignores parts of a config and stays resident."""

import stat
from dataclasses import replace
from typing import Any

from fumehood.policies.oci import ROOT_FOLDER, Config, is_under
from fumehood.policies.report import Control
from fumehood.policies.spec import Limits
from fumehood.runtimes.linux import leftovers
from fumehood.runtimes.linux.controls import MODE_ARGUMENTS
from fumehood.runtimes.linux.launcher import Step
from fumehood.runtimes.linux.plan import Plan, writable_sources
from fumehood.runtimes.linux.rights import become_step, seccomp_step
from fumehood.runtimes.linux.tree import is_kernel_path
from fumehood.runtimes.oci.bundle import built_mount, handed_config, kernel_mounts, start_as_root
from fumehood.runtimes.oci.runtime import OciRuntime

_OWN_HOST_TASKS = 64  # the threads of gVisor's kernel and file server

# gVisor's file server makes every change to the host's files, so the filter is put on runsc.
_NO_SET_ID_MODES: dict[str, Any] = {
    "defaultAction": "SCMP_ACT_ALLOW",
    "syscalls": [
        {
            "names": [call],
            "action": "SCMP_ACT_ERRNO",
            "args": [{"index": index, "op": "SCMP_CMP_MASKED_EQ", "value": bit, "valueTwo": bit}],
        }
        for call, index in MODE_ARGUMENTS.items()
        for bit in (stat.S_ISUID, stat.S_ISGID)
    ],
}


class RunscRuntime(OciRuntime):
    def __init__(self) -> None:
        super().__init__("runsc")

    def config(self, plan: Plan) -> Config:
        config = handed_config(plan)
        config["root"]["readonly"] = plan.config["root"]["readonly"]
        config["linux"].pop("seccomp")
        # gVisor sees only the mounts that are listed. Those over protected and hidden paths
        # still hold: the host's kernel applies them to the file server.
        config["mounts"] = list(kernel_mounts(plan))
        for path, mount in {m["destination"]: m for m in plan.config["mounts"]}.items():
            is_pin = mount["source"] == ROOT_FOLDER + path
            is_gvisors = is_kernel_path(path) or path == "/dev" or is_under(path, "/dev/pts")
            if not is_pin and not is_gvisors:
                access = "ro" if "ro" in mount["options"] else "rw"
                config["mounts"].append(built_mount(path, "nodev", access))
        # The file server acts as the container's root, which must own the workspace.
        if plan.spec.user.uid != 0:
            start_as_root(config, plan, [become_step(plan.config)])
        return config

    def options(self, plan: Plan) -> tuple[str, ...]:
        network = "none" if plan.spec.network == "none" else "host"
        return ("--ignore-cgroups", f"--network={network}")

    def last_steps(self, plan: Plan) -> list[Step]:
        if not writable_sources(plan.spec):
            return []
        return [seccomp_step(_NO_SET_ID_MODES, plan.site.state_dir)]

    def wait_until_started(self, plan: Plan) -> int:
        pid = super().wait_until_started(plan)
        leftovers.adopt_strays(plan.site)  # the file server
        return pid

    def cgroup_limits(self, limits: Limits) -> Limits:
        if limits.processes is None:
            return limits
        return replace(limits, processes=limits.processes + _OWN_HOST_TASKS)

    def own_process_limit(self, plan: Plan) -> None:
        return None

    def amend(self, plan: Plan, controls: dict[str, Control]) -> None:
        kernel = "gVisor's kernel answers system calls, in place of the policy's allowlist"
        controls["seccomp"] = Control("seccomp", True, kernel)
        for name in ("limits.memory", "limits.processes"):
            if name in controls and controls[name].enforced:
                note = "gVisor's own use counts, and reaching the limit may end the whole sandbox"
                controls[name] = Control(name, True, f"{controls[name].detail}; {note}")
