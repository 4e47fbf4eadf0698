"""Starts a container with the launcher alone."""

import resource
from collections.abc import Iterator

from fumehood.policies.oci import kernel_settings
from fumehood.runtimes.ids import userns_step
from fumehood.runtimes.launcher import CLONE_FLAGS, ROOT_FOLDER, Step
from fumehood.runtimes.linux.cgroups import Cgroups
from fumehood.runtimes.linux.plan import Plan
from fumehood.runtimes.linux.rights import become_guest_step, seccomp_step
from fumehood.runtimes.linux.runtime import LocalRuntime, mark_step
from fumehood.runtimes.linux.tree import CONTAINER_SLOT, Tree


class BuiltinRuntime(LocalRuntime):
    name = "builtin"

    def steps(self, plan: Plan, cgroups: Cgroups) -> Iterator[Step]:
        """Yield the launcher's steps.

        The container's user namespace is entered last, so that it owns none of the other
        namespaces.
        """
        spec = plan.spec
        namespaces = set(spec.namespaces) - {"user", "pid"}
        tree = Tree(plan, kernel=True)
        yield from plan.identity.owners.stage_steps
        yield userns_step(CONTAINER_SLOT, plan.identity.maps)
        yield from tree.namespace_steps()
        yield from cgroups.fork_steps(CLONE_FLAGS["pid"])
        yield mark_step(plan.site)
        yield ("unshare", sum(CLONE_FLAGS[name] for name in namespaces))
        yield ("hostname", spec.hostname)
        if "network" in namespaces:
            yield ("loopback",)
        for name, value in kernel_settings(spec).items():
            yield ("write", f"/proc/sys/{name.replace('.', '/')}", value)
        yield from tree.steps()
        yield ("pivot", ROOT_FOLDER)
        yield ("enter", CONTAINER_SLOT)
        if limit := self.own_process_limit(plan):
            yield ("rlimit", resource.RLIMIT_NPROC, limit)
        yield become_guest_step(spec)
        yield seccomp_step(spec.seccomp, plan.site.state_dir)
        yield ("clearenv",)
        yield ("exec", *plan.guest_command)
