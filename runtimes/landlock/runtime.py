"""Starts a sandbox with Landlock, seccomp and a broker, where namespaces are refused."""

import contextlib
import os
from dataclasses import replace

from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.adapter import Cause, Container, RuntimeUnavailableError, Site
from fumehood.runtimes.controls import judge
from fumehood.runtimes.host import copies
from fumehood.runtimes.landlock import identity, kernel
from fumehood.runtimes.landlock.broker import EmulatingBroker
from fumehood.runtimes.landlock.container import LandlockContainer
from fumehood.runtimes.landlock.evidence import evidence_of
from fumehood.runtimes.landlock.refusals import refuse_unfit
from fumehood.runtimes.landlock.view import View
from fumehood.runtimes.launcher import ProgramError, Step, StepError, launch
from fumehood.runtimes.linux import causes, leftovers
from fumehood.runtimes.linux.cgroups import Cgroups
from fumehood.runtimes.linux.container import log_tail
from fumehood.runtimes.linux.rights import LibseccompMissingError, become_step, seccomp_step


class LandlockRuntime:
    name = "landlock"

    def start(self, spec: ContainerSpec, site: Site) -> Container:
        refuse_unfit(spec)
        if isinstance(abi := kernel.abi(), Cause):
            raise RuntimeUnavailableError(self.name, abi)
        try:
            return self._start(spec, site, abi)
        except StepError as error:
            cause = _cause_of(error)
        except LibseccompMissingError as error:
            cause = causes.no_libseccomp(error)
        except OSError as error:
            fix = "check that path and its rights, and that the disk has room"
            raise RuntimeUnavailableError(self.name, Cause(str(error), fix)) from error
        raise RuntimeUnavailableError(self.name, cause)

    def clear(self, site: Site) -> None:
        leftovers.remove(site, search=True)

    def _clear_if_made(self, site: Site) -> None:
        if site.folder.is_dir():
            self.clear(site)

    def _start(self, asked: ContainerSpec, site: Site, abi: int) -> Container:
        cgroups = Cgroups.choose(site.sandbox_id, asked.limits)
        with contextlib.ExitStack() as resources, contextlib.ExitStack() as on_failure:
            who = identity.choose(asked, site, resources)
            user = replace(asked.user, uid=who.uid, gid=who.gid)
            spec = replace(asked, user=user, scratch_is_in_memory=False)
            on_failure.callback(self._clear_if_made, site)
            leftovers.prepare_folder(site, cgroups.folders)
            site.folder.chmod(0o711)  # the broker looks in it, and its parent keeps others out
            cgroups.create()
            copies.make_stand_ins(spec, site)
            view = View(spec, site, cgroups.shown_folders())
            steps = _steps(spec, site, view, cgroups, abi)
            try:
                stream = launch(steps, site.folder / leftovers.LOG, cgroups.prefix)
                on_failure.enter_context(stream)
                owner = (who.uid, who.gid) if who.uid != os.geteuid() else None
                broker = EmulatingBroker(view, stream, owner)
            except ProgramError:
                raise RuntimeUnavailableError(self.name, causes.of_output(log_tail(site))) from None
            on_failure.callback(broker.close)
            broker.mount(view.masks())
            init = leftovers.marked(site, leftovers.INITS)[-1]
            limits = cgroups.enforce(spec.limits, init.pid)
            report = judge(spec, evidence_of(asked, who, abi, view.workspace_access, limits))
            container = LandlockContainer(spec, site, view, stream, broker, cgroups, report)
            on_failure.pop_all()
            container.resources.push(resources.pop_all())
        return container


def _steps(spec: ContainerSpec, site: Site, view: View, cgroups: Cgroups, abi: int) -> list[Step]:
    traits = spec.guards_reads, spec.network == "open", kernel.signs_segments()
    return [
        *cgroups.fork_steps(0),
        ("mark", f"{view.folder}/{leftovers.INITS}"),
        *view.steps(),
        become_step(spec),
        seccomp_step(spec.seccomp, site.state_dir),
        ("clearenv",),
        ("landlock", abi, *map(int, traits)),
    ]


def _cause_of(error: StepError) -> Cause:
    if error.verb != "broker":
        return causes.of_step(error, causes.HostFacts.read())
    return Cause(
        f"its broker cannot follow the sandbox's calls ({error})",
        "run outside any other sandbox that has a seccomp listener or forbids ptrace, and with "
        "`sudo sysctl -w kernel.yama.ptrace_scope=1` if that is higher",
    )
