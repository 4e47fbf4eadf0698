"""The launcher builds the file tree in a private mount namespace, then becomes the runtime.

So old runtimes get ID-mapped mounts too, and the runtime's state goes when it exits.
"""

import json
import os
import shutil
from collections.abc import Iterator

from fumehood.policies.oci import ROOT_FOLDER, Config
from fumehood.runtimes.guest.binaries import program_path
from fumehood.runtimes.linux import causes
from fumehood.runtimes.linux.cgroups import Cgroups, cgroup_name
from fumehood.runtimes.linux.container import log_tail
from fumehood.runtimes.linux.launcher import CLONE_FLAGS, Step
from fumehood.runtimes.linux.plan import Plan
from fumehood.runtimes.linux.runtime import LocalRuntime, mark_step
from fumehood.runtimes.linux.tree import Tree
from fumehood.runtimes.oci.adoption import take_over
from fumehood.runtimes.oci.bundle import (
    BUNDLE,
    LAUNCHER_PATH,
    built_mount,
    handed_config,
    start_through_launcher,
    step_down_from_root,
)

START_SECONDS = 60
_CGROUPS = "/sys/fs/cgroup"
# The sandbox's cgroups are made already, so each runtime is told to do without.
_OPTIONS = {"crun": ("--cgroup-manager=disabled",), "runc": ("--rootless=true",)}


class OciRuntime(LocalRuntime):
    clone_flags = CLONE_FLAGS["mount"]

    def __init__(self, name: str) -> None:
        self.name = name

    def check_host(self) -> None:
        super().check_host()
        self.program()

    def steps(self, plan: Plan, cgroups: Cgroups) -> Iterator[Step]:
        config = self.config(plan)
        if limit := self.own_process_limit(plan):
            config["process"]["rlimits"] = [{"type": "RLIMIT_NPROC", "soft": limit, "hard": limit}]
        tree = Tree(plan, kernel=False)
        extra: list[Step] = []
        if config["process"]["args"][0] == LAUNCHER_PATH:
            extra.append(("copy", str(program_path("launcher")), ROOT_FOLDER + LAUNCHER_PATH))
        yield from plan.identity.stage_steps
        yield from self.first_steps(plan)
        yield from tree.namespace_steps()
        yield from cgroups.fork_steps(self.clone_flags)
        yield mark_step(plan.site)
        yield from tree.steps(extra)
        yield ("file", "config.json", json.dumps(config, default=dict))
        yield ("mkdir", "state", 0o700)
        yield ("move", ".", BUNDLE)
        if os.path.isdir(_CGROUPS):
            yield ("seal", _CGROUPS, 1)
            yield ("mask", f"{_CGROUPS}/unified", "/dev/null")  # crun refuses hybrid cgroups
        yield ("shepherd", START_SECONDS)
        yield from self.last_steps(plan)
        yield ("clearenv",)
        yield (
            *("exec", self.program_in_stage(), f"--root={BUNDLE}/state", *self.options(plan)),
            *("run", "--detach", f"--bundle={BUNDLE}"),
            cgroup_name(plan.site.sandbox_id),
        )

    def config(self, plan: Plan) -> Config:
        config = handed_config(plan)
        # Given /dev as a bind, a runtime adds no devices of its own.
        devices = built_mount("/dev", "ro", "noexec")
        if self.name == "crun":
            # crun 1.8 drops the mounts under any source that it can open before it starts.
            devices["source"] = f"{BUNDLE}/{ROOT_FOLDER}/proc/sys/../../dev"
        config["mounts"].append(devices)
        # runc needs a root inside, and an ordinary caller has no second id to give it.
        if plan.identity.spare is None and plan.spec.user.uid != 0:
            start_through_launcher(config, plan, step_down_from_root(config, plan))
        return config

    def program_in_stage(self) -> str:
        return self.program()

    def options(self, plan: Plan) -> tuple[str, ...]:
        return _OPTIONS[self.name]

    def first_steps(self, plan: Plan) -> list[Step]:
        return []

    def last_steps(self, plan: Plan) -> list[Step]:
        return []

    def wait_until_started(self, plan: Plan) -> int:
        left_running = take_over(plan.site)
        if not left_running:
            raise causes.of_output(log_tail(plan.site)).error(self.name)
        return left_running[0]

    def program(self) -> str:
        program = shutil.which(self.name) or shutil.which(self.name, path="/usr/sbin:/sbin")
        if program is None:
            raise causes.not_installed(self.name).error(self.name)
        return os.path.realpath(program)
