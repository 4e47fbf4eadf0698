"""Starts a container on this machine. Each local runtime supplies the steps that differ."""

import contextlib
import functools
import os
import resource
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path

from fumehood.policies.disk import ROOT_VOLUME, Volume
from fumehood.policies.mounts import IdMaps, IdRange
from fumehood.policies.spec import ContainerSpec, Limits
from fumehood.runtimes.adapter import (
    Cause,
    Container,
    NamespacesRefusedError,
    RuntimeUnavailableError,
    Site,
)
from fumehood.runtimes.controls import Evidence, Reading, judge
from fumehood.runtimes.host import copies
from fumehood.runtimes.ids import FIRST_FOREIGN_ID, is_host_root, stage_steps, userns_step
from fumehood.runtimes.launcher import CLONE_FLAGS, ProgramError, Step, StepError, launch
from fumehood.runtimes.layers.store import LayerStore
from fumehood.runtimes.linux import causes, leftovers
from fumehood.runtimes.linux.broker import BrokerProcess
from fumehood.runtimes.linux.cgroups import Cgroups
from fumehood.runtimes.linux.container import LocalContainer, log_tail
from fumehood.runtimes.linux.disk import LocalDisk
from fumehood.runtimes.linux.evidence import local_evidence
from fumehood.runtimes.linux.identity import reserve_ids
from fumehood.runtimes.linux.plan import Fallbacks, Plan, Reserved, kernel_version, make_plan
from fumehood.runtimes.linux.rights import LibseccompMissingError

_NPROC_COUNTS_BY_NAMESPACE = (5, 14)


class LocalRuntime(ABC):
    name: str
    cgroup_counts_processes = True
    can_have_broker = True
    can_show_cgroups = True

    @abstractmethod
    def steps(self, plan: Plan, cgroups: Cgroups) -> Iterable[Step]:
        """The launcher's steps, up to its exec. A `mark_step` must follow the fork."""

    def check_host(self) -> None:  # noqa: B027 (builtin needs nothing)
        """Raise StartError if what the runtime needs is plainly missing."""

    def wait_until_started(self, plan: Plan) -> int:
        """Wait for the container, and return the host's pid of one of its processes."""
        return leftovers.marked(plan.site)[-1].pid

    def cgroup_limits(self, limits: Limits) -> Limits:
        return limits

    def own_process_limit(self, plan: Plan) -> int | None:
        """The RLIMIT_NPROC to set, or None if it would not work, as for the host's root."""
        limit = plan.spec.limits.processes
        if not limit or not plan.identity.host_uid or kernel_version() < _NPROC_COUNTS_BY_NAMESPACE:
            return None
        ceiling = resource.getrlimit(resource.RLIMIT_NPROC)[1]
        return limit if ceiling == resource.RLIM_INFINITY else min(limit, ceiling)

    def amend(self, plan: Plan, evidence: Evidence) -> Evidence:
        """Add what this runtime enforces in a way of its own."""
        limit, name = self.own_process_limit(plan), "limits.processes"
        # RLIMIT_NPROC counts for each uid, so root inside could evade it by changing uid.
        has_one_id = not plan.spec.can_switch_users
        if not (limit and has_one_id and isinstance(evidence.limits[name], Cause)):
            return evidence
        reading = Reading(limit, f"RLIMIT_NPROC = {limit}, in its user namespace")
        return evidence._replace(limits={**evidence.limits, name: reading})

    def start(self, spec: ContainerSpec, site: Site) -> Container:
        self.check_host()
        is_overlay = spec.workspace and spec.workspace.mode == "overlay"
        if isinstance(spec.root, str) or spec.disk.volumes or is_overlay:
            self._check_namespaces()
        with contextlib.ExitStack() as resources:
            store, image = LayerStore(site.state_dir), None
            lease = resources.enter_context(store.lease())
            lease.add(spec.disk.layers)
            if isinstance(spec.root, str):
                # Imported late: the image store is slow to load, and a start with no image does not
                # need it.
                from fumehood.runtimes.images.library import acquire  # noqa: PLC0415

                base = spec.disk.volumes.get(ROOT_VOLUME, Volume()).base
                image = acquire(spec.disk.image or spec.root, site.state_dir, base)
                resources.callback(image.release)
            reserved = Reserved(image, reserve_ids(site, resources), store, lease)
            container = self._start_with(spec, site, reserved)
            container.resources.push(resources.pop_all())
        return container

    def _start_with(self, spec: ContainerSpec, site: Site, reserved: Reserved) -> Container:
        fallbacks = Fallbacks(no_broker=not self.can_have_broker)
        while True:
            try:
                return self._try(spec, site, reserved, fallbacks)
            except StepError as error:
                tried, fallbacks = fallbacks, fallbacks.after(error)
                if fallbacks == tried:
                    raise self._unavailable(error) from None
            except LibseccompMissingError as error:
                raise RuntimeUnavailableError(self.name, causes.no_libseccomp(error)) from None
            except OSError as error:
                fix = "check that path and its rights, and that the disk has room"
                raise RuntimeUnavailableError(self.name, Cause(str(error), fix)) from error

    def _check_namespaces(self) -> None:
        """Refuse before an image is pulled or a layer unpacked, if the host has no namespaces."""
        try:
            _try_namespaces()
        except StepError as error:
            if isinstance(refusal := self._unavailable(error), NamespacesRefusedError):
                raise refusal from None

    def _unavailable(self, error: StepError) -> RuntimeUnavailableError:
        facts = causes.HostFacts.read()
        is_outright = causes.is_outright_refusal(error, facts)
        kind = NamespacesRefusedError if is_outright else RuntimeUnavailableError
        return kind(self.name, causes.of_step(error, facts))

    def clear(self, site: Site) -> None:
        leftovers.remove(site, search=True)

    def _try(
        self, spec: ContainerSpec, site: Site, reserved: Reserved, fallbacks: Fallbacks
    ) -> Container:
        limits = self.cgroup_limits(spec.limits)
        cgroups = Cgroups.choose(site.sandbox_id, limits)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._clear_if_made, site)
            leftovers.prepare_folder(site, cgroups.folders)
            cgroups.create()
            shown = cgroups.mount(limits) if self.can_show_cgroups else None
            plan = make_plan(spec, site, reserved, fallbacks, shown)
            owner = (plan.identity.uid, plan.identity.gid) if plan.identity.privileged else None
            copies.make_copies(plan.spec, plan.disk_copies, owner)
            copies.make_stand_ins(plan.spec, site)
            steps = [mark_step(site), *self.steps(plan, cgroups)]
            try:
                stream = launch(steps, site.folder / leftovers.LOG, cgroups.prefix)
                on_failure.enter_context(stream)
                disk = LocalDisk(plan, stream)
                on_failure.callback(disk.close)
                disk.first_process = first = self.wait_until_started(plan)
                broker = BrokerProcess(plan, cgroups, stream, first) if plan.brokered else None
            except ProgramError:
                raise RuntimeUnavailableError(self.name, causes.of_output(log_tail(site))) from None
            if broker:
                on_failure.callback(broker.close)
            # Set the limits last, so that the runtime's setup does not hit them. No command runs
            # yet.
            evidence = local_evidence(self.name, plan, cgroups.enforce(limits, first))
            report = judge(plan.spec, self.amend(plan, evidence))
            on_failure.pop_all()
        limit = self.own_process_limit(plan)
        counts = self.cgroup_counts_processes
        return LocalContainer(plan, stream, cgroups, report, limit, counts, broker, disk)

    def _clear_if_made(self, site: Site) -> None:
        if site.folder.is_dir():
            self.clear(site)


@functools.cache  # only a success is kept
def _try_namespaces() -> None:
    foreign = (IdRange(0, FIRST_FOREIGN_ID),)
    steps = [userns_step(0, IdMaps(foreign, foreign))] if is_host_root() else stage_steps(None)
    mounts = [("unshare", CLONE_FLAGS["mount"]), ("private",)]
    launch([*steps, *mounts, ("exit",)], Path(os.devnull)).close()


def mark_step(site: Site) -> Step:
    return ("mark", str(site.folder / leftovers.MARKS))
