"""gVisor: a kernel of its own, which ignores parts of a config and stays resident."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fumehood.policies.mounts import SHARED_MEMORY, Devices, HostBind, Scratch, in_memory_bytes
from fumehood.policies.oci import FirstProcess, Json, mount_entry
from fumehood.policies.spec import Limits
from fumehood.runtimes.adapter import Cause
from fumehood.runtimes.controls import Evidence, Reading
from fumehood.runtimes.ids import userns_step
from fumehood.runtimes.launcher import CLONE_FLAGS, INERT, NOEXEC, Step
from fumehood.runtimes.linux.identity import user_as_root
from fumehood.runtimes.linux.plan import Plan
from fumehood.runtimes.linux.rights import seccomp_step
from fumehood.runtimes.linux.runtime import LocalRuntime
from fumehood.runtimes.linux.tree import CONTAINER_SLOT, is_kernel_path
from fumehood.runtimes.oci.bundle import BUNDLE, built_mount, launcher_process
from fumehood.runtimes.oci.runtime import OciRuntime

_EVERY_CAPABILITY = -1
_HELPERS = "gvisor-bin"  # releases since July 2026 look for this folder beside runsc
# gVisor counts processes itself. The cgroup only bounds the host threads that stand behind them.
_OWN_HOST_TASKS, _HOST_TASKS_PER_PROCESS, _MAX_HOST_TASKS = 1024, 16, 2**22
_NOTES = {
    "seccomp": "the calls that it allows go to gVisor's kernel, not the host's",
    "limits.memory": "gVisor's own memory counts, and going over ends the whole sandbox",
    "limits.scratch": "gVisor's /dev/shm has a size of its own, and its /dev counts as memory",
}
_NO_SET_ID = {
    "user.switching": Cause(
        "gVisor ignores set-id bits, so only root can use sudo and su", "give user=, or use builtin"
    )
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
    name = "runsc"
    cgroup_counts_processes = False
    can_show_cgroups = False  # gVisor has a /sys of its own
    can_have_broker = False  # gVisor has no seccomp listener
    # gVisor's helper processes outlive its kernel. In a pid namespace, they all end together.
    clone_flags = CLONE_FLAGS["mount"] | CLONE_FLAGS["pid"]

    def first_process(self, plan: Plan) -> FirstProcess:
        """Always the launcher: runsc would ignore a seccomp filter, or change its error numbers.

        runsc is started as root of the container's user namespace, never as the host's. Its file
        server acts as that root, which must therefore own the workspace.
        """
        protect_guest = seccomp_step(_NO_SIGNALS_TO_GUEST, plan.site.state_dir)
        return replace(launcher_process(plan, [protect_guest]), ids=None)

    def built_mounts(self, plan: Plan) -> Iterator[Json]:
        """gVisor sees only the mounts that are listed, and makes its own /dev, /proc and /sys.

        Masks and a read-only root hold without being listed, because the host's kernel applies
        them to gVisor's file server.
        """
        for mount in plan.mounts.mounts:
            if isinstance(mount, Scratch) and mount.target == SHARED_MEMORY:
                yield _shared_memory(in_memory_bytes(plan.spec.limits))
            elif not isinstance(mount, Devices) and not is_kernel_path(mount.target):
                access = "ro" if isinstance(mount, HostBind) else "rw"
                yield built_mount(mount.target, "nodev", access)

    def program_in_stage(self) -> str:
        return f"{BUNDLE}/{self.name}"

    def options(self, plan: Plan) -> tuple[str, ...]:
        network = "none" if plan.spec.network == "none" else "host"
        # Snapshots read the host's overlay, so gVisor may keep no write or status to itself.
        written_through = ["--overlay2=none", *["--file-access=shared"] * plan.spec.root_writable]
        return ("--rootless", "--ignore-cgroups", f"--network={network}", *written_through)

    def first_steps(self, plan: Plan) -> list[Step]:
        spec, who = plan.spec, plan.identity
        maps = who.maps if spec.can_switch_users else user_as_root(spec.user, who)
        return [userns_step(CONTAINER_SLOT, maps)]

    def last_steps(self, plan: Plan) -> list[Step]:
        helpers = os.path.realpath(os.path.join(os.path.dirname(self.program()), _HELPERS))
        return [
            ("mount", "proc", "/proc", INERT | NOEXEC, ""),
            *_memory_size_steps(plan.spec.limits.memory),
            # Its own path may be reachable only by root.
            ("bind", self.program(), self.name, 0, "", 1),
            *[("bind", helpers, _HELPERS, 0, "", 1)] * os.path.isdir(helpers),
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

    def amend(self, plan: Plan, evidence: Evidence) -> Evidence:
        limits = dict(evidence.limits)
        if limit := self.own_process_limit(plan):
            how = f"RLIMIT_NPROC = {limit}, in gVisor's kernel"
            per_user = Cause(
                f"{how}, holds for each user that root becomes", 'set user = "default"'
            )
            limits["limits.processes"] = (
                per_user if plan.spec.can_switch_users else Reading(limit, how)
            )
        faults = {**evidence.faults, **(_NO_SET_ID if plan.spec.allows_set_id else {})}
        return evidence._replace(limits=limits, faults=faults, notes={**evidence.notes, **_NOTES})


def _memory_size_steps(limit: int | None) -> Iterator[Step]:
    """Make the limit the size of gVisor's memory, which runsc reads from /proc/meminfo."""
    if limit is None or limit >= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        return
    # runsc mounts proc too, which the kernel allows only while some proc mount has nothing covered.
    # The file needs a tmpfs of its own, because nothing can be bound from the stage.
    for kind in ("proc", "tmpfs"):
        yield ("mkdir", kind, 0o755)
        yield ("mount", kind, kind, INERT | NOEXEC, "")
    yield ("file", "tmpfs/meminfo", f"MemTotal: {limit // 1024} kB\n")
    yield ("mask", "/proc/meminfo", "tmpfs/meminfo")


def _shared_memory(size: int | None) -> Json:
    """/dev/shm as a gVisor tmpfs, because a semaphore in a host file wakes no other process."""
    options = ["mode=1777", *([] if size is None else [f"size={size}"])]
    return mount_entry("tmpfs", "shm", "/dev/shm", *options)
