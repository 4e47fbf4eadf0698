"""One started sandbox, from its first command to its removal. Lives on the hub."""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from fumehood.base.guest.channel import Channel
from fumehood.base.guest.connection import GuestConnection
from fumehood.base.hub.coalescing import CoalescedWork
from fumehood.base.hub.loop import Notifier, hub, in_background, in_worker
from fumehood.base.results import Blocked, Reason
from fumehood.base.rpc.local import LocalStub, handlers_in
from fumehood.capabilities.commands.command import Command, CountsAtStart
from fumehood.capabilities.commands.launch import Launcher
from fumehood.capabilities.commands.memory_kills import MemoryKills
from fumehood.capabilities.commands.time_zone import provide_time_zone
from fumehood.capabilities.commands.users import Users
from fumehood.capabilities.disk.bound import ScratchBound
from fumehood.capabilities.disk.sandbox_disk import SandboxDisk
from fumehood.capabilities.files.runner import FileJobs
from fumehood.capabilities.network.access import HostAccess
from fumehood.capabilities.network.forwards import Forwards
from fumehood.capabilities.network.gateway import Gateway
from fumehood.capabilities.network.questions import Questions
from fumehood.capabilities.refusals.refusals import Refusals
from fumehood.capabilities.workspace.guard import WorkspaceGuard
from fumehood.capabilities.workspace.review.tracking import ChangeTracker
from fumehood.holder.housekeeping import note_growth
from fumehood.holder.start import Started, tear_down
from fumehood.policies.errors import SandboxClosedError
from fumehood.policies.report import EnforcementReport
from fumehood.policies.resolved import asks_about, redacted
from fumehood.policies.spec import HostRoot
from fumehood.policies.users import usual_user
from fumehood.runtimes.guest import wire
from fumehood.runtimes.guest.handshake import HEARTBEAT_SECONDS
from fumehood.runtimes.select import ENGINE_RUNTIMES
from fumehood.state import hub_writes
from fumehood.state.audit.recorder import Recorder
from fumehood.state.registry import sandboxes

_LAST_OUTPUT_SECONDS = 2.0  # for killed commands to report their usage and last output

own_sandboxes: dict[str, "RunningSandbox"] = {}  # all of this program's, by their sites' ids


class Keeps(Protocol):
    """What keeps a sandbox's files at its end. `keeping.py` explains each part."""

    sandbox: "RunningSandbox"
    resumes: str | None

    async def begin(self, details: dict[str, Any]) -> None: ...

    async def refresh(self) -> None: ...

    async def while_alive(self) -> Exception | None: ...

    async def once_ended(self) -> str | None: ...


class RunningSandbox:
    """Puts a container's capabilities together, and gives each the parts that it needs.

    A restore makes a second one, which has the id, the audit trail and the forwards of the one that
    it `replaces`. Only one of them `is_current`: the other ends without ending the sandbox.
    """

    def __init__(self, started: Started, replaces: "RunningSandbox | None" = None) -> None:
        self.started = started
        self.id: str = replaces.id if replaces else started.site.sandbox_id
        self.is_current = not replaces
        self.on_replaced: Callable[[RunningSandbox], None] = lambda _: None
        self.successor: RunningSandbox | None = None
        self.ended_by_restore: set[int] = replaces.ended_by_restore if replaces else set()
        self.disk_turn: asyncio.Lock = replaces.disk_turn if replaces else asyncio.Lock()
        self.store = started.store
        self.policy = started.policy
        self.container = container = started.container
        self.output_cap = started.policy.limits.output
        self.max_timeout = started.policy.limits.max_timeout
        self.launcher = Launcher(started.guest.shell, container.cwd, container.env, started.spec)
        self.guest = guest = GuestConnection(self._on_broken)
        self.memory_kills = MemoryKills(
            guest, self.policy.limits.memory, container.oom_kills, started.guest.counts_memory_kills
        )
        secrets = (os.environ.get(s.from_env, "").strip() for s in started.policy.secrets.values())
        self.recorder: Recorder = (
            replaces.recorder if replaces else Recorder(started.store.audit_log, self.id, secrets)
        )
        self.audit = self.recorder.note
        self.file_jobs = FileJobs(guest, container.cwd, usual_user(started.spec))
        # The holder's own file operations skip the audit log, and still work while closing.
        self._files = files = LocalStub(self.id, handlers_in(self.file_jobs)).holder
        spec, site, settings = started.spec, started.site, started.settings
        self.users = Users(spec, files, self.check_open, self.audit, container.report.runtime)
        self.workspace = WorkspaceGuard(
            spec, site, self.store.db, container.broker, files, self, self.audit
        )
        layers = self.store.layers
        lease = container.resources.enter_context(layers.lease())
        self.disk = SandboxDisk(container, guest, layers, lease, spec.disk, self.has_processes)
        is_tracked = settings.track_changes or container.workspace_access == "copy"
        self.change_tracker = ChangeTracker(
            spec,
            site.state_dir,
            self.disk,
            is_asked_for=is_tracked and not settings.fresh_per_command,
            sync=self.workspace.before_command,
        )
        self.scratch = self.file_jobs.scratch = ScratchBound(spec, guest, self._stop_writer)
        self.saving_changes: CoalescedWork = (
            replaces.saving_changes if replaces else CoalescedWork(self._save_changes)
        )
        self.access: HostAccess = replaces.access if replaces else self._new_access()
        hidden, may_connect = self.policy.filesystem.hide, self.access.may_connect
        self.refusals = Refusals(
            spec, hidden, site.state_dir, container.report, files, may_connect, self.recorder.redact
        )
        self.details: dict[str, Any] = replaces.details if replaces else {}  # of its row
        self.questions: Questions = (
            replaces.questions if replaces else Questions(self._current_commands, self.recorder)
        )
        self.access.ask = self.questions.ask
        self.gateway = Gateway(
            self.policy,
            self.id,
            guest,
            started.guest.diverts,
            files,
            self.audit,
            self.access,
            spec.declared,
        )
        shares_ports = self.policy.network.mode == "open"
        self.forwards: Forwards = Forwards(guest.tunnels, shares_ports, self.check_open, self.audit)
        self.commands: dict[int, Command] = {}
        self.keeping: Keeps | None = None
        self.closing = False
        self.closes_with_command = False
        self.end_cause: str | None = None
        self.removed = False
        self.on_end: list[Callable[[], None]] = []
        self.last_ending_at = 0.0
        self.changed = Notifier()
        self._stream: socket.socket | None = None
        self._heartbeat: asyncio.TimerHandle | None = None
        self._removal: asyncio.Task[None] | None = None

    def _new_access(self) -> HostAccess:
        settings = self.started.settings
        is_fixed = settings.expect_policy or settings.fresh_per_command
        key = None if is_fixed else self.started.name or self.id
        peers = settings.declared.peers if settings.declared else {}
        access = HostAccess(self.policy.network, self.audit, settings.host_changes, key, peers)
        access.on_change.append(self.saving_changes.request)
        return access

    async def connect(self) -> None:
        own_sandboxes[self.started.site.sandbox_id] = self
        # The loop takes over the descriptor, because the adapter closes its socket from other
        # threads.
        self._stream = socket.socket(fileno=self.container.stream.detach())
        await hub().loop.create_connection(lambda: self.guest, sock=self._stream)
        if self.container.needs_heartbeat:
            self._send_heartbeat()
        await self.disk.start(self.started.spec, self.started.site, self._files)
        await self.workspace.prepare(self.change_tracker.start)
        self.scratch.start(None if self.disk.is_in_memory else self.disk.measure)
        self.on_end.append(self.gateway.close)
        self._add_proxy_variables(await self.gateway.prepare(self.container.env))
        report, spec = self.container.report, self.started.spec
        if "TZ" in spec.env:
            on_host = isinstance(spec.root, HostRoot) and report.runtime not in ENGINE_RUNTIMES
            zone = await provide_time_zone(self._files, self.policy, spec.env, on_host)
            self.launcher.add_variables(zone)

    async def open_gateway(self) -> None:
        """Get ready for allowed hosts, in a sandbox that may have started with none."""
        self.check_open()
        self._add_proxy_variables(await self.gateway.open(self.container.env))

    def _add_proxy_variables(self, usual: dict[str, str]) -> None:
        own = self.policy.environment.set
        chosen = {name for name in own if name.lower().endswith("_proxy")}  # these override ours
        self.launcher.add_variables({k: v for k, v in usual.items() if k not in chosen})

    def enforcement(self) -> EnforcementReport:
        """What holds now, with the hosts that have changed since the start."""
        report, changes = self.container.report, self.access.hosts.summary()
        added = (
            replace(control, detail=f"{control.detail}; beside the policy: {changes}")
            if changes and control.name == "network.allow"
            else control
            for control in self.gateway.controls
        )
        return replace(report, controls=(*report, *added))

    def _host_changes(self) -> list[dict[str, Any]]:
        return [{"host": host, "allowed": allowed} for host, allowed in self.access.hosts.saved()]

    async def _save_changes(self) -> None:
        """Show the changed hosts in `ls`, and keep them and the forwards in case of a crash."""
        if self.details and self.details["host_changes"] != (now := self._host_changes()):
            self.details["host_changes"] = now
            describe = partial(sandboxes.describe, sandbox_id=self.id, details=self.details)
            await hub_writes.write_eventually(self.store.db, ("details", self.id), describe)
        if self.keeping:
            await self.keeping.refresh()

    async def announce(self, details: dict[str, Any], keeping: Keeps | None) -> None:
        """Record in the audit log and the registry that the sandbox is ready, with its details."""
        settings = self.started.settings
        self.details = details = details | {
            "runtime": self.container.report.runtime,
            "policy": self.policy.digest,
            "expect_policy": settings.expect_policy,
            "image": settings.image,
            "workspace": settings.workspace and str(settings.workspace),
            "snapshot": settings.snapshot_key,
            "host_changes": self._host_changes(),
        }
        if asks := asks_about(self.policy):  # so that a client knows without a call
            details["asks"] = asks
        self.recorder.scope = details.pop("scope", self.recorder.scope)
        self.audit(
            "sandbox_started",
            name=self.started.name,
            resumes=keeping and keeping.resumes,
            **details,
            **self.start_record(),
            effective_policy=redacted(self.policy),
            uid=os.geteuid(),
        )
        await self.recorder.written()
        if keeping:
            self.keeping, self.change_tracker.on_settled = keeping, keeping.refresh
            await keeping.begin(details)
        await hub_writes.write(self.store.db, lambda db: sandboxes.describe(db, self.id, details))

    def start_record(self) -> dict[str, Any]:
        """What the audit log says of each container that the sandbox gets."""
        controls = self.enforcement().to_dict()["controls"]
        return {"image_digest": self.container.image_digest, "enforcement": controls}

    @property
    def current(self) -> "RunningSandbox":
        """This one, or the one that restores have put in its place."""
        sandbox = self
        while sandbox.successor:
            sandbox = sandbox.successor
        return sandbox

    def _current_commands(self) -> dict[int, Command]:
        return self.current.commands

    async def take_over(self, old: "RunningSandbox") -> None:
        """Take the calls, the row and the name of `old`, which the caller then closes."""
        row = self.started.site.sandbox_id  # the row of this container, until now
        exchange = partial(sandboxes.exchange_sites, one=self.id, other=row)
        old.check_open()
        await in_worker(self.store.db.write, exchange)
        old.check_open()  # it may have ended meanwhile
        self.started = self.started._replace(name=old.started.name)
        self.is_current, old.is_current, old.successor = True, False, self
        self.commands.update(old.commands)  # their callers have yet to hear how they end
        self.ended_by_restore.update(pid for pid, each in old.commands.items() if not each.ending)
        self.keeping, old.keeping = old.keeping, None
        if self.keeping:
            self.keeping.sandbox = self
            self.change_tracker.on_settled = self.keeping.refresh
        self.forwards, self.saving_changes.work = old.forwards, self._save_changes
        self.forwards.lead_to(self.guest.tunnels, self.check_open)
        old.on_replaced(self)

    def mark(self) -> CountsAtStart:
        return CountsAtStart(self.gateway.mark(), self.workspace.notices.count, self.scratch.count)

    def blocked_since(self, mark: CountsAtStart, code: int | None) -> list[Blocked]:
        """Return what the policy blocked since `mark`, for a command that exited with `code`."""
        file_blocks = self.workspace.blocked_since(mark.notices, code)
        file_blocks += self.scratch.blocked_since(mark.scratch_limits, code)
        unanswered = self.questions.blocked() if code != 0 else []
        return [*file_blocks, *self.gateway.blocked_since(mark.refusals), *unanswered]

    async def _stop_writer(self, channel: Channel, notice: Blocked) -> None:
        if command := next((c for c in self.commands.values() if c.channel is channel), None):
            await command.stop_writing(notice)

    async def is_idle(self) -> bool:
        """Whether nothing runs inside but shells that wait for their next command."""
        running = [command for command in self.commands.values() if not command.channel.gone]
        if sum(not channel.gone for channel in self.guest.channels.values()) > len(running):
            return False
        return all([await command.is_at_rest() for command in running])

    def has_processes(self) -> bool:
        return not all(channel.gone for channel in self.guest.channels.values())

    def has_commands(self) -> bool:
        """Unlike `has_processes`, this counts a command whose ending is still being recorded."""
        return bool(self.commands)

    def abort(self, cause: str) -> None:
        """End the sandbox as lost."""
        self.guest.abort(cause)

    def _send_heartbeat(self) -> None:
        self.guest.send(wire.encode(wire.Request.PING))
        self._heartbeat = hub().loop.call_later(HEARTBEAT_SECONDS, self._send_heartbeat)

    def check_open(self) -> None:
        if self.successor:
            raise SandboxClosedError("the sandbox was restored during this call; try again")
        if self.closing:
            raise SandboxClosedError("the sandbox is closed; open a new one")
        if self.end_cause is not None:
            raise SandboxClosedError(f"the sandbox was lost ({self.end_cause}); open a new one")

    def forget(self, command: Command) -> None:
        if self.commands.pop(command.pid, None):
            note_growth(self.store, self.started.settings, command.stored_bytes)
        if self.successor:
            self.successor.forget(command)
        self.last_ending_at = time.monotonic()
        self.changed.notify()
        self.close_if_spent()

    def close_if_spent(self) -> None:
        if self.closes_with_command and not self.commands and not self.closing:
            in_background(self.close())

    async def close(self, why: str = "closed", reason: Reason = "cancelled") -> None:
        if not self.closing and self.end_cause is None:
            self.closing, self.end_cause = True, why
            for command in list(self.commands.values()):
                command.stop(reason, grace=0)
            await self.changed.until(self._all_are_gone, _LAST_OUTPUT_SECONDS)
            try:
                await self.workspace.before_close()
            finally:
                if self.keeping and (failure := await self.keeping.while_alive()):
                    self.closing, self.end_cause = False, None
                    raise failure
                self.guest.abort(None)
        await self.changed.until(lambda: self._removal)
        assert self._removal
        try:
            await asyncio.shield(self._removal)
        finally:
            own_sandboxes.pop(self.started.site.sandbox_id, None)

    @property
    def is_gone(self) -> bool:
        """Whether its container has ended."""
        return self._removal is not None

    def _all_are_gone(self) -> bool:
        return all(command.channel.gone for command in self.commands.values())

    def _on_broken(self, fault: str | None) -> None:
        self.end_cause = self.end_cause or fault or "its container ended"
        self._removal = in_background(self._remove(fault))
        self.changed.notify()

    async def _remove(self, fault: str | None) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()
        try:
            if not self.closing and not fault:
                self.end_cause = await in_worker(self.container.diagnose) or self.end_cause
                self.memory_kills.check_outside()
        finally:
            self.guest.abandon_channels()
        try:
            await self.scratch.close()
            for command in list(self.commands.values()):
                await command.ended()
            await self.workspace.finish()
            kept = await self.keeping.once_ended() if self.keeping else None
            if self.is_current:
                self.forwards.close_all()
                self.questions.close()
                if self.details:  # or else it was given up before its start was recorded
                    ending = {"lost": not self.closing, "cause": self.end_cause, "kept": kept}
                    self.audit("sandbox_ended", **ending)
                await self.recorder.close()
            while self.on_end:
                self.on_end.pop()()
            if kept != "unsaved":  # or else its folder and its row stay, for a rescue
                await in_worker(tear_down, self.started)
        finally:
            self.removed = True
            self.changed.notify()

    def disown(self) -> None:
        """Close the stream in a forked child, or the sandbox would outlive its holder."""
        with contextlib.suppress(OSError):
            os.close((self._stream or self.container.stream).detach())
        if self.container.broker:
            self.container.broker.channel.close()


def _disown_all() -> None:
    for sandbox in own_sandboxes.values():
        sandbox.disown()
    own_sandboxes.clear()


os.register_at_fork(after_in_child=_disown_all)
