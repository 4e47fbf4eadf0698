"""The launcher builds the file tree in a private mount namespace, then becomes the runtime.

That gives ID-mapped mounts to runtimes that are too old to make them, and the runtime's state
disappears with the namespace.
"""

import json
import os
import shutil
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace

from fumehood.policies.mounts import CGROUP_FOLDER, CgroupsV1
from fumehood.policies.oci import FirstProcess, Json, to_config
from fumehood.runtimes.adapter import RuntimeUnavailableError
from fumehood.runtimes.guest.binaries import program_path
from fumehood.runtimes.launcher import CLONE_FLAGS, Step
from fumehood.runtimes.linux import causes
from fumehood.runtimes.linux.cgroups import Cgroups, cgroup_name
from fumehood.runtimes.linux.container import log_tail
from fumehood.runtimes.linux.plan import Plan
from fumehood.runtimes.linux.runtime import LocalRuntime, mark_step
from fumehood.runtimes.linux.tree import CGROUPS_IN_STAGE, Tree
from fumehood.runtimes.oci.bundle import (
    BUILT_ROOT,
    BUNDLE,
    LAUNCHER_PATH,
    built_mount,
    guest_process,
    launcher_process,
)
from fumehood.runtimes.oci.reparenting import take_over

START_SECONDS = 60


class OciRuntime(LocalRuntime):
    clone_flags = CLONE_FLAGS["mount"]
    root_as_source = BUILT_ROOT

    @abstractmethod
    def options(self, plan: Plan) -> tuple[str, ...]:
        """The runtime's global flags. They must disable its cgroups, since we make our own."""

    def check_host(self) -> None:
        self.program()

    def steps(self, plan: Plan, cgroups: Cgroups) -> Iterator[Step]:
        first = replace(self.first_process(plan), process_limit=self.own_process_limit(plan))
        config = to_config(plan.spec, plan.mounts, first, BUILT_ROOT, self.built_mounts(plan))
        tree = Tree(plan, kernel=False)
        needs_launcher = first.args[0] == LAUNCHER_PATH
        programs = {LAUNCHER_PATH: str(program_path("launcher"))} if needs_launcher else {}
        yield from plan.identity.owners.stage_steps
        yield from self.first_steps(plan)
        yield from tree.namespace_steps()
        yield from cgroups.fork_steps(self.clone_flags)
        yield mark_step(plan.site)
        yield from tree.steps(programs)
        yield ("file", "config.json", json.dumps(config, default=dict))
        yield ("mkdir", "state", 0o700)
        yield ("move", ".", BUNDLE)
        if os.path.isdir(CGROUP_FOLDER):
            yield ("seal", CGROUP_FOLDER, 1)
            yield ("mask", f"{CGROUP_FOLDER}/unified", "/dev/null")  # crun refuses hybrid cgroups
        yield ("supervise", START_SECONDS)
        yield from self.last_steps(plan)
        yield ("clearenv",)
        yield (
            *("exec", self.program_in_stage(), f"--root={BUNDLE}/state", *self.options(plan)),
            *("run", "--detach", f"--bundle={BUNDLE}"),
            # On cgroup v2, runc does without a cgroup only if it cannot make one of this name. So
            # the name must not be that of the sandbox's own, which exists.
            f"{cgroup_name(plan.site.sandbox_id)}-container",
        )

    def first_process(self, plan: Plan) -> FirstProcess:
        # runc needs a root inside, and an ordinary caller has no second id to give it.
        lacks_root = plan.identity.has_one_id and plan.spec.user.uid != 0
        return launcher_process(plan) if lacks_root else guest_process(plan)

    def built_mounts(self, plan: Plan) -> Iterator[Json]:
        """The parts of the launcher's tree that the config must name."""
        # Given /dev as a bind, a runtime adds no devices of its own.
        yield built_mount("/dev", "ro", "noexec", source=f"{self.root_as_source}/dev")
        if any(isinstance(mount, CgroupsV1) for mount in plan.mounts.mounts):
            source = f"{self.root_as_source}/../{CGROUPS_IN_STAGE}"
            yield built_mount(CGROUP_FOLDER, "ro", "nodev", "noexec", source=source)

    def program_in_stage(self) -> str:
        return self.program()

    def first_steps(self, plan: Plan) -> list[Step]:
        return []

    def last_steps(self, plan: Plan) -> list[Step]:
        return []

    def wait_until_started(self, plan: Plan) -> int:
        left_running = take_over(plan.site)
        if not left_running:
            raise RuntimeUnavailableError(self.name, causes.of_output(log_tail(plan.site)))
        return left_running[0]

    def program(self) -> str:
        program = shutil.which(self.name) or shutil.which(self.name, path="/usr/sbin:/sbin")
        if program is None:
            raise RuntimeUnavailableError(self.name, causes.not_installed(self.name))
        return os.path.realpath(program)


class RuncRuntime(OciRuntime):
    name = "runc"

    def options(self, plan: Plan) -> tuple[str, ...]:
        return ("--rootless=true",)


class CrunRuntime(OciRuntime):
    name = "crun"
    # crun 1.8 drops the mounts under any source that it can open before it starts. This way to the
    # root leads through the container's /proc, so it can only be opened later.
    root_as_source = f"{BUILT_ROOT}/proc/sys/../.."

    def options(self, plan: Plan) -> tuple[str, ...]:
        return ("--cgroup-manager=disabled",)
