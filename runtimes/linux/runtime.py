"""The course of a start on this machine. An adapter supplies the steps that differ."""

import contextlib
import resource
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable

from fumehood.policies.report import CONTROLS, Control, EnforcementReport
from fumehood.policies.spec import ContainerSpec, Limits
from fumehood.runtimes.adapter import Container, Site
from fumehood.runtimes.broker.process import BrokerProcess
from fumehood.runtimes.host import copies
from fumehood.runtimes.images.image import Image
from fumehood.runtimes.linux import causes, leftovers
from fumehood.runtimes.linux.cgroups import Cgroups
from fumehood.runtimes.linux.container import LocalContainer, log_tail
from fumehood.runtimes.linux.controls import container_controls
from fumehood.runtimes.linux.launcher import ProgramError, Step, StepError, launch
from fumehood.runtimes.linux.plan import Concessions, Plan, kernel_version, make_plan
from fumehood.runtimes.linux.rights import LibseccompMissingError

_NPROC_COUNTS_BY_NAMESPACE = (5, 14)


class LocalRuntime(ABC):
    name: str
    cgroup_counts_processes = True
    can_have_broker = True

    @abstractmethod
    def steps(self, plan: Plan, cgroups: Cgroups) -> Iterable[Step]:
        """From the launcher's taking its identity to the exec. The fork is followed by a mark."""

    def check_host(self) -> None:
        """Raise StartError if what the runtime needs is plainly missing."""
        if sys.platform != "linux":
            raise causes.Cause("it needs Linux", "run it in a Linux machine").error(self.name)

    def wait_until_started(self, plan: Plan) -> int:
        """The host's id of one of the container's processes."""
        return leftovers.marked(plan.site)[-1].pid

    def cgroup_limits(self, limits: Limits) -> Limits:
        return limits

    def own_process_limit(self, plan: Plan) -> int | None:
        """The kernel does not hold the host's root to RLIMIT_NPROC."""
        limit = plan.spec.limits.processes
        if not limit or not plan.identity.host_uid or kernel_version() < _NPROC_COUNTS_BY_NAMESPACE:
            return None
        ceiling = resource.getrlimit(resource.RLIMIT_NPROC)[1]
        return limit if ceiling == resource.RLIM_INFINITY else min(limit, ceiling)

    def amend(self, plan: Plan, controls: dict[str, Control]) -> None:
        """Correct the report where this runtime differs."""
        limit, name = self.own_process_limit(plan), "limits.processes"
        # Root inside could give each of its other ids as many again.
        has_one_id = plan.identity.spare is None or plan.spec.user.uid != 0
        if limit and has_one_id and not controls[name].enforced:
            controls[name] = Control(name, True, f"RLIMIT_NPROC = {limit}, in its user namespace")

    def start(self, spec: ContainerSpec, site: Site) -> Container:
        self.check_host()
        if not isinstance(spec.root, str):
            return self._start_on(None, spec, site)
        from fumehood.runtimes.images.library import acquire

        image = acquire(spec.root, site.state_dir)
        try:
            return self._start_on(image, spec, site)
        except BaseException:
            image.release()
            raise

    def _start_on(self, image: Image | None, spec: ContainerSpec, site: Site) -> Container:
        concessions = Concessions(no_broker=not self.can_have_broker)
        while True:
            try:
                return self._try(make_plan(spec, site, concessions, image))
            except StepError as error:
                tried, concessions = concessions, concessions.after(error, spec)
                if concessions == tried:
                    raise causes.of_step(error, causes.HostFacts.read()).error(self.name) from None
            except LibseccompMissingError as error:
                raise causes.no_libseccomp(error).error(self.name) from None
            except OSError as error:
                fix = "check that path and its rights, and that the disk has room"
                raise causes.Cause(str(error), fix).error(self.name) from error

    def clear(self, site: Site) -> None:
        leftovers.remove(site, search=True)

    def _try(self, plan: Plan) -> Container:
        site, limits = plan.site, self.cgroup_limits(plan.spec.limits)
        cgroups = Cgroups.choose(site.sandbox_id, limits)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._clear_if_made, site)
            leftovers.prepare_folder(site, cgroups.folders)
            owner = (plan.identity.uid, plan.identity.gid) if plan.identity.privileged else None
            copies.make_copies(plan.spec, plan.disk_copies, owner)
            copies.make_stand_ins(plan.spec, site)
            cgroups.create()
            steps = [mark_step(site), *self.steps(plan, cgroups)]
            try:
                stream = launch(steps, site.folder / leftovers.LOG, cgroups.prefix)
                on_failure.enter_context(stream)
                first = self.wait_until_started(plan)
                broker = BrokerProcess(plan, cgroups, stream, first) if plan.brokered else None
            except ProgramError:
                raise causes.of_output(log_tail(site)).error(self.name) from None
            if broker:
                on_failure.callback(broker.close)
            # Limits come last, so that a runtime's own needs do not count. No command runs yet.
            limited = cgroups.enforce(limits, first)
            controls = {control.name: control for control in (*container_controls(plan), *limited)}
            self.amend(plan, controls)
            report = EnforcementReport(
                self.name, tuple(controls[name] for name in CONTROLS if name in controls)
            )
            on_failure.pop_all()
        limit = self.own_process_limit(plan)
        counts = self.cgroup_counts_processes
        return LocalContainer(plan, stream, cgroups, report, limit, counts, broker)

    def _clear_if_made(self, site: Site) -> None:
        if site.folder.is_dir():
            self.clear(site)


def mark_step(site: Site) -> Step:
    return ("mark", str(site.folder / leftovers.MARKS))
